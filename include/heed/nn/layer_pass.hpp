// One call of a layer, as steps. Making a pass checks the whole call, so that no step after it can refuse anything.
#pragma once

#include "heed/nn/layer_parts.hpp"
#include "heed/nn/rotary.hpp"
#include "heed/nn/tape.hpp"

namespace heed::detail {

/// The result of a projection, as rows and as heads.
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

  /// [batch, tokens, heads, features]
  AnyView by_token() const { return heads.permuted({0, 2, 1, 3}); }
};

/// The memory of a pass: Q, K, V, attention's output, and any gate. A backward pass also needs the softmax's maxima
/// and sums, and the output on both sides of the gate.
template <class S>
struct Activations {
  S* q;
  S* k;
  S* v;
  S* attended;
  S* gate;
  S* gated;
  S* max;
  S* sum;

  Activations(Arena& arena, const QkvExtents& n, bool has_gate, bool has_state = false)
      : q(take(arena, n.q)),
        k(take(arena, n.k)),
        v(take(arena, n.v)),
        attended(take(arena, {n.q[0], n.q[1], n.q[2], n.v[3]})),
        gate(take(arena, {n.q[0], n.q[1], n.q[2], has_gate ? n.v[3] : 0})),
        gated(has_gate && has_state ? take(arena, {n.q[0], n.q[1], n.q[2], n.v[3]}) : attended),
        max(take(arena, {n.q[0], n.q[1], n.q[2], has_state ? 1 : 0})),
        sum(take(arena, {n.q[0], n.q[1], n.q[2], has_state ? 1 : 0})) {}

  static S* take(Arena& arena, const Extents<4>& extents) {
    return arena.take<S>(checked_size("MultiHeadAttention", extents));
  }
};

/// Writes zeros to the tokens of `out` that are padding.
inline void zero_padding(const AnyView& out, std::span<const Sequence> sequences) {
  for (const Sequence& sequence : sequences) {
    const Placement& place = sequence.queries;
    for_each_index(Extents<2>(place.padded - place.valid, out.extents[3]), [&](const Extents<2>& at) {
      std::memset(out.at(0, place.batch, place.valid + at[0], at[1]), 0, to_size(element_size(out.type)));
    });
  }
}

template <class T>
class LayerPass {
  using S = ComputeType<T>;

 public:
  /// `fresh` has the extents of what this pass projects, and `all` of what it attends over.
  LayerPass(const LayerCall& call, const LayerParts<T>& parts, const AttentionOptions& options, const QkvExtents& fresh,
            const QkvExtents& all)
      : parts_(parts),
        context_(call.context),
        problem(call.function, all, options, call.context),
        memory_(call, bytes_for<Activations<S>>(fresh, parts.gate.has_value(), call.has_tape()) +
                          first_queries_bytes(fresh)) {
    Arena arena(memory_.data());
    const Activations<S> memory(arena, fresh, parts.gate.has_value(), call.has_tape());
    if (first_queries_bytes(fresh) > 0) problem.first_queries = Projected(arena.take<S>(0), fresh.q).heads;
    q = {memory.q, fresh.q};
    k = {memory.k, fresh.k};
    v = {memory.v, fresh.v};
    attended = {memory.attended, {fresh.q[0], fresh.q[1], fresh.q[2], fresh.v[3]}};
    gated = {memory.gated, attended.heads.extents};
    if (parts.gate) gate = {memory.gate, attended.heads.extents};
    if (!call.has_tape()) return;
    max = View<S, 4>(memory.max, output_extents(q.heads, 1));
    sum = View<S, 4>(memory.sum, output_extents(q.heads, 1));
  }

  TokenSet queries() const { return {problem.sequences, &Sequence::queries}; }
  TokenSet keys() const { return {problem.sequences, &Sequence::keys}; }

