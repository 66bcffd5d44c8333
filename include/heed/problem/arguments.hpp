// What the public functions share: compile-time checks, and arguments in the form that the kernels take.
#pragma once

#include "heed/core/overlap.hpp"
#include "heed/core/tensor.hpp"
#include "heed/problem/describe.hpp"

namespace heed::detail {

/// An array argument, evaluated if it is an Eigen expression. `*input` is its AnyView, and `typed()` its View.
template <Dense A>
class Input {
 public:
  explicit Input(const A& x) : values_(evaluated(x)), erased_(view(values_)) {}
  Input(const Input&) = delete;
  Input& operator=(const Input&) = delete;
  ~Input() = default;

  const AnyView& operator*() const { return erased_; }
  const AnyView* operator->() const { return &erased_; }
  ConstViewOf<A> typed() const { return view(values_); }

 private:
  decltype(evaluated(std::declval<const A&>())) values_;
  AnyView erased_;
};

template <class Q>
using ComputeOf = ComputeType<ScalarOf<Q>>;

/// The compute type that holds the elements of all these arrays.
template <class... A>
using WidestOf = std::common_type_t<ComputeOf<A>...>;

template <class Q, class... Others>
constexpr void check_ranks() {
  static_assert(rank_of<Q> == 2 || rank_of<Q> == 4,
                "heed: q must be [tokens, features] or [batch, heads, tokens, features]; see split_heads");
  static_assert(((rank_of<Others> == rank_of<Q>)&&...), "heed: q, k, v and the output must have the same rank");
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

template <class Out, class Q>
constexpr void check_output_type() {
  static_assert(std::is_same_v<ScalarOf<Out>, ScalarOf<Q>>, "heed: the output must have the input's scalar type");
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
