// Refuses keys and values that narrower storage would turn into infinities.
#pragma once

#include <atomic>

#include "heed/engine/engine.hpp"

namespace heed::detail {

/// The least magnitude that a storage type cannot hold, or infinity if it holds all that `source` does. A NaN or an
/// infinity is stored as it is.
inline double storable_limit(Element storage, Element source) {
  const double limit =
      overflow_of(storage == Element::i8 ? Element::bf16 : storage);  // An int8 key's outliers are bfloat16.
  if (limit < overflow_of(source)) return limit;
  return infinity<double>;
}

[[noreturn]] HEED_COLD inline void refuse_unstorable(const char* function, const char* name, double limit) {
  fail(function, {name, " has a magnitude of ", limit, " or more, which this storage type cannot hold"});
}

/// `place(b)` says where sequence b lies in `x`, which is read as T.
template <class T>
void check_storable(const char* function, const char* name, const AnyView& x, Index batch,
                    FunctionRef<Placement(Index)> place, Element storage, Context& context) {
  const double limit = storable_limit(storage, x.type);
  if (limit == infinity<double>) return;
  const Converter<T>& converter = converter_for<T>(function, context);
  const Index heads = x.extents[1];
  std::atomic<bool> exceeded = false;
  parallel_for(
      function, context, batch * heads, workers_for(context, static_cast<double>(x.size())),
      [&](Index task, Index /*worker*/) {
        const Placement own = place(task / heads);
        if (own.valid > 0 && converter.has_finite_from(own.block(x, task % heads, 0), own.valid, x.extents[3], limit))
          exceeded = true;
      });
  if (exceeded) refuse_unstorable(function, name, limit);
}

/// For all of an array.
template <class T>
void check_storable(const char* function, const char* name, const AnyView& x, Element storage, Context& context) {
  const auto whole = [&](Index b) { return Placement{b, 0, x.extents[2], x.extents[2]}; };
  check_storable<T>(function, name, x, x.extents[0], whole, storage, context);
}

}  // namespace heed::detail
