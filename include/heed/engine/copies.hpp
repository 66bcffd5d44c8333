// Copies and conversions of whole arrays. core/view.hpp declares `run_copy`, so that a Tensor's constructor and a
// View's assignment reach the kernels too.
#pragma once

#include "heed/engine/engine.hpp"
#include "heed/engine/plain_loops.hpp"
#include "heed/kernels/rows/conversion.hpp"

namespace heed::detail {

using CopyBits = void (*)(const MatrixRef& from, const MatrixRef& to, Index rows, Index columns);

/// Between arrays of one type, which `copy` may be made for. `from` broadcasts.
inline void copy_tensor(const char* function, const WideView& from, const WideView& to, Context& context,
                        CopyBits copy = &copy_bits) {
  LoopNest({function, {to, from}}).run(context, [copy](const RowBlock& block) {
    copy(block.arrays[1], block.arrays[0], block.rows, block.columns);
  });
}

/// Between floating types that S holds, on the back end's vectors. `from` broadcasts.
template <class S>
void copy_floats(const char* function, const WideView& from, const WideView& to, Context& context) {
  const Copier<S>& copier = converter_for<S>(function, context);
  LoopNest({function, {to, from}}).run(context, [&](const RowBlock& block) {
    copier.copy(block.arrays[1], block.arrays[0], block.rows, block.columns);
  });
}

template <class To, class From, int Rank>
bool run_copy(const View<const From, Rank>& from, const View<To, Rank>* to, Context* context) {
  const OptionalContext own = context != nullptr ? OptionalContext(*context) : OptionalContext();
  std::atomic<bool> fits = true;
  if constexpr (std::is_same_v<To, From>) {
    SameTypeCopy<To> copy;
    if constexpr (std::is_floating_point_v<To>) copy.copier = &converter_for<To>("Tensor", *own);
    run_plain_loops({"Tensor", {*to, from}}, copy, *own);
  } else {
    Conversion<To, From> conversion{nullptr, to != nullptr, &fits};
    if constexpr (is_16_bit_float<To> || is_16_bit_float<From>)
      conversion.copier = &converter_for<float>("Tensor", *own);
    if constexpr (std::is_same_v<From, double>) conversion.doubles = &converter_for<double>("Tensor", *own);
    run_plain_loops({"Tensor", {to != nullptr ? WideView(*to) : WideView(from), from}}, conversion, *own);
  }
  return fits;
}

}  // namespace heed::detail
