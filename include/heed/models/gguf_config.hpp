// Restates a GGUF file's metadata as the config.json that says the same. The keys, and the arithmetic that they leave
// unsaid, are those of llama.cpp, except that Phi-3's window is followed, which llama.cpp turns off.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "heed/io/checkpoint.hpp"
#include "heed/models/families.hpp"

namespace heed::detail {

inline std::optional<Family> family_of_architecture(const std::string& architecture) {
  for (const std::string& known : words_of("llama qwen2 qwen3 gemma gemma2 gemma3 phi3 smollm3 granite gpt2 gptneox")) {
    if (architecture == known) return known == "gptneox" ? Family::gpt_neox : family_named(known);
  }
  return std::nullopt;
}

/// The metadata whose keys start with `prefix`, without it.
inline Settings gguf_settings(const char* function, const Checkpoint& file, const std::string& prefix) {
  using Kind = StoredValue::Kind;
  Json all = Json::object();
  for (const auto& [key, value] : PrivateAccess::of(file).metadata) {
    if (!key.starts_with(prefix)) continue;
    Json& to = all[key.substr(prefix.size())] = "a list of lists";
    if (value.kind == Kind::string) to = value.string;
    if (value.kind == Kind::strings) to = file.metadata<std::vector<std::string>>(key);
    if (value.kind == Kind::numbers) to = file.metadata<std::vector<double>>(key);
    if (value.kind == Kind::number) to = file.metadata<double>(key);
    if (value.kind == Kind::number && value.numbers.type == &stored_type_of<bool>()) to = to != 0;
  }
  return {std::move(all), join({"the GGUF file's ", quote(prefix + "*")}), function};
}

/// llama.cpp has one set of names for all families. Its converter transposes GPT-2's weights, adds the 1 to Gemma's
/// norms, puts fused projections in order, and reorders a Llama's Q and K so that adjacent features rotate together.
inline void describe_as_gguf(Family family, Json& description) {
  const Json names =
      Json::parse(R"({"output": "attn_output", "attention_norm": "attn_norm", "gate": "ffn_gate", "up": "ffn_up",
    "gate_and_up": "ffn_up", "down": "ffn_down", "feed_forward_norm": "ffn_norm", "attention_output_norm": "post_attention_norm",
    "feed_forward_output_norm": "post_ffw_norm", "tokens": "token_embd", "positions": "position_embd", "layers": "blk.",
    "final_norm": "output_norm", "head": "output"})");
  for (auto name = names.begin(); name != names.end(); ++name) {
    if (description["names"].contains(name.key())) description["names"][name.key()] = *name;
  }
  description.merge_patch(
      Json::parse(R"({"transposed": null, "by_kv_head": null, "weight_offset": null, "qkv_bias": null,
    "output_bias": null, "mlp_bias": null, "tie_word_embeddings": true, "names": {"query": "attn_q", "key": "attn_k",
    "value": "attn_v", "qkv": "attn_qkv", "qk_norm": "attn_", "attention": null, "feed_forward": null, "body": null,
    "skipped": null, "beside_attention": "attn_norm. ffn_ post_"}})"));
  if (family == Family::llama || family == Family::smollm3 || family == Family::granite)
    description["pairing"] = "interleaved";
}

inline Json gguf_rope(const Checkpoint& file, const Settings& own, double features) {
  const Settings type = own["rope.scaling.type"];
  type.expect({"none", "linear", "yarn", "longrope"});
  const double factor = own["rope.scaling.factor"].number(own["rope.scale_linear"].number(0));
  const double gain = own["rope.scaling.attn_factor"].number(1);
  Json rope{{"rope_theta", own["rope.freq_base"].number(10000)}};
  if (own.has("rope.dimension_count")) rope["partial_rotary_factor"] = own["rope.dimension_count"].whole() / features;
  if (factor != 0 && type.string("linear") != "none")
    rope.update({{"rope_type", type.string("linear")}, {"factor", factor}});
  rope.update({{"original_max_position_embeddings", own["rope.scaling.original_context_length"].json()},
               {"beta_fast", own["rope.scaling.yarn_beta_fast"].json()},
               {"beta_slow", own["rope.scaling.yarn_beta_slow"].json()}});
  if (!file.contains("rope_factors_long.weight")) return own["rope.scaling.attn_factor"].expect_value(1), rope;
  const auto list = [&](const char* name) {
    const auto factors = file.read<double, 1>(name);
    return std::vector(factors.begin(), factors.end());
  };
  own["rope.scaling.factor"].expect_value(1);
  rope.update({{"rope_type", "longrope"},
               {"attention_factor", gain},
               {"short_factor", list("rope_factors_short.weight")},
               {"long_factor", list("rope_factors_long.weight")}});
  return rope;
}

