// Everything that a KvCache owns, and its operations, each of which checks and allocates before it changes anything.
#pragma once

#include <vector>

#include "heed/cache/page_allocator.hpp"
#include "heed/cache/storable.hpp"
#include "heed/core/all_or_nothing.hpp"
#include "heed/core/move_guard.hpp"

namespace heed::detail {

struct PagePool {
  ChangeLink append;  // first, so that a pending append is finished before the rest is moved or copied
  PageAllocator allocator;
  Index fixed_pages;  // of a paged cache; 0 for a pool that is as large as its sequences can need
  bool positions_in_cache;
  std::vector<Index> parents{};  // of the last tree of drafts
  MoveGuard guard{};

  Index batch() const {
    guard.check("KvCache");
    return allocator.tables.batch();
  }

  Paging paging(bool appending) const {
    guard.check("KvCache");
    const Band& window = allocator.window;
    return {allocator.tables.all(),
            &allocator.tables.entries(),
            &allocator.memory.addresses(),
            allocator.memory.key_array(),
            allocator.memory.value_array(),
            window.given ? window.before + max_tile_queries : allocator.capacity,
            window,
            parents,
            positions_in_cache,
            appending,
            append.is_pending()};
  }

  /// For appends of up to `chunk` tokens to every sequence. The tables get room for each page to be shared 32 times.
  void reserve(Index chunk) {
    const Index each = allocator.pages_per_sequence(chunk);
    const Index pool = fixed_pages > 0 ? fixed_pages : checked_size("KvCache", Extents<2>(batch(), each));
    const Index old = allocator.memory.pages();
    allocator.grow(pool);
    const OnFailure shrink([&] { allocator.shrink(old); });
    allocator.tables.reserve(max(min(batch() * min(each, pool), 32 * pool + batch()), allocator.memory.pages()));
  }

  /// As KvCache::reserve.
  void reserve_and_map(Index tokens) {
    checked_size("KvCache::reserve", Extents<2>(tokens, max(batch(), 1)));
    const Index drafts = min(tokens, reserved_drafts);
    parents.reserve(to_size(drafts));
    reserve(tokens + drafts - 1);  // A tree drops nothing, so the chunk before it may linger.
    allocator.tables.prefault();
    for (const Index page : allocator.free_pages()) allocator.memory.clear(page);
  }

  /// Which sequences of a rolling cache let go, before an append, of what a long chunk left beyond their capacity. They
  /// do so if there are too few pages to wait until it has succeeded.
  enum class EarlyDrop : std::uint8_t { none, appending, all };

  Index oldest_before_append(EarlyDrop early, Index b, Index count) const {
    const PageTable& table = allocator.tables[b];
    const bool drops = early == EarlyDrop::all || (early == EarlyDrop::appending && count > 0);
    if (!drops || !allocator.window.given || table.unsettled > 0) return table.oldest;
    return max(table.oldest, table.length - allocator.capacity);
  }

  /// Grows the pool and the tables for an append.
  EarlyDrop make_room(const char* function, PageAllocator::Counts count, bool is_tree) {
    for (Index b = 0; b < batch(); ++b) {
      const PageTable& table = allocator.tables[b];
      if (count(b) > 0 || is_tree) check_settled(function, b);
      if (table.length + count(b) > largest_position)
        fail(function, {"sequence ", b, " has had ", table.length, " tokens, and positions end at ", largest_position});
      if (!allocator.window.given && table.length + count(b) > allocator.capacity) {
        fail(function, {"sequence ", b, " holds ", table.length, " tokens and cannot take ", count(b),
                        " more: the capacity is ", allocator.capacity});
      }
    }
    if (fixed_pages == 0 && allocator.window.given) allocator.grow(rolling_pool(count));
    EarlyDrop early = EarlyDrop::none;
    const auto oldest = [&](Index b) { return oldest_before_append(early, b, count(b)); };
    Index missing = allocator.missing_pages(count, oldest);
    for (const EarlyDrop next : {EarlyDrop::appending, EarlyDrop::all}) {
      if (missing <= 0 || (next == EarlyDrop::all && fixed_pages == 0)) break;
      early = next;
      missing = allocator.missing_pages(count, oldest);
    }
    if (missing > 0 && fixed_pages > 0) {
      fail(function, {"the pool is exhausted: this needs ", missing, " more pages of ", page_tokens,
                      " tokens than are free, out of ", fixed_pages});
    }
    if (missing > 0) allocator.grow(allocator.memory.pages() + missing);
    allocator.tables.reserve(allocator.memory.pages());
    allocator.tables.make_room(0, batch(), [&](Index b) {
      const PageTable& table = allocator.tables[b];
      return table.size - PageAllocator::pages_before(table, oldest(b)) + PageAllocator::new_pages(table, count(b));
    });
    return early;
  }

