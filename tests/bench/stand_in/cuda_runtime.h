// A stand-in for as much of CUDA's runtime as <heed/bench/cuda.cuh> uses, so that its host logic runs with no GPU.
//
// Streams are queues, which run only when the host waits. Time is simulated: each piece of work takes 1 us, and a
// kernel also 1 ns for each of its threads and for each cycle that it spins. The stream that is furthest behind goes
// next.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <tuple>
#include <utility>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the names are CUDA's.
#define __global__
#define __device__

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue, cudaErrorNoDevice, cudaErrorIllegalAddress };
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
inline constexpr unsigned cudaStreamNonBlocking = 1;

struct dim3 {
  dim3(unsigned size = 1) : x(size) {}
  unsigned x;
};
struct int4 {
  int x, y, z, w;
};
struct cudaDeviceProp {
  char name[256];
  int l2CacheSize;
};
struct CUstream_st {
  std::deque<std::function<void()>> work;
  long long time = 0;
};
struct CUevent_st {
  long long time = -1;
};
using cudaStream_t = CUstream_st*;
using cudaEvent_t = CUevent_st*;

inline dim3 threadIdx, blockIdx, blockDim;

namespace stand_in {

inline constexpr int l2_bytes = 1 << 16;

inline std::list<CUstream_st> streams(1);  // The first is the default one, and every blocking stream too.
inline std::map<const char*, std::size_t> allocations;
inline long long now = 0;               // ns, on the stream whose work is running
inline long long previous_threads = 0;  // of the last kernel that ended
inline cudaError_t lasting_error = std::getenv("CUDA_VISIBLE_DEVICES") == nullptr ? cudaSuccess : cudaErrorNoDevice;

inline cudaError_t last_error = cudaSuccess;  // until it is asked for

inline cudaError_t enqueue(cudaStream_t stream, std::function<void()> work) {
  (stream == nullptr ? streams.front() : *stream).work.push_back(std::move(work));
  return lasting_error;
}

inline bool is_on_device(const void* pointer, std::size_t size) {
  const auto* first = static_cast<const char*>(pointer);
  const auto after = allocations.upper_bound(first);
  return after != allocations.begin() && first + size <= std::prev(after)->first + std::prev(after)->second;
}

/// What `kernel<<<blocks, threads, 0, stream>>>(arguments...)` does.
template <class Kernel, class... Arguments>
cudaError_t launch(Kernel kernel, dim3 blocks, dim3 threads, int /*shared*/, cudaStream_t stream,
                   Arguments... arguments) {
  return enqueue(stream, [=] {
    blockDim = threads;
    for (blockIdx.x = 0; blockIdx.x < blocks.x; ++blockIdx.x) {
      for (threadIdx.x = 0; threadIdx.x < threads.x; ++threadIdx.x) kernel(arguments...);
    }
    previous_threads = static_cast<long long>(blocks.x) * threads.x;
    now += previous_threads;
  });
}

}  // namespace stand_in

inline long long clock64() { return stand_in::now += 10'000; }

inline cudaError_t cudaDeviceSynchronize() {
  using stand_in::streams;
  const auto is_sooner = [](const CUstream_st& a, const CUstream_st& b) {
    return std::pair(a.work.empty(), a.time) < std::pair(b.work.empty(), b.time);
  };
  for (CUstream_st& stream : streams) stream.time = 0;
  for (auto next = std::ranges::min_element(streams, is_sooner); !next->work.empty();
       next = std::ranges::min_element(streams, is_sooner)) {
    stand_in::now = next->time + 1000;
    next->work.front()();
    next->work.pop_front();
    next->time = stand_in::now;
  }
  return stand_in::lasting_error;
}

inline cudaError_t cudaGetLastError() {
  return std::max(std::exchange(stand_in::last_error, cudaSuccess), stand_in::lasting_error);
}
inline const char* cudaGetErrorString(cudaError_t error) {
  constexpr const char* texts[] = {"no error", "invalid argument", "no device", "an illegal memory access"};
  return texts[error];
}

inline cudaError_t cudaGetDeviceCount(int* count) { return *count = 1, stand_in::lasting_error; }
inline cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
inline cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  return *properties = {"Stand-in <GPU>", stand_in::l2_bytes}, cudaSuccess;
}

inline cudaError_t cudaStreamCreate(cudaStream_t* stream) { return *stream = &stand_in::streams.front(), cudaSuccess; }
inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*non-blocking*/) {
  return *stream = &stand_in::streams.emplace_back(), cudaSuccess;
}
inline cudaError_t cudaStreamDestroy(cudaStream_t /*stream*/) { return cudaSuccess; }

inline cudaError_t cudaEventCreate(cudaEvent_t* event) { return *event = new CUevent_st, cudaSuccess; }
inline cudaError_t cudaEventDestroy(cudaEvent_t event) {
  cudaDeviceSynchronize();
  return delete event, cudaSuccess;
}
inline cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  event->time = -1;
  return stand_in::enqueue(stream, [=] { event->time = stand_in::now; });
}
inline cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t stop) {
  *milliseconds = 1e-6F * static_cast<float>(stop->time - start->time);
  return start->time < 0 || stop->time < 0 ? cudaErrorInvalidValue : cudaSuccess;
}

inline cudaError_t cudaMalloc(void** memory, std::size_t size) {
  *memory = std::malloc(size);
  stand_in::allocations[static_cast<char*>(*memory)] = size;
  return stand_in::lasting_error;
}
inline cudaError_t cudaFree(void* memory) {
  cudaDeviceSynchronize();
  stand_in::allocations.erase(static_cast<char*>(memory));
  return std::free(memory), cudaSuccess;
}

inline cudaError_t cudaMemsetAsync(void* to, int byte, std::size_t size, cudaStream_t stream) {
  if (!stand_in::is_on_device(to, size)) return cudaErrorInvalidValue;
  return stand_in::enqueue(stream, [=] { std::memset(to, byte, size); });
}
inline cudaError_t cudaMemset(void* to, int byte, std::size_t size) { return cudaMemsetAsync(to, byte, size, nullptr); }

inline cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t size, cudaMemcpyKind kind,
                                   cudaStream_t stream) {
  if (stand_in::is_on_device(to, size) != (kind != cudaMemcpyDeviceToHost) ||
      stand_in::is_on_device(from, size) != (kind != cudaMemcpyHostToDevice))
    return cudaErrorInvalidValue;
  return stand_in::enqueue(stream, [=] { std::memcpy(to, from, size); });
}
inline cudaError_t cudaMemcpy(void* to, const void* from, std::size_t size, cudaMemcpyKind kind) {
  const cudaError_t error = cudaMemcpyAsync(to, from, size, kind, nullptr);
  return error != cudaSuccess ? error : cudaDeviceSynchronize();
}

template <class... Parameters>
cudaError_t cudaLaunchKernel(void (*kernel)(Parameters...), dim3 blocks, dim3 threads, void** pointers, int shared,
                             cudaStream_t stream) {
  std::tuple<Parameters...> arguments;
  std::apply([&](Parameters&... each) { ((each = *static_cast<Parameters*>(*pointers++)), ...); }, arguments);
  return std::apply([&](auto... each) { return stand_in::launch(kernel, blocks, threads, shared, stream, each...); },
                    arguments);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
