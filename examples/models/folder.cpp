#include "folder.hpp"

#include <stdexcept>

#include "../text/file.hpp"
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
  if (!has_safetensors && (is_gguf(folder) || std::any_of(begin(files), end(files), is_gguf))) {
    throw std::runtime_error(text::quote_path(folder) +
                             " holds GGUF, which this program does not run; give a folder "
                             "with the model's safetensors, and --quantize q8 or q4");
  }
  if (is_regular_file(folder, ignored))
    throw std::runtime_error(text::quote_path(folder) + " is a file; give the folder that holds it");
  need("config.json");
  need("tokenizer.json");
  if (!has_safetensors) need("model.safetensors");
  return example::model_files(folder);
}

text::Settings read_settings(const std::filesystem::path& folder, std::initializer_list<std::string_view> types) {
  text::Settings file = text::Settings::read(folder / "config.json");
  if (!file["model_type"].given()) file["model_type"].refuse("it must name the architecture");
  file["model_type"].expect(types);
  if (exists(folder / "adapter_config.json"))
    throw std::runtime_error(text::quote_path(folder / "adapter_config.json") +
                             " adds an adapter, which is not supported; merge it into the weights");
  return file;
}

}  // namespace

void Folder::add_argument(example::Program& program, std::string& path, const std::string& example) {
  const auto files_of = [example](const std::string& folder) { return files_in(folder, example); };
  program.input("folder", path, "A model from Hugging Face", files_of).required();
}

Folder::Folder(const std::filesystem::path& where, std::initializer_list<std::string_view> types)
    : path(where),
      settings(read_settings(where, types)),
      checkpoint(where),
      config(ConfigReader(settings, checkpoint).read()),
      tokenizer(text::read_tokenizer(where, settings)) {
  settings.ignore("tokenizer_class");
  Generation::pass_over(settings);
  settings.warn_of_unknown();
}

example::Paths Folder::model_files() const {
  example::Paths files = example::model_files(path);
  std::erase_if(
      files, [](const auto& file) { return file.filename() != "config.json" && file.extension() != ".safetensors"; });
  std::sort(files.begin(), files.end());
  return files;
}

}  // namespace models
