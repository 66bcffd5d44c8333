#pragma once

#include <cmath>

#include "heed/attention/float_state.hpp"
#include "heed/attention/silent_queries.hpp"
#include "heed/attention/state.hpp"

namespace heed {

/// Asks a backward pass for gradients that it leaves out by default.
struct AlsoGradients {
  bool bias = false;    // of the call's bias, or of its relative table
  bool sinks = false;   // of the call's sinks
  bool unused = false;  // allows a module to have parameters that the result does not depend on, which get no gradient
};

/// What `attention_backward` gives, in the compute type T. Each gradient has the shape of its input, padding included.
template <class T, class Output = Tensor<T, 4>>
struct AttentionGradients {
  Output q;                      // of the queries
  detail::TokensLike<Output> k;  // of the keys
  detail::TokensLike<Output> v;  // of the values
  Tensor<T, 4> bias{};   // with leading axes of 1 for a bias or a table that is a matrix; empty unless asked for
  Tensor<T, 1> sinks{};  // empty unless asked for
};

namespace detail {

inline void check_differentiable(const Problem& problem, const AlsoGradients& also) {
  if (problem.score_mod != nullptr && problem.score_mod_derivative == nullptr) {
    fail(problem.function, {"score_mod has no derivative; give it as {f, derivative}"});
  }
  if (also.bias && !problem.bias.given() && !problem.relative.table.given())
    fail(problem.function, {"the gradient of the bias was asked for, but there is no bias"});
  if (also.sinks && !problem.sinks.given())
    fail(problem.function, {"the gradient of the sinks was asked for, but there are none"});
}

/// A sink takes its share of a row's weight from the keys, so its gradient is -share x (dO . O), summed over the rows.
inline double sink_gradient(const Problem& problem, const BackwardOperands& operands, Index head) {
  double total = 0;
  for (const Sequence& sequence : problem.sequences) {
    const Placement& place = sequence.queries;
    for (Index i = place.start; i < place.start + place.valid; ++i) {
      const double sum = operands.sum.read(place.batch, head, i, 0);
      if (sum == 0) continue;
      const double share = 1 / (1 + sum * std::exp(operands.max.read(place.batch, head, i, 0) - problem.sink(head)));
      for (Index f = 0; f < problem.value_features; ++f)
        total -= share * operands.grad_out.read(place.batch, head, i, f) * operands.out.read(place.batch, head, i, f);
    }
  }
  return total;
}

/// What a backward pass must know of a state from Precision::fast().
struct StateUse {
  bool needs_float = false;    // The caller wants gradients in float all the same.
  bool may_be_merged = false;  // It may cover more keys than the call has.
};

/// Runs a checked problem, whose precision is that of its state. `bias` and `sinks` take the size that they need.
template <class T>
void differentiate(const Problem& problem, BackwardOperands operands, const AlsoGradients& also, Tensor<T, 4>& bias,
                   Tensor<T, 1>& sinks, Context& context, const StateUse& use = {}) {
  const bool by_bucket = problem.relative.buckets != nullptr;  // Its table is seen transposed.
  Extents<4> extents = !also.bias             ? Extents<4>()
                       : problem.bias.given() ? problem.bias.extents
                                              : problem.relative.table.extents;
  if (by_bucket) std::swap(extents[2], extents[3]);
  resize_array(bias, extents);
  if (also.bias) operands.dbias = by_bucket ? bias.permute(0, 1, 3, 2) : bias.view();
  const auto run = [&](const Problem& own, BackwardOperands arrays) {
    const SilentQueries<T> silent(own, arrays, context);
    if (!run_backward<T>(silent.problem(), arrays, context)) return false;
    if (sinks.size() != (also.sinks ? own.heads : 0)) sinks = Tensor<T, 1>({also.sinks ? own.heads : 0});
    for (Index head = 0; head < sinks.size(); ++head) sinks(head) = static_cast<T>(sink_gradient(own, arrays, head));
    return true;
  };
  if (!use.needs_float && run(problem, operands)) return;
  const FloatState<T> state(problem, operands, use.may_be_merged, context);
  Problem in_float = problem;
  in_float.precision = Precision::full();
  run(in_float, operands);
}

}  // namespace detail

/// `attention_backward`, written to `gradients`, whose arrays are resized if they have another size.
template <class T, class Output, class StateOutput, Dense G, Dense Q, Dense K, Dense V>
void attention_backward_into(AttentionGradients<T, Output>& gradients, const G& grad_out, const Q& q, const K& k,
                             const V& v, const AttentionState<T, StateOutput>& state,
                             const AttentionOptions& options = {}, const AlsoGradients& also = {},
                             const OptionalContext& context = {}) {
  detail::check_types<Q, G, Output>();
  static_assert(std::is_same_v<T, detail::ComputeOf<Q>>, "heed: a state and its gradients must have q's compute type");
  const char* function = "attention_backward";
  const detail::QkvInputs in(q, k, v);
  const detail::Input grads(grad_out);
  const detail::StateViews saved(function, state);
  detail::CheckedProblem problem(function, in.extents(), options, *context);
  detail::check_differentiable(problem, also);
  const Extents<4> output = detail::output_extents(*in.q, problem.value_features);
  if (grads->extents != output) detail::fail(function, {"grad_out must be ", output, ", but is ", grads->shape()});
  if (saved.output.extents != output)
    detail::fail(function, {"the state must be ", output, ", but is ", saved.output.shape()});
  for (Index head = 0; head < problem.heads; ++head) {
    if (problem.sink(head) != (state.sinks.empty() ? -detail::infinity<double> : state.sinks[detail::to_size(head)])) {
      detail::fail(function, {"the options' sinks are not those of the state"});
    }
  }
  state.made_with.check(problem);
  if (state.made_with.precision != Precision()) problem.precision = state.made_with.precision;
  using detail::AnyView;
  for (const AnyView& part : {AnyView(view(gradients.q)), AnyView(view(gradients.k)), AnyView(view(gradients.v)),
                              AnyView(view(gradients.bias)), AnyView(view(gradients.sinks))}) {
    detail::check_output(problem, {"a gradient", part}, part.extents,
                         {{"grad_out", *grads}, {"q", *in.q}, {"k", *in.k}, {"v", *in.v}});
  }
  detail::resize_array(gradients.q, in.q->extents);
  detail::resize_array(gradients.k, in.k->extents);
  detail::resize_array(gradients.v, in.v->extents);
  detail::differentiate(problem,
                        {{*in.q, {*in.k, {}}, {*in.v, {}}, saved.output, saved.max, saved.sum},
                         *grads,
                         detail::result_view(gradients.q),
                         view(gradients.k),
                         view(gradients.v),
                         {}},
                        also, gradients.bias, gradients.sinks, *context,
                        {options.precision == Precision::full(), state.made_with.may_be_merged});
}

/// The gradients of a loss with respect to Q, K and V, from its gradient with respect to the output. `state` and
/// `options` are those of the forward pass. It is fused, its memory is linear in the tokens, and threads cannot change
/// its bits.
///
/// Errors: a `score_mod` with no derivative; a state of other extents, or one that was made with other options.
///
/// Use: auto grads = heed::attention_backward(grad_out, q, k, v, heed::attention_forward(q, k, v));
template <class T, class Output, Dense G, Dense Q, Dense K, Dense V>
[[nodiscard]] auto attention_backward(const G& grad_out, const Q& q, const K& k, const V& v,
                                      const AttentionState<T, Output>& state, const AttentionOptions& options = {},
                                      const AlsoGradients& also = {}, const OptionalContext& context = {}) {
  AttentionGradients<T, Output> gradients;
  attention_backward_into(gradients, grad_out, q, k, v, state, options, also, context);
  return gradients;
}

template <class T, class Output, Dense G, Dense Q, Dense K, Dense V>
[[nodiscard]] auto attention_backward(const G& grad_out, const Q& q, const K& k, const V& v,
                                      const AttentionState<T, Output>& state, const AttentionOptions& options,
                                      Context& context) {
  return attention_backward(grad_out, q, k, v, state, options, {}, context);
}

template <class T, class Output, class StateOutput, Dense G, Dense Q, Dense K, Dense V>
void attention_backward_into(AttentionGradients<T, Output>& gradients, const G& grad_out, const Q& q, const K& k,
                             const V& v, const AttentionState<T, StateOutput>& state, const AttentionOptions& options,
                             Context& context) {
  attention_backward_into(gradients, grad_out, q, k, v, state, options, {}, context);
}

}  // namespace heed
