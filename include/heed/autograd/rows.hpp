// The norms, dropout, rotation and products on Vars, each with its derivative.
#pragma once

#include <cmath>
#include <functional>

#include "heed/attention/rope.hpp"
#include "heed/autograd/indexing.hpp"
#include "heed/autograd/reductions.hpp"
#include "heed/ops/dropout.hpp"
#include "heed/ops/matmul.hpp"
#include "heed/ops/row_gradients.hpp"

namespace heed {
namespace detail {

/// A map that is linear, and whose transpose is known: `apply(out, x, is_transposed, context)`. It runs in place where
/// it can. A tape keeps `apply`.
template <AnyVar X, class Apply>
X map_linearly(X operand, Apply apply) {
  const X x = std::move(operand);
  Context& context = workspace_of(x).context();
  X y = reuse(x);
  apply(writable(y), values(x), false, context);
  if constexpr (records<X>) {
    record(y, x, [transposed = std::move(apply)](Backprop& back, auto g) {
      auto dx = reuse(g);
      transposed(writable(dx), values(g), true, back.context);
      return dx;
    });
  }
  return y;
}

/// How a function holds an object: a tape needs a copy, and a call that only runs must not allocate one.
template <class T, Mode M>
using Kept = std::conditional_t<M == Mode::recording, T, std::reference_wrapper<const T>>;

/// Replaces an array that an option borrows with a copy for the tape.
inline void own(ArrayArgument& argument, Workspace& workspace) {
  if (!argument.is_borrowed()) return;
  AnyView copy = argument.view();
  WideView to = compact_like(WideView(copy));
  Handle<Block> block = workspace.make(to.size() * element_size(to.type));
  to.data = block->data;
  copy_tensor("options", WideView(copy), to, workspace.context());
  copy.data = to.data;
  for (int axis = 0; axis < 4; ++axis) copy.strides[axis] = to.strides[max_rank - 4 + axis];
  argument = ArrayArgument(copy, std::move(block));
}

inline void own(NumberList& list, Workspace& workspace) { own(PrivateAccess::of(list).array, workspace); }

inline void own(Positions& positions, Workspace& workspace) {
  own(PrivateAccess::of(positions).starts, workspace);
  own(PrivateAccess::of(positions).table, workspace);
}

/// `Rope::operator()` on a Var.
template <class T, int Rank, Mode M>
Var<T, Rank, M> rotate_var(const RopeParts& rope, Var<T, Rank, M> x, Positions positions) {
  if constexpr (M == Mode::recording) own(positions, workspace_of(x));
  return map_linearly(std::move(x), [kept = Kept<RopeParts, M>(rope), at = std::move(positions)](
                                        auto out, auto in, bool back, Context& context) {
    static_cast<const RopeParts&>(kept).rotate_into(out, in, PrivateAccess::of(at), back ? -1 : 1, context);
  });
}

/// A layer norm, or with no `bias` an RMS norm.
template <class S, int Rank, Mode M, class... B>
Var<S, Rank, M> normalise(const char* function, const Norm& norm, Var<S, Rank, M> operand, const Var<S, 1, M>& weight,
                          const B&... bias) {
  const Var<S, Rank, M> x = std::move(operand);
  Context& context = workspace_of(x, weight, bias...).context();
  check_epsilon(function, norm.epsilon);
  const auto row = [&](const char* name, const auto& vector) {
    return feature_row(function, name, Input(values(vector)), x.extent(-1));
  };
  Var<S, Rank, M> y = M == Mode::running && is_sole_owner(x) ? x : fresh_like(x, x.extents());
  const AllocatingCall scope(function, context);
  run_rows<S>({function, {values(y)}, {values(x), row("the weight", weight), row("the bias", bias)...}}, norm, context);
  if constexpr (M == Mode::recording) {
    record_step(y, [norm, x, weight, dbias = Slot<S, 1>(slot_of(bias)...)](Backprop& back, auto g) {
      const auto dx = reuse(g);
      const auto sums = fresh_like(g, Extents<2>(2, x.extent(-1)));
      run_norm_backward<S>({"backward", {values(dx)}, {values(g), values(x), values(weight)}},
                           x.size() / max(x.extent(-1), 1), norm, writable(sums).data(),
                           dbias ? writable(sums)[1].data() : nullptr, back.context);
      back.add(slot_of(x), dx);
      back.add(slot_of(weight), sums[0]);
      back.add(dbias, sums[1]);
    });
  }
  return y;
}

/// y = a b, for Vars of 4 axes whose first two broadcast.
template <class S, Mode M>
void multiply_matrices(const Var<S, 4, M>& y, const Var<S, 4, M>& a, const Var<S, 4, M>& b) {
  run_gemm<S>(describe_product(values(a), values(b), values(y)), workspace_of(a).context());
}

/// Whether a product over the rows of `grads` is rounded, and meets one that is all zeros. That row is masked, so the
/// other operand may hold anything there, which must not coarsen the rounding of its neighbours.
template <class S>
bool rounds_masked_rows(const GemmProblem& product, const AnyView& grads, const Context& context) {
  if (fast_kernels_for<S>(product, context) == nullptr) return false;
  bool found = false;
  for_each_index(Extents<3>(grads.extents[0], grads.extents[1], grads.extents[2]), [&](const Extents<3>& at) {
    if (found) return;
    const MatrixRef row = grads.block(at[0], at[1], at[2]);
    Index column = 0;
    while (column < grads.extents[3] && row.as<const S>()[column * row.column_stride] == 0) ++column;
    found = column == grads.extents[3];
  });
  return found;
}

/// Adds x' g to the gradient of a product's right side. A masked row of x has no gradient and may hold NaN, which 0 x
/// NaN would spread along a row of the result. So if its first column is not finite, it is done again without those
/// rows.
template <class S>
void add_right_gradient(Backprop& back, const Gradient<S, 4>& x, const Gradient<S, 4>& g, const Slot<S, 4>& right) {
  const AnyView left = values(x).transpose(2, 3);
  const Extents<4> n = product_extents(left, values(g));
  // The gradient lies as its operand does.
  Gradient<S, 4> found = n == right.extents && right.covers_block() ? back.fresh_for(right)
                         : right.strides[2] == 1 && right.strides[3] != 1
                             ? fresh_like(g, Extents<4>(n[0], n[1], n[3], n[2])).transpose(2, 3)
                             : fresh_like(g, n);
  bool masks = rounds_masked_rows<S>(describe_product(left, values(g), values(found)), values(g), back.context);
  if (!masks) {
    multiply_matrices(found, x.transpose(2, 3), g);
    masks = found.size() > 0 && !std::isfinite(values(sum(found.slice(3, 0, 1)))());
  }
  if (masks) multiply_matrices(found, where(max(abs(g), -1).unsqueeze(-1) == 0, 0, x).transpose(2, 3), g);
  back.add(right, std::move(found));
}

}  // namespace detail

template <AnyVar X>
[[nodiscard]] X layer_norm(X x, const AnyArray auto& weight, const AnyArray auto& bias, double epsilon) {
  const auto gain = detail::lift(weight, x);
  const auto shift = detail::lift(bias, x);
  return detail::normalise("layer_norm", {true, epsilon}, std::move(x), gain, shift);
}

template <AnyVar X>
[[nodiscard]] X rms_norm(X x, const AnyArray auto& weight, double epsilon) {
  const auto gain = detail::lift(weight, x);
  return detail::normalise("rms_norm", {false, epsilon}, std::move(x), gain);
}

template <AnyVar X>
[[nodiscard]] X dropout(X x, const Dropout& options) {
  if (!detail::DropoutRule::checked("dropout", options).active()) return x;
  return detail::map_linearly(std::move(x), [options](auto out, auto in, bool /*is_transposed*/, Context& context) {
    dropout_into(out, in, options, context);
  });
}

template <class A, class B>
[[nodiscard]] auto matmul(const A& a, const B& b) requires detail::VarPair<A, B> {
  constexpr Mode mode = detail::mode_of<A, B>;
  detail::Workspace& workspace = detail::workspace_of(a, b);
  const auto left = detail::lift<mode>(workspace, a);
  const auto right = detail::lift<mode>(workspace, b);
  using S = detail::ScalarOf<decltype(left)>;
  static_assert(std::is_same_v<S, detail::ScalarOf<decltype(right)>>,
                "heed::matmul: the arrays differ in element type");
  const detail::Product product(detail::values(left), detail::values(right));
  const auto x = detail::var_of<mode>(detail::typed<S>(product.a), detail::block_of(left));
  const auto w = detail::var_of<mode>(detail::typed<S>(product.b), detail::block_of(right));
  const auto y = detail::fresh_like(x, detail::product_extents(product.a, product.b));
  detail::multiply_matrices(y, x, w);
  if constexpr (mode == Mode::recording) {
    detail::record_step(y, [x, w, dx_transposed = detail::slot_of(x.transpose(2, 3))](detail::Backprop& back, auto g) {
      if (dx_transposed)
        detail::add_right_gradient(back, back.read(w).transpose(2, 3), g.transpose(2, 3), dx_transposed);
      if (!detail::slot_of(w)) return;
      // Where one matrix serves the whole batch, the batch counts as one tall matrix.
      const auto stacked = [&](const auto& all) {
        const Extents<4> n = all.extents();
        return w.extent(0) == 1 && w.extent(1) == 1 ? all.reshape(1, 1, n[0] * n[1] * n[2], n[3]) : all;
      };
      detail::add_right_gradient(back, stacked(back.read(x)), stacked(g), detail::slot_of(w));
    });
  }
  constexpr int rank = decltype(product)::rank;
  Extents<rank> extents;
  for (int axis = 0; axis < rank; ++axis) extents[axis] = product.result_extents()[4 - rank + axis];
  return y.reshape(extents);
}

}  // namespace heed
