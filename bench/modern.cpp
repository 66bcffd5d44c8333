// Latent decode against the FMA peak, and attention over selected keys against dense attention over as many.
#include <heed/kernels/gemm/prefetcher.hpp>
#include <numeric>
#include <random>

#include "harness.hpp"

namespace bench {
namespace {

/// DeepSeek-V2-Lite's heads: 16 of 128 + 64 on a latent of 512. The `width` of the model is 2,048 there.
heed::LatentAttention<float> latent_layer(Index width) {
  using Linear = heed::Linear<float>;
  constexpr Index heads = 16;
  return {{.query = Linear::random(width, heads * 192, 1),
           .down = Linear::random(width, 576, 2),
           .norm = heed::RmsNorm<float>(512),
           .up = Linear::random(512, heads * 256, 3).weight(),
           .output = Linear::random(heads * 128, width, 4)},
          {.heads = heads, .rope = heed::Rope(64, heed::Pairing::interleaved)}};
}

/// A whole step of a layer over 8,192 keys. `peak_%` counts attention's operations alone, against the time of the
/// whole.
template <class Storage>
void latent_decode(benchmark::State& state) {
  const auto layer = latent_layer(state.range(0));
  auto cache = layer.make_cache<Storage>({.capacity = 8192});
  cache.append(normal({1, 1, 8191, 576}), Heads({1, 1, 8191, 0}));
  const auto x = normal<float, 2>({1, state.range(0)});
  auto out = x;
  heed::Context context(state.range(1));
  double peak = 0;
  const auto step = [&] {
    layer.apply_into(out, x, cache, {}, context);
    cache.truncate(8191);
  };
  const auto turns =
      take_turns(state, step, {}, [&] { peak = std::max(peak, heed::detail::bench::measure_peak(context, 0.01)); });
  state.counters["peak_%"] = 100 * 2.0 * 16 * 8192 * (576 + 512) / turns.best() / peak;
}

/// One query of 32 heads over 8, of 128. Both sides go round `sets` different sets of 2,048 keys, so with one they find
/// them in the processor's caches, and with 32 in memory. The keys come in runs of `run`, in a random order. `gather`
/// is the time to do nothing but fetch those keys and values, over that of dense attention.
void selected_over_dense(benchmark::State& state, bool paged) {
  constexpr Index all = 65536;
  constexpr Index k = 2048;
  const Index sets = state.range(0);
  const Heads keys = normal({1, 8, all, 128});
  const Heads values = keys;
  heed::KvCache<float> cache({.heads = 8, .features = 128, .capacity = paged ? all : 1});
  if (paged) cache.append(keys, values);
  heed::Tensor<Index, 4> order({1, 8, 1, all});
  const Index run = state.range(2);
  std::vector<Index> runs(static_cast<std::size_t>(all / run));
  std::iota(runs.begin(), runs.end(), 0);
  std::mt19937 engine(1);
  for (Index* head = order.begin(); head != order.end(); head += all) {
    std::shuffle(runs.begin(), runs.end(), engine);
    for (Index i = 0; i < all; ++i) head[i] = runs[static_cast<std::size_t>(i / run)] * run + i % run;
  }
  heed::Tensor<Index, 4> sorted = order;
  for (Index* set = sorted.begin(); set != sorted.end(); set += k) std::sort(set, set + k);
  const Heads q = normal({1, 32, 1, 128});
  Heads out(q.extents());
  heed::Context context(state.range(1));
  Index step = 0;
  const auto next = [&](const auto& array, int axis, Index set) { return array.slice(axis, set * k, (set + 1) * k); };
  const auto dense = [&] {
    const Index set = ++step % sets;
    heed::attention_into(out, q, next(keys, 2, set), next(values, 2, set), {}, context);
  };
  const auto gather = [&] {  // One number from each cache line of the same rows, on one thread.
    const auto chosen = next(sorted, 3, ++step % sets);
    float sum = 0;
    for (Index head = 0; head < 8; ++head) {
      for (const Heads* array : {&keys, &values}) {
        const Index* list = &chosen(0, head, 0, 0);
        const float* rows = &(*array)(0, head, 0, 0);
        for (Index j = 0; j < k; ++j) {
          heed::detail::prefetch(rows + 128 * list[std::min(j + 32, k - 1)], 0);
          const float* row = rows + 128 * list[j];
          sum += ((row[0] + row[16]) + (row[32] + row[48])) + ((row[64] + row[80]) + (row[96] + row[112]));
        }
      }
    }
    benchmark::DoNotOptimize(sum);
  };
  double gathering = 1e9;
  const auto time_gather = [&] {
    for (int i = 0; i < 4; ++i) gathering = std::min(gathering, seconds(gather));
  };
  const auto selected = [&] {
    const heed::AttentionOptions options{.selected_keys = next(order, 3, ++step % sets)};
    paged ? heed::attention_into(out, q, cache, options, context)
          : heed::attention_into(out, q, keys, values, options, context);
  };
  const auto turns = take_turns(state, selected, dense, time_gather);
  state.counters["ratio"] = turns.best() / turns.best_baseline();
  if (context.threads() == 1 && !paged) state.counters["gather"] = gathering / turns.best_baseline();
}

[[maybe_unused]] const bool modern_registered = [] {
  add_pair("modern/latent_decode/float", latent_decode<float>, 200)
      ->ArgNames({"width", "threads"})
      ->ArgsProduct({{16, 2048}, {1, 2}});
  add_pair("modern/latent_decode/half", latent_decode<Eigen::half>, 200)
      ->ArgNames({"width", "threads"})
      ->ArgsProduct({{16}, {1, 2}});
  for (const bool paged : {false, true}) {
    add_pair(
        std::string("modern/selected_over_dense/") + (paged ? "cache" : "tensor"),
        [paged](benchmark::State& state) { selected_over_dense(state, paged); }, 200)
        ->ArgNames({"sets", "threads", "run"})
        ->ArgsProduct({{1, 32}, {1, 2}, {1, 16}});
  }
  return true;
}();

}  // namespace
}  // namespace bench
