// The keys and the classes here are those of transformers 5.27.
#include "tokenizer_config.hpp"

#include <algorithm>
#include <charconv>
#include <map>
#include <set>

#include "unicode.hpp"

namespace text {
namespace {

using Strings = std::vector<std::string>;

/// A tokenizer class of transformers. One with `steps` takes only the vocabulary from tokenizer.json, and builds those
/// steps itself. One without takes the file as it is.
struct TokenizerClass {
  Strings names;
  Strings steps{};                                      // as `list_steps` spells them
  std::map<std::string, std::string> special_tokens{};  // its defaults
};

const std::vector<TokenizerClass>& tokenizer_classes() {
  const std::string end = "<|endoftext|>";
  static const std::vector<TokenizerClass> classes{
      {{"PreTrainedTokenizer", "TokenizersBackend", "PythonBackend", "LlamaTokenizer", "BloomTokenizer",
        "RealmTokenizer", "RetriBertTokenizer"}},
      {{"BertTokenizer", "DistilBertTokenizer", "ConvBertTokenizer", "ElectraTokenizer", "MobileBertTokenizer",
        "SqueezeBertTokenizer", "LayoutLMTokenizer", "LxmertTokenizer", "DPRContextEncoderTokenizer",
        "DPRQuestionEncoderTokenizer", "DPRReaderTokenizer"},
       {"BertNormalizer", "BertPreTokenizer"},
       {{"unk_token", "[UNK]"},
        {"sep_token", "[SEP]"},
        {"pad_token", "[PAD]"},
        {"cls_token", "[CLS]"},
        {"mask_token", "[MASK]"}}},
      {{"GPT2Tokenizer", "CodeGenTokenizer"},
       {"ByteLevel"},
       {{"unk_token", end}, {"bos_token", end}, {"eos_token", end}}},
      {{"GPTNeoXTokenizer"},
       {"NFC", "ByteLevel"},
       {{"unk_token", end}, {"bos_token", end}, {"eos_token", end}, {"pad_token", "<|padding|>"}}},
      {{"Qwen2Tokenizer"},
       {"NFC", std::string("Split ") + qwen2_words, "ByteLevel without its pattern"},
       {{"unk_token", end}, {"eos_token", end}, {"pad_token", end}}},
      {{"Qwen3_5Tokenizer"},
       {"NFC", std::string("Split ") + qwen3_5_words, "ByteLevel without its pattern"},
       {{"unk_token", end}, {"eos_token", end}, {"pad_token", end}}},
      {{"RobertaTokenizer"},
       {"ByteLevel"},
       {{"bos_token", "<s>"},
        {"eos_token", "</s>"},
        {"sep_token", "</s>"},
        {"cls_token", "<s>"},
        {"unk_token", "<unk>"},
        {"pad_token", "<pad>"},
        {"mask_token", "<mask>"}}}};
  return classes;
}

/// The class that transformers takes for a kind of model. For some kinds it overrules what the files name.
std::string class_name(const std::string& type, const Settings& named) {
  const std::map<std::string, std::string> usual{
      {"bert", "BertTokenizer"},   {"distilbert", "BertTokenizer"},  {"roberta", "RobertaTokenizer"},
      {"gpt2", "GPT2Tokenizer"},   {"gpt_neox", "GPTNeoXTokenizer"}, {"qwen2", "Qwen2Tokenizer"},
      {"qwen3", "Qwen2Tokenizer"}, {"qwen3_5", "Qwen3_5Tokenizer"},  {"qwen3_5_text", "Qwen3_5Tokenizer"}};
  const std::string own = usual.contains(type) ? usual.at(type) : "TokenizersBackend";
  const bool overrules = type == "qwen2" || type == "qwen3_5" || type == "phi3" || type == "granite";
  const std::string name = overrules && !named.string("").starts_with("PreTrainedTokenizer") ? own : named.string(own);
  return name.ends_with("Fast") ? name.substr(0, name.size() - 4) : name;
}

constexpr const char* to_follow_the_file =
    "; to follow tokenizer.json, set tokenizer_class to PreTrainedTokenizerFast in tokenizer_config.json";

void list_steps(const Settings& step, Strings& names) {
  if (!step.given()) return;
  const std::string type = step["type"].string();
  if (type == "Sequence") {
    for (const Settings& part : step[step.has("normalizers") ? "normalizers" : "pretokenizers"].items())
      list_steps(part, names);
  } else if (type == "Split") {
    names.push_back("Split " + step["pattern"]["Regex"].string());
  } else {
    names.push_back(step["use_regex"].flag(true) ? type : type + " without its pattern");
  }
}

/// The last of a sequence of steps.
Settings last_step(const Settings& step, const char* list) {
  return step[list].empty() ? step : last_step(step[list].items().back(), list);
}

class TokenizerFiles {
 public:
  TokenizerFiles(const std::filesystem::path& folder, const Settings& model, bool lowers)
      : file_(Settings::read(folder / "tokenizer.json")),
        config_(Settings::read_if_there(folder / "tokenizer_config.json")),
        special_(read_older_file(folder / "special_tokens_map.json")),
        added_(read_older_file(folder / "added_tokens.json")),
        type_(model["model_type"].string()) {
    const Settings named = config_["tokenizer_class"].given() ? config_["tokenizer_class"] : model["tokenizer_class"];
    name_ = class_name(type_, named);
    for (const TokenizerClass& known : tokenizer_classes()) {
      if (std::find(known.names.begin(), known.names.end(), name_) != known.names.end()) class_ = &known;
    }
    if (class_ == nullptr) named.refuse(std::string("that class is not supported") + to_follow_the_file);
    overrule_normalizer(lowers);
  }

