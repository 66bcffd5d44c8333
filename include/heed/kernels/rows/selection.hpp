// Kernels that choose elements, for any element type: argmax, top_k, take and concat.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "heed/kernels/rows/copy_bits.hpp"

namespace heed::detail {

/// The type in which elements of type T are compared.
template <class T>
using Ordered = std::conditional_t<is_16_bit_float<T>, float, T>;

/// An integer that compares as x ranks: NaN above any number, and both zeros alike.
template <class T>
HEED_INLINE auto rank_key(T x) {
  if constexpr (std::is_integral_v<T>) {
    return x;
  } else {
    using Key = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
    constexpr Key highest = (std::numeric_limits<Key>::max)();
    const Key bits = std::bit_cast<Key>(x);
    const Key size = bits & highest;
    const Key sign = bits >> (8 * sizeof(Key) - 1);
    return size > std::bit_cast<Key>(infinity<T>) ? highest : (size ^ sign) - sign;
  }
}

template <class T>
struct Candidate {
  decltype(rank_key(Ordered<T>())) key;
  Index index;
};

/// Up to so many of the largest are kept in order as a line is read. More are sorted in workspace.
inline constexpr Index max_insertion = 64;

/// A stable radix sort, highest key first, which has no branch to mispredict. Returns whichever array has the result.
template <class T>
Candidate<T>* sort_candidates(Candidate<T>* from, Candidate<T>* to, Index size) {
  using Key = decltype(from->key);
  for (std::size_t byte = 0; byte < sizeof(Key); ++byte, std::swap(from, to)) {
    const unsigned flip = std::is_signed_v<Key> && byte + 1 == sizeof(Key) ? 127 : 255;
    const auto digit = [=](Key key) { return (static_cast<std::uint64_t>(key) >> 8 * byte & 255) ^ flip; };
    Index places[256] = {};
    for (Index j = 0; j < size; ++j) ++places[digit(from[j].key)];
    Index before = 0;
    for (Index& place : places) before += std::exchange(place, before);
    for (Index j = 0; j < size; ++j) to[places[digit(from[j].key)]++] = from[j];
  }
  return from;
}

/// How many candidates are gathered before they are sorted and cut back to k. With at least k new ones each time, the
/// work is linear in a line's length whatever its order.
inline Index gathered_size(Index length, Index k) { return min(length, max(2 * k, 512)); }

/// Returns the k highest of a line, in order, with the earlier of equals first. `room` is for twice `gathered_size`.
template <class T>
const Candidate<T>* highest_by_sorting(const T* line, Index stride, Index length, Index k, Candidate<T>* room) {
  const Index size = gathered_size(length, k);
  Candidate<T>* best = room;
  for (Index j = 0, kept = 0; j < length; kept = k) {
    Index count = kept;
    for (; j < length && count < size; ++j) {
      const auto key = rank_key(static_cast<Ordered<T>>(line[j * stride]));
      if (kept == 0 || key > best[k - 1].key) best[count++] = {key, j};
    }
    best = sort_candidates(best, best == room ? room + size : room, count);
  }
  return best;
}

/// The same, with room for just k.
template <class T>
const Candidate<T>* highest_by_insertion(const T* line, Index stride, Index length, Index k, Candidate<T>* best) {
  const auto value = [&](Index j) { return static_cast<Ordered<T>>(line[j * stride]); };
  const auto insert = [&](Index at, Index j) {
    const auto key = rank_key(value(j));
    for (; at > 0 && key > best[at - 1].key; --at) best[at] = best[at - 1];
    best[at] = {key, j};
  };
  for (Index j = 0; j < k; ++j) insert(j, j);
  Ordered<T> bar = value(best[k - 1].index);
  for (Index j = k; j < length; ++j) {
    if (value(j) <= bar || rank_key(value(j)) <= best[k - 1].key) continue;  // The first test is the cheaper.
    insert(k - 1, j);
    bar = value(best[k - 1].index);
  }
  return best;
}

/// Outputs: the values and their indices. Input: x.
template <class T>
void top_k_block(const RowBlock& block, Index k) {
  const auto& [values, indices, x, unused] = block.arrays;
  Candidate<T> stack[max_insertion];
  for (Index r = 0; r < block.rows; ++r) {
    const T* line = x.template as<const T>() + r * x.row_stride;
    const Candidate<T>* best = k <= max_insertion ? highest_by_insertion(line, x.column_stride, block.columns, k, stack)
                                                  : highest_by_sorting(line, x.column_stride, block.columns, k,
                                                                       Arena(block.workspace).take<Candidate<T>>(0));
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
    highest_by_insertion(x.as<const T>() + r * x.row_stride, x.column_stride, block.columns, 1, &best);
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
