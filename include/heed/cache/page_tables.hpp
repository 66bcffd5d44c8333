// The page tables of a cache's sequences, in one array whose size follows the pages that they hold.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "heed/core/buffer.hpp"
#include "heed/core/function_ref.hpp"
#include "heed/problem/tokens.hpp"

namespace heed::detail {

/// A table that outgrows its stretch of the array moves to the end, with room to double. When the end is reached, all
/// are packed into a second array, and the two change places. A failed allocation changes nothing.
class PageTables {
 public:
  PageTables(Index batch, Index kept_pages)
      : tables_(to_size(batch), PageTable{.kept_pages = kept_pages}), spare_tables_(tables_) {}

  Index batch() const { return std::ssize(tables_); }
  std::span<const PageTable> all() const { return tables_; }
  const Buffer<std::int32_t>& entries() const { return entries_; }
  PageTable& operator[](Index b) { return tables_[to_size(b)]; }
  const PageTable& operator[](Index b) const { return tables_[to_size(b)]; }
  std::span<std::int32_t> pages(const PageTable& table) { return {entries_.data() + table.first, to_size(table.size)}; }
  std::span<const std::int32_t> pages(const PageTable& table) const {
    return {entries_.data() + table.first, to_size(table.size)};
  }

  /// After this, tables that hold up to so many entries in all need no allocation.
  void reserve(Index total) {
    if (4 * total <= entries_.size()) return;
    Buffer<std::int32_t> entries(4 * total);
    spare_entries_ = Buffer<std::int32_t>(4 * total);
    std::copy_n(entries_.data(), used_, entries.data());
    entries_ = std::move(entries);
  }

  /// Has the system map the memory now.
  void prefault() {
    std::fill(entries_.data() + used_, entries_.data() + entries_.size(), 0);
    std::fill_n(spare_entries_.data(), spare_entries_.size(), 0);
  }

  /// Gives each table b from `begin` to `end` room for `need(b)` entries.
  void make_room(Index begin, Index end, FunctionRef<Index(Index)> need) {
    Index wanted = 0;
    for (Index b = begin; b < end; ++b) wanted += need(b) > (*this)[b].room ? 2 * need(b) : 0;
    if (used_ + wanted > entries_.size())
      return repack([](Index b) { return b; }, [&](Index b) { return b >= begin && b < end ? need(b) : 0; });
    for (Index b = begin; wanted > 0 && b < end; ++b) {
      if (need(b) > (*this)[b].room) place((*this)[b], 2 * need(b), entries_);
    }
  }

  /// Table b becomes a copy of table `source(b)`, with room for at least `need(b)` entries.
  void repack(FunctionRef<Index(Index)> source, FunctionRef<Index(Index)> need) {
    const auto size = [&](Index b) { return max((*this)[source(b)].size, need(b)); };
    Index total = 0;
    for (Index b = 0; b < batch(); ++b) total += size(b);
    if (4 * total > entries_.size()) reserve(2 * total);
    used_ = 0;
    for (Index b = 0; b < batch(); ++b)
      place(spare_tables_[to_size(b)] = (*this)[source(b)], 2 * size(b), spare_entries_);
    std::copy(spare_tables_.begin(), spare_tables_.end(), tables_.begin());  // A call in progress points to these.
    std::swap(entries_, spare_entries_);
  }

 private:
  /// Moves a table's entries to the next stretch of `array`.
  void place(PageTable& table, Index room, Buffer<std::int32_t>& array) {
    std::copy_n(entries_.data() + table.first, table.size, array.data() + used_);
    table.first = std::exchange(used_, used_ + room);
    table.room = room;
  }

  std::vector<PageTable> tables_;
  std::vector<PageTable> spare_tables_;
  Buffer<std::int32_t> entries_;
  Buffer<std::int32_t> spare_entries_;
  Index used_ = 0;
};

}  // namespace heed::detail
