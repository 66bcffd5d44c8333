#pragma once

#include <cmath>
#include <limits>
#include <string_view>

#include "heed/nn/parameters.hpp"

namespace heed {
namespace detail {

/// Calls `visit(values, size, name)` for each array of gradients that a step would use. Only a parameter has a name.
template <class Visit, class X>
void for_each_gradient(const Visit& visit, X& gradients, std::string_view name = {}) {
  if constexpr (Owning<X>) {
    visit(gradients.data(), static_cast<Index>(gradients.size()), name);
  } else if constexpr (requires { gradients.second.values; }) {  // an entry of Parameters
    for_each_gradient(visit, gradients.second.values, gradients.first);
  } else if constexpr (requires { gradients.parameters; }) {
    for_each_gradient(visit, gradients.parameters), for_each_gradient(visit, gradients.bias),
        for_each_gradient(visit, gradients.sinks);
  } else {
    for (auto& each : gradients) for_each_gradient(visit, each);
  }
}

/// Of the values times `scale`. It is summed in double, and in an order that depends only on the size.
template <class S>
double sum_of_squares(const S* values, Index size, double scale) {
  using Lanes = Eigen::Array<double, 8, 1, Eigen::DontAlign>;
  Lanes sums = Lanes::Zero();
  Index i = 0;
  for (; i + 8 <= size; i += 8)
    sums += (Eigen::Array<S, 8, 1>::Map(values + i).template cast<double>() * scale).square();
  double total = 0;
  for (; i < size; ++i) total += std::pow(static_cast<double>(values[i]) * scale, 2);
  for (const double sum : sums) total += sum;
  return total;
}

}  // namespace detail

/// Scales all the gradients alike, so that their joint norm is at most `max_norm`, and returns the norm that they had.
/// Each argument is what `backward` gives, its `.parameters`, a Tensor, or a range of those. If a gradient is not
/// finite they are all left as they are, and AdamW refuses it.
///
/// Use: auto grads = heed::backward(linear, out, x); heed::clip_by_norm(1.0, grads);
template <class... Gradients>
double clip_by_norm(double max_norm, Gradients&... gradients) {
  if (!(max_norm > 0)) detail::fail("clip_by_norm", {"max_norm must be positive, but is ", max_norm});
  const auto norm_times = [&](double scale) {
    double squares = 0;
    (detail::for_each_gradient(
         [&](const auto* values, Index size, auto /*name*/) { squares += detail::sum_of_squares(values, size, scale); },
         gradients),
     ...);
    return std::sqrt(squares);
  };
  double norm = norm_times(1);
  // The squares of large doubles overflow, and those of small ones underflow.
  const double scale = std::isinf(norm) ? 0x1p-600 : norm < 0x1p-400 ? 0x1p600 : 1;
  if (scale != 1) norm = norm_times(scale);
  const double factor = max_norm * scale / (norm + 1e-6 * scale);  // as PyTorch has it
  const auto shrink = [&]<class S>(S* values, Index size, auto /*name*/) {
    auto all = Eigen::Array<S, Eigen::Dynamic, 1>::Map(values, size);
    if (std::is_floating_point_v<S> && factor >= static_cast<double>((std::numeric_limits<S>::min)()))
      return void(all *= static_cast<S>(factor));
    for (S& value : all)
      value = static_cast<S>(static_cast<double>(value) * factor);  // The factor would underflow as an S.
  };
  if (std::isfinite(norm) && factor < 1) (detail::for_each_gradient(shrink, gradients), ...);
  return norm / scale;
}

}  // namespace heed
