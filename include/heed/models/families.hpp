// What heed knows of each family of models: where its settings are, and what it calls its tensors. The keys and their
// defaults are those of transformers 5.27.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "heed/io/settings.hpp"
#include "heed/nn/layer_options.hpp"

namespace heed {

/// The values of transformers' `model_type` that heed can load.
enum class Family : std::uint8_t {
  torch,        // the names of PyTorch's own modules, and those that `parameters` gives
  llama,        // Llama 1 to 3, SmolLM2 and many others
  mistral,      // Mistral
  qwen2,        // Qwen2 and Qwen2.5
  qwen3,        // Qwen3, without experts
  qwen2_vl,     // the text layers of Qwen2-VL
  qwen3_vl,     // the text layers of Qwen3-VL
  qwen3_next,   // the attention and the recurrent layers of Qwen3-Next
  qwen3_5,      // the text model of Qwen3.5
  gemma,        // Gemma 1
  gemma2,       // Gemma 2
  gemma3,       // the text model of Gemma 3
  phi3,         // Phi-3 and Phi-4
  smollm3,      // SmolLM3
  granite,      // Granite 3, without experts
  gpt_oss,      // the attention of gpt-oss
  deepseek_v2,  // the attention and the dense layers of DeepSeek-V2
  deepseek_v3,  // the attention and the dense layers of DeepSeek-V3
  gpt2,         // GPT-2
  gpt_bigcode,  // the layers of StarCoder 1
  gpt_neo,      // the layers of GPT-Neo
  gptj,         // the attention of GPT-J
  gpt_neox,     // GPT-NeoX and Pythia
  falcon,       // the attention of Falcon
  bert,         // BERT, and MiniLM
  roberta,      // RoBERTa
  distilbert,   // DistilBERT
  roformer,     // the layers of RoFormer
  vit,          // the layers of ViT
  t5,           // the attention of T5
  bart,         // the layers of BART
  marian,       // the layers of Marian
  whisper,      // the layers of Whisper
  opt,          // the layers of OPT
};

namespace detail {

/// The rows are in the order of Family. A family is the one that it is `like`, with some changes in JSON, where null
/// takes an entry away.
///
/// A setting is a fixed value, or a list: its default, and then the keys of config.json that may give it, which are by
/// default its own name. One that starts with "decoder." holds in the decoder of a model that has an encoder too.
/// A bias is there "always", or as a flag says, or else if the file has one.
///
/// "names" has the parts that the family has. Where a part goes by several names, they have spaces between them.
struct FamilyRow {
  std::string_view types;  // the values of model_type; the first is the family's name
  std::optional<Family> like;
  std::string_view changes;
};

// clang-format off
inline constexpr std::array<FamilyRow, 34> family_rows{{
{"torch", {}, R"row({"activation": "relu", "norm_first": false, "epsilon": 1e-5, "names": {
  "query": "q_proj", "key": "k_proj", "value": "v_proj", "output": "out_proj", "latent": "kv_b_proj", "delta_net": "self_attn.",
  "attention": "self_attn.", "attention_norm": "norm1", "cross_attention": "multihead_attn.", "cross_attention_norm": "norm2",
  "gate": "gate", "up": "linear1", "down": "linear2", "feed_forward_norm": "norm2", "third_norm": "norm3",
  "attention_output_norm": "attention_output_norm", "feed_forward_output_norm": "feed_forward_output_norm",
  "tokens": "tokens", "positions": "positions", "segments": "segments", "first_norm": "first_norm", "layers": "layers.",
  "final_norm": "final_norm", "head": "head"}})row"},
{"llama", {}, R"row({"model": "decoder", "causal": true, "rms": true, "norm_first": true, "pairing": "half_split",
  "heads": [32, "num_attention_heads"], "layers": [32, "num_hidden_layers"], "max_tokens": [2048, "max_position_embeddings"],
  "width": [null, "hidden_size"], "hidden": [null, "intermediate_size"], "kv_heads": [null, "num_key_value_heads"],
  "features": [null, "head_dim"], "activation": ["silu", "hidden_act"], "epsilon": [1e-6, "rms_norm_eps"],
  "qkv_bias": [false, "attention_bias"], "output_bias": [false, "attention_bias"], "mlp_bias": [false],
  "rope_theta": [10000], "rope_parameters": [null], "tie_word_embeddings": [false], "names": {
  "query": "q_proj", "key": "k_proj", "value": "v_proj", "output": "o_proj", "skipped": "rotary_emb.",
  "attention": "self_attn.", "attention_norm": "input_layernorm", "feed_forward": "mlp.", "gate": "gate_proj", "up": "up_proj",
  "down": "down_proj", "feed_forward_norm": "post_attention_layernorm", "body": "model.language_model. language_model.model. model.",
  "tokens": "embed_tokens", "layers": "layers.", "final_norm": "norm", "head": "lm_head language_model.lm_head"}})row"},
{"mistral", Family::llama, R"row({"max_tokens": [131072, "max_position_embeddings"], "sliding_window": [4096],
  "qkv_bias": false, "output_bias": false, "mlp_bias": false})row"},
{"qwen2", Family::mistral, R"row({"max_tokens": [32768, "max_position_embeddings"], "use_sliding_window": [false],
  "max_window_layers": [28], "layer_types": [null], "qkv_bias": "always"})row"},
{"qwen3", Family::qwen2, R"row({"qk_norm": true, "qkv_bias": [false, "attention_bias"], "output_bias": [false, "attention_bias"]})row"},
{"qwen2_vl qwen2_vl_text", Family::qwen2, R"row({"model": null, "heads": [64, "num_attention_heads"], "epsilon": [1e-5, "rms_norm_eps"],
  "rope_theta": [1e6], "max_window_layers": [80], "mrope_section": [[16, 24, 24]]})row"},
{"qwen3_vl qwen3_vl_text", Family::llama, R"row({"model": null, "qk_norm": true, "max_tokens": [128000, "max_position_embeddings"],
  "rope_theta": [5e5], "mrope_section": [[24, 20, 20]], "axes_in_turn": true, "mlp_bias": false})row"},
{"qwen3_next", Family::llama, R"row({"model": null, "heads": [16, "num_attention_heads"], "max_tokens": [32768, "max_position_embeddings"],
  "qk_norm": true, "weight_offset": 1, "gate_in_query": true, "partial_rotary_factor": [0.25], "mlp_bias": false, "layer_types": [null],
  "full_attention_interval": [4], "key_heads": [16, "linear_num_key_heads"], "fused_delta_net": true, "names": {"delta_net": "linear_attn."}})row"},
{"qwen3_5 qwen3_5_text", Family::qwen3_next, R"row({"model": "decoder", "fused_delta_net": null, "mrope_section": [[11, 11, 10]],
  "axes_in_turn": true})row"},
{"gemma", Family::llama, R"row({"heads": [16, "num_attention_heads"], "layers": [28, "num_hidden_layers"], "mlp_bias": false,
  "max_tokens": [8192, "max_position_embeddings"], "activation": ["gelu_tanh", "hidden_act"], "gelu_means": "gelu_tanh",
  "weight_offset": 1, "embedding_scale": "sqrt(width)", "tie_word_embeddings": [true]})row"},
{"gemma2", Family::gemma, R"row({"heads": [8, "num_attention_heads"], "layers": [26, "num_hidden_layers"], "gelu_means": null,
  "activation": ["gelu_tanh", "hidden_activation"], "query_pre_attn_scalar": [256], "sliding_window": [4096], "layer_types": [null],
  "sliding_window_pattern": 2, "softcap": [50, "attn_logit_softcapping"], "logit_softcap": [30, "final_logit_softcapping"], "names": {
  "attention_output_norm": "post_attention_layernorm", "feed_forward_norm": "pre_feedforward_layernorm",
  "feed_forward_output_norm": "post_feedforward_layernorm"}})row"},
{"gemma3 gemma3_text", Family::gemma2, R"row({"max_tokens": [131072, "max_position_embeddings"], "qk_norm": true, "softcap": null,
  "sliding_window_pattern": [6], "rope_theta": [1e6], "rope_local_base_freq": [10000], "logit_softcap": [null, "final_logit_softcapping"]})row"},
{"phi3", Family::mistral, R"row({"max_tokens": [4096, "max_position_embeddings"], "original_max_position_embeddings": [4096],
  "epsilon": [1e-5, "rms_norm_eps"], "sliding_window": [null], "partial_rotary_factor": [1], "yarn_means": "longrope", "names": {
  "query": null, "qkv": "qkv_proj", "gate": null, "gate_and_up": "gate_up_proj"}})row"},
{"smollm3", Family::llama, R"row({"heads": [16, "num_attention_heads"], "layers": [36, "num_hidden_layers"], "rope_theta": [2e6],
  "max_tokens": [32768, "max_position_embeddings"], "use_sliding_window": [false], "sliding_window": [null], "layer_types": [null],
  "no_rope_layers": [null], "no_rope_layer_interval": [4], "tie_word_embeddings": [true]})row"},
{"granite", Family::llama, R"row({"scale": [1, "attention_multiplier"], "branch_scale": [1, "residual_multiplier"],
  "embedding_scale": [1, "embedding_multiplier"], "logit_divisor": [1, "logits_scaling"]})row"},
{"gpt_oss", Family::llama, R"row({"model": null, "heads": [64, "num_attention_heads"], "max_tokens": [131072, "max_position_embeddings"],
  "epsilon": [1e-5, "rms_norm_eps"], "qkv_bias": [true, "attention_bias"], "output_bias": [true, "attention_bias"], "sinks": true,
  "sliding_window": [128], "sliding_window_pattern": 2, "layer_types": [null], "rope_theta": [150000], "names": {"down": null},
  "rope_parameters": [{"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096}]})row"},
{"deepseek_v2", Family::llama, R"row({"model": null, "pairing": "interleaved", "hidden": null, "names": {"output": null, "latent": "kv_b_proj"}})row"},
{"deepseek_v3", Family::deepseek_v2, R"row({"heads": [128, "num_attention_heads"], "max_tokens": [4096, "max_position_embeddings"],
  "rope_interleave": [true], "mlp_bias": false})row"},
{"gpt2", {}, R"row({"model": "decoder", "causal": true, "norm_first": true, "transposed": true, "tie_word_embeddings": [true],
  "heads": [12, "num_attention_heads", "n_head"], "layers": [12, "num_hidden_layers", "n_layer"], "width": [null, "hidden_size", "n_embd"],
  "max_tokens": [null, "max_position_embeddings", "n_positions"], "hidden": [null, "n_inner"], "epsilon": [1e-5, "layer_norm_epsilon"],
  "activation": ["gelu_tanh", "activation_function"], "scale_attn_weights": [true], "scale_attn_by_inverse_layer_idx": [false],
  "qkv_bias": "always", "output_bias": "always", "mlp_bias": "always", "names": {
  "qkv": "c_attn", "output": "c_proj", "skipped": "bias masked_bias", "attention": "attn.", "attention_norm": "ln_1", "feed_forward": "mlp.",
  "up": "c_fc", "down": "c_proj", "feed_forward_norm": "ln_2", "body": "transformer.", "tokens": "wte", "positions": "wpe", "layers": "h.",
  "final_norm": "ln_f", "head": "lm_head"}})row"},
{"gpt_bigcode", Family::gpt2, R"row({"model": null, "transposed": null, "by_kv_head": true, "scale_attn_by_inverse_layer_idx": null})row"},
{"gpt_neo", Family::gpt_bigcode, R"row({"heads": [16, "num_attention_heads", "num_heads"], "hidden": [null, "intermediate_size"],
  "scale_attn_weights": false, "qkv_bias": false, "sliding_window": [256, "window_size"], "attention_types": [[[["global", "local"], 12]]],
  "names": {"qkv": null, "query": "q_proj", "key": "k_proj", "value": "v_proj", "output": "out_proj", "attention": "attn.attention."}})row"},
{"gptj", Family::gpt_neo, R"row({"heads": [16, "num_attention_heads", "n_head"], "scale_attn_weights": null, "output_bias": false,
  "sliding_window": null, "attention_types": null, "pairing": "interleaved", "rotary_dim": [64], "names": {"down": null}})row"},
{"gpt_neox", Family::llama, R"row({"heads": [64, "num_attention_heads"], "layers": [44, "num_hidden_layers"], "rms": null, "kv_heads": null,
  "activation": ["gelu", "hidden_act"], "epsilon": [1e-5, "layer_norm_eps"], "parallel": [true, "use_parallel_residual"], "by_kv_head": true,
  "rope_theta": [10000, "rotary_emb_base"], "partial_rotary_factor": [0.25, "rotary_pct"], "qkv_bias": [true, "attention_bias"],
  "output_bias": [true, "attention_bias"], "mlp_bias": "always", "names": {
  "query": null, "qkv": "query_key_value", "output": "dense", "skipped": "bias masked_bias rotary_emb.", "attention": "attention.", "gate": null,
  "up": "dense_h_to_4h", "down": "dense_4h_to_h", "body": "gpt_neox.", "tokens": "embed_in", "final_norm": "final_layer_norm",
  "head": "embed_out lm_head"}})row"},
{"falcon", Family::gpt_neox, R"row({"model": null, "heads": [71, "num_attention_heads"], "epsilon": [1e-5, "layer_norm_epsilon"], "alibi": [false],
  "rope_theta": [10000], "partial_rotary_factor": null, "qkv_bias": [false, "bias"], "output_bias": [false, "bias"], "names": {"down": null}})row"},
{"bert", {}, R"row({"model": "encoder", "causal": [false, "is_decoder"], "norm_first": false, "heads": [12, "num_attention_heads"],
  "layers": [12, "num_hidden_layers"], "max_tokens": [null, "max_position_embeddings"], "width": [null, "hidden_size"],
  "hidden": [null, "intermediate_size"], "activation": ["gelu", "hidden_act"], "epsilon": [1e-12, "layer_norm_eps"],
  "qkv_bias": "always", "output_bias": "always", "mlp_bias": "always", "names": {
  "query": "self.query", "key": "self.key", "value": "self.value", "output": "output.dense", "beside_attention": "output.LayerNorm.",
  "attention": "attention.", "attention_norm": "attention.output.LayerNorm", "up": "intermediate.dense", "down": "output.dense",
  "feed_forward_norm": "output.LayerNorm", "body": "bert.", "tokens": "embeddings.word_embeddings", "positions": "embeddings.position_embeddings",
  "segments": "embeddings.token_type_embeddings", "first_norm": "embeddings.LayerNorm", "layers": "encoder.layer."}})row"},
{"roberta", Family::bert, R"row({"padding_id": [1, "pad_token_id"], "names": {"body": "roberta."}})row"},
{"distilbert", Family::bert, R"row({"causal": null, "heads": [12, "num_attention_heads", "n_heads"], "layers": [6, "num_hidden_layers", "n_layers"],
  "width": [null, "hidden_size", "dim"], "hidden": [null, "hidden_dim"], "activation": ["gelu"], "epsilon": 1e-12, "names": {
  "query": "q_lin", "key": "k_lin", "value": "v_lin", "output": "out_lin", "attention_norm": "sa_layer_norm", "feed_forward": "ffn.",
  "up": "lin1", "down": "lin2", "feed_forward_norm": "output_layer_norm", "body": "distilbert.", "segments": null, "layers": "transformer.layer."}})row"},
{"roformer", Family::bert, R"row({"model": null, "pairing": "interleaved"})row"},
{"vit", Family::bert, R"row({"model": null, "causal": null, "norm_first": true, "qkv_bias": [true], "names": {"query": "attention.query",
  "key": "attention.key", "value": "attention.value", "attention_norm": "layernorm_before", "feed_forward_norm": "layernorm_after"}})row"},
{"t5", {}, R"row({"decoder.causal": true, "heads": [8, "num_attention_heads", "num_heads"], "features": [null, "d_kv"], "rms": true,
  "epsilon": [1e-6, "layer_norm_epsilon"], "scale_attn_weights": false, "relative_attention_max_distance": [128], "qkv_bias": false,
  "output_bias": false, "names": {"query": "q", "key": "k", "value": "v", "output": "o"}})row"},
{"bart", {}, R"row({"decoder.causal": true, "heads": [16, "encoder_attention_heads"], "decoder.heads": [16, "decoder_attention_heads"],
  "width": [null, "d_model"], "norm_first": false, "activation": ["gelu", "activation_function"], "epsilon": 1e-5, "qkv_bias": "always",
  "output_bias": "always", "mlp_bias": "always", "names": {
  "query": "q_proj", "key": "k_proj", "value": "v_proj", "output": "out_proj", "attention": "self_attn.", "attention_norm": "self_attn_layer_norm",
  "cross_attention": "encoder_attn.", "cross_attention_norm": "encoder_attn_layer_norm", "up": "fc1", "down": "fc2",
  "feed_forward_norm": "final_layer_norm"}})row"},
{"marian", Family::bart, "{}"},
{"whisper", Family::bart, R"row({"heads": [6, "encoder_attention_heads"], "decoder.heads": [6, "decoder_attention_heads"], "norm_first": true,
  "key_bias": false, "convolutions": {"conv1.": {"stride": 1, "padding": 1}, "conv2.": {"stride": 2, "padding": 1}}})row"},
{"opt", Family::bart, R"row({"causal": true, "heads": [12, "num_attention_heads"], "decoder.heads": null, "width": [null, "hidden_size"],
  "norm_first": [true, "do_layer_norm_before"], "activation": ["relu", "activation_function"], "qkv_bias": [true, "enable_bias"],
  "output_bias": [true, "enable_bias"], "mlp_bias": [true, "enable_bias"], "names": {"cross_attention": null}})row"},
}};
// clang-format on

inline const FamilyRow& row_of(Family family) { return family_rows.at(static_cast<std::size_t>(family)); }
inline std::string name_of(Family family) { return words_of(row_of(family).types)[0]; }

inline Json description_of(Family family) {
  Json all = row_of(family).like ? description_of(*row_of(family).like) : Json::object();
  all.merge_patch(Json::parse(row_of(family).changes));
  return all;
}

}  // namespace detail

/// The family with this `model_type`, if heed knows one.
///
/// Use: auto family = heed::family_named("gemma3_text");
inline std::optional<Family> family_named(std::string_view model_type) {
  for (std::size_t i = 0; i < detail::family_rows.size(); ++i) {
    for (const std::string& type : detail::words_of(detail::family_rows[i].types)) {
      if (type == model_type) return static_cast<Family>(i);
    }
  }
  return std::nullopt;
}

}  // namespace heed
