#include "support/layer_cases.hpp"

namespace heed::test {
namespace {

TEST(SaveLayer, GivesBackPyTorchsOwnStateDict) {
  const Folder folder;
  for (const std::string name : {"torch", "torch_no_bias", "torch_cross"}) {
    const std::string prefix = name + ".attn.";
    SafetensorsWriter writer;
    add_as_torch_attention(writer, LayerCase{name, "attn", {.heads = 2}}.load(), prefix);
    writer.write(folder / "a.safetensors");
    const Checkpoint saved(folder.path());
    const Checkpoint& theirs = fixture("layers");
    auto names = theirs.names();
    std::erase_if(names, [&](const std::string& key) { return !key.starts_with(prefix); });
    ASSERT_EQ(saved.names(), names);
    for (const std::string& key : names) {
      EXPECT_TRUE(key.ends_with("bias") ? equal(saved.read<float, 1>(key), theirs.read<float, 1>(key))
                                        : equal(saved.read<float, 2>(key), theirs.read<float, 2>(key)));
    }
  }
}

TEST(SaveLayer, EveryFamilyLoadsBackFromItsParameters) {
  const Folder folder;
  for (const LayerCase& model : layer_cases()) {
    const auto layer = model.load();
    SafetensorsWriter writer;
    add_parameters(writer, parameters(layer, "a."));
    writer.write(folder / "a.safetensors");
    const auto loaded = load_multi_head_attention<float>(Checkpoint(folder.path()), "a");
    EXPECT_TRUE(equal(loaded(model.read("x")), layer(model.read("x")))) << model.name;
  }
  SafetensorsWriter writer;
  EXPECT_REFUSED(add_as_torch_attention(writer, MultiHeadAttention<float>::random(4, {.heads = 2, .kv_heads = 1}, 1)),
                 "cannot have grouped heads");
}

TEST(SaveLayer, LoadsByTheSamePrefixWithOrWithoutItsDot) {
  const Folder folder;
  const LayerCase model{"torch", "attn", {.heads = 2}};
  SafetensorsWriter writer;
  for (const char* prefix : {"self_attn", "flat_"}) add_as_torch_attention(writer, model.load(), prefix);
  for (const char* prefix : {"layer1", "layer10"}) add_parameters(writer, parameters(model.load(), prefix));
  writer.write(folder / "a.safetensors");
  const Checkpoint saved(folder.path());
  EXPECT_TRUE(saved.contains("self_attn.in_proj_weight"));
  EXPECT_TRUE(saved.contains("flat_in_proj_weight"));
  for (const char* prefix : {"self_attn", "flat_", "layer1"}) {
    const auto layer = load_multi_head_attention<float>(saved, prefix, {.heads = 2});
    EXPECT_TRUE(close(layer(model.read("x")), model.read("out"), rounding<float>)) << prefix;
  }
}

TEST(SaveLayer, WithoutADotLoadsBesideLongerPrefixesAndFindsItsOwnUnusedTensors) {
  const Folder folder;
  const auto layer = [](std::uint64_t seed) { return MultiHeadAttention<float>::random(2, {.heads = 1}, seed); };
  const auto block = TransformerLayer<float>::random({.width = 2, .hidden = 2}, {.attention = {.heads = 1}}, 1);
  const auto saved_with = [&](const std::string& extra) {
    SafetensorsWriter writer;
    add_parameters(writer, parameters(layer(1), "layer1"));
    add_parameters(writer, parameters(layer(10), "layer10"));
    add_parameters(writer, parameters(layer(1).query(), "layer1_head"));
    add_parameters(writer, parameters(block, "block"));
    writer.add(extra, Tensor<float, 1>({2})).write(folder / "a.safetensors");
    return Checkpoint(folder.path());
  };
  const Tensor<float, 2> x({2, 2}, {1, 2, 3, 5});
  const Checkpoint file = saved_with("layer1_norm.weight");
  EXPECT_TRUE(equal(load_multi_head_attention<float>(file, "layer1", {.heads = 1})(x), layer(1)(x)));
  EXPECT_TRUE(equal(load_multi_head_attention<float>(file, "layer10", {.heads = 1})(x), layer(10)(x)));
  EXPECT_TRUE(equal(load_linear<float>(file, "layer1_head")(x), layer(1).query()(x)));
  EXPECT_TRUE(equal(load_transformer_layer<float>(file, "block", {.attention = {.heads = 1}})(x), block(x)));
  for (const char* extra :
       {"layer1q_proj.lora_A", "layer1out_proj.weight_scale", "layer1k_norm.weight", "layer1bias_k"}) {
    const Checkpoint more = saved_with(extra);
    EXPECT_REFUSED(load_multi_head_attention<float>(more, "layer1", {.heads = 1}), "has no use for it") << extra;
    EXPECT_TRUE(equal(load_multi_head_attention<float>(more, "layer10", {.heads = 1})(x), layer(10)(x)));
  }
}

}  // namespace
}  // namespace heed::test
