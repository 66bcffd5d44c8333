// Element-wise functions of several arrays, which broadcast together. Each `_into` form may write over its inputs.
#pragma once

#include "heed/ops/map.hpp"

namespace heed {

/// x + y, element by element. Either may be a number.
///
/// Errors: extents that do not broadcast together.
///
/// Use: auto y = heed::add(x, bias, context);
template <DenseOrNumber X, DenseOrNumber Y>
[[nodiscard]] auto add(const X& x, const Y& y, const OptionalContext& context = {}) requires(Dense<X> || Dense<Y>) {
  return detail::map<detail::Add>("add", *context, x, y);
}
void add_into(Viewable auto&& out, const DenseOrNumber auto& x, const DenseOrNumber auto& y,
              const OptionalContext& context = {}) {
  detail::map_into<detail::Add>("add", *context, out, x, y);
}

/// x - y, as `add`.
///
/// Use: auto y = heed::subtract(1, x);
template <DenseOrNumber X, DenseOrNumber Y>
[[nodiscard]] auto subtract(const X& x, const Y& y,
                            const OptionalContext& context = {}) requires(Dense<X> || Dense<Y>) {
  return detail::map<detail::Subtract>("subtract", *context, x, y);
}
void subtract_into(Viewable auto&& out, const DenseOrNumber auto& x, const DenseOrNumber auto& y,
                   const OptionalContext& context = {}) {
  detail::map_into<detail::Subtract>("subtract", *context, out, x, y);
}

/// x y, element by element, as `add`.
///
/// Use: auto y = heed::multiply(x, 0.5);
template <DenseOrNumber X, DenseOrNumber Y>
[[nodiscard]] auto multiply(const X& x, const Y& y,
                            const OptionalContext& context = {}) requires(Dense<X> || Dense<Y>) {
  return detail::map<detail::Multiply>("multiply", *context, x, y);
}
void multiply_into(Viewable auto&& out, const DenseOrNumber auto& x, const DenseOrNumber auto& y,
                   const OptionalContext& context = {}) {
  detail::map_into<detail::Multiply>("multiply", *context, out, x, y);
}

/// x / y, as `add`. Integers give double.
///
/// Use: auto y = heed::divide(x, bias);
template <DenseOrNumber X, DenseOrNumber Y>
[[nodiscard]] auto divide(const X& x, const Y& y, const OptionalContext& context = {}) requires(Dense<X> || Dense<Y>) {
  return detail::map<detail::Divide>("divide", *context, x, y);
}
void divide_into(Viewable auto&& out, const DenseOrNumber auto& x, const DenseOrNumber auto& y,
                 const OptionalContext& context = {}) {
  detail::map_into<detail::Divide>("divide", *context, out, x, y);
}

/// The larger of each pair, or NaN if either is.
///
/// Use: auto y = heed::maximum(x, 0);
template <DenseOrNumber X, DenseOrNumber Y>
[[nodiscard]] auto maximum(const X& x, const Y& y, const OptionalContext& context = {}) requires(Dense<X> || Dense<Y>) {
  return detail::map<detail::Maximum>("maximum", *context, x, y);
}
void maximum_into(Viewable auto&& out, const DenseOrNumber auto& x, const DenseOrNumber auto& y,
                  const OptionalContext& context = {}) {
  detail::map_into<detail::Maximum>("maximum", *context, out, x, y);
}

/// The smaller of each pair, or NaN if either is.
///
/// Use: auto y = heed::minimum(x, bias);
template <DenseOrNumber X, DenseOrNumber Y>
[[nodiscard]] auto minimum(const X& x, const Y& y, const OptionalContext& context = {}) requires(Dense<X> || Dense<Y>) {
  return detail::map<detail::Minimum>("minimum", *context, x, y);
}
void minimum_into(Viewable auto&& out, const DenseOrNumber auto& x, const DenseOrNumber auto& y,
                  const OptionalContext& context = {}) {
  detail::map_into<detail::Minimum>("minimum", *context, out, x, y);
}

/// `minimum(maximum(x, low), high)`
///
/// Use: auto y = heed::clamp(x, -1, 1);
[[nodiscard]] auto clamp(const Dense auto& x, const DenseOrNumber auto& low, const DenseOrNumber auto& high,
                         const OptionalContext& context = {}) {
  return detail::map<detail::Clamp>("clamp", *context, x, low, high);
}
void clamp_into(Viewable auto&& out, const Dense auto& x, const DenseOrNumber auto& low, const DenseOrNumber auto& high,
                const OptionalContext& context = {}) {
  detail::map_into<detail::Clamp>("clamp", *context, out, x, low, high);
}

}  // namespace heed
