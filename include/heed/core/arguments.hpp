// How every public function takes its arrays and gives its result.
//
// An Eigen vector has one axis, as NumPy's vectors do, so to a kernel it is a single row. A result has the kind of the
// function's first array: a Tensor for a Tensor or a View, and for Eigen a matrix, an array or a vector.
#pragma once

#include <initializer_list>
#include <type_traits>

#include "heed/core/overlap.hpp"
#include "heed/core/tensor.hpp"

namespace heed::detail {

/// An array argument, evaluated if it is an Eigen expression. `typed()` is its View, and `*input` its ErasedView.
template <Dense A>
class Input {
  using Typed = View<const ScalarOf<A>, axes_of<A>>;
  using Erased = std::conditional_t<(axes_of<A> > 4), WideView, AnyView>;

 public:
  explicit Input(const A& x) : values_(evaluated(x)), typed_(view_with_axes<axes_of<A>>(values_)), erased_(typed_) {
    if constexpr (axes_of<A> == 0) typed_();  // Fails for a Tensor that was moved from.
  }
  Input(Input&&) = delete;

  const Erased& operator*() const { return erased_; }
  const Erased* operator->() const { return &erased_; }
  const Typed& typed() const { return typed_; }

 private:
  decltype(evaluated(std::declval<const A&>())) values_;  // not used after the constructor, if it is a reference
  Typed typed_;
  Erased erased_;
};

/// The argument itself, but if `Rank` is 2 or more an Eigen vector becomes a matrix of its shape, [n, 1] or [1, n].
template <int Rank, class A>
decltype(auto) with_axes(const A& x) {
  if constexpr (EigenVector<A> && Rank >= 2) {
    return x.block(0, 0, x.rows(), x.cols());
  } else {
    return (x);
  }
}

template <class A, int Rank>
using InputType = std::remove_cvref_t<decltype(with_axes<Rank>(std::declval<const A&>()))>;

/// An argument that is written to, and is to hold a result of type T and of this rank. A result of one axis may go
/// into a row or into a column.
template <class T, int Rank, int Axes = 4, class Out>
ErasedView<Axes> output_view(Out& out) {
  static_assert(!std::is_const_v<std::remove_pointer_t<decltype(view(out).data())>>, "heed: the output is read-only");
  static_assert(std::is_same_v<ScalarOf<Out>, T> && (rank_of<Out> == Rank || (Rank <= 1 && rank_of<Out> <= 2)),
                "heed: the output must have the element type and the rank of the function's result");
  if constexpr (rank_of<Out> == 0) view(out)();  // Fails for a Tensor that was moved from.
  const ErasedView<Axes> erased = view(out);
  return Rank == 1 && erased.extents[Axes - 1] == 1 ? erased.transposed() : erased;
}

/// An output that is to have the type and the rank of an X.
template <class X, class Out>
AnyView output_like(Out& out) {
  return output_view<ScalarOf<X>, axes_of<X>>(out);
}

/// An Eigen or a Tensor type that the library made itself, as the kernels see it.
template <class R>
AnyView result_view(const R& result) {
  return view_with_axes<axes_of<R>>(result);
}

template <int Axes>
struct NamedView {
  const char* name;
  const ErasedView<Axes>& view;
};

using Named = NamedView<4>;

template <int Axes = 4>
void check_disjoint(const char* function, NamedView<Axes> out, std::initializer_list<NamedView<Axes>> inputs) {
  for (const NamedView<Axes>& input : inputs) {
    if (input.view.given() && share_elements(out.view, input.view))
      fail(function, {out.name, " shares elements with ", input.name, "; give it memory of its own"});
  }
}

/// Checks that an output has the expected extents, and that writing it can change no input.
template <int Axes = 4>
void check_output(const char* function, NamedView<Axes> out, const Extents<Axes>& expected,
                  std::initializer_list<NamedView<Axes>> inputs) {
  if (out.view.extents != expected) {
    const Index* first = expected.begin();
    while (expected.end() - first > out.view.rank && *first == 1) ++first;
    fail(function, {out.name, " must be ", std::span(first, expected.end()), ", but is ", out.view.shape()});
  }
  if (repeats_elements(out.view))
    fail(function, {"the strides of ", out.name, " put two of its elements in one place"});
  check_disjoint(function, out, inputs);
}

template <class X>
using ComputeOf = ComputeType<ScalarOf<X>>;

/// The compute type that holds the elements of all these arrays.
template <class... A>
using WidestOf = std::common_type_t<ComputeOf<A>...>;

template <class Like, class T, int Rank>
constexpr auto result_type() {
  if constexpr (EigenDense<Like> && (Rank == 1 || Rank == 2)) {
    constexpr bool is_row = Rank == 1 && EigenVector<Like> && !ColumnVector<Like>;
    constexpr int rows = is_row ? 1 : Eigen::Dynamic;
    constexpr int columns = Rank == 1 && !is_row ? 1 : Eigen::Dynamic;
    constexpr int order = (Rank == 1 ? is_row : Like::IsRowMajor != 0) ? Eigen::RowMajor : Eigen::ColMajor;
    return std::conditional<EigenMatrix<Like>, Eigen::Matrix<T, rows, columns, order>,
                            Eigen::Array<T, rows, columns, order>>();
  } else {
    return std::type_identity<Tensor<T, Rank>>();
  }
}

/// What a function returns for an argument of type `Like`. Eigen has types for one axis and for two, in the argument's
/// storage order. Anything else is a Tensor.
template <class Like, class T = ScalarOf<Like>, int Rank = axes_of<Like>>
using ResultLike = typename decltype(result_type<std::remove_cvref_t<Like>, T, Rank>())::type;

/// The type of an array of keys, values or their gradients beside an `X`, which may be a vector while they are not.
template <class X>
using TokensLike = std::conditional_t<axes_of<X> == 1, ResultLike<X, ScalarOf<X>, 2>, X>;

template <class R>
R zeros_of(const Extents<4>& extents) {
  R zeros = uninitialized<R>(extents);
  std::fill_n(zeros.data(), zeros.size(), ScalarOf<R>(0));
  return zeros;
}

/// Allocates a result like `x`, and has `fill(out, x)` write it. Both are passed as views.
template <class X, class Fill>
auto result_like(const X& x, const Fill& fill) {
  const Input input(x);
  auto out = uninitialized<ResultLike<X>>(input.typed().extents());
  fill(view_with_axes<axes_of<X>>(out), input.typed());
  return out;
}

}  // namespace heed::detail
