#pragma once

#include <filesystem>
#include <heed/io/checkpoint.hpp>

#include "../program/program.hpp"
#include "../text/tokenizer_config.hpp"
#include "config.hpp"

namespace models {

/// A model as downloaded from Hugging Face. Its settings are checked, but its weights are not yet read.
struct Folder {
  /// Declares a program's first argument, and the model's files in it as inputs. `example` names a model that
  /// would do, for the message about a folder that holds none.
  static void add_argument(example::Program& program, std::string& path, const std::string& example);

  /// `types` are the values of `model_type` that the program can run.
  Folder(const std::filesystem::path& where, std::initializer_list<std::string_view> types);

  /// config.json and the weights, in the order of their names.
  example::Paths model_files() const;

  std::filesystem::path path;
  text::Settings settings;  // config.json
  heed::Checkpoint checkpoint;
  Config config;
  text::PretrainedTokenizer tokenizer;
};

}  // namespace models
