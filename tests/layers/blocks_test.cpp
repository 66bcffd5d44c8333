// Whole layers and their gradients against PyTorch's, from tests/fixtures/make_blocks.py.
#include "support/support.hpp"

namespace heed::test {
namespace {

using Batch = Tensor<float, 3>;

const Checkpoint& blocks() { return fixture("blocks"); }
Batch stored_batch(const std::string& name) { return blocks().read<float, 3>(name); }

/// Each of the layer's gradients that the fixture has, and `least` of them at least.
void expect_gradients(const std::string& name, const LayerGradients<Batch>& found, std::size_t least) {
  const std::string prefix = name + "_d.";
  std::size_t compared = 0;
  for (const auto& [key, gradient] : found.parameters) {
    if (!blocks().contains(prefix + key)) continue;
    ASSERT_EQ(gradient.shape, blocks().shape(prefix + key)) << key;
    const std::size_t rank = gradient.shape.size();
    const Tensor<float, 1> expected = rank == 1   ? blocks().read<float, 1>(prefix + key)
                                      : rank == 2 ? blocks().read<float, 2>(prefix + key).reshape(-1)
                                                  : stored_batch(prefix + key).reshape(-1);
    EXPECT_TRUE(close(gradient.values.transpose(), expected, rounding<float>)) << key;
    ++compared;
  }
  EXPECT_GE(compared, least);
  if (found.x.size() > 0) {
    EXPECT_TRUE(close(found.x, stored_batch(prefix + "x"), rounding<float>));
  }
}

void check_layer(const std::string& name, const TransformerOptions& options, bool causal, std::size_t parameters) {
  SCOPED_TRACE(name);
  const auto layer = load_transformer_layer<float>(blocks(), name, options);
  const Batch x = stored_batch("x");
  const Batch memory = stored_batch("memory");
  const Batch grad_out = stored_batch(name + "_grad_out");
  const AttentionOptions call{.causal = causal};
  const bool cross = layer.has_cross_attention();
  const Batch out = cross ? layer(x, memory, call) : layer(x, call);
  EXPECT_TRUE(close(out, stored_batch(name + "_out"), rounding<float>));
  const auto pass = cross ? forward(layer, x, memory, call) : forward(layer, x, call);
  EXPECT_TRUE(equal(pass.output, out));
  const auto gradients = backward(layer, grad_out, pass);
  expect_gradients(name, gradients, parameters);
  EXPECT_TRUE(
      equal((cross ? backward(layer, grad_out, x, memory, call) : backward(layer, grad_out, x, call)).x, gradients.x));
  if (cross) {
    EXPECT_TRUE(close(gradients.key, stored_batch(name + "_d.memory"), rounding<float>));
  }
}

TEST(Blocks, MatchPyTorchsEncoderAndDecoderLayers) {
  const TransformerOptions first{.attention = {.heads = 2}, .activation = Activation::gelu, .norm_first = true};
  check_layer("encoder_last", {.attention = {.heads = 2}}, false, 16);
  check_layer("decoder_last", {.attention = {.heads = 2}}, true, 26);
  check_layer("encoder_first", first, false, 8);
  check_layer("decoder_first", first, true, 13);
}

TEST(Blocks, MatchThePublishedFamiliesWithTheirDefaults) {
  check_layer("bert", {.attention = {.heads = 2}, .family = Family::bert}, false, 0);
  check_layer("gpt2", {.attention = {.heads = 2}, .family = Family::gpt2}, true, 0);
  check_layer("llama", {.attention = {.heads = 2, .rope = Rope(4, Pairing::half_split)}, .family = Family::llama}, true,
              0);
  check_layer("whisper_encoder", {.attention = {.heads = 2}, .family = Family::whisper}, false, 0);
  check_layer("whisper_decoder", {.attention = {.heads = 2}, .family = Family::whisper}, true, 0);
}

template <class L>
void check_part(const std::string& name, const L& layer, std::size_t parameters) {
  SCOPED_TRACE(name);
  const Batch x = stored_batch("x");
  EXPECT_TRUE(close(layer(x), stored_batch(name + "_out"), rounding<float>));
  expect_gradients(name, backward(layer, stored_batch(name + "_grad_out"), x), parameters);
}

TEST(Blocks, NormsEmbeddingsAndConvolutionsMatchPyTorch) {
  check_part("layer_norm", load_layer_norm<float>(blocks(), "layer_norm"), 2);
  check_part("rms_norm", load_rms_norm<float>(blocks(), "rms_norm", 1e-6), 1);
  check_part("strided", load_conv1d<float>(blocks(), "strided", {.stride = 2, .padding = 1}), 2);
  check_part("grouped", load_conv1d<float>(blocks(), "grouped", {.padding = 2, .groups = 2}), 1);
  check_part("depthwise", load_conv1d<float>(blocks(), "depthwise", {.groups = 8, .causal = true}), 2);
  const auto table = load_embedding<float>(blocks(), "embedding");
  const Tensor<int, 2> ids({2, 3}, {3, 0, 3, 1, 1, 3});
  EXPECT_TRUE(equal(table(ids), stored_batch("embedding_out")));
  expect_gradients("embedding", backward(table, stored_batch("embedding_grad_out"), ids), 1);
}

TEST(Blocks, LoadersNameWhatIsWrong) {
  const TransformerOptions two{.attention = {.heads = 2}};
  EXPECT_REFUSED(load_transformer_layer<float>(blocks(), "strided", two), "is not the prefix of a transformer layer");
  EXPECT_REFUSED(load_transformer_layer<float>(blocks(), "llama", two), "give .family");
  EXPECT_REFUSED(load_rms_norm<float>(blocks(), "layer_norm", 1e-6), "'layer_norm.bias' lies under the prefix");
  EXPECT_TRUE(load_feed_forward<float>(blocks(), "llama.mlp", {.family = Family::llama}).gate().has_value());
  const Folder folder;
  const auto load = [&](const Parameters<float>& values) {
    SafetensorsWriter writer;
    add_parameters(writer, values);
    writer.write(folder / "a.safetensors");
    return load_transformer_layer<float>(Checkpoint(folder / "a.safetensors"), "",
                                         {two.attention, Activation::relu, false, 1e-5, false});
  };
  const auto layer =
      TransformerLayer<float>::random({.width = 8, .hidden = 6, .gated = true, .cross_attention = true}, two, 1);
  Parameters<float> values = parameters(layer);
  for (auto& entry : values) entry.second.settings.clear();  // as 0.2.0 saved them
  const Batch x = stored_batch("x");
  EXPECT_TRUE(equal(load(values)(x, x), layer(x, x)));
  EXPECT_REFUSED(load_transformer_layer<float>(Checkpoint(folder.path() / "a.safetensors"), "", two),
                 "give .activation");
  values["layer_scale"] = values["norm1.bias"];
  EXPECT_REFUSED(load(values), "'layer_scale' lies under the prefix");
  values.erase("norm3.weight");
  EXPECT_REFUSED(load(values), "'norm3.weight' is missing");
}

TEST(Blocks, WhispersNamesDoNotSayWhichFamilyTheyAreOf) {
  const Folder folder;
  SafetensorsWriter writer;
  for (const char* name :
       {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.out_proj", "fc1", "fc2"})
    add_parameters(writer, parameters(Linear<float>::random(8, 8, 1), std::string(name) + "."));
  for (const char* name : {"self_attn_layer_norm.", "final_layer_norm."})
    add_parameters(writer, parameters(LayerNorm<float>(8), name));
  writer.write(folder / "opt.safetensors");
  const Checkpoint file(folder / "opt.safetensors");
  EXPECT_REFUSED(load_transformer_layer<float>(file, "", {.attention = {.heads = 2}}), "give .family");
  const auto layer = load_transformer_layer<float>(file, "", {.attention = {.heads = 2}, .family = Family::opt});
  EXPECT_EQ(layer.feed_forward().activation(), Activation::relu);
}

TEST(Blocks, AreSavedUnderPyTorchsNames) {
  const Folder folder;
  SafetensorsWriter writer;
  add_as_torch_layer(writer, load_transformer_layer<float>(blocks(), "decoder_last", {.attention = {.heads = 2}}),
                     "decoder_last");
  writer.write(folder / "a.safetensors");
  const Checkpoint saved(folder / "a.safetensors");
  EXPECT_EQ(saved.names().size(), 18U);
  for (const std::string& name : saved.names()) {
    if (saved.shape(name).size() == 1) {
      EXPECT_TRUE(equal(saved.read<float, 1>(name), blocks().read<float, 1>(name))) << name;
    } else {
      EXPECT_TRUE(equal(saved.read<float, 2>(name), blocks().read<float, 2>(name))) << name;
    }
  }
}

}  // namespace
}  // namespace heed::test
