#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

namespace text {

/// Tokens such as <|endoftext|>, which are picked out of a text before it is cut into words. They are kept as a trie,
/// so that a search takes no longer for there being many.
class AddedTokens {
 public:
  void add(std::string_view token, int id) {
    std::size_t node = 0;
    for (const char byte : token) node = children_.try_emplace({node, byte}, children_.size() + 1).first->second;
    ids_.resize(children_.size() + 1, none);
    ids_[node] = id;
  }

  /// Appends the id of each that occurs, the longest where several do, and has `encode` append those of the rest.
  template <class Encode>
  void find_in(std::string_view text, std::vector<int>& ids, const Encode& encode) const {
    std::size_t done = 0;
    for (std::size_t at = 0; at < text.size(); at = std::max(at + 1, done)) {
      const auto [id, size] = longest_at_start(text.substr(at));
      if (size == 0) continue;
      if (at > done) encode(text.substr(done, at - done));
      ids.push_back(id);
      done = at + size;
    }
    if (done < text.size()) encode(text.substr(done));
  }

 private:
  static constexpr int none = -1;

  /// Its id and its size, which is 0 if there is none.
  std::pair<int, std::size_t> longest_at_start(std::string_view text) const {
    std::pair<int, std::size_t> longest{none, 0};
    for (std::size_t node = 0, size = 1; size <= text.size(); ++size) {
      const auto child = children_.find({node, text[size - 1]});
      if (child == children_.end()) break;
      node = child->second;
      if (ids_[node] != none) longest = {ids_[node], size};
    }
    return longest;
  }

  std::map<std::pair<std::size_t, char>, std::size_t> children_;  // by a node and the next byte; the root is 0
  std::vector<int> ids_;                                          // of the token that ends at each node
};

}  // namespace text
