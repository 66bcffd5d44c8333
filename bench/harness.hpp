// What heed's own benchmarks add to <heed/bench.hpp>, which also gives them their main.
#pragma once

#include <heed/bench.hpp>

#include "call.hpp"

namespace bench {

using heed::detail::bench::Turns;
using Work = std::function<void()>;

/// Runs a benchmark that uses manual time: an iteration is one `work`. Each of its turns follows one of `baseline`, if
/// that is given, and a call of `between`. There are at least 3, however few the iterations.
inline Turns take_turns(benchmark::State& state, const Work& work, const Work& baseline, const Work& between = {}) {
  using heed::detail::bench::turn_seconds;
  const auto whole_turn = [&](const Work& one) {
    double best = heed::detail::infinity<double>;
    for (double spent = 0; spent < turn_seconds;) {
      const double time = seconds(one);
      best = std::min(best, time);
      spent += time;
    }
    return best;
  };
  Turns turns;
  const auto start_turn = [&] {
    if (baseline) turns.baseline.push_back(whole_turn(baseline));
    if (between) between();
    turns.work.push_back(heed::detail::infinity<double>);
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

/// Times `work`, and reports its rate.
inline void measure(benchmark::State& state, double operations, const Work& work) {
  for ([[maybe_unused]] auto step : state) work();
  state.counters["GFLOP"] = {operations * 1e-9, benchmark::Counter::kIsIterationInvariantRate};
}

/// `ratio` is the best time of `work` over `share` of the best time of `baseline`, which takes turns with it.
inline void measure_against(benchmark::State& state, const Work& baseline, const Work& work, double share = 1) {
  const auto turns = take_turns(state, work, baseline);
  state.counters["ratio"] = turns.best() / (turns.best_baseline() * share);
  state.counters["spread_%"] = 100 * turns.spread();
}

template <class Body>
benchmark::internal::Benchmark* add(const std::string& name, Body body) {
  return benchmark::RegisterBenchmark(name.c_str(), std::move(body))->Unit(benchmark::kMillisecond);
}

/// For a body that calls `measure_against`.
template <class Body>
benchmark::internal::Benchmark* add_pair(const std::string& name, Body body, int rounds = 20) {
  return add(name, std::move(body))->UseManualTime()->Iterations(rounds);
}

}  // namespace bench
