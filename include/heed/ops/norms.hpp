// Operations that normalise along the last axis, or down an Eigen column vector.
#pragma once

#include <cmath>
#include <limits>

#include "heed/ops/rows.hpp"

namespace heed {
namespace detail {

/// A row's mean, or 0 if it is not to be centred, and 1 / sqrt(its mean square about that + epsilon).
template <class T>
struct Moments {
  T mean = 0;
  T inverse_deviation;

  template <class S>
  Moments(const Row<S, T>& x, bool centred, double epsilon) {
    const auto count = static_cast<T>(x.size);
    if (centred) mean = x.sum(0, [](const Chunk<T>& c, Index) { return c; }) / count;
    const T variance = x.sum(mean, [&](const Chunk<T>& c, Index) { return Chunk<T>((c - mean).square()); }) / count;
    inverse_deviation = 1 / std::sqrt(variance + static_cast<T>(epsilon));
  }

  Chunk<T> normalise(const Chunk<T>& x) const { return (x - mean) * inverse_deviation; }
};

inline void check_epsilon(const char* function, double epsilon) {
  if (!(epsilon >= 0 && std::isfinite(epsilon)))
    fail(function, {"epsilon must be finite and at least 0, but is ", epsilon});
}

/// Layer norm, or with no `bias` RMS norm.
template <class Out, class X, class W, class B>
void norm_into(const char* function, Out& out, const X& x, const W& weight, const B* bias, double epsilon,
               Context& context) {
  check_row_types<X, Out>();
  using T = ComputeOf<X>;
  const Input input(x);
  const Input weights(weight);
  const AnyView rows = as_rows<X>(*input);
  const AnyView result = as_rows<X>(output_view(out));
  const auto gain = feature_row<T>(function, "the weight", weights, rows.extents[3]);
  const AnyView none;
  check_output(function, {"out", output_view(out)}, input->extents,
               {{"x", *input}, {"the weight", *weights}, {"the bias", bias != nullptr ? **bias : none}});
  check_epsilon(function, epsilon);
  decltype(feature_row<T>(function, "", *bias, 0)) shift{};
  if (bias != nullptr) shift = feature_row<T>(function, "the bias", *bias, gain.size);
  for_each_row(function, result, context, [&](Index index) {
    const auto from = row_of<const ScalarOf<X>>(rows, index);
    const auto to = row_of<ScalarOf<X>>(result, index);
    const Moments<T> moments(from, bias != nullptr, epsilon);
    for (Index i = 0; i < to.size; i += chunk_size) {
      Chunk<T> y = moments.normalise(from.read(i)) * gain.read(i);
      if (bias != nullptr) y += shift.read(i);
      to.write(i, y);
    }
  });
}

}  // namespace detail

/// (x - mean) / sqrt(variance + epsilon) x weight + bias. Models differ in epsilon, so it has no default.
template <Dense Out, Dense X, Dense W, Dense B>
void layer_norm_into(Out&& out, const X& x, const W& weight, const B& bias, double epsilon,
                     const detail::OptionalContext& context = {}) {
  const detail::Input shift(bias);
  detail::norm_into("layer_norm", out, x, weight, &shift, epsilon, *context);
}

/// x / sqrt(mean square + epsilon) x weight.
template <Dense Out, Dense X, Dense W>
void rms_norm_into(Out&& out, const X& x, const W& weight, double epsilon,
                   const detail::OptionalContext& context = {}) {
  detail::norm_into("rms_norm", out, x, weight, static_cast<const detail::Input<W>*>(nullptr), epsilon, *context);
}

/// -inf gives exactly 0, and a row of nothing else gives zeros.
template <Dense Out, Dense X>
void softmax_into(Out&& out, const X& x, const detail::OptionalContext& context = {}) {
  detail::check_row_types<X, Out>();
  using T = detail::ComputeOf<X>;
  using Chunk = detail::Chunk<T>;
  constexpr T hidden = -detail::infinity<T>;
  const detail::Input input(x);
  detail::check_output("softmax", {"out", detail::output_view(out)}, input->extents, {{"x", *input}});
  const detail::AnyView rows = detail::as_rows<X>(*input);
  const detail::AnyView result = detail::as_rows<X>(detail::output_view(out));
  detail::for_each_row("softmax", result, *context, [&](Index index) {
    const auto from = detail::row_of<const detail::ScalarOf<X>>(rows, index);
    const auto to = detail::row_of<detail::ScalarOf<X>>(result, index);
    T top = std::numeric_limits<T>::lowest();
    for (Index i = 0; i < from.size; i += detail::chunk_size) top = std::fmax(top, from.read(i, hidden).maxCoeff());
    const auto exp = [&](const Chunk& c, Index /*first*/) {  // Eigen's exp(-inf) is not 0, but a subnormal.
      const Chunk powers = (c - top).exp();
      return Chunk((c - top < T(sizeof(T) == 4 ? -87 : -708)).select(T(0), powers));
    };
    const T sum = from.sum(hidden, exp);
    for (Index i = 0; i < to.size; i += detail::chunk_size)
      to.write(i, exp(from.read(i, hidden), i) / (sum == 0 ? 1 : sum));
  });
}

template <Dense X, Dense W, Dense B>
[[nodiscard]] auto layer_norm(const X& x, const W& weight, const B& bias, double epsilon,
                              const detail::OptionalContext& context = {}) {
  return detail::like(x, [&](auto& out, const auto& in) { layer_norm_into(out, in, weight, bias, epsilon, context); });
}

template <Dense X, Dense W>
[[nodiscard]] auto rms_norm(const X& x, const W& weight, double epsilon, const detail::OptionalContext& context = {}) {
  return detail::like(x, [&](auto& out, const auto& in) { rms_norm_into(out, in, weight, epsilon, context); });
}

template <Dense X>
[[nodiscard]] auto softmax(const X& x, const detail::OptionalContext& context = {}) {
  return detail::like(x, [&](auto& out, const auto& in) { softmax_into(out, in, context); });
}

}  // namespace heed
