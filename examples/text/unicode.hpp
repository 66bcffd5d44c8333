// UTF-8, on utf8proc, and how to show any bytes so that they stay text.
#pragma once

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace text {

using CodePoint = std::int32_t;

/// Removes the first character of `bytes`, and returns it. A byte that starts none is removed alone, and gives -1.
inline CodePoint take_character(std::string_view& bytes) {
  CodePoint point = -1;
  const auto size =
      utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(bytes.data()), std::ssize(bytes), &point);
  bytes.remove_prefix(size > 0 ? static_cast<std::size_t>(size) : 1);
  return size > 0 ? point : -1;
}

inline void append(std::string& bytes, CodePoint point) {
  std::array<utf8proc_uint8_t, 4> encoded{};
  const auto size = utf8proc_encode_char(point, encoded.data());
  bytes.append(encoded.begin(), encoded.begin() + size);
}

inline bool is_utf8(std::string_view bytes) {
  while (!bytes.empty()) {
    if (take_character(bytes) < 0) return false;
  }
  return true;
}

inline bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

/// Unicode's White_Space.
inline bool is_space(CodePoint point) {
  const utf8proc_category_t kind = utf8proc_category(point);
  return (point >= '\t' && point <= '\r') || point == 0x85 ||
         (kind >= UTF8PROC_CATEGORY_ZS && kind <= UTF8PROC_CATEGORY_ZP);
}

inline std::string_view without_first_spaces(std::string_view valid) {
  for (std::string_view rest = valid; !rest.empty() && is_space(take_character(rest));) valid = rest;
  return valid;
}

inline std::string_view without_last_spaces(std::string_view valid) {
  std::size_t end = 0;
  for (std::string_view rest = valid; !rest.empty();) {
    if (!is_space(take_character(rest))) end = valid.size() - rest.size();
  }
  return valid.substr(0, end);
}

/// How many bytes at the end start a character that later bytes may finish.
inline std::size_t unfinished_bytes(std::string_view bytes) {
  for (std::size_t have = 1; have <= 3 && have <= bytes.size(); ++have) {
    const char first = bytes[bytes.size() - have];
    if (continues_character(first)) continue;
    const auto lead = static_cast<unsigned char>(first);
    return have < (lead >= 0xF0 ? 4U : lead >= 0xE0 ? 3U : lead >= 0xC0 ? 2U : 1U) ? have : 0;
  }
  return 0;
}

/// Whether a terminal or a browser would act on a character: controls, and those that reorder the text around them.
inline bool is_command(CodePoint point) {
  return utf8proc_category(point) == UTF8PROC_CATEGORY_CC || (point >= 0x2028 && point <= 0x202E) ||
         (point >= 0x2066 && point <= 0x2069);
}

/// Valid UTF-8, with commands and stray bytes spelt out as \n or \x1b. The characters in `except` are left alone.
inline std::string shown(std::string_view bytes, std::string_view except = "") {
  std::string result;
  while (!bytes.empty()) {
    std::string_view character = bytes;
    const CodePoint point = take_character(bytes);
    character.remove_suffix(bytes.size());
    if ((point >= 0 && !is_command(point)) || except.find(character) != std::string_view::npos) {
      result += character;
    } else if (point == '\n' || point == '\t') {
      result += point == '\n' ? "\\n" : "\\t";
    } else {
      for (const char letter : character) {
        const auto byte = static_cast<unsigned char>(letter);
        result += {'\\', 'x', "0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
      }
    }
  }
  return result;
}

/// For a message.
inline std::string quote(std::string_view bytes) {
  constexpr std::size_t most = 400;
  return std::string("'").append(shown(bytes.substr(0, most))).append(bytes.size() > most ? "...'" : "'");
}

/// Valid text, cut or padded on the left to fill so many of a terminal's columns.
inline std::string fitted(std::string_view valid, int columns) {
  std::string result;
  while (!valid.empty()) {
    const CodePoint point = take_character(valid);
    if (utf8proc_charwidth(point) > columns) break;
    columns -= utf8proc_charwidth(point);
    append(result, point);
  }
  return result.insert(0, static_cast<std::size_t>(columns), ' ');
}

}  // namespace text
