// Compiles every kernel. Include this in exactly one file of a project that defines HEED_SEPARATE_KERNELS, and its
// other files compile none. The CMake target heed::compiled does both.
#pragma once

#include "heed/core/enter.inl"

#include "heed/engine/dispatch.hpp"
#include "heed/problem/describe.inl"

#include "heed/core/leave.inl"

namespace heed::detail {
inline namespace HEED_ABI_NAMESPACE {

#define HEED_COMPILE_GEMM(Storage)                               \
  template void run_gemm<Storage>(const GemmProblem&, Context&); \
  template void reserve_gemm<Storage>(const char*, Index, const Extents<2>&, Context&)
#define HEED_COMPILE_FAMILIES(T)                                                         \
  template void run_forward<T, true>(const Problem&, const Operands&, Context&);         \
  template void run_forward<T, false>(const Problem&, const Operands&, Context&);        \
  template void reserve_forward<T>(const char*, const Shape&, Precision, Context&);      \
  template void run_weights<T>(const Problem&, const WeightOperands&, Context&);         \
  template bool run_backward<T>(const Problem&, const BackwardOperands&, Context&);      \
  template void run_linear_attention<T>(const LinearProblem&, const AnyView&, Context&); \
  template void run_adam<T>(const AdamProblem&, Context&);                               \
  template void run_depthwise<T>(const DepthwiseProblem&, Context&);                     \
  template StagedMap<T> staged_map<T, Add>(const char*, const Context&);                 \
  template void run_sums<T>(const SumProblem&, Context&);                                \
  template const Converter<T>& converter_for<T>(const char*, const Context&);            \
  HEED_COMPILE_GEMM(T)
#define HEED_COMPILE_ROWS(Op)                                            \
  template void run_rows<float>(const RowProblem&, const Op&, Context&); \
  template void run_rows<double>(const RowProblem&, const Op&, Context&)
#define HEED_COMPILE_MAP(F)                                        \
  template void run_map<float, F>(const TensorProblem&, Context&); \
  template void run_map<double, F>(const TensorProblem&, Context&)
#define HEED_COMPILE_CHEAP_MAP(F)                                                   \
  template void run_16_bit_map<Eigen::half, F>(const TensorProblem&, Context&);     \
  template void run_16_bit_map<Eigen::bfloat16, F>(const TensorProblem&, Context&); \
  HEED_COMPILE_MAP(F)
#define HEED_COMPILE_ACTIVATION(F)                                                     \
  template ActivationKernel activation_kernel<float, F>(const char*, const Context&);  \
  template ActivationKernel activation_kernel<double, F>(const char*, const Context&); \
  HEED_COMPILE_MAP(F)
#define HEED_COMPILE_LINES(Op)                                               \
  template void run_lines<float>(const TensorProblem&, const Op&, Context&); \
  template void run_lines<double>(const TensorProblem&, const Op&, Context&)

HEED_COMPILE_FAMILIES(float);
HEED_COMPILE_FAMILIES(double);
template const FastKernels* find_fast_kernels<void>(const char*, const Context&);
template const SelectionKernels* selection_kernels<void>();
HEED_COMPILE_GEMM(Eigen::half);
HEED_COMPILE_GEMM(Eigen::bfloat16);
HEED_COMPILE_GEMM(Q16);
HEED_COMPILE_GEMM(Q8);
HEED_COMPILE_GEMM(Q4);
template void run_quantise(const QuantiseProblem<Q16>&, Context&);
template void run_quantise(const QuantiseProblem<Q8>&, Context&);
template void run_quantise(const QuantiseProblem<Q4>&, Context&);
HEED_COMPILE_ACTIVATION(Relu);
HEED_COMPILE_CHEAP_MAP(UnlessZero<Derivative<Relu>>);
HEED_COMPILE_MAP(ExpTimesPlus);
HEED_COMPILE_ACTIVATION(Gelu);
HEED_COMPILE_ACTIVATION(GeluTanh);
HEED_COMPILE_ACTIVATION(Silu);
HEED_COMPILE_MAP(UnlessZero<Derivative<Gelu>>);
HEED_COMPILE_MAP(UnlessZero<Derivative<GeluTanh>>);
HEED_COMPILE_MAP(UnlessZero<Derivative<Silu>>);
HEED_COMPILE_MAP(UnlessZero<Multiply>);
HEED_COMPILE_MAP(UnlessZero<Divide>);
HEED_COMPILE_MAP(UnlessZero<Gate>);
HEED_COMPILE_MAP(UnlessZero<Derivative<Sigmoid>>);
HEED_COMPILE_MAP(UnlessZero<Derivative<Abs>>);
HEED_COMPILE_MAP(Gate);
HEED_COMPILE_MAP(Abs);
HEED_COMPILE_MAP(Negate);
HEED_COMPILE_MAP(Exp);
HEED_COMPILE_MAP(Log);
HEED_COMPILE_MAP(Sigmoid);
HEED_COMPILE_CHEAP_MAP(Sqrt);
HEED_COMPILE_MAP(Tanh);
HEED_COMPILE_CHEAP_MAP(Add);
HEED_COMPILE_CHEAP_MAP(Subtract);
HEED_COMPILE_CHEAP_MAP(Multiply);
HEED_COMPILE_CHEAP_MAP(Divide);
HEED_COMPILE_CHEAP_MAP(Maximum);
HEED_COMPILE_CHEAP_MAP(Minimum);
HEED_COMPILE_MAP(Less);
HEED_COMPILE_MAP(LessEqual);
HEED_COMPILE_MAP(Equal);
HEED_COMPILE_MAP(NotEqual);
HEED_COMPILE_MAP(Clamp);
HEED_COMPILE_MAP(Where);
HEED_COMPILE_LINES(Reduce<Add>);
HEED_COMPILE_LINES(Reduce<Maximum>);
HEED_COMPILE_LINES(Reduce<Minimum>);
HEED_COMPILE_LINES(Softmax);
HEED_COMPILE_ROWS(Norm);
HEED_COMPILE_ROWS(NormBackward);
HEED_COMPILE_ROWS(Rotation);
HEED_COMPILE_ROWS(Merge);

#undef HEED_COMPILE_GEMM
#undef HEED_COMPILE_FAMILIES
#undef HEED_COMPILE_ROWS
#undef HEED_COMPILE_MAP
#undef HEED_COMPILE_CHEAP_MAP
#undef HEED_COMPILE_ACTIVATION
#undef HEED_COMPILE_LINES

}  // namespace HEED_ABI_NAMESPACE
}  // namespace heed::detail
