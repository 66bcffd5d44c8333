// Functions of one element. Each `_into` form may write over its input.
#pragma once

#include "heed/ops/map.hpp"

namespace heed {
namespace detail {

/// Eigen has `abs`, `exp` and others of these names too. After `using namespace heed`, it must still get the arrays
/// whose elements heed does not take, such as complex numbers.
template <class A>
concept NotEigensOwn = TensorOrView<A> ||
    (EigenDense<A> && (is_supported_float<ScalarOf<A>> || std::integral<ScalarOf<A>>));

}  // namespace detail

/// The magnitude of each element.
///
/// Use: auto y = heed::abs(x);
[[nodiscard]] auto abs(const detail::NotEigensOwn auto& x, const OptionalContext& context = {}) {
  return detail::map<detail::Abs>("abs", *context, x);
}
void abs_into(Viewable auto&& out, const Dense auto& x, const OptionalContext& context = {}) {
  detail::map_into<detail::Abs>("abs", *context, out, x);
}

/// The square root of each element; NaN for a negative one.
///
/// Use: auto y = heed::sqrt(x);
[[nodiscard]] auto sqrt(const detail::NotEigensOwn auto& x, const OptionalContext& context = {}) {
  return detail::map<detail::Sqrt>("sqrt", *context, x);
}
void sqrt_into(Viewable auto&& out, const Dense auto& x, const OptionalContext& context = {}) {
  detail::map_into<detail::Sqrt>("sqrt", *context, out, x);
}

/// e to the power of each element.
///
/// Use: auto y = heed::exp(x);
[[nodiscard]] auto exp(const detail::NotEigensOwn auto& x, const OptionalContext& context = {}) {
  return detail::map<detail::Exp>("exp", *context, x);
}
void exp_into(Viewable auto&& out, const Dense auto& x, const OptionalContext& context = {}) {
  detail::map_into<detail::Exp>("exp", *context, out, x);
}

/// The natural logarithm.
///
/// Use: auto y = heed::log(x);
[[nodiscard]] auto log(const detail::NotEigensOwn auto& x, const OptionalContext& context = {}) {
  return detail::map<detail::Log>("log", *context, x);
}
void log_into(Viewable auto&& out, const Dense auto& x, const OptionalContext& context = {}) {
  detail::map_into<detail::Log>("log", *context, out, x);
}

/// The hyperbolic tangent of each element.
///
/// Use: auto y = heed::tanh(x);
[[nodiscard]] auto tanh(const detail::NotEigensOwn auto& x, const OptionalContext& context = {}) {
  return detail::map<detail::Tanh>("tanh", *context, x);
}
void tanh_into(Viewable auto&& out, const Dense auto& x, const OptionalContext& context = {}) {
  detail::map_into<detail::Tanh>("tanh", *context, out, x);
}

/// 1 / (1 + e^-x)
///
/// Use: auto y = heed::sigmoid(x);
[[nodiscard]] auto sigmoid(const Dense auto& x, const OptionalContext& context = {}) {
  return detail::map<detail::Sigmoid>("sigmoid", *context, x);
}
void sigmoid_into(Viewable auto&& out, const Dense auto& x, const OptionalContext& context = {}) {
  detail::map_into<detail::Sigmoid>("sigmoid", *context, out, x);
}

/// The larger of each element and 0.
///
/// Use: auto y = heed::relu(x);
[[nodiscard]] auto relu(const Dense auto& x, const OptionalContext& context = {}) {
  return detail::map<detail::Maximum>("relu", *context, x, 0);
}
void relu_into(Viewable auto&& out, const Dense auto& x, const OptionalContext& context = {}) {
  detail::map_into<detail::Maximum>("relu", *context, out, x, 0);
}

/// GELU by the error function, as in BERT.
///
/// Use: auto y = heed::gelu(x);
[[nodiscard]] auto gelu(const Dense auto& x, const OptionalContext& context = {}) {
  return detail::map<detail::Gelu>("gelu", *context, x);
}
void gelu_into(Viewable auto&& out, const Dense auto& x, const OptionalContext& context = {}) {
  detail::map_into<detail::Gelu>("gelu", *context, out, x);
}

/// GELU by tanh, as in GPT-2.
///
/// Use: auto y = heed::gelu_tanh(x);
[[nodiscard]] auto gelu_tanh(const Dense auto& x, const OptionalContext& context = {}) {
  return detail::map<detail::GeluTanh>("gelu_tanh", *context, x);
}
void gelu_tanh_into(Viewable auto&& out, const Dense auto& x, const OptionalContext& context = {}) {
  detail::map_into<detail::GeluTanh>("gelu_tanh", *context, out, x);
}

/// x / (1 + e^-x), as in Llama.
///
/// Use: auto y = heed::silu(x);
[[nodiscard]] auto silu(const Dense auto& x, const OptionalContext& context = {}) {
  return detail::map<detail::Silu>("silu", *context, x);
}
void silu_into(Viewable auto&& out, const Dense auto& x, const OptionalContext& context = {}) {
  detail::map_into<detail::Silu>("silu", *context, out, x);
}

}  // namespace heed
