// The files that a program reads and writes. This is the one part of the examples that uses the library's internals,
// so that both write a file in the same way.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace example {

using Paths = std::vector<std::filesystem::path>;

/// A path, and the flag that gave it.
struct NamedFile {
  std::string flag;
  std::filesystem::path path;
};

/// Refuses an input that is missing, an output that cannot be written, and an output that is also an input or another
/// output, however its path is spelt. `printed` are the standard streams that the program prints to.
void check_files(const std::vector<NamedFile>& inputs, const std::vector<NamedFile>& outputs,
                 const std::vector<NamedFile>& printed);

/// The files that `heed::Checkpoint(path)` opens, and if `path` is a folder, the model's settings and vocabulary too.
Paths model_files(const std::filesystem::path& path);

/// A failure leaves the old file whole.
void write_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace example
