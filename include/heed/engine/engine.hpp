// The ways into the kernels: a checked problem goes in, and the context's back end runs it. T is a compute type.
//
// A file compiles the kernels that it calls, and only those. With HEED_SEPARATE_KERNELS it sees just these
// declarations, and <heed/kernels.hpp> compiles them all.
//
// No template parameter here has a default, since nvcc would repeat it on the definition.
#pragma once

#include "heed/core/parallel_for.hpp"
#include "heed/engine/fast_kernels.hpp"
#include "heed/kernels/rows/converter.hpp"
#include "heed/kernels/rows/staging.hpp"
#include "heed/problem/gemm_problem.hpp"
#include "heed/problem/linear_problem.hpp"
#include "heed/problem/row_problem.hpp"
#include "heed/problem/tensor_problem.hpp"
#include "heed/simd/isa.hpp"

namespace heed::detail {
inline namespace HEED_ABI_NAMESPACE {

/// `LowPrecisionKv` may be false if neither K nor V is half, bfloat16 or int8. That leaves their kernels uncompiled.
template <class T, bool LowPrecisionKv>
void run_forward(const Problem& problem, const Operands& operands, Context& context);

template <class T>
void reserve_forward(const char* function, const Shape& shape, Precision precision, Context& context);

/// A FindFastKernels.
template <class>
const FastKernels* find_fast_kernels(const char* function, const Context& context);

template <class>
const SelectionKernels* selection_kernels();

template <class T>
void run_weights(const Problem& problem, const WeightOperands& operands, Context& context);

/// Returns false if it rounded to 16 bits and failed. The call is then to be done again in float.
template <class T>
bool run_backward(const Problem& problem, const BackwardOperands& operands, Context& context);

template <class T>
void run_linear_attention(const LinearProblem& problem, const AnyView& out, Context& context);

/// `Storage` is the type or the format of a prepacked B, and else the compute type. On a fast context, a large
/// enough product of floats runs in 16-bit integers.
template <class Storage>
void run_gemm(const GemmProblem& problem, Context& context);

/// For a prepacked B of [depth, columns].
template <class Storage>
void reserve_gemm(const char* function, Index rows, const Extents<2>& b, Context& context);

template <class T, class F>
ActivationKernel activation_kernel(const char* function, const Context& context);

template <class Format>
void run_quantise(const QuantiseProblem<Format>& problem, Context& context);

/// `Op` is one of those in row_problem.hpp.
template <class T, class Op>
void run_rows(const RowProblem& problem, const Op& op, Context& context);

/// `F` and `Op` are among those in tensor_problem.hpp.
template <class T, class F>
void run_map(const TensorProblem& problem, Context& context);

/// The same for arrays of half or bfloat16, and a function that `is_cheap`.
template <class Stored, class F>
void run_16_bit_map(const TensorProblem& problem, Context& context);

/// The same function, for a kernel that cuts its own blocks.
template <class T, class F>
StagedMap<T> staged_map(const char* function, const Context& context);

template <class T, class Op>
void run_lines(const TensorProblem& problem, const Op& op, Context& context);

template <class T>
void run_adam(const AdamProblem& problem, Context& context);

template <class T>
void run_depthwise(const DepthwiseProblem& problem, Context& context);

template <class T>
void run_sums(const SumProblem& problem, Context& context);

template <class T>
const Converter<T>& converter_for(const char* function, const Context& context);

}  // namespace HEED_ABI_NAMESPACE
}  // namespace heed::detail

template <class Unused>
heed::Precision heed::Precision::fast() {
  return detail::PrivateAccess::make<Precision>(detail::PrecisionParts{true, &detail::find_fast_kernels<Unused>});
}

template <heed::AnyArray A>
heed::SelectedKeys::SelectedKeys(A&& indices)
    : private_{detail::ArrayArgument::by_query(std::forward<A>(indices)), detail::selection_kernels<std::void_t<A>>()} {
  static_assert(std::signed_integral<detail::ScalarOf<A>>,
                "heed: selected_keys must be signed integers, such as Index");
}

#ifndef HEED_SEPARATE_KERNELS
#include "heed/engine/dispatch.hpp"
#endif
