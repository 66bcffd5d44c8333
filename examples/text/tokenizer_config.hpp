// A folder's tokenizer as transformers builds it: tokenizer.json, and the files beside it that can overrule that.
#pragma once

#include <filesystem>

#include "tokenizer.hpp"

namespace text {

/// The patterns with which Qwen's tokenizers cut a text into words.
inline constexpr const char* qwen2_words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr const char* qwen3_5_words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

struct PretrainedTokenizer : Tokenizer {
  Side kept;          // of a text that is too long
  double max_length;  // the most tokens of a text, which may be more than the model has positions for
};

/// `model` is config.json. Where the files disagree about how a text is cut up, that is an error. If it `lowers`, a
/// text is first put in lower case.
PretrainedTokenizer read_tokenizer(const std::filesystem::path& folder, const Settings& model, bool lowers);

}  // namespace text
