// The backward passes of the activations, the norms and the embedding. Each takes the gradient of its function's
// result, and then that function's own arguments.
#pragma once

#include <utility>
#include <vector>

#include "heed/ops/embedding.hpp"
#include "heed/ops/map.hpp"
#include "heed/ops/norms.hpp"

namespace heed {

/// What a norm's backward pass gives.
template <class X>
struct NormGradients {
  X x;                                                // of the input
  Tensor<ComputeType<typename X::Scalar>, 1> weight;  // of the weight, [width]
  Tensor<ComputeType<typename X::Scalar>, 1> bias;    // empty for an RMS norm
};

namespace detail {

/// The gradient of a result that has the type and the extents of `x`.
template <class Erased, class G, class X>
Erased gradient_of(const char* function, const Input<G>& grad_out, const Input<X>& x) {
  check_floating<X>();
  static_assert(std::is_same_v<ScalarOf<G>, ScalarOf<X>>, "heed: grad_out must have the element type of x");
  Erased grads = grad_out.typed();
  const Erased input = x.typed();
  // A matrix of one column can be the gradient of a vector, and a vector that of such a matrix.
  if ((EigenVector<G> || EigenVector<X>)&&grads.extents != input.extents) grads = grads.transposed();
  if (grads.extents != input.extents) fail(function, {"grad_out is ", grad_out->shape(), ", but x is ", x->shape()});
  return grads;
}

template <class F, class G, class X>
auto activation_backward(const char* function, const G& grad_out, const X& x, Context& context) {
  const Input grads(grad_out);
  const Input input(x);
  return mapped<ResultLike<X>>(function, &run_any_map<UnlessZero<Derivative<F>>, ScalarOf<X>>,
                               {gradient_of<WideView>(function, grads, input), input.typed()}, context);
}

/// Runs the backward pass of a norm on so many `rows`, and writes the gradients of the weight and, if it is not
/// null, the bias.
template <class T>
void run_norm_backward(const RowProblem& problem, Index rows, const Norm& norm, T* weight, T* bias, Context& context) {
  const Index width = problem.outputs.begin()->extents[3];
  const Index blocks = width == 0 ? 0 : ceil_div(rows, NormBackward::block_rows);
  const ScratchFrame scratch = take_scratch(problem.function, context, blocks * 2 * width * size_of<T>);
  T* sums = Arena(scratch.data()).take<T>(blocks * 2 * width);
  const AllocatingCall scope(problem.function, context);
  run_rows<T>(problem, NormBackward{norm, sums}, context);
  for (Index which = 0; which < (bias != nullptr ? 2 : 1); ++which) {
    const auto add_blocks = [&](Index /*group*/, SumProblem::Add add) {
      if (blocks > 0) add(rows_of(sums + which * width, 2 * width), blocks, nullptr);
    };
    run_sums<T>({problem.function, 1, blocks, width, rows_of(which == 0 ? weight : bias, 0), add_blocks}, context);
  }
}

template <class G, class X, class W>
auto norm_backward(const char* function, const G& grad_out, const X& x, const W& weight, const Norm& norm,
                   Context& context) {
  using Vector = Tensor<ComputeOf<X>, 1>;
  const Input grads(grad_out);
  const Input input(x);
  const Input weights(weight);
  const AnyView rows = input.typed();
  const Index width = rows.extents[3];
  const AnyView gain = feature_row(function, "the weight", weights, width);
  const auto upstream = gradient_of<AnyView>(function, grads, input);
  check_epsilon(function, norm.epsilon);
  NormGradients<ResultLike<X>> result{uninitialized<ResultLike<X>>(input->extents), Vector({width}),
                                      Vector({norm.centred ? width : 0})};
  run_norm_backward({function, {result_view(result.x)}, {upstream, rows, gain}}, rows.size() / max(width, 1), norm,
                    result.weight.data(), norm.centred ? result.bias.data() : nullptr, context);
  return result;
}

/// Each row of `table` becomes the sum of the rows of the tokens that have its id.
template <class S, class Ids>
void sum_by_id(const AnyView& table, const AnyView& gradients, const CheckedIds<Ids>& ids, Context& context) {
  if (table.size() == 0) return;
  const AllocatingCall scope("embedding_backward", context);
  const RowMajor<S> sums("embedding_backward", table, context);
  const RowMajor<S> terms("embedding_backward", gradients, context);
  const AnyView& rows = terms.read();
  const Index vocabulary = table.extents[2];
  // Each id's tokens, as a list that is linked through `next`.
  std::vector<Index> first(to_size(vocabulary), -1);
  std::vector<Index> next(to_size(ids.size()));
  for (Index token = ids.size(); token-- > 0;) next[to_size(token)] = std::exchange(first[to_size(ids[token])], token);
  const auto add_uses = [&](Index id, SumProblem::Add add) {
    for (Index token = first[to_size(id)]; token >= 0; token = next[to_size(token)])
      add(ids.row(rows, token), 1, nullptr);
  };
  run_sums<S>({"embedding_backward", vocabulary, vocabulary + ids.size(), table.extents[3], sums.view().block(0, 0, 0),
               add_uses},
              context);
  sums.write();
}

}  // namespace detail

/// The gradient of `x`, from that of `relu(x)`.
///
/// Use: auto dx = heed::relu_backward(out, x);
[[nodiscard]] auto relu_backward(const Dense auto& grad_out, const Dense auto& x, const OptionalContext& context = {}) {
  return detail::activation_backward<detail::Relu>("relu_backward", grad_out, x, *context);
}

/// The gradient of `x`, from that of `gelu(x)`.
///
/// Use: auto dx = heed::gelu_backward(out, x);
[[nodiscard]] auto gelu_backward(const Dense auto& grad_out, const Dense auto& x, const OptionalContext& context = {}) {
  return detail::activation_backward<detail::Gelu>("gelu_backward", grad_out, x, *context);
}

/// The gradient of `x`, from that of `gelu_tanh(x)`.
///
/// Use: auto dx = heed::gelu_tanh_backward(out, x);
[[nodiscard]] auto gelu_tanh_backward(const Dense auto& grad_out, const Dense auto& x,
                                      const OptionalContext& context = {}) {
  return detail::activation_backward<detail::GeluTanh>("gelu_tanh_backward", grad_out, x, *context);
}

/// The gradient of `x`, from that of `silu(x)`.
///
/// Use: auto dx = heed::silu_backward(out, x);
[[nodiscard]] auto silu_backward(const Dense auto& grad_out, const Dense auto& x, const OptionalContext& context = {}) {
  return detail::activation_backward<detail::Silu>("silu_backward", grad_out, x, *context);
}

/// The NormGradients of `layer_norm`, from the gradient of its result.
///
/// Use: auto grads = heed::layer_norm_backward(out, x, bias, 1e-5);
[[nodiscard]] auto layer_norm_backward(const Dense auto& grad_out, const Dense auto& x, const Dense auto& weight,
                                       double epsilon, const OptionalContext& context = {}) {
  return detail::norm_backward("layer_norm_backward", grad_out, x, weight, {true, epsilon}, *context);
}

/// The NormGradients of `rms_norm`, from the gradient of its result.
///
/// Use: auto grads = heed::rms_norm_backward(out, x, bias, 1e-6);
[[nodiscard]] auto rms_norm_backward(const Dense auto& grad_out, const Dense auto& x, const Dense auto& weight,
                                     double epsilon, const OptionalContext& context = {}) {
  return detail::norm_backward("rms_norm_backward", grad_out, x, weight, {false, epsilon}, *context);
}

/// The gradient of the table, [vocabulary, width].
///
/// Use: auto dtable = heed::embedding_backward(out, ids, 50257);
template <Dense G, TokenIds Ids>
[[nodiscard]] auto embedding_backward(const G& grad_out, const Ids& ids, Index vocabulary,
                                      const OptionalContext& context = {}) {
  detail::check_floating<G>();
  const detail::Input grads(grad_out);
  const detail::CheckedIds tokens("embedding_backward", ids, vocabulary);
  const Index width = grads->extents[3];
  if (grads->extents != tokens.row_extents(width)) {
    detail::fail("embedding_backward", {"grad_out is ", grads->shape(), ", but the ids are ", tokens.view().shape()});
  }
  auto table = detail::uninitialized<detail::ResultLike<G, detail::ComputeOf<G>, 2>>({vocabulary, width});
  detail::sum_by_id<detail::ComputeOf<G>>(detail::result_view(table), *grads, tokens, *context);
  return table;
}

}  // namespace heed
