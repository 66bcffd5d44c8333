// Numbers as a command line spells them.
#pragma once

#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <optional>
#include <string>
#include <type_traits>

namespace example {

/// Nothing unless all of `text`, but for spaces around it, is a number that a T can hold. An integer is decimal
/// whatever zeros lead it, and hexadecimal after "0x".
template <class T>
std::optional<T> parse_number(std::string text) {
  text.erase(text.find_last_not_of(' ') + 1).erase(0, text.find_first_not_of(' '));
  if (text.empty()) return std::nullopt;
  const char* end = text.data() + text.size();
  if constexpr (std::is_floating_point_v<T>) {
    char* stop = nullptr;
    errno = 0;
    const double value = std::strtod(text.c_str(), &stop);
    return stop == end && (errno == 0 || std::isfinite(value)) ? std::optional(value) : std::nullopt;
  } else {
    const bool hexadecimal = text.starts_with("0x") || text.starts_with("0X");
    const char* digits = text.data() + (hexadecimal ? 2 : text[0] == '+' ? 1 : 0);
    if (digits != text.data() && *digits == '-') return std::nullopt;
    T value{};
    const auto [stop, error] = std::from_chars(digits, end, value, hexadecimal ? 16 : 10);
    return stop == end && error == std::errc() ? std::optional(value) : std::nullopt;
  }
}

/// The values that a flag takes. NaN is in no range.
template <class T>
struct Range {
  T least = std::is_floating_point_v<T> ? -std::numeric_limits<T>::infinity() : std::numeric_limits<T>::lowest();
  T most = std::is_floating_point_v<T> ? std::numeric_limits<T>::infinity() : (std::numeric_limits<T>::max)();
};

}  // namespace example