  PretrainedTokenizer read() const {
    config_.forbid("init_inputs fast_tokenizer_files gguf_file tokenizer_object vocab merges post_processor");
    for (const char* name : {"split_special_tokens", "fix_mistral_regex"}) setting(name).expect_value(false);
    const Tokenizer tokenizer(followed_, added_tokens());
    if (!class_->steps.empty()) check_agreement(tokenizer);

    setting("truncation_side").expect({"left", "right"});
    const bool cuts_left =
        setting("truncation_side").string(file_["truncation"]["direction"].string("") == "Left" ? "left" : "right") ==
        "left";
    const double max_length = setting("model_max_length").number(setting("max_len").number(1e30));

    // With a tokenizer.json, transformers does not use these, or uses them only to pad, to decode or to chat.
    config_.ignore(
        "add_bos_token add_eos_token add_prefix_space backend chat_control_tokens chat_template "
        "clean_up_tokenization_spaces do_basic_tokenize do_lower_case errors from_slow full_tokenizer_file is_local "
        "legacy local_files_only max_length merges_file model_input_names name_or_path never_split pad_to_multiple_of "
        "pad_token_type_id padding_side processor_class response_schema response_template sanitize_control_tokens "
        "sp_model_kwargs spaces_between_special_tokens special_tokens_map_file stride strip_accents "
        "tokenize_chinese_chars tokenizer_file trim_offsets truncation_strategy use_default_system_prompt use_fast "
        "verbose vocab_file vocab_size");
    warn_of_unknown(config_);
    warn_of_unknown(special_);
    return {tokenizer, cuts_left ? Side::end : Side::start, max_length};
  }

 private:
  /// added_tokens_decoder takes the place of two older files.
  Settings read_older_file(const std::filesystem::path& path) const {
    return config_.has("added_tokens_decoder") ? Settings() : Settings::read_if_there(path);
  }

