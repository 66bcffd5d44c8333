// Compiles the kernels once for each instruction set, and picks one for each call.
#pragma once

// Everything that the kernels use is included before a target region opens.
#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <numbers>
#include <numeric>
#include <optional>

#include "heed/engine/engine.hpp"
#include "heed/kernels/attention/decode_buffers.hpp"
#include "heed/kernels/attention/forward_schedule.hpp"
#include "heed/kernels/attention/gathered_rows.hpp"
#include "heed/kernels/attention/selection_schedule.hpp"
#include "heed/kernels/rows/bools.hpp"
#include "heed/kernels/rows/driver.hpp"
#include "heed/kernels/rows/staging.hpp"
#include "heed/simd/avx2.hpp"
#include "heed/simd/avx512.hpp"
#include "heed/simd/neon.hpp"
#include "heed/simd/portable.hpp"

#define HEED_KERNEL_TEXT "heed/engine/all.inl"
#include "heed/engine/each_back_end.inl"

namespace heed::detail {
inline namespace HEED_ABI_NAMESPACE {

/// Returns `run(BackEnd())`, with the BackEnd of the context's instruction set.
template <class Run>
decltype(auto) dispatch(const char* function, const Context& context, const Run& run) {
  [[maybe_unused]] const Isa isa = choose_isa(function, ContextAccess::isa(context));
#if HEED_X86
  if (isa == Isa::avx512) return run(avx512::BackEnd());
  if (isa == Isa::avx2) return run(avx2::BackEnd());
#elif HEED_ARM
  if (isa == Isa::neon) return run(neon::BackEnd());
#endif
  return run(portable::BackEnd());
}

/// Returns `run(BackEnd(), form)`, with the context's Int16Form as a std::integral_constant.
template <class Run>
decltype(auto) dispatch_int16(const char* function, const Context& context, const Run& run) {
  const std::string_view wanted = ContextAccess::isa(context);
  const Int16Form form = choose_int16_form(choose_isa(function, wanted), wanted);
  return dispatch(function, context, [&]<class B>(B back_end) {
    constexpr Int16Form best = B::best_int16_form;
    if (form >= best) return run(back_end, std::integral_constant<Int16Form, best>());
    if (form == Int16Form::vnni)
      return run(back_end, std::integral_constant<Int16Form, std::min(best, Int16Form::vnni)>());
    return run(back_end, std::integral_constant<Int16Form, Int16Form::plain>());
  });
}

template <class>
const FastKernels* find_fast_kernels(const char* function, const Context& context) {
  const std::string_view wanted = ContextAccess::isa(context);
  const Isa isa = choose_isa(function, wanted);
  // CPUs with AVX-512 but no VNNI add on the ports that multiply, so there 16 bits are no faster than float.
  if (isa == Isa::avx512 && !uses_dot_product(isa, "") && without_ending(wanted) == wanted) return nullptr;
  return dispatch_int16(function, context,
                        []<class B, class Form>(B, Form) { return B::template fast<Form::value>(); });
}

/// The prefill kernel that a precision permits beside the usual one, or null.
template <class T>
const PrefillKernel<T>* fast_prefill(const char* function, const Precision& precision, const Context& context) {
  if constexpr (std::is_same_v<T, float>) {
    if (const FastKernels* fast = fast_kernels<T>(function, precision, context)) return &fast->prefill;
  }
  return nullptr;
}

template <class T, bool LowPrecisionKv>
void run_forward(const Problem& problem, const Operands& operands, Context& context) {
  if (problem.selection != nullptr) return problem.selection->forward(problem, operands, element_of<T>, context);
  const auto* kernels =
      dispatch(problem.function, context, []<class B>(B) { return B::template forward<T, LowPrecisionKv>(); });
  const bool may_suit = is_fast(problem.precision) && problem.queries * problem.heads >= least_int16_rows;
  ForwardSchedule<T>(*kernels, may_suit ? fast_prefill<T>(problem.function, problem.precision, context) : nullptr)
      .run(problem, operands, context);
}

template <class>
const SelectionKernels* selection_kernels() {
  static constexpr SelectionKernels kernels{
      &check_selection, &intersect_selection,
      [](const Problem& problem, const Operands& operands, Element compute_type, Context& context) {
        const auto run = [&]<class T>(T) {
          const auto* kernel =
              dispatch(problem.function, context, []<class B>(B) { return B::template selection<T>(); });
          SelectionSchedule<T>(*kernel, problem, operands).run(context);
        };
        compute_type == Element::f32 ? run(0.0F) : run(0.0);
      }};
  return &kernels;
}

template <class T>
void reserve_forward(const char* function, const Shape& shape, Precision precision, Context& context) {
  const auto* kernels = dispatch(function, context, []<class B>(B) { return B::template forward<T, false>(); });
  ForwardSchedule<T>(*kernels, fast_prefill<T>(function, precision_of(precision, context), context))
      .reserve(function, shape, context);
}

template <class T>
void run_weights(const Problem& problem, const WeightOperands& operands, Context& context) {
  dispatch(problem.function, context,
           [&]<class B>(B) { B::template AttentionWeights<T>::run(problem, operands, context); });
}

template <class T>
bool run_backward(const Problem& problem, const BackwardOperands& operands, Context& context) {
  const FastKernels* fast =
      rounds_state<T>(problem, context) ? fast_kernels<T>(problem.function, problem.precision, context) : nullptr;
  return dispatch(problem.function, context, [&]<class B>(B) {
    return B::template AttentionBackward<T>::run(problem, operands, fast != nullptr ? &fast->backward : nullptr,
                                                 context);
  });
}

template <class T>
void run_linear_attention(const LinearProblem& problem, const AnyView& out, Context& context) {
  dispatch(problem.function, context, [&]<class B>(B) { B::template LinearAttention<T>::run(problem, out, context); });
}

/// Calls `run` with the type of the Gemm for a kind of storage, as a std::type_identity.
template <class Storage, class Run>
void with_gemm(const char* function, const Context& context, const Run& run) {
  if constexpr (std::is_same_v<Storage, Q16>) {
    dispatch_int16(function, context, [&]<class B, class Form>(B, Form) {
      run(std::type_identity<typename B::template Q16Gemm<Form::value>>());
    });
  } else {
    dispatch(function, context, [&]<class B>(B) {
      if constexpr (is_quantised<Storage>) {
        const std::string_view wanted = ContextAccess::isa(context);
        if (uses_dot_product(choose_isa(function, wanted), wanted))
          return run(std::type_identity<typename B::template BlockGemm<Storage, true>>());
        run(std::type_identity<typename B::template BlockGemm<Storage, false>>());
      } else {
        run(std::type_identity<typename B::template FloatGemm<Storage>>());
      }
    });
  }
}

/// Runs a product that has few rows or few columns, and returns whether it was one.
template <class T>
bool run_if_thin(const GemmProblem& problem, Context& context) {
  const bool is_prepacked = problem.packed_b != nullptr;
  if (problem.next != nullptr || problem.batches[0] * problem.batches[1] == 0 ||
      (is_prepacked &&
       (problem.c.columns() > most_thin_rows / 4 || problem.c.rows() < 16 || problem.batches != Extents<2>(1, 1))))
    return false;
  const bool as_it_is = !is_prepacked && is_thin<T>(problem.a, problem.b);
  if (!as_it_is && (problem.c.columns() > most_thin_rows || !problem.can_transpose())) return false;
  const GemmProblem thin = as_it_is ? problem : problem.transposed<T>();
  if (!as_it_is && !is_thin<T>(thin.a, thin.b)) return false;
  dispatch(problem.function, context, [&]<class B>(B) { B::template Thin<T>::run(thin, !as_it_is, context); });
  return true;
}

template <class Storage>
void run_gemm(const GemmProblem& problem, Context& context) {
  if constexpr (!is_quantised<Storage>) {
    if (const FastKernels* fast = fast_kernels_for<ComputeType<Storage>>(problem, context)) {
      fast->run(problem, element_of<Storage>, context);
      if (!ContextAccess::scratch(context).is_dry) return;  // A dry run also reserves for smaller calls, in float.
    }
  }
  const auto run = [&](const GemmProblem& product) {
    with_gemm<Storage>(problem.function, context, [&]<class G>(std::type_identity<G>) { G::run(product, context); });
  };
  if constexpr (std::is_floating_point_v<Storage>) {
    const bool is_plain = problem.packed_b == nullptr && problem.bias == nullptr && problem.can_transpose();
    const bool may_turn = is_plain && problem.c.rows() > most_thin_rows;
    // A later call of these sizes may have other strides, and so go another way. It must not allocate.
    if (ContextAccess::scratch(context).keeps_memory &&
        (problem.packed_b == nullptr || problem.c.columns() <= most_thin_rows)) {
      const Index rows = max(problem.c.rows(), may_turn ? problem.c.columns() : 0);
      with_gemm<Storage>(problem.function, context, [&]<class G>(std::type_identity<G>) {
        take_scratch(problem.function, context,
                     G::scratch_bytes(rows, problem.a.columns(), context, problem.packed_b != nullptr));
      });
    }
    if (run_if_thin<Storage>(problem, context)) return;
    if (may_turn && problem.c.strides()[0] == 1) return run(problem.transposed<Storage>());  // C is then row-major.
  }
  run(problem);
}

template <class Storage>
void reserve_gemm(const char* function, Index rows, const Extents<2>& b, Context& context) {
  const FastKernels* fast = fast_kernels<ComputeType<Storage>>(function, context.precision(), context);
  if (fast != nullptr && !is_quantised<Storage>) fast->reserve(function, rows, b, context);
  with_gemm<Storage>(function, context,
                     [&]<class G>(std::type_identity<G>) { G::reserve(function, rows, b[0], context, true); });
}

template <class T, class F>
ActivationKernel activation_kernel(const char* function, const Context& context) {
  return dispatch(function, context, []<class B>(B) { return B::template activation<F, T>(); });
}

template <class Format>
void run_quantise(const QuantiseProblem<Format>& problem, Context& context) {
  dispatch(problem.function, context, [&]<class B>(B) { B::template Quantiser<Format>::run(problem, context); });
}

template <class T, class Op>
void run_rows(const RowProblem& problem, const Op& op, Context& context) {
  if (std::all_of(problem.outputs.begin(), problem.outputs.end(), [](const AnyView& out) { return out.size() == 0; }))
    return;
  dispatch(problem.function, context, [&]<class B>(B) {
    RowDriver<T>(problem, traits_of(op), *B::template copies<T>())
        .run(problem.function, context, [&](RowCall<T>& call) { B::rows(op, call); });
  });
}

template <class T, class F>
StagedMap<T> staged_map(const char* function, const Context& context) {
  return dispatch(function, context, []<class B>(B) {
    return StagedMap<T>{B::template map<F, T>(), B::template copies<T>()};
  });
}

template <class T, class F>
void run_map(const TensorProblem& problem, Context& context) {
  LoopNest(problem).run(context, staged_map<T, F>(problem.function, context));
}

template <class Stored, class F>
void run_16_bit_map(const TensorProblem& problem, Context& context) {
  const MapKernel kernel =
      dispatch(problem.function, context, []<class B>(B) { return B::template map_16_bit<F, Stored>(); });
  const StagedMap<float> staged = staged_map<float, F>(problem.function, context);
  LoopNest(problem).run(context, [&](RowBlock block) {
    const auto suits = [](const MatrixRef& array) {
      return array.column_stride == 0 || (array.column_stride == 1 && array.type == element_of<Stored>);
    };
    const Index whole = std::all_of(block.arrays.begin(), block.arrays.begin() + 1 + F::inputs, suits)
                            ? block.columns & -staged.copier->lanes
                            : 0;
    if (whole > 0) kernel({block.rows, whole, block.arrays});
    if ((block.columns -= whole) == 0) return;
    for (std::size_t i = 0; i <= F::inputs; ++i) block.arrays[i] = block.arrays[i].from(0, whole);
    staged(block);
  });
}

template <class T, class Op>
void run_lines(const TensorProblem& problem, const Op& op, Context& context) {
  const auto kernel = dispatch(problem.function, context, []<class B>(B) { return &B::template lines<T, Op>; });
  const Index workspace = std::is_same_v<Op, Softmax> ? softmax_workspace<T>(problem, context) : 0;
  LoopNest(problem).run(
      context, [&](const RowBlock& block) { kernel(op, block); }, 4, workspace);
}

template <class T>
void run_adam(const AdamProblem& problem, Context& context) {
  dispatch(problem.function, context, [&]<class B>(B) { B::template Adam<T>::run(problem, context); });
}

template <class T>
void run_depthwise(const DepthwiseProblem& problem, Context& context) {
  dispatch(problem.function, context, [&]<class B>(B) { B::template Depthwise<T>::run(problem, context); });
}

template <class T>
void run_sums(const SumProblem& problem, Context& context) {
  dispatch(problem.function, context, [&]<class B>(B) { B::template Sums<T>::run(problem, context); });
}

template <class T>
const Converter<T>& converter_for(const char* function, const Context& context) {
  return *dispatch(function, context, []<class B>(B) { return B::template conversions<T>(); });
}

}  // namespace HEED_ABI_NAMESPACE
}  // namespace heed::detail
