// The vector layer for 64-bit Arm, where NEON is always there. portable.hpp says what each operation means.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>

#include "heed/core/element.hpp"
#include "heed/simd/isa.hpp"

#if HEED_ARM
#include <arm_neon.h>

namespace heed::detail {
inline namespace HEED_ABI_NAMESPACE {
namespace neon {

template <class T>
inline constexpr int lanes = static_cast<int>(16 / sizeof(T));

// 16 accumulators keep four multipliers busy, and leave registers for the compiler to load ahead.
inline constexpr int tile_rows = 4;
inline constexpr int tile_vectors = 4;
inline constexpr int gemm_vectors = 4;
inline constexpr bool widens_in_registers = true;
inline constexpr bool has_edge_kernels = true;
inline constexpr bool scales_by_floor = false;
inline constexpr bool divides_by_reciprocal = false;

// clang-format off
template <class T> struct Vec;
template <> struct Vec<float> { float32x4_t raw; };
template <> struct Vec<double> { float64x2_t raw; };
using F = Vec<float>;
using D = Vec<double>;
// clang-format on

HEED_INLINE uint16x4_t load_64(const void* from) {
  return vreinterpret_u16_u8(vld1_u8(static_cast<const std::uint8_t*>(from)));
}

HEED_INLINE F load(const float* from) { return {vld1q_f32(from)}; }
HEED_INLINE D load(const double* from) { return {vld1q_f64(from)}; }
HEED_INLINE F load(const Eigen::half* from) { return {vcvt_f32_f16(vreinterpret_f16_u16(load_64(from)))}; }
HEED_INLINE F load(const Eigen::bfloat16* from) { return {vreinterpretq_f32_u32(vshll_n_u16(load_64(from), 16))}; }
HEED_INLINE F load(const std::int8_t* from) {
  std::int32_t four = 0;
  std::memcpy(&four, from, sizeof four);
  return {vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_s32(vdup_n_s32(four))))))};
}

HEED_INLINE void store(float* to, F x) { vst1q_f32(to, x.raw); }
HEED_INLINE void store(double* to, D x) { vst1q_f64(to, x.raw); }
HEED_INLINE void store(Eigen::half* to, F x) {
  vst1_u8(static_cast<std::uint8_t*>(static_cast<void*>(to)), vreinterpret_u8_f16(vcvt_f16_f32(x.raw)));
}

HEED_INLINE F splat(float x) { return {vdupq_n_f32(x)}; }
HEED_INLINE D splat(double x) { return {vdupq_n_f64(x)}; }
HEED_INLINE F operator+(F a, F b) { return {vaddq_f32(a.raw, b.raw)}; }
HEED_INLINE D operator+(D a, D b) { return {vaddq_f64(a.raw, b.raw)}; }
HEED_INLINE F operator-(F a, F b) { return {vsubq_f32(a.raw, b.raw)}; }
HEED_INLINE D operator-(D a, D b) { return {vsubq_f64(a.raw, b.raw)}; }
HEED_INLINE F operator*(F a, F b) { return {vmulq_f32(a.raw, b.raw)}; }
HEED_INLINE D operator*(D a, D b) { return {vmulq_f64(a.raw, b.raw)}; }
HEED_INLINE F operator/(F a, F b) { return {vdivq_f32(a.raw, b.raw)}; }
HEED_INLINE D operator/(D a, D b) { return {vdivq_f64(a.raw, b.raw)}; }
HEED_INLINE F mul_add(F a, F b, F c) { return {vfmaq_f32(c.raw, a.raw, b.raw)}; }
HEED_INLINE D mul_add(D a, D b, D c) { return {vfmaq_f64(c.raw, a.raw, b.raw)}; }
HEED_INLINE F maximum(F a, F b) { return {vmaxq_f32(a.raw, b.raw)}; }
HEED_INLINE D maximum(D a, D b) { return {vmaxq_f64(a.raw, b.raw)}; }
HEED_INLINE F minimum(F a, F b) { return {vminq_f32(a.raw, b.raw)}; }
HEED_INLINE D minimum(D a, D b) { return {vminq_f64(a.raw, b.raw)}; }
HEED_INLINE F swap_pairs(F x) { return {vrev64q_f32(x.raw)}; }
HEED_INLINE D swap_pairs(D x) { return {vextq_f64(x.raw, x.raw, 1)}; }

