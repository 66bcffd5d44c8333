// Which numbers a type can hold. Every conversion of a user's values asks here, so that none overflows unseen.
#pragma once

#include <cmath>
#include <limits>
#include <type_traits>
#include <utility>

#include "heed/core/element.hpp"
#include "heed/core/error.hpp"

namespace heed {
namespace detail {

/// The least magnitude that a floating type rounds to infinity.
constexpr double overflow_of(Element type) {
  if (type == Element::f16) return 65520;
  if (type == Element::bf16) return 0x1.FFp127;
  return type == Element::f32 ? 0x1.FFFFFFp127 : infinity<double>;
}

/// A 16-bit float as a float, and any other number as it is.
template <class T>
using Widened = std::conditional_t<is_16_bit_float<T>, float, T>;

/// Whether some value of From is outside the range of To.
template <class To, class From>
constexpr bool may_overflow() {
  if constexpr (!Number<To> || !Number<From> || std::is_same_v<To, bool> || std::is_same_v<To, From>) {
    return false;
  } else if constexpr (std::is_integral_v<To>) {
    return !std::is_integral_v<From> || (std::is_signed_v<From> && !std::is_signed_v<To>) ||
           std::numeric_limits<From>::digits > std::numeric_limits<To>::digits;
  } else if constexpr (std::is_integral_v<From>) {
    return std::is_same_v<To, Eigen::half> && std::numeric_limits<From>::digits > 15;
  } else {
    return sizeof(To) <= sizeof(From) && !std::is_same_v<From, Eigen::half>;
  }
}

/// False if a finite `number` would become infinite as a To, or if its whole part is no value of an integer To. It has
/// no branch, so that a loop over it vectorises.
template <class To, class From>
HEED_INLINE bool is_in_range(From number) {
  const auto value = +static_cast<Widened<From>>(number);
  if constexpr (!std::is_integral_v<To>) {
    constexpr auto limit =
        is_16_bit_float<To> ? static_cast<float>(overflow_of(element_of<To>)) : infinity<Widened<To>>;
    const bool is_large = std::abs(static_cast<Widened<To>>(value)) >= limit;
    if constexpr (std::is_integral_v<From>) return !is_large;
    if constexpr (!std::is_integral_v<From>) return is_large == (std::abs(value) == infinity<Widened<From>>);
  } else if constexpr (std::is_integral_v<From>) {
    return (int{std::cmp_greater_equal(value, +lowest<To>)} &
            int{std::cmp_less_equal(value, +(std::numeric_limits<To>::max)())}) != 0;
  } else {
    constexpr auto end = 2 * static_cast<Widened<From>>(std::uint64_t{1} << (std::numeric_limits<To>::digits - 1));
    constexpr auto least = static_cast<Widened<From>>(lowest<To>);
    return (int{value - least > -1} & int{value < end}) != 0;
  }
}

/// As `is_in_range`, and an integer type must hold the number with nothing cut off.
template <class To, class From>
HEED_INLINE bool can_hold(From number) {
  if constexpr (std::is_integral_v<To> && !std::is_integral_v<From>) {
    if (static_cast<Widened<From>>(number) != std::trunc(static_cast<Widened<From>>(number))) return false;
  }
  return is_in_range<To>(number);
}

/// Raises an error about a `value` that To cannot hold. `subject` comes before it: "x holds".
template <class To>
[[noreturn]] HEED_COLD void refuse_value(std::string_view function, std::string_view subject, double value,
                                         const char* cure = "") {
  fail(function, {subject, " ", value, ", but its new type holds only ", std::is_integral_v<To> ? "whole " : "",
                  "numbers from ", static_cast<double>(std::numeric_limits<To>::lowest()), " to ",
                  static_cast<double>((std::numeric_limits<To>::max)()), cure});
}

}  // namespace detail

/// A number that is used with an array of T, and so is converted to T. A floating type rounds it, but not to infinity.
/// An integer type or bool must hold it exactly, so `ids * 0.5` is an error and not zeros.
template <class T>
struct PlainNumber {
  /// From any number that fits.
  template <detail::Number N>
  PlainNumber(N number) {
    if (!detail::can_hold<T>(number)) {
      detail::refuse_value<T>("PlainNumber", "the number is", static_cast<double>(number),
                              "; convert the array, as in heed::Tensor<double, 2>(x)");
    }
    value = static_cast<T>(number);
  }

  T value;  // the number, as a T
};

}  // namespace heed
