// heed-transcribe on the tiny models of fixtures/make_models.py.
#include <text/tokenizer.hpp>

#include "support/tiny_models.hpp"

namespace heed::test {
namespace {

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

}  // namespace
}  // namespace heed::test
