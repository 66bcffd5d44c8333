#pragma once

#include <concepts>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "heed/core/counted.hpp"
#include "heed/core/error.hpp"
#include "heed/core/precision.hpp"
#include "heed/core/scratch_stack.hpp"
#include "heed/core/thread_pool.hpp"

namespace heed {

namespace detail {

struct ContextAccess;
class SpareBuffers;
struct TaskRunner;
class Workspace;

/// The back end that the environment asks for, or "".
inline std::string requested_isa() {
  const char* name = std::getenv("HEED_ISA");
  return name == nullptr ? "" : name;
}

}  // namespace detail

/// The function that an Executor calls for each task. It is two pointers, so a std::function holds it without
/// allocating.
///
/// Use: const auto run = [](int count, heed::ExecutorTask task) { while (count-- > 0) task(count); };
class ExecutorTask {
 public:
  /// Runs one of the tasks.
  template <std::integral I>
  void operator()(I index) const {
    function_(static_cast<Index>(index));
  }

 private:
  friend detail::ContextAccess;
  detail::FunctionRef<void(Index)> function_;
};

/// A host's thread pool: `run(count, task)` calls task(0) ... task(count - 1) on any threads, and waits for them.
template <class E>
concept Executor = requires(E& executor, ExecutorTask task) {
  { executor.concurrency() } -> std::convertible_to<int>;
  executor.run(1, task);
};

/// The threads and the scratch memory for calls, one call at a time. Reuse a context, and calls stop allocating. It
/// picks its back end when it is made; see `active_isa`. With Precision::fast(), attention, Linear, Conv1d, matmul and
/// their gradients may multiply in 16-bit integers.
///
/// Errors: fewer than 1 thread or more than 4,096; a call while another has the context.
///
/// Use: heed::Context four(4); auto y = heed::attention(q, k, v, {}, four);
class Context {
 public:
  /// Serial: all work is done on the calling thread.
  Context() = default;
  explicit Context(Precision precision) : precision_(precision) {}

  /// Owns a pool in which the calling thread is one of `threads`.
  template <std::integral I>
  explicit Context(I threads, Precision precision = {}) : precision_(precision) {
    if (std::cmp_less(threads, 1) || std::cmp_greater(threads, max_threads)) {
      detail::fail("Context", {"threads must be from 1 to ", max_threads, ", but is ", threads});
    }
    if (threads == 1 || !detail::has_threads) return;
    threads_.pool.reset(new detail::ThreadPool(static_cast<int>(threads)));
    borrow(*threads_.pool);
  }

  /// Borrows the host's executor, which must outlive this context.
  template <Executor E>
  explicit Context(E& executor, Precision precision = {}) : precision_(precision) {
    borrow(executor);
  }

  /// Takes over the threads and the scratch, and leaves a serial context.
  Context(Context&& other) noexcept { *this = std::move(other); }
  Context& operator=(Context&& other) noexcept {
    threads_ = std::exchange(other.threads_, {});
    scratch_ = std::move(other.scratch_);
    spares_ = std::move(other.spares_);
    workspace_ = std::move(other.workspace_);
    isa_ = other.isa_;
    precision_ = other.precision_;
    return *this;
  }
  ~Context() = default;

  /// The number of threads, counting the caller.
  int threads() const { return threads_.count; }

  /// The precision that it was made with.
  Precision precision() const { return precision_; }

 private:
  friend detail::ContextAccess;
  static constexpr int max_threads = 4096;

  struct Threads {
    int count = 1;
    void* executor = nullptr;
    void (*run)(void* executor, int count, ExecutorTask task) = nullptr;
    detail::TaskRunner* stand_in = nullptr;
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
    threads_.run = [](void* host, int count, ExecutorTask task) { static_cast<E*>(host)->run(count, task); };
#if defined(__GNUC__)
#pragma GCC diagnostic pop
#endif
  }

