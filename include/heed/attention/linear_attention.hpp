// Attention with a state of fixed size in place of a cache: the plain, gated, delta and gated delta rules.
#pragma once

#include "heed/cache/delta_net_cache.hpp"
#include "heed/engine/engine.hpp"
#include "heed/problem/arguments.hpp"
#include "heed/problem/linear_problem.hpp"

namespace heed {
namespace detail {

template <class Q, class K, class V, class State>
struct LinearCall {
  using Result = ResultLike<InputType<Q, axes_of<K>>>;

  // Keys that are a vector are one token, and so then are the queries and the values.
  Input<InputType<Q, axes_of<K>>> q;
  Input<K> k;
  Input<InputType<V, axes_of<K>>> v;
  LinearProblem problem;

  LinearCall(const char* function, const Q& queries, const K& keys, const V& values, State& state,
             const LinearAttentionOptions& options)
      : q(with_axes<axes_of<K>>(queries)),
        k(keys),
        v(with_axes<axes_of<K>>(values)),
        problem(checked_linear_problem(function, *q, *k, *v, output_view<ScalarOf<State>, rank_of<State>>(state),
                                       options)) {
    check_types<Q, K, V>();
    static_assert(
        std::is_same_v<ScalarOf<State>, ComputeOf<Q>> && (rank_of<State> == 4 || rank_of<State> == 2),
        "heed: the state must be [batch, heads, features, value features] or a matrix, of float, or of double "
        "for queries of double");
  }

  template <class Out>
  void run(Out& result, Context& context) const {
    const AnyView out = output_view<ScalarOf<Q>, axes_of<Result>>(result);
    problem.check_written({"out", out}, problem.output(), problem.state);
    run_linear_attention<ComputeOf<Q>>(problem, out, context);
  }
};

}  // namespace detail

/// For each token in turn, as ONNX's LinearAttention defines it:
///
///   S = exp(log_decay) S;   S += k (beta (v - S'k))', or k v' without beta;   out = scale S'q
///
///   q       [batch, query heads, tokens, features]       or a matrix, with a row for each token, or a vector for one
///   k       [batch, key heads,   tokens, features]
///   v       [batch, value heads, tokens, value_features]
///   state   [batch, value heads, features, value_features]: S, which is updated. A sequence starts from zeros.
///   result  [batch, the larger of the query and the value heads, tokens, value_features], of q's type
///
/// Errors: heads that are not multiples of each other; a state that overlaps another argument.
///
/// Use: heed::Tensor<float, 4> memory({1, 8, 64, 64}); auto y = heed::linear_attention(q, k, v, memory);
template <Dense Q, Dense K, Dense V, Dense State>
[[nodiscard]] auto linear_attention(const Q& q, const K& k, const V& v, State&& state,
                                    const LinearAttentionOptions& options = {}, const OptionalContext& context = {}) {
  const detail::LinearCall call("linear_attention", q, k, v, state, options);
  auto out = detail::uninitialized<typename decltype(call)::Result>(call.problem.output());
  call.run(out, *context);
  return detail::like_values<V>(std::move(out));
}

/// The same on a cache's `state`. Vars take only this form, so that `apply` can put the state back if it fails.
template <Dense Q, Dense K, Dense V, class T>
[[nodiscard]] auto linear_attention(const Q& q, const K& k, const V& v, DeltaNetCache<T>& cache,
                                    const LinearAttentionOptions& options = {}, const OptionalContext& context = {}) {
  return linear_attention(q, k, v, cache.state, options, context);
}

void linear_attention_into(Viewable auto&& out, const Dense auto& q, const Dense auto& k, const Dense auto& v,
                           Dense auto&& state, const LinearAttentionOptions& options = {},
                           const OptionalContext& context = {}) {
  detail::LinearCall("linear_attention_into", q, k, v, state, options).run(out, *context);
}

}  // namespace heed
