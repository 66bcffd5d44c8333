#pragma once

#include <cstdint>
#include <optional>

#include "heed/cache/page_pool.hpp"
#include "heed/problem/arguments.hpp"

namespace heed {

/// The shape and the kind of a KvCache. It needs one of `capacity`, `window` and `pool_tokens`.
struct CacheOptions {
  Index batch = 1;     // sequences
  Index heads = 0;     // K/V heads
  Index features = 0;  // of a key

  /// The most tokens in a sequence. A rolling cache takes any number, and keeps at least the last `capacity`, by
  /// default its window; whatever exceeds the window can be rolled back. In a paged cache the default is the whole
  /// pool.
  Index capacity = 0;
  std::optional<Index> value_features{};  // by default, `features`; 0 for keys alone

  /// Makes it a rolling cache: what no later query can see through this window is dropped.
  Window window{};

  /// Makes it a paged cache: the sequences draw on one pool of this many tokens, in pages of 64.
  std::optional<Index> pool_tokens{};

  /// In a rolling cache, numbers positions by the tokens that a query sees, as StreamingLLM does (Xiao and others,
  /// 2023). The sink tokens then stand just before the window, so a stream may outrun the model's training length.
  bool positions_in_cache = false;
};

/// The keys and values of the tokens so far, for a batch of sequences that each have their own length.
///
/// `Storage` is float, double, Eigen::half, Eigen::bfloat16 or std::int8_t, and attention reads it in place. Whatever
/// is refused leaves the cache as it was.
///
/// Errors: an append past the capacity or the pool; a number that the storage would make infinite.
///
/// Use: auto kept = layer.make_cache<Eigen::half>({.capacity = 4096}); auto y = layer(x, kept, {.causal = true});
template <class Storage>
class KvCache {
  static_assert(detail::is_supported_float<Storage> || std::is_same_v<Storage, std::int8_t>,
                "heed::KvCache: the storage must be float, double, Eigen::half, Eigen::bfloat16 or std::int8_t");

 public:
  /// An empty cache. A layer's `make_cache` fills in the heads and features.
  explicit KvCache(const CacheOptions& options) : private_(make_pool(options, checked_capacity(options))) {
    private_.reserve(1);
  }

  /// The number of sequences.
  Index batch() const { return private_.batch(); }
  /// The number of K/V heads.
  Index heads() const { return key_extents()[1]; }
  /// The width of a key.
  Index features() const { return key_extents()[3]; }
  /// The width of a value.
  Index value_features() const { return private_.allocator.memory.extents(detail::PageMemory::values)[3]; }
  /// The capacity from its CacheOptions, or the default that took its place.
  Index capacity() const { return private_.allocator.capacity; }

  /// The number of tokens appended to a sequence, including any that were dropped. It is the next token's position.
  Index length(Index sequence = 0) const {
    return private_.allocator.tables[checked("KvCache::length", sequence)].length;
  }

  /// How many tokens fit in the pages that no sequence holds.
  Index free_tokens() const { return std::ssize(private_.allocator.free_pages()) * detail::page_tokens; }

  /// The size of the pool, in bytes.
  Index bytes() const { return private_.allocator.memory.bytes(); }

  /// A copy of the tokens that a sequence holds, [heads, tokens, features]. Those that were dropped are left out.
  Tensor<float, 3> keys(Index sequence = 0) const { return read("KvCache::keys", sequence, &detail::Paging::keys); }
  /// A copy of the values that a sequence holds, [heads, tokens, value_features].
  Tensor<float, 3> values(Index sequence = 0) const {
    return read("KvCache::values", sequence, &detail::Paging::values);
  }

  /// Appends keys and values of [batch, heads, tokens, features]. One sequence of one head may be a matrix, or a vector
  /// for one token. `counts` gives each sequence's number of new tokens, in a padded or a packed batch.
  template <Dense K, Dense V>
  void append(const K& k, const V& v, const Lengths& counts = {}, const OptionalContext& context = {}) {
    detail::PendingAppend pending(private_);
    write(pending, k, v, counts, *context);
    pending.commit();
  }

  /// Appends Vars. If the module's call then fails, the tokens are removed again.
  void append(const AnyVar auto& k, const AnyVar auto& v, const Lengths& counts = {}) {
    append_vars(private_, k, v,
                [&](detail::PendingAppend& pending, const auto& new_keys, const auto& new_values, Context& context) {
                  write(pending, new_keys, new_values, counts, context);
                });
  }

  /// Keeps only the first `length` tokens of each sequence. Shorter sequences are left alone, but it is an error if all
  /// are shorter.
  void truncate(Index length) {
    Index longest = 0;
    for (Index b = 0; b < batch(); ++b) longest = detail::max(longest, this->length(b));
    if (length > longest)
      detail::fail("KvCache::truncate",
                   {"the longest sequence holds ", longest, " tokens, so none can be cut to ", length});
    for (Index b = 0; b < batch(); ++b)
      private_.check_cut("KvCache::truncate", b, detail::min(length, this->length(b)));
    for (Index b = 0; b < batch(); ++b) cut(b, detail::min(length, this->length(b)));
  }

  /// Keeps only the first `length` tokens of one sequence.
  void truncate_sequence(Index sequence, Index length) {
    private_.check_cut("KvCache::truncate_sequence", checked("KvCache::truncate_sequence", sequence), length);
    cut(sequence, length);
  }

  /// Keeps the first `length` tokens of a sequence, and then token `length + i` for each i in `path`. After a tree of
  /// drafts, each token that is kept must follow its parent.
  void keep_path(Index sequence, Index length, const NumberList& path) {
    const char* function = "KvCache::keep_path";
    const Index after = this->length(checked(function, sequence)) - detail::max(length, 0);
    const detail::AnyView list = detail::read_list(function, "path", path);
    const auto entry = [&](Index i) { return detail::whole_number(function, "path", list, i, 0, after - 1); };
    private_.check_cut(function, sequence, length, list.size(), entry);
    private_.keep_path(function, sequence, length, list.size(), entry);
  }

