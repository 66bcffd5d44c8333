// Training that would silently go wrong is put right, or refused.
#include "support/modules.hpp"

namespace heed::test {
namespace {

using Vector = Tensor<float, 1>;

void expect_same(const Parameters<float>& found, const Parameters<float>& expected) {
  for (const auto& [name, gradient] : expected) EXPECT_TRUE(equal(found.at(name).values, gradient.values)) << name;
}

TEST(Pass, OwnsItsOptions) {
  const auto layer = MultiHeadAttention<float>::random(8, {.heads = 2, .rope = Rope(4, Pairing::half_split)}, 1);
  const auto x = randn<float>({2, 4, 8}, 1);
  std::vector<Index> lengths{4, 2};
  auto keep = Random(1).mask<2>({4, 4}, 70);
  auto bias = randn<float>({4, 4}, 2);
  std::vector<double> slopes{0.5, 0.25};
  std::vector<int> places{0, 2, 5, 9};
  std::function<bool(Site)> visible = [](Site site) { return site.key != 1; };
  const AttentionOptions options{.query_lengths = lengths,
                                 .keep = keep,
                                 .bias = bias,
                                 .alibi_slopes = slopes,
                                 .sinks = slopes,
                                 .mask_mod = visible,
                                 .positions = Positions::per_token(places)};
  const auto expected = backward(layer, x, x, options);
  const auto pass = forward(layer, x, options);
  lengths = {2, 4}, keep = {}, bias = {}, slopes = {9, 9}, places = {0, 0, 0, 0}, visible = nullptr;
  const auto found = backward(layer, x, pass);
  EXPECT_TRUE(equal(found.x, expected.x));
  expect_same(found.parameters, expected.parameters);
}

TEST(Pass, IsRefusedWhileItIsEmpty) {
  EXPECT_REFUSED(backward(Linear<float>::random(3, 3, 1), Vector({3}), ForwardPass<Vector>()), "ForwardPass is empty");
}

TEST(Pass, IsStaleAfterAStepOnAnyParameter) {
  auto layer = MultiHeadAttention<float>::random(
      4, {.heads = 2, .qk_norm = QkNorm::rms(1e-6), .t5_buckets = T5Buckets::encoder()}, 1);
  layer.set_sinks({1, 2});
  const auto x = randn<float>({3, 4}, 1);
  for (const auto& [name, gradient] : backward(layer, x, x).parameters) {
    const auto pass = forward(layer, x);
    AdamW().step(layer, {{name, gradient}});
    EXPECT_REFUSED(backward(layer, x, pass), "have changed since the forward pass") << name;
  }
  const auto pass = forward(layer, x);
  Vector& weights = layer.query_norm();
  EXPECT_NO_THROW((void)backward(layer, x, pass));
  AdamW().step(weights, full<float>({2}, 1), "norm");
  EXPECT_REFUSED(backward(layer, x, pass), "have changed since the forward pass");
}

TEST(Recording, RefusesALayerThatIsAlsoUsedOnAPlainArray) {
  const auto x = randn<float>({3, 4}, 1);
  const auto check = [&](const auto& layer) {
    const auto gradients = [&](const auto& other_use) {
      const auto loss = [&](const auto& in) { return sum(layer(in) * other_use(in)); };
      return value_and_grad(layer, loss, x, {.unused = true}).gradients.parameters;
    };
    EXPECT_REFUSED(gradients([&](const auto&) { return layer(x); }), "was also used on a plain array");
    EXPECT_REFUSED(gradients([&](const auto&) { return heed::apply(layer, x); }), "was also used on a plain array");
    const auto y = layer(x);
    expect_same(gradients([&](const auto& in) { return detach(layer(constant(x, in))); }),
                gradients([&](const auto&) { return y; }));
  };
  check(Linear<float>::random(4, 4, 1));
  check(Linear<Q16>::random(4, 4, 1));
  check(RmsNorm<float>(4));
  check(Conv1d<float>::random(4, 4, 1, {.groups = 2}, 1));
  check(FeedForward<float>::random(4, 8, Activation::gelu, 1));
  check(MultiHeadAttention<float>::random(4, {.heads = 2}, 1));

  const auto table = Embedding<float>::random(5, 4, 1);
  const auto tied = [&](const auto& in) { return sum(table.head()(in + table({0, 1, 2}))); };
  EXPECT_REFUSED(value_and_grad(table, tied, x), "'weight' was also used on a plain array");
}

TEST(Recording, RefusesAParameterThatIsAlsoReadOrCopied) {
  const auto x = randn<float>({3, 4}, 1);
  const auto check = [&](const auto& layer, const std::string& name, const auto& penalty) {
    const auto loss = [&](const auto& in) { return sum(layer(in)) + penalty(); };
    EXPECT_REFUSED(value_and_grad(layer, loss, x), "'" + name + "' was also used on a plain array, or read or copied");
    const float before = penalty();
    const auto with_constant = [&](const auto& in) { return sum(layer(in)) + before; };
    EXPECT_NO_THROW((void)value_and_grad(layer, with_constant, x));
  };
  const auto linear = Linear<float>::random(4, 4, 1);
  check(linear, "weight", [&] { return sum(linear.weight()); });
  check(linear, "bias", [&] { return sum(linear.bias()); });
  check(linear, "weight", [&] { return parameters(linear).at("weight").values.sum(); });
  check(linear, "weight", [&] { return sum(Linear<float>(linear)(x)); });
  const LayerNorm<float> norm(4);
  check(norm, "weight", [&] { return sum(norm.weight()); });
  check(norm, "bias", [&] { return sum(norm.bias()); });
  auto attention = MultiHeadAttention<float>::random(4, {.heads = 2, .qk_norm = QkNorm::rms(1e-6)}, 1);
  attention.set_sinks({1, 2});
  check(attention, "sinks", [&] { return sum(*attention.sinks()); });
  check(attention, "q_norm.weight", [&] { return sum(attention.query_norm()); });
  check(attention, "k_norm.weight", [&] { return sum(std::as_const(attention).key_norm()); });

  const auto through_a_copy = [&](const auto& in) { return sum(LayerNorm<float>(norm)(norm(in) * in)); };
  EXPECT_REFUSED(value_and_grad(norm, through_a_copy, x), "take layers by reference");
  const auto table = Embedding<float>::random(5, 4, 1);
  const auto tied = [&](const auto& ids) {
    const auto weight = table.weight();
    return sum(matmul(table(ids), weight.transpose()));
  };
  EXPECT_REFUSED(value_and_grad(table, tied, std::vector{0, 1}), "table.head() for a tied head");
}

struct SameName {
  Linear<float> first, second;

