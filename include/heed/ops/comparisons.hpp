// The comparison operators as functions that write into an array of bools, and what takes such arrays.
#pragma once

#include <atomic>

#include "heed/ops/map.hpp"

namespace heed {

/// `x == y` into an array of bools. Either may be a number.
///
/// Use: heed::equal_into(mask, x, 0);
void equal_into(Viewable auto&& out, const DenseOrNumber auto& x, const DenseOrNumber auto& y,
                const OptionalContext& context = {}) {
  detail::map_into<detail::Equal>("equal", *context, out, x, y);
}

/// `x != y` into an array of bools. Either may be a number.
///
/// Use: heed::not_equal_into(mask, x, 0);
void not_equal_into(Viewable auto&& out, const DenseOrNumber auto& x, const DenseOrNumber auto& y,
                    const OptionalContext& context = {}) {
  detail::map_into<detail::NotEqual>("not_equal", *context, out, x, y);
}

/// `x < y` into an array of bools. Either may be a number.
///
/// Use: heed::less_into(mask, x, 0);
void less_into(Viewable auto&& out, const DenseOrNumber auto& x, const DenseOrNumber auto& y,
               const OptionalContext& context = {}) {
  detail::map_into<detail::Less>("less", *context, out, x, y);
}

/// `x <= y` into an array of bools. Either may be a number.
///
/// Use: heed::less_equal_into(mask, x, 0);
void less_equal_into(Viewable auto&& out, const DenseOrNumber auto& x, const DenseOrNumber auto& y,
                     const OptionalContext& context = {}) {
  detail::map_into<detail::LessEqual>("less_equal", *context, out, x, y);
}

/// `x > y` into an array of bools. Either may be a number.
///
/// Use: heed::greater_into(mask, x, 0);
void greater_into(Viewable auto&& out, const DenseOrNumber auto& x, const DenseOrNumber auto& y,
                  const OptionalContext& context = {}) {
  detail::map_into<detail::Less>("greater", *context, out, y, x);
}

/// `x >= y` into an array of bools. Either may be a number.
///
/// Use: heed::greater_equal_into(mask, x, 0);
void greater_equal_into(Viewable auto&& out, const DenseOrNumber auto& x, const DenseOrNumber auto& y,
                        const OptionalContext& context = {}) {
  detail::map_into<detail::LessEqual>("greater_equal", *context, out, y, x);
}

/// `x` where the condition holds, and `y` elsewhere. Two numbers give their common type.
///
/// Use: auto y = heed::where(x > 0, x, 0);
template <Dense Condition, DenseOrNumber X, DenseOrNumber Y>
[[nodiscard]] auto where(const Condition& condition, const X& x, const Y& y, const OptionalContext& context = {}) {
  return detail::map_like<detail::Where, detail::FirstArray<X, Y, Condition>>("where", *context, condition, x, y);
}
template <Viewable Out, Dense Condition, DenseOrNumber X, DenseOrNumber Y>
void where_into(Out&& out, const Condition& condition, const X& x, const Y& y, const OptionalContext& context = {}) {
  if constexpr (Dense<X> || Dense<Y>) {
    detail::map_into<detail::Where>("where", *context, out, condition, x, y);
  } else {  // Two numbers take the output's type.
    using T = detail::ScalarOf<Out>;
    detail::map_into<detail::Where>("where", *context, out, condition, PlainNumber<T>(x).value,
                                    PlainNumber<T>(y).value);
  }
}

/// Whether |x - y| <= tolerance x (1 + |y|) everywhere. An infinity is close only to itself, and NaN to nothing.
///
/// Use: const bool same = heed::all_close(x, out, 1e-6);
template <Dense X, Dense Y>
[[nodiscard]] bool all_close(const X& x, const Y& y, double tolerance = 1e-5, const OptionalContext& context = {}) {
  using T = typename detail::MapTypes<detail::Equal, X, Y>::T;
  if (!(tolerance >= 0)) detail::fail("all_close", {"the tolerance must be at least 0, but is ", tolerance});
  const detail::Input first(x);
  const detail::Input second(y);
  detail::TensorProblem problem{"all_close", {first.typed(), second.typed()}};
  problem.arrays[0].extents = detail::broadcast_extents("all_close", {first.typed(), second.typed()});
  std::atomic<bool> close = true;
  detail::LoopNest(problem).run(*context, [&](const detail::RowBlock& block) {
    if (close && !detail::are_close<T>(block, tolerance)) close = false;
  });
  return close;
}

}  // namespace heed
