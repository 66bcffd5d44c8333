#include "support/layer_cases.hpp"

namespace heed::test {
namespace {

/// A copy of one fixture's layer under another prefix, to be damaged.
SafetensorsWriter copy_of(const std::string& from, const std::string& to, const std::string& without = "") {
  SafetensorsWriter writer;
  const Checkpoint& all = fixture("layers");
  for (const std::string& name : all.names()) {
    if (!name.starts_with(from) || name == from + without) continue;
    if (all.shape(name).size() == 1) writer.add(to + name.substr(from.size()), all.read<float, 1>(name));
    if (all.shape(name).size() == 2) writer.add(to + name.substr(from.size()), all.read<float, 2>(name));
  }
  return writer;
}

MultiHeadAttention<float> load_from(const SafetensorsWriter& writer, const std::string& prefix,
                                    const LayerOptions& options = {.heads = 2}) {
  const Folder folder;
  writer.write(folder / "model.safetensors");
  return load_multi_head_attention<float>(Checkpoint(folder.path()), prefix, options);
}

TEST(LoadLayer, Gpt2sMaskIsNoBiasAndItsPrefixIsOptional) {
  const LayerCase model{"gpt2", "", {}};
  for (const std::string stored : {"h.0.attn.", "transformer.h.0.attn."}) {
    for (const char* asked : {"h.0.attn", "transformer.h.0.attn."}) {
      const auto layer = load_from(copy_of("gpt2.h.0.attn.", stored).add(stored + "bias", zeros(4)), asked,
                                   {.heads = 2, .family = Family::gpt2});
      EXPECT_TRUE(close(layer(model.read("x"), {.causal = true}), model.read("out"), rounding<float>));
    }
  }
}

TEST(LoadLayer, NamesWhatIsMissingMisshapenOrUnused) {
  const std::string bert = "bert.encoder.layer.0.attention.";
  const LayerOptions two{.heads = 2, .family = Family::bert};
  EXPECT_REFUSED(load_from(copy_of(bert, "a."), "a"), "give .family");
  EXPECT_REFUSED(load_from(copy_of(bert, "a.", "self.key.bias"), "a", two),
                 "'a.self.key.bias' is missing; the nearest names are 'a.self.query.bias'");
  EXPECT_REFUSED(
      load_from(copy_of(bert, "a.", "self.key.weight").add("a.self.key.weight", Tensor<float, 2>({4, 8})), "a", two),
      "'a.self.key.weight' must be [8, any], but is [4, 8]");
  EXPECT_REFUSED(load_from(copy_of(bert, "a.").add("a.self.distance_embedding.weight", zeros(1)), "a", two),
                 "'a.self.distance_embedding.weight' lies under the prefix");
  EXPECT_REFUSED(load_from(copy_of(bert, "layer.0.attention."), "layers.0.attention", two),
                 "the nearest names are 'layer.0.attention.");
  EXPECT_REFUSED(load_from(copy_of(bert, "a."), "a", {.heads = 3, .family = Family::bert}),
                 "do not divide into 3 heads");
  EXPECT_REFUSED(load_from(copy_of("torch.attn.", "", "out_proj.bias"), ""), "'out_proj.bias' is missing");
}

TEST(LoadLayer, NeverGuessesWhatShapesCannotTell) {
  const auto load = [](const std::string& prefix, const LayerOptions& options) {
    return load_multi_head_attention<float>(fixture("layers"), prefix, options);
  };
  EXPECT_REFUSED(load("torch.attn", {}), "give {.heads = n}");
  EXPECT_REFUSED(load("torch_bias_kv.attn", {.heads = 2}), "add_bias_kv");
  EXPECT_REFUSED(load("llama_default.layers.0.self_attn", {.heads = 4, .family = Family::llama}), "give .rope");
  EXPECT_REFUSED(load("qwen3.layers.0.self_attn", {.heads = 4, .rope = Rope::none(8), .family = Family::llama}),
                 "needs .qk_norm");
  EXPECT_REFUSED(load("t5_encoder.encoder.block.1.layer.0.SelfAttention", {.heads = 2, .family = Family::t5}),
                 "give .t5_buckets");
  EXPECT_REFUSED(load_feed_forward<float>(fixture("layers"), "t5_encoder.encoder.block.1", {.family = Family::t5}),
                 "does not load a feed-forward layer; build one from load_linear's layers");
  EXPECT_REFUSED(load_linear<float>(fixture("layers"), "qwen3.layers.0.self_attn.q"),
                 "and so is 'qwen3.layers.0.self_attn.q.weight'");
}

TEST(LoadLayer, SkipsWhatOrdinaryCheckpointsStoreAndNeverUse) {
  const LayerCase t5{"t5_cross", "", {}};
  const std::string prefix = "decoder.block.0.layer.1.EncDecAttention.";
  const auto writer = copy_of("t5_cross." + prefix, prefix)
                          .add(prefix + "relative_attention_bias.weight", Random(1).normal<float, 2>({8, 2}));
  EXPECT_TRUE(close(
      load_from(writer, prefix, {.heads = 2, .family = Family::t5})(t5.read("x"), t5.read("memory"), t5.read("memory")),
      t5.read("out"), rounding<float>));
  EXPECT_REFUSED(load_from(writer, prefix, {.heads = 2, .t5_buckets = T5Buckets::decoder(), .family = Family::t5}),
                 "has no relative bias");

  const LayerCase llama{
      "llama_default", "", {.heads = 4, .rope = Rope(8, Pairing::half_split, {.base = 100}), .family = Family::llama}};
  const auto cached = copy_of("llama_default.layers.0.self_attn.", "").add("rotary_emb.cos_cached", zeros(4));
  EXPECT_TRUE(close(load_from(cached, "", llama.options)(llama.read("x"), {.causal = true}), llama.read("out"),
                    rounding<float>));

  const LayerCase vit{"vit_no_bias", "attention", {.heads = 2}};
  EXPECT_TRUE(close(vit.load()(vit.read("x")), vit.read("out"), rounding<float>));
}

TEST(LoadLayer, SkipsABufferOnlyInAFamilyThatStoresIt) {
  const LayerOptions options{.heads = 4, .rope = Rope::none(8), .family = Family::llama};
  EXPECT_REFUSED(load_from(copy_of("llama_default.layers.0.self_attn.", "a.").add("a.bias", zeros(4)), "a", options),
                 "'a.bias' lies under the prefix");
  EXPECT_REFUSED(load_from(copy_of("gpt_j.h.0.attn.", "a.").add("a.rotary_emb.inv_freq", zeros(4)), "a",
                           {.heads = 2, .rope = Rope::none(4)}),
                 "'a.rotary_emb.inv_freq' lies under the prefix");
}

TEST(LoadLayer, NeverTakesOneFamilyForAnother) {
  const auto check = [](const LayerCase& model, const char* advice) {
    EXPECT_REFUSED(load_multi_head_attention<float>(fixture("layers"), model.name + "." + model.path, {.heads = 2}),
                   advice);
    EXPECT_TRUE(close(model.load()(model.read("x")), model.read("out"), rounding<float>)) << model.name;
  };
  check({"gpt_neo", "h.0.attn.attention", {.heads = 2}}, "give .family = Family::gpt_neo");
  const Rope partial(4, Pairing::interleaved, {.width = 2});
  check({"gpt_j", "h.0.attn", {.heads = 2, .rope = partial, .family = Family::gptj}}, "is a layer of GPT-J");
  check({"roformer", "encoder.layer.0.attention", {.heads = 2}}, "give .family");
}

}  // namespace
}  // namespace heed::test
