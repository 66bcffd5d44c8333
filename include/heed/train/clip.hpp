#pragma once

#include <cmath>
#include <limits>
#include <string_view>

#include "heed/nn/apply.hpp"
#include "heed/nn/parameters.hpp"
#include "heed/train/squares.hpp"

namespace heed {
namespace detail {

/// Calls `visit(values, size, name)` for each array of gradients that a step would use. Only a parameter has a name.
template <class Visit, class X>
void for_each_gradient(const Visit& visit, X& gradients, std::string_view name = {}) {
  if constexpr (std::is_same_v<X, Context>) {
    return;
  } else if constexpr (Owning<X>) {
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

}  // namespace detail

/// Scales all the gradients alike, so that their joint norm is at most `max_norm`, and returns the norm that they had.
/// Each argument is what `backward` gives, its `.parameters`, a Tensor, or a range of those; a Context among them lends
/// its threads. If a gradient is not finite they are all left as they are, and AdamW refuses it.
///
/// Use: auto grads = heed::backward(linear, out, x); heed::clip_by_norm(1.0, grads);
template <class... Gradients>
double clip_by_norm(double max_norm, Gradients&... gradients) {
  if (!(max_norm > 0)) detail::fail("clip_by_norm", {"max_norm must be positive, but is ", max_norm});
  detail::CallSettings settings;
  settings.take_from(gradients...);
  Context& context = settings.context();
  const auto norm_times = [&](double scale) {
    double squares = 0;
    (detail::for_each_gradient(
         [&](const auto* values, Index size, auto /*name*/) {
           squares += detail::sum_of_squares("clip_by_norm", values, size, scale, context);
         },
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
    const View<S, 1> all(values, {size});
    if constexpr (std::is_floating_point_v<S>) {
      if (factor >= static_cast<double>((std::numeric_limits<S>::min)()))
        return detail::map_into<detail::Multiply>("clip_by_norm", context, all, all, static_cast<S>(factor));
    }
    for (Index i = 0; i < size; ++i)
      values[i] = static_cast<S>(static_cast<double>(values[i]) * factor);  // The factor would underflow as an S.
  };
  if (std::isfinite(norm) && factor < 1) (detail::for_each_gradient(shrink, gradients), ...);
  return norm / scale;
}

}  // namespace heed
