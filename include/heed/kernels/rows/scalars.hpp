// The arithmetic of integers and bools, as plain loops that a compiler vectorises. At -O2, GCC does that only to a loop
// with no remainder, so these take a chunk of a fixed size at a time.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <utility>

#include "heed/kernels/rows/loop_nest.hpp"

namespace heed::detail {

inline constexpr Index chunk_size = 64;

/// GCC vectorises more over a bool if it is read as the byte that it is.
template <class T>
using NumberOf = std::conditional_t<std::is_same_v<T, bool>, unsigned char, T>;

/// Reads a row a chunk at a time: in place, or from a copy if it is strided or the chunk is partial.
template <class T>
class ChunkReader {
 public:
  HEED_INLINE ChunkReader(const MatrixRef& array, Index row)
      : data_(array.as<const T>() + row * array.row_stride), stride_(array.column_stride) {
    if (stride_ == 0) fill(*data_);
  }

  HEED_INLINE bool is_strided() const { return stride_ != 0 && stride_ != 1; }

  /// A whole chunk of a row that is not strided.
  HEED_INLINE const T* read(Index column) const { return (stride_ == 0 ? copy_ : data_) + (column & -stride_); }

  /// The elements past `count` are copies of the first.
  HEED_INLINE const T* read(Index column, Index count) {
    if (stride_ == 1 && count == chunk_size) return data_ + column;
    if (stride_ != 0) gather(data_ + column * stride_, count);
    return copy_;
  }

 private:
  HEED_INLINE void fill(T value) {
    for (T& each : copy_) each = value;
  }

  HEED_INLINE void gather(const T* from, Index count) {
    fill(*from);
    for (Index i = 1; i < count; ++i) copy_[i] = from[i * stride_];
  }

  const T* data_;
  Index stride_;
  T copy_[chunk_size];
};

/// Arithmetic in this type wraps around, as NumPy's integers do, where a signed one's would be undefined.
template <class T>
using Wrapping =
    std::conditional_t<std::is_floating_point_v<T>, T, std::conditional_t<sizeof(T) == 8, std::uint64_t, unsigned>>;

// clang-format off
template <class T> HEED_INLINE T of_scalars(Add /*f*/, T x, T y) { return static_cast<T>(Wrapping<T>(x) + Wrapping<T>(y)); }
template <class T> HEED_INLINE T of_scalars(Subtract /*f*/, T x, T y) { return static_cast<T>(Wrapping<T>(x) - Wrapping<T>(y)); }
template <class T> HEED_INLINE T of_scalars(Multiply /*f*/, T x, T y) { return static_cast<T>(Wrapping<T>(x) * Wrapping<T>(y)); }
template <class T> HEED_INLINE double of_scalars(Divide /*f*/, T x, T y) { return static_cast<double>(x) / static_cast<double>(y); }
template <class T> HEED_INLINE T of_scalars(Maximum /*f*/, T x, T y) { return x < y ? y : x; }
template <class T> HEED_INLINE T of_scalars(Minimum /*f*/, T x, T y) { return y < x ? y : x; }
template <class T> HEED_INLINE T of_scalars(Abs /*f*/, T x) { return x > T(0) ? x : of_scalars(Subtract(), T(0), x); }
template <class T> HEED_INLINE T of_scalars(Negate /*f*/, T x) { return of_scalars(Subtract(), T(0), x); }
template <class T> HEED_INLINE T of_scalars(SignBit<Abs> /*f*/, T x) { return x & 0x7FFF; }
template <class T> HEED_INLINE T of_scalars(SignBit<Negate> /*f*/, T x) { return x ^ 0x8000; }
template <class T> HEED_INLINE bool of_scalars(Less /*f*/, T x, T y) { return x < y; }
template <class T> HEED_INLINE bool of_scalars(LessEqual /*f*/, T x, T y) { return x <= y; }
template <class T> HEED_INLINE bool of_scalars(Equal /*f*/, T x, T y) { return x == y; }
template <class T> HEED_INLINE bool of_scalars(NotEqual /*f*/, T x, T y) { return x != y; }
template <class T> HEED_INLINE T of_scalars(Where /*f*/, NumberOf<bool> condition, T x, T y) { return condition != 0 ? x : y; }
template <class T> HEED_INLINE T of_scalars(Clamp /*f*/, T x, T low, T high) { return of_scalars(Minimum(), x < low ? low : x, high); }
// clang-format on

/// `out` may be one of the inputs.
template <class F, class Out, class... In>
HEED_INLINE void map_chunk(Out* out, const In*... inputs) {
  HEED_INDEPENDENT
  for (Index i = 0; i < chunk_size; ++i) out[i] = of_scalars(F(), inputs[i]...);
}

template <class F, class T>
struct IntegerMap {
  using Out = MapResult<F, T>;

  HEED_INLINE void operator()(const RowBlock& block) const { rows(block, std::make_index_sequence<F::inputs>()); }

