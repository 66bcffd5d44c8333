// What a server asks of a cache: trees of drafts, forks of one prompt, and thousands of sequences.
#include <list>
#include <numeric>

#include "harness.hpp"
#include "heap.hpp"

namespace bench {
namespace {

/// Each sequence holds 8,192 keys of 8 heads of 128, in pages of its own or in the first one's.
heed::KvCache<float> long_prompts(Index batch, bool forked) {
  heed::KvCache<float> cache({.batch = batch, .heads = 8, .features = 128, .capacity = 8192 + 64});
  const Heads chunk = normal({batch, 8, 64, 128});
  while (cache.length() < 8192) cache.append(chunk, chunk);
  for (Index b = 1; forked && b < batch; ++b) cache.fork(0, b);
  return cache;
}

void tree_over_chain(benchmark::State& state) {
  auto cache = long_prompts(1, false);
  const Heads drafts = normal({1, 8, 16, 128});
  cache.append(drafts, drafts);
  const Heads q = normal({1, 32, 16, 128});
  Heads out(q.extents());
  heed::Context context(state.range(0));
  const heed::AttentionOptions tree{.parents = {-1, 0, 0, 0, 1, 1, 2, 3, 4, 4, 5, 6, 8, 8, 9, 12}};
  measure_against(
      state, [&] { heed::attention_into(out, q, cache, {.causal = true}, context); },
      [&] { heed::attention_into(out, q, cache, tree, context); });
}

void forks_over_copies(benchmark::State& state) {
  auto copies = long_prompts(16, false);
  auto forks = long_prompts(16, true);
  const Heads token = normal({16, 8, 1, 128});
  const Heads q = normal({16, 32, 1, 128});
  Heads out(q.extents());
  heed::Context context(state.range(0));
  const auto step = [&](heed::KvCache<float>& cache) {
    cache.append(token, token, {}, context);
    heed::attention_into(out, q, cache, {}, context);
    cache.truncate(8192);
  };
  measure_against(
      state, [&] { step(copies); }, [&] { step(forks); });
}

/// A paged cache with room for 192 tokens for each sequence, of which each holds 100.
struct Server {
  explicit Server(Index batch) : x(normal<float, 3>({batch, 1, 32})), sources(static_cast<std::size_t>(batch)) {
    const Heads prompts = normal({batch, 2, 100, 16});
    bookkeeping = peak_heap([&] {
      cache.emplace(layer.make_cache({.batch = batch, .pool_tokens = 192 * batch}));
      cache->reserve(1);
    });
    bookkeeping -= static_cast<double>(cache->bytes());
    scratch = peak_heap([&] { layer.reserve(context, *cache, 1); });
    cache->append(prompts, prompts);
    std::iota(sources.rbegin(), sources.rend(), 0);
  }

  void step() {
    layer.apply_into(out, x, *cache, {.query_lengths = ones}, context);
    for (Index b = 0; b < cache->batch(); ++b) cache->truncate_sequence(b, 100);
  }
  void tree() {
    layer.apply_into(out, x, *cache, {.parents = {-1}}, context);
    for (Index b = 0; b < cache->batch(); ++b) cache->keep_path(b, 100, {0});
    cache->truncate(100);
  }
  void fork() {
    for (Index b = 1; b < cache->batch(); ++b) cache->fork(0, b);
  }
  void reorder() { cache->reorder(sources); }

  heed::MultiHeadAttention<float> layer = heed::MultiHeadAttention<float>::random(32, {.heads = 2}, 1);
  heed::Tensor<float, 3> x;
  heed::Tensor<float, 3> out{x.extents()};
  std::vector<Index> sources;
  std::vector<Index> ones = std::vector<Index>(sources.size(), 1);
  std::optional<heed::KvCache<float>> cache;
  heed::Context context;
  double bookkeeping = 0;
  double scratch = 0;
};

/// One cache of 4,000 sequences against ten of 400, which hold as many tokens, and so fit the processor's caches alike.
void add_growth(const std::string& name, void (Server::*operation)()) {
  add_pair("serving/4000_over_400/" + name, [operation](benchmark::State& state) {
    std::list<Server> few;
    while (few.size() < 10) few.emplace_back(400);
    Server many(4000);
    const auto on_each = [&] {
      for (Server& server : few) (server.*operation)();
    };
    measure_against(state, on_each, [&] { (many.*operation)(); });
    state.counters["bookkeeping"] = many.bookkeeping / few.front().bookkeeping / 10;
    state.counters["scratch"] = many.scratch / few.front().scratch / 10;
  });
}

[[maybe_unused]] const bool serving_registered = [] {
  add_pair("serving/tree_over_chain", tree_over_chain)->ArgName("threads")->Arg(1)->Arg(2);
  add_pair("serving/forks_over_copies", forks_over_copies)->ArgName("threads")->Arg(1)->Arg(2);
  add_growth("step", &Server::step);
  add_growth("tree", &Server::tree);
  add_growth("fork", &Server::fork);
  add_growth("reorder", &Server::reorder);
  return true;
}();

}  // namespace
}  // namespace bench
