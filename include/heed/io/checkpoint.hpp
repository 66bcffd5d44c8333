#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "heed/core/move_guard.hpp"
#include "heed/io/safetensors.hpp"
#include "heed/problem/option_storage.hpp"

namespace heed {
namespace detail {

/// For each shard that an index names, its tensors. A shard must lie in the index's folder or below it.
inline std::map<std::string, std::vector<std::string>> parse_shard_index(const FileBytes& file) {
  const Json index = parse_object(file, file.text(), RepeatedKeys::take_last);  // as transformers does
  const Json& map = member(index, "weight_map");
  if (!map.is_object())
    file.refuse({"is JSON, but has no weight_map, so it is not a shard index; give the model's folder"});
  std::map<std::string, std::vector<std::string>> shards;
  for (auto entry = map.begin(); entry != map.end(); ++entry) {
    if (!entry->is_string())
      file.refuse({"must give a file name for ", quote(entry.key()), ", but gives ", entry->type_name()});
    const auto& shard = entry->get_ref<const std::string&>();
    if (shard.starts_with('/') || join({"/", shard, "/"}).find("/../") != std::string::npos ||
        shard.find_first_of(std::string_view("\\:\0", 3)) != std::string::npos) {
      file.refuse({"names the shard ", quote(shard), ", which is not a path within its folder"});
    }
    shards[shard].push_back(entry.key());
  }
  return shards;
}

/// The file in a model's folder that holds its weights, or lists their shards.
inline std::filesystem::path weights_in(const std::filesystem::path& folder) {
  namespace fs = std::filesystem;
  std::error_code error;
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    if (exists(fs::symlink_status(folder / name, error))) return folder / name;
  }
  std::vector<fs::path> indexes;
  std::vector<fs::path> files;
  for (fs::directory_iterator at(folder, error); !error && at != fs::directory_iterator(); at.increment(error)) {
    const std::u8string name = at->path().filename().u8string();
    if (name.starts_with(u8".")) continue;
    if (name.ends_with(u8".safetensors.index.json")) indexes.push_back(at->path());
    if (name.ends_with(u8".safetensors")) files.push_back(at->path());
  }
  if (indexes.size() == 1) return indexes[0];
  if (files.size() == 1) return files[0];
  if (files.empty() && fs::exists(folder / "pytorch_model.bin", error))
    return folder / "pytorch_model.bin";  // to be refused by name
  fail("Checkpoint", {"the folder ", quote_path(folder), " has no model.safetensors and no shard index, and ",
                      files.size(), " other .safetensors files; download the weights, or name one file"});
}

}  // namespace detail

/// Named tensors in a .safetensors file, in the shards of an index, or in a model's folder. The files are mapped, and
/// checked when opened. While a Checkpoint lives, its files must not be overwritten in place or cut short: reading past
/// a mapped file's new end kills the process with SIGBUS.
class Checkpoint {
 public:
  explicit Checkpoint(const std::filesystem::path& path) {
    std::error_code ignored;
    const std::filesystem::path source = std::filesystem::is_directory(path, ignored) ? detail::weights_in(path) : path;
    const detail::MappedFile file("Checkpoint", source);
    name_ = file.name;
    private_.paths.push_back(source);
    if (source.extension() != ".json" || detail::looks_like_safetensors(file)) {
      private_.arrays = detail::parse_safetensors(files_.emplace_back(file));
      return;
    }
    file.refuse_impostors("a shard index");
    for (const auto& [shard, names] : detail::parse_shard_index(file)) {
      private_.paths.push_back(source.parent_path() / detail::path_from_utf8(shard));
      auto arrays = detail::parse_safetensors(files_.emplace_back("Checkpoint", private_.paths.back()));
      for (const std::string& name : names) {
        if (!arrays.contains(name))
          file.refuse({"puts ", detail::quote(name), " in ", detail::quote(shard), ", which does not hold it"});
        private_.arrays.insert(arrays.extract(name));
      }
    }
  }

  /// In alphabetical order.
  std::vector<std::string> names() const {
    std::vector<std::string> names;
    names.reserve(arrays().size());
    for (const auto& entry : arrays()) names.push_back(entry.first);
    return names;
  }

  bool contains(const std::string& name) const { return arrays().contains(name); }
  std::vector<Index> shape(const std::string& name) const { return find("Checkpoint::shape", name).shape; }

  /// As the file spells it: "F32", "BF16", "I64" and so on.
  std::string dtype(const std::string& name) const { return find("Checkpoint::dtype", name).type_name; }

  /// A copy, with its values converted to T.
  template <class T, int Rank>
  [[nodiscard]] Tensor<T, Rank> read(const std::string& name) const {
    return find("Checkpoint::read", name).read<T, Rank>("Checkpoint::read", detail::quote(name));
  }

 private:
  friend detail::PrivateAccess;

  const std::map<std::string, detail::StoredArray>& arrays() const {
    guard_.check("Checkpoint");
    return private_.arrays;
  }

  const detail::StoredArray& find(const char* function, const std::string& name) const {
    const auto found = arrays().find(name);
    if (found == arrays().end())
      detail::fail(function, {name_, " has no tensor ", detail::quote(name), detail::near_names(name, names())});
    return found->second;
  }

  detail::MoveGuard guard_;
  std::string name_;
  std::vector<detail::MappedFile> files_;
  struct Contents {
    std::vector<std::filesystem::path> paths;  // of every file that was opened
    std::map<std::string, detail::StoredArray> arrays;
  } private_;
};

}  // namespace heed
