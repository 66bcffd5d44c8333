// heed::Error, and the one way in which the library raises it.
#pragma once

#include <array>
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
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail {

/// One part of a message. It is formatted only on failure, so a check that passes costs a comparison.
class MessagePart {
 public:
  MessagePart(const char* text) : data_(text), number_(-1) {}
  MessagePart(std::string_view text) : data_(text.data()), number_(static_cast<long long>(text.size())) {}
  MessagePart(const std::string& text) : MessagePart(std::string_view(text)) {}
  template <std::integral I>
  MessagePart(I number) : kind_(Kind::integer), number_(static_cast<long long>(number)) {}
  MessagePart(double real) : kind_(Kind::real), real_(real) {}
  MessagePart(std::span<const Index> shape)
      : kind_(Kind::shape), data_(shape.data()), number_(static_cast<long long>(shape.size())) {}

  HEED_COLD void append_to(std::string& message) const {
    if (kind_ == Kind::text) {
      const auto* text = static_cast<const char*>(data_);
      message += number_ < 0 ? std::string_view(text) : std::string_view(text, static_cast<std::size_t>(number_));
    } else if (kind_ == Kind::integer) {
      message += std::to_string(number_);
    } else if (kind_ == Kind::real) {
      std::array<char, 32> digits{};
      std::snprintf(digits.data(), digits.size(), "%.15g", real_);
      message += digits.data();
    } else {
      message += '[';
      for (long long axis = 0; axis < number_; ++axis) {
        message += axis == 0 ? "" : ", ";
        message += std::to_string(static_cast<const Index*>(data_)[axis]);
      }
      message += ']';
    }
  }

 private:
  enum class Kind { text, integer, real, shape };
  Kind kind_ = Kind::text;
  const void* data_ = nullptr;
  long long number_ = 0;
  double real_ = 0;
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
