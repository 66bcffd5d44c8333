// The kernels, written once against the vector layer. Each back end includes this text in its own namespace.

// clang-format off
#include "heed/kernels/copy.inl"
#include "heed/kernels/matmul.inl"
#include "heed/kernels/scores.inl"
#include "heed/kernels/panel.inl"
#include "heed/kernels/prefill.inl"
#include "heed/kernels/decode.inl"
#include "heed/kernels/forward.inl"
#include "heed/kernels/weights.inl"
#include "heed/kernels/backward.inl"
#include "heed/kernels/gradients.inl"
#include "heed/kernels/linear.inl"
// clang-format on

/// Lets code outside the namespace name its kernels.
template <class T>
struct BackEnd {
  using ForwardKernel = Forward<T>;
  using WeightsKernel = Weights<T>;
  using BackwardKernel = Gradients<T>;
  using LinearKernel = PackedGemm<T>;
};
