// The vector layer for AVX-512 F, DQ and BW. portable.hpp says what each operation means.
#pragma once

#include <cstdint>
#include <cstring>
#include <limits>

#include "heed/simd/avx2.hpp"

#if HEED_X86
#if defined(__GNUC__) && !defined(__clang__)  // GCC 12 warns about the undefined vectors inside its own intrinsics.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

HEED_BEGIN_AVX512
namespace heed::detail {
inline namespace HEED_ABI_NAMESPACE {
namespace avx512 {

template <class T>
inline constexpr int lanes = static_cast<int>(64 / sizeof(T));

// 16 accumulators cover the latency of two multipliers twice over, and 8 rows divide the usual head widths.
inline constexpr int tile_rows = 8;
inline constexpr int tile_vectors = 2;
inline constexpr int gemm_vectors = 3;  // With both operands in L2, the fewer loads gain a tenth.
inline constexpr bool widens_in_registers = true;
inline constexpr bool has_edge_kernels = true;
inline constexpr bool scales_by_floor = true;
inline constexpr bool divides_by_reciprocal = true;

// clang-format off
template <class T> struct Vec;
template <> struct Vec<float> { __m512 raw; };
template <> struct Vec<double> { __m512d raw; };
using F = Vec<float>;
using D = Vec<double>;
// clang-format on

HEED_INLINE __m256i load_256(const void* from) { return _mm256_loadu_si256(static_cast<const __m256i*>(from)); }
HEED_INLINE __m128i load_128(const void* from) { return _mm_loadu_si128(static_cast<const __m128i*>(from)); }

HEED_INLINE F load(const float* from) { return {_mm512_loadu_ps(from)}; }
HEED_INLINE D load(const double* from) { return {_mm512_loadu_pd(from)}; }
HEED_INLINE F load(const Eigen::half* from) { return {_mm512_cvtph_ps(load_256(from))}; }
HEED_INLINE F load(const Eigen::bfloat16* from) {
  return {_mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(load_256(from)), 16))};
}
HEED_INLINE F load(const std::int8_t* from) { return {_mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(load_128(from)))}; }

HEED_INLINE void store(float* to, F x) { _mm512_storeu_ps(to, x.raw); }
HEED_INLINE void store(double* to, D x) { _mm512_storeu_pd(to, x.raw); }
HEED_INLINE void store(Eigen::half* to, F x) {
  _mm256_storeu_si256(static_cast<__m256i*>(static_cast<void*>(to)),
                      _mm512_maskz_cvtps_ph(0xFFFF, x.raw, _MM_FROUND_TO_NEAREST_INT));
}

HEED_INLINE F load_first(const float* from, Index n) { return {_mm512_maskz_loadu_ps(__mmask16((1 << n) - 1), from)}; }
HEED_INLINE D load_first(const double* from, Index n) { return {_mm512_maskz_loadu_pd(__mmask8((1 << n) - 1), from)}; }
HEED_INLINE void store_first(float* to, Index n, F x) { _mm512_mask_storeu_ps(to, __mmask16((1 << n) - 1), x.raw); }
HEED_INLINE void store_first(double* to, Index n, D x) { _mm512_mask_storeu_pd(to, __mmask8((1 << n) - 1), x.raw); }

