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

  bool drops_spaces() const { return !steps_.empty() && !steps_[0].keeps_gaps; }

  std::vector<std::string> operator()(std::string_view valid) const {
    std::vector<std::string> words{std::string(valid)};
    for (const Step& step : steps_) {
      std::vector<std::string> pieces;
      for (std::string& word : words) {
        if (step.starts_with_space && !word.starts_with(' ')) word.insert(word.begin(), ' ');
        step.pattern.split(word, step.keeps_gaps, pieces);
      }
      words = std::move(pieces);
    }
    return words;
  }

 private:
  struct Step {
    Regex pattern;
    bool keeps_gaps = true;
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
          {Regex(step["use_regex"].flag(true) ? gpt2_words : "(?s).+"), true, step["add_prefix_space"].flag()});
      byte_level_ = true;
    } else if (type == "Digits") {
      steps_.push_back({Regex(step["individual_digits"].flag() ? R"(\p{N})" : R"(\p{N}+)")});
    } else if (type == "Split") {
      step["behavior"].expect({"Isolated"});
      step["pattern"]["String"].expect_absent();
      steps_.push_back({Regex(step["pattern"]["Regex"].string())});
    } else {  // To BERT, all of ASCII's symbols are punctuation.
      steps_.push_back({Regex(R"([^\s\p{P}$+<=>^`|~]+|\S)"), false});
    }
  }

  std::vector<Step> steps_;
  bool byte_level_ = false;
};

}  // namespace text
