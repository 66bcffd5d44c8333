// Guesses at a text's next tokens, from what followed its last few tokens before: prompt lookup decoding (Saxena,
// 2023).
#pragma once

#include <algorithm>
#include <vector>

#include "memory.hpp"

namespace models {

/// The child of a node that has this token, or -1.
inline Index child_of(const Step& tree, Index node, int id) {
  for (std::size_t i = 0; i < tree.parents.size(); ++i) {
    if (tree.parents[i] == node && tree.ids[i] == id) return static_cast<Index>(i);
  }
  return -1;
}

/// Where the text went on after the earlier places that end as it does: longest matches first, and then the latest.
inline std::vector<Index> continuations(const text::Ids& text, std::size_t most) {
  constexpr Index longest = 4;
  std::vector<std::pair<Index, Index>> matches;  // the length, and where it ends
  for (Index end = 1; end < std::ssize(text); ++end) {
    const auto back = std::make_reverse_iterator(text.begin() + end);
    const Index length = std::mismatch(back, back + std::min(end, longest), text.rbegin()).first - back;
    if (length > 0) matches.emplace_back(length, end);
  }
  std::sort(matches.rbegin(), matches.rend());
  std::vector<Index> starts;
  for (std::size_t i = 0; i < std::min(most, matches.size()); ++i) starts.push_back(matches[i].second);
  return starts;
}

/// The text's last token, as the root of up to `drafts` guesses, none deeper than `depth`. Each continuation gets half
/// of the guesses that are left, and the last gets them all.
inline Step draft(const text::Ids& text, Index drafts, Index depth) {
  if (drafts == 0) return {{text.back()}};
  Step tree{{text.back()}, {-1}};
  const std::vector<Index> starts = continuations(text, 4);
  for (const Index& start : starts) {
    Index share = drafts + 1 - std::ssize(tree.ids);
    if (&start != &starts.back()) share -= share / 2;
    for (Index node = 0, at = start; share > 0 && at < std::min(std::ssize(text), start + depth); ++at) {
      const int id = text[static_cast<std::size_t>(at)];
      if (child_of(tree, node, id) < 0) {
        tree.ids.push_back(id);
        tree.parents.push_back(node);
        --share;
      }
      node = child_of(tree, node, id);
    }
  }
  return tree;
}

}  // namespace models
