// Byte-level byte-pair encoding, as in GPT-2: start from a word's bytes, and join neighbours in a learned order.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <queue>
#include <string>
#include <unordered_map>
#include <vector>

#include "settings.hpp"
#include "unicode.hpp"

namespace text {

class BytePairs {
 public:
  explicit BytePairs(const Settings& model) : whole_words_first_(model["ignore_merges"].flag(false)) {
    if (model["dropout"].number(0) != 0) model["dropout"].refuse("this is not supported");
    model["byte_fallback"].expect_value(false);
    model["continuing_subword_prefix"].expect({""});
    model["end_of_word_suffix"].expect({""});
    const Settings vocabulary = model["vocab"];
    vocabulary.for_each_member([&](const std::string& token, const Settings& id) {
      if (const auto bytes = bytes_of(token)) ids_[*bytes] = id.whole();
    });
    for (std::size_t byte = 0; byte < byte_ids_.size(); ++byte) {
      const auto found = ids_.find(std::string(1, static_cast<char>(byte)));
      byte_ids_[byte] = found == ids_.end() ? none : found->second;
      if (found == ids_.end()) model["unk_token"].expect_absent();
    }
    int rank = 0;
    for (const Settings& merge : model["merges"].items()) add_merge(merge, rank++, vocabulary);
  }

  const std::unordered_map<std::string, int>& vocabulary() const { return ids_; }

  void encode(const std::string& word, std::vector<int>& ids) const {
    if (const auto whole = whole_words_first_ ? ids_.find(word) : ids_.end(); whole != ids_.end()) {
      return ids.push_back(whole->second);
    }
    std::vector<Symbol> symbols;
    for (const char byte : word) {
      const int id = byte_ids_[static_cast<unsigned char>(byte)];  // As in Hugging Face's, a byte with none is lost.
      if (id != none) symbols.push_back({id, symbols.size() - 1, symbols.size() + 1});
    }
    join(symbols);
    for (std::size_t at = 0; at < symbols.size(); at = symbols[at].next) ids.push_back(symbols[at].id);
  }

 private:
  static constexpr int none = -1;

  struct Merge {
    int rank;
    int id;
  };

  /// A link in a list. An index outside the vector is an end.
  struct Symbol {
    int id;
    std::size_t previous;
    std::size_t next;
  };

  /// The file spells a byte that prints as that character of Latin-1, and the others, in order, from U+0100 on.
  /// A token with any other character, such as a plain space, can never be reached from a text.
  static std::optional<std::string> bytes_of(const std::string& token) {
    std::string bytes;
    for (std::string_view rest = token; !rest.empty();) {
      const CodePoint point = take_character(rest);
      const int moved = point - 0x100;  // 00 to 20, 7F to A0, and AD
      if (moved > 0x43 || point <= 0x20 || (point >= 0x7F && point <= 0xA0) || point == 0xAD) return std::nullopt;
      bytes += static_cast<char>(moved < 0 ? point : moved <= 0x20 ? moved : moved < 0x43 ? moved - 0x21 + 0x7F : 0xAD);
    }
    return bytes;
  }

  static std::uint64_t pair_of(int left, int right) {
    return static_cast<std::uint64_t>(left) << 32 | static_cast<std::uint32_t>(right);
  }

  /// Older files have "left right", and newer ones ["left", "right"].
  void add_merge(const Settings& merge, int rank, const Settings& vocabulary) {
    std::vector<std::string> parts;
    if (merge.is_string()) {
      const std::string both = merge.string();
      if (const std::size_t gap = both.find(' '); gap != std::string::npos)
        parts = {both.substr(0, gap), both.substr(gap + 1)};
    } else {
      for (const Settings& part : merge.items()) parts.push_back(part.string());
    }
    if (parts.size() != 2) merge.refuse("must be a pair of tokens");
    const auto id_of = [&](const std::string& token) {
      const auto bytes = bytes_of(token);
      if (const auto found = bytes ? ids_.find(*bytes) : ids_.end(); found != ids_.end()) return found->second;
      if (!vocabulary.has(token)) merge.refuse(quote(token) + " is not in the vocabulary");
      return vocabulary[token].whole();
    };
    const int left = id_of(parts[0]);
    const std::uint64_t pair = pair_of(left, id_of(parts[1]));
    merges_[pair] = {rank, id_of(parts[0] + parts[1])};
  }

  /// The pair of lowest rank goes first, and the leftmost of equals. A queue keeps a long word from being quadratic.
  void join(std::vector<Symbol>& symbols) const {
    const auto merge_at = [&](std::size_t at) -> const Merge* {
      if (at >= symbols.size() || symbols[at].id == none || symbols[at].next >= symbols.size()) return nullptr;
      const auto found = merges_.find(pair_of(symbols[at].id, symbols[symbols[at].next].id));
      return found == merges_.end() ? nullptr : &found->second;
    };
    using Candidate = std::pair<int, std::size_t>;
    std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
    const auto consider = [&](std::size_t at) {
      if (const Merge* merge = merge_at(at)) queue.emplace(merge->rank, at);
    };
    for (std::size_t at = 0; at < symbols.size(); ++at) consider(at);
    while (!queue.empty()) {
      const auto [rank, at] = queue.top();
      queue.pop();
      const Merge* merge = merge_at(at);
      if (merge == nullptr || merge->rank != rank) continue;  // An earlier merge took one of the pair.
      Symbol& left = symbols[at];
      Symbol& right = symbols[left.next];
      left = {merge->id, left.previous, right.next};
      right.id = none;
      if (left.next < symbols.size()) symbols[left.next].previous = at;
      consider(left.previous);
      consider(at);
    }
  }

  bool whole_words_first_;
  std::unordered_map<std::string, int> ids_;  // by a token's bytes
  std::array<int, 256> byte_ids_{};
  std::unordered_map<std::uint64_t, Merge> merges_;
};

}  // namespace text
