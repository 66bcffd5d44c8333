// What a state remembers of the options that made it, so that a backward pass can refuse any others.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "heed/problem/problem.hpp"

namespace heed::detail {

/// A hash of each option. It cannot hold the options themselves, since they borrow their arrays.
class OptionRecord {
 public:
  /// Knows nothing, as for a state that was filled by hand.
  OptionRecord() = default;

  explicit OptionRecord(const Problem& p) : precision(p.precision) {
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
               hash(absent, p.mask_mod != nullptr),
               lengths,
               offsets,
               hash(hash_of(p.keep.values, samples), p.keep.inverted, p.pattern != nullptr),
               hash(hash_of(p.keep_keys.values, samples), p.keep_keys.inverted),
               hash_of(p.bias, samples),
               hash_of(p.selected_keys, samples)};
  }

  /// What still holds once two states are merged: the options that both had, and that do not depend on their keys.
  OptionRecord merged(const OptionRecord& other) const {
    OptionRecord both;
    both.precision = precision == Precision::full() ? other.precision : precision;
    for (std::size_t i = 0; i < independent_of_keys; ++i)
      both.hashes_[i] = hashes_[i] == other.hashes_[i] && hashes_[i] != absent ? hashes_[i] : unknown;
    return both;
  }

  void check(const Problem& backward) const {
    const OptionRecord given(backward);
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (hashes_[i] != unknown && hashes_[i] != given.hashes_[i])
        fail(backward.function, {"the forward call had another ", names[i], "; pass the same options to both"});
    }
  }

  Precision precision;

 private:
  static constexpr std::array names{"scale",        "softcap",       "causal or window",
                                    "alibi_slopes", "relative bias", "dropout",
                                    "score_mod",    "mask_mod",      "query_lengths or key_lengths",
                                    "align",        "keep",          "keep_keys",
                                    "bias",         "selected_keys"};
  static constexpr std::size_t independent_of_keys = 7;  // the first so many of those
  static constexpr std::uint64_t unknown = 0;
  static constexpr std::uint64_t absent = 1;

  template <class... Numbers>
  static std::uint64_t hash(std::uint64_t start, Numbers... numbers) {
    ((start = split_mix(start ^ std::bit_cast<std::uint64_t>(static_cast<double>(numbers)), 0)), ...);
    return start;
  }

  /// Of every element, or in a larger array of so many samples, which keeps the cost linear in the tokens.
  static std::uint64_t hash_of(const AnyView& array, Index samples) {
    std::uint64_t result = absent;
    const auto size = static_cast<std::uint64_t>(array.size());
    for (Index i = 0; i < min(array.size(), samples); ++i) {
      Index rest = array.size() <= samples ? i : static_cast<Index>(split_mix(0, i) % size);
      Extents<4> at;
      for (int axis = 3; axis >= 0; rest /= array.extents[axis--]) at[axis] = rest % array.extents[axis];
      result = hash(result, array.read(at[0], at[1], at[2], at[3]));
    }
    return result;
  }

  std::array<std::uint64_t, names.size()> hashes_{};
};

}  // namespace heed::detail
