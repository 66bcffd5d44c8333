// Copies that convert nothing, for any element type.
#pragma once

#include <cstdint>
#include <cstring>

#include "heed/kernels/gemm/prefetcher.hpp"

namespace heed::detail {

/// From `Step` bytes up, as pieces of that size. The last may overlap the one before.
template <Index Step>
HEED_INLINE void copy_in_steps(const std::byte* from, std::byte* to, Index size) {
  for (Index done = 0; done < size - Step; done += Step) std::memcpy(to + done, from + done, Step);
  std::memcpy(to + size - Step, from + size - Step, Step);
}

/// A call of memcpy would take longer than a very short run does.
HEED_INLINE void copy_bytes(const std::byte* from, std::byte* to, Index size) {
  if (size > 64) return void(std::memcpy(to, from, to_size(size)));
  if (size >= 16) return copy_in_steps<16>(from, to, size);
  if (size >= 4) return copy_in_steps<4>(from, to, size);
  if (size >= 1) copy_in_steps<1>(from, to, size);
}

/// How many lines of a transposed matrix a kernel should copy to rows at a time: enough to use whole cache lines of it,
/// and so few that they stay in L2. It is 0 if the lines are too long for both.
inline Index lines_to_stage(Index line_bytes) { return min((Index{256} << 10) / max(line_bytes, 1), 64) & -16; }

/// Copies elements of the size of a Word.
template <class Word>
class WordCopy {
 public:
  HEED_NOINLINE static void run(const MatrixRef from, const MatrixRef to, Index rows, Index columns) {
    if (to.column_stride != 1 && to.row_stride == 1) return run(from.transposed(), to.transposed(), columns, rows);
    if (to.column_stride == 1 && from.column_stride == 1) {
      for (Index r = 0; r < rows; ++r) copy_bytes(at(from, r, 0), at(to, r, 0), columns * size);
    } else if (to.column_stride == 1 && from.column_stride == 0 && columns >= side) {
      for (Index r = 0; r < rows; ++r) fill(load_unaligned<Word>(at(from, r, 0)), at(to, r, 0), columns * size);
    } else if (to.column_stride == 1 && from.row_stride == 1 && min(rows, columns) >= side) {
      transpose(from, to, rows, columns);
    } else {
      copy_singly(from, to, rows, columns);
    }
  }

 private:
  static constexpr Index size = size_of<Word>;
  static constexpr Index side = 16 / size;  // of a square whose rows are vectors that every CPU has

  HEED_INLINE static std::byte* at(const MatrixRef& x, Index i, Index j) {
    return x.data + (i * x.row_stride + j * x.column_stride) * size;
  }

  /// The inner loop runs along the longer side.
  static void copy_singly(const MatrixRef from, const MatrixRef to, Index rows, Index columns) {
    if (columns < 8 && rows > columns) {
      for (Index r = 0; r < rows; r += 256)
        copy_singly(from.from(r, 0).transposed(), to.from(r, 0).transposed(), columns, min(256, rows - r));
      return;
    }
    for (Index r = 0; r < rows; ++r) {
      HEED_INDEPENDENT
      for (Index j = 0; j < columns; ++j) std::memcpy(at(to, r, j), at(from, r, j), size);
    }
  }

  /// At least 16 bytes.
  HEED_INLINE static void fill(Word value, std::byte* to, Index bytes) {
    Word line[4 * side];
    for (Word& each : line) each = value;
    Index done = 0;
    for (; done + 64 <= bytes; done += 64) std::memcpy(to + done, line, 64);
    for (; done < bytes; done += 16) std::memcpy(to + min(done, bytes - 16), line, 16);
  }

  HEED_INLINE static void transpose_square(const std::byte* from, Index from_stride, Word* to, Index to_stride) {
    if constexpr (side == 2) {  // Rows of two are too short to gain from vectors.
      HEED_UNROLL
      for (Index i = 0; i < 4; ++i)
        std::memcpy(to + i % 2 * to_stride + i / 2, from + (i / 2 * from_stride + i % 2) * size, size);
    } else {
      transpose_in_rounds(from, from_stride, to, to_stride);
    }
  }

  /// Each round moves one bit of an element's row number into its column number. The compiler vectorises the loops.
  HEED_INLINE static void transpose_in_rounds(const std::byte* from, Index from_stride, Word* to, Index to_stride) {
    Word rows[side][side];
    HEED_UNROLL
    for (Index i = 0; i < side; ++i) std::memcpy(rows[i], from + i * from_stride * size, 16);
    HEED_UNROLL
    for (Index round = 1; round < side; round *= 2) {
      Word mixed[side / 2][2 * side];
      HEED_UNROLL
      for (Index i = 0; i < side / 2; ++i) {
        for (Index j = 0; j < side; ++j) mixed[i][2 * j] = rows[i][j], mixed[i][2 * j + 1] = rows[i + side / 2][j];
      }
      HEED_UNROLL
      for (Index i = 0; i < side; ++i) std::memcpy(rows[i], mixed[i / 2] + i % 2 * side, 16);
    }
    HEED_UNROLL
    for (Index i = 0; i < side; ++i) std::memcpy(to + i * to_stride, rows[i], 16);
  }

  /// By way of a tile in L1, so that both arrays are met in runs of several cache lines, whatever their strides. The
  /// last tile, and a tile's last square, may overlap the one before.
  static void transpose(const MatrixRef from, const MatrixRef to, Index rows, Index columns) {
    constexpr Index most = (size == 8 ? 32 : 64) / (stack_divisor > 1 ? 2 : 1);
    alignas(cache_line) Word tile[most * most];
    const Index height = min(most, rows);
    const Index width = min(most, columns);
    for (Index down = 0; down < rows; down += height) {
      for (Index across = 0; across < columns; across += width) {
        const Index row = min(down, rows - height);
        const Index column = min(across, columns - width);
        for (Index j = 0; j < width; j += side) {
          const Index first = min(j, width - side);
          for (Index i = 0; i < height; i += side) {
            const std::byte* square = at(from, row + min(i, height - side), column + first);
            for (Index n = i / side % 4; n < side; n += 4) prefetch(square, (width + n) * from.column_stride * size);
            transpose_square(square, from.column_stride, tile + min(i, height - side) * most + first, most);
          }
        }
        for (Index i = 0; i < height; ++i)
          copy_bytes(reinterpret_cast<const std::byte*>(tile + i * most), at(to, row + i, column), width * size);
      }
    }
  }
};

template <Index Size>
using WordOf = std::conditional_t<
    Size == 1, std::uint8_t,
    std::conditional_t<Size == 2, std::uint16_t, std::conditional_t<Size == 4, std::uint32_t, std::uint64_t>>>;

/// Between matrices whose elements have the size of a T, bit for bit.
template <class T>
void copy_bits(const MatrixRef& from, const MatrixRef& to, Index rows, Index columns) {
  WordCopy<WordOf<size_of<T>>>::run(from, to, rows, columns);
}

/// The same, for a type that is known only at run time.
inline void copy_bits(const MatrixRef& from, const MatrixRef& to, Index rows, Index columns) {
  visit_element(to.type, [&]<class T>(T) { copy_bits<T>(from, to, rows, columns); });
}

}  // namespace heed::detail