HEED_INLINE F splat(float x) { return {_mm512_set1_ps(x)}; }
HEED_INLINE D splat(double x) { return {_mm512_set1_pd(x)}; }
HEED_INLINE F operator+(F a, F b) { return {_mm512_add_ps(a.raw, b.raw)}; }
HEED_INLINE D operator+(D a, D b) { return {_mm512_add_pd(a.raw, b.raw)}; }
HEED_INLINE F operator-(F a, F b) { return {_mm512_sub_ps(a.raw, b.raw)}; }
HEED_INLINE D operator-(D a, D b) { return {_mm512_sub_pd(a.raw, b.raw)}; }
HEED_INLINE F operator*(F a, F b) { return {_mm512_mul_ps(a.raw, b.raw)}; }
HEED_INLINE D operator*(D a, D b) { return {_mm512_mul_pd(a.raw, b.raw)}; }
HEED_INLINE F operator/(F a, F b) { return {_mm512_div_ps(a.raw, b.raw)}; }
HEED_INLINE D operator/(D a, D b) { return {_mm512_div_pd(a.raw, b.raw)}; }
HEED_INLINE F mul_add(F a, F b, F c) { return {_mm512_fmadd_ps(a.raw, b.raw, c.raw)}; }
HEED_INLINE D mul_add(D a, D b, D c) { return {_mm512_fmadd_pd(a.raw, b.raw, c.raw)}; }
HEED_INLINE F maximum(F a, F b) { return {_mm512_max_ps(a.raw, b.raw)}; }
HEED_INLINE D maximum(D a, D b) { return {_mm512_max_pd(a.raw, b.raw)}; }
HEED_INLINE F minimum(F a, F b) { return {_mm512_min_ps(a.raw, b.raw)}; }
HEED_INLINE D minimum(D a, D b) { return {_mm512_min_pd(a.raw, b.raw)}; }
HEED_INLINE F swap_pairs(F x) { return {_mm512_shuffle_ps(x.raw, x.raw, 0xB1)}; }
HEED_INLINE D swap_pairs(D x) { return {_mm512_permute_pd(x.raw, 0x55)}; }

HEED_INLINE F where_bits(std::uint32_t bits, F then, F otherwise) {
  return {_mm512_mask_blend_ps(static_cast<__mmask16>(bits), otherwise.raw, then.raw)};
}
HEED_INLINE D where_bits(std::uint32_t bits, D then, D otherwise) {
  return {_mm512_mask_blend_pd(static_cast<__mmask8>(bits), otherwise.raw, then.raw)};
}
HEED_INLINE std::uint32_t less_bits(F a, F b) { return _mm512_cmp_ps_mask(a.raw, b.raw, _CMP_LT_OQ); }
HEED_INLINE std::uint32_t less_bits(D a, D b) { return _mm512_cmp_pd_mask(a.raw, b.raw, _CMP_LT_OQ); }
HEED_INLINE std::uint32_t equal_bits(F a, F b) { return _mm512_cmp_ps_mask(a.raw, b.raw, _CMP_EQ_OQ); }
HEED_INLINE std::uint32_t equal_bits(D a, D b) { return _mm512_cmp_pd_mask(a.raw, b.raw, _CMP_EQ_OQ); }
HEED_INLINE F where_less(F a, F b, F then, F otherwise) { return where_bits(less_bits(a, b), then, otherwise); }
HEED_INLINE D where_less(D a, D b, D then, D otherwise) { return where_bits(less_bits(a, b), then, otherwise); }
HEED_INLINE F where_equal(F a, F b, F then, F otherwise) { return where_bits(equal_bits(a, b), then, otherwise); }
HEED_INLINE D where_equal(D a, D b, D then, D otherwise) { return where_bits(equal_bits(a, b), then, otherwise); }

HEED_INLINE F shift_to_exponent(F x) {
  return {_mm512_castsi512_ps(_mm512_slli_epi32(_mm512_castps_si512(x.raw), 23))};
}
HEED_INLINE D shift_to_exponent(D x) {
  return {_mm512_castsi512_pd(_mm512_slli_epi64(_mm512_castpd_si512(x.raw), 52))};
}

HEED_INLINE F exponent_field(F x) { return {_mm512_cvtepi32_ps(_mm512_srli_epi32(_mm512_castps_si512(x.raw), 23))}; }
HEED_INLINE D exponent_field(D x) {  // From 2^52 on, a double's bits count in ones.
  const __m512i field = _mm512_srli_epi64(_mm512_castpd_si512(x.raw), 52);
  return D{_mm512_castsi512_pd(_mm512_or_si512(field, _mm512_castpd_si512(splat(0x1p52).raw)))} - splat(0x1p52);
}

/// x - floor(x), and 0 for an infinity.
HEED_INLINE F fraction(F x) { return {_mm512_reduce_ps(x.raw, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)}; }

