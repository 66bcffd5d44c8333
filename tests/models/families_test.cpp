// Tiny models of each family against transformers, from tests/fixtures/make_families.py.
#include <heed/models.hpp>

#include "support/support.hpp"

namespace heed::test {
namespace {

using detail::Json;

std::filesystem::path family_folder(const std::string& name) { return source_path("tests/fixtures/families/" + name); }
Checkpoint family(const std::string& name) { return Checkpoint(family_folder(name)); }
Tensor<float, 3> from_transformers(const std::string& name) {
  return fixture("families/expected").read<float, 3>(name);
}
Tensor<int, 2> family_ids() { return fixture("families/expected").read<int, 2>("ids"); }

/// A copy of a family's folder, with a merge patch on its config.json, or for null without one.
class Edited : public Folder {
 public:
  Edited(const std::string& name, const std::string& patch) {
    copy(family_folder(name) / "model.safetensors", path());
    Json config = Json::parse(contents(family_folder(name) / "config.json"));
    config.merge_patch(Json::parse(patch));
    if (!config.is_null()) write("config.json", config.dump());
  }

  Checkpoint open() const { return Checkpoint(path()); }
};

constexpr double as_in_float = 2e-5;  // Two layers, and PyTorch's own rounding.
constexpr const char* decoders =
    "llama mistral qwen2 qwen3 qwen3_5_text gemma gemma2 gemma3_text phi3 smollm3 granite gpt2 gpt_neox";

TEST(Families, DecodersMatchAtOnceThroughACacheAndPacked) {
  const auto ids = family_ids();
  for (const std::string& name : detail::words_of(decoders)) {
    SCOPED_TRACE(name);
    const auto model = load_decoder<float>(family(name), {.context = 11});
    const auto expected = from_transformers(name);
    EXPECT_TRUE(close(model(ids), expected, as_in_float));
    EXPECT_TRUE(close(model(ids.reshape(22), {.query_lengths = Lengths::packed({0, 11, 22})}), expected.reshape(22, -1),
                      as_in_float));

    // The second sequence lags behind the first.
    auto cache = model.make_cache({.batch = 2, .capacity = 11});
    const auto first = model(ids.slice(1, 0, 4), cache, {.query_lengths = {4, 2}});
    EXPECT_TRUE(close(first[0], expected[0].slice(0, 0, 4), as_in_float));
    Context context(2);
    for (Index i = 4; i < 11; ++i) {
      const auto logits = model(Tensor<int, 2>({2, 1}, {ids(0, i), ids(1, i - 2)}), cache, context);
      EXPECT_TRUE(close(logits[0][0], expected[0][i], as_in_float));
      EXPECT_TRUE(close(logits[1][0], expected[1][i - 2], as_in_float));
    }
    EXPECT_EQ(cache.length(1), 9);
  }
}

TEST(Families, EncodersMatch) {
  const auto ids = family_ids();
  for (const char* name : {"bert", "roberta", "distilbert"})
    EXPECT_TRUE(close(load_encoder<float>(family(name))(ids), from_transformers(name), as_in_float)) << name;
  const auto bert = load_encoder<float>(family("bert"));
  Tensor<int, 2> segments = ids;
  for (int& id : segments) id %= 2;
  EXPECT_TRUE(close(bert(ids, segments), from_transformers("bert.pair"), as_in_float));
  Context context;
  const std::vector first(ids.data(), ids.data() + 11);
  EXPECT_TRUE(
      equal(bert(first, std::vector(segments.data(), segments.data() + 11), context), bert(ids[0], segments[0])));
  EXPECT_REFUSED(load_encoder<float>(family("distilbert"))(ids, segments), "segments need a model that has a table");
  EXPECT_REFUSED(load_encoder<float>(family("roberta"))(std::vector(30, 5)), "more tokens than the 29");
  EXPECT_REFUSED(load_encoder<float>(family("llama")), "is 'llama', but that is a decoder");
  EXPECT_REFUSED(load_decoder<float>(family("bert")), "is 'bert', but that is an encoder");
  EXPECT_REFUSED(load_decoder<float>(family("gptj")), "heed loads only the layers of that family");
}

TEST(Families, TheLayersOfTheOthersMatchWithNoOptionGiven) {
  const auto expect = [](const std::string& name, const auto& layer) {
    EXPECT_TRUE(close(layer(from_transformers(name + ".x")), from_transformers(name), as_in_float)) << name;
  };
  for (const auto& [name, prefix] : std::map<std::string, std::string>{{"qwen2_vl_text", "layers.1.self_attn"},
                                                                       {"qwen3_vl_text", "layers.1.self_attn"},
                                                                       {"qwen3_next", "layers.1.self_attn"},
                                                                       {"gpt_oss", "layers.0.self_attn"},
                                                                       {"gpt_bigcode", "h.1.attn"},
                                                                       {"gpt_neo", "h.1.attn.attention"},
                                                                       {"gptj", "h.1.attn"},
                                                                       {"falcon", "h.1.self_attention"},
                                                                       {"t5", "decoder.block.1.layer.0.SelfAttention"}})
    expect(name, load_multi_head_attention<float>(family(name), prefix));
  for (const char* name : {"deepseek_v2", "deepseek_v3"})
    expect(name, load_latent_attention<float>(family(name), "layers.1.self_attn"));
  for (const auto& [name, prefix] : std::map<std::string, std::string>{{"roformer", "encoder.layer.1"},
                                                                       {"bart", "encoder.layers.1"},
                                                                       {"marian", "encoder.layers.1"},
                                                                       {"opt", "decoder.layers.1"}})
    expect(name, load_transformer_layer<float>(family(name), prefix));
  expect("gemma2.norm", load_rms_norm<float>(family("gemma2"), "model.norm"));
  expect("gemma2.mlp", load_feed_forward<float>(family("gemma2"), "model.layers.0.mlp"));
  EXPECT_EQ(load_feed_forward<float>(family("opt"), "decoder.layers.1").activation(), Activation::relu);
  const auto stored = family("gpt2").read<float, 2>("transformer.h.0.attn.c_proj.weight");
  EXPECT_TRUE(equal(load_linear<float>(family("gpt2"), "h.0.attn.c_proj").weight(), stored.transpose(0, 1)));
}

TEST(Families, HaveTransformersGradients) {
  const auto ids = family_ids();
  for (const std::string name : {"gemma2", "gpt_neox", "granite"}) {
    const auto model = load_decoder<float>(family(name));
    const auto found = value_and_grad(
        model, [&](const auto& in) { return cross_entropy(model(in), ids); }, ids);
    EXPECT_TRUE(close(found.gradients.parameters.at("tokens.weight").view<2>(),
                      fixture("families/expected").read<float, 2>(name + ".gradient"), as_in_float))
        << name;
  }
}

TEST(Families, FollowSettingsThatChangeTheBlock) {
  const Edited both_ways("llama", R"({"is_causal": false})");
  const auto layer = load_transformer_layer<float>(both_ways.open(), "model.layers.0");
  const auto x = from_transformers("not_causal.x");
  EXPECT_TRUE(close(layer(x), from_transformers("not_causal"), as_in_float));
  EXPECT_REFUSED(layer(x, {.causal = true}), "the layer's model is not");
  EXPECT_REFUSED(load_decoder<float>(both_ways.open()), "is_causal in");
  EXPECT_TRUE(close(load_decoder<float>(Edited("gpt_neox", R"({"use_parallel_residual": false})").open())(family_ids()),
                    from_transformers("gpt_neox.in_turn"), as_in_float));

  const auto ids = family_ids();
  const auto phi3 = load_decoder<float>(family("phi3"));
  EXPECT_TRUE(close(phi3(ids.slice(1, 0, 8)), from_transformers("phi3.short"), as_in_float));
  EXPECT_EQ(phi3.body.max_tokens, 8);
  EXPECT_REFUSED(phi3(family_ids()), "needs LongRoPE's long factors");
}

TEST(Families, ReadTheKeysOfOlderConfigs) {
  for (const auto& [name, patch] : std::map<std::string, std::string>{
           {"mistral",
            R"({"rope_parameters": null, "rope_theta": 50, "rope_scaling": {"type": "linear", "factor": 2}})"},
           {"qwen2", R"({"layer_types": null})"},
           {"qwen3_5_text", R"({"layer_types": null, "full_attention_interval": 2})"},
           {"gemma2", R"({"layer_types": null})"},
           {"gemma3_text",
            R"({"layer_types": null, "sliding_window_pattern": 2, "rope_parameters": null, "rope_theta": 200,
              "rope_local_base_freq": 50, "rope_scaling": {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 8}})"},
           {"smollm3", R"({"layer_types": null, "no_rope_layers": null})"},
           {"gpt_neox", R"({"rope_parameters": null, "rotary_emb_base": 50, "rotary_pct": 0.5})"}})
    EXPECT_TRUE(
        close(load_decoder<float>(Edited(name, patch).open())(family_ids()), from_transformers(name), as_in_float))
        << name;
}

TEST(Families, RefuseAnOptionThatTheFileContradicts) {
  const auto load = [](const char* name, const TransformerOptions& options) {
    return load_transformer_layer<float>(family(name), "model.layers.0", options);
  };
  EXPECT_REFUSED(load("llama", {.attention = {.heads = 1}}),
                 "has heads 2 by its file, but the options give 1; leave out .heads");
  EXPECT_REFUSED(load("qwen3", {.attention = {.rope = Rope(8, Pairing::half_split)}}), "leave out .rope");
  EXPECT_REFUSED(load("qwen3", {.attention = {.rope = Rope(8, Pairing::interleaved, {.base = 50})}}), "rope.pairing");
  EXPECT_REFUSED(load("qwen3", {.attention = {.rope = Rope::none(8)}}), "leave out .rope");
  EXPECT_REFUSED(load("mistral", {.attention = {.window = Window::last(9)}}), "leave out .window");
  EXPECT_REFUSED(load_transformer_layer<float>(Edited("mistral", R"({"sliding_window": 4000000})").open(),
                                               "model.layers.0", {.attention = {.window = Window::last(4000001)}}),
                 "leave out .window");
  EXPECT_REFUSED(load("llama", {.activation = Activation::silu}), "has activation \"relu\"");
  EXPECT_REFUSED(load("llama", {.epsilon = 1e-6}), "leave out .epsilon");
  EXPECT_REFUSED(load("llama", {.family = Family::gemma}), "is 'llama', but .family is gemma");
  EXPECT_NO_THROW(
      load("qwen3",
           {.attention = {.heads = 2, .rope = Rope(8, Pairing::half_split, {.base = 50}), .qk_norm = QkNorm::rms(0.05)},
            .epsilon = 0.05}));
  EXPECT_REFUSED(load_layer_norm<float>(family("gemma"), "model.norm"), "use load_rms_norm");
  EXPECT_REFUSED(load("qwen3_5_text", {}), "AnyAttention");
  EXPECT_REFUSED(load_rms_norm<float>(family("qwen3_5_text"), "model.layers.0.linear_attn.norm"), "has a gate too");
}

TEST(Families, RefuseAModelTypeThatIsNotKnownUnlessAFamilyIsStated) {
  for (const std::string type : {"cohere", "glm4", "stablelm", "olmo", "llama4_text", "longcat_flash", "bitnet"}) {
    const Edited other("llama", R"({"model_type": ")" + type + "\"}");
    const std::string words = "is '" + type + "', but heed does not know";
    EXPECT_REFUSED(
        load_multi_head_attention<float>(other.open(), "model.layers.0.self_attn", {.heads = 2, .rope = Rope::none(8)}),
        words);
    EXPECT_REFUSED(load_feed_forward<float>(other.open(), "model.layers.0.mlp"), words);
    EXPECT_REFUSED(load_rms_norm<float>(other.open(), "model.norm", 1e-6), words);
    EXPECT_REFUSED(load_decoder<float>(other.open()), words);
  }
  const Edited renamed("llama", R"({"model_type": "my_llama"})");
  EXPECT_TRUE(close(load_decoder<float>(renamed.open(), {.family = Family::llama})(family_ids()),
                    from_transformers("llama"), as_in_float));
  EXPECT_REFUSED(
      load_decoder<float>(Edited("gemma2", R"({"model_type": "x", "sliding_window": null, "layer_types": null,
      "attn_logit_softcapping": null})")
                              .open(),
                          {.family = Family::gemma}),
      "has no use for it");
}

