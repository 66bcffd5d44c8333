// Reads the tensors under one prefix of a checkpoint, and keeps count of which were used.
#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "heed/io/checkpoint.hpp"

namespace heed::detail {

class PrefixReader {
 public:
  /// Stands for any extent in an expected shape.
  static constexpr Index any = -1;

  PrefixReader(const char* function, const Checkpoint& checkpoint, const std::string& prefix)
      : function_(function), checkpoint_(checkpoint), prefix_(prefix) {
    if (prefix.empty()) return;
    if (!prefix.ends_with('.')) prefix_ += '.';
    if (!under(prefix_).empty()) return;
    // GPT-2 is published both with and without this.
    const std::string optional = "transformer.";
    const std::string other = prefix_.starts_with(optional) ? prefix_.substr(optional.size()) : optional + prefix_;
    if (!under(other).empty()) {
      prefix_ = other;
    } else if (!under(prefix).empty()) {
      prefix_ = prefix;  // `parameters` joins a prefix to a name as it is, with no dot between.
    }
  }

  const char* function() const { return function_; }
  const Checkpoint& checkpoint() const { return checkpoint_; }
  const std::string& prefix() const { return prefix_; }
  std::string label(const std::string& name) const { return quote(prefix_ + name); }
  bool has(const std::string& name) const { return checkpoint_.contains(prefix_ + name); }

  /// Whether a module that holds this one, at any depth, has a tensor of this name.
  bool has_around(const std::string& name) const {
    for (std::size_t end = 0; end < prefix_.size(); ++end) {
      if ((end == 0 || prefix_[end - 1] == '.') && checkpoint_.contains(prefix_.substr(0, end) + name)) return true;
    }
    return false;
  }

  void ignore(const std::string& name) { used_->insert(prefix_ + name); }

  /// All the names that start so.
  void ignore_all(const std::string& start) {
    for (const std::string& name : under(prefix_ + start)) used_->insert(name);
  }
  bool has_any(const std::string& start) const { return !under(prefix_ + start).empty(); }

  [[noreturn]] void refuse(const std::string& name, std::initializer_list<MessagePart> parts) const {
    fail(function_, {label(name), " ", join(parts)});
  }

  std::string hint(const std::string& name) const { return near_names(prefix_ + name, checkpoint_.names()); }

  /// A tensor of floats of this shape, which then counts as used.
  StoredArray find(const std::string& name, std::span<const Index> expected) {
    if (!has(name)) {
      const bool has_dot = prefix_.empty() || prefix_.ends_with('.');
      refuse(name, {"is missing", has_dot ? "" : ", and so is " + quote(prefix_ + '.' + name), hint(name)});
    }
    StoredArray array = PrivateAccess::of(checkpoint_).arrays.at(prefix_ + name);
    std::vector<Index>& shape = array.shape;
    // ggml leaves out the leading axes of extent 1.
    while (PrivateAccess::of(checkpoint_).is_gguf && shape.size() < expected.size()) shape.insert(shape.begin(), 1);
    const auto fits = [](Index found, Index wanted) { return wanted == any || found == wanted; };
    if (!std::equal(shape.begin(), shape.end(), expected.begin(), expected.end(), fits)) {
      std::string wanted;
      for (const Index extent : expected)
        wanted += join({wanted.empty() ? "[" : ", ", extent == any ? MessagePart("any") : MessagePart(extent)});
      refuse(name, {"must be ", wanted, "], but is ", std::span(shape)});
    }
    array.check_readable(function_, label(name));
    if (!array.is_floating()) {
      refuse(name, {"must be of a floating type, but is ", quote(array.type_name),
                    "; quantised weights are read only from GGUF"});
    }
    ignore(name);
    return array;
  }

  template <class T, int Rank>
  Tensor<T, Rank> read(const std::string& name, const Extents<Rank>& expected) {
    return find(name, expected).template read<T, Rank>(function_, label(name));
  }

  /// The names under the prefix, without it.
  std::vector<std::string> names() const {
    std::vector<std::string> all = under(prefix_);
    for (std::string& name : all) name.erase(0, prefix_.size());
    return all;
  }

  /// A tensor that nothing read means that the layer would compute something other than the model does.
  ///
  /// A prefix with no dot, such as "layer1", is also the start of others, such as "layer10" and "layer1_norm". There a
  /// tensor is known to be this layer's only if it lies in a module that was read, or in one of `modules`.
  void check_all_used(std::set<std::string> modules = {}) const {
    const auto module_of = [&](const std::string& name) {
      return name.substr(prefix_.size(), name.find('.', prefix_.size()) - prefix_.size());
    };
    const std::vector<std::string> all = under(prefix_);
    for (const std::string& name : all) {
      if (used_->contains(name)) modules.insert(module_of(name));
    }
    for (const std::string& name : all) {
      if (!used_->contains(name) && (prefix_.empty() || prefix_.ends_with('.') || modules.contains(module_of(name)))) {
        fail(function_,
             {quote(name), " lies under the prefix, but the layer has no use for it, so it would not match the model",
              near_names(name, checkpoint_.names())});
      }
    }
  }

 protected:
  void move_to(std::string prefix) { prefix_ = std::move(prefix); }

 private:
  std::vector<std::string> under(const std::string& prefix) const {
    std::vector<std::string> names;
    const auto& arrays = PrivateAccess::of(checkpoint_).arrays;
    for (auto at = arrays.lower_bound(prefix); at != arrays.end() && at->first.starts_with(prefix); ++at)
      names.push_back(at->first);
    return names;
  }

  const char* function_;
  const Checkpoint& checkpoint_;
  std::string prefix_;
  std::shared_ptr<std::set<std::string>> used_ = std::make_shared<std::set<std::string>>();  // Copies share it.
};

}  // namespace heed::detail