/// a x 2^floor(x), but 0 where x is below `least`.
HEED_INLINE F scale_by_floor(F a, F x, F least) {
  return {_mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x.raw, least.raw, _CMP_NLT_UQ), a.raw, x.raw)};
}

/// a0 b0 a1 b1 ... from the low halves of a and b, and from the high halves.
HEED_INLINE void interleave(F a, F b, F& low, F& high) {
  low.raw =
      _mm512_permutex2var_ps(a.raw, _mm512_set_epi32(23, 7, 22, 6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0), b.raw);
  high.raw = _mm512_permutex2var_ps(
      a.raw, _mm512_set_epi32(31, 15, 30, 14, 29, 13, 28, 12, 27, 11, 26, 10, 25, 9, 24, 8), b.raw);
}
HEED_INLINE void interleave(D a, D b, D& low, D& high) {
  low.raw = _mm512_permutex2var_pd(a.raw, _mm512_set_epi64(11, 3, 10, 2, 9, 1, 8, 0), b.raw);
  high.raw = _mm512_permutex2var_pd(a.raw, _mm512_set_epi64(15, 7, 14, 6, 13, 5, 12, 4), b.raw);
}

/// Each round moves one bit of an element's row number into its column number.
template <class T>
HEED_INLINE void transpose(Vec<T>* rows) {
  constexpr int half = lanes<T> / 2;
  HEED_UNROLL
  for (int round = 1; round < lanes<T>; round *= 2) {
    Vec<T> mixed[to_size(lanes<T>)];
    HEED_UNROLL
    for (int i = 0; i < half; ++i) interleave(rows[i], rows[i + half], mixed[2 * i], mixed[2 * i + 1]);
    HEED_UNROLL
    for (int i = 0; i < lanes<T>; ++i) rows[i] = mixed[i];
  }
}

/// Two rounds transpose the squares of 4 x 4 within the quarters of the vectors, and two more move those quarters.
HEED_INLINE void transpose(F* rows) {
  HEED_UNROLL
  for (int i = 0; i < 16; i += 4) {
    const __m512 low01 = _mm512_unpacklo_ps(rows[i].raw, rows[i + 1].raw);
    const __m512 high01 = _mm512_unpackhi_ps(rows[i].raw, rows[i + 1].raw);
    const __m512 low23 = _mm512_unpacklo_ps(rows[i + 2].raw, rows[i + 3].raw);
    const __m512 high23 = _mm512_unpackhi_ps(rows[i + 2].raw, rows[i + 3].raw);
    rows[i].raw = _mm512_shuffle_ps(low01, low23, 0x44);
    rows[i + 1].raw = _mm512_shuffle_ps(low01, low23, 0xEE);
    rows[i + 2].raw = _mm512_shuffle_ps(high01, high23, 0x44);
    rows[i + 3].raw = _mm512_shuffle_ps(high01, high23, 0xEE);
  }
  HEED_UNROLL
  for (int i = 0; i < 4; ++i) {
    const __m512 low01 = _mm512_shuffle_f32x4(rows[i].raw, rows[i + 4].raw, 0x44);
    const __m512 high01 = _mm512_shuffle_f32x4(rows[i].raw, rows[i + 4].raw, 0xEE);
    const __m512 low23 = _mm512_shuffle_f32x4(rows[i + 8].raw, rows[i + 12].raw, 0x44);
    const __m512 high23 = _mm512_shuffle_f32x4(rows[i + 8].raw, rows[i + 12].raw, 0xEE);
    rows[i].raw = _mm512_shuffle_f32x4(low01, low23, 0x88);
    rows[i + 4].raw = _mm512_shuffle_f32x4(low01, low23, 0xDD);
    rows[i + 8].raw = _mm512_shuffle_f32x4(high01, high23, 0x88);
    rows[i + 12].raw = _mm512_shuffle_f32x4(high01, high23, 0xDD);
  }
}

