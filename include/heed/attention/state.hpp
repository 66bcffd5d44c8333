// Attention over some of the keys, in a form that can be merged with attention over the rest.
#pragma once

#include <cmath>
#include <vector>

#include "heed/attention/option_record.hpp"
#include "heed/engine/engine.hpp"
#include "heed/problem/arguments.hpp"

namespace heed {

/// The result of attention over some of the keys, with the softmax's statistics. `Output` is what `attention` would
/// return, in the compute type T.
template <class T, class Output = Tensor<T, 4>>
struct AttentionState {
  /// A number for each query: [batch, heads, queries], or a vector where the output is a matrix.
  using PerQuery = std::conditional_t<std::is_base_of_v<Eigen::EigenBase<Output>, Output>,
                                      Eigen::Matrix<T, Eigen::Dynamic, 1>, Tensor<T, rank_of<Output> - 1>>;

  Output output;  // the result over these keys
  PerQuery max;   // the largest visible score, or -inf
  PerQuery sum;   // of exp(score - max) over the visible keys. One log-sum-exp would lose it under a bias of -1e9.

  /// The call's sinks, if any. `output` includes them, but `max` and `sum` do not, so that merging counts each once.
  std::vector<double> sinks{};

  /// A record of the call's options, which `attention_backward` checks its own against.
  detail::OptionRecord made_with{};
};

namespace detail {

template <class Q>
using StateFor = AttentionState<ComputeOf<Q>, ResultLike<Q, ComputeOf<Q>>>;

template <class T, class Output, class Q>
constexpr void check_state_type() {
  static_assert(std::is_same_v<T, ComputeOf<Q>> && max(rank_of<Output>, 2) == max(rank_of<Q>, 2),
                "heed: a state must have q's rank and compute type");
}

/// A state's `max` or `sum` as [batch, heads, queries, 1].
template <class PerQuery>
AnyView per_query_view(const PerQuery& values) {
  if constexpr (EigenDense<PerQuery>) {
    return view(values);
  } else {
    const auto rows = with_rank<3>(view(values));
    return rows.reshape(rows.extent(0), rows.extent(1), rows.extent(2), 1);
  }
}

/// A state's arrays, checked against each other.
struct StateViews {
  AnyView output;
  AnyView max;
  AnyView sum;
  std::span<const double> sinks;

  StateViews(const AnyView& outputs, const AnyView& maxima, const AnyView& sums, std::span<const double> logits = {})
      : output{outputs}, max{maxima}, sum{sums}, sinks{logits} {}

