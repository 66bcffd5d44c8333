// Runs kernels that are plain loops, and so need no back end, with the widest vectors that the context allows.
// They are templates over every integer type, so the file that calls one compiles it, even with HEED_SEPARATE_KERNELS.
#pragma once

#include "heed/kernels/gemm/copy_bits.hpp"
#include "heed/kernels/rows/dropped.hpp"
#include "heed/kernels/rows/loop_nest.hpp"
#include "heed/kernels/rows/normal.hpp"
#include "heed/kernels/rows/ranking.hpp"
#include "heed/kernels/rows/scalars.hpp"
#include "heed/kernels/rows/selection.hpp"
#include "heed/simd/isa.hpp"
#include "heed/simd/target.hpp"

namespace heed::detail {
inline namespace HEED_ABI_NAMESPACE {

#if HEED_X86
HEED_BEGIN_TARGET("avx2")
template <class Kernel>
void inlined_for_avx2(const Kernel& kernel, const RowBlock& block) {
  kernel(block);
}
HEED_END_TARGET

HEED_BEGIN_AVX512
template <class Kernel>
void inlined_for_avx512(const Kernel& kernel, const RowBlock& block) {
  kernel(block);
}
HEED_END_TARGET
#endif

/// The kernel's loops must be in HEED_INLINE functions, which are compiled again where they are inlined.
template <class Kernel>
void run_plain_loops(const TensorProblem& problem, const Kernel& kernel, Context& context, double cost = 4,
                     Index workspace_bytes = 0) {
  [[maybe_unused]] const Isa isa = choose_isa(problem.function, ContextAccess::isa(context));
  const auto run = [&](const RowBlock& block) {
#if HEED_X86
    if (isa == Isa::avx512) return inlined_for_avx512(kernel, block);
    if (isa == Isa::avx2) return inlined_for_avx2(kernel, block);
#endif
    kernel(block);
  };
  LoopNest(problem).run(context, run, cost, workspace_bytes);
}

}  // namespace HEED_ABI_NAMESPACE
}  // namespace heed::detail
