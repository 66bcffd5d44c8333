#pragma once

#include <filesystem>
#include <heed/models/model_reader.hpp>

#include "../program/program.hpp"
#include "../text/tokenizer_config.hpp"

namespace models {

using heed::Index;

/// A model as downloaded from Hugging Face, or a GGUF file. Its weights are not yet read.
struct Folder {
  /// Declares a program's first argument, and the model's files in it as inputs. `example` names a model that
  /// would do, for the message about a folder that holds none.
  static void add_argument(example::Program& program, std::string& path, const std::string& example);

  /// `kinds` are those of model that the program can run: "decoder", "encoder" or both.
  Folder(const std::filesystem::path& where, std::string_view kinds);
  Folder(Folder&&) = delete;  // `reader` refers to `checkpoint`.

  /// If it `lowers`, a text is first put in lower case.
  text::PretrainedTokenizer tokenizer(bool lowers = false) const;

  /// What the model's files say about generating text.
  text::Settings generation_settings() const;

  /// The most tokens in a sequence, if one of `wanted` tokens is to be run.
  Index max_tokens(Index wanted) const;

  /// config.json and the weights, in the order of their names.
  example::Paths model_files() const;

  bool is_gguf() const { return heed::detail::PrivateAccess::of(checkpoint).is_gguf; }
  int layers() const { return reader.setting("layers").whole(); }
  int heads() const { return reader.part("layers.0.self_attn.").setting("heads").whole(); }

  std::filesystem::path path;
  heed::Checkpoint checkpoint;
  heed::detail::ModelReader reader;  // of its settings
  text::Settings config;             // config.json, which serves the tokenizer even where heed saved the weights
};

}  // namespace models
