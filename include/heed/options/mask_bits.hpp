// Reads a tile of a dense mask into a word for each key.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <limits>

#include "heed/core/any_view.hpp"
#include "heed/options/tile.hpp"

namespace heed {

/// A Dense array of bools or numbers, in which true or nonzero means visible.
template <class A>
concept MaskArray = AnyArray<A> && detail::Number<detail::ScalarOf<A>> && sizeof(detail::ScalarOf<A>) <= 8;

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

/// Keeps the bits of the sites where a mask of bytes, whose corner is the tile's, is nonzero; or zero, if `inverted`.
inline void intersect_bytes(const MatrixRef& mask, bool inverted, const ScoreTile& tile, QueryBits* bits) {
  const QueryBits flip = inverted ? ~QueryBits{0} : 0;
  const Index query_step = mask.row_stride;
  const Index queries = query_step == 0 ? 1 : tile.queries;
  constexpr bool in_words = std::endian::native == std::endian::little;
  Index j = 0;
  for (; in_words && mask.column_stride == 1 && j + 16 <= tile.keys; j += 16) {
    QueryBits seen[16] = {};
    read_sixteen_keys(mask.data + j, query_step, queries, seen);
    for (int key = 0; key < 16; ++key) bits[j + key] &= seen[key] ^ flip;
  }
  for (; j < tile.keys; ++j) {
    const std::byte* column = mask.data + j * mask.column_stride;
    QueryBits seen = 0;
    Index i = 0;
    for (; in_words && query_step == 1 && i + 8 <= queries;
         i += 8) {  // The product gathers 8 low bits in the top byte.
      const std::uint64_t ones = nonzero_bytes(load_unaligned<std::uint64_t>(column + i));
      seen |= static_cast<QueryBits>(ones * 0x0102040810204080 >> 56) << i;
    }
    for (; i < queries; ++i) seen |= (column[i * query_step] != std::byte{0} ? 1U : 0U) << i;
    bits[j] &= (query_step == 0 ? 0 - seen : seen) ^ flip;
  }
}

/// An element of a row. The loops over contiguous ones have a fixed length, so that they vectorise.
template <class Word>
HEED_INLINE Word word_at(const std::byte* row, Index column) {
  return load_unaligned<Word>(row + column * size_of<Word>);
}

/// Writes whether each element of a row is nonzero. `magnitude` has the bits that count.
template <class Word>
void narrow_row(const std::byte* row, Index stride, Index count, Word magnitude, bool* to) {
  const auto is_nonzero = [magnitude](Word word) {  // SSE2 compares no more than 32 bits.
    return static_cast<std::uint32_t>((word & magnitude) | std::uint64_t{static_cast<Word>(word & magnitude)} >> 32) !=
           0;
  };
  Index first = 0;
  for (; stride == 1 && first + 16 <= count; first += 16) {
    std::uint8_t found[16];
    for (int i = 0; i < 16; ++i) found[i] = is_nonzero(word_at<Word>(row, first + i));
    std::memcpy(to + first, found, sizeof found);
  }
  for (; first < count; ++first) to[first] = is_nonzero(word_at<Word>(row, first * stride));
}

/// The same for a mask of wider numbers, which is first narrowed to bytes, in lines along whichever axis is contiguous.
/// In most tiles of a structured mask all the lines are the same, and then one serves.
template <class Word>
void intersect_words(const MatrixRef& mask, bool inverted, const ScoreTile& tile, QueryBits* bits) {
  const auto magnitude =
      static_cast<Word>(std::numeric_limits<Word>::max() >> (is_floating(mask.type) ? 1 : 0));  // -0.0 is zero.
  const bool by_key = mask.row_stride == 1;
  const MatrixRef from = by_key ? mask.transposed() : mask;
  const Index step = from.row_stride * size_of<Word>;
  const Index length = by_key ? tile.queries : tile.keys;
  const Index lines = step == 0 ? 1 : by_key ? tile.keys : tile.queries;
  Index same = 1;
  while (same < lines && from.column_stride == 1 &&
         std::memcmp(from.data, from.data + same * step, to_size(length) * sizeof(Word)) == 0)
    ++same;
  bool bytes[max_tile_queries * max_tile_keys];
  for (Index line = 0; line < (same == lines ? 1 : lines); ++line)
    narrow_row(from.data + line * step, from.column_stride, length, magnitude, bytes + line * length);
  const MatrixRef narrowed = rows_of(bytes, same == lines ? 0 : length);
  intersect_bytes(by_key ? narrowed.transposed() : narrowed, inverted, tile, bits);
}

/// Whether a floating-point matrix may hold a negative number or NaN. It looks for any word above that of infinity, and
/// so also finds -0.0.
template <class Number, class Word>
bool may_be_negative(const MatrixRef& matrix, Index rows, Index columns) {
  const auto top_bit_if_above = [limit = std::bit_cast<Word>(std::numeric_limits<Number>::infinity())](Word word) {
    return static_cast<Word>(word | (limit - word));
  };
  Word found = 0;
  for (Index i = 0; i < rows; ++i) {
    const std::byte* row = matrix.at(i, 0);
    Index first = 0;
    for (; matrix.column_stride == 1 && first + 128 <= columns; first += 128) {
      for (int j = 0; j < 128; ++j) found |= top_bit_if_above(word_at<Word>(row, first + j));
    }
    for (; first < columns; ++first) found |= top_bit_if_above(word_at<Word>(row, first * matrix.column_stride));
  }
  return found >> (8 * sizeof(Word) - 1) != 0;
}

/// A mask of any type, as [batch, heads, queries, keys].
struct DenseMask {
  AnyView values;
  bool inverted = false;

