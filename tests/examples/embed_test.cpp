// heed-embed on the tiny models of fixtures/make_models.py.
#include "support/tiny_models.hpp"

namespace heed::test {
namespace {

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

TEST(Embed, RefusesATableThatWouldBroadcast) {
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

}  // namespace
}  // namespace heed::test
