// The backward passes of the layers. Each takes the layer, the gradient of its result, and then the arguments of the
// forward call. What it needs of that call it works out again, so nothing is kept between the two, and nothing goes
// stale.
#pragma once

#include <algorithm>
#include <map>
#include <string>

#include "heed/attention/backward.hpp"
#include "heed/layers/parameters.hpp"
#include "heed/ops/row_gradients.hpp"

namespace heed {

/// `X` is what the forward call returns, in the compute type.
template <class X>
struct LayerGradients {
  X x;  // of the input; in cross-attention, of the query's
  Parameters<typename X::Scalar> parameters{};
  X key{};  // in cross-attention
  X value{};
  Tensor<typename X::Scalar, 4> bias{};  // of a call's own, on request
  Tensor<typename X::Scalar, 1> sinks{};
};

namespace detail {

template <class X>
using GradientsFor = LayerGradients<ResultLike<X, ComputeOf<X>>>;

/// Makes a gradient for each of a layer's parameters, under its name, and finds it again by the Tensor that holds the
/// parameter.
template <class S>
class GradientTable {
 public:
  template <class Parts>
  GradientTable(const Parts& parts, Parameters<S>& named) {
    parts.for_each_parameter("", [&]<class Stored>(const std::string& name, const Stored& stored) {
      if constexpr (Stored::has_gradient) {
        Parameter<S>& gradient = named[name];
        gradient.shape = shape_of(stored);
        gradient.values.resize(stored.rows * stored.columns());
        by_owner_[stored.owner] = {gradient.values.data(), {stored.rows, stored.columns()}};
      }
    });
  }

  const View<S, 2>& operator[](const void* owner) const { return by_owner_.at(owner); }

 private:
  std::map<const void*, View<S, 2>> by_owner_;
};

/// `x` with zeros for each token that has no gradient.
template <class S>
Tensor<S, 4> without_masked_tokens(const GemmOperand& x, const AnyView& grad_out) {
  Tensor<S, 4> clean(x.array.extents);
  x.tokens.for_each_span(0, x.rows(), [&](Index b, Index /*token*/, Index /*done*/, Index count) {
    const Placement place = x.tokens.place(b);
    for (Index token = place.start; token < place.start + count; ++token) {
      Index zeros = 0;
      while (zeros < grad_out.extents[3] && grad_out.read(0, place.batch, token, zeros) == 0) ++zeros;
      for (Index f = 0; f < x.columns() && zeros < grad_out.extents[3]; ++f)
        clean(0, place.batch, token, f) = x.array.read<S>(0, place.batch, token, f);
    }
  });
  return clean;
}

/// dW = G' x, with G the gradient of the result.
template <class S>
void weight_gradient(const GemmOperand& grads, const GemmOperand& x, const View<S, 2>& dw, Context& context) {
  run_gemm<S>({"backward", grads.transposed(), x, {dw}}, context);
  // A masked token has no gradient, and may hold NaN. 0 x NaN would then show in every row of dW.
  if (dw.size() > 0 &&
      !std::all_of(dw.data(), dw.data() + dw.extent(1), [](S value) { return std::isfinite(value); })) {
    const Tensor<S, 4> clean = without_masked_tokens<S>(x, grads.array);
    run_gemm<S>({"backward", grads.transposed(), {clean.view(), x.tokens}, {dw}}, context);
  }
}

/// dx += G W, and the bias gets the sum of G's rows. Quantised weights get no gradient, and the rounding of x counts as
/// no change.
template <class T, class S>
void linear_backward(const Linear<T>& linear, const AnyView& grad_out, const AnyView& x, const TokenSet& tokens,
                     const AnyView& dx, const GradientTable<S>& gradients, Context& context) {
  const LinearParts<T>& parts = PrivateAccess::of(linear);
  const GemmOperand grads{grad_out, tokens};
  const auto add_to_dx = [&](const AnyView& weight) {
    run_gemm<S>({.function = "backward", .a = grads, .b = {weight}, .c = {dx, tokens}, .accumulate = true}, context);
  };
  if constexpr (is_quantised<T>) {
    const Tensor<S, 2> weight = linear.weight();
    add_to_dx(weight.view());
  } else {
    add_to_dx(parts.stored_weight().strips);
    weight_gradient(grads, {x, tokens}, gradients[&parts.packed], context);
  }

  const auto add_tokens = [&](Index /*group*/, SumProblem::Add add) {
    grads.for_each_block({0, grads.rows(), 0, grads.columns()},
                         [&](const MatrixRef& block, const Region& part) { add(block, part.rows); });
  };
  if (parts.has_bias)
    run_sums<S>({"backward", 1, grads.rows(), grads.columns(), rows_of(gradients[&parts.bias].data(), 0), add_tokens},
                context);
}

inline void check_grad_out(const AnyView& grad_out, const AnyView& x, Index outputs) {
  if (grad_out.extents != output_extents(x, outputs)) {
    fail("backward",
         {"grad_out must have ", outputs, " features for each token of ", x.shape(), ", but is ", grad_out.shape()});
  }
}

/// A layer's backward pass makes its own forward pass, and needs that in float.
inline AttentionOptions in_full_precision(AttentionOptions options) {
  options.precision = Precision::full();
  return options;
}

template <class T>
class LayerBackward {
  using S = ComputeType<T>;

