// The kernels, written once against the vector layer. Each back end includes this text in its own namespace.

// clang-format off
#include "heed/kernels/rows/cursor.inl"
#include "heed/kernels/gemm/copy.inl"
#include "heed/kernels/gemm/tiles.inl"
#include "heed/kernels/gemm/float_kernel.inl"
#include "heed/kernels/gemm/driver.inl"
#include "heed/kernels/gemm/thin.inl"
#include "heed/kernels/rows/arithmetic.inl"
#include "heed/kernels/rows/activations.inl"
#include "heed/kernels/rows/maps.inl"
#include "heed/kernels/rows/reductions.inl"
#include "heed/kernels/rows/norms.inl"
#include "heed/kernels/rows/softmax.inl"
#include "heed/kernels/rows/merge.inl"
#include "heed/kernels/rows/rotation.inl"
#include "heed/kernels/rows/column_sums.inl"
#include "heed/kernels/rows/depthwise.inl"
#include "heed/kernels/rows/adam.inl"
#include "heed/kernels/rows/quantise.inl"
#include "heed/kernels/gemm/input_blocks.inl"
#include "heed/kernels/gemm/block_dots.inl"
#include "heed/kernels/gemm/block_kernel.inl"
#include "heed/kernels/gemm/weight_quantiser.inl"
#include "heed/kernels/gemm/int16_rounding.inl"
#if HEED_HAS_INT16_DOT
#include "heed/kernels/gemm/int16_rows.inl"
#include "heed/kernels/gemm/int16_sums.inl"
#endif
#include "heed/kernels/gemm/int16_kernel.inl"
#include "heed/kernels/attention/scores.inl"
#include "heed/kernels/attention/panel.inl"
#include "heed/kernels/attention/panel_products.inl"
#include "heed/kernels/attention/panel_softmax.inl"
#include "heed/kernels/attention/splits.inl"
#include "heed/kernels/attention/float_panels.inl"
#include "heed/kernels/attention/prefill.inl"
#include "heed/kernels/attention/decode_products.inl"
#include "heed/kernels/attention/decode_steps.inl"
#include "heed/kernels/attention/decode.inl"
#include "heed/kernels/attention/selected_decode.inl"
#include "heed/kernels/attention/weights.inl"
#include "heed/kernels/attention/float_gradient_products.inl"
#include "heed/kernels/attention/backward.inl"
#include "heed/kernels/attention/backward_schedule.inl"
#include "heed/kernels/attention/recurrence.inl"
#if HEED_HAS_INT16_DOT
#include "heed/kernels/attention/int16_packing.inl"
#include "heed/kernels/attention/int16_panels.inl"
#include "heed/kernels/attention/int16_gradient_products.inl"
#endif
// clang-format on

template <class T, bool LowPrecisionKv>
inline constexpr ForwardKernels<T> forward_kernels{copier<T>,
                                                   panel_width<T>,
                                                   tile_rows,
                                                   prefill_kernel<T, FloatPanels<T>>,
                                                   &Decode<T>::scratch_bytes,
                                                   &Decode<T>::template run_task<LowPrecisionKv>};

#if HEED_HAS_INT16_DOT
template <Int16Form Form>
inline constexpr FastKernels int16_kernels{
    prefill_kernel<float, Int16Panels<Form>>, backward_kernel<float, Int16GradientProducts<Form>>, &FastGemm<Form>::run,
    &FastGemm<Form>::reserve, (Form == Int16Form::plain ? 2 : 1) * least_int16_gemm_rows};
#endif

// clang-format off
/// A namespace cannot be a template argument, so `dispatch` passes this in its place.
struct BackEnd {
  template <class T, bool LowPrecisionKv> static const ForwardKernels<T>* forward() { return &forward_kernels<T, LowPrecisionKv>; }
#if HEED_HAS_INT16_DOT
  static constexpr Int16Form best_int16_form = lanes<float> == 16 ? Int16Form::winograd : Int16Form::vnni;
  template <Int16Form Form> static const FastKernels* fast() { return &int16_kernels<Form>; }
  template <Int16Form Form> using Q16Gemm = Gemm<Int16Kernel<Form>>;
#else
  static constexpr Int16Form best_int16_form = Int16Form::plain;
  template <Int16Form Form> static const FastKernels* fast() { return nullptr; }
  template <Int16Form Form> using Q16Gemm = Gemm<WidenedQ16Kernel>;
#endif
  template <class T> static const SelectionKernel<T>* selection() { return &selection_kernel<T>; }
  template <class T> static const Converter<T>* conversions() { return &converter<T>; }
  template <class T> static const Copier<T>* copies() { return &copier<T>; }
  template <class T> using AttentionWeights = Weights<T>;
  template <class T> using AttentionBackward = BackwardSchedule<T>;
  template <class T> using LinearAttention = Recurrence<T>;
  template <class Storage> using FloatGemm = Gemm<FloatKernel<Storage, true>>;
  template <class T> using Thin = ThinGemm<T>;
  template <class Format, bool Fused> using BlockGemm = Gemm<BlockKernel<WeightBlock<Format>, BlockDot<Format, Fused>>>;
  template <class Format> using Quantiser = WeightQuantiser<Format>;
  template <class T> using Adam = AdamUpdate<T>;
  template <class T> using Depthwise = DepthwiseSums<T>;
  template <class T> using Sums = ColumnSums<T>;
  template <class F, class T> static ActivationKernel activation() { return &activate_block<F, T>; }
  template <class F, class T> static MapKernel map() { return &map_block<F, T>; }
  template <class F, class Stored> static MapKernel map_16_bit() { return &map_16_bit_block<F, Stored>; }
  template <class T, class Op> static void lines(const Op& op, const RowBlock& block) { run_block<T>(op, block); }
  template <class Op, class T> static void rows(const Op& op, RowCall<T>& call) { run_norm_rows(op, call); }
  template <class T> static void rows(const Rotation& op, RowCall<T>& call) { rotate_heads(op, call); }
  template <class T> static void rows(const Merge& op, RowCall<T>& call) { merge_rows(op, call); }
};
// clang-format on
