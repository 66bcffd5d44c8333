// Refuses keys and values that narrower storage would turn into infinities.
#pragma once

#include <atomic>
#include <limits>

#include "heed/engine/engine.hpp"

namespace heed::detail {

/// The largest magnitude that a type stores. int8 has a scale of float.
inline double largest_stored(Element type) {
  if (type == Element::f16) return 65504;
  if (type == Element::bf16) return 0x1.FEp127;
  return type == Element::f64 ? (std::numeric_limits<double>::max)() : (std::numeric_limits<float>::max)();
}

/// `place(b)` says where sequence b lies in `x`, which is read as T. A NaN or an infinity is stored as it is.
template <class T>
void check_storable(const char* function, const char* name, const AnyView& x, Index batch,
                    FunctionRef<Placement(Index)> place, Element storage, Context& context) {
  const double limit = largest_stored(storage);
  if (limit >= largest_stored(x.type)) return;
  const Converter<T>& converter = converter_for<T>(function, context);
  const Index heads = x.extents[1];
  std::atomic<bool> exceeded = false;
  parallel_for(
      function, context, batch * heads, workers_for(context, static_cast<double>(x.size())),
      [&](Index task, Index /*worker*/) {
        const Placement own = place(task / heads);
        if (own.valid > 0 && converter.largest_finite(own.block(x, task % heads, 0), own.valid, x.extents[3]) > limit)
          exceeded = true;
      });
  if (exceeded)
    fail(function, {name, " has a number beyond ", limit, ", which is the most that this storage type holds"});
}

/// For all of an array.
template <class T>
void check_storable(const char* function, const char* name, const AnyView& x, Element storage, Context& context) {
  const auto whole = [&](Index b) { return Placement{b, 0, x.extents[2], x.extents[2]}; };
  check_storable<T>(function, name, x, x.extents[0], whole, storage, context);
}

}  // namespace heed::detail
