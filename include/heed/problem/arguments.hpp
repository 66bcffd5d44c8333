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

template <class Q, class K>
constexpr void check_vectors() {
  static_assert(!ColumnVector<Q> || !ColumnVector<K>,
                "heed: column vectors q and k could be one token or many; write k.transpose() or heed::view(q)");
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

/// The arrays of a call. A vector of queries is one query, but keys and values keep their shape.
template <class Q, class K, class V = View<const ScalarOf<K>, rank_of<K>>>
struct QkvInputs {
  Input<Q> q;
  Input<InputType<K, 2>> k;
  Input<InputType<V, 2>> v;

  QkvInputs(const Q& queries, const K& keys, const V& values)
      : q(queries), k(with_axes<2>(keys)), v(with_axes<2>(values)) {
    check_types<Q, K, V>(), check_vectors<Q, K>();
  }

  /// For the weights, which need no values.
  QkvInputs(const Q& queries, const K& keys) : q(queries), k(with_axes<2>(keys)), v(k.typed()) {
    check_types<Q, K>(), check_vectors<Q, K>();
  }

  QkvExtents extents() const { return {q->extents, k->extents, v->extents}; }
};

template <class Q, class K>
QkvInputs(const Q&, const K&) -> QkvInputs<Q, K>;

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