  /// Empties every sequence, and keeps the memory.
  void clear() { truncate(0); }
  /// Empties one sequence.
  void clear_sequence(Index sequence) { cut(checked("KvCache::clear_sequence", sequence), 0); }

  /// Sequence b becomes what sequence `sources[b]` was, as after a step of beam search. Pages are shared, not copied.
  void reorder(const NumberList& sources) {
    const detail::AnyView list = detail::read_list("KvCache::reorder", "sources", sources, batch(), "sequences");
    if (!list.given())
      detail::fail("KvCache::reorder", {"sources has 0 entries, but there are ", batch(), " sequences"});
    const auto source = [&](Index b) {
      return detail::whole_number("KvCache::reorder", "sources", list, b, 0, batch() - 1);
    };
    for (Index b = 0; b < batch(); ++b) {
      source(b);
      private_.check_settled("KvCache::reorder", b);
    }
    private_.allocator.reorder(source);
  }

  /// Replaces sequence `to` with a sequence that shares all the tokens of `from`.
  void fork(Index from, Index to) {
    for (const Index sequence : {from, to}) private_.check_settled("KvCache::fork", checked("KvCache::fork", sequence));
    private_.allocator.fork(from, to);
  }

  /// Allocates and touches the memory for appends of up to `tokens` at a time, and for trees of up to 64 drafts.
  /// Without this, a rolling cache grows when a long chunk needs it to.
  void reserve(Index tokens) { private_.reserve_and_map(tokens); }

 private:
  friend detail::PrivateAccess;

  template <class K, class V>
  void write(detail::PendingAppend& pending, const K& k, const V& v, const Lengths& counts, Context& context) const {
    detail::check_ranks<K, V>();
    static_assert(detail::is_supported_float<detail::ScalarOf<K>> && detail::is_supported_float<detail::ScalarOf<V>>,
                  "heed::KvCache: k and v must be of a floating type");
    const char* function = "KvCache::append";
    const detail::Input given_k(k);
    const detail::Input given_v(v);
    // Where the cache has one feature, a column vector can only hold a number for each token.
    const detail::AnyView new_keys = detail::ColumnVector<K> && features() == 1 ? given_k->transposed() : *given_k;
    const detail::AnyView new_values =
        detail::ColumnVector<V> && value_features() == 1 ? given_v->transposed() : *given_v;
    const Index tokens = new_keys.extents[2];
    const Index rows = detail::PrivateAccess::of(counts).packed ? 1 : batch();
    const Extents<4> expected_k(rows, heads(), tokens, features());
    const Extents<4> expected_v(rows, heads(), tokens, value_features());
    if (new_keys.extents != expected_k)
      detail::fail(function, {"k must be ", expected_k, ", but is ", new_keys.shape()});
    if (new_values.extents != expected_v)
      detail::fail(function, {"v must be ", expected_v, ", but is ", new_values.shape()});
    const detail::SequenceLayout layout(function, "counts", counts, rows, tokens);
    if (layout.sequences() != batch())
      detail::fail(function, {"counts has ", layout.sequences(), " sequences, but the cache has ", batch()});
    pending.write<detail::WidestOf<K, V, Tensor<Storage, 4>>>(
        function, new_keys, new_values, [&](Index b) { return layout.place(b); }, {}, context);
  }

  static detail::PagePool make_pool(const CacheOptions& options, Index capacity) {
    detail::PageMemory memory(detail::element_of<Storage>, options.heads, options.features,
                              options.value_features.value_or(options.features));
    return {{},
            {options.batch, capacity, detail::PrivateAccess::of(options.window), std::move(memory)},
            detail::ceil_div(options.pool_tokens.value_or(0), detail::page_tokens),
            options.positions_in_cache};
  }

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
    at_least(0, "value_features", value_features);
    at_least(1, "pool_tokens", options.pool_tokens.value_or(1));
    if (capacity == 0) detail::fail("KvCache", {"it has no size; give one of capacity, window and pool_tokens"});
    at_least(1, "capacity", capacity);
    if (window.given && capacity <= window.before) {
      detail::fail("KvCache", {"a capacity of ", capacity, " cannot hold a window of ", window.before + 1});
    }
    if (options.positions_in_cache && !window.given) detail::fail("KvCache", {"positions_in_cache needs a window"});
    if (options.positions_in_cache && options.features > 4096)
      detail::fail("KvCache", {"positions_in_cache takes up to 4096 features, but there are ", options.features});
    detail::checked_size("KvCache", Extents<2>(detail::max(options.batch, 1),
                                               detail::max(detail::min(capacity, detail::most_bytes) + window.prefix,
                                                           options.pool_tokens.value_or(0))));
    return capacity;
  }

  Index checked(const char* function, Index sequence) const {
    if (sequence < 0 || sequence >= batch())
      detail::fail(function, {"there is no sequence ", sequence, " in a batch of ", batch()});
    return sequence;
  }

  Extents<4> key_extents() const { return private_.allocator.memory.extents(detail::PageMemory::keys); }
  void cut(Index sequence, Index length) { private_.allocator.settle(private_.allocator.tables[sequence], length); }

  Tensor<float, 3> read(const char* function, Index sequence, detail::KvArray detail::Paging::*plane) const {
    const detail::Paging paging = private_.paging(false);
    return detail::read_tokens<Storage>(paging.*plane, paging.place(checked(function, sequence)));
  }

  detail::StrongCopyAssign<detail::PagePool> private_;
};

}  // namespace heed
