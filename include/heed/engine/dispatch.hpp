// Compiles the kernels once for each instruction set, and picks one for each call.
#pragma once

// Everything that the kernels use is included before a target region opens.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <limits>
#include <memory>

#include "heed/engine/engine.hpp"
#include "heed/kernels/gemm/prefetcher.hpp"
#include "heed/simd/avx2.hpp"
#include "heed/simd/avx512.hpp"
#include "heed/simd/neon.hpp"
#include "heed/simd/portable.hpp"

#define HEED_KERNEL_TEXT "heed/engine/all.inl"
#include "heed/engine/each_back_end.inl"

namespace heed::detail {
inline namespace HEED_FLAGS {

/// Calls `run(BackEnd<T>())` for the context's back end.
template <class T, class Run>
void dispatch(const char* function, const Context& context, const Run& run) {
  switch (choose_isa(function, ContextAccess::isa(context))) {
#if HEED_X86
    case Isa::avx2:
      return run(avx2::BackEnd<T>());
    case Isa::avx512:
      return run(avx512::BackEnd<T>());
#elif HEED_ARM
    case Isa::neon:
      return run(neon::BackEnd<T>());
#endif
    default:
      return run(portable::BackEnd<T>());
  }
}

template <class T, bool Narrow>
void run_forward(const Problem& problem, const Operands& operands, Context& context) {
  dispatch<T>(problem.function, context,
              [&]<class B>(B) { B::ForwardKernel::template run<Narrow>(problem, operands, context); });
}

template <class T>
void reserve_forward(const char* function, const Shape& shape, Context& context) {
  dispatch<T>(function, context, [&]<class B>(B) { B::ForwardKernel::reserve(function, shape, context); });
}

template <class T>
void run_weights(const Problem& problem, const WeightOperands& operands, Context& context) {
  dispatch<T>(problem.function, context, [&]<class B>(B) { B::WeightsKernel::run(problem, operands, context); });
}

template <class T>
void run_backward(const Problem& problem, const BackwardOperands& operands, Context& context) {
  dispatch<T>(problem.function, context, [&]<class B>(B) { B::BackwardKernel::run(problem, operands, context); });
}

template <class Storage>
void run_linear(const LinearProblem& problem, Context& context) {
  dispatch<Storage>(problem.function, context, [&]<class B>(B) { B::LinearKernel::run(problem, context); });
}

template <class Storage>
void reserve_linear(const char* function, Index rows, Index inputs, Context& context) {
  dispatch<Storage>(function, context, [&]<class B>(B) { B::LinearKernel::reserve(function, rows, inputs, context); });
}

}  // namespace HEED_FLAGS
}  // namespace heed::detail
