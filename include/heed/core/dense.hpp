// Turns every kind of array argument, a Tensor, a View or an Eigen expression, into a View.
#pragma once

#include <type_traits>
#include <utility>

#include "heed/core/buffer.hpp"
#include "heed/core/eigen_layout.hpp"
#include "heed/core/view.hpp"

namespace heed {

/// Whether the operations on a Var only run, or are also recorded for their derivatives.
enum class Mode {
  running,    // in `apply` and `reserve`
  recording,  // in `forward`, `backward` and `value_and_grad`
};

template <class T, int Rank, Mode M>
class Var;

namespace detail {

template <class A>
inline constexpr bool is_var = false;
template <class T, int Rank, Mode M>
inline constexpr bool is_var<Var<T, Rank, M>> = true;

template <class A>
inline constexpr bool is_view = false;
template <class T, int Rank>
inline constexpr bool is_view<View<T, Rank>> = true;

template <class A>
inline constexpr bool is_tensor = false;
template <class T, int Rank>
inline constexpr bool is_tensor<Tensor<T, Rank>> = true;

template <class Derived>
void accept_dense(const Eigen::DenseBase<Derived>&);
template <class Derived>
void accept_matrix(const Eigen::MatrixBase<Derived>&);

template <class A>
concept EigenDense = requires(const std::remove_cvref_t<A>& a) {
  detail::accept_dense(a);
};

/// An Eigen type that always has one row or one column, such as `VectorXf` or `m.row(0)`.
template <class A>
concept EigenVector = EigenDense<A> && std::remove_cvref_t<A>::IsVectorAtCompileTime != 0;

template <class A>
concept ColumnVector = EigenDense<A> && std::remove_cvref_t<A>::ColsAtCompileTime == 1;

/// Of Eigen's two kinds, the one whose `*` is the matrix product. The other is `Eigen::Array`.
template <class A>
concept EigenMatrix = requires(const std::remove_cvref_t<A>& a) {
  detail::accept_matrix(a);
};

template <class A>
concept TensorOrView = is_view<std::remove_cvref_t<A>> || is_tensor<std::remove_cvref_t<A>>;

}  // namespace detail

/// A Var of any type, rank and mode.
template <class A>
concept AnyVar = detail::is_var<std::remove_cvref_t<A>>;

/// A Tensor, a View or a Var: what a module's call is written for. Eigen's types are left out, since their `*` differs.
template <class A>
concept TensorLike = detail::TensorOrView<A> || AnyVar<A>;

/// An array whose elements can be read: a Tensor, a View, or any dense Eigen expression.
template <class A>
concept Dense = detail::TensorOrView<A> || detail::EigenDense<A>;

/// What heed's layers take: a Dense array or a Var.
template <class A>
concept AnyArray = Dense<A> || AnyVar<A>;

/// How many axes `view` gives a Dense type: 2 for any Eigen one.
template <class A>
inline constexpr int rank_of = [] {
  if constexpr (detail::EigenDense<A>) {
    return 2;
  } else {
    return std::remove_cvref_t<A>::rank;
  }
}();

namespace detail {

template <class A>
using ScalarOf = typename std::remove_cvref_t<A>::Scalar;

/// How many axes a function sees in an argument. An Eigen vector has one, and a plain number none.
template <class A>
inline constexpr int axes_of = EigenVector<A> ? 1 : rank_of<std::conditional_t<AnyArray<A>, A, View<int, 0>>>;

/// Its elements lie in memory at fixed strides; a sum or a product has yet to be evaluated.
template <class A>
concept Strided = Dense<A> &&(!EigenDense<A> || (std::remove_cvref_t<A>::Flags & Eigen::DirectAccessBit) != 0);

/// Its elements die with it.
template <class A>
concept Owning = is_tensor<std::remove_cvref_t<A>> ||
    std::is_base_of_v<Eigen::PlainObjectBase<std::remove_cvref_t<A>>, std::remove_cvref_t<A>>;

/// `x` itself where it lies in memory, and else its value. Bind the result to `const auto&`.
template <Dense A>
decltype(auto) evaluated(const A& x) {
  if constexpr (Strided<A>) {
    return (x);
  } else {
    return typename A::PlainObject(x);
  }
}

}  // namespace detail

/// An array whose elements lie in memory, and will outlive the expression that names it.
template <class A>
concept Viewable = detail::Strided<A> &&(std::is_lvalue_reference_v<A> || !detail::Owning<A>);

/// A View of a Tensor, or of an Eigen matrix, array, block or map. A temporary that owns its elements is refused.
///
/// Use: auto same = heed::view(m);
template <Viewable A>
auto view(A&& x) {
  if constexpr (detail::EigenDense<A>) {
    auto&& dense = x.derived();
    using X = std::remove_reference_t<decltype(dense)>;
    constexpr bool writable = !std::is_const_v<X> && (X::Flags & Eigen::LvalueBit) != 0;
    using T = std::conditional_t<writable, typename X::Scalar, const typename X::Scalar>;
    const auto layout = detail::eigen_layout(dense);
    return View<T, 2>(const_cast<T*>(layout.data()), layout.extents(), layout.strides());
  } else if constexpr (detail::is_tensor<std::remove_cvref_t<A>>) {
    return x.view();
  } else {
    return std::remove_cvref_t<A>(x);
  }
}

namespace detail {

/// As `view`, but an Eigen vector gives one axis if that is the `Rank` asked for.
template <int Rank, class A>
auto view_with_axes(A& x) {
  const auto all = view(x);
  if constexpr (Rank < rank_of<A>) {
    using T = std::remove_pointer_t<decltype(all.data())>;
    return View<T, 1>(all.data(), {all.size()}, {all.stride(ColumnVector<A> ? 0 : 1)});
  } else {
    return all;
  }
}

/// The same elements, with axes of extent 1 in front to make up the rank.
template <int NewRank, class T, int Rank>
View<T, NewRank> with_rank(const View<T, Rank>& x) {
  Extents<NewRank> extents;
  Extents<NewRank> strides;
  for (int axis = 0; axis < NewRank; ++axis) {
    const int source = axis - (NewRank - Rank);
    extents[axis] = source < 0 ? 1 : x.extents()[source];
    strides[axis] = source < 0 ? 0 : x.strides()[source];
  }
  return {x.data(), extents, strides};
}

/// Whether a number or an array can be assigned to a `View<T, Rank>`.
template <class A, class T, int Rank>
concept Assignable =
    !std::is_const_v<T> && (Number<A> || (Dense<A> && std::is_same_v<ScalarOf<A>, T> && axes_of<A> <= Rank));

/// Copies the elements, as if `source` had been copied first.
template <class T, int Rank, class A>
void assign_elements(const View<T, Rank>& target, const A& source) {
  static_assert(
      Assignable<A, T, Rank>,
      "heed: assignment needs a writable view, and a number or an array with no more axes and the same element type; "
      "convert, as in heed::Tensor<float, 2>(x)");
  if constexpr (Assignable<A, T, Rank> && Number<A>) {
    const PlainNumber<T> number(source);
    assign_elements(target, View<const T, 0>(&number.value, {}));
  } else if constexpr (Assignable<A, T, Rank>) {
    const auto& values = evaluated(source);
    constexpr int axes = Rank < rank_of<A> ? Rank : rank_of<A>;
    const View<const T, axes> from = view_with_axes<axes>(values);
    if (ColumnVector<A> && axes == 2 && target.extent(-1) != 1) {
      fail("View", {"an Eigen column vector could fill each row of ", target.extents(),
                    " or each column; write v.transpose() for the rows, or heed::view(v) for the columns"});
    }
    const View<const T, Rank> repeated = from.broadcast(target.extents());
    for (int axis = 0; axis < Rank; ++axis) {
      if (target.strides()[axis] == 0 && target.extents()[axis] > 1 && target.size() > 0)
        fail("View", {"cannot assign to a view whose strides ", target.strides(), " put two elements in one place"});
    }
    if (!may_overlap(repeated, target)) return copy_elements(repeated, target);
    Buffer<T> elements(from.size());
    const View<T, axes> copy(elements.data(), from.extents());
    copy_elements(from, copy);
    copy_elements(copy.broadcast(target.extents()), target);
  }
}

}  // namespace detail
}  // namespace heed
