// A layer's settings in a safetensors file. Each is one entry of the metadata: "heed:", the layer's prefix and the
// setting's name, with a value in JSON. docs/files.md has the format.
#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "heed/autograd/members.hpp"
#include "heed/io/checkpoint.hpp"
#include "heed/io/settings.hpp"

namespace heed::detail {

inline constexpr const char* settings_version_key = "heed_settings_version";

inline Json to_json(const SettingValue& value) {
  return std::visit([](const auto& held) { return Json(held); }, value);
}

/// Adds the settings that a tensor carries. The tensor must have been added, and takes them along if it is taken out.
inline void add_settings(SafetensorsWriter& writer, const std::string& tensor,
                         const std::vector<CarriedSettings>& all) {
  auto& metadata = PrivateAccess::of(writer).entries.at(tensor).metadata;
  for (const auto& [carrier, values] : all) {
    if (!tensor.ends_with(carrier)) continue;  // It has been renamed, so no loader would take it for this layer's.
    metadata[settings_version_key] = "1";
    for (const auto& [name, value] : *values)
      metadata[join({"heed:", tensor.substr(0, tensor.size() - carrier.size()), name})] = to_json(value).dump();
  }
}

/// The setting with this prefix and name, which is null if the file has none.
inline Settings saved_setting(const char* function, const Checkpoint& file, const std::string& name) {
  const std::string key = "heed:" + name;
  const std::string label = join({"the setting ", quote(name)});
  if (!file.has_metadata(key)) return {nullptr, label, function};
  if (const auto version = file.metadata<std::string>(settings_version_key); version != "1")
    fail(function, {"the file's settings are of version ", quote(version), ", but this heed reads version 1"});
  return Settings::parse(file.metadata<std::string>(key), label, function);
}

/// A number may have been worked out by another maths library, or have passed through a float. A flag that is not set
/// is false.
inline bool is_same_setting(const Json& a, const Json& b) {
  if (a.is_array() && b.is_array()) return std::equal(a.begin(), a.end(), b.begin(), b.end(), is_same_setting);
  if (a.is_number_float() && b.is_number())
    return std::abs(a.get<double>() - b.get<double>()) <= 1e-7 * std::abs(a.get<double>());
  return (a.is_null() ? Json(false) : a) == (b.is_null() ? Json(false) : b);
}

/// The settings of each layer in a module, to be compared with those in a file.
class ModuleSettings {
 public:
  void add(const std::string& tensor, const std::vector<CarriedSettings>& all) {
    for (const auto& [carrier, values] : all)
      layers_[tensor.substr(0, tensor.size() - carrier.size())].insert(values->begin(), values->end());
  }

  /// A layer for which the file has no setting at all is not checked: its weights came from elsewhere.
  void check_against(const char* function, const Checkpoint& file) const {
    std::map<std::string, SettingMap> saved;  // Only the names count.
    for (const std::string& key : file.metadata_keys()) {
      if (!key.starts_with("heed:")) continue;
      const std::string name = key.substr(key.find(':') + 1);
      // Of the prefixes that a name starts with, the longest is the last in alphabetical order.
      const auto owner = std::find_if(layers_.rbegin(), layers_.rend(),
                                      [&](const auto& layer) { return name.starts_with(layer.first); });
      if (owner != layers_.rend()) saved[owner->first][name.substr(owner->first.size())];
    }
    for (auto& [prefix, names] : saved) {
      const SettingMap& own = layers_.at(prefix);
      names.insert(own.begin(), own.end());
      for (const auto& entry : names) {
        const Json in_module = own.contains(entry.first) ? to_json(own.at(entry.first)) : Json();
        const Settings in_file = saved_setting(function, file, prefix + entry.first);
        if (is_same_setting(in_module, in_file.json())) continue;
        fail(function, {"the setting ", quote(prefix + entry.first), " is ", shown(in_file.json(), "one list"),
                        " in the file, but ", shown(in_module, "another list"),
                        " in the module, so the same weights would give other results; ",
                        "if you mean that, give {.weights_only = true}"});
      }
    }
  }

 private:
  static std::string shown(const Json& value, const char* as_list) {
    if (value.is_null()) return "not set";
    return value.is_structured() ? as_list : quote(value.is_string() ? value.get<std::string>() : value.dump());
  }

  std::map<std::string, SettingMap> layers_;  // by prefix
};

}  // namespace heed::detail
