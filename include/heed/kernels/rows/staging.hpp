// Hides strides and storage types from the vector loops of the tensor functions.
#pragma once

#include "heed/kernels/gemm/copier.hpp"
#include "heed/kernels/rows/loop_nest.hpp"

namespace heed::detail {

/// Takes rows of the compute type or of bools that are contiguous, or, in an input, that repeat one element.
using MapKernel = void (*)(const RowBlock&);

/// Runs a map on any block. An array that the kernel cannot take goes through a tile in L1.
template <class T>
HEED_NOINLINE void run_staged(MapKernel kernel, const RowBlock& block, const Copier<T>& copier) {
  constexpr Index side = stack_divisor > 1 ? 16 : 32;
  std::array<bool, max_tensors> staged{};
  bool transposes = false;
  for (std::size_t i = 0; i < max_tensors; ++i) {
    const MatrixRef& array = block.arrays[i];
    const bool strided = array.column_stride != 1 && array.column_stride != 0;
    staged[i] = array.data != nullptr && (strided || (is_floating(array.type) && array.type != element_of<T>));
    transposes = transposes || (strided && array.row_stride == 1);
  }
  if (staged == std::array<bool, max_tensors>()) return kernel(block);

  alignas(cache_line) T tiles[max_tensors][side * side];
  const Index width = min(block.columns, transposes ? side : side * side);
  const Index height = side * side / width;
  const auto copy = [&](const MatrixRef& from, const MatrixRef& to, Index rows, Index columns) {
    is_floating(to.type) ? copier.copy(from, to, rows, columns) : copy_bits<bool>(from, to, rows, columns);
  };
  for (Index r = 0; r < block.rows; r += height) {
    for (Index j = 0; j < block.columns; j += width) {
      RowBlock tile{min(height, block.rows - r), min(width, block.columns - j), {}};
      for (std::size_t i = 0; i < max_tensors && block.arrays[i].data != nullptr; ++i) {
        const MatrixRef array = tile.arrays[i] = block.arrays[i].from(r, j);
        if (!staged[i]) continue;
        // What an input repeats is copied once.
        tile.arrays[i] = {rows_of(tiles[i], 0).data, is_floating(array.type) ? element_of<T> : array.type,
                          array.row_stride == 0 ? 0 : width, array.column_stride == 0 ? 0 : 1};
        if (i > 0)
          copy(array, tile.arrays[i], array.row_stride == 0 ? 1 : tile.rows,
               array.column_stride == 0 ? 1 : tile.columns);
      }
      kernel(tile);
      if (staged[0]) copy(tile.arrays[0], block.arrays[0].from(r, j), tile.rows, tile.columns);
    }
  }
}

/// One element-wise function of a back end, for any block.
template <class T>
struct StagedMap {
  MapKernel kernel;
  const Copier<T>* copier;

  void operator()(const RowBlock& block) const { run_staged(kernel, block, *copier); }
};

/// A softmax whose arrays cannot be used in place goes through two buffers of this size on the stack, or through two in
/// the workspace: for a line that is longer, and for enough lines that lie side by side.
inline constexpr Index softmax_buffer_bytes = 8192 / stack_divisor;

/// In bytes. A context that will be reused gets it whatever the strides, so that no later call of these sizes
/// allocates.
template <class T>
Index softmax_workspace(const TensorProblem& problem, Context& context) {
  const auto in_place = [&](const WideView& array) {
    return array.type == element_of<T> && array.strides[problem.axis] == 1;
  };
  const Index bytes = problem.arrays[0].extents[problem.axis] * size_of<T>;
  const bool wanted =
      ContextAccess::scratch(context).keeps_memory || !in_place(problem.arrays[0]) || !in_place(problem.arrays[1]);
  const bool is_strided = problem.arrays[0].strides[problem.axis] != 1 || problem.arrays[1].strides[problem.axis] != 1;
  const bool may_convert =
      problem.arrays[1].type != element_of<T> || problem.arrays[0].strides != problem.arrays[1].strides;
  const Index staged = 2 * lines_to_stage(bytes) * bytes;
  if (is_strided && may_convert && staged > 2 * softmax_buffer_bytes &&
      can_spare(problem.function, context, staged, context.threads()))
    return staged;
  return wanted && bytes > softmax_buffer_bytes ? 2 * bytes : 0;
}

}  // namespace heed::detail
