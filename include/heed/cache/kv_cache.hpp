#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>

#include "heed/core/move_guard.hpp"
#include "heed/layers/access.hpp"
#include "heed/cache/page_allocator.hpp"
#include "heed/problem/arguments.hpp"

namespace heed {

struct CacheOptions {
  Index batch = 1;
  Index heads = 0;  // K/V heads
  Index features = 0;

  /// The most tokens in a sequence. A rolling cache takes any number, and keeps at least this many of the last, by
  /// default its window; the surplus is how far it can be rolled back. A paged cache's default is its whole pool.
  Index capacity = 0;
  std::optional<Index> value_features{};  // by default, `features`

  /// Makes it a rolling cache: what no later query can see through this window is dropped.
  Window window{};

  /// Makes it a paged cache: the sequences draw on one pool of this many tokens, in pages of 64.
  std::optional<Index> pool_tokens{};
};

namespace detail {

/// K or V of a cache, as [page, heads, tokens, features]. int8 has a scale for each token of each head.
template <class Storage>
class Pages {
 public:
  Pages(Index pages, Index heads, Index features)
      : values_({pages, heads, page_tokens, features}, Uninitialized{}),
        scales_({quantised ? pages : 0, heads, page_tokens, 1}, Uninitialized{}) {}

  const Extents<4>& extents() const { return values_.extents(); }
  Tokens tokens() const { return {values_.view(), quantised ? AnyView(scales_.view()) : AnyView()}; }
  Index bytes() const { return values_.size() * size_of<Storage> + scales_.size() * size_of<float>; }

  void copy_page(const Pages& source, Index from, Index to) {
    std::copy_n(source.values_[from].data(), values_[to].size(), values_[to].data());
    if (quantised) std::copy_n(source.scales_[from].data(), scales_[to].size(), scales_[to].data());
  }

  void clear_page(Index page) {
    std::fill_n(values_[page].data(), values_[page].size(), Storage(0));
    if (quantised) std::fill_n(scales_[page].data(), scales_[page].size(), 0.0F);
  }

  /// Stores one sequence of `source`, whose elements are S, as the last tokens of a table.
  template <class S>
  void write(const AnyView& source, const Placement& place, const PageTable& table) {
    const Index heads = extents()[1];
    const Index features = extents()[3];
    for (Index head = 0; head < heads; ++head) {
      for (Index i = 0; i < place.valid; ++i) {
        const Index token = table.length - place.valid + i;
        const Index slot = (table.pages[table.entry(token)] * heads + head) * page_tokens + token % page_tokens;
        const Block from = place.block(source, head, i);
        Storage* to = values_.data() + slot * features;
        if constexpr (quantised) {
          scales_.data()[slot] = quantise(from.as<const S>(), from.column_stride, features, to);
        } else {
          for (Index f = 0; f < features; ++f)
            to[f] = static_cast<Storage>(static_cast<Compute<S>>(from.as<const S>()[f * from.column_stride]));
        }
      }
    }
  }

 private:
  static constexpr bool quantised = std::is_same_v<Storage, std::int8_t>;

  /// Maps the largest magnitude to 127, and returns the scale. A token that is not finite becomes NaN throughout.
  template <class S>
  static float quantise(const S* from, Index stride, Index features, std::int8_t* to) {
    double top = 0;
    bool finite = true;
    for (Index f = 0; f < features; ++f) {
      const double size = std::abs(static_cast<double>(from[f * stride]));
      finite = finite && size < infinity<double>;
      top = size > top ? size : top;
    }
    const double steps = finite && top > 1e-300 ? 127 / top : 0;
    for (Index f = 0; f < features; ++f) {
      const double value = finite ? static_cast<double>(from[f * stride]) * steps : 0;
      to[f] = static_cast<std::int8_t>(value + std::copysign(0.5, value));
    }
    return finite ? saturate<float>(top / 127) : std::numeric_limits<float>::quiet_NaN();
  }

  Tensor<Storage, 4> values_;
  Tensor<float, 4> scales_;
};

}  // namespace detail

/// The keys and values of the tokens so far, for a batch of sequences that each have their own length.
///
/// `Storage` is float, double, Eigen::half, Eigen::bfloat16 or std::int8_t, and attention reads it in place. Whatever
/// is refused leaves the cache as it was.
template <class Storage>
class KvCache {
  static_assert(detail::is_real<Storage> || std::is_same_v<Storage, std::int8_t>,
                "heed::KvCache: the storage must be float, double, Eigen::half, Eigen::bfloat16 or std::int8_t");

