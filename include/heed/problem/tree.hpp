// A tree of draft tokens, as in speculative decoding. Each sees the cache, its ancestors and itself.
#pragma once

#include <memory>
#include <span>

#include "heed/options/number_list.hpp"

namespace heed::detail {

/// The largest tree that `reserve` covers.
inline constexpr Index reserved_drafts = 64;

/// In depth-first order a node's descendants follow it, so ancestry is a test of one range.
struct TreeNode {
  Index parent;  // -1 for a token that follows the cache's last
  Index depth = 0;
  Index order = 0;  // its place in depth-first order
  Index size = 1;   // of its subtree
  Index next = 0;   // while the tree is built, the place for its next child

  bool is_seen_by(const TreeNode& other) const { return other.order >= order && other.order < order + size; }
};

/// Checks a list of parents, and fills a node for each.
inline void build_tree(const char* function, const AnyView& parents, std::span<TreeNode> nodes) {
  for (Index i = 0; i < std::ssize(nodes); ++i)
    std::construct_at(&nodes[to_size(i)], TreeNode{whole_number(function, "parents", parents, i, -1, i - 1)});
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (node->parent >= 0) nodes[to_size(node->parent)].size += node->size;
  }
  TreeNode root{.parent = -1, .depth = -1};
  for (TreeNode& node : nodes) {
    TreeNode& parent = node.parent < 0 ? root : nodes[to_size(node.parent)];
    node.depth = parent.depth + 1;
    node.order = std::exchange(parent.next, parent.next + node.size);
    node.next = node.order + 1;
  }
}

}  // namespace heed::detail
