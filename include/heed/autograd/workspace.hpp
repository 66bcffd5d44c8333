// What the Vars of one call share: a context, memory, perhaps a tape, and the changes to caches that await its end.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <new>
#include <utility>

#include "heed/autograd/memory.hpp"
#include "heed/core/all_or_nothing.hpp"
#include "heed/core/context.hpp"
#include "heed/core/counted.hpp"

namespace heed::detail {

struct Tape;

/// Bytes from a workspace: a range of its arena, or a buffer from the heap if that lies past the arena's end, or when
/// it records a loan from its pool.
struct Lease {
  Index begin = 0;
  Index end = 0;
  Buffer<std::byte> overflow;
  SpareBuffers::Loan loan;
};

/// A counted object in a workspace's memory, which keeps that workspace alive. A plain Block is the header of a Var's
/// elements.
struct Block : Counted {
  Block() {}  // NOLINT(modernize-use-equals-default): `Block()` would then zero all of it first
  inline void dispose() noexcept override;

  Workspace* workspace = nullptr;
  std::byte* data = nullptr;
  Index bytes = 0;
  Index node = -1;  // the number of its gradient on the tape, or -1 if it has none
  bool is_borrowed = false;
  bool is_reusable = true;  // whether a pool should keep its memory
  Lease lease;
};

/// A change to a cache, which is undone when this is destroyed, unless the whole call has succeeded.
struct HeldChange : Block {
  UndoableChange* change = nullptr;
  Handle<HeldChange> earlier;
};

/// It is itself the Block of every array that is only borrowed and has no gradient.
class Workspace : public Block {
 public:
  Workspace() { workspace = this, is_borrowed = true; }
  void dispose() noexcept override { delete this; }

  Context& context() const { return *context_; }
  bool is_open() const { return context_ != nullptr; }

  /// A B that is followed by so many bytes of data. In a dry run, which writes no result, they are zeros.
  template <class B = Block, class... Arguments>
  Handle<B> make(Index data_bytes, Arguments&&... arguments) {
    constexpr Index header = round_up(size_of<B>, cache_line);
    Lease own;
    std::byte* memory = take(own, add_bytes(header, round_up(data_bytes, cache_line)));
    B* block = ::new (memory) B(std::forward<Arguments>(arguments)...);
    ++references;
    block->workspace = this;
    block->data = memory + header;
    block->bytes = data_bytes;
    block->lease = std::move(own);
    if (is_reserving) std::memset(block->data, 0, to_size(data_bytes));
    return Handle<B>(block);
  }

  /// Makes a Change, and keeps it until the call ends.
  template <class Change, class... Arguments>
  Change& hold(Arguments&... arguments) {
    struct Held : HeldChange {
      explicit Held(Arguments&... given) : own(given...) { change = &own; }
      Change own;
    };
    const Handle<Held> held = make<Held>(0, arguments...);
    held->earlier = std::exchange(changes_, Handle<HeldChange>(held.get()));
    return held->own;
  }

  Tape* tape = nullptr;
  bool is_reserving = false;  // The call runs dry, and takes all the memory that any call of its sizes could.

 private:
  friend class Call;
  friend Block;
  static constexpr Index least_idle = 1 << 16;

  /// If the call then fails, what it took needs no return: the next call starts its arena afresh.
  std::byte* take(Lease& own, Index size) {
    if (spares_ != nullptr) return (own.loan = spares_->lend(size)).mapped().data();
    own.end = (own.begin = arena_.take(size)) + size;
    std::byte* memory = arena_.address(own.begin, size);
    if (memory != nullptr) return memory;
    Buffer<std::byte>* fit = nullptr;
    for (Buffer<std::byte>& idle : idle_) {
      const bool serves = idle.size() == size || (idle.size() > size && size >= least_idle && !has_lent_larger_);
      if (serves && (fit == nullptr || idle.size() < fit->size())) fit = &idle;
    }
    own.overflow = fit != nullptr ? std::exchange(*fit, {}) : Buffer<std::byte>(size);
    if (own.overflow.size() > size) has_lent_larger_ = true;
    return own.overflow.data();
  }

