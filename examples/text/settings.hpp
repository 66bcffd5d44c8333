#pragma once

#include <filesystem>
#include <functional>
#include <initializer_list>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace text {

/// A place in a JSON file. Whatever is missing, of the wrong type or not supported is refused by its name.
///
/// A reader accounts for every key that the file's own library knows: it reads the key, or lists it in `ignore` or
/// `forbid`. `warn_of_unknown` then names what is left.
class Settings {
 public:
  /// The file may be up to 100 MB.
  static Settings read(const std::filesystem::path& path);

  /// An absent file has no settings.
  static Settings read_if_there(const std::filesystem::path& path);

  /// `file` names the text in messages. It may be 64 deep.
  static Settings parse(std::string_view json, std::string file);

  /// A member of an object. One that is absent counts as null.
  Settings operator[](const std::string& key) const;

  /// Whether an object has this member, even as null.
  bool has(const std::string& key) const;

  bool given() const;
  bool empty() const;  // null, or a list or an object with nothing in it
  bool is_object() const;
  bool is_list() const;
  bool is_string() const;

  /// Each gives `otherwise` for null, if there is one.
  bool flag(std::optional<bool> otherwise = {}) const;
  double number(std::optional<double> otherwise = {}) const;
  int whole(std::optional<int> otherwise = {}) const;  // from 0 to 2^24
  std::string string(const char* otherwise = nullptr) const;

  /// Null has no items and no members.
  std::vector<Settings> items() const;
  void for_each_member(const std::function<void(const std::string&, const Settings&)>& visit) const;

  /// Refuses anything but null and the supported values.
  void expect(std::initializer_list<std::string_view> supported) const;
  void expect_flag(bool supported) const;
  void expect_absent() const;
  void expect_value(std::string_view supported_json) const;

  /// Members that cannot change the result. `keys` has spaces between them.
  void ignore(std::string_view keys) const;

  /// Members that would change the result and are not supported, so that each must be empty.
  void forbid(std::string_view keys) const;

  /// The members with these keys.
  std::vector<Settings> each(std::string_view keys) const;

  /// Names on standard error each member that nothing has asked for. They are not refused, because the libraries that
  /// these files are made for pass over a key that they do not know, and many real files have one.
  void warn_of_unknown() const;

  /// Raises "<name> in <file> is <value>, but <why>".
  [[noreturn]] void refuse(std::string_view why) const;

 private:
  struct Document;

  Settings(std::shared_ptr<const Document> document, const nlohmann::json* value, std::string name);

  std::shared_ptr<const Document> document_;
  const nlohmann::json* value_;
  std::string name_;
};

}  // namespace text
