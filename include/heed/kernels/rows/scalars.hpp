// Copies of any element type, and the arithmetic of integers and bools. These are plain loops for any back end, most of
// them over a fixed number of elements, which a compiler vectorises.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <utility>

#include "heed/kernels/rows/loop_nest.hpp"

namespace heed::detail {

/// Consecutive elements of a row.
template <class T>
struct Chunk {
  static constexpr Index size = 16;
  T values[size];

  Chunk() = default;

  /// Those past `count` are `filler`.
  HEED_INLINE Chunk(const MatrixRef& from, Index row, Index column, Index count, T filler = T()) {
    const std::byte* first = from.data + (row * from.row_stride + column * from.column_stride) * size_of<T>;
    if (count == size && from.column_stride == 1) {
      std::memcpy(values, first, sizeof values);
    } else if (count == size && from.column_stride == 0) {
      fill(load_unaligned<T>(first));
    } else {
      fill(filler);
      for (Index i = 0; i < count; ++i) values[i] = load_unaligned<T>(first + i * from.column_stride * size_of<T>);
    }
  }

  HEED_INLINE void fill(T value) {
    for (T& each : values) each = value;
  }

  HEED_INLINE void write(const MatrixRef& to, Index row, Index column, Index count) const {
    std::byte* first = to.data + (row * to.row_stride + column * to.column_stride) * size_of<T>;
    if (count == size && to.column_stride == 1) return void(std::memcpy(first, values, sizeof values));
    for (Index i = 0; i < count; ++i) std::memcpy(first + i * to.column_stride * size_of<T>, values + i, sizeof(T));
  }
};

/// memcpy takes a short run out of order, which hides a stream of such runs from the CPU's prefetcher.
HEED_INLINE void copy_bytes(const std::byte* from, std::byte* to, Index size) {
  Index done = 0;
  for (; size <= 2048 && done + cache_line <= size; done += cache_line) std::memcpy(to + done, from + done, cache_line);
  if (done < size) std::memcpy(to + done, from + done, to_size(size - done));
}

template <class Word>
void copy_words(const MatrixRef from, const MatrixRef to, Index rows, Index columns) {
  for (Index r = 0; r < rows; ++r) {
    if (from.column_stride == 1 && to.column_stride == 1) {
      copy_bytes(from.at(r, 0), to.at(r, 0), columns * size_of<Word>);
      continue;
    }
    // One element is spread over a long row by copying the row's start, since memcpy has the CPU's widest stores.
    const Index start = from.column_stride == 0 && to.column_stride == 1 ? min(columns, 2048 / size_of<Word>) : columns;
    for (Index j = 0; j < start; j += Chunk<Word>::size) {
      const Index count = min(Chunk<Word>::size, start - j);
      Chunk<Word>(from, r, j, count).write(to, r, j, count);
    }
    for (Index j = start; j < columns; j += start)
      std::memcpy(to.at(r, j), to.at(r, 0), to_size(min(start, columns - j)) * sizeof(Word));
  }
}

/// Between matrices of one type, bit for bit.
inline void copy_bits(const MatrixRef& from, const MatrixRef& to, Index rows, Index columns) {
  switch (element_size(to.type)) {  // clang-format off
    case 1: return copy_words<std::uint8_t>(from, to, rows, columns);
    case 2: return copy_words<std::uint16_t>(from, to, rows, columns);
    case 4: return copy_words<std::uint32_t>(from, to, rows, columns);
    default: return copy_words<std::uint64_t>(from, to, rows, columns);
  }  // clang-format on
}

/// Arithmetic in this type wraps around, as NumPy's integers do, where a signed one's would be undefined.
template <class T>
using Wrapping =
    std::conditional_t<std::is_floating_point_v<T>, T, std::conditional_t<sizeof(T) == 8, std::uint64_t, unsigned>>;

// clang-format off
template <class T> T of_scalars(Add /*f*/, T x, T y) { return static_cast<T>(Wrapping<T>(x) + Wrapping<T>(y)); }
template <class T> T of_scalars(Subtract /*f*/, T x, T y) { return static_cast<T>(Wrapping<T>(x) - Wrapping<T>(y)); }
template <class T> T of_scalars(Multiply /*f*/, T x, T y) { return static_cast<T>(Wrapping<T>(x) * Wrapping<T>(y)); }
template <class T> double of_scalars(Divide /*f*/, T x, T y) { return static_cast<double>(x) / static_cast<double>(y); }
template <class T> T of_scalars(Maximum /*f*/, T x, T y) { return x < y ? y : x; }
template <class T> T of_scalars(Minimum /*f*/, T x, T y) { return y < x ? y : x; }
template <class T> T of_scalars(Abs /*f*/, T x) { return x > T(0) ? x : of_scalars(Subtract(), T(0), x); }
template <class T> bool of_scalars(Less /*f*/, T x, T y) { return x < y; }
template <class T> bool of_scalars(LessEqual /*f*/, T x, T y) { return x <= y; }
template <class T> bool of_scalars(Equal /*f*/, T x, T y) { return x == y; }
template <class T> bool of_scalars(NotEqual /*f*/, T x, T y) { return x != y; }
template <class T> T of_scalars(Where /*f*/, bool condition, T x, T y) { return condition ? x : y; }
template <class T> T of_scalars(Clamp /*f*/, T x, T low, T high) { return of_scalars(Minimum(), x < low ? low : x, high); }
// clang-format on

template <class F, class Out, class... In>
HEED_INLINE Chunk<Out> map_chunks(const Chunk<In>&... inputs) {
  Chunk<Out> out;
  for (Index i = 0; i < out.size; ++i) out.values[i] = of_scalars(F(), inputs.values[i]...);
  return out;
}

template <class F, class T, std::size_t... I>
void map_integers(const RowBlock block, std::index_sequence<I...> /*inputs*/) {
  for (Index r = 0; r < block.rows; ++r) {
    for (Index j = 0; j < block.columns; j += Chunk<T>::size) {
      const Index count = min(Chunk<T>::size, block.columns - j);
      map_chunks<F, MapResult<F, T>>(Chunk<std::conditional_t<std::is_same_v<F, Where> && I == 0, bool, T>>(
                                         block.arrays[I + 1], r, j, count, true)...)
          .write(block.arrays[0], r, j, count);
    }
  }
}

/// Whether the first array is within `tolerance` x (1 + |y|) of the second, y.
template <class T>
bool are_close(const RowBlock& block, double tolerance) {
  const MatrixRef x = block.arrays[0];
  const MatrixRef y = block.arrays[1];
  for (Index r = 0; r < block.rows; ++r) {
    for (Index j = 0; j < block.columns; ++j) {
      const T a = x.as<const T>()[r * x.row_stride + j * x.column_stride];
      const T b = y.as<const T>()[r * y.row_stride + j * y.column_stride];
      double distance = std::abs(static_cast<double>(a) - static_cast<double>(b));
      if constexpr (std::is_integral_v<T>)  // A double cannot tell large integers apart.
        distance =
            static_cast<double>(static_cast<std::uint64_t>(a < b ? b : a) - static_cast<std::uint64_t>(a < b ? a : b));
      if (!(distance < infinity<double> && distance <= tolerance * (1 + std::abs(static_cast<double>(b)))) && a != b)
        return false;
    }
  }
  return true;
}

/// Reduces lines of T in the type `Out`.
template <class Out, class T, class F>
void reduce_integers(const Reduce<F>& op, const RowBlock block) {
  constexpr Index size = Chunk<T>::size;
  constexpr T identity = std::is_same_v<F, Add>       ? T(0)
                         : std::is_same_v<F, Maximum> ? lowest<T>
                                                      : (std::numeric_limits<T>::max)();
  const MatrixRef x = block.arrays[1];
  const bool side_by_side = x.row_stride == 1 && x.column_stride != 1;
  for (Index r = 0; r < block.rows; r += side_by_side ? size : 1) {
    // The totals are of neighbouring lines if those lie side by side, and otherwise all of one line.
    const Index lines = side_by_side ? min(size, block.rows - r) : 1;
    Chunk<Out> totals;
    totals.fill(static_cast<Out>(identity));
    for (Index j = 0; j < block.columns; j += side_by_side ? 1 : size) {
      const Chunk<T> terms = side_by_side ? Chunk<T>(x.transposed(), j, r, lines)
                                          : Chunk<T>(x, r, j, min(size, block.columns - j), identity);
      for (Index i = 0; i < size; ++i)
        totals.values[i] = of_scalars(F(), totals.values[i], static_cast<Out>(terms.values[i]));
    }
    for (Index i = 1; !side_by_side && i < size; ++i)
      totals.values[0] = of_scalars(F(), totals.values[0], totals.values[i]);
    if constexpr (std::is_floating_point_v<Out>) {
      for (Out& total : totals.values) total /= op.divisor;
    }
    totals.write(block.arrays[0].transposed(), 0, r, lines);
  }
}

}  // namespace heed::detail
