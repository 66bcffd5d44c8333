// A benchmark program's main: the check, then the timings, then the page.
#pragma once

#include <filesystem>
#include <iostream>
#include <map>
#include <optional>
#include <regex>
#include <string>
#include <vector>

#include "heed/bench/page.hpp"
#include "heed/io/output_file.hpp"

namespace heed {
namespace detail::bench {

/// It stores a head's scores several times over, so it does not take a long sequence.
inline bool run_textbook(const heed::bench::Call& call) {
  if (call.q.extent(2) * call.k.extent(2) > Index{1} << 24) return false;
  const Tensor<float, 4> out = reference::attention(call.q, call.k, call.v, call.options);
  std::copy(out.begin(), out.end(), call.out.data());
  return true;
}

class Harness {
 public:
  explicit Harness(const Flags& flags) : timed_(flags.timed()), context_(flags.threads) {
    verdicts_.emplace_back(Kernel{"heed", run_heed}, context_);
    verdicts_.emplace_back(Kernel{"textbook", run_textbook}, context_);
    for (Kernel kernel : added_kernels()) {
      kernel.options.tolerance = flags.tolerance.value_or(kernel.options.tolerance);
      verdicts_.emplace_back(std::move(kernel), context_);
    }
  }

  /// Checks every kernel on the awkward inputs, and on the workloads that Google Benchmark's filter picks. Returns
  /// whether all were right.
  bool check(bool even_if_none_is_timed) {
    std::vector<const Timed*> picked;
    for (const Timed& timed : timed_) {
      const auto is_picked = [&](const Verdict& verdict) { return passes_filter(name_of(timed, verdict)); };
      if (std::any_of(verdicts_.begin(), verdicts_.end(), is_picked)) picked.push_back(&timed);
    }
    if (picked.empty() && !even_if_none_is_timed) return true;
    std::cerr << "Checking " << verdicts_.size() << " kernels against float64." << std::endl;
    for (const Workload& workload : awkward_workloads()) check_all(verdicts_, workload, context_);
    for (const Timed* timed : picked) outcomes_[timed] = check_all(verdicts_, timed->workload, context_);
    for (const Verdict& verdict : verdicts_)
      std::cerr << "  " << verdict.kernel.name << ": " << verdict.report() << '\n';
    return std::all_of(verdicts_.begin(), verdicts_.end(), [](const Verdict& v) { return v.right() && v.taken > 0; });
  }

  /// Registers each right kernel on each workload that it was checked on.
  void register_benchmarks() {
    for (const auto& [timed, outcomes] : outcomes_) {
      for (std::size_t k = 0; k < verdicts_.size(); ++k) {
        if (!verdicts_[k].right() || !outcomes[k].taken) continue;
        const auto body = [this, row = timed, k](benchmark::State& state) { time(state, *row, k); };
        benchmark::RegisterBenchmark(name_of(*timed, verdicts_[k]).c_str(), body)
            ->UseManualTime()
            ->Unit(benchmark::kMillisecond);
      }
    }
  }

  std::string page() {
    arrays_.reset();
    const std::string machine = join({"heed's back end was ", active_isa(), ", on ", context_.threads(), " of ",
                                      std::thread::hardware_concurrency(), " hardware threads."});
    return Page(verdicts_, results_).html(machine, results_.empty() ? 0 : bandwidth_for(Index{1} << 29));
  }

 private:
  std::string name_of(const Timed& timed, const Verdict& verdict) const {
    return join({timed.workload.name, "/", verdict.kernel.name, "/threads:", context_.threads()});
  }

  /// As Google Benchmark reads its filter.
  static bool passes_filter(const std::string& name) {
    const std::string filter = benchmark::GetBenchmarkFilter();
    if (filter.empty() || filter == "all") return true;
    const bool negated = filter[0] == '-';
    try {
      return std::regex_search(name + "/manual_time",
                               std::regex(filter.substr(negated ? 1 : 0), std::regex::extended)) != negated;
    } catch (const std::regex_error& error) {
      fail("bench", {"--benchmark_filter is not a regular expression: ", error.what()});
    }
  }

  double bandwidth_for(Index bytes) {
    const Tensor<float, 1> array({max(bytes / size_of<float>, Index{1024} * context_.threads())});
    double best = 0;
    for (int i = 0; i < 3; ++i) best = std::max(best, measure_bandwidth(context_, array.data(), array.size()).best);
    return best;
  }

