#include "settings.hpp"

#include <algorithm>
#include <heed/io/json.hpp>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <unordered_set>

#include "file.hpp"

namespace text {

using Json = nlohmann::json;

struct Settings::Document {
  std::string file;
  Json root;
  Json null;
  mutable std::unordered_set<const Json*> asked_for;
};

Settings::Settings(std::shared_ptr<const Document> document, const Json* value, std::string name)
    : document_(std::move(document)), value_(value), name_(std::move(name)) {}

Settings Settings::read(const std::filesystem::path& path) {
  return parse(read_file(path, 100'000'000), quote_path(path));
}

Settings Settings::read_if_there(const std::filesystem::path& path) {
  return exists(symlink_status(path)) ? read(path) : parse("null", quote_path(path));
}

Settings Settings::parse(std::string_view json, std::string file) {
  if (json.starts_with("version https://git-lfs")) {
    throw std::runtime_error(file + " is a Git LFS pointer, not the data; run `git lfs pull` in its repository");
  }
  auto document = std::make_shared<Document>();
  const std::string complaint = heed::detail::parse_json(json, heed::detail::RepeatedKeys::take_last, document->root);
  if (!complaint.empty()) throw std::runtime_error(file + " " + shown(complaint));
  document->file = std::move(file);
  return {document, &document->root, ""};
}

Settings Settings::operator[](const std::string& key) const {
  if (given() && !value_->is_object()) refuse("must be an object");
  const auto found = value_->find(key);
  if (found != value_->end()) document_->asked_for.insert(&*found);
  return {document_, found == value_->end() ? &document_->null : &*found, name_.empty() ? key : name_ + "." + key};
}

bool Settings::given() const { return !value_->is_null(); }
bool Settings::has(const std::string& key) const { return value_->contains(key); }
bool Settings::empty() const { return value_->empty(); }
bool Settings::is_object() const { return value_->is_object(); }
bool Settings::is_list() const { return value_->is_array(); }
bool Settings::is_string() const { return value_->is_string(); }

bool Settings::flag(std::optional<bool> otherwise) const {
  if (!given() && otherwise) return *otherwise;
  if (!value_->is_boolean()) refuse("must be true or false");
  return value_->get<bool>();
}

double Settings::number(std::optional<double> otherwise) const {
  if (!given() && otherwise) return *otherwise;
  if (!value_->is_number()) refuse("must be a number");
  return value_->get<double>();
}

int Settings::whole(std::optional<int> otherwise) const {
  if (!given() && otherwise) return *otherwise;
  const double value = value_->is_number() ? number() : -1;
  if (value < 0 || value > 0x1p24 || value != static_cast<int>(value)) refuse("must be a whole number from 0 to 2^24");
  return static_cast<int>(value);
}

std::string Settings::string(const char* otherwise) const {
  if (!given() && otherwise != nullptr) return otherwise;
  if (!is_string()) refuse("must be a string");
  return value_->get<std::string>();
}

std::vector<Settings> Settings::items() const {
  if (given() && !is_list()) refuse("must be a list");
  std::vector<Settings> items;
  for (const Json& item : *value_)
    items.push_back({document_, &item, name_ + "[" + std::to_string(items.size()) + "]"});
  return items;
}

void Settings::for_each_member(const std::function<void(const std::string&, const Settings&)>& visit) const {
  if (given() && !value_->is_object()) refuse("must be an object");
  for (auto member = value_->begin(); member != value_->end(); ++member) {
    visit(member.key(), {document_, &*member, name_.empty() ? member.key() : name_ + "." + member.key()});
  }
}

void Settings::expect(std::initializer_list<std::string_view> supported) const {
  if (!given() || (is_string() && std::find(supported.begin(), supported.end(), string()) != supported.end())) return;
  std::string names;
  for (const std::string_view name : supported) names.append(names.empty() ? "" : ", ").append(quote(name));
  refuse("only these are supported: " + names);
}

void Settings::expect_absent() const {
  if (given()) refuse("this is not supported");
}

void Settings::expect_flag(bool supported) const {
  if (flag(supported) != supported) refuse(supported ? "only true is supported" : "only false is supported");
}

void Settings::expect_value(std::string_view supported_json) const {
  if (given() && *value_ != Json::parse(supported_json))
    refuse("only " + std::string(supported_json) + " is supported");
}

std::vector<Settings> Settings::each(std::string_view keys) const {
  std::vector<Settings> members;
  std::istringstream words{std::string(keys)};
  for (std::string key; words >> key;) members.push_back((*this)[key]);
  return members;
}

void Settings::ignore(std::string_view keys) const { each(keys); }

void Settings::forbid(std::string_view keys) const {
  for (const Settings& member : each(keys)) {
    if (!member.empty()) member.expect_absent();
  }
}

void Settings::warn_of_unknown() const {
  std::string names;
  for_each_member([&](const std::string& /*key*/, const Settings& member) {
    if (!member.empty() && !document_->asked_for.contains(member.value_))
      names.append(names.empty() ? "" : ", ").append(quote(member.name_));
  });
  if (!names.empty()) std::cerr << "Ignoring unknown settings in " << document_->file << ": " << names << '\n';
}

void Settings::refuse(std::string_view why) const {
  const std::string value = value_ == &document_->null ? "missing"
                            : is_string()              ? quote(value_->get_ref<const std::string&>())
                            : value_->is_primitive()   ? value_->dump()
                            : is_list()                ? "a list"
                                                       : "an object";
  throw std::runtime_error(
      (name_.empty() ? "" : shown(name_) + " in ").append(document_->file + " is " + value + ", but ").append(why));
}

}  // namespace text
