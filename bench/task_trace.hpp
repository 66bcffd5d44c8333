// The length of each task and each serial stretch of a call, and the time that they would take on real threads.
#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <heed/heed.hpp>
#include <numeric>
#include <string>
#include <vector>

namespace bench {

/// Workers claim their places through one cache line, so each is taken to start this long after the one before.
inline constexpr double claim_seconds = 1e-7;

/// One `parallel_for`, and the serial stretch before it. Times are in seconds.
struct Region {
  std::string function;
  double serial = 0;
  std::vector<double> tasks{};
  int workers = 1;
  heed::detail::TaskOrder order{};

  double work() const { return std::accumulate(tasks.begin(), tasks.end(), 0.0); }

  /// Until the last worker ends. Whichever is free first takes the task that TaskQueue would give it.
  double span(double hand_over) const {
    using heed::Index;
    const Index count = std::min<Index>(workers, std::ssize(tasks));
    if (count == 0) return 0;
    heed::detail::TaskQueue queue(std::ssize(tasks), order.by_index ? 1 : count);
    std::vector<double> clocks(heed::detail::to_size(count));
    for (std::size_t i = 1; i < clocks.size(); ++i) clocks[i] = hand_over + claim_seconds * static_cast<double>(i - 1);
    for (bool found = true; found;) {
      const auto clock = std::min_element(clocks.begin(), clocks.end());
      std::atomic<bool> has_taken = false;  // To the queue this is a failure, so it stops after one grain.
      queue.work(clock - clocks.begin(), order.grain, has_taken,
                 [&](Index task) { *clock += tasks[heed::detail::to_size(task)], has_taken = true; });
      found = has_taken;
    }
    return *std::max_element(clocks.begin(), clocks.end());
  }
};

/// A context that plans for some number of threads, and has one. Each length is the least of all the recorded calls.
class TaskTrace final : heed::detail::TaskRunner {
 public:
  TaskTrace(int threads, heed::Precision precision) : threads_(threads), context_(*this, precision) {
    heed::detail::ContextAccess::stand_in(context_) = this;
  }

  // As an Executor, it only says how many threads there are.
  int concurrency() const { return threads_; }
  static void run(int count, heed::ExecutorTask task) {
    while (count-- > 0) task(count);
  }

  void record(const std::function<void(heed::Context&)>& call) {
    next_ = 0;
    lap();
    call(context_);
    run("the end", 0, 1, {}, {});
  }

  const std::vector<Region>& regions() const { return regions_; }

  double time(double hand_over) const {
    double total = 0;
    for (const Region& region : regions_) total += region.serial + region.span(hand_over);
    return total;
  }

 private:
  /// The seconds since the last call of this.
  double lap() {
    const auto now = std::chrono::steady_clock::now();
    return std::chrono::duration<double>(now - std::exchange(last_, now)).count();
  }

  void run(const char* function, heed::Index tasks, int workers,
           heed::detail::FunctionRef<void(heed::Index, heed::Index)> task,
           const heed::detail::TaskOrder& order) override {
    const double serial = lap();
    if (next_ == regions_.size())
      regions_.push_back({function, serial, std::vector(heed::detail::to_size(tasks), 1e9), workers, order});
    Region& region = regions_[next_++];
    if (std::ssize(region.tasks) != tasks) throw std::runtime_error("the calls of a step differ in their tasks");
    region.serial = std::min(region.serial, serial);
    lap();
    // Each worker's share is run whole, but not beside its neighbours', whose operands another core would not have in
    // cache.
    const heed::Index shares = std::min<heed::Index>(workers, tasks);
    heed::Index leap = shares * 3 / 8 + 1;
    while (std::gcd(leap, shares) > 1) ++leap;
    for (heed::Index turn = 0; turn < shares; ++turn) {
      const heed::Index share = turn * leap % shares;
      for (heed::Index i = tasks * share / shares; i < tasks * (share + 1) / shares; ++i) {
        task(i, 0);
        double& least = region.tasks[heed::detail::to_size(i)];
        least = std::min(least, lap());
      }
    }
  }

  int threads_;
  heed::Context context_;
  std::vector<Region> regions_;
  std::size_t next_ = 0;
  std::chrono::steady_clock::time_point last_;
};

/// The seconds that a region takes whose two tasks do nothing but wait until both have started.
inline double measure_hand_over() {
  heed::Context context(2);
  std::vector<double> times;
  while (times.size() < 1001) {
    std::atomic<int> started = 0;
    const auto start = std::chrono::steady_clock::now();
    heed::detail::parallel_for("hand over", context, 2, 2, [&](heed::Index /*task*/, heed::Index /*worker*/) {
      for (++started; started < 2;) std::this_thread::yield();
    });
    times.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::nth_element(times.begin(), times.begin() + 500, times.end());
  return times[500];
}

}  // namespace bench
