// The vector layer for any CPU, on 16 bytes of whatever the compiler's flags allow.
// This file also says what each operation means, for every back end.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

#include "heed/core/element.hpp"
#include "heed/simd/isa.hpp"

namespace heed::detail {
inline namespace HEED_ABI_NAMESPACE {
namespace portable {

template <class T>
inline constexpr int lanes = static_cast<int>(16 / sizeof(T));

/// The micro-kernel's accumulators: so many rows by so many vectors, an even number.
inline constexpr int tile_rows = 4;
inline constexpr int tile_vectors = 2;

/// The vectors in a tile of the GEMM driver: `tile_vectors`, or one more where a vector is a whole cache line.
inline constexpr int gemm_vectors = 2;

/// Whether loading half types is cheap enough to do inside decode's products, and not once beforehand.
inline constexpr bool widens_in_registers = false;

/// Whether the rows and queries left over at an edge get register tiles of their own shapes, and loops their
/// special cases. False here to save compile time, since every program compiles this back end and few run it.
inline constexpr bool has_edge_kernels = false;

/// Whether it has `fraction` and `scale_by_floor` for float, which make exp two instructions shorter.
inline constexpr bool scales_by_floor = false;
inline constexpr bool divides_by_reciprocal = false;  // See `divide`.

// Eigen's fixed-size arrays serve any compiler. But GCC gives up inlining them in kernels of this size, so where the
// compiler has vectors of its own, they are used.
#if defined(__GNUC__) && !defined(HEED_LANES_ON_EIGEN)
using FloatLanes = float __attribute__((vector_size(16)));
using DoubleLanes = double __attribute__((vector_size(16)));
#define HEED_SELECT(condition, then, otherwise) ((condition) ? (then) : (otherwise))
#else
using FloatLanes = Eigen::Array4f;
using DoubleLanes = Eigen::Array2d;
#define HEED_SELECT(condition, then, otherwise) (condition).select(then, otherwise)
#endif

// clang-format off
template <class T> struct Vec;
template <> struct Vec<float> { FloatLanes raw; };
template <> struct Vec<double> { DoubleLanes raw; };
// clang-format on

/// Reads a vector from an address of any alignment, widening half, bfloat16 and int8 to float.
template <class S>
HEED_INLINE Vec<ComputeType<S>> load(const S* from) {
  Vec<ComputeType<S>> x{};
  if constexpr (std::is_same_v<S, ComputeType<S>>) {
    std::memcpy(static_cast<void*>(&x), from, sizeof x);
  } else {
    x.raw = FloatLanes{static_cast<float>(from[0]), static_cast<float>(from[1]), static_cast<float>(from[2]),
                       static_cast<float>(from[3])};
  }
  return x;
}

template <class T>
HEED_INLINE void store(T* to, Vec<T> x) {
  std::memcpy(to, &x, sizeof x);
}
HEED_INLINE void store(Eigen::half* to, Vec<float> x) {
  for (int lane = 0; lane < lanes<float>; ++lane) to[lane] = Eigen::half(x.raw[lane]);
}

// clang-format off
HEED_INLINE Vec<float> splat(float x) { return {FloatLanes{x, x, x, x}}; }
HEED_INLINE Vec<double> splat(double x) { return {DoubleLanes{x, x}}; }
template <class T> HEED_INLINE Vec<T> operator+(Vec<T> a, Vec<T> b) { return {a.raw + b.raw}; }
template <class T> HEED_INLINE Vec<T> operator-(Vec<T> a, Vec<T> b) { return {a.raw - b.raw}; }
template <class T> HEED_INLINE Vec<T> operator*(Vec<T> a, Vec<T> b) { return {a.raw * b.raw}; }
template <class T> HEED_INLINE Vec<T> operator/(Vec<T> a, Vec<T> b) { return {a.raw / b.raw}; }
// clang-format on

/// a x b + c, rounded once where the hardware can.
template <class T>
HEED_INLINE Vec<T> mul_add(Vec<T> a, Vec<T> b, Vec<T> c) {
  return {a.raw * b.raw + c.raw};
}

/// a == b ? then : otherwise, in each lane.
template <class T>
HEED_INLINE Vec<T> where_equal(Vec<T> a, Vec<T> b, Vec<T> then, Vec<T> otherwise) {
  return {HEED_SELECT(a.raw == b.raw, then.raw, otherwise.raw)};
}

/// a < b ? then : otherwise, in each lane.
template <class T>
HEED_INLINE Vec<T> where_less(Vec<T> a, Vec<T> b, Vec<T> then, Vec<T> otherwise) {
  return {HEED_SELECT(a.raw < b.raw, then.raw, otherwise.raw)};
}

/// Bit i is whether a < b in lane i, or whether a == b.
template <class T>
HEED_INLINE std::uint32_t less_bits(Vec<T> a, Vec<T> b) {
  std::uint32_t bits = 0;
  HEED_UNROLL
  for (int lane = 0; lane < lanes<T>; ++lane) bits |= std::uint32_t{a.raw[lane] < b.raw[lane]} << lane;
  return bits;
}
template <class T>
HEED_INLINE std::uint32_t equal_bits(Vec<T> a, Vec<T> b) {
  std::uint32_t bits = 0;
  HEED_UNROLL
  for (int lane = 0; lane < lanes<T>; ++lane) bits |= std::uint32_t{a.raw[lane] == b.raw[lane]} << lane;
  return bits;
}

/// Lane i is from `then` if bit i is set.
template <class T>
HEED_INLINE Vec<T> where_bits(std::uint32_t bits, Vec<T> then, Vec<T> otherwise) {
  HEED_UNROLL
  for (int lane = 0; lane < lanes<T>; ++lane) {
    if ((bits >> lane & 1) != 0) otherwise.raw[lane] = then.raw[lane];
  }
  return otherwise;
}

/// The larger in each lane. A NaN in `b` is kept; one in `a` may or may not be.
template <class T>
HEED_INLINE Vec<T> maximum(Vec<T> a, Vec<T> b) {
  return {HEED_SELECT(a.raw > b.raw, a.raw, b.raw)};
}

template <class T>
HEED_INLINE Vec<T> minimum(Vec<T> a, Vec<T> b) {
  return {HEED_SELECT(a.raw < b.raw, a.raw, b.raw)};
}

#undef HEED_SELECT

/// Lane i becomes lane i xor 1.
HEED_INLINE Vec<float> swap_pairs(Vec<float> x) { return {FloatLanes{x.raw[1], x.raw[0], x.raw[3], x.raw[2]}}; }
HEED_INLINE Vec<double> swap_pairs(Vec<double> x) { return {DoubleLanes{x.raw[1], x.raw[0]}}; }

/// Shifts the lowest bits of each lane into its exponent field.
template <class T>
HEED_INLINE Vec<T> shift_to_exponent(Vec<T> x) {
  std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t> bits[to_size(lanes<T>)];
  std::memcpy(bits, &x, sizeof x);
  HEED_UNROLL
  for (auto& lane : bits) lane <<= std::numeric_limits<T>::digits - 1;
  std::memcpy(static_cast<void*>(&x), bits, sizeof x);
  return x;
}

/// The exponent field of each positive lane, as a number.
template <class T>
HEED_INLINE Vec<T> exponent_field(Vec<T> x) {
  std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t> bits[to_size(lanes<T>)];
  std::memcpy(bits, &x, sizeof x);
  HEED_UNROLL
  for (int lane = 0; lane < lanes<T>; ++lane)
    x.raw[lane] = static_cast<T>(bits[lane] >> (std::numeric_limits<T>::digits - 1));
  return x;
}

template <class T>
HEED_INLINE Vec<T> square_root(Vec<T> x) {
  for (int lane = 0; lane < lanes<T>; ++lane) x.raw[lane] = x.raw[lane] < 0 ? not_a_number<T> : std::sqrt(x.raw[lane]);
  return x;
}

/// Transposes a square of lanes x lanes.
HEED_INLINE void transpose(Vec<float>* rows) {
  const Vec<float> r[4] = {rows[0], rows[1], rows[2], rows[3]};
  HEED_UNROLL
  for (int i = 0; i < 4; ++i) rows[i].raw = FloatLanes{r[0].raw[i], r[1].raw[i], r[2].raw[i], r[3].raw[i]};
}
HEED_INLINE void transpose(Vec<double>* rows) {
  const Vec<double> r[2] = {rows[0], rows[1]};
  for (int i = 0; i < 2; ++i) rows[i].raw = DoubleLanes{r[0].raw[i], r[1].raw[i]};
}

/// Writes the sums of the lanes of four vectors. Each sum is made in the same order.
template <class T>
HEED_INLINE void store_four_sums(T* to, const Vec<T>* x) {
  HEED_UNROLL
  for (int i = 0; i < 4; ++i) {
    to[i] = x[i].raw[0] + x[i].raw[1];
    if constexpr (lanes<T> == 4) to[i] += x[i].raw[2] + x[i].raw[3];
  }
}

#include "heed/simd/math.inl"
#include "heed/simd/plain_pairs.inl"

}  // namespace portable
}  // namespace HEED_ABI_NAMESPACE
}  // namespace heed::detail
