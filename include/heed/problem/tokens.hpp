// Where a sequence's tokens lie. A dense batch, a packed batch and a cache's pages are all one case to the kernels.
#pragma once

#include <cstdint>
#include <vector>

#include "heed/core/any_view.hpp"
#include "heed/core/buffer.hpp"
#include "heed/options/options.hpp"
#include "heed/problem/key_outliers.hpp"

namespace heed::detail {

inline constexpr Index page_tokens = 64;

/// One sequence of a cache. A rolling cache drops the pages that follow its first `kept_pages`.
struct PageTable {
  Index first = 0;  // where its entries start, in the array that all tables share
  Index size = 0;   // how many it has
  Index room = 0;
  Index kept_pages = 0;
  Index dropped_pages = 0;
  Index length = 0;
  Index oldest = 0;            // The tokens before this one are gone, but for those that the window keeps first.
  Index unsettled = 0;         // its last tokens, if they are a tree of drafts or their append may yet be undone
  std::int32_t replaced = -1;  // the shared page that its last append copied
  bool in_last_append = false;
  Index own_positions = -1;  // the first token that a layer rotated to another position than its index, or -1

  /// The entry that holds a token.
  std::size_t entry(Index token) const {
    const Index page = token / page_tokens;
    return to_size(page < kept_pages ? page : page - dropped_pages);
  }
};

/// K or V, as [batch or page, heads, tokens, features]. A cache's arrays point into its page 0.
struct KvArray {
  AnyView array;
  AnyView scales{};    // for int8, a float for each token, as [page, heads, tokens, 1]
  AnyView outliers{};  // for int8 keys, the KeyOutliers of each token
};

struct Placement;

/// What a cache tells a call about itself. It stays valid when the cache grows.
struct Paging {
  std::span<const PageTable> tables;
  const Buffer<std::int32_t>* entries;       // of all the tables: the numbers of pages
  const std::vector<std::byte*>* addresses;  // of each page
  KvArray keys;
  KvArray values;
  Index max_keys;                  // that a query can ever see
  Band window;                     // of a rolling cache
  std::span<const Index> parents;  // of the tree that sequences with unsettled tokens end in
  bool positions_in_cache;
  bool appending;                   // The queries' own keys are yet to be added.
  bool has_pending_append = false;  // The unsettled tokens are this call's own, and no tree.

  /// A sequence, once it has so many more tokens.
  Placement place(Index b, Index more = 0) const;
};

/// One sequence within an array of [batch or page, heads, tokens, features].
struct Placement {
  Index batch = 0;
  Index start = 0;   // its first token
  Index valid = 0;   // its real tokens
  Index padded = 0;  // those and the padding after them
  const PageTable* table = nullptr;
  const Paging* cache = nullptr;
  Index before = 0;  // the real tokens of the sequences before it

  bool operator==(const Placement&) const = default;

  /// In a cache, the number of the page that holds a token.
  std::int32_t page(Index token) const { return cache->entries->data()[to_size(table->first) + table->entry(token)]; }

  /// One head of this sequence, from `token` on. In a cache, the strides hold only to the end of the page.
  HEED_NOINLINE MatrixRef block(const AnyView& array, Index head, Index token) const {
    if (table == nullptr) return array.block(batch, head, start + token);
    const std::vector<std::byte*>& addresses = *cache->addresses;
    MatrixRef rows = array.block(0, head, token % page_tokens);
    rows.data = addresses[to_size(page(token))] + (rows.data - addresses[0]);
    return rows;
  }

  /// For how many rows from `token` on they hold.
  Index evenly_spaced(Index token) const {
    return table == nullptr ? valid - token : page_tokens - token % page_tokens;
  }

  /// How many rows from `token` on may be read. A full page is followed by its next head, or by a cache line of zeros.
  Index readable(Index token) const {
    const Index rows = evenly_spaced(token);
    return table != nullptr && token + rows <= valid ? rows + page_tokens : valid - token;
  }
};

inline Placement Paging::place(Index b, Index more) const {
  const PageTable& table = tables[to_size(b)];
  return {0, 0, table.length + more, table.length + more, &table, this};
}

/// Where `lengths` puts the sequences in an array with this batch and this many tokens. Making one checks them.
class SequenceLayout {
 public:
  SequenceLayout(const char* function, const char* name, const Lengths& lengths, Index batch, Index tokens)
      : packed_(PrivateAccess::of(lengths).packed),
        list_(packed_ ? read_list(function, name, lengths) : read_list(function, name, lengths, batch, "sequences")),
        sequences_(packed_ ? list_.size() - 1 : batch),
        longest_(packed_ ? 0 : tokens) {
    if (!packed_) {
      for (Index b = 0; b < list_.size(); ++b) whole_number(function, name, list_, b, 0, tokens);
      return;
    }
    if (batch != 1) fail(function, {name, " is packed, so the batch must be 1, but it is ", batch});
    if (sequences_ < 0) fail(function, {name, " is packed, so it needs one more offset than sequences, but has none"});
    Index start = whole_number(function, name, list_, 0, 0, 0);
    for (Index b = 0; b < sequences_; ++b) {
      const Index end = whole_number(function, name, list_, b + 1, start, tokens);
      longest_ = max(longest_, end - start);
      start = end;
    }
    if (start != tokens) fail(function, {name, " ends at ", start, ", but there are ", tokens, " tokens"});
  }

  Index sequences() const { return sequences_; }

  /// The most tokens that a sequence has room for.
  Index longest() const { return longest_; }

  Placement place(Index b) const {
    if (!packed_) return {b, 0, list_.given() ? entry(b) : longest_, longest_};
    return {0, entry(b), entry(b + 1) - entry(b), entry(b + 1) - entry(b)};
  }

 private:
  Index entry(Index i) const { return static_cast<Index>(list_.read(0, 0, 0, i)); }

  bool packed_;
  AnyView list_;
  Index sequences_;
  Index longest_;
};

}  // namespace heed::detail
