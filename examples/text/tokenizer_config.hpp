// A folder's tokenizer as transformers builds it: tokenizer.json, and the files beside it that can overrule that.
#pragma once

#include <filesystem>

#include "tokenizer.hpp"

namespace text {

struct PretrainedTokenizer : Tokenizer {
  Side kept;          // of a text that is too long
  double max_length;  // the most tokens of a text, which may be more than the model has positions for
};

/// `model` is config.json. Where the files disagree about how a text is cut up, that is an error.
PretrainedTokenizer read_tokenizer(const std::filesystem::path& folder, const Settings& model);

}  // namespace text
