// The one definition of which keys a query sees. Every kernel asks it, a tile at a time.
// A bias or a score_mod of -inf also hides a key, but that shows only in the scores.
#pragma once

#include <algorithm>
#include <array>

#include "heed/problem/problem.hpp"

namespace heed::detail {

/// The keys that causal masking and the window leave to at least one of some queries: [0, prefix) and [begin, end).
struct KeyRange {
  Index prefix = 0;
  Index begin = 0;
  Index end = 0;

  KeyRange(const Problem& problem, Index batch, Index query, Index queries) {
    const Sequence& sequence = problem.sequence(batch);
    const Index position = query + sequence.offset;
    end = queries == 0 ? 0 : max(0, min(sequence.keys.valid, position + queries + problem.band.after));
    // Any token of a tree may stand as early as its first.
    begin = min(max(0, (problem.tree.empty() ? position : sequence.offset) - problem.band.before), end);
    prefix = min(problem.band.prefix, begin);
  }
  KeyRange(const Problem& problem, const ScoreTile& tile)
      : KeyRange(problem, tile.corner.batch, tile.corner.query, tile.unfolded().queries) {}

  Index size() const { return prefix + end - begin; }

  /// The first key in the range from `key` on; `end` or more if there is none.
  Index next(Index key) const { return key < prefix ? key : max(key, begin); }
};

/// Keys [begin, end) of a range. Every kernel walks over the visible keys in this way:
///
///   for (KeyBlock block(range, size); block.exists(); block = block.next())
///     for (TileMask mask(problem, block.of(queries)); mask.next_run();) compute(mask.current_run());
///
/// Blocks are cut at multiples of their size, so the order of summation does not depend on how work is shared out.
struct KeyBlock {
  KeyRange range;
  Index size;
  Index begin;
  Index end;

  /// The first block from key `from` on.
  KeyBlock(const KeyRange& keys, Index block_size, Index from = 0)
      : range(keys), size(block_size), begin(keys.next(from)), end(min((begin / size + 1) * size, keys.end)) {
    if (end <= keys.begin) end = min(end, keys.prefix);
  }

  bool exists() const { return begin < range.end; }
  KeyBlock next() const { return {range, size, end}; }
  Index keys() const { return exists() ? end - begin : 0; }
  ScoreTile of(const ScoreTile& queries) const { return queries.with_keys(begin, end); }
};

/// Which sites of a tile are visible, and which runs of its keys are worth computing. The tile's queries must not
/// straddle a multiple of `max_tile_queries`.
class TileMask {
 public:
  /// The block's keys must not be padding.
  HEED_INLINE TileMask(const Problem& problem, const ScoreTile& block)
      : run_(block.with_keys(0, 0)), origin_(block.corner.key), begin_(origin_), end_(origin_ + max(block.keys, 0)) {
    if (problem.band.given || problem.has_masks()) block.is_folded() ? fold(problem, block) : find(problem, block);
  }

  /// Adds the keys that another mask of the same block shows. The result serves only to find runs.
  HEED_NOINLINE void add_keys_of(const TileMask& other) {
    if (other.begin_ == other.end_ || (all_visible_ && begin_ <= other.begin_ && end_ >= other.end_)) return;
    const Index begin = begin_ == end_ ? other.begin_ : min(begin_, other.begin_);
    const Index end = max(end_, other.end_);
    for (Index key = begin; key < end; ++key) bits_[to_size(key - origin_)] = bits(key) | other.bits(key);
    begin_ = begin;
    end_ = end;
    all_visible_ = false;
  }

  /// Moves on to the next run of keys that some query sees, if there is one. A gap of a few hidden keys stays inside a
  /// run, since it costs less to compute and mask than to stop for.
  bool next_run() {
    constexpr Index gap = 4;
    Index begin = max(begin_, run_.corner.key + run_.keys);
    Index end = end_;
    if (!all_visible_) {
      while (begin < end_ && bits(begin) == 0) ++begin;
      end = begin;
      for (Index key = begin; key < min(end_, end + gap); ++key) end = bits(key) != 0 ? key + 1 : end;
    }
    run_.corner.key = begin;
    run_.keys = end - begin;
    return begin < end;
  }

  const ScoreTile& current_run() const { return run_; }

  bool shows_all(const ScoreTile& run) const {
    return all_visible_ && begin_ <= run.corner.key && run.corner.key + run.keys <= end_;
  }

  /// The queries that see a key of the block.
  QueryBits bits(Index key) const {
    return key < begin_ || key >= end_ ? 0 : all_visible_ ? ~QueryBits{0} : bits_[to_size(key - origin_)];
  }

 private:
  HEED_NOINLINE void find(const Problem& problem, const ScoreTile& block) {
    const KeyRange range(problem, block);
    end_ = min(end_, range.end);
    if (end_ <= range.begin) end_ = min(end_, range.prefix);
    ScoreTile tile = block.with_keys(range.next(block.corner.key), end_);
    if (problem.pattern != nullptr) tile = problem.pattern->trimmed(tile);
    begin_ = tile.keys > 0 ? tile.corner.key : origin_;
    end_ = begin_ + max(tile.keys, 0);
    if (begin_ == end_) return;
    problem.tree.empty() ? apply_band(problem.band, tile) : apply_tree(problem, tile);
    if (problem.has_masks()) apply_masks(problem, tile);
  }

