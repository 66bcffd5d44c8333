// Latent attention, for calls that only run. A head's key is K c and its value V c, for a token's latent c, so there
// are two ways:
//
//   expanded:  make each head's keys and values, and attend as usual
//   absorbed:  attend over the latents with the queries K'q, as one wide K/V head, and multiply the results by V
//
// The first costs more for each key, and the second for each pair of a query and a key. A sequence chooses by its own
// lengths.
#pragma once

#include <memory>

#include "heed/nn/rotary.hpp"
#include "heed/nn/up_projection.hpp"

namespace heed::detail {

template <class T>
class LatentForms {
  using S = ComputeType<T>;
  using Rows = Var<S, 2, Mode::running>;

 public:
  /// The plan's problem is the absorbed form of the whole call.
  LatentForms(const UpProjection<T>& up, const Rope& rope, const Plan& plan)
      : up_(up),
        rope_(rope),
        plan_(*plan),
        problem_(plan->problem),
        context_(plan->workspace->context()),
        lists_(plan->workspace->make(3 * CheckedProblem::scratch_bytes(problem_.batch))) {
    Arena arena(lists_->data);
    for (auto* list : {&absorbed_from_, &absorbed_, &expanded_})
      *list = {arena.take<Sequence>(problem_.batch), to_size(problem_.batch)};
    Index ends[2] = {};  // of the absorbed queries, and of the expanded keys
    const auto next = [&](int which, Index count) {
      return Placement{0, std::exchange(ends[which], ends[which] + count), count, count};
    };
    for (std::size_t b = 0; b < expanded_.size(); ++b) {
      const auto& [queries, keys, offset] = problem_.sequences[b];
      const bool expanded = !plan->workspace->is_reserving && expands(problem_.sequences[b]);
      std::construct_at(&absorbed_from_[b], Sequence{expanded ? Placement() : queries, {}});
      std::construct_at(&absorbed_[b], Sequence{next(0, expanded ? 0 : queries.valid), keys, offset});
      std::construct_at(&expanded_[b],
                        Sequence{expanded ? queries : Placement(), next(1, expanded ? keys.valid : 0), offset});
    }
    for (const std::span<Sequence> list : {absorbed_from_, absorbed_, expanded_}) {
      for (const auto side : {&Sequence::queries, &Sequence::keys}) count_tokens(list, side);
    }
  }

  /// `q` has yet to be rotated, and is overwritten. The others are each new token's latent and rotary key.
  Rows attend(const Rows& q, const Rows& latents, const Var<S, 4, Mode::running>& rotary_keys, PagePool* cache) const {
    const Rows fresh = rows(latents.extent(0), key_width());
    copy_values<S>(values(latents), values(fresh).slice(1, 0, up_.latent), context_);
    copy_values<S>(values(rotary_keys), values(fresh).slice(1, up_.latent, key_width()), context_);
    const View<S, 4> heads = as_heads(writable(q), up_.heads);
    const View<S, 4> new_keys = as_heads(writable(fresh), 1);
    if (cache != nullptr) plan_.append<S>(*cache, new_keys, new_keys.slice(3, 0, 0));
    const AnyView keys = cache != nullptr ? plan_.paging.keys.array : new_keys;
    Rows attended = rows(q.extent(0), up_.heads * up_.value_features);
    const View<S, 4> out = as_heads(writable(attended), up_.heads);
    if (queries_of(absorbed_).size() > 0) attend_absorbed(heads, keys, out);
    if (queries_of(expanded_).size() > 0)
      attend_expanded(heads, keys, out, TokenSet(expanded_, &Sequence::keys).size());
    if (plan_.workspace->is_reserving) {  // A dry run has absorbed every sequence.
      const Index most = min(max(problem_.max_keys, problem_.queries), most_keys_per_query * problem_.queries);
      attend_expanded(heads, keys, out, problem_.batch * most);
    }
    return attended;
  }

 private:
  /// A sequence is expanded only if it has at most so many keys for each query, so that memory follows the call's size.
  static constexpr Index most_keys_per_query = 8;

  bool expands(const Sequence& sequence) const {
    const Index queries = sequence.queries.valid;
    const Index keys = sequence.keys.valid;
    const bool may_lack_keys = plan_.paging.window.given && keys > queries;
    if (problem_.selection != nullptr || problem_.positions_in_cache || may_lack_keys ||
        keys > most_keys_per_query * queries)
      return false;
    // Multiply-adds for each head. Either way, one of the two sides goes through the up-projection.
    const auto narrow = static_cast<double>(up_.features + up_.value_features);
    const auto latent = static_cast<double>(up_.latent);
    return static_cast<double>(keys - queries) * latent * narrow <
           static_cast<double>(queries) * static_cast<double>(min(keys, problem_.band.before)) * (2 * latent - narrow);
  }

  static TokenSet queries_of(std::span<const Sequence> list) { return {list, &Sequence::queries}; }
  Rows rows(Index count, Index width) const {
    return fresh<S, 2, Mode::running>(*plan_.workspace, Extents<2>(count, width));
  }
  Index key_width() const { return up_.latent + rope_.features(); }