  void check_settled(const char* function, Index b) const {
    if (allocator.tables[b].unsettled > 0)
      fail(function, {"sequence ", b, " ends in a tree of drafts; call keep_path, or truncate it, first"});
  }

  /// Refuses to keep the first `length` tokens, and then those at `length + path(i)` for i below `count`.
  void check_cut(const char* function, Index b, Index length, Index count = 0,
                 FunctionRef<Index(Index)> path = {}) const {
    const PageTable& table = allocator.tables[b];
    const Band& window = allocator.window;
    if (length < 0 || length > table.length)
      fail(function, {"sequence ", b, " holds ", table.length, " tokens, so it cannot be cut to ", length});
    // A rolling sequence can go back only to where the next token's whole window is still there.
    if ((length > window.prefix || count > 0) && table.oldest > window.prefix &&
        length - window.before < table.oldest) {
      fail(function, {"sequence ", b, " has dropped the tokens before ", table.oldest, ", so it can go back to ",
                      table.oldest + window.before, " but not to ", length, "; a larger capacity keeps more"});
    }
    const Index root = table.length - table.unsettled;  // where a tree's first token is
    for (Index i = min(root - length, 0), previous = length + i - 1; i < count; ++i) {
      const Index token = length + (i < 0 ? i : path(i));
      if (token <= previous) fail(function, {"the path must rise, but has ", path(i), " after ", path(i - 1)});
      const Index parent = token < root ? token - 1 : root + parents[to_size(token - root)];
      if (table.unsettled > 0 && parent != previous) {
        fail(function, {"that is no path through the tree of drafts: token ", token, " of sequence ", b,
                        " follows token ", parent, ", and not ", previous});
      }
      previous = token;
    }
  }

  /// After `check_cut`.
  void keep_path(const char* function, Index b, Index length, Index count, FunctionRef<Index(Index)> path) {
    PageTable& table = allocator.tables[b];
    Index first = 0;  // the first that must move
    while (first < count && path(first) == first) ++first;
    const auto for_each_shared_page = [&](const auto& visit) {
      for (Index token = length + first; token < length + count; token = round_up(token + 1, page_tokens)) {
        if (std::int32_t& page = allocator.page_of(table, token); allocator.is_shared(page)) visit(page);
      }
    };
    Index missing = -std::ssize(allocator.free_pages());
    for_each_shared_page([&](std::int32_t /*page*/) { ++missing; });
    if (missing > 0 && fixed_pages > 0)
      fail(function, {"the pool is exhausted: the path lies in shared pages, and ", missing, " cannot be copied"});
    if (missing > 0) allocator.grow(allocator.memory.pages() + missing);
    for_each_shared_page([&](std::int32_t& page) { allocator.unshare(page, page_tokens); });
    for (Index i = first; i < count; ++i) {
      const Index from = length + path(i);
      allocator.memory.copy_tokens(allocator.page_of(table, from), from % page_tokens,
                                   allocator.page_of(table, length + i), (length + i) % page_tokens, 1);
    }
    allocator.settle(table, length + count);
  }

 private:
  /// Enough for any number of appends with these counts. A sequence that gets none may still hold a long chunk.
  Index rolling_pool(PageAllocator::Counts count) const {
    Index pool = 0;
    Index lingering = 0;
    for (Index b = 0; b < batch(); ++b) {
      const Index each = allocator.pages_per_sequence(count(b));
      pool += each;
      if (count(b) == 0) lingering += max(allocator.tables[b].size - each, 0);
    }
    return pool + min(lingering, allocator.memory.pages() - std::ssize(allocator.free_pages()));
  }
};

/// An append that is undone at the end of its scope, unless `commit` is called. A hook, an allocation or the host's
/// executor may throw in between.
class PendingAppend : public UndoableChange {
 public:
  explicit PendingAppend(PagePool& pool)
      : UndoableChange(free_link(pool)), pool_(pool), pages_(pool.allocator.memory.pages()) {}
  PendingAppend(PendingAppend&&) = delete;
  ~PendingAppend() override {
    if (!is_pending()) return;
    for (Index b = 0; extended_ && b < pool_.allocator.tables.batch(); ++b) {
      if (is_new(b)) pool_.allocator.retract(pool_.allocator.tables[b]);
    }
    pool_.allocator.shrink(pages_);
  }

