// One token at a time from a cache, for a Llama-sized layer: 32 query heads on 8 K/V heads of 128 features.
#include <cstdint>

#include "harness.hpp"
#include "heap.hpp"

namespace bench {
namespace {

/// A filled cache, and one step's query.
template <class Storage>
struct Step {
  heed::KvCache<Storage> cache;
  Heads q;
  Heads out;
  heed::Context context;

  /// With a pool, a second sequence grows beside the first, as in a server, so that its pages are not adjacent.
  Step(Index keys, int threads, Index kv_heads = 8, bool paged = false, Index group = 4)
      : cache({.batch = paged ? 2 : 1,
               .heads = kv_heads,
               .features = 128,
               .capacity = keys,
               .pool_tokens = paged ? std::optional(2 * keys) : std::nullopt}),
        q(normal({cache.batch(), group * kv_heads, 1, 128})),
        out(q.extents()),
        context(threads) {
    const Heads chunk = normal({cache.batch(), kv_heads, 64, 128});
    while (cache.length() < keys) cache.append(chunk, chunk);
  }

  void operator()() {
    heed::attention_into(out, q, cache, {.query_lengths = cache.batch() == 1 ? heed::Lengths{1} : heed::Lengths{1, 0}},
                         context);
  }
};

/// The bandwidth is that of reading an array of the cache's size on the same threads, between the steps.
template <class Storage>
void read_cache(benchmark::State& state) {
  Step<Storage> step(state.range(0), static_cast<int>(state.range(1)), 8, false, state.range(2));
  const auto array = normal<float, 1>({step.cache.bytes() / 4});
  Bandwidth bandwidth;
  double best = 1e9;
  for ([[maybe_unused]] auto round : state) {
    for (int i = 0; i < 2; ++i) {  // The first read of the array drives the cache out of L3.
      const Bandwidth now = measure_bandwidth(step.context, array.data(), array.size());
      bandwidth = {std::max(bandwidth.one_stream, now.one_stream), std::max(bandwidth.best, now.best)};
    }
    double time = 1e9;
    for (int i = 0; i < 4; ++i) time = std::min(time, seconds(std::ref(step)));
    best = std::min(best, time);
    state.SetIterationTime(time);
  }
  state.counters["GB/s"] = 1e-9 * static_cast<double>(step.cache.bytes()) / best;
  state.counters["of_one_stream"] = static_cast<double>(step.cache.bytes()) / best / bandwidth.one_stream;
  state.counters["of_best"] = static_cast<double>(step.cache.bytes()) / best / bandwidth.best;
}

void roll(benchmark::State& state) {
  constexpr std::size_t steps = 1'000'000;
  const auto layer = heed::MultiHeadAttention<float>::random(
      128, {.heads = 4, .kv_heads = 2, .rope = heed::Rope(32, heed::Pairing::half_split)}, 1);
  auto cache = layer.make_cache<Eigen::half>({.window = heed::Window::last(256).and_first(4)});
  heed::Context context;
  layer.reserve(context, cache, 1);
  const auto x = normal<float, 3>({1024, 1, 128});
  heed::Tensor<float, 2> out({1, 128});
  std::vector<double> times(steps);
  for ([[maybe_unused]] auto round : state) {
    state.counters["heap_growth_bytes"] = peak_heap([&] {
      for (double& time : times)
        time = seconds([&] { layer.apply_into(out, x[cache.length() % 1024], cache, {}, context); });
    });
  }
  std::sort(times.begin(), times.end());
  state.counters["median_us"] = 1e6 * times[steps / 2];
  state.counters["p99.9_us"] = 1e6 * times[steps / 1000 * 999];
}

[[maybe_unused]] const bool decode_registered = [] {
  const auto by_size = [](benchmark::internal::Benchmark* benchmark) {
    benchmark->ArgNames({"keys", "threads"})->ArgsProduct({{8192, 131072}, {1, 2}});
  };
  for (auto* benchmark : {add_pair("decode/bandwidth/float", read_cache<float>, 12),
                          add_pair("decode/bandwidth/half", read_cache<Eigen::half>, 12)}) {
    benchmark->ArgNames({"keys", "threads", "group"})->ArgsProduct({{8192, 131072}, {1, 2}, {1, 4}});
  }
  by_size(add_pair("decode/int8_over_half", [](benchmark::State& state) {
    const auto threads = static_cast<int>(state.range(1));
    Step<Eigen::half> half(state.range(0), threads);
    Step<std::int8_t> bytes(state.range(0), threads);
    measure_against(state, std::ref(half), std::ref(bytes));
  }));
  add_pair("decode/paged_over_contiguous",
           [](benchmark::State& state) {
             Call dense({.heads = 32, .kv_heads = 8, .keys = state.range(0), .features = 128});
             Step<float> paged(state.range(0), 1, 8, true);
             measure_against(state, std::ref(dense), std::ref(paged));
           })
      ->ArgName("keys")
      ->Arg(8192)
      ->Arg(131072);
  add_pair(
      "decode/one_kv_head/two_threads_over_one",
      [](benchmark::State& state) {
        Step<float> one(state.range(0), 1, 1);
        Step<float> two(state.range(0), 2, 1);
        measure_against(state, std::ref(one), std::ref(two));
      },
      50)
      ->ArgName("keys")
      ->Arg(8192)
      ->Arg(131072);
  add("decode/rolling_million_steps", roll)->Iterations(1);
  return true;
}();

}  // namespace
}  // namespace bench