  /// The arena grows only when a call ends. Until then the last few large buffers are kept, or else each layer of a
  /// model would have the system map its memory afresh.
  void keep_idle(Buffer<std::byte>& buffer) noexcept {
    if (buffer.size() < least_idle || !is_open()) return;
    const auto empty = std::find_if(idle_.begin(), idle_.end(), [](const auto& each) { return each.size() == 0; });
    (empty != idle_.end() ? *empty : idle_[evicted_++ % idle_.size()]) = std::move(buffer);
  }

  Context* context_ = nullptr;
  FirstFitArena arena_;
  std::shared_ptr<SpareBuffers> spares_;
  Handle<HeldChange> changes_;
  std::array<Buffer<std::byte>, 8> idle_;
  std::size_t evicted_ = 0;
  bool has_lent_larger_ = false;  // Only one at a time, or small Vars that last would each hold a large buffer.
};

void Block::dispose() noexcept {
  Workspace& lender = *workspace;
  const bool keeps = is_reusable;
  Lease memory = std::move(lease);
  this->~Block();
  if (memory.overflow.size() > memory.end - memory.begin) lender.has_lent_larger_ = false;
  lender.keep_idle(memory.overflow);
  memory.loan ? lender.spares_->take_back(std::move(memory.loan), keeps)
              : lender.arena_.give_back(memory.begin, memory.end);
  if (--lender.references == 0) lender.dispose();
}

/// While it lasts, the kernels on a context check their arguments and take their scratch, but compute nothing.
class DryRun {
 public:
  DryRun(Context& context, bool is_dry) : flag_(ContextAccess::scratch(context).is_dry), was_(flag_) {
    flag_ = was_ || is_dry;
  }
  DryRun(DryRun&&) = delete;
  ~DryRun() { flag_ = was_; }

 private:
  bool& flag_;
  bool was_;
};

/// Opens a workspace for one call on a context. With a tape, the call records. Declare it before its Vars.
class Call {
 public:
  HEED_NOINLINE Call(const char* function, Context& context, Tape* tape = nullptr)
      : claim_(take_scratch(function, context, 0)) {
    if (tape == nullptr) workspace_ = std::move(ContextAccess::workspace(context));
    if (!workspace_) workspace_ = Handle<Workspace>(new Workspace);
    std::shared_ptr<SpareBuffers>& spares = ContextAccess::spares(context);
    if (tape != nullptr) workspace_->spares_ = spares != nullptr ? spares : spares = std::make_shared<SpareBuffers>();
    workspace_->context_ = &context;
    workspace_->tape = tape;
    workspace_->arena_.start_call();
  }
  Call(Call&&) = delete;

  /// The context gets the workspace back, unless a tape or a Var that escaped the call still uses it.
  HEED_NOINLINE ~Call() {
    workspace_->changes_ = {};
    workspace_->idle_ = {};
    Context& context = *std::exchange(workspace_->context_, nullptr);
    const bool was_reserving = std::exchange(workspace_->is_reserving, false);
    if (workspace_->tape != nullptr || workspace_->references > 1 || !ContextAccess::scratch(context).keeps_memory)
      return;
    if (succeeded_) unless_out_of_memory([&] { workspace_->arena_.grow(was_reserving); });
    if (succeeded_ && was_reserving) claim_.prefault();
    ContextAccess::workspace(context) = std::move(workspace_);
  }

  Workspace& operator*() const { return *workspace_; }

  /// The last step of a call that has succeeded.
  void commit() noexcept {
    for (HeldChange* held = workspace_->changes_.get(); held != nullptr; held = held->earlier.get())
      held->change->commit();
    succeeded_ = true;
  }

 private:
  ScratchFrame claim_;  // keeps other threads off the context
  Handle<Workspace> workspace_;
  bool succeeded_ = false;
};

}  // namespace heed::detail
