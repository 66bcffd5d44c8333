// The first stage of a tokenizer: one spelling for each text.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <string>
#include <vector>

#include "settings.hpp"
#include "unicode.hpp"

namespace text {

class Normalizer {
 public:
  explicit Normalizer(const Settings& settings) { add(settings); }

  std::string operator()(std::string_view valid) const {
    std::string result(valid);
    for (const auto& step : steps_) result = step(result);
    return result;
  }

 private:
  void add(const Settings& step) {
    if (!step.given()) return;
    const std::string type = step["type"].string();
    step["type"].expect({"Sequence", "BertNormalizer", "NFC", "NFD", "Lowercase"});
    if (type == "Sequence") {
      for (const Settings& part : step["normalizers"].items()) add(part);
    } else if (type == "BertNormalizer") {
      const bool lowers = step["lowercase"].flag(true);
      if (step["clean_text"].flag(true)) add_for_each(clean);
      if (step["handle_chinese_chars"].flag(true)) add_for_each(set_ideograph_apart);
      if (step["strip_accents"].flag(lowers)) {
        add_form(UTF8PROC_DECOMPOSE);
        add_for_each(drop_accent);
      }
      if (lowers) add_for_each(lower);
    } else if (type == "Lowercase") {
      add_for_each(lower);
    } else {
      add_form(type == "NFC" ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE);
    }
  }

  void add_for_each(void (*rewrite)(CodePoint, std::string&)) {
    steps_.emplace_back([rewrite](std::string_view valid) {
      std::string result;
      while (!valid.empty()) rewrite(take_character(valid), result);
      return result;
    });
  }

  void add_form(utf8proc_option_t form) {
    steps_.emplace_back([form](std::string_view valid) {
      std::vector<CodePoint> points = decomposed(valid);
      if (form == UTF8PROC_COMPOSE) {  // STABLE leaves apart the pairs that Unicode excludes from composition.
        const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
        points.resize(static_cast<std::size_t>(utf8proc_normalize_utf32(points.data(), std::ssize(points), options)));
      }
      std::string result;
      for (const CodePoint point : points) append(result, point);
      return result;
    });
  }

  /// NFD. The marks after a letter are sorted here, since utf8proc's own sort is quadratic in their number.
  static std::vector<CodePoint> decomposed(std::string_view valid) {
    std::vector<CodePoint> points;
    points.reserve(valid.size());
    while (!valid.empty()) {
      std::array<CodePoint, 4> parts{};  // No canonical decomposition is longer.
      const auto count =
          utf8proc_decompose_char(take_character(valid), parts.data(), parts.size(), UTF8PROC_DECOMPOSE, nullptr);
      points.insert(points.end(), parts.begin(), parts.begin() + std::clamp<std::ptrdiff_t>(count, 0, parts.size()));
    }
    const auto rank = [](CodePoint point) { return utf8proc_get_property(point)->combining_class; };
    for (auto marks = points.begin(); marks != points.end();) {
      const auto end = std::find_if(marks, points.end(), [&](CodePoint point) { return rank(point) == 0; });
      if (end - marks > 1) std::stable_sort(marks, end, [&](CodePoint a, CodePoint b) { return rank(a) < rank(b); });
      marks = end == marks ? end + 1 : end;
    }
    return points;
  }

  static void clean(CodePoint point, std::string& to) {
    const utf8proc_category_t kind = utf8proc_category(point);
    if (point == '\t' || point == '\n' || point == '\r' ||
        (kind >= UTF8PROC_CATEGORY_ZS && kind <= UTF8PROC_CATEGORY_ZP)) {
      to += ' ';
    } else if (point != 0xFFFD && (kind < UTF8PROC_CATEGORY_CC || kind > UTF8PROC_CATEGORY_CO)) {
      append(to, point);
    }
  }

  /// The blocks are those of Hugging Face's tokenizers, which start Extension E at 2B920 and not 2B820.
  static void set_ideograph_apart(CodePoint point, std::string& to) {
    const auto in = [point](CodePoint first, CodePoint last) { return point >= first && point <= last; };
    const bool ideograph = in(0x3400, 0x4DBF) || in(0x4E00, 0x9FFF) || in(0xF900, 0xFAFF) || in(0x20000, 0x2A6DF) ||
                           in(0x2A700, 0x2B81F) || in(0x2B920, 0x2CEAF) || in(0x2F800, 0x2FA1F);
    if (ideograph) to += ' ';
    append(to, point);
    if (ideograph) to += ' ';
  }

  static void drop_accent(CodePoint point, std::string& to) {
    if (utf8proc_category(point) != UTF8PROC_CATEGORY_MN) append(to, point);
  }

  static void lower(CodePoint point, std::string& to) {
    append(to, utf8proc_tolower(point));
    if (point == 0x130) append(to, 0x307);  // The one capital that becomes two characters: a dotted I keeps its dot.
  }

  std::vector<std::function<std::string(std::string_view)>> steps_;
};

}  // namespace text
