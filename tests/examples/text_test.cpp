#include <models/sampler.hpp>
#include <text/file.hpp>
#include <text/gguf_tokenizer.hpp>
#include <text/splitter.hpp>

#include "support/program.hpp"

namespace heed::test {
namespace {

std::string complaint(const std::function<void()>& call) {
  try {
    call();
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return "nothing was refused";
}

TEST(Tokenizer, GivesHuggingFacesIds) {
  for (const std::string name : {"gpt2", "llama", "bert"}) {
    const text::Tokenizer tokenizer(text::Settings::read(tiny_model(name) / "tokenizer.json"));
    const auto cases = text::Settings::read(tiny_model(name + "_tokens.json")).items();
    ASSERT_EQ(cases.size(), 50U);
    for (const text::Settings& one : cases) {
      text::Ids expected;
      for (const text::Settings& id : one["ids"].items()) expected.push_back(id.whole());
      EXPECT_EQ(tokenizer.framed(tokenizer.encode(one["text"].string())), expected)
          << name << text::quote(one["text"].string());
    }
  }
}

TEST(Tokenizer, BytesSpellTheTextAgain) {
  const text::Tokenizer tokenizer(text::Settings::read(tiny_model("gpt2") / "tokenizer.json"));
  std::string all;
  for (text::CodePoint point = 0; point < 0x900; ++point) text::append(all, point);
  all.append(100'000, 'a');
  std::string again;
  for (const int id : tokenizer.encode(all)) again += tokenizer.bytes(id);
  EXPECT_EQ(again, all);
  EXPECT_TRUE(has(complaint([&] { tokenizer.encode("caf\xE9"); }), R"('caf\xe9' is not UTF-8)"));
}

TEST(Tokenizer, RefusesWhatItCannotDoByName) {
  const std::string whole = contents(tiny_model("llama") / "tokenizer.json");
  for (const auto& [from, to, words] : std::vector<std::array<std::string, 3>>{
           {R"("NFC")", R"("Precompiled")", "normalizer.type in it is 'Precompiled'"},
           {R"("Digits")", R"("Metaspace")", "pre_tokenizer.pretokenizers[1].type in it is 'Metaspace'"},
           {R"("Isolated")", R"("Contiguous")", "behavior in it is 'Contiguous'"},
           {R"("BPE")", R"("Unigram")", "model.type in it is 'Unigram'"},
           {R"("byte_fallback":false)", R"("byte_fallback":true)", "model.byte_fallback in it is true"},
           {R"("single_word":false)", R"("single_word":true)", "added_tokens[0].single_word"},
           {R"("TemplateProcessing")", R"("Other")", "is 'Other'"},
           {R"("merges":[)", R"("merges":[["no such","token"],)", "'no such' is not in the vocabulary"},
           {"(?i:", "((?i:", "unmatched parenthesis"},
           {R"("version")", R"("deep":)" + std::string(70, '['), "nested more than 64 deep"},
           {R"("version")", "version", "has invalid JSON"}}) {
    const std::string json = replaced(whole, from, to);
    EXPECT_TRUE(has(complaint([&] { text::Tokenizer(text::Settings::parse(json, "it")); }), words));
  }
}

TEST(Tokenizer, SplitsAsHuggingFacesDoes) {
  const auto cases = text::Settings::read(tiny_model("splits.json")).items();
  ASSERT_EQ(cases.size(), 8U);
  for (const text::Settings& one : cases)
    EXPECT_EQ(text::Json(text::Splitter(one["step"])(one["text"].string())), one["words"].json()) << one["step"].json();
}

TEST(Tokenizer, OfAGgufFileGivesLlamaCppsIds) {
  const Checkpoint& expected = fixture("gguf/models/expected");
  const auto bytes = expected.read<std::uint8_t, 1>("text");
  const Checkpoint file(source_path("tests/fixtures/gguf/models/text.gguf"));
  text::Json metadata = detail::gguf_settings(nullptr, file, "tokenizer.ggml.").json();
  for (const std::string& splitter :
       detail::words_of("gpt-2 olmo smollm refact qwen2 deepseek-r1-qwen llama-bpe llama3 dbrx smaug-bpe")) {
    metadata["pre"] = splitter;
    const text::Tokenizer tokenizer = text::read_gguf_tokenizer({metadata, "it"});
    const auto ids = expected.read<int, 1>("tokens." + splitter);
    EXPECT_EQ(tokenizer.framed(tokenizer.encode(std::string(bytes.begin(), bytes.end()))),
              text::Ids(ids.begin(), ids.end()))
        << splitter;
  }
  metadata["pre"] = "tekken";
  EXPECT_TRUE(has(complaint([&] { text::read_gguf_tokenizer({metadata, "it"}); }), "pre in it is 'tekken'"));
}

TEST(Text, ShowsCommandsAndStrayBytesAsText) {
  EXPECT_EQ(text::shown("a\x1b[1m\n\xC2\x9B\xFF\xE2\x80\xAEé"), R"(a\x1b[1m\n\xc2\x9b\xff\xe2\x80\xaeé)");
  EXPECT_EQ(text::shown("a\n\r", "\n"), "a\n\\x0d");
  EXPECT_EQ(text::unfinished_bytes("a\xF0\x9F\x91"), 3U);
  EXPECT_EQ(text::unfinished_bytes("aé"), 0U);
  EXPECT_EQ(text::fitted("注意力", 5), " 注意");
}

TEST(Sampler, DrawsInProportion) {
  // At temperature 1/2, logits ln 1, ln 2 and ln 3 weigh 1, 4 and 9. A top-p of 0.9 keeps 9 + 4 of the 14.
  const std::array logits{0.0F, std::log(2.0F), std::log(3.0F)};
  const auto shares = [&](double temperature, double top_p) {
    models::Sampler sample(temperature, top_p, 1);
    std::vector<double> counts(3);
    for (int i = 0; i < 10'000; ++i) counts[static_cast<std::size_t>(sample(logits))] += 1e-4;
    return counts;
  };
  const double four_deviations = 4 * std::sqrt(0.25 / 10'000);
  EXPECT_TRUE(close(shares(0.5, 1), {1 / 14.0, 4 / 14.0, 9 / 14.0}, four_deviations));
  EXPECT_TRUE(close(shares(0.5, 0.9), {0, 4 / 13.0, 9 / 13.0}, four_deviations));
  EXPECT_TRUE(close(shares(0, 1), {0, 0, 1}, 1e-9));
  EXPECT_TRUE(has(complaint([] { models::Sampler(0, 1, 0)(std::array{0.0F, nan}); }), "not finite"));
}

TEST(Tokenizer, SortsAnyNumberOfMarksAndComposesAsUnicodeSays) {
  const text::Tokenizer tokenizer(text::Settings::read(tiny_model("llama") / "tokenizer.json"));
  const auto normalized = [&](const std::string& written) {
    std::string bytes;
    for (const int id : tokenizer.encode(written)) bytes += tokenizer.bytes(id);
    return bytes;
  };
  // So many that a quadratic sort would run far past CTest's limit. U+0316 sorts first, and one U+0301 joins the a.
  std::string mixed = "a";
  std::string below;
  std::string above;
  for (int i = 0; i < 300'000; ++i) {
    mixed += "\u0301\u0316";
    below += "\u0316";
    above += i == 0 ? "" : "\u0301";
  }
  EXPECT_TRUE(normalized(mixed) == "\u00E1" + below + above);
  EXPECT_EQ(normalized("\u0958"), "\u0915\u093C") << "Unicode excludes this pair from composition";
}

TEST(Tokenizer, AnExcerptReadsOnlyItsOwnSideOfALongText) {
  const text::Tokenizer tokenizer(text::Settings::read(tiny_model("bert") / "tokenizer.json"));
  std::string line;
  while (line.size() < 200'000) line += "é,";
  // A byte that is not UTF-8 is refused if it is read.
  const text::Excerpt start = tokenizer.excerpt(line + '\xFF', 3, text::Side::start);
  EXPECT_EQ(start.ids, tokenizer.encode("e,e"));
  EXPECT_FALSE(start.counted);
  EXPECT_EQ(tokenizer.excerpt('\xFF' + line, 3, text::Side::end).ids, tokenizer.encode(",e,"));
  const text::Excerpt sparse = tokenizer.excerpt("a" + std::string(100'000, ' ') + "b c", 2, text::Side::start);
  EXPECT_EQ(sparse.ids, tokenizer.encode("a b"));
  EXPECT_EQ(sparse.total, 3U);
  EXPECT_TRUE(has(complaint([] { text::read_file("/dev/zero"); }), "holds zero bytes"));
  EXPECT_TRUE(has(complaint([] { text::read_file(tiny_model("bert") / "config.json", 9); }), "limit of 9 bytes"));
}

}  // namespace
}  // namespace heed::test
