// Softmax and its logarithm. Without an axis they work along the last, or down an Eigen column vector.
#pragma once

#include "heed/ops/row_arguments.hpp"
#include "heed/ops/tensor_arguments.hpp"

namespace heed {
namespace detail {

template <class X>
constexpr Axis row_axis() {
  if constexpr (EigenDense<X>) {
    if (X::ColsAtCompileTime == 1) return 0;
  }
  return -1;
}

template <class Out, class X>
void normalise_into(const char* function, Softmax op, Context& context, Out& out, const X& x, Axis axis) {
  check_floating<X>();
  const TensorInput input(x);
  const int along = erased_axis(function, axis, *input);
  const AnyTensor result = tensor_output<ScalarOf<X>, rank_of<X>>(out);
  check_output(function, result, input->extents, {{"x", *input}});
  run_lines<KernelType<ScalarOf<X>>>({function, {result, *input}, along}, op, context);
}

}  // namespace detail

template <Dense Out, Dense X>
void softmax_into(Out&& out, const X& x, Axis axis, const OptionalContext& context = {}) {
  detail::normalise_into("softmax", {}, *context, out, x, axis);
}
template <Dense Out, Dense X>
void softmax_into(Out&& out, const X& x, const OptionalContext& context = {}) {
  softmax_into(out, x, detail::row_axis<X>(), context);
}
/// exp(x) over its sum along an axis, by default the last. -inf gives exactly 0, and a line of nothing else gives
/// zeros.
///
/// Use: auto chances = heed::softmax(x, -1);
template <Dense X>
[[nodiscard]] auto softmax(const X& x, Axis axis, const OptionalContext& context = {}) {
  return detail::result_like(x, [&](auto& out, const auto& in) { softmax_into(out, in, axis, context); });
}
template <Dense X>
[[nodiscard]] auto softmax(const X& x, const OptionalContext& context = {}) {
  return heed::softmax(x, detail::row_axis<X>(), context);
}

template <Dense Out, Dense X>
void log_softmax_into(Out&& out, const X& x, Axis axis, const OptionalContext& context = {}) {
  detail::normalise_into("log_softmax", {.logarithm = true}, *context, out, x, axis);
}
template <Dense Out, Dense X>
void log_softmax_into(Out&& out, const X& x, const OptionalContext& context = {}) {
  log_softmax_into(out, x, detail::row_axis<X>(), context);
}
/// The logarithm of `softmax`. It stays finite where the softmax underflows. A line of nothing but -inf gives -inf.
///
/// Use: auto logs = heed::log_softmax(x);
template <TensorLike X>
[[nodiscard]] auto log_softmax(const X& x, Axis axis, const OptionalContext& context = {}) {
  return detail::result_like(x, [&](auto& out, const auto& in) { log_softmax_into(out, in, axis, context); });
}
template <TensorLike X>
[[nodiscard]] auto log_softmax(const X& x, const OptionalContext& context = {}) {
  return heed::log_softmax(x, Axis(-1), context);
}

}  // namespace heed
