#include "support/support.hpp"

namespace heed::test {
namespace {

using Row = Tensor<float, 1>;

TEST(CrossEntropy, IgnoredTargetsCountForNothing) {
  Tensor<float, 2> logits({2, 2}, {0, std::log(3.0F), 5, -5});
  const auto one = cross_entropy(logits, std::vector{1, -100});
  EXPECT_NEAR(one.loss, std::log(4.0 / 3), rounding<float>);
  EXPECT_TRUE(close(one.gradient, {0.25, -0.25, 0.0, 0.0}, rounding<float>));
  logits(1, 0) = nan;
  const auto none = cross_entropy(logits, std::vector{0, 0}, {.ignore = 0, .label_smoothing = 0.1});
  EXPECT_EQ(none.loss, 0);
  EXPECT_TRUE(equal(none.gradient, {0, 0, 0, 0}));
  EXPECT_REFUSED(cross_entropy(logits, std::vector{0, 2}), "target 1 is 2, but there are 2 classes");
  EXPECT_REFUSED(cross_entropy(logits, std::vector{0}), "the logits are [2, 2], but the targets are");
  EXPECT_EQ(cross_entropy(Tensor<float, 2>({1, 3}, {0, -1000, -inf}), std::vector{1}).loss, 1000);
}

TEST(CrossEntropy, SmoothsLabelsAsPyTorchDoes) {
  const Checkpoint& file = fixture("blocks");
  const auto found =
      cross_entropy(file.read<float, 3>("x"), file.read<std::int64_t, 2>("targets"), {.label_smoothing = 0.2});
  EXPECT_TRUE(close({found.loss}, file.read<float, 1>("loss"), rounding<float>));
  EXPECT_TRUE(close(found.gradient, file.read<float, 3>("loss_gradient"), rounding<float>));
}

TEST(Dropout, SelectsByIndexAndNeverMultipliesByZero) {
  const Row dropped = dropout(full<float>({10'000}, inf), {.rate = 0.5, .seed = 1});
  EXPECT_EQ(sum(dropped == 0) + sum(dropped == inf), 10'000);
  const auto x = full<float>({300, 100}, 3);
  const auto out = dropout(x, {.rate = 0.25, .seed = 1});
  EXPECT_NEAR(static_cast<double>(sum(out == 4)), 22'500, 4 * 75);  // four standard deviations
  EXPECT_EQ(sum(out == 4) + sum(out == 0), 30'000);
  EXPECT_FALSE(equal(dropout(x, {.rate = 0.25, .seed = 2}), out));
  auto columns = full<float>({100, 300}, 3);
  Context context(3);
  dropout_into(columns.transpose(0, 1), columns.transpose(0, 1), {.rate = 0.25, .seed = 1}, context);
  EXPECT_TRUE(equal(columns.transpose(0, 1), out));
  EXPECT_REFUSED(dropout(x, {.rate = 1.5, .seed = 1}), "from 0 to 1");
}

TEST(AdamW, DecaysBeforeTheStep) {
  Row weight({1}, {1});
  AdamW({.rate = 0.1, .weight_decay = 0.5}).step(weight, Row({1}, {1}), "w");
  EXPECT_NEAR(weight(0), 0.85, rounding<float>);
}

TEST(AdamW, UpdatesPackedWeightsAndRefusesBeforeItChangesAny) {
  auto linear = Linear<float>::random(400, 37, 1);
  const auto before = linear.weight();
  const auto bias = linear.bias();
  const auto gradient = randn<float>({37, 400}, 2);
  AdamW optimiser({.rate = 0.5, .epsilon = 1e-30, .weight_decay = 1, .decays_vectors = false});
  Parameters<float> gradients{{"weight", Parameter<float>(gradient)}, {"bias", Parameter<float>(Row({36}))}};
  EXPECT_REFUSED(optimiser.step(linear, gradients, "a."), "'a.bias' is [37], but its gradient is [36]");
  gradients["bias"] = gradients["gain"] = Parameter<float>(Row({37}));
  EXPECT_REFUSED(optimiser.step(linear, gradients, "a."), "'gain', but the layer has no such");
  gradients.erase("gain");
  Context context(3);
  optimiser.step(linear, gradients, "a.", context);  // A first step moves each weight by the rate.
  EXPECT_TRUE(close(linear.weight(), before / 2 - where(gradient > 0, 0.5F, -0.5F), rounding<float>));
  EXPECT_TRUE(equal(linear.bias(), bias));
}

TEST(AdamW, ReachesEveryWeightOfAnyWidthAndLayout) {
  const auto check = [](auto layer) {
    const auto before = parameters(layer);
    auto gradients = before;
    for (auto& [name, gradient] : gradients) gradient.values = gradient.values.sign();
    AdamW({.rate = 0.5, .epsilon = 1e-30, .weight_decay = 1}).step(layer, gradients);
    for (const auto& [name, after] : parameters(layer))
      EXPECT_TRUE(close(after.values, before.at(name).values / 2 - gradients.at(name).values / 2, rounding<float>));
  };
  for (const Index width : {1, 17, 512, 4100}) check(Linear<float>::random(width, 21, 1));
  check(Conv1d<float>::random(38, 38, 3, {.groups = 2}, 1));
  check(Linear<double>::random(530, 11, 1));
}

TEST(AdamW, APrefixMayPassToACopyButTwoLayersCannotShareIt) {
  auto first = Linear<float>::random(3, 2, 1);
  const Parameters<float> gradients = parameters(first);
  AdamW optimiser;
  optimiser.step(first, gradients, "a.");
  const auto best = first;
  for (int step = 0; step < 30; ++step) {  // Sooner or later a copy lies where the first layer did.
    first = best;
    optimiser.step(first, gradients, "a.");
  }
  auto second = first;
  EXPECT_REFUSED(optimiser.step(second, gradients, "a."), "give each layer a prefix of its own");
}

TEST(ClipByNorm, ScalesAllAlike) {
  Row own({9}, {3, 0, 0, 0, 0, 0, 0, 0, 4});
  std::vector<Parameters<float>> layers{{{"weight", Parameter<float>(Row({1}, {12}))}}};
  EXPECT_EQ(clip_by_norm(20, own, layers), 13);
  EXPECT_EQ(clip_by_norm(6.5, own, layers), 13);
  EXPECT_TRUE(close({own(8), layers[0]["weight"].values(0)}, {2, 6}, rounding<float>));
  own(1) = inf;
  EXPECT_EQ(clip_by_norm(1, own), inf);
  EXPECT_NEAR(own(8), 2, rounding<float>);
}

/// That of fifty_steps in tests/fixtures/make_blocks.py.
struct LanguageModel {
  explicit LanguageModel(const Checkpoint& file)
      : tokens(load_embedding<float>(file, "model.tokens")), head(load_linear<float>(file, "model.head")) {
    for (const char* name : {"model.layers.0", "model.layers.1"})
      layers.push_back(
          load_transformer_layer<float>(file, name, {.attention = {.heads = 2}, .activation = Activation::gelu}));
  }

  double step(AdamW& optimiser) {
    const auto ids = fixture("blocks").read<std::int64_t, 2>("ids");
    const auto first = forward(layers[0], tokens(ids.slice(1, 0, 5)), {.causal = true});
    const auto second = forward(layers[1], first.output, {.causal = true});
    const auto loss = cross_entropy(head(second.output), ids.slice(1, 1, 6));
    auto of_head = backward(head, loss.gradient, second.output);
    auto of_second = backward(layers[1], of_head.x, second);
    auto of_first = backward(layers[0], of_second.x, first);
    auto of_tokens = backward(tokens, of_first.x, ids.slice(1, 0, 5));
    clip_by_norm(0.7, of_head, of_second, of_first, of_tokens);
    optimiser.step(head, of_head.parameters, "head.");
    optimiser.step(layers[1], of_second.parameters, "layers.1.");
    optimiser.step(layers[0], of_first.parameters, "layers.0.");
    optimiser.step(tokens, of_tokens.parameters, "tokens.");
    return loss.loss;
  }

  Embedding<float> tokens;
  Linear<float> head;
  std::vector<TransformerLayer<float>> layers;
};

TEST(AdamW, FollowsPyTorchForFiftyStepsAndResumesWithTheSameBits) {
  const auto expected = fixture("blocks").read<float, 1>("losses");
  const AdamWOptions options{.rate = 3e-3, .weight_decay = 0.1};
  LanguageModel model(fixture("blocks"));
  AdamW optimiser(options);
  for (Index i = 0; i < 50; ++i) ASSERT_NEAR(model.step(optimiser), expected(i), 1e-4) << "at step " << i;

  const Folder folder;
  SafetensorsWriter writer;
  add_parameters(writer, parameters(model.tokens, "model.tokens."));
  add_parameters(writer, parameters(model.head, "model.head."));
  add_as_torch_layer(writer, model.layers[0], "model.layers.0");
  add_parameters(writer, parameters(model.layers[1], "model.layers.1."));
  add_optimiser(writer, optimiser);
  add_optimiser(writer, AdamW(), "unused");
  writer.write(folder / "a.safetensors");
  const Checkpoint saved(folder / "a.safetensors");
  EXPECT_TRUE(equal(saved.read<std::int64_t, 1>("optimiser.head.bias.step"), {50}));
  EXPECT_NO_THROW((void)load_adamw(saved, options, "unused"));
  LanguageModel resumed(saved);
  AdamW loaded = load_adamw(saved, options);
  for (int i = 0; i < 3; ++i) EXPECT_EQ(resumed.step(loaded), model.step(optimiser));
  EXPECT_TRUE(equal(resumed.head.weight(), model.head.weight()));
  EXPECT_REFUSED(load_adamw(saved, options, "model"), "is not the prefix of an optimiser's state");
}

}  // namespace
}  // namespace heed::test