  /// BERT's class takes from tokenizer_config.json what that says of the normalizer. sentence-transformers may then put
  /// a step before it that lowers the case.
  void overrule_normalizer(bool lowers) {
    const Json& stored = file_["normalizer"].json();
    Json step = stored;
    if (!class_->steps.empty() && class_->steps[0] == "BertNormalizer" &&
        file_["normalizer"]["type"].string("") == "BertNormalizer") {
      for (const auto& [key, own] : {std::pair("do_lower_case", "lowercase"),
                                     {"strip_accents", "strip_accents"},
                                     {"tokenize_chinese_chars", "handle_chinese_chars"}}) {
        if (setting(key).given()) step[own] = setting(key).flag();
      }
    }
    if (step != stored) file_ = with_normalizer(step);
    followed_ =
        lowers ? with_normalizer({{"type", "Sequence"}, {"normalizers", Json::array({{{"type", "Lowercase"}}, step})}})
               : file_;
  }

  Settings with_normalizer(const Json& step) const {
    Json all = file_.json();
    all["normalizer"] = step;
    return {std::move(all), file_.file()};
  }

  /// special_tokens_map.json overrules tokenizer_config.json.
  Settings setting(const std::string& key) const {
    const Settings own = config_[key];
    return special_.has(key) ? special_[key] : own;
  }

  /// Such as "cls_token". Its content is empty if there is none.
  AddedToken special_token(const std::string& key) const {
    if (setting(key).given()) return AddedToken::read(setting(key), true);
    const bool by_default = !config_.has(key) && !special_.has(key) && class_->special_tokens.contains(key);
    return {by_default ? class_->special_tokens.at(key) : ""};
  }

