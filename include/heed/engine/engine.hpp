// The ways into the kernels. A file that calls one compiles it, unless the project defines HEED_SEPARATE_KERNELS and
// includes <heed/kernels.hpp> in one file.
#pragma once

#include "heed/core/parallel_for.hpp"
#include "heed/problem/gemm_problem.hpp"
#include "heed/problem/visibility.hpp"
#include "heed/simd/isa.hpp"

namespace heed::detail {
inline namespace HEED_FLAGS {

/// `Narrow` may be false if K and V are stored as T.
template <class T, bool Narrow = true>
void run_forward(const Problem& problem, const Operands& operands, Context& context);

template <class T>
void reserve_forward(const char* function, const Shape& shape, Context& context);

template <class T>
void run_weights(const Problem& problem, const WeightOperands& operands, Context& context);

template <class T>
void run_backward(const Problem& problem, const BackwardOperands& operands, Context& context);

template <class Storage>
void run_linear(const LinearProblem& problem, Context& context);

template <class Storage>
void reserve_linear(const char* function, Index rows, Index inputs, Context& context);

}  // namespace HEED_FLAGS
}  // namespace heed::detail

#ifndef HEED_SEPARATE_KERNELS
#include "heed/engine/dispatch.hpp"
#endif
