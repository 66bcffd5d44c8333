// What every element-wise function does: broadcast its inputs, deal with overlaps, and run.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "heed/engine/plain_loops.hpp"
#include "heed/ops/checks.hpp"

namespace heed::detail {

using MapInputs = std::initializer_list<WideView>;

/// NumPy's rule: axes are matched from the last, and one of extent 1 stretches to fit the other.
inline Extents<max_rank> broadcast_extents(const char* function, MapInputs inputs) {
  Extents<max_rank> extents = inputs.begin()->extents;
  for (const WideView* input = inputs.begin() + 1; input != inputs.end(); ++input) {
    for (int axis = 0; axis < max_rank; ++axis) {
      const Index extent = input->extents[axis];
      if (extent == 1 || extent == extents[axis]) continue;
      for (const WideView* other = inputs.begin(); other != input; ++other) {
        if (other->extents[axis] != 1)
          fail(function, {other->shape(), " and ", input->shape(), " do not broadcast together"});
      }
      extents[axis] = extent;
    }
  }
  return extents;
}

using RunMap = void (*)(const TensorProblem&, Context&);

template <class F, class T>
void run_any_map(const TensorProblem& problem, Context& context) {
  if constexpr (std::is_integral_v<T> && (F::inputs > 1 || std::is_base_of_v<OfSign, F>)) {
    run_plain_loops(problem, IntegerMap<F, T>(), context);
  } else if constexpr (is_16_bit_float<T> && std::is_base_of_v<OfSign, F>) {
    run_plain_loops(problem, IntegerMap<SignBit<F>, std::uint16_t>(), context);
  } else if constexpr (is_16_bit_float<T> && is_cheap<F>) {
    run_16_bit_map<T, F>(problem, context);
  } else {
    run_map<KernelType<T>, F>(problem, context);
  }
}

/// An array like `x`, with no data yet and no gaps, in which what x repeats is stored once.
inline WideView compact_like(WideView x) {
  Index size = 1;
  for (int axis = max_rank - 1; axis >= 0; --axis) {
    if (x.strides[axis] == 0) x.extents[axis] = min(x.extents[axis], 1);
    if (x.strides[axis] != 0) x.strides[axis] = std::exchange(size, size * x.extents[axis]);
  }
  return x;
}

/// Makes `input` a view of a compact copy of itself.
HEED_NOINLINE inline Buffer<std::byte> replace_with_copy(const char* function, WideView& input, Context& context) {
  WideView copy = compact_like(input);
  Buffer<std::byte> elements(copy.size() * element_size(input.type));
  copy.data = elements.data();
  copy_tensor(function, input, copy, context);
  input.data = copy.data;
  input.strides = copy.strides;
  return elements;
}

/// Copies an input that the output overlaps in any way but element for element.
inline Buffer<std::byte> copy_if_overlapped(const char* function, const WideView& out, WideView& input,
                                            Context& context) {
  const bool same_elements = input.data == out.data && input.strides == out.strides && input.type == out.type;
  return !same_elements && share_elements(out, input) ? replace_with_copy(function, input, context)
                                                      : Buffer<std::byte>();
}

/// An array with no data, whose offsets number the elements in row-major order.
inline WideView numbering_of(const WideView& array) {
  WideView numbering;
  numbering.strides = row_major_strides(array.extents);
  return numbering;
}

HEED_NOINLINE inline void checked_map(const char* function, RunMap run, const WideView& out, MapInputs inputs,
                                      Context& context) {
  check_output(function, {"out", out}, broadcast_extents(function, inputs), {});
  TensorProblem problem{function, {out}};
  std::array<Buffer<std::byte>, max_tensors> copies;
  for (std::size_t i = 1; i <= inputs.size(); ++i) {
    problem.arrays[i] = inputs.begin()[i - 1];
    copies[i] = copy_if_overlapped(function, out, problem.arrays[i], context);
  }
  run(problem, context);
}

/// Checks the types of F's inputs, and returns the element type that it works on, as a std::type_identity.
template <class F, class A, class... Rest>
constexpr auto map_element() {
  if constexpr (std::is_same_v<F, Where>) {
    static_assert(std::is_same_v<ElementOf<A>, bool>, "heed: a condition must be of bools; compare, as in x != 0");
    return map_element<Maximum, Rest...>();
  } else if constexpr (F::inputs == 1 && !std::is_base_of_v<OfSign, F>) {
    check_floating<A>();
    return std::type_identity<ScalarOf<A>>();
  } else {
    check_element_types<A, Rest...>();
    static_assert(
        (!std::is_same_v<F, Subtract> && !std::is_same_v<F, Negate>) || !std::is_same_v<ElementOf<A, Rest...>, bool>,
        "heed: bools cannot be subtracted; use != instead");
    static_assert(
        !std::is_same_v<F, Add> || !std::is_same_v<ElementOf<A, Rest...>, bool> || (Dense<A> && ... && Dense<Rest>),
        "heed: a sum of bools is a bool; to add a number, convert, as in heed::Tensor<int, 2>(x)");
    return std::type_identity<ElementOf<A, Rest...>>();
  }
}

/// A plain number as an input of rank 0.
template <class T>
struct NumberInput : PlainNumber<T> {
  View<const T, 0> typed() const { return {&this->value, {}}; }
};

/// The types in a call of F on inputs of types A, each an array or a number.
template <class F, class... A>
struct MapTypes {
  static_assert(!(ColumnVector<A> || ...) || ((ColumnVector<A> || (axes_of<A> < 2 && !EigenDense<A>)) && ...),
                "heed: an Eigen column vector could meet each row or each column; write v.transpose() for the rows, or "
                "heed::view(v) for the columns");