HEED_INLINE void store_four_sums(float* to, const F* x) {
  const __m512 ab = _mm512_add_ps(_mm512_unpacklo_ps(x[0].raw, x[1].raw), _mm512_unpackhi_ps(x[0].raw, x[1].raw));
  const __m512 cd = _mm512_add_ps(_mm512_unpacklo_ps(x[2].raw, x[3].raw), _mm512_unpackhi_ps(x[2].raw, x[3].raw));
  const __m512d four =
      _mm512_castps_pd(_mm512_add_ps(_mm512_shuffle_ps(ab, cd, 0x44), _mm512_shuffle_ps(ab, cd, 0xEE)));
  const __m256 two =
      _mm256_add_ps(_mm256_castpd_ps(_mm512_castpd512_pd256(four)), _mm256_castpd_ps(_mm512_extractf64x4_pd(four, 1)));
  _mm_storeu_ps(to, _mm_add_ps(_mm256_castps256_ps128(two), _mm256_extractf128_ps(two, 1)));
}
HEED_INLINE D fold(D a, D b) {
  D low;
  D high;
  interleave(a, b, low, high);
  return low + high;
}
HEED_INLINE void store_four_sums(double* to, const D* x) {
  const __m512d two = fold(fold(x[0], x[2]), fold(x[1], x[3])).raw;
  _mm256_storeu_pd(to, _mm256_add_pd(_mm512_castpd512_pd256(two), _mm512_extractf64x4_pd(two, 1)));
}

HEED_INLINE F square_root(F x) { return {_mm512_sqrt_ps(x.raw)}; }
HEED_INLINE D square_root(D x) { return {_mm512_sqrt_pd(x.raw)}; }

// The rest is for products in 16 and in 8 bits. avx2.hpp says what each operation means.

struct Pairs {
  __m512i raw;
};

HEED_INLINE Pairs load(const Pair* from) { return {_mm512_loadu_si512(from)}; }
HEED_INLINE void store(Pair* to, Pairs x) { _mm512_storeu_si512(to, x.raw); }
HEED_INLINE Pairs splat(const Pair* x) { return {_mm512_set1_epi32(static_cast<int>(*x))}; }
HEED_INLINE F to_float(Pairs sums) { return {_mm512_cvtepi32_ps(sums.raw)}; }

HEED_INLINE Pairs pair_low_bits(F first, F second) {
  return {_mm512_mask_blend_epi16(0xAAAAAAAA, _mm512_castps_si512(first.raw),
                                  _mm512_slli_epi32(_mm512_castps_si512(second.raw), 16))};
}

HEED_INLINE Pairs pair_neighbours(F low, F high) {
  const __m512i even =
      _mm512_add_epi32(_mm512_mullo_epi32(_mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0),
                                          _mm512_set1_epi32(0x40004)),
                       _mm512_set1_epi32(0x20000));  // 0, 2, 4 ... 62, in 16 bits each
  return {_mm512_permutex2var_epi16(_mm512_castps_si512(low.raw), even, _mm512_castps_si512(high.raw))};
}

HEED_INLINE F first_of(Pairs x) { return to_float({_mm512_srai_epi32(_mm512_slli_epi32(x.raw, 16), 16)}); }
HEED_INLINE F second_of(Pairs x) { return to_float({_mm512_srai_epi32(x.raw, 16)}); }
HEED_INLINE F upper_half(F x) {
  return {_mm512_castsi512_ps(_mm512_and_si512(_mm512_castps_si512(x.raw), _mm512_set1_epi32(~0xFFFF)))};
}
HEED_INLINE Pairs bits_as_pairs(F x) { return {_mm512_castps_si512(x.raw)}; }

HEED_INLINE F larger_magnitude(F top, F x) {
  const __m512i magnitude = _mm512_and_si512(_mm512_castps_si512(x.raw), _mm512_set1_epi32(0x7FFFFFFF));
  return {_mm512_castsi512_ps(_mm512_max_epi32(_mm512_castps_si512(top.raw), magnitude))};
}

