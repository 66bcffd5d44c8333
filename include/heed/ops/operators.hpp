// Operators on tensors and views. They run on the calling thread, and give a Tensor.
#pragma once

#include <utility>

#include "heed/ops/map.hpp"

namespace heed {
namespace detail {

/// A Tensor or a View, and another, an Eigen expression or a number, in either order.
template <class X, class Y>
concept OperatorArguments = DenseOrNumber<X> && DenseOrNumber<Y> &&(TensorOrView<X> || TensorOrView<Y>);

/// F(x, y), in the memory of an operand that is a temporary Tensor of the result's type and extents, if there is one.
template <class F, class X, class Y>
auto operate(const char* function, X&& x, Y&& y) {
  using Types = MapTypes<F, std::remove_cvref_t<X>, std::remove_cvref_t<Y>>;
  using R = typename Types::template Result<Tensor<int, 0>>;
  const OptionalContext context;
  const auto first = Types::input(x);
  const auto second = Types::input(y);
  const MapInputs inputs{first.typed(), second.typed()};
  const RunMap run = &run_any_map<F, typename Types::T>;
  R* spare = nullptr;
  if constexpr (std::is_same_v<X, R> || std::is_same_v<Y, R>) {
    const Extents<max_rank> extents = broadcast_extents(function, inputs);
    if constexpr (std::is_same_v<Y, R>) spare = inputs.begin()[1].extents == extents ? &y : spare;
    if constexpr (std::is_same_v<X, R>) spare = inputs.begin()[0].extents == extents ? &x : spare;
  }
  if (spare == nullptr) return mapped<R>(function, run, inputs, *context);
  checked_map(function, run, spare->view(), inputs, *context);
  return R(std::move(*spare));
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
#define HEED_OPERATOR(op, call)                                \
  template <class X, class Y> requires detail::OperatorArguments<X, Y> \
  [[nodiscard]] auto operator op(X&& x, Y&& y) { return detail::call("operator" #op, std::forward<X>(x), std::forward<Y>(y)); }

HEED_OPERATOR(+, operate<detail::Add>)
HEED_OPERATOR(-, operate<detail::Subtract>)
HEED_OPERATOR(*, operate<detail::Multiply>)
HEED_OPERATOR(/, operate<detail::Divide>)
HEED_OPERATOR(==, operate<detail::Equal>)
HEED_OPERATOR(!=, operate<detail::NotEqual>)
HEED_OPERATOR(<, operate<detail::Less>)
HEED_OPERATOR(<=, operate<detail::LessEqual>)
HEED_OPERATOR(>, operate_reversed<detail::Less>)
HEED_OPERATOR(>=, operate_reversed<detail::LessEqual>)
HEED_OPERATOR(&, operate_on_masks<detail::Minimum>)
HEED_OPERATOR(|, operate_on_masks<detail::Maximum>)

// The left side is anything but a temporary that owns its elements. The right side broadcasts to it, and may overlap it.
#define HEED_COMPOUND_OPERATOR(op, F)                                          \
  template <class X, class Y> requires detail::OperatorArguments<X, Y> && Viewable<X> \
  X operator op(X&& x, const Y& y) { return detail::operate_in_place<detail::F>("operator" #op, x, y), x; }

HEED_COMPOUND_OPERATOR(+=, Add)
HEED_COMPOUND_OPERATOR(-=, Subtract)
HEED_COMPOUND_OPERATOR(*=, Multiply)
HEED_COMPOUND_OPERATOR(/=, Divide)
HEED_COMPOUND_OPERATOR(&=, Minimum)
HEED_COMPOUND_OPERATOR(|=, Maximum)

// To an Eigen matrix `*` is the matrix product, and to a Tensor it is element by element.
template <class X, class Y> requires detail::OperatorArguments<X, Y> && (detail::EigenMatrix<X> || detail::EigenMatrix<Y>)
void operator*(X&&, Y&&) = delete;  // write heed::matmul(a, b) for the product, or heed::multiply(a, b) by elements
template <class X, class Y> requires detail::OperatorArguments<X, Y> && Viewable<X> && (detail::EigenMatrix<X> || detail::EigenMatrix<Y>)
void operator*=(X&&, const Y&) = delete;  // write heed::matmul(a, b) for the product, or heed::multiply_into(a, a, b)
// clang-format on

#undef HEED_OPERATOR
#undef HEED_COMPOUND_OPERATOR

/// Minus each element.
template <detail::TensorOrView X>
[[nodiscard]] auto operator-(X&& x) {
  using R = Tensor<detail::ScalarOf<X>, rank_of<X>>;
  if constexpr (std::is_same_v<X, R>) {
    detail::map_into<detail::Negate>("operator-", *OptionalContext(), x, x);
    return R(std::forward<X>(x));
  } else {
    return detail::map<detail::Negate>("operator-", *OptionalContext(), x);
  }
}

/// The opposite of each bool.
template <detail::TensorOrView X>
[[nodiscard]] auto operator~(X&& x) {
  return detail::operate_on_masks<detail::Equal>("operator~", std::forward<X>(x), false);
}

}  // namespace heed
