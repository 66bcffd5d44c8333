// Each allocation of each operation that changes an object is made to fail in turn, and the object must be as it was.
#include "support/failures.hpp"
#include "support/modern.hpp"

namespace heed::test {
namespace {

using Snapshot = std::vector<double>;

void append_to(Snapshot& all, const Values& values) {
  all.insert(all.end(), values.shape.begin(), values.shape.end());
  all.insert(all.end(), values.elements.begin(), values.elements.end());
}

template <class Storage>
Snapshot state_of(const KvCache<Storage>& cache) {
  Snapshot all{static_cast<double>(cache.bytes()), static_cast<double>(cache.free_tokens())};
  for (Index b = 0; b < cache.batch(); ++b) {
    all.push_back(static_cast<double>(cache.length(b)));
    append_to(all, cache.keys(b));
    append_to(all, cache.values(b));
  }
  return all;
}

template <Layer L>
Snapshot state_of(const L& layer) {
  Snapshot all;
  for (const auto& [name, parameter] : parameters(layer)) append_to(all, parameter.values);
  return all;
}

Snapshot state_of(const SafetensorsWriter& writer) {
  const Folder folder;
  writer.write(folder / "file");
  const std::string bytes = contents(folder / "file");
  return {bytes.begin(), bytes.end()};
}

Snapshot state_of(const AdamW& optimiser) {
  SafetensorsWriter writer;
  add_optimiser(writer, optimiser);
  Snapshot all = state_of(writer);
  all.push_back(optimiser.options().rate);
  return all;
}

Snapshot state_of(const Tensor<float, 2>& tensor) { return Values(tensor).elements; }
Snapshot state_of(const Rope& rope) { return Values(rope(full<float>({2, rope.features()}, 1))).elements; }

Snapshot state_of(const DeltaNetCache<float>& cache) {
  Snapshot all = Values(cache.state).elements;
  append_to(all, cache.recent);
  return all;
}

template <class A, class B>
Snapshot state_of(const std::pair<A, B>& both) {
  Snapshot all = state_of(both.first);
  append_to(all, state_of(both.second));
  return all;
}

/// After each failure, the same call must still give what it gives without one.
template <class Object>
void expect_all_or_nothing(const char* name, const Object& start,
                           const std::function<void(std::type_identity_t<Object>&)>& change) {
  if (!can_fail_allocations) GTEST_SKIP() << "Failing an allocation needs glibc's allocator";
  Object changed = start;
  change(changed);
  const Snapshot before = state_of(start);
  const Snapshot after = state_of(changed);
  ASSERT_NE(before, after) << name;
  long n = 1;
  for (;; ++n) {
    Object object = start;
    if (!fails_at(n, [&] { change(object); })) break;
    ASSERT_TRUE(state_of(object) == before) << name << ", allocation " << n;
    change(object);
    ASSERT_TRUE(state_of(object) == after) << name << ", after allocation " << n;
  }
  EXPECT_GT(n, 1) << name << " allocates nothing";
}

template <class Object>
void expect_whole_assignment(const char* name, const Object& start, const Object& other) {
  expect_all_or_nothing(name, start, [&](Object& object) { object = other; });
}

TEST(FailedAllocation, LeavesACacheAsItWas) {
  const auto layer = TransformerLayer<float>::random({.width = 8, .hidden = 9}, {.attention = {.heads = 2}}, 1);
  const auto k = randn<float>({2, 2, 1000, 4}, 1);
  const auto x = randn<float>({2, 200, 8}, 2);
  std::vector<Index> parents(200, -1);
  for (const CacheOptions& options :
       {CacheOptions{.batch = 2, .window = Window::last(10)}, CacheOptions{.batch = 2, .capacity = 2000},
        CacheOptions{.batch = 2, .pool_tokens = 4000}}) {
    auto cache = layer.make_cache<std::int8_t>(options);
    cache.append(k.slice(2, 0, 40), k.slice(2, 0, 40), {40, 0});
    cache.fork(0, 1);
    cache.truncate_sequence(1, 39);  // So this one writes over the other's last token, in the page that they share.
    expect_all_or_nothing("a step", cache, [&](auto& own) { (void)layer(x, own, {.causal = true}); });
    expect_all_or_nothing("a tree", cache, [&](auto& own) { (void)layer.attention()(x, own, {.parents = parents}); });
    expect_whole_assignment("a cache", cache, layer.make_cache<std::int8_t>({.capacity = 9000}));
    if (options.capacity > 0 || options.pool_tokens) continue;
    expect_all_or_nothing("append", cache, [&](auto& own) { own.append(k, k); });
    expect_all_or_nothing("reserve", cache, [&](auto& own) { own.reserve(1000); });
  }
}

TEST(FailedAllocation, LeavesARecurrentStateAsItWas) {
  const auto layer = load_gated_delta_net<float>(fixture("modern"), "qwen3_5", {.key_heads = 2});
  const auto x = randn<float>({300, 8}, 1);
  expect_all_or_nothing("a step", layer.make_cache(), [&](auto& own) { (void)layer(x, own); });
}

TEST(FailedAllocation, LeavesALatentCacheAsItWas) {
  const auto layer = deepseek_v2();
  const auto x = randn<float>({300, 8}, 1);
  expect_all_or_nothing("a step", layer.make_cache({.window = Window::last(10)}),
                        [&](auto& own) { (void)layer(x, own); });
}

TEST(FailedAllocation, LeavesSharedTablesAsTheyWere) {
  KvCache<float> cache({.batch = 70, .heads = 1, .features = 1, .pool_tokens = 6400});
  std::vector<Index> offsets(71, 6400);
  offsets[0] = 0;
  cache.append(zeros(6400), counting(6400), Lengths::packed(offsets));
  const std::vector<Index> sources(70, 0);
  expect_all_or_nothing("reorder", cache, [&](auto& own) { own.reorder(sources); });
  Index next = 1;
  for (auto trial = cache; next < 70 && !fails_at(1, [&] { trial.fork(0, next); }); ++next) cache.fork(0, next);
  if (can_fail_allocations) expect_all_or_nothing("fork", cache, [&](auto& own) { own.fork(0, next); });
}

TEST(FailedAllocation, LeavesALayerAsItWas) {
  const auto block = [](Index width, std::uint64_t seed) {
    return TransformerLayer<float>::random({.width = width, .hidden = 9, .gated = true},
                                           {.attention = {.heads = 2, .t5_buckets = T5Buckets::decoder(9)}}, seed);
  };
  const auto small = block(4, 1);
  const auto large = block(8, 2);
  expect_whole_assignment("a block", small, large);
  expect_whole_assignment("attention", small.attention(), large.attention());
  expect_whole_assignment("a feed-forward layer", small.feed_forward(), large.feed_forward());
  expect_whole_assignment("a norm", small.attention_norm(), large.attention_norm());
  expect_whole_assignment("a Linear", Linear<Q8>::random(3, 3, 1), Linear<Q8>::random(40, 40, 2));
  expect_whole_assignment("a Conv1d", Conv1d<float>::random(2, 2, 2, {}, 1),
                          Conv1d<float>::random(4, 4, 3, {.groups = 2}, 2));
  expect_whole_assignment("a Rope", Rope(2, Pairing::interleaved), Rope(8, Pairing::half_split));
  expect_whole_assignment("a Tensor", randn<float>({2, 2}, 1), randn<float>({3, 3}, 1));
  const auto table = randn<float>({8, 2}, 1);
  expect_all_or_nothing("set_relative_bias", small.attention(), [&](auto& own) { own.set_relative_bias(table); });
  const Parameters<float> values = parameters(block(4, 3));
  expect_all_or_nothing("set_parameters", small, [&](auto& own) { set_parameters(own, values); });
  const auto quantised = FeedForward<Q4>::random(40, 40, Activation::relu, 1);
  const Parameters<float> others = parameters(FeedForward<float>::random(40, 40, Activation::relu, 2));
  expect_all_or_nothing("quantised parameters", quantised, [&](auto& own) { set_parameters(own, others); });
  const Eigen::MatrixXf weight = Eigen::MatrixXf::Ones(40, 40);
  expect_all_or_nothing("set_weight", quantised, [&](auto& own) { own.up().set_weight(weight * 2); });
}

TEST(FailedAllocation, LeavesAnOptimiserAndAWriterAsTheyWere) {
  std::pair both(FeedForward<float>::random(4, 5, Activation::relu, 1), AdamW());
  const Parameters<float> gradients = parameters(both.first);
  const auto step = [&](auto& own) { own.second.step(own.first, gradients, "a prefix too long for a short string."); };
  expect_all_or_nothing("a first step", both, step);
  step(both);
  expect_all_or_nothing("a later step", both, step);
  expect_whole_assignment("an optimiser", AdamW({.rate = 1}), both.second);

  SafetensorsWriter writer;
  writer.add("x", zeros(3));
  const KvCache<float> cache({.heads = 1, .features = 1, .capacity = 1});
  const auto block = TransformerLayer<float>::random({.width = 2, .hidden = 2}, {.attention = {.heads = 1}}, 1);
  const std::string text(40, 'a');
  expect_all_or_nothing("add_metadata", writer, [&](auto& own) { own.add_metadata(text, text); });
  expect_all_or_nothing("add_parameters", writer, [&](auto& own) { add_parameters(own, gradients); });
  expect_all_or_nothing("add_optimiser", writer, [&](auto& own) { add_optimiser(own, both.second); });
  expect_all_or_nothing("add_as_torch_layer", writer, [&](auto& own) { add_as_torch_layer(own, block); });
  expect_all_or_nothing("add_cache", writer, [&](auto& own) { add_cache(own, cache); });
  expect_whole_assignment("a writer", SafetensorsWriter(), writer);
}

TEST(RollingCache, KeepsItsCapacityWhenAStepFailsAfterALongChunk) {
  const auto layer = MultiHeadAttention<float>::random(2, {.heads = 1}, 1);
  auto cache = layer.make_cache({.capacity = 128, .window = Window::last(4)});
  const Tensor<float, 2> chunk({256, 2});
  (void)layer(chunk, cache);
  const auto failing = [](Site) -> bool { throw std::runtime_error("hook"); };
  EXPECT_THROW((void)layer(chunk, cache, {.mask_mod = failing}), std::runtime_error);
  EXPECT_GE(cache.keys().extent(1), 128);
  cache.truncate(256 - 128 + 3);
  EXPECT_EQ(cache.length(), 131);
}

}  // namespace
}  // namespace heed::test
