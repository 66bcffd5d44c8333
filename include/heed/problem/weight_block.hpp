// How quantised weights lie in memory. It is the same on every back end, so a layer need not know which will run it.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "heed/core/any_view.hpp"

namespace heed::detail {

/// In Q8 and Q4, so many consecutive terms of a sum share a scale, in the weights and in the inputs.
inline constexpr int block_terms = 32;

/// A strip is so many outputs, which are columns of the product.
inline constexpr int block_columns = 32;

/// One block of each column of a strip. A matrix is [strip][block], padded both ways with weights of 0.
///
/// A weight is (its field - `offset`) x its column's scale. Each word holds four consecutive terms, a byte each, which
/// is what dot-product instructions take. In Q4 those are the low nibbles, and the high ones hold the terms 16 later.
template <class Format>
struct WeightBlock {
  static constexpr int bits = std::is_same_v<Format, Q8> ? 8 : 4;
  static constexpr int offset = 1 << (bits - 1);
  static constexpr int depth = bits * block_terms / 32;  // in words
  static constexpr float largest_scale = 65504;
  static constexpr float largest_weight = largest_scale * offset;

  Eigen::half scales[block_columns];
  std::uint32_t words[to_size(depth)][block_columns];

  HEED_INLINE static constexpr int word_of(int term) { return term / 4 % depth; }
  HEED_INLINE static constexpr int shift_of(int term) { return term % 4 * 8 + term / 4 / depth * 4; }

  void read(Index column, float* weights) const {
    const auto scale = static_cast<float>(scales[column]);
    for (int term = 0; term < block_terms; ++term) {
      const auto field = static_cast<int>(words[word_of(term)][column] >> shift_of(term) & (2 * offset - 1));
      weights[term] = static_cast<float>(field - offset) * scale;
    }
  }

  /// Each of `integers` must be at least -`offset`, and below `offset`.
  void write(Index column, Eigen::half scale, const std::int8_t* integers) {
    scales[column] = scale;
    for (auto& row : words) row[column] = 0;
    for (int term = 0; term < block_terms; ++term)
      words[word_of(term)][column] |= static_cast<std::uint32_t>(integers[term] + offset) << shift_of(term);
  }
};

/// What a layer knows of a format. A matrix is its strips, end to end.
template <class Format>
struct WeightFormat {
  using Element = WeightBlock<Format>;
  static constexpr int bits = Element::bits;
  static constexpr float largest_weight = Element::largest_weight;

  /// The elements that hold so many terms of a strip.
  static constexpr Index strip_size(Index terms) { return ceil_div(terms, block_terms); }

  /// Reads up to `block_terms` weights of a column, from term k on, which is a multiple of that.
  static void read(const Element* strip, Index column, Index k, Index /*count*/, float* weights) {
    strip[k / block_terms].read(column, weights);
  }

  static constexpr Index block_size = block_terms;

