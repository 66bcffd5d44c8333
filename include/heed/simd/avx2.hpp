// The vector layer for AVX2 with FMA and F16C. portable.hpp says what each operation means.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <limits>

#include "heed/core/element.hpp"
#include "heed/simd/isa.hpp"
#include "heed/simd/target.hpp"

#if HEED_X86
#include <immintrin.h>
#ifdef HEED_EMULATED_AVX512  // The tests' stand-ins for the intrinsics, on a CPU that lacks them.
#include HEED_EMULATED_AVX512
#endif

HEED_BEGIN_AVX2
namespace heed::detail {
inline namespace HEED_ABI_NAMESPACE {
namespace avx2 {

template <class T>
inline constexpr int lanes = static_cast<int>(32 / sizeof(T));

// 12 accumulators, 2 loaded vectors and a broadcast: 15 of the 16 registers.
inline constexpr int tile_rows = 6;
inline constexpr int tile_vectors = 2;
inline constexpr int gemm_vectors = 2;
inline constexpr bool widens_in_registers = true;
inline constexpr bool has_edge_kernels = true;
inline constexpr bool scales_by_floor = false;
inline constexpr bool divides_by_reciprocal = true;

// clang-format off
template <class T> struct Vec;
template <> struct Vec<float> { __m256 raw; };
template <> struct Vec<double> { __m256d raw; };
using F = Vec<float>;
using D = Vec<double>;
// clang-format on

HEED_INLINE __m128i load_128(const void* from) { return _mm_loadu_si128(static_cast<const __m128i*>(from)); }

HEED_INLINE F load(const float* from) { return {_mm256_loadu_ps(from)}; }
HEED_INLINE D load(const double* from) { return {_mm256_loadu_pd(from)}; }
HEED_INLINE F load(const Eigen::half* from) { return {_mm256_cvtph_ps(load_128(from))}; }
HEED_INLINE F load(const Eigen::bfloat16* from) {
  return {_mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(load_128(from)), 16))};
}
HEED_INLINE F load(const std::int8_t* from) { return {_mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(from)))}; }

HEED_INLINE void store(float* to, F x) { _mm256_storeu_ps(to, x.raw); }
HEED_INLINE void store(double* to, D x) { _mm256_storeu_pd(to, x.raw); }
HEED_INLINE void store(Eigen::half* to, F x) {
  _mm_storeu_si128(static_cast<__m128i*>(static_cast<void*>(to)), _mm256_cvtps_ph(x.raw, _MM_FROUND_TO_NEAREST_INT));
}
HEED_INLINE void store(Eigen::bfloat16* to, F x) {
  const __m256i bits = _mm256_castps_si256(x.raw);
  const __m256i is_odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
  const __m256 rounded =
      _mm256_castsi256_ps(_mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7FFF)), is_odd));
  const __m256 quiet = _mm256_castsi256_ps(_mm256_or_si256(bits, _mm256_set1_epi32(0x400000)));
  const __m256 words = _mm256_blendv_ps(rounded, quiet, _mm256_cmp_ps(x.raw, x.raw, _CMP_UNORD_Q));
  const __m256i halves = _mm256_shuffle_epi8(_mm256_castps_si256(words), _mm256_set1_epi64x(0x0F0E0B0A07060302));
  _mm_storeu_si128(static_cast<__m128i*>(static_cast<void*>(to)),
                   _mm256_castsi256_si128(_mm256_permute4x64_epi64(halves, 8)));
}

// The eight 32-bit words from `first_words + 8 - n` on are a mask of the first n.
inline constexpr std::int32_t first_words[16] = {-1, -1, -1, -1, -1, -1, -1, -1};
HEED_INLINE __m256i mask_of(Index words) {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(first_words + 8 - words));
}
HEED_INLINE F load_first(const float* from, Index n) { return {_mm256_maskload_ps(from, mask_of(n))}; }
HEED_INLINE D load_first(const double* from, Index n) { return {_mm256_maskload_pd(from, mask_of(2 * n))}; }
HEED_INLINE void store_first(float* to, Index n, F x) { _mm256_maskstore_ps(to, mask_of(n), x.raw); }
HEED_INLINE void store_first(double* to, Index n, D x) { _mm256_maskstore_pd(to, mask_of(2 * n), x.raw); }

