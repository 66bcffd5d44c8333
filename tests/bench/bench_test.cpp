#include <sys/wait.h>
#include <unistd.h>

#include <numeric>

#include "planted.hpp"
#include "support/support.hpp"

namespace heed::test {
namespace {

struct Ran {
  int status;
  std::string out;
  std::string err;

  /// What the check said of one kernel.
  std::string about(const std::string& name) const {
    const std::size_t start = err.find("  " + name + ": ");
    return start == std::string::npos
               ? ""
               : err.substr(start + name.size() + 4, err.find('\n', start) - start - name.size() - 4);
  }
};

/// Runs the kernels that were added, and forgets them. Google Benchmark can run only once in a process, so it runs in a
/// child.
Ran run_with(std::vector<std::string> flags) {
  flags.insert(flags.begin(), "bench");
  std::vector<char*> argv;
  argv.reserve(flags.size());
  for (std::string& flag : flags) argv.push_back(flag.data());
  ::testing::internal::CaptureStdout();
  ::testing::internal::CaptureStderr();
  if (fork() == 0) std::exit(bench::run(static_cast<int>(argv.size()), argv.data()));
  int status = 0;
  wait(&status);
  detail::bench::added_kernels().clear();
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, ::testing::internal::GetCapturedStdout(),
          ::testing::internal::GetCapturedStderr()};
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
  for (const auto& fault : faults) bench::add(name(fault.first), planted(fault.first));
  bench::add("right", planted(Fault::none));
  bench::add("excused", planted(Fault::hidden_value_multiplied), {.hides_nan = false});
  bench::add("takes nothing", [](const bench::Call&) { return false; });
  bench::add("unmasked", [](const bench::Call& call) {
    if (call.options.causal) return false;
    attention_into(call.out, call.q, call.k, call.v);
    return true;
  });
  bench::add("never causal",
             [](const bench::Call& call) { return attention_into(call.out, call.q, call.k, call.v), true; });
  const auto in_half = [](const bench::Call& call) {
    attention_into(call.out, call.q, Tensor<Half, 4>(call.k), Tensor<Half, 4>(call.v), call.options);
    return true;
  };
  bench::add("half", in_half);
  bench::add("half, allowed for", in_half, {.tolerance = 1e-2});
  bench::add("wrong only where timed", [](const bench::Call& call) {
    return planted(call.k.extent(2) == 300 ? Fault::missing_scale : Fault::none)(call);
  });
  bench::add("one shape, no maximum", [](const bench::Call& call) {
    return call.q.extent(2) == 3 && call.k.extent(2) == 300 && planted(Fault::maximum_not_subtracted)(call);
  });
  bench::add("decode, unmasked", [](const bench::Call& call) {
    return call.q.extent(2) == 1 && (attention_into(call.out, call.q, call.k, call.v), true);
  });
  bench::add("coarse, drops a key",
             [](const bench::Call& call) {
               return call.k.extent(2) == 300 && !call.options.causal && call.window == 0 &&
                      planted(Fault::dropped_last_key)(call);
             },
             {.tolerance = 0.2});

  const Ran ran = run_with({"--check", "--heads=1", "--queries", "3", "--keys=300"});
  EXPECT_EQ(ran.status, 1);
  EXPECT_EQ(ran.out, "");
  for (const auto& [fault, words] : faults) {
    EXPECT_TRUE(ran.about(name(fault)).starts_with("WRONG on ")) << ran.about(name(fault));
    EXPECT_HAS(ran.about(name(fault)), words);
  }
  for (const char* right :
       {"heed", "textbook", "right", "excused", "unmasked", "decode, unmasked", "half, allowed for"})
    EXPECT_TRUE(ran.about(right).starts_with("right on ")) << right << ": " << ran.about(right);
  EXPECT_HAS(ran.about("unmasked"), "it ignores a window, so it is given none; it ignores key lengths");
  EXPECT_HAS(ran.about("takes nothing"), "UNCHECKED");
  EXPECT_HAS(ran.about("never causal"), "WRONG");
  EXPECT_HAS(ran.about("half"), "WRONG");
  EXPECT_HAS(ran.about("wrong only where timed"), "k and v [1, 1, 300, 2]");
  EXPECT_HAS(ran.about("one shape, no maximum"), "WRONG");
  EXPECT_HAS(ran.about("coarse, drops a key"), "most weight on the first and last keys");
}

TEST(Bench, AKernelThatGoesWrongWhileItIsTimedGetsNoFigure) {
  const auto add_tiring = [](const std::string& name, const std::function<bool()>& tired) {
    bench::add(name, [=, calls = 0](const bench::Call& call) mutable {
      return call.k.extent(2) == 11 && (++calls > 7 ? tired() : detail::bench::run_heed(call));
    });
  };
  add_tiring("declines", [] { return false; });
  add_tiring("idles", [] { return true; });
  add_tiring("throws", []() -> bool { throw 1; });
  const Ran ran = run_with({"--heads=1", "--queries=11", "--benchmark_min_time=0.00001", "--benchmark_filter=^shape"});
  EXPECT_EQ(ran.status, 1);
  for (const char* words : {"timed, it no longer took", "timed, out[", "timed, it threw"}) EXPECT_HAS(ran.out, words);
}

TEST(Bench, TimesOnlyRightKernelsAndWritesJsonAndAPage) {
  const Folder folder;
  const std::string name = "<img src=x onerror=alert(1)> \"&";
  bench::add(name, [](const bench::Call& call) { return call.q.extent(3) == 64 && detail::bench::run_heed(call); });
  bench::add("wrong", planted(Fault::missing_scale));
  const Ran ran = run_with({"--heads", "2", "--queries=40", "--causal", "--benchmark_min_time=0.001",
                            "--benchmark_filter=^(shape|tokens)", "--page", (folder / "page.html").string(),
                            "--benchmark_out=" + (folder / "out.json").string()});
  EXPECT_EQ(ran.status, 1) << ran.err;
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
  EXPECT_EQ(rows[2], "shape/" + name + "/threads:1/manual_time");
  EXPECT_EQ(rows[3], "tokens/5/heed/threads:1/manual_time");

  const std::string page = contents(folder / "page.html");
  for (const char* part :
       {"Roofline", "Exponent in tokens", "WRONG on", "&#60;img src=x onerror=alert(1)&#62; &#34;&#38;"})
    EXPECT_HAS(page, part);
  for (const char* part : {"<img", "<script", "nan", "inf"}) EXPECT_EQ(page.find(part), std::string::npos) << part;
}

TEST(Bench, RefusesBadFlagsAndNamesBeforeAnyWork) {
  const Folder folder;
  const std::string file = folder.write("kept", "old").string();
  for (const auto& [flags, words] : std::vector<std::pair<std::vector<std::string>, std::string>>{
           {{"--heeds=2"}, "'--heeds=2' is not a flag"},
           {{"--keys"}, "--keys needs a value"},
           {{"--page", "--causal"}, "--page needs a value"},
           {{"--causal=true"}, "--causal takes no value"},
           {{"--benchmark_filter=typo"}, "typo"},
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
    const Ran ran = run_with(flags);
    EXPECT_EQ(ran.status, 2);
    EXPECT_HAS(ran.err, words);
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
