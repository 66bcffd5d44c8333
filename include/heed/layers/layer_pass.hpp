// One call of a layer, as steps. Making a pass checks the whole call, so that no step after it can refuse anything.
#pragma once

#include "heed/layers/layer_options.hpp"

namespace heed::detail {

/// The result of a projection, seen both ways.
struct Projected {
  AnyView rows;   // [1, batch, tokens, heads x features]
  AnyView heads;  // [batch, heads, tokens, features]

  Projected() = default;

  template <class S>
  Projected(S* data, const Extents<4>& n) {
    const Index width = n[1] * n[3];
    rows = View<S, 3>(data, {n[0], n[2], width});
    heads = View<S, 4>(data, n, {n[2] * width, n[3], width, 1});
  }
};

/// Where a pass keeps what it works out.
template <class S>
struct Activations {
  S* q;
  S* k;
  S* v;
  S* found;

  Activations(Arena& arena, const Arguments& n)
      : q(take(arena, n.q)),
        k(take(arena, n.k)),
        v(take(arena, n.v)),
        found(take(arena, {n.q[0], n.q[1], n.q[2], n.v[3]})) {}

  static S* take(Arena& arena, const Extents<4>& extents) {
    return arena.take<S>(checked_size("MultiHeadAttention", extents));
  }
};

template <class T>
class LayerPass {
  using S = Compute<T>;

 public:
  /// `fresh` has the extents of what this pass projects, and `all` of what it attends over.
  LayerPass(const char* function, const LayerParts<T>& parts, const AttentionOptions& options, const Arguments& fresh,
            const Arguments& all, Context& context)
      : parts_(parts),
        context_(context),
        problem(function, all, options, context),
        scratch_(take_scratch(function, context, bytes_for<Activations<S>>(fresh))) {
    Arena arena(scratch_.data());
    const Activations<S> memory(arena, fresh);
    q = {memory.q, fresh.q};
    k = {memory.k, fresh.k};
    v = {memory.v, fresh.v};
    found = {memory.found, {fresh.q[0], fresh.q[1], fresh.q[2], fresh.v[3]}};
  }

  TokenSet queries() const { return {problem.sequences, &Sequence::queries}; }
  TokenSet keys() const { return {problem.sequences, &Sequence::keys}; }

  /// Padding is not projected, so it costs nothing and is never read.
  void project(const Linear<T>& linear, const AnyView& x, const AnyView& out, const TokenSet& tokens) const {
    LayerAccess::project(linear, problem.function, x, out, tokens, context_);
  }

  void make_queries(const AnyView& x) const {
    project(parts_.query, x, q.rows, queries());
    normalise(q.heads, parts_.query_norm, queries());
    rotate(q.heads, true, 1);
  }

  /// With a cache, the new keys are the queries' own tokens, and stand where they do.
  void make_keys(const AnyView& x, bool of_queries) const {
    project(parts_.key, x, k.rows, of_queries ? queries() : keys());
    normalise(k.heads, parts_.key_norm, of_queries ? queries() : keys());
    rotate(k.heads, of_queries, 1);
  }

  void make_values(const AnyView& x, bool of_queries) const {
    project(parts_.value, x, v.rows, of_queries ? queries() : keys());
  }

  void rotate(const AnyView& heads, bool of_queries, double direction) const {
    if (!parts_.options.rope) return;
    LayerAccess::rotate<S>(*parts_.options.rope, heads, of_queries ? queries() : keys(), direction, context_,
                           [&](Index b, Index token) {
                             return static_cast<double>(token + (of_queries ? problem.sequence(b).offset : 0));
                           });
  }

  /// Calls `visit(place, head, token)` for every real token of every head.
  template <class Visit>
  static void for_each_head(const TokenSet& tokens, Index heads, const Visit& visit) {
    for (Index b = 0; b < tokens.sequences(); ++b) {
      const Placement place = tokens.place(b);
      for_each_index(Extents<2>(place.valid, heads), [&](const Extents<2>& at) { visit(place, at[1], at[0]); });
    }
  }

  void normalise(const AnyView& heads, const Tensor<S, 1>& weight, const TokenSet& tokens) const {
    if (!parts_.options.qk_norm) return;
    const QkNorm& norm = *parts_.options.qk_norm;
    const Row<const S> gain{weight.data(), 1, weight.size()};
    for_each_head(tokens, heads.extents[1], [&](const Placement& place, Index head, Index token) {
      const Row<S> row{place.block(heads, head, token).template as<S>(), 1, gain.size};
      const Moments<S> moments(row, false, norm.epsilon);
      for (Index i = 0; i < row.size; i += chunk_size)
        row.write(i, moments.normalise(row.read(i)) * (gain.read(i) + static_cast<S>(norm.weight_offset)));
    });
  }

  void attend(const Tokens& all_keys, const Tokens& all_values, const AnyView& max = {},
              const AnyView& sum = {}) const {
    run_forward<S>(problem, {q.heads, all_keys, all_values, found.heads, max, sum}, context_);
  }

  /// The output projection. Padding gives zeros, and not the bias.
  void finish(const AnyView& out) const {
    project(parts_.output, found.rows, out, queries());
    for (const Sequence& sequence : problem.sequences) {
      const Placement& place = sequence.queries;
      for_each_index(Extents<2>(place.room - place.valid, out.extents[3]), [&](const Extents<2>& at) {
        std::memset(out.at(0, place.batch, place.valid + at[0], at[1]), 0, to_size(element_size(out.type)));
      });
    }
  }

 private:
  const LayerParts<T>& parts_;
  Context& context_;

 public:
  const Description problem;
  Projected q;
  Projected k;
  Projected v;
  Projected found;  // the heads' outputs

 private:
  ScratchFrame scratch_;  // after `problem`, so that a bad call is refused before this is taken
};

}  // namespace heed::detail