  /// In the order in which transformers adds them, which decides the ids of those that are not in the vocabulary.
  std::vector<AddedToken> special_tokens() const {
    std::vector<AddedToken> tokens;
    for (const char* key : {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"})
      tokens.push_back(special_token(key));
    const auto add = [&](const Settings& token) { tokens.push_back(AddedToken::read(token, true)); };
    for (const Settings* file : {&config_, &special_}) {
      file->for_each_member([&](const std::string& key, const Settings& value) {
        if (key.ends_with("_token") && (value.is_string() || value.is_object())) add(setting(key));
      });
    }
    for (const char* key : {"model_specific_special_tokens", "extra_special_tokens"}) {
      if (setting(key).is_object())
        setting(key).for_each_member([&](const std::string&, const Settings& token) { add(token); });
    }
    const Settings extra =
        config_[config_["extra_special_tokens"].empty() ? "additional_special_tokens" : "extra_special_tokens"];
    const Settings older = special_["additional_special_tokens"];
    for (const Settings& list : {extra.is_list() ? extra : older, special_["extra_special_tokens"]}) {
      if (!list.is_list()) continue;
      for (const Settings& token : list.items()) add(token);
    }
    config_.ignore("additional_special_tokens");
    return tokens;
  }

  std::vector<AddedToken> added_tokens() const {
    const std::vector<AddedToken> special = special_tokens();
    std::set<std::string> special_contents;
    for (const AddedToken& token : special) special_contents.insert(token.content);

    std::vector<AddedToken> tokens;
    std::map<int, AddedToken> by_id;
    added_.for_each_member([&](const std::string& content, const Settings& id) {
      by_id[id.whole()] = {content, !special_contents.contains(content)};
    });
    for (const Settings& token : file_["added_tokens"].items()) {
      if (class_->steps.empty()) tokens.push_back(AddedToken::read(token, false));
      if (!config_.has("added_tokens_decoder")) by_id[token["id"].whole()] = AddedToken::read(token, false);
    }
    config_["added_tokens_decoder"].for_each_member([&](const std::string& key, const Settings& token) {
      int id = -1;
      if (std::from_chars(key.data(), key.data() + key.size(), id).ptr != key.data() + key.size() || id < 0)
        token.refuse("its key must be an id");
      by_id[id] = AddedToken::read(token, false);
    });
    for (const auto& [id, token] : by_id) tokens.push_back(token);

    std::set<std::string> contents;
    for (const AddedToken& token : tokens) contents.insert(token.content);
    std::copy_if(special.begin(), special.end(), std::back_inserter(tokens),
                 [&](const AddedToken& token) { return contents.insert(token.content).second; });
    return tokens;
  }

  /// transformers would build the class's own steps, and tokenizers would follow the file. Which of them the model was
  /// trained with cannot be known, so the two must agree.
  void check_agreement(const Tokenizer& tokenizer) const {
    const bool bert = class_->steps[0] == "BertNormalizer";
    Strings steps;
    list_steps(file_["normalizer"], steps);
    list_steps(file_["pre_tokenizer"], steps);
    // SmolLM2 names GPT2Tokenizer, but was trained with digits split first.
    if (type_ == "llama" && steps == Strings{"Digits", "ByteLevel"}) steps = {"ByteLevel"};
    if (steps != class_->steps) {
      const auto spelt = [](const Strings& names) {
        std::string all;
        for (const std::string& name : names) all.append(all.empty() ? "" : ", ").append(shown(name));
        return "[" + all + "]";
      };
      file_["pre_tokenizer"].refuse("it and the normalizer are " + spelt(steps) + ", which transformers' " + name_ +
                                    " replaces with " + spelt(class_->steps) + (bert ? " to apply do_lower_case" : "") +
                                    to_follow_the_file);
    }
    bert ? check_bert(tokenizer) : check_byte_pairs(tokenizer);
  }

  void agree(const char* key, bool in_config, bool in_file) const {
    if (in_config == in_file) return;
    const std::string why = setting(key).given() ? "tokenizer.json says otherwise"
                                                 : "tokenizer.json differs from the default of transformers' " + name_;
    setting(key).refuse(why + to_follow_the_file);
  }

  void fixed(const Settings& value, bool is_the_same) const {
    if (!is_the_same) value.refuse("transformers' " + name_ + " replaces it" + to_follow_the_file);
  }

  void check_bert(const Tokenizer& tokenizer) const {
    const Settings step = last_step(file_["normalizer"], "normalizers");
    const bool lowers = setting("do_lower_case").flag(true);
    agree("do_lower_case", lowers, step["lowercase"].flag(true));
    agree("strip_accents", setting("strip_accents").flag(lowers), step["strip_accents"].flag(lowers));
    agree("tokenize_chinese_chars", setting("tokenize_chinese_chars").flag(true),
          step["handle_chinese_chars"].flag(true));
    const Settings model = file_["model"];
    fixed(step["clean_text"], step["clean_text"].flag(true));
    fixed(model["continuing_subword_prefix"], model["continuing_subword_prefix"].string() == "##");
    fixed(model["max_input_chars_per_word"], model["max_input_chars_per_word"].whole() == 100);
    agree("unk_token", true, special_token("unk_token").content == model["unk_token"].string());
    check_frame(tokenizer);
  }

  void check_frame(const Tokenizer& tokenizer) const {
    const Ids frame = tokenizer.framed({-1});
    fixed(file_["post_processor"], frame.size() == 3 && frame[1] == -1);
    agree("cls_token", true, tokenizer.bytes(frame[0]) == special_token("cls_token").content);
    agree("sep_token", true, tokenizer.bytes(frame[2]) == special_token("sep_token").content);
  }

  void check_byte_pairs(const Tokenizer& tokenizer) const {
    agree("add_prefix_space", setting("add_prefix_space").flag(false),
          last_step(file_["pre_tokenizer"], "pretokenizers")["add_prefix_space"].flag());
    fixed(file_["model"]["ignore_merges"], !file_["model"]["ignore_merges"].flag(false));
    if (name_ == "GPTNeoXTokenizer") fixed(file_["post_processor"], tokenizer.framed({}).empty());
    if (name_ == "RobertaTokenizer") check_frame(tokenizer);
  }

  Settings file_;
  Settings followed_;  // `file_`, with any step that sentence-transformers adds
  Settings config_;
  Settings special_;
  Settings added_;
  std::string type_;  // of the model
  std::string name_;  // of the class, without "Fast"
  const TokenizerClass* class_ = nullptr;
};

}  // namespace

PretrainedTokenizer read_tokenizer(const std::filesystem::path& folder, const Settings& model, bool lowers) {
  return TokenizerFiles(folder, model, lowers).read();
}

}  // namespace text
