// heed-generate on the tiny models of fixtures/make_models.py.
#include <heed/models.hpp>
#include <text/tokenizer.hpp>

#include "support/tiny_models.hpp"

namespace heed::test {
namespace {

Outcome generate(const std::string& folder, std::vector<std::string> flags) {
  flags.insert(flags.begin(), {folder, "--prompt", prompt});
  return run_program("heed-generate", flags);
}

TEST(Generate, GreedyTextIsThatOfTransformers) {
  for (const std::string name : {"gpt2", "llama"}) {
    const auto bytes = expected_of(name).read<std::uint8_t, 1>("greedy");
    const Outcome outcome = generate(tiny_model(name), {"--max-tokens", "24", "--temperature", "0", "--raw"});
    EXPECT_EQ(outcome.out, prompt + std::string(bytes.begin(), bytes.end()) + "\n") << name;
    EXPECT_TRUE(has(outcome.errors, "24 tokens in"));
  }
}

TEST(Generate, FollowsItsSeedWithEachCache) {
  const auto sample = [](const char* seed, const char* threads, const char* cache) {
    return generate(tiny_model("llama"),
                    {"--max-tokens", "9", "--top-p", "0.9", "--seed", seed, "--threads", threads, "--cache", cache})
        .out;
  };
  for (const char* cache : {"float", "half", "bfloat16", "int8"}) {
    EXPECT_EQ(sample("1", "1", cache), sample("1", "3", cache));
    EXPECT_NE(sample("1", "1", cache), sample("2", "1", cache));
  }
}

TEST(Generate, DraftsChangeNoText) {
  for (const char* name : {"gpt2", "llama"}) {
    for (const char* temperature : {"0", "0.3"}) {
      const auto text = [&](const char* drafts) {
        return generate(tiny_model(name), {"--max-tokens", "999", "--temperature", temperature, "--draft", drafts}).out;
      };
      EXPECT_GT(text("0").size(), prompt.size() + 20);
      EXPECT_EQ(text("7"), text("0")) << name;
    }
  }
}

TEST(Generate, APromptCacheServesItsOwnModelAlone) {
  const Folder folder;
  const auto run = [&](const std::string& model, const std::string& text, const char* cache = "float") {
    return run_program("heed-generate", {model, "--prompt", text, "--temperature", "0", "--max-tokens", "9", "--cache",
                                         cache, "--prompt-cache", folder / "saved"});
  };
  const ModelCopy model("llama");
  EXPECT_TRUE(has(run(model.path(), prompt + "s flood").errors, "with 0 reused"));
  const Outcome again = run(tiny_model("llama"), prompt);
  EXPECT_FALSE(has(again.errors, "with 0 reused"));
  EXPECT_EQ(again.out, generate(model.path(), {"--temperature", "0", "--max-tokens", "9"}).out);
  const std::string saved = contents(folder / "saved");
  EXPECT_TRUE(refused(run(model.path(), prompt, "half"), "was made with '--cache float"));
  std::string weights = contents(model / "model.safetensors");
  weights[weights.size() - 4] ^= 1;
  model.write("model.safetensors", weights);
  EXPECT_TRUE(refused(run(model.path(), prompt), "was made by another model"));
  EXPECT_EQ(contents(folder / "saved"), saved);
  folder.write("saved", "");
  EXPECT_TRUE(refused(run(model.path(), prompt), "remove it, or name another file"));
}

TEST(Generate, AStreamGoesOnPastTheModelsLimit) {
  const ModelCopy model("llama");
  model.write("generation_config.json", R"({"min_new_tokens": 300})");
  const auto text = [&](const char* drafts) {
    return generate(model.path(), {"--max-tokens", "300", "--temperature", "0", "--stream", "16", "--draft", drafts});
  };
  EXPECT_TRUE(has(text("0").errors, "300 tokens in"));
  EXPECT_EQ(text("5").out, text("0").out);
  EXPECT_TRUE(refused(generate(tiny_model("gpt2"), {"--stream", "16"}), "rotary positions"));
}

double perplexity_of(const std::string& model, std::string_view text, std::vector<std::string> flags = {}) {
  const Folder folder;
  flags.insert(flags.begin(), {tiny_model(model), "--perplexity", folder.write("t.txt", text)});
  const Outcome outcome = run_program("heed-generate", flags);
  EXPECT_TRUE(outcome.out.starts_with("perplexity ")) << outcome.errors;
  return outcome.succeeded ? std::stod(outcome.out.substr(11)) : 0;
}

const std::string scored = "The river's bank\n\nnaïve café, see for (int i = 0)";

TEST(Generate, PerplexityIsThatOfTransformersHoweverTheFileIsSaved) {
  for (const std::string name : {"gpt2", "llama"}) {
    const auto expected = expected_of(name).read<double, 1>("perplexity");
    const double whole = perplexity_of(name, scored);
    EXPECT_TRUE(close({whole, perplexity_of(name, scored, {"--window", "7"})}, expected, 1e-5)) << name;
    EXPECT_EQ(perplexity_of(name, "\xEF\xBB\xBF" + replaced(scored, "\n\n", "\r\n\r\n") + "\r\n"), whole);
  }
  const Folder folder;
  const auto score = [&](std::string_view text, const char* flag, const char* value) {
    return run_program("heed-generate",
                       {tiny_model("llama"), "--perplexity", folder.write("t.txt", text), flag, value});
  };
  EXPECT_TRUE(refused(score("a\n", "--window", "9"), "needs at least 2 tokens"));
  EXPECT_TRUE(refused(score("a\ncaf\xE9", "--window", "9"), "line 2 of"));
  EXPECT_TRUE(refused(score(scored, "--window", "1"), "no room for text"));
  EXPECT_TRUE(refused(score(scored, "--prompt", "a"), "excludes"));
  EXPECT_TRUE(refused(run_program("heed-generate", {tiny_model("llama")}), "--prompt is required"));
}

TEST(Generate, FewerBitsMovePerplexityMore) {
  for (const char* name : {"gpt2", "llama"}) {
    const auto change = [&](const char* bits) {
      return std::abs(std::log(perplexity_of(name, scored, {"--quantize", bits}) / perplexity_of(name, scored)));
    };
    EXPECT_GT(change("q16"), 0) << name;
    EXPECT_LT(change("q16"), 2e-4) << name;
    EXPECT_GT(change("q8"), 0) << name;
    EXPECT_LT(change("q8"), 0.01) << name;
    EXPECT_GT(change("q4"), change("q8")) << name;
    EXPECT_LT(change("q4"), 0.16) << name;  // Its steps are 16 times as wide.
  }
}

TEST(Generate, FastPrecisionMovesPerplexityALittle) {
  if (std::ranges::count(supported_isas(), "avx2") == 0) GTEST_SKIP() << "Here fast changes nothing.";
  const IsaScope with_16_bits("avx2");
  // The tiny model's heads are too narrow for it, and its texts too short.
  const ModelCopy model("llama");
  model.edit("config.json", R"("head_dim": 8)", R"("head_dim": 32)");
  model.edit("config.json", R"("max_position_embeddings": 48)", R"("max_position_embeddings": 512)");
  const Checkpoint narrow(tiny_model("llama"));
  SafetensorsWriter wide;
  for (const std::string& name : narrow.names()) {
    const std::vector<Index> shape = narrow.shape(name);
    const bool output = has(name, "o_proj");
    if (has(name, "self_attn")) {
      wide.add(name, Random(std::ssize(name))
                         .normal<float, 2>({output ? shape[0] : 4 * shape[0], output ? 4 * shape[1] : shape[1]}));
    } else {
      shape.size() == 1 ? wide.add(name, narrow.read<float, 1>(name)) : wide.add(name, narrow.read<float, 2>(name));
    }
  }
  wide.write(model / "model.safetensors");
  std::string text;
  for (int i = 0; i < 8; ++i) text += scored;
  const auto score = [&](const char* precision) {
    const Outcome outcome = run_program(
        "heed-generate", {model.path(), "--perplexity", model.write("t.txt", text), "--precision", precision});
    return std::stod(outcome.out.substr(outcome.out.find(' ')));
  };
  const double change = std::abs(score("fast") / score("full") - 1);
  EXPECT_GT(change, 0);
  EXPECT_LT(change, 1e-3);
}

TEST(Generate, RunsAGgufFileThatHasAByteLevelVocabulary) {
  const auto ids = fixture("gguf/models/expected").read<int, 1>("greedy");
  const text::Tokenizer tokenizer(text::Settings::read(tiny_model("gpt2") / "tokenizer.json"));
  std::string expected;
  for (const int id : ids) expected += tokenizer.bytes(id);
  const Folder folder;
  copy(source_path("tests/fixtures/gguf/models/text.gguf"), folder.path());
  for (const auto& path : {folder.path(), folder / "text.gguf"})
    EXPECT_EQ(generate(path, {"--max-tokens", "8", "--temperature", "0", "--raw"}).out, expected + "\n");
  // A prompt cache knows the weights, whatever their file is called.
  std::string weights = contents(folder / "text.gguf");
  EXPECT_TRUE(generate(folder.write("blob", weights), {"--prompt-cache", folder / "saved"}).succeeded);
  weights[weights.size() - 4] ^= 1;
  EXPECT_TRUE(
      refused(generate(folder.write("blob", weights), {"--prompt-cache", folder / "saved"}), "made by another model"));
  EXPECT_TRUE(
      refused(generate(source_path("tests/fixtures/gguf/models/llama.gguf"), {}), "only a byte-level vocabulary"));
}

TEST(Generate, StatsCountThePromptAndTheStepsAfterIt) {
  const ModelCopy model("gpt2");
  model.write("generation_config.json", R"({"eos_token_id": []})");
  const Outcome outcome = run_program("heed-generate", {model.path(), "--prompt", "\1\1\1", "--max-tokens", "9",
                                                        "--stats", "--quantize", "q4", "--precision", "fast"});
  EXPECT_TRUE(has(outcome.errors, "\nprompt: 3 tokens in "));
  EXPECT_TRUE(has(outcome.errors, "\ncontinuation: 8 tokens in "));
}

TEST(Generate, StopsAtAnEndTokenAndAtTheModelsLimit) {
  const ModelCopy model("gpt2");
  model.write("generation_config.json", R"({"eos_token_id": []})");
  EXPECT_TRUE(has(generate(model.path(), {"--max-tokens", "99"}).errors, "Stopped at this model's limit of 48 tokens"));
  std::string all = "\xEF\xBB\xBF{\r\n\"eos_token_id\": [0";
  for (int id = 1; id < 400; ++id) all += "," + std::to_string(id);
  model.write("generation_config.json", all + "]}\r\n");
  EXPECT_EQ(generate(model.path(), {}).out, prompt + "\n");
  EXPECT_TRUE(has(generate(model.path(), {}).errors, "The model ended the text at once"));
  EXPECT_EQ(run_program("heed-generate", {model.path(), "--prompt", "\x1b[2J"}).out, "\\x1b[2J\n");
  EXPECT_TRUE(has(run_program("heed-generate", {model.path(), "--prompt", std::string(49, '\1')}).errors,
                  "has 49 tokens, but this model's limit is 48"));
}

TEST(Generate, RunsAModelThatHeedSavedIntoItsFolder) {
  const ModelCopy model("gpt2");
  save(model / "model.safetensors", load_decoder<float>(Checkpoint(tiny_model("gpt2"))));
  EXPECT_EQ(generate(model.path(), {}).out, generate(tiny_model("gpt2"), {}).out);
  EXPECT_TRUE(run_program("heed-inspect", {model.path(), "--text", prompt}).succeeded);
}

TEST(Generate, AStoredHeadOverrulesTying) {
  const ModelCopy model("llama");
  model.edit("config.json", R"("tie_word_embeddings": false)", R"("tie_word_embeddings": true)");
  EXPECT_EQ(generate(model.path(), {}).out, generate(tiny_model("llama"), {}).out);
}

TEST(Generate, RefusesAMissingFolderAndAnEncoder) {
  EXPECT_TRUE(has(generate("no-such-folder", {}).errors, "hf download distilbert/distilgpt2"));
  EXPECT_TRUE(has(generate(tiny_model("bert"), {}).errors, "that is an encoder"));
}

}  // namespace
}  // namespace heed::test
