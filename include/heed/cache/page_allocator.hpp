// Which page holds which tokens. A plain, a rolling and a paged cache all use this allocator: a page table for each
// sequence, over a pool of reference-counted pages. They differ only in the size of the pool, and in whether old pages
// go back to it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "heed/problem/tokens.hpp"

namespace heed::detail {

class PageAllocator {
 public:
  /// `capacity` is the most tokens of a sequence, or with a window the fewest recent ones that it keeps.
  PageAllocator(Index batch, Index capacity, const Band& window)
      : capacity_(capacity), window_(window), tables_(to_size(batch)) {
    for (PageTable& table : tables_) table.kept_pages = ceil_div(window.prefix, page_tokens);
    spare_tables_ = tables_;
  }

  std::span<const PageTable> tables() const { return tables_; }
  const Band& window() const { return window_; }
  Index capacity() const { return capacity_; }
  Index pages() const { return std::ssize(references_); }
  std::span<const std::int32_t> free_pages() const { return free_; }

  /// The most pages that a sequence holds, if it is given up to `chunk` tokens at a time.
  Index pages_per_sequence(Index chunk) const {
    if (!window_.given) return ceil_div(capacity_, page_tokens);
    return ceil_div(window_.prefix, page_tokens) + ceil_div(max(capacity_, window_.before + chunk), page_tokens) + 1;
  }

  /// Makes all the room that the allocator itself can need, with a pool of at least `pool` pages.
  void reserve(Index pool, Index chunk) {
    pool = max(pool, pages());
    for (auto* tables : {&tables_, &spare_tables_}) {
      for (PageTable& table : *tables) table.pages.reserve(to_size(min(pool, pages_per_sequence(chunk))));
    }
    free_.reserve(to_size(pool));
    trial_.reserve(to_size(pool));
    references_.reserve(to_size(pool));
    for (Index page = pool; page-- > pages();) free_.push_back(static_cast<std::int32_t>(page));
    references_.resize(to_size(pool));
  }

  /// Refuses what `extend` could not do. `count(b)` is the number of new tokens of sequence b.
  template <class Count>
  void check_room(const char* function, const Count& count) {
    Index most = 0;
    for (Index b = 0; b < std::ssize(tables_); ++b) {
      const PageTable& table = tables_[to_size(b)];
      if (!window_.given && table.length + count(b) > capacity_) {
        fail(function, {"sequence ", b, " holds ", table.length, " tokens and cannot take ", count(b),
                        " more: the capacity is ", capacity_});
      }
      most += new_pages(table, count(b)) + 1;
    }
    if (most <= std::ssize(free_)) return;

    trial_ = references_;  // The bound above is too coarse, so count on a copy of the references.
    Index needed = 0;
    Index available = std::ssize(free_);
    for (Index b = 0; b < std::ssize(tables_); ++b) {
      const PageTable& table = tables_[to_size(b)];
      for (Index i = 0; i < stale_pages(table, count(b)); ++i)
        available += --trial_[to_size(table.pages[to_size(table.kept_pages + i)])] == 0 ? 1 : 0;
    }
    for (Index b = 0; b < std::ssize(tables_); ++b) {
      const PageTable& table = tables_[to_size(b)];
      needed += new_pages(table, count(b));
      if (count(b) > 0 && table.length % page_tokens != 0 && trial_[to_size(table.pages.back())]-- > 1) ++needed;
    }
    if (needed > available) {
      fail(function, {"the pool is exhausted: this needs ", needed, " more pages of ", page_tokens, " tokens, but ",
                      available, " of ", pages(), " are free"});
    }
  }

  /// Lengthens each sequence, with pages that it alone holds for the new tokens. `copy(from, to)` copies a page.
  template <class Count, class Copy>
  void extend(const Count& count, const Copy& copy) {
    for (Index b = 0; b < std::ssize(tables_); ++b) {
      PageTable& table = tables_[to_size(b)];
      const Index stale = stale_pages(table, count(b));
      table.oldest = oldest_after(table, count(b));
      if (stale > 0) release(table, table.kept_pages, table.kept_pages + stale);
      table.dropped_pages += stale;
    }
    for (Index b = 0; b < std::ssize(tables_); ++b) {
      PageTable& table = tables_[to_size(b)];
      if (count(b) > 0 && table.length % page_tokens != 0 && references_[to_size(table.pages.back())] > 1) {
        const std::int32_t shared = std::exchange(table.pages.back(), take());
        --references_[to_size(shared)];
        copy(shared, table.pages.back());
      }
      for (Index n = new_pages(table, count(b)); n > 0; --n) table.pages.push_back(take());
      table.length += count(b);
    }
  }

  /// A rolling sequence can go back only to where the next token's whole window is still there.
  void check_truncation(const char* function, Index b, Index length) const {
    const PageTable& table = tables_[to_size(b)];
    if (length < 0 || length > table.length) {
      fail(function, {"sequence ", b, " holds ", table.length, " tokens, so it cannot be cut to ", length});
    }
    if (length > window_.prefix && table.oldest > window_.prefix && length - window_.before < table.oldest) {
      fail(function, {"sequence ", b, " has dropped the tokens before ", table.oldest, ", so it can go back to ",
                      table.oldest + window_.before, " but not to ", length, "; a larger capacity keeps more"});
    }
  }

  void truncate(Index b, Index length) {
    PageTable& table = tables_[to_size(b)];
    if (length <= window_.prefix) table.oldest = table.dropped_pages = 0;
    release(table, ceil_div(length, page_tokens) - table.dropped_pages, std::ssize(table.pages));
    table.length = length;
  }

  /// Sequence b becomes what sequence `source(b)` was. No token is copied until a shared page is written to.
  template <class Source>
  void reorder(const Source& source) {
    for (Index b = 0; b < std::ssize(tables_); ++b) {
      spare_tables_[to_size(b)] = tables_[to_size(source(b))];
      for (const std::int32_t page : spare_tables_[to_size(b)].pages) ++references_[to_size(page)];
    }
    for (PageTable& table : tables_) release(table, 0, std::ssize(table.pages));
    tables_.swap(spare_tables_);
  }

 private:
  static Index new_pages(const PageTable& table, Index count) {
    return ceil_div(table.length + count, page_tokens) - ceil_div(table.length, page_tokens);
  }

  /// A rolling sequence keeps its last `capacity` tokens, and all that the first of the new ones will see.
  Index oldest_after(const PageTable& table, Index count) const {
    if (!window_.given || count == 0) return table.oldest;
    return max(table.oldest, min(table.length + count - capacity_, table.length - window_.before));
  }

  Index stale_pages(const PageTable& table, Index count) const {
    return max(0, oldest_after(table, count) / page_tokens - table.kept_pages - table.dropped_pages);
  }

  std::int32_t take() {
    const std::int32_t page = free_.back();
    free_.pop_back();
    references_[to_size(page)] = 1;
    return page;
  }

  /// Last page first, so that they are handed out again in order.
  void release(PageTable& table, Index begin, Index end) {
    for (Index i = end; i-- > begin;) {
      if (--references_[to_size(table.pages[to_size(i)])] == 0) free_.push_back(table.pages[to_size(i)]);
    }
    table.pages.erase(table.pages.begin() + begin, table.pages.begin() + end);
  }

  Index capacity_;
  Band window_;
  std::vector<PageTable> tables_;
  std::vector<PageTable> spare_tables_;
  std::vector<std::int32_t> references_;  // for each page
  std::vector<std::int32_t> trial_;
  std::vector<std::int32_t> free_;
};

}  // namespace heed::detail
