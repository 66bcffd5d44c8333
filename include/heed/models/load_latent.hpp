// Builds a LatentAttention from a checkpoint of DeepSeek-V2 or V3.
#pragma once

#include <string>

#include "heed/models/load_parts.hpp"
#include "heed/nn/latent_attention.hpp"

namespace heed {

/// The layer of DeepSeek-V2 or V3 under `prefix`. `epsilon` is that of the norms. A tensor that is missing, misshapen
/// or left unused is an error.
///
/// Use: auto latent = heed::load_latent_attention<float>(file, "self_attn", {.heads = 16, .rope = rope});
template <class T>
[[nodiscard]] LatentAttention<T> load_latent_attention(const Checkpoint& checkpoint, const std::string& prefix,
                                                       LayerOptions options, double epsilon,
                                                       const OptionalContext& context = {}) {
  using S = ComputeType<T>;
  constexpr Index any = detail::PrefixReader::any;
  detail::PrefixReader reader("load_latent_attention", checkpoint, prefix);
  const auto linear = [&](const std::string& module) {
    return detail::read_module<T>(reader, module + ".", {any, any}, reader.has(module + ".bias"), *context);
  };
  const auto norm = [&](const char* name) { return RmsNorm<T>(reader.read<S, 1>(name, {any}), epsilon); };
  const bool narrow = reader.has("q_a_proj.weight") || reader.has("q_b_proj.weight");
  LatentWeights<T> weights{.query = linear(narrow ? "q_b_proj" : "q_proj"),
                           .down = linear("kv_a_proj_with_mqa"),
                           .norm = norm("kv_a_layernorm.weight"),
                           .up = reader.read<S, 2>("kv_b_proj.weight", {any, any}),
                           .output = linear("o_proj")};
  if (narrow) weights.bottleneck = {linear("q_a_proj"), norm("q_a_layernorm.weight")};
  for (const std::string& name : reader.names()) {  // DeepSeek-V3.2's indexer only chooses a call's `selected_keys`.
    if (name.starts_with("indexer.") || name.starts_with("rotary_emb.")) reader.ignore(name);
  }
  reader.check_all_used();
  return {std::move(weights), std::move(options), context};
}

/// With DeepSeek's epsilon.
template <class T>
[[nodiscard]] LatentAttention<T> load_latent_attention(const Checkpoint& checkpoint, const std::string& prefix,
                                                       LayerOptions options, const OptionalContext& context = {}) {
  return load_latent_attention<T>(checkpoint, prefix, std::move(options), 1e-6, context);
}

}  // namespace heed
