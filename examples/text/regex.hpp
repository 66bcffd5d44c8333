#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "unicode.hpp"

namespace text {

/// A Unicode regular expression, on PCRE2.
class Regex {
 public:
  explicit Regex(std::string_view pattern) {
    refuse_other_dialect(pattern);
    const std::string spelt = with_unicode_spaces(pattern);
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_ = {pcre2_compile(reinterpret_cast<PCRE2_SPTR>(spelt.data()), spelt.size(),
                           PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &offset, nullptr),
             pcre2_code_free};
    if (code_ == nullptr) refuse("the tokenizer's pattern " + quote(pattern) + " cannot be used: ", error);
  }

  /// Appends each match in `valid` to `pieces`, and what lies between the matches too if `with_gaps`.
  void split(std::string_view valid, bool with_gaps, std::vector<std::string>& pieces) const {
    const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(pcre2_match_data_create(1, nullptr),
                                                                               pcre2_match_data_free);
    for (std::size_t at = 0; at < valid.size();) {
      const int result = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(valid.data()), valid.size(), at,
                                     PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), nullptr);
      if (result < PCRE2_ERROR_NOMATCH) refuse("the tokenizer's pattern failed on this text: ", result);
      const PCRE2_SIZE* found = pcre2_get_ovector_pointer(match.get());
      const std::size_t begin = result < 0 ? valid.size() : found[0];
      const std::size_t end = result < 0 ? valid.size() : found[1];
      if (begin < at || end < begin || end == at) throw std::runtime_error("the tokenizer's pattern matches backward");
      if (with_gaps && begin > at) pieces.emplace_back(valid.substr(at, begin - at));
      if (end > begin) pieces.emplace_back(valid.substr(begin, end - begin));
      at = end;
    }
  }

 private:
  /// Hugging Face's patterns are Oniguruma's. These parts of them would compile here, but with another meaning.
  static void refuse_other_dialect(std::string_view pattern) {
    bool in_class = false;
    for (std::string_view rest = pattern; !rest.empty();
         rest.remove_prefix(std::min<std::size_t>(rest[0] == '\\' ? 2 : 1, rest.size()))) {
      if (rest.starts_with("\\p{") || rest.starts_with("\\P{")) {
        rest.remove_prefix(std::min(rest.find('}'), rest.size() - 1));
        continue;
      }
      for (const std::string_view part : {"\\h", "\\H", "\\v", in_class ? "[" : "(?m", in_class ? "&&" : "}+", "{,"}) {
        if (rest.starts_with(part) && !(in_class && part == "{,"))
          throw std::runtime_error("the tokenizer's pattern " + quote(pattern) + " has " + quote(part) +
                                   ", which is not supported there");
      }
      in_class = rest[0] == '[' || (in_class && rest[0] != ']');
    }
  }

  /// PCRE2's \s has one character more than Unicode's and Hugging Face's, U+180E. From 10.40 on, it can name theirs.
  static std::string with_unicode_spaces(std::string_view pattern) {
    std::string spelt;
    for (std::size_t size = 0; !pattern.empty(); pattern.remove_prefix(size)) {
      const std::string_view item = pattern.substr(0, pattern[0] == '\\' ? 2 : 1);
      const bool replaced = PCRE2_MINOR >= 40 && (item == "\\s" || item == "\\S");
      spelt += !replaced ? item : item == "\\s" ? "\\p{White_Space}" : "\\P{White_Space}";
      size = item.size();
    }
    return spelt;
  }

  [[noreturn]] static void refuse(const std::string& start, int error) {
    std::array<PCRE2_UCHAR, 256> message{};
    pcre2_get_error_message(error, message.data(), message.size());
    throw std::runtime_error(start + reinterpret_cast<const char*>(message.data()));
  }

  std::shared_ptr<pcre2_code> code_;
};

}  // namespace text
