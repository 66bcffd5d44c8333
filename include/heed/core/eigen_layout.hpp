// Where the elements of an Eigen expression lie.
//
// Eigen 3.4 gives `reshaped` a wrong outer stride when its source is strided, and gives slices such as
// `m(seqN(0, 3, 2), all)` no address at all. The layout of those, and of any expression around them, is worked out here
// from the matrix that they refer to.
#pragma once

#include <type_traits>

#include "heed/core/view.hpp"

namespace heed::detail {

template <class X>
using NestedOf = std::remove_cvref_t<decltype(std::declval<const X&>().nestedExpression())>;

/// Whether Eigen's own address and strides for an expression can be used.
template <class X>
inline constexpr bool reports_layout = [] {
  if constexpr (requires { typename NestedOf<X>; }) {
    return reports_layout<NestedOf<X>>;
  } else {
    return true;
  }
}();
template <class X, int Rows, int Columns, int Order>
inline constexpr bool reports_layout<Eigen::Reshaped<X, Rows, Columns, Order>> = false;
template <class X, class Rows, class Columns>
inline constexpr bool reports_layout<Eigen::IndexedView<X, Rows, Columns>> = false;

template <class X>
using Layout2d = View<const typename X::Scalar, 2>;

template <class X>
Layout2d<X> eigen_layout(const X& x);

/// `x`, whose first element is at (row, column) of `whole`, and which takes every so many rows and columns of it.
template <class X>
Layout2d<X> part_of(const Layout2d<X>& whole, const X& x, Extents<2> corner, Extents<2> steps = {1, 1}) {
  return {&whole(corner), {x.rows(), x.cols()}, {whole.stride(0) * steps[0], whole.stride(1) * steps[1]}};
}

/// The layout of a non-empty expression, from `whole`, that of the expression inside it.
template <class X>
Layout2d<X> layout_within(const Layout2d<X>& whole, const X& x) {
  if constexpr (requires { x.rowIndices(); }) {  // evenly spaced rows and columns
    const auto step = [](const auto& indices, Index count) { return count > 1 ? Index{indices[1] - indices[0]} : 1; };
    return part_of(whole, x, {x.rowIndices()[0], x.colIndices()[0]},
                   {step(x.rowIndices(), x.rows()), step(x.colIndices(), x.cols())});
  } else if constexpr (requires { x.startRow(); }) {  // a block
    return part_of(whole, x, {x.startRow(), x.startCol()});
  } else if constexpr (requires { x.index(); }) {  // a diagonal
    return {&whole(max(-x.index(), 0), max(x.index(), 0)), {x.rows(), 1}, {whole.stride(0) + whole.stride(1), 0}};
  } else {  // an array seen as a matrix, or the reverse
    return whole;
  }
}

template <class X>
Layout2d<X> layout_within(const Layout2d<X>& whole, const Eigen::Transpose<X>& /*x*/) {
  return whole.permute(1, 0);
}

template <class X, int Rows, int Columns, int Order>
Layout2d<X> layout_within(const Layout2d<X>& whole, const Eigen::Reshaped<X, Rows, Columns, Order>& x) {
  if (Order == Eigen::RowMajor) return whole.reshape(x.rows(), x.cols());
  return whole.permute(1, 0).reshape(x.cols(), x.rows()).permute(1, 0);
}

template <class X>
Layout2d<X> eigen_layout(const X& x) {
  if constexpr (reports_layout<X>) {
    return {x.data(), {x.rows(), x.cols()}, {x.rowStride(), x.colStride()}};
  } else {
    if (x.size() == 0) return {nullptr, {x.rows(), x.cols()}};
    return layout_within(eigen_layout(x.nestedExpression()), x);
  }
}

}  // namespace heed::detail
