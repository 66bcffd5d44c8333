// Activations and the residual sum. Each `_into` form may write over its input.
#pragma once

#include <optional>

#include "heed/ops/row_arguments.hpp"

namespace heed {
namespace detail {

/// An input of an element-wise operation. If the output overlaps it in any way but element for element, it is copied.
template <class X>
struct MapInput {
  Input<X> given;
  AnyView elements;
  std::optional<Tensor<ScalarOf<X>, rank_of<X>>> copy;

  MapInput(const char* function, const char* name, const X& x, const AnyView& out) : given(x), elements(*given) {
    if (elements.extents != out.extents)
      fail(function, {name, " is ", elements.shape(), ", but the result is ", out.shape()});
    if ((elements.data != out.data || elements.strides != out.strides) && share_elements(out, elements))
      elements = copy.emplace(given.typed()).view();
  }
};

/// out = F(x), or F(x, y)
template <class F, class Out, class X, class... Y>
void map_into(const char* function, Context& context, Out& out, const X& x, const Y&... y) {
  check_row_types<X, Out>();
  (check_row_types<Y, Out>(), ...);
  const AnyView result = output_view(out);
  check_output(function, {"out", result}, result.extents, {});
  run_rows<ComputeOf<X>>({function,
                          {result},
                          {MapInput<X>(function, "the first input", x, result).elements,
                           MapInput<Y>(function, "the second input", y, result).elements...}},
                         Map<F>(), context);
}

}  // namespace detail

/// GELU by the error function, as in BERT.
template <Dense Out, Dense X>
void gelu_into(Out&& out, const X& x, const OptionalContext& context = {}) {
  detail::map_into<detail::Gelu>("gelu", *context, out, x);
}

/// GELU by tanh, as in GPT-2.
template <Dense Out, Dense X>
void gelu_tanh_into(Out&& out, const X& x, const OptionalContext& context = {}) {
  detail::map_into<detail::GeluTanh>("gelu_tanh", *context, out, x);
}

/// x / (1 + e^-x), as in Llama.
template <Dense Out, Dense X>
void silu_into(Out&& out, const X& x, const OptionalContext& context = {}) {
  detail::map_into<detail::Silu>("silu", *context, out, x);
}

/// The sum of two arrays of one shape: a residual connection.
template <Dense Out, Dense X, Dense Y>
void add_into(Out&& out, const X& x, const Y& y, const OptionalContext& context = {}) {
  detail::map_into<detail::Add>("add", *context, out, x, y);
}

/// The element-wise product of two arrays of one shape: a gate.
template <Dense Out, Dense X, Dense Y>
void multiply_into(Out&& out, const X& x, const Y& y, const OptionalContext& context = {}) {
  detail::map_into<detail::Multiply>("multiply", *context, out, x, y);
}

template <Dense X>
[[nodiscard]] auto gelu(const X& x, const OptionalContext& context = {}) {
  return detail::result_like(x, [&](auto& out, const auto& in) { gelu_into(out, in, context); });
}

template <Dense X>
[[nodiscard]] auto gelu_tanh(const X& x, const OptionalContext& context = {}) {
  return detail::result_like(x, [&](auto& out, const auto& in) { gelu_tanh_into(out, in, context); });
}

template <Dense X>
[[nodiscard]] auto silu(const X& x, const OptionalContext& context = {}) {
  return detail::result_like(x, [&](auto& out, const auto& in) { silu_into(out, in, context); });
}

template <Dense X, Dense Y>
[[nodiscard]] auto add(const X& x, const Y& y, const OptionalContext& context = {}) {
  return detail::result_like(x, [&](auto& out, const auto& in) { add_into(out, in, y, context); });
}

template <Dense X, Dense Y>
[[nodiscard]] auto multiply(const X& x, const Y& y, const OptionalContext& context = {}) {
  return detail::result_like(x, [&](auto& out, const auto& in) { multiply_into(out, in, y, context); });
}

}  // namespace heed
