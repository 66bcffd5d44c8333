#include <iomanip>
#include <sstream>

#include "planted.hpp"
#include "support/program.hpp"

namespace heed::test {
namespace {

struct Ran : Outcome {
  /// What the check said of one kernel.
  std::string about(const std::string& name) const {
    const std::size_t start = errors.find("  " + name + ": ");
    if (start == std::string::npos) return "nothing, in " + errors;
    return errors.substr(start + name.size() + 4, errors.find('\n', start) - start - name.size() - 4);
  }

  /// With --benchmark_format=json, the first row whose name starts so.
  nlohmann::json row(const std::string& name) const {
    const auto json = nlohmann::json::parse(out);
    for (const auto& each : json.at("benchmarks")) {
      if (each.at("name").get<std::string>().starts_with(name)) return each;
    }
    ADD_FAILURE() << "there is no row " << name << " in " << out << errors;
    return {};
  }
};

/// Runs a set of the kernels in planted_program.cpp.
Ran run_with(const std::string& kernels, std::vector<std::string> flags) {
  flags.insert(flags.begin(), kernels);
  return {run_program("planted-kernels", flags)};
}

/// Times one head of so many tokens, briefly.
Ran time_with(const std::string& kernels, int tokens, std::vector<std::string> flags = {}) {
  flags.insert(flags.begin(), {"--heads=1", "--queries=" + std::to_string(tokens), "--benchmark_min_time=0.001",
                               "--benchmark_filter=^shape", "--benchmark_format=json"});
  return run_with(kernels, flags);
}

#define EXPECT_HAS(text, words) EXPECT_NE((text).find(words), std::string::npos) << (text)

TEST(Bench, TheCheckCatchesEachPlantedFaultOnItsSmallestShape) {
  const std::vector<std::pair<Fault, std::string>> faults{
      {Fault::missing_scale, "q [1, 1, 1, 2], k and v [1, 1, 2, 2]"},  // With one feature, the scale is 1.
      {Fault::dropped_last_key, "q [1, 1, 1, 1], k and v [1, 1, 2, 1]"},
      {Fault::dropped_ragged_tile, "k and v [1, 1, 97, 1]"},
      {Fault::causal_edge, "causal"},
      {Fault::causal_from_top_left, "causal"},
      {Fault::window_edge, "a window of"},
      {Fault::maximum_not_subtracted, "scores "},
      {Fault::maximum_starts_at_zero, "scores "},
      {Fault::empty_row_divides, "nan, but should be 0 +- 2e-05"},
      {Fault::hidden_value_multiplied, "NaN in hidden keys and values"},
      {Fault::wrong_kv_head, "q [1, 4, 1, 1], k and v [1, 2, "},
      {Fault::wrong_sequence, "q [2, 1, 1, 1], k and v [2, 1, 2, 1]"},
      {Fault::output_not_cleared, "it was not written, or comes from the old output"},
      {Fault::write_past_the_end, "it wrote to element 1 of an output that has 1"},
      {Fault::write_before_the_start, "it wrote to element -1 "},
      {Fault::read_past_the_end, "k and v [1, 1, 33, 1]"},
      {Fault::scale_past_the_end, "it wrote to element 1 of an output that has 1"},
      {Fault::write_to_q, "it wrote to Q, K or V"},
      {Fault::causal_reads_padding, "causal, key lengths"},
      {Fault::maximum_of_first_tile, "scores that rise"},
      {Fault::throws, "q [1, 1, 5, 1], k and v [1, 1, 1, 1]"}};
  const auto name = [](Fault fault) { return "fault " + std::to_string(static_cast<int>(fault)); };
  const Ran ran = run_with("faults", {"--check", "--heads=1", "--queries", "3", "--keys=300"});
  EXPECT_EQ(ran.status, 1);
  EXPECT_EQ(ran.out, "");
  for (const auto& [fault, words] : faults) {
    EXPECT_TRUE(ran.about(name(fault)).starts_with("WRONG on ")) << ran.about(name(fault));
    EXPECT_HAS(ran.about(name(fault)), words);
  }
  for (const char* right :
       {"heed", "textbook", "right", "excused", "unmasked", "decode, unmasked", "half, allowed for", "half, declared"})
    EXPECT_TRUE(ran.about(right).starts_with("right on ")) << right << ": " << ran.about(right);
  EXPECT_HAS(ran.about("unmasked"), "it ignores a window, so it is given none; it ignores key lengths");
  EXPECT_HAS(ran.about("takes nothing"), "UNCHECKED");
  EXPECT_HAS(ran.about("never causal"), "WRONG");
  EXPECT_HAS(ran.about("half"), "WRONG");
  EXPECT_HAS(ran.about("wrong only where timed"), "k and v [1, 1, 300, 2]");
  EXPECT_HAS(ran.about("one shape, no maximum"), "WRONG");
  EXPECT_HAS(ran.about("coarse, drops a key"), "most weight on the first and last keys");
  EXPECT_HAS(ran.about("bfloat16, no maximum"), "WRONG");
  EXPECT_HAS(ran.about("packs only once"), "after a call on other values in the same arrays");
}

TEST(Bench, AWindowThatIsAskedForMayNotBeIgnored) {
  const Ran ran = run_with("no window", {"--check", "--window", "16", "--heads=1", "--queries=40"});
  EXPECT_EQ(ran.status, 1);
  EXPECT_HAS(ran.about("mine"), "WRONG on");
  EXPECT_HAS(ran.about("mine"), "a window of");
}

TEST(Bench, AKernelThatGoesWrongWhileItIsTimedGetsNoFigure) {
  const Ran ran = time_with("tiring", 11);
  EXPECT_EQ(ran.status, 1);
  for (const auto& [name, words] : std::map<std::string, std::string>{
           {"declines", "it no longer took"}, {"idles", "out["}, {"throws", "it threw"}, {"crashes", "it crashed"}}) {
    EXPECT_HAS(ran.row("shape/" + name).value("error_message", ""), "while it was timed, " + words);
    EXPECT_FALSE(ran.row("shape/" + name).contains("best_s"));
  }
  EXPECT_TRUE(ran.row("shape/lasts").contains("best_s"));
  EXPECT_HAS(ran.errors, "\nidles: WRONG on ");  // in the summary, since the check had found it right
}

#if defined(__linux__)
TEST(Bench, ACrashOrAHangFailsOnlyItsKernel) {
  const Ran ran = time_with("fatal", 9, {"--timeout=5"});
  EXPECT_EQ(ran.status, 1);
  EXPECT_EQ(ran.about("crashes"), "WRONG on q [1, 1, 7, 1], k and v [1, 1, 1, 1]: it crashed: Segmentation fault");
  EXPECT_EQ(ran.about("exits"), "WRONG on q [1, 1, 7, 1], k and v [1, 1, 1, 1]: it ended its process, with status 0");
  EXPECT_HAS(ran.about("hangs"), "WRONG on q [");
  EXPECT_HAS(ran.about("hangs"), "it hung: no answer came in 5 s");
  EXPECT_TRUE(ran.row("shape/right").contains("best_s"));
  EXPECT_HAS(time_with("only once", 1).errors, "did not reach bench::run when it was started again for 'mine'");
  EXPECT_NE(time_with("tiring", 11, {"--in-process"}).status, 1);  // There, a crash ends the run.
}
#endif

TEST(Bench, APreparedKernelIsTimedByItsClockOnNewInputs) {
  const Folder folder;
  const Ran warm = time_with("clocked", 11, {"--page", folder / "page.html"});
  EXPECT_EQ(warm.status, 0) << warm.errors;
  EXPECT_EQ(warm.row("shape/replays").at("best_s"), 0.25);
  const auto packs = warm.row("shape/packs");
  EXPECT_EQ(packs.at("best_s"), 0.5);
  EXPECT_EQ(packs.at("real_time"), 500);
  EXPECT_EQ(packs.at("label"), "a <b>device");
  EXPECT_FALSE(packs.contains("peak_%") || packs.contains("bandwidth_%"));
  EXPECT_TRUE(warm.row("shape/heed").contains("peak_%"));
  EXPECT_HAS(contents(folder / "page.html"), "It was timed on a &#60;b&#62;device.");
  EXPECT_EQ(time_with("clocked", 11, {"--cold", "--in-process"}).row("shape/packs/threads:1/cold").at("best_s"), 2);

  const Ran bad = time_with("bad devices", 11, {"--cold"});
  EXPECT_HAS(bad.about("stopped clock"), "its clock gave 0 seconds");
  EXPECT_HAS(bad.about("always warm"), "it has no `evict`");
}

TEST(Bench, AnOldAnswerInBfloat16IsCaughtOverManyKeys) {
  EXPECT_HAS(time_with("stale", 1, {"--keys=16384"}).row("shape/stale").value("error_message", ""),
             "while it was timed");
}

TEST(Bench, AKernelThatDoesNotWaitIsCaughtBehindASlowLink) {
  const Ran ran = run_with("slow link", {"--check", "--heads=1", "--queries=11"});
  EXPECT_HAS(ran.about("waits"), "right on ");
  EXPECT_HAS(ran.about("does not wait"), "it returns before its work is done");
}

TEST(Bench, ChecksAndTimesBackwardPasses) {
  const Ran ran = time_with("backward", 40);
  EXPECT_EQ(ran.status, 1);
  for (const char* right : {"heed, backward", "fault 0, backward", "half, backward", "bfloat16, backward"})
    EXPECT_TRUE(ran.about(right).starts_with("right on ")) << ran.about(right);
  EXPECT_HAS(ran.about("fault 1, backward"), "WRONG on q [1, 1, 1, 2], k and v [1, 1, 2, 2]");
  EXPECT_HAS(ran.about("fault 2, backward"), "WRONG on q [1, 1, 1, 1], k and v [1, 1, 1, 1]");
  EXPECT_HAS(ran.about("fault 3, backward"), "WRONG on q [1, 2, 1, 1], k and v [1, 1, 1, 1]: grad_v[0, 0, 0, 0]");
  EXPECT_HAS(ran.about("bfloat16, no mean, backward"), "WRONG");
  EXPECT_HAS(ran.about("fault 4, backward"), "it was not written");
  const auto row = ran.row("shape/backward/fault 0");  // 40 x 40 pairs x 10 x 64 features
  EXPECT_NEAR(row.at("GFLOP/s").get<double>() * 1e9 * row.at("best_s").get<double>(), 1024000, 1);
}

TEST(Bench, TakesItsInputsFromAFile) {
  const Folder folder;
  const auto file_of = [&](const auto& q, const auto& k, const auto& v) {
    SafetensorsWriter().add("q", q).add("k", k).add("v", v).write(folder / "layer.safetensors");
    return "--inputs=" + (folder / "layer.safetensors").string();
  };
  Random random(1);
  const auto q = random.normal<float, 3>({4, 5, 16}) * 20;
  auto k = random.normal<Bfloat, 3>({2, 11, 16});
  auto v = random.normal<float, 3>({2, 11, 16}) * 100;
  k(0, 3, 1) = Bfloat(7), v(0, 3, 1) = -250;
  const Ran ran = run_with("printing", {file_of(q, k, v), "--causal", "--check"});
  EXPECT_EQ(ran.status, 0) << ran.errors;
  EXPECT_HAS(ran.out, "[1, 4, 5, 16][1, 2, 11, 16] 7 -250\n");

  const auto refusal = [&](const std::vector<std::string>& flags) {
    const Ran refused = run_with("nothing", flags);
    return refused.status == 2 ? refused.errors : "it was not refused";
  };
  EXPECT_HAS(refusal({file_of(q, k, v), "--heads=2"}), "leave out --heads");
  EXPECT_HAS(refusal({file_of(q, k, q)}), "k and v must have one shape");
  EXPECT_HAS(refusal({file_of(q[0][0], k, v)}), "'q' must be [batch, heads, tokens, features]");
  v(1, 2, 3) = nan;
  EXPECT_HAS(refusal({file_of(q, k, v)}), "'v' holds nan");
}

TEST(Bench, RepetitionsAreValidJson) {
  const Folder folder;
  const Ran ran =
      time_with("nothing", 1, {"--benchmark_repetitions=2", "--benchmark_out=" + (folder / "out").string()});
  EXPECT_EQ(ran.row("shape/heed/threads:1/iterations:1/manual_time_cv").at("exponent"), 0);
  EXPECT_EQ(nlohmann::json::parse(contents(folder / "out")).at("benchmarks").size(), 2U * (2 + 4));
}

TEST(Bench, TheManualsProgramsAreRight) {
  for (const char* program : {"manual_plain", "manual_prepared", "manual_cuda", "manual_backward", "cuda_example"}) {
    const Ran ran = run_with(program, {"--check", "--heads=2", "--queries=70", "--causal"});
    EXPECT_EQ(ran.status, 0) << program << ": " << ran.errors;
    EXPECT_HAS(ran.errors, "right on ");
  }
}

TEST(Cuda, EventsCountTheKernelAloneAndWorkElsewhereIsCaught) {
  const Ran ran = time_with("cuda", 1);
  // The kernel takes 1 us and 1 ns for its thread, and the last event 1 us.
  EXPECT_NEAR(ran.row("shape/fault 0").at("best_s").get<double>(), 2.001e-6, 1e-12);
  EXPECT_EQ(ran.row("shape/fault 0").at("label"), "Stand-in <GPU>");
  EXPECT_FALSE(ran.row("shape/fault 0").contains("peak_%"));
  EXPECT_NEAR(ran.row("shape/backward/lone").at("best_s").get<double>(), 4e-6, 1e-12);
  for (const char* elsewhere : {"fault 1", "fault 2"}) EXPECT_HAS(ran.about(elsewhere), "must be on call.stream");
  EXPECT_HAS(ran.about("early stage"), "WRONG");
  EXPECT_HAS(ran.about("fault 3"), "CUDA says: an illegal memory access");
  EXPECT_HAS(ran.about("fault 4"), "it wrote to element 1 of an output that has 1");
  EXPECT_HAS(ran.about("fault 5"), "it wrote to Q, K or V");
  EXPECT_NEAR(time_with("cuda", 1, {"--cold"}).row("shape/fault 0").at("best_s").get<double>(), 102.001e-6, 1e-10);
}

TEST(Cuda, WithNoGpuTheExampleSaysSoAndAKernelFails) {
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  const Ran ran = run_with("cuda_example", {});
  const Ran unasked = run_with("manual_cuda", {"--check", "--queries=1"});
  unsetenv("CUDA_VISIBLE_DEVICES");
  EXPECT_EQ(ran.status, 0);
  EXPECT_EQ(ran.errors, "There is no GPU to run on, so nothing was checked: no device.\n");
  EXPECT_EQ(unasked.status, 1);
  EXPECT_HAS(unasked.errors, "CUDA says: no device");
}

TEST(OpenCl, TheExampleIsRightAndACopyThatDoesNotWaitIsCaught) {
  const std::vector<std::string> flags{"--heads=2", "--queries=300", "--benchmark_min_time=0.001",
                                       "--benchmark_filter=^shape", "--benchmark_format=json"};
  const Ran ran{run_program("heed-opencl", flags)};
  EXPECT_EQ(ran.status, 0) << ran.errors;
  EXPECT_TRUE(ran.row("shape/opencl").contains("best_s") && !ran.row("shape/opencl").contains("peak_%"));
  const Ran planted = run_with("opencl_with_no_wait", flags);
  EXPECT_EQ(planted.status, 1);
  EXPECT_HAS(planted.about("opencl"), "it returns before its work is done");
}

TEST(Bench, TimesOnlyRightKernelsAndWritesJsonAndAPage) {
  const Folder folder;
  const std::string name = "<img src=x onerror=alert(1)> \"&";
  const Ran ran = run_with("page", {"--heads", "2", "--queries=40", "--causal", "--benchmark_min_time=0.001",
                                    "--benchmark_filter=^(shape|tokens)", "--page", (folder / "page.html").string(),
                                    "--benchmark_out=" + (folder / "out.json").string()});
  EXPECT_EQ(ran.status, 1) << ran.errors;
  std::vector<std::string> rows;
  const auto json = nlohmann::json::parse(contents(folder / "out.json"));
  for (const auto& row : json.at("benchmarks")) {
    rows.push_back(row.at("name"));
    // 2 heads x (40 x 41 / 2) pairs x 4 x 64 features
    if (!rows.back().starts_with("shape")) continue;
    EXPECT_NEAR(row.at("GFLOP/s").get<double>() * 1e9 * row.at("best_s").get<double>(), 419840, 1);
    EXPECT_LT(row.at("error").get<double>(), 2e-5);
    EXPECT_GT(row.at("error").get<double>(), 0);
  }
  ASSERT_EQ(rows.size(), 3U * 5);
  EXPECT_EQ(rows[2], "shape/" + name + "/threads:1/iterations:1/manual_time");
  EXPECT_EQ(rows[3], "tokens/5/heed/threads:1/iterations:1/manual_time");

  const std::string page = contents(folder / "page.html");
  for (const char* part : {"Roofline", "Error against time", "Exponent in tokens", "WRONG on",
                           "&#60;img src=x onerror=alert(1)&#62; &#34;&#38;"})
    EXPECT_HAS(page, part);
  EXPECT_HAS(page, json.at("context").at("processor").get<std::string>() + ", 2");
  for (const char* part : {"<img", "<script", "nan", "inf"}) EXPECT_EQ(page.find(part), std::string::npos) << part;
}

TEST(Bench, EndsWithEachKernelsMeanSpeedOverTheWorkloads) {
  const Ran ran = run_with("page", {"--benchmark_filter=^(suite/(bert|decode-gpt2)|features/64)/.img",
                                    "--benchmark_min_time=0.001", "--benchmark_format=json"});
  EXPECT_TRUE(ran.row("features/64").contains("over_heed"));  // A point of a curve does not count.
  const double product =
      ran.row("suite/bert").at("over_heed").get<double>() * ran.row("suite/decode-gpt2").at("over_heed").get<double>();
  std::ostringstream mean;
  mean << std::setprecision(3) << std::sqrt(product);
  EXPECT_HAS(ran.errors, "; " + mean.str() + " times heed's speed, as the geometric mean of 2 workloads\n");
}

TEST(Bench, RefusesBadFlagsAndNamesBeforeAnyWork) {
  const Folder folder;
  const std::string file = folder.write("kept", "old").string();
  for (const auto& [flags, words] : std::vector<std::pair<std::vector<std::string>, std::string>>{
           {{"--heeds=2"}, "'--heeds=2' is not a flag"},
           {{"--keys"}, "--keys needs a value"},
           {{"--page", "--causal"}, "--page needs a value"},
           {{"--causal=true"}, "--causal takes no value"},
           {{"--benchmark_filter=typo", "--benchmark_out=" + file}, "typo"},
           {{"--timeout=1", "--in-process"}, "cannot stop a kernel"},
           {{"--inputs", file}, "kept"},
           {{"--check", "--benchmark_out=" + file}, "no --benchmark_out to write"},
           {{"--keys=1e3"}, "--keys must be a whole number"},
           {{"--threads=0"}, "--threads must be a whole number"},
           {{"--tolerance=nan"}, "--tolerance must be a number"},
           {{"--heads=4", "--kv-heads=3"}, "not a multiple"},
           {{"--queries=1000000000", "--batch=1000000000"}, "may have at most"},
           {{"--benchmark_filter=("}, "not a regular expression"},
           {{"--check", "--page", file}, "no page to write"},
           {{"--page", (folder / "absent/page.html").string()}, "cannot be written"},
           {{"--page", file, "--benchmark_out=" + file}, "the same file"}}) {
    const Ran ran = run_with("nothing", flags);
    EXPECT_EQ(ran.status, 2);
    EXPECT_HAS(ran.errors, words);
  }
  EXPECT_EQ(contents(file), "old");
  EXPECT_REFUSED(bench::add("heed", planted(Fault::none)), "is taken");
  EXPECT_REFUSED(bench::add("\x1b[2J", planted(Fault::none)), "no control character");
  EXPECT_REFUSED(bench::add("empty", nullptr), "is empty");
  EXPECT_REFUSED(bench::add("loose", planted(Fault::none), {.tolerance = 0}), "the tolerance must be");
}

TEST(Bench, CountsWorkAndFitsExponents) {
  using detail::bench::Workload;
  // Each of 2 heads has 3 queries. They see 2, 2 and 2 keys of the first sequence, and 0, 0 and 1 of the second.
  const Workload w{.batch = 2, .heads = 2, .queries = 3, .keys = 9, .features = 10, .window = 2, .key_lengths = {9, 1}};
  EXPECT_EQ(w.operations(), 4 * 10 * 2 * 7);
  EXPECT_EQ(w.bytes(), 4 * 10 * (2 * 12 + 2 * (4 + 1)));
  EXPECT_NEAR(detail::bench::fitted_exponent({{1, 3}, {2, 12}, {8, 192}}), 2, 1e-12);
  EXPECT_NEAR((detail::bench::Turns{{5, 2, 3}, {}}.spread()), 0.5, 1e-12);
}

}  // namespace
}  // namespace heed::test
