// Operators on tensors and views. They run on the calling thread.
//
// Their arguments are conversions, to TensorBase or PlainNumber, so that a program's own operator for a Tensor is
// always the better match, even for a temporary.
#pragma once

#include <utility>

#include "heed/ops/map.hpp"

namespace heed {

namespace detail {

/// An Eigen column vector is [n, 1], and so would not broadcast as NumPy's vectors do. The operators refuse it, and
/// this name shows in the error: write `v.transpose()` for a row, or `heed::view(v)` to keep the column.
struct ColumnVectorNeedsTransposeOrView {};

template <class A, class B>
concept ColumnWithTensor = TensorPair<A, B> &&(ColumnVector<A> || ColumnVector<B>);

// clang-format off
template <class A> const A& derived(const TensorBase<A>& x) { return static_cast<const A&>(x); }
template <class A> A&& derived(TensorBase<A>&& x) { return static_cast<A&&>(x); }
// clang-format on

/// F(x, y), in the memory of an operand that is a temporary Tensor of the result's type and extents, if there is one.
template <class F, class X, class Y>
auto operate(const char* function, X&& x, Y&& y) {
  const OptionalContext context;
  using R = decltype(map<F>(function, *context, x, y));
  if constexpr (std::is_same_v<X, R> || std::is_same_v<Y, R>) {
    using T = ScalarOf<std::conditional_t<std::is_same_v<X, R>, X, Y>>;
    const TensorInput<std::remove_cvref_t<X>, T> first(x);
    const TensorInput<std::remove_cvref_t<Y>, T> second(y);
    const Extents<max_rank> extents = broadcast_extents(function, {*first, *second});
    R* spare = nullptr;
    if constexpr (std::is_same_v<Y, R>) spare = second->extents == extents ? &y : spare;
    if constexpr (std::is_same_v<X, R>) spare = first->extents == extents ? &x : spare;
    if (spare != nullptr) {
      checked_map(function, &run_any_map<F, ElementOf<X, Y>>, spare->view(), {*first, *second}, *context);
      return R(std::move(*spare));
    }
  }
  return map<F>(function, *context, x, y);
}

template <class F, class X, class Y>
auto operate_reversed(const char* function, X&& x, Y&& y) {
  return operate<F>(function, std::forward<Y>(y), std::forward<X>(x));
}

/// Minimum and maximum, under the names that they have for masks.
template <class F, class X, class Y>
auto operate_on_masks(const char* function, X&& x, Y&& y) {
  static_assert(std::is_same_v<ElementOf<X, Y>, bool>, "heed: &, | and ~ take arrays of bools");
  return operate<F>(function, std::forward<X>(x), std::forward<Y>(y));
}

template <class F, class X, class Y>
void operate_in_place(const char* function, X& x, const Y& y) {
  static_assert((!std::is_same_v<F, Minimum> && !std::is_same_v<F, Maximum>) || std::is_same_v<ScalarOf<X>, bool>,
                "heed: &= and |= take arrays of bools");
  constexpr bool same_type = std::is_same_v<MapResult<F, ScalarOf<X>>, ScalarOf<X>>;
  static_assert(same_type, "heed: a quotient of integers is a double, so write y = x / n");
  if constexpr (same_type) map_into<F>(function, *OptionalContext(), x, x, y);
}

}  // namespace detail

// clang-format off
#define HEED_OVERLOAD(op, call, Left, x_value, Right, y_value, ...) \
  template <__VA_ARGS__> [[nodiscard]] auto operator op(Left x, Right y) { return call("operator" #op, x_value, y_value); }
#define HEED_KEPT(x) detail::derived(x)
#define HEED_MOVED(x) detail::derived(std::move(x))
#define HEED_OPERATOR(op, call)                                                                                    \
  HEED_OVERLOAD(op, call, const TensorBase<X>&, HEED_KEPT(x), const TensorBase<Y>&, HEED_KEPT(y), class X, class Y) \
  HEED_OVERLOAD(op, call, const TensorBase<X>&, HEED_KEPT(x), TensorBase<Y>&&, HEED_MOVED(y), class X, class Y)     \
  HEED_OVERLOAD(op, call, TensorBase<X>&&, HEED_MOVED(x), const TensorBase<Y>&, HEED_KEPT(y), class X, class Y)     \
  HEED_OVERLOAD(op, call, TensorBase<X>&&, HEED_MOVED(x), TensorBase<Y>&&, HEED_MOVED(y), class X, class Y)         \
  HEED_OVERLOAD(op, call, const TensorBase<X>&, HEED_KEPT(x), NumberFor<X>, y, class X)                             \
  HEED_OVERLOAD(op, call, TensorBase<X>&&, HEED_MOVED(x), NumberFor<X>, y, class X)                                 \
  HEED_OVERLOAD(op, call, NumberFor<Y>, x, const TensorBase<Y>&, HEED_KEPT(y), class Y)                             \
  HEED_OVERLOAD(op, call, NumberFor<Y>, x, TensorBase<Y>&&, HEED_MOVED(y), class Y)                                 \
  HEED_OVERLOAD(op, call, const TensorBase<X>&, HEED_KEPT(x), const Eigen::DenseBase<Y>&, y.derived(), class X, class Y) \
  HEED_OVERLOAD(op, call, TensorBase<X>&&, HEED_MOVED(x), const Eigen::DenseBase<Y>&, y.derived(), class X, class Y) \
  HEED_OVERLOAD(op, call, const Eigen::DenseBase<X>&, x.derived(), const TensorBase<Y>&, HEED_KEPT(y), class X, class Y) \
  HEED_OVERLOAD(op, call, const Eigen::DenseBase<X>&, x.derived(), TensorBase<Y>&&, HEED_MOVED(y), class X, class Y) \
  template <class Y, detail::ColumnWithTensor<Y> X>                                                                 \
  detail::ColumnVectorNeedsTransposeOrView operator op(const X& x, const Y& y) = delete

HEED_OPERATOR(+, detail::operate<detail::Add>);
HEED_OPERATOR(-, detail::operate<detail::Subtract>);
HEED_OPERATOR(*, detail::operate<detail::Multiply>);
HEED_OPERATOR(/, detail::operate<detail::Divide>);
HEED_OPERATOR(==, detail::operate<detail::Equal>);
HEED_OPERATOR(!=, detail::operate<detail::NotEqual>);
HEED_OPERATOR(<, detail::operate<detail::Less>);
HEED_OPERATOR(<=, detail::operate<detail::LessEqual>);
HEED_OPERATOR(>, detail::operate_reversed<detail::Less>);
HEED_OPERATOR(>=, detail::operate_reversed<detail::LessEqual>);
HEED_OPERATOR(&, detail::operate_on_masks<detail::Minimum>);
HEED_OPERATOR(|, detail::operate_on_masks<detail::Maximum>);

// The left side is a named Tensor or any View. The right side broadcasts to it, and may overlap it.
#define HEED_COMPOUND_OPERATOR(op, F)                                                                      \
  template <TensorLike X, class Y> X operator op(X&& x, const TensorBase<Y>& y) requires(Viewable<X>) {   \
    return detail::operate_in_place<F>("operator" #op, x, detail::derived(y)), x;                          \
  }                                                                                                        \
  template <TensorLike X> X operator op(X&& x, NumberFor<std::remove_cvref_t<X>> y) requires(Viewable<X>) { \
    return detail::operate_in_place<F>("operator" #op, x, y), x;                                           \
  }                                                                                                        \
  template <TensorLike X, class Y> X operator op(X&& x, const Eigen::DenseBase<Y>& y) requires(Viewable<X>) { \
    return detail::operate_in_place<F>("operator" #op, x, y.derived()), x;                                 \
  }                                                                                                        \
  template <TensorLike X, detail::ColumnVector Y>                                                          \
  detail::ColumnVectorNeedsTransposeOrView operator op(X&& x, const Y& y) = delete;

HEED_COMPOUND_OPERATOR(+=, detail::Add)
HEED_COMPOUND_OPERATOR(-=, detail::Subtract)
HEED_COMPOUND_OPERATOR(*=, detail::Multiply)
HEED_COMPOUND_OPERATOR(/=, detail::Divide)
HEED_COMPOUND_OPERATOR(&=, detail::Minimum)
HEED_COMPOUND_OPERATOR(|=, detail::Maximum)
// clang-format on

#undef HEED_OVERLOAD
#undef HEED_KEPT
#undef HEED_MOVED
#undef HEED_OPERATOR
#undef HEED_COMPOUND_OPERATOR

namespace detail {

/// Integers are taken from 0, and floats multiplied by -1, which also changes the sign of a zero.
template <class X>
auto negated(X&& x) {
  if constexpr (std::is_integral_v<ScalarOf<X>>) {
    return operate<Subtract>("operator-", 0, std::forward<X>(x));
  } else {
    return operate<Multiply>("operator-", -1, std::forward<X>(x));
  }
}

}  // namespace detail

/// Minus each element.
template <class X>
[[nodiscard]] auto operator-(const TensorBase<X>& x) {
  return detail::negated(detail::derived(x));
}
template <class X>
[[nodiscard]] auto operator-(TensorBase<X>&& x) {
  return detail::negated(detail::derived(std::move(x)));
}

/// The opposite of each bool.
template <class X>
[[nodiscard]] auto operator~(const TensorBase<X>& x) {
  return detail::operate_on_masks<detail::Equal>("operator~", detail::derived(x), false);
}
template <class X>
[[nodiscard]] auto operator~(TensorBase<X>&& x) {
  return detail::operate_on_masks<detail::Equal>("operator~", detail::derived(std::move(x)), false);
}

}  // namespace heed
