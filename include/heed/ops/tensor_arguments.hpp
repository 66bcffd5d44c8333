// What the tensor functions share: checks, and arguments in the form that a TensorProblem takes.
#pragma once

#include <initializer_list>
#include <type_traits>

#include "heed/core/overlap.hpp"
#include "heed/core/tensor.hpp"
#include "heed/engine/engine.hpp"
#include "heed/engine/plain_loops.hpp"
#include "heed/kernels/rows/copy_bits.hpp"
#include "heed/kernels/rows/scalars.hpp"

namespace heed {

/// What an element-wise function takes: an array, or a plain number.
template <class A>
concept DenseOrNumber = Dense<A> || detail::Number<A>;

/// Two arrays, of which at least one is a Tensor or a View. That leaves Eigen's own functions to Eigen.
template <class A, class B>
concept TensorPair = Dense<A> && Dense<B> &&(TensorLike<A> || TensorLike<B>);

/// A number that goes with the array A.
template <class A>
using NumberFor = PlainNumber<typename A::Scalar>;

}  // namespace heed

namespace heed::detail {

/// The element type of the first array among some arguments, or if they are all numbers their common type.
template <class A, class... Rest>
constexpr auto first_element() {
  if constexpr (Dense<A>) {
    return std::type_identity<ScalarOf<A>>();
  } else if constexpr (is_16_bit_float<A> && !(Dense<Rest> || ...)) {  // Its common type with an int would be int.
    return std::type_identity<A>();
  } else if constexpr (((Dense<Rest> || is_16_bit_float<Rest>) || ...)) {
    return first_element<Rest...>();
  } else {
    return std::common_type<A, Rest...>();
  }
}

template <class... A>
using ElementOf = typename decltype(first_element<A...>())::type;

/// The rank that arguments broadcast to. A number has none.
template <class... A>
inline constexpr int broadcast_rank = [] {
  Index rank = 0;
  ((rank = max(rank, rank_of<std::conditional_t<Dense<A>, A, View<int, 0>>>)), ...);
  return static_cast<int>(rank);
}();

template <class A>
concept ColumnVector = EigenDense<A> && A::ColsAtCompileTime == 1;

template <class A>
concept HasOneAxis = TensorLike<A> && A::rank == 1;

template <class... A>
constexpr void check_vectors() {
  static_assert(!((ColumnVector<A> || ...) && (HasOneAxis<A> || ...)),
                "heed: an Eigen column vector is [n, 1], and with rank 1 would give [n, n]; write v.transpose()");
}

template <class... A>
constexpr void check_element_types() {
  using T = ElementOf<A...>;
  check_vectors<A...>();
  static_assert(((!Dense<A> || std::is_same_v<ElementOf<A>, T>)&&...),
                "heed: the arrays differ in element type; convert one, as in heed::Tensor<float, 2>(x)");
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

template <class T, int Rank>
AnyTensor erased(const View<T, Rank>& x) {
  if constexpr (Rank == 0) x();  // Fails for a Tensor that was moved from.
  return x;
}

/// An input: an array, evaluated if it is an Eigen expression, or a number, which becomes a T. `*input` is its view.
template <class A, class T = ElementOf<A>>
class TensorInput {
 public:
  explicit TensorInput(const A& x) requires(Dense<A>) : values_(evaluated(x)), erased_(erased(view(values_))) {}
  explicit TensorInput(const A& x) requires(!Dense<A>) : values_(x), erased_(View<const T, 0>(&values_.value, {})) {}
  TensorInput(const TensorInput&) = delete;
  TensorInput& operator=(const TensorInput&) = delete;
  ~TensorInput() = default;

  const AnyTensor& operator*() const { return erased_; }
  const AnyTensor* operator->() const { return &erased_; }

 private:
  static auto stored() -> PlainNumber<T>
  requires(!Dense<A>);
  template <Dense X = A>
  static auto stored() -> decltype(evaluated(std::declval<const X&>()));

  decltype(stored()) values_;
  AnyTensor erased_;
};

template <class A>
TensorInput(const A&) -> TensorInput<A>;

/// An output, which must have elements of type T and so many axes.
template <class T, int Rank, class Out>
AnyTensor tensor_output(Out& out) {
  static_assert(std::is_same_v<ScalarOf<Out>, T> && rank_of<Out> == Rank,
                "heed: the output must have the element type and the rank of the function's result");
  return erased(output_view(out));
}

/// An argument's axis, as one of all six.
inline int erased_axis(const char* function, Axis axis, const AnyTensor& x) {
  return max_rank - x.rank + checked_axis(function, axis, x.shape());
}

inline Extents<max_rank> with_extent(Extents<max_rank> extents, int axis, Index extent) {
  extents[axis] = extent;
  return extents;
}

/// Checks that an output has the expected extents, and that writing it can change none of the others.
inline void check_output(const char* function, const AnyTensor& out, const Extents<max_rank>& expected,
                         std::initializer_list<std::pair<const char*, const AnyTensor&>> others,
                         const char* name = "out") {
  if (out.extents != expected)
    fail(function, {name, " must be ", std::span(expected.end() - out.rank, expected.end()), ", but is ", out.shape()});
  if (repeats_elements(out)) fail(function, {"the strides of ", name, " put two of its elements in one place"});
  for (const auto& [other_name, other] : others) {
    if (share_elements(out, other))
      fail(function, {name, " shares elements with ", other_name, "; give it memory of its own"});
  }
}

/// Between arrays of one type. `from` broadcasts.
inline void copy_tensor(const char* function, const AnyTensor& from, const AnyTensor& to, Context& context) {
  LoopNest({function, {to, from}}).run(context, [](const RowBlock& block) {
    copy_bits(block.arrays[1], block.arrays[0], block.rows, block.columns);
  });
}

}  // namespace heed::detail
