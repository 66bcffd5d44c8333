// Training a MultiHeadAttention.
#pragma once

#include "heed/attention/backward.hpp"
#include "heed/nn/forward_pass.hpp"
#include "heed/nn/gradients.hpp"
#include "heed/nn/multi_head_attention.hpp"
#include "heed/ops/row_gradients.hpp"

namespace heed {
namespace detail {

template <class T>
class LayerBackward {
  using S = ComputeType<T>;

 public:
  /// `source` has a tape, which holds its forward pass by the time that `run` is called.
  LayerBackward(const LayerParts<T>& parts, const OverInputs<T>& source, const AlsoGradients& also, Context& context)
      : parts_(parts),
        source_(source),
        pass_(source.pass),
        also_{also.bias || parts.options.t5_buckets, also.sinks || parts.sinks},
        context_(context) {
    check_differentiable(pass_.problem, also_);
  }

  /// `x` is the query's input. All of `grad_out` is read before any target is written. The targets are those of the
  /// query's, the key's and the value's input.
  template <class Result>
  void run(const GemmOperand& grad_out, const GemmOperand& x, const std::array<GradientTarget, 3>& targets,
           const GradientTable<S>& gradients, Result& result) const {
    const QkvExtents& extents = source_.extents;
    const Intermediate memory({"backward", context_}, bytes_for<Activations<S>>(extents, parts_.gate.has_value()));
    Arena arena(memory.data());
    const Activations<S> grads(arena, extents, parts_.gate.has_value());
    const Projected dq(grads.q, extents.q);
    const Projected dk(grads.k, extents.k);
    const Projected dv(grads.v, extents.v);
    const Projected dattended(grads.attended, pass_.attended.heads.extents);
    linear_backward(parts_.output, grad_out, {pass_.gated.rows, pass_.queries()}, {{dattended.rows, pass_.queries()}},
                    gradients, context_);
    const Projected dgate = parts_.gate ? Projected(grads.gate, dattended.heads.extents) : Projected();
    if (parts_.gate) {
      pass_.template map<UnlessZero<Multiply>>(dgate, dattended, pass_.attended);
      pass_.template map<UnlessZero<Derivative<Sigmoid>>>(dgate, dgate, pass_.gate);
      pass_.template map<UnlessZero<Gate>>(dattended, dattended, pass_.gate);
    }
    const Operands forward{pass_.q.heads,        {pass_.k.heads, {}}, {pass_.v.heads, {}},
                           pass_.attended.heads, pass_.max,           pass_.sum};
    differentiate(pass_.problem, {forward, dattended.heads, dq.heads, dk.heads, dv.heads, {}}, also_, result.bias,
                  result.sinks, context_);
    if (parts_.options.t5_buckets) copy_elements(result.bias[0][0], gradients[&parts_.bias_table]);
    if (parts_.sinks) copy_elements(result.sinks.view(), gradients[&*parts_.sinks][0]);

    const auto [query, key, value] = source_.inputs(x);
    pass_.rotate(dq.heads, true, -1);
    pass_.rotate(dk.heads, false, -1);
    if (parts_.options.qk_norm) {
      through_norm(parts_.query, query, dq, parts_.query_norm, pass_.queries(), gradients);
      through_norm(parts_.key, key, dk, parts_.key_norm, pass_.keys(), gradients);
    }
    linear_backward(parts_.query, {dq.rows, pass_.queries()}, query, targets[0], gradients, context_);
    if (parts_.gate)
      linear_backward(*parts_.gate, {dgate.rows, pass_.queries()}, query, {targets[0].operand, true}, gradients,
                      context_);
    linear_backward(parts_.key, {dk.rows, pass_.keys()}, key, targets[1], gradients, context_);
    linear_backward(parts_.value, {dv.rows, pass_.keys()}, value, targets[2], gradients, context_);
  }

 private:
  /// Takes `grads` back through a Q/K norm, in place. The norm's input was overwritten, so it is projected again.
  void through_norm(const Linear<T>& linear, const GemmOperand& x, const Projected& grads, const Tensor<S, 1>& weight,
                    const TokenSet& tokens, const GradientTable<S>& gradients) const {
    const TokenRows<S> memory({"backward", context_}, 1, grads.heads.size());
    const Projected raw(memory.view.data(), grads.heads.extents);
    PrivateAccess::of(linear).run({"backward", context_}, x, {raw.rows, tokens});
    run_norm_backward<S>({"backward", {grads.by_token()}, {grads.by_token(), raw.by_token(), weight.view()}, tokens},
                         tokens.size() * raw.heads.extents[1], pass_.head_norm(), gradients[&weight].data(), nullptr,
                         context_);
  }