  template <class T, class Output>
  StateViews(const char* function, const AttentionState<T, Output>& state)
      : StateViews(result_view(state.output), per_query_view(state.max), per_query_view(state.sum), state.sinks) {
    const Extents<4> rows = output_extents(output, 1);
    if (max.extents != rows || sum.extents != rows || (!state.sinks.empty() && std::ssize(state.sinks) != rows[1])) {
      fail(function, {"a state's output is ", output.shape(), ", but it has ", max.size(), " of max, ", sum.size(),
                      " of sum and ", state.sinks.size(), " sinks"});
    }
  }
};

/// Keeps an array's memory if it already has these extents.
template <class Array>
void resize_array(Array& array, const Extents<4>& extents) {
  if (result_view(array).extents != extents) array = uninitialized<Array>(extents);
}

template <class T, class Output>
void resize(AttentionState<T, Output>& state, const Extents<4>& extents) {
  using PerQuery = typename AttentionState<T, Output>::PerQuery;
  resize_array(state.output, extents);
  for (PerQuery* values : {&state.max, &state.sum}) {
    if (per_query_view(*values).extents == Extents<4>(extents[0], extents[1], extents[2], 1)) continue;
    if constexpr (EigenDense<Output>) {
      values->resize(extents[2]);
    } else {
      *values = uninitialized<PerQuery>(Extents<3>(extents[0], extents[1], extents[2]));
    }
  }
}

/// Runs a checked problem into a state, which takes the size that it needs.
template <class T, class Output>
void attend_to_state(AttentionState<T, Output>& state, const Problem& problem, const AnyView& q, const KvArray& k,
                     const KvArray& v, Context& context) {
  for (const AnyView& part : {result_view(state.output), per_query_view(state.max), per_query_view(state.sum)}) {
    check_output(problem, {"the state", part}, part.extents, {{"q", q}, {"k", k.array}, {"v", v.array}});
  }
  resize(state, output_extents(q, problem.value_features));
  run_forward<T, true>(
      problem, {q, k, v, result_view(state.output), per_query_view(state.max), per_query_view(state.sum)}, context);
  state.made_with = OptionRecord(problem);
  state.sinks.resize(to_size(problem.sinks.size()));
  for (Index head = 0; head < problem.sinks.size(); ++head) state.sinks[to_size(head)] = problem.sink(head);
}

template <class State, class Q, class K, class V>
void forward_into(const char* function, State& state, const Q& q, const K& k, const V& v,
                  const AttentionOptions& options, Context& context) {
  const QkvInputs in(q, k, v);
  const CheckedProblem problem(function, in.extents(), options, context);
  attend_to_state(state, problem, *in.q, {*in.k, {}}, {*in.v, {}}, context);
}

/// Merges states of equal extents and of type T. `out` may be `a` or `b`.
template <class T>
void merge_states(const StateViews& out, const StateViews& a, const StateViews& b, Context& context) {
  std::array arrays{out.output, out.max, out.sum, a.output, a.max, a.sum, b.output, b.max, b.sum};
  // The kernel takes a vector of rows at a time. Without sinks it need not know their heads, so short ones are joined.
  const Extents<4> n = out.output.extents;
  const auto has_even_rows = [&](const AnyView& x) {
    return (n[1] == 1 || x.strides[1] == n[2] * x.strides[2]) &&
           (n[0] == 1 || x.strides[0] == n[1] * n[2] * x.strides[2]);
  };
  if (a.sinks.empty() && b.sinks.empty() && std::all_of(arrays.begin(), arrays.end(), has_even_rows)) {
    for (AnyView& x : arrays) x.extents = {1, 1, n[0] * n[1] * n[2], x.extents[3]};
  }
  run_rows<T>(
      {"merge", {arrays[0], arrays[1], arrays[2]}, {arrays[3], arrays[4], arrays[5], arrays[6], arrays[7], arrays[8]}},
      Merge{a.sinks, b.sinks}, context);
}

}  // namespace detail

/// Attention, with what `merge` and `attention_backward` need.
///
/// Use: auto saved = heed::attention_forward(q, k, v, {.causal = true});
template <Dense Q, Dense K, Dense V>
[[nodiscard]] auto attention_forward(const Q& q, const K& k, const V& v, const AttentionOptions& options = {},
                                     const OptionalContext& context = {}) {
  detail::StateFor<Q> state;
  detail::forward_into("attention_forward", state, q, k, v, options, *context);
  return state;
}

/// `attention_forward`, written to `state`, whose arrays are resized if they have another size.
template <class T, class Output, Dense Q, Dense K, Dense V>
void attention_forward_into(AttentionState<T, Output>& state, const Q& q, const K& k, const V& v,
                            const AttentionOptions& options = {}, const OptionalContext& context = {}) {
  detail::check_state_type<T, Output, Q>();
  detail::forward_into("attention_forward_into", state, q, k, v, options, *context);
}

/// `merge`, written to `out`, which may be `a` or `b`.
template <class T, class Output>
void merge_into(AttentionState<T, Output>& out, const AttentionState<T, Output>& a, const AttentionState<T, Output>& b,
                const OptionalContext& context = {}) {
  const detail::StateViews first("merge", a);
  const detail::StateViews second("merge", b);
  if (first.output.extents != second.output.extents) {
    detail::fail("merge", {"the first state is ", first.output.shape(), ", but the second is ", second.output.shape()});
  }
  if (!a.sinks.empty() && !b.sinks.empty() && a.sinks != b.sinks)
    detail::fail("merge", {"the states have different sinks"});
  detail::resize(out, first.output.extents);
  detail::merge_states<T>(
      {detail::result_view(out.output), detail::per_query_view(out.max), detail::per_query_view(out.sum)}, first,
      second, *context);
  out.made_with = a.made_with.merged(b.made_with);
  out.sinks = a.sinks.empty() ? b.sinks : a.sinks;
}

/// Attention over the keys of both states, which must have none in common.
///
/// Errors: states of different extents.
///
/// Use: auto both = heed::merge(state, other);
template <class T, class Output>
[[nodiscard]] AttentionState<T, Output> merge(const AttentionState<T, Output>& a, const AttentionState<T, Output>& b,
                                              const OptionalContext& context = {}) {
  AttentionState<T, Output> out;
  const detail::AllocatingCall scope("merge", *context);
  merge_into(out, a, b, context);
  return out;
}

/// The logarithm of each row's softmax denominator, sink included; -inf for an empty row with no sink.
///
/// Use: auto lse = heed::log_sum_exp(state);
template <class T, class Output>
[[nodiscard]] auto log_sum_exp(const AttentionState<T, Output>& state) {
  const detail::StateViews views("log_sum_exp", state);
  auto result = state.max;
  const detail::AnyView out = detail::per_query_view(result);
  if (state.sinks.empty()) {
    const OptionalContext context;
    using detail::WideView;
    detail::run_map<T, detail::Log>({"log_sum_exp", {WideView(out), WideView(views.sum)}}, *context);
    detail::run_map<T, detail::Add>({"log_sum_exp", {WideView(out), WideView(out), WideView(views.max)}}, *context);
    return result;
  }
  detail::for_each_index(out.extents, [&](const Extents<4>& at) {
    const double max = views.max.read(at[0], at[1], at[2], 0);
    const double sink = state.sinks[detail::to_size(at[1])];
    const double top = std::fmax(std::fmax(max, sink), detail::lowest<double>);
    const double sum = views.sum.read(at[0], at[1], at[2], 0) * std::exp(max - top) + std::exp(sink - top);
    *out.block(at[0], at[1], at[2]).as<T>() = static_cast<T>(top + std::log(sum));
  });
  return result;
}

}  // namespace heed
