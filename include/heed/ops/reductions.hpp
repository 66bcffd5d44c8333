// Reductions along one axis, which is dropped, or of a whole array to a number.
#pragma once

#include <cstdint>
#include <type_traits>

#include "heed/engine/plain_loops.hpp"
#include "heed/ops/checks.hpp"

namespace heed {
namespace detail {

// clang-format off
struct Mean {};
struct Argmax {};
// clang-format on

/// The element type that reducing T with Add, Mean, Maximum, Minimum or Argmax gives. It is NumPy's.
template <class How, class T>
constexpr auto reduced_type() {
  if constexpr (std::is_same_v<How, Argmax>) {
    return std::int64_t();
  } else if constexpr (std::is_integral_v<T> && std::is_same_v<How, Mean>) {
    return 0.0;
  } else if constexpr (std::is_integral_v<T> && std::is_same_v<How, Add>) {
    return std::conditional_t < std::is_signed_v<T> || std::is_same_v<T, bool>, std::int64_t, std::uint64_t > ();
  } else {
    return T();
  }
}

template <class How, class T>
using ReducedType = decltype(reduced_type<How, T>());

template <class How>
void check_not_empty(const char* function, const WideView& x, Index length) {
  if (length == 0 && !std::is_same_v<How, Add> && !std::is_same_v<How, Mean>)
    fail(function, {"there is no element to choose along an empty axis of ", x.shape()});
}

/// Reduces lines of T. A mean is their sum over `count`.
template <class How, class T>
void run_reduction(const TensorProblem& problem, Index count, Context& context) {
  using F = std::conditional_t<std::is_same_v<How, Mean>, Add, How>;
  const Reduce<F> op{std::is_same_v<How, Mean> ? static_cast<double>(count) : 1};
  if constexpr (std::is_same_v<How, Argmax>) {
    run_plain_loops(problem, ArgmaxLines<NumberOf<T>>(), context);
  } else if constexpr (std::is_integral_v<T>) {
    run_plain_loops(problem, IntegerReduction<NumberOf<ReducedType<How, T>>, NumberOf<T>, F>{op}, context);
  } else {
    run_lines<KernelType<T>>(problem, op, context);
  }
}

/// The extents that are left when an axis is dropped.
inline Extents<max_rank> reduced_extents(const WideView& x, int axis) {
  Extents<max_rank> rest = with_extent(x.extents, 0, 1);
  for (int i = axis; i > 0; --i) rest[i] = x.extents[i - 1];
  return rest;
}

template <class How, class Out, class X>
void reduce_into(const char* function, Context& context, Out& out, const X& x, Axis axis) {
  check_element_types<X>();
  const Input input(x);
  const WideView lines = input.typed();
  const int along = erased_axis<X>(function, axis, lines);
  WideView result = output_view<ReducedType<How, ScalarOf<X>>, axes_of<X> - 1, max_rank>(out);
  check_output(function, {"out", result}, reduced_extents(lines, along), {{"x", lines}});
  check_not_empty<How>(function, lines, lines.extents[along]);
  for (int i = 0; i <= along; ++i) {  // The kernels want the dropped axis back, with extent 1.
    result.extents[i] = i < along ? result.extents[i + 1] : 1;
    result.strides[i] = i < along ? result.strides[i + 1] : 0;
  }
  run_reduction<How, ScalarOf<X>>({function, {result, lines}, along}, lines.extents[along], context);
}

/// An Eigen matrix gives a column vector, and an Eigen vector a number.
template <class How, class X>
auto reduce(const char* function, Context& context, const X& x, Axis axis) {
  static_assert(rank_of<X> > 0, "heed: an array of rank 0 has no axis to reduce");
  const auto& values = evaluated(x);
  const WideView lines = Input(values).typed();
  auto out = uninitialized<ResultLike<X, ReducedType<How, ScalarOf<X>>, axes_of<X> - 1>>(
      reduced_extents(lines, erased_axis<X>(function, axis, lines)));
  reduce_into<How>(function, context, out, values, axis);
  if constexpr (EigenVector<X>) {
    return ScalarOf<decltype(out)>(out());
  } else {
    return out;
  }
}

/// The last axis that is longer than 1, or failing that the last.
inline int last_long_axis(const WideView& x) {
  int axis = max_rank - 1;
  while (axis > 0 && x.extents[axis] == 1) --axis;
  return x.extents[axis] == 1 ? max_rank - 1 : axis;
}

/// The last axis whose lines are long enough to be reduced quickly, or failing that the longest.
inline int quickest_axis(const WideView& x) {
  int axis = max_rank - 1;
  for (int i = axis; i >= 0 && x.extents[axis] <= 32; --i) axis = x.extents[i] > x.extents[axis] ? i : axis;
  return axis;
}

/// Reduces each line along one axis, and then those results. For Argmax they are the lines' maxima, and the line
/// that wins is searched again.
template <class How, class X>
auto reduce_all(const char* function, Context& context, const X& array) {
  check_element_types<X>();
  using T = ScalarOf<X>;
  using First = std::conditional_t<std::is_same_v<How, Argmax>, Maximum, How>;
  using Partial = std::conditional_t<std::is_integral_v<T>, ReducedType<First, T>, KernelType<T>>;
  const Input input(array);
  WideView x = input.typed();
  check_not_empty<How>(function, x, x.size());
  if (x.size() == 0) x = View<const T, 1>(nullptr, {0});
  const int axis = std::is_same_v<How, Argmax> || x.size() == 0 ? last_long_axis(x) : quickest_axis(x);
  const Extents<max_rank> lines = with_extent(x.extents, axis, 1);
  const Index count = checked_size(function, lines);
  const ScratchFrame scratch = take_scratch(function, context, count * size_of<Partial>);
  Partial* partials = Arena(scratch.data()).take<Partial>(count);
  run_reduction<First, T>({function, {View<Partial, max_rank>(partials, lines), x}, axis}, 1, context);

  ReducedType<How, T> result{};
  const WideView out = View<decltype(result), 0>(&result, {});
  run_reduction<How, Partial>({function, {out, View<Partial, 1>(partials, {count})}, max_rank - 1}, x.size(), context);
  if constexpr (std::is_same_v<How, Argmax>) {
    const std::int64_t line = result;
    for (int i = axis - 1; i >= 0; --i) {
      x.data += result % x.extents[i] * x.strides[i] * size_of<T>;
      result /= std::exchange(x.extents[i], 1);
    }
    run_reduction<Argmax, T>({function, {out, x}, axis}, 1, context);
    result += line * x.extents[axis];
  }
  return result;
}

}  // namespace detail

/// The sum along an axis, which is dropped, or of all the elements as a number. Integers and bools are summed in 64
/// bits.
///
/// Use: float total = heed::sum(x); auto by_row = heed::sum(x, -1);
[[nodiscard]] auto sum(const Dense auto& x, const OptionalContext& context = {}) {
  return detail::reduce_all<detail::Add>("sum", *context, x);
}
[[nodiscard]] auto sum(const Dense auto& x, Axis axis, const OptionalContext& context = {}) {
  return detail::reduce<detail::Add>("sum", *context, x, axis);
}
void sum_into(Viewable auto&& out, const Dense auto& x, Axis axis, const OptionalContext& context = {}) {
  detail::reduce_into<detail::Add>("sum", *context, out, x, axis);
}

/// The mean along an axis, or of all the elements. Integers and bools give double. The mean of nothing is NaN.
///
/// Use: auto centred = x - heed::mean(x, -1).unsqueeze(-1);
[[nodiscard]] auto mean(const Dense auto& x, const OptionalContext& context = {}) {
  return detail::reduce_all<detail::Mean>("mean", *context, x);
}
[[nodiscard]] auto mean(const Dense auto& x, Axis axis, const OptionalContext& context = {}) {
  return detail::reduce<detail::Mean>("mean", *context, x, axis);
}
void mean_into(Viewable auto&& out, const Dense auto& x, Axis axis, const OptionalContext& context = {}) {
  detail::reduce_into<detail::Mean>("mean", *context, out, x, axis);
}

/// The largest element along an axis, or of all. It is NaN if any element is.
///
/// Errors: an empty axis.
///
/// Use: auto by_column = heed::max(x, 0);
[[nodiscard]] auto max(const Dense auto& x, const OptionalContext& context = {}) {
  return detail::reduce_all<detail::Maximum>("max", *context, x);
}
[[nodiscard]] auto max(const Dense auto& x, Axis axis, const OptionalContext& context = {}) {
  return detail::reduce<detail::Maximum>("max", *context, x, axis);
}
void max_into(Viewable auto&& out, const Dense auto& x, Axis axis, const OptionalContext& context = {}) {
  detail::reduce_into<detail::Maximum>("max", *context, out, x, axis);
}

/// The smallest element along an axis, or of all. It is NaN if any element is.
///
/// Use: float least = heed::min(x);
[[nodiscard]] auto min(const Dense auto& x, const OptionalContext& context = {}) {
  return detail::reduce_all<detail::Minimum>("min", *context, x);
}
[[nodiscard]] auto min(const Dense auto& x, Axis axis, const OptionalContext& context = {}) {
  return detail::reduce<detail::Minimum>("min", *context, x, axis);
}
void min_into(Viewable auto&& out, const Dense auto& x, Axis axis, const OptionalContext& context = {}) {
  detail::reduce_into<detail::Minimum>("min", *context, out, x, axis);
}

/// The index of the first NaN, or else of the first of the largest. Without an axis it counts in row-major order.
///
/// Errors: an empty axis.
///
/// Use: auto classes = heed::argmax(x, -1);
[[nodiscard]] auto argmax(const Dense auto& x, const OptionalContext& context = {}) {
  return detail::reduce_all<detail::Argmax>("argmax", *context, x);
}
[[nodiscard]] auto argmax(const Dense auto& x, Axis axis, const OptionalContext& context = {}) {
  return detail::reduce<detail::Argmax>("argmax", *context, x, axis);
}
void argmax_into(Viewable auto&& out, const Dense auto& x, Axis axis, const OptionalContext& context = {}) {
  detail::reduce_into<detail::Argmax>("argmax", *context, out, x, axis);
}

}  // namespace heed
