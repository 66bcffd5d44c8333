#pragma once

// Oniguruma has some of the names of POSIX's <regex.h>, so here they are others.
// NOLINTBEGIN(readability-identifier-naming)
#define ONIG_ESCAPE_REGEX_T_COLLISION
#define re_registers onig_registers
#define re_pattern_buffer onig_pattern_buffer
#include <oniguruma.h>
#undef re_registers
#undef re_pattern_buffer
// NOLINTEND(readability-identifier-naming)

#include <array>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

#include "unicode.hpp"

namespace text {

/// A Unicode regular expression, on Oniguruma, which is the engine that Hugging Face's patterns are written for.
class Regex {
 public:
  explicit Regex(std::string_view pattern, bool is_literal = false) {
    static OnigEncoding encoding = ONIG_ENCODING_UTF8;
    [[maybe_unused]] static const int started = onig_initialize(&encoding, 1);
    OnigRegex code = nullptr;
    OnigErrorInfo place{};
    const int error = onig_new(&code, bytes(pattern), bytes(pattern) + pattern.size(), ONIG_OPTION_NONE, encoding,
                               is_literal ? ONIG_SYNTAX_ASIS : ONIG_SYNTAX_DEFAULT, &place);
    if (error != ONIG_NORMAL) refuse("the tokenizer's pattern " + quote(pattern) + " cannot be used: ", error, &place);
    code_ = {code, onig_free};
  }

  /// Cuts `valid` at both ends of each match, even an empty one, and calls `take(piece, is_match)` for each piece.
  template <class Take>
  void split(std::string_view valid, const Take& take) const {
    const auto release = [](OnigRegion* region) { onig_region_free(region, 1); };
    const std::unique_ptr<OnigRegion, decltype(release)> match(onig_region_new(), release);
    const OnigUChar* end = bytes(valid) + valid.size();
    std::size_t done = 0;
    for (std::size_t at = 0; at < valid.size();) {
      const int result =
          onig_search(code_.get(), bytes(valid), end, bytes(valid) + at, end, match.get(), ONIG_OPTION_NONE);
      if (result == ONIG_MISMATCH) break;
      if (result < 0) refuse("the tokenizer's pattern failed on this text: ", result, nullptr);
      const auto first = static_cast<std::size_t>(match->beg[0]);
      const auto last = static_cast<std::size_t>(match->end[0]);
      if (first < at || last < first) throw std::runtime_error("the tokenizer's pattern matches backward");
      if (first > done) take(valid.substr(done, first - done), false);
      if (last > first) take(valid.substr(first, last - first), true);
      at =
          (done = last) + (last == first ? 1 : 0);  // After an empty match, the search goes on from the next character.
      while (at < valid.size() && continues_character(valid[at])) ++at;
    }
    if (done < valid.size()) take(valid.substr(done), false);
  }

 private:
  static const OnigUChar* bytes(std::string_view text) { return reinterpret_cast<const OnigUChar*>(text.data()); }

  [[noreturn]] static void refuse(const std::string& start, int error, OnigErrorInfo* place) {
    std::array<OnigUChar, ONIG_MAX_ERROR_MESSAGE_LEN> message{};
    onig_error_code_to_str(message.data(), error, place);
    throw std::runtime_error(start + shown(reinterpret_cast<const char*>(message.data())));
  }

  std::shared_ptr<OnigRegexType> code_;
};

}  // namespace text
