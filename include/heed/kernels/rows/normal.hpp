// Normal random numbers by the ziggurat method (Marsaglia and Tsang, 2000). Each is a function of a seed and an index.
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

#include "heed/options/dropout.hpp"

namespace heed::detail {

/// Covers the bell curve with 256 layers of equal area. Nearly every point of a layer lies under the curve.
class Ziggurat {
 public:
  Ziggurat() {
    const double area =
        tail * bell(tail) + std::erfc(tail / std::numbers::sqrt2) / (std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
    widths_[0] = area / bell(tail);  // The lowest layer takes in the tail.
    widths_[1] = tail;
    for (int i = 1; i < 255; ++i) widths_[i + 1] = std::sqrt(-2 * std::log(area / widths_[i] + bell(widths_[i])));
    for (int i = 0; i <= 256; ++i) heights_[i] = bell(widths_[i]);
  }

  /// From 64 random bits.
  double operator()(std::uint64_t bits) const {
    const double x = static_cast<double>(static_cast<std::int64_t>(bits) >> 11) * 0x1p-52 * widths_[bits & 255];
    return std::abs(x) < widths_[(bits & 255) + 1] ? x : near_edge(bits, x);
  }

 private:
  static constexpr double tail = 3.6541528853610088;  // where it starts, if the layers are to end at the peak

  static double bell(double x) { return std::exp(-x * x / 2); }

  /// In (0, 1].
  static double uniform(std::uint64_t bits, Index counter) {
    return static_cast<double>((split_mix(bits, counter) >> 11) + 1) * 0x1p-53;
  }

  HEED_NOINLINE double near_edge(std::uint64_t bits, double x) const {
    const std::uint64_t layer = bits & 255;
    for (Index counter = 0; layer == 0; counter += 2) {
      const double excess = -std::log(uniform(bits, counter)) / tail;
      if (-2 * std::log(uniform(bits, counter + 1)) > excess * excess) return std::copysign(tail + excess, x);
    }
    const double height = heights_[layer] + uniform(bits, 0) * (heights_[layer + 1] - heights_[layer]);
    return height < bell(x) ? x : (*this)(split_mix(bits, 1));
  }

  double widths_[257] = {};
  double heights_[257] = {};
};

inline const Ziggurat& ziggurat() {
  static const Ziggurat table;
  return table;
}

}  // namespace heed::detail