  static void members(auto& self, auto&& visit) { visit("layer", self.first), visit("layer", self.second); }
};

TEST(AdamW, RefusesTwoParametersUnderOneName) {
  auto first = Linear<float>::random(3, 2, 1);
  auto second = first;
  AdamW adam;
  adam.step(first, parameters(first), "a");
  EXPECT_REFUSED(adam.step(second, parameters(first), "a."), "two parameters are called 'a.weight'");
  AdamW(adam).step(second, parameters(first), "a");
  EXPECT_REFUSED(parameters(SameName{first, second}), "two parameters are called 'layer.weight'");
  Vector one({1}, {1});
  Vector two({1}, {2});
  adam.step(one, two, "w");
  EXPECT_REFUSED(adam.step(two, one, "w"), "two parameters are called 'w'");
  EXPECT_EQ(two(0), 2);
  adam.step(two, one, "b.bias");
  Linear<float> third(Tensor<float, 2>({1, 1}), one);
  EXPECT_REFUSED(adam.step(third, parameters(third), "b"), "two parameters are called 'b.bias'");
  Vector moved = std::move(one);
  adam.step(moved, two, "w");
}

TEST(AdamW, ResumesWithOrWithoutADotAfterThePrefix) {
  const Folder folder;
  const Parameters<float> up{{"weight", Parameter<float>(Tensor<float, 2>({1, 1}, {1}))}};
  const Parameters<float> down{{"weight", Parameter<float>(Tensor<float, 2>({1, 1}, {-1}))}};
  for (const std::string saved : {"head.weight", "headweight"}) {  // 0.2.0 wrote the second for the prefix "head".
    Tensor<float, 2> weight({1, 1});
    AdamW first;
    first.step(weight, up.at("weight").view<2>(), saved);
    SafetensorsWriter writer;
    add_optimiser(writer, first);
    writer.write(folder / "a.safetensors");
    for (const char* prefix : {"head", "head."}) {
      Linear<float> head(Tensor<float, 2>({1, 1}));
      load_adamw(Checkpoint(folder / "a.safetensors"), {.rate = 1}).step(head, down, prefix);
      EXPECT_TRUE(close(head.weight(), {0.01 / 0.19}, 1e-6)) << saved << ", " << prefix;  // Afresh it would be 1.
    }
  }
  AdamW adam = load_adamw(Checkpoint(folder / "a.safetensors"), {});
  Linear<float> head(Tensor<float, 2>({1, 1}));
  adam.step(head, up, "other");
  EXPECT_REFUSED(adam.step(head, up, "other"), "none of the loaded state has been used");
}

TEST(AdamW, RefusesAGradientThatIsNotFiniteOrWouldOverflow) {
  auto linear = Linear<float>::random(2, 2, 1);
  const auto before = parameters(linear);
  AdamW adam({.rate = 0.1});
  for (const float bad : {nan, -inf, 1e21F}) {
    auto gradients = before;
    gradients["bias"].values[1] = bad;
    if (!std::isfinite(bad)) clip_by_norm(1.0, gradients);
    EXPECT_REFUSED(adam.step(linear, gradients), "the gradient of 'bias' is not finite, or its squares overflow");
  }
  expect_same(parameters(linear), before);
}

TEST(AdamW, SmallStepsAddUp) {
  const Folder folder;
  const Parameters<float> one{{"weight", Parameter<float>(Tensor<float, 2>({1, 1}, {1}))}};
  Linear<Bfloat> narrow(one.at("weight").view<2>());
  AdamW adam;
  for (int step = 0; step < 500; ++step) {
    adam.step(narrow, one);
    if (step > 20) continue;  // No single step of these would survive rounding.
    SafetensorsWriter writer;
    add_optimiser(writer, adam);
    writer.write(folder / "a.safetensors");
    adam = load_adamw(Checkpoint(folder / "a.safetensors"), {});
  }
  EXPECT_TRUE(close(narrow.weight(), {101 * std::pow(1 - 1e-5, 500) - 100}, 0x1p-10));
  narrow.set_weight(full<float>({1, 1}, 4));
  adam.step(narrow, one);
  EXPECT_TRUE(equal(narrow.weight(), {4}));

  Vector weight({1}, {1});
  AdamW decaying({.rate = 1e-4, .weight_decay = 1e-4});
  for (int step = 0; step < 2000; ++step) decaying.step(weight, Vector({1}), "w");
  EXPECT_NEAR(1 - weight(0), 2e-5, 2 * 0x1p-21);  // The decay comes in units of 2^-21.
}

TEST(AdamW, KeepsIdleMomentsOutOfTheSubnormals) {
  const Folder folder;
  Vector weight({1});
  AdamW adam({.beta2 = 0.9});
  for (int step = 0; step < 900; ++step) adam.step(weight, full<float>({1}, step == 0 ? 1 : 0), "w");
  SafetensorsWriter writer;
  add_optimiser(writer, adam);
  writer.write(folder / "a.safetensors");
  for (const char* name : {"optimiser.w.exp_avg", "optimiser.w.exp_avg_sq"})
    EXPECT_NE(std::fpclassify(Checkpoint(folder / "a.safetensors").read<float, 1>(name)(0)), FP_SUBNORMAL);
  Tensor<float, 2> empty({0, 3});
  adam.step(empty, empty, "empty");
}

TEST(ClipByNorm, NeitherOverflowsNorUnderflows) {
  Tensor<double, 1> huge({2}, {3e160, 4e160});
  EXPECT_NEAR(clip_by_norm(1, huge) / 5e160, 1, 1e-15);
  EXPECT_TRUE(close(huge, {0.6, 0.8}, 1e-15));
  auto halves = full<Half>({1 << 20}, 60'000);
  clip_by_norm(1, halves);
  EXPECT_EQ(static_cast<float>(min(halves)), 1.0F / 1024);
  Vector floats({2}, {3e37F, 4e37F});
  clip_by_norm(1e-9, floats);
  EXPECT_TRUE(close(floats * 1e9, {0.6, 0.8}, 1e-6));
}

TEST(ClipByNorm, TakesTheGradientsOfABiasAndSinksToo) {
  LayerGradients<Vector> grads{Vector(), {}, {}, {}, full<float>({1, 1, 1, 1}, 3), full<float>({1}, 4)};
  EXPECT_EQ(clip_by_norm(1, grads), 5);
  EXPECT_TRUE(close({*grads.bias.data(), grads.sinks(0)}, {0.6, 0.8}, 1e-6));
}

static_assert(!std::is_constructible_v<Embedding<float>, Linear<float>&>,
              "A table would not follow the head that it copied.");

TEST(MaskedNan, ReachesNoGradient) {
  auto grad_out = randn<float>({5, 4}, 1);
  grad_out[4] = 0;
  const auto check = [&](const auto& layer, const auto&... options) {
    auto x = randn<float>({5, 4}, 2);
    const auto clean = backward(layer, grad_out, x, options...);
    x[4] = nan;
    const auto dirty = backward(layer, grad_out, x, options...);
    EXPECT_TRUE(close(dirty.x, clean.x, rounding<float>));
    for (const auto& [name, gradient] : clean.parameters)
      EXPECT_TRUE(close(dirty.parameters.at(name).values, gradient.values, rounding<float>)) << name;
  };
  auto layer = MultiHeadAttention<float>::random(4, {.heads = 2, .qk_norm = QkNorm::rms(1e-6)}, 1);
  layer.set_gate(Linear<float>::random(4, 4, 2));
  layer.set_sinks({1, 2});
  check(layer, AttentionOptions{.keep_keys = Eigen::RowVectorXi{{1, 1, 1, 1, 0}}});
  check(layer, AttentionOptions{.causal = true});
  check(TransformerLayer<float>::random({.width = 4, .hidden = 6, .gated = true}, {.attention = {.heads = 2}}, 1),
        AttentionOptions{.causal = true});
  for (const Index groups : {1, 2, 4}) check(Conv1d<float>::random(4, 4, 3, {.groups = groups, .causal = true}, 1));
}

}  // namespace
}  // namespace heed::test
