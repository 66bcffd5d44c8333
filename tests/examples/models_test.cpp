// heed-generate, heed-embed and heed-inspect on the tiny models of fixtures/make_models.py.
#include <heed/models.hpp>
#include <text/tokenizer.hpp>

#include "support/program.hpp"

namespace heed::test {
namespace {

const std::string prompt = "The river's bank";

Checkpoint expected_of(const std::string& name) { return Checkpoint(tiny_model(name + ".safetensors")); }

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

TEST(Models, RefuseWhatTheyCannotRunByName) {
  for (const auto& [name, from, to, words] : std::vector<std::array<std::string, 4>>{
           {"gpt2", R"("gpt2")", R"("mamba")", "is 'mamba', but heed does not know"},
           {"gpt2", "gelu_new", "relu2", "activation_function in"},
           {"gpt2", R"("n_layer": 2)", R"("n_layer": 3)", "'transformer.h.2.' is not the prefix"},
           {"llama", "{", R"({"sliding_window": 2,)", "sliding_window in"},
           {"llama", "{", R"({"is_causal": false,)", "is_causal in"},
           {"llama", "{", R"({"is_causal": null,)", "is null, but only true"},
           {"llama", "llama3", "dynamic", "rope_parameters.rope_type in"},
           {"llama", "{", R"({"quantization_config": {},)", "quantization_config in"},
           {"bert", "{", R"({"position_embedding_type": "relative_key",)", "is 'relative_key'"}}) {
    const ModelCopy model(name);
    model.edit("config.json", from, to);
    const Outcome outcome = run_program("heed-inspect", {model.path(), "--text", prompt});
    EXPECT_FALSE(outcome.succeeded);
    EXPECT_TRUE(has(outcome.errors, words));
  }
  EXPECT_TRUE(has(generate("no-such-folder", {}).errors, "hf download distilbert/distilgpt2"));
  EXPECT_TRUE(has(generate(tiny_model("bert"), {}).errors, "that is an encoder"));
}

TEST(Models, RefuseTokenizerFilesThatDisagreeAndDamagedWeights) {
  const ModelCopy model("bert");
  const auto errors = [&] { return run_program("heed-inspect", {model.path(), "--text", prompt}).errors; };
  model.write("tokenizer_config.json", R"({"cls_token": "[MASK]"})");
  EXPECT_TRUE(has(errors(), "but tokenizer.json says otherwise"));
  model.write("tokenizer_config.json", R"({"do_lower_case": true, "model_max_length": 1e30})");
  EXPECT_EQ(errors(), "");
  std::string weights = contents(model / "model.safetensors");
  model.write("model.safetensors", weights.replace(weights.size() - 9000, 9000, 9000, '\xFF'));
  EXPECT_TRUE(has(errors(), "not finite"));
  EXPECT_TRUE(has(run_program("heed-embed", {model.path(), "--text", prompt, "--query", prompt}).errors, "not finite"));
  remove(model / "model.safetensors");
  EXPECT_TRUE(has(errors(), "has no model.safetensors. Download"));
}

TEST(Models, RefuseATableThatWouldBroadcast) {
  const ModelCopy model("bert");
  const Checkpoint weights(tiny_model("bert"));
  SafetensorsWriter writer;
  for (const std::string& name : weights.names()) {
    if (weights.shape(name).size() != 2) continue;
    const auto tensor = weights.read<float, 2>(name);
    writer.add(name, Tensor(tensor.slice(1, 0, has(name, "token_type") ? 1 : tensor.extent(1))));
  }
  writer.write(model / "model.safetensors");
  EXPECT_TRUE(has(run_program("heed-embed", {model.path(), "--text", prompt, "--query", prompt}).errors,
                  "must be [any, 16], but is [2, 1]"));
}

TEST(Transcribe, GivesTransformersTokensOrNamesTheFault) {
  const ModelCopy model("whisper");
  const auto transcribe = [&](const char* language) {
    return run_program("heed-transcribe", {model.path(), model / "features.npy", "--language", language});
  };
  EXPECT_EQ(transcribe("de").out, contents(model / "expected.txt"));
  EXPECT_TRUE(refused(transcribe("xx"), "--language must be one that the model knows"));
  write_npy(model / "features.npy", Tensor<float, 2>({12, 4}));
  EXPECT_TRUE(refused(transcribe("de"), "the features must be [4, 12]"));
  model.edit("config.json", R"("scale_embedding": false)", R"("scale_embedding": true)");
  EXPECT_TRUE(refused(transcribe("de"), "scale_embedding"));
}

TEST(Transcribe, FollowsItsFolderAsTransformersDoes) {
  const auto cases = text::Settings::read(tiny_model("whisper_settings.json")).items();
  ASSERT_EQ(cases.size(), 11U);
  for (const text::Settings& one : cases) {
    const ModelCopy model("whisper");
    text::Json settings = text::Settings::read(model / "generation_config.json").json();
    settings.update(one["settings"].json());
    model.write("generation_config.json", settings.dump());
    if (one["own_head"].flag()) {
      const Checkpoint old(tiny_model("whisper"));
      SafetensorsWriter writer;
      for (const std::string& name : old.names()) {
        const std::size_t rank = old.shape(name).size();
        rank == 1   ? writer.add(name, old.read<float, 1>(name))
        : rank == 2 ? writer.add(name, old.read<float, 2>(name))
                    : writer.add(name, old.read<float, 3>(name));
      }
      const auto table = old.read<float, 2>("model.decoder.embed_tokens.weight");
      writer.add("proj_out.weight", table.matrix().colwise().reverse()).write(model / "model.safetensors");
    }
    const Outcome outcome = run_program("heed-transcribe", {model.path(), model / "features.npy"});
    EXPECT_EQ(outcome.out, one["ids"].string() + "\n") << one.json() << outcome.errors;
  }
  const ModelCopy model("whisper");
  model.write("adapter_config.json", "{}");
  EXPECT_TRUE(refused(run_program("heed-transcribe", {model.path(), model / "features.npy"}), "adds an adapter"));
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

struct Embedded : Outcome {
  Tensor<float, 2> vectors;
};

Embedded embed(const std::string& model, std::vector<std::string> flags) {
  const Folder folder;
  flags.insert(flags.begin(), {model, "--output", folder / "out.npy"});
  const Outcome outcome = run_program("heed-embed", flags);
  return {outcome, outcome.succeeded ? read_npy<float, 2>(folder / "out.npy") : Tensor<float, 2>()};
}

std::vector<std::string> text_flags() {
  std::string too_long;
  for (int i = 0; i < 60; ++i) too_long += "bank ";
  return {"--text", prompt, "--text", "naïve café", "--text", "[see, for (int i = 0)]", "--text", too_long};
}

TEST(Embed, MatchesTransformersWithTheSameBitsAloneAndInABatch) {
  const Embedded all = embed(tiny_model("bert"), text_flags());
  EXPECT_TRUE(close(all.vectors, expected_of("bert").read<double, 2>("embeddings"), rounding<float>));
  EXPECT_TRUE(has(all.errors, "text 4 has 62 tokens, and is cut to this model's limit of 48"));
  const Embedded alone = embed(tiny_model("bert"), {"--text", "naïve café", "--threads", "1"});
  EXPECT_TRUE(equal(alone.vectors, all.vectors.slice(0, 1, 2)));
}

TEST(Embed, InQ8StaysNearFloatWithTheSameBitsAloneAndInABatch) {
  std::vector flags = text_flags();
  flags.insert(flags.end(), {"--quantize", "q8"});
  const Embedded all = embed(tiny_model("bert"), flags);
  const auto expected = expected_of("bert").read<float, 2>("embeddings");
  ASSERT_FALSE(close(all.vectors, expected, rounding<float>));
  EXPECT_GT(all.vectors.matrix().cwiseProduct(expected.matrix()).rowwise().sum().minCoeff(), 0.999);
  EXPECT_TRUE(equal(embed(tiny_model("bert"), {"--text", "naïve café", "--quantize", "q8"}).vectors,
                    all.vectors.slice(0, 1, 2)));
}

TEST(Embed, ReadsFilesAsPeopleSaveThem) {
  const Folder folder;
  const auto from = [&](std::string_view bytes) {
    return embed(tiny_model("bert"), {"--file", folder.write("t.txt", bytes)});
  };
  const auto expected = expected_of("bert").read<double, 2>("embeddings");
  for (const std::string& bytes : {prompt + "\nnaïve café", "\xEF\xBB\xBF" + prompt + "\r\n\r\n \r\nnaïve café\r\n\r\n",
                                   prompt + "\rnaïve café\r"}) {
    EXPECT_TRUE(close(from(bytes).vectors, expected.slice(0, 0, 2), rounding<float>));
  }
  EXPECT_TRUE(has(from("a\r\ncaf\xE9\r\n").errors, "line 2 of"));
  EXPECT_TRUE(has(from(std::string_view("\xFF\xFEx\0", 4)).errors, "UTF-16"));
  EXPECT_TRUE(has(from("\n\n").errors, "holds no text"));
}

TEST(Embed, RanksTextsAndTheSensesOfAWord) {
  std::vector flags = text_flags();
  flags.insert(flags.end(), {"--query", "Naive CAFE", "--top", "1"});
  EXPECT_EQ(embed(tiny_model("bert"), flags).out, "1.0000\t2\tnaïve café\n");

  flags = {"--text", "the bank", "--text", "cafe bank", "--word", "bank"};
  const Embedded in_context = embed(tiny_model("bert"), flags);
  EXPECT_FALSE(close(in_context.vectors[0], in_context.vectors[1], 1e-3));
  flags.insert(flags.end(), {"--layers", "0"});
  const Embedded looked_up = embed(tiny_model("bert"), flags);
  EXPECT_TRUE(equal(looked_up.vectors[0], looked_up.vectors[1]));
  EXPECT_TRUE(
      has(embed(tiny_model("bert"), {"--text", "banks", "--word", "bank"}).errors, "text 1 does not hold the --word"));
}

TEST(Embed, DoesNotRankWithACrossEncoder) {
  const ModelCopy model("bert");
  model.edit("config.json", "BertModel", "BertForSequenceClassification");
  EXPECT_TRUE(refused(embed(model.path(), {"--text", prompt, "--query", prompt}), "as a cross-encoder is"));
}

TEST(Embed, PoolsAsTheFolderSays) {
  const ModelCopy model("bert");
  model.write("modules.json", R"([{"type": "st.Transformer"}, {"type": "st.Pooling", "path": "1_Pooling"}])");
  create_directory(model / "1_Pooling");
  model.write("1_Pooling/config.json", R"({"pooling_mode_cls_token": true})");
  EXPECT_TRUE(close(embed(model.path(), text_flags()).vectors, expected_of("bert").read<double, 2>("first_tokens"),
                    rounding<float>));
  model.write("sentence_bert_config.json", R"({"max_seq_length": 30})");
  EXPECT_TRUE(has(embed(model.path(), text_flags()).errors, "limit of 30"));
  model.write("1_Pooling/config.json", R"({"pooling_mode_max_tokens": true})");
  EXPECT_TRUE(has(embed(model.path(), text_flags()).errors, "pooling_mode_max_tokens in"));
  model.write("modules.json", R"([{"type": "st.Dense"}])");
  EXPECT_TRUE(has(embed(model.path(), text_flags()).errors, "is 'st.Dense'"));
}

TEST(Inspect, ShowsTheWeightsOfTransformers) {
  const Folder folder;
  for (const std::string name : {"gpt2", "llama", "bert"}) {
    const Outcome outcome =
        run_program("heed-inspect", {tiny_model(name), "--text", prompt, "--layer", "1", "--head", "1", "--weights",
                                     folder / "w.npy", "--html", folder / "w.html"});
    const auto expected = expected_of(name).read<double, 4>("weights");
    EXPECT_TRUE(close(read_npy<double, 4>(folder / "w.npy"), expected, rounding<float>)) << name;
    const double largest = expected[1][1].matrix().bottomRows(1).maxCoeff();
    EXPECT_TRUE(has(outcome.out, "| " + std::to_string(largest + 0.005).substr(0, 4)));

    const std::string page = contents(folder / "w.html");
    std::size_t at = page.find(R"("weights":")") + 11;
    Tensor<double, 4> drawn(expected.extents());
    for (double& weight : drawn) {
      for (int digit = 0; digit < 3; ++digit, ++at)
        weight = 64 * weight + ((page.at(at) == '!' ? '\\' : page[at]) - '?') / 262143.0;
    }
    EXPECT_TRUE(close(drawn, expected, rounding<float> + 0.5 / 262143)) << name;
  }
}

TEST(Inspect, TokensStayText) {
  const ModelCopy model("gpt2");
  model.edit("tokenizer.json", "<|endoftext|>", R"(</script><b>\"\u001b[2J)");
  const auto run = [&](const char* colour) {
    return run_program("heed-inspect", {model.path(), "--text", "</script><b>\"\x1b[2J\n", "--color", colour, "--html",
                                        model / "w.html"})
        .out;
  };
  EXPECT_EQ(run("auto").find('\x1b'), std::string::npos);
  EXPECT_TRUE(has(run("never"), R"(1.00 </script><b>"\x1b[2J)"));
  EXPECT_TRUE(has(run("always"), "\x1b[48;5;227m"));
  EXPECT_TRUE(has(contents(model / "w.html"), R"(["\u003c/script\u003e\u003cb\u003e\u0022\u005cx1b[2J","\u005cn"])"));
}

}  // namespace
}  // namespace heed::test
