// Training a FeedForward or a TransformerLayer.
#pragma once

#include <optional>

#include "heed/nn/attention_backward.hpp"
#include "heed/nn/transformer_layer.hpp"

namespace heed {
namespace detail {

/// All of `grad_out` is read before `dx` is written.
template <class T, class S>
void feed_forward_backward(const FeedForwardPass<T>& pass, const GemmOperand& grad_out, const GemmOperand& x,
                           GradientTarget dx, const GradientTable<S>& gradients) {
  const LayerCall call = pass.call.without_tape();
  const FeedForwardParts<T>& parts = pass.parts;
  const TokenRows<S> grads(call, pass.hidden.view.extent(0), parts.up.outputs());
  linear_backward(parts.down, grad_out, pass.hidden, {grads}, gradients, call.context);
  pass.dropout.apply(call, grads.view, grads.view);
  // A masked token has no gradient, and may hold NaN, which a product with 0 would keep.
  const auto times = [&]<class F>(F, const View<S, 2>& out, const View<S, 2>& values) {
    run_map<S, UnlessZero<F>>({call.function, {out, grads.view, values}}, call.context);
  };
  if (parts.gate) {
    const TokenRows<S> up(call, grads.view.extent(0), parts.up.outputs());
    pass.activate(up.view, pass.raised.view);
    times(Multiply(), up.view, up.view);
    linear_backward(parts.up, up, x, dx, gradients, call.context);
    dx.adds = true;
    times(Multiply(), grads.view, pass.factor.view);
  }
  with_activation(parts.activation, [&]<class F>(F) { times(Derivative<F>(), grads.view, pass.raised.view); });
  linear_backward(parts.gate ? *parts.gate : parts.up, grads, x, dx, gradients, call.context);
}

/// Of a whole layer. If the call has a tape to write, the forward pass is made first.
template <class Result, class T>
Result feed_forward_layer_backward(const LayerCall& call, const FeedForwardParts<T>& parts, const AnyView& grad_out,
                                   const AnyView& x) {
  check_width(call.function, x, parts.up.inputs());
  check_grad_out(grad_out, output_extents(x, parts.down.outputs()));
  const FeedForwardPass<T> pass(call, parts, x.extents[1] * x.extents[2]);
  if (call.tape != nullptr) pass.raise({x});
  Result result{uninitialized<decltype(Result::x)>(x.extents)};
  feed_forward_backward(pass, {grad_out}, {x}, {{result_view(result.x)}},
                        GradientTable<ComputeType<T>>(parts, result.parameters));
  return result;
}

/// Takes the stream's gradient back through a branch and its norm. `branch(grad_out, x, dx)` is the branch's own pass.
template <class T, class S, class Branch>
void sublayer_backward(const TransformerPass<T>& pass, const Sublayer<S>& sublayer, const GradientTable<S>& gradients,
                       const Branch& branch) {
  const NormParts<S>& norm = sublayer.norm;
  const auto through_norm = [&](const View<S, 2>& grads) {
    run_norm_backward<S>({"backward", {grads}, {grads, sublayer.norm_input.view, norm.weight.view()}}, pass.count(),
                         norm.norm, gradients[&norm.weight].data(),
                         norm.has_bias ? gradients[&norm.bias].data() : nullptr, pass.call.context);
  };
  if (!pass.norm_first) through_norm(pass.stream.view);
  sublayer.dropout.apply(pass.call, pass.change.view, pass.stream.view);
  const TokenRows<S>& grad_out = pass.dropout.rule.active() ? pass.change : pass.stream;
  if (!pass.norm_first) return branch(grad_out, sublayer.branch_input, GradientTarget{pass.stream, true});
  const TokenRows<S> grads(pass.call.without_tape(), pass.count(), norm.width());
  branch(grad_out, sublayer.branch_input, GradientTarget{grads});
  through_norm(grads.view);
  pass.add_to_stream(grads.view);
}

/// The attention of a kept call. The forward and the backward pass both make one, and so agree on the tape's order.
template <class T>
struct KeptSources {
  KeptSources(const LayerCall& call, const TransformerParts<T>& parts, const KeptCall<ComputeType<T>>& kept,
              const AnyView& x)
      : self(call, PrivateAccess::of(parts.attention), kept.options, x) {
    if (parts.cross_attention)
      cross.emplace(call, PrivateAccess::of(*parts.cross_attention), kept.memory_options, x, kept.inputs[0],
                    kept.inputs[0]);
  }

