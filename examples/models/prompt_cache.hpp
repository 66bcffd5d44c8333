// A prompt's tokens and a model's memory of them, in a file, so that a later prompt that starts alike need not be read.
#pragma once

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>

#include "../text/file.hpp"
#include "folder.hpp"
#include "memory.hpp"

namespace models {

/// Tells files apart. It is no defence against a forged one.
class Fingerprint {
 public:
  Fingerprint& add(std::string_view bytes) {
    for (std::size_t at = 0; at < bytes.size(); at += 8) {
      std::uint64_t word = 0;
      std::memcpy(&word, &bytes[at], std::min<std::size_t>(8, bytes.size() - at));
      value_ = (std::rotl(value_, 29) ^ word) * 0x9E3779B97F4A7C15;
    }
    return *this;
  }

  void add_file(const std::filesystem::path& path) {
    std::ifstream file(path, std::ios::binary);
    std::string chunk(std::size_t{1} << 18, '\0');
    while (file.read(chunk.data(), std::ssize(chunk)).gcount() > 0)
      add({chunk.data(), static_cast<std::size_t>(file.gcount())});
  }

  std::string text() const { return std::to_string(value_); }

 private:
  std::uint64_t value_ = 1;
};

class PromptCache {
 public:
  /// `flags` are those that change what a memory holds.
  PromptCache(std::string path, const Folder& folder, std::string flags)
      : path_(std::move(path)), flags_(std::move(flags)), layers_(folder.layers()) {
    for (const std::filesystem::path& file : folder.model_files()) model_.add_file(file);
  }

  /// Fills an empty memory with as much of the prompt as the file has, but never its last token, whose row is needed.
  void restore(const text::Ids& prompt, Memory& memory) {
    if (!std::filesystem::exists(path_)) return;
    try {
      load(prompt, memory);
    } catch (const heed::Error& error) {
      refuse(std::string("cannot be read (") + error.what() + ")");
    }
  }

  /// `memory` has read just the prompt. A file that starts with the prompt already is left as it is.
  void save(const text::Ids& prompt, const Memory& memory) const {
    if (has_prompt_) return;
    heed::SafetensorsWriter writer;
    memory.save(writer);
    writer.add("tokens", heed::view(prompt))
        .add_metadata("prompt_cache_model", model_.text())
        .add_metadata("prompt_cache_flags", flags_)
        .add_metadata("prompt_cache_tokens", fingerprint_of(prompt))
        .write(path_);
  }

 private:
  void load(const text::Ids& prompt, Memory& memory) {
    const heed::Checkpoint file(path_);
    if (!file.has_metadata("prompt_cache_model")) refuse("is not a prompt cache");
    if (file.metadata<std::string>("prompt_cache_model") != model_.text()) refuse("was made by another model");
    if (const auto flags = file.metadata<std::string>("prompt_cache_flags"); flags != flags_)
      refuse("was made with " + text::quote(flags) + ", and not " + text::quote(flags_));
    const auto tokens = file.read<int, 1>("tokens");
    const text::Ids ids(tokens.begin(), tokens.end());
    memory.load(file, layers_);
    if (file.metadata<std::string>("prompt_cache_tokens") != fingerprint_of(ids) || memory.length() != tokens.size())
      refuse("is damaged: its tokens do not match its caches");
    const Index common = std::mismatch(prompt.begin(), prompt.end(), ids.begin(), ids.end()).first - prompt.begin();
    has_prompt_ = common == std::ssize(prompt);
    memory.keep(std::min(common, std::ssize(prompt) - 1));
  }

  static std::string fingerprint_of(const text::Ids& ids) {
    Fingerprint all;
    for (const int id : ids) all.add(std::to_string(id));
    return all.text();
  }

  [[noreturn]] void refuse(const std::string& why) const {
    throw std::runtime_error("--prompt-cache: " + text::quote(path_) + " " + why + "; remove it, or name another file");
  }

  std::string path_;
  std::string flags_;
  int layers_;
  Fingerprint model_;
  bool has_prompt_ = false;
};

}  // namespace models
