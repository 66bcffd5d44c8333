// The backward passes of the activations, the norms and the embedding. Each takes the gradient of its function's
// result, and then that function's own arguments.
#pragma once

#include <numbers>

#include "heed/ops/elementwise.hpp"
#include "heed/ops/embedding.hpp"
#include "heed/ops/norms.hpp"

namespace heed {

template <class X>
struct NormGradients {
  X x;
  Tensor<detail::ComputeOf<X>, 1> weight;
  Tensor<detail::ComputeOf<X>, 1> bias;  // empty for an RMS norm
};

namespace detail {

/// grad_out x derivative(x)
template <class G, class X, class Derivative>
auto chain(const char* function, const G& grad_out, const X& x, Context& context, const Derivative& derivative) {
  using T = ComputeOf<X>;
  return like(x, [&](auto& out, const auto& in) {
    map_into(function, out, grad_out, in, context,
             [&](const Chunk<T>& g, const Chunk<T>& c) { return Chunk<T>(g * derivative(c)); });
  });
}

/// One row of a norm. With n the normalised row and g = grad_out x gain, dx = (g - mean g - n x mean(g n)) / deviation,
/// without the mean of g if the norm is not centred. `out` may be `grad_out`. `sums` gains grad_out x n.
template <class T, class G, class X, class Gain, class Out>
void norm_row_backward(const G& grad_out, const X& x, const Gain& gain, bool centred, double epsilon, const Out& out,
                       const Row<T>& sums) {
  const Moments<T> moments(x, centred, epsilon);
  const auto count = static_cast<T>(x.size);
  const T mean =
      !centred ? 0 : grad_out.sum(0, [&](const Chunk<T>& g, Index i) { return Chunk<T>(g * gain(i)); }) / count;
  const T along = grad_out.sum(0, [&](const Chunk<T>& g, Index i) {
    return Chunk<T>(g * gain(i) * moments.normalise(x.read(i, moments.mean)));
  }) / count;
  for (Index i = 0; i < x.size; i += chunk_size) {
    const Chunk<T> g = grad_out.read(i);
    const Chunk<T> n = moments.normalise(x.read(i));
    sums.write(i, sums.read(i) + g * n);
    out.write(i, (g * gain(i) - mean - n * along) * moments.inverse_deviation);
  }
}

template <class G, class X, class W>
auto norm_backward(const char* function, const G& grad_out, const X& x, const W& weight, bool centred, double epsilon) {
  check_row_types<X, G>();
  using T = ComputeOf<X>;
  const Input grads(grad_out);
  const Input input(x);
  const Input weights(weight);
  const AnyView rows = as_rows<X>(*input);
  const Index width = rows.extents[3];
  const auto gain = feature_row<T>(function, "the weight", weights, width);
  if (grads->extents != input->extents) fail(function, {"grad_out is ", grads->shape(), ", but x is ", input->shape()});
  check_epsilon(function, epsilon);
  NormGradients<ResultLike<X>> result{make_result<ResultLike<X>>(input->extents), Tensor<T, 1>({width}),
                                      Tensor<T, 1>({centred ? width : 0})};
  const Row<T> bias{result.bias.data(), 1, result.bias.size()};
  for (Index index = 0; index * width < input->size(); ++index) {
    const auto g = row_of<const ScalarOf<X>>(as_rows<X>(*grads), index);
    norm_row_backward<T>(g, row_of<const ScalarOf<X>>(rows, index), [&](Index i) { return gain.read(i); }, centred,
                         epsilon, row_of<ScalarOf<X>>(as_rows<X>(view(result.x)), index),
                         {result.weight.data(), 1, width});
    for (Index i = 0; i < bias.size; i += chunk_size) bias.write(i, bias.read(i) + g.read(i));
  }
  return result;
}

}  // namespace detail

template <Dense G, Dense X>
[[nodiscard]] auto gelu_backward(const G& grad_out, const X& x, const detail::OptionalContext& context = {}) {
  using T = detail::ComputeOf<X>;
  return detail::chain("gelu_backward", grad_out, x, *context, [](const detail::Chunk<T>& c) {
    const detail::Chunk<T> density =
        (T(-0.5) * c.square()).cwiseMax(T(-80)).exp() * T(std::numbers::inv_sqrtpi / std::numbers::sqrt2);
    return detail::Chunk<T>(T(0.5) * (1 + (c * T(1 / std::numbers::sqrt2)).erf()) + c * density);
  });
}

template <Dense G, Dense X>
[[nodiscard]] auto gelu_tanh_backward(const G& grad_out, const X& x, const detail::OptionalContext& context = {}) {
  using T = detail::ComputeOf<X>;
  return detail::chain("gelu_tanh_backward", grad_out, x, *context, [](const detail::Chunk<T>& c) {
    constexpr auto linear = T(detail::GeluTanh::linear);
    constexpr auto cubic = T(detail::GeluTanh::cubic);
    const detail::Chunk<T> s = detail::logistic<T>(c * (linear + cubic * c.square()));
    return detail::Chunk<T>(s + c * s * (1 - s) * (linear + 3 * cubic * c.square()));
  });
}

template <Dense G, Dense X>
[[nodiscard]] auto silu_backward(const G& grad_out, const X& x, const detail::OptionalContext& context = {}) {
  using T = detail::ComputeOf<X>;
  return detail::chain("silu_backward", grad_out, x, *context, [](const detail::Chunk<T>& c) {
    const detail::Chunk<T> s = detail::logistic(c);
    return detail::Chunk<T>(s + c * s * (1 - s));
  });
}

template <Dense G, Dense X, Dense W>
[[nodiscard]] auto layer_norm_backward(const G& grad_out, const X& x, const W& weight, double epsilon) {
  return detail::norm_backward("layer_norm_backward", grad_out, x, weight, true, epsilon);
}

template <Dense G, Dense X, Dense W>
[[nodiscard]] auto rms_norm_backward(const G& grad_out, const X& x, const W& weight, double epsilon) {
  return detail::norm_backward("rms_norm_backward", grad_out, x, weight, false, epsilon);
}

/// The gradient of the table, [vocabulary, width].
template <Dense G, detail::TokenIds Ids>
[[nodiscard]] auto embedding_backward(const G& grad_out, const Ids& ids, Index vocabulary) {
  detail::check_row_types<G>();
  using T = detail::ComputeOf<G>;
  const detail::Input grads(grad_out);
  const detail::CheckedIds tokens("embedding_backward", ids, vocabulary);
  const Index width = grads->extents[3];
  if (grads->extents != tokens.row_extents(width)) {
    detail::fail("embedding_backward", {"grad_out is ", grads->shape(), ", but the ids are ", tokens.view().shape()});
  }
  Tensor<T, 2> table({vocabulary, width});
  for (Index token = 0; token < tokens.size(); ++token) {
    const auto from = detail::row_of<const detail::ScalarOf<G>>(*grads, token);
    T* to = table[tokens[token]].data();
    for (Index f = 0; f < width; ++f) to[f] += static_cast<T>(from.data[f * from.stride]);
  }
  return table;
}

}  // namespace heed
