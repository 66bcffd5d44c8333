// A model's config.json, checked against its weights. The keys here are those that transformers 5.27 reads.
#pragma once

#include <heed/heed.hpp>
#include <heed/io/checkpoint.hpp>
#include <optional>
#include <string>

#include "rope_settings.hpp"

namespace models {

using heed::Index;

struct Config {
  std::string type;
  std::string body;    // the prefix of all the weights but the head's
  std::string tokens;  // the name of the table of token embeddings
  std::string head;    // the name of a decoder's last projection
  int layers = 0;
  Index positions = 0;
  double epsilon = 0;  // of the norms
  bool mlp_bias = true;
  heed::LayerOptions attention{};

  heed::TransformerOptions layer() const { return {.attention = attention, .epsilon = epsilon}; }
};

/// Refuses, by its name, any setting that would change the result and is not supported.
class ConfigReader {
 public:
  ConfigReader(const text::Settings& file, const heed::Checkpoint& checkpoint) : file_(file), checkpoint_(checkpoint) {}

  Config read() {
    config_.type = file_["model_type"].string();
    read_common();
    config_.type == "gpt2" ? read_gpt2() : config_.type == "llama" ? read_llama() : read_bert();
    return config_;
  }

 private:
  void read_common() {
    file_["quantization_config"].expect_absent();
    file_.forbid(
        "sliding_window attention_chunk_size per_layer_config kv_sharing_modes num_kv_shared_layers "
        "configuration_files text_config");
    file_["transformers_weights"].expect({"model.safetensors"});
    for (const text::Settings& kind : file_["layer_types"].items()) kind.expect({"full_attention"});
    const bool causal = config_.type != "bert";
    if (file_.has("is_causal") && file_["is_causal"].flag(false) != causal)  // Here null counts as false.
      file_["is_causal"].refuse(causal ? "only true is supported" : "only false is supported");
    file_["add_cross_attention"].expect_flag(false);
    // These describe the file, or matter only to training, to other heads, or to how transformers does its arithmetic.
    file_.ignore(
        "_attn_implementation _attn_implementation_autoset _name_or_path _num_labels architectures "
        "attn_implementation chunk_size_feed_forward classifier_dropout dtype finetuning_task gradient_checkpointing "
        "id2label initializer_range label2id num_labels output_past problem_type return_dict task_specific_params "
        "torch_dtype torchscript transformers.js_config use_bfloat16");
  }

  void read_gpt2() {
    // transformers takes the usual name of a size over GPT-2's own.
    const auto either = [&](const char* usual, const char* own) {
      file_.ignore(own);
      return file_[file_[usual].given() ? usual : own];
    };
    find_body("wpe.weight", "transformer.");
    find_tokens_and_head("wte.weight", true);
    config_.layers = either("num_hidden_layers", "n_layer").whole(12);
    config_.attention.heads = either("num_attention_heads", "n_head").whole(12);
    config_.positions = size(either("max_position_embeddings", "n_positions"), "wpe.weight", 0);
    config_.epsilon = file_["layer_norm_epsilon"].number(1e-5);
    size(either("hidden_size", "n_embd"), "wpe.weight", 1);
    check_added_table("wpe.weight");
    if (config_.layers > 0) size(file_["n_inner"], "h.0.mlp.c_fc.weight", 1);
    file_["activation_function"].expect(
        {"gelu_new", "gelu_pytorch_tanh", "gelu_python_tanh", "gelu_fast", "gelu_accurate"});
    file_["scale_attn_weights"].expect_flag(true);
    file_["scale_attn_by_inverse_layer_idx"].expect_flag(false);
    file_.ignore(
        "attn_pdrop embd_pdrop n_ctx n_special predict_special_tokens reorder_and_upcast_attn resid_pdrop "
        "summary_activation summary_first_dropout summary_last_dropout summary_proj_to_labels summary_type "
        "summary_use_proj");
  }

