// What the tensor functions and the layers check of their arrays: types at compile time, and axes and widths at run
// time.
#pragma once

#include <type_traits>

#include "heed/core/arguments.hpp"
#include "heed/core/foreign_views.hpp"
#include "heed/engine/copies.hpp"

namespace heed {

/// What an element-wise function takes: an array, or a plain number.
template <class A>
concept DenseOrNumber = Dense<A> || detail::Number<std::remove_cvref_t<A>>;

/// Two arrays, of which at least one is a Tensor or a View, as the operators take them.
template <class A, class B>
concept TensorPair = Dense<A> && Dense<B> &&(TensorLike<A> || TensorLike<B>);

/// A number that goes with the array A.
template <class A>
using NumberFor = PlainNumber<detail::ScalarOf<A>>;

}  // namespace heed

namespace heed::detail {

/// The first array among some arguments. If they are all numbers, it is one of rank 0 and of their common type.
template <class A, class... Rest>
constexpr auto first_array() {
  if constexpr (Dense<A>) {
    return std::type_identity<A>();
  } else if constexpr (is_16_bit_float<A> && !(Dense<Rest> || ...)) {  // Its common type with an int would be int.
    return std::type_identity<View<A, 0>>();
  } else if constexpr (((Dense<Rest> || is_16_bit_float<Rest>) || ...)) {
    return first_array<Rest...>();
  } else {
    return std::type_identity<View<std::common_type_t<A, Rest...>, 0>>();
  }
}

template <class... A>
using FirstArray = typename decltype(first_array<std::remove_cvref_t<A>...>())::type;

template <class... A>
using ElementOf = ScalarOf<FirstArray<A...>>;

template <class... A>
constexpr void check_element_types() {
  using T = ElementOf<A...>;
  static_assert(((!Dense<A> || std::is_same_v<ElementOf<A>, T>)&&...),
                "heed: the arrays differ in element type; convert one, as in heed::Tensor<float, 2>(x), or for a mask "
                "write where(mask, x, 0)");
  static_assert(is_supported_float<T> || std::is_integral_v<T>,
                "heed: expected float, double, Eigen::half, Eigen::bfloat16, an integer type or bool");
}

template <class X>
constexpr void check_floating() {
  static_assert(
      is_supported_float<ScalarOf<X>>,
      "heed: expected float, double, Eigen::half or Eigen::bfloat16; convert, as in heed::Tensor<float, 2>(x)");
}

/// The type that the float kernels compute T in. Any other type stands for float, so that a failed check is the only
/// compile error.
template <class T>
using KernelType = std::conditional_t<std::is_same_v<T, double>, double, float>;

/// The axis of an argument of type X, as one of all six. An Eigen vector's only axis is -1, or has Eigen's number for
/// it: 0 down a column, and 1 along a row.
template <class X>
int erased_axis(const char* function, Axis axis, const WideView& x) {
  if constexpr (EigenVector<X>) {
    if (axis.number == -1 || axis.number == (ColumnVector<X> ? 0 : 1)) return max_rank - 1;
    fail(function, {"an Eigen vector has one axis, and it is not ", axis.number, "; write -1, or pass heed::view(v)"});
  } else {
    return max_rank - x.rank + checked_axis(function, axis, x.shape());
  }
}

inline Extents<max_rank> with_extent(Extents<max_rank> extents, int axis, Index extent) {
  extents[axis] = extent;
  return extents;
}

/// Integers that are an array or a contiguous range.
template <class Indices>
auto index_input(const Indices& indices) {
  if constexpr (Dense<Indices>) {
    return Input(indices);
  } else {
    return Input(heed::view(indices));
  }
}

template <class Indices>
using IndexInput = decltype(index_input(std::declval<const Indices&>()));

/// A weight or a bias with one element for each of `size` features, given as one row or one column, as a row.
template <class W>
AnyView feature_row(const char* function, const char* name, const Input<W>& vector, Index size) {
  static_assert(is_supported_float<ScalarOf<W>> && rank_of<W> <= 2,
                "heed: a weight or a bias must be a vector of a floating type");
  if (vector->size() != size || (vector->extents[2] != 1 && vector->extents[3] != 1)) {
    fail(function, {name, " must have one element for each of ", size, " features, but is ", vector->shape()});
  }
  return vector->extents[2] == 1 ? *vector : vector->transposed();
}

/// Copies such a weight or bias to the first `size` elements of `to`, or refuses it and changes nothing.
template <class S, class W>
void copy_features(const char* function, const char* name, const W& from, Tensor<S, 1>& to, Index size) {
  const Input values(from);
  const AnyView row = feature_row(function, name, values, size);
  check_in_range<S>(function, join({name, " holds"}), values.typed());
  for (Index i = 0; i < size; ++i) to(i) = row.read<S>(0, 0, 0, i);
}

}  // namespace heed::detail
