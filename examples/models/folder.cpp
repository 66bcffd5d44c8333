#include "folder.hpp"

#include <heed/models.hpp>
#include <stdexcept>

#include "../text/file.hpp"
#include "../text/gguf_tokenizer.hpp"
#include "generation.hpp"

namespace models {
namespace {

example::Paths files_in(const std::filesystem::path& folder, const std::string& example) {
  std::error_code ignored;
  const auto need = [&](const char* file) {
    if (exists(folder / file, ignored)) return;
    throw std::runtime_error(text::quote_path(folder) +
                             (is_directory(folder, ignored) ? std::string(" has no ") + file : " is not a folder") +
                             ". Download a model, and give its folder:\n  pip install huggingface_hub\n  hf download " +
                             example + " --include '*.json' --include '*.safetensors' --local-dir " +
                             example.substr(example.find('/') + 1));
  };
  const auto is_gguf = [](const std::filesystem::path& path) { return path.extension() == ".gguf"; };
  const std::filesystem::directory_iterator files(folder, ignored);
  const bool has_safetensors =
      exists(folder / "model.safetensors", ignored) || exists(folder / "model.safetensors.index.json", ignored);
  if (is_regular_file(folder, ignored)) {
    if (const heed::Checkpoint file(folder); !heed::detail::PrivateAccess::of(file).is_gguf)
      throw std::runtime_error(text::quote_path(folder) + " is a file; give the folder that holds it");
  } else if (has_safetensors || std::none_of(begin(files), end(files), is_gguf)) {
    need("config.json");
    if (!has_safetensors) need("model.safetensors");
  }
  return example::model_files(folder);
}

void warn_of_unknown_config(const text::Settings& config) {
  // The loaders read these only later.
  config.ignore(
      "is_causal layer_types original_max_position_embeddings partial_rotary_factor rope_scaling tie_word_embeddings "
      "tokenizer_class type_vocab_size vocab_size");
  // These repeat the weights' shapes, describe the file, or matter only to training, to other heads, or to how
  // transformers does its arithmetic.
  config.ignore(
      "_attn_implementation _attn_implementation_autoset _name_or_path _num_labels _sliding_window_pattern "
      "architectures "
      "attention_dropout attention_probs_dropout_prob attn_implementation attn_pdrop auto_map chunk_size_feed_forward "
      "classifier_dropout directionality dropout dtype embd_pdrop embedding_size finetuning_task "
      "gradient_checkpointing "
      "hidden_dropout hidden_dropout_prob id2label initializer_range is_decoder is_llama_config label2id "
      "linear_conv_kernel_dim "
      "linear_key_head_dim linear_num_value_heads linear_value_head_dim model_type n_ctx n_special num_labels "
      "output_past "
      "pooler_fc_size pooler_num_attention_heads pooler_num_fc_layers pooler_size_per_head pooler_type "
      "predict_special_tokens "
      "pretraining_tp problem_type qa_dropout reorder_and_upcast_attn resid_pdrop return_dict seq_classif_dropout "
      "sinusoidal_pos_embds summary_activation summary_first_dropout summary_last_dropout summary_proj_to_labels "
      "summary_type "
      "summary_use_proj task_specific_params tie_weights_ torch_dtype torchscript transformers.js_config use_bfloat16");
  Generation::pass_over(config);
  text::warn_of_unknown(config);
}

text::Settings gguf_tokenizer_settings(const heed::Checkpoint& file) {
  return heed::detail::gguf_settings(nullptr, file, "tokenizer.ggml.");
}

}  // namespace

void Folder::add_argument(example::Program& program, std::string& path, const std::string& example) {
  const auto files_of = [example](const std::string& folder) { return files_in(folder, example); };
  program.input("folder", path, "A model from Hugging Face, or a GGUF file", files_of).required();
}

Folder::Folder(const std::filesystem::path& where, std::string_view kinds)
    : path(where), checkpoint(where), reader(heed::detail::open_model("load", checkpoint, {}, kinds)) {
  if (is_gguf()) return;
  config = text::Settings::read(path / "config.json");
  if (!reader.is_own()) warn_of_unknown_config(reader.config());
}

text::PretrainedTokenizer Folder::tokenizer(bool lowers) const {
  return is_gguf() ? text::read_gguf_tokenizer(gguf_tokenizer_settings(checkpoint))
                   : text::read_tokenizer(path, config, lowers);
}

text::Settings Folder::generation_settings() const {
  if (!is_gguf()) return Generation::file_in(path, reader.is_own() ? config : reader.config());
  const text::Settings ids = gguf_tokenizer_settings(checkpoint);
  text::Json all{{"bos_token_id", ids["bos_token_id"].json()}};
  for (const text::Settings& end : ids.each("eos_token_id eot_token_id eom_token_id")) {
    if (end.given()) all["eos_token_id"].push_back(end.whole());
  }
  return {std::move(all), ids.file()};
}

Index Folder::max_tokens(Index wanted) const { return heed::detail::max_tokens_of(reader, wanted); }

example::Paths Folder::model_files() const {
  if (is_gguf()) return heed::detail::PrivateAccess::of(checkpoint).paths;
  example::Paths files = example::model_files(path);
  std::erase_if(
      files, [](const auto& file) { return file.filename() != "config.json" && file.extension() != ".safetensors"; });
  std::sort(files.begin(), files.end());
  return files;
}

}  // namespace models
