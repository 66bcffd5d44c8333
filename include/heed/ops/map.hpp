// What every element-wise function does: broadcast its inputs, deal with overlaps, and run.
#pragma once

#include <initializer_list>
#include <utility>

#include "heed/ops/tensor_arguments.hpp"

namespace heed::detail {

using MapInputs = std::initializer_list<AnyTensor>;

/// NumPy's rule: axes are matched from the last, and one of extent 1 stretches to fit the other.
inline Extents<max_rank> broadcast_extents(const char* function, MapInputs inputs) {
  Extents<max_rank> extents = inputs.begin()->extents;
  for (const AnyTensor* input = inputs.begin() + 1; input != inputs.end(); ++input) {
    for (int axis = 0; axis < max_rank; ++axis) {
      const Index extent = input->extents[axis];
      if (extent == 1 || extent == extents[axis]) continue;
      for (const AnyTensor* other = inputs.begin(); other != input; ++other) {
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
  if constexpr (std::is_integral_v<T> && (F::inputs > 1 || std::is_same_v<F, Abs>)) {
    run_plain_loops(problem, IntegerMap<F, T>(), context);
  } else {
    run_map<KernelType<T>, F>(problem, context);
  }
}

/// Makes `input` a view of a copy of itself, in which what it repeats is still stored once.
HEED_NOINLINE inline Buffer<std::byte> detach(const char* function, AnyTensor& input, Context& context) {
  AnyTensor copy = input;
  Index size = 1;
  for (int axis = max_rank - 1; axis >= 0; --axis) {
    if (input.strides[axis] == 0) copy.extents[axis] = 1;
    if (input.strides[axis] != 0) copy.strides[axis] = std::exchange(size, size * input.extents[axis]);
  }
  Buffer<std::byte> elements(size * element_size(input.type));
  copy.data = elements.data();
  copy_tensor(function, input, copy, context);
  input.data = copy.data;
  input.strides = copy.strides;
  return elements;
}

/// Detaches an input that the output overlaps in any way but element for element.
inline Buffer<std::byte> detach_if_overlapped(const char* function, const AnyTensor& out, AnyTensor& input,
                                              Context& context) {
  const bool same_elements = input.data == out.data && input.strides == out.strides && input.type == out.type;
  return !same_elements && share_elements(out, input) ? detach(function, input, context) : Buffer<std::byte>();
}

/// An array with no data, whose offsets number the elements in row-major order.
inline AnyTensor numbering_of(const AnyTensor& array) {
  AnyTensor numbering;
  numbering.strides = row_major_strides(array.extents);
  return numbering;
}

HEED_NOINLINE inline void checked_map(const char* function, RunMap run, const AnyTensor& out, MapInputs inputs,
                                      Context& context) {
  check_output(function, out, broadcast_extents(function, inputs), {});
  TensorProblem problem{function, {out}};
  std::array<Buffer<std::byte>, max_tensors> copies;
  for (std::size_t i = 1; i <= inputs.size(); ++i) {
    problem.arrays[i] = inputs.begin()[i - 1];
    copies[i] = detach_if_overlapped(function, out, problem.arrays[i], context);
  }
  run(problem, context);
}

/// Checks the types of F's inputs, and returns the element type that it works on, as a std::type_identity.
template <class F, class A, class... Rest>
constexpr auto map_element() {
  if constexpr (std::is_same_v<F, Where>) {
    static_assert(std::is_same_v<ElementOf<A>, bool>, "heed: a condition must be of bools; compare, as in x != 0");
    check_vectors<A, Rest...>();
    return map_element<Maximum, Rest...>();
  } else if constexpr (F::inputs == 1 && !std::is_same_v<F, Abs>) {
    check_floating<A>();
    return std::type_identity<ScalarOf<A>>();
  } else {
    check_element_types<A, Rest...>();
    static_assert(!std::is_same_v<F, Subtract> || !std::is_same_v<ElementOf<A, Rest...>, bool>,
                  "heed: bools cannot be subtracted; use != instead");
    static_assert(
        !std::is_same_v<F, Add> || !std::is_same_v<ElementOf<A, Rest...>, bool> || (Dense<A> && ... && Dense<Rest>),
        "heed: a sum of bools is a bool; to add a number, convert, as in heed::Tensor<int, 2>(x)");
    return std::type_identity<ElementOf<A, Rest...>>();
  }
}

/// out = F(inputs...)
template <class F, class Out, class... A>
void map_into(const char* function, Context& context, Out& out, const A&... inputs) {
  using T = typename decltype(map_element<F, A...>())::type;
  checked_map(function, &run_any_map<F, T>, tensor_output<MapResult<F, T>, broadcast_rank<A...>>(out),
              {*TensorInput<A, T>(inputs)...}, context);
}

template <class R>
R mapped(const char* function, RunMap run, MapInputs inputs, Context& context) {
  R out = uninitialized<R>(broadcast_extents(function, inputs));
  checked_map(function, run, view(out), inputs, context);
  return out;
}

/// F(inputs...), as a Tensor.
template <class F, class... A>
auto map(const char* function, Context& context, const A&... inputs) {
  using T = typename decltype(map_element<F, A...>())::type;
  return mapped<Tensor<MapResult<F, T>, broadcast_rank<A...>>>(function, &run_any_map<F, T>,
                                                               {*TensorInput<A, T>(inputs)...}, context);
}

/// The same, but of the kind that `x` is: an Eigen matrix for Eigen, unless the result has more axes.
template <class F, class X, class... A>
auto map_like(const char* function, Context& context, const X& x, const A&... inputs) {
  if constexpr (EigenDense<X> && broadcast_rank<X, A...> == 2) {
    using T = typename decltype(map_element<F, X, A...>())::type;
    return mapped<ResultLike<X>>(function, &run_any_map<F, T>, {*TensorInput(x), *TensorInput<A, T>(inputs)...},
                                 context);
  } else {
    return map<F>(function, context, x, inputs...);
  }
}

}  // namespace heed::detail
