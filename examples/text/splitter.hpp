// The second stage of a tokenizer, its "pre_tokenizer": cuts a text into words, across which no token reaches.
#pragma once

#include <string>
#include <vector>

#include "regex.hpp"
#include "settings.hpp"

namespace text {

class Splitter {
 public:
  explicit Splitter(const Settings& settings) { add(settings); }

  /// Whether the vocabulary spells bytes, and not characters.
  bool byte_level() const { return byte_level_; }

  std::vector<std::string> operator()(std::string_view valid) const {
    std::vector<std::string> words{std::string(valid)};
    for (const Step& step : steps_) {
      std::vector<std::string> pieces;
      for (std::string& word : words) {
        if (step.starts_with_space && !word.starts_with(' ')) word.insert(word.begin(), ' ');
        step.pattern.split(word, [&](std::string_view piece, bool is_match) {
          if (step.kept == Kept::all || is_match == (step.kept == Kept::matches)) pieces.emplace_back(piece);
        });
      }
      words = std::move(pieces);
    }
    return words;
  }

 private:
  enum class Kept { all, matches, gaps };

  struct Step {
    Regex pattern;
    Kept kept = Kept::all;
    bool starts_with_space = false;
  };

  void add(const Settings& step) {
    if (!step.given()) return;
    const std::string type = step["type"].string();
    step["type"].expect({"Sequence", "ByteLevel", "Digits", "Split", "BertPreTokenizer"});
    if (byte_level_) step["type"].refuse("no step is supported after ByteLevel");
    if (steps_.size() == 16) step["type"].refuse("the limit is 16 steps");
    if (type == "Sequence") {
      for (const Settings& part : step["pretokenizers"].items()) add(part);
    } else if (type == "ByteLevel") {
      const char* gpt2_words = R"('(?:[stmd]|re|ve|ll)| ?(?:\p{L}+|\p{N}+|[^\s\p{L}\p{N}]+)|\s+(?!\S)|\s+)";
      steps_.push_back(
          {Regex(step["use_regex"].flag(true) ? gpt2_words : "(?m).+"), Kept::all, step["add_prefix_space"].flag()});
      byte_level_ = true;
    } else if (type == "Digits") {
      steps_.push_back({Regex(step["individual_digits"].flag() ? R"(\p{N})" : R"(\p{N}+)")});
    } else if (type == "Split") {
      step["behavior"].expect({"Isolated", "Removed"});
      const bool is_literal = step["pattern"]["String"].given();
      const Kept not_removed = step["invert"].flag(false) ? Kept::matches : Kept::gaps;
      steps_.push_back({Regex(step["pattern"][is_literal ? "String" : "Regex"].string(), is_literal),
                        step["behavior"].string() == "Removed" ? not_removed : Kept::all});
    } else {  // To BERT, all of ASCII's symbols are punctuation.
      steps_.push_back({Regex(R"([^\s\p{P}$+<=>^`|~]+|\S)"), Kept::matches});
    }
  }

  std::vector<Step> steps_;
  bool byte_level_ = false;
};

}  // namespace text
