// Owners of CUDA's memory, streams and events, for cuda.cuh.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <type_traits>
#include <vector>

#include "heed/bench.hpp"

namespace heed::detail::bench::cuda {

inline void check(cudaError_t error) {
  if (error != cudaSuccess) throw Fault{join({"CUDA says: ", cudaGetErrorString(error)})};
}

/// Waits for the GPU, and reports a launch that failed.
inline void finish() {
  check(cudaGetLastError());
  check(cudaDeviceSynchronize());
}

inline const cudaDeviceProp& device_properties() {
  static const cudaDeviceProp properties = [] {
    int device = 0;
    cudaDeviceProp found{};
    check(cudaGetDevice(&device));
    check(cudaGetDeviceProperties(&found, device));
    return found;
  }();
  return properties;
}

template <class Handle>
using Owner = std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>;
using Stream = Owner<cudaStream_t>;
using Event = Owner<cudaEvent_t>;

/// It is a blocking stream, so work on CUDA's legacy default stream is in order with it, and is timed too.
inline Stream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreate(&stream));
  return {stream, cudaStreamDestroy};
}

inline Event make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event));
  return {event, cudaEventDestroy};
}

/// The host's type with the bits of a T.
template <class T>
struct Stored {
  static_assert(std::is_same_v<T, float> || std::is_same_v<T, int>,
                "heed::bench::cuda: the type must be float, __half or __nv_bfloat16");
  using Host = T;
  static constexpr Type type = Type::float32;
};
template <>
struct Stored<__half> {
  using Host = Eigen::half;
  static constexpr Type type = Type::half;
};
template <>
struct Stored<__nv_bfloat16> {
  using Host = Eigen::bfloat16;
  static constexpr Type type = Type::bfloat16;
};

/// An array on the GPU between two margins. They and it start with every bit set, which is a NaN in each floating type.
template <class T>
class DeviceArray {
 public:
  explicit DeviceArray(Index size) : size_(size), memory_(allocate()) {}

  T* data() const { return size_ == 0 ? nullptr : static_cast<T*>(memory_.get()) + margin; }
  Index size() const { return size_; }

  template <class From, int Rank>
  void upload(const View<From, Rank>& values) {
    if (size_ == 0) return;
    image_.resize(bytes(), 0xFF);
    copy_elements(values, View<Host, Rank>(elements_of(image_), values.extents()));
    check(cudaMemcpy(memory_.get(), image_.data(), bytes(), cudaMemcpyHostToDevice));
  }

  void check_unchanged() const {
    if (size_ > 0 && download(memory_) != image_) throw Fault{wrote_to_an_input};
  }

  void spoil(cudaStream_t stream) const { check(cudaMemsetAsync(data(), 0xFF, to_size(size_) * sizeof(T), stream)); }

  void take_snapshot(cudaStream_t stream) const {
    check(cudaMemcpyAsync(snapshot_.get(), memory_.get(), bytes(), cudaMemcpyDeviceToDevice, stream));
  }

  void restore_snapshot(cudaStream_t stream) const {
    check(cudaMemcpyAsync(memory_.get(), snapshot_.get(), bytes(), cudaMemcpyDeviceToDevice, stream));
  }

  /// This must come before anything is timed.
  void make_room_for_snapshot() { snapshot_ = allocate(); }

  void download_snapshot(const View<float, 4>& to) const {
    Bytes copy = download(snapshot_);
    const Host* values = elements_of(copy);
    for (Index i = -margin; i < size_ + margin; ++i) {
      const bool is_written = std::memcmp(values + i, "\xFF\xFF\xFF\xFF", sizeof(T)) != 0;
      if (is_written == (i >= 0 && i < size_)) continue;
      throw Fault{is_written ? wrote_outside(i, size_)
                             : join({"element ", i,
                                     " of its output was not written between the two events; all its "
                                     "work must be on call.stream"})};
    }
    copy_elements(View<const Host, 4>(values, to.extents()), to);
  }

 private:
  using Host = typename Stored<T>::Host;
  using Bytes = std::vector<unsigned char>;
  static constexpr Index margin = 4096;

  std::size_t bytes() const { return to_size(size_ + 2 * margin) * sizeof(T); }
  static Host* elements_of(Bytes& image) { return reinterpret_cast<Host*>(image.data()) + margin; }

  Owner<void*> allocate() const {
    void* memory = nullptr;
    if (size_ > 0) check(cudaMalloc(&memory, bytes()));
    Owner<void*> owner(memory, cudaFree);
    if (size_ > 0) check(cudaMemset(memory, 0xFF, bytes()));
    return owner;
  }

  Bytes download(const Owner<void*>& memory) const {
    Bytes copy(bytes());
    check(cudaMemcpy(copy.data(), memory.get(), bytes(), cudaMemcpyDeviceToHost));
    return copy;
  }

  Index size_;
  Owner<void*> memory_;
  Owner<void*> snapshot_{nullptr, cudaFree};
  Bytes image_;  // what was last uploaded, with the margins
};

}  // namespace heed::detail::bench::cuda