HEED_INLINE F splat(float x) { return {_mm256_set1_ps(x)}; }
HEED_INLINE D splat(double x) { return {_mm256_set1_pd(x)}; }
HEED_INLINE F operator+(F a, F b) { return {_mm256_add_ps(a.raw, b.raw)}; }
HEED_INLINE D operator+(D a, D b) { return {_mm256_add_pd(a.raw, b.raw)}; }
HEED_INLINE F operator-(F a, F b) { return {_mm256_sub_ps(a.raw, b.raw)}; }
HEED_INLINE D operator-(D a, D b) { return {_mm256_sub_pd(a.raw, b.raw)}; }
HEED_INLINE F operator*(F a, F b) { return {_mm256_mul_ps(a.raw, b.raw)}; }
HEED_INLINE D operator*(D a, D b) { return {_mm256_mul_pd(a.raw, b.raw)}; }
HEED_INLINE F operator/(F a, F b) { return {_mm256_div_ps(a.raw, b.raw)}; }
HEED_INLINE D operator/(D a, D b) { return {_mm256_div_pd(a.raw, b.raw)}; }
HEED_INLINE F mul_add(F a, F b, F c) { return {_mm256_fmadd_ps(a.raw, b.raw, c.raw)}; }
HEED_INLINE D mul_add(D a, D b, D c) { return {_mm256_fmadd_pd(a.raw, b.raw, c.raw)}; }
HEED_INLINE F maximum(F a, F b) { return {_mm256_max_ps(a.raw, b.raw)}; }
HEED_INLINE D maximum(D a, D b) { return {_mm256_max_pd(a.raw, b.raw)}; }
HEED_INLINE F minimum(F a, F b) { return {_mm256_min_ps(a.raw, b.raw)}; }
HEED_INLINE D minimum(D a, D b) { return {_mm256_min_pd(a.raw, b.raw)}; }
HEED_INLINE F swap_pairs(F x) { return {_mm256_permute_ps(x.raw, 0xB1)}; }
HEED_INLINE D swap_pairs(D x) { return {_mm256_permute_pd(x.raw, 5)}; }

HEED_INLINE F where_equal(F a, F b, F then, F otherwise) {
  return {_mm256_blendv_ps(otherwise.raw, then.raw, _mm256_cmp_ps(a.raw, b.raw, _CMP_EQ_OQ))};
}
HEED_INLINE D where_equal(D a, D b, D then, D otherwise) {
  return {_mm256_blendv_pd(otherwise.raw, then.raw, _mm256_cmp_pd(a.raw, b.raw, _CMP_EQ_OQ))};
}

HEED_INLINE F where_less(F a, F b, F then, F otherwise) {
  return {_mm256_blendv_ps(otherwise.raw, then.raw, _mm256_cmp_ps(a.raw, b.raw, _CMP_LT_OQ))};
}
HEED_INLINE D where_less(D a, D b, D then, D otherwise) {
  return {_mm256_blendv_pd(otherwise.raw, then.raw, _mm256_cmp_pd(a.raw, b.raw, _CMP_LT_OQ))};
}

HEED_INLINE std::uint32_t sign_bits(__m256 x) { return static_cast<std::uint32_t>(_mm256_movemask_ps(x)); }
HEED_INLINE std::uint32_t sign_bits(__m256d x) { return static_cast<std::uint32_t>(_mm256_movemask_pd(x)); }
HEED_INLINE std::uint32_t less_bits(F a, F b) { return sign_bits(_mm256_cmp_ps(a.raw, b.raw, _CMP_LT_OQ)); }
HEED_INLINE std::uint32_t less_bits(D a, D b) { return sign_bits(_mm256_cmp_pd(a.raw, b.raw, _CMP_LT_OQ)); }
HEED_INLINE std::uint32_t equal_bits(F a, F b) { return sign_bits(_mm256_cmp_ps(a.raw, b.raw, _CMP_EQ_OQ)); }
HEED_INLINE std::uint32_t equal_bits(D a, D b) { return sign_bits(_mm256_cmp_pd(a.raw, b.raw, _CMP_EQ_OQ)); }

