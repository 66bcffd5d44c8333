// How time and memory grow with the tokens N and the width D: O(N^2 D) for attention, O(N^2 D + N D^2) for a layer.
#include <cmath>
#include <map>

#include "harness.hpp"
#include "heap.hpp"

namespace bench {
namespace {

/// Over the points of a series so far.
double fitted_exponent(const std::string& series, double x, double y) {
  static std::map<std::string, std::map<double, double>> all;
  all[series][x] = y;
  return heed::detail::bench::fitted_exponent(all[series]);
}

/// `exponent` and `memory_exponent` fit all the rows so far, so read them from a series' last. Memory includes the
/// output.
void measure_growth(benchmark::State& state, const std::string& series, double operations, const Work& work) {
  const auto x = static_cast<double>(state.range(0));
  const double bytes = peak_heap(work);
  double best = 1e9;
  measure(state, operations, [&] { best = std::min(best, seconds(work)); });
  state.counters["MB"] = bytes * 1e-6;
  state.counters["exponent"] = fitted_exponent(series, x, best);
  state.counters["memory_exponent"] = fitted_exponent(series + " memory", x, bytes);
}

void grow_attention(benchmark::State& state, const std::string& series, bool fused, Index tokens, Index features) {
  const Heads x = normal({1, 1, tokens, features});
  measure_growth(state, series, 4 * static_cast<double>(tokens * tokens * features), [&] {
    benchmark::DoNotOptimize(fused ? heed::attention(x, x, x) : heed::reference::attention(x, x, x));
  });
}

void grow_layer(benchmark::State& state, const std::string& series, bool fused, Index tokens, Index width) {
  const Eigen::MatrixXf x = Eigen::MatrixXf::Random(tokens, width);
  const Eigen::MatrixXf w = Eigen::MatrixXf::Random(width, width) / std::sqrt(static_cast<float>(width));
  const heed::MultiHeadAttention layer(w, w, w, w, {.heads = width / 64});
  const heed::reference::Projections<float> plain{w, w, w, w};
  measure_growth(state, series, static_cast<double>(4 * tokens * tokens * width + 8 * tokens * width * width), [&] {
    benchmark::DoNotOptimize(fused ? layer(x) : heed::reference::multi_head_attention(x, x, plain, width / 64));
  });
}

[[maybe_unused]] const bool scaling_registered = [] {
  for (const bool fused : {false, true}) {
    const auto series = [&](const std::string& what, auto grow, Index tokens, Index width, Index from, Index to) {
      const std::string name = std::string("scaling/") + (fused ? "fused/" : "reference/") + what;
      add(name,
          [=](benchmark::State& state) {
            grow(state, name, fused, tokens > 0 ? tokens : state.range(0), width > 0 ? width : state.range(0));
          })
          ->RangeMultiplier(2)
          ->Range(from, to)
          ->MinTime(0.2);
    };
    series("attention/N", grow_attention, 0, 64, 256, 4096);
    series("attention/D", grow_attention, 512, 0, 64, 1024);
    series("layer_long/N", grow_layer, 0, 64, 512, 4096);  // N >> D, where N^2 D leads
    series("layer_wide/N", grow_layer, 0, 1024, 32, 256);  // D >> N, where N D^2 leads
    series("layer_wide/D", grow_layer, 64, 0, 256, 2048);
  }
  add("scaling/fused/window/N",
      [](benchmark::State& state) {
        const Workload workload{.queries = state.range(0), .keys = state.range(0), .window = 256};
        Call call(workload);
        measure_growth(state, "window", workload.operations(), [&] {
          benchmark::DoNotOptimize(heed::attention(call.given.q, call.given.k, call.given.v, call.given.options));
        });
      })
      ->RangeMultiplier(4)
      ->Range(4096, 262144)
      ->MinTime(0.2);
  add("memory/attention",
      [](benchmark::State& state) {
        Call call({.queries = state.range(0), .keys = state.range(0)}, 2);
        for ([[maybe_unused]] auto step : state) state.counters["scratch_MB"] = 1e-6 * peak_heap(std::ref(call));
      })
      ->Arg(4096)
      ->Arg(65536)
      ->Iterations(1)
      ->UseRealTime();
  add("memory/backward",
      [](benchmark::State& state) {
        const Heads x = normal({1, 1, state.range(0), 64});
        heed::AttentionState<float> saved{x, heed::Tensor<float, 3>({1, 1, state.range(0)}),
                                          heed::Tensor<float, 3>({1, 1, state.range(0)})};
        heed::AttentionGradients<float> found{x, x, x};
        heed::Context context(2);
        for ([[maybe_unused]] auto step : state) {
          state.counters["scratch_MB"] = 1e-6 * peak_heap([&] {
                                           heed::attention_forward_into(saved, x, x, x, {}, context);
                                           heed::attention_backward_into(found, x, x, x, x, saved, {}, context);
                                         });
        }
      })
      ->Arg(32768)
      ->Iterations(1)
      ->UseRealTime();
  return true;
}();

}  // namespace
}  // namespace bench
