// Element-wise functions of several arrays, which broadcast together. Each `_into` form may write over its inputs.
//
// A number has overloads of its own, in which it is converted. So a program's own overload stays the better match.
#pragma once

#include "heed/ops/map.hpp"

namespace heed {

/// x + y, element by element. Either may be a number.
///
/// Errors: extents that do not broadcast together.
///
/// Use: auto y = heed::add(x, bias, context);
template <Dense X, Dense Y>
[[nodiscard]] auto add(const X& x, const Y& y, const OptionalContext& context = {}) {
  return detail::map_like<detail::Add>("add", *context, x, y);
}
template <TensorLike X>
[[nodiscard]] auto add(const X& x, NumberFor<X> y, const OptionalContext& context = {}) {
  return detail::map<detail::Add>("add", *context, x, y);
}
template <TensorLike Y>
[[nodiscard]] auto add(NumberFor<Y> x, const Y& y, const OptionalContext& context = {}) {
  return detail::map<detail::Add>("add", *context, x, y);
}
template <Dense Out, DenseOrNumber X, DenseOrNumber Y>
void add_into(Out&& out, const X& x, const Y& y, const OptionalContext& context = {}) {
  detail::map_into<detail::Add>("add", *context, out, x, y);
}

/// x - y, as `add`.
///
/// Use: auto y = heed::subtract(1, x);
template <Dense X, TensorPair<X> Y>
[[nodiscard]] auto subtract(const X& x, const Y& y, const OptionalContext& context = {}) {
  return detail::map<detail::Subtract>("subtract", *context, x, y);
}
template <TensorLike X>
[[nodiscard]] auto subtract(const X& x, NumberFor<X> y, const OptionalContext& context = {}) {
  return detail::map<detail::Subtract>("subtract", *context, x, y);
}
template <TensorLike Y>
[[nodiscard]] auto subtract(NumberFor<Y> x, const Y& y, const OptionalContext& context = {}) {
  return detail::map<detail::Subtract>("subtract", *context, x, y);
}
template <Dense Out, DenseOrNumber X, DenseOrNumber Y>
void subtract_into(Out&& out, const X& x, const Y& y, const OptionalContext& context = {}) {
  detail::map_into<detail::Subtract>("subtract", *context, out, x, y);
}

/// x y, element by element, as `add`.
///
/// Use: auto y = heed::multiply(x, 0.5);
template <Dense X, Dense Y>
[[nodiscard]] auto multiply(const X& x, const Y& y, const OptionalContext& context = {}) {
  return detail::map_like<detail::Multiply>("multiply", *context, x, y);
}
template <TensorLike X>
[[nodiscard]] auto multiply(const X& x, NumberFor<X> y, const OptionalContext& context = {}) {
  return detail::map<detail::Multiply>("multiply", *context, x, y);
}
template <TensorLike Y>
[[nodiscard]] auto multiply(NumberFor<Y> x, const Y& y, const OptionalContext& context = {}) {
  return detail::map<detail::Multiply>("multiply", *context, x, y);
}
template <Dense Out, DenseOrNumber X, DenseOrNumber Y>
void multiply_into(Out&& out, const X& x, const Y& y, const OptionalContext& context = {}) {
  detail::map_into<detail::Multiply>("multiply", *context, out, x, y);
}

/// x / y, as `add`. Integers give double.
///
/// Use: auto y = heed::divide(x, bias);
template <Dense X, TensorPair<X> Y>
[[nodiscard]] auto divide(const X& x, const Y& y, const OptionalContext& context = {}) {
  return detail::map<detail::Divide>("divide", *context, x, y);
}
template <TensorLike X>
[[nodiscard]] auto divide(const X& x, NumberFor<X> y, const OptionalContext& context = {}) {
  return detail::map<detail::Divide>("divide", *context, x, y);
}
template <TensorLike Y>
[[nodiscard]] auto divide(NumberFor<Y> x, const Y& y, const OptionalContext& context = {}) {
  return detail::map<detail::Divide>("divide", *context, x, y);
}
template <Dense Out, DenseOrNumber X, DenseOrNumber Y>
void divide_into(Out&& out, const X& x, const Y& y, const OptionalContext& context = {}) {
  detail::map_into<detail::Divide>("divide", *context, out, x, y);
}

/// The larger of each pair, or NaN if either is.
///
/// Use: auto y = heed::maximum(x, 0);
template <Dense X, TensorPair<X> Y>
[[nodiscard]] auto maximum(const X& x, const Y& y, const OptionalContext& context = {}) {
  return detail::map<detail::Maximum>("maximum", *context, x, y);
}
template <TensorLike X>
[[nodiscard]] auto maximum(const X& x, NumberFor<X> y, const OptionalContext& context = {}) {
  return detail::map<detail::Maximum>("maximum", *context, x, y);
}
template <TensorLike Y>
[[nodiscard]] auto maximum(NumberFor<Y> x, const Y& y, const OptionalContext& context = {}) {
  return detail::map<detail::Maximum>("maximum", *context, x, y);
}
template <Dense Out, DenseOrNumber X, DenseOrNumber Y>
void maximum_into(Out&& out, const X& x, const Y& y, const OptionalContext& context = {}) {
  detail::map_into<detail::Maximum>("maximum", *context, out, x, y);
}

/// The smaller of each pair, or NaN if either is.
///
/// Use: auto y = heed::minimum(x, bias);
template <Dense X, TensorPair<X> Y>
[[nodiscard]] auto minimum(const X& x, const Y& y, const OptionalContext& context = {}) {
  return detail::map<detail::Minimum>("minimum", *context, x, y);
}
template <TensorLike X>
[[nodiscard]] auto minimum(const X& x, NumberFor<X> y, const OptionalContext& context = {}) {
  return detail::map<detail::Minimum>("minimum", *context, x, y);
}
template <TensorLike Y>
[[nodiscard]] auto minimum(NumberFor<Y> x, const Y& y, const OptionalContext& context = {}) {
  return detail::map<detail::Minimum>("minimum", *context, x, y);
}
template <Dense Out, DenseOrNumber X, DenseOrNumber Y>
void minimum_into(Out&& out, const X& x, const Y& y, const OptionalContext& context = {}) {
  detail::map_into<detail::Minimum>("minimum", *context, out, x, y);
}

/// `minimum(maximum(x, low), high)`
///
/// Use: auto y = heed::clamp(x, -1, 1);
template <TensorLike X>
[[nodiscard]] auto clamp(const X& x, NumberFor<X> low, NumberFor<X> high, const OptionalContext& context = {}) {
  return detail::map<detail::Clamp>("clamp", *context, x, low, high);
}
template <TensorLike X, DenseOrNumber Low, DenseOrNumber High>
[[nodiscard]] auto clamp(const X& x, const Low& low, const High& high,
                         const OptionalContext& context = {}) requires(Dense<Low> || Dense<High>) {
  return detail::map<detail::Clamp>("clamp", *context, x, low, high);
}
template <Dense Out, Dense X, DenseOrNumber Low, DenseOrNumber High>
void clamp_into(Out&& out, const X& x, const Low& low, const High& high, const OptionalContext& context = {}) {
  detail::map_into<detail::Clamp>("clamp", *context, out, x, low, high);
}

}  // namespace heed
