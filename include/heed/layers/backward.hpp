// The backward passes of the layers. Each takes the layer, the gradient of its result, and then the arguments of the
// forward call. What it needs of that call it works out again, so nothing is kept between the two, and nothing goes
// stale.
#pragma once

#include <string>

#include "heed/layers/parameters.hpp"
#include "heed/attention/backward.hpp"
#include "heed/ops/row_gradients.hpp"

namespace heed {

/// `X` is what the forward call returns, in the compute type.
template <class X>
struct LayerGradients {
  X x;  // of the input; in cross-attention, of the query's
  Parameters<detail::ScalarOf<X>> parameters{};
  X key{};  // in cross-attention
  X value{};
  Tensor<detail::ScalarOf<X>, 4> bias{};  // of a call's own, on request
  Tensor<detail::ScalarOf<X>, 1> sinks{};
};

namespace detail {

template <class X>
using GradientsFor = LayerGradients<ResultLike<X, ComputeOf<X>>>;

/// The real tokens of [1, batch, tokens, width], end to end.
template <class S>
Tensor<S, 2> real_rows(const AnyView& x, const TokenSet& tokens) {
  Tensor<S, 2> rows({tokens.size(), x.extents[3]}, Uninitialized{});
  tokens.for_each_run(0, rows.extent(0), [&](Index b, Index /*token*/, Index done, Index count) {
    const Placement place = tokens.place(b);
    const auto copy = [&]<class From>(From) {
      copy_elements(typed<From>(x)[0][place.batch].slice(0, place.start, place.start + count),
                    rows.slice(0, done, done + count));
    };
    x.type == Element::f16 ? copy(Eigen::half()) : x.type == Element::bf16 ? copy(Eigen::bfloat16()) : copy(S());
  });
  return rows;
}

/// Adds the gradient of the real tokens of x to `dx`, and records those of the parameters. Both products are a Linear.
template <class T, class S>
void linear_backward(const Linear<T>& linear, const AnyView& grad_out, const AnyView& x, const TokenSet& tokens,
                     const AnyView& dx, const std::string& prefix, Parameters<S>& parameters, Context& context) {
  const Tensor<S, 2> grads = real_rows<S>(grad_out, tokens);
  Tensor<S, 2> inputs = real_rows<S>(x, tokens);
  for (Index row = 0; row < inputs.extent(0); ++row) {  // A hidden token has no gradient, and may hold NaN.
    if (grads.matrix().row(row).isZero(0)) inputs.matrix().row(row).setZero();
  }
  const Tensor<T, 2> weight = linear.weight();
  parameters.emplace(prefix + "weight", Linear<S>(inputs.permute(1, 0))(grads.permute(1, 0), context));
  if (linear.has_bias()) {
    Tensor<double, 1> sums({linear.outputs()});
    for (Index row = 0; row < grads.size(); row += sums.size()) {
      for (Index i = 0; i < sums.size(); ++i) sums.data()[i] += static_cast<double>(grads.data()[row + i]);
    }
    parameters.emplace(prefix + "bias", sums);
  }
  const Tensor<S, 2> rows = Linear<T>(weight.permute(1, 0))(grads, context);
  tokens.for_each_run(0, rows.extent(0), [&](Index b, Index /*token*/, Index done, Index count) {
    const Placement place = tokens.place(b);
    typed<S>(dx)[0][place.batch].slice(0, place.start, place.start + count).matrix() +=
        rows.matrix().middleRows(done, count);
  });
}

inline void check_grad_out(const AnyView& grad_out, const AnyView& x, Index outputs) {
  if (grad_out.extents != output_extents(x, outputs)) {
    fail("backward",
         {"grad_out must have ", outputs, " features for each token of ", x.shape(), ", but is ", grad_out.shape()});
  }
}

template <class T>
class LayerBackward {
  using S = Compute<T>;

 public:
  /// `inputs` are the query's, the key's and the value's.
  LayerBackward(const LayerParts<T>& parts, const std::array<AnyView, 3>& inputs, const AttentionOptions& options,
                Context& context)
      : parts_(parts),
        inputs_(inputs),
        context_(context),
        extents_(parts.extents_for("backward", inputs[0], &inputs[1], &inputs[2])),
        pass_("backward", parts, options, extents_, extents_, context) {}

  /// Adds to `targets`, the inputs' gradients, and fills in the rest of `result`.
  template <class Result>
  void run(const AnyView& grad_out, AlsoGradients also, const std::array<AnyView, 3>& targets, Result& result) const {
    check_grad_out(grad_out, inputs_[0], parts_.output.outputs());
    also.bias = also.bias || parts_.options.t5_buckets;
    check_differentiable(pass_.problem, also);
    pass_.make_queries(inputs_[0]);
    pass_.make_keys(inputs_[1], false);
    pass_.make_values(inputs_[2], false);
    auto max = Tensor<S, 4>(output_extents(pass_.q.heads, 1));
    Tensor<S, 4> sum(max.extents());
    pass_.attend({pass_.k.heads, {}}, {pass_.v.heads, {}}, max.view(), sum.view());

    Tensor<S, 1> memory({bytes_for<Activations<S>>(extents_) / size_of<S>});
    Arena arena(static_cast<std::byte*>(static_cast<void*>(memory.data())));
    const Activations<S> grads(arena, extents_);
    const Projected dq(grads.q, extents_.q);
    const Projected dk(grads.k, extents_.k);
    const Projected dv(grads.v, extents_.v);
    const Projected dfound(grads.found, pass_.found.heads.extents);
    Parameters<S>& named = result.parameters;
    linear_backward(parts_.output, grad_out, pass_.found.rows, pass_.queries(), dfound.rows, projection_names[3], named,
                    context_);
    const Operands forward{pass_.q.heads,     {pass_.k.heads, {}}, {pass_.v.heads, {}},
                           pass_.found.heads, max.view(),          sum.view()};
    differentiate(pass_.problem, {forward, dfound.heads, dq.heads, dk.heads, dv.heads, {}}, also, result.bias,
                  result.sinks, context_);
    if (parts_.options.t5_buckets) named.emplace(bias_table_name, Tensor<S, 2>(result.bias[0][0]));

    pass_.rotate(dq.heads, true, -1);
    pass_.rotate(dk.heads, false, -1);
    if (parts_.options.qk_norm) {
      named.emplace("q_norm.weight",
                    through_norm(parts_.query, inputs_[0], pass_.q, dq, parts_.query_norm, pass_.queries()));
      named.emplace("k_norm.weight", through_norm(parts_.key, inputs_[1], pass_.k, dk, parts_.key_norm, pass_.keys()));
    }
    linear_backward(parts_.query, dq.rows, inputs_[0], pass_.queries(), targets[0], projection_names[0], named,
                    context_);
    linear_backward(parts_.key, dk.rows, inputs_[1], pass_.keys(), targets[1], projection_names[1], named, context_);
    linear_backward(parts_.value, dv.rows, inputs_[2], pass_.keys(), targets[2], projection_names[2], named, context_);
  }