HEED_INLINE Pairs dot(Pairs a, Pairs b) { return {_mm512_madd_epi16(a.raw, b.raw)}; }
HEED_INLINE Pairs operator+(Pairs a, Pairs b) { return {_mm512_add_epi32(a.raw, b.raw)}; }
HEED_INLINE Pairs operator-(Pairs a, Pairs b) { return {_mm512_sub_epi32(a.raw, b.raw)}; }

HEED_INLINE Pairs fused_dot_add(Pairs a, Pairs b, Pairs sum) {
#if HEED_X86_ASSEMBLY
  __asm__("vpdpwssd {%2, %1, %0|%0, %1, %2}" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  return sum;
#else
  return {_mm512_dpwssd_epi32(sum.raw, a.raw, b.raw)};
#endif
}

/// sum + dot(a0 + b1, a1 + b0), with the additions in 16 bits. As one statement it keeps the compiler from doing a
/// whole tile's additions first, and spilling them.
HEED_INLINE Pairs crossed_dot_add(Pairs a0, Pairs a1, Pairs b0, Pairs b1, Pairs sum) {
#if HEED_X86_ASSEMBLY
  [[maybe_unused]] __m512i left;
  [[maybe_unused]] __m512i right;
  __asm__("vpaddw {%6, %3, %1|%1, %3, %6}\n\tvpaddw {%5, %4, %2|%2, %4, %5}\n\tvpdpwssd {%2, %1, %0|%0, %1, %2}"
          : "+v"(sum.raw), "=&v"(left), "=&v"(right)
          : "v"(a0.raw), "v"(a1.raw), "v"(b0.raw), "v"(b1.raw));
  return sum;
#else
  return fused_dot_add(Pairs{_mm512_add_epi16(a0.raw, b1.raw)}, {_mm512_add_epi16(a1.raw, b0.raw)}, sum);
#endif
}

struct Quads {
  __m512i raw;
};
using QuadSums = Pairs;

HEED_INLINE Quads load_quads(const void* from) { return {_mm512_loadu_si512(from)}; }
HEED_INLINE Quads splat_quad(const void* x) { return {_mm512_broadcastd_epi32(_mm_loadu_si32(x))}; }
HEED_INLINE Pairs splat_sum(const void* x) { return {splat_quad(x).raw}; }
HEED_INLINE Pairs zero_sums() { return {_mm512_setzero_si512()}; }
HEED_INLINE F bits_as_float(Pairs x) { return {_mm512_castsi512_ps(x.raw)}; }
HEED_INLINE Quads low_nibbles(Quads x) { return {_mm512_and_si512(x.raw, _mm512_set1_epi8(15))}; }
HEED_INLINE Quads high_nibbles(Quads x) { return low_nibbles({_mm512_srli_epi16(x.raw, 4)}); }
HEED_INLINE Pairs even_bytes(Quads x) { return {_mm512_and_si512(x.raw, _mm512_set1_epi16(255))}; }
HEED_INLINE Pairs odd_bytes(Quads x) { return {_mm512_srli_epi16(x.raw, 8)}; }
HEED_INLINE Pairs dot_in_halves(Quads a, Quads b) { return {_mm512_maddubs_epi16(a.raw, b.raw)}; }
HEED_INLINE Pairs add_in_halves(Pairs a, Pairs b) { return {_mm512_add_epi16(a.raw, b.raw)}; }
HEED_INLINE Pairs sum_of_halves(Pairs x) { return dot(x, {_mm512_set1_epi16(1)}); }

HEED_INLINE Pairs fused_dot_add(Quads a, Quads b, Pairs sum) {
#if HEED_X86_ASSEMBLY
  __asm__("vpdpbusd {%2, %1, %0|%0, %1, %2}" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  return sum;
#else
  return {_mm512_dpbusd_epi32(sum.raw, a.raw, b.raw)};
#endif
}

#include "heed/simd/math.inl"

}  // namespace avx512
}  // namespace HEED_ABI_NAMESPACE
}  // namespace heed::detail
HEED_END_TARGET

#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic pop
#endif
#endif
