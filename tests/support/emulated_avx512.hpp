// AVX-512 through SIMDe, so that its back end can be checked on a CPU that has only AVX2.
#pragma once

#define SIMDE_X86_AVX512F_ENABLE_NATIVE_ALIASES
#define SIMDE_X86_AVX512BW_ENABLE_NATIVE_ALIASES
#define SIMDE_X86_AVX512VNNI_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#include <Eigen/Core>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>

// SIMDe 0.7 lacks the conversions.
template <class To, class From, class Result, class Source>
Result convert_lanes(Source source) {
  std::array<From, 16> from{};
  std::array<To, 16> to{};
  std::memcpy(static_cast<void*>(from.data()), &source, sizeof from);
  for (std::size_t i = 0; i < 16; ++i) to[i] = static_cast<To>(from[i]);
  Result result;
  std::memcpy(&result, to.data(), sizeof result);
  return result;
}

// It also lacks masked loads and stores, and a permutation.
template <class T>
void copy_masked(unsigned mask, const T* from, void* to) {
  for (std::size_t i = 0; i < 64 / sizeof(T); ++i) {
    if ((mask >> i & 1) != 0) std::memcpy(static_cast<T*>(to) + i, from + i, sizeof(T));
  }
}

template <class Result, class T>
Result load_masked(unsigned mask, const T* from) {
  Result result{};
  copy_masked(mask, from, &result);
  return result;
}

#undef _mm512_permute_pd
#undef _mm512_shuffle_f32x4
#define _mm512_maskz_loadu_ps(mask, from) load_masked<simde__m512>(mask, from)
#define _mm512_maskz_loadu_pd(mask, from) load_masked<simde__m512d>(mask, from)
#define _mm512_mask_storeu_ps(to, mask, x) copy_masked(mask, reinterpret_cast<const float*>(&(x)), to)
#define _mm512_mask_storeu_pd(to, mask, x) copy_masked(mask, reinterpret_cast<const double*>(&(x)), to)
#define _mm512_permute_pd(x, swaps) _mm512_permutexvar_pd(_mm512_set_epi64(6, 7, 4, 5, 2, 3, 0, 1), x)
#define _mm512_shuffle_f32x4 simde_mm512_shuffle_f32x4  // It has this one, but no alias for it.

#undef _mm512_cvtph_ps
#undef _mm512_maskz_cvtps_ph
#undef _mm512_cvtepu16_epi32
#undef _mm512_cvtepi8_epi32
#undef _mm512_cvtepi32_ps
#define _mm512_cvtph_ps(x) convert_lanes<float, Eigen::half, simde__m512>(x)
#define _mm512_maskz_cvtps_ph(all, x, rounding) convert_lanes<Eigen::half, float, __m256i>(x)
#define _mm512_cvtepu16_epi32(x) convert_lanes<std::int32_t, std::uint16_t, simde__m512i>(x)
#define _mm512_cvtepi8_epi32(x) convert_lanes<std::int32_t, std::int8_t, simde__m512i>(x)
#define _mm512_cvtepi32_ps(x) convert_lanes<float, std::int32_t, simde__m512>(x)

// It lacks VREDUCEPS, VSCALEFPS of an infinite exponent, and a multiply-add that is really fused.
template <class Function>
simde__m512 for_each_lane(const Function& function) {
  simde__m512 result{};
  for (int i = 0; i < 16; ++i) result[i] = function(i);
  return result;
}

inline simde__m512 fraction_of(simde__m512 x) {
  // Rounding down keeps the fraction of a tiny negative number below 1.
  return for_each_lane([&](int i) { return std::isinf(x[i]) ? 0 : std::min(x[i] - std::floor(x[i]), 0x1.fffffep-1F); });
}

inline simde__m512 scale_masked(unsigned mask, simde__m512 a, simde__m512 x) {
  return for_each_lane([&](int i) { return (mask >> i & 1) == 0 ? 0 : a[i] * std::exp2(std::floor(x[i])); });
}

inline simde__m512 fused(simde__m512 a, simde__m512 b, simde__m512 c) {
  return for_each_lane([&](int i) { return std::fma(a[i], b[i], c[i]); });
}

#undef _mm512_maskz_scalef_ps
#undef _mm512_fmadd_ps
#define _mm512_reduce_ps(x, round_down) fraction_of(x)
#define _mm512_maskz_scalef_ps(mask, a, x) scale_masked(mask, a, x)
#define _mm512_fmadd_ps(a, b, c) fused(a, b, c)

// Its alias of this takes the wrong arguments.
#undef _mm512_madd_epi16
#define _mm512_madd_epi16(a, b) simde_mm512_madd_epi16(a, b)

// AVX-VNNI is AVX-512's instruction on narrower registers.
#define _mm256_dpwssd_avx_epi32(sum, a, b) simde_mm256_dpwssd_epi32(sum, a, b)
#define _mm256_dpbusd_avx_epi32(sum, a, b) simde_mm256_dpbusd_epi32(sum, a, b)

// It lacks this shift.
inline simde__m512i shift_right_signed(simde__m512i x, int bits) {
  std::array<std::int32_t, 16> lanes{};
  std::memcpy(lanes.data(), &x, sizeof x);
  for (std::int32_t& lane : lanes) lane >>= bits;
  std::memcpy(&x, lanes.data(), sizeof x);
  return x;
}

#undef _mm512_srai_epi32
#define _mm512_srai_epi32(x, bits) shift_right_signed(x, bits)
