#pragma once

#include <string>
#include <vector>

#include "heed/bench/flags.hpp"
#include "heed/bench/turns.hpp"

namespace heed::detail::bench {

/// One kernel, timed on one workload. Rates are per second, at its best time.
struct Result {
  const Timed* timed;
  std::size_t kernel;  // its place among the verdicts
  Type type;
  double error;
  Turns turns{};  // The baseline is heed.
  Index calls = 0;
  double total = 0;      // seconds, of all the calls
  std::string device{};  // If it has one, the CPU's limits below say nothing of it.
  double peak = 0;
  double bandwidth = 0;  // of reading as many bytes as the workload must, so from cache if they fit and it is warm

  double bytes() const {
    Workload as_stored = timed->workload;
    as_stored.type = type;
    return static_cast<double>(as_stored.bytes());
  }

  double seconds() const { return turns.best(); }
  double speed_over_heed() const { return turns.best_baseline() / seconds(); }
  double rate() const { return timed->workload.operations() / seconds(); }
  double traffic() const { return bytes() / seconds(); }
  double share_of_peak() const { return rate() / peak; }
  double share_of_bandwidth() const { return traffic() / bandwidth; }
};

/// A kernel's times along "tokens" or "features", by size.
inline std::map<double, double> scaling_curve(const std::vector<Result>& results, std::size_t kernel,
                                              const std::string& axis) {
  std::map<double, double> points;
  for (const Result& result : results) {
    if (result.kernel == kernel && result.timed->axis == axis)
      points[static_cast<double>(result.timed->size)] = result.seconds();
  }
  return points;
}

}  // namespace heed::detail::bench
