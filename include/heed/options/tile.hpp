#pragma once

#include <cstdint>

#include "heed/core/config.hpp"

namespace heed {

/// One query and one key, as a `mask_mod` or a `score_mod` is given them.
struct Site {
  Index batch = 0;     // which sequence
  Index head = 0;      // which query head
  Index query = 0;     // the query's index in its sequence
  Index key = 0;       // the key's index in its sequence
  Index position = 0;  // where the query stands among the keys: query + offset
};

namespace detail {

/// For one key, a bit for each query of a tile.
using QueryBits = std::uint32_t;

inline constexpr Index max_tile_queries = 32;
inline constexpr Index max_tile_keys = 128;

/// The bits of the queries before the n-th, for any n.
constexpr QueryBits bits_below(Index n) {
  return n <= 0 ? 0 : n >= max_tile_queries ? ~QueryBits{0} : (QueryBits{1} << n) - 1;
}

/// A rectangle of one head's scores. With no keys, it stands for a range of queries.
///
/// A folded tile holds queries of several heads that share their keys. From the corner on, each head has `per_head`
/// queries. These are laid end to end, and the tile has `queries` of them, after the first `skipped`.
struct ScoreTile {
  Site corner;
  Index queries = 0;
  Index keys = 0;
  Index per_head = 0;  // 0 if it is not folded
  Index skipped = 0;

  bool is_folded() const { return per_head > 0; }

  /// All the queries that a head may have in the tile, as a tile of the first head.
  ScoreTile unfolded() const { return {corner, is_folded() ? per_head : queries, keys}; }

  /// For a tile that is not folded.
  Site site(Index i, Index j) const {
    return {corner.batch, corner.head, corner.query + i, corner.key + j, corner.position + i};
  }

  ScoreTile with_keys(Index begin, Index end) const {
    return {{corner.batch, corner.head, corner.query, begin, corner.position}, queries, end - begin, per_head, skipped};
  }
};

/// Walks over the heads of a tile: `for (HeadPart part(tile); part.exists(); part.next())`.
struct HeadPart {
  ScoreTile tile;  // of one head
  Index lane = 0;  // where its first query is in the whole

  explicit HeadPart(const ScoreTile& whole)
      : tile{whole.site(whole.skipped, 0), min(whole.unfolded().queries - whole.skipped, whole.queries), whole.keys},
        whole_(whole) {}

  bool exists() const { return lane < whole_.queries; }

  void next() {
    lane += tile.queries;
    ++tile.corner.head;
    tile.corner.query = whole_.corner.query;
    tile.corner.position = whole_.corner.position;
    tile.queries = min(whole_.per_head, whole_.queries - lane);
  }

 private:
  const ScoreTile& whole_;
};

}  // namespace detail
}  // namespace heed
