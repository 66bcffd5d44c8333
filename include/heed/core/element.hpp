// Element types as run-time data, so that a kernel is compiled once and not once for each mix of types.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "heed/core/config.hpp"

namespace heed {

/// A way to store a layer's weights: as integers of 8 bits, with a half scale for each block of 32. It holds the values
/// of ggml's Q8_0.
struct Q8 {};

/// A way to store a layer's weights: as integers of 4 bits, with a half scale for each block of 32. It holds the values
/// of ggml's Q4_0.
struct Q4 {};

/// A way to store a layer's weights: as integers of 16 bits, with a float scale for each block of 384. They take half
/// the memory of float, multiply as Precision::fast() does, and err less than Eigen::half.
struct Q16 {};

namespace detail {

template <class T>
inline constexpr bool is_quantised = std::is_same_v<T, Q8> || std::is_same_v<T, Q4> || std::is_same_v<T, Q16>;

/// Two 16-bit integers that a product sums together, with the first in the low half; or a 32-bit sum of such products.
enum class Pair : std::int32_t {};

template <class T>
inline constexpr bool is_16_bit_float = std::is_same_v<T, Eigen::half> || std::is_same_v<T, Eigen::bfloat16>;

}  // namespace detail

/// The type in which elements stored as T are summed: float for Eigen::half, Eigen::bfloat16, int8, Q4, Q8 and Q16, and
/// else T.
template <class T>
using ComputeType =
    std::conditional_t<detail::is_16_bit_float<T> || std::is_same_v<T, std::int8_t> || detail::is_quantised<T>, float,
                       T>;

}  // namespace heed

namespace heed::detail {

enum class Element : std::uint8_t { u8, u16, u32, u64, i8, i16, i32, i64, f16, bf16, f32, f64, long_double };

/// The floating types that the kernels take.
template <class T>
inline constexpr bool is_supported_float = std::is_same_v<T, float> || std::is_same_v<T, double> || is_16_bit_float<T>;

template <class T>
concept Number = std::is_arithmetic_v<T> || is_16_bit_float<T>;

template <class T>
inline constexpr T infinity = std::numeric_limits<T>::infinity();

template <class T>
inline constexpr T not_a_number = std::numeric_limits<T>::quiet_NaN();

template <class T>
inline constexpr T lowest = std::numeric_limits<T>::lowest();

template <Number T>
inline constexpr Element element_of = [] {
  if constexpr (std::is_integral_v<T>) {
    const int width = sizeof(T) == 8 ? 3 : static_cast<int>(sizeof(T) / 2);
    return static_cast<Element>(width + (std::is_signed_v<T> ? static_cast<int>(Element::i8) : 0));
  } else if constexpr (is_16_bit_float<T>) {
    return std::is_same_v<T, Eigen::half> ? Element::f16 : Element::bf16;
  } else {
    return std::is_same_v<T, float> ? Element::f32 : std::is_same_v<T, double> ? Element::f64 : Element::long_double;
  }
}();

/// Returns `visit(T())` for the type T that `type` names.
template <class Visit>
decltype(auto) visit_element(Element type, Visit&& visit) {
  switch (type) {  // clang-format off
    case Element::u8: return visit(std::uint8_t{});
    case Element::u16: return visit(std::uint16_t{});
    case Element::u32: return visit(std::uint32_t{});
    case Element::u64: return visit(std::uint64_t{});
    case Element::i8: return visit(std::int8_t{});
    case Element::i16: return visit(std::int16_t{});
    case Element::i32: return visit(std::int32_t{});
    case Element::i64: return visit(std::int64_t{});
    case Element::f16: return visit(Eigen::half{});
    case Element::bf16: return visit(Eigen::bfloat16{});
    case Element::f32: return visit(0.0F);
    case Element::f64: return visit(0.0);
    default: return visit(0.0L);
  }  // clang-format on
}

inline constexpr std::uint8_t element_sizes[] = {1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, sizeof(long double)};
constexpr Index element_size(Element type) { return element_sizes[static_cast<int>(type)]; }

constexpr bool is_floating(Element type) { return type >= Element::f16; }

/// The T at an address of any alignment.
template <class T>
T load_unaligned(const std::byte* address) {
  T value;
  std::memcpy(static_cast<void*>(&value), address, sizeof value);
  return value;
}

/// Narrows without making a finite number infinite: a bias of -1e300 must not turn into a mask.
template <class To, class From>
To saturate(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_floating_point_v<To> && sizeof(From) > sizeof(To)) {
    if (value < From(lowest<To>) && value > -infinity<From>) return lowest<To>;
    if (value > From(-lowest<To>) && value < infinity<From>) return -lowest<To>;
  }
  return static_cast<To>(value);
}

/// One element of any type, as a float, a double or a long double.
template <class To>
HEED_NOINLINE To read_element(Element type, const std::byte* address) {
  return visit_element(type, [=]<class From>(From) { return saturate<To>(load_unaligned<From>(address)); });
}

}  // namespace heed::detail
