// What the attention functions share: compile-time checks, and Q, K and V in the form that the kernels take.
#pragma once

#include "heed/core/arguments.hpp"
#include "heed/problem/describe.hpp"

namespace heed::detail {

template <class Q, class... Others>
constexpr void check_ranks() {
  static_assert(rank_of<Q> == 1 || rank_of<Q> == 2 || rank_of<Q> == 4,
                "heed: q must be [features], [tokens, features] or [batch, heads, tokens, features]; see split_heads");
  static_assert(((max(rank_of<Others>, 2) == max(rank_of<Q>, 2)) && ...), "heed: q, k and v must have the same rank");
}

/// Whether the kernels can read K or V stored as `Storage` for queries of type `Query`.
template <class Storage, class Query>
inline constexpr bool readable_for = is_supported_float<Storage> && sizeof(Storage) <= sizeof(ComputeType<Query>);

template <class Q, class... Others>
constexpr void check_types() {
  check_ranks<Q, Others...>();
  static_assert(is_supported_float<ScalarOf<Q>>,
                "heed: q must be float, double, Eigen::half or Eigen::bfloat16; reference::attention takes any scalar");
  static_assert(!is_supported_float<ScalarOf<Q>> || (readable_for<ScalarOf<Others>, ScalarOf<Q>> && ...),
                "heed: k and v must be of q's type or a narrower floating one");
}

/// An Eigen vector of queries is one query. But keys and values keep their shape, so a column vector of keys has one
/// feature for each token, and beside it so has a column vector of queries.
template <class K>
inline constexpr int query_axes = ColumnVector<K> ? 2 : 1;

template <class Q, class K>
using QueriesOf = InputType<Q, query_axes<K>>;

/// The queries and the keys of a call.
template <class Q, class K, class... V>
struct QkInputs {
  using Result = ResultLike<QueriesOf<Q, K>>;

  Input<QueriesOf<Q, K>> q;
  Input<InputType<K, 2>> k;

  QkInputs(const Q& queries, const K& keys) : q(with_axes<query_axes<K>>(queries)), k(with_axes<2>(keys)) {
    check_types<Q, K, V...>();
  }

  template <class Out>
  static AnyView output(Out& out) {
    return output_view<ScalarOf<Q>, axes_of<Result>>(out);
  }
};

template <class Q, class K, class V>
struct QkvInputs : QkInputs<Q, K, V> {
  Input<InputType<V, 2>> v;

  QkvInputs(const Q& queries, const K& keys, const V& values)
      : QkInputs<Q, K, V>(queries, keys), v(with_axes<2>(values)) {}

  QkvExtents extents() const { return {this->q->extents, this->k->extents, v->extents}; }
};

/// A matrix of results as a column vector, if the values were one.
template <class V, class R>
auto like_values(R result) {
  if constexpr (ColumnVector<V> && EigenDense<R> && !EigenVector<R>) {
    return ResultLike<R, ScalarOf<R>, 1>(result);
  } else {
    return result;
  }
}

inline Extents<4> output_extents(const AnyView& q, Index value_features) {
  return {q.extents[0], q.extents[1], q.extents[2], value_features};
}

/// Checks an output's extents, and that it overlaps neither the inputs nor an array among the options.
inline void check_output(const Problem& problem, Named out, const Extents<4>& expected,
                         std::initializer_list<Named> inputs) {
  check_output(problem.function, out, expected, inputs);
  check_disjoint(problem.function, out,
                 {{"keep", problem.keep.values},
                  {"keep_keys", problem.keep_keys.values},
                  {"selected_keys", problem.selected_keys},
                  {"bias", problem.bias},
                  {"bias", problem.relative.table},
                  {"alibi_slopes", problem.alibi_slopes},
                  {"sinks", problem.sinks}});
}

}  // namespace heed::detail
