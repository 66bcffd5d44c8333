// A backward pass needs a state whose weights and output are those of its own scores. So one in float cannot use a
// state from Precision::fast(): dQ would multiply the difference by whatever all the keys have in common.
#pragma once

#include <cmath>

#include "heed/engine/engine.hpp"

namespace heed::detail {

/// If the forward pass may have used 16 bits, this runs it again in float, and points `operands` at the new state.
template <class T>
class FloatState {
 public:
  FloatState(const Problem& problem, Operands& operands, bool may_be_merged, Context& context)
      : rows_(rounds_state<T>(problem, context) ? operands.max.size() : 0),
        scratch_(take_scratch(problem.function, context, rows_ * (2 + problem.value_features) * size_of<T>)) {
    if constexpr (std::is_same_v<T, float>) {
      if (rows_ == 0) return;
      const Operands given = operands;
      T* memory = Arena(scratch_.data()).take<T>(rows_ * (2 + problem.value_features));
      operands.max = View<T, 4>(memory, given.max.extents);
      operands.sum = View<T, 4>(memory + rows_, given.max.extents);
      operands.out = View<T, 4>(memory + 2 * rows_, given.out.extents);
      Problem in_float = problem;
      in_float.precision = Precision::full();
      run_forward<T, true>(in_float, operands, context);
      if (may_be_merged) keep_merged_rows(given, operands);
    }
  }

 private:
  /// A row whose given weights total more than rounding can explain was merged with keys that this call does not have.
  static void keep_merged_rows(const Operands& given, const Operands& found) {
    constexpr double rounding = 1 + 0x1p-7;
    for_each_index(given.max.extents, [&](const Extents<4>& at) {
      const auto read = [&](const AnyView& x) { return x.read(at[0], at[1], at[2], 0); };
      if (!(read(given.sum) * std::exp(read(given.max) - read(found.max)) > rounding * read(found.sum))) return;
      for (const auto part : {&Operands::max, &Operands::sum, &Operands::out}) {
        for (Index f = 0; f < (given.*part).extents[3]; ++f)
          typed<T>(found.*part)(at[0], at[1], at[2], f) = (given.*part).template read<T>(at[0], at[1], at[2], f);
      }
    });
  }

  Index rows_;
  ScratchFrame scratch_;
};

}  // namespace heed::detail
