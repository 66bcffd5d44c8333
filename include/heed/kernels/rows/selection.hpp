// Kernels that move elements, for any element type: take, its reverse, and concat.
#pragma once

#include <algorithm>

#include "heed/kernels/rows/copy_bits.hpp"

namespace heed::detail {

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
  Index r = 0;
  // Along the last axis, four rows share the work of reading an index.
  for (; indices.row_stride == 0 && indices.column_stride != 0 && r + 4 <= block.rows; r += 4) {
    for (Index j = 0, columns = block.columns; j < columns; ++j) {
      const T* from = x.as<const T>() + r * x.row_stride + j * x.column_stride +
                      offset(indices.as<const I>()[j * indices.column_stride]);
      T* to = out.as<T>() + r * out.row_stride + j * out.column_stride;
      HEED_UNROLL
      for (Index i = 0; i < 4; ++i) to[i * out.row_stride] = from[i * x.row_stride];
    }
  }
  for (; r < block.rows; ++r) {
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

/// The reverse of `take_block`, with the same arrays: it adds the first's elements to their places in the second.
template <class T, class I>
void scatter_add_block(const RowBlock& block, Index extent, Index stride) {
  const auto [values, x, indices, unused] = block.arrays;
  const auto offset = [=](I index) {
    const auto at = static_cast<Index>(index);  // NOLINT(bugprone-signed-char-misuse)
    return (at < 0 ? at + extent : at) * stride;
  };
  for (Index r = 0; r < block.rows; ++r) {
    const I* chosen = indices.row<I>(r);
    const T* from = values.row<T>(r);
    T* to = x.as<T>() + r * x.row_stride;
    if (indices.column_stride == 0 && x.column_stride == 1 && values.column_stride == 1) {
      using Row = Eigen::Array<T, Eigen::Dynamic, 1>;
      Row::Map(to + offset(*chosen), block.columns) += Row::Map(from, block.columns);
      continue;
    }
    for (Index j = 0; j < block.columns; ++j) {
      T& sum = to[j * x.column_stride + offset(chosen[j * indices.column_stride])];
      sum = static_cast<T>(sum + from[j * values.column_stride]);
    }
  }
}

/// Output: out. Inputs: x, and y, whose lines have this length. All the lines are contiguous.
inline void concat_block(const RowBlock& block, Index length) {
  const auto [out, x, y, unused] = block.arrays;
  const Index size = element_size(out.type);
  const Index first = block.columns * size;
  for (Index r = 0, rows = block.rows; r < rows; ++r) {
    copy_bytes(x.data + r * x.row_stride * size, out.data + r * out.row_stride * size, first);
    copy_bytes(y.data + r * y.row_stride * size, out.data + r * out.row_stride * size + first, length * size);
  }
}

}  // namespace heed::detail
