// The self-attention layers of fixtures/layers.safetensors, which were recorded inside tiny transformers models.
#pragma once

#include "support/support.hpp"

namespace heed::test {

struct LayerCase {
  std::string name;
  std::string path;
  LayerOptions options;
  bool causal = false;

  /// Its name starts with that of its family.
  template <class T = float>
  MultiHeadAttention<T> load() const {
    LayerOptions all = options;
    if (!all.family) all.family = family_named(name);
    if (!all.family) all.family = family_named(name.substr(0, name.find('_')));
    return load_multi_head_attention<T>(fixture("layers"), name + "." + path, all);
  }

  template <int Rank = 3>
  Tensor<float, Rank> read(const std::string& what) const {
    return fixture("layers").read<float, Rank>(name + "." + what);
  }
};

inline std::vector<LayerCase> layer_cases() {
  const std::string decoder = "layers.0.self_attn";
  const auto rope = [](double base, const RopeScaling& scaling = {}) {
    return Rope(8, Pairing::half_split, {.base = base, .scaling = scaling});
  };
  const double gemma_scale = 1 / std::sqrt(5.0);
  return {
      {"torch", "attn", {.heads = 2}},
      {"torch_no_bias", "attn", {.heads = 2}},
      {"gpt2", "h.0.attn", {.heads = 2}, true},
      {"bert", "encoder.layer.0.attention", {.heads = 2}},
      {"whisper", "encoder.layers.0.self_attn", {.heads = 2}},
      {"t5_encoder", "encoder.block.1.layer.0.SelfAttention", {.heads = 2, .t5_buckets = T5Buckets::encoder(9)}},
      {"t5_decoder", "decoder.block.0.layer.0.SelfAttention", {.heads = 2, .t5_buckets = T5Buckets::decoder(9)}, true},
      {"llama_default", decoder, {.heads = 4, .rope = rope(100)}, true},
      {"llama_linear", decoder, {.heads = 4, .rope = rope(100, LinearScaling{4})}, true},
      {"llama_llama3",
       decoder,
       {.heads = 4, .rope = rope(100, Llama3Scaling{.factor = 4, .original_context = 64})},
       true},
      {"llama_yarn", decoder, {.heads = 4, .rope = rope(100, YarnScaling{.factor = 4, .original_context = 64})}, true},
      {"qwen2", decoder, {.heads = 4, .kv_heads = 2, .rope = rope(10000)}, true},
      {"qwen3", decoder, {.heads = 4, .rope = rope(10000), .qk_norm = QkNorm::rms(1e-6)}, true},
      {"gemma2",
       decoder,
       {.heads = 4, .scale = gemma_scale, .rope = rope(10000), .window = Window::last(4), .softcap = 2},
       true},
      {"gemma3",
       decoder,
       {.heads = 4,
        .scale = gemma_scale,
        .rope = rope(10000),
        .qk_norm = QkNorm::rms_one_plus(1e-6),
        .window = Window::last(4)},
       true},
  };
}

}  // namespace heed::test
