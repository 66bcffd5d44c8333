#pragma once

#include <algorithm>
#include <filesystem>
#include <memory>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "heed/io/json.hpp"

namespace heed::detail {

/// The parts of a text between its spaces.
inline std::vector<std::string> words_of(std::string_view text) {
  std::vector<std::string> words;
  std::istringstream stream{std::string(text)};
  for (std::string word; stream >> word;) words.push_back(word);
  return words;
}

/// A place in a JSON document. Whatever is missing, of the wrong type or not supported is refused by its name.
///
/// A reader accounts for every key that the file's own library knows: it reads the key, or lists it in `ignore` or
/// `forbid`. `unknown` then names what is left.
class Settings {
 public:
  Settings() : Settings(Json(), "") {}

  /// `file` names the document in messages, after any `function`.
  Settings(Json root, std::string file, const char* function = nullptr)
      : document_(std::make_shared<Document>(std::move(root), std::move(file), function)), value_(&document_->root) {}

  static Settings parse(std::string_view text, const std::string& file, const char* function = nullptr) {
    Json root;
    const std::string complaint = parse_json(text, RepeatedKeys::take_last, root);
    if (!complaint.empty()) Settings(nullptr, file, function).raise(file + " " + complaint);
    return {std::move(root), file, function};
  }

  static Settings read(const std::filesystem::path& path, const char* function = nullptr) {
    const InputFile file(function != nullptr ? function : "read", path);
    file.refuse_impostors("JSON");
    if (file.size() > max_json_bytes) file.refuse({"has ", file.size(), " bytes; the limit is ", max_json_bytes});
    return parse(file.read(0, file.size()), file.name, function);
  }

  /// An absent file has no settings.
  static Settings read_if_there(const std::filesystem::path& path, const char* function = nullptr) {
    std::error_code ignored;
    return exists(symlink_status(path, ignored)) ? read(path, function) : Settings(nullptr, quote_path(path), function);
  }

  /// A member of an object. One that is absent counts as null.
  Settings operator[](const std::string& key) const {
    if (given() && !is_object()) refuse("must be an object");
    const auto found = value_->find(key);
    if (found != value_->end()) document_->asked_for.insert(&*found);
    return child(found == value_->end() ? document_->absent : *found, key);
  }

  /// Whether an object has this member, even as null.
  bool has(const std::string& key) const { return value_->contains(key); }

  const Json& json() const { return *value_; }
  const std::string& file() const { return document_->file; }
  bool given() const { return !value_->is_null(); }
  bool empty() const { return value_->empty(); }  // null, or a list or an object with nothing in it
  bool is_object() const { return value_->is_object(); }
  bool is_list() const { return value_->is_array(); }
  bool is_string() const { return value_->is_string(); }

  /// Each gives `otherwise` for null, if there is one.
  bool flag(std::optional<bool> otherwise = {}) const { return as(otherwise, value_->is_boolean(), "true or false"); }
  double number(std::optional<double> otherwise = {}) const { return as(otherwise, value_->is_number(), "a number"); }
  std::string string(const std::optional<std::string>& otherwise = {}) const {
    return as(otherwise, is_string(), "a string");
  }
  int whole(std::optional<int> otherwise = {}) const {
    const double value = value_->is_number() ? number() : -1;
    return as(otherwise, value >= 0 && value <= 0x1p24 && value == static_cast<int>(value),
              "a whole number from 0 to 2^24");
  }

  /// Null has no items and no members.
  std::vector<Settings> items() const {
    if (given() && !is_list()) refuse("must be a list");
    std::vector<Settings> all;
    for (const Json& item : *value_) all.push_back({document_, &item, join({name_, "[", all.size(), "]"})});
    return all;
  }

  std::vector<double> numbers() const {
    std::vector<double> all;
    for (const Settings& item : items()) all.push_back(item.number());
    return all;
  }

  /// Calls `visit(key, member)`.
  template <class Visit>
  void for_each_member(const Visit& visit) const {
    if (given() && !is_object()) refuse("must be an object");
    for (auto at = value_->begin(); at != value_->end(); ++at) visit(at.key(), child(*at, at.key()));
  }

  /// Each refuses anything but null and what is supported.
  void expect(std::initializer_list<std::string_view> supported) const {
    if (!given() || (is_string() && std::find(supported.begin(), supported.end(), string()) != supported.end())) return;
    std::string names;
    for (const std::string_view name : supported) names += (names.empty() ? "" : ", ") + quote(name);
    refuse("only these are supported: " + names);
  }
  void expect_value(const Json& supported) const {
    if (given() && *value_ != supported) refuse("only " + supported.dump() + " is supported");
  }
  void expect_absent() const {
    if (given()) refuse("this is not supported");
  }

  /// The members with these keys, which have spaces between them.
  std::vector<Settings> each(std::string_view keys) const {
    std::vector<Settings> members;
    for (const std::string& key : words_of(keys)) members.push_back((*this)[key]);
    return members;
  }

  /// Members that cannot change the result.
  void ignore(std::string_view keys) const { each(keys); }

  /// Members that would change the result and are not supported, so that each must be empty.
  void forbid(std::string_view keys) const {
    for (const Settings& member : each(keys)) {
      if (!member.empty()) member.expect_absent();
    }
  }

  /// The names of the members that nothing has asked for, as a list for a message.
  std::string unknown() const {
    std::string names;
    for_each_member([&](const std::string& /*key*/, const Settings& member) {
      if (!member.empty() && !document_->asked_for.contains(member.value_))
        names += (names.empty() ? "" : ", ") + quote(member.name_);
    });
    return names;
  }

  /// Raises "<name> in <file> is <value>, but <why>".
  [[noreturn]] void refuse(std::string_view why) const {
    const std::string value = value_ == &document_->absent ? "missing"
                              : is_string()                ? quote(value_->get_ref<const std::string&>())
                              : value_->is_primitive()     ? value_->dump()
                                                           : (is_list() ? "a list" : "an object");
    raise(join({printable(name_), name_.empty() ? "" : " in ", file(), " is ", value, ", but ", why}));
  }

 private:
  struct Document {
    Document(Json all, std::string label, const char* caller)
        : root(std::move(all)), file(std::move(label)), function(caller) {}

    Json root;
    std::string file;
    const char* function;
    Json absent;
    std::unordered_set<const Json*> asked_for;
  };

  Settings(std::shared_ptr<Document> document, const Json* value, std::string name)
      : document_(std::move(document)), value_(value), name_(std::move(name)) {}

  Settings child(const Json& value, const std::string& key) const {
    return {document_, &value, name_.empty() ? key : name_ + "." + key};
  }

  template <class V>
  V as(const std::optional<V>& otherwise, bool fits, const char* wanted) const {
    if (!given() && otherwise) return *otherwise;
    if (!fits) refuse(join({"must be ", wanted}));
    return value_->get<V>();
  }

  [[noreturn]] void raise(const std::string& message) const {
    if (document_->function != nullptr) fail(document_->function, {message});
    fail_with(message);
  }

  std::shared_ptr<Document> document_;
  const Json* value_;
  std::string name_;
};

}  // namespace heed::detail
