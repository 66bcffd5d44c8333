// Functions that move elements without changing them. An output may not overlap an input.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <utility>

#include "heed/core/foreign_views.hpp"
#include "heed/kernels/rows/ranking.hpp"
#include "heed/kernels/rows/selection.hpp"
#include "heed/ops/tensor_arguments.hpp"

namespace heed {

/// What `top_k` gives. Both have the input's extents, but k along the axis.
template <class T, int Rank>
struct TopK {
  Tensor<T, Rank> values;              // the largest first
  Tensor<std::int64_t, Rank> indices;  // where each stood along the axis
};

/// An array of integers, or a contiguous range of them.
template <class A>
concept IndexArray = Dense<A> || requires(const A& indices) {
  heed::view(indices);
};

namespace detail {

inline Extents<max_rank> concat_extents(const AnyTensor& x, const AnyTensor& y, Axis axis) {
  const int along = erased_axis("concat", axis, x);
  if (with_extent(x.extents, along, 0) != with_extent(y.extents, along, 0))
    fail("concat", {x.shape(), " and ", y.shape(), " may differ only along axis ", axis.number});
  return with_extent(x.extents, along, x.extents[along] + y.extents[along]);
}

inline void concat_tensors(AnyTensor out, const AnyTensor& x, const AnyTensor& y, Axis axis, Context& context) {
  check_output("concat", out, concat_extents(x, y, axis), {{"x", x}, {"y", y}});
  const int along = erased_axis("concat", axis, x);
  // Along contiguous lines, two passes would each skip through the whole output.
  if (out.strides[along] == 1 && x.strides[along] == 1 && y.strides[along] == 1) {
    return LoopNest({"concat", {out, x, y}, along}).run(context, [&](const RowBlock& block) {
      concat_block(block, y.extents[along]);
    });
  }
  out.extents = x.extents;
  copy_tensor("concat", x, out, context);
  if (y.size() == 0) return;
  out.data += x.extents[along] * out.strides[along] * element_size(out.type);
  out.extents = y.extents;
  copy_tensor("concat", y, out, context);
}

template <class X, class Y>
constexpr void check_concat_types() {
  check_element_types<X, Y>();
  static_assert(rank_of<X> == rank_of<Y>, "heed: concat takes arrays of one rank; see unsqueeze");
}

/// The inputs of `take`, each with the result's extents: the axes of the indices stand where the taken one stood.
struct TakeInputs {
  AnyTensor x;
  AnyTensor indices;