  OverInputs<T> self;
  std::optional<OverInputs<T>> cross;
};

template <class T, class X, class... Memory>
auto transformer_forward(const char* function, const TransformerLayer<T>& layer, const AttentionOptions& options,
                         const AttentionOptions& memory_options, Context& context, const X& x,
                         const Memory&... memory) {
  static_assert(((rank_of<Memory> == rank_of<X>)&&...), "heed: to be trained, x and the memory must have one rank");
  const TransformerParts<T>& parts = PrivateAccess::of(layer);
  parts.check(function, sizeof...(Memory) > 0);
  const Input input(x);
  auto pass = start_pass<X>(layer, *input, input->extents[3]);
  auto& kept = PrivateAccess::of(pass);
  kept.options = in_full_precision(options);
  kept.memory_options = in_full_precision(parts.cross_options(function, options, memory_options));
  (kept.keep(0, memory), ...);
  const LayerCall call{function, context, &kept.tape};
  KeptSources<T> sources(call, parts, kept, *input);
  if (sources.cross) run_transformer(call, parts, result_view(pass.output), *input, sources.self, *sources.cross);
  if (!sources.cross) run_transformer(call, parts, result_view(pass.output), *input, sources.self);
  return pass;
}

}  // namespace detail

/// `layer(x)`, which keeps what its backward pass needs.
template <class T, Dense X>
[[nodiscard]] auto forward(const FeedForward<T>& layer, const X& x, const OptionalContext& context = {}) {
  const detail::Input input(x);
  detail::check_width("forward", *input, layer.up().inputs());
  auto pass = detail::start_pass<X>(layer, *input, layer.down().outputs());
  auto& kept = detail::PrivateAccess::of(pass);
  const detail::GemmOperand rows{kept.keep(0, input.typed())};
  const detail::FeedForwardPass<T> steps({"forward", *context, &kept.tape}, detail::PrivateAccess::of(layer),
                                         rows.rows());
  steps.raise(rows);
  steps.project_output({detail::result_view(pass.output)}, false);
  return pass;
}

/// Of a FeedForward, from what `forward` kept.
template <class T, Dense G, class Output>
[[nodiscard]] auto backward(const FeedForward<T>& layer, const G& grad_out, const ForwardPass<Output>& pass,
                            const OptionalContext& context = {}) {
  detail::check_linear_input<ComputeType<T>, G, Output>();
  const detail::Input grads(grad_out);
  const auto& kept = detail::PrivateAccess::of(pass);
  kept.check(layer, *grads);
  detail::TapeReader reader(kept.tape);
  return detail::feed_forward_layer_backward<detail::GradientsFor<Output>>(
      {"backward", *context, nullptr, &reader}, detail::PrivateAccess::of(layer), *grads, kept.inputs[0]);
}

/// Of `layer(x)`, which it works out again.
template <class T, Dense G, Dense X>
[[nodiscard]] auto backward(const FeedForward<T>& layer, const G& grad_out, const X& x,
                            const OptionalContext& context = {}) {
  detail::check_linear_input<ComputeType<T>, G, X>();
  detail::Tape tape;
  return detail::feed_forward_layer_backward<detail::GradientsFor<X>>(
      {"backward", *context, &tape}, detail::PrivateAccess::of(layer), *detail::Input(grad_out), *detail::Input(x));
}

/// `layer(x, options)`, which keeps what its backward pass needs.
template <class T, Dense X>
[[nodiscard]] auto forward(const TransformerLayer<T>& layer, const X& x, const AttentionOptions& options = {},
                           const OptionalContext& context = {}) {
  return detail::transformer_forward("forward", layer, options, {}, *context, x);
}

template <class T, Dense X, Dense Memory>
[[nodiscard]] auto forward(const TransformerLayer<T>& layer, const X& x, const Memory& memory,
                           const AttentionOptions& options = {}, const AttentionOptions& memory_options = {},
                           const OptionalContext& context = {}) {
  return detail::transformer_forward("forward", layer, options, memory_options, *context, x, memory);
}

/// Of either `forward`. `also` asks about the self-attention's options.
template <class T, Dense G, class Output>
[[nodiscard]] auto backward(const TransformerLayer<T>& layer, const G& grad_out, const ForwardPass<Output>& kept_pass,
                            const AlsoGradients& also = {}, const OptionalContext& context = {}) {
  using detail::GemmOperand;
  using detail::GradientTarget;
  using Result = detail::GradientsFor<Output>;
  detail::check_linear_input<ComputeType<T>, G, Output>();
  const detail::Input grads(grad_out);
  const auto& parts = detail::PrivateAccess::of(layer);
  const auto& kept = detail::PrivateAccess::of(kept_pass);
  kept.check(layer, *grads);
  parts.check("backward", kept.inputs[0].given());
  detail::TapeReader reader(kept.tape);
  const detail::LayerCall call{"backward", *context, nullptr, &reader};
  detail::KeptSources<T> sources(call, parts, kept, *grads);
  const detail::KeysInStream keys_in_stream(call, sources.self);
  const detail::LayerBackward<T> self(detail::PrivateAccess::of(parts.attention), sources.self, also, *context);
  const detail::TransformerPass<T> pass(call, parts, sources.self.pass.problem);

  Result result{detail::uninitialized<decltype(Result::x)>(kept.output)};
  const detail::GradientTable<ComputeType<T>> gradients(parts, result.parameters);
  pass.read(*grads);
  detail::sublayer_backward(pass, pass.last, gradients,
                            [&](const GemmOperand& g, const GemmOperand& x, const GradientTarget& dx) {
                              detail::feed_forward_backward(pass.feed_forward, g, x, dx, gradients);
                            });
  if (sources.cross) {
    result.key = detail::zeros_of<decltype(Result::key)>(kept.inputs[0].extents);
    const GemmOperand memory{view(result.key), sources.cross->pass.keys()};
    const detail::LayerBackward<T> cross(detail::PrivateAccess::of(*parts.cross_attention), *sources.cross, {},
                                         *context);
    detail::sublayer_backward(pass, pass.cross, gradients,
                              [&](const GemmOperand& g, const GemmOperand& x, const GradientTarget& dx) {
                                cross.run(g, x, {dx, {memory}, {memory, true}}, gradients, result);
                              });
  }
  detail::sublayer_backward(pass, pass.first, gradients,
                            [&](const GemmOperand& g, const GemmOperand& x, const GradientTarget& dx) {
                              const GradientTarget keys{sources.self.inputs(dx.operand)[1], true};
                              self.run(g, x, {dx, keys, keys}, gradients, result);
                            });
  pass.write(detail::result_view(result.x));
  return result;
}

/// Of `layer(x, options)`, which it works out again.
template <class T, Dense G, Dense X>
[[nodiscard]] auto backward(const TransformerLayer<T>& layer, const G& grad_out, const X& x,
                            const AttentionOptions& options = {}, const AlsoGradients& also = {},
                            const OptionalContext& context = {}) {
  return backward(layer, grad_out, detail::transformer_forward("backward", layer, options, {}, *context, x), also,
                  context);
}

/// Of `layer(x, memory, options, memory_options)`. The memory's gradient is in `.key`.
template <class T, Dense G, Dense X, Dense Memory>
[[nodiscard]] auto backward(const TransformerLayer<T>& layer, const G& grad_out, const X& x, const Memory& memory,
                            const AttentionOptions& options = {}, const AttentionOptions& memory_options = {},
                            const OptionalContext& context = {}) {
  return backward(layer, grad_out,
                  detail::transformer_forward("backward", layer, options, memory_options, *context, x, memory), {},
                  context);
}

}  // namespace heed
