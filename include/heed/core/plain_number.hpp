#pragma once

#include <limits>
#include <type_traits>
#include <utility>

#include "heed/core/element.hpp"
#include "heed/core/error.hpp"

namespace heed {

/// A number that meets an array of T, and so becomes a T. A floating type rounds it. For an integer type or bool it
/// must be one of the type's values, so `ids * 0.5` is an error and not zeros.
template <class T>
struct PlainNumber {
  /// From any number that fits.
  template <detail::Number N>
  PlainNumber(N number) {
    if constexpr (std::is_integral_v<T>) {
      if (!fits(number)) {
        detail::fail("PlainNumber", {static_cast<double>(number), " is not a whole number from ",
                                     static_cast<double>(detail::lowest<T>), " to ", static_cast<double>(highest),
                                     "; for other numbers, convert the array, as in heed::Tensor<float, 2>(x)"});
      }
    }
    value = static_cast<T>(number);
  }

  T value;  // the number, as a T

 private:
  static constexpr auto highest = (std::numeric_limits<std::conditional_t<std::is_integral_v<T>, T, int>>::max)();

  template <class N>
  static bool fits(N number) {
    if constexpr (std::is_integral_v<N>) {
      return std::cmp_greater_equal(+number, +detail::lowest<T>) && std::cmp_less_equal(+number, +highest);
    } else {
      const auto real = static_cast<double>(number);
      return real >= static_cast<double>(detail::lowest<T>) && real < static_cast<double>(highest) + 1 &&
             real == static_cast<double>(static_cast<T>(real));
    }
  }
};

}  // namespace heed
