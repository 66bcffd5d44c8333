// Functions that move elements without changing them. An output may not overlap an input.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <utility>

#include "heed/ops/map.hpp"

namespace heed {

/// What `top_k` gives. Both have the input's kind and extents, but k along the axis.
template <class T, int Rank, class Values = Tensor<T, Rank>>
struct TopK {
  Values values;                                     // the largest first
  detail::ResultLike<Values, std::int64_t> indices;  // where each stood along the axis
};

/// An array of integers, or a contiguous range of them.
template <class A>
concept IndexArray = Dense<A> || requires(const A& indices) {
  heed::view(indices);
};

namespace detail {

inline void concat_tensors(WideView out, const WideView& x, const WideView& y, int along, Context& context) {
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

/// The inputs of `concat`. Two vectors are joined end to end, unless the result is to have two axes.
template <class X, class Y, int Rank = std::max(axes_of<X>, axes_of<Y>)>
struct ConcatInputs {
  static_assert((rank_of<X> == Rank || axes_of<X> == Rank) && (rank_of<Y> == Rank || axes_of<Y> == Rank),
                "heed: concat takes arrays of one rank; see unsqueeze");

  Input<InputType<X, Rank>> first;
  Input<InputType<Y, Rank>> second;
  WideView x = first.typed();
  WideView y = second.typed();
  int along;

  ConcatInputs(const X& left, const Y& right, Axis axis)
      : first(with_axes<Rank>(left)),
        second(with_axes<Rank>(right)),
        along(erased_axis<InputType<X, Rank>>("concat", axis, x)) {
    check_element_types<X, Y>();
    if (with_extent(x.extents, along, 0) != with_extent(y.extents, along, 0))
      fail("concat", {x.shape(), " and ", y.shape(), " may differ only along axis ", axis.number});
  }

  Extents<max_rank> extents() const { return with_extent(x.extents, along, x.extents[along] + y.extents[along]); }

  template <class Out>
  void run(Out& out, Context& context) const {
    const WideView result = output_view<ScalarOf<X>, Rank, max_rank>(out);
    check_output("concat", {"out", result}, extents(), {{"x", x}, {"y", y}});
    concat_tensors(result, x, y, along, context);
  }
};

/// How indices choose along an axis: whole slices, as in `take`, or an element of each line, as in `take_along_axis`.
enum class Taking : std::uint8_t { slices, along_axis };

/// The checked inputs of `take` or `take_along_axis`. `x` and `indices` have the result's extents. For slices, the axes
/// of the indices stand where the taken one stood.
template <class X, class Indices, Taking How = Taking::slices>
struct TakeInputs {
  const char* function;
  Input<X> given_x;
  IndexInput<Indices> given_indices;
  WideView from = given_x.typed();
  WideView chosen = given_indices.typed();
  WideView x = from;
  WideView indices = chosen;
  int axis;

  using Chosen = std::remove_cvref_t<decltype(given_indices.typed())>;
  using Result = ResultLike<X, ScalarOf<X>, How == Taking::slices ? axes_of<X> - 1 + Chosen::rank : axes_of<X>>;

  TakeInputs(const char* name, const X& array, const Indices& which, Axis taken, Context& context)
      : function(name), given_x(array), given_indices(index_input(which)), axis(erased_axis<X>(name, taken, from)) {
    check_element_types<X>();
    static_assert(std::is_integral_v<ScalarOf<Chosen>> && !std::is_same_v<ScalarOf<Chosen>, bool>,
                  "heed: indices must be integers");
    static_assert(How == Taking::slices || Chosen::rank == axes_of<X>,
                  "heed::take_along_axis: the indices must have as many axes as x");
    check_indices(context);
    for (int i = 0; How == Taking::slices && i < max_rank; ++i) {
      const int in_indices = i > axis - chosen.rank && i <= axis ? i + max_rank - 1 - axis : -1;
      const int in_x = i > axis ? i : in_indices >= 0 ? -1 : i + chosen.rank - 1;
      x.extents[i] = in_indices >= 0 ? chosen.extents[in_indices] : in_x >= 0 ? from.extents[in_x] : 1;
      x.strides[i] = in_x >= 0 ? from.strides[in_x] : 0;
      indices.strides[i] = in_indices >= 0 ? chosen.strides[in_indices] : 0;
    }
    for (int i = 0; How == Taking::along_axis && i < max_rank; ++i) {
      if (i == axis || from.extents[i] == 1) x.extents[i] = chosen.extents[i], x.strides[i] = 0;
      if (chosen.extents[i] != 1 && chosen.extents[i] != x.extents[i])
        fail(function, {from.shape(), " and the indices, ", chosen.shape(), ", do not broadcast along the other axes"});
    }
  }

  void check_indices(Context& context) const {
    std::atomic<bool> fits = chosen.size() >= least_bulk_copy;
    if (fits) run_plain_loops({function, {chosen}}, CheckIndices<ScalarOf<Chosen>>{from.extents[axis], &fits}, context);
    if (fits) return;
    for_each_index(given_indices.typed().extents(), [&](const auto& at) {
      const auto index = +given_indices.typed()(at);
      if (std::cmp_less(index, -from.extents[axis]) || std::cmp_greater_equal(index, from.extents[axis]))
        fail(function, {"index ", index, " is outside axis ", axis - (max_rank - from.rank), " of ", from.shape()});
    });
  }

  void run(auto& out, Context& context) const {
    const WideView result = output_view<ScalarOf<X>, axes_of<Result>, max_rank>(out);
    check_output(function, {"out", result}, x.extents, {{"x", from}, {"the indices", chosen}});
    LoopNest({function, {result, x, indices}}).run(context, [&](const RowBlock& block) {
      take_block<ScalarOf<X>, ScalarOf<Chosen>>(block, from.extents[axis], from.strides[axis]);
    });
  }

  Result taken(Context& context) const {
    auto out = uninitialized<Result>(x.extents);
    run(out, context);
    return out;
  }

  /// Adds `values` to the elements of x that `run` would take.
  void scatter_add(const WideView& values, Context& context) const {
    if (values.extents != x.extents) {
      fail(function, {"the values must be ", std::span(x.extents.end() - values.rank, x.extents.end()), ", but are ",
                      values.shape()});
    }
    using T = ScalarOf<X>;
    const auto add = [&] {
      if constexpr (std::is_integral_v<T>) return IntegerMap<Add, T>();
      if constexpr (!std::is_integral_v<T>) return staged_map<KernelType<T>, Add>(function, context);
    }();
    // An index may repeat, so tasks share out only an axis along which x's elements differ. Of those, the best
    // is a long one, and then the one whose elements lie furthest apart.
    int shared = max_rank - 1;
    const auto reach = [&](int i) {
      return x.strides[i] == 0 || x.extents[i] < 2 ? 0 : x.extents[i] >= 16 ? std::abs(x.strides[i]) + 1 : 1;
    };
    for (int i = 0; i < max_rank; ++i) shared = reach(i) > reach(shared) ? i : shared;
    const int workers = reach(shared) == 0 ? 1 : workers_for(context, 4 * static_cast<double>(values.size()));
    const Index extent = values.extents[shared];
    const Index step = max(round_up(ceil_div(extent, workers), std::abs(x.strides[shared]) == 1 ? 64 : 1), 1);
    parallel_for(function, context, ceil_div(extent, step), workers, [&](Index task, Index /*worker*/) {
      TensorProblem part{function, {values, x, indices}};
      for (WideView& array : std::span(part.arrays).first(3)) {
        array.data += task * step * array.strides[shared] * element_size(array.type);
        array.extents[shared] = min(step, extent - task * step);
      }
      add_in_order(part, [&](const RowBlock& block) {
        scatter_add_block<T, ScalarOf<Chosen>>(block, from.extents[axis], from.strides[axis], add);
      });
    });
  }

  /// A LoopNest follows the order of memory. So where repeats may lie along several axes, all but the last are walked
  /// here, and the order of a sum does not depend on strides.
  static void add_in_order(const TensorProblem& problem, FunctionRef<void(const RowBlock&)> kernel) {
    const WideView& sums = problem.arrays[1];
    int first = 0;
    int count = 0;
    for (int i = max_rank - 1; i >= 0; --i) {
      if (sums.strides[i] == 0 && sums.extents[i] > 1) first = i, ++count;
    }
    if (count < 2) return LoopNest(problem).run_here(kernel);
    for (Index at = 0; at < sums.extents[first]; ++at) {
      TensorProblem part = problem;
      for (WideView& array : std::span(part.arrays).first(3)) {
        array.data += at * array.strides[first] * element_size(array.type);
        array.extents[first] = 1;
      }
      add_in_order(part, kernel);
    }
  }
};

template <class T, int Rank>
Index count_nonzero(const View<const T, Rank>& x) {
  Index count = 0;
  LoopNest({"nonzero", {x}}).run_here([&](const RowBlock& block) {
    const MatrixRef rows = block.arrays[0];
    Index own = 0;
    for (Index r = 0; r < block.rows; ++r) {
      HEED_INDEPENDENT
      for (Index j = 0; j < block.columns; ++j) own += rows.row<T>(r)[j * rows.column_stride] != T(0);
    }
    count += own;
  });
  return count;
}

/// Writes where the `count` elements that are not 0 stand, in row-major order, to an array for each axis.
template <class T, int Rank>
void find_nonzero(const View<const T, Rank>& x, Index count, const std::array<std::int64_t*, to_size(Rank)>& places) {
  if constexpr (Rank > 0) {
    Index found = 0;
    for_each_index(without_axis(x.extents(), Rank - 1), [&](const Extents<Rank - 1>& at) {
      if (found == count) return;
      const T* line = x.data();
      for (int axis = 0; axis < Rank - 1; ++axis) line += at[axis] * x.strides()[axis];
      const Index before = found;
      Index next = found;  // Each element is written, and only one that is not 0 is kept, which takes no branch.
      for (Index j = 0, length = x.extent(-1), stride = x.stride(-1); j < length && next < count; ++j) {
        places[Rank - 1][next] = j;
        next += line[j * stride] != T(0);
      }
      found = next;
      for (int axis = 0; axis < Rank - 1; ++axis)
        std::fill(places[to_size(axis)] + before, places[to_size(axis)] + found, at[axis]);
    });
  }
}

inline Extents<max_rank> top_k_extents(const WideView& x, Index k, int along) {
  if (k < 0 || k > x.extents[along])
    fail("top_k",
         {"k must be from 0 to the extent of axis ", along - (max_rank - x.rank), " of ", x.shape(), ", but is ", k});
  return with_extent(x.extents, along, k);
}

}  // namespace detail

template <Viewable Out, Dense X, Dense Y>
void concat_into(Out&& out, const X& x, const Y& y, Axis axis, const OptionalContext& context = {}) {
  constexpr int rank = std::max({detail::axes_of<Out>, detail::axes_of<X>, detail::axes_of<Y>});
  detail::ConcatInputs<X, Y, rank>(x, y, axis).run(out, *context);
}
/// Joins two arrays along an axis. They must agree in every other. Beside a matrix, an Eigen vector is a row or a
/// column.
///
/// Use: auto taller = heed::concat(x, out, 0);
template <Dense X, Dense Y>
[[nodiscard]] auto concat(const X& x, const Y& y, Axis axis, const OptionalContext& context = {}) {
  const detail::ConcatInputs<X, Y> inputs(x, y, axis);
  using Result = detail::ResultLike<X, detail::ScalarOf<X>, std::max(detail::axes_of<X>, detail::axes_of<Y>)>;
  auto out = detail::uninitialized<Result>(inputs.extents());
  inputs.run(out, *context);
  return out;
}

template <Viewable Out, Dense X, IndexArray Indices = std::initializer_list<Index>>
void take_into(Out&& out, const X& x, const Indices& indices, Axis axis, const OptionalContext& context = {}) {
  detail::TakeInputs("take", x, indices, axis, *context).run(out, *context);
}
/// The slices at some indices of one axis, as in NumPy: the indices' axes replace that axis. The indices are an array
/// of integers, a contiguous range or a braced list, and a negative one counts from the end.
///
/// Errors: an index outside the axis.
///
/// Use: auto columns = heed::take(x, {0, -1}, 1);
template <Dense X, IndexArray Indices = std::initializer_list<Index>>
[[nodiscard]] auto take(const X& x, const Indices& indices, Axis axis, const OptionalContext& context = {}) {
  return detail::TakeInputs("take", x, indices, axis, *context).taken(*context);
}

template <Viewable Out, Dense X, Dense Indices>
void take_along_axis_into(Out&& out, const X& x, const Indices& indices, Axis axis,
                          const OptionalContext& context = {}) {
  detail::TakeInputs<X, Indices, detail::Taking::along_axis>("take_along_axis", x, indices, axis, *context)
      .run(out, *context);
}
/// From each line along an axis, the elements at that line's own indices, as in NumPy. The indices have as many axes as
/// `x`, and the two broadcast along the others.
///
/// Errors: an index outside the axis.
///
/// Use: auto largest = heed::take_along_axis(x, heed::top_k(x, 2).indices, -1);
template <Dense X, Dense Indices>
[[nodiscard]] auto take_along_axis(const X& x, const Indices& indices, Axis axis, const OptionalContext& context = {}) {
  return detail::TakeInputs<X, Indices, detail::Taking::along_axis>("take_along_axis", x, indices, axis, *context)
      .taken(*context);
}

/// A copy of `x` with `values` added to the slices that `take(x, indices, axis)` gives, so `values` has that shape. An
/// index that repeats gets the sum.
///
/// Errors: an index outside the axis; values of other extents.
///
/// Use: auto y = heed::index_add(x, {0, 0}, x.slice(0, 0, 2), 0);
template <Dense X, Dense Values, IndexArray Indices = std::initializer_list<Index>>
[[nodiscard]] auto index_add(const X& x, const Indices& indices, const Values& values, Axis axis,
                             const OptionalContext& context = {}) {
  detail::check_element_types<X, Values>();
  auto out = detail::result_like(x, [&](auto to, auto from) { detail::copy_tensor("index_add", from, to, *context); });
  detail::TakeInputs("index_add", out, indices, axis, *context).scatter_add(detail::Input(values).typed(), *context);
  return out;
}

/// The indices of the elements that are not 0, in row-major order, as in NumPy: one vector for each axis.
///
/// Use: auto [rows, columns] = heed::nonzero(x > 0);
template <Dense X>
[[nodiscard]] auto nonzero(const X& x) {
  using Indices = detail::ResultLike<X, std::int64_t, 1>;
  const detail::Input input(x);
  const Index count = detail::count_nonzero(input.typed());
  std::array<Indices, detail::to_size(detail::axes_of<X>)> all;
  std::array<std::int64_t*, detail::to_size(detail::axes_of<X>)> places{};
  for (std::size_t i = 0; i < all.size(); ++i)
    places[i] = (all[i] = detail::uninitialized<Indices>(Extents<1>(count))).data();
  detail::find_nonzero(input.typed(), count, places);
  return all;
}

template <Viewable Values, Viewable Indices, Dense X>
void top_k_into(Values&& values, Indices&& indices, const X& x, Index k, Axis axis,
                const OptionalContext& context = {}) {
  detail::check_element_types<X>();
  using T = detail::ScalarOf<X>;
  const detail::Input input(x);
  const detail::WideView lines = input.typed();
  const int along = detail::erased_axis<X>("top_k", axis, lines);
  const Extents<detail::max_rank> extents = detail::top_k_extents(lines, k, along);
  const auto largest = detail::output_view<T, detail::axes_of<X>, detail::max_rank>(values);
  const auto places = detail::output_view<std::int64_t, detail::axes_of<X>, detail::max_rank>(indices);
  detail::check_output("top_k", {"values", largest}, extents, {{"x", lines}});
  detail::check_output("top_k", {"indices", places}, extents, {{"x", lines}, {"values", largest}});
  const detail::TensorProblem problem{"top_k", {largest, places, lines}, along, 2};
  const Index length = lines.extents[along];
  detail::TopKLines<detail::NumberOf<T>> kernel{
      k, lines.strides[along] != 1 && length > 4 ? detail::lines_to_stage(length * detail::size_of<T>) : 0};
  const auto workspace = [&] { return kernel.candidate_bytes(length) + kernel.staged * length * detail::size_of<T>; };
  if (kernel.staged > 0 && !detail::can_spare("top_k", *context, workspace(), (*context).threads())) kernel.staged = 0;
  detail::run_plain_loops(problem, kernel, *context, 32, workspace());
}
void top_k_into(Viewable auto&& values, Viewable auto&& indices, const Dense auto& x, Index k,
                const OptionalContext& context = {}) {
  top_k_into(values, indices, x, k, Axis(-1), context);
}
/// The k largest along an axis, or along the last: the largest first, NaN above any number, and equals in their order.
///
/// Errors: a k beyond the axis's extent.
///
/// Use: auto [values, indices] = heed::top_k(x, 3);
template <Dense X>
[[nodiscard]] auto top_k(const X& x, Index k, Axis axis, const OptionalContext& context = {}) {
  using Result = TopK<detail::ScalarOf<X>, detail::axes_of<X>, detail::ResultLike<X>>;
  const auto& values = detail::evaluated(x);
  const detail::WideView lines = detail::Input(values).typed();
  const auto extents = detail::top_k_extents(lines, k, detail::erased_axis<X>("top_k", axis, lines));
  Result out{detail::uninitialized<decltype(Result::values)>(extents),
             detail::uninitialized<decltype(Result::indices)>(extents)};
  const detail::AllocatingCall scope("top_k", *context);
  top_k_into(out.values, out.indices, values, k, axis, context);
  return out;
}
[[nodiscard]] auto top_k(const Dense auto& x, Index k, const OptionalContext& context = {}) {
  return heed::top_k(x, k, Axis(-1), context);
}

}  // namespace heed