 public:
  explicit KvCache(const CacheOptions& options)
      : allocator_(options.batch, checked_capacity(options), detail::PrivateAccess::of(options.window)),
        keys_(0, options.heads, options.features),
        values_(0, options.heads, options.value_features.value_or(options.features)),
        fixed_pool_(options.pool_tokens ? detail::ceil_div(*options.pool_tokens, detail::page_tokens) : 0) {
    make_room(1);
  }

  Index batch() const {
    guard_.check("KvCache");
    return std::ssize(allocator_.tables());
  }
  Index heads() const { return keys_.extents()[1]; }
  Index features() const { return keys_.extents()[3]; }
  Index value_features() const { return values_.extents()[3]; }
  Index capacity() const { return allocator_.capacity(); }

  /// All the tokens that a sequence has been given, dropped ones too: the position of its next.
  Index length(Index sequence = 0) const {
    return allocator_.tables()[detail::to_size(checked("KvCache::length", sequence))].length;
  }

  /// The room in pages that no sequence holds.
  Index free_tokens() const { return std::ssize(allocator_.free_pages()) * detail::page_tokens; }

  /// The size of the pool.
  Index bytes() const { return keys_.bytes() + values_.bytes(); }

  /// Adds [batch, heads, tokens, features], or a matrix for one sequence of one head. With `counts`, each sequence
  /// takes only its first so many tokens, or its stretch of a packed batch.
  template <Dense K, Dense V>
  void append(const K& k, const V& v, const Lengths& counts = {}) {
    detail::check_ranks<K, V>();
    static_assert(detail::is_real<detail::ScalarOf<K>> && detail::is_real<detail::ScalarOf<V>>,
                  "heed::KvCache: k and v must be of a floating type");
    const char* function = "KvCache::append";
    const detail::Input new_keys(k);
    const detail::Input new_values(v);
    const Index tokens = new_keys->extents[2];
    const Index rows = detail::PrivateAccess::of(counts).packed ? 1 : batch();
    const Extents<4> key_extents(rows, heads(), tokens, features());
    const Extents<4> value_extents(rows, heads(), tokens, value_features());
    if (new_keys->extents != key_extents)
      detail::fail(function, {"k must be ", key_extents, ", but is ", new_keys->shape()});
    if (new_values->extents != value_extents)
      detail::fail(function, {"v must be ", value_extents, ", but is ", new_values->shape()});
    const detail::Layout layout(function, "counts", counts, rows, tokens);
    if (layout.sequences() != batch())
      detail::fail(function, {"counts has ", layout.sequences(), " sequences, but the cache has ", batch()});
    store<detail::ScalarOf<K>, detail::ScalarOf<V>>(function, *new_keys, *new_values, layout);
  }

  /// Keeps only the first `length` tokens of each sequence. A shorter sequence is left alone, but one must be that
  /// long.
  void truncate(Index length) {
    Index longest = 0;
    for (Index b = 0; b < batch(); ++b) longest = detail::max(longest, this->length(b));
    if (length > longest)
      detail::fail("KvCache::truncate",
                   {"the longest sequence holds ", longest, " tokens, so none can be cut to ", length});
    for (Index b = 0; b < batch(); ++b)
      allocator_.check_truncation("KvCache::truncate", b, detail::min(length, this->length(b)));
    for (Index b = 0; b < batch(); ++b) allocator_.truncate(b, detail::min(length, this->length(b)));
  }

  /// Keeps only the first `length` tokens of one sequence.
  void truncate_sequence(Index sequence, Index length) {
    allocator_.check_truncation("KvCache::truncate_sequence", checked("KvCache::truncate_sequence", sequence), length);
    allocator_.truncate(sequence, length);
  }

  void clear() { truncate(0); }
  void clear_sequence(Index sequence) { allocator_.truncate(checked("KvCache::clear_sequence", sequence), 0); }

  /// Sequence b becomes what sequence `sources[b]` was, as after a step of beam search. Pages are shared, not copied.
  void reorder(const detail::Numbers& sources) {
    const detail::AnyView list = sources.list("KvCache::reorder", "sources", batch(), "sequences");
    if (!list.given())
      detail::fail("KvCache::reorder", {"sources has 0 entries, but there are ", batch(), " sequences"});
    const auto source = [&](Index b) {
      return detail::whole_number("KvCache::reorder", "sources", list, b, 0, batch() - 1);
    };
    for (Index b = 0; b < batch(); ++b) source(b);
    allocator_.reorder(source);
  }

