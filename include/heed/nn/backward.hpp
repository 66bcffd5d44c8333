// The backward passes of the layers that need nothing of their forward pass but its input. Each takes the layer, the
// gradient of its result, and then the arguments of the forward call.
#pragma once

#include "heed/nn/conv1d.hpp"
#include "heed/nn/embedding.hpp"
#include "heed/nn/gradients.hpp"
#include "heed/nn/normalisation.hpp"
#include "heed/ops/row_gradients.hpp"

namespace heed {
namespace detail {

/// `dx` has zeros, and `grad_out` has been checked.
template <class T, class S>
void convolution_backward(const ConvolutionPass<T>& pass, const AnyView& grad_out, const AnyView& dx,
                          const GradientTable<S>& gradients) {
  const ConvolutionParts<T>& parts = pass.parts;
  const LinearParts<T>& linear = PrivateAccess::of(parts.linear);
  Context& context = pass.call.context;
  const Index groups = parts.options.groups;
  if (linear.has_bias) bias_gradient({grad_out, pass.tokens()}, gradients[&linear.bias], context);
  View<S, 2> dw;
  if (parts.is_grouped()) dw = gradients[&parts.grouped];
  if constexpr (!is_quantised<T>) dw = parts.is_grouped() ? dw : gradients[&linear.packed];
  dw.assign(0);
  for (Index first = 0; first < pass.count; first += pass.step()) {
    const Index rows = min(pass.step(), pass.count - first);
    const TokenRows<S> grads(pass.call, rows, pass.output[3]);
    const TokenRows<S> patches(pass.call, rows, parts.inputs() * parts.taps);
    copy_tokens(pass.call, {grad_out, pass.tokens()}, Towards::rows, grads.view, first);
    if (dw.size() > 0) {
      pass.gather(patches.view, first);
      run_gemm<S>({.function = "backward",
                   .a = pass.by_group(grads.view).transposed(),
                   .b = pass.by_group(patches.view),
                   .c = {dw.reshape(groups, 1, -1, parts.patch())},
                   .accumulate = true,
                   .batches = {groups, 1}},
                  context);
    }
    if (parts.is_grouped()) {
      run_gemm<S>({.function = "backward",
                   .a = pass.by_group(grads.view),
                   .b = pass.by_group(parts.grouped.view()).transposed(),
                   .c = pass.by_group(patches.view),
                   .batches = {groups, 1}},
                  context);
    } else {
      input_gradient(parts.linear, grads, {patches}, context);
    }
    pass.for_each_tap(dx, first, rows, [&](Index i, Index tap, const MatrixRef& to) {
      const S* from = patches.view.data() + i * patches.view.extent(1) + tap;
      for (Index c = 0; to.data != nullptr && c < parts.inputs(); ++c)
        to.as<S>()[c * to.column_stride] += from[c * parts.taps];
    });
  }
}

}  // namespace detail

/// The LayerGradients of a layer's input and parameters, from `grad_out`, the gradient of its result. After that come
/// the arguments of the forward call, or a ForwardPass.
///
/// Errors: a `grad_out` of other extents than the result; a ForwardPass of another layer, or from before a change to
/// it.
///
/// Use: auto grads = heed::backward(linear, out, x);
template <class T, Dense G, Dense X>
[[nodiscard]] auto backward(const Linear<T>& linear, const G& grad_out, const X& x,
                            const OptionalContext& context = {}) {
  detail::check_linear_input<ComputeType<T>, G, X>();
  const detail::Input grads(grad_out);
  const detail::Input input(x);
  detail::check_width("backward", *input, linear.inputs());
  detail::check_grad_out(*grads, detail::output_extents(*input, linear.outputs()));
  detail::GradientsFor<X> result{detail::uninitialized<decltype(result.x)>(input->extents)};
  const detail::GradientTable<ComputeType<T>> gradients(detail::PrivateAccess::of(linear), result.parameters);
  detail::linear_backward(linear, {*grads}, {*input}, {{detail::result_view(result.x)}}, gradients, *context);
  return result;
}

/// Of a LayerNorm or an RmsNorm.
template <class S, Dense G, Dense X>
[[nodiscard]] auto backward(const Normalisation<S>& norm, const G& grad_out, const X& x,
                            const OptionalContext& context = {}) {
  static_assert(std::is_same_v<detail::ComputeOf<X>, S>, "heed: x must be double for a layer of double, and else not");
  norm.width();
  auto all =
      detail::norm_backward("backward", grad_out, x, norm.weight(), detail::PrivateAccess::of(norm).norm, *context);
  detail::GradientsFor<X> result{std::move(all.x)};
  result.parameters.emplace("weight", all.weight);
  if (norm.has_bias()) result.parameters.emplace("bias", all.bias);
  return result;
}

/// Ids have no gradient, so `.x` is empty.
template <class T, Dense G, TokenIds Ids = std::initializer_list<Index>>
[[nodiscard]] auto backward(const Embedding<T>& table, const G& grad_out, const Ids& ids,
                            const OptionalContext& context = {}) {
  detail::check_linear_input<ComputeType<T>, G>();
  const detail::Input grads(grad_out);
  if (grads->extents[3] != table.width())
    detail::fail("backward", {"grad_out must have ", table.width(), " features in each row, but is ", grads->shape()});
  detail::GradientsFor<G> result{};
  if constexpr (!detail::is_quantised<T>)
    result.parameters.emplace("weight", embedding_backward(grads.typed(), ids, table.vocabulary(), context));
  return result;
}

/// Of a Conv1d, with the lengths that its forward call had, if any.
template <class T, Dense G, Dense X, std::same_as<Lengths> L = Lengths>
[[nodiscard]] auto backward(const Conv1d<T>& convolution, const G& grad_out, const X& x, const L& lengths,
                            const OptionalContext& context = {}) {
  detail::check_linear_input<ComputeType<T>, G, X>();
  const detail::Input grads(detail::with_axes<2>(grad_out));
  const detail::Input input(detail::with_axes<2>(x));
  const auto& parts = detail::PrivateAccess::of(convolution);
  const detail::ConvolutionPass<T> pass({"backward", *context}, parts, *input, lengths);
  detail::check_grad_out(*grads, pass.output);
  detail::GradientsFor<detail::InputType<X, 2>> result{detail::zeros_of<decltype(result.x)>(input->extents)};
  detail::convolution_backward(pass, *grads, view(result.x),
                               detail::GradientTable<ComputeType<T>>(parts, result.parameters));
  return result;
}

template <class T, Dense G, Dense X>
[[nodiscard]] auto backward(const Conv1d<T>& convolution, const G& grad_out, const X& x,
                            const OptionalContext& context = {}) {
  return backward(convolution, grad_out, x, Lengths(), context);
}

}  // namespace heed
