#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "heed/options/hooks.hpp"
#include "heed/options/mask_bits.hpp"

namespace heed {
namespace detail {

/// A mask as squares of bits. All hidden squares are one stored square, and so are all full ones.
class BlockMask {
 public:
  /// `intersect(tile, bits)` clears the bits of a tile's hidden sites.
  template <class Intersect>
  BlockMask(const Extents<4>& extents, Index offset, const Intersect& intersect) : extents_(extents), grid_(extents) {
    for (const int axis : {2, 3}) grid_[axis] = ceil_div(checked_size("Pattern", Extents<1>(extents[axis])), side);
    checked_size("Pattern", grid_);  // A 32-bit Index may count the squares, and not the sites.
    squares_.resize(2);
    squares_[full].fill(~QueryBits{0});
    for_each_index(grid_, [&](const Extents<4>& at) {
      const Site corner{at[0], at[1], at[2] * side, at[3] * side, at[2] * side + offset};
      const ScoreTile tile{corner, min(side, extents[2] - corner.query), min(side, extents[3] - corner.key)};
      Square whole{};
      std::fill_n(whole.begin(), tile.keys, bits_below(tile.queries));
      Square square = whole;
      intersect(tile, square.data());
      const bool mixed = square != whole && square != squares_[hidden];
      cells_.push_back(mixed ? static_cast<std::uint32_t>(squares_.size()) : square == whole ? full : hidden);
      if (mixed) squares_.push_back(square);
    });
  }

  const Extents<4>& extents() const { return extents_; }

  /// The tile without the hidden squares at its ends.
  ScoreTile trimmed(const ScoreTile& tile) const {
    const std::uint32_t* row = row_of(tile);
    Index begin = tile.corner.key;
    Index end = begin + tile.keys;
    while (begin < end && row[begin / side] == hidden) begin = (begin / side + 1) * side;
    while (begin < end && row[(end - 1) / side] == hidden) end = (end - 1) / side * side;
    return tile.with_keys(begin, end);
  }

  bool shows_all(const ScoreTile& tile) const {
    const std::uint32_t* row = row_of(tile);
    return std::all_of(row + tile.corner.key / side, row + ceil_div(tile.corner.key + tile.keys, side),
                       [](std::uint32_t cell) { return cell == full; });
  }

  void intersect(const ScoreTile& tile, QueryBits* bits) const {
    const std::uint32_t* row = row_of(tile);
    for (Index j = 0; j < tile.keys; ++j) {
      const Index key = tile.corner.key + j;
      bits[j] &= squares_[row[key / side]][to_size(key % side)] >> tile.corner.query % side;
    }
  }

 private:
  static constexpr Index side = max_tile_queries;
  static constexpr std::uint32_t hidden = 0;
  static constexpr std::uint32_t full = 1;
  using Square = std::array<QueryBits, side>;

  const std::uint32_t* row_of(const ScoreTile& tile) const {
    const Index batch = grid_[0] == 1 ? 0 : tile.corner.batch;
    const Index head = grid_[1] == 1 ? 0 : tile.corner.head;
    return cells_.data() + ((batch * grid_[1] + head) * grid_[2] + tile.corner.query / side) * grid_[3];
  }

  Extents<4> extents_;
  Extents<4> grid_;
  std::vector<std::uint32_t> cells_;  // indices into squares_
  std::vector<Square> squares_;
};

}  // namespace detail

/// A mask scanned once, to be passed as `keep` any number of times. Calls then skip its hidden tiles without looking at
/// them. It is a snapshot, so it cannot go stale, and copies share it.
///
/// Errors: a mask of rank 3, or with a negative number; an empty function.
///
/// Use: const heed::Pattern sparse(mask); auto y = heed::attention(q, k, v, {.keep = sparse});
class Pattern {
 public:
  /// From [queries, keys] or [batch, heads, queries, keys], where true or nonzero is visible.
  template <MaskArray A>
  explicit Pattern(const A& mask) {
    const auto& values = detail::evaluated(mask);
    const detail::DenseMask dense{view(values)};
    detail::check_mask_rank("Pattern", "the mask", dense.values);
    dense.refuse_additive("Pattern", "the mask");
    private_ = std::make_shared<detail::BlockMask>(
        dense.values.extents, 0,
        [&](const detail::ScoreTile& tile, detail::QueryBits* bits) { dense.intersect(tile, bits); });
  }

  /// From a function, asked at every site of [batch, heads, queries, keys] with `position = query + offset`.
  /// A batch or a head count of 1 broadcasts.
  Pattern(const Extents<4>& extents, const MaskMod& visible, Index offset = 0) {
    const auto& hook = detail::PrivateAccess::of(visible);
    if (hook.over_tile == nullptr)
      detail::fail("Pattern", {"expected a function bool(Site), but got an empty MaskMod"});
    private_ = std::make_shared<detail::BlockMask>(extents, offset,
                                                   [&](const detail::ScoreTile& tile, detail::QueryBits* bits) {
                                                     hook.over_tile(hook.function.get(), tile, bits);
                                                   });
  }

 private:
  friend detail::PrivateAccess;
  detail::GuardedPointer<const detail::BlockMask> private_;
};

}  // namespace heed
