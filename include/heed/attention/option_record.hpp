// What a state remembers of the options that made it, so that a backward pass can refuse any others.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <functional>
#include <numeric>

#include "heed/core/function_ref.hpp"
#include "heed/problem/visibility.hpp"

namespace heed::detail {

/// A hash of each option. It cannot hold the options themselves, since they borrow their arrays.
class OptionRecord {
 public:
  /// Knows nothing, as for a state that was filled by hand.
  OptionRecord() = default;

  explicit OptionRecord(const Problem& p)
      : precision(is_fast(p.precision) ? p.precision : Precision::full()), may_be_merged(false) {
    std::uint64_t lengths = absent;
    std::uint64_t offsets = absent;
    for (const Sequence& sequence : p.sequences) {
      lengths = hash(lengths, sequence.queries.valid, sequence.keys.valid);
      offsets = hash(offsets, sequence.offset);
    }
    const Index samples = 1024 + p.batch * (p.queries + p.keys);
    hashes_ = {hash(absent, p.scale),
               p.softcap != 0 ? hash(absent, p.softcap) : absent,
               p.band.given ? hash(absent, p.band.before, p.band.after, p.band.prefix) : absent,
               hash_of(p.alibi_slopes, samples),
               hash_of(p.relative.table, samples),
               p.dropout.active() ? hash(split_mix(p.dropout.seed, 0), p.dropout.threshold) : absent,
               p.score_mod != nullptr ? hash(absent, 0) : absent,
               lengths,
               offsets,
               hash_of(p.bias, samples),
               hash_of(p.selected_keys, samples),
               hash_of_masks(p)};
  }

  /// What still holds once two states are merged: that both lacked an option, or shared one that their keys do not
  /// affect.
  OptionRecord merged(const OptionRecord& other) const {
    OptionRecord both;
    both.precision = is_fast(precision) ? precision : other.precision;
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (hashes_[i] == other.hashes_[i] && (i < independent_of_keys || hashes_[i] == absent))
        both.hashes_[i] = hashes_[i];
    }
    return both;
  }

  void check(const Problem& backward) const {
    const OptionRecord given(backward);
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (hashes_[i] != unknown && hashes_[i] != given.hashes_[i])
        fail(backward.function, {"the forward call had another ", names[i], "; pass the same options to both"});
    }
  }

  Precision precision;  // not given, if it knows nothing
  bool may_be_merged = true;

 private:
  static constexpr std::array names{"scale",         "softcap", "causal or window", "alibi_slopes",
                                    "relative bias", "dropout", "score_mod",        "query_lengths or key_lengths",
                                    "align",         "bias",    "selected_keys",    "keep, keep_keys or mask_mod"};
  static constexpr std::size_t independent_of_keys = 7;  // the first so many of those
  static constexpr std::uint64_t unknown = 0;
  static constexpr std::uint64_t absent = 1;

  template <class... Numbers>
  static std::uint64_t hash(std::uint64_t start, Numbers... numbers) {
    ((start = split_mix(start ^ std::bit_cast<std::uint64_t>(static_cast<double>(numbers)), 0)), ...);
    return start;
  }

  /// Calls `visit(index)` for each index below `extents`, or if there are more for so many samples of them.
  static void for_some(const Extents<4>& extents, Index samples, FunctionRef<void(const Extents<4>&)> visit) {
    const double size = std::accumulate(extents.begin(), extents.end(), 1.0, std::multiplies<double>());
    if (size <= static_cast<double>(samples)) return for_each_index(extents, visit);
    for (Index i = 0; i < samples; ++i) {
      const auto draw = [&](int axis) {
        return split_mix(static_cast<std::uint64_t>(i), axis) % to_size(extents[axis]);
      };
      visit({draw(0), draw(1), draw(2), draw(3)});
    }
  }

  static std::uint64_t hash_of(const AnyView& array, Index samples) {
    std::uint64_t result = absent;
    for_some(array.extents, samples,
             [&](const Extents<4>& at) { result = hash(result, array.read(at[0], at[1], at[2], at[3])); });
    return result;
  }

  /// Of which keys the masks show, in up to 1,024 tiles, or in 16 if a hook must be asked about each site.
  static std::uint64_t hash_of_masks(Problem p) {
    p.selection = nullptr;
    std::uint64_t result = absent;
    const Extents<4> tiles(p.has_masks() ? p.batch : 0, p.masks_differ_by_head() ? p.heads : min(p.heads, 1),
                           ceil_div(p.queries, max_tile_queries), ceil_div(p.keys, max_tile_keys));
    for_some(tiles, p.mask_mod != nullptr ? 16 : 1024, [&](const Extents<4>& at) {
      const Index query = at[2] * max_tile_queries;
      const Index count = min(p.sequence(at[0]).queries.valid - query, max_tile_queries);
      const Index end = min(p.sequence(at[0]).keys.valid, (at[3] + 1) * max_tile_keys);
      if (count <= 0 || end <= at[3] * max_tile_keys) return;
      const TileMask mask(p, p.tile(at[0], at[1], query, count).with_keys(at[3] * max_tile_keys, end));
      for (Index key = at[3] * max_tile_keys; key < end; ++key)
        result = 0x9E3779B97F4A7C15 * result + (mask.bits(key) & bits_below(count));
    });
    return result;
  }

  std::array<std::uint64_t, names.size()> hashes_{};
};

}  // namespace heed::detail