  Threads threads_;
  detail::ScratchStack scratch_;
  std::shared_ptr<detail::SpareBuffers> spares_;  // the memory of tapes; made on first use
  detail::Handle<detail::Workspace> workspace_;   // the memory of Vars, between calls
  std::string isa_ = detail::requested_isa();
  Precision precision_;
};

namespace detail {

struct ContextAccess {
  static ScratchStack& scratch(Context& context) { return context.scratch_; }
  static std::shared_ptr<SpareBuffers>& spares(Context& context) { return context.spares_; }
  static Handle<Workspace>& workspace(Context& context) { return context.workspace_; }
  static TaskRunner*& stand_in(Context& context) { return context.threads_.stand_in; }
  static std::string_view isa(const Context& context) { return context.isa_; }
  static Precision& precision(Context& context) { return context.precision_; }
  static void run(Context& context, int workers, FunctionRef<void(Index)> work) {
    ExecutorTask task;
    task.function_ = work;
    context.threads_.run(context.threads_.executor, workers, task);
  }
};

/// The precision of a call whose options give this one.
inline Precision precision_of(const Precision& option, const Context& context) {
  return option == Precision() ? context.precision() : option;
}

/// A layer's call that asks for Precision::full() gets it for its projections too, until the end of this scope. One
/// that asks for fast() gets that only for its attention: a projection's bits depend on the call's size only on a fast
/// context.
class FullPrecisionScope {
 public:
  FullPrecisionScope(Context& context, const Precision& asked)
      : precision_(ContextAccess::precision(context)), before_(precision_) {
    if (asked == Precision::full()) precision_ = asked;
  }
  FullPrecisionScope(FullPrecisionScope&&) = delete;
  ~FullPrecisionScope() { precision_ = before_; }

 private:
  Precision& precision_;
  Precision before_;
};

/// Some kernels are faster on a column-major array if they have scratch to stage it in, and can do without. An `_into`
/// call must not allocate for that, so they take only what the context can spare. This scope says that the call
/// allocates its result, and may allocate more.
class AllocatingCall {
 public:
  AllocatingCall(const char* function, Context& context)
      : claim_(function, ContextAccess::scratch(context), 0),
        flag_(ContextAccess::scratch(context).allocates_anyway),
        before_(std::exchange(flag_, true)) {}
  AllocatingCall(AllocatingCall&&) = delete;
  ~AllocatingCall() { flag_ = before_; }

 private:
  ScratchFrame claim_;
  bool& flag_;
  bool before_;
};

/// Whether each thread can have so many bytes of such scratch.
inline bool can_spare(const char* function, Context& context, Index bytes, int threads) {
  const ScratchFrame claim(function, ContextAccess::scratch(context), 0);
  return bytes <= most_bytes / threads &&
         ContextAccess::scratch(context).can_spare(round_up(bytes, cache_line) * threads);
}

inline ScratchFrame take_scratch(const char* function, Context& context, Index bytes) {
  return {function, ContextAccess::scratch(context), bytes};
}

}  // namespace detail

/// The last parameter of a function: the caller's context, or else a serial one that lasts for the call.
///
/// Use: auto serial = heed::exp(x), threaded = heed::exp(x, context);
class OptionalContext {
 public:
  /// No context, or a reference to the caller's.
  OptionalContext() {}  // NOLINT(modernize-use-equals-default): `= {}` would then zero all of it first
  OptionalContext(Context& context) : context_(&context) {}
  OptionalContext(Context&& context) : context_(&context) {}
  OptionalContext(OptionalContext&&) = delete;

  /// The context to use.
  Context& operator*() const {
    if (context_ != nullptr) return *context_;
    context_ = &own_.emplace();
    detail::ContextAccess::scratch(*context_).keeps_memory = false;
    return *context_;
  }

 private:
  mutable std::optional<Context> own_;  // made on first use, since a layer that is called on a Var needs none
  mutable Context* context_ = nullptr;
};

}  // namespace heed
