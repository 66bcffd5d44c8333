#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "settings.hpp"

namespace text {

using Ids = std::vector<int>;

/// A token that is picked out of a text whole.
struct AddedToken {
  std::string content;
  bool normalized = false;  // It is looked for in the normalized text.
  std::optional<int> stated_id{};
  Settings source{};  // if it was read from an object, which may have more settings

  /// From a string, or an object as tokenizers writes one.
  static AddedToken read(const Settings& token, bool special);
};

/// What is left of a text that may have been cut.
struct Excerpt {
  Ids ids;
  std::size_t total;  // the tokens of the whole text; if not `counted`, it has more
  bool counted;
};

enum class Side { start, end };

/// A Hugging Face tokenizer.json with byte-level BPE or WordPiece. Any other step is refused by name. The file's own
/// truncation and padding are not applied, just as transformers does not apply them.
class Tokenizer {
 public:
  explicit Tokenizer(const Settings& file);

  /// With these added tokens in place of the file's own.
  Tokenizer(const Settings& file, const std::vector<AddedToken>& added);

  /// The text's own tokens. It must be UTF-8.
  Ids encode(std::string_view text) const;

  /// At most so many tokens from one side of a text, at a cost that follows that number and not the text's length.
  Excerpt excerpt(std::string_view text, std::size_t most, Side kept) const;

  /// Adds the tokens that the model expects around a text, such as [CLS] and [SEP].
  Ids framed(Ids ids) const;

  /// What a token stands for, which in BPE may be part of a character. Empty for an id that is not in use.
  std::string bytes(int id) const;

 private:
  class Stages;
  std::shared_ptr<const Stages> stages_;
};

}  // namespace text
