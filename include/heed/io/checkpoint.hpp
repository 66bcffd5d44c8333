#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "heed/core/move_guard.hpp"
#include "heed/io/gguf.hpp"
#include "heed/io/safetensors.hpp"
#include "heed/options/option_storage.hpp"

namespace heed {
namespace detail {

/// For each shard that an index names, its tensors. A shard must lie in the index's folder or below it.
inline std::map<std::string, std::vector<std::string>> parse_shard_index(const InputFile& file) {
  const Json index = parse_object(file, 0, file.size(), RepeatedKeys::take_last);  // as transformers does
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
  std::vector<fs::path> ggufs;
  for (fs::directory_iterator at(folder, error); !error && at != fs::directory_iterator(); at.increment(error)) {
    const std::u8string name = at->path().filename().u8string();
    if (name.starts_with(u8".")) continue;
    if (name.ends_with(u8".safetensors.index.json")) indexes.push_back(at->path());
    if (name.ends_with(u8".safetensors")) files.push_back(at->path());
    const bool later_part = name.size() > 20 && name.substr(name.size() - 14, 4) == u8"-of-" &&
                            name.substr(name.size() - 20, 6) != u8"-00001";
    if (name.ends_with(u8".gguf") && !later_part) ggufs.push_back(at->path());
  }
  if (indexes.size() == 1) return indexes[0];
  if (files.size() == 1) return files[0];
  if (files.empty() && ggufs.size() == 1) return ggufs[0];
  if (files.empty() && fs::exists(folder / "pytorch_model.bin", error))
    return folder / "pytorch_model.bin";  // to be refused by name
  fail("Checkpoint",
       {"the folder ", quote_path(folder), " has no model.safetensors and no shard index, and ", files.size(),
        " other .safetensors files and ", ggufs.size(), " GGUF models; download the weights, or name one file"});
}

/// A folder's config.json describes the folder's own weights, and not another file that has been saved beside them.
inline std::filesystem::path config_beside(const std::filesystem::path& file) {
  const auto beside = [&](const char* name) { return file.parent_path() / name; };
  std::error_code ignored;
  const bool has_model =
      exists(beside("model.safetensors"), ignored) || exists(beside("model.safetensors.index.json"), ignored);
  return has_model && !file.filename().u8string().starts_with(u8"model") ? "" : beside("config.json");
}

}  // namespace detail

/// Named tensors in a .safetensors or GGUF file, in the shards of one, or in a model's folder. The files are checked
/// when opened, and a tensor is read when it is asked for.
///
/// Errors: a file that is missing, damaged, of another kind, or was changed after it was opened; a name that it lacks;
/// a value that T cannot hold.
///
/// Use: auto table = heed::Checkpoint("model.safetensors").read<float, 2>("wte.weight");
class Checkpoint {
 public:
  /// Opens a file, an index of shards or a folder.
  explicit Checkpoint(const std::filesystem::path& path) {
    std::error_code ignored;
    const std::filesystem::path source = std::filesystem::is_directory(path, ignored) ? detail::weights_in(path) : path;
    const detail::InputFile& file = open(source);
    name_ = file.name;
    private_.config = detail::config_beside(std::filesystem::absolute(source, ignored));
    const bool safetensors = detail::looks_like_safetensors(file);
    if (detail::looks_like_gguf(file) || (!safetensors && source.extension() == ".gguf")) {
      private_.is_gguf = true;
      add(file, detail::parse_gguf(file));
      if (has_metadata("split.count")) add_gguf_parts(file, source);
    } else if (safetensors || source.extension() != ".json") {
      add(file, detail::parse_safetensors(file));
    } else {
      add_shards(file, source.parent_path());
    }
  }

  /// The names of the tensors, in alphabetical order.
  std::vector<std::string> names() const { return keys_of(arrays()); }

  /// Whether it has a tensor of this name.
  bool contains(const std::string& name) const { return arrays().contains(name); }
  /// A tensor's extents, without reading it.
  std::vector<Index> shape(const std::string& name) const { return find("Checkpoint::shape", name).shape; }

