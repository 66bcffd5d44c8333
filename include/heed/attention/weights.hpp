#pragma once

#include "heed/engine/engine.hpp"
#include "heed/problem/arguments.hpp"

namespace heed {

/// Which weights to work out, as lists of indices in any order. A list that is left out means all.
struct Selection {
  NumberList heads{};    // query heads
  NumberList queries{};  // by their index in the sequence
};

namespace detail {

/// The operands for a selection, lacking only the output, and the extents that it must have.
struct ChosenWeights {
  WeightOperands operands;
  Extents<4> extents;

  ChosenWeights(const Problem& problem, const AnyView& q, const KvArray& k, const Selection& selection)
      : operands{q,
                 k,
                 {},
                 read_list(problem.function, "heads", selection.heads),
                 read_list(problem.function, "queries", selection.queries)},
        extents(problem.batch, count(problem, "heads", operands.heads, problem.heads),
                count(problem, "queries", operands.queries, problem.queries), problem.keys) {}

  template <class T>
  void run(const Problem& problem, const AnyView& out, Context& context) {
    check_output(
        problem, {"out", out}, extents,
        {{"q", operands.q}, {"k", operands.k.array}, {"heads", operands.heads}, {"queries", operands.queries}});
    operands.out = out;
    run_weights<T>(problem, operands, context);
  }

  /// Allocates the result, and fills it.
  template <class R>
  R compute(const Problem& problem, Context& context) {
    if (rank_of<R> <= 2 && (extents[0] != 1 || extents[1] != 1)) {
      fail(problem.function, {"the weights are ", extents, ", which is not a matrix; give q and k four axes"});
    }
    R out = uninitialized<R>(extents);
    run<ComputeOf<R>>(problem, result_view(out), context);
    return out;
  }

 private:
  static Index count(const Problem& problem, const char* name, const AnyView& list, Index all) {
    for (Index i = 0; i < list.size(); ++i) whole_number(problem.function, name, list, i, 0, all - 1);
    return list.given() ? list.size() : all;
  }
};

}  // namespace detail

/// The weights of the chosen heads and queries, [batch, chosen heads, chosen queries, keys], at the cost of only those.
///
/// Use: auto chosen = heed::attention_weights(q, k, {.causal = true}, {.heads = {0, 3}, .queries = {7}});
template <Dense Q>
[[nodiscard]] auto attention_weights(const Q& q, const Dense auto& k, const AttentionOptions& options,
                                     const Selection& selection, const OptionalContext& context = {}) {
  const detail::QkvInputs in(q, k);
  const detail::CheckedProblem problem("attention_weights", in.extents(), options, *context);
  return detail::ChosenWeights(problem, *in.q, {*in.k, {}}, selection)
      .template compute<detail::ResultLike<Q>>(problem, *context);
}

/// softmax(scale x Q K'): [batch, heads, queries, keys], or [queries, keys] for matrices.
[[nodiscard]] auto attention_weights(const Dense auto& q, const Dense auto& k, const AttentionOptions& options = {},
                                     const OptionalContext& context = {}) {
  return attention_weights(q, k, options, Selection{}, context);
}

template <Viewable Out, Dense Q, Dense K>
void attention_weights_into(Out&& out, const Q& q, const K& k, const AttentionOptions& options,
                            const Selection& selection, const OptionalContext& context = {}) {
  const detail::QkvInputs in(q, k);
  const detail::CheckedProblem problem("attention_weights_into", in.extents(), options, *context);
  detail::ChosenWeights(problem, *in.q, {*in.k, {}}, selection)
      .template run<detail::ComputeOf<Q>>(problem, detail::output_like<Q>(out), *context);
}

void attention_weights_into(Viewable auto&& out, const Dense auto& q, const Dense auto& k,
                            const AttentionOptions& options = {}, const OptionalContext& context = {}) {
  attention_weights_into(out, q, k, options, Selection{}, context);
}

}  // namespace heed
