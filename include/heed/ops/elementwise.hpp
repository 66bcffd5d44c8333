// Functions of one element. Each `_into` form may write over its input.
#pragma once

#include "heed/ops/map.hpp"

namespace heed {

/// The magnitude of each element.
///
/// Use: auto y = heed::abs(x);
template <TensorLike X>
[[nodiscard]] auto abs(const X& x, const OptionalContext& context = {}) {
  return detail::map<detail::Abs>("abs", *context, x);
}
template <Dense Out, Dense X>
void abs_into(Out&& out, const X& x, const OptionalContext& context = {}) {
  detail::map_into<detail::Abs>("abs", *context, out, x);
}

/// The square root of each element; NaN for a negative one.
///
/// Use: auto y = heed::sqrt(x);
template <TensorLike X>
[[nodiscard]] auto sqrt(const X& x, const OptionalContext& context = {}) {
  return detail::map<detail::Sqrt>("sqrt", *context, x);
}
template <Dense Out, Dense X>
void sqrt_into(Out&& out, const X& x, const OptionalContext& context = {}) {
  detail::map_into<detail::Sqrt>("sqrt", *context, out, x);
}

/// e to the power of each element.
///
/// Use: auto y = heed::exp(x);
template <TensorLike X>
[[nodiscard]] auto exp(const X& x, const OptionalContext& context = {}) {
  return detail::map<detail::Exp>("exp", *context, x);
}
template <Dense Out, Dense X>
void exp_into(Out&& out, const X& x, const OptionalContext& context = {}) {
  detail::map_into<detail::Exp>("exp", *context, out, x);
}

/// The natural logarithm.
///
/// Use: auto y = heed::log(x);
template <TensorLike X>
[[nodiscard]] auto log(const X& x, const OptionalContext& context = {}) {
  return detail::map<detail::Log>("log", *context, x);
}
template <Dense Out, Dense X>
void log_into(Out&& out, const X& x, const OptionalContext& context = {}) {
  detail::map_into<detail::Log>("log", *context, out, x);
}

/// The hyperbolic tangent of each element.
///
/// Use: auto y = heed::tanh(x);
template <TensorLike X>
[[nodiscard]] auto tanh(const X& x, const OptionalContext& context = {}) {
  return detail::map<detail::Tanh>("tanh", *context, x);
}
template <Dense Out, Dense X>
void tanh_into(Out&& out, const X& x, const OptionalContext& context = {}) {
  detail::map_into<detail::Tanh>("tanh", *context, out, x);
}

/// 1 / (1 + e^-x)
///
/// Use: auto y = heed::sigmoid(x);
template <TensorLike X>
[[nodiscard]] auto sigmoid(const X& x, const OptionalContext& context = {}) {
  return detail::map<detail::Sigmoid>("sigmoid", *context, x);
}
template <Dense Out, Dense X>
void sigmoid_into(Out&& out, const X& x, const OptionalContext& context = {}) {
  detail::map_into<detail::Sigmoid>("sigmoid", *context, out, x);
}

/// The larger of each element and 0.
///
/// Use: auto y = heed::relu(x);
template <TensorLike X>
[[nodiscard]] auto relu(const X& x, const OptionalContext& context = {}) {
  return detail::map<detail::Maximum>("relu", *context, x, 0);
}
template <Dense Out, Dense X>
void relu_into(Out&& out, const X& x, const OptionalContext& context = {}) {
  detail::map_into<detail::Maximum>("relu", *context, out, x, 0);
}

/// GELU by the error function, as in BERT.
///
/// Use: auto y = heed::gelu(x);
template <Dense X>
[[nodiscard]] auto gelu(const X& x, const OptionalContext& context = {}) {
  return detail::map_like<detail::Gelu>("gelu", *context, x);
}
template <Dense Out, Dense X>
void gelu_into(Out&& out, const X& x, const OptionalContext& context = {}) {
  detail::map_into<detail::Gelu>("gelu", *context, out, x);
}

/// GELU by tanh, as in GPT-2.
///
/// Use: auto y = heed::gelu_tanh(x);
template <Dense X>
[[nodiscard]] auto gelu_tanh(const X& x, const OptionalContext& context = {}) {
  return detail::map_like<detail::GeluTanh>("gelu_tanh", *context, x);
}
template <Dense Out, Dense X>
void gelu_tanh_into(Out&& out, const X& x, const OptionalContext& context = {}) {
  detail::map_into<detail::GeluTanh>("gelu_tanh", *context, out, x);
}

/// x / (1 + e^-x), as in Llama.
///
/// Use: auto y = heed::silu(x);
template <Dense X>
[[nodiscard]] auto silu(const X& x, const OptionalContext& context = {}) {
  return detail::map_like<detail::Silu>("silu", *context, x);
}
template <Dense Out, Dense X>
void silu_into(Out&& out, const X& x, const OptionalContext& context = {}) {
  detail::map_into<detail::Silu>("silu", *context, out, x);
}

}  // namespace heed
