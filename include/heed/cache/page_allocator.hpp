// Which page holds which tokens. A plain, a rolling and a paged cache all use this allocator: a page table for each
// sequence, over a pool of reference-counted pages. They differ only in the size of the pool, and in whether old pages
// go back to it. PagePool checks each operation first, and makes room for it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

#include "heed/cache/page_memory.hpp"
#include "heed/cache/page_tables.hpp"
#include "heed/core/all_or_nothing.hpp"

namespace heed::detail {

class PageAllocator {
 public:
  /// The number of new tokens of each sequence.
  using Counts = FunctionRef<Index(Index)>;

  /// `capacity` is the most tokens of a sequence, or with a window the fewest recent ones that it keeps.
  PageAllocator(Index batch, Index most_tokens, const Band& band, PageMemory pages)
      : capacity(most_tokens),
        window(band),
        tables(batch, ceil_div(band.prefix, page_tokens)),
        memory(std::move(pages)) {}

  std::span<const std::int32_t> free_pages() const { return {free_.data(), to_size(free_count_)}; }

  /// The most pages that a sequence holds, while it is given `chunk` tokens.
  Index pages_per_sequence(Index chunk) const {
    if (!window.given) return ceil_div(capacity, page_tokens);
    return ceil_div(window.prefix, page_tokens) + ceil_div(capacity + max(chunk, 1) - 1, page_tokens) + 1;
  }

  /// To at least so many pages. A failure changes nothing.
  void grow(Index pool) {
    const Index old = memory.pages();
    if (pool <= old) return;
    if (pool > (std::numeric_limits<std::int32_t>::max)()) fail("KvCache", {"a pool of ", pool, " pages is too large"});
    memory.grow(pool - old);
    const OnFailure shrink([&] { memory.shrink(old); });
    free_.resize(to_size(pool));
    references_.resize(to_size(pool));
    for (Index page = pool; page-- > old;) free_[to_size(free_count_++)] = static_cast<std::int32_t>(page);
  }

  /// Undoes `grow`, if no sequence holds the new pages.
  void shrink(Index pool) noexcept {
    if (pool == memory.pages()) return;
    const auto is_new = [pool](std::int32_t page) { return page >= pool; };
    free_count_ = std::remove_if(free_.begin(), free_.begin() + free_count_, is_new) - free_.begin();
    memory.shrink(pool);
  }

  static Index new_pages(const PageTable& table, Index count) {
    return ceil_div(table.length + count, page_tokens) - ceil_div(table.length, page_tokens);
  }

  /// A rolling sequence keeps its last `capacity` tokens, and all that the first of `count` new ones will see. These
  /// follow its first `length`.
  Index oldest_after(const PageTable& table, Index length, Index count) const {
    if (!window.given || count == 0) return table.oldest;
    return max(table.oldest, min(length + count - capacity, length - window.before));
  }

  static Index pages_before(const PageTable& table, Index oldest) {
    return max(0, oldest / page_tokens - table.kept_pages - table.dropped_pages);
  }

  /// How many more pages than are free `extend` would take, once each sequence b has dropped what is before
  /// `oldest(b)`.
  Index missing_pages(Counts count, FunctionRef<Index(Index)> oldest) {
    const auto for_each_let_go = [&](const auto& visit) {
      for (Index b = 0; b < tables.batch(); ++b) {
        const PageTable& table = tables[b];
        for (Index i = pages_before(table, oldest(b)); i-- > 0;)
          visit(references(tables.pages(table)[to_size(table.kept_pages + i)]), false);
      }
      for (Index b = 0; b < tables.batch(); ++b) {
        if (count(b) > 0 && tables[b].length % page_tokens != 0) visit(references(last_page(tables[b])), true);
      }
    };
    Index missing = -free_count_;
    for (Index b = 0; b < tables.batch(); ++b) missing += new_pages(tables[b], count(b));
    for_each_let_go(
        [&](std::int32_t& holders, bool written) { missing += (written ? 1 : 0) - (--holders == 0 ? 1 : 0); });
    for_each_let_go([](std::int32_t& holders, bool /*written*/) { ++holders; });
    return missing;
  }

  /// Lets go of the tokens before `oldest`, but for the window's first.
  void drop(PageTable& table, Index oldest) noexcept {
    table.oldest = oldest;
    const Index stale = pages_before(table, table.oldest);
    if (stale > 0) release(table, table.kept_pages, table.kept_pages + stale);
    table.dropped_pages += stale;
  }

