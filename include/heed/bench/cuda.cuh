// Checks and times an attention kernel on a CUDA GPU. It is a layer on `heed::bench::add_prepared`, which keeps the
// arrays on the device and times by events.
//
//   heed::bench::cuda::add<__half>("mine", [](const heed::bench::cuda::Call<__half>& call) {
//     my_kernel<<<blocks, threads, 0, call.stream>>>(call);
//     return true;
//   });
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "heed/bench.hpp"
#include "heed/bench/cuda_memory.cuh"

namespace heed::bench::cuda {

/// A `bench::Call` whose arrays are on the GPU, as float, `__half` or `__nv_bfloat16`. A kernel can take it by value.
template <class T>
struct Call {
  T* out;      // [batch, heads, queries, features]
  const T* q;  // the same
  const T* k;  // [batch, kv_heads, keys, features]. Head h reads K/V head h / (heads / kv_heads).
  const T* v;  // as k
  int batch, heads, kv_heads, queries, keys, features;
  float scale;
  bool causal;
  int window;
  const int* key_lengths;  // null, or one for each sequence
  cudaStream_t stream;     // All the work must go here, or on streams that fork from it and join it again.

  // These are null, except for a backward kernel.
  const T* grad_out;
  const float* log_sum_exp;  // [batch, heads, queries]
  T* grad_q;
  T* grad_k;
  T* grad_v;

  /// All the masks in one: a query sees keys [begin, end). If they are equal, its output is 0.
  struct Keys {
    int begin;
    int end;
  };

  __device__ Keys visible(int sequence, int query) const {
    const int length = key_lengths == nullptr ? keys : key_lengths[sequence];
    if (!causal && window == 0) return {0, length};
    const int end = length > queries - query - 1 ? length - queries + query + 1 : 0;
    return {window > 0 && end > window ? end - window : 0, end};
  }
};

}  // namespace heed::bench::cuda

namespace heed::detail::bench::cuda {

// Kernels cannot be inline, so these are templates, which any number of files may hold.

template <class = void>
__global__ void spin(long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) {
  }
}

/// A thread for each 16 bytes. `sink` is never read: it only stops the compiler from dropping the loads.
template <class = void>
__global__ void read_all(const int4* data, long long count, int* sink) {
  const long long i = static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count && data[i].x == 0x12345678) *sink = 1;
}

/// One call's arrays on the GPU, and the stream and events that time it.
template <class T>
class OnDevice {
 public:
  explicit OnDevice(const bench::Call& host)
      : host_(host),
        is_backward_(host.grad_q.size() > 0),
        q_(host.q.size()),
        k_(host.k.size()),
        v_(host.v.size()),
        out_(host.out.size()),
        grad_out_(host.grad_out.size()),
        log_sum_exp_(host.log_sum_exp.size()),
        key_lengths_(std::ssize(host.key_lengths)),
        grad_q_(host.grad_q.size()),
        grad_k_(host.grad_k.size()),
        grad_v_(host.grad_v.size()) {
    key_lengths_.upload(View<const Index, 1>(host.key_lengths.data(), {std::ssize(host.key_lengths)}));
    for_each_result([](DeviceArray<T>& array, const auto& /*host*/) { array.make_room_for_snapshot(); });
    for (DeviceArray<T>* array : {&q_, &k_, &v_}) array->make_room_for_snapshot();
    load();
    finish();
  }

  heed::bench::cuda::Call<T> call() const {
    const auto extent = [](const auto& x, int axis) { return static_cast<int>(x.extent(axis)); };
    return {out_.data(),
            q_.data(),
            k_.data(),
            v_.data(),
            extent(host_.q, 0),
            extent(host_.q, 1),
            extent(host_.k, 1),
            extent(host_.q, 2),
            extent(host_.k, 2),
            extent(host_.q, 3),
            host_.scale,
            host_.options.causal,
            static_cast<int>(host_.window),
            key_lengths_.data(),
            stream_.get(),
            grad_out_.data(),
            log_sum_exp_.data(),
            grad_q_.data(),
            grad_k_.data(),
            grad_v_.data()};
  }

  void load() {
    q_.upload(host_.q), k_.upload(host_.k), v_.upload(host_.v);
    if (is_backward_) out_.upload(host_.out), grad_out_.upload(host_.grad_out), log_sum_exp_.upload(host_.log_sum_exp);
  }

  /// From now on, each call finds L2 full of other data. Reading that leaves no lines for the kernel to write back.
  void go_cold() {
    if (!other_data_) other_data_.emplace(Index{device_properties().l2CacheSize});
  }

