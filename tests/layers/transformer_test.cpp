// What whole layers keep of the contract: batches, caches, threads, padding and errors.
#include "support/support.hpp"

namespace heed::test {
namespace {

using Sequences = Tensor<float, 3>;

template <class T = float>
TransformerLayer<T> fresh_layer(bool norm_first, bool cross = false) {
  return TransformerLayer<T>::random({.width = 32, .hidden = 70, .gated = norm_first, .cross_attention = cross},
                                     {.attention = {.heads = 4, .kv_heads = 2, .rope = Rope(8, Pairing::half_split)},
                                      .activation = Activation::silu,
                                      .norm_first = norm_first,
                                      .rms_norm = norm_first,
                                      .dropout_everywhere = true},
                                     1);
}

template <class T>
void check_against_parts(bool norm_first) {
  const auto layer = fresh_layer<T>(norm_first);
  const auto x = randn<float>({2, 9, 32}, 1);
  const AttentionOptions options{.causal = true, .key_lengths = {9, 4}};
  const FeedForward<T>& last = layer.feed_forward();
  Sequences y = x + layer.attention()(norm_first ? layer.attention_norm()(x) : x, options);
  y = norm_first ? y : layer.attention_norm()(y);
  const Sequences in = norm_first ? layer.feed_forward_norm()(y) : y;
  const Sequences change = last.down()(norm_first ? silu((*last.gate())(in)) * last.up()(in) : silu(last.up()(in)));
  EXPECT_TRUE(equal(last(in), change));
  // A quantised product rounds its input, so there one rounding of the stream can move a result by 1/254.
  EXPECT_TRUE(close(layer(x, options), norm_first ? y + change : layer.feed_forward_norm()(y + change),
                    std::is_same_v<T, float> ? rounding<float> : 1.0 / 254));
}

TEST(TransformerLayer, IsItsPartsJoined) {
  check_against_parts<float>(false);
  check_against_parts<float>(true);
  check_against_parts<Q8>(true);
  check_against_parts<Q16>(true);
}

TEST(TransformerLayer, ASequenceHasTheSameBitsPaddedPackedOrAloneOnAnyThreads) {
  Context context(3);
  for (const bool norm_first : {false, true}) {
    const auto layer = fresh_layer(norm_first);
    auto x = randn<float>({2, 150, 32}, 1);
    const auto grad_out = randn<float>({2, 150, 32}, 2);
    x[0].slice(0, 40, 150) = nan;
    const Dropout drop{.rate = 0.2, .seed = 5};
    const auto pack = [](const Sequences& all) { return concat(all[0].slice(0, 0, 40), all[1], 0); };
    const auto padded = forward(layer, x, {.query_lengths = {40, 150}, .dropout = drop}, context);
    const auto packed = forward(layer, pack(x), {.query_lengths = Lengths::packed({0, 40, 190}), .dropout = drop});
    EXPECT_TRUE(equal(pack(padded.output), packed.output));
    EXPECT_EQ(max(abs(padded.output[0].slice(0, 40, 150))), 0);
    EXPECT_TRUE(equal(layer(x[0].slice(0, 0, 40), {.dropout = drop}), packed.output.slice(0, 0, 40)));
    const auto first = backward(layer, grad_out, padded, context);
    const auto second = backward(layer, pack(grad_out), packed);
    EXPECT_TRUE(equal(pack(first.x), second.x));
    for (const auto& [name, gradient] : first.parameters)
      EXPECT_TRUE(equal(gradient.values, second.parameters.at(name).values)) << name;
    layer.apply_into(x, x, {.query_lengths = {40, 150}, .dropout = drop});
    EXPECT_TRUE(equal(x, padded.output));
  }
}

TEST(TransformerLayer, ANanInAMaskedTokenReachesNoGradient) {
  for (const bool norm_first : {false, true}) {
    const auto layer = fresh_layer(norm_first);
    auto x = randn<float>({1, 4, 32}, 1);
    auto grad_out = randn<float>({1, 4, 32}, 2);
    grad_out[0][3] = 0;
    const AttentionOptions options{.keep = Tensor<bool, 2>({4, 4}, {1, 1, 1, 0, 1, 1, 1, 0, 1, 1, 1, 0, 0, 0, 0, 0})};
    const auto clean = backward(layer, grad_out, x, options);
    x[0][3] = nan;
    const auto found = backward(layer, grad_out, x, options);
    EXPECT_TRUE(equal(found.x, clean.x));
    for (const auto& [name, gradient] : clean.parameters)
      EXPECT_TRUE(equal(found.parameters.at(name).values, gradient.values)) << name;
  }
}

/// Along one random direction in the input and all the parameters, by central differences.
TEST(TransformerLayer, GradientsFollowDropoutAndKeyLengths) {
  for (const bool norm_first : {false, true}) {
    const auto layer = fresh_layer<double>(norm_first, true);
    const auto x = randn<double>({2, 5, 32}, 1);
    const auto memory = randn<double>({2, 3, 32}, 2);
    const auto grad_out = randn<double>({2, 5, 32}, 3);
    const AttentionOptions options{.key_lengths = {5, 2}, .dropout = {.rate = 0.3, .seed = 1}};
    const AttentionOptions memory_options{.key_lengths = {1, 3}};
    const auto found = backward(layer, grad_out, x, memory, options, memory_options);
    const auto direction = parameters(TransformerLayer<double>(layer));
    const auto loss = [&](double step) {
      auto moved = layer;
      auto values = direction;
      for (auto& [name, parameter] : values) parameter.values += step * parameter.values.cos();
      set_parameters(moved, values);
      return sum(moved(x + step * tanh(x), memory * (1 + step), options, memory_options) * grad_out);
    };
    double slope = sum(found.x * tanh(x)) + sum(found.key * memory);
    for (const auto& [name, parameter] : direction)
      slope += (found.parameters.at(name).values * parameter.values.cos()).sum();
    EXPECT_NEAR((loss(1e-6) - loss(-1e-6)) / 2e-6, slope, 1e-6 * std::abs(slope));
  }
}

TEST(TransformerLayer, DecodesBeamsOverOneProjectedMemory) {
  const auto layer = fresh_layer(true, true);
  const auto x = randn<float>({4, 6, 32}, 1);
  const auto memory = randn<float>({2, 70, 32}, 2);
  const Sequences repeated = take(memory, {0, 0, 1, 1}, 0);
  const AttentionOptions for_each_beam{.key_lengths = {70, 70, 9, 9}};
  const AttentionOptions shared{.key_lengths = {70, 9}};
  const Sequences whole = layer(x, repeated, {.causal = true}, for_each_beam);
  const auto projected = layer.project_kv(memory);
  EXPECT_TRUE(equal(layer(x, projected, {.causal = true}, shared), whole));
  EXPECT_TRUE(close(layer(x, layer.project_kv<Half>(memory), {.causal = true}, shared), whole, rounding<Half>));
  auto cache = layer.make_cache({.batch = 4, .capacity = 6});
  EXPECT_TRUE(close(layer(x.slice(1, 0, 5), cache, projected, {.causal = true}, shared), whole.slice(1, 0, 5),
                    rounding<float>));
  const AttentionOptions failing{.mask_mod = [](Site) -> bool { throw std::domain_error("the hook"); }};
  EXPECT_THROW((void)layer(x.slice(1, 5, 6), cache, projected, {}, failing), std::domain_error);
  EXPECT_TRUE(close(layer(x.slice(1, 5, 6), cache, projected, {}, shared), whole.slice(1, 5, 6), rounding<float>));
  EXPECT_REFUSED(layer(x.slice(0, 0, 3), projected), "must serve equally many");

  const Sequences normed = layer.attention_norm()(x);
  const Heads own = layer.weights(x, {.causal = true});
  EXPECT_TRUE(close(layer.attention().weights(normed.slice(1, 4, 6), cache, {.causal = true}), own.slice(2, 4, 6),
                    rounding<float>));
  const Sequences queries = layer.cross_attention_norm()(x + layer.attention()(normed, {.causal = true}));
  EXPECT_TRUE(close(layer.cross_weights(x, projected, {.causal = true}, shared),
                    layer.cross_attention().weights(queries, repeated, for_each_beam), rounding<float>));
}

TEST(TransformerLayer, RefusesWhatCannotBeRight) {
  auto layer = fresh_layer(false);
  const auto x = randn<float>({2, 3, 32}, 1);
  EXPECT_REFUSED(layer(x, x), "has no cross-attention");
  EXPECT_REFUSED(fresh_layer(false, true)(x), "must give a memory");
  EXPECT_REFUSED(layer(x, {.align = Align::top_left(), .query_lengths = {1, 1}, .key_lengths = {3, 1}}),
                 "not among its queries");
  std::vector<Index> lengths{3, 2};
  const auto pass = forward(layer, x, {.query_lengths = lengths});
  EXPECT_REFUSED(backward(fresh_layer(false), x, pass), "another layer");
  EXPECT_REFUSED(backward(layer, x.slice(1, 0, 2), pass), "grad_out must be [2, 3, 32]");
  lengths[1] = 1;
  EXPECT_TRUE(equal(backward(layer, x, pass).x, backward(layer, x, x, {.query_lengths = {3, 2}}).x));
  EXPECT_EQ(backward(layer, x.slice(1, 0, 0), x.slice(1, 0, 0)).parameters.at("linear1.weight").values.abs().sum(), 0);
  layer.feed_forward_norm() = LayerNorm<float>(8);
  EXPECT_REFUSED(layer(x), "but the first norm has 32");
  const auto taken = std::move(layer);
  EXPECT_REFUSED(layer(x), "moved from");  // NOLINT(bugprone-use-after-move)
}

TEST(TransformerLayer, SaysHowBeamsShareAMemory) {
  EXPECT_REFUSED(fresh_layer(false, true)(Sequences({4, 1, 32}), Sequences({2, 3, 32})), "pass what project_kv gives");
}

TEST(ForwardPass, IsRefusedOnceAParameterHasChanged) {
  using Block = TransformerLayer<float>;
  const auto x = randn<float>({2, 3, 32}, 1);
  const std::function<void(Block&)> changes[] = {
      [&](Block& layer) { AdamW().step(layer, backward(layer, x, x).parameters, ""); },
      [&](Block& layer) {
        AdamW().step(layer, {{"norm2.bias", Parameter<float>(full<float>({32}, 1))}}, "");
      },
      [](Block& layer) { set_parameters(layer, parameters(layer)); },
      [](Block& layer) { layer.attention().key().set_bias(full<float>({16}, 1)); },
      [](Block& layer) {
        layer.feed_forward().up().set_weight(full<float>({70, 32}, 1));
      },
      [](Block& layer) { layer.attention().query() = Linear<float>::random(32, 32, 9); }};
  for (const auto& change : changes) {
    Block first = fresh_layer(false);
    const auto pass = forward(first, x);
    Block layer = std::move(first);
    EXPECT_TRUE(equal(backward(layer, x, pass).x, backward(layer, x, x).x));
    change(layer);
    EXPECT_REFUSED(backward(layer, x, pass), "parameters have changed since the forward pass");
  }
}

TEST(ForwardPass, MayOutliveItsContextAndReuseAnothersMemory) {
  const auto layer = fresh_layer(true);
  const auto x = randn<float>({2, 3, 32}, 1);
  const auto expected = backward(layer, x, x).x;
  auto pass = forward(layer, x, {}, Context(2));
  EXPECT_TRUE(equal(backward(layer, x, pass).x, expected));
  Context context;
  for (const Index tokens : {3, 2, 3, 3}) {
    pass = forward(layer, x, {}, context);
    const auto other = forward(layer, randn<float>({2, tokens, 32}, 2), {}, context);
    EXPECT_TRUE(equal(backward(layer, x, pass, context).x, expected));
  }
}

TEST(ForwardPass, GivesTheGradientsOfThePassThatRecomputes) {
  const auto layer = fresh_layer(true, true);
  const auto x = randn<float>({2, 5, 32}, 1);
  const auto memory = randn<float>({2, 3, 32}, 2);
  const auto& attention = layer.cross_attention();
  const auto kept = forward(attention, x, memory, memory);
  EXPECT_TRUE(equal(kept.output, attention(x, memory, memory)));
  EXPECT_TRUE(equal(backward(attention, x, kept).key, backward(attention, x, x, memory, memory).key));
  EXPECT_TRUE(equal(backward(attention, x, forward(attention, x)).x, backward(attention, x, x).x));
  const auto& last = layer.feed_forward();
  EXPECT_TRUE(equal(backward(last, x, forward(last, x)).x, backward(last, x, x).x));
  const Sequences up = last.up()(x);
  const Sequences gate = (*last.gate())(x);
  const Sequences hidden = backward(last.down(), x, silu(gate) * up).x;
  EXPECT_TRUE(close(
      backward(last, x, x).x,
      backward(last.up(), hidden * silu(gate), x).x + backward(*last.gate(), silu_backward(hidden * up, gate), x).x,
      rounding<float>));
}

TEST(Conv1d, CausalPaddingComesFirst) {
  const Conv1d convolution(Sequences({1, 1, 2}, {1, 10}), {.causal = true});
  EXPECT_TRUE(equal(convolution(Tensor<float, 2>({3, 1}, {1, 2, 3})), {10, 21, 32}));
  EXPECT_REFUSED(Conv1d(Sequences({1, 1, 2}), {.padding = 1, .causal = true}), "not both");
  EXPECT_REFUSED(Conv1d(Sequences({3, 1, 2}), {.groups = 2}), "3 outputs do not divide into 2 groups");
  auto first = convolution;
  const auto second = std::move(first);
  EXPECT_REFUSED(first(Sequences({1, 1, 1})), "Conv1d: it was moved from");  // NOLINT(bugprone-use-after-move)
}

TEST(Conv1d, EachSequenceOfABatchIsConvolvedAlone) {
  Context context(3);
  for (const Index groups : {1, 4, 64}) {  // With 120 taps, 144 tokens are taken at a time.
    const auto convolution = Conv1d<float>::random(64, 64, 120, {.stride = 2, .padding = 59, .groups = groups}, 1);
    auto x = randn<float>({2, 200, 64}, 1);
    x[0].slice(0, 111, 200) = nan;
    const Sequences padded = convolution(x, {111, 200}, context);
    const auto first = convolution(x[0].slice(0, 0, 111));
    ASSERT_EQ(first.extent(0), 55);
    EXPECT_TRUE(equal(padded[0], concat(first, Tensor<float, 2>({45, 64}), 0)));
    EXPECT_TRUE(equal(convolution(concat(x[0].slice(0, 0, 111), x[1], 0), Lengths::packed({0, 111, 311})),
                      concat(first, convolution(x[1]), 0)));
    const auto both = backward(convolution, padded, x, {111, 200}, context);
    const auto one = backward(convolution, first, x[0].slice(0, 0, 111));
    const auto other = backward(convolution, padded[1], x[1]);
    EXPECT_TRUE(equal(both.x[1], other.x));
    EXPECT_TRUE(close(both.parameters.at("weight").values,
                      one.parameters.at("weight").values + other.parameters.at("weight").values, rounding<float>));
  }
}

}  // namespace
}  // namespace heed::test
