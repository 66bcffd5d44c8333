// The tensor functions behind the C interface of bridge.cpp.
#include <cstdint>
#include <functional>
#include <heed/heed.hpp>
#include <map>
#include <string>

namespace {

using heed::Context;
using heed::Index;
using TensorJob = std::function<void(Context&)>;
using TensorJobs = std::map<std::string, TensorJob>;

/// The arguments of `heed_tensor_function`.
template <class T>
struct TensorCall {
  using Array = heed::View<T, 4>;

  /// The output, or its start, with another element type and another extent along the axis.
  template <class U = T>
  heed::View<U, 4> resized(Index extent, void* memory = nullptr) const {
    heed::Extents<4> extents = x.extents();
    extents[axis] = extent;
    return {static_cast<U*>(memory == nullptr ? out.data() : memory), extents};
  }

  Array x;
  Array y;
  heed::View<bool, 4> mask;
  heed::View<std::int64_t, 1> picks;
  void* spare;
  Array out;
  int axis;
};

template <class T>
TensorJobs for_any_type(const TensorCall<T>& t) {
  using Sum = decltype(heed::sum(t.x));
  const Index length = t.x.extent(t.axis);
  const auto reduced = t.resized(1).squeeze(t.axis);
  const auto top_k = [=](Index k) {
    return [=](Context& c) {
      heed::top_k_into(t.resized(k), t.template resized<std::int64_t>(k, t.spare), t.x, k, t.axis, c);
    };
  };
  return {
      {"add", [=](Context& c) { heed::add_into(t.out, t.x, t.y, c); }},
      {"subtract", [=](Context& c) { heed::subtract_into(t.out, t.x, t.y, c); }},
      {"multiply", [=](Context& c) { heed::multiply_into(t.out, t.x, t.y, c); }},
      {"multiply by a number", [=](Context& c) { heed::multiply_into(t.out, t.x, 3, c); }},
      {"maximum", [=](Context& c) { heed::maximum_into(t.out, t.x, t.y, c); }},
      {"minimum", [=](Context& c) { heed::minimum_into(t.out, t.x, t.y, c); }},
      {"clamp", [=](Context& c) { heed::clamp_into(t.out, t.x, -1, 1, c); }},
      {"abs", [=](Context& c) { heed::abs_into(t.out, t.x, c); }},
      {"relu", [=](Context& c) { heed::relu_into(t.out, t.x, c); }},
      {"greater", [=](Context& c) { heed::greater_into(t.template resized<bool>(length), t.x, t.y, c); }},
      {"less_equal", [=](Context& c) { heed::less_equal_into(t.template resized<bool>(length), t.x, t.y, c); }},
      {"where", [=](Context& c) { heed::where_into(t.out, t.mask, t.x, t.y, c); }},
      {"full", [=](Context& c) { heed::full_into(t.out, 3, c); }},
      {"arange", [=](Context& c) { heed::arange_into(t.out, c); }},
      {"all_close", [=](Context& c) { *t.template resized<bool>(1).data() = heed::all_close(t.x, t.x, 1e-5, c); }},
      {"sum of all", [=](Context& c) { *t.template resized<Sum>(1).data() = heed::sum(t.x, c); }},
      {"max of all", [=](Context& c) { *t.out.data() = heed::max(t.x, c); }},
      {"argmax of all", [=](Context& c) { *t.template resized<std::int64_t>(1).data() = heed::argmax(t.x, c); }},
      {"add, broadcast",
       [=](Context& c) { heed::add_into(t.out, t.x, heed::View<T, 4>(t.y.data(), t.resized(1).extents()), c); }},
      {"sum", [=](Context& c) { heed::sum_into(t.template resized<Sum>(1).squeeze(t.axis), t.x, t.axis, c); }},
      {"max", [=](Context& c) { heed::max_into(reduced, t.x, t.axis, c); }},
      {"min", [=](Context& c) { heed::min_into(reduced, t.x, t.axis, c); }},
      {"argmax",
       [=](Context& c) { heed::argmax_into(t.template resized<std::int64_t>(1).squeeze(t.axis), t.x, t.axis, c); }},
      {"top_k of 5", top_k(5)},
      {"top_k of half", top_k(length / 2)},
      {"concat", [=](Context& c) { heed::concat_into(t.resized(2 * length), t.x, t.y, t.axis, c); }},
      {"take", [=](Context& c) { heed::take_into(t.out, t.x, t.picks, t.axis, c); }},
  };
}

TensorJobs for_floats(const TensorCall<float>& t) {
  return {
      {"divide", [=](Context& c) { heed::divide_into(t.out, t.x, t.y, c); }},
      {"exp", [=](Context& c) { heed::exp_into(t.out, t.x, c); }},
      {"log", [=](Context& c) { heed::log_into(t.out, t.y, c); }},
      {"sqrt", [=](Context& c) { heed::sqrt_into(t.out, t.y, c); }},
      {"tanh", [=](Context& c) { heed::tanh_into(t.out, t.x, c); }},
      {"sigmoid", [=](Context& c) { heed::sigmoid_into(t.out, t.x, c); }},
      {"randn", [=](Context& c) { heed::randn_into(t.out, 1, c); }},
      {"mean", [=](Context& c) { heed::mean_into(t.resized(1).squeeze(t.axis), t.x, t.axis, c); }},
      {"softmax", [=](Context& c) { heed::softmax_into(t.out, t.x, t.axis, c); }},
      {"log_softmax", [=](Context& c) { heed::log_softmax_into(t.out, t.x, t.axis, c); }},
  };
}

template <class T>
TensorCall<T> tensor_call(void* const* arrays, const heed::Extents<4>& extents, int axis) {
  return {{static_cast<T*>(arrays[0]), extents},
          {static_cast<T*>(arrays[1]), extents},
          {static_cast<bool*>(arrays[2]), extents},
          {static_cast<std::int64_t*>(arrays[3]), {extents[axis]}},
          arrays[4],
          {static_cast<T*>(arrays[5]), extents},
          axis};
}

}  // namespace

/// `arrays` are x, y and a mask, of the four extents; an index for each place along the axis; room for the indices of
/// top_k; and room for the output. The elements are floats, or else 32-bit integers.
extern "C" TensorJob* heed_tensor_function(const char* name, void* const* arrays, const Index* shape, Index axis,
                                           Index floats) {
  const heed::Extents<4> extents(shape[0], shape[1], shape[2], shape[3]);
  const auto call = tensor_call<float>(arrays, extents, static_cast<int>(axis));
  TensorJobs jobs =
      floats != 0 ? for_any_type(call) : for_any_type(tensor_call<std::int32_t>(arrays, extents, call.axis));
  if (floats != 0) jobs.merge(for_floats(call));
  return new TensorJob(jobs.at(name));
}
