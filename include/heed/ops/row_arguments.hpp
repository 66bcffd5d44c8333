// What the functions that work along rows share: checks, and arguments in the form that the row kernels take.
#pragma once

#include "heed/engine/engine.hpp"
#include "heed/problem/arguments.hpp"

namespace heed::detail {

template <class X, class Out = X>
constexpr void check_row_types() {
  static_assert(is_supported_float<ScalarOf<X>>, "heed: expected float, double, Eigen::half or Eigen::bfloat16");
  static_assert(rank_of<X> >= 1 && rank_of<X> <= 4 && rank_of<Out> == rank_of<X>,
                "heed: expected arrays of one rank, from 1 to 4");
  check_output_type<Out, X>();
}

/// An argument of an operation that works along rows, whose input is an X. If X's type says that it is an Eigen column
/// vector, the operation runs down that column, so the argument is transposed.
template <class X>
AnyView as_rows(AnyView array) {
  if constexpr (EigenDense<X>) {
    if (X::ColsAtCompileTime == 1) return array.transposed();
  }
  return array;
}

/// Allocates a result shaped like `x`, and has `fill(out, x)` write it.
template <class X, class Fill>
auto result_like(const X& x, const Fill& fill) {
  const auto& values = evaluated(x);
  auto out = uninitialized<ResultLike<X>>(view(values).extents());
  fill(out, values);
  return out;
}

/// A weight or a bias with one element for each of `size` features, given as rank 1 or as an Eigen vector, as a row.
template <class W>
AnyView feature_row(const char* function, const char* name, const Input<W>& vector, Index size) {
  static_assert(is_supported_float<ScalarOf<W>> && rank_of<W> <= 2,
                "heed: a weight or a bias must be a vector of a floating type");
  if (vector->size() != size || (vector->extents[2] != 1 && vector->extents[3] != 1)) {
    fail(function, {name, " must have one element for each of ", size, " features, but is ", vector->shape()});
  }
  return vector->extents[2] == 1 ? *vector : vector->transposed();
}

}  // namespace heed::detail
