// The one definition of which keys a query sees. Every kernel asks it, a tile at a time.
// A bias or a score_mod of -inf also hides a key, but that shows only in the scores.
#pragma once

#include <algorithm>
#include <array>

#include "heed/problem/problem.hpp"

namespace heed::detail {

/// The keys that some of a span of queries have in their band: [0, first) and [begin, end).
struct KeyRange {
  Index first = 0;
  Index begin = 0;
  Index end = 0;

  KeyRange(const Band& band, const Sequence& sequence, Index query, Index queries) {
    const Index position = query + sequence.offset;
    end = queries == 0 ? 0 : max(0, min(sequence.keys.valid, position + queries + band.after));
    begin = min(max(0, position - band.before), end);
    first = min(band.first, begin);
  }

  Index size() const { return first + end - begin; }

  /// The first key in the range from `key` on; `end` or more if there is none.
  Index next(Index key) const { return key < first ? key : max(key, begin); }

  /// Where a block that starts at `key`, which is in the range, stops. Blocks are cut at multiples of their size, so
  /// that the order of summation does not depend on how the work is shared out.
  Index stop(Index key, Index block) const {
    const Index edge = min((key / block + 1) * block, end);
    return edge <= begin ? min(edge, first) : edge;
  }
};

/// Which sites of a tile are visible.
class TileMask {
 public:
  void find(const Problem& problem, const Tile& block) {
    const KeyRange range(problem.band, problem.sequence(block.corner.batch), block.corner.query, block.queries);
    begin_ = range.next(block.corner.key);
    end_ = min(block.corner.key + block.keys, range.end);
    if (end_ <= range.begin) end_ = min(end_, range.first);
    origin_ = block.corner.key;
    whole_ = true;
    Tile tile = block.with_keys(begin_, end_);
    if (problem.pattern != nullptr) tile = problem.pattern->trimmed(tile);
    begin_ = tile.keys > 0 ? tile.corner.key : origin_;
    end_ = begin_ + max(tile.keys, 0);
    if (begin_ == end_) return;
    apply_band(problem.band, tile);
    if (problem.has_masks()) apply_masks(problem, tile);
  }

  /// Adds the keys that another mask of the same block shows. The result serves only to find runs.
  void add_keys_of(const TileMask& other) {
    if (other.begin_ == other.end_ || (whole_ && begin_ <= other.begin_ && end_ >= other.end_)) return;
    const Index begin = begin_ == end_ ? other.begin_ : min(begin_, other.begin_);
    const Index end = max(end_, other.end_);
    for (Index key = begin; key < end; ++key) bits_[to_size(key - origin_)] = bits(key) | other.bits(key);
    begin_ = begin;
    end_ = end;
    whole_ = false;
  }

  /// Moves `run`, which starts with no keys, to the next stretch of keys worth computing. A gap of a few hidden keys
  /// costs less to compute and mask than to stop for.
  bool next_run(Tile& run) const {
    constexpr Index gap = 4;
    Index begin = max(begin_, run.corner.key + run.keys);
    Index end = end_;
    if (!whole_) {
      while (begin < end_ && bits(begin) == 0) ++begin;
      end = begin;
      for (Index key = begin; key < min(end_, end + gap); ++key) end = bits(key) != 0 ? key + 1 : end;
    }
    run = run.with_keys(begin, end);
    return begin < end;
  }

  bool shows_all(const Tile& run) const {
    return whole_ && begin_ <= run.corner.key && run.corner.key + run.keys <= end_;
  }

  /// The queries that see a key of the block.
  QueryBits bits(Index key) const {
    return key < begin_ || key >= end_ ? 0 : whole_ ? ~QueryBits{0} : bits_[to_size(key - origin_)];
  }

 private:
  QueryBits* spell_out(const Tile& tile) {
    QueryBits* bits = bits_.data() + (begin_ - origin_);
    if (whole_) std::fill_n(bits, tile.keys, bits_below(tile.queries));
    whole_ = false;
    return bits;
  }

  void apply_band(const Band& band, const Tile& tile) {
    const Index position = tile.corner.position;
    const Index late =
        max(begin_, position + band.after + 1);  // Keys from here on are too late for the first query,
    const Index early =
        min(end_, position + tile.queries - 1 - band.before);  // and before here too early for the last.
    const Index unkept = max(begin_, band.first);
    if (late >= end_ && early <= unkept) return;
    QueryBits* bits = spell_out(tile);
    for (Index key = late; key < end_; ++key) bits[key - begin_] &= ~bits_below(key - band.after - position);
    for (Index key = unkept; key < early; ++key) bits[key - begin_] &= bits_below(key + band.before - position + 1);
  }

  void apply_masks(const Problem& problem, const Tile& tile) {
    if (problem.pattern != nullptr && !problem.pattern->shows_all(tile))
      problem.pattern->intersect(tile, spell_out(tile));
    if (problem.keep_keys.values.given()) problem.keep_keys.intersect(tile, spell_out(tile));
    if (problem.keep.values.given()) problem.keep.intersect(tile, spell_out(tile));
    if (problem.mask_mod != nullptr) {
      const auto& hook = PrivateAccess::of(*problem.mask_mod);
      hook.over_tile(hook.function.get(), tile, spell_out(tile));
    }
    if (whole_) return;
    const QueryBits* bits = bits_.data();
    Index begin = begin_ - origin_;
    Index end = end_ - origin_;
    while (begin < end && bits[begin] == 0) ++begin;
    while (begin < end && bits[end - 1] == 0) --end;
    whole_ =
        std::all_of(bits + begin, bits + end, [all = bits_below(tile.queries)](QueryBits key) { return key == all; });
    begin_ = origin_ + begin;
    end_ = origin_ + end;
  }

  Index origin_ = 0;  // the key of bits_[0]
  Index begin_ = 0;   // All keys outside [begin_, end_) are hidden.
  Index end_ = 0;
  bool whole_ = true;  // All sites inside are visible, and bits_ is not in use.
  std::array<QueryBits, max_tile_keys> bits_;
};

}  // namespace heed::detail
