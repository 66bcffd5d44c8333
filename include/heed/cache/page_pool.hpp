// The memory of a cache, and how tokens get into it. KvCache checks a user's calls, and layers call this directly.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "heed/cache/page_allocator.hpp"
#include "heed/core/move_guard.hpp"
#include "heed/core/tensor.hpp"
#include "heed/engine/engine.hpp"

namespace heed::detail {

/// K or V of a cache, as [page, heads, tokens, features]. int8 has a scale for each token of each head.
template <class Storage>
class Pages {
 public:
  Pages(Index pages, Index heads, Index features)
      : values_(uninitialized<Tensor<Storage, 4>>({pages, heads, page_tokens, features})),
        scales_(uninitialized<Tensor<float, 4>>({quantised ? pages : 0, heads, page_tokens, 1})) {}

  const Extents<4>& extents() const { return values_.extents(); }
  KvArray array() const { return {values_.view(), quantised ? AnyView(scales_.view()) : AnyView()}; }
  Index bytes() const { return values_.size() * size_of<Storage> + scales_.size() * size_of<float>; }

  void copy_page(const Pages& source, Index from, Index to) {
    std::copy_n(source.values_[from].data(), values_[to].size(), values_[to].data());
    if (quantised) std::copy_n(source.scales_[from].data(), scales_[to].size(), scales_[to].data());
  }

  void clear_page(Index page) {
    std::fill_n(values_[page].data(), values_[page].size(), Storage(0));
    if (quantised) std::fill_n(scales_[page].data(), scales_[page].size(), 0.0F);
  }

  /// Stores one head of one sequence of `source` as the last tokens of a table.
  template <class T>
  void write(const Converter<T>& converter, const AnyView& source, const Placement& place, Index head,
             const PageTable& table) {
    const Index features = extents()[3];
    for (Index done = 0, count = 0; done < place.valid; done += count) {
      const Index token = table.length - place.valid + done;
      const Index slot = (table.pages[table.entry(token)] * extents()[1] + head) * page_tokens + token % page_tokens;
      const MatrixRef from = place.block(source, head, done);
      Storage* to = values_.data() + slot * features;
      count = quantised ? 1 : min(place.valid - done, page_tokens - token % page_tokens);
      if constexpr (quantised) scales_.data()[slot] = converter.quantise(from, features, to);
      if constexpr (!quantised) converter.copy(from, rows_of(to, features), count, features);
    }
  }

 private:
  static constexpr bool quantised = std::is_same_v<Storage, std::int8_t>;

  Tensor<Storage, 4> values_;
  Tensor<float, 4> scales_;
};

/// Takes appended tokens back out of a cache, unless `allocator` is set to null first. A hook or the host's executor
/// may throw in between.
template <class Tokens>
struct AppendRollback {
  PageAllocator* allocator;
  Tokens tokens;

  ~AppendRollback() {
    for (Index b = 0; allocator != nullptr && b < std::ssize(allocator->tables()); ++b)
      allocator->truncate(b, allocator->tables()[to_size(b)].length - tokens.place(b).valid);
  }
};

template <class Storage>
struct PagePool {
  PageAllocator allocator;
  Pages<Storage> keys;
  Pages<Storage> values;
  Index fixed_pages;  // of a paged cache; 0 for a pool that is as large as its sequences can need
  MoveGuard guard{};

  Index batch() const {
    guard.check("KvCache");
    return std::ssize(allocator.tables());
  }

  /// For appends of up to `chunk` tokens at a time.
  void make_room(Index chunk) {
    const Index pool = fixed_pages > 0 ? fixed_pages : batch() * allocator.pages_per_sequence(chunk);
    if (pool > (std::numeric_limits<std::int32_t>::max)()) fail("KvCache", {"a pool of ", pool, " pages is too large"});
    if (pool > allocator.pages()) {
      for (Pages<Storage>* pages : {&keys, &values}) {
        Pages<Storage> grown(pool, pages->extents()[1], pages->extents()[3]);
        for (Index page = 0; page < allocator.pages(); ++page) grown.copy_page(*pages, page, page);
        *pages = std::move(grown);
      }
    }
    allocator.reserve(pool, chunk);
  }

  /// `tokens.place(b)` says where the new tokens of sequence b lie in `k` and `v`. They are converted by way of T.
  template <class T, class Tokens>
  void append(const char* function, const AnyView& k, const AnyView& v, const Tokens& tokens, Context& context) {
    // These two can refuse a context, so they come before any change.
    const Converter<T>& converter = converter_for<T>(function, context);
    const ScratchFrame claim = take_scratch(function, context, 0);
    const auto count = [&](Index b) { return tokens.place(b).valid; };
    Index chunk = 0;
    for (Index b = 0; b < batch(); ++b) chunk = max(chunk, count(b));
    make_room(chunk);
    allocator.check_room(function, count);
    allocator.extend(count, [&](Index from, Index to) {
      keys.copy_page(keys, from, to);
      values.copy_page(values, from, to);
    });
    AppendRollback<Tokens> rollback{&allocator, tokens};
    const Index heads = keys.extents()[1];
    const int workers = workers_for(context, 2 * static_cast<double>(k.size() + v.size()));
    parallel_for(function, context, batch() * heads, workers, [&](Index task, Index /*worker*/) {
      const PageTable& table = allocator.tables()[to_size(task / heads)];
      keys.write(converter, k, tokens.place(task / heads), task % heads, table);
      values.write(converter, v, tokens.place(task / heads), task % heads, table);
    });
    rollback.allocator = nullptr;
  }

  Paging paging(bool appending) const {
    guard.check("KvCache");
    const Band& window = allocator.window();
    return {allocator.tables(), window.given ? window.before + max_tile_queries : allocator.capacity(), window,
            appending};
  }
};

}  // namespace heed::detail
