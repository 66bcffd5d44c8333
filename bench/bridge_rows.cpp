// The row operations behind the C interface of bridge.cpp.
#include <functional>
#include <heed/heed.hpp>
#include <map>
#include <string>

namespace {

using heed::Context;
using heed::Index;
using RowJob = std::function<void(Context&)>;
using Matrix = heed::View<float, 2>;

/// For a function with no `_into` form. Its result is copied to `out` only the first time, to be checked.
template <class Make>
RowJob keeping_first(Matrix out, Make make) {
  return [out, make, first = true](Context& context) mutable {
    const auto result = make(context);
    if (std::exchange(first, false)) std::copy(result.begin(), result.end(), out.data());
  };
}

/// Appends to an empty cache, with one head for each 64 features. The first time, it reads the last values back.
template <class Storage>
RowJob appending(Matrix x, Matrix y, Matrix out) {
  const Index heads = x.extent(1) / 64;
  heed::KvCache<Storage> cache({.heads = heads, .features = 64, .capacity = x.extent(0)});
  return [=, k = heed::split_heads(x, heads), v = heed::split_heads(y, heads), first = true](Context& context) mutable {
    cache.clear();
    cache.append(k, v, {}, context);
    if (std::exchange(first, false))
      heed::attention_into(heed::split_heads(out, heads), k, cache, {.window = heed::Window::last(1)});
  };
}

}  // namespace

/// `arrays` are x and y, [rows, width]; a weight and a bias, [width]; a number for each row; and out. Null if no
/// operation has this name.
extern "C" RowJob* heed_row_operation(const char* name, float* const* arrays, Index rows, Index width) {
  const Matrix x(arrays[0], {rows, width});
  const Matrix y(arrays[1], {rows, width});
  const heed::View<float, 1> weight(arrays[2], {width});
  const heed::View<float, 1> bias(arrays[3], {width});
  const std::vector<Index> ids(arrays[4], arrays[4] + rows);
  const Matrix keep(arrays[4], {1, rows});
  const Matrix out(arrays[5], {rows, width});
  const heed::Rope rope(64, heed::Pairing::half_split);
  const auto heads = [&](Matrix all) { return heed::split_heads(all, width / 64); };
  const std::map<std::string, RowJob> jobs{
      {"add", [=](Context& c) { heed::add_into(out, x, y, c); }},
      {"multiply", [=](Context& c) { heed::multiply_into(out, x, y, c); }},
      {"gelu", [=](Context& c) { heed::gelu_into(out, x, c); }},
      {"gelu_tanh", [=](Context& c) { heed::gelu_tanh_into(out, x, c); }},
      {"silu", [=](Context& c) { heed::silu_into(out, x, c); }},
      {"softmax", [=](Context& c) { heed::softmax_into(out, x, c); }},
      {"layer_norm", [=](Context& c) { heed::layer_norm_into(out, x, weight, bias, 1e-5, c); }},
      {"rms_norm", [=](Context& c) { heed::rms_norm_into(out, x, weight, 1e-5, c); }},
      {"rope", [rope, to = heads(out), from = heads(x)](Context& c) { rope.apply_into(to, from, 1, c); }},
      {"embedding", [=](Context& c) { heed::embedding_into(out, x, ids, c); }},
      {"masked_mean",
       [=](Context& c) { heed::masked_mean_into(out.slice(0, 0, 1), x.reshape(1, rows, width), keep, c); }},
      {"append as half", appending<Eigen::half>(x, y, out)},
      {"append as bfloat16", appending<Eigen::bfloat16>(x, y, out)},
      {"gelu_backward", keeping_first(out, [=](Context& c) { return heed::gelu_backward(y, x, c); })},
      {"gelu_tanh_backward", keeping_first(out, [=](Context& c) { return heed::gelu_tanh_backward(y, x, c); })},
      {"silu_backward", keeping_first(out, [=](Context& c) { return heed::silu_backward(y, x, c); })},
      {"layer_norm_backward",
       keeping_first(out, [=](Context& c) { return heed::layer_norm_backward(y, x, weight, 1e-5, c).x; })},
      {"rms_norm_backward",
       keeping_first(out, [=](Context& c) { return heed::rms_norm_backward(y, x, weight, 1e-5, c).x; })},
      {"embedding_backward", keeping_first(out, [=](Context& c) { return heed::embedding_backward(y, ids, rows, c); })},
  };
  return jobs.contains(name) ? new RowJob(jobs.at(name)) : nullptr;
}
