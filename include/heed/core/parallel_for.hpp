// Runs a call's tasks on the threads of its context.
#pragma once

#include <array>
#include <atomic>
#include <cfenv>
#include <exception>

#include "heed/core/context.hpp"

#ifdef __EMSCRIPTEN__
#include <emscripten/stack.h>
#endif

namespace heed::detail {

/// Gives this thread another's floating-point mode, such as flushing to zero, until the end of the scope. But it rounds
/// to nearest, which the kernels' exp and sine need.
class FloatModeScope {
 public:
  explicit FloatModeScope(const std::fenv_t& mode) {
    std::fegetenv(&own_);
    std::fesetenv(&mode);
    std::fesetround(FE_TONEAREST);
  }
  FloatModeScope(FloatModeScope&&) = delete;
  ~FloatModeScope() { std::feupdateenv(&own_); }  // This keeps the exception flags that were raised meanwhile.

 private:
  std::fenv_t own_;
};

/// Asks the arithmetic itself, since on x86 `fegetround` may read another register than the one that vectors obey.
inline bool rounds_to_nearest() {
  const volatile float tiny = 0x1p-30F;
  return 1 + tiny == 1 - tiny;
}

/// Holds a context while its tasks run, so that a hook which uses the same context is refused.
class TaskScope {
 public:
  TaskScope(const char* function, ScratchStack& stack) : stack_(stack) {
    stack.enter(function);
    stack.in_tasks = true;
  }
  TaskScope(TaskScope&&) = delete;
  ~TaskScope() {
    stack_.in_tasks = false;
    stack_.leave(false);
  }

 private:
  ScratchStack& stack_;
};

/// How many threads are worth waking for this many multiply-adds.
inline int workers_for(const Context& context, double work) {
  constexpr double per_worker = 1e5;
  const int threads = context.threads();
  return work >= per_worker * threads ? threads : static_cast<int>(work / per_worker) + 1;
}

/// How tasks are handed out.
struct TaskOrder {
  Index grain = 1;  // A worker takes so many in a row.

  /// Whether they all start in order of index, as suits a list that has the longest first. If not, each worker begins
  /// with a share of its own, so that in a chain of operations it keeps to the rows that are in its cache.
  bool by_index = false;
};

/// Runs a context's tasks in place of its threads. With one, a benchmark can time each task, and work out how long a
/// call would take on more cores than it has.
struct TaskRunner {
  virtual void run(const char* function, Index tasks, int workers, FunctionRef<void(Index, Index)> task,
                   const TaskOrder& order) = 0;

 protected:
  ~TaskRunner() = default;
};

/// The tasks that have yet to start, in contiguous shares. A worker that has finished its own helps with the others.
class TaskQueue {
 public:
  TaskQueue(Index tasks, Index shares) : tasks_(tasks), shares_(min(shares, most_shares)) {
    for (Index share = 0; share < shares_; ++share) next_[to_size(share)].task = start_of(share);
  }

  /// Calls `run(task)` until no task is left, or `has_failed`.
  void work(Index worker, Index grain, const std::atomic<bool>& has_failed, const auto& run) {
    for (Index turn = 0; turn < shares_; ++turn) {
      const Index share = (worker + turn) % shares_;
      const Index end = start_of(share + 1);
      std::atomic<Index>& next = next_[to_size(share)].task;
      for (Index first = 0; next < end && !has_failed && (first = next.fetch_add(grain)) < end;) {
        for (Index task = first; task < min(first + grain, end); ++task) run(task);
      }
    }
  }

 private:
  static constexpr Index most_shares = 16;

  struct alignas(cache_line) Counter {
    std::atomic<Index> task;
  };

  Index start_of(Index share) const { return tasks_ / shares_ * share + min(tasks_ % shares_, share); }

  Index tasks_;
  Index shares_;
  std::array<Counter, most_shares> next_;
};

/// Calls `task(index, worker)` for each index below `tasks`. No two concurrent calls have the same worker. The first
/// exception stops the rest, and reaches the caller. Every task runs in a FloatModeScope of the caller's mode.
inline void parallel_for(const char* function, Context& context, Index tasks, int workers,
                         FunctionRef<void(Index, Index)> task, const TaskOrder& order = {}) {
#ifdef __EMSCRIPTEN__  // Its stack is 64 KB by default, and runs over into other data with no fault.
  constexpr std::size_t deepest_task = 44 << 10;  // a strided softmax of doubles, unoptimised, by -fstack-usage
  if (emscripten_stack_get_free() < deepest_task)
    fail(function, {"it needs ", deepest_task, " bytes of stack, but has ", emscripten_stack_get_free(),
                    "; link with -sSTACK_SIZE=256KB"});
#endif
  const TaskScope scope(function, ContextAccess::scratch(context));
  if (ContextAccess::scratch(context).is_dry) return;
  const bool serial = workers <= 1 || tasks <= 1;
  if (serial && rounds_to_nearest()) {
    for (Index index = 0; index < tasks; ++index) task(index, 0);
    return;
  }
  if (TaskRunner* runner = ContextAccess::stand_in(context)) return runner->run(function, tasks, workers, task, order);
  TaskQueue queue(tasks, serial || order.by_index ? 1 : min(workers, tasks));
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  std::fenv_t callers_mode;
  std::fegetenv(&callers_mode);
  const auto take_tasks = [&](Index worker) {
    const FloatModeScope mode(callers_mode);
    queue.work(worker, order.grain, failed, [&](Index index) { task(index, worker); });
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
  if (serial) work(0);
  if (!serial) ContextAccess::run(context, static_cast<int>(min(workers, tasks)), work);
  if (failed) std::rethrow_exception(failure);
}

}  // namespace heed::detail
