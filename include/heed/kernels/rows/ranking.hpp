// Kernels that rank elements, for any element type: argmax and top_k.
#pragma once

#include <array>
#include <cstdint>

#include "heed/kernels/gemm/copy_bits.hpp"
#include "heed/kernels/rows/scalars.hpp"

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
    using Key = std::conditional_t<sizeof(T) == 2, std::int16_t,
                                   std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>>;
    constexpr Key highest = (std::numeric_limits<Key>::max)();
    constexpr int fraction_bits = std::numeric_limits<T>::digits - 1;
    constexpr Key infinite = highest >> fraction_bits << fraction_bits;
    const Key bits = Eigen::numext::bit_cast<Key>(x);
    const auto size = static_cast<Key>(bits & highest);
    const auto sign = static_cast<Key>(bits >> (8 * sizeof(Key) - 1));
    const auto nan = static_cast<Key>(-Key{size > infinite});  // Masks, and no branch, so that loops vectorise.
    return static_cast<Key>((((size ^ sign) - sign) & ~nan) | (highest & nan));
  }
}

template <class T>
struct Candidate {
  decltype(rank_key(T())) key;
  Index index;
};

/// Up to so many of the largest are kept in order as a line is read. More, of a long line, are sorted in workspace.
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
      const auto key = rank_key(line[j * stride]);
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
    const auto key = rank_key(line[j * stride]);
    for (; at > 0 && key > best[at - 1].key; --at) best[at] = best[at - 1];
    best[at] = {key, j};
  };
  for (Index j = 0; j < k; ++j) insert(j, j);
  Ordered<T> bar = value(best[k - 1].index);
  for (Index j = k; j < length; ++j) {
    if (value(j) < bar) [[likely]]  // This test is cheaper than the next.
      continue;
    if (rank_key(line[j * stride]) <= best[k - 1].key) continue;
    insert(k - 1, j);
    bar = value(best[k - 1].index);
  }
  return best;
}

/// The longest line for `highest_by_counting`, whose work grows as the square.
inline constexpr Index max_counting = 128;

/// Whether counting beats the other two ways, as measured with AVX2.
template <class T>
bool suits_counting(Index length, Index k) {
  return length > 4 && length <= max_counting && length * size_of<T> <= min(32 * k, 512);
}

/// Ranks a whole line into `best`. An element's place is the number that rank above it, and counting those
/// takes vectors and no branch. Only the indices are set.
template <class T>
HEED_INLINE const Candidate<T>* highest_by_counting(const T* line, Index stride, Index length, Candidate<T>* best) {
  using Key = decltype(best->key);
  Key keys[max_counting];
  std::make_unsigned_t<Key> above[max_counting];
  std::uint8_t placed[max_counting];  // how many of the equals that share a place have taken theirs
  for (Index first = 0; first < length; first += chunk_size) {
    for (Index i = 0; i < chunk_size; ++i) keys[first + i] = lowest<Key>, above[first + i] = 0, placed[first + i] = 0;
  }
  for (Index j = 0; j < length; ++j) keys[j] = rank_key(line[j * stride]);
  for (Index j = 0; j < length; j += 4) {
    const auto [a, b, c, d] = std::array{keys[j], keys[j + 1], keys[j + 2], keys[j + 3]};
    for (Index first = 0; first < length; first += chunk_size) {
      for (Index i = 0; i < chunk_size; ++i) {
        const Key key = keys[first + i];
        above[first + i] += static_cast<std::make_unsigned_t<Key>>((a > key) + (b > key) + (c > key) + (d > key));
      }
    }
  }
  for (Index j = 0; j < length; ++j) best[above[j] + placed[above[j]]++].index = j;
  return best;
}

/// Outputs: the values and their indices. Input: x. Lines that lie side by side are first copied to rows.
template <class T>
struct TopKLines {
  Index k;
  Index staged = 0;  // lines that the workspace has room for, after the candidates

  Index candidate_bytes(Index length) const {
    return k > max_insertion ? round_up(2 * gathered_size(length, k) * size_of<Candidate<T>>, cache_line) : 0;
  }