// A blend reads each lane's sign, so shift the lane's bit up there.
HEED_INLINE F where_bits(std::uint32_t bits, F then, F otherwise) {
  const __m256i shifts = _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24);
  const __m256i signs = _mm256_sllv_epi32(_mm256_set1_epi32(static_cast<int>(bits)), shifts);
  return {_mm256_blendv_ps(otherwise.raw, then.raw, _mm256_castsi256_ps(signs))};
}
HEED_INLINE D where_bits(std::uint32_t bits, D then, D otherwise) {
  const __m256i signs = _mm256_sllv_epi64(_mm256_set1_epi64x(bits), _mm256_setr_epi64x(63, 62, 61, 60));
  return {_mm256_blendv_pd(otherwise.raw, then.raw, _mm256_castsi256_pd(signs))};
}

HEED_INLINE F shift_to_exponent(F x) {
  return {_mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(x.raw), 23))};
}
HEED_INLINE D shift_to_exponent(D x) {
  return {_mm256_castsi256_pd(_mm256_slli_epi64(_mm256_castpd_si256(x.raw), 52))};
}

HEED_INLINE F exponent_field(F x) { return {_mm256_cvtepi32_ps(_mm256_srli_epi32(_mm256_castps_si256(x.raw), 23))}; }
HEED_INLINE D exponent_field(D x) {  // From 2^52 on, a double's bits count in ones.
  const __m256d field = _mm256_castsi256_pd(_mm256_srli_epi64(_mm256_castpd_si256(x.raw), 52));
  return D{_mm256_or_pd(field, splat(0x1p52).raw)} - splat(0x1p52);
}

HEED_INLINE void store_four_sums(float* to, const F* x) {
  const __m256 ab = _mm256_add_ps(_mm256_unpacklo_ps(x[0].raw, x[1].raw), _mm256_unpackhi_ps(x[0].raw, x[1].raw));
  const __m256 cd = _mm256_add_ps(_mm256_unpacklo_ps(x[2].raw, x[3].raw), _mm256_unpackhi_ps(x[2].raw, x[3].raw));
  const __m256 sums = _mm256_add_ps(_mm256_shuffle_ps(ab, cd, 0x44), _mm256_shuffle_ps(ab, cd, 0xEE));
  _mm_storeu_ps(to, _mm_add_ps(_mm256_castps256_ps128(sums), _mm256_extractf128_ps(sums, 1)));
}
HEED_INLINE void store_four_sums(double* to, const D* x) {
  const __m256d ab = _mm256_hadd_pd(x[0].raw, x[1].raw);
  const __m256d cd = _mm256_hadd_pd(x[2].raw, x[3].raw);
  _mm256_storeu_pd(to, _mm256_add_pd(_mm256_permute2f128_pd(ab, cd, 0x20), _mm256_permute2f128_pd(ab, cd, 0x31)));
}