TEST(Families, RefuseByNameWhatTheyCannotFollow) {
  for (const auto& [name, patch, words] : std::vector<std::array<std::string, 3>>{
           {"llama", R"({"rope_parameters": {"rope_type": "dynamic"}})", "rope_type in"},
           {"llama", R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor in"},
           {"llama", R"({"hidden_act": "relu2"})", "hidden_act in"},
           {"llama", R"({"mlp_bias": false})", "which transformers would then drop"},
           {"llama", R"({"num_key_value_heads": 2})", "num_key_value_heads in"},
           {"llama", R"({"num_attention_heads": 4})", "head_dim in"},
           {"llama", R"({"num_hidden_layers": 3})", "'model.layers.2.' is not the prefix"},
           {"qwen2", R"({"use_sliding_window": false})", "layer_types[1] in"},
           {"gemma2", R"({"use_bidirectional_attention": true})", "use_bidirectional_attention in"},
           {"gemma2", R"({"layer_types": ["full_attention"]})", "has no entry for layer 1"},
           {"gemma3_text", R"({"layer_types": null, "sliding_window_pattern": 0})", "must be at least 1"},
           {"gemma2", R"({"final_logit_softcapping": 1e308})", "must be positive"},
           {"granite", R"({"logits_scaling": 0})", "must be positive"}}) {
    const Edited edited(name, patch);
    EXPECT_REFUSED(load_decoder<float>(edited.open()), words) << patch;
  }
  EXPECT_REFUSED(load_multi_head_attention<float>(Edited("falcon", R"({"alibi": true})").open(), "h.1.self_attention"),
                 "alibi_slopes");
  const Edited adapted("llama", "{}");
  adapted.write("adapter_config.json", "{}");
  EXPECT_REFUSED(load_decoder<float>(adapted.open()), "adds an adapter");
}

TEST(Families, ABareFileNeedsItsFamilyAndWhatThatCannotTell) {
  const Edited bare("gemma2", "null");
  const auto load = [&](const LayerOptions& options) {
    return load_transformer_layer<float>(bare.open(), "model.layers.0",
                                         {.attention = options, .epsilon = 0.05, .family = Family::gemma2});
  };
  const Rope rope(8, Pairing::half_split, {.base = 50});
  const double scale = 1 / std::sqrt(3.0);
  EXPECT_REFUSED(
      load_transformer_layer<float>(bare.open(), "model.layers.0", {.attention = {.heads = 2, .rope = rope}}),
      "give .family");
  EXPECT_REFUSED(load_rms_norm<float>(bare.open(), "model.norm", 0.05), "give .family");
  EXPECT_REFUSED(load_decoder<float>(bare.open(), {.family = Family::gemma2}), "put the model's config.json beside it");
  EXPECT_REFUSED(load({}), "give {.heads = n}");
  EXPECT_REFUSED(load({.heads = 2}), "give .scale");
  EXPECT_REFUSED(load({.heads = 2, .scale = scale}), "give .window");
  EXPECT_REFUSED(load({.heads = 2, .scale = scale, .window = Window::last(3)}), "give .rope");
  const auto x = from_transformers("gemma2.norm.x");
  EXPECT_TRUE(equal(load({.heads = 2, .scale = scale, .rope = rope, .window = Window::last(3), .softcap = 2})(x),
                    load_transformer_layer<float>(family("gemma2"), "model.layers.0")(x)));
  EXPECT_TRUE(close(load_rms_norm<float>(bare.open(), "model.norm", {0.05, Family::gemma2})(x),
                    from_transformers("gemma2.norm"), as_in_float));
}

TEST(Families, ATextModelLoadsFromInsideOneThatHasImages) {
  const Checkpoint text = family("qwen3_5_text");
  const Folder folder;
  SafetensorsWriter writer;
  for (const std::string& name : text.names()) {
    const std::string own = name.starts_with("model.") ? "model.language_model." + name.substr(6) : name;
    const std::size_t rank = text.shape(name).size();
    rank == 1   ? writer.add(own, text.read<float, 1>(name))
    : rank == 2 ? writer.add(own, text.read<float, 2>(name))
                : writer.add(own, text.read<float, 3>(name));
  }
  writer.add("model.visual.norm.weight", Tensor<float, 1>({2})).write(folder / "model.safetensors");
  folder.write("config.json", R"({"model_type": "qwen3_5", "text_config": )" +
                                  contents(family_folder("qwen3_5_text") / "config.json") + "}");
  EXPECT_TRUE(close(load_decoder<float>(Checkpoint(folder.path()))(family_ids()), from_transformers("qwen3_5_text"),
                    as_in_float));
  EXPECT_REFUSED(load_rms_norm<float>(Checkpoint(folder.path()), "model.visual.norm"),
                 "is not part of the model's text");
}

TEST(Families, ProjectionsAndConvolutionsLoadFromAnyModel) {
  const auto stored = family("gpt2").read<float, 2>("transformer.h.0.attn.c_proj.weight");
  EXPECT_TRUE(
      equal(load_linear<float>(Edited("gpt2", "null").open(), "h.0.attn.c_proj").weight(), stored.transpose(0, 1)));
  const Edited other("gpt_bigcode", R"({"model_type": "starcoder2"})");
  EXPECT_TRUE(equal(load_linear<float>(other.open(), "h.1.attn.c_proj").weight(),
                    other.open().read<float, 2>("h.1.attn.c_proj.weight")));
  const Edited sound("qwen3_5_text", R"({"model_type": "wav2vec2"})");
  EXPECT_EQ(load_conv1d<float>(sound.open(), "model.layers.0.linear_attn.conv1d", {}).options().stride, 1);
  EXPECT_REFUSED(load_conv1d<float>(sound.open(), "model.layers.0.linear_attn.conv1d"), "so give them");
}

TEST(Families, RefuseCallsThatWouldComputeAnotherModel) {
  const auto gpt2 = load_decoder<float>(family("gpt2"));
  EXPECT_REFUSED(gpt2({2, 5, 6}, {.keep_keys = Tensor<int, 2>({1, 3}, {0, 1, 1})}), "pad on the right");
  const auto padded = gpt2({5, 6, 2}, {.keep_keys = Tensor<int, 2>({1, 3}, {1, 1, 0})});
  EXPECT_TRUE(close(padded.slice(0, 0, 2), gpt2({5, 6}), rounding<float>));
  EXPECT_REFUSED(load_decoder<float>(family("gemma2")).make_cache({.window = Window::last(3)}), "they cannot roll");
  const auto mistral = load_decoder<float>(family("mistral"));
  auto rolling = mistral.make_cache({.batch = 2, .window = Window::last(3)});
  EXPECT_TRUE(close(mistral(family_ids(), rolling), from_transformers("mistral"), as_in_float));
}

TEST(Families, AFailedCallLeavesTheCacheAsItWas) {
  const auto model = load_decoder<float>(family("gpt2"));
  auto cache = model.make_cache({.capacity = 40});
  (void)model(std::vector(30, 3), cache);
  EXPECT_REFUSED(model({3, 4, 5}, cache), "more tokens than the 32");
  EXPECT_REFUSED(model({20}, cache), "20");
  EXPECT_EQ(cache.length(), 30);
  cache.layers.pop_back();
  EXPECT_REFUSED(model({3}, cache), "the cache has 1 layers");
  auto hybrid = load_decoder<float>(family("qwen3_5_text")).make_cache({.capacity = 4});
  EXPECT_REFUSED(hybrid.keep_path(0, 0), "cannot be rolled back");
}

}  // namespace
}  // namespace heed::test
