// What heed's own benchmarks add to <heed/bench.hpp>, which also gives them their main.
#pragma once

#include <heed/bench.hpp>

#include "call.hpp"

namespace bench {

using heed::detail::bench::Work;

/// Times `work`, and reports its rate.
inline void measure(benchmark::State& state, double operations, const Work& work) {
  for ([[maybe_unused]] auto step : state) work();
  state.counters["GFLOP"] = {operations * 1e-9, benchmark::Counter::kIsIterationInvariantRate};
}

/// `ratio` is the best time of `work` over `share` of the best time of `baseline`, which takes turns with it.
inline void measure_against(benchmark::State& state, const Work& baseline, const Work& work, double share = 1) {
  const auto turns = heed::detail::bench::take_turns(state, work, baseline);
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