 private:
  /// Takes `grads` back through a Q/K norm, whose input it projects again into `raw`, and returns the weight's
  /// gradient.
  Tensor<S, 1> through_norm(const Linear<T>& linear, const AnyView& x, const Projected& raw, const Projected& grads,
                            const Tensor<S, 1>& weight, const TokenSet& tokens) const {
    const QkNorm& norm = *parts_.options.qk_norm;
    const Index width = weight.size();
    const auto gain = [&](Index i) {
      return Chunk<S>(Row<const S>{weight.data(), 1, width}.read(i) + static_cast<S>(norm.weight_offset));
    };
    Tensor<S, 1> sums({width});
    pass_.project(linear, x, raw.rows, tokens);
    pass_.for_each_head(tokens, raw.heads.extents[1], [&](const Placement& place, Index head, Index token) {
      const auto row = [&](const Projected& array) {
        return Row<S>{place.block(array.heads, head, token).template as<S>(), 1, width};
      };
      const S* grad = row(grads).data;
      if (std::all_of(grad, grad + width, [](S value) { return value == 0; })) return;
      norm_row_backward<S>(row(grads), row(raw), gain, false, norm.epsilon, row(grads), {sums.data(), 1, width});
    });
    return sums;
  }

  const LayerParts<T>& parts_;
  std::array<AnyView, 3> inputs_;
  Context& context_;
  Arguments extents_;
  LayerPass<T> pass_;
};

}  // namespace detail

template <class T, Dense G, Dense X>
[[nodiscard]] auto backward(const Linear<T>& linear, const G& grad_out, const X& x,
                            const detail::OptionalContext& context = {}) {
  detail::check_linear_input<detail::Compute<T>, G, X>();
  const detail::Input grads(grad_out);
  const detail::Input input(x);
  if (input->extents[3] != linear.inputs())
    detail::fail("backward", {"x must have ", linear.inputs(), " features in each row, but is ", input->shape()});
  detail::check_grad_out(*grads, *input, linear.outputs());
  detail::GradientsFor<X> result{detail::make_zeros<decltype(result.x)>(input->extents)};
  detail::linear_backward(linear, *grads, *input, {input->extents[1], input->extents[2]}, view(result.x), "",
                          result.parameters, *context);
  return result;
}

/// The gradient of the input: the same turn, the other way.
template <Dense G>
[[nodiscard]] auto backward(const Rope& rope, const G& grad_out, const Positions& positions = {},
                            const detail::OptionalContext& context = {}) {
  return detail::like(grad_out, [&](auto& out, const auto& in) {
    detail::LayerAccess::rotate_back(rope, out, in, positions, *context);
  });
}

/// Of `layer(x, options)`.
template <class T, Dense G, Dense X>
[[nodiscard]] auto backward(const MultiHeadAttention<T>& layer, const G& grad_out, const X& x,
                            const AttentionOptions& options = {}, const AlsoGradients& also = {},
                            const detail::OptionalContext& context = {}) {
  detail::check_linear_input<detail::Compute<T>, G, X>();
  const auto& parts = detail::LayerAccess::parts(layer);
  const detail::Input input(x);
  detail::GradientsFor<X> result{detail::make_zeros<decltype(result.x)>(input->extents)};
  const detail::AnyView dx = view(result.x);
  detail::LayerBackward<T>(parts, {*input, *input, *input}, parts.with_own_options("backward", options, true), *context)
      .run(*detail::Input(grad_out), also, {dx, dx, dx}, result);
  return result;
}

/// Of `layer(query, key, value, options)`.
template <class T, Dense G, Dense Q, Dense K, Dense V>
[[nodiscard]] auto backward(const MultiHeadAttention<T>& layer, const G& grad_out, const Q& query, const K& key,
                            const V& value, const AttentionOptions& options = {}, const AlsoGradients& also = {},
                            const detail::OptionalContext& context = {}) {
  detail::check_linear_input<detail::Compute<T>, G, Q, K, V>();
  static_assert(detail::rank_of<K> == detail::rank_of<Q> && detail::rank_of<V> == detail::rank_of<Q>,
                "heed::backward: the inputs must have one rank");
  const auto& parts = detail::LayerAccess::parts(layer);
  const detail::Input queries(query);
  const detail::Input keys(key);
  const detail::Input values(value);
  const auto zeros = [](const detail::AnyView& x) {
    return detail::make_zeros<decltype(detail::GradientsFor<Q>::x)>(x.extents);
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
