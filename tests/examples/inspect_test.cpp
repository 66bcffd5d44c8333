// heed-inspect on the tiny models of fixtures/make_models.py.
#include "support/tiny_models.hpp"

namespace heed::test {
namespace {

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

TEST(Inspect, RefusesWhatItCannotRunByName) {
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
}

TEST(Inspect, RefusesTokenizerFilesThatDisagreeAndDamagedWeights) {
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

}  // namespace
}  // namespace heed::test