  /// A tensor's element type, as the file spells it: "F32", "BF16", "I64", "Q4_K" and so on.
  std::string dtype(const std::string& name) const { return find("Checkpoint::dtype", name).type_name; }

  /// Reads a tensor, and converts its values to T.
  template <class T, int Rank>
  [[nodiscard]] Tensor<T, Rank> read(const std::string& name) const {
    return find("Checkpoint::read", name).read<T, Rank>("Checkpoint::read", detail::quote(name));
  }

  /// The keys of the metadata, in alphabetical order.
  std::vector<std::string> metadata_keys() const { return keys_of(values()); }

  /// Whether the metadata has this key.
  bool has_metadata(const std::string& key) const { return values().contains(key); }

  /// A value of the metadata, as a number, a bool, a std::string or a std::vector of one of those. In safetensors,
  /// every value is a string.
  template <class T>
  [[nodiscard]] T metadata(const std::string& key) const {
    if (!has_metadata(key)) {
      detail::fail("Checkpoint::metadata", {name_, " has no key ", detail::quote(key),
                                            values().empty() ? "" : detail::near_names(key, metadata_keys())});
    }
    return values().at(key).read<T>("Checkpoint::metadata", detail::quote(key));
  }

 private:
  friend detail::PrivateAccess;

  template <class Value>
  static std::vector<std::string> keys_of(const std::map<std::string, Value>& entries) {
    std::vector<std::string> keys;
    keys.reserve(entries.size());
    for (const auto& entry : entries) keys.push_back(entry.first);
    return keys;
  }

  const detail::InputFile& open(const std::filesystem::path& path) {
    private_.paths.push_back(path);
    return *private_.files.emplace_back(std::make_shared<detail::InputFile>("Checkpoint", path));
  }

  void add(const detail::InputFile& file, detail::StoredFile contents) {
    private_.arrays.merge(contents.arrays);
    if (!contents.arrays.empty())
      file.refuse({"has ", detail::quote(contents.arrays.begin()->first), ", as another part does"});
    private_.metadata.merge(contents.metadata);
  }

  void add_shards(const detail::InputFile& index, const std::filesystem::path& folder) {
    index.refuse_impostors("a shard index");
    for (const auto& [shard, names] : detail::parse_shard_index(index)) {
      detail::StoredFile contents = detail::parse_safetensors(open(folder / detail::path_from_utf8(shard)));
      for (const std::string& name : names) {
        if (!contents.arrays.contains(name))
          index.refuse({"puts ", detail::quote(name), " in ", detail::quote(shard), ", which does not hold it"});
        private_.arrays.insert(contents.arrays.extract(name));
      }
      private_.metadata.merge(contents.metadata);
    }
  }

  /// The parts of a split model are found by their names, which end as -00001-of-00003.gguf does.
  void add_gguf_parts(const detail::InputFile& first, const std::filesystem::path& path) {
    const int count = metadata<std::uint16_t>("split.count");
    if (count <= 1) return;
    const auto ending = [&](int part) {
      const auto digits = [](int number) { return std::to_string(100000 + number).substr(1); };
      return "-" + digits(part) + "-of-" + digits(count) + ".gguf";
    };
    const std::u8string name = path.u8string();
    const std::string start(name.begin(), name.end() - detail::min(std::ssize(ending(1)), std::ssize(name)));
    if (detail::path_from_utf8(start + ending(1)) != path)
      first.refuse({"is one of ", count, " parts; open the first, whose name must end in ", ending(1)});
    for (int part = 2; part <= count; ++part) {
      const detail::InputFile& file = open(detail::path_from_utf8(start + ending(part)));
      add(file, detail::parse_gguf(file));
    }
  }

  const std::map<std::string, detail::StoredValue>& values() const {
    guard_.check("Checkpoint");
    return private_.metadata;
  }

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
  struct Contents : detail::StoredFile {
    std::vector<std::shared_ptr<const detail::InputFile>> files;  // The arrays point to these.
    std::vector<std::filesystem::path> paths;                     // of every file that was opened
    std::filesystem::path config;  // where its config.json would lie; empty if none can be its own
    bool is_gguf = false;
  } private_;
};

}  // namespace heed
