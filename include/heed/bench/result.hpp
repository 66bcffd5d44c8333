#pragma once

#include <string>
#include <vector>

#include "heed/bench/flags.hpp"

namespace heed::detail::bench {

/// One kernel, timed on one workload. Times are the best of their turns, and rates are per second.
struct Result {
  const Timed* timed;
  std::size_t kernel;  // its place among the verdicts
  double seconds;
  double heed_seconds;  // from the turns in between
  double spread;
  double error;
  double peak;
  double bandwidth;  // of reading as many bytes as the workload must, so from cache if they fit

  double speed_over_heed() const { return heed_seconds / seconds; }
  double rate() const { return timed->workload.operations() / seconds; }
  double share_of_peak() const { return rate() / peak; }
  double share_of_bandwidth() const { return static_cast<double>(timed->workload.bytes()) / seconds / bandwidth; }
};

/// A kernel's times along "tokens" or "features", by size.
inline std::map<double, double> scaling_curve(const std::vector<Result>& results, std::size_t kernel,
                                              const std::string& axis) {
  std::map<double, double> points;
  for (const Result& result : results) {
    if (result.kernel == kernel && result.timed->axis == axis)
      points[static_cast<double>(result.timed->size)] = result.seconds;
  }
  return points;
}

}  // namespace heed::detail::bench
