#include "support/layer_cases.hpp"

namespace heed::test {
namespace {

using Batch = Tensor<float, 3>;

TEST(Layer, EveryFamilyMatchesItsModelWholeAndStepByStep) {
  for (const LayerCase& model : layer_cases()) {
    const auto layer = model.load();
    const Batch x = model.read("x");
    const Batch expected = model.read("out");
    EXPECT_TRUE(close(layer(x, {.causal = model.causal}), expected, rounding<float>)) << model.name;
    if (!model.causal) continue;
    auto cache = layer.make_cache({.batch = 2, .capacity = 11, .window = model.options.window});
    EXPECT_TRUE(close(layer(x.slice(1, 0, 3), cache, {.causal = true}), expected.slice(1, 0, 3), rounding<float>))
        << model.name;
    for (Index i = 3; i < x.extent(1); ++i) {
      EXPECT_TRUE(close(layer(x.slice(1, i, i + 1), cache), expected.slice(1, i, i + 1), rounding<float>))
          << model.name << i;
    }
  }
}

TEST(Layer, CrossAttentionMatchesPyTorch) {
  const LayerCase model{"torch_cross", "attn", {.heads = 2}};
  const auto layer = model.load();
  const AttentionOptions options{.keep_keys = Keep::where_false(model.read<2>("hidden"))};
  EXPECT_TRUE(close(layer(model.read("x"), model.read("keys"), model.read("values"), options), model.read("out"),
                    rounding<float>));
  EXPECT_TRUE(
      close(layer.weights(model.read("x"), model.read("keys"), options), model.read<4>("weights"), rounding<float>));
}

TEST(Layer, AnEncodersMemoryIsProjectedOnce) {
  for (const LayerCase& model : {LayerCase{"t5_cross", "decoder.block.0.layer.1.EncDecAttention", {.heads = 2}},
                                 LayerCase{"whisper_cross", "decoder.layers.0.encoder_attn", {.heads = 2}}}) {
    const auto layer = model.load();
    EXPECT_TRUE(
        close(layer(model.read("x"), layer.project_kv(model.read("memory"))), model.read("out"), rounding<float>))
        << model.name;
  }
}

TEST(Layer, FromMatricesMatchesTheTextbook) {
  const auto w = Random(1).normal<double, 3>({4, 12, 12});
  const reference::Projections<double> projections{w[0].matrix() / 4, w[1].matrix() / 4, w[2].matrix(), w[3].matrix()};
  const auto rows = Random(2).normal<double, 2>({30, 12});
  const Eigen::MatrixXd x = rows.matrix();
  const MultiHeadAttention layer(projections.query, projections.key, projections.value, projections.output,
                                 {.heads = 3});
  const Eigen::MatrixXd out = layer(x, {.causal = true});
  EXPECT_TRUE(close(out, reference::multi_head_attention(x, x, projections, 3, true), rounding<double>));
  EXPECT_TRUE(equal(layer.key().weight(), projections.key));
}

TEST(Layer, HalfWeightsAreOnlyStorage) {
  const auto narrow = MultiHeadAttention<Bfloat>::random(32, {.heads = 4, .kv_heads = 2}, 1);
  const auto widen = [](const Linear<Bfloat>& linear) { return Linear<float>(linear.weight(), linear.bias()); };
  const MultiHeadAttention<float> wide(widen(narrow.query()), widen(narrow.key()), widen(narrow.value()),
                                       widen(narrow.output()), {.heads = 4});
  const Batch x = Random(1).normal<float, 3>({2, 9, 32});
  EXPECT_TRUE(equal(narrow(x), wide(x)));
}

TEST(Layer, OneInputGivesTheSameBitsAsThreeCopiesOfIt) {
  const auto layer = MultiHeadAttention<float>::random(300, {.heads = 6, .kv_heads = 2}, 1);
  for (const Index tokens : {1, 5, 160}) {
    const Batch x = Random(1).normal<float, 3>({2, tokens, 300});
    const Batch apart = layer(x, Batch(x), Batch(x));
    for (const int threads : {1, 2, 5}) EXPECT_TRUE(equal(layer(x, {}, Context(threads)), apart));
    EXPECT_TRUE(
        equal(layer(x, {.key_lengths = {1, tokens}}), layer(x, Batch(x), Batch(x), {.key_lengths = {1, tokens}})));
  }
}

TEST(Layer, TakesFastPrecisionForwardAndBackward) {
  const auto layer = MultiHeadAttention<float>::random(64, {.heads = 2, .rope = Rope(32, Pairing::half_split)}, 1);
  const Batch x = Random(1).normal<float, 3>({1, 150, 64});
  const AttentionOptions fast{.causal = true, .precision = Precision::fast()};
  auto cache = layer.make_cache({.capacity = 150});
  EXPECT_TRUE(close(layer(x, fast), layer(x, {.causal = true}), rounding<Half>));
  EXPECT_TRUE(equal(layer(x, cache, fast), layer(x, fast)));
  EXPECT_EQ(bool(equal(layer(x, fast), layer(x, {.causal = true}))), !has_int16());
  const auto in_float = backward(layer, x, x, {.causal = true}).x;
  EXPECT_TRUE(close(backward(layer, x, x, fast).x, in_float, 5e-4));  // See int16_rounding, in fast_test.cpp.
  EXPECT_EQ(bool(equal(backward(layer, x, x, fast).x, in_float)), !has_int16());
}

TEST(Layer, PaddingIsNeverReadAndGivesZeros) {
  const auto layer = MultiHeadAttention<float>::random(16, {.heads = 2, .rope = Rope(8, Pairing::interleaved)}, 1);
  Batch x = Random(1).normal<float, 3>({2, 20, 16});
  x[0].matrix().bottomRows(13).setConstant(nan);
  const Batch padded = layer(x, {.query_lengths = {7, 20}}, Context(2));
  EXPECT_TRUE(equal(padded[0].slice(0, 0, 7), layer(x[0].slice(0, 0, 7))));
  EXPECT_TRUE(padded[0].matrix().bottomRows(13).isZero(0));
  Eigen::MatrixXf tokens(27, 16);
  tokens << x[0].matrix().topRows(7), x[1].matrix();
  EXPECT_TRUE(equal(layer(tokens, {.query_lengths = Lengths::packed({0, 7, 27})}).bottomRows(20), padded[1]));
}

TEST(Layer, OneBatchMixesPrefillAndDecode) {
  const auto layer =
      MultiHeadAttention<float>::random(16, {.heads = 4, .kv_heads = 1, .rope = Rope(4, Pairing::half_split)}, 1);
  const Batch x = Random(1).normal<float, 3>({2, 30, 16});
  const Batch whole = layer(x, {.causal = true});
  auto cache = layer.make_cache({.batch = 2, .pool_tokens = 128});
  (void)layer(x, cache, {.causal = true, .query_lengths = {29, 0}});
  Eigen::MatrixXf tokens(31, 16);
  tokens << x[0].matrix().bottomRows(1), x[1].matrix();
  const Eigen::MatrixXf out = layer(tokens, cache, {.causal = true, .query_lengths = Lengths::packed({0, 1, 31})});
  EXPECT_TRUE(close(out.topRows(1), whole[0].slice(0, 29, 30), rounding<float>));
  EXPECT_TRUE(close(out.bottomRows(30), whole[1], rounding<float>));
}

TEST(Layer, SeesTheFirstTokensThatItsCacheKeeps) {
  const auto with = [](Window window) {
    return MultiHeadAttention<float>::random(8, {.heads = 2, .window = window}, 1);
  };
  const auto x = Random(1).normal<float, 2>({20, 8});
  const Window kept = Window::last(3).and_first(2);
  auto cache = with(kept).make_cache({.window = kept});
  EXPECT_TRUE(close(with(Window::last(3))(x, cache), with(kept)(x, {}), rounding<float>));
}

TEST(Layer, AFailedStepLeavesTheCacheAsItWas) {
  const auto layer = MultiHeadAttention<float>::random(8, {.heads = 2}, 1);
  const auto x = Random(1).normal<float, 2>({3, 8});
  auto cache = layer.make_cache({.capacity = 4});
  (void)layer(x.slice(0, 0, 2), cache);
  EXPECT_REFUSED(layer(x, cache), "cannot take 3 more");
  EXPECT_REFUSED(layer(x.slice(0, 2, 3), cache, {.sinks = {1}}), "sinks has 1 entries");
  EXPECT_THROW(
      (void)layer(x.slice(0, 2, 3), cache, {.mask_mod = [](Site) -> bool { throw std::domain_error("mine"); }}),
      std::domain_error);
  EXPECT_EQ(cache.length(), 2);
  const auto whole = layer(x);
  EXPECT_TRUE(close(layer(x.slice(0, 2, 3), cache), whole.slice(0, 2, 3), rounding<float>));
  KvCache<float> other({.heads = 1, .features = 4, .capacity = 4});
  EXPECT_REFUSED(layer(x, other),
                 "the cache has [heads, features, value features] = [1, 4, 4], but the layer makes [2, 4, 4]");
}

TEST(Layer, RefusesConflictsAndMisfits) {
  auto layer = MultiHeadAttention<float>::random(
      8, {.heads = 2, .scale = 1, .rope = Rope(4, Pairing::half_split), .window = Window::last(3)}, 1);
  const Tensor<float, 2> x({5, 8});
  EXPECT_REFUSED(layer(x, {.scale = 2}), "the call gives scale as 2, but the layer was built with 1");
  EXPECT_REFUSED(layer(x, {.window = Window::last(4)}), "the layer was built with another");
  EXPECT_REFUSED(layer(Tensor<float, 2>({8, 5})),
                 "the query projection takes 8 features in each row, but its input is [8, 5]");
  EXPECT_REFUSED(layer(x, x, x.slice(0, 0, 4)), "must hold the same tokens");
  EXPECT_REFUSED(MultiHeadAttention<float>::random(8, {.heads = 3}, 1), "do not divide into 3 heads");
  EXPECT_REFUSED(MultiHeadAttention<float>::random(8, {}, 1), "give {.heads = n}");
  EXPECT_REFUSED(MultiHeadAttention<float>::random(8, {.heads = 2, .rope = Rope(8, Pairing::half_split)}, 1),
                 "a head has 4");
  EXPECT_REFUSED(MultiHeadAttention<float>::random(8, {.heads = 2, .softcap = -1}, 1), "softcap must be positive");
  const auto packed = Lengths::packed({0, 2, 5});
  EXPECT_REFUSED(layer(x, layer.project_kv(x), {.query_lengths = packed, .key_lengths = packed}), "cannot be packed");
  layer.output() = Linear<float>::random(7, 8, 1);
  EXPECT_REFUSED(layer(x), "the output projection takes 7 inputs, but the heads give 8");
}

TEST(Layer, ALongPaddedBatchGivesEachSequenceItsOwnBits) {
  const auto layer = MultiHeadAttention<float>::random(16, {.heads = 2, .rope = Rope(8, Pairing::half_split)}, 1);
  const auto x = Random(1).normal<float, 3>({4, 130, 16});
  const std::vector<Index> lengths{100, 0, 130, 90};  // Blocks of rows begin in the middle of sequences.
  const auto out = layer(x, {.query_lengths = lengths}, Context(3));
  for (const Index b : {0, 2, 3}) {
    const Index length = lengths[static_cast<std::size_t>(b)];
    EXPECT_TRUE(equal(out[b].slice(0, 0, length), layer(x[b].slice(0, 0, length)))) << b;
  }
}

}  // namespace
}  // namespace heed::test
