#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "heed/core/config.hpp"
#include "heed/core/function_ref.hpp"

#if !defined(_WIN32)
#include <unistd.h>
#endif

namespace heed::detail {

#if defined(__EMSCRIPTEN__) && !defined(__EMSCRIPTEN_PTHREADS__)
inline constexpr bool has_threads = false;
#else
inline constexpr bool has_threads = true;
#endif

/// Changes in the child of a `fork`.
inline long process_id() {
#if defined(_WIN32)
  return 0;
#else
  return ::getpid();
#endif
}

/// The executor behind `Context(threads)`. The calling thread works too, and takes over whatever no helper has
/// claimed, so a helper that is slow to wake, or has no core to run on, delays nothing. For the same reason it works in
/// the child of a `fork`, which has no helpers.
class ThreadPool {
 public:
  /// The child of a `fork` leaves its copy of a pool alone: it would wait for ever for helpers that are not there.
  struct Delete {
    void operator()(ThreadPool* pool) const {
      if (!pool->forked()) delete pool;
    }
  };

  explicit ThreadPool(int threads) : ThreadPool() {  // Delegating makes a failed start run the destructor.
    for (int helper = 1; helper < threads; ++helper) helpers_.emplace_back([this] { help(); });
  }
  ThreadPool(ThreadPool&&) = delete;
  ~ThreadPool() {
    stopping_ = true;
    wake();
    for (std::thread& helper : helpers_) helper.join();
  }

  int concurrency() const { return static_cast<int>(helpers_.size()) + 1; }

  /// Runs job(0) ... job(count - 1), none of which may throw, and waits for them.
  template <class Job>
  void run(int count, const Job& job) {
    job_ = job;
    unfinished_ = count - 1;
    unclaimed_ = count - 1;
    wake();
    job(0);
    work();
    wait_until([this] { return unfinished_ == 0; });
  }

 private:
  ThreadPool() = default;

  bool forked() const { return process_id() != process_; }

  void help() {
    while (!stopping_) {
      wait_until([this] { return unclaimed_ > 0 || stopping_; });
      work();
    }
  }

  void work() {
    for (int index = unclaimed_; index > 0;) {
      if (!unclaimed_.compare_exchange_weak(index, index - 1)) continue;
      job_(index);
      if (--unfinished_ == 0) wake();
      index = unclaimed_;
    }
  }

  // Waking a sleeping thread takes tens of microseconds, as long as a small call. So spin, yielding the core, for as
  // long as the gaps within one model step last, and only then sleep.
  template <class Condition>
  void wait_until(Condition condition) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(300);
    while (!condition()) {
      std::this_thread::yield();
      if (std::chrono::steady_clock::now() < deadline) continue;
      std::unique_lock lock(mutex_);
      ++sleepers_;
      changed_.wait(lock, condition);
      --sleepers_;
      return;
    }
  }

  void wake() {
    if (sleepers_ == 0 || forked()) return;  // A helper may have held the mutex at the fork.
    { const std::lock_guard lock(mutex_); }  // A thread that has counted itself a sleeper is now waiting.
    changed_.notify_all();
  }

  long process_ = process_id();
  FunctionRef<void(Index)> job_;
  std::atomic<int> unclaimed_ = 0;
  std::atomic<int> unfinished_ = 0;
  std::atomic<int> sleepers_ = 0;
  std::atomic<bool> stopping_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::thread> helpers_;
};

}  // namespace heed::detail
