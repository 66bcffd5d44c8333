// The kernels, written once against the vector layer. Each back end includes this text in its own namespace.

// clang-format off
#include "heed/kernels/gemm/copy.inl"
#include "heed/kernels/gemm/tiles.inl"
#include "heed/kernels/attention/scores.inl"
#include "heed/kernels/attention/panel.inl"
#include "heed/kernels/attention/prefill.inl"
#include "heed/kernels/attention/decode.inl"
#include "heed/kernels/attention/forward.inl"
#include "heed/kernels/attention/weights.inl"
#include "heed/kernels/attention/backward.inl"
#include "heed/kernels/attention/gradients.inl"
#include "heed/kernels/gemm/driver.inl"
// clang-format on

/// Lets code outside the namespace name its kernels.
template <class T>
struct BackEnd {
  using ForwardKernel = Forward<T>;
  using WeightsKernel = Weights<T>;
  using BackwardKernel = Gradients<T>;
  using LinearKernel = PackedGemm<T>;
};
