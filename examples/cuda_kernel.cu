// A short CUDA kernel in float, half and bfloat16, checked and timed by <heed/bench/cuda.cuh>. Each thread takes one
// query through an online softmax, which is easy to read and far from fast.
//
//   nvcc -std=c++20 -O2 -arch=native --expt-relaxed-constexpr -diag-suppress 20012 -Iinclude
//   -isystem /usr/include/eigen3 examples/cuda_kernel.cu -lbenchmark
#include <heed/bench/cuda.cuh>
#include <iostream>

namespace {

constexpr int most_features = 256;

template <class T>
__global__ void attend(const heed::bench::cuda::Call<T> call) {
  const int row = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (row >= call.batch * call.heads * call.queries) return;
  const int sequence = row / call.queries / call.heads;
  const int kv_head = row / call.queries / (call.heads / call.kv_heads);  // counted through the batch
  const auto keys = call.visible(sequence, row % call.queries);
  const T* q = call.q + row * call.features;
  float largest = -INFINITY;
  float total = 0;
  float sums[most_features] = {};
  for (int j = keys.begin; j < keys.end; ++j) {
    const int at = (kv_head * call.keys + j) * call.features;
    float score = 0;
    for (int f = 0; f < call.features; ++f) score += static_cast<float>(q[f]) * static_cast<float>(call.k[at + f]);
    score *= call.scale;
    // When the largest score grows, everything that was summed so far shrinks.
    const float shrink = expf(largest - fmaxf(largest, score));
    largest = fmaxf(largest, score);
    const float weight = expf(score - largest);
    total = total * shrink + weight;
    for (int f = 0; f < call.features; ++f) sums[f] = sums[f] * shrink + weight * static_cast<float>(call.v[at + f]);
  }
  for (int f = 0; f < call.features; ++f)
    call.out[row * call.features + f] = static_cast<T>(keys.begin == keys.end ? 0 : sums[f] / total);
}

template <class T>
bool launch(const heed::bench::cuda::Call<T>& call) {
  if (call.features > most_features) return false;
  const auto blocks = static_cast<unsigned>(call.batch * call.heads * call.queries + 63) / 64;
  attend<<<blocks, 64, 0, call.stream>>>(call);
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  if (const std::string reason = heed::bench::cuda::why_no_gpu(); !reason.empty()) {
    std::cerr << "There is no GPU to run on, so nothing was checked: " << reason << ".\n";
    return 0;
  }
  heed::bench::cuda::add<float>("float", launch<float>);
  heed::bench::cuda::add<__half>("half", launch<__half>);
  heed::bench::cuda::add<__nv_bfloat16>("bfloat16", launch<__nv_bfloat16>);
  return heed::bench::run(argc, argv);
}
