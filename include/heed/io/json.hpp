#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <string_view>
#include <vector>

#include "heed/io/mapped_file.hpp"

namespace heed::detail {

using Json = nlohmann::json;

inline constexpr Index max_json_bytes = 100'000'000;  // the safetensors format's own limit
inline constexpr int max_json_depth = 64;

/// Reads JSON only to measure its depth, to find a repeated key, and to keep the parser's complaint without an
/// exception.
struct JsonCheck : Json::json_sax_t {
  std::vector<std::set<std::string>> open;  // the keys so far of each object or list that has yet to end
  std::optional<std::string> repeated_key;
  std::string complaint;

  bool too_deep() const { return std::ssize(open) > max_json_depth; }

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return true; }
  bool string(string_t& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool key(string_t& name) override {
    if (!open.back().insert(name).second) repeated_key = name;
    return true;
  }
  bool start_object(std::size_t /*size*/) override {
    open.emplace_back();
    return !too_deep();
  }
  bool end_object() override {
    open.pop_back();
    return true;
  }
  bool start_array(std::size_t size) override { return start_object(size); }
  bool end_array() override { return end_object(); }
  bool parse_error(std::size_t /*at*/, const std::string& /*token*/, const Json::exception& error) override {
    complaint = error.what();
    return false;
  }
};

enum class RepeatedKeys { refuse, take_last };

/// Parses a JSON object that is all or part of `file`. A UTF-8 byte-order mark is skipped.
inline Json parse_object(const FileBytes& file, std::string_view text, RepeatedKeys repeated) {
  if (std::ssize(text) > max_json_bytes)
    file.refuse({"has ", text.size(), " bytes of JSON; the limit is ", max_json_bytes});
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF") ||
      text.substr(0, 2).find('\0') != std::string_view::npos) {
    file.refuse({"seems to be UTF-16 text; save it as UTF-8"});
  }
  if (text.find('\0') != std::string_view::npos) file.refuse({"has invalid JSON: it holds a zero byte"});
  JsonCheck check;
  if (!Json::sax_parse(text, &check)) {
    if (check.too_deep()) file.refuse({"has JSON nested more than ", max_json_depth, " deep"});
    file.refuse({"has invalid JSON: ", printable(check.complaint.substr(check.complaint.find("] ") + 2, 300))});
  }
  if (check.repeated_key && repeated == RepeatedKeys::refuse)
    file.refuse({"has ", quote(*check.repeated_key), " twice"});
  Json json = Json::parse(text, nullptr, false);
  if (!json.is_object()) file.refuse({"must hold a JSON object, but holds ", json.type_name()});
  return json;
}

/// An object's member, or null.
inline const Json& member(const Json& object, const char* key) {
  static const Json none;
  const auto found = object.find(key);
  return found == object.end() ? none : *found;
}

}  // namespace heed::detail
