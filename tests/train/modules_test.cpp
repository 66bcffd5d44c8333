#include "support/modules.hpp"
#include "../../examples/modules/gemma2_block.hpp"
#include "../../examples/modules/small_gpt.hpp"
#include "support/modern.hpp"

namespace heed::test {
namespace {

Tensor<float, 3> recorded(const std::string& name) { return fixture("modules").read<float, 3>(name); }

/// Passes if a module has the gradients that PyTorch gave. Each is a sum over all the tokens, so it errs as a result
/// does.
template <class M>
void expect_gradients_of_pytorch(M module, const Parameters<float>& found, const std::string& name) {
  load(module, fixture("modules"), name + "_d");
  const Parameters<float> expected = parameters(module);
  ASSERT_EQ(found.size(), expected.size());
  for (const auto& [key, gradient] : expected) EXPECT_TRUE(close(found.at(key).values, gradient.values, 1e-5)) << key;
}

Gemma2Block gemma2() {
  const auto linear = [](Index inputs, Index outputs) { return Linear<float>::random(inputs, outputs, 0, false); };
  const Tensor<float, 1> zeros({8});
  Gemma2Block block{linear(8, 24),
                    linear(8, 12),
                    linear(8, 12),
                    linear(24, 8),
                    linear(8, 12),
                    linear(8, 12),
                    linear(12, 8),
                    zeros,
                    zeros,
                    zeros,
                    zeros,
                    Rope(6, Pairing::half_split),
                    {.scale = 0.5, .causal = true, .window = Window::last(5), .softcap = 2}};
  load(block, fixture("modules"), "gemma2");
  return block;
}

TEST(Modules, AGemma2BlockMatchesTransformers) {
  const Gemma2Block block = gemma2();
  const auto x = recorded("x");
  Context context(2);
  EXPECT_TRUE(close(block(x), recorded("gemma2_out"), 1e-5));
  EXPECT_TRUE(equal(apply(block, x, context), block(x)));
  for (const Index chunk : {1, 4}) {
    KvCache<float> cache({.batch = 2, .heads = 2, .features = 6, .window = Window::last(5)});
    Tensor<float, 3> out(x.extents());
    reserve(context, block, x, cache);
    for (Index at = 0; at < 11; at += chunk) {
      const Index end = std::min<Index>(at + chunk, 11);
      apply_into(out.slice(1, at, end), block, x.slice(1, at, end), cache, context);
    }
    EXPECT_TRUE(close(out, recorded("gemma2_out"), 1e-5)) << chunk << " at a time";
  }
  const auto grads = backward(block, x, forward(block, x, context), context);
  EXPECT_TRUE(close(grads.x, recorded("gemma2_dx"), 1e-5));
  expect_gradients_of_pytorch(block, grads.parameters, "gemma2");
}

TEST(Modules, ASmallGptHasPyTorchsGradients) {
  SmallGpt model{7, 8, 2, 16};
  load(model, fixture("modules"), "gpt");
  const auto text = fixture("modules").read<std::int64_t, 2>("ids");
  const auto ids = text.slice(1, 0, 11);
  EXPECT_TRUE(close(model(ids), recorded("gpt_out"), 1e-5));
  const auto [loss, grads] = value_and_grad(
      model, [&](const auto& in) { return cross_entropy(model(in), text.slice(1, 1, 12)); }, ids);
  EXPECT_NEAR(loss, cross_entropy(recorded("gpt_out"), text.slice(1, 1, 12)).loss, 1e-5);
  expect_gradients_of_pytorch(model, grads.parameters, "gpt");
}

TEST(Modules, ASmallGptLearnsASentence) {
  const std::string text = "the cat sat on the mat and the rat ran at the hat";
  Tensor<int, 2> letters({1, std::ssize(text)});
  std::transform(text.begin(), text.end(), letters.begin(), [](char c) { return c == ' ' ? 26 : c - 'a'; });
  const auto ids = letters.slice(1, 0, letters.size() - 1);
  const auto next = letters.slice(1, 1, letters.size());
  SmallGpt model{27, 16, 2, 64};
  AdamW adam({.rate = 0.01});
  Context context;
  for (int step = 0; step < 150; ++step) {
    auto [loss, grads] = value_and_grad(
        model, [&](const auto& in) { return cross_entropy(model(in), next); }, ids, context);
    clip_by_norm(1.0, grads);
    adam.step(model, grads.parameters, context);
  }
  EXPECT_TRUE(equal(argmax(model(ids), -1), next));
}

TEST(Modules, LatentAttentionTrains) {
  const auto layer =
      load_latent_attention<float>(fixture("modules"), "latent", {.heads = 2, .rope = Rope(4, Pairing::interleaved)});
  const auto x = recorded("x");
  const auto pass = forward(layer, x, {.causal = true});
  EXPECT_TRUE(close(pass.output, recorded("latent_out"), 1e-5));
  const auto grads = backward(layer, x, pass);
  EXPECT_TRUE(close(grads.x, recorded("latent_dx"), 1e-5));
  expect_gradients_of_pytorch(layer, grads.parameters, "latent");

  auto trained = layer;
  AdamW({.rate = 0.5, .epsilon = 1e-30, .weight_decay = 0}).step(trained, grads.parameters);
  const auto of = [](const Parameters<float>& all) { return Tensor(all.at("kv_b_proj.weight").values); };
  EXPECT_TRUE(close(of(parameters(trained)), of(parameters(layer)) - where(of(grads.parameters) > 0, 0.5F, -0.5F),
                    rounding<float>));
}

TEST(Modules, ATransformerLayerHoldsAnyOfTheThreeAttentionLayers) {
  const auto x = modern("x");
  const RmsNorm<float> norm(8);
  const auto feed_forward = FeedForward<float>::random_gated(8, 12, Activation::silu, 1);
  const auto check = [&](const auto& mixer, const auto& mixed) {
    const auto middle = x + mixed;
    const auto expected = middle + feed_forward(norm(middle));
    const TransformerLayer block(mixer, norm, feed_forward, norm, {.norm_first = true});
    const TransformerLayer<float, AnyAttention<float>> any(mixer, norm, feed_forward, norm, {.norm_first = true});
    EXPECT_TRUE(close(block(x, {.causal = true}), expected, rounding<float>));
    auto cache = any.make_cache({.batch = 2, .capacity = 37});
    Context context;
    any.reserve(context, cache, 30);
    const auto first = any(x.slice(1, 0, 30), cache, {.causal = true}, context);
    EXPECT_TRUE(close(concat(first, any(x.slice(1, 30, 37), cache, {.causal = true}), 1), expected, rounding<float>));
    return any;
  };
  const auto heads = MultiHeadAttention<float>::random(8, {.heads = 2}, 1);
  const auto delta = load_gated_delta_net<float>(fixture("modern"), "qwen3_5", {.key_heads = 2});
  const auto with_heads = check(heads, heads(norm(x), {.causal = true}));
  const auto with_latent = check(deepseek_v2(), deepseek_v2()(norm(x), {.causal = true}));
  const auto with_delta = check(delta, delta(norm(x)));
  EXPECT_TRUE(backward(with_latent, x, x).parameters.contains("self_attn.kv_b_proj.weight"));
  EXPECT_REFUSED(forward(with_delta, x), "GatedDeltaNet: it has no derivative");
  EXPECT_REFUSED(with_delta(x, {.softcap = 1}), "it takes only causal and query_lengths");
  auto other = with_delta.make_cache({.batch = 2});
  EXPECT_REFUSED(with_heads(x, other), "the cache is of another kind");
}

TEST(Modules, ACallThatFailsLateLeavesItsCachesAndItsOutput) {
  const auto x = modern("x");
  const auto heads = MultiHeadAttention<float>::random(8, {.heads = 2}, 1);
  const auto delta = load_gated_delta_net<float>(fixture("modern"), "qwen3_5", {.key_heads = 2});
  auto keys = heads.make_cache({.batch = 2, .capacity = 99});
  auto state = delta.make_cache(2);
  Tensor<float, 3> out(x.extents());
  const auto model = [&](const auto& in, Index width) {
    return delta(heads(in, keys), state) + Tensor<float, 1>({width});
  };
  EXPECT_REFUSED(apply_into(out, model, x, 7), "do not broadcast");
  EXPECT_REFUSED(apply([&](const auto& in) { return heads(heads(in, keys), keys); }, x),
                 "already appended to the cache");
  EXPECT_EQ(keys.length(), 0);
  EXPECT_EQ(max(abs(state.state)) + max(abs(state.recent)) + max(abs(out)), 0);
  apply_into(out, model, x, 8);
  EXPECT_EQ(keys.length(), 37);
  EXPECT_TRUE(close(out, delta(heads(x)), rounding<float>));
}

TEST(Modules, ACallThatFailsLatePutsBackTheStateOfLinearAttention) {
  DeltaNetCache<float> cache{full<float>({1, 1, 1, 1}, 5)};
  const auto twice = [&](const auto& in, Index width) {
    return linear_attention(in, in, linear_attention(in, in, in, cache), cache) + Tensor<float, 1>({width});
  };
  const auto ones = full<float>({1, 1, 2, 1}, 1);
  const auto mismatched = [&](const auto& in) { return twice(in, 2) + Tensor<float, 1>({3}); };
  EXPECT_REFUSED(apply(mismatched, ones), "do not broadcast");
  EXPECT_EQ(sum(cache.state), 5);
  // The first call gives 6 and 7, and leaves 7. The second adds those two in turn.
  EXPECT_TRUE(equal(apply(twice, ones, 1), Tensor<float, 4>({1, 1, 2, 1}, {13, 20})));
  EXPECT_EQ(sum(cache.state), 20);
  cache.state.assign(5);
  EXPECT_TRUE(equal(twice(ones, 1), Tensor<float, 4>({1, 1, 2, 1}, {13, 20})));
}

TEST(Modules, ACallMayMoveOrDestroyACacheThatItChanged) {
  const auto x = modern("x");
  const auto heads = MultiHeadAttention<float>::random(8, {.heads = 2}, 1);
  const auto delta = load_gated_delta_net<float>(fixture("modern"), "qwen3_5", {.key_heads = 2});
  std::vector<KvCache<float>> kept;
  const auto model = [&](auto h, Index width) {
    for (int i = 0; i < 3; ++i) {
      auto local = heads.make_cache({.batch = 2, .capacity = 37});
      auto state = delta.make_cache(2);
      h = delta(heads(heads(h, local), kept.emplace_back(heads.make_cache({.batch = 2, .capacity = 99}))), state);
    }
    return h + Tensor<float, 1>({width});
  };
  EXPECT_TRUE(close(apply(model, x, 8), delta(heads(heads(delta(heads(heads(delta(heads(heads(x))))))))), 1e-4));
  (void)heads(x, kept[0]);
  EXPECT_EQ(kept[0].length(), 74);
  EXPECT_REFUSED(apply(model, x, 7), "do not broadcast");
}

TEST(Modules, APlainCallWithinReserveStillComputes) {
  Context context(2);
  const auto x = full<float>({3}, 2);
  Tensor<float, 1> table;
  reserve(
      context, [&](const auto& in) { return in + (table = multiply(x, x, context)); }, x);
  EXPECT_TRUE(equal(table, {4, 4, 4}));
  EXPECT_EQ(context.threads(), 2);
}

struct Squashed : Linear<float> {
  auto operator()(const TensorLike auto& x) const { return tanh(Linear::operator()(x)); }
};

TEST(Modules, MayDeriveFromALayer) {
  const Squashed module{Linear<float>(Tensor<float, 2>({1, 1}, {2}))};
  const Tensor<float, 2> x({1, 1}, {0.5});
  EXPECT_TRUE(close(backward(module, x, x).x, {0.419974}, 1e-6));  // 0.5 x 2 x (1 - tanh(1)^2)
}

struct Scaled : NoParameters {
  auto operator()(const TensorLike auto& x, const TensorLike auto& factors) const { return sum(x * factors, 0); }
};

TEST(Modules, ASecondArrayWithMoreAxesGetsItsGradient) {
  const Eigen::MatrixXf x{{1, 2}};
  const Eigen::MatrixXf found = backward(Scaled(), x, x, full<float>({2, 1, 2}, 3)).key;
  EXPECT_TRUE(equal(found, Eigen::MatrixXf{{1, 4}, {1, 4}}));
}

/// A table that is also the head, a layer that is used twice, and one that sees only positions.
struct Shared {
  using Compute = double;

