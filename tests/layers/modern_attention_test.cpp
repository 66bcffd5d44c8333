// What recent models add to MultiHeadAttention, against transformers.
#include "support/modern.hpp"

namespace heed::test {
namespace {

Rope rope_of(Index features, Index width) { return {features, Pairing::half_split, {.base = 100, .width = width}}; }

MultiHeadAttention<float> modern_layer(const std::string& name, LayerOptions options) {
  const std::map<std::string, Family> families{{"gated", Family::qwen3_next},
                                               {"sinks", Family::gpt_oss},
                                               {"neox", Family::gpt_neox},
                                               {"bigcode", Family::gpt_bigcode}};
  const std::string start = name.substr(0, name.find('_'));
  options.family = families.contains(start) ? families.at(start) : family_named(family_named(name) ? name : start);
  return load_multi_head_attention<float>(fixture("modern"), name, options);
}

LayerOptions gated_options() { return {.heads = 4, .rope = rope_of(8, 4), .qk_norm = QkNorm::rms_one_plus(1e-6)}; }
LayerOptions sink_options() { return {.heads = 4, .rope = rope_of(8, 8), .window = Window::last(128)}; }

TEST(ModernAttention, AGateAndLearnedSinksMatchTransformers) {
  expect_as_transformers(modern_layer("gated", gated_options()), "gated");
  expect_as_transformers(modern_layer("sinks", sink_options()), "sinks");
}

TEST(ModernAttention, AGateAndLearnedSinksHavePyTorchsGradients) {
  const auto x = modern("x");
  const auto gated = backward(modern_layer("gated", gated_options()), x, x, {.causal = true});
  EXPECT_TRUE(close(gated.x, modern("gated_dx"), 1e-5));
  const auto fused = fixture("modern").read<float, 2>("gated_d.q_proj.weight").reshape(4, 2, 8, 8);
  EXPECT_TRUE(close(gated.parameters.at("q_proj.weight").view<2>().reshape(4, 1, 8, 8), fused.slice(1, 0, 1), 1e-5));
  EXPECT_TRUE(close(gated.parameters.at("gate_proj.weight").view<2>().reshape(4, 1, 8, 8), fused.slice(1, 1, 2), 1e-5));
  EXPECT_TRUE(close(gated.parameters.at("out_proj.weight").view<2>(),
                    fixture("modern").read<float, 2>("gated_d.o_proj.weight"), 1e-5));

  const auto layer = modern_layer("sinks", sink_options());
  const auto sunk = backward(layer, x, forward(layer, x, {.causal = true}));
  EXPECT_TRUE(close(sunk.x, modern("sinks_dx"), 1e-5));
  EXPECT_TRUE(close(sunk.parameters.at("sinks").view<1>(), fixture("modern").read<float, 1>("sinks_d.sinks"), 1e-5));
}

TEST(ModernAttention, AGateReadsNoPaddingAndIsSavedWithTheSinks) {
  auto layer = modern_layer("gated", gated_options());
  layer.set_sinks({1, 2, 3, 4});
  auto x = modern("x");
  x[0].slice(0, 5, 37) = nan;
  const auto out = layer(x, {.query_lengths = {5, 37}});
  EXPECT_TRUE(equal(out[0], concat(layer(x[0].slice(0, 0, 5)), Tensor<float, 2>({32, 8}), 0)));

  const Folder folder;
  SafetensorsWriter writer;
  EXPECT_REFUSED(layer(x, {.sinks = {0, 0, 0, 0}}), "the layer has learned ones");
  add_parameters(writer, parameters(layer));
  writer.write(folder / "layer");
  EXPECT_TRUE(equal(load_multi_head_attention<float>(Checkpoint(folder / "layer"), "", gated_options())(x[1]), out[1]));

  auto plain = MultiHeadAttention<float>::random(8, {.heads = 2}, 1);
  EXPECT_REFUSED(plain.set_gate(Linear<float>::random(8, 2, 1)),
                 "the gate must go from the query's 8 inputs to the heads' 8");
  EXPECT_REFUSED(plain.set_sinks({1}), "sinks has 1 entries, but there are 2");
  EXPECT_REFUSED(plain.set_sinks({1, nan}), "sinks[1] must be finite");
  plain.set_sinks({1, 2});
  EXPECT_REFUSED(add_as_torch_attention(writer, plain), "a gate or sinks");
}

TEST(ModernAttention, NewSinksOrANewBiasTableMakeAForwardPassStale) {
  auto layer = MultiHeadAttention<float>::random(8, {.heads = 2, .t5_buckets = T5Buckets::encoder()}, 1);
  const auto x = modern("x");
  const auto before_sinks = forward(layer, x);
  layer.set_sinks({5, -3});
  EXPECT_REFUSED(backward(layer, x, before_sinks), "have changed since the forward pass");
  const auto before_table = forward(layer, x);
  layer.set_relative_bias(randn<float>({4, 2}, 1));
  EXPECT_REFUSED(backward(layer, x, before_table), "have changed since the forward pass");
}

TEST(ModernAttention, AWholeLayerOfVitMatchesTransformers) {
  const auto block = load_transformer_layer<float>(fixture("modern"), "vit.encoder.layer.0",
                                                   {.attention = {.heads = 2}, .family = Family::vit});
  EXPECT_TRUE(close(block(modern("x")), modern("vit_out"), 1e-5));
}

TEST(ModernAttention, FusedProjectionsMatchTransformers) {
  expect_as_transformers(modern_layer("neox", {.heads = 2, .rope = rope_of(4, 2)}), "neox");
  for (const char* name : {"falcon_7b", "falcon_40b", "falcon_rw"})
    expect_as_transformers(modern_layer(name, {.heads = 4, .rope = rope_of(2, 2)}), name);
  expect_as_transformers(modern_layer("bigcode", {.heads = 4}), "bigcode");
  expect_as_transformers(modern_layer("bigcode_heads", {.heads = 4, .kv_heads = 4}), "bigcode_heads");

  EXPECT_REFUSED(modern_layer("neox", {.heads = 2}), "give .rope");
  EXPECT_REFUSED(modern_layer("falcon_7b", {.heads = 2}), "has 12 rows, which are not 2 query heads of 4");
  EXPECT_REFUSED(modern_layer("qwen3_5", {.heads = 2}), "see load_gated_delta_net");
  EXPECT_REFUSED(modern_layer("deepseek_v2", {.heads = 2}), "use load_latent_attention");
}

TEST(ModernAttention, LongRopeMatchesTransformersOnBothSidesOfTheOriginalContext) {
  LongRopeScaling scaling{.short_factors = {1, 1.5}, .long_factors = {2, 7}, .context = 37};
  const auto rope = [&] { return Rope(4, Pairing::half_split, {.base = 100, .scaling = scaling}); };
  for (const auto& [name, original] : {std::pair("phi3_short", 64), std::pair("phi3_long", 16)}) {
    scaling.factor = 256.0 / original;
    scaling.original_context = original;
    expect_as_transformers(modern_layer(name, {.heads = 2, .rope = rope()}), name);
  }
  scaling.long_factors = {1};
  EXPECT_REFUSED(rope(), "long_factors has 1 entries, but there are 2 pairs");
  scaling.context = 0;
  EXPECT_REFUSED(rope(), "the longest sequence that it will serve");
}

TEST(ModernAttention, MultiAxisPositionsMatchTransformers) {
  const auto positions = fixture("modern").read<std::int64_t, 3>("positions");
  const auto options = [&](Index begin, Index end) {
    return AttentionOptions{.causal = true, .positions = Positions::per_axis(positions.slice(2, begin, end))};
  };
  const Rope rope = rope_of(8, 8).multi_axis({1, 2, 1});
  expect_as_transformers(modern_layer("qwen2_vl", {.heads = 1, .rope = rope}), "qwen2_vl", options);
  const Rope in_turn = rope_of(16, 16).multi_axis({4, 3, 1}, AxisOrder::in_turn);
  expect_as_transformers(modern_layer("qwen3_vl", {.heads = 1, .rope = in_turn, .qk_norm = QkNorm::rms(1e-6)}),
                         "qwen3_vl", options);

  const auto x = randn<float>({3, 8}, 1);
  const Tensor<Index, 2> text({3, 3}, {5, 6, 7, 5, 6, 7, 5, 6, 7});
  EXPECT_TRUE(equal(rope(x, Positions::per_axis(text)), rope_of(8, 8)(x, 5)));
  EXPECT_TRUE(equal(rope(x, 5), rope_of(8, 8)(x, 5)));
  const Tensor<Index, 2> image({3, 3}, {0, 0, 0, 1, 1, 2, 3, 4, 3});
  EXPECT_TRUE(close(backward(rope, rope(x, Positions::per_axis(image)), Positions::per_axis(image)), x, 1e-6));
  EXPECT_REFUSED(rope_of(8, 8)(x, Positions::per_axis(text)), "the Rope has 1 axis; see Rope::multi_axis");
  EXPECT_REFUSED(rope(x, Positions::per_axis(text.slice(1, 0, 2))), "[1, 3] for each axis, but are [3, 2]");
  EXPECT_REFUSED(rope.multi_axis({0, 4}, AxisOrder::in_turn), "axis 1 does not have 4 turns");
  EXPECT_REFUSED(rope.multi_axis({1, 2}), "the axes have 3 pairs, but the Rope turns 4");
}

}  // namespace
}  // namespace heed::test
