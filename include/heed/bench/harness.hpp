// Checks the kernels, and times the right ones as rows of Google Benchmark.
#pragma once

#include <cmath>
#include <ctime>
#include <iostream>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "heed/bench/awkward.hpp"
#include "heed/bench/page.hpp"
#include "heed/bench/reporting.hpp"

namespace heed::detail::bench {

class Harness {
 public:
  /// A row's turns go on for `row_seconds`.
  Harness(const std::vector<Kernel>& added, const Flags& flags, double row_seconds)
      : flags_(flags), row_seconds_(row_seconds), context_(make_context(flags.threads)) {
    for (const Kernel& kernel : own_kernels())
      verdicts_.emplace_back(kernel, in_this_process(kernel, flags, context_), flags, context_);
    const auto& place = flags.in_process ? in_this_process : in_a_process_of_its_own;
    for (const Kernel& kernel : added) verdicts_.emplace_back(kernel, place(kernel, flags, context_), flags, context_);
    for (const bool backward : {false, true}) {
      if (baseline_of(backward) == verdicts_.size()) continue;
      passes_.push_back(backward);
      for (const Timed& timed : flags.timed(backward)) timed_.push_back(timed);
    }
  }

  /// Checks every kernel on the awkward inputs, and on the workloads that Google Benchmark's filter picks.
  void check() {
    std::vector<const Timed*> picked;
    for (const Timed& timed : timed_) {
      const auto is_picked = [&](const Verdict& verdict) { return passes_filter(name_of(timed, verdict)); };
      if (std::ranges::any_of(verdicts_, is_picked)) picked.push_back(&timed);
    }
    if (picked.empty() && !flags_.check_only) return;
    std::cerr << "Checking " << verdicts_.size() << " kernels against float64." << std::endl;
    for (const bool backward : passes_) {
      for (Workload workload : awkward_workloads()) {
        workload.backward = backward;
        check_all(verdicts_, workload);
      }
    }
    for (const Timed* timed : picked) {
      outcomes_[timed] = check_all(verdicts_, timed->workload);
      if (!timed->axis.empty()) continue;
      if (Workload drawn = timed->workload; std::exchange(drawn.from_file, false)) check_all(verdicts_, drawn);
      for (const Workload& hard : with_hard_values(reduced(timed->workload))) check_all(verdicts_, hard);
    }
    for (const Verdict& verdict : verdicts_) std::cerr << "  " << verdict.title() << ": " << verdict.report() << '\n';
  }

  bool found_fault() const {
    return std::ranges::any_of(verdicts_,
                               [](const Verdict& v) { return !v.right() || (v.taken == 0 && v.declined > 0); });
  }

  /// Registers each right kernel on each workload that it was checked on. Google Benchmark would choose the number of
  /// calls by their time alone, though far more may be spent between them, so a row is one iteration.
  void register_benchmarks() {
    for (const auto& [timed, outcomes] : outcomes_) {
      for (std::size_t k = 0; k < verdicts_.size(); ++k) {
        if (!verdicts_[k].right() || !outcomes[k].taken) continue;
        const auto body = [this, row = timed, k](benchmark::State& state) { time(state, *row, k); };
        benchmark::RegisterBenchmark(name_of(*timed, verdicts_[k]).c_str(), body)
            ->Iterations(1)
            ->UseManualTime()
            ->Unit(benchmark::kMillisecond);
      }
    }
  }

  /// A line for each kernel that was added, since the check's report has scrolled away. Its speed leaves out the
  /// curves.
  void summarise() const {
    for (std::size_t k = own_kernels().size(); k < verdicts_.size(); ++k) {
      if (verdicts_[k].taken + verdicts_[k].declined == 0) continue;  // The filter picked only other benchmarks.
      double sum_of_logs = 0;
      int rows = 0;
      for (const Result& result : results_) {
        if (result.kernel != k || !result.timed->axis.empty()) continue;
        sum_of_logs += std::log(result.speed_over_heed());
        ++rows;
      }
      std::cerr << verdicts_[k].title() << ": " << verdicts_[k].report();
      if (rows > 0) std::cerr << "; " << figure(std::exp(sum_of_logs / rows)) << " times heed's speed";
      if (rows > 1) std::cerr << ", as the geometric mean of " << rows << " workloads";
      std::cerr << '\n';
    }
  }

  std::string page() {
    char today[16];
    const std::time_t now = std::time(nullptr);
    std::strftime(today, sizeof today, "%F", std::localtime(&now));
    const std::string machine = join({processor_name(), ", ", today, ". heed's back end was ", active_isa(), ", on ",
                                      context_.threads(), " of ", std::thread::hardware_concurrency(),
                                      " hardware threads. The caches were ", flags_.cold ? "cold." : "warm."});
    return Page(verdicts_, results_).html(machine, results_.empty() ? 0 : bandwidth_for(beyond_caches()));
  }

