// The products that take a gradient back through y = x W' + b.
#pragma once

#include <algorithm>

#include "heed/nn/stored_blocks.hpp"
#include "heed/nn/tokens.hpp"

namespace heed::detail {

/// A masked token has no gradient, and may hold NaN, which a product with 0 would keep. This gives it zeros.
template <class S>
void zero_masked_rows(const View<S, 2>& x, const View<S, 2>& grads) {
  for (Index token = 0; token < x.extent(0); ++token) {
    const S* row = grads.data() + token * grads.extent(1);
    if (std::all_of(row, row + grads.extent(1), std::logical_not())) x[token] = 0;
  }
}

/// A copy of `x` with zeros for each token that has no gradient, and without its padding.
template <class S>
Tensor<S, 2> without_masked_tokens(const GemmOperand& x, const GemmOperand& grads, Context& context) {
  const auto rows_in = [&](const GemmOperand& operand) {
    Tensor<S, 2> rows({operand.rows(), operand.columns()});
    copy_tokens({"backward", context}, operand, Towards::rows, rows.view());
    return rows;
  };
  Tensor<S, 2> clean = rows_in(x);
  Tensor<S, 2> gradient = rows_in(grads);
  zero_masked_rows(clean.view(), gradient.view());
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
  if (!pays_to_prepack<S>(problem) || fast_kernels_for<S>(problem, context) != nullptr)
    return run_gemm<S>(problem, context);
  constexpr Index strip = strip_width<S>;
  const LayerCall call{problem.function, context};
  const Index depth = problem.a.columns();
  const Index columns = problem.c.columns();
  const ScratchFrame memory =
      take_scratch(call.function, context, checked_size(call.function, Extents<2>(depth, columns)) * size_of<S>);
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
  const GemmProblem product{"backward", grads.transposed(), x, {dw}};
  if (!rounds_masked_rows<S>(product, grads.array, context)) {
    run_tall_gemm<S>(product, context);
    // A NaN in a masked token would show in every row of dW.
    if (dw.size() == 0 ||
        std::all_of(dw.data(), dw.data() + dw.extent(1), [](S value) { return std::isfinite(value); }))
      return;
  }
  const Tensor<S, 2> clean = without_masked_tokens<S>(x, grads, context);
  run_gemm<S>({"backward", grads.transposed(), {clean.view()}, {dw}}, context);
}

/// The sum of G's rows.
template <class S>
void bias_gradient(const GemmOperand& grads, const View<S, 2>& dbias, Context& context) {
  const auto add_tokens = [&](Index /*group*/, SumProblem::Add add) {
    grads.for_each_block({0, grads.rows(), 0, grads.columns()},
                         [&](const MatrixRef& block, const Region& part) { add(block, part.rows, nullptr); });
  };
  run_sums<S>({"backward", 1, grads.rows(), grads.columns(), rows_of(dbias.data(), 0), add_tokens, false,
               grads.strides()[1] > 1},
              context);
}

/// dx = G W, or dx += G W. The rounding of x before quantised weights counts as no change.
template <class Stored>
void input_gradient(const Stored& weight, const GemmOperand& grads, const GemmOperand& dx, bool adds,
                    Context& context) {
  const auto multiply = [&](const AnyView& matrix) {
    run_tall_gemm<ComputeType<typename Stored::Value>>(
        {.function = "backward", .a = grads, .b = {matrix}, .c = dx, .accumulate = adds}, context);
  };
  if constexpr (Stored::has_gradient) {
    multiply(weight.strips);
  } else {
    const Tensor<float, 2> widened = matrix_of(weight);
    multiply(widened.view());
  }
}

/// Has `compute(matrix)` assign a parameter's gradient, and adds that to any from another use of the parameter.
template <class S, class Compute>
void assign_gradient(Backprop& back, const Identity* parameter, const Extents<2>& extents, const Compute& compute) {
  back.for_parameter<S>(parameter, extents, [&](const GradientTarget<S, 2>& target) {
    if (!target.adds) return compute(target.view);
    const auto own = fresh<S, 2, Mode::running>(back.workspace, extents);
    compute(writable(own));
    back.store(target, values(own));
  });
}

}  // namespace heed::detail