  /// Puts the masks of a folded tile's heads side by side.
  HEED_NOINLINE void fold(const Problem& problem, const ScoreTile& block) {
    const TileMask first(problem, block.unfolded());
    const bool shared = !problem.masks_differ_by_head();
    begin_ = shared ? first.begin_ : origin_;
    end_ = shared ? first.end_ : origin_ + block.keys;
    if (shared && first.all_visible_) return;
    all_visible_ = false;
    if (shared) {
      std::uint64_t each_head = 0;
      for (Index lane = 0; lane < block.skipped + block.queries; lane += block.per_head)
        each_head |= std::uint64_t{1} << lane;
      for (Index key = begin_; key < end_; ++key)
        bits_[to_size(key - origin_)] =
            static_cast<QueryBits>(first.bits(key) * each_head >> block.skipped) & bits_below(block.queries);
      return;
    }
    bits_.fill(0);
    for (HeadPart part(block); part.exists(); part.next()) {
      const TileMask own(problem, part.tile);
      for (Index key = own.begin_; key < own.end_; ++key)
        bits_[to_size(key - origin_)] |= (own.bits(key) & bits_below(part.tile.queries)) << part.lane;
    }
  }

  /// Starts to use `bits_`, if it is not in use yet, and returns the entry of the tile's first key.
  HEED_NOINLINE QueryBits* explicit_bits(const ScoreTile& tile) {
    QueryBits* bits = bits_.data() + (begin_ - origin_);
    if (all_visible_) std::fill_n(bits, tile.keys, bits_below(tile.queries));
    all_visible_ = false;
    return bits;
  }

  void apply_band(const Band& band, const ScoreTile& tile) {
    const Index position = tile.corner.position;
    // Keys from `late` on are too late for the first query. Those in [unkept, early) are too early for the last.
    const Index late = max(begin_, position + band.after + 1);
    const Index early = min(end_, position + tile.queries - 1 - band.before);
    const Index unkept = max(begin_, band.prefix);
    if (late >= end_ && early <= unkept) return;
    QueryBits* bits = explicit_bits(tile);
    for (Index key = late; key < end_; ++key) bits[key - begin_] &= ~bits_below(key - band.after - position);
    for (Index key = unkept; key < early; ++key) bits[key - begin_] &= bits_below(key + band.before - position + 1);
  }

  /// The band, by the tokens' positions in a tree, in which a query sees only its ancestors and itself.
  HEED_NOINLINE void apply_tree(const Problem& problem, const ScoreTile& tile) {
    const Index b = tile.corner.batch;
    const Index root = problem.sequence(b).offset;
    const Index early = tile.corner.position + tile.queries - 1 - problem.band.before;  // Every window reaches here.
    if (end_ <= root && (begin_ >= early || end_ <= problem.band.prefix)) return;
    const TreeNode* nodes = problem.tree.data() + tile.corner.query;
    QueryBits* bits = explicit_bits(tile);
    for (Index key = begin_; key < end_; ++key) {
      const Index position = problem.key_position(b, key);
      for (Index i = 0; i < tile.queries && (key >= root || key < early); ++i) {
        const bool in_window =
            position < problem.band.prefix || position >= root + nodes[i].depth - problem.band.before;
        if (!in_window || (key >= root && !problem.tree[to_size(key - root)].is_seen_by(nodes[i])))
          bits[key - begin_] &= ~(QueryBits{1} << i);
      }
    }
  }

  void apply_masks(const Problem& problem, const ScoreTile& tile) {
    if (problem.pattern != nullptr && !problem.pattern->shows_all(tile))
      problem.pattern->intersect(tile, explicit_bits(tile));
    if (problem.keep_keys.values.given()) problem.keep_keys.intersect(tile, explicit_bits(tile));
    if (problem.keep.values.given()) problem.keep.intersect(tile, explicit_bits(tile));
    if (problem.selection != nullptr) problem.selection->intersect(problem, tile, explicit_bits(tile));
    if (problem.mask_mod != nullptr) {
      const auto& hook = PrivateAccess::of(*problem.mask_mod);
      hook.over_tile(hook.function.get(), tile, explicit_bits(tile));
    }
    if (all_visible_) return;
    const QueryBits* bits = bits_.data();
    Index begin = begin_ - origin_;
    Index end = end_ - origin_;
    while (begin < end && bits[begin] == 0) ++begin;
    while (begin < end && bits[end - 1] == 0) --end;
    all_visible_ =
        std::all_of(bits + begin, bits + end, [all = bits_below(tile.queries)](QueryBits key) { return key == all; });
    begin_ = origin_ + begin;
    end_ = origin_ + end;
  }

  ScoreTile run_;
  Index origin_;  // the key of bits_[0]
  Index begin_;   // All keys outside [begin_, end_) are hidden.
  Index end_;
  bool all_visible_ = true;  // All sites inside are visible, and bits_ is not in use.
  std::array<QueryBits, max_tile_keys> bits_;
};

}  // namespace heed::detail