  HEED_INLINE void operator()(const RowBlock& block) const {
    const auto& [values, indices, x, unused] = block.arrays;
    const Index length = block.columns;
    const bool stages = staged > 0 && x.row_stride == 1;
    const MatrixRef rows{block.workspace + (stages ? candidate_bytes(length) : 0), x.type, length, 1};
    const Index stride = stages ? 1 : x.column_stride;
    Candidate<T> stack[max(max_counting, max_insertion)];
    for (Index r = 0; r < block.rows; ++r) {
      if (stages && r % staged == 0) copy_bits<T>(x.from(r, 0), rows, min(staged, block.rows - r), length);
      const T* line = stages ? rows.row<T>(r % staged) : x.template row<T>(r);
      const Candidate<T>* best =
          suits_counting<T>(length, k) ? highest_by_counting(line, stride, length, stack)
          : k <= max_insertion
              ? highest_by_insertion(line, stride, length, k, stack)
              : highest_by_sorting(line, stride, length, k, Arena(block.workspace).take<Candidate<T>>(0));
      for (Index i = 0; i < k; ++i) {
        const Index index = best[i].index;
        values.template as<T>()[r * values.row_stride + i * values.column_stride] = line[index * stride];
        indices.template as<std::int64_t>()[r * indices.row_stride + i * indices.column_stride] = index;
      }
    }
  }
};

/// The index of the first of the highest in a contiguous line of at least a chunk. Vectors find its chunk.
template <class T>
HEED_INLINE Index first_highest(const T* line, Index length) {
  auto highest = rank_key(line[0]);
  Index found = 0;
  for (Index next = 0; next < length; next += chunk_size) {
    const Index first = min(next, length - chunk_size);  // The last chunk may overlap the one before.
    auto top = lowest<decltype(highest)>;
    for (Index i = 0; i < chunk_size; ++i) top = of_scalars(Maximum(), top, rank_key(line[first + i]));
    found = top > highest ? first : found;
    highest = of_scalars(Maximum(), highest, top);
  }
  while (rank_key(line[found]) != highest) ++found;
  return found;
}

/// The most lines for `first_highest_across`. Fewer would cut a matrix's rows into pieces, which are slower to read.
inline constexpr Index max_lines_across = 1024 / stack_divisor;

/// The same for at least a chunk of lines that lie side by side. Their last chunk may overlap the one before.
template <class T>
HEED_INLINE void first_highest_across(const T* lines, Index stride, Index count, Index length, std::int64_t* out,
                                      Index out_stride) {
  using Key = decltype(Candidate<T>::key);
  using Place = std::int32_t;
  Key highest[max_lines_across];
  Place found[max_lines_across];
  for (Index i = 0; i < count; ++i) highest[i] = lowest<Key>, found[i] = 0;
  for (Place j = 0; j < length; ++j) {
    for (Index next = 0; next < count; next += chunk_size) {
      const Index first = min(next, count - chunk_size);
      HEED_INDEPENDENT
      for (Index i = 0; i < chunk_size; ++i) {
        const Key key = rank_key(lines[j * stride + first + i]);
        found[first + i] += (j - found[first + i]) & -Place{key > highest[first + i]};
        highest[first + i] = of_scalars(Maximum(), highest[first + i], key);
      }
    }
  }
  for (Index i = 0; i < count; ++i) out[i * out_stride] = found[i];
}

/// Output: the indices. Input: x.
template <class T>
struct ArgmaxLines {
  HEED_INLINE void operator()(const RowBlock& block) const {
    const MatrixRef x = block.arrays[1];
    auto* out = block.arrays[0].as<std::int64_t>();
    const Index out_stride = block.arrays[0].row_stride;
    Index r = 0;
    while (x.row_stride == 1 && r + chunk_size <= block.rows && std::in_range<std::int32_t>(block.columns)) {
      const Index count = min(max_lines_across, block.rows - r);
      first_highest_across(x.as<const T>() + r, x.column_stride, count, block.columns, out + r * out_stride,
                           out_stride);
      r += count;
    }
    for (Candidate<T> best; r < block.rows; ++r) {
      const T* line = x.as<const T>() + r * x.row_stride;
      out[r * out_stride] = x.column_stride == 1 && block.columns >= chunk_size
                                ? first_highest(line, block.columns)
                                : highest_by_insertion(line, x.column_stride, block.columns, 1, &best)->index;
    }
  }
};

}  // namespace heed::detail