  void time(benchmark::State& state, const Timed& timed, std::size_t k) {
    if (!arrays_ || arrays_->workload.name != timed.workload.name) {
      arrays_.reset();
      bandwidth_ = bandwidth_for(timed.workload.bytes());
      arrays_.emplace(timed.workload);
    }
    const heed::bench::Call call = arrays_->call(context_);
    const Work heed = [&] { run_heed(call); };
    double peak = 0;
    const Turns turns = take_turns(
        state, [&] { benchmark::DoNotOptimize(verdicts_[k].kernel.run(call)); }, k == 0 ? Work() : heed,
        context_.threads() > 1, [&] { peak = std::max(peak, measure_peak(context_, 0.001)); });
    const Result result{
        &timed, k,         turns.best(), turns.best_baseline(), turns.spread(), outcomes_.at(&timed)[k].error,
        peak,   bandwidth_};

    // Google Benchmark calls this again for each repetition, and while it settles the number of iterations.
    std::erase_if(results_, [&](const Result& other) { return other.timed == &timed && other.kernel == k; });
    const auto is_before = [](const Result& a, const Result& b) {
      return std::pair(a.timed, a.kernel) < std::pair(b.timed, b.kernel);
    };
    results_.insert(std::upper_bound(results_.begin(), results_.end(), result, is_before), result);
    state.counters = {{"best_ms", 1e3 * result.seconds},
                      {"spread_%", 100 * result.spread},
                      {"over_heed", result.speed_over_heed()},
                      {"GFLOP/s", 1e-9 * result.rate()},
                      {"peak_%", 100 * result.share_of_peak()},
                      {"bandwidth_%", 100 * result.share_of_bandwidth()},
                      {"error", result.error},
                      {"exponent", timed.axis.empty() ? 0 : fitted_exponent(scaling_curve(results_, k, timed.axis))}};
  }

  const std::vector<Timed> timed_;
  Context context_;
  std::vector<Verdict> verdicts_;                          // heed's is the first
  std::map<const Timed*, std::vector<Outcome>> outcomes_;  // for each kernel
  std::vector<Result> results_;
  std::optional<Arrays> arrays_;  // of the workload that is being timed
  double bandwidth_ = 0;
};

/// Google Benchmark does not say what its flags were, so this looks before it takes them.
inline std::string benchmark_output(std::span<char* const> arguments) {
  constexpr std::string_view flag = "--benchmark_out=";
  std::string path;
  for (const std::string_view argument : arguments) {
    if (argument.starts_with(flag)) path = argument.substr(flag.size());
  }
  return path;
}

}  // namespace detail::bench

namespace bench {

/// Checks the kernels that were added, and times the right ones, along with any other Google Benchmarks in the program.
/// Returns an exit status: 0, 1 if a kernel is wrong, or 2 for a bad flag or a file that cannot be written.
inline int run(int argc, char** argv) try {
  const std::string json = detail::bench::benchmark_output({argv, detail::to_size(argc)});
  std::string tabular = "--benchmark_counters_tabular=true";  // It comes first, so the user's own flag wins.
  std::vector<char*> arguments(argv, argv + argc);
  arguments.insert(arguments.begin() + 1, tabular.data());
  int left = argc + 1;
  benchmark::Initialize(&left, arguments.data(), [] {
    std::cout << detail::bench::flags_help << std::flush;
    benchmark::PrintDefaultHelp();
  });
  const detail::bench::Flags flags({arguments.data() + 1, arguments.data() + left});
  std::optional<detail::OutputFile> page;
  if (!flags.page.empty()) page.emplace("bench", flags.page).check();
  if (!json.empty()) {
    const detail::OutputFile other("bench", json);
    other.check();
    if (page && other.target() == page->target())
      detail::fail("bench", {"--page and --benchmark_out name the same file"});
  }
#if defined(__GNUC__) && !defined(__OPTIMIZE__)
  if (!flags.check_only) std::cerr << "This program was built without optimisation, so its times mean little.\n";
#endif

  detail::bench::Harness harness(flags);
  const bool right = harness.check(flags.check_only);
  if (!flags.check_only) {
    harness.register_benchmarks();
    benchmark::RunSpecifiedBenchmarks();
    benchmark::ClearRegisteredBenchmarks();
  }
  if (page) page->write({harness.page()});
  return right ? 0 : 1;
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}

}  // namespace bench
}  // namespace heed