  template <std::size_t... I>
  HEED_INLINE static void rows(const RowBlock& block, std::index_sequence<I...> /*inputs*/) {
    for (Index r = 0; r < block.rows; ++r) {
      row(block.arrays[0].as<Out>() + r * block.arrays[0].row_stride, block.arrays[0].column_stride, block.columns,
          ChunkReader<std::conditional_t<std::is_same_v<F, Where> && I == 0, NumberOf<bool>, T>>(block.arrays[I + 1],
                                                                                                 r)...);
    }
  }

  template <class... In>
  HEED_INLINE static void row(Out* out, Index stride, Index columns, ChunkReader<In>&&... inputs) {
    Index j = 0;
    const Index whole = stride != 1 || (inputs.is_strided() || ...) ? 0 : columns & -chunk_size;
    for (; j < whole; j += chunk_size) map_chunk<F>(out + j, inputs.read(j)...);
    for (; j < columns; j += chunk_size) {
      const Index count = min(chunk_size, columns - j);
      Out results[chunk_size];
      map_chunk<F>(results, inputs.read(j, count)...);
      for (Index i = 0; i < count; ++i) out[(j + i) * stride] = results[i];
    }
  }
};

/// Reduces lines of T in the type `Out`. A double takes its terms in order, so strides cannot change a bit.
template <class Out, class T, class F>
struct IntegerReduction {
  static constexpr Index max_lines = 1024;
  static constexpr auto identity = static_cast<Out>(std::is_same_v<F, Add>       ? T(0)
                                                    : std::is_same_v<F, Maximum> ? lowest<T>
                                                                                 : (std::numeric_limits<T>::max)());
  Reduce<F> op;

  HEED_INLINE void operator()(const RowBlock& block) const {
    Out totals[max_lines];
    for (Index first = 0; first < block.rows; first += max_lines) {
      const Index lines = min(max_lines, block.rows - first);
      const MatrixRef x = block.arrays[1].from(first, 0);
      const MatrixRef out = block.arrays[0].from(first, 0);
      x.row_stride == 1 && x.column_stride != 1 ? across(x, lines, block.columns, totals)
                                                : along(x, lines, block.columns, totals);
      if constexpr (std::is_floating_point_v<Out>) {
        for (Index r = 0; r < lines; ++r) totals[r] /= op.divisor;
      }
      if (out.row_stride == 1) std::memcpy(out.data, totals, to_size(lines) * sizeof(Out));
      for (Index r = 0; out.row_stride != 1 && r < lines; ++r) out.as<Out>()[r * out.row_stride] = totals[r];
    }
  }

  template <class... Terms>
  HEED_INLINE static Out with(Out total, Terms... terms) {
    ((total = of_scalars(F(), total, static_cast<Out>(terms))), ...);
    return total;
  }

  HEED_INLINE static void along(const MatrixRef& x, Index lines, Index length, Out* totals) {
    const Index whole = x.column_stride == 1 ? length & -chunk_size : 0;
    for (Index r = 0; r < lines; ++r) {
      const T* line = x.as<const T>() + r * x.row_stride;
      Out total = identity;
      if constexpr (std::is_integral_v<Out> && sizeof(T) == 8) {  // Several partial results hide the latency.
        Out partials[16];
        for (Out& each : partials) each = identity;
        for (Index j = 0; j < whole; j += 16) {
          HEED_INDEPENDENT
          for (Index i = 0; i < 16; ++i) partials[i] = with(partials[i], line[j + i]);
        }
        for (Index i = 0; whole > 0 && i < 16; ++i) total = with(total, partials[i]);
      } else {
        for (Index j = 0; j < (whole & -chunk_size); ++j) total = with(total, line[j]);
      }
      for (Index j = whole; j < length; ++j) total = with(total, line[j * x.column_stride]);
      totals[r] = total;
    }
  }

  /// For lines that lie side by side.
  HEED_INLINE static void across(const MatrixRef& x, Index lines, Index length, Out* totals) {
    for (Index r = 0; r < round_up(lines, chunk_size); r += chunk_size) {
      for (Index i = 0; i < chunk_size; ++i) totals[r + i] = identity;
    }
    Index j = 0;
    for (; j + 4 <= length; j += 4)
      take<0, 1, 2, 3>(x.as<const T>() + j * x.column_stride, x.column_stride, lines, totals);
    for (; j < length; ++j) take<0>(x.as<const T>() + j * x.column_stride, 0, lines, totals);
  }

  /// Takes the terms at these steps along each line.
  template <Index... Steps>
  HEED_INLINE static void take(const T* terms, Index stride, Index lines, Out* totals) {
    Index r = 0;
    for (; r + chunk_size <= lines; r += chunk_size) {
      HEED_INDEPENDENT
      for (Index i = 0; i < chunk_size; ++i) totals[r + i] = with(totals[r + i], terms[Steps * stride + r + i]...);
    }
    for (; r < lines; ++r) totals[r] = with(totals[r], terms[Steps * stride + r]...);
  }
};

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

}  // namespace heed::detail
