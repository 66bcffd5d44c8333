// Builds a LatentAttention from a checkpoint of DeepSeek-V2 or V3.
#pragma once

#include <string>

#include "heed/models/attention_settings.hpp"
#include "heed/models/load_parts.hpp"
#include "heed/nn/latent_attention.hpp"

namespace heed {
namespace detail {

template <class T>
LatentAttention<T> read_latent_attention(ModelReader layer, const LayerOptions& given, std::optional<double> epsilon,
                                         Context& context) {
  constexpr Index any = PrefixReader::any;
  if (!layer.has_part("latent")) layer.refuse_as_not("latent attention", "kv_b_proj.weight");
  const auto linear = [&](const std::string& module) {
    return read_module<T>(layer, module + ".", {any, any}, layer.has_bias(module, "qkv_bias"), context);
  };
  const auto norm = [&](const char* name) { return read_inner_norm<ComputeType<T>>(layer.part(name), epsilon); };
  const bool narrow = layer.has("q_a_proj.weight") || layer.has("q_b_proj.weight");
  LatentWeights<T> weights{.query = linear(narrow ? "q_b_proj" : "q_proj"),
                           .down = linear("kv_a_proj_with_mqa"),
                           .norm = norm("kv_a_layernorm."),
                           .up = layer.read<ComputeType<T>, 2>("kv_b_proj.weight", {any, any}),
                           .output = linear("o_proj")};
  if (narrow) weights.bottleneck = {linear("q_a_proj"), norm("q_a_layernorm.")};
  layer.ignore_all("rotary_emb.");
  layer.ignore_all("indexer.");  // DeepSeek-V3.2's only chooses a call's `selected_keys`.
  const HeadSizes sizes{weights.query.outputs() / settled_heads(layer, given),
                        weights.down.outputs() - weights.norm.width(), 0};
  return {std::move(weights), settled_options(layer, given, sizes), context};
}

}  // namespace detail

/// The layer of DeepSeek-V2 or V3 under `prefix`. `epsilon` is that of the norms, which is 1e-6 unless heed saved
/// another. The errors are those of `load_multi_head_attention`.
///
/// Use: auto latent = heed::load_latent_attention<float>(file, "model.layers.0.self_attn");
template <class T>
[[nodiscard]] LatentAttention<T> load_latent_attention(const Checkpoint& checkpoint, const std::string& prefix,
                                                       const LayerOptions& options = {},
                                                       std::optional<double> epsilon = {},
                                                       const OptionalContext& context = {}) {
  const detail::ModelReader layer("load_latent_attention", checkpoint, prefix, options.family);
  LatentAttention<T> latent = detail::read_latent_attention<T>(layer, options, epsilon, *context);
  layer.check_all_used();
  return latent;
}

template <class T>
[[nodiscard]] LatentAttention<T> load_latent_attention(const Checkpoint& checkpoint, const std::string& prefix,
                                                       const LayerOptions& options,
                                                       std::convertible_to<OptionalContext> auto&& context) {
  return load_latent_attention<T>(checkpoint, prefix, options, {}, context);
}

}  // namespace heed
