// A benchmark program's main: the check, then the timings, then the page.
#pragma once

#include <ctime>
#include <filesystem>
#include <iostream>
#include <map>
#include <optional>
#include <regex>
#include <string>
#include <vector>

#include "heed/bench/awkward.hpp"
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
    verdicts_.emplace_back(Kernel{"heed", run_heed});
    verdicts_.emplace_back(Kernel{"textbook", run_textbook});
    for (Kernel kernel : added_kernels()) {
      kernel.options.tolerance = flags.tolerance.value_or(kernel.options.tolerance);
      verdicts_.emplace_back(std::move(kernel));
    }
  }

  /// Checks every kernel on the awkward inputs, and on the workloads that Google Benchmark's filter picks.
  void check(bool even_if_none_is_timed) {
    std::vector<const Timed*> picked;
    for (const Timed& timed : timed_) {
      const auto is_picked = [&](const Verdict& verdict) { return passes_filter(name_of(timed, verdict)); };
      if (std::any_of(verdicts_.begin(), verdicts_.end(), is_picked)) picked.push_back(&timed);
    }
    if (picked.empty() && !even_if_none_is_timed) return;
    std::cerr << "Checking " << verdicts_.size() << " kernels against float64." << std::endl;
    for (const Workload& workload : awkward_workloads()) check_all(verdicts_, workload, context_);
    for (const Timed* timed : picked) {
      outcomes_[timed] = check_all(verdicts_, timed->workload, context_);
      if (!timed->axis.empty()) continue;
      for (const Workload& hard : with_hard_values(reduced(timed->workload))) check_all(verdicts_, hard, context_);
    }
    for (const Verdict& verdict : verdicts_)
      std::cerr << "  " << verdict.kernel.name << ": " << verdict.report() << '\n';
  }

  bool found_fault() const {
    return std::any_of(verdicts_.begin(), verdicts_.end(),
                       [](const Verdict& v) { return !v.right() || (v.taken == 0 && v.declined > 0); });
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
    char today[16];
    const std::time_t now = std::time(nullptr);
    std::strftime(today, sizeof today, "%F", std::localtime(&now));
    const std::string machine = join({today, ". heed's back end was ", active_isa(), ", on ", context_.threads(),
                                      " of ", std::thread::hardware_concurrency(), " hardware threads."});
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

  /// A kernel that keeps state can go wrong after many calls. heed has been checked on this input, and is much quicker
  /// than the reference, so it gives the answer.
  std::string check_again(Kernel kernel) {
    run_heed(arrays_->call(context_));
    kernel.options.tolerance += heed::bench::KernelOptions().tolerance;
    return try_kernel(kernel, *arrays_, Tensor<double, 4>(arrays_->out.view), context_).fault;
  }

  void time(benchmark::State& state, const Timed& timed, std::size_t k) {
    if (!verdicts_[k].right()) return state.SkipWithError("the kernel went wrong in an earlier row");
    if (!arrays_ || arrays_->workload.name != timed.workload.name) {
      arrays_.reset();
      bandwidth_ = bandwidth_for(timed.workload.bytes());
      arrays_.emplace(timed.workload);
    }
    const heed::bench::Call call = arrays_->call(context_);
    const Work heed = [&] { run_heed(call); };
    Verdict& verdict = verdicts_[k];
    std::string fault;
    const Work kernel = [&] {
      bool taken = true;
      if (fault.empty()) fault = fault_of([&] { taken = verdict.kernel.run(call); });
      if (!taken) fault = "it no longer took the input";
    };
    double peak = 0;
    const Turns turns = take_turns(state, kernel, k == 0 ? Work() : heed, context_.threads() > 1,
                                   [&] { peak = std::max(peak, measure_peak(context_, 0.001)); });
    if (fault.empty()) fault = check_again(verdict.kernel);
    if (!fault.empty()) {
      verdict.failing = timed.workload;
      verdict.fault = "while it was timed, " + fault;
      std::erase_if(results_, [&](const Result& other) { return other.kernel == k; });
      return state.SkipWithError(verdict.report().c_str());
    }
    const Result result{
        &timed, k,         turns.best(), turns.best_baseline(), turns.spread(), outcomes_.at(&timed)[k].error,
        peak,   bandwidth_};

    // Google Benchmark calls this again for each repetition, and while it settles the number of iterations.
    const auto is_before = [](const Result& a, const Result& b) {
      return std::pair(a.timed, a.kernel) < std::pair(b.timed, b.kernel);
    };
    const auto place = std::lower_bound(results_.begin(), results_.end(), result, is_before);
    if (place == results_.end() || is_before(result, *place)) {
      results_.insert(place, result);
    } else if (result.seconds < place->seconds) {
      *place = result;
    }
    state.counters = {{"best_s", result.seconds},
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
/// Call it once. It returns an exit status: 0, 1 if a kernel is wrong, or 2 for a bad flag or a file that cannot be
/// written.
///
/// Use: const int status = heed::bench::run(argc, argv);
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
    if (flags.check_only) detail::fail("bench", {"--check times nothing, so there is no --benchmark_out to write"});
    const detail::OutputFile other("bench", json);
    other.check();
    if (page && other.target() == page->target())
      detail::fail("bench", {"--page and --benchmark_out name the same file"});
  }
#if defined(__GNUC__) && !defined(__OPTIMIZE__)
  if (!flags.check_only) std::cerr << "This program was built without optimisation, so its times mean little.\n";
#endif

  detail::bench::Harness harness(flags);
  harness.check(flags.check_only);
  if (!flags.check_only) {
    harness.register_benchmarks();
    benchmark::AddCustomContext("heed_back_end", std::string(active_isa()));
    const std::size_t rows = benchmark::RunSpecifiedBenchmarks();
    benchmark::ClearRegisteredBenchmarks();
    if (rows == 0) return 2;  // Google Benchmark has said that the filter matches nothing.
  }
  if (page) page->write({harness.page()});
  return harness.found_fault() ? 1 : 0;
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}

}  // namespace bench
}  // namespace heed
