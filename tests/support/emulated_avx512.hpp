// AVX-512 through SIMDe, so that its back end can be checked on a CPU that has only AVX2.
#pragma once

#define SIMDE_X86_AVX512F_ENABLE_NATIVE_ALIASES
#define SIMDE_X86_AVX512BW_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#include <Eigen/Core>
#include <array>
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
#define _mm512_maskz_loadu_ps(mask, from) load_masked<simde__m512>(mask, from)
#define _mm512_maskz_loadu_pd(mask, from) load_masked<simde__m512d>(mask, from)
#define _mm512_mask_storeu_ps(to, mask, x) copy_masked(mask, reinterpret_cast<const float*>(&(x)), to)
#define _mm512_mask_storeu_pd(to, mask, x) copy_masked(mask, reinterpret_cast<const double*>(&(x)), to)
#define _mm512_permute_pd(x, swaps) _mm512_permutexvar_pd(_mm512_set_epi64(6, 7, 4, 5, 2, 3, 0, 1), x)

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
