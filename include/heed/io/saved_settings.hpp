// A layer's settings in a safetensors file. Each is one entry of the metadata: "heed:", the layer's prefix and the
// setting's name, with a value in JSON. docs/files.md has the format.
#pragma once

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

}  // namespace heed::detail
