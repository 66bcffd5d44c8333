#pragma once

#include "heed/ops/row_arguments.hpp"

namespace heed {
namespace detail {

inline Extents<4> product_extents(const AnyView& a, const AnyView& b) {
  Extents<4> extents(a.extents[0], a.extents[1], a.extents[2], b.extents[3]);
  for (int axis = 0; axis < 2; ++axis) {
    if (a.extents[axis] == 1) extents[axis] = b.extents[axis];
    if (a.extents[3] != b.extents[2] || (b.extents[axis] != 1 && b.extents[axis] != extents[axis])) {
      fail("matmul", {"expected [..., m, n] and [..., n, p] with leading axes that broadcast, but got ", a.shape(),
                      " and ", b.shape()});
    }
  }
  return extents;
}

/// Where one `b` serves all of axis 1, the matrices along it count as one tall one, so that `b` is packed less often.
inline GemmProblem describe_product(const AnyView& a, const AnyView& b, const AnyView& out) {
  const Index stacked = b.extents[1] == 1 ? out.extents[1] : 1;
  const TokenSet rows(stacked, out.extents[2]);
  return {.function = "matmul",
          .a = {a, rows},
          .b = {b, {1, b.extents[2]}},
          .c = {out, rows},
          .batches = {out.extents[0], b.extents[1]}};
}

}  // namespace detail

template <Dense Out, Dense A, Dense B>
void matmul_into(Out&& out, const A& a, const B& b, const OptionalContext& context = {}) {
  detail::check_row_types<A, Out>();
  static_assert(
      rank_of<B> >= 2 && rank_of<B> <= rank_of<A> && detail::readable_for<detail::ScalarOf<B>, detail::ScalarOf<A>>,
      "heed::matmul: b must have from 2 axes up to a's rank, and a's type or a narrower one");
  const detail::Input left(a);
  const detail::Input right(b);
  const detail::AnyView result = detail::output_view(out);
  detail::check_output("matmul", {"out", result}, detail::product_extents(*left, *right),
                       {{"a", *left}, {"b", *right}});
  detail::run_gemm<detail::ComputeOf<A>>(detail::describe_product(*left, *right, result), *context);
}

/// The matrix product over the last two axes. Leading axes of extent 1 broadcast, and `b` may have fewer. An element's
/// bits depend only on its row of `a` and its column of `b`.
///
/// `a` is [..., m, n] and `b` [..., n, p], with up to 4 axes.
///
/// Use: auto gram = heed::matmul(x, x.transpose(0, 1));
template <Dense A, Dense B>
[[nodiscard]] auto matmul(const A& a, const B& b, const OptionalContext& context = {}) {
  const detail::Input left(a);
  const detail::Input right(b);
  auto out = detail::uninitialized<detail::ResultLike<A>>(detail::product_extents(*left, *right));
  matmul_into(out, left.typed(), right.typed(), context);
  return out;
}

}  // namespace heed
