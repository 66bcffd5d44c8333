// heed::Error, and the one way in which the library raises it.
#pragma once

#include <array>
#include <bit>
#include <concepts>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "heed/core/config.hpp"

/// Receives the message, a `const char*`, in builds without exceptions. It must not return.
#ifndef HEED_ON_ERROR
#define HEED_ON_ERROR(message) (std::fprintf(stderr, "%s\n", message), std::abort())
#endif

namespace heed {

/// Bad input. The message names the function, what it expected and what it found.
///
/// Use: try { (void)x[-1]; } catch (const heed::Error& error) { std::cerr << error.what(); }
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail {

/// One part of a message. It is formatted only on failure, so a check that passes costs a comparison.
class MessagePart {
 public:
  MessagePart(const char* text) : kind_(Kind::c_string), data_(text), number_(0) {}
  MessagePart(std::string_view text) : data_(text.data()), number_(static_cast<long long>(text.size())) {}
  MessagePart(const std::string& text) : MessagePart(std::string_view(text)) {}
  template <std::integral I>
  MessagePart(I number) : kind_(Kind::integer), number_(static_cast<long long>(number)) {}
  MessagePart(double real) : kind_(Kind::real), number_(std::bit_cast<long long>(real)) {}
  template <std::convertible_to<std::span<const Index>> Shape>
  MessagePart(const Shape& shape)
      : kind_(Kind::shape), data_(std::span(shape).data()), number_(std::ssize(std::span(shape))) {}

  HEED_COLD void append_to(std::string& message) const {
    std::array<char, 32> digits{};
    if (kind_ == Kind::c_string) message += static_cast<const char*>(data_);
    if (kind_ == Kind::text) message.append(static_cast<const char*>(data_), static_cast<std::size_t>(number_));
    if (kind_ == Kind::integer) std::snprintf(digits.data(), digits.size(), "%lld", number_);
    if (kind_ == Kind::real) std::snprintf(digits.data(), digits.size(), "%.15g", std::bit_cast<double>(number_));
    message += digits.data();
    if (kind_ != Kind::shape) return;
    message += '[';
    for (long long axis = 0; axis < number_; ++axis)
      MessagePart(static_cast<const Index*>(data_)[axis]).append_to(message += axis == 0 ? "" : ", ");
    message += ']';
  }

 private:
  enum class Kind { c_string, text, integer, real, shape };
  Kind kind_ = Kind::text;
  const void* data_ = nullptr;
  long long number_;  // an integer, the bits of a real, or the length of a text or a shape
};

inline std::string join(std::initializer_list<MessagePart> parts) {
  std::string text;
  for (const MessagePart& part : parts) part.append_to(text);
  return text;
}

[[noreturn]] inline void fail_with(const std::string& message) {
#if HEED_EXCEPTIONS
  throw Error(message);
#else
  HEED_ON_ERROR(message.c_str());
  std::abort();
#endif
}

/// Raises "heed::<function>: <parts>".
[[noreturn]] HEED_COLD inline void fail(std::string_view function, std::initializer_list<MessagePart> parts) {
  fail_with(join({"heed::", function, ": ", join(parts)}));
}

}  // namespace detail
}  // namespace heed
