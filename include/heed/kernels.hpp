// Compiles every kernel. Include this in exactly one file of a project that defines HEED_SEPARATE_KERNELS, and its
// other files compile none.
#pragma once

#include "heed/core/enter.inl"

#include "heed/engine/dispatch.hpp"

#include "heed/core/leave.inl"

namespace heed::detail {
inline namespace HEED_FLAGS {

#define HEED_COMPILE_ATTENTION(T)                                                 \
  template void run_forward<T, true>(const Problem&, const Operands&, Context&);  \
  template void run_forward<T, false>(const Problem&, const Operands&, Context&); \
  template void reserve_forward<T>(const char*, const Shape&, Context&);          \
  template void run_weights<T>(const Problem&, const WeightOperands&, Context&);  \
  template void run_backward<T>(const Problem&, const BackwardOperands&, Context&)
#define HEED_COMPILE_LINEAR(Storage)                                 \
  template void run_linear<Storage>(const LinearProblem&, Context&); \
  template void reserve_linear<Storage>(const char*, Index, Index, Context&)

HEED_COMPILE_ATTENTION(float);
HEED_COMPILE_ATTENTION(double);
HEED_COMPILE_LINEAR(float);
HEED_COMPILE_LINEAR(double);
HEED_COMPILE_LINEAR(Eigen::half);
HEED_COMPILE_LINEAR(Eigen::bfloat16);

#undef HEED_COMPILE_ATTENTION
#undef HEED_COMPILE_LINEAR

}  // namespace HEED_FLAGS
}  // namespace heed::detail
