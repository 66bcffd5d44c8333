// An int8 key keeps its largest features apart, since one outlier would coarsen the scale of all the others.
#pragma once

#include <bit>
#include <cstdint>

#include "heed/core/config.hpp"

namespace heed::detail {

inline constexpr Index outliers_per_key = 4;

/// A key is its scale times its integers, plus these. Each has a bfloat16 in its high 16 bits, and in its low 16 the
/// feature that it is added to. What the bfloat16 leaves of that feature is among the integers.
struct KeyOutliers {
  static constexpr std::uint32_t feature_bits = 0xFFFF;

  std::uint32_t words[outliers_per_key];

  Index feature(Index i) const { return static_cast<Index>(words[i] & feature_bits); }
  float value(Index i) const { return std::bit_cast<float>(words[i] & ~feature_bits); }

  template <class T>
  void add_to(T* key) const {
    for (Index i = 0; i < outliers_per_key; ++i) key[feature(i)] += value(i);
  }
};

}  // namespace heed::detail