  Embedding<double> table = Embedding<double>::random(5, 4, 1);
  Embedding<double> places = Embedding<double>::random(3, 4, 2);
  std::optional<Conv1d<double>> convolution = Conv1d<double>::random(4, 4, 2, {.causal = true}, 3);
  bool lifts = true;

  static void members(auto& self, auto&& visit) {
    visit("table", self.table), visit("places", self.places), visit("convolution", self.convolution);
  }

  auto operator()(const AnyVar auto& ids) const {
    const auto x = lifts ? table(ids) + places(constant(arange<int>(3), ids)) : table(ids) + places(arange<int>(3));
    return table.head()((*convolution)(tanh((*convolution)(x)), {3, 2}));
  }
};

TEST(Modules, NoGradientIsLostUnseen) {
  Shared model;
  const Tensor<int, 2> ids({2, 3}, {4, 0, 4, 1, 1, 2});
  const auto loss = [&](const auto& in) { return cross_entropy(model(in), in); };
  EXPECT_TRUE(agrees(check_gradients(model, loss, ids)));
  model.lifts = false;
  EXPECT_REFUSED(value_and_grad(model, loss, ids),
                 "no gradient reached 'places.weight'. If it was used on a plain array, write heed::constant");
  EXPECT_EQ(check_gradients(model, loss, ids).name, "places.weight");
  const Tensor<double, 2> plain({2, 2}, {1, 2, 3, 5});
  const auto with_bias = [&](const auto& in) { return sum(in * attention(plain, plain, plain, {.bias = in})); };
  EXPECT_REFUSED(value_and_grad(NoParameters(), with_bias, plain), "the queries are a plain array");
  NoParameters none;
  EXPECT_TRUE(agrees(check_gradients(
      none, [](const auto& in) { return weighted_sum(LayerNorm<double>(2, 1.0)(in)); }, plain)));
  EXPECT_EQ(value_and_grad(model, loss, ids, {.unused = true}).gradients.parameters.size(), 3U);
}

TEST(Modules, SaveAndLoadAreStrictBothWays) {
  const Folder folder;
  const SmallGpt saved = [] {
    SmallGpt model{7, 8, 2, 16};
    load(model, fixture("modules"), "gpt");
    return model;
  }();
  save(folder / "a.safetensors", saved, "model");
  const Checkpoint file(folder / "a.safetensors");
  EXPECT_EQ(file.shape("model.experts.1.linear2.weight"), (std::vector<Index>{8, 16}));
  SmallGpt model{7, 8, 2, 16};
  const auto before = model.head.weight();
  model.experts.push_back(model.expert(1));
  EXPECT_REFUSED(load(model, file, "model"), "experts.4.linear1.weight' is missing");
  model.experts.erase(model.experts.begin() + 3, model.experts.end());
  EXPECT_REFUSED(load(model, file, "model"), "lies under the prefix, but the layer has no use for it");
  EXPECT_TRUE(equal(model.head.weight(), before));
  model.experts.push_back(model.expert(1));
  load(model, file, "model");
  const Tensor<int, 2> ids({1, 3}, {1, 2, 3});
  EXPECT_TRUE(equal(model(ids), saved(ids)));
}

TEST(Modules, LoadRefusesALayerThatWasSavedWithOtherSettings) {
  const Folder folder;
  const auto layer = [](const LayerOptions& attention, double epsilon, std::uint64_t seed) {
    return TransformerLayer<float>::random({.width = 8, .hidden = 4}, {.attention = attention, .epsilon = epsilon},
                                           seed);
  };
  const auto rope = [](double base) { return Rope(4, Pairing::half_split, {.base = base}); };
  const auto saved = layer({.heads = 2, .rope = rope(100)}, 0.25, 1);
  save(folder / "a.safetensors", saved, "block");
  const Checkpoint file(folder / "a.safetensors");
  const auto x = randn<float>({3, 8}, 0);

  auto other = layer({.heads = 1}, 0.25, 2);
  const auto before = parameters(other);
  EXPECT_REFUSED(load(other, file, "block"), "'block.self_attn.heads' is '2' in the file, but '1' in the module");
  for (const auto& [name, now] : parameters(other)) EXPECT_TRUE((now.values == before.at(name).values).all()) << name;
  other = layer({.heads = 2}, 0.25, 2);
  EXPECT_REFUSED(load(other, file, "block"), "in the file, but not set in the module");
  other = layer({.heads = 2, .rope = rope(100), .softcap = 5}, 0.25, 2);
  EXPECT_REFUSED(load(other, file, "block"), "softcap' is not set in the file");
  other = layer({.heads = 2, .rope = rope(100)}, 0.5, 2);
  EXPECT_REFUSED(load(other, file, "block"), "epsilon' is '0.25' in the file, but '0.5' in the module");
  other = layer({.heads = 2, .rope = rope(200)}, 0.25, 2);
  EXPECT_REFUSED(load(other, file, "block"), "rope.frequencies' is one list in the file");
  EXPECT_FALSE(detail::is_same_setting(2, 2.0000001, 1e-7));
  EXPECT_TRUE(detail::is_same_setting(2.0, 2.0000001, 1e-7));

  load(other, file, "block", {.weights_only = true});
  EXPECT_TRUE(equal(other(x), layer({.heads = 2, .rope = rope(200)}, 0.25, 1)(x)));
  other = layer({.heads = 2, .rope = rope(100), .causal = false}, 0.25, 2);
  load(other, file, "block");
  EXPECT_TRUE(equal(other(x), saved(x)));
}

/// The parts of a TransformerLayer under the same names, but none of its own settings.
struct SameParts {
  MultiHeadAttention<float> attention = MultiHeadAttention<float>::random(8, {.heads = 2}, 1);
  LayerNorm<float> norm1{8};
  LayerNorm<float> norm2{8};
  FeedForward<float> feed_forward = FeedForward<float>::random(8, 4, Activation::relu, 2);

