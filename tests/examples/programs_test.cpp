#include "support/option_cases.hpp"
#include "support/program.hpp"

namespace heed::test {
namespace {

std::string in_fixture(const std::string& file, const std::string& name) {
  return source_path("tests/fixtures/" + file + ".safetensors").string() + ":" + name;
}

TEST(Attend, TakesEachOptionFromTheCommandLine) {
  const Folder folder;
  write_npy(folder / "q.npy", option_data("q"));
  const auto data = [](const char* name) { return in_fixture("options", name); };
  const std::map<std::string, std::vector<std::string>> cases{
      {"plain", {}},
      {"scale", {"--scale", "0.3"}},
      {"offsets", {"--causal", "--offset", "1,-2"}},
      {"window", {"--align", "bottom-right", "--around", "2,1"}},
      {"window_and_first", {"--offset", "2", "--window", "2", "--first", "2"}},
      {"bottom_right", {"--causal", "--cache", "float"}},
      {"lengths", {"--query-lengths", "5,3", "--key-lengths", "4,6"}},
      {"keep", {"--keep", data("keep")}},
      {"where_false", {"--hide", data("keep")}},
      {"keep_keys", {"--keep-keys", data("keep_keys")}},
      {"row_bias", {"--bias", data("row_bias")}},
      {"relative", {"--offset", "2", "--relative-bias", data("table")}},
      {"alibi", {"--offset", "2", "--alibi"}},
      {"softcap", {"--softcap", "1.5", "--type", "double"}}};
  for (auto [name, flags] : cases) {
    flags.insert(flags.end(), {"--q", folder / "q.npy", "--k", data("k"), "--v", data("v"), "-o", folder / "out.npy"});
    ASSERT_EQ(run_program("heed-attend", flags).errors, "") << name;
    EXPECT_TRUE(close(read_npy<double, 4>(folder / "out.npy"), option_data(name + ".out"), rounding<float>)) << name;
  }
}

TEST(Attend, RunsALayerAndSaysWhatIsWrong) {
  const Folder folder;
  const auto run = [&](const char* prefix) {
    return run_program("heed-attend", {"--checkpoint", source_path("tests/fixtures/layers.safetensors"), "--prefix",
                                       prefix, "--family", "gpt2", "--heads", "2", "--input",
                                       in_fixture("layers", "gpt2.x"), "--output", folder / "out.safetensors"});
  };
  const Outcome wrong = run("gpt2.h.1.attn");
  EXPECT_FALSE(wrong.succeeded);
  EXPECT_TRUE(has(wrong.errors, "the nearest names are 'gpt2.h.0.attn."));
  EXPECT_FALSE(exists(folder / "out.safetensors"));
  EXPECT_TRUE(has(run_program("heed-attend", {"--q", "q", "--k", "k", "--v", "v", "-o", "o.safetensors:y"}).errors,
                  "with no :NAME"));
  EXPECT_TRUE(run("gpt2.h.0.attn").succeeded);
  EXPECT_TRUE(close(Checkpoint(folder.path()).read<float, 3>("output"), fixture("layers").read<float, 3>("gpt2.out"),
                    rounding<float>));
}

TEST(Attend, ReadsATensorOfAGgufFile) {
  const Folder folder;
  const std::string x = source_path("tests/fixtures/gguf/types.gguf:F32.weight");
  const Outcome outcome = run_program("heed-attend", {"--q", x, "--k", x, "--v", x, "-o", folder / "o.npy"});
  ASSERT_TRUE(outcome.succeeded) << outcome.errors;
  const auto values = fixture("gguf/expected").read<float, 2>("F32");
  EXPECT_TRUE(
      close(read_npy<float, 2>(folder / "o.npy"), reference::attention(values, values, values), rounding<float>));
}

TEST(Demo, PrintsThePublishedWeights) {
  const std::string out = run_program("heed-demo", {"--no-timing"}).out;
  for (const char* words : {"Raschka", "random", "0.2912   0.0106   0.0982   0.0625   0.4917   0.0458", "./run try"})
    EXPECT_TRUE(has(out, words));
}

TEST(Train, LearnsTheTaskAndSavesItsWeights) {
  const Folder folder;
  const Outcome outcome =
      run_program("heed-train", {"--steps", "300", "--save", folder / "model.safetensors", "cabc", "aacc"});
  EXPECT_TRUE(has(outcome.out, "cabc: yes"));
  EXPECT_TRUE(has(outcome.out, "aacc: no"));
  EXPECT_EQ(Checkpoint(folder.path()).shape("attention.in_proj_weight"), (std::vector<Index>{48, 16}));
  EXPECT_TRUE(has(run_program("heed-train", {"abd"}).errors, "only the letters a, b and c"));
}

TEST(Stream, RunsPastItsWindow) {
  EXPECT_TRUE(has(run_program("heed-stream", {"--frames", "600"}).out, "600 frames in a cache of 80 KiB"));
}

}  // namespace
}  // namespace heed::test
