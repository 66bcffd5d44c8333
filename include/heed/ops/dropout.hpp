#pragma once

#include "heed/ops/map.hpp"

namespace heed {
namespace detail {

template <class T>
void drop_elements(const char* function, const WideView& out, WideView x, const DropoutRule& rule, Context& context) {
  check_output(function, {"out", out}, x.extents, {});
  const Buffer<std::byte> copy = copy_if_overlapped(function, out, x, context);
  run_plain_loops({function, {out, x, numbering_of(out)}}, DropElements<T>{rule}, context, 8);
}

}  // namespace detail

/// `dropout`, written to `out`, which may be `x`.
template <Viewable Out, Dense X>
void dropout_into(Out&& out, const X& x, const Dropout& options, const OptionalContext& context = {}) {
  detail::check_floating<X>();
  using T = detail::ScalarOf<X>;
  detail::drop_elements<T>("dropout", detail::output_view<T, detail::axes_of<X>, detail::max_rank>(out),
                           detail::Input(x).typed(), detail::DropoutRule::checked("dropout", options), *context);
}

/// Zeroes each element with probability `rate`, and scales the rest by 1 / (1 - rate). The mask depends only on the
/// seed and the index in row-major order, so the same call on `grad_out` is the backward pass.
///
/// Errors: a rate outside 0 to 1; no seed.
///
/// Use: auto y = heed::dropout(x, {.rate = 0.1, .seed = 7});
[[nodiscard]] auto dropout(const Dense auto& x, const Dropout& options, const OptionalContext& context = {}) {
  return detail::result_like(x, [&](auto out, auto in) { dropout_into(out, in, options, context); });
}

}  // namespace heed