  /// Replaces sequence `to` with a sequence that shares all the tokens of `from`.
  void fork(Index from, Index to) {
    checked("KvCache::fork", from);
    checked("KvCache::fork", to);
    allocator_.reorder([&](Index b) { return b == to ? from : b; });
  }

  /// Makes room for appends of up to `tokens` at a time, and has the system map all the memory now. Without it, a
  /// rolling cache grows once, on meeting a chunk that is longer than its capacity allows for.
  void reserve(Index tokens) {
    detail::checked_size("KvCache::reserve", Extents<2>(tokens, detail::max(batch(), 1)));
    make_room(tokens);
    for (const Index page : allocator_.free_pages()) {
      keys_.clear_page(page);
      values_.clear_page(page);
    }
  }

 private:
  friend detail::LayerAccess;

  static Index checked_capacity(const CacheOptions& options) {
    const detail::Band& window = detail::PrivateAccess::of(options.window);
    const Index capacity = options.capacity != 0 ? options.capacity
                           : window.given        ? window.before + 1
                                                 : options.pool_tokens.value_or(0);
    const Index value_features = options.value_features.value_or(options.features);
    const auto at_least = [](Index least, const char* name, Index value) {
      if (value < least) detail::fail("KvCache", {name, " must be at least ", least, ", but is ", value});
    };
    at_least(0, "batch", options.batch);
    at_least(1, "heads", options.heads);
    at_least(1, "features", options.features);
    at_least(1, "value_features", value_features);
    at_least(1, "pool_tokens", options.pool_tokens.value_or(1));
    if (capacity == 0) detail::fail("KvCache", {"it has no size; give one of capacity, window and pool_tokens"});
    at_least(1, "capacity", capacity);
    if (window.given && capacity <= window.before) {
      detail::fail("KvCache", {"a capacity of ", capacity, " cannot hold a window of ", window.before + 1});
    }
    detail::checked_size(
        "KvCache", Extents<2>(options.batch, detail::max(capacity + window.first, options.pool_tokens.value_or(0))));
    return capacity;
  }

  Index checked(const char* function, Index sequence) const {
    if (sequence < 0 || sequence >= batch())
      detail::fail(function, {"there is no sequence ", sequence, " in a batch of ", batch()});
    return sequence;
  }

  void make_room(Index chunk) {
    const Index pool = fixed_pool_ > 0 ? fixed_pool_ : batch() * allocator_.pages_per_sequence(chunk);
    if (pool > (std::numeric_limits<std::int32_t>::max)())
      detail::fail("KvCache", {"a pool of ", pool, " pages is too large"});
    if (pool > allocator_.pages()) {
      for (detail::Pages<Storage>* pages : {&keys_, &values_}) {
        detail::Pages<Storage> grown(pool, heads(), pages->extents()[3]);
        for (Index page = 0; page < allocator_.pages(); ++page) grown.copy_page(*pages, page, page);
        *pages = std::move(grown);
      }
    }
    allocator_.reserve(pool, chunk);
  }

  /// `tokens.place(b)` says where the new tokens of sequence b lie in `k` and `v`.
  template <class K, class V, class Tokens>
  void store(const char* function, const detail::AnyView& k, const detail::AnyView& v, const Tokens& tokens) {
    const auto count = [&](Index b) { return tokens.place(b).valid; };
    Index chunk = 0;
    for (Index b = 0; b < batch(); ++b) chunk = detail::max(chunk, count(b));
    make_room(chunk);
    allocator_.check_room(function, count);
    allocator_.extend(count, [&](Index from, Index to) {
      keys_.copy_page(keys_, from, to);
      values_.copy_page(values_, from, to);
    });
    for (Index b = 0; b < batch(); ++b) {
      keys_.template write<K>(k, tokens.place(b), allocator_.tables()[detail::to_size(b)]);
      values_.template write<V>(v, tokens.place(b), allocator_.tables()[detail::to_size(b)]);
    }
  }

  detail::Paging paging(bool appending) const {
    guard_.check("KvCache");
    const detail::Band& window = allocator_.window();
    return {allocator_.tables(), window.given ? window.before + detail::max_tile_queries : capacity(), window,
            appending};
  }

  detail::MoveGuard guard_;
  detail::PageAllocator allocator_;
  detail::Pages<Storage> keys_;
  detail::Pages<Storage> values_;
  Index fixed_pool_;  // the pages of a paged cache, or 0
};

}  // namespace heed
