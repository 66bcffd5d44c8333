// The times of two pieces of work that took turns, so that both met the same machine.
#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <vector>

namespace heed::detail::bench {

inline constexpr double turn_seconds = 0.01;

/// A turn repeats the work for 10 ms, or does it once if it is slower, and counts its best time.
struct Turns {
  std::vector<double> work;
  std::vector<double> baseline;

  double best() const { return *std::min_element(work.begin(), work.end()); }
  double best_baseline() const {
    return baseline.empty() ? best() : *std::min_element(baseline.begin(), baseline.end());
  }

  /// How much slower the median turn was than the best.
  double spread() const {
    std::vector<double> sorted = work;
    std::sort(sorted.begin(), sorted.end());
    return sorted[sorted.size() / 2] / sorted[0] - 1;
  }
};

/// The least-squares slope of log y against log x; 0 for fewer than two points.
inline double fitted_exponent(const std::map<double, double>& points) {
  if (points.size() < 2) return 0;
  double mean = 0;
  for (const auto& point : points) mean += std::log(point.first) / static_cast<double>(points.size());
  double covariance = 0;
  double variance = 0;
  for (const auto& [x, y] : points) {
    covariance += (std::log(x) - mean) * std::log(y);
    variance += (std::log(x) - mean) * (std::log(x) - mean);
  }
  return covariance / variance;
}

}  // namespace heed::detail::bench