  using T = typename decltype(map_element<F, A...>())::type;
  static constexpr int rank = std::max({axes_of<A>...});

  /// The result, if it is to have the kind of `Like`.
  template <class Like>
  using Result = ResultLike<Like, MapResult<F, T>, rank>;

  /// Arithmetic on 16-bit floats runs in float, so a number in it stays a float. A number that is compared with an
  /// element, or stands in for one, is rounded as the elements were.
  template <class X>
  static auto input(const X& x) {
    if constexpr (Dense<X>) {
      return Input(x);
    } else {
      constexpr bool as_element = !std::is_base_of_v<Arithmetic, F>;
      using N = std::conditional_t<as_element, T, Widened<T>>;
      const NumberInput<N> number{{x}};
      if (!as_element && number.value == N(0) && x != X(0))
        fail("PlainNumber", {static_cast<double>(x),
                             " would become 0 as a float; convert the array, as in heed::Tensor<double, 2>(x)"});
      return number;
    }
  }
};

/// out = F(inputs...)
template <class F, class Out, class... A>
void map_into(const char* function, Context& context, Out& out, const A&... inputs) {
  using Types = MapTypes<F, A...>;
  using T = typename Types::T;
  checked_map(function, &run_any_map<F, T>, output_view<MapResult<F, T>, Types::rank, max_rank>(out),
              {Types::input(inputs).typed()...}, context);
}

template <class R>
R mapped(const char* function, RunMap run, MapInputs inputs, Context& context) {
  R out = uninitialized<R>(broadcast_extents(function, inputs));
  checked_map(function, run, view_with_axes<axes_of<R>>(out), inputs, context);
  return out;
}

/// F(inputs...), with the kind of `Like`.
template <class F, class Like, class... A>
auto map_like(const char* function, Context& context, const A&... inputs) {
  using Types = MapTypes<F, A...>;
  return mapped<typename Types::template Result<Like>>(function, &run_any_map<F, typename Types::T>,
                                                       {Types::input(inputs).typed()...}, context);
}

/// F(inputs...), with the kind of the first array among them.
template <class F, class... A>
auto map(const char* function, Context& context, const A&... inputs) {
  return map_like<F, FirstArray<A...>>(function, context, inputs...);
}

}  // namespace heed::detail