  void intersect(const ScoreTile& tile, QueryBits* bits) const {
    const MatrixRef mask = values.block(tile.corner.batch, tile.corner.head, tile.corner.query, tile.corner.key);
    const Index size = element_size(mask.type);
    (size == 1   ? intersect_bytes
     : size == 2 ? intersect_words<std::uint16_t>
     : size == 4 ? intersect_words<std::uint32_t>
                 : intersect_words<std::uint64_t>)(mask, inverted, tile, bits);
  }

  /// An additive mask, 0 for visible and very negative for hidden, would be read here as its own opposite.
  void refuse_additive(const char* function, const char* name) const {
    if (!values.given() || !is_floating(values.type)) return;
    const auto scan = values.type == Element::f16    ? may_be_negative<Eigen::half, std::uint16_t>
                      : values.type == Element::bf16 ? may_be_negative<Eigen::bfloat16, std::uint16_t>
                      : values.type == Element::f32  ? may_be_negative<float, std::uint32_t>
                                                     : may_be_negative<double, std::uint64_t>;
    const AnyView rows = values.strides[2] == 1 ? values.transposed() : values;
    for_each_index(Extents<2>(rows.extents[0], rows.extents[1]), [&](const Extents<2>& matrix) {
      if (!scan(rows.block(matrix[0], matrix[1], 0), rows.extents[2], rows.extents[3])) return;
      for_each_index(Extents<2>(rows.extents[2], rows.extents[3]), [&](const Extents<2>& at) {
        const double value = rows.read(matrix[0], matrix[1], at[0], at[1]);
        if (!(value >= 0))
          fail(function, {name, " holds ", value, ", but a mask is 0 or positive; an additive mask belongs in bias"});
      });
    });
  }
};

/// Masks and biases are [queries, keys] or [batch, heads, queries, keys].
inline void check_mask_rank(const char* function, const char* name, const AnyView& mask) {
  if (has_option_rank(mask)) return;
  fail(function, {name, " must be [queries, keys] or [batch, heads, queries, keys], but is ", mask.shape(),
                  "; reshape it, with 1 for each axis to broadcast"});
}

}  // namespace heed::detail
