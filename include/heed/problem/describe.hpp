// Checks a call's shapes and options, and turns them into a Problem. Nothing is written before this has passed.
#pragma once

#include <optional>

#include "heed/core/context.hpp"
#include "heed/problem/problem.hpp"

namespace heed::detail {

/// The extents of Q, K and V, as [batch, heads, tokens, features]. For a cache, those of K and V count pages.
struct QkvExtents {
  Extents<4> q;
  Extents<4> k;
  Extents<4> v;
  const Paging* cache = nullptr;
  Index rotary_axes = 0;     // of a layer's Rope; 0 if nothing rotates
  bool has_beams = false;    // Each sequence of K and V may serve several consecutive ones of Q.
  bool is_recorded = false;  // on a tape, so that a Var among the options gets its gradient
};

/// A Problem whose constructor does the checks. It owns the scratch in which its sequences lie.
class CheckedProblem : public Problem {
 public:
  CheckedProblem(const char* name, const QkvExtents& arguments, const AttentionOptions& options, Context& context);

  static Index scratch_bytes(Index batch_size, Index drafts = 0) {
    return round_up(batch_size * size_of<Sequence>, cache_line) + round_up(drafts * size_of<TreeNode>, cache_line);
  }

 private:
  void check_heads(const QkvExtents& arguments);
  Index place(const SequenceLayout& layout, Placement Sequence::*side);
  void place_sequences(const QkvExtents& arguments, const AttentionOptions& options, Context& context);
  void describe_tree(const Paging* cache, const AnyView& parents, Arena& arena);
  void describe_positions(const QkvExtents& arguments, const AttentionOptions& options, bool is_dry);
  void check_learned(const AttentionOptions& options, bool is_recorded) const;
  void describe_scores(const AttentionOptions& options);
  void check_broadcast(const char* name, const AnyView& mask, bool cached) const;
  void describe_band(const AttentionOptions& options, const Paging* cache);
  void apply_cache_window(const Band& kept);
  void describe_masks(const AttentionOptions& options, bool cached);
  void describe_bias(const AttentionOptions& options, bool cached);
  void refuse_left_padding(bool cached) const;
  const char* positional_option(const QkvExtents& arguments, const AttentionOptions& options) const;
  void align(const QkvExtents& arguments, const AttentionOptions& options);

  std::optional<ScratchFrame> scratch_;
  Sequence* placed_ = nullptr;
};

}  // namespace heed::detail

#ifndef HEED_SEPARATE_KERNELS
#include "heed/problem/describe.inl"
#endif
