// Kernels that choose elements, for any element type: argmax, top_k and take.
#pragma once

#include <algorithm>
#include <cstdint>

#include "heed/kernels/rows/scalars.hpp"

namespace heed::detail {

/// The type in which elements of type T are compared.
template <class T>
using Ordered = std::conditional_t<is_16_bit_float<T>, float, T>;

template <class T>
struct Candidate {
  Ordered<T> value;
  Index index;

  /// NaN ranks above any number, and of equals the earlier ranks higher.
  bool operator<(const Candidate& other) const {
    if (value > other.value) return true;
    if (value < other.value) return false;
    const bool is_nan = value != value;                    // NOLINT(misc-redundant-expression)
    const bool other_is_nan = other.value != other.value;  // NOLINT(misc-redundant-expression)
    return is_nan == other_is_nan ? index < other.index : is_nan;
  }
};

/// Up to so many of the largest are kept in order as a line is read. For more, the line is sorted in workspace.
inline constexpr Index max_insertion = 32;

/// Leaves the k highest of a line in order at the start of `best`.
template <class T>
void find_highest(const T* line, Index stride, Index length, Index k, Candidate<T>* best) {
  const auto candidate = [&](Index j) { return Candidate<T>{static_cast<Ordered<T>>(line[j * stride]), j}; };
  if (k > max_insertion) {
    for (Index j = 0; j < length; ++j) best[j] = candidate(j);
    std::nth_element(best, best + k - 1, best + length);
    return std::sort(best, best + k);
  }
  const auto insert = [&](Index at, const Candidate<T> next) {
    for (; at > 0 && next < best[at - 1]; --at) best[at] = best[at - 1];
    best[at] = next;
  };
  for (Index j = 0; j < k; ++j) insert(j, candidate(j));
  Ordered<T> bar = best[k - 1].value;
  for (Index j = k; j < length; ++j) {
    const Candidate<T> next = candidate(j);
    if (next.value <= bar || !(next < best[k - 1])) continue;
    insert(k - 1, next);
    bar = best[k - 1].value;
  }
}

/// Outputs: the values and their indices. Input: x.
template <class T>
void top_k_block(const RowBlock& block, Index k) {
  const auto& [values, indices, x, unused] = block.arrays;
  Candidate<T> stack[max_insertion];
  Candidate<T>* best = k > max_insertion ? Arena(block.workspace).take<Candidate<T>>(block.columns) : stack;
  for (Index r = 0; r < block.rows; ++r) {
    const T* line = x.template as<const T>() + r * x.row_stride;
    find_highest(line, x.column_stride, block.columns, k, best);
    for (Index i = 0; i < k; ++i) {
      values.template as<T>()[r * values.row_stride + i * values.column_stride] = line[best[i].index * x.column_stride];
      indices.template as<std::int64_t>()[r * indices.row_stride + i * indices.column_stride] = best[i].index;
    }
  }
}

/// Output: the indices. Input: x.
template <class T>
void argmax_block(const RowBlock& block) {
  const MatrixRef& out = block.arrays[0];
  const MatrixRef& x = block.arrays[1];
  for (Index r = 0; r < block.rows; ++r) {
    Candidate<T> best;
    find_highest(x.as<const T>() + r * x.row_stride, x.column_stride, block.columns, 1, &best);
    out.as<std::int64_t>()[r * out.row_stride] = best.index;
  }
}

/// A map. Output: out. Inputs: x at index 0 of the axis that is taken from, and the indices, which are in range.
template <class T, class I>
void take_block(const RowBlock& block, Index extent, Index stride) {
  const MatrixRef out = block.arrays[0];
  const MatrixRef x = block.arrays[1];
  const MatrixRef indices = block.arrays[2];
  const auto offset = [=](I index) {
    const auto at = static_cast<Index>(index);  // NOLINT(bugprone-signed-char-misuse)
    return (at < 0 ? at + extent : at) * stride;
  };
  for (Index r = 0; r < block.rows; ++r) {
    const I* chosen = indices.as<const I>() + r * indices.row_stride;
    const T* from = x.as<const T>() + r * x.row_stride;
    T* to = out.as<T>() + r * out.row_stride;
    if (indices.column_stride == 0 && x.column_stride == 1 && out.column_stride == 1) {
      std::copy_n(from + offset(*chosen), block.columns, to);
      continue;
    }
    for (Index j = 0, columns = block.columns; j < columns; ++j)
      to[j * out.column_stride] = from[j * x.column_stride + offset(chosen[j * indices.column_stride])];
  }
}

}  // namespace heed::detail
