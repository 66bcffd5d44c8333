// Norms along the last axis.
#pragma once

#include <cmath>

#include "heed/ops/checks.hpp"

namespace heed {
namespace detail {

inline void check_epsilon(const char* function, double epsilon) {
  if (!(epsilon >= 0 && std::isfinite(epsilon)))
    fail(function, {"epsilon must be finite and at least 0, but is ", epsilon});
}

/// Layer norm, or with no `bias` RMS norm.
template <class Out, class X, class W, class... B>
void norm_into(const char* function, Context& context, Out& out, const X& x, double epsilon, const Input<W>& weight,
               const Input<B>&... bias) {
  check_floating<X>();
  const Input input(x);
  const AnyView rows = input.typed();
  const AnyView result = output_like<X>(out);
  check_output(function, {"out", result}, rows.extents, {{"x", rows}, {"the weight", *weight}, {"the bias", *bias}...});
  check_epsilon(function, epsilon);
  run_rows<ComputeOf<X>>({function,
                          {result},
                          {rows, feature_row(function, "the weight", weight, rows.extents[3]),
                           feature_row(function, "the bias", bias, rows.extents[3])...}},
                         Norm{sizeof...(B) > 0, epsilon}, context);
}

}  // namespace detail

void layer_norm_into(Viewable auto&& out, const Dense auto& x, const Dense auto& weight, const Dense auto& bias,
                     double epsilon, const OptionalContext& context = {}) {
  detail::norm_into("layer_norm", *context, out, x, epsilon, detail::Input(weight), detail::Input(bias));
}

void rms_norm_into(Viewable auto&& out, const Dense auto& x, const Dense auto& weight, double epsilon,
                   const OptionalContext& context = {}) {
  detail::norm_into("rms_norm", *context, out, x, epsilon, detail::Input(weight));
}

/// (x - mean) / sqrt(variance + epsilon) x weight + bias. Models differ in epsilon, so it has no default.
///
/// It runs along the last axis of an array of rank 1 to 4.
///
/// Use: auto y = heed::layer_norm(x, bias, bias, 1e-5);
[[nodiscard]] auto layer_norm(const Dense auto& x, const Dense auto& weight, const Dense auto& bias, double epsilon,
                              const OptionalContext& context = {}) {
  const detail::AllocatingCall scope("layer_norm", *context);
  return detail::result_like(x, [&](auto out, auto in) { layer_norm_into(out, in, weight, bias, epsilon, context); });
}

/// x / sqrt(mean square + epsilon) x weight.
///
/// The shapes are those of `layer_norm`.
///
/// Use: auto y = heed::rms_norm(x, bias, 1e-6);
[[nodiscard]] auto rms_norm(const Dense auto& x, const Dense auto& weight, double epsilon,
                            const OptionalContext& context = {}) {
  const detail::AllocatingCall scope("rms_norm", *context);
  return detail::result_like(x, [&](auto out, auto in) { rms_norm_into(out, in, weight, epsilon, context); });
}

}  // namespace heed
