// Memory that outlives a call and then comes back to its Context. An allocator would return large blocks to the system,
// and the next training step would spend a tenth of its time on page faults.
#pragma once

#include <list>
#include <mutex>

#include "heed/core/buffer.hpp"

namespace heed::detail {

class SpareBuffers {
 public:
  using List = std::list<Buffer<std::byte>>;  // Its nodes move between lists without allocating.

  /// Appends a buffer of this size to `list`. If none is spare, as many bytes are freed as are allocated, so spare and
  /// lent buffers together never exceed the most that was lent at once.
  void lend(Index bytes, List& list) {
    const std::lock_guard lock(mutex_);
    for (auto spare = spares_.begin(); spare != spares_.end(); ++spare) {
      if (spare->size() == bytes) return list.splice(list.end(), spares_, spare);
    }
    for (Index freed = 0; freed < bytes && !spares_.empty(); spares_.pop_back()) freed += spares_.back().size();
    list.emplace_back(bytes);
  }

  /// Any thread may call it, even during a call on the Context.
  void take_back(List& list) noexcept {
    const std::lock_guard lock(mutex_);
    spares_.splice(spares_.begin(), list);
  }

 private:
  std::mutex mutex_;
  List spares_;
};

}  // namespace heed::detail