/// A key that is not followed is refused.
inline Settings gguf_config(const char* function, const Checkpoint& file, const std::string& architecture,
                            const Json& description) {
  const Settings own = gguf_settings(function, file, architecture + ".");
  const std::map<std::string, std::string> keys{
      {"heads", "attention.head_count"},
      {"kv_heads", "attention.head_count_kv"},
      {"features", "attention.key_length"},
      {"layers", "block_count"},
      {"max_tokens", "context_length"},
      {"width", "embedding_length"},
      {"epsilon", description.contains("rms") ? "attention.layer_norm_rms_epsilon" : "attention.layer_norm_epsilon"},
      {"sliding_window", "attention.sliding_window"},
      {"sliding_window_pattern", "attention.sliding_window_pattern"},
      {"softcap", "attn_logit_softcapping"},
      {"logit_softcap", "final_logit_softcapping"},
      {"scale", "attention.scale"},
      {"branch_scale", "residual_scale"},
      {"embedding_scale", "embedding_scale"},
      {"logit_divisor", "logit_scale"},
      {"parallel", "use_parallel_residual"},
      {"rope_local_base_freq", "rope.freq_base_swa"},
      {"original_max_position_embeddings", "rope.scaling.original_context_length"}};
  const Index heads = own["attention.head_count"].whole();
  const double head_width = own["embedding_length"].number() / static_cast<double>(heads);
  const double features = own["attention.key_length"].number(head_width);
  // Only the number of layers tells the largest Gemmas, which scale by another width than their heads'.
  const bool is_large = own["block_count"].whole() == (description.contains("qk_norm") ? 62 : 46);
  Json config{{"query_pre_attn_scalar", is_large ? head_width : features},
              {"attention_multiplier", 1 / std::sqrt(features)}};
  if (description.contains("rope_local_base_freq")) config["sliding_window"] = nullptr;
  if (description.contains("pairing")) config["rope_scaling"] = gguf_rope(file, own, features);
  for (const auto& [setting, key] : keys) {
    const Json& entry = member(description, setting.c_str());
    if (!entry.is_array() || !own[key].given()) continue;
    // For these, 0 stands for none.
    const bool is_none =
        own[key].json() == 0 && (key.ends_with("scale") || key.ends_with("capping") || key.ends_with("window"));
    if (is_none && key.ends_with("scale")) continue;
    config[entry.size() > 1 ? entry[1].get<std::string>() : setting] = is_none ? Json() : own[key].json();
  }
  if (heads == 0) own["attention.head_count"].refuse("must be at least 1");
  // In a Granite, this key turns the rotation off.
  if (description.contains("branch_scale")) own["rope.scaling.finetuned"].expect_value(true);
  config["is_causal"] = own["attention.causal"].flag(true);
  own["attention.value_length"].expect_value(features);
  own["attention.head_count_kv"].whole(0);
  for (const Settings& off : own.each("expert_count expert_used_count attention.max_alibi_bias")) off.expect_value(0);
  own.ignore("vocab_size feed_forward_length pooling_type rope.scaling.finetuned");
  for (const std::string& key : file.metadata_keys()) {
    if (key.starts_with("prism.hadamard"))
      fail(function, {quote(key), " says that the weights are rotated, which is not supported"});
  }
  if (const std::string rest = own.unknown(); !rest.empty())
    fail(function, {own.file(), " has ", rest, ", which heed cannot follow"});
  return {std::move(config), "the GGUF file's settings", function};
}

}  // namespace heed::detail