  TakeInputs(const AnyTensor& from, const AnyTensor& chosen, int axis) : x(from), indices(chosen) {
    for (int i = 0; i < max_rank; ++i) {
      const int in_indices = i > axis - chosen.rank && i <= axis ? i + max_rank - 1 - axis : -1;
      const int in_x = i > axis ? i : in_indices >= 0 ? -1 : i + chosen.rank - 1;
      x.extents[i] = in_indices >= 0 ? chosen.extents[in_indices] : in_x >= 0 ? from.extents[in_x] : 1;
      x.strides[i] = in_x >= 0 ? from.strides[in_x] : 0;
      indices.strides[i] = in_indices >= 0 ? chosen.strides[in_indices] : 0;
    }
  }
};

/// An Eigen expression is evaluated, and anything else is viewed.
template <class Indices>
auto held_indices(const Indices& indices) {
  if constexpr (Dense<Indices> && !Strided<Indices>) {
    return Tensor(indices);
  } else {
    return heed::view(indices);
  }
}

template <class I, int Rank>
void check_indices(const View<I, Rank>& indices, const AnyTensor& x, int axis) {
  static_assert(std::is_integral_v<I> && !std::is_same_v<const I, const bool>, "heed: indices must be integers");
  for_each_index(indices.extents(), [&](const Extents<Rank>& at) {
    const auto index = +indices(at);
    if (std::cmp_less(index, -x.extents[axis]) || std::cmp_greater_equal(index, x.extents[axis]))
      fail("take", {"index ", index, " is outside axis ", axis - (max_rank - x.rank), " of ", x.shape()});
  });
}

inline Extents<max_rank> top_k_extents(const AnyTensor& x, Index k, Axis axis) {
  const int along = erased_axis("top_k", axis, x);
  if (k < 0 || k > x.extents[along])
    fail("top_k", {"k must be from 0 to the extent of axis ", axis.number, " of ", x.shape(), ", but is ", k});
  return with_extent(x.extents, along, k);
}

}  // namespace detail

template <Dense Out, Dense X, Dense Y>
void concat_into(Out&& out, const X& x, const Y& y, Axis axis, const OptionalContext& context = {}) {
  detail::check_concat_types<X, Y>();
  detail::concat_tensors(detail::tensor_output<detail::ScalarOf<X>, rank_of<X>>(out), *detail::TensorInput(x),
                         *detail::TensorInput(y), axis, *context);
}
/// Joins two arrays along an axis. They must agree in every other.
///
/// Use: auto taller = heed::concat(x, out, 0);
template <Dense X, TensorPair<X> Y>
[[nodiscard]] auto concat(const X& x, const Y& y, Axis axis, const OptionalContext& context = {}) {
  detail::check_concat_types<X, Y>();
  const detail::TensorInput first(x);
  const detail::TensorInput second(y);
  auto out =
      detail::uninitialized<Tensor<detail::ScalarOf<X>, rank_of<X>>>(detail::concat_extents(*first, *second, axis));
  detail::concat_tensors(out.view(), *first, *second, axis, *context);
  return out;
}

template <Dense Out, Dense X, IndexArray Indices = std::initializer_list<Index>>
void take_into(Out&& out, const X& x, const Indices& indices, Axis axis, const OptionalContext& context = {}) {
  detail::check_element_types<X>();
  using T = detail::ScalarOf<X>;
  const auto held = detail::held_indices(indices);
  const auto chosen = heed::view(held);
  const detail::TensorInput input(x);
  const int along = detail::erased_axis("take", axis, *input);
  const detail::TakeInputs inputs(*input, detail::erased(chosen), along);
  const detail::AnyTensor result = detail::tensor_output<T, rank_of<X> - 1 + chosen.rank>(out);
  detail::check_output("take", result, inputs.x.extents, {{"x", *input}, {"the indices", detail::erased(chosen)}});
  detail::check_indices(chosen, *input, along);
  detail::LoopNest({"take", {result, inputs.x, inputs.indices}}).run(*context, [&](const detail::RowBlock& block) {
    detail::take_block<T, typename decltype(chosen)::Scalar>(block, input->extents[along], input->strides[along]);
  });
}
/// The elements at some indices of one axis, which gives way to the axes of the indices. They are an array of integers,
/// a contiguous range or a braced list, and a negative one counts from the end.
///
/// Errors: an index outside the axis.
///
/// Use: auto columns = heed::take(x, {0, -1}, 1);
template <TensorLike X, IndexArray Indices = std::initializer_list<Index>>
[[nodiscard]] auto take(const X& x, const Indices& indices, Axis axis, const OptionalContext& context = {}) {
  const auto held = detail::held_indices(indices);
  const auto chosen = heed::view(held);
  const detail::TensorInput input(x);
  const detail::TakeInputs inputs(*input, detail::erased(chosen), detail::erased_axis("take", axis, *input));
  auto out = detail::uninitialized<Tensor<detail::ScalarOf<X>, rank_of<X> - 1 + chosen.rank>>(inputs.x.extents);
  take_into(out, x, chosen, axis, context);
  return out;
}

template <Dense Values, Dense Indices, Dense X>
void top_k_into(Values&& values, Indices&& indices, const X& x, Index k, Axis axis,
                const OptionalContext& context = {}) {
  detail::check_element_types<X>();
  using T = detail::ScalarOf<X>;
  const detail::TensorInput input(x);
  const Extents<detail::max_rank> extents = detail::top_k_extents(*input, k, axis);
  const detail::TensorProblem problem{
      "top_k",
      {detail::tensor_output<T, rank_of<X>>(values), detail::tensor_output<std::int64_t, rank_of<X>>(indices), *input},
      detail::erased_axis("top_k", axis, *input),
      2};
  detail::check_output("top_k", problem.arrays[0], extents, {{"x", *input}}, "values");
  detail::check_output("top_k", problem.arrays[1], extents, {{"x", *input}, {"values", problem.arrays[0]}}, "indices");
  const Index workspace = k > detail::max_insertion ? 2 * detail::gathered_size(input->extents[problem.axis], k) *
                                                          detail::size_of<detail::Candidate<T>>
                                                    : 0;
  detail::run_plain_loops(problem, detail::TopKLines<detail::NumberOf<T>>{k}, *context, 32, workspace);
}
template <Dense Values, Dense Indices, Dense X>
void top_k_into(Values&& values, Indices&& indices, const X& x, Index k, const OptionalContext& context = {}) {
  top_k_into(values, indices, x, k, Axis(-1), context);
}
/// The k largest along an axis, or along the last: the largest first, NaN above any number, and equals in their order.
///
/// Errors: a k beyond the axis's extent.
///
/// Use: auto [values, indices] = heed::top_k(x, 3);
template <TensorLike X>
[[nodiscard]] auto top_k(const X& x, Index k, Axis axis, const OptionalContext& context = {}) {
  using Result = TopK<detail::ScalarOf<X>, rank_of<X>>;
  const auto extents = detail::top_k_extents(*detail::TensorInput(x), k, axis);
  Result out{detail::uninitialized<decltype(Result::values)>(extents),
             detail::uninitialized<decltype(Result::indices)>(extents)};
  top_k_into(out.values, out.indices, x, k, axis, context);
  return out;
}
template <TensorLike X>
[[nodiscard]] auto top_k(const X& x, PlainNumber<Index> k, const OptionalContext& context = {}) {
  return heed::top_k(x, k.value, Axis(-1), context);
}

}  // namespace heed
