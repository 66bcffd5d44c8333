#pragma once

#include <cstdint>

#include "heed/core/config.hpp"

namespace heed {

/// Where a hook is asked: `query` and `key` count from the start of their sequence, and `head` is a query head.
struct Site {
  Index batch = 0;
  Index head = 0;
  Index query = 0;
  Index key = 0;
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
struct ScoreTile {
  Site corner;
  Index queries = 0;
  Index keys = 0;

  Site site(Index i, Index j) const {
    return {corner.batch, corner.head, corner.query + i, corner.key + j, corner.position + i};
  }

  ScoreTile with_keys(Index begin, Index end) const {
    return {{corner.batch, corner.head, corner.query, begin, corner.position}, queries, end - begin};
  }
};

}  // namespace detail
}  // namespace heed
