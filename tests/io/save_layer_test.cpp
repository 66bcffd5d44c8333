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
    const auto loaded = load_multi_head_attention<float>(Checkpoint(folder.path()), "a", layer.options());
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

}  // namespace
}  // namespace heed::test