  const LayerParts<T>& parts_;
  const OverInputs<T>& source_;
  const LayerPass<T>& pass_;
  AlsoGradients also_;
  Context& context_;
};

/// Of a whole layer. If the call has a tape to write, the forward pass is made first.
template <class Result, class T>
Result attention_layer_backward(const LayerCall& call, const LayerParts<T>& parts, const AnyView& grad_out,
                                const std::array<AnyView, 3>& inputs, const AttentionOptions& options,
                                const AlsoGradients& also) {
  const OverInputs<T> source(call, parts, in_full_precision(options), inputs[0], inputs[1], inputs[2]);
  check_grad_out(grad_out, output_extents(inputs[0], parts.output.outputs()));
  const LayerBackward<T> backward(parts, source, also, call.context);
  const TokenSet queries = source.pass.queries();
  if (call.tape != nullptr) source.attend({inputs[0], queries});
  const auto zeros = [](const AnyView& x) { return zeros_of<decltype(Result::key)>(x.extents); };
  Result result{zeros_of<decltype(Result::x)>(inputs[0].extents)};
  const bool cross = inputs[1].given();
  if (cross) result.key = zeros(inputs[1]);
  if (cross) result.value = zeros(inputs[2]);
  const auto target = [&](auto& own) {
    return GradientTarget{{cross ? result_view(own) : result_view(result.x), source.pass.keys()}, !cross};
  };
  backward.run({grad_out, queries}, {inputs[0], queries},
               {GradientTarget{{result_view(result.x), queries}}, target(result.key), target(result.value)},
               GradientTable<ComputeType<T>>(parts, result.parameters), result);
  return result;
}

/// `others` are the key's and the value's inputs, or nothing.
template <class T, class X, class... Others>
auto attention_layer_forward(const MultiHeadAttention<T>& layer, const AttentionOptions& options, Context& context,
                             const X& x, const Others&... others) {
  const Input input(x);
  auto pass = start_pass<X>(layer, *input, layer.output().outputs());
  auto& kept = PrivateAccess::of(pass);
  kept.options = in_full_precision(options);
  std::size_t slot = 0;
  kept.keep(slot, input.typed());
  (kept.keep(++slot, others), ...);
  const OverInputs<T> source({"forward", context, &kept.tape}, PrivateAccess::of(layer), kept.options, kept.inputs[0],
                             kept.inputs[1], kept.inputs[2]);
  source.attend({kept.inputs[0], source.pass.queries()});
  source.pass.finish(result_view(pass.output));
  return pass;
}

template <class L>
concept Attends = requires(const L& layer) {
  layer.weights(Tensor<float, 2>());
};

}  // namespace detail

/// `layer(x, options)`, which keeps what its backward pass needs.
///
/// Use: auto pass = heed::forward(layer, x); auto grads = heed::backward(layer, out, pass);
template <class T, Dense X>
[[nodiscard]] auto forward(const MultiHeadAttention<T>& layer, const X& x, const AttentionOptions& options = {},
                           const OptionalContext& context = {}) {
  return detail::attention_layer_forward(layer, options, *context, x);
}

template <class T, Dense Q, Dense K, Dense V>
[[nodiscard]] auto forward(const MultiHeadAttention<T>& layer, const Q& query, const K& key, const V& value,
                           const AttentionOptions& options = {}, const OptionalContext& context = {}) {
  static_assert(rank_of<K> == rank_of<Q> && rank_of<V> == rank_of<Q>, "heed::forward: the inputs must have one rank");
  return detail::attention_layer_forward(layer, options, *context, query, key, value);
}

/// Of either `forward`.
template <class T, Dense G, class Output>
[[nodiscard]] auto backward(const MultiHeadAttention<T>& layer, const G& grad_out, const ForwardPass<Output>& pass,
                            const AlsoGradients& also = {}, const OptionalContext& context = {}) {
  detail::check_linear_input<ComputeType<T>, G, Output>();
  const detail::Input grads(grad_out);
  const auto& kept = detail::PrivateAccess::of(pass);
  kept.check(layer, *grads);
  detail::TapeReader reader(kept.tape);
  return detail::attention_layer_backward<detail::GradientsFor<Output>>({"backward", *context, nullptr, &reader},
                                                                        detail::PrivateAccess::of(layer), *grads,
                                                                        kept.inputs, kept.options, also);
}

/// Of `layer(x, options)`, which it works out again.
template <class T, Dense G, Dense X>
[[nodiscard]] auto backward(const MultiHeadAttention<T>& layer, const G& grad_out, const X& x,
                            const AttentionOptions& options = {}, const AlsoGradients& also = {},
                            const OptionalContext& context = {}) {
  detail::check_linear_input<ComputeType<T>, G, X>();
  detail::Tape tape;
  return detail::attention_layer_backward<detail::GradientsFor<X>>(
      {"backward", *context, &tape}, detail::PrivateAccess::of(layer), *detail::Input(grad_out), {*detail::Input(x)},
      options, also);
}

/// Of `layer(query, key, value, options)`.
template <class T, Dense G, Dense Q, Dense K, Dense V>
[[nodiscard]] auto backward(const MultiHeadAttention<T>& layer, const G& grad_out, const Q& query, const K& key,
                            const V& value, const AttentionOptions& options = {}, const AlsoGradients& also = {},
                            const OptionalContext& context = {}) {
  detail::check_linear_input<ComputeType<T>, G, Q, K, V>();
  static_assert(rank_of<K> == rank_of<Q> && rank_of<V> == rank_of<Q>, "heed::backward: the inputs must have one rank");
  detail::Tape tape;
  return detail::attention_layer_backward<detail::GradientsFor<Q>>(
      {"backward", *context, &tape}, detail::PrivateAccess::of(layer), *detail::Input(grad_out),
      {*detail::Input(query), *detail::Input(key), *detail::Input(value)}, options, also);
}

/// With a context, and no gradients beyond the usual ones. These two serve a TransformerLayer as well.
template <detail::Attends L, Dense G, class Output>
[[nodiscard]] auto backward(const L& layer, const G& grad_out, const ForwardPass<Output>& pass, Context& context) {
  return backward(layer, grad_out, pass, {}, context);
}

template <detail::Attends L, Dense G, Dense X>
[[nodiscard]] auto backward(const L& layer, const G& grad_out, const X& x, const AttentionOptions& options,
                            Context& context) {
  return backward(layer, grad_out, x, options, {}, context);
}

template <class T, Dense G, Dense Q, Dense K, Dense V>
[[nodiscard]] auto backward(const MultiHeadAttention<T>& layer, const G& grad_out, const Q& query, const K& key,
                            const V& value, const AttentionOptions& options, Context& context) {
  return backward(layer, grad_out, query, key, value, options, {}, context);
}

}  // namespace heed
