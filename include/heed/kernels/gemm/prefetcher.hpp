#pragma once

#include <cstdint>

#include "heed/core/any_view.hpp"
#include "heed/core/buffer.hpp"

namespace heed::detail {

/// Asks for the cache line `offset` bytes on from `base`, into L2. Any address is safe.
HEED_INLINE void prefetch([[maybe_unused]] const void* base, [[maybe_unused]] Index offset) {
#if defined(__GNUC__)
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(base) + to_size(offset)), 0, 2);
  __asm__ volatile("");  // GCC deletes a loop that does nothing but prefetch.
#endif
}

/// A stretch of memory to fetch during a loop that reads `work` bytes of something else.
struct Wanted {
  const std::byte* start;
  Index bytes;
  Index work;
};

/// Asks for it from inside the inner loop, at an even pace and as several streams. One core draws twice as much from
/// memory so as it does in bursts.
template <Index Streams>
class Trickle {
 public:
  HEED_INLINE explicit Trickle(const Wanted& wanted)
      : at_(reinterpret_cast<std::uintptr_t>(wanted.start)),
        apart_(round_up(wanted.bytes / Streams, cache_line)),
        pace_(to_size(ceil_div(apart_ * cache_line, wanted.work))) {}

  /// The loop has read so many more bytes.
  template <Index Bytes>
  HEED_INLINE void advance() {
    constexpr Index lines = ceil_div(Bytes, Streams * cache_line);
    HEED_UNROLL
    for (Index i = 0; i < lines * Streams; ++i) {
      prefetch(reinterpret_cast<const void*>(at_), i % Streams * apart_ + i / Streams * cache_line);
    }
    at_ += (std::size_t{Bytes} * pace_ + 63) / 64;
  }

 private:
  std::uintptr_t at_;
  Index apart_;
  std::size_t pace_;  // how far each stream moves for 64 bytes of work
};

/// A queue of memory that will be wanted soon, asked for a few lines between one tile of a product and the next.
///
/// A kernel touches new memory in bursts, and then computes from cache for thousands of cycles. The hardware prefetches
/// only during the bursts, so without this, short sequences spend a third of their time waiting.
class Lookahead {
 public:
  /// `lines` are asked for at each `advance`.
  explicit Lookahead(Index lines = 8) : step_(lines * cache_line), pace_(step_) {}

  void clear() { next_ = count_ = 0; }

  HEED_NOINLINE void add(const Block& block, Index rows, Index columns) {
    if (block.column_stride != 1 || rows <= 0 || count_ == capacity) return;
    const Index size = element_size(block.type);
    const bool dense = block.row_stride == columns || rows == 1;
    regions_[count_++] = dense ? Region{block.data, 0, step_, step_, ceil_div(rows * columns * size, step_)}
                               : Region{block.data, 0, block.row_stride * size, columns * size, rows};
  }

  /// Asks for more at a time, if the queue would otherwise outlast so many calls of `advance`.
  void finish_within(Index advances) {
    Index bytes = 0;
    for (int i = next_; i < count_; ++i) bytes += regions_[i].rows * regions_[i].bytes;
    pace_ = max(step_, min(bytes / max(advances, 1), 5 * step_));
  }

  HEED_INLINE void advance() {
    if (next_ == count_) return;
    Region& region = regions_[next_];
    for (Index asked = 0; asked < pace_ && region.rows > 0; asked += region.bytes, --region.rows) {
      for (Index at = 0; at < region.bytes; at += cache_line) prefetch(region.start, region.offset + at);
      region.offset += region.stride;
    }
    if (region.rows == 0) ++next_;
  }

 private:
  static constexpr int capacity = 24;

  struct Region {
    const std::byte* start;
    Index offset;
    Index stride;
    Index bytes;
    Index rows;
  };

  Index step_;
  Index pace_;
  int next_ = 0;
  int count_ = 0;
  Region regions_[capacity];
};

}  // namespace heed::detail
