// Copies that convert nothing, for any element type.
#pragma once

#include <cstdint>
#include <cstring>

#include "heed/kernels/rows/loop_nest.hpp"

namespace heed::detail {

/// memcpy takes a short run out of order, which hides a stream of such runs from the CPU's prefetcher.
HEED_INLINE void copy_bytes(const std::byte* from, std::byte* to, Index size) {
  Index done = 0;
  for (; size <= 2048 && done + cache_line <= size; done += cache_line) std::memcpy(to + done, from + done, cache_line);
  if (done < size) std::memcpy(to + done, from + done, to_size(size - done));
}

template <class Word>
void copy_words(const MatrixRef from, const MatrixRef to, Index rows, Index columns) {
  constexpr Index size = size_of<Word>;
  for (Index r = 0; r < rows; ++r) {
    const std::byte* source = from.data + r * from.row_stride * size;
    std::byte* target = to.data + r * to.row_stride * size;
    if (to.column_stride == 1 && from.column_stride == 1) {
      copy_bytes(source, target, columns * size);
    } else {
      for (Index j = 0; j < columns; ++j)
        std::memcpy(target + j * to.column_stride * size, source + j * from.column_stride * size, size);
    }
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

}  // namespace heed::detail
