// What examples/program does for every program: its flags, inputs and outputs.
#include "support/program.hpp"

namespace heed::test {
namespace {

/// heed-attend on Q = K = 0 and V[j] = j, for 12 tokens.
struct Attend : Folder {
  Attend() {
    SafetensorsWriter().add("zeros", zeros(12)).write(path() / "in.safetensors");
    write_npy(path() / "v.npy", counting(12));
  }

  Outcome operator()(std::vector<std::string> flags, const std::string& redirection = "") const {
    const std::string q = path() / "in.safetensors:zeros";
    flags.insert(flags.begin(), {"--q", q, "--k", q, "--v", path() / "v.npy"});
    return run_program("heed-attend", flags, redirection);
  }

  float last_output(std::vector<std::string> flags) const {
    flags.insert(flags.end(), {"-o", path() / "out.npy"});
    EXPECT_EQ((*this)(flags).errors, "");
    return read_npy<float, 4>(path() / "out.npy")(0, 0, 11, 0);
  }
};

TEST(ProgramFiles, OnePathTwiceIsRefusedInAnySpelling) {
  const Attend attend;
  const std::string input = contents(attend / "in.safetensors");
  create_directory(attend / "sub");
  create_directory_symlink(attend.path(), attend / "here");
  std::filesystem::create_symlink("o.npy", attend / "dangling");
  create_hard_link(attend / "in.safetensors", attend / "hard");
  for (const char* again : {"o.npy", "./o.npy", "sub/../o.npy", "here/o.npy", "dangling"}) {
    for (const char* flag : {"--weights", "--log-sum-exp"})
      EXPECT_TRUE(refused(attend({"-o", attend / "o.npy", flag, attend / again}), "and --output name one file"));
  }
  EXPECT_FALSE(exists(attend / "o.npy"));
  for (const char* output : {"in.safetensors", "here/in.safetensors", "hard"})
    EXPECT_TRUE(refused(attend({"-o", attend / output}), "--output and --q name one file"));
  EXPECT_TRUE(refused(attend({"-o", "/dev/stdout"}, ">>" + for_shell(attend / "in.safetensors")), "name one file"));
  EXPECT_EQ(contents(attend / "in.safetensors"), input);
  write_npy(attend / "mask.npy", Tensor<bool, 2>({1, 12}));
  for (const char* flag : {"--keep", "--hide", "--keep-keys", "--bias", "--relative-bias"})
    EXPECT_TRUE(
        refused(attend({flag, attend / "mask.npy", "-o", attend / "mask.npy"}), std::string(flag) + " name one"));
  EXPECT_TRUE(attend({"-o", "/dev/null", "--weights", "/dev/null"}).succeeded);
}

TEST(ProgramFiles, AModelsFilesAreInputs) {
  const ModelCopy model("bert");
  const std::string lines = model.write("lines.txt", "a bank\n");
  const std::string folder = model.path();
  model.write("vocab.txt", "a");
  for (const char* file : {"config.json", "tokenizer.json", "vocab.txt"}) {
    EXPECT_TRUE(refused(run_program("heed-embed", {folder, "--text", "a", "-o", model / file}), "and folder name one"));
    EXPECT_TRUE(refused(run_program("heed-inspect", {folder, "--text", "a", "--html", model / file}), "name one file"));
  }
  EXPECT_TRUE(refused(run_program("heed-embed", {folder, "--file", lines, "-o", lines}), "and --file name one"));
  EXPECT_TRUE(refused(run_program("heed-embed", {folder, "--file", lines, "--query", "a"}, ">>" + for_shell(lines)),
                      "standard output and --file"));
  EXPECT_TRUE(
      refused(run_program("heed-inspect", {folder, "--text", "a", "--html", model / "w", "--weights", model / "./w"}),
              "name one file"));
  EXPECT_TRUE(refused(run_program("heed-inspect", {folder, "--text", "a", "--weights", "/dev/stdout"}),
                      "standard output and --weights"));

  rename(model / "model.safetensors", model / "shard.safetensors");
  model.write("model.safetensors.index.json", R"({"weight_map": {"pooler.dense.bias": "shard.safetensors"}})");
  EXPECT_TRUE(refused(run_program("heed-attend", {"--checkpoint", folder, "--heads", "2", "--input", lines, "-o",
                                                  model / "shard.safetensors"}),
                      "--output and --checkpoint name one file"));
}

TEST(ProgramFiles, ABadPathIsRefusedBeforeAnyWork) {
  const Attend attend;
  const std::string missing = attend / "missing/w";
  const Outcome training = run_program("heed-train", {"--steps", "100", "--save", missing});
  EXPECT_TRUE(refused(training, "--save '" + missing + "' cannot be written: there is no folder"));
  EXPECT_FALSE(has(training.errors, "step"));
  for (const std::string& bad :
       {missing, attend.path().string(), (attend / "v.npy/w").string(), std::string("/sys/w.npy")}) {
    EXPECT_TRUE(refused(attend({"-o", attend / "o.npy", "--weights", bad}), "cannot be written"));
    EXPECT_TRUE(refused(
        run_program("heed-inspect", {tiny_model("gpt2"), "--text", "a", "--html", attend / "o.npy", "--weights", bad}),
        "cannot be written"));
  }
  EXPECT_TRUE(refused(attend({"-o", attend / "o.npy", "--bias", attend / "none.npy"}), "none.npy' does not exist"));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(attend.path()), {}), 2);
}

