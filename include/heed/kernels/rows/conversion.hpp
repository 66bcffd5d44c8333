// Copies an array, or converts it to another element type and checks each element's range on the way, as plain loops.
#pragma once

#include <atomic>

#include "heed/core/conversion.hpp"
#include "heed/kernels/rows/converter.hpp"
#include "heed/kernels/rows/scalars.hpp"

namespace heed::detail {

/// A map that changes no bit. Output: to. Input: from.
template <class T>
struct SameTypeCopy {
  const Copier<std::conditional_t<std::is_same_v<T, double>, double, float>>* copier =
      nullptr;  // for transposing floats and doubles

  HEED_INLINE void operator()(const RowBlock& block) const {
    const MatrixRef to = block.arrays[0];
    const MatrixRef from = block.arrays[1];
    const Index bytes = block.columns * size_of<T>;
    if constexpr (std::is_floating_point_v<T>) {
      if (to.column_stride == 1 && from.row_stride == 1 && from.column_stride > 1)
        return copier->copy(from, to, block.rows, block.columns);
    }
    // Where the source stays in L1, the widest stores are twice as fast as memcpy or the narrowest.
    const bool repeats = from.column_stride == 0 || (from.column_stride == 1 && from.row_stride == 0 && block.rows > 1);
    if (!repeats || to.column_stride != 1 || bytes < 2 * cache_line)
      return copy_bits<T>(from, to, block.rows, block.columns);
    for (Index r = 0; r < block.rows; ++r) {
      T* row = to.as<T>() + r * to.row_stride;
      from.column_stride == 0 ? store_lines<0>(from.row<T>(r), row, block.columns)
                              : store_lines<1>(from.row<T>(r), row, block.columns);
    }
  }

 private:
  /// All but the first and the last store are whole cache lines.
  template <Index Stride>
  HEED_INLINE static void store_lines(const T* from, T* to, Index size) {
    using Word = WordOf<size_of<T>>;
    constexpr Index line = cache_line_elements<T>;
    const auto value = load_unaligned<Word>(reinterpret_cast<const std::byte*>(from));
    const auto store_line = [&](Index j) {
      HEED_INDEPENDENT
      for (Index i = j; i < j + line; ++i) {
        std::memcpy(static_cast<void*>(to + i), Stride == 0 ? static_cast<const void*>(&value) : from + i, sizeof(T));
      }
    };
    store_line(0);
    const auto skipped = static_cast<Index>(-reinterpret_cast<std::uintptr_t>(to) % cache_line / sizeof(T));
    for (Index j = skipped; j < size - line; j += line) store_line(j);
    store_line(size - line);
  }
};

/// A map. Output: to. Input: from. The loop sees only gapless elements, of which 16-bit ones are floats. Any others go
/// through a tile in L1.
template <class To, class From>
struct Conversion {
  const Converter<float>* copier;           // for 16-bit floats
  bool writes;                              // Otherwise it only checks.
  std::atomic<bool>* fits;                  // is cleared if an element is outside the range of To
  const Copier<double>* doubles = nullptr;  // for transposing those

  HEED_INLINE void operator()(const RowBlock& block) const {
    const MatrixRef to = block.arrays[0];
    const MatrixRef from = block.arrays[1];
    const bool transposes = from.column_stride != 1 && from.row_stride == 1;
    const bool needs_no_tile = only_floats && std::is_same_v<From, float> && from.column_stride == 1 && block.rows == 1;
    const Index width = min(block.columns, transposes ? 32 : needs_no_tile ? 16 * tile_size : tile_size);
    const Index height = max(tile_size / width, 1);
    for (Index r = 0; r < block.rows; r += height) {
      for (Index j = 0; j < block.columns; j += width) {
        if (!convert_tile(from.from(r, j), to.from(r, j), min(height, block.rows - r), min(width, block.columns - j)))
          return void(*fits = false);
      }
    }
  }

 private:
  using In = NumberOf<Widened<From>>;
  using Out = Widened<To>;
  static constexpr bool only_floats = std::is_same_v<In, float> && std::is_same_v<Out, float>;  // of 16 or 32 bits
  using Doubt = WordOf<std::is_integral_v<Out> ? size_of<In> : size_of<Out>>;
  // Only a cast from a floating type to an integer is undefined out of range. Any other is checked on the way.
  static constexpr bool checks_first = std::is_integral_v<Out> && !std::is_integral_v<In>;
  static constexpr Index tile_size = 1024 / stack_divisor;

