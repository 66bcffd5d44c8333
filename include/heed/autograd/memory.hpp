// The two pools from which Vars take their memory: one for what dies within its call, and one for what a tape keeps.
#pragma once

#include <array>
#include <cstring>
#include <map>
#include <mutex>

#include "heed/core/buffer.hpp"

namespace heed::detail {

/// Places allocations in one buffer by first fit, with no lock. It places them even past the buffer's end, and the
/// caller then uses the heap. So one call finds out how large the buffer must be for the next.
class FirstFitArena {
 public:
  /// Where so many bytes start.
  Index take(Index bytes) {
    total_ = min(total_ + bytes, most_bytes);
    for (std::size_t i = 0; i < count_; ++i) {
      if (holes_[i].end - holes_[i].begin < bytes) continue;
      const Index begin = std::exchange(holes_[i].begin, holes_[i].begin + bytes);
      if (holes_[i].begin == holes_[i].end) holes_[i] = holes_[--count_];
      return begin;
    }
    top_ = add_bytes(top_, bytes);
    peak_ = max(peak_, top_);
    return top_ - bytes;
  }

  /// Null if the buffer has no room there.
  std::byte* address(Index begin, Index bytes) {
    return begin + bytes <= buffer_.size() ? buffer_.data() + begin : nullptr;
  }

  /// A hole beyond the most that are listed stays unused until the call ends, which keeps each step's time bounded.
  void give_back(Index begin, Index end) {
    for (std::size_t i = count_; i-- > 0;) {
      if (holes_[i].end != begin && holes_[i].begin != end) continue;
      begin = min(begin, holes_[i].begin);
      end = max(end, holes_[i].end);
      holes_[i] = holes_[--count_];
    }
    if (end == top_) {
      top_ = begin;
    } else if (count_ < holes_.size()) {
      holes_[count_++] = {begin, end};
    }
  }

  /// Grows the buffer to what this call needed. Nothing may be in use. Smaller calls leave other holes, so `for_any`
  /// makes room for all its allocations side by side, up to twice its peak, and has the system map the pages.
  void grow(bool for_any) {
    const Index bytes = for_any ? min(total_, 2 * peak_) : peak_;
    if (bytes > buffer_.size()) buffer_ = Buffer<std::byte>(bytes);
    if (for_any && bytes > 0) std::memset(buffer_.data(), 0, to_size(bytes));
  }

  void start_call() { count_ = 0, top_ = peak_ = total_ = 0; }

 private:
  struct Hole {
    Index begin;
    Index end;
  };

  Buffer<std::byte> buffer_;
  std::array<Hole, 64> holes_{};
  std::size_t count_ = 0;
  Index top_ = 0;
  Index peak_ = 0;
  Index total_ = 0;
};

/// Memory that outlives a call and then comes back to its Context. An allocator would return large blocks to the
/// system, and the next training step would spend a tenth of its time on page faults.
class SpareBuffers {
  using BySize = std::multimap<Index, Buffer<std::byte>>;

 public:
  using Loan = BySize::node_type;  // It goes back into the map without allocating.

  /// A buffer of up to a quarter more than this size. Spares of other sizes are freed before they and the lent buffers
  /// would exceed the most that was ever lent by more than half.
  Loan lend(Index bytes) {
    const std::lock_guard lock(mutex_);
    auto spare = spares_.lower_bound(bytes);
    if (spare == spares_.end() || spare->first - bytes > bytes / 4) {
      if (held_ + bytes > max(most_lent_, lent_ + bytes) / 2 * 3) spares_.clear(), held_ = lent_;
      spare = spares_.emplace(bytes, bytes);
      held_ += bytes;
    }
    most_lent_ = max(most_lent_, lent_ += spare->first);
    return spares_.extract(spare);
  }

  /// Any thread may call it, even during a call on the Context. The buffer is freed unless the pool `keeps` it.
  void take_back(Loan loan, bool keeps) noexcept {
    const std::lock_guard lock(mutex_);
    const auto first = spares_.lower_bound(loan.key());  // It is lent again first, while it may still be in cache.
    lent_ -= loan.key();
    held_ -= keeps ? 0 : loan.key();
    if (keeps) spares_.insert(first, std::move(loan));
  }

 private:
  std::mutex mutex_;
  BySize spares_;
  Index held_ = 0;  // spare or lent
  Index lent_ = 0;
  Index most_lent_ = 0;
};

}  // namespace heed::detail
