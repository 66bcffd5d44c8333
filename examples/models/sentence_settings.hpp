// The files that sentence-transformers adds to a folder. The keys here are those of its version 6.3.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "../text/unicode.hpp"
#include "folder.hpp"

namespace models {

/// Without those files: the mean of the tokens, scaled to length 1.
struct SentenceSettings {
  /// In a search, texts are ranked against a query, and the two may have different prompts.
  SentenceSettings(const Folder& folder, bool search) {
    read_transformer(folder);
    const auto overall = text::Settings::read_if_there(folder.path / "config_sentence_transformers.json");
    read_prompts(overall, search);
    read_modules(folder.path);
    overall.forbid("truncate_dim");
    if (exists(folder.path / "modules.json")) overall["model_type"].expect({"SentenceTransformer"});
    overall["similarity_fn_name"].expect({"cosine", "dot", "euclidean", "manhattan"});
    similarity = overall["similarity_fn_name"].string("cosine");
    for (const text::Settings& kind : folder.config["architectures"].items()) {
      if (search && kind.string().ends_with("ForSequenceClassification") && !exists(folder.path / "modules.json"))
        kind.refuse(
            "such a model, as a cross-encoder is, scores texts with its head, and its vectors would rank them wrongly");
    }
    overall.ignore("__version__ model_type requirements");
    text::warn_of_unknown(overall);
  }

  bool first_token_only = false;
  bool normalises = true;
  bool lowers = false;  // whether a text is put in lower case first
  std::string similarity;
  std::optional<Index> most_tokens;  // what the model was trained to pool, which can be less than it has positions for
  std::string text_prompt;           // goes before each text
  std::string query_prompt;

 private:
  void read_transformer(const Folder& folder) {
    text::Settings file = text::Settings();
    for (const std::string family : {"bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet"}) {
      if (file.empty()) file = text::Settings::read_if_there(folder.path / ("sentence_" + family + "_config.json"));
    }
    if (file["max_seq_length"].given()) most_tokens = file["max_seq_length"].whole();
    lowers = file["do_lower_case"].flag(false);
    file["transformer_task"].expect({"feature-extraction"});
    file["module_output_name"].expect({"token_embeddings"});
    file["modality_config"].expect_value(
        {{"text", {{"method", "forward"}, {"method_output_name", "last_hidden_state"}}}});
    file.forbid("document_length processing_kwargs query_expansion query_length tokenizer_name_or_path");
    for (const auto& overrules :
         file.each("config_args config_kwargs model_args model_kwargs processor_kwargs tokenizer_args")) {
      overrules.for_each_member([](const std::string& key, const text::Settings& value) {
        if (key != "trust_remote_code" && key != "use_fast" && key != "attn_implementation" && !key.ends_with("dtype"))
          value.expect_absent();
      });
    }
    file.ignore("backend unpad_inputs");
    text::warn_of_unknown(file);
  }

  void read_prompts(const text::Settings& overall, bool search) {
    const text::Settings prompts = overall["prompts"];
    const text::Settings usual = overall["default_prompt_name"];
    if (usual.given() && !prompts.has(usual.string()) && usual.string() != "query" && usual.string() != "document")
      usual.refuse("prompts has no such name");
    if (search) query_prompt = prompts["query"].string("");
    if (search || usual.given()) text_prompt = prompts[search ? "document" : usual.string()].string("");
  }

  void read_modules(const std::filesystem::path& folder) {
    const auto file = text::Settings::read_if_there(folder / "modules.json");
    if (!file.given()) return;
    const std::vector<text::Settings> modules = file.items();
    constexpr std::array order{".Transformer", ".Pooling", ".Normalize"};
    constexpr const char* supported = "only a Transformer, then a Pooling, and then perhaps a Normalize are supported";
    for (std::size_t i = 0; i < modules.size(); ++i) {
      if (i >= order.size() || !modules[i]["type"].string().ends_with(order[i])) modules[i]["type"].refuse(supported);
      modules[i].ignore("idx kwargs name path");
      text::warn_of_unknown(modules[i]);
    }
    if (modules.size() < 2) file.refuse(supported);
    modules[0]["path"].expect({"", ".", "./"});
    modules[1]["path"].expect({"1_Pooling"});
    read_pooling(text::Settings::read(folder / "1_Pooling" / "config.json"));
    normalises = modules.size() == 3;
    if (!normalises) return;
    const auto norm = text::Settings::read_if_there(folder / modules[2]["path"].string("2_Normalize") / "config.json");
    for (const char* key : {"module_input_name", "module_output_name"}) norm[key].expect({"sentence_embedding"});
  }

  /// Older versions write a flag for each mode, and newer ones `pooling_mode`, which overrules those.
  void read_pooling(const text::Settings& file) {
    text::Settings mode = file["pooling_mode"];
    if (mode.is_list() && mode.items().size() == 1) mode = mode.items()[0];
    mode.expect({"mean", "cls"});
    const bool first = file["pooling_mode_cls_token"].flag(false);
    first_token_only = mode.string(first ? "cls" : "mean") == "cls";
    for (const std::string name :
         {"mean_tokens", "max_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken"}) {
      const text::Settings flag = file["pooling_mode_" + name];
      if (!mode.given() && (first || name != "mean_tokens")) flag.expect_value(false);
    }
    const text::Settings pools_prompt = file["include_prompt"];
    if (!text_prompt.empty() || !query_prompt.empty()) pools_prompt.expect_value(true);
    file.ignore("embedding_dimension word_embedding_dimension");
    text::warn_of_unknown(file);
  }
};

}  // namespace models