 private:
  std::size_t baseline_of(bool backward) const {
    const auto is_of_pass = [=](const Verdict& verdict) { return verdict.kernel.options.backward == backward; };
    return to_size(std::ranges::find_if(verdicts_, is_of_pass) - verdicts_.begin());
  }

  std::string name_of(const Timed& timed, const Verdict& verdict) const {
    return join(
        {timed.workload.name, "/", verdict.kernel.name, "/threads:", context_.threads(), flags_.cold ? "/cold" : ""});
  }

  double bandwidth_for(Index bytes) {
    double& best = bandwidths_[bytes];
    if (best > 0) return best;
    const Tensor<float, 1> array({max(bytes / size_of<float>, Index{1024} * context_.threads())});
    for (int i = 0; i < 3; ++i) best = std::max(best, measure_bandwidth(context_, array.data(), array.size()).best);
    return best;
  }

  /// Gives a kernel at least three turns, each after one of heed's, so that both meet the same machine. It stops if
  /// either goes wrong.
  Result race(const Timed& timed, std::size_t k) {
    const Workload& w = timed.workload;
    Verdict& kernel = verdicts_[k];
    Verdict& heed = verdicts_[baseline_of(w.backward)];
    const auto let_idle_threads_stop = [&] {
      if (context_.threads() > 1 && &kernel != &heed) std::this_thread::sleep_for(std::chrono::milliseconds(60));
    };
    Result result{
        .timed = &timed, .kernel = k, .type = kernel.kernel.options.type, .error = outcomes_.at(&timed)[k].error};
    for (double spent = 0; (result.turns.work.size() < 3 || spent < row_seconds_) && kernel.right() && heed.right();) {
      let_idle_threads_stop();
      if (&kernel != &heed) result.turns.baseline.push_back(heed.time(Request::turn, w).best);
      result.peak = std::max(result.peak, measure_peak(context_, 0.001));
      let_idle_threads_stop();
      const Reply turn = kernel.time(Request::turn, w);
      result.turns.work.push_back(turn.best);
      result.calls += turn.calls;
      result.total += turn.total;
      result.device = turn.device;
      spent += turn.spent;
    }
    kernel.time(Request::finish, w);
    if (&kernel != &heed) heed.time(Request::finish, w);
    return result;
  }

  void time(benchmark::State& state, const Timed& timed, std::size_t k) {
    const auto all_right = [&] {
      return verdicts_[k].right() && verdicts_[baseline_of(timed.workload.backward)].right();
    };
    if (!all_right()) return state.SkipWithError("the kernel, or heed, went wrong before this row");
    Result result = race(timed, k);
    if (!all_right()) {
      std::erase_if(results_, [&](const Result& other) { return !verdicts_[other.kernel].right(); });
      return state.SkipWithError(
          verdicts_[verdicts_[k].right() ? baseline_of(timed.workload.backward) : k].report().c_str());
    }
    result.bandwidth = bandwidth_for(flags_.cold ? beyond_caches() : static_cast<Index>(result.bytes()));
    keep(result);
    for ([[maybe_unused]] auto iteration : state)
      state.SetIterationTime(result.total / static_cast<double>(result.calls));
    state.counters = {{"best_s", result.seconds()},
                      {"calls", static_cast<double>(result.calls)},
                      {"spread_%", 100 * result.turns.spread()},
                      {"over_heed", result.speed_over_heed()},
                      {"GFLOP/s", 1e-9 * result.rate()},
                      {"GB/s", 1e-9 * result.traffic()},
                      {"error", result.error},
                      {"exponent", timed.axis.empty() ? 0 : fitted_exponent(scaling_curve(results_, k, timed.axis))}};
    if (!result.device.empty()) return state.SetLabel(result.device);
    state.counters["peak_%"] = 100 * result.share_of_peak();
    state.counters["bandwidth_%"] = 100 * result.share_of_bandwidth();
  }

  /// In order, and only the best of a row's repetitions.
  void keep(const Result& result) {
    const auto is_before = [](const Result& a, const Result& b) {
      return std::pair(a.timed, a.kernel) < std::pair(b.timed, b.kernel);
    };
    const auto place = std::lower_bound(results_.begin(), results_.end(), result, is_before);
    if (place == results_.end() || is_before(result, *place)) {
      results_.insert(place, result);
    } else if (result.seconds() < place->seconds()) {
      *place = result;
    }
  }

  const Flags& flags_;
  double row_seconds_;
  Context context_;
  std::vector<Verdict> verdicts_;  // heed's own come first
  std::vector<bool> passes_;       // whether each is backward
  std::vector<Timed> timed_;
  std::map<const Timed*, std::vector<Outcome>> outcomes_;  // for each kernel
  std::vector<Result> results_;
  std::map<Index, double> bandwidths_;  // by the size of the array
};

}  // namespace heed::detail::bench
