// Reads a tile of a dense mask into a word for each key.
#pragma once

#include <bit>
#include <cstdint>

#include "heed/core/any_view.hpp"
#include "heed/problem/tile.hpp"

namespace heed {

/// A Dense array of bools or numbers, in which true or nonzero means visible.
template <class A>
concept MaskArray = Dense<A> && detail::Number<detail::ScalarOf<A>> && sizeof(detail::ScalarOf<A>) <= 8;

}  // namespace heed

namespace heed::detail {

/// 1 in each byte of `word` that is not 0.
constexpr std::uint64_t nonzero_bytes(std::uint64_t word) {
  constexpr std::uint64_t low = 0x7F7F7F7F7F7F7F7F;
  return ((((word & low) + low) | word) & ~low) >> 7;
}

/// For 8 keys of a mask of bytes whose keys are adjacent, the queries for which it is nonzero.
inline void read_eight_keys(const std::byte* mask, Index query_step, Index queries, QueryBits* seen) {
  for (Index first = 0; first < queries; first += 8) {
    std::uint64_t square = 0;  // a byte for each key, and in it a bit for each query
    for (Index i = min(first + 8, queries); i-- > first;) {
      square = 2 * square + nonzero_bytes(load_unaligned<std::uint64_t>(mask + i * query_step));
    }
    HEED_UNROLL
    for (int key = 0; key < 8; ++key) seen[key] |= static_cast<QueryBits>(square >> (8 * key) & 0xFF) << first;
  }
}

/// The same for 16 keys. Most of a structured mask has each query see what the first does, which is quick to find out.
inline void read_sixteen_keys(const std::byte* mask, Index query_step, Index queries, QueryBits* seen) {
  const auto left = load_unaligned<std::uint64_t>(mask);
  const auto right = load_unaligned<std::uint64_t>(mask + 8);
  std::uint64_t differences = 0;
  for (Index i = 1; i < queries; ++i) {
    differences |= (load_unaligned<std::uint64_t>(mask + i * query_step) ^ left) |
                   (load_unaligned<std::uint64_t>(mask + i * query_step + 8) ^ right);
  }
  if (differences != 0) {
    read_eight_keys(mask, query_step, queries, seen);
    read_eight_keys(mask + 8, query_step, queries, seen + 8);
  } else if ((left | right) != 0) {
    for (int key = 0; key < 16; ++key) seen[key] = mask[key] == std::byte{0} ? 0 : ~QueryBits{0};
  }
}

/// Keeps the bits of the sites where `mask`, whose corner is the tile's, is nonzero; or zero, if `inverted`.
template <class Word>
void intersect_words(const MatrixRef& mask, Word magnitude, bool inverted, const ScoreTile& tile, QueryBits* bits) {
  const QueryBits flip = inverted ? ~QueryBits{0} : 0;
  const Index query_step = mask.row_stride * size_of<Word>;
  const Index key_step = mask.column_stride * size_of<Word>;
  const Index queries = query_step == 0 ? 1 : tile.queries;
  constexpr bool bytes = sizeof(Word) == 1 && std::endian::native == std::endian::little;
  Index j = 0;
  for (; bytes && key_step == 1 && j + 16 <= tile.keys; j += 16) {
    QueryBits seen[16] = {};
    read_sixteen_keys(mask.data + j, query_step, queries, seen);
    for (int key = 0; key < 16; ++key) bits[j + key] &= seen[key] ^ flip;
  }
  for (; j < tile.keys; ++j) {
    const std::byte* column = mask.data + j * key_step;
    QueryBits seen = 0;
    Index i = 0;
    for (; bytes && query_step == 1 && i + 8 <= queries; i += 8) {  // The product gathers 8 low bits in the top byte.
      const std::uint64_t ones = nonzero_bytes(load_unaligned<std::uint64_t>(column + i));
      seen |= static_cast<QueryBits>(ones * 0x0102040810204080 >> 56) << i;
    }
    for (; i < queries; ++i) seen |= ((load_unaligned<Word>(column + i * query_step) & magnitude) != 0 ? 1U : 0U) << i;
    bits[j] &= (query_step == 0 ? 0 - seen : seen) ^ flip;
  }
}

/// A mask of any type, as [batch, heads, queries, keys].
struct DenseMask {
  AnyView values;
  bool inverted = false;

  void intersect(const ScoreTile& tile, QueryBits* bits) const {
    const MatrixRef mask = values.block(tile.corner.batch, tile.corner.head, tile.corner.query, tile.corner.key);
    const int sign = is_floating(mask.type) ? 1 : 0;  // -0.0 is zero.
    switch (element_size(mask.type)) {
      case 1:
        return intersect_words<std::uint8_t>(mask, 0xFF, inverted, tile, bits);
      case 2:
        return intersect_words(mask, static_cast<std::uint16_t>(0xFFFF >> sign), inverted, tile, bits);
      case 4:
        return intersect_words(mask, ~std::uint32_t{0} >> sign, inverted, tile, bits);
      default:
        return intersect_words(mask, ~std::uint64_t{0} >> sign, inverted, tile, bits);
    }
  }

  /// An additive mask, 0 for visible and very negative for hidden, would be read here as its own opposite.
  void refuse_additive(const char* function, const char* name) const {
    if (!values.given() || !is_floating(values.type)) return;
    for_each_index(values.extents, [&](const Extents<4>& at) {
      const double value = values.read(at[0], at[1], at[2], at[3]);
      if (!(value >= 0)) {
        fail(function, {name, " holds ", value, ", but a mask is 0 or positive; an additive mask belongs in bias"});
      }
    });
  }
};

/// Masks and biases are [queries, keys] or [batch, heads, queries, keys].
inline void check_mask_rank(const char* function, const char* name, const AnyView& mask) {
  if (mask.rank == 2 || mask.rank == 4) return;
  fail(function, {name, " must be [queries, keys] or [batch, heads, queries, keys], but is ", mask.shape(),
                  "; reshape it, with 1 for each axis to broadcast"});
}

}  // namespace heed::detail
