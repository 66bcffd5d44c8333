// A layer's settings in a safetensors file. Each is one entry of the metadata: "heed:", the layer's prefix and the
// setting's name, with a value in JSON. docs/files.md has the format.
#pragma once

#include <algorithm>
#include <cmath>
#include <set>
#include <string>
#include <vector>

#include "heed/autograd/members.hpp"
#include "heed/io/checkpoint.hpp"
#include "heed/io/settings.hpp"

namespace heed::detail {

inline constexpr const char* settings_version_key = "heed_settings_version";

/// The key in the metadata of a setting, whose name includes its layer's prefix.
inline std::string setting_key(const std::string& name) { return "heed:" + name; }

inline Json to_json(const SettingValue& value) {
  const auto convert = []<class T>(const T& held) {
    if constexpr (std::is_same_v<T, std::monostate>)
      return Json();
    else
      return Json(held);
  };
  return std::visit(convert, value);
}

/// Adds the settings that a tensor carries. The tensor must have been added, and takes them along if it is taken out.
inline void add_settings(SafetensorsWriter& writer, const std::string& tensor,
                         const std::vector<CarriedSettings>& all) {
  auto& metadata = PrivateAccess::of(writer).entries.at(tensor).metadata;
  for (const auto& [carrier, values, compared] : all) {
    if (!tensor.ends_with(carrier)) continue;  // It has been renamed, so no loader would take it for this layer's.
    metadata[settings_version_key] = "1";
    for (const auto& [name, value] : *values)
      metadata[setting_key(tensor.substr(0, tensor.size() - carrier.size()) + name)] = to_json(value).dump();
  }
}

/// The setting with this prefix and name, which is null if the file has none.
inline Settings saved_setting(const char* function, const Checkpoint& file, const std::string& name) {
  const std::string key = setting_key(name);
  const std::string label = join({"the setting ", quote(name)});
  if (!file.has_metadata(key)) return {nullptr, label, function};
  if (const auto version = file.metadata<std::string>(settings_version_key); version != "1")
    fail(function, {"the file's settings are of version ", quote(version), ", but this heed reads version 1"});
  return Settings::parse(file.metadata<std::string>(key), label, function);
}

/// An integer that the program gives must be found exactly. Any other number may differ a little, since it may have
/// been worked out by another maths library, or have passed through a float.
inline bool is_same_setting(const Json& given, const Json& found, double relative_tolerance) {
  if (given.is_array() && found.is_array()) {
    return std::equal(given.begin(), given.end(), found.begin(), found.end(),
                      [=](const Json& x, const Json& y) { return is_same_setting(x, y, relative_tolerance); });
  }
  if (!given.is_number_float() || !found.is_number()) return given == found;
  return std::abs(given.get<double>() - found.get<double>()) <= relative_tolerance * std::abs(given.get<double>());
}

/// The settings of each layer in a module, to be compared with those in a file.
class ModuleSettings {
 public:
  void add(const std::string& tensor, const std::vector<CarriedSettings>& all) {
    for (const CarriedSettings& layer : all) {
      if (seen_.insert(layer.values.get()).second)
        layers_.emplace_back(tensor.substr(0, tensor.size() - layer.carrier.size()), layer);
    }
  }

  void check_against(const char* function, const Checkpoint& file) const {
    for (const auto& [prefix, layer] : layers_) check_layer(function, file, prefix, layer);
  }

 private:
  /// A layer for which the file has no setting at all is not checked: its weights came from elsewhere.
  static void check_layer(const char* function, const Checkpoint& file, const std::string& prefix,
                          const CarriedSettings& layer) {
    const auto is_saved = [&](const auto& entry) { return file.has_metadata(setting_key(prefix + entry.first)); };
    if (std::ranges::none_of(*layer.compared, is_saved)) return;
    for (const auto& [name, unset] : *layer.compared) {
      const Json in_module = layer.values->contains(name) ? to_json(layer.values->at(name)) : Json();
      const Settings in_file = saved_setting(function, file, prefix + name);
      const Json if_unset = to_json(unset);
      const auto in_effect = [&](const Json& value) { return value.is_null() ? if_unset : value; };
      if (is_same_setting(in_effect(in_module), in_effect(in_file.json()), 1e-7)) continue;
      fail(function,
           {"the setting ", quote(prefix + name), " is ", shown(in_file.json(), "one list"), " in the file, but ",
            shown(in_module, "another list"), " in the module, so the same weights would give other results; ",
            "if you mean that, give {.weights_only = true}"});
    }
  }

  static std::string shown(const Json& value, const char* as_list) {
    if (value.is_null()) return "not set";
    return value.is_structured() ? as_list : quote(value.is_string() ? value.get<std::string>() : value.dump());
  }

  std::vector<std::pair<std::string, CarriedSettings>> layers_;  // each after its prefix
  std::set<const SettingMap*> seen_;
};

}  // namespace heed::detail
