#pragma once

#include "heed/core/all_or_nothing.hpp"
#include "heed/core/tensor.hpp"

namespace heed {

/// All that a GatedDeltaNet remembers of each sequence, or the state of `linear_attention` in a module of your own. Its
/// size does not grow, and it cannot be truncated: to go back, keep a copy.
template <class T>
struct DeltaNetCache {
  Tensor<T, 4> state;         // [batch, value heads, features, value features]
  Tensor<T, 3> recent{};      // [batch, taps - 1, channels]: the convolution's last inputs
  detail::ChangeLink link{};  // for heed: what undoes a step of a module's call that then fails
};

}  // namespace heed