/// Transposes the two 4 x 4 squares that lie side by side in four rows.
HEED_INLINE void transpose_halves(F* rows) {
  const __m256 low01 = _mm256_unpacklo_ps(rows[0].raw, rows[1].raw);
  const __m256 high01 = _mm256_unpackhi_ps(rows[0].raw, rows[1].raw);
  const __m256 low23 = _mm256_unpacklo_ps(rows[2].raw, rows[3].raw);
  const __m256 high23 = _mm256_unpackhi_ps(rows[2].raw, rows[3].raw);
  rows[0].raw = _mm256_shuffle_ps(low01, low23, 0x44);
  rows[1].raw = _mm256_shuffle_ps(low01, low23, 0xEE);
  rows[2].raw = _mm256_shuffle_ps(high01, high23, 0x44);
  rows[3].raw = _mm256_shuffle_ps(high01, high23, 0xEE);
}
HEED_INLINE void transpose(F* rows) {
  transpose_halves(rows), transpose_halves(rows + 4);
  HEED_UNROLL
  for (int i = 0; i < 4; ++i) {
    const __m256 upper = rows[i].raw;
    rows[i].raw = _mm256_permute2f128_ps(upper, rows[i + 4].raw, 0x20);
    rows[i + 4].raw = _mm256_permute2f128_ps(upper, rows[i + 4].raw, 0x31);
  }
}
/// Loading each half into its place saves a third of the shuffles.
HEED_INLINE void load_transposed(F* columns, const float* from, Index stride) {
  HEED_UNROLL
  for (Index i = 0; i < 8; ++i) {
    const float* upper = from + i % 4 * stride + i / 4 * 4;
    columns[i].raw =
        _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(upper)), _mm_loadu_ps(upper + 4 * stride), 1);
  }
  transpose_halves(columns), transpose_halves(columns + 4);
}
HEED_INLINE void transpose(D* rows) {
  const __m256d low01 = _mm256_unpacklo_pd(rows[0].raw, rows[1].raw);
  const __m256d high01 = _mm256_unpackhi_pd(rows[0].raw, rows[1].raw);
  const __m256d low23 = _mm256_unpacklo_pd(rows[2].raw, rows[3].raw);
  const __m256d high23 = _mm256_unpackhi_pd(rows[2].raw, rows[3].raw);
  rows[0].raw = _mm256_permute2f128_pd(low01, low23, 0x20);
  rows[1].raw = _mm256_permute2f128_pd(high01, high23, 0x20);
  rows[2].raw = _mm256_permute2f128_pd(low01, low23, 0x31);
  rows[3].raw = _mm256_permute2f128_pd(high01, high23, 0x31);
}

HEED_INLINE F square_root(F x) { return {_mm256_sqrt_ps(x.raw)}; }
HEED_INLINE D square_root(D x) { return {_mm256_sqrt_pd(x.raw)}; }

// Products in 16 bits, which only the x86 back ends run. Sums wrap.

/// In each lane, two 16-bit integers, or a 32-bit sum of their products.
struct Pairs {
  __m256i raw;
};

HEED_INLINE Pairs load(const Pair* from) { return {_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from))}; }
HEED_INLINE void store(Pair* to, Pairs x) { _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), x.raw); }
HEED_INLINE Pairs splat(const Pair* x) { return {_mm256_set1_epi32(static_cast<int>(*x))}; }
HEED_INLINE F to_float(Pairs sums) { return {_mm256_cvtepi32_ps(sums.raw)}; }

/// The lowest 16 bits of each lane of `first`, paired with those of `second`.
HEED_INLINE Pairs pair_low_bits(F first, F second) {
  return {
      _mm256_blend_epi16(_mm256_castps_si256(first.raw), _mm256_slli_epi32(_mm256_castps_si256(second.raw), 16), 0xAA)};
}

/// The lowest 16 bits of each lane of `low` and then of `high`, with each two neighbours as a pair.
HEED_INLINE Pairs pair_neighbours(F low, F high) {
  const __m256i zeros = _mm256_setzero_si256();
  const __m256i halves = _mm256_packus_epi32(_mm256_blend_epi16(_mm256_castps_si256(low.raw), zeros, 0xAA),
                                             _mm256_blend_epi16(_mm256_castps_si256(high.raw), zeros, 0xAA));
  return {_mm256_permute4x64_epi64(halves, 0xD8)};
}

/// The first integer of each pair, and the second.
HEED_INLINE F first_of(Pairs x) { return to_float({_mm256_srai_epi32(_mm256_slli_epi32(x.raw, 16), 16)}); }
HEED_INLINE F second_of(Pairs x) { return to_float({_mm256_srai_epi32(x.raw, 16)}); }

/// x without its lowest 16 bits.
HEED_INLINE F upper_half(F x) { return {_mm256_and_ps(x.raw, _mm256_castsi256_ps(_mm256_set1_epi32(~0xFFFF)))}; }