TEST(ProgramFiles, ALinkToStandardOutputIsWrittenThrough) {
  const Attend attend;
  ASSERT_TRUE(attend({"-o", attend / "out.npy"}).succeeded);
  std::filesystem::create_symlink("/dev/stdout", attend / "link");
  const auto log = attend.write("log", "before");
  EXPECT_TRUE(attend({"-o", attend / "link"}, ">>" + for_shell(log)).succeeded);
  EXPECT_EQ(contents(log), "before" + contents(attend / "out.npy"));
}

TEST(ProgramFlags, NumbersAreReadAsWritten) {
  const Attend attend;
  // A window of 10 shows the last query keys 2 to 11.
  for (const char* ten : {"10", "010", "+10", "0xA", "1e1"})
    EXPECT_EQ(attend.last_output({"--window", ten}), 6.5F) << ten;
  for (const char* list : {"09,0", "[9, 0]"}) EXPECT_EQ(attend.last_output({"--around", list}), 6.5F) << list;
  EXPECT_EQ(attend.last_output({"--around", "9,", "0"}), 6.5F);
  EXPECT_EQ(attend.last_output({"--causal", "--offset", "-010"}), 0.5F);
  for (const char* bad : {"", " ", "1.5", "10x", "true", "+-1", "99999999999999999999"})
    EXPECT_TRUE(refused(attend({"--window", bad, "-o", "/dev/null"}), "--window: '")) << bad;
  for (const char* bad : {"", ",", ",4", "4,,6"})
    EXPECT_TRUE(refused(attend({"--key-lengths", bad, "-o", "/dev/null"}), "--key-lengths: '")) << bad;
  for (const char* bad : {"", "1,5", "1e999", "nan"})
    EXPECT_TRUE(refused(run_program("heed-generate", {tiny_model("gpt2"), "--prompt", "a", "--temperature", bad}),
                        "--temperature: '"))
        << bad;
  EXPECT_TRUE(refused(attend({"--around", "1", "-o", "/dev/null"}), "two numbers"));
  EXPECT_TRUE(refused(run_program("heed-train", {"--seed", "18446744073709551616"}), "is not a whole number from 0"));
  EXPECT_TRUE(refused(run_program("heed-train", {"--save", "w.npy"}), "is not written as .npy"));
}

TEST(ProgramFlags, AnEmptyValueIsNeverTakenForAnAbsentOne) {
  const Attend attend;
  for (const char* flag : {"--keep", "--weights", "--align", "--scale", "--type"}) {
    EXPECT_TRUE(refused(attend({flag, "", "-o", "/dev/null"}), flag));
    EXPECT_TRUE(refused(attend({std::string(flag) + "=", "--causal", "-o", "/dev/null"}), flag));
    EXPECT_TRUE(refused(attend({flag, "--causal", "-o", "/dev/null"}), flag));
  }
  EXPECT_TRUE(refused(attend({"-o", "-"}), "/dev/stdout"));
  EXPECT_TRUE(refused(run_program("heed-inspect", {"", "--text", "a"}), "the path is empty"));
  EXPECT_TRUE(refused(run_program("heed-embed", {tiny_model("bert"), "--text", "a", "--word", "", "-o", "/dev/null"}),
                      "--word has no tokens"));
  EXPECT_EQ(run_program("heed-embed", {tiny_model("bert"), "--text", "", "--query", ""}).out, "1.0000\t1\t\n");
  EXPECT_EQ(run_program("heed-generate", {tiny_model("gpt2"), "--max-tokens", "0", "--prompt", "--seed="}).out,
            "--seed=\n");
  EXPECT_TRUE(refused(attend({"--type", "\x1b[2J", "-o", "/dev/null"}), R"('\x1b[2J')"));
}

}  // namespace
}  // namespace heed::test