 public:
  /// `inputs` are the query's, the key's and the value's.
  LayerBackward(const LayerParts<T>& parts, const std::array<AnyView, 3>& inputs, const AttentionOptions& options,
                Context& context)
      : parts_(parts),
        inputs_(inputs),
        context_(context),
        extents_(parts.extents_for("backward", inputs[0], &inputs[1], &inputs[2])),
        pass_("backward", parts, in_full_precision(options), extents_, extents_, context) {}

  /// Adds to `targets`, the inputs' gradients, and fills in the rest of `result`.
  template <class Result>
  void run(const AnyView& grad_out, AlsoGradients also, const std::array<AnyView, 3>& targets, Result& result) const {
    check_grad_out(grad_out, inputs_[0], parts_.output.outputs());
    also.bias = also.bias || parts_.options.t5_buckets;
    check_differentiable(pass_.problem, also);
    pass_.make_qkv(inputs_[0], inputs_[1], inputs_[2]);
    auto max = Tensor<S, 4>(output_extents(pass_.q.heads, 1));
    Tensor<S, 4> sum(max.extents());
    pass_.attend({pass_.k.heads, {}}, {pass_.v.heads, {}}, max.view(), sum.view());

    Tensor<S, 1> memory({bytes_for<Activations<S>>(extents_) / size_of<S>});
    Arena arena(static_cast<std::byte*>(static_cast<void*>(memory.data())));
    const Activations<S> grads(arena, extents_);
    const Projected dq(grads.q, extents_.q);
    const Projected dk(grads.k, extents_.k);
    const Projected dv(grads.v, extents_.v);
    const Projected dattended(grads.attended, pass_.attended.heads.extents);
    const GradientTable<S> gradients(parts_, result.parameters);
    linear_backward(parts_.output, grad_out, pass_.attended.rows, pass_.queries(), dattended.rows, gradients, context_);
    const Operands forward{pass_.q.heads,        {pass_.k.heads, {}}, {pass_.v.heads, {}},
                           pass_.attended.heads, max.view(),          sum.view()};
    differentiate(pass_.problem, {forward, dattended.heads, dq.heads, dk.heads, dv.heads, {}}, also, result.bias,
                  result.sinks, context_);
    if (parts_.options.t5_buckets) copy_elements(result.bias[0][0], gradients[&parts_.bias_table]);

    pass_.rotate(dq.heads, true, -1);
    pass_.rotate(dk.heads, false, -1);
    if (parts_.options.qk_norm) {
      through_norm(parts_.query, inputs_[0], pass_.q, dq, parts_.query_norm, pass_.queries(), gradients);
      through_norm(parts_.key, inputs_[1], pass_.k, dk, parts_.key_norm, pass_.keys(), gradients);
    }
    linear_backward(parts_.query, dq.rows, inputs_[0], pass_.queries(), targets[0], gradients, context_);
    linear_backward(parts_.key, dk.rows, inputs_[1], pass_.keys(), targets[1], gradients, context_);
    linear_backward(parts_.value, dv.rows, inputs_[2], pass_.keys(), targets[2], gradients, context_);
  }

