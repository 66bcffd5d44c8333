// Softmax and its logarithm. Without an axis they work along the last.
#pragma once

#include "heed/ops/checks.hpp"

namespace heed {
namespace detail {

template <class Out, class X>
void normalise_into(const char* function, Softmax op, Context& context, Out& out, const X& x, Axis axis) {
  check_floating<X>();
  const Input input(x);
  const WideView lines = input.typed();
  const int along = erased_axis<X>(function, axis, lines);
  const WideView result = output_view<ScalarOf<X>, axes_of<X>, max_rank>(out);
  check_output(function, {"out", result}, lines.extents, {{"x", lines}});
  run_lines<KernelType<ScalarOf<X>>>({function, {result, lines}, along}, op, context);
}

template <class X>
auto normalised(const char* function, Softmax op, Context& context, const X& x, Axis axis) {
  const auto& values = evaluated(x);
  auto out = uninitialized<ResultLike<X>>(view_with_axes<axes_of<X>>(values).extents());
  const AllocatingCall scope(function, context);
  normalise_into(function, op, context, out, values, axis);
  return out;
}

}  // namespace detail

void softmax_into(Viewable auto&& out, const Dense auto& x, Axis axis, const OptionalContext& context = {}) {
  detail::normalise_into("softmax", {}, *context, out, x, axis);
}
void softmax_into(Viewable auto&& out, const Dense auto& x, const OptionalContext& context = {}) {
  softmax_into(out, x, Axis(-1), context);
}
/// exp(x) over its sum along an axis, by default the last. -inf gives exactly 0, and a line of nothing else gives
/// zeros.
///
/// Use: auto chances = heed::softmax(x, -1);
[[nodiscard]] auto softmax(const Dense auto& x, Axis axis, const OptionalContext& context = {}) {
  return detail::normalised("softmax", {}, *context, x, axis);
}
[[nodiscard]] auto softmax(const Dense auto& x, const OptionalContext& context = {}) {
  return heed::softmax(x, Axis(-1), context);
}

void log_softmax_into(Viewable auto&& out, const Dense auto& x, Axis axis, const OptionalContext& context = {}) {
  detail::normalise_into("log_softmax", {.logarithm = true}, *context, out, x, axis);
}
void log_softmax_into(Viewable auto&& out, const Dense auto& x, const OptionalContext& context = {}) {
  log_softmax_into(out, x, Axis(-1), context);
}
/// The logarithm of `softmax`. It stays finite where the softmax underflows. A line of nothing but -inf gives -inf.
///
/// Use: auto logs = heed::log_softmax(x);
[[nodiscard]] auto log_softmax(const Dense auto& x, Axis axis, const OptionalContext& context = {}) {
  return detail::normalised("log_softmax", {.logarithm = true}, *context, x, axis);
}
[[nodiscard]] auto log_softmax(const Dense auto& x, const OptionalContext& context = {}) {
  return heed::log_softmax(x, Axis(-1), context);
}

}  // namespace heed