  static void members(auto& self, auto&& visit) {
    visit("self_attn", self.attention), visit("norm1", self.norm1), visit("norm2", self.norm2),
        visit("", self.feed_forward);
  }
};

TEST(Modules, LoadTakesWeightsWhoseSettingsMeanTheSame) {
  const Folder folder;
  const auto path = folder / "a.safetensors";
  const auto x = randn<float>({3, 8}, 0);
  const auto saved = MultiHeadAttention<float>::random(8, {.heads = 2}, 1);
  SafetensorsWriter writer;
  add_parameters(writer, parameters(saved, "layer1"));
  add_parameters(writer, parameters(MultiHeadAttention<float>::random(8, {.heads = 4}, 2), "layer10"));
  writer.write(path);
  for (const LayerOptions& same :
       std::vector<LayerOptions>{{.heads = 2}, {.heads = 2, .scale = 0.5}, {.heads = 2, .rope = Rope::none(4)}}) {
    auto layer = MultiHeadAttention<float>::random(8, same, 3);
    load(layer, Checkpoint(path), "layer1");
    EXPECT_TRUE(equal(layer(x), saved(x)));
  }
  auto rescaled = MultiHeadAttention<float>::random(8, {.heads = 2, .scale = 1}, 3);
  EXPECT_REFUSED(load(rescaled, Checkpoint(path), "layer1"), "'layer1scale' is not set in the file");

  SameParts own;
  auto layer = TransformerLayer<float>::random({.width = 8, .hidden = 4}, {.attention = {.heads = 2}}, 4);
  save(path, own);
  load(layer, Checkpoint(path));
  EXPECT_TRUE(equal(layer.attention()(x), saved(x)));
  save(path, layer);
  load(own, Checkpoint(path));
  own.feed_forward = FeedForward<float>::random(8, 4, Activation::silu, 2);
  EXPECT_REFUSED(load(own, Checkpoint(path)), "'activation' is");
}

TEST(Modules, LoadComparesEverySettingOfAttention) {
  const LayerOptions all{.heads = 2,
                         .scale = 1,
                         .rope = Rope(4, Pairing::half_split).multi_axis({1, 1}),
                         .qk_norm = QkNorm::rms(1e-6),
                         .window = Window::last(3),
                         .softcap = 5,
                         .t5_buckets = T5Buckets{},
                         .causal = true};
  const auto compared = detail::unset_attention_settings(4, 4);
  for (const auto& [name, value] : detail::settings_of(all)) EXPECT_TRUE(compared.contains(name)) << name;
}

struct TwoWithOnePrefix {
  MultiHeadAttention<float> attention = MultiHeadAttention<float>::random(8, {.heads = 2, .causal = true}, 1);
  Conv1d<float> convolution = Conv1d<float>::random(8, 8, 3, {}, 2);

  static void members(auto& self, auto&& visit) { visit("", self.attention), visit("", self.convolution); }
};

TEST(Modules, SaveRefusesToLoseASettingToAnotherOfItsName) {
  const Folder folder;
  EXPECT_REFUSED(save(folder / "a.safetensors", TwoWithOnePrefix()), "differ in 'heed:causal'");
}

}  // namespace
}  // namespace heed::test