  /// Makes Q, K and V from those of their inputs that are given. With a cache, the new keys are the queries' own tokens
  /// and stand where they do, which `appends` says. Padding is not projected, so it is never read.
  void make_qkv(const GemmOperand& query, const GemmOperand& key, const GemmOperand& value,
                bool appends = false) const {
    const TokenSet new_keys = appends ? queries() : keys();
    GemmProblem products[] = {PrivateAccess::of(parts_.query).projection(problem.function, query, {q.rows, queries()}),
                              PrivateAccess::of(parts_.key).projection(problem.function, key, {k.rows, new_keys}),
                              PrivateAccess::of(parts_.value).projection(problem.function, value, {v.rows, new_keys})};
    for (int i = 0; i < 2; ++i) {  // Products of one input are chained, and run with the first of them.
      if (products[i].a == products[i + 1].a) products[i].next = &products[i + 1];
    }
    for (int i = 0; i < 3; ++i) {
      const bool chained = i > 0 && products[i - 1].next != nullptr;
      if (!chained && products[i].a.array.given()) run_gemm<T>(products[i], context_);
    }
    if (query.array.given()) {
      normalise(q, parts_.query_norm, queries());
      if (problem.first_queries.given()) {
        rotate_tokens<S>(*parts_.options.rope, problem,
                         {problem.first_queries, q.heads, queries(), true, 1, problem.last_position()}, context_);
      }
      rotate(q.heads, true, 1);
    }
    if (key.array.given()) {
      normalise(k, parts_.key_norm, new_keys);
      rotate(k.heads, appends, 1);
    }
  }

  void rotate(const AnyView& heads, bool of_queries, double direction) const {
    if (!parts_.options.rope) return;
    rotate_tokens<S>(*parts_.options.rope, problem,
                     {heads, heads, of_queries ? queries() : keys(), of_queries, direction}, context_);
  }

  Norm head_norm() const { return {false, parts_.options.qk_norm->epsilon, parts_.options.qk_norm->weight_offset}; }

  void normalise(const Projected& x, const Tensor<S, 1>& weight, const TokenSet& tokens) const {
    if (parts_.options.qk_norm)
      run_rows<S>({problem.function, {x.by_token()}, {x.by_token(), weight.view()}, tokens}, head_norm(), context_);
  }

  /// `x` is the queries' input, which a gate reads.
  void attend(const GemmOperand& x, const KvArray& all_keys, const KvArray& all_values) const {
    run_forward<S, true>(problem, {q.heads, all_keys, all_values, attended.heads, max, sum}, context_);
    if (!parts_.gate) return;
    PrivateAccess::of(*parts_.gate).run({problem.function, context_}, x, {gate.rows, queries()});
    map<Gate>(gated, attended, gate);
  }

  /// out = F(a, b), for the queries that are not padding.
  template <class F>
  void map(const Projected& out, const Projected& a, const Projected& b) const {
    for (const Sequence& sequence : problem.sequences) {
      const Placement& place = sequence.queries;
      const auto own = [&](const Projected& x) {
        return typed<S>(x.rows)[0][place.batch].slice(0, place.start, place.start + place.valid);
      };
      if (place.valid > 0) run_map<S, F>({problem.function, {own(out), own(a), own(b)}}, context_);
    }
  }

  void project_output(const GemmOperand& out, bool adds) const {
    PrivateAccess::of(parts_.output).run({problem.function, context_}, {gated.rows, queries()}, out, adds);
  }

  /// The output projection into the caller's array. Padding gives zeros, and not the bias.
  void finish(const AnyView& out) const {
    project_output({out, queries()}, false);
    zero_padding(out, problem.sequences);
  }

 private:
  Index first_queries_bytes(const QkvExtents& fresh) const {
    return problem.needs_first_queries(fresh.rotary_axes) ? checked_size(problem.function, fresh.q) * size_of<S> : 0;
  }

  const LayerParts<T>& parts_;
  Context& context_;

 public:
  CheckedProblem problem;
  Projected q;
  Projected k;
  Projected v;
  Projected attended;  // the heads' outputs
  Projected gate;      // before its sigmoid
  Projected gated;     // what the output projection reads. With no gate, that is `attended`.
  AnyView max;         // This and `sum` are given only with a tape.
  AnyView sum;

 private:
  Intermediate memory_;  // after `problem`, so that a bad call is refused before this is taken
};

}  // namespace heed::detail
