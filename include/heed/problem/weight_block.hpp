// How Q8 and Q4 weights lie in memory. It is the same on every back end, so a layer need not know which will run it.
#pragma once

#include <cstdint>

#include "heed/core/any_view.hpp"

namespace heed::detail {

/// So many consecutive terms of a sum share a scale, in the weights and in the inputs.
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

/// Rounds a matrix, [outputs, inputs], into blocks. No weight may be beyond `largest_weight`.
template <class Format>
struct QuantiseProblem {
  const char* function;
  AnyView weights;
  WeightBlock<Format>* blocks;
};

}  // namespace heed::detail