HEED_INLINE F where_equal(F a, F b, F then, F otherwise) {
  return {vbslq_f32(vceqq_f32(a.raw, b.raw), then.raw, otherwise.raw)};
}
HEED_INLINE D where_equal(D a, D b, D then, D otherwise) {
  return {vbslq_f64(vceqq_f64(a.raw, b.raw), then.raw, otherwise.raw)};
}

HEED_INLINE F where_less(F a, F b, F then, F otherwise) {
  return {vbslq_f32(vcltq_f32(a.raw, b.raw), then.raw, otherwise.raw)};
}
HEED_INLINE D where_less(D a, D b, D then, D otherwise) {
  return {vbslq_f64(vcltq_f64(a.raw, b.raw), then.raw, otherwise.raw)};
}

inline constexpr std::uint32_t float_lane_bits[] = {1, 2, 4, 8};
inline constexpr std::uint64_t double_lane_bits[] = {1, 2};

HEED_INLINE F where_bits(std::uint32_t bits, F then, F otherwise) {
  return {vbslq_f32(vtstq_u32(vdupq_n_u32(bits), vld1q_u32(float_lane_bits)), then.raw, otherwise.raw)};
}
HEED_INLINE D where_bits(std::uint32_t bits, D then, D otherwise) {
  return {vbslq_f64(vtstq_u64(vdupq_n_u64(bits), vld1q_u64(double_lane_bits)), then.raw, otherwise.raw)};
}

HEED_INLINE std::uint32_t bits_of(uint32x4_t mask) { return vaddvq_u32(vandq_u32(mask, vld1q_u32(float_lane_bits))); }
HEED_INLINE std::uint32_t bits_of(uint64x2_t mask) {
  return static_cast<std::uint32_t>(vaddvq_u64(vandq_u64(mask, vld1q_u64(double_lane_bits))));
}
HEED_INLINE std::uint32_t less_bits(F a, F b) { return bits_of(vcltq_f32(a.raw, b.raw)); }
HEED_INLINE std::uint32_t less_bits(D a, D b) { return bits_of(vcltq_f64(a.raw, b.raw)); }
HEED_INLINE std::uint32_t equal_bits(F a, F b) { return bits_of(vceqq_f32(a.raw, b.raw)); }
HEED_INLINE std::uint32_t equal_bits(D a, D b) { return bits_of(vceqq_f64(a.raw, b.raw)); }

HEED_INLINE F shift_to_exponent(F x) { return {vreinterpretq_f32_u32(vshlq_n_u32(vreinterpretq_u32_f32(x.raw), 23))}; }
HEED_INLINE D shift_to_exponent(D x) { return {vreinterpretq_f64_u64(vshlq_n_u64(vreinterpretq_u64_f64(x.raw), 52))}; }
HEED_INLINE F exponent_field(F x) { return {vcvtq_f32_u32(vshrq_n_u32(vreinterpretq_u32_f32(x.raw), 23))}; }
HEED_INLINE D exponent_field(D x) { return {vcvtq_f64_u64(vshrq_n_u64(vreinterpretq_u64_f64(x.raw), 52))}; }
HEED_INLINE F square_root(F x) { return {vsqrtq_f32(x.raw)}; }
HEED_INLINE D square_root(D x) { return {vsqrtq_f64(x.raw)}; }

