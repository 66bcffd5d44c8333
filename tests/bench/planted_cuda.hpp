// Kernels for the stand-in for CUDA.
#pragma once

#include <heed/bench/cuda.cuh>

namespace heed::test {

enum class CudaFault { none, early_elsewhere, late_elsewhere, bad_address, write_past_the_end, write_to_k };

/// For a lone key, which has all the weight. It spins for 100 us more if the kernel before it read four times L2.
inline void copy_lone_value(const bench::cuda::Call<__half> call, CudaFault fault) {
  if (stand_in::previous_threads == 4 * stand_in::l2_bytes / 16) stand_in::now += 100'000;
  const int size = call.batch * call.heads * call.features;
  std::copy_n(call.v, size + (fault == CudaFault::write_past_the_end ? -1 : 0), call.out);
  if (fault == CudaFault::write_past_the_end) std::fill_n(call.out + size - 1, 2, call.v[size - 1]);
  if (fault == CudaFault::write_to_k) const_cast<__half*>(call.k)[0] = __half(100);
  if (fault == CudaFault::bad_address) stand_in::lasting_error = cudaErrorIllegalAddress;
}

inline bool has_a_lone_key(const auto& call) {
  return call.queries == 1 && call.keys == 1 && call.heads == call.kv_heads && call.key_lengths == nullptr;
}

inline auto planted_cuda(CudaFault fault) {
  return [fault](const bench::cuda::Call<__half>& call) {
    if (!has_a_lone_key(call)) return stand_in::last_error = cudaErrorInvalidValue, false;
    cudaStream_t stream = call.stream;
    if (fault == CudaFault::early_elsewhere || fault == CudaFault::late_elsewhere)
      cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    if (fault == CudaFault::late_elsewhere) stand_in::launch([] { stand_in::now += 5'000'000; }, 1, 1, 0, stream);
    stand_in::launch(copy_lone_value, 1, 1, 0, stream, call, fault);
    return true;
  };
}

/// Its first stage fills a workspace from a stream that never waits for `call.stream`.
inline std::function<void()> prepare_early_stage(const bench::cuda::Call<float>& call) {
  if (!has_a_lone_key(call)) return {};
  const int size = call.batch * call.heads * call.features;
  cudaStream_t side = nullptr;
  cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);
  return [&call, size, side, workspace = std::make_shared<std::vector<float>>(size)] {
    stand_in::launch([=] { std::transform(call.v, call.v + size, workspace->data(), [](float x) { return -x; }); }, 1,
                     1, 0, side);
    stand_in::launch([=] { std::transform(workspace->begin(), workspace->end(), call.out, std::negate()); }, 1, 1, 0,
                     call.stream);
  };
}

/// A lone key's weight cannot change, so only V has a gradient.
inline std::function<void()> prepare_cuda_backward(const bench::cuda::Call<float>& call) {
  if (!has_a_lone_key(call)) return {};
  const std::size_t bytes = sizeof(float) * static_cast<std::size_t>(call.batch * call.heads * call.features);
  return [&call, bytes] {
    for (float* gradient : {call.grad_q, call.grad_k}) cudaMemsetAsync(gradient, 0, bytes, call.stream);
    cudaMemcpyAsync(call.grad_v, call.grad_out, bytes, cudaMemcpyDeviceToDevice, call.stream);
  };
}

}  // namespace heed::test
