// Where tokens stand: in a tree of drafts, at positions of the caller's, and within a rolling cache.
#include "support/support.hpp"

namespace heed::test {
namespace {

using TokenRows = Tensor<float, 2>;

MultiHeadAttention<float> rotary_layer(bool t5 = false) {
  auto layer = MultiHeadAttention<float>::random(
      128,
      {.heads = 4,
       .kv_heads = 2,
       .rope = Rope(32, Pairing::half_split, {.base = 50, .scaling = YarnScaling{.factor = 2, .original_context = 64}}),
       .t5_buckets = t5 ? std::optional(T5Buckets::decoder(40)) : std::nullopt},
      1);
  if (t5) layer.set_relative_bias(randn<float>({16, 4}, 2));
  return layer;
}

TEST(Tree, ATokenSeesTheCacheItsAncestorsAndItself) {
  KvCache<float> cache({.heads = 1, .features = 1, .capacity = 9});
  cache.append(zeros(5), column<float>({1, 2, 4, 8, 16}));
  EXPECT_TRUE(close(attention(zeros(4), cache, {.parents = {-1, 0, 0, 1}}), {3 / 2.0, 7 / 3.0, 11 / 3.0, 23 / 4.0},
                    rounding<float>));
  EXPECT_TRUE(
      equal(attention(zeros(4), cache, {.window = Window::last(2), .parents = {-1, 0, 0, 1}}), {1.5, 3, 5, 10}));
  cache.keep_path(0, 1, {0, 1, 3});
  EXPECT_TRUE(equal(cache.values(), {1, 2, 4, 16}));
}

TEST(Tree, EachTokenGivesWhatItsPathWouldAsAChain) {
  Random random(1);
  for (int trial = 0; trial < 24; ++trial) {
    const auto layer = rotary_layer(trial % 4 == 3);
    const Index past = random.one_of({0, 2, 61, 700});
    const Index size = random.one_of({2, 7, 70});
    std::vector<Index> parents;
    for (Index i = 0; i < size; ++i) parents.push_back(random.between(random.one_in(4) ? -1 : i - 1, i - 1));
    const auto x = random.normal<float, 2>({past + size, 128});
    AttentionOptions options{.causal = true};
    if (trial % 2 == 1) options.alibi_slopes = {0.5, 0.1, 0.01, 0};
    if (trial % 3 == 1) options.window = Window::last(5).and_first(3);
    auto cache = layer.make_cache({.capacity = 800});
    (void)layer(x.slice(0, 0, past), cache, options);
    AttentionOptions tree = options;
    tree.parents = parents;
    const TokenRows out = layer(x.slice(0, past, past + size), cache, tree, Context(2));
    const Index leaf = random.between(size / 2, size - 1);
    std::vector<Index> rows(detail::to_size(past));
    std::iota(rows.begin(), rows.end(), 0);
    for (Index node = leaf; node >= 0; node = parents[detail::to_size(node)])
      rows.insert(rows.begin() + past, past + node);
    const TokenRows chain = layer(take(x, view(rows), 0), options);
    EXPECT_TRUE(close(out[leaf], chain[chain.extent(0) - 1], rounding<float>)) << trial;
    EXPECT_TRUE(close(sum(layer.weights(x.slice(0, past, past + size), cache, tree), -1), full<float>({1, 4, size}, 1),
                      rounding<float>));
  }
}

TEST(Tree, MustBeSettledAlongAPathBeforeAnythingElse) {
  const auto layer = rotary_layer();
  auto cache = layer.make_cache({.batch = 2, .window = Window::last(2)});
  const auto x = randn<float>({2, 4, 128}, 1);
  (void)layer(x, cache);
  EXPECT_REFUSED(layer(x, cache, {.parents = {-1, 0, 2, 1}}), "parents[2] must be a whole number from -1 to 1");
  EXPECT_REFUSED(layer(x, cache, {.parents = {-1}}), "parents has 1 entries, but there are 4 new tokens");
  EXPECT_REFUSED(layer(x, {.parents = {-1, 0, 0, 1}}), "parents needs a cache");
  (void)layer(x, cache, {.parents = {-1, 0, 0, 1}});
  EXPECT_EQ(cache.keys(1).extent(1), 8);
  EXPECT_REFUSED(layer(x, cache), "ends in a tree of drafts");
  EXPECT_REFUSED(layer.weights(x, cache), "give those as queries, with their parents");
  EXPECT_REFUSED(layer.weights(x, cache, {.parents = {-1, 0, 1, 2}}), "with their parents");
  EXPECT_REFUSED(cache.fork(0, 1), "ends in a tree of drafts");
  EXPECT_REFUSED(cache.reorder({1, 0}), "ends in a tree of drafts");
  EXPECT_REFUSED(save_cache("unused", cache), "ends in a tree of drafts");
  EXPECT_REFUSED(cache.keep_path(0, 4, {0, 2, 3}), "token 7 of sequence 0 follows token 5, and not 6");
  EXPECT_REFUSED(cache.keep_path(0, 4, {0, 0}), "must rise");
  EXPECT_REFUSED(cache.keep_path(0, 4, {0, 4}), "path[1] must be a whole number from 0 to 3");
  EXPECT_REFUSED(cache.truncate(7), "no path through the tree");
  cache.keep_path(0, 5, {0, 2});
  cache.truncate_sequence(1, 2);
  (void)layer(x, cache);
  EXPECT_EQ(cache.length(0), 11);
}

TEST(Tree, APathThroughSharedPagesLeavesTheOtherSequenceAlone) {
  KvCache<float> cache({.batch = 2, .heads = 1, .features = 1, .pool_tokens = 192});
  cache.append(zeros(70), counting(70), Lengths::packed({0, 70, 70}));
  cache.fork(0, 1);
  EXPECT_REFUSED(cache.keep_path(1, 62, {1, 2, 7}), "the pool is exhausted");
  cache.keep_path(1, 1, {3, 68});
  EXPECT_TRUE(equal(cache.values(1), {0, 4, 69}));
  EXPECT_TRUE(equal(cache.values(0), counting(70).squeeze(0)));
}

TEST(Positions, ALayerRotatesEachTokenToItsOwn) {
  const auto layer = rotary_layer();
  const auto x = randn<float>({2, 9, 128}, 1);
  const std::vector<Index> kept{0, 1, 5, 8};
  const Tensor<bool, 1> visible({9}, {true, true, false, false, false, true, false, false, true});
  const auto some = take(x, view(kept), 1);
  const AttentionOptions spread{.causal = true, .positions = Positions::per_token(kept)};
  const AttentionOptions masked{.causal = true, .keep_keys = visible};
  const auto expected = take(layer(x, masked), view(kept), 1);
  EXPECT_TRUE(close(layer(some, spread), expected, rounding<float>));
  const Tensor<float, 3> grad_out = where(visible.reshape(9, 1), x, 0);
  EXPECT_TRUE(close(backward(layer, some, some, spread).x, take(backward(layer, grad_out, x, masked).x, view(kept), 1),
                    rounding<float>));
  auto cache = layer.make_cache({.batch = 2, .capacity = 4});
  (void)layer(some.slice(1, 0, 2), cache, {.causal = true});
  (void)layer(some.slice(1, 2, 3), cache, {.positions = Positions::starts({5, 5})});
  EXPECT_TRUE(close(layer(some.slice(1, 3, 4), cache, {.positions = 8}), expected.slice(1, 3, 4), rounding<float>));
  const auto unrotated = MultiHeadAttention<float>::random(128, {.heads = 4, .rope = Rope::none(32)}, 1);
  EXPECT_TRUE(equal(unrotated(some, spread), unrotated(some, {.causal = true})));
  EXPECT_REFUSED(layer(x, spread), "positions must be [batch, tokens] = [2, 9]");
  EXPECT_REFUSED(layer(x, x, x, {.positions = 1}), "positions are for self-attention");
  EXPECT_REFUSED(attention(zeros(1), zeros(1), zeros(1), {.positions = 1}), "positions are for a layer's Rope");
}

TEST(Positions, InACacheEachTokenGivesWhatItsWindowWouldAlone) {
  const auto x = randn<float>({300, 128}, 1);
  for (const bool biased : {false, true}) {
    const auto layer = rotary_layer(biased);
    AttentionOptions options{.causal = true};
    if (biased) options.alibi_slopes = {0.1, 0.05, 0.01, 0};
    for (const Index chunk : {1, 100}) {
      auto cache = layer.make_cache({.window = Window::last(20).and_first(3), .positions_in_cache = true});
      TokenRows out(x.extents());
      for (Index at = 0; at < 300; at += chunk)
        layer.apply_into(out.slice(0, at, at + chunk), x.slice(0, at, at + chunk), cache, options);
      for (const Index i : {22, 23, 24, 150, 299}) {
        const TokenRows alone = layer(concat(x.slice(0, 0, 3), x.slice(0, i - 19, i + 1), 0), options);
        EXPECT_TRUE(close(out[i], alone[22], rounding<float>)) << chunk << " at a time, token " << i;
      }
      EXPECT_REFUSED(layer(x, cache, {.positions = 1}), "positions_in_cache");
    }
  }
  EXPECT_REFUSED(rotary_layer().make_cache({.capacity = 9, .positions_in_cache = true}), "needs a window");
}

TEST(SinkTokens, AreNotTakenByLeftPadding) {
  const Window window = Window::last(2).and_first(1);
  const auto layer = MultiHeadAttention<float>::random(2, {.heads = 1}, 1);
  auto cache = layer.make_cache({.window = window});
  const Tensor<float, 2> left({1, 4}, {0, 1, 1, 1});
  const Tensor<float, 2> right({1, 4}, {1, 1, 1, 0});
  const Tensor<float, 2> x({4, 2});
  EXPECT_REFUSED(layer(x, cache, {.causal = true, .keep_keys = left}), "pad on the right");
  EXPECT_REFUSED(layer(x, cache, {.causal = true, .keep = left}), "pad on the right");
  EXPECT_REFUSED(layer(x, cache, {.causal = true, .bias = log(left)}), "pad on the right");
  EXPECT_REFUSED(layer(x, cache, {.causal = true, .bias = (left - 1) * 1e9}), "pad on the right");
  EXPECT_REFUSED(layer(x, cache, {.causal = true, .keep = Pattern(left.broadcast({4, 4}))}), "pad on the right");
  EXPECT_REFUSED(layer(x, cache, {.causal = true, .mask_mod = [](Site s) { return s.key > 0; }}), "pad on the right");
  EXPECT_REFUSED(layer(x, cache, {.causal = true, .keep_keys = left * right}), "pad on the right");
  EXPECT_EQ(cache.length(), 0);
  EXPECT_REFUSED(attention(zeros(4), zeros(4), counting(4), {.window = window, .keep_keys = left}), "pad on the right");
  EXPECT_TRUE(
      equal(attention(zeros(4), zeros(4), counting(4), {.window = window, .keep_keys = right}), {0, 0.5, 1, 1}));
}

TEST(OwnPositions, MustGoOnOnceTheyDifferFromTheCount) {
  const auto layer = MultiHeadAttention<float>::random(2, {.heads = 1, .rope = Rope(2, Pairing::half_split)}, 1);
  auto cache = layer.make_cache({.batch = 2, .capacity = 16});
  const Tensor<float, 3> x({2, 2, 2});
  (void)layer(x, cache, {.positions = 0});
  (void)layer(x, cache, {.positions = Positions::per_token(std::vector{2, 3})});
  (void)layer(x, cache);
  (void)layer(x, cache, {.positions = Positions::starts({6, 3})});
  EXPECT_REFUSED(layer(x, cache), "sequence 1 was given positions");
  cache.fork(1, 0);
  EXPECT_REFUSED(layer(x, cache), "sequence 0 was given positions");
  const Folder folder;
  save_cache(folder / "a.cache", cache);
  cache = load_cache<float>(folder / "a.cache");
  EXPECT_REFUSED(layer(x, cache), "sequence 0 was given positions");
  cache.truncate(6);
  (void)layer(x, cache);
  EXPECT_EQ(cache.length(), 8);
}

}  // namespace
}  // namespace heed::test
