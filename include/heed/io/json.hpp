#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "heed/io/input_file.hpp"

namespace heed::detail {

using Json = nlohmann::json;

inline constexpr Index max_json_bytes = 100'000'000;  // the safetensors format's own limit
inline constexpr int max_json_depth = 64;

enum class RepeatedKeys { refuse, take_last };

/// Receives what nlohmann's parser finds, and builds the document. `Json::parse` cannot limit the depth or refuse a
/// repeated key, unless it is given a callback, with which it takes quadratic time over many objects.
class JsonBuilder {
 public:
  JsonBuilder(Json& document, RepeatedKeys repeated) : next_(&document), repeated_(repeated) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(Json::number_integer_t value) { return add(value); }
  bool number_unsigned(Json::number_unsigned_t value) { return add(value); }
  bool number_float(Json::number_float_t value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  bool binary(Json::binary_t& value) { return add(std::move(value)); }
  bool start_object(std::size_t /*size*/) { return add(Json::object()); }
  bool start_array(std::size_t /*size*/) { return add(Json::array()); }
  bool end_object() { return open_.pop_back(), true; }
  bool end_array() { return end_object(); }

  bool key(std::string& name) {
    if (repeated_ == RepeatedKeys::refuse && open_.back()->contains(name)) return stop({"has ", quote(name), " twice"});
    next_ = &(*open_.back())[name];
    return true;
  }

  bool parse_error(std::size_t /*at*/, const std::string& /*token*/, const Json::exception& error) {
    const std::string_view text = error.what();
    return stop({"has invalid JSON: ", printable(text.substr(text.find("] ") + 2, 300))});
  }

  std::string complaint;

 private:
  bool add(Json value) {
    if (!open_.empty() && open_.back()->is_array()) next_ = &open_.back()->emplace_back();
    if ((*next_ = std::move(value)).is_structured()) open_.push_back(next_);
    return std::ssize(open_) <= max_json_depth || stop({"has JSON nested more than ", max_json_depth, " deep"});
  }

  bool stop(std::initializer_list<MessagePart> parts) {
    complaint = join(parts);
    return false;
  }

  Json* next_;               // where the next value goes
  std::vector<Json*> open_;  // the objects and lists that have yet to end
  RepeatedKeys repeated_;
};

/// Returns what is wrong with the text, to follow a file's name, or "". A UTF-8 byte-order mark is skipped.
inline std::string parse_json(std::string_view text, RepeatedKeys repeated, Json& document) {
  // The parser would take a zero byte for the end.
  if (text.find('\0') != std::string_view::npos)
    return "has invalid JSON: it holds a zero byte, as UTF-16 does; save it as UTF-8";
  JsonBuilder builder(document, repeated);
  Json::sax_parse(text, &builder);
  return builder.complaint;
}

/// Parses a JSON object that is all or part of `file`.
inline Json parse_object(const InputFile& file, Index offset, Index bytes, RepeatedKeys repeated) {
  if (bytes > max_json_bytes) file.refuse({"has ", bytes, " bytes of JSON; the limit is ", max_json_bytes});
  Json json;
  if (const std::string complaint = parse_json(file.read(offset, bytes), repeated, json); !complaint.empty())
    file.refuse({complaint});
  if (!json.is_object()) file.refuse({"must hold a JSON object, but holds ", json.type_name()});
  return json;
}

/// An object's member, or null.
inline const Json& member(const Json& object, const char* key) {
  static const Json none;
  const auto found = object.find(key);
  return found == object.end() ? none : *found;
}

/// A member that is a list of extents or offsets. `owner` names the object in messages.
inline std::vector<Index> whole_numbers(const InputFile& file, const std::string& owner, const Json& entry,
                                        const char* key) {
  const Json& list = member(entry, key);
  const auto whole = [](const Json& n) {
    return n.is_number_unsigned() && n.get<std::uint64_t>() < std::uint64_t{1} << 62;
  };
  if (!list.is_array() || std::ssize(list) > max_stored_axes || !std::all_of(list.begin(), list.end(), whole)) {
    file.refuse(
        {"must give ", key, " of ", owner, " as a list of at most ", max_stored_axes, " whole numbers below 2^62"});
  }
  std::vector<Index> numbers;
  for (const Json& n : list) {
    const auto number = n.get<std::int64_t>();
    if (to_index(number) != number)
      file.refuse({"has ", number, " in ", key, " of ", owner, ", which is more than this platform can address"});
    numbers.push_back(to_index(number));
  }
  return numbers;
}

}  // namespace heed::detail
