// Runs a call's tasks on the threads of its context.
#pragma once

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

/// Calls `task(index, worker)` for each index below `tasks`, in order of index as workers become free. No two
/// concurrent calls have the same worker, and a worker takes `grain` tasks in a row. The first exception stops the
/// rest, and reaches the caller. Every task runs in a FloatModeScope of the caller's mode.
inline void parallel_for(const char* function, Context& context, Index tasks, int workers,
                         FunctionRef<void(Index, Index)> task, Index grain = 1) {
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
  std::atomic<Index> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  std::fenv_t callers_mode;
  std::fegetenv(&callers_mode);
  const auto take_tasks = [&](Index worker) {
    const FloatModeScope mode(callers_mode);
    for (Index first = next.fetch_add(grain); first < tasks && !failed; first = next.fetch_add(grain)) {
      for (Index index = first; index < min(first + grain, tasks); ++index) task(index, worker);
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
  if (serial) work(0);
  if (!serial) ContextAccess::run(context, static_cast<int>(min(workers, tasks)), work);
  if (failed) std::rethrow_exception(failure);
}

}  // namespace heed::detail