  /// Lengthens a sequence, with pages that it alone holds for the new tokens. `settle` or `retract` must follow.
  void extend(PageTable& table, Index count) noexcept {
    table.replaced = -1;
    if (count == 0) return;
    if (table.length % page_tokens != 0 && is_shared(last_page(table))) {
      table.replaced = last_page(table);
      unshare(last_page(table), table.length % page_tokens);
    }
    for (Index n = new_pages(table, count); n > 0; --n) add_page(table, take());
    table.length += count;
    table.unsettled = count;
  }

  /// Keeps the first `length` tokens, with any of the last `extend` among them for good.
  void settle(PageTable& table, Index length) noexcept {
    const Index before = table.length - std::exchange(table.unsettled, 0);
    if (length <= window.prefix) table.oldest = table.dropped_pages = 0;
    release(table, ceil_div(length, page_tokens) - table.dropped_pages, table.size);
    table.length = length;
    if (length <= table.own_positions) table.own_positions = -1;
    if (length > before) drop(table, oldest_after(table, before, length - before));
  }

  /// Undoes `extend`. The last to hold a shared page may have written over this sequence's tokens in it.
  void retract(PageTable& table) noexcept {
    settle(table, table.length - table.unsettled);
    if (table.replaced < 0) return;
    memory.copy_tokens(last_page(table), 0, table.replaced, 0, table.length % page_tokens);
    release(table, table.size - 1, table.size);
    add_page(table, std::exchange(table.replaced, -1));
  }

  bool is_shared(std::int32_t page) const { return references_[to_size(page)] > 1; }

  /// Makes an entry point to a page of its own, with a copy of the first so many tokens.
  void unshare(std::int32_t& entry, Index tokens) noexcept {
    const std::int32_t shared = std::exchange(entry, take());
    --references(shared);
    ++references(entry);
    memory.copy_tokens(shared, 0, entry, 0, tokens);
  }

  std::int32_t& page_of(const PageTable& table, Index token) { return tables.pages(table)[table.entry(token)]; }

  /// No token is copied until a shared page is written to. A failure changes nothing.
  void fork(Index from, Index to) {
    if (from == to) return;
    tables.make_room(to, to + 1, [&](Index /*b*/) { return tables[from].size; });
    PageTable& table = tables[to];
    release(table, 0, table.size);
    for (const std::int32_t page : tables.pages(tables[from])) add_page(table, page);
    table.dropped_pages = tables[from].dropped_pages;
    table.length = tables[from].length;
    table.oldest = tables[from].oldest;
    table.own_positions = tables[from].own_positions;
  }

  /// Sequence b becomes what sequence `source(b)` was, as in `fork`.
  void reorder(FunctionRef<Index(Index)> source) {
    Index total = 0;
    for (Index b = 0; b < tables.batch(); ++b) total += tables[source(b)].size;
    tables.reserve(total);
    for (Index b = 0; b < tables.batch(); ++b) {
      for (const std::int32_t page : tables.pages(tables[source(b)])) ++references(page);
    }
    for (const PageTable& table : tables.all()) let_go(tables.pages(table));
    tables.repack(source, [](Index /*b*/) { return Index{0}; });
  }

  /// A free page, which nothing holds yet.
  std::int32_t take() noexcept {
    const std::int32_t page = free_[to_size(--free_count_)];
    memory.start(page);
    return page;
  }

  /// The table must have room.
  void add_page(PageTable& table, std::int32_t page) noexcept {
    ++table.size;
    last_page(table) = page;
    ++references(page);
  }

  Index capacity;
  Band window;
  PageTables tables;
  PageMemory memory;

 private:
  std::int32_t& references(std::int32_t page) { return references_[to_size(page)]; }
  std::int32_t& last_page(const PageTable& table) { return tables.pages(table).back(); }

  /// Last page first, so that they are handed out again in order.
  void let_go(std::span<const std::int32_t> pages) noexcept {
    for (std::size_t i = pages.size(); i-- > 0;) {
      if (--references(pages[i]) == 0) free_[to_size(free_count_++)] = pages[i];
    }
  }

  void release(PageTable& table, Index begin, Index end) noexcept {
    const std::span<std::int32_t> pages = tables.pages(table);
    let_go(pages.subspan(to_size(begin), to_size(end - begin)));
    if (begin < end) std::copy(pages.begin() + end, pages.end(), pages.begin() + begin);
    table.size -= end - begin;
  }

  std::vector<std::int32_t> references_;  // for each page
  std::vector<std::int32_t> free_;        // a stack
  Index free_count_ = 0;
};

}  // namespace heed::detail
