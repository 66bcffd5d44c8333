// Turns a TensorProblem of any rank and strides into blocks of rows, and shares them among threads.
#pragma once

#include <algorithm>
#include <array>
#include <cstdlib>
#include <limits>
#include <span>

#include "heed/core/parallel_for.hpp"
#include "heed/problem/tensor_problem.hpp"

namespace heed::detail {

/// A matrix from each array. In a map they are all `rows` by `columns`. Otherwise each row is a line, and `columns` is
/// the length of the first input's.
struct RowBlock {
  Index rows;
  Index columns;
  std::array<MatrixRef, max_tensors> arrays;
  std::array<Index, max_tensors> offsets{};  // in elements, of each matrix in its array
  std::byte* workspace = nullptr;
  Index workspace_bytes = 0;
};

/// The axes as loops, in the order of memory, with those merged that continue each other in every array.
class LoopNest {
 public:
  HEED_NOINLINE explicit LoopNest(const TensorProblem& problem) : problem_(problem) {
    const bool is_map = problem.axis < 0;
    lead_ = is_map ? 0 : problem.outputs;
    if (is_map && take_as_one_row()) return;
    if (!is_map) loops_[0] = loop_over(problem.axis);
    const std::size_t first = is_map ? 0 : 1;
    std::size_t end = first;
    for (int axis = max_rank - 1; axis >= 0; --axis) {
      const Loop loop = loop_over(axis);
      if (axis == problem.axis || loop.extent == 1) continue;
      std::size_t at = end++;
      for (; at > first && spacing(loop, lead_) < spacing(loops_[at - 1], lead_); --at) loops_[at] = loops_[at - 1];
      loops_[at] = loop;
    }
    for (std::size_t inner = first, outer = first + 1; outer < end; ++outer) {
      const Loop loop = std::exchange(loops_[outer], {});
      if (continues(loops_[inner], loop)) {
        loops_[inner].extent *= loop.extent;
      } else {
        loops_[++inner] = loop;
      }
    }
    if (is_map) pair_with_transposed_input();
  }

  /// Calls `kernel` on blocks that cover the problem. `cost` is that of an element, in multiply-adds.
  HEED_NOINLINE void run(Context& context, FunctionRef<void(const RowBlock&)> kernel, double cost = 4,
                         Index workspace_bytes = 0) const {
    if (problem_.arrays[0].size() == 0) return;
    const Index columns = loops_[0].extent;
    const Index rows = all_rows();
    const int workers = workers_for(context, cost * static_cast<double>(rows) * static_cast<double>(columns + 8));
    if (workers == 1 && workspace_bytes == 0)
      return parallel_for(problem_.function, context, 1, 1, [&](Index, Index) { run_here(kernel); });
    // Lines that lie side by side are read fastest in the widest pieces.
    const bool side_by_side = problem_.axis >= 0 && loops_[1].strides[lead_] == 1;
    const Index shares = workers == 1 || side_by_side ? workers : shares_per_worker * workers;
    const bool cuts_rows = problem_.axis < 0 && rows < 8 * shares;
    const Index height = cuts_rows ? rows : round_up(ceil_div(rows, shares), side_by_side ? alignment : 1);
    const Index width = cuts_rows ? round_up(ceil_div(columns, shares), alignment) : columns;
    const Index bytes = round_up(workspace_bytes, cache_line);
    const ScratchFrame scratch = take_scratch(problem_.function, context, add_bytes(0, context.threads(), bytes));
    const Index tasks = cuts_rows ? ceil_div(columns, width) : ceil_div(rows, height);
    parallel_for(problem_.function, context, tasks, workers, [&](Index task, Index worker) {
      const Index column = cuts_rows ? task * width : 0;
      const Index first = cuts_rows ? 0 : task * height;
      run_rows(kernel, first, min(first + height, rows), column, width,
               {scratch.data() + worker * bytes, to_size(bytes)});
    });
  }

  /// The same on this thread, with no context.
  HEED_NOINLINE void run_here(FunctionRef<void(const RowBlock&)> kernel) const {
    if (problem_.arrays[0].size() == 0) return;
    if (loops_[2].extent > 1) return run_rows(kernel, 0, all_rows(), 0, loops_[0].extent, {});
    kernel(block_at(0, 0));
  }

 private:
  static constexpr Index shares_per_worker = 4;
  static constexpr Index alignment = 64;  // elements, so that tasks share no cache line of any type

