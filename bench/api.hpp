// What the code that compare/api generates is made of. Each case is a C function that returns a job.
#pragma once

#include <functional>
#include <heed/io.hpp>

namespace bench {

/// Runs a call. If it is given room for so many numbers, it writes the result there in row-major order.
using ApiJob = std::function<void(double*, heed::Index)>;

/// An array is passed as its address, followed by its extents.
template <class T, int Rank>
heed::View<T, Rank> view(const heed::Index* array) {
  heed::Extents<Rank> extents;
  for (int axis = 0; axis < Rank; ++axis) extents[axis] = array[axis + 1];
  return {reinterpret_cast<T*>(array[0]), extents};  // NOLINT(performance-no-int-to-ptr)
}

template <class T>
auto matrix(const heed::Index* array) {
  return Eigen::MatrixX<T>::Map(view<T, 2>(array).data(), array[1], array[2]);
}

/// An array that stands in for a result of type R.
template <class R>
auto array_like(const heed::Index* array) {
  if constexpr (heed::TensorLike<R> || heed::detail::EigenVector<R>) {
    return view<typename R::Scalar, heed::detail::axes_of<R>>(array);
  } else {
    return matrix<typename R::Scalar>(array);
  }
}

/// A function as a module with no parameters.
template <class Function>
struct Stateless : Function {
  static void members(auto& /*self*/, auto&& /*visit*/) {}
};

template <class Function>
Stateless(Function) -> Stateless<Function>;

/// Writes an array's elements in row-major order, if there are `room` of them.
void write_result(const heed::detail::WideView& result, double* to, heed::Index room);

template <class Call>
ApiJob* job(Call call) {
  return new ApiJob([call = std::move(call)](double* to, heed::Index room) mutable {
    const auto& result = call();
    if constexpr (heed::Dense<decltype(result)>) {
      if (to != nullptr) write_result(heed::view(result), to, room);
    } else {
      static volatile double kept;
      kept = static_cast<double>(result);
      if (to != nullptr) *to = kept;
    }
  });
}

}  // namespace bench

#define HEED_API_CASE(name)                                                                                      \
  extern "C" bench::ApiJob* name(const heed::Index* const* arrays, const heed::Index* sizes, const char* folder, \
                                 heed::Context* context)
