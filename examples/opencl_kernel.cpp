// heed-opencl: a kernel with memory of its own, on the first OpenCL device. Its buffers are made and filled off the
// clock, by the steps of a heed::bench::Prepared.
#include <CL/opencl.hpp>
#include <heed/bench.hpp>
#include <iostream>
#include <vector>

namespace {

// One work item for each query. `visible` has each query's first key and the one past its last.
constexpr const char* source = R"(
kernel void attend(global float* out, global const float* q, global const float* k, global const float* v,
                   global const int2* visible, int rows, int rows_per_kv_head, int keys, int features, float scale) {
  const int row = get_global_id(0);
  if (row >= rows) return;
  out += row * features, q += row * features;
  for (int f = 0; f < features; ++f) out[f] = 0;
  float largest = -INFINITY, total = 0;
  for (int j = visible[row].x; j < visible[row].y; ++j) {
    const int at = (row / rows_per_kv_head * keys + j) * features;
    float score = 0;
    for (int f = 0; f < features; ++f) score += q[f] * k[at + f];
    const float top = fmax(largest, score * scale), shrink = exp(largest - top), weight = exp(score * scale - top);
    largest = top, total = total * shrink + weight;
    for (int f = 0; f < features; ++f) out[f] = out[f] * shrink + weight * v[at + f];
  }
  for (int f = 0; f < features && total > 0; ++f) out[f] /= total;
})";

std::size_t bytes_of(const heed::View<const float, 4>& x) { return static_cast<std::size_t>(x.size()) * sizeof(float); }

heed::bench::Prepared prepare(const heed::bench::Call& call) {
  static const cl::Program program(source, true);
  const cl::CommandQueue queue = cl::CommandQueue::getDefault();
  const auto extent = [](const auto& x, int axis) { return static_cast<int>(x.extent(axis)); };
  const int queries = extent(call.q, 2);
  const int rows = extent(call.q, 0) * extent(call.q, 1) * queries;
  std::vector<int> ranges;
  for (int row = 0; row < rows; ++row) {
    const auto keys = call.visible(row / queries / call.q.extent(1), row % queries);
    ranges.insert(ranges.end(), {static_cast<int>(keys.begin), static_cast<int>(keys.end)});
  }
  const cl::Buffer visible(ranges.begin(), ranges.end(), true);
  const cl::Buffer out(CL_MEM_READ_WRITE, bytes_of(call.out));
  const cl::Buffer q(CL_MEM_READ_ONLY, bytes_of(call.q));
  const cl::Buffer k(CL_MEM_READ_ONLY, bytes_of(call.k));
  const cl::Buffer v(CL_MEM_READ_ONLY, bytes_of(call.v));
  cl::KernelFunctor<cl::Buffer, cl::Buffer, cl::Buffer, cl::Buffer, cl::Buffer, int, int, int, int, float> attend(
      program, "attend");

  const auto load = [=, &call] {
    queue.enqueueWriteBuffer(q, CL_TRUE, 0, bytes_of(call.q), call.q.data());
    queue.enqueueWriteBuffer(k, CL_TRUE, 0, bytes_of(call.k), call.k.data());
    queue.enqueueWriteBuffer(v, CL_TRUE, 0, bytes_of(call.v), call.v.data());
  };
  const auto run = [=, &call]() mutable {
    const auto items = static_cast<std::size_t>(rows + 15) / 16 * 16;
    attend(cl::EnqueueArgs(cl::NDRange(items), cl::NDRange(16)), out, q, k, v, visible, rows,
           extent(call.q, 1) / extent(call.k, 1) * queries, extent(call.k, 2), extent(call.q, 3), call.scale);
    queue.finish();
  };
  const auto fetch = [=, &call] { queue.enqueueReadBuffer(out, CL_TRUE, 0, bytes_of(call.out), call.out.data()); };
  return {.load = load, .run = run, .fetch = fetch, .device = cl::Device::getDefault().getInfo<CL_DEVICE_NAME>()};
}

}  // namespace

int main(int argc, char** argv) {
  cl_uint platforms = 0;
  if (clGetPlatformIDs(0, nullptr, &platforms) != CL_SUCCESS || platforms == 0) {
    std::cerr << "There is no OpenCL device to run on, so nothing was checked.\n";
    return 0;
  }
  heed::bench::add_prepared("opencl", prepare);
  return heed::bench::run(argc, argv);
}
