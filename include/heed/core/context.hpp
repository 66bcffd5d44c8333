#pragma once

#include <array>
#include <atomic>
#include <cfenv>
#include <concepts>
#include <cstring>
#include <exception>
#include <memory>
#include <utility>

#include "heed/core/buffer.hpp"
#include "heed/core/error.hpp"
#include "heed/core/thread_pool.hpp"

namespace heed {

/// A host's thread pool: `run(count, task)` calls task(0) ... task(count - 1) on any threads, and waits for them.
template <class E>
concept Executor = requires(E& executor, detail::Job task) {
  { executor.concurrency() } -> std::convertible_to<int>;
  executor.run(1, task);
};

namespace detail {

/// A context has one block of scratch for each floor, since a layer keeps its own while it calls a kernel.
enum class Floor { kernel, problem, layer };

class Scratch;

}  // namespace detail

/// The threads and the scratch memory of a call. Reuse one, and calls stop allocating. It serves one call at a time.
class Context {
 public:
  /// Serial: all work is done on the calling thread.
  Context() = default;

  /// Owns a pool in which the calling thread is one of `threads`.
  template <std::integral I>
  explicit Context(I threads) {
    if (std::cmp_less(threads, 1) || std::cmp_greater(threads, most_threads)) {
      detail::fail("Context", {"threads must be from 1 to ", most_threads, ", but is ", threads});
    }
    if (threads == 1) return;
    threads_.pool.reset(new detail::ThreadPool(static_cast<int>(threads)));
    borrow(*threads_.pool);
  }

  /// Borrows the host's executor, which must outlive this context.
  template <Executor E>
  explicit Context(E& executor) {
    borrow(executor);
  }

  Context(Context&& other) noexcept { *this = std::move(other); }
  Context& operator=(Context&& other) noexcept {
    threads_ = std::exchange(other.threads_, {});
    scratch_ = std::exchange(other.scratch_, {});
    return *this;
  }
  ~Context() = default;

  int threads() const { return threads_.count; }

 private:
  friend class detail::Scratch;
  static constexpr int most_threads = 4096;

  struct Threads {
    int count = 1;
    void* executor = nullptr;
    void (*run)(void* executor, int count, detail::Job job) = nullptr;
    std::unique_ptr<detail::ThreadPool, detail::ThreadPool::Delete> pool;
  };

  template <class E>
  void borrow(E& executor) {
    threads_.count = static_cast<int>(executor.concurrency());
    if (threads_.count < 1) {
      detail::fail("Context", {"the executor's concurrency() must be at least 1, but is ", threads_.count});
    }
    threads_.executor = const_cast<void*>(static_cast<const void*>(std::addressof(executor)));
#if defined(__GNUC__)  // The host may count in any integer type.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wsign-conversion"
#endif
    threads_.run = [](void* host, int count, detail::Job job) { static_cast<E*>(host)->run(count, job); };
#if defined(__GNUC__)
#pragma GCC diagnostic pop
#endif
  }

  Threads threads_;
  std::array<detail::Buffer<std::byte>, 3> scratch_;
  std::array<std::atomic<bool>, 3> busy_{};
};

namespace detail {

/// The last parameter of a function: the caller's context, or else a serial one that lasts for the call.
class OptionalContext {
 public:
  OptionalContext() : context_(own_) {}
  OptionalContext(Context& context) : context_(context) {}
  OptionalContext(Context&& context) : context_(context) {}
  OptionalContext(const OptionalContext&) = delete;
  OptionalContext& operator=(const OptionalContext&) = delete;
  ~OptionalContext() = default;

  Context& operator*() const { return context_; }

 private:
  mutable Context own_;
  Context& context_;
};

/// Holds one floor's scratch for a call, which also catches a second call on the same context.
class Scratch {
 public:
  Scratch(const char* function, Context& context, Floor floor)
      : context_(context), floor_(static_cast<std::size_t>(floor)) {
    if (context.busy_[floor_].exchange(true, std::memory_order_acquire)) {
      fail(function, {"the Context is in use by another call; give each calling thread its own"});
    }
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { context_.busy_[floor_].store(false, std::memory_order_release); }

  /// At least `bytes`, with no promise about what they hold.
  std::byte* get(Index bytes) const {
    Buffer<std::byte>& block = context_.scratch_[floor_];
    if (block.size() < bytes) block = Buffer<std::byte>(bytes);
    return block.data();
  }

  /// Touches the pages too, so that a later call does not wait for the system to map them.
  void reserve(Index bytes) const {
    if (bytes > 0) std::memset(get(bytes), 0, to_size(bytes));
  }

  /// How many threads are worth waking for this many multiply-adds.
  int workers_for(double work) const {
    constexpr double per_worker = 1e5;
    const int threads = context_.threads();
    return work >= per_worker * threads ? threads : static_cast<int>(work / per_worker) + 1;
  }

  void run(int workers, Job job) const { context_.threads_.run(context_.threads_.executor, workers, job); }

 private:
  Context& context_;
  std::size_t floor_;
};

/// Gives this thread another's floating-point mode (rounding, flush to zero) until the end of the scope.
class FloatModeScope {
 public:
  explicit FloatModeScope(const std::fenv_t& mode) {
    std::fegetenv(&own_);
    std::fesetenv(&mode);
  }
  FloatModeScope(const FloatModeScope&) = delete;
  FloatModeScope& operator=(const FloatModeScope&) = delete;
  ~FloatModeScope() { std::feupdateenv(&own_); }  // This keeps the exception flags that were raised meanwhile.

 private:
  std::fenv_t own_;
};

/// Calls `task(index, worker)` for each index below `tasks`, in order of index as workers become free. No two
/// concurrent calls have the same worker, and a worker takes `grain` tasks in a row. The first exception stops the
/// rest, and reaches the caller. Every task runs in the caller's floating-point mode.
template <class Task>
void parallel_for(const Scratch& scratch, Index tasks, int workers, const Task& task, Index grain = 1) {
  if (workers <= 1 || tasks <= 1) {
    for (Index index = 0; index < tasks; ++index) task(index, 0);
    return;
  }
  std::atomic<Index> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  std::fenv_t callers_mode;
  std::fegetenv(&callers_mode);
  const auto take_tasks = [&](Index worker) {
    const FloatModeScope mode(callers_mode);
    for (Index first = next.fetch_add(grain); first < tasks && !failed; first = next.fetch_add(grain)) {
      for (Index index = first; index < smaller(first + grain, tasks); ++index) task(index, worker);
    }
  };
  const auto work = [&](Index worker) {
#if HEED_EXCEPTIONS
    try {
      take_tasks(worker);
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
#else
    take_tasks(worker);
#endif
  };
  scratch.run(static_cast<int>(smaller(workers, tasks)), Job(&work));
  if (failed) std::rethrow_exception(failure);
}

}  // namespace detail
}  // namespace heed
