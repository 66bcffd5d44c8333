// What heed saves comes back as the same function, with no option given.
#include <heed/models.hpp>

#include "support/modern.hpp"

namespace heed::test {
namespace {

class Saved : public Folder {
 public:
  Checkpoint of(const Module auto& module, const std::string& prefix = "") const {
    save(*this / "a.safetensors", module, prefix);
    return Checkpoint(path());
  }

  Checkpoint from(const SafetensorsWriter& writer) const {
    writer.write(*this / "a.safetensors");
    return Checkpoint(path());
  }
};

template <class T>
void expect_same_decoder(const std::string& name) {
  const auto model = load_decoder<T>(Checkpoint(source_path("tests/fixtures/families/" + name)), {.context = 11});
  const auto again = load_decoder<T>(Saved().of(model, "lm"), {.prefix = "lm"});
  const std::vector ids{3, 9, 2, 4, 4, 17, 5, 6, 7, 8, 1};
  EXPECT_TRUE(equal(again(ids), model(ids))) << name;
  EXPECT_EQ(again.body.max_tokens, model.body.max_tokens);
  EXPECT_EQ(again.head.has_value(), model.head.has_value());
}

TEST(SavedModels, GiveTheSameBits) {
  for (const std::string& name : detail::words_of(
           "llama mistral qwen2 qwen3 qwen3_5_text gemma gemma2 gemma3_text phi3 smollm3 granite gpt2 gpt_neox"))
    expect_same_decoder<float>(name);
  expect_same_decoder<Q4>("gemma2");
  for (const std::string name : {"bert", "roberta", "distilbert"}) {
    const auto model = load_encoder<float>(Checkpoint(source_path("tests/fixtures/families/" + name)));
    const Saved saved;
    EXPECT_TRUE(equal(load_encoder<float>(saved.of(model))({5, 2, 7}), model({5, 2, 7}))) << name;
    EXPECT_REFUSED(load_decoder<float>(saved.of(model)), "that is an encoder");
  }
}

template <class T>
void expect_same_weights() {
  // Among them are rows so small that their scales are subnormal halves.
  const Linear<T> linear(randn<float>({512, 1536}, 1) * exp(arange<float>(512).reshape(512, 1) / -50));
  const auto x = randn<float>({2, 1536}, 2);
  const auto again = load_linear<T>(Saved().of(linear), "");
  EXPECT_TRUE(equal(again.weight(), linear.weight()));
  EXPECT_TRUE(equal(again(x), linear(x)));
}

TEST(SavedModels, QuantisedWeightsAreNotRoundedAgain) {
  expect_same_weights<Q4>();
  expect_same_weights<Q8>();
  expect_same_weights<Q16>();
}

/// It has something other than the default for every setting.
TransformerLayer<float> unusual_layer() {
  const Rope rope(4, Pairing::interleaved, {.base = 30, .scaling = YarnScaling{.factor = 4, .original_context = 8}});
  auto layer = TransformerLayer<float>::random({.width = 8, .hidden = 4, .gated = true},
                                               {.attention = {.heads = 2,
                                                              .kv_heads = 1,
                                                              .scale = 3,
                                                              .rope = rope.multi_axis({1, 1}),
                                                              .qk_norm = QkNorm::rms_one_plus(0.25),
                                                              .window = Window::last(2).and_first(1),
                                                              .softcap = 2,
                                                              .t5_buckets = T5Buckets::decoder(9),
                                                              .causal = true},
                                                .activation = Activation::gelu,
                                                .norm_first = true,
                                                .epsilon = 0.5,
                                                .rms_norm = true,
                                                .dropout_everywhere = true,
                                                .parallel = true,
                                                .branch_scale = 0.75},
                                               1);
  layer.attention_output_norm() = LayerNorm<float>(8, 0.125);
  layer.feed_forward_output_norm() = RmsNorm<float>(8, 2);
  return layer;
}

void expect_unusual(const Checkpoint& file, const std::string& prefix) {
  const auto x = randn<float>({6, 8}, 1);
  const Tensor<Index, 2> places({2, 6}, {0, 1, 2, 3, 4, 5, 0, 0, 1, 1, 2, 2});
  const AttentionOptions call{.dropout = {0.25, 1}, .positions = Positions::per_axis(places)};
  EXPECT_TRUE(equal(load_transformer_layer<float>(file, prefix)(x, call), unusual_layer()(x, call)));
}

TEST(SavedLayers, KeepEverySettingHoweverTheyAreWritten) {
  const Saved saved;
  expect_unusual(saved.of(unusual_layer(), "a"), "a");

  // The settings follow their parameters into another map and under another prefix, and outlast the loss of one.
  Parameters<float> moved = parameters(Linear<float>::random(2, 2, 1), "head.");
  for (const auto& [name, parameter] : parameters(unusual_layer(), "a.")) moved["b" + name] = parameter;
  moved["ba.self_attn.q_proj.weight"] = Parameter<float>(unusual_layer().attention().query().weight());
  SafetensorsWriter writer;
  add_parameters(writer, moved);
  const Checkpoint file = saved.from(writer);
  expect_unusual(file, "ba");
  EXPECT_REFUSED(load_transformer_layer<float>(file, "ba", {.attention = {.heads = 4}}), "has heads 2 by its file");
  EXPECT_REFUSED(load_transformer_layer<float>(file, "ba", {.norm_first = false}), "leave out .norm_first");
  EXPECT_REFUSED(load_feed_forward<float>(file, "ba", Activation::relu), "leave out .activation");
  EXPECT_REFUSED(load_layer_norm<float>(file, "ba.norm1"), "use load_rms_norm");
  EXPECT_REFUSED(load_rms_norm<float>(file, "ba.norm1", 1e-6), "leave out .epsilon");
}

TEST(SavedLayers, UnderPyTorchsNamesKeepTheirSettings) {
  const auto layer = TransformerLayer<float>::random(
      {.width = 8, .hidden = 4, .cross_attention = true},
      {.attention = {.heads = 4, .causal = true}, .activation = Activation::silu, .norm_first = true, .epsilon = 0.5},
      1);
  SafetensorsWriter writer;
  add_as_torch_layer(writer, layer, "a");
  const auto x = randn<float>({3, 8}, 1);
  EXPECT_TRUE(equal(load_transformer_layer<float>(Saved().from(writer), "a")(x, x), layer(x, x)));
  auto scaled =
      TransformerLayer<float>::random({.width = 2, .hidden = 2}, {.attention = {.heads = 1}, .branch_scale = 2}, 1);
  EXPECT_REFUSED(add_as_torch_layer(writer, scaled, "b"), "scaled branches");
}

TEST(SavedLayers, OfTheOtherKindsKeepTheirSettings) {
  const Saved saved;
  const auto x = modern("x");
  const Conv1d<float> convolution(randn<float>({4, 4, 3}, 1), {.stride = 2, .groups = 2, .causal = true});
  EXPECT_TRUE(equal(load_conv1d<float>(saved.of(convolution), "")(x), convolution(x)));
  EXPECT_REFUSED(load_conv1d<float>(saved.of(convolution), "", {.stride = 3}), "has stride 2");
  EXPECT_TRUE(equal(load_latent_attention<float>(saved.of(deepseek_v2()), "")(x), deepseek_v2()(x)));
  const auto delta = load_gated_delta_net<float>(fixture("modern"), "qwen3_5", {.key_heads = 2}, 0.5);
  EXPECT_TRUE(equal(load_gated_delta_net<float>(saved.of(delta), "")(x), delta(x)));
}

TEST(SavedLayers, BesideAModelAreNotTakenForPartOfIt) {
  const Folder folder;
  copy(source_path("tests/fixtures/families/llama"), folder.path());
  const auto layer = MultiHeadAttention<float>::random(4, {.heads = 2}, 1);
  SafetensorsWriter without_settings;
  for (const auto& [name, parameter] : parameters(layer)) {
    parameter.shape.size() == 1 ? without_settings.add(name, parameter.view<1>())
                                : without_settings.add(name, parameter.view<2>());
  }
  without_settings.write(folder / "mine.safetensors");
  const auto x = randn<float>({3, 4}, 1);
  EXPECT_TRUE(
      equal(load_multi_head_attention<float>(Checkpoint(folder / "mine.safetensors"), "", {.heads = 2})(x), layer(x)));
}

// `save(path, unusual_layer())` wrote this file, which must never change.
TEST(SavedLayers, OfVersion1StillLoadAndOfALaterOneAreRefused) {
  const auto frozen = source_path("tests/releases/settings_1.safetensors");
  expect_unusual(Checkpoint(frozen), "");
  const auto edited = [&](const std::string& from, const std::string& to) {
    std::string bytes = contents(frozen);
    const Folder folder;
    return load_transformer_layer<float>(Checkpoint(folder.write("a", bytes.replace(bytes.find(from), to.size(), to))),
                                         "");
  };
  EXPECT_REFUSED(edited(R"(version":"1)", R"(version":"2)"), "are of version '2'");
  EXPECT_REFUSED(edited(R"(heads":"2)", R"(heads":"x)"), "'self_attn.heads' has invalid JSON");
  EXPECT_REFUSED(edited(R"(\"gelu)", R"(\"tanh)"), "is 'tanh', but only these");
}

}  // namespace
}  // namespace heed::test
