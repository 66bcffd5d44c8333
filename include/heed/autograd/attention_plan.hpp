// A checked call of attention that lives in a workspace, so that a layer can check once and a tape can keep it.
#pragma once

#include <memory>
#include <span>

#include "heed/autograd/rows.hpp"
#include "heed/cache/page_pool.hpp"

namespace heed::detail {

/// Make one from a call's options, add a layer's own to them, and then `check` it.
class AttentionPlan : public Block {
 public:
  explicit AttentionPlan(const AttentionOptions& call) : options(call) {}

  /// With a tape, the plan takes copies of what the options borrow.
  HEED_NOINLINE void check(const char* function, QkvExtents extents) {
    extents.is_recorded = workspace->tape != nullptr;
    if (extents.is_recorded) own_options();
    if (workspace->is_reserving && extents.cache != nullptr) reserve_tree(function, extents);
    const CheckedProblem checked(function, extents, options, workspace->context());
    problem = checked;
    const Index drafts =
        workspace->is_reserving ? max(std::ssize(problem.tree), reserved_drafts) : std::ssize(problem.tree);
    lists_ =
        workspace->make(3 * CheckedProblem::scratch_bytes(problem.batch) + CheckedProblem::scratch_bytes(0, drafts));
    free_ = Arena(lists_->data);
    problem.sequences = given = copy_list(problem.sequences);
    problem.tree = copy_list(problem.tree);
  }

  /// Has the problem take its queries end to end, without their padding, and its keys too if `with_keys`.
  void remove_padding(bool with_keys) {
    const std::span<Sequence> packed = copy_list(given);
    const auto end_to_end = [](const Placement& place) {
      return Placement{0, place.before, place.valid, place.valid, {}, {}, place.before};
    };
    for (Sequence& sequence : packed) {
      sequence.queries = end_to_end(sequence.queries);
      if (with_keys) sequence.keys = end_to_end(sequence.keys);
    }
    problem.sequences = packed;
  }

  /// Where the tokens lie in the caller's arrays.
  TokenSet given_queries() const { return {given, &Sequence::queries}; }
  TokenSet given_keys() const { return {given, &Sequence::keys}; }

  /// Where they lie in the problem's.
  TokenSet queries() const { return {problem.sequences, &Sequence::queries}; }
  TokenSet keys() const { return {problem.sequences, &Sequence::keys}; }

  /// In self-attention with `key_lengths`, a sequence's keys may be only the first of its queries. This says where
  /// they lie among the queries, once those are end to end.
  TokenSet keys_among_queries() {
    const std::span<Sequence> placed = copy_list(given);
    for (Sequence& sequence : placed) {
      auto& [all, own, offset] = sequence;
      if (own.valid > all.valid || own.start != all.start || own.batch != all.batch) {
        fail(problem.function, {"sequence ", &sequence - placed.data(),
                                " has keys that are not among its queries; give query_lengths alone"});
      }
      own = {0, all.before, own.valid, own.valid, {}, {}, own.before};
    }
    return {placed, &Sequence::keys};
  }

  /// Appends new keys and values, which lie where the problem's queries do. A dry run reserves their room instead.
  template <class S>
  void append(PagePool& pool, const AnyView& k, const AnyView& v) {
    if (workspace->is_reserving) pool.reserve_and_map(problem.queries);
    PendingAppend& pending = workspace->hold<PendingAppend>(pool);
    if (workspace->is_reserving) return;
    pending.write<S>(
        problem.function, k, v, [&](Index b) { return problem.sequence(b).queries; }, problem.tree,
        workspace->context());
    if (!problem.rotary_positions.given()) return;
    Problem as_given = problem;
    as_given.sequences = given;
    pending.note_positions(as_given);
  }

  /// Runs the forward kernels on the plan's problem, or on a variant of it. A dry run reserves their scratch instead.
  template <class S>
  void run(const Problem& variant, const Operands& operands) const {
    if (!workspace->is_reserving) return run_forward<S, true>(variant, operands, workspace->context());
    Shape largest = variant;
    largest.keys = variant.max_keys;
    reserve_forward<S>(variant.function, largest, variant.precision, workspace->context());
  }

  AttentionOptions options;
  Paging paging{};  // of the cache, if there is one
  Problem problem;  // It borrows from the other members.
  std::span<const Sequence> given;
  Handle<Block> first_queries;  // the memory of the problem's
  bool has_weights = true;      // false for a recurrent layer, which only takes its lengths from here
  bool reports_also = true;     // whether AlsoGradients asks about these options

 private:
  template <class T>
  std::span<T> copy_list(std::span<const T> list) {
    T* copy = free_.take<T>(std::ssize(list));
    std::uninitialized_copy(list.begin(), list.end(), copy);
    return {copy, list.size()};
  }

  void reserve_tree(const char* function, const QkvExtents& extents) const {
    take_scratch(function, workspace->context(),
                 CheckedProblem::scratch_bytes(std::ssize(extents.cache->tables), reserved_drafts));
  }

  /// Lengths and offsets need no copy, since the problem's sequences hold them.
  void own_options() {
    for (Keep* mask : {&options.keep, &options.keep_keys}) own(PrivateAccess::of(*mask).values, *workspace);
    own(PrivateAccess::of(options.bias).values, *workspace);
    own(PrivateAccess::of(options.selected_keys).values, *workspace);
    own(options.alibi_slopes, *workspace);
    own(options.sinks, *workspace);
    if (options.positions) own(*options.positions, *workspace);
    PrivateAccess::of(options.mask_mod).function.own();
    PrivateAccess::of(options.score_mod).function.own();
    PrivateAccess::of(options.score_mod).derivative.own();
  }

  Handle<Block> lists_;
  Arena free_;
};

using Plan = Handle<AttentionPlan>;

}  // namespace heed::detail
