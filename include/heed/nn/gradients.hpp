// What the layers' backward passes share.
#pragma once

#include <algorithm>
#include <map>
#include <string>

#include "heed/nn/parameters.hpp"
#include "heed/nn/tape.hpp"

namespace heed {

/// What a layer's `backward` gives. `X` is what the forward call returns, in the compute type.
template <class X>
struct LayerGradients {
  X x;                                          // of the input; in cross-attention, of the query's
  Parameters<typename X::Scalar> parameters{};  // under the names that `parameters` gives
  detail::TokensLike<X> key{};           // in cross-attention; for a TransformerLayer, the whole gradient of its memory
  detail::TokensLike<X> value{};         // in cross-attention
  Tensor<typename X::Scalar, 4> bias{};  // of a call's own, on request
  Tensor<typename X::Scalar, 1> sinks{};  // on request, or if they are learned
};

namespace detail {

template <class X>
using GradientsFor = LayerGradients<ResultLike<X, ComputeOf<X>>>;

/// Makes a gradient for each of a layer's parameters, under its name, and finds it again by the Tensor that holds the
/// parameter.
template <class S>
class GradientTable {
 public:
  template <class Parts>
  GradientTable(const Parts& parts, Parameters<S>& named) {
    parts.for_each_parameter("", [&]<class Stored>(const std::string& name, const Stored& stored) {
      if constexpr (Stored::has_gradient) {
        Parameter<S>& gradient = named[name];
        gradient.shape = shape_of(stored);
        gradient.values.resize(stored.rows * stored.columns());
        by_owner_[stored.owner] = {gradient.values.data(), {stored.rows, stored.columns()}};
      }
    });
  }

  const View<S, 2>& operator[](const void* owner) const { return by_owner_.at(owner); }

 private:
  std::map<const void*, View<S, 2>> by_owner_;
};

/// `x` with zeros for each token that has no gradient, and without its padding.
template <class S>
Tensor<S, 2> without_masked_tokens(const GemmOperand& x, const GemmOperand& grads, Context& context) {
  const auto rows_in = [&](const GemmOperand& operand) {
    Tensor<S, 2> rows({operand.rows(), operand.columns()});
    copy_tokens({"backward", context}, operand, Towards::rows, rows.view());
    return rows;
  };
  Tensor<S, 2> clean = rows_in(x);
  const Tensor<S, 2> gradient = rows_in(grads);
  for (Index token = 0; token < x.rows(); ++token) {
    const S* row = gradient.data() + token * grads.columns();
    if (std::all_of(row, row + grads.columns(), std::logical_not())) clean[token] = 0;
  }
  return clean;
}

/// Whether a product is faster if B is packed once, ahead of it. `run_gemm` would pack B again for each block of rows.
template <class S>
bool pays_to_prepack(const GemmProblem& problem) {
  const Index columns = problem.c.columns();
  const bool three_blocks = problem.c.rows() > 2 * (2 * gemm_block_rows);
  const bool needs_no_padding = columns % packed_multiple<S> == 0;
  // A transposed A must be packed too. Against one block of columns that is done in cache, unless B is prepacked.
  const bool packs_a_in_cache = problem.a.is_transposed && columns <= gemm_block_columns;
  return three_blocks && needs_no_padding && !packs_a_in_cache && problem.a.columns() > 0;
}

/// `run_gemm`, with B prepacked into scratch if that pays. It takes one product, whose B is plain and not transposed.
template <class S>
void run_tall_gemm(GemmProblem problem, Context& context) {
  if (!pays_to_prepack<S>(problem)) return run_gemm<S>(problem, context);
  constexpr Index strip = strip_width<S>;
  const LayerCall call{problem.function, context};
  const Index depth = problem.a.columns();
  const Index columns = problem.c.columns();
  const Intermediate memory(call, checked_size(call.function, Extents<2>(depth, columns)) * size_of<S>);
  S* const packed = Arena(memory.data()).take<S>(0);
  const auto& converter = converter_for<S>(call.function, context);
  for_each_token_block(call, problem.b, 0, depth, columns, [&](const MatrixRef& block, Index k, Index count) {
    for (Index j = 0; j < columns; j += strip)
      converter.copy(block.from(0, j), rows_of(packed + j * depth + k * strip, strip), count, strip);
  });
  problem.packed_b = packed;
  run_gemm<S>(problem, context);
}

/// dW = G' x, with G the gradient of the result.
template <class S>
void weight_gradient(const GemmOperand& grads, const GemmOperand& x, const View<S, 2>& dw, Context& context) {
  run_tall_gemm<S>({"backward", grads.transposed(), x, {dw}}, context);
  // A masked token has no gradient, and may hold NaN. 0 x NaN would then show in every row of dW.
  if (dw.size() > 0 &&
      !std::all_of(dw.data(), dw.data() + dw.extent(1), [](S value) { return std::isfinite(value); })) {
    const Tensor<S, 2> clean = without_masked_tokens<S>(x, grads, context);
    run_gemm<S>({"backward", grads.transposed(), {clean.view()}, {dw}}, context);
  }
}

/// The sum of G's rows.
template <class S>
void bias_gradient(const GemmOperand& grads, const View<S, 2>& dbias, Context& context) {
  const auto add_tokens = [&](Index /*group*/, SumProblem::Add add) {
    grads.for_each_block({0, grads.rows(), 0, grads.columns()},
                         [&](const MatrixRef& block, const Region& part) { add(block, part.rows); });
  };
  run_sums<S>({"backward", 1, grads.rows(), grads.columns(), rows_of(dbias.data(), 0), add_tokens}, context);
}

/// Where the gradient of an input goes, and whether it is added to what is there.
struct GradientTarget {
  GemmOperand operand;
  bool adds = false;
};

/// dx = G W. The rounding of x before quantised weights counts as no change.
template <class T>
void input_gradient(const Linear<T>& linear, const GemmOperand& grads, const GradientTarget& dx, Context& context) {
  const auto multiply = [&](const AnyView& weight) {
    run_tall_gemm<ComputeType<T>>(
        {.function = "backward", .a = grads, .b = {weight}, .c = dx.operand, .accumulate = dx.adds}, context);
  };
  if constexpr (is_quantised<T>) {
    const Tensor<float, 2> weight = linear.weight();
    multiply(weight.view());
  } else {
    multiply(PrivateAccess::of(linear).stored_weight().strips);
  }
}

/// Quantised weights get no gradient.
template <class T, class S>
void linear_backward(const Linear<T>& linear, const GemmOperand& grads, const GemmOperand& x, const GradientTarget& dx,
                     const GradientTable<S>& gradients, Context& context) {
  const LinearParts<T>& parts = PrivateAccess::of(linear);
  input_gradient(linear, grads, dx, context);
  if constexpr (!is_quantised<T>) weight_gradient(grads, x, gradients[&parts.packed], context);
  if (parts.has_bias) bias_gradient(grads, gradients[&parts.bias], context);
}

inline void check_grad_out(const AnyView& grad_out, const Extents<4>& output) {
  if (grad_out.extents == output) return;
  const int rank = output[1] != 1 || grad_out.rank > 2 ? 3 : 2;
  fail("backward", {"grad_out must be ", std::span(output.end() - rank, output.end()), ", but is ", grad_out.shape()});
}

}  // namespace detail
}  // namespace heed