  /// `place(b)` says where the new tokens of sequence b lie in `k` and `v`. They are converted by way of T.
  template <class T>
  void write(const char* function, const AnyView& k, const AnyView& v, FunctionRef<Placement(Index)> place,
             std::span<const TreeNode> tree, Context& context) {
    // These two can refuse a context, so they come before any change.
    const Converter<T>& converter = converter_for<T>(function, context);
    const ScratchFrame claim = take_scratch(function, context, 0);
    PageAllocator& allocator = pool_.allocator;
    const Index batch = pool_.batch();
    // Tokens are checked as they are written, since a failed append is undone. But a rolling cache may first drop old
    // tokens to make room, and so checks ahead of that too.
    if (allocator.window.given) {
      check_storable<T>(function, "k", k, batch, place, allocator.memory.type(), context);
      check_storable<T>(function, "v", v, batch, place, allocator.memory.type(), context);
    }
    extend(
        function, [&](Index b) { return place(b).valid; }, tree);
    const Paging paging = pool_.paging(false);
    const Index heads = k.extents[1];
    const int workers = workers_for(context, 2 * static_cast<double>(k.size() + v.size()));
    const double limits[] = {storable_limit(allocator.memory.type(), k.type),
                             storable_limit(allocator.memory.type(), v.type)};
    std::atomic<bool> fits[] = {true, true};
    // Finding a sequence's page costs as much as copying a few tokens, so short heads share a task.
    Index longest = 0;
    for (Index b = 0; b < batch; ++b) longest = max(longest, place(b).valid);
    const Index heads_per_task = max(least_task_elements / max(longest * k.extents[3], 1), 1);
    const Index groups = ceil_div(heads, heads_per_task);
    parallel_for(function, context, batch * 2 * groups, workers, [&](Index task, Index /*worker*/) {
      const Index b = task / groups / 2;
      const Index which = task / groups % 2;
      const Index first = task % groups * heads_per_task;
      if (!write_tokens(converter, which == 0 ? k : v, place(b), first, min(heads_per_task, heads - first),
                        which == 0 ? paging.keys : paging.values, paging.place(b), limits[which]))
        fits[which] = false;
    });
    if (!fits[0]) refuse_unstorable(function, "k", limits[0]);
    if (!fits[1]) refuse_unstorable(function, "v", limits[1]);
  }

  /// After `write`, notes the sequences whose tokens a layer's call rotated to positions of its own.
  void note_positions(const Problem& call) {
    for (Index b = 0; b < pool_.batch(); ++b) {
      PageTable& table = pool_.allocator.tables[b];
      if (is_new(b) && table.own_positions < 0 && call.moves_last_query(b))
        table.own_positions = table.length - table.unsettled;
    }
  }

 private:
  static constexpr Index least_task_elements = 4096;

  static ChangeLink& free_link(PagePool& pool) {
    if (pool.append.is_pending())
      fail("KvCache", {"this call has already appended to the cache; give each layer its own"});
    return pool.append;
  }

  /// The tokens of a tree stay unsettled, until the user chooses among them.
  void finish() noexcept override {
    for (Index b = 0; extended_ && b < pool_.allocator.tables.batch(); ++b) {
      PageTable& table = pool_.allocator.tables[b];
      if (is_new(b) && !is_tree_) pool_.allocator.settle(table, table.length);
    }
  }

  bool is_new(Index b) const { return pool_.allocator.tables[b].in_last_append; }

  void extend(const char* function, PageAllocator::Counts count, std::span<const TreeNode> tree) {
    PageAllocator& allocator = pool_.allocator;
    is_tree_ = !tree.empty();
    const PagePool::EarlyDrop early = pool_.make_room(function, count, is_tree_);
    if (is_tree_) pool_.parents.resize(tree.size());
    for (std::size_t i = 0; i < tree.size(); ++i) pool_.parents[i] = tree[i].parent;
    for (Index b = 0; b < pool_.batch(); ++b)
      allocator.drop(allocator.tables[b], pool_.oldest_before_append(early, b, count(b)));
    for (Index b = 0; b < pool_.batch(); ++b) {
      allocator.tables[b].in_last_append = count(b) > 0;
      allocator.extend(allocator.tables[b], count(b));
    }
    extended_ = true;
  }

  PagePool& pool_;
  Index pages_;
  bool is_tree_ = false;
  bool extended_ = false;
};

}  // namespace heed::detail