  /// The stream is held while the host queues everything, so the events do not count the launch. Until the hold ends,
  /// Q, K and V are NaN. The results are spoiled then, and copied right after the last event. So work on another stream
  /// gives a wrong answer, whether it comes early or late.
  double time(const std::function<void()>& launch) {
    constexpr long long hold_cycles = 2'000'000;  // about a millisecond
    finish();
    for (const auto* array : {&q_, &k_, &v_}) array->take_snapshot(stream_.get()), array->spoil(stream_.get());
    finish();
    launch_on_stream(spin<>, 1, 1, hold_cycles);
    for (const auto* array : {&q_, &k_, &v_}) array->restore_snapshot(stream_.get());
    for_each_result([&](DeviceArray<T>& array, const auto& /*host*/) { array.spoil(stream_.get()); });
    if (other_data_) {
      read(*other_data_);
    } else {
      for_each_input([&](const auto& array) { read(array); });
    }
    check(cudaEventRecord(start_.get(), stream_.get()));
    launch();
    check(cudaEventRecord(stop_.get(), stream_.get()));
    for_each_result([&](DeviceArray<T>& array, const auto& /*host*/) { array.take_snapshot(stream_.get()); });
    finish();
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start_.get(), stop_.get()));
    return 1e-3 * double{milliseconds};
  }

  void fetch() {
    for_each_input([](const auto& array) { array.check_unchanged(); });
    for_each_result([](const DeviceArray<T>& array, const View<float, 4>& host) { array.download_snapshot(host); });
  }

 private:
  template <class Visit>
  void for_each_input(const Visit& visit) const {
    visit(q_), visit(k_), visit(v_), visit(key_lengths_);
    if (is_backward_) visit(out_), visit(grad_out_), visit(log_sum_exp_);
  }

  template <class Visit>
  void for_each_result(const Visit& visit) {
    if (!is_backward_) return visit(out_, host_.out);
    visit(grad_q_, host_.grad_q), visit(grad_k_, host_.grad_k), visit(grad_v_, host_.grad_v);
  }

  template <class... Parameters>
  void launch_on_stream(void (*kernel)(Parameters...), Index blocks, unsigned threads,
                        std::type_identity_t<Parameters>... arguments) const {
    void* pointers[] = {&arguments...};
    check(cudaLaunchKernel(kernel, dim3(static_cast<unsigned>(blocks)), dim3(threads), pointers, 0, stream_.get()));
  }

  template <class S>
  void read(const DeviceArray<S>& array) const {
    const Index count = ceil_div(array.size() * size_of<S>, 16);
    if (count > 0)
      launch_on_stream(read_all<>, ceil_div(count, 256), 256, reinterpret_cast<const int4*>(array.data()), count,
                       sink_.data());
  }

  const bench::Call& host_;
  bool is_backward_;
  Stream stream_ = make_stream();
  Event start_ = make_event();
  Event stop_ = make_event();
  DeviceArray<T> q_, k_, v_, out_, grad_out_;
  DeviceArray<float> log_sum_exp_;
  DeviceArray<int> key_lengths_;
  DeviceArray<T> grad_q_, grad_k_, grad_v_;
  DeviceArray<int> sink_{1};
  std::optional<DeviceArray<int>> other_data_;  // four times L2
};

}  // namespace heed::detail::bench::cuda

namespace heed::bench::cuda {

/// Says why there is no GPU to run on, or is empty if there is one.
inline std::string why_no_gpu() {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  return error != cudaSuccess ? cudaGetErrorString(error) : count == 0 ? "CUDA found no device" : "";
}

/// Adds a kernel that needs a workspace or a plan. `prepare` is called off the clock for each shape. It returns the
/// function that launches the work, or an empty one for a call that it does not take.
template <class T>
void add_prepared(const std::string& name, std::function<std::function<void()>(const Call<T>&)> prepare,
                  KernelOptions options = {}) {
  using namespace detail::bench::cuda;
  options.type = Stored<T>::type;
  struct Ready {
    explicit Ready(const bench::Call& host) : arrays(host), call(arrays.call()) {}
    OnDevice<T> arrays;
    Call<T> call;
    std::function<void()> launch;
  };
  const auto on_device = [prepare = std::move(prepare)](const bench::Call& host) -> Prepared {
    (void)cudaGetLastError();  // A kernel may have left one there, when it found that it could not take a call.
    const auto ready = std::make_shared<Ready>(host);
    ready->launch = prepare(ready->call);
    if (!ready->launch) return {};
    ready->launch();  // CUDA loads a kernel at its first launch, which may wait for the GPU to be idle.
    finish();
    return {.load = [ready] { ready->arrays.load(); },
            .run = [ready] { ready->launch(); },
            .fetch = [ready] { ready->arrays.fetch(); },
            .clock = [ready](const std::function<void()>& run) { return ready->arrays.time(run); },
            .device = device_properties().name,
            .evict = [ready] { ready->arrays.go_cold(); }};
  };
  bench::add_prepared(name, on_device, options);
}

/// Adds a kernel to those that `bench::run` checks and times. `launch` queues its work on `call.stream`, and need not
/// wait. It returns false for a call that it does not take.
template <class T>
void add(const std::string& name, std::function<bool(const Call<T>&)> launch, const KernelOptions& options = {}) {
  const auto prepare = [launch = std::move(launch)](const Call<T>& call) {
    return std::function<void()>([&] {
      if (!launch(call)) throw detail::bench::Declined();
    });
  };
  add_prepared<T>(name, prepare, options);
}

}  // namespace heed::bench::cuda
