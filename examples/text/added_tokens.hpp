#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "unicode.hpp"

namespace text {

/// Tokens such as <|endoftext|>, which are picked out of a text before it is cut into words. They are kept as a trie,
/// so that a search takes no longer for there being many.
class AddedTokens {
  static constexpr int none = -1;

 public:
  struct Token {
    int id = none;
    bool takes_spaces_before = false;  // tokenizers' lstrip
    bool takes_spaces_after = false;   // and its rstrip
  };

  void add(std::string_view content, const Token& token) {
    std::size_t node = 0;
    for (const char byte : content) node = children_.try_emplace({node, byte}, children_.size() + 1).first->second;
    tokens_.resize(children_.size() + 1);
    tokens_[node] = token;
  }

  /// Appends the id of each that occurs, the longest where several do, and has `encode` append those of the rest.
  template <class Encode>
  void find_in(std::string_view text, std::vector<int>& ids, const Encode& encode) const {
    std::size_t done = 0;
    for (std::size_t at = 0; at < text.size(); at = std::max(at + 1, done)) {
      const auto [token, size] = longest_at_start(text.substr(at));
      if (size == 0) continue;
      const std::string_view before = text.substr(done, at - done);
      if (const auto rest = token.takes_spaces_before ? without_last_spaces(before) : before; !rest.empty())
        encode(rest);
      ids.push_back(token.id);
      done = token.takes_spaces_after ? text.size() - without_first_spaces(text.substr(at + size)).size() : at + size;
    }
    if (done < text.size()) encode(text.substr(done));
  }

 private:
  /// The token and its size, which is 0 if there is none.
  std::pair<Token, std::size_t> longest_at_start(std::string_view text) const {
    std::pair<Token, std::size_t> longest{};
    for (std::size_t node = 0, size = 1; size <= text.size(); ++size) {
      const auto child = children_.find({node, text[size - 1]});
      if (child == children_.end()) break;
      node = child->second;
      if (tokens_[node].id != none) longest = {tokens_[node], size};
    }
    return longest;
  }

  std::map<std::pair<std::size_t, char>, std::size_t> children_;  // by a node and the next byte; the root is 0
  std::vector<Token> tokens_;                                     // the one that ends at each node
};

}  // namespace text