  void read_llama() {
    find_body("norm.weight", "model.");
    find_tokens_and_head("embed_tokens.weight", false);
    config_.layers = file_["num_hidden_layers"].whole(32);
    config_.positions = file_["max_position_embeddings"].whole(2048);
    config_.epsilon = file_["rms_norm_eps"].number(1e-6);
    config_.mlp_bias = file_["mlp_bias"].flag(false);
    const int heads = file_["num_attention_heads"].whole(32);
    const auto width = static_cast<int>(size(file_["hidden_size"], "norm.weight", 0));
    config_.attention = {.heads = heads,
                         .kv_heads = file_["num_key_value_heads"].whole(heads),
                         .rope = read_rope(file_, file_["head_dim"].whole(width / std::max(heads, 1)))};
    if (config_.layers > 0) size(file_["intermediate_size"], "layers.0.mlp.up_proj.weight", 0);
    file_["hidden_act"].expect({"silu", "swish"});
    const text::Settings biased = file_["attention_bias"];
    for (const char* projection : {"q", "k", "v", "o"}) {
      if (!biased.flag(false) && checkpoint_.contains(config_.body + "layers.0.self_attn." + projection + "_proj.bias"))
        biased.refuse("the weights have attention biases, which transformers would then drop");
    }
    file_.ignore("attention_dropout is_llama_config pretraining_tp");
  }

  void read_bert() {
    find_body("embeddings.word_embeddings.weight", "bert.");
    config_.tokens = config_.body + "embeddings.word_embeddings.weight";
    config_.layers = file_["num_hidden_layers"].whole(12);
    config_.attention.heads = file_["num_attention_heads"].whole(12);
    config_.positions = size(file_["max_position_embeddings"], "embeddings.position_embeddings.weight", 0);
    config_.epsilon = file_["layer_norm_eps"].number(1e-12);
    size(file_["vocab_size"], "embeddings.word_embeddings.weight", 0);
    size(file_["hidden_size"], "embeddings.word_embeddings.weight", 1);
    size(file_["type_vocab_size"], "embeddings.token_type_embeddings.weight", 0);
    check_added_table("embeddings.position_embeddings.weight");
    check_added_table("embeddings.token_type_embeddings.weight");
    if (config_.layers > 0) size(file_["intermediate_size"], "encoder.layer.0.intermediate.dense.weight", 0);
    file_["hidden_act"].expect({"gelu", "gelu_python"});
    file_["position_embedding_type"].expect({"absolute"});
    file_["is_decoder"].expect_flag(false);
    file_.ignore(
        "attention_probs_dropout_prob directionality embedding_size hidden_dropout_prob is_encoder_decoder "
        "pooler_fc_size pooler_num_attention_heads pooler_num_fc_layers pooler_size_per_head pooler_type "
        "tie_word_embeddings");
  }

  /// A model that was saved with a head has its other weights under a prefix.
  void find_body(const char* tensor, const char* prefix) { config_.body = checkpoint_.contains(tensor) ? "" : prefix; }

  /// Where the two are tied, a checkpoint may store either one for both.
  void find_tokens_and_head(const char* tokens, bool tied_by_default) {
    config_.tokens = config_.body + tokens;
    config_.head = "lm_head.weight";
    if (file_["tie_word_embeddings"].flag(tied_by_default)) {
      if (!checkpoint_.contains(config_.head)) config_.head = config_.tokens;
      if (!checkpoint_.contains(config_.tokens)) config_.tokens = config_.head;
    }
    check_size(file_["vocab_size"], config_.tokens, 0);
    file_["is_encoder_decoder"].expect_flag(false);
  }

  /// Its rows are added to the tokens', and a width of 1 would broadcast without an error.
  void check_added_table(const char* tensor) const {
    const std::vector<Index> table = checkpoint_.shape(config_.body + tensor);
    const std::vector<Index> tokens = checkpoint_.shape(config_.tokens);
    if (table.size() == 2 && tokens.size() == 2 && table[1] != tokens[1])
      throw std::runtime_error("the tensors '" + config_.body + tensor + "' and '" + config_.tokens +
                               "' differ in width");
  }

  /// The extent of one of the body's tensors, which the setting must equal if it is given.
  Index size(const text::Settings& setting, const char* tensor, std::size_t axis) const {
    return check_size(setting, config_.body + tensor, axis);
  }

  Index check_size(const text::Settings& setting, const std::string& name, std::size_t axis) const {
    const std::vector<Index> shape = checkpoint_.shape(name);
    const Index extent = axis < shape.size() ? shape[axis] : 0;
    if (setting.given() && setting.whole() != extent)
      setting.refuse("the tensor '" + name + "' has " + std::to_string(extent));
    return extent;
  }

  const text::Settings& file_;
  const heed::Checkpoint& checkpoint_;
  Config config_;
};

}  // namespace models