  struct Loop {
    Index extent = 1;
    std::array<Index, max_tensors> strides{};
  };

  /// The usual map needs no sorting: its output is row-major, and each input lies as that does or is one number.
  bool take_as_one_row() {
    const WideView& out = problem_.arrays[0];
    Loop all;
    for (int axis = max_rank - 1; axis >= 0; all.extent *= out.extents[axis--]) {
      if (out.extents[axis] != 1 && out.strides[axis] != all.extent) return false;
    }
    for (std::size_t i = 0; i < max_tensors; ++i) {
      if (problem_.arrays[i].strides == Extents<max_rank>()) continue;
      if (problem_.arrays[i].strides != out.strides) return false;
      all.strides[i] = 1;
    }
    loops_[0] = all;
    return true;
  }

  Index all_rows() const {
    Index rows = 1;
    for (std::size_t i = 1; i < loops_.size(); ++i) rows *= loops_[i].extent;
    return rows;
  }

  Loop loop_over(int axis) const {
    Loop loop{problem_.arrays[lead_].extents[axis]};
    for (std::size_t i = 0; i < max_tensors; ++i) loop.strides[i] = problem_.arrays[i].strides[axis];
    return loop;
  }

  /// A loop that repeats the same elements counts as the widest.
  static Index spacing(const Loop& loop, std::size_t array) {
    return loop.strides[array] == 0 ? (std::numeric_limits<Index>::max)() : std::abs(loop.strides[array]);
  }

  static bool continues(const Loop& inner, const Loop& outer) {
    for (std::size_t i = 0; i < max_tensors; ++i) {
      if (outer.strides[i] != inner.strides[i] * inner.extent) return false;
    }
    return true;
  }

  /// If an input is contiguous along another axis than the output, that axis becomes the rows, so that a block is a
  /// plain transpose.
  void pair_with_transposed_input() {
    for (std::size_t i = 1; i < max_tensors; ++i) {
      if (std::abs(loops_[0].strides[i]) <= 1) continue;
      for (std::size_t outer = 1; outer < loops_.size(); ++outer) {
        if (loops_[outer].strides[i] == 1) return std::swap(loops_[1], loops_[outer]);
      }
    }
  }

  HEED_NOINLINE void run_rows(FunctionRef<void(const RowBlock&)> kernel, Index row, Index end, Index column,
                              Index width, std::span<std::byte> workspace) const {
    const Index height = loops_[1].extent;
    while (row < end) {
      RowBlock block = block_at(row, column);
      block.columns = min(block.columns, width);
      block.workspace = workspace.data();
      block.workspace_bytes = std::ssize(workspace);
      // The blocks that follow a whole one lie a step of the third loop apart, which spares their divisions.
      const bool is_alone = block.rows < height || end - row <= height;
      Index left = is_alone ? 1 : loops_[2].extent - row / height % loops_[2].extent;
      while (true) {
        block.rows = min(block.rows, end - row);
        kernel(block);
        if ((row += block.rows) == end || --left == 0) break;
        for (std::size_t i = 0; i < max_tensors; ++i) {
          block.offsets[i] += loops_[2].strides[i];
          if (MatrixRef& array = block.arrays[i]; array.data != nullptr)
            array.data += loops_[2].strides[i] * element_size(array.type);
        }
      }
    }
  }

  /// From there to the ends of the two inner loops. Rows are numbered through all the outer loops.
  HEED_INLINE RowBlock block_at(Index row, Index column) const {
    RowBlock block{loops_[1].extent - row % loops_[1].extent, loops_[0].extent - column, {}};
    for (std::size_t level = 1; row > 0; row /= loops_[level++].extent) {
      for (std::size_t i = 0; i < max_tensors; ++i)
        block.offsets[i] += row % loops_[level].extent * loops_[level].strides[i];
    }
    for (std::size_t i = 0; i < max_tensors; ++i) {
      const WideView& array = problem_.arrays[i];
      block.offsets[i] += column * loops_[0].strides[i];
      std::byte* data = array.data == nullptr ? nullptr : array.data + block.offsets[i] * element_size(array.type);
      block.arrays[i] = {data, array.type, loops_[1].strides[i], loops_[0].strides[i]};
    }
    return block;
  }

  const TensorProblem& problem_;
  std::size_t lead_;                    // the array whose extents and order the loops follow
  std::array<Loop, max_rank> loops_{};  // innermost first
};

}  // namespace heed::detail
