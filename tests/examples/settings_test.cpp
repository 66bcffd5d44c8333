// Folders with edited settings. fixtures/make_settings.py lists the edits, and what transformers or
// sentence-transformers makes of each; the programs must give the same, or refuse by name.
#include "support/program.hpp"

namespace heed::test {
namespace {

using detail::Json;

/// `edits` maps a JSON file to a merge patch, and model.safetensors to {new name: old name, or null to remove}.
void apply_edits(const ModelCopy& model, const Json& edits) {
  for (const auto& [file, patch] : edits.items()) {
    if (patch.is_null()) {
      remove(model / file);
    } else if (file.ends_with(".json")) {
      create_directories((model / file).parent_path());
      Json json = exists(model / file) ? Json::parse(contents(model / file)) : Json();
      json.merge_patch(patch);
      model.write(file, json.dump());
    } else {
      const Checkpoint old(model / file);
      Json sources;
      for (const std::string& name : old.names()) sources[name] = name;
      sources.merge_patch(patch);
      SafetensorsWriter writer;
      for (const auto& [name, source] : sources.items()) {
        old.shape(source).size() == 1 ? writer.add(name, old.read<float, 1>(source))
                                      : writer.add(name, old.read<float, 2>(source));
      }
      writer.write(model / file);
    }
  }
}

TEST(Settings, GiveWhatTransformersGivesOrAreRefusedByName) {
  const Json cases = Json::parse(contents(tiny_model("settings.json")));
  ASSERT_GT(cases.size(), 70U);
  for (const Json& one : cases) {
    SCOPED_TRACE(one["model"].dump() + one["edits"].dump());
    const ModelCopy model(one["model"]);
    apply_edits(model, one["edits"]);
    const std::string folder = model.path();
    const std::string out = model / "out.npy";
    const std::string text = one["text"];
    const std::string task = one["task"];
    const Outcome outcome =
        task == "generate"  ? run_program("heed-generate", {folder, "--prompt", text, "--max-tokens", "12",
                                                            "--temperature", "0", "--raw"})
        : task == "inspect" ? run_program("heed-inspect", {folder, "--text", text, "--weights", out})
        : task == "embed"   ? run_program("heed-embed", {folder, "--text", text, "-o", out})
                            : run_program("heed-embed", {folder, "--text", text, "--query", "a river"});
    if (one.contains("refused")) {
      EXPECT_TRUE(refused(outcome, one["refused"].get<std::string>()));
      continue;
    }
    EXPECT_TRUE(outcome.succeeded) << outcome.errors;
    if (!outcome.succeeded) continue;
    EXPECT_EQ(outcome.errors.find("unknown setting") != std::string::npos, one.contains("warns")) << outcome.errors;
    const std::vector<double> expected = one["expected"];
    if (task == "generate") {
      EXPECT_EQ(outcome.out, text + std::string(expected.begin(), expected.end()) + "\n");
    } else if (task == "inspect") {  // the last token's weights in the last layer's first head
      const auto weights = read_npy<double, 4>(out);
      EXPECT_TRUE(close(weights[weights.extent(0) - 1][0][weights.extent(2) - 1], expected, rounding<float>));
    } else if (task == "embed") {
      EXPECT_TRUE(close(read_npy<double, 2>(out), expected, rounding<float>));
    } else {  // The cosine is printed to four places.
      EXPECT_TRUE(close({std::stod(outcome.out)}, expected, 0.5e-4 + rounding<float>));
    }
  }
}

}  // namespace
}  // namespace heed::test