  template <class T>
  void copy(const MatrixRef& from, const MatrixRef& to, Index rows, Index columns) const {
    if constexpr (is_16_bit_float<T>) return copier->copy(from, to, rows, columns);
    if (std::is_same_v<T, double> && doubles != nullptr) return doubles->copy(from, to, rows, columns);
    if constexpr (!is_16_bit_float<T>) return copy_bits<T>(from, to, rows, columns);
  }

  HEED_INLINE bool convert_tile(const MatrixRef& from, const MatrixRef& to, Index rows, Index columns) const {
    alignas(cache_line) In read[tile_size];
    alignas(cache_line) Out converted[tile_size];
    const auto is_gapless = [=](const MatrixRef& x) {
      return x.column_stride == 1 && (rows == 1 || x.row_stride == columns);
    };
    const bool reads_in_place = !is_16_bit_float<From> && is_gapless(from);
    const bool writes_in_place = !is_16_bit_float<To> && is_gapless(to);
    if constexpr (only_floats && !may_overflow<To, From>()) return copier->copy(from, to, rows, columns), true;
    if (!reads_in_place) copy<From>(from, rows_of(read, columns), rows, columns);
    const In* in = reads_in_place ? from.as<const In>() : read;
    if constexpr (only_floats) {
      if (!writes) return are_in_range(in, rows * columns);
      return copier->copy_below(rows_of(in, columns), to, rows, columns, overflow_of(element_of<To>));
    } else {
      if (!writes) return are_in_range(in, rows * columns);
      if (!cast(in, writes_in_place ? to.as<Out>() : converted, rows * columns)) return false;
      if (!writes_in_place) copy<To>(rows_of(converted, columns), to, rows, columns);
    }
    return true;
  }

  HEED_INLINE static bool are_in_range([[maybe_unused]] const In* in, [[maybe_unused]] Index count) {
    WordOf<size_of<In>> misfits = 0;
    if constexpr (may_overflow<To, From>()) {
      const Index whole = count & -chunk_size;  // GCC vectorises at -O2 only if it sees the mask in the loop itself.
      for (Index i = 0; i < (whole & -chunk_size); ++i) misfits |= !is_in_range<To>(in[i]);
      for (Index i = whole; i < count; ++i) misfits |= !is_in_range<To>(in[i]);
    }
    return misfits == 0;
  }

  /// Is not 0 if the value may be out of range. It is cheaper than `is_in_range`, which then settles that.
  HEED_INLINE static Doubt cast_one(In value, Out& result) {
    const Out converted = result = static_cast<Out>(value);  // NOLINT(bugprone-signed-char-misuse)
    if constexpr (!may_overflow<To, From>() || checks_first) {
      return 0;
    } else if constexpr (std::is_integral_v<Out>) {
      // Counted from the least Out, a value in range has no more bits than an Out has.
      constexpr int bits = std::numeric_limits<Out>::digits;
      if constexpr (std::is_signed_v<In> && std::is_signed_v<Out>)
        return static_cast<Doubt>(static_cast<Doubt>(value) + (Doubt{1} << bits)) >> bits >> 1;
      else
        return static_cast<Doubt>(value) >> std::min(bits, std::numeric_limits<In>::digits);
    } else {
      return std::abs(converted) > static_cast<Out>((std::numeric_limits<To>::max)());
    }
  }

  /// Returns whether all were in range.
  HEED_INLINE static bool cast(const In* in, Out* out, Index count) {
    if (checks_first && !are_in_range(in, count)) return false;
    Doubt doubt = 0;
    Index j = 0;
    for (; j + chunk_size <= count; j += chunk_size) {
      HEED_INDEPENDENT
      for (Index i = 0; i < chunk_size; ++i) doubt |= cast_one(in[j + i], out[j + i]);
    }
    for (; j < count; ++j) doubt |= cast_one(in[j], out[j]);
    return doubt == 0 || are_in_range(in, count);
  }
};

}  // namespace heed::detail
