// A block of keys or values that lie far apart. Nothing here depends on the instruction set.
#pragma once

#include <span>

#include "heed/kernels/attention/tasks.hpp"

namespace heed::detail {

class GatheredRows {
 public:
  GatheredRows(Arena& arena, Index features)
      : lines_(arena.take<const std::byte*>(decode_keys * (features * size_of<double> / cache_line + 2) + 1)) {}

  /// Finds where the rows are, and lists their cache lines. Each row may be in another page of memory, so it asks for
  /// all the first lines at once: the processor then looks up several pages at a time.
  HEED_NOINLINE void locate(const AnyView& array, const Placement& place, Index head, std::span<const Index> keys) {
    const Index bytes = array.strides[3] == 1 ? array.extents[3] * element_size(array.type) : 1;
    const std::byte** line = lines_;
    const std::byte** row = rows_;
    const MatrixRef dense = place.table == nullptr ? place.block(array, head, 0) : MatrixRef();
    for (const Index key : keys)
      *row++ = place.table == nullptr ? dense.at(key, 0) : place.block(array, head, key).data;
    for (const std::byte* first : std::span(rows_, row)) prefetch(first, 0);
    for (const std::byte* first : std::span(rows_, row)) {
      for (Index at = 0; at < bytes; at += cache_line) *line++ = first + at;
      if (reinterpret_cast<std::uintptr_t>(first) % cache_line != 0 && bytes > 0) *line++ = first + bytes - 1;
    }
    *line = array.data;  // A Stream may end here.
    line_count_ = line - lines_;
    type_ = array.type;
  }

  /// Makes them rows of whole vectors of T, in `buffer`, which has zeros after each row's features.
  template <class T>
  HEED_NOINLINE void stage(const Copier<T>& copier, const Problem& problem, const KvArray& source,
                           const ScoreTile& query, std::span<const Index> keys, T* buffer) {
    const Index features = source.array.extents[3];
    for (std::size_t j = 0; j < keys.size(); ++j, buffer += round_up(features, copier.lanes)) {
      const T* row = stage_kv(copier, problem, source, query.with_keys(keys[j], keys[j] + 1), false, buffer).data;
      if (row != buffer) std::copy_n(row, features, buffer);
      rows_[j] = rows_of(buffer, 0).data;
    }
    type_ = element_of<T>;
  }

  Element type() const { return type_; }

  template <class S>
  HEED_INLINE const S* row(Index j) const {
    return static_cast<const S*>(static_cast<const void*>(rows_[j]));
  }

  /// Prefetches the rows at an even pace, from the inner loop of a product that reads at most so many bytes.
  class Stream {
   public:
    HEED_INLINE Stream(const GatheredRows& rows, Index bytes)
        : lines_(rows.lines_), pace_((rows.line_count_ << fraction) / max(bytes, 1)) {}

    template <Index Bytes>
    HEED_INLINE void step() {
      HEED_UNROLL
      for (Index done = 0; done < Bytes; done += cache_line) {
        prefetch(lines_[static_cast<Index>(at_ >> fraction)], 0);
        at_ += pace_ * min(Bytes, cache_line);
      }
    }

   private:
    static constexpr int fraction = 16;  // bits of `at_` and `pace_`
    const std::byte* const* lines_;
    std::int64_t pace_;  // lines for each byte
    std::int64_t at_ = 0;
  };

 private:
  const std::byte** lines_;
  std::int64_t line_count_ = 0;
  Element type_ = Element::f32;
  const std::byte* rows_[decode_keys];
};

}  // namespace heed::detail
