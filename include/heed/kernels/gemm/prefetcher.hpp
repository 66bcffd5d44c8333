// Software prefetch. The hardware prefetches only while a kernel reads new memory, but a kernel reads it in bursts and
// then computes from cache for thousands of cycles. So kernels queue what they will read next, and ask for it as they
// go.
#pragma once

#include <cstdint>

#include "heed/core/any_view.hpp"
#include "heed/core/buffer.hpp"

namespace heed::detail {

/// As __builtin_prefetch numbers them.
enum class Cache { l2 = 2, l1 = 3 };

/// Asks for the cache line `offset` bytes on from `base`. Any address is safe.
template <Cache Into = Cache::l2>
HEED_INLINE void prefetch([[maybe_unused]] const void* base, [[maybe_unused]] Index offset) {
#if defined(__GNUC__)
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(base) + to_size(offset)), 0,
                     static_cast<int>(Into));
  __asm__ volatile("");  // GCC deletes a loop that does nothing but prefetch.
#endif
}

/// A queue of blocks of memory, which are prefetched at an even pace.
class Prefetcher {
 public:
  Prefetcher() { queue_[0] = {}; }

  void clear() { next_ = count_ = offset_ = 0; }

  /// A block with neither contiguous rows nor contiguous columns is left to the hardware, and so is one that finds the
  /// queue full.
  void add(MatrixRef block, Index rows, Index columns) {
    if (block.column_stride != 1) block = block.transposed(), std::swap(rows, columns);
    if (block.column_stride != 1 || rows <= 0 || count_ == capacity) return;
    const Index size = element_size(block.type);
    const bool gapless = block.row_stride == columns;  // Then it counts as one long row.
    queue_[count_++] = {block.data, gapless ? 1 : rows, (gapless ? rows : 1) * columns * size, block.row_stride * size,
                        0};
  }

  /// Sets the pace that empties the queue in so many steps, but keeps it from `least` to `most` cache lines a step.
  void spread_over(Index steps, Index least = 0, Index most = 1024) {
    Index bytes = -offset_;
    for (Index i = next_; i < count_; ++i) bytes += queue_[i].rows * queue_[i].bytes;
    pace_ = max(least * cache_line, min(ceil_div(bytes, max(steps, 1)), most * cache_line));
  }

  /// One step, for a kernel that is bound by arithmetic and calls this between tiles.
  HEED_INLINE void step() {
    if (next_ != count_) request(pace_);
  }

  /// Prefetches from a micro-kernel's inner loop, a few bytes further on each time.
  struct Stride {
    std::uintptr_t at;
    std::size_t bytes;

    /// Stays at an address that is in cache.
    static Stride idle(const void* address) { return {reinterpret_cast<std::uintptr_t>(address), 0}; }

    template <Index>
    HEED_INLINE void step() {
      prefetch(reinterpret_cast<const void*>(at), 0);
      at += bytes;
    }
  };

  /// Whether a step has more cache lines than the CPU can have on their way at once, and they lie end to end. A
  /// `stride` then spreads them over a tile, where a `step` would stall the arithmetic.
  HEED_INLINE bool is_busy() const { return pace_ > 8 * cache_line && next_ != count_ && queue_[next_].rows == 1; }

  /// One step, over a loop of `depth` turns.
  HEED_INLINE Stride stride(Index depth) {
    const Entry& entry = queue_[next_];
    const Index bytes =
        min(static_cast<Index>(static_cast<unsigned>(pace_) / static_cast<unsigned>(depth)) + 1, cache_line);
    const Stride stride{reinterpret_cast<std::uintptr_t>(entry.start) + to_size(entry.row_offset + offset_),
                        to_size(bytes)};
    offset_ += bytes * depth;
    if (offset_ >= entry.bytes) offset_ = 0, ++next_;
    return stride;
  }

  /// The first block of the queue, for a kernel that is bound by memory and must prefetch from its inner loop. It is
  /// fetched as `Parts` interleaved address streams, which doubles one core's bandwidth over fetching in bursts; or
  /// else `in_order`, and into L1.
  template <Index Parts>
  class Stream {
   public:
    HEED_INLINE explicit Stream(const Prefetcher& source, bool in_order = false)
        : at_(reinterpret_cast<std::uintptr_t>(source.queue_[0].start)),
          apart_(in_order ? 0 : round_up(source.queue_[0].bytes / Parts, cache_line)),
          pace_(to_size(in_order ? source.pace_ : ceil_div(source.pace_, Parts))) {}

    /// Takes one of the prefetcher's steps for each cache line in `Bytes`.
    template <Index Bytes>
    HEED_INLINE void step() {
      constexpr Index lines = round_up(ceil_div(Bytes, cache_line), Parts);
      const auto* at = reinterpret_cast<const void*>(at_);
      if (apart_ == 0) {
        HEED_UNROLL
        for (Index i = 0; i < Bytes; i += cache_line) prefetch<Cache::l1>(at, i);
      } else {
        HEED_UNROLL
        for (Index i = 0; i < lines; ++i) prefetch(at, i % Parts * apart_ + i / Parts * cache_line);
      }
      at_ += (std::size_t{Bytes} * pace_ + 63) / 64;
    }

   private:
    std::uintptr_t at_;  // A Stream is a local variable, so that these stay in registers.
    Index apart_;
    std::size_t pace_;
  };

  /// A Stream cannot skip the gaps between rows, so a block that has them is asked for at once.
  void request_if_gapped() {
    if (queue_[0].rows > 1) request(queue_[0].rows * round_up(queue_[0].bytes, cache_line));
  }

 private:
  static constexpr Index capacity = 24;

  struct Entry {
    const std::byte* start;
    Index rows;  // that are left
    Index bytes;
    Index stride;
    Index row_offset;
  };

  HEED_NOINLINE void request(Index bytes) {
    const Entry& current = queue_[next_];
    const Index end = offset_ + bytes;
    if (end + 2 * cache_line >= current.bytes) return request_across_rows(bytes);
    const std::byte* row = current.start + current.row_offset;
    Index at = offset_;
    for (; at < end; at += 2 * cache_line) {
      prefetch(row, at);
      prefetch(row, at + cache_line);
    }
    offset_ = at;
  }

  HEED_NOINLINE void request_across_rows(Index bytes) {
    while (bytes > 0 && next_ != count_) {
      Entry& entry = queue_[next_];
      Index rows = entry.rows;
      Index row = entry.row_offset;
      Index at = offset_;
      for (; bytes > 0 && rows > 0; bytes -= cache_line) {
        prefetch(entry.start, row + at);
        if ((at += cache_line) >= entry.bytes) at = 0, row += entry.stride, --rows;
      }
      entry.rows = rows, entry.row_offset = row, offset_ = at;
      if (rows == 0) ++next_;
    }
  }

  Index pace_ = 0;    // bytes in a step
  Index offset_ = 0;  // into the current row
  Index next_ = 0;
  Index count_ = 0;
  Entry queue_[capacity];
};

}  // namespace heed::detail
