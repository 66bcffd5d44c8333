// The backward passes of the activations, the norms and the embedding. Each takes the gradient of its function's
// result, and then that function's own arguments.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "heed/ops/elementwise.hpp"
#include "heed/ops/embedding.hpp"
#include "heed/ops/norms.hpp"

namespace heed {

template <class X>
struct NormGradients {
  X x;
  Tensor<ComputeType<typename X::Scalar>, 1> weight;
  Tensor<ComputeType<typename X::Scalar>, 1> bias;  // empty for an RMS norm
};

namespace detail {

template <class F, class G, class X>
auto activation_backward(const char* function, const G& grad_out, const X& x, Context& context) {
  return result_like(x,
                     [&](auto& out, const auto& in) { map_into<Derivative<F>>(function, context, out, grad_out, in); });
}

/// Runs the backward pass of a norm on so many `rows`, and writes the gradients of the weight and, if centred, the
/// bias.
template <class T>
void run_norm_backward(const RowProblem& problem, Index rows, const Norm& norm, T* weight, T* bias, Context& context) {
  const Index width = problem.outputs.begin()->extents[3];
  const Index blocks = width == 0 ? 0 : ceil_div(rows, NormBackward::block_rows);
  Tensor<T, 3> sums({blocks, 2, width});
  run_rows<T>(problem, NormBackward{norm, sums.data()}, context);
  const auto add_blocks = [&](Index which, SumProblem::Add add) {
    add(AnyView(sums.permute(1, 0, 2)).block(0, which, 0), blocks);
    return rows_of(which == 0 ? weight : bias, 0);
  };
  run_sums<T>({problem.function, norm.centred ? 2 : 1, blocks, width, add_blocks}, context);
}

template <class G, class X, class W>
auto norm_backward(const char* function, const G& grad_out, const X& x, const W& weight, const Norm& norm,
                   Context& context) {
  check_row_types<X, G>();
  using Vector = Tensor<ComputeOf<X>, 1>;
  const Input grads(grad_out);
  const Input input(x);
  const Input weights(weight);
  const AnyView rows = as_rows<X>(*input);
  const Index width = rows.extents[3];
  const AnyView gain = feature_row(function, "the weight", weights, width);
  if (grads->extents != input->extents) fail(function, {"grad_out is ", grads->shape(), ", but x is ", input->shape()});
  check_epsilon(function, norm.epsilon);
  NormGradients<ResultLike<X>> result{uninitialized<ResultLike<X>>(input->extents), Vector({width}),
                                      Vector({norm.centred ? width : 0})};
  run_norm_backward({function, {as_rows<X>(view(result.x))}, {as_rows<X>(*grads), rows, gain}},
                    rows.size() / max(width, 1), norm, result.weight.data(), result.bias.data(), context);
  return result;
}

}  // namespace detail

template <Dense G, Dense X>
[[nodiscard]] auto gelu_backward(const G& grad_out, const X& x, const OptionalContext& context = {}) {
  return detail::activation_backward<detail::Gelu>("gelu_backward", grad_out, x, *context);
}

template <Dense G, Dense X>
[[nodiscard]] auto gelu_tanh_backward(const G& grad_out, const X& x, const OptionalContext& context = {}) {
  return detail::activation_backward<detail::GeluTanh>("gelu_tanh_backward", grad_out, x, *context);
}

template <Dense G, Dense X>
[[nodiscard]] auto silu_backward(const G& grad_out, const X& x, const OptionalContext& context = {}) {
  return detail::activation_backward<detail::Silu>("silu_backward", grad_out, x, *context);
}

template <Dense G, Dense X, Dense W>
[[nodiscard]] auto layer_norm_backward(const G& grad_out, const X& x, const W& weight, double epsilon,
                                       const OptionalContext& context = {}) {
  return detail::norm_backward("layer_norm_backward", grad_out, x, weight, {true, epsilon}, *context);
}

template <Dense G, Dense X, Dense W>
[[nodiscard]] auto rms_norm_backward(const G& grad_out, const X& x, const W& weight, double epsilon,
                                     const OptionalContext& context = {}) {
  return detail::norm_backward("rms_norm_backward", grad_out, x, weight, {false, epsilon}, *context);
}

/// The gradient of the table, [vocabulary, width].
template <Dense G, TokenIds Ids>
[[nodiscard]] auto embedding_backward(const G& grad_out, const Ids& ids, Index vocabulary,
                                      const OptionalContext& context = {}) {
  detail::check_row_types<G>();
  const detail::Input grads(grad_out);
  const detail::CheckedIds tokens("embedding_backward", ids, vocabulary);
  const Index width = grads->extents[3];
  if (grads->extents != tokens.row_extents(width)) {
    detail::fail("embedding_backward", {"grad_out is ", grads->shape(), ", but the ids are ", tokens.view().shape()});
  }
  Tensor<detail::ComputeOf<G>, 2> table({vocabulary, width});
  std::vector<std::pair<Index, Index>> uses;  // (id, token), sorted
  for (Index token = 0; token < tokens.size(); ++token) uses.emplace_back(tokens[token], token);
  std::sort(uses.begin(), uses.end());
  std::vector<std::size_t> starts;  // of each id's uses
  for (std::size_t i = 0; i <= uses.size(); ++i) {
    if (i == 0 || i == uses.size() || uses[i].first != uses[i - 1].first) starts.push_back(i);
  }
  const auto add_uses = [&](Index group, detail::SumProblem::Add add) {
    const std::size_t first = starts[detail::to_size(group)];
    for (std::size_t i = first; i < starts[detail::to_size(group + 1)]; ++i) add(tokens.row(*grads, uses[i].second), 1);
    return detail::rows_of(table.data() + uses[first].first * width, 0);
  };
  detail::run_sums<detail::ComputeOf<G>>({"embedding_backward", std::ssize(starts) - 1, tokens.size(), width, add_uses},
                                         *context);
  return table;
}

}  // namespace heed
