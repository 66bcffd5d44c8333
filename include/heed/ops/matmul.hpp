#pragma once

#include <algorithm>

#include "heed/ops/checks.hpp"
#include "heed/problem/arguments.hpp"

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

/// The operands as matrices. A vector on the left is a row and one on the right a column, as in NumPy, except that an
/// Eigen column times an Eigen row is their outer product.
template <class A, class B>
struct Product {
  static_assert(rank_of<A> >= 1 && rank_of<A> <= 4 && rank_of<B> >= 1 && rank_of<B> <= 4 &&
                    readable_for<ScalarOf<B>, ScalarOf<A>>,
                "heed::matmul: expected arrays of 1 to 4 axes, and b of a's type or a narrower one");

  // The result drops the axis of extent 1 that a vector gives it.
  static constexpr bool is_outer = ColumnVector<A> && EigenVector<B> && !ColumnVector<B>;
  static constexpr bool one_row = axes_of<A> == 1 && !is_outer;
  static constexpr bool one_column = axes_of<B> == 1 && !is_outer;
  static constexpr int full_rank = std::max({2, rank_of<A>, rank_of<B>});
  static constexpr int rank = std::max(full_rank - int{one_row} - int{one_column}, int{EigenDense<A> || EigenDense<B>});
  using Result = ResultLike<std::conditional_t<EigenVector<B> && rank == 1, B, A>, ScalarOf<A>, rank>;

  Input<A> left;
  Input<B> right;
  AnyView a = is_outer ? left->transposed() : *left;
  AnyView b = one_column ? right->transposed() : *right;
  Extents<4> extents = product_extents(a, b);

  Product(const A& first, const B& second) : left(first), right(second) { check_floating<A>(); }

  /// The order of the four axes that puts the dropped ones in front, where an erased result has its padding.
  static constexpr Extents<4> dropped_first = one_row && one_column ? Extents<4>(2, 3, 0, 1)
                                              : one_row             ? Extents<4>(2, 0, 1, 3)
                                              : one_column          ? Extents<4>(3, 0, 1, 2)
                                                                    : Extents<4>(0, 1, 2, 3);

  Extents<4> result_extents() const {
    AnyView shape;
    shape.extents = extents;
    return shape.permuted(dropped_first).extents;
  }

  template <class Out>
  void run(Out& out, Context& context) const {
    const AnyView given = output_view<ScalarOf<A>, rank>(out);
    check_output("matmul", {"out", given}, result_extents(), {{"a", a}, {"b", b}});
    AnyView result = given;
    result.extents = extents;
    for (int axis = 0; axis < 4; ++axis) result.strides[static_cast<int>(dropped_first[axis])] = given.strides[axis];
    run_gemm<ComputeOf<A>>(describe_product(a, b, result), context);
  }
};

}  // namespace detail

template <Viewable Out, Dense A, Dense B>
void matmul_into(Out&& out, const A& a, const B& b, const OptionalContext& context = {}) {
  detail::Product<A, B>(a, b).run(out, *context);
}

/// The matrix product over the last two axes. Leading axes broadcast. An element's bits depend only on its row of `a`
/// and its column of `b`.
///
/// `a` is [..., m, n] and `b` [..., n, p], with up to 4 axes. Either may be a vector, and the result then lacks that
/// axis, as in NumPy. A matrix of either library times an Eigen vector is an Eigen vector.
///
/// Use: auto gram = heed::matmul(x, x.transpose());
template <Dense A, Dense B>
[[nodiscard]] auto matmul(const A& a, const B& b, const OptionalContext& context = {}) {
  const detail::Product<A, B> product(a, b);
  auto out = detail::uninitialized<typename detail::Product<A, B>::Result>(product.result_extents());
  product.run(out, *context);
  return out;
}

}  // namespace heed
