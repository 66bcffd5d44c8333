// Times a piece of work in turns with a baseline, so that both meet the same machine.
#pragma once

#include <benchmark/benchmark.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <thread>
#include <vector>

#include "heed/bench/machine.hpp"

namespace heed::detail::bench {

using Work = std::function<void()>;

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

/// Runs a benchmark that uses manual time: an iteration is one `work`. Each of its turns follows one of `baseline`, if
/// that is given, and a call of `between`. There are at least 3, however few the iterations. With `pause`, the idle
/// threads of one side have time to stop spinning before the other starts.
inline Turns take_turns(benchmark::State& state, const Work& work, const Work& baseline, bool pause = false,
                        const Work& between = {}) {
  constexpr double turn_seconds = 0.01;
  const auto rest = [&] { std::this_thread::sleep_for(std::chrono::milliseconds(pause && baseline ? 60 : 0)); };
  const auto whole_turn = [&](const Work& one) {
    double best = infinity<double>;
    for (double spent = 0; spent < turn_seconds;) {
      const double time = seconds(one);
      best = std::min(best, time);
      spent += time;
    }
    return best;
  };
  Turns turns;
  const auto start_turn = [&] {
    rest();
    if (baseline) turns.baseline.push_back(whole_turn(baseline));
    if (between) between();
    rest();
    turns.work.push_back(infinity<double>);
  };
  double spent = turn_seconds;
  for ([[maybe_unused]] auto iteration : state) {
    if (spent >= turn_seconds) {
      state.PauseTiming();
      start_turn();
      spent = 0;
      state.ResumeTiming();
    }
    const double time = seconds(work);
    state.SetIterationTime(time);
    turns.work.back() = std::min(turns.work.back(), time);
    spent += time;
  }
  while (turns.work.size() < 3) {
    start_turn();
    turns.work.back() = whole_turn(work);
  }
  return turns;
}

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
