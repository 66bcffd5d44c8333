// Kernels that move elements, for any element type: take, its reverse, and concat.
#pragma once

#include <algorithm>
#include <atomic>

#include "heed/kernels/gemm/copy_bits.hpp"
#include "heed/kernels/rows/scalars.hpp"

namespace heed::detail {

/// A negative index counts from the end.
template <class I>
HEED_INLINE Index place_of(I index, Index extent) {
  const auto at = static_cast<Index>(index);  // NOLINT(bugprone-signed-char-misuse)
  return at < 0 ? at + extent : at;
}

/// Clears a flag unless each index of the one array is from minus the extent to just below it.
template <class I>
struct CheckIndices {
  Index extent;
  std::atomic<bool>* fits;

  HEED_INLINE void operator()(const RowBlock& block) const {
    const MatrixRef indices = block.arrays[0];
    std::uint64_t signs = 0;
    for (Index r = 0, whole = indices.column_stride == 1 ? block.columns & -chunk_size : 0; r < block.rows; ++r) {
      const I* row = indices.row<I>(r);
      for (Index j = 0; j < whole; j += chunk_size) {
        for (Index i = 0; i < chunk_size; ++i) signs |= margins(row[j + i]);
      }
      for (Index j = whole; j < block.columns; ++j) signs |= margins(row[j * indices.column_stride]);
    }
    if (signs >> 63 != 0) *fits = false;
  }

  /// Its top bit is set if the distance to either end is negative.
  HEED_INLINE std::uint64_t margins(I index) const {
    const auto at = static_cast<std::uint64_t>(index);  // NOLINT(bugprone-signed-char-misuse)
    const auto end = static_cast<std::uint64_t>(extent);
    return (std::is_signed_v<I> ? at + end : at) | (end - 1 - at);
  }
};

/// A map. Output: out. Inputs: x at index 0 of the axis that is taken from, and the indices, which are in range.
template <class T, class I>
void take_block(const RowBlock& block, Index extent, Index stride) {
  const MatrixRef out = block.arrays[0];
  const MatrixRef x = block.arrays[1];
  const MatrixRef indices = block.arrays[2];
  const auto offset = [=](I index) { return place_of(index, extent) * stride; };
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
      copy_bytes(reinterpret_cast<const std::byte*>(from + offset(*chosen)), reinterpret_cast<std::byte*>(to),
                 block.columns * size_of<T>);
      continue;
    }
    const Index columns = block.columns;
    if (indices.column_stride == 1 && out.column_stride == 1 && x.column_stride == 0 && stride == 1) {
      HEED_INDEPENDENT
      for (Index j = 0; j < columns; ++j) to[j] = from[place_of(chosen[j], extent)];
      continue;
    }
    HEED_INDEPENDENT
    for (Index j = 0; j < columns; ++j)
      to[j * out.column_stride] = from[j * x.column_stride + offset(chosen[j * indices.column_stride])];
  }
}

/// The reverse of `take_block`, with the same arrays: it adds the first's elements to their places in the second.
/// `add` is the map that adds two rows.
template <class T, class I, class Add>
void scatter_add_block(const RowBlock& block, Index extent, Index stride, const Add& add) {
  const auto [values, x, indices, unused] = block.arrays;
  const auto offset = [=](I index) { return place_of(index, extent) * stride; };
  Index r = 0;
  // Along the last axis, four rows share the work of reading an index.
  for (; indices.row_stride == 0 && indices.column_stride != 0 && r + 4 <= block.rows; r += 4) {
    for (Index j = 0, columns = block.columns; j < columns; ++j) {
      T* to = x.as<T>() + r * x.row_stride + j * x.column_stride + offset(indices.row<I>(0)[j * indices.column_stride]);
      const T* from = values.row<T>(r) + j * values.column_stride;
      HEED_UNROLL
      for (Index i = 0; i < 4; ++i)
        to[i * x.row_stride] = static_cast<T>(to[i * x.row_stride] + from[i * values.row_stride]);
    }
  }
  for (; r < block.rows; ++r) {
    const I* chosen = indices.row<I>(r);
    const T* from = values.row<T>(r);
    T* to = x.as<T>() + r * x.row_stride;
    if (indices.column_stride == 0 && x.column_stride == 1 && block.columns >= 16) {
      const MatrixRef sums = rows_of(to + offset(*chosen), 0);
      add(RowBlock{1, block.columns, {sums, sums, values.from(r, 0)}});
      continue;
    }
    for (Index j = 0, columns = block.columns; j < columns; ++j) {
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
