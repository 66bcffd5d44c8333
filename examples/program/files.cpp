#include "files.hpp"

#include <sys/stat.h>

#include <heed/io/checkpoint.hpp>
#include <heed/io/output_file.hpp>
#include <stdexcept>

namespace example {
namespace {

using heed::detail::OutputFile;
using heed::detail::quote_path;

/// Whether writing to one path would change what the other holds. A terminal or /dev/null holds nothing.
bool collide(const std::filesystem::path& a, const std::filesystem::path& b) {
  std::error_code ignored;
  if (is_character_file(a, ignored)) return false;
  if (a == b || equivalent(a, b, ignored)) return true;
  struct stat first {};  // `equivalent` does not compare pipes.
  struct stat second {};
  return is_fifo(a, ignored) && ::stat(a.string().c_str(), &first) == 0 && ::stat(b.string().c_str(), &second) == 0 &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

void check_apart(const NamedFile& output, const std::vector<NamedFile>& others) {
  for (const NamedFile& other : others) {
    if (!collide(output.path, other.path)) continue;
    throw std::runtime_error(output.flag + " and " + other.flag + " name one file, " + quote_path(other.path) +
                             "; give the output a path of its own");
  }
}

}  // namespace

void check_files(const std::vector<NamedFile>& inputs, const std::vector<NamedFile>& outputs,
                 const std::vector<NamedFile>& printed) {
  for (const NamedFile& input : inputs) {
    std::error_code error;
    if (status(input.path, error).type() == std::filesystem::file_type::not_found)
      throw std::runtime_error(input.flag + " " + quote_path(input.path) + " does not exist");
  }
  std::vector<NamedFile> taken = inputs;
  for (const NamedFile& output : outputs) {
    try {
      const OutputFile file("", output.path);
      const NamedFile resolved{output.flag, file.target()};
      check_apart(resolved, taken);
      for (const NamedFile& stream : printed) check_apart(stream, {resolved});
      file.check();
      taken.push_back(resolved);
    } catch (const heed::Error& error) {  // The flag takes the place of a function's name.
      const std::string message = error.what();
      throw std::runtime_error(output.flag + message.substr(message.find(' ')));
    }
  }
  for (const NamedFile& stream : printed) check_apart(stream, inputs);
}

Paths model_files(const std::filesystem::path& path) {
  const heed::Checkpoint checkpoint(path);
  Paths files = heed::detail::PrivateAccess::of(checkpoint).paths;
  for (const auto& folder : {path, path / "1_Pooling", path / "2_Normalize"}) {
    std::error_code ignored;
    for (const std::filesystem::path& file : std::filesystem::directory_iterator(folder, ignored)) {
      const std::filesystem::path name = file.filename();
      const bool of_model = name.extension() == ".json" || name == "vocab.txt" || name == "merges.txt" ||
                            name == "tokenizer.model" || name == "pytorch_model.bin";
      // An empty file is no model's. The shell has just made it, for this program's output.
      if (of_model && is_regular_file(file, ignored) && !is_empty(file, ignored)) files.push_back(file);
    }
  }
  return files;
}

void write_file(const std::filesystem::path& path, std::string_view bytes) { OutputFile("write", path).write({bytes}); }

}  // namespace example
