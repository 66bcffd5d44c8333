// The kernels of one back end that multiply in 16-bit integers. A call reaches them only through its Precision, so a
// file that does not ask for them compiles none.
#pragma once

#include "heed/core/context.hpp"
#include "heed/problem/gemm_problem.hpp"

namespace heed::detail {

template <class T>
struct PrefillKernel;
struct BackwardKernel;

/// Whether rounding both operands of a product pays, for a kernel that needs so many rows to repay the rounding of B.
/// Each element of A must meet enough columns too, and each sum have enough terms.
inline bool suits_int16(const GemmProblem& problem, Index least_rows) {
  const Index depth = problem.a.columns();
  Index columns = 0;
  for (const GemmProblem* product = &problem; product != nullptr; product = product->next)
    columns += product->c.columns();
  return depth >= 64 && columns >= 48 && problem.c.rows() >= (min(depth, columns) < 128 ? 2 : 1) * least_rows;
}

struct FastKernels {
  const PrefillKernel<float>& prefill;
  const BackwardKernel& backward;
  void (*multiply)(const GemmProblem&, Context&);  // It rounds B itself, and so takes no `packed_b`.
  void (*reserve)(const char* function, Index rows, const Extents<2>& b, Context&);
  Index least_rows;  // of a product, from which rounding B pays

  /// Runs products whose B may be prepacked as floats of this type.
  void run(const GemmProblem& problem, Element packed_type, Context& context) const {
    GemmProblem first = unpacked(problem, packed_type);
    run_chain(first, first, packed_type, context);
  }

 private:
  /// The strips of a prepacked B are those of a transposed matrix, [batch, strip, column, depth].
  static GemmProblem unpacked(GemmProblem problem, Element packed_type) {
    if (problem.packed_b == nullptr) return problem;
    constexpr Index strip = strip_width<float>;
    const Index depth = problem.a.columns();
    const Index strips = round_up(problem.c.columns(), packed_multiple<float>) / strip;
    AnyView array = View<const float, 4>(static_cast<const float*>(std::exchange(problem.packed_b, nullptr)),
                                         {problem.batches[0], strips, strip, depth},
                                         {strips * strip * depth, strip * depth, 1, strip});
    array.type = packed_type;
    problem.b = GemmOperand{array}.transposed();
    return problem;
  }

  /// Replaces each product after `last` with an unpacked copy, and then runs them all.
  void run_chain(const GemmProblem& first, GemmProblem& last, Element packed_type, Context& context) const {
    if (last.next == nullptr) return multiply(first, context);
    GemmProblem next = unpacked(*last.next, packed_type);
    last.next = &next;
    run_chain(first, next, packed_type, context);
    last.next = nullptr;
  }
};

/// The kernels that a precision permits beside the usual ones for this compute type, or null.
template <class T>
const FastKernels* fast_kernels(const char* function, const Precision& precision, const Context& context) {
  return std::is_same_v<T, float> && is_fast(precision) ? PrivateAccess::of(precision).find_fast(function, context)
                                                        : nullptr;
}

/// Those that are to run a product of floating operands on this context, or null.
template <class T>
const FastKernels* fast_kernels_for(const GemmProblem& problem, const Context& context) {
  // The sizes come first, since finding the kernels would show in the time of a tiny product.
  if (!is_fast(context.precision()) || !suits_int16(problem, least_int16_gemm_rows)) return nullptr;
  const FastKernels* fast = fast_kernels<T>(problem.function, context.precision(), context);
  return fast != nullptr && suits_int16(problem, fast->least_rows) ? fast : nullptr;
}

/// Whether a call of attention that makes a state, or goes back from one, rounds any of its sequences.
template <class T>
bool rounds_state(const Problem& problem, const Context& context) {
  for (Index b = 0; is_fast(problem.precision) && b < problem.batch; ++b) {
    if (suits_int16(problem, b, true)) return fast_kernels<T>(problem.function, problem.precision, context) != nullptr;
  }
  return false;
}

}  // namespace heed::detail
