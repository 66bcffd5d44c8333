// A context's scratch memory, as a stack: a layer holds its own while it calls another layer or a kernel, to any depth.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstring>
#include <new>
#include <thread>
#include <utility>

#include "heed/core/buffer.hpp"
#include "heed/core/error.hpp"

namespace heed::detail {

/// Frames are cut from one block. The block cannot move while a frame is in use, so a frame that does not fit allocates
/// memory of its own, and the block grows to the call's peak when the stack is empty again. The next such call fits.
class ScratchStack {
 public:
  ScratchStack() = default;
  ScratchStack& operator=(ScratchStack&& other) noexcept {
    block_ = std::exchange(other.block_, {});
    return *this;
  }

  /// Takes the stack for this thread, unless another call has it. Each `enter` is followed by one `leave`.
  void enter(const char* function) {
    const std::thread::id self = std::this_thread::get_id();
    std::thread::id nobody;
    if (owner_.load(std::memory_order_relaxed) == self
            ? in_tasks
            : !owner_.compare_exchange_strong(nobody, self, std::memory_order_acquire)) {
      fail(function, {"the Context is in use by another call; give each calling thread its own"});
    }
    ++depth_;
  }

  /// Null if the block has no room.
  std::byte* push(Index bytes) {
    const Index start = std::exchange(used_, add_bytes(used_, bytes));
    peak_ = max(peak_, used_);
    return used_ <= block_.size() ? block_.data() + start : nullptr;
  }

  bool is_in_use() const { return depth_ > 0; }
  bool can_spare(Index bytes) const { return allocates_anyway || bytes <= block_.size() - used_; }
  void pop(Index bytes) { used_ -= bytes; }

  /// After a failed allocation the block stays as it was, since memory cannot hold that peak.
  void leave(bool failed) noexcept {
    failed_ = failed_ || failed;
    if (--depth_ > 0) return;
    spare = {};
    if (peak_ > block_.size() && keeps_memory && !failed_)
      unless_out_of_memory([this] { block_ = Buffer<std::byte>(peak_); });
    if (std::exchange(prefault, false) && block_.size() > 0) std::memset(block_.data(), 0, to_size(block_.size()));
    peak_ = 0;
    failed_ = false;
    owner_.store(std::thread::id(), std::memory_order_release);
  }

  /// The largest memory that a frame of this call had to allocate, for later frames. So a call that has once opened a
  /// frame can open one as large again without failing.
  Buffer<std::byte> spare;
  bool keeps_memory = true;       // False for a context that ends with its one call.
  bool allocates_anyway = false;  // See AllocatingCall.
  bool prefault = false;          // Set to have the block's pages mapped when this call ends.
  bool is_dry = false;            // In a dry run, calls check their arguments and take their memory, but run no task.
  bool in_tasks = false;  // While tasks run, only a user's hook could ask for a frame, and that is a second call.

 private:
  Buffer<std::byte> block_;
  Index used_ = 0;  // by the open frames, those outside the block too
  Index peak_ = 0;
  int depth_ = 0;
  bool failed_ = false;
  std::atomic<std::thread::id> owner_{};
};

/// Scratch until the end of the scope, aligned to a cache line, with no promise about what it holds.
class ScratchFrame {
 public:
  HEED_NOINLINE ScratchFrame(const char* function, ScratchStack& stack, Index bytes) : ScratchFrame(function, stack) {
    data_ = stack.push(round_up(bytes, cache_line));
    bytes_ = round_up(bytes, cache_line);
    if (data_ == nullptr) {
      overflow_ = stack.spare.size() >= bytes_ ? std::move(stack.spare) : Buffer<std::byte>(bytes_);
      data_ = overflow_.data();
    }
    complete_ = true;
  }
  ScratchFrame(ScratchFrame&&) = delete;
  HEED_NOINLINE ~ScratchFrame() {
    if (overflow_.size() > stack_.spare.size()) std::swap(overflow_, stack_.spare);
    overflow_ = {};
    stack_.pop(bytes_);
    stack_.leave(!complete_);
  }

  std::byte* data() const { return data_; }

  /// For `reserve`: also has the system map the memory, so that a later call does not wait for that.
  void prefault() const { stack_.prefault = true; }

 private:
  /// Delegating to this makes a failed allocation run the destructor.
  ScratchFrame(const char* function, ScratchStack& stack) : stack_(stack) { stack.enter(function); }

  ScratchStack& stack_;
  Index bytes_ = 0;
  std::byte* data_ = nullptr;
  Buffer<std::byte> overflow_;
  bool complete_ = false;
};

}  // namespace heed::detail