  /// Columns [0, end) of each head, as an operand of the up-projection.
  static View<S, 4> part_of(const View<S, 4>& heads, Index end) { return heads.slice(3, 0, end).permute(1, 0, 2, 3); }

  View<S, 4> rotary_part(const View<S, 4>& heads) const {
    return heads.slice(3, heads.extent(3) - rope_.features(), heads.extent(3));
  }

  void rotate_queries(const View<S, 4>& heads, const TokenSet& which, Index last = largest_position) const {
    rotate_tokens<S>(rope_, plan_, {which, true, last}, rotary_part(heads), rotary_part(heads), 1, context_);
  }

  static View<S, 4> tokens_at(const View<S, 4>& heads, const Placement& place) {
    return heads.slice(2, place.start, place.start + place.valid);
  }

  void attend_absorbed(const View<S, 4>& q, const AnyView& keys, const View<S, 4>& out) const {
    const TokenSet own = queries_of(absorbed_);
    const TokenSet in_rows = queries_of(absorbed_from_);
    const Rows wide_rows = rows(own.size(), up_.heads * key_width());
    const View<S, 4> wide = as_heads(writable(wide_rows), up_.heads);
    up_.absorb_into_queries(problem_.function, {part_of(q, up_.features), in_rows}, {part_of(wide, up_.latent)},
                            context_);
    for (Index b = 0; b < problem_.batch; ++b) {  // Tokens come before heads, so that a step's are one matrix.
      copy_values<S>(tokens_at(rotary_part(q), in_rows.place(b)).transpose(1, 2),
                     tokens_at(rotary_part(wide), own.place(b)).transpose(1, 2), context_);
    }

    Problem problem = problem_;
    problem.sequences = absorbed_;
    Rows first;
    if (problem.needs_first_queries(rope_.frequencies().empty() ? 0 : 1)) {
      first = contiguous_copy(wide_rows);
      rotate_queries(as_heads(writable(first), up_.heads), own, problem.last_position());
      problem.first_queries = as_heads(writable(first), up_.heads);
    }
    rotate_queries(wide, own);
    AnyView latents = keys;
    latents.extents[3] = up_.latent;
    const Rows sums = rows(own.size(), up_.heads * up_.latent);
    const View<S, 4> attended = as_heads(writable(sums), up_.heads);
    plan_.run<S>(problem, {wide, {keys}, {latents}, attended, {}, {}});
    up_.make_values(problem_.function, {part_of(attended, up_.latent)}, {part_of(out, up_.value_features), in_rows},
                    context_);
  }

  void attend_expanded(const View<S, 4>& q, const AnyView& keys, const View<S, 4>& out, Index count) const {
    const Rows held = rows(count, key_width());  // the latents and rotary keys, end to end
    const Converter<S>& converter = converter_for<S>(problem_.function, context_);
    for (std::size_t b = 0; b < expanded_.size(); ++b) {
      const Placement& from = absorbed_[b].keys;
      const Placement& to = expanded_[b].keys;
      for (Index token = 0; token < to.valid; token += from.evenly_spaced(token)) {
        converter.copy(from.block(keys, 0, token), to.block(as_heads(writable(held), 1), 0, token),
                       min(from.evenly_spaced(token), to.valid - token), key_width());
      }
    }
    Problem problem = problem_;
    problem.sequences = expanded_;
    problem.kv_heads = up_.heads;
    problem.features = q.extent(3);
    problem.value_features = up_.value_features;
    const View<S, 4> shared(writable(held).data(), {1, up_.heads, count, key_width()}, {0, 0, key_width(), 1});
    const Rows key_rows = rows(up_.heads * count, problem.features);
    const Rows value_rows = rows(up_.heads * count, problem.value_features);
    const View<S, 4> k = writable(key_rows).reshape(1, up_.heads, count, problem.features);
    const View<S, 4> v = writable(value_rows).reshape(1, up_.heads, count, problem.value_features);
    up_.make_keys(problem.function, {part_of(shared, up_.latent)}, {part_of(k, up_.features)}, context_);
    up_.make_values(problem.function, {part_of(shared, up_.latent)}, {part_of(v, up_.value_features)}, context_);
    copy_values<S>(rotary_part(shared), rotary_part(k), context_);
    rotate_queries(q, queries_of(expanded_));
    plan_.run<S>(problem, {q, {k}, {v}, out, {}, {}});
  }

  const UpProjection<T>& up_;
  const Rope& rope_;
  AttentionPlan& plan_;
  const Problem& problem_;
  Context& context_;

  // Where each sequence lies. One that goes the other way has no queries in a list.
  Handle<Block> lists_;
  std::span<Sequence> absorbed_from_;  // its queries among all the rows
  std::span<Sequence> absorbed_;       // its queries among the absorbed ones, and its keys where the plan has them
  std::span<Sequence> expanded_;       // its queries among all the rows, and its keys among the expanded ones
};

}  // namespace heed::detail