HEED_INLINE void store_four_sums(float* to, const F* x) {
  vst1q_f32(to, vpaddq_f32(vpaddq_f32(x[0].raw, x[1].raw), vpaddq_f32(x[2].raw, x[3].raw)));
}
HEED_INLINE void store_four_sums(double* to, const D* x) {
  vst1q_f64(to, vpaddq_f64(x[0].raw, x[1].raw));
  vst1q_f64(to + 2, vpaddq_f64(x[2].raw, x[3].raw));
}

HEED_INLINE void transpose(F* rows) {
  const float32x4x2_t even = vzipq_f32(rows[0].raw, rows[2].raw);
  const float32x4x2_t odd = vzipq_f32(rows[1].raw, rows[3].raw);
  rows[0].raw = vzip1q_f32(even.val[0], odd.val[0]);
  rows[1].raw = vzip2q_f32(even.val[0], odd.val[0]);
  rows[2].raw = vzip1q_f32(even.val[1], odd.val[1]);
  rows[3].raw = vzip2q_f32(even.val[1], odd.val[1]);
}
HEED_INLINE void transpose(D* rows) {
  const float64x2_t first = vzip1q_f64(rows[0].raw, rows[1].raw);
  rows[1].raw = vzip2q_f64(rows[0].raw, rows[1].raw);
  rows[0].raw = first;
}

// Products in 8 bits, as in avx2.hpp, except that here the bytes of both factors have a sign.

// clang-format off
struct Quads { int8x16_t raw; };
struct QuadSums { int32x4_t raw; };
// clang-format on

HEED_INLINE Quads load_quads(const void* from) { return {vld1q_s8(static_cast<const std::int8_t*>(from))}; }
HEED_INLINE QuadSums splat_sum(const void* x) {
  return {vdupq_n_s32(load_unaligned<std::int32_t>(static_cast<const std::byte*>(x)))};
}
HEED_INLINE Quads splat_quad(const void* x) { return {vreinterpretq_s8_s32(splat_sum(x).raw)}; }
HEED_INLINE F bits_as_float(QuadSums x) { return {vreinterpretq_f32_s32(x.raw)}; }
HEED_INLINE Quads low_nibbles(Quads x) { return {vandq_s8(x.raw, vdupq_n_s8(15))}; }
HEED_INLINE Quads high_nibbles(Quads x) { return {vreinterpretq_s8_u8(vshrq_n_u8(vreinterpretq_u8_s8(x.raw), 4))}; }

/// Each byte, read without a sign, less 128.
HEED_INLINE Quads centred(Quads x) { return {veorq_s8(x.raw, vdupq_n_s8(-128))}; }

/// sum + all four products. No byte of `b` may be -128, so that a pair of products fits in 16 bits.
HEED_INLINE QuadSums dot_add(Quads a, Quads b, QuadSums sum) {
  const int16x8_t low = vmull_s8(vget_low_s8(a.raw), vget_low_s8(b.raw));
  return {vpadalq_s16(sum.raw, vpaddq_s16(low, vmull_high_s8(a.raw, b.raw)))};
}

/// The same, for a CPU with the dot-product extension. Unless the compiler's flags allow SDOT, the assembler may refuse
/// its name, so it is given by its encoding, with the numbers of its registers looked up by theirs.
HEED_INLINE QuadSums fused_dot_add(Quads a, Quads b, QuadSums sum) {
#if defined(__ARM_FEATURE_DOTPROD)
  return {vdotq_s32(sum.raw, a.raw, b.raw)};
#else
  __asm__(
      ".ifndef .Lheed_v0\n"
      ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
      ".set .Lheed_v\\n, \\n\n"
      ".endr\n"
      ".endif\n"
      ".inst 0x4E809400 | .Lheed_%0 | (.Lheed_%1 << 5) | (.Lheed_%2 << 16)"
      : "+w"(sum.raw)
      : "w"(a.raw), "w"(b.raw));
  return sum;
#endif
}

#include "heed/simd/math.inl"
#include "heed/simd/plain_pairs.inl"

}  // namespace neon
}  // namespace HEED_ABI_NAMESPACE
}  // namespace heed::detail
#endif
