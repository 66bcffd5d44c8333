#include "tokenizer.hpp"

#include <map>
#include <variant>

#include "added_tokens.hpp"
#include "byte_pairs.hpp"
#include "normalizer.hpp"
#include "splitter.hpp"
#include "word_pieces.hpp"

namespace text {
namespace {

using Model = std::variant<BytePairs, WordPieces>;

Model read_model(const Settings& file, bool byte_level) {
  const Settings model = file["model"];
  model["type"].expect({"BPE", "WordPiece"});
  if (!model["vocab"].given()) model["vocab"].refuse("a tokenizer needs one");
  const bool pairs =
      model["type"].string(model["merges"].given() ? "BPE" : "WordPiece") == "BPE";  // Old files name none.
  if (pairs != byte_level)
    model["type"].refuse("BPE is supported only after a ByteLevel step, and WordPiece only without");
  if (!pairs) return WordPieces(model);
  file["decoder"]["type"].expect({"ByteLevel"});
  return BytePairs(model);
}

std::vector<AddedToken> added_tokens_of(const Settings& file) {
  std::vector<AddedToken> added;
  for (const Settings& token : file["added_tokens"].items()) added.push_back(AddedToken::read(token, false));
  return added;
}

}  // namespace

AddedToken AddedToken::read(const Settings& token, bool special) {
  if (token.is_string()) return {token.string(), !special};
  return {token["content"].string(), token["normalized"].flag(!token["special"].flag(special)),
          token["id"].given() ? std::optional(token["id"].whole()) : std::nullopt, token};
}

class Tokenizer::Stages {
 public:
  Stages(const Settings& file, const std::vector<AddedToken>& added)
      : normalize_(file["normalizer"]), split_(file["pre_tokenizer"]), model_(read_model(file, split_.byte_level())) {
    for (const auto& [token, id] : std::visit(
             [](const auto& model) -> auto& { return model.vocabulary(); }, model_)) {
      tokens[id] = token;
    }
    add_tokens(added, file["model"]["vocab"]);
    add_frame(file["post_processor"]);
  }

  Ids encode(std::string_view text) const {
    Ids ids;
    as_written_.find_in(text, ids, [&](std::string_view stretch) {
      as_normalized_.find_in(normalize_(stretch), ids, [&](std::string_view plain) {
        for (const std::string& word : split_(plain))
          std::visit([&](const auto& model) { model.encode(word, ids); }, model_);
      });
    });
    return ids;
  }

  std::unordered_map<int, std::string> tokens;
  Ids before;
  Ids after;

 private:
  /// As in tokenizers, a token keeps its id in the vocabulary, and the others take the next ids in order, whatever the
  /// file says. The exception is one whose stated id is in the vocabulary: that renames an entry, where a new id would
  /// have no trained embedding.
  void add_tokens(const std::vector<AddedToken>& added, const Settings& vocabulary) {
    int size = 0;
    vocabulary.for_each_member([&](const std::string&, const Settings&) { ++size; });
    int next = size;
    std::map<std::string, std::pair<int, const AddedToken*>> known;  // the id and the last form of each
    for (const AddedToken& token : added) {
      const std::string& content = token.content;
      if (content.empty()) continue;
      const int fresh = token.stated_id.value_or(size) < size ? *token.stated_id : next;
      const int id = known.contains(content) ? known[content].first : vocabulary[content].whole(fresh);
      if (!vocabulary.has(content) || !tokens.contains(id)) tokens[id] = content;
      known[content] = {id, &token};
      next = std::max(next, id + 1);
    }
    for (const auto& [content, entry] : known) {
      const auto [id, token] = entry;
      token->source["single_word"].expect_value(false);
      const AddedTokens::Token found{id, token->source["lstrip"].flag(false), token->source["rstrip"].flag(false)};
      token->normalized ? as_normalized_.add(normalize_(content), found) : as_written_.add(content, found);
    }
  }

  void add_frame(const Settings& step) {
    if (!step.given()) return;
    const std::string type = step["type"].string();
    step["type"].expect({"Sequence", "TemplateProcessing", "BertProcessing", "RobertaProcessing",
                         "ByteLevel"});  // The last moves no token.
    if (type == "Sequence") {
      for (const Settings& part : step["processors"].items()) add_frame(part);
    } else if (type == "BertProcessing" || type == "RobertaProcessing") {
      const auto id_of = [](const Settings& pair) {
        if (pair.items().size() != 2) pair.refuse("must be a token and its id");
        return pair.items()[1].whole();
      };
      before.insert(before.begin(), id_of(step["cls"]));
      after.push_back(id_of(step["sep"]));
    } else if (type == "TemplateProcessing") {
      add_template(step);
    }
  }

  void add_template(const Settings& step) {
    Ids start;
    int texts = 0;
    for (const Settings& item : step["single"].items()) {
      const bool is_text = item["Sequence"].given();
      const Settings part = item[is_text ? "Sequence" : "SpecialToken"];
      if (part["type_id"].whole(0) != 0) part["type_id"].refuse("only 0 is supported");
      texts += is_text ? 1 : 0;
      if (is_text) continue;
      const Settings ids = step["special_tokens"][part["id"].string()]["ids"];
      if (!ids.is_list()) ids.refuse("must be a list");
      for (const Settings& id : ids.items()) (texts == 0 ? start : after).push_back(id.whole());
    }
    if (texts != 1) step["single"].refuse("must hold the text just once");
    before.insert(before.begin(), start.begin(), start.end());
  }

  Normalizer normalize_;
  Splitter split_;
  Model model_;
  AddedTokens as_written_;
  AddedTokens as_normalized_;
};

Tokenizer::Tokenizer(const Settings& file) : Tokenizer(file, added_tokens_of(file)) {}

Tokenizer::Tokenizer(const Settings& file, const std::vector<AddedToken>& added)
    : stages_(std::make_shared<Stages>(file, added)) {}

Ids Tokenizer::encode(std::string_view text) const {
  if (!is_utf8(text)) throw std::runtime_error("the text " + quote(text) + " is not UTF-8");
  return stages_->encode(text);
}

/// Encodes ever longer parts of the text. Cutting one out can change the tokens of the word that is cut, so a part is
/// enough once it has far more tokens than are wanted.
Excerpt Tokenizer::excerpt(std::string_view text, std::size_t most, Side kept) const {
  const std::size_t enough = most + 1024;
  for (std::size_t size = 8 * enough;; size *= 8) {
    const bool whole = size >= text.size() / 8;  // So the parts add little to the cost of the whole.
    std::size_t cut = whole ? 0 : kept == Side::start ? size : text.size() - size;
    while (cut > 0 && continues_character(text[cut])) --cut;
    Ids ids = encode(whole ? text : kept == Side::start ? text.substr(0, cut) : text.substr(cut));
    const std::size_t total = ids.size();
    if (!whole && total <= enough) continue;
    if (total > most) {
      const auto first = kept == Side::start ? ids.begin() : ids.end() - static_cast<std::ptrdiff_t>(most);
      ids = Ids(first, first + static_cast<std::ptrdiff_t>(most));
    }
    return {ids, whole ? total : most, whole};
  }
}

Ids Tokenizer::framed(Ids ids) const {
  ids.insert(ids.begin(), stages_->before.begin(), stages_->before.end());
  ids.insert(ids.end(), stages_->after.begin(), stages_->after.end());
  return ids;
}

std::string Tokenizer::bytes(int id) const {
  const auto found = stages_->tokens.find(id);
  return found == stages_->tokens.end() ? "" : found->second;
}

}  // namespace text