HEED_INLINE F bits_as_float(Pairs x) { return {_mm256_castsi256_ps(x.raw)}; }
HEED_INLINE Pairs bits_as_pairs(F x) { return {_mm256_castps_si256(x.raw)}; }
HEED_INLINE Pairs zero_sums() { return {_mm256_setzero_si256()}; }

/// The larger of `top`, which has no sign, and |x|. NaN is the largest of all.
HEED_INLINE F larger_magnitude(F top, F x) {
  const __m256i magnitude = _mm256_and_si256(_mm256_castps_si256(x.raw), _mm256_set1_epi32(0x7FFFFFFF));
  return {_mm256_castsi256_ps(_mm256_max_epi32(_mm256_castps_si256(top.raw), magnitude))};
}

HEED_INLINE Pairs dot(Pairs a, Pairs b) { return {_mm256_madd_epi16(a.raw, b.raw)}; }
HEED_INLINE Pairs operator+(Pairs a, Pairs b) { return {_mm256_add_epi32(a.raw, b.raw)}; }
HEED_INLINE Pairs operator-(Pairs a, Pairs b) { return {_mm256_sub_epi32(a.raw, b.raw)}; }

/// sum + dot(a, b), for a CPU with VNNI. In assembly it needs no target region of its own.
HEED_INLINE Pairs fused_dot_add(Pairs a, Pairs b, Pairs sum) {
#if HEED_X86_ASSEMBLY
  __asm__("%{vex%} vpdpwssd {%2, %1, %0|%0, %1, %2}" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
  return sum;
#else
  return {_mm256_dpwssd_avx_epi32(sum.raw, a.raw, b.raw)};
#endif
}

// Products in 8 bits.

/// In each lane, four bytes.
struct Quads {
  __m256i raw;
};
using QuadSums = Pairs;

HEED_INLINE Quads load_quads(const void* from) { return {_mm256_loadu_si256(static_cast<const __m256i*>(from))}; }
HEED_INLINE Quads splat_quad(const void* x) { return {_mm256_broadcastd_epi32(_mm_loadu_si32(x))}; }
HEED_INLINE Pairs splat_sum(const void* x) { return {splat_quad(x).raw}; }
HEED_INLINE Quads low_nibbles(Quads x) { return {_mm256_and_si256(x.raw, _mm256_set1_epi8(15))}; }
HEED_INLINE Quads high_nibbles(Quads x) { return low_nibbles({_mm256_srli_epi16(x.raw, 4)}); }

/// Bytes 0 and 2 of each lane, and bytes 1 and 3, widened without a sign.
HEED_INLINE Pairs even_bytes(Quads x) { return {_mm256_and_si256(x.raw, _mm256_set1_epi16(255))}; }
HEED_INLINE Pairs odd_bytes(Quads x) { return {_mm256_srli_epi16(x.raw, 8)}; }

/// The bytes of `a` have no sign, and those of `b` have one. Each pair of products is summed in 16 bits, and saturates.
HEED_INLINE Pairs dot_in_halves(Quads a, Quads b) { return {_mm256_maddubs_epi16(a.raw, b.raw)}; }
HEED_INLINE Pairs add_in_halves(Pairs a, Pairs b) { return {_mm256_add_epi16(a.raw, b.raw)}; }
HEED_INLINE Pairs sum_of_halves(Pairs x) { return dot(x, {_mm256_set1_epi16(1)}); }

/// sum + all four products, for a CPU with VNNI.
HEED_INLINE Pairs fused_dot_add(Quads a, Quads b, Pairs sum) {
#if HEED_X86_ASSEMBLY
  __asm__("%{vex%} vpdpbusd {%2, %1, %0|%0, %1, %2}" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
  return sum;
#else
  return {_mm256_dpbusd_avx_epi32(sum.raw, a.raw, b.raw)};
#endif
}

#include "heed/simd/math.inl"

}  // namespace avx2
}  // namespace HEED_ABI_NAMESPACE
}  // namespace heed::detail
HEED_END_TARGET
#endif
