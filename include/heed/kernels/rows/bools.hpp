// Between bools in memory and the bits of a vector's mask.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>

#include "heed/core/element.hpp"

namespace heed::detail {

/// Bit i is `from[i]`, for up to 16 of them.
HEED_INLINE std::uint32_t pack_bools(const bool* from, Index count) {
  std::uint32_t bits = 0;
  Index i = 0;
  for (; std::endian::native == std::endian::little && i + 8 <= count; i += 8) {
    // The product has a copy of each byte's lowest bit in its top byte.
    const auto word = load_unaligned<std::uint64_t>(reinterpret_cast<const std::byte*>(from + i));
    bits |= static_cast<std::uint32_t>(word * 0x0102040810204080 >> 56) << i;
  }
  for (; i < count; ++i) bits |= std::uint32_t{from[i]} << i;
  return bits;
}

/// Each byte as eight bools. It is a template so that only a file that compares has to work it out.
template <class = void>
struct BoolTable {
  bool rows[256][8]{};

  constexpr BoolTable() {
    for (int i = 0; i < 256 * 8; ++i) rows[i / 8][i % 8] = (i / 8 >> i % 8 & 1) != 0;
  }
};

template <class Unused>
inline constexpr BoolTable<Unused> bool_table;

template <class Unused = void>
HEED_INLINE void unpack_bools(std::uint32_t bits, std::byte* to, Index count) {
  std::memcpy(to, bool_table<Unused>.rows[bits & 255], to_size(min(count, 8)));
  if (count > 8) std::memcpy(to + 8, bool_table<Unused>.rows[bits >> 8 & 255], to_size(count - 8));
}

}  // namespace heed::detail
