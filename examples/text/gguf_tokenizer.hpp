// The byte-level tokenizer of a GGUF file, restated as a tokenizer.json.
#pragma once

#include <string>
#include <vector>

#include "tokenizer_config.hpp"

namespace text {

/// GGUF does not store how a text is cut into words, but only one of llama.cpp's names for that.
inline Json gguf_splitter(const Settings& name, bool like_llama3) {
  const auto is = [&](const char* one) { return name.string() == one; };
  const Json bytes{{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", !like_llama3}};
  if (is("gpt-2") || is("olmo")) return bytes;
  Json first{{"type", "Digits"}, {"individual_digits", true}};
  if (like_llama3) {  // Qwen takes a digit at a time, and Llama 3 up to three.
    std::string words = qwen2_words;
    if (!is("qwen2") && !is("deepseek-r1-qwen")) words.insert(words.find("| ?"), "{1,3}");
    first = {{"type", "Split"}, {"behavior", "Isolated"}, {"pattern", {{"Regex", words}}}};
  }
  return {{"type", "Sequence"}, {"pretokenizers", {first, bytes}}};
}

/// `file` is the metadata under "tokenizer.ggml.".
inline PretrainedTokenizer read_gguf_tokenizer(const Settings& file) {
  if (file["model"].string("") != "gpt2") file["model"].refuse("only a byte-level vocabulary, 'gpt2', is supported");
  file["pre"].expect(
      {"gpt-2", "olmo", "smollm", "refact", "qwen2", "deepseek-r1-qwen", "llama-bpe", "llama3", "dbrx", "smaug-bpe"});
  const std::string splitter = file["pre"].string();
  const bool is_llama3 = splitter.starts_with("llama");
  const bool is_like_gpt2 = splitter == "gpt-2" || splitter == "olmo" || splitter == "smollm" || splitter == "refact";
  Json json{{"pre_tokenizer", gguf_splitter(file["pre"], !is_like_gpt2)},
            {"model", {{"type", "BPE"}, {"merges", file["merges"].json()}, {"ignore_merges", is_llama3}}}};
  const std::vector<double> kinds = file["token_type"].numbers();
  std::vector<AddedToken> added;
  std::size_t id = 0;
  for (const Settings& token : file["tokens"].items()) {
    json["model"]["vocab"][token.string()] = id;
    if (id < kinds.size() && kinds[id] >= 2 && kinds[id] <= 4)
      added.push_back({token.string()});  // unknown, control or a user's
    ++id;
  }
  Json& frame = json["post_processor"] = {{"type", "TemplateProcessing"}};
  const auto add_to_frame = [&](const std::string& which, bool by_default) {
    if (!file["add_" + which + "_token"].flag(by_default)) return;
    frame["single"].push_back({{"SpecialToken", {{"id", which}}}});
    frame["special_tokens"][which]["ids"] = Json::array({file[which + "_token_id"].whole()});
  };
  add_to_frame("bos", is_llama3);
  frame["single"].push_back({{"Sequence", Json::object()}});
  add_to_frame("eos", false);
  return {Tokenizer({std::move(json), "the GGUF file's tokenizer"}, added), Side::start, 1e30};
}

}  // namespace text