 private:
  /// Takes `grads` back through a Q/K norm, in place. The norm's input was overwritten, so it is projected again into
  /// `raw`.
  void through_norm(const Linear<T>& linear, const AnyView& x, const Projected& raw, const Projected& grads,
                    const Tensor<S, 1>& weight, const TokenSet& tokens, const GradientTable<S>& gradients) const {
    pass_.project(linear, x, raw.rows, tokens);
    run_norm_backward<S>({"backward", {grads.by_token()}, {grads.by_token(), raw.by_token(), weight.view()}, tokens},
                         tokens.size() * raw.heads.extents[1], pass_.head_norm(), gradients[&weight].data(), nullptr,
                         context_);
  }

  const LayerParts<T>& parts_;
  std::array<AnyView, 3> inputs_;
  Context& context_;
  QkvExtents extents_;
  LayerPass<T> pass_;
};

}  // namespace detail

template <class T, Dense G, Dense X>
[[nodiscard]] auto backward(const Linear<T>& linear, const G& grad_out, const X& x,
                            const OptionalContext& context = {}) {
  detail::check_linear_input<ComputeType<T>, G, X>();
  const detail::Input grads(grad_out);
  const detail::Input input(x);
  if (input->extents[3] != linear.inputs())
    detail::fail("backward", {"x must have ", linear.inputs(), " features in each row, but is ", input->shape()});
  detail::check_grad_out(*grads, *input, linear.outputs());
  detail::GradientsFor<X> result{detail::zeros_of<decltype(result.x)>(input->extents)};
  const detail::GradientTable<ComputeType<T>> gradients(detail::PrivateAccess::of(linear), result.parameters);
  detail::linear_backward(linear, *grads, *input, {input->extents[1], input->extents[2]}, view(result.x), gradients,
                          *context);
  return result;
}

/// Of `layer(x, options)`.
template <class T, Dense G, Dense X>
[[nodiscard]] auto backward(const MultiHeadAttention<T>& layer, const G& grad_out, const X& x,
                            const AttentionOptions& options = {}, const AlsoGradients& also = {},
                            const OptionalContext& context = {}) {
  detail::check_linear_input<ComputeType<T>, G, X>();
  const auto& parts = detail::PrivateAccess::of(layer);
  const detail::Input input(x);
  detail::GradientsFor<X> result{detail::zeros_of<decltype(result.x)>(input->extents)};
  const detail::AnyView dx = view(result.x);
  detail::LayerBackward<T>(parts, {*input, *input, *input}, parts.with_own_options("backward", options, true), *context)
      .run(*detail::Input(grad_out), also, {dx, dx, dx}, result);
  return result;
}

/// Of `layer(query, key, value, options)`.
template <class T, Dense G, Dense Q, Dense K, Dense V>
[[nodiscard]] auto backward(const MultiHeadAttention<T>& layer, const G& grad_out, const Q& query, const K& key,
                            const V& value, const AttentionOptions& options = {}, const AlsoGradients& also = {},
                            const OptionalContext& context = {}) {
  detail::check_linear_input<ComputeType<T>, G, Q, K, V>();
  static_assert(rank_of<K> == rank_of<Q> && rank_of<V> == rank_of<Q>, "heed::backward: the inputs must have one rank");
  const auto& parts = detail::PrivateAccess::of(layer);
  const detail::Input queries(query);
  const detail::Input keys(key);
  const detail::Input values(value);
  const auto zeros = [](const detail::AnyView& x) {
    return detail::zeros_of<decltype(detail::GradientsFor<Q>::x)>(x.extents);
  };
  detail::GradientsFor<Q> result{zeros(*queries), {}, zeros(*keys), zeros(*values)};
  detail::LayerBackward<T>(parts, {*queries, *keys, *values}, parts.with_own_options("backward", options, false),
                           *context)
      .run(*detail::Input(grad_out), also, {view(result.x), view(result.key), view(result.value)}, result);
  return result;
}

template <class T, Dense G, Dense X>
[[nodiscard]] auto backward(const MultiHeadAttention<T>& layer, const G& grad_out, const X& x,
                            const AttentionOptions& options, Context& context) {
  return backward(layer, grad_out, x, options, {}, context);
}

template <class T, Dense G, Dense Q, Dense K, Dense V>
[[nodiscard]] auto backward(const MultiHeadAttention<T>& layer, const G& grad_out, const Q& query, const K& key,
                            const V& value, const AttentionOptions& options, Context& context) {
  return backward(layer, grad_out, query, key, value, options, {}, context);
}

}  // namespace heed