  /// The search for a scale can miss the one that weights were rounded with before. If any scale holds `count` weights
  /// of a column exactly, from term k on, this stores them with it, and returns true.
  static bool keep_if_exact(Element* strip, Index column, Index k, Index count, const auto& weight) {
    Element& block = strip[k / block_terms];
    float values[block_terms];
    block.read(column, values);
    float top = 0;  // the weight of the largest magnitude
    bool is_exact = true;
    for (Index i = 0; i < count; ++i) {
      is_exact = is_exact && values[i] == weight(i);
      if (std::abs(values[i] = weight(i)) > std::abs(top)) top = values[i];
    }
    const auto store_with = [&](int largest) {  // the integer that stands for `top`
      const Eigen::half scale(top / static_cast<float>(largest));
      const auto step = static_cast<float>(scale);
      std::int8_t integers[block_terms] = {};
      for (Index i = 0; i < count; ++i) {
        const float integer = step == 0 ? 0 : std::round(values[i] / step);
        if (!(integer >= -Element::offset && integer < Element::offset) || integer * step != values[i]) return false;
        integers[i] = static_cast<std::int8_t>(integer);
      }
      block.write(column, scale, integers);
      return true;
    };
    // Several scales hold a block from GGUF's Q4_0 or Q5_0, and only its own gives a product the same bits.
    if (store_with(-8) || store_with(-16) || is_exact) return true;
    for (int largest = 1; largest <= Element::offset; ++largest) {
      if (store_with(largest) || store_with(-largest)) return true;
    }
    return false;
  }
};

/// In a product of 16-bit integers, so many consecutive terms share a scale. With more the rounding would be coarser,
/// and with fewer the sums would spend longer on their way to float. Winograd's identity takes six terms at a time.
inline constexpr Index int16_block_terms = 384;

/// A strip is its blocks, of which the last may be short. A block is rows of `block_columns` elements: the bits of each
/// column's unit, which is the float that an integer of 1 stands for; each column's correction for Winograd's identity;
/// and a row for each two terms.
template <>
struct WeightFormat<Q16> {
  using Element = Pair;
  static constexpr int bits = 16;
  static constexpr float largest_weight = 0x1p19F;     // A block of these is still short enough to be packed.
  static constexpr Index corrections = block_columns;  // where they start in a block
  static constexpr Index pairs = Index{2} * block_columns;

  static constexpr Index strip_size(Index terms) {
    return ceil_div(terms, 2) * block_columns + ceil_div(terms, int16_block_terms) * pairs;
  }

  static void read(const Pair* strip, Index column, Index k, Index count, float* weights) {
    const Pair* block = strip + strip_size(k - k % int16_block_terms) + column;
    const auto unit = std::bit_cast<float>(block[0]);
    for (Index i = 0, term = k % int16_block_terms; i < count; ++i, ++term) {
      const auto both = static_cast<std::int32_t>(block[pairs + term / 2 * block_columns]);
      weights[i] = unit * static_cast<float>(static_cast<std::int16_t>(both >> term % 2 * 16));
    }
  }

  static constexpr Index block_size = int16_block_terms;

  /// Weights that were rounded before may be given a unit one step from their old one, so those two are tried too.
  static bool keep_if_exact(Pair* strip, Index output, Index k, Index count, const auto& weight) {
    Pair* column = strip + strip_size(k) + output;
    const auto is_exact = [&](std::uint32_t unit) {
      double squares = 0;
      for (Index i = 0; i < count; ++i) {
        const double integer = weight(i) / static_cast<double>(std::bit_cast<float>(unit));
        if (!(std::abs(integer) <= 16383) || integer != static_cast<int>(integer)) return false;
        squares += integer * integer;
      }
      return squares < 46320.0 * 46320;  // so that no sum of products leaves 32 bits
    };
    constexpr std::uint32_t step = 1 << 16;
    const auto own = static_cast<std::uint32_t>(column[0]);
    if (is_exact(own)) return true;
    const std::uint32_t unit = is_exact(own - step) ? own - step : own + step;
    if (!is_exact(unit)) return false;
    const auto integer = [&](Index i) {
      return static_cast<std::uint32_t>(i < count ? static_cast<int>(weight(i) / std::bit_cast<float>(unit)) : 0);
    };
    for (Index i = 0; i < count; i += 2)
      column[pairs + i / 2 * block_columns] = static_cast<Pair>((integer(i) & 0xFFFF) | integer(i + 1) << 16);
    const Index third = ceil_div(count, 2) / 3 * 2;
    std::uint32_t correction = 0;
    for (Index i = 0; i < third; ++i) correction -= integer(i) * integer(i + third);
    column[0] = static_cast<Pair>(unit);
    column[corrections] = static_cast<Pair>(correction);
    return true;
  }
};

/// Rounds a matrix, [outputs, inputs], into strips. No weight may be beyond `largest_weight`.
template <class Format>
struct QuantiseProblem {
  const char* function;
  AnyView weights;
  typename WeightFormat<Format>::Element* strips;
};

}  // namespace heed::detail
