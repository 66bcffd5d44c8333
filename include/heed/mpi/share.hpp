#pragma once

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "heed/options/number_list.hpp"

namespace heed::mpi {

/// The tokens from `begin` up to `end`.
struct Stretch {
  Index begin = 0;  // the first token
  Index end = 0;    // past the last

  /// The number of tokens.
  Index size() const { return end - begin; }
  bool operator==(const Stretch&) const = default;
};

/// Which tokens of a sequence one rank holds. Its arrays have them end to end, in order.
///
/// Use: const heed::mpi::Share mine = group.share(tokens);
class Share {
 public:
  /// No tokens.
  Share() = default;

  /// A share of any stretches, in rising order. They are checked by the call that takes it, so that an error reaches
  /// every rank.
  explicit Share(std::vector<Stretch> stretches) : stretches_(std::move(stretches)) {}

  /// A share that gives each rank the same causal work. The sequence is cut into 2 x `ranks` stretches, and rank r
  /// takes the r-th from each end.
  static Share balanced(Index tokens, int rank, int ranks) {
    if (tokens < 0 || tokens > detail::largest_position || rank < 0 || rank >= ranks) {
      detail::fail("mpi::Share::balanced", {"expected 0 to ", detail::largest_position, " tokens and a rank below ",
                                            ranks, ", but got ", tokens, " and ", rank});
    }
    const Index parts = Index{2} * ranks;
    const auto edge = [&](Index part) { return tokens / parts * part + detail::min(part, tokens % parts); };
    return Share({{edge(rank), edge(rank + 1)}, {edge(parts - 1 - rank), edge(parts - rank)}});
  }

  /// The stretches, in rising order.
  std::span<const Stretch> stretches() const& { return stretches_; }
  void stretches() const&& = delete;

  /// The number of tokens in all the stretches.
  Index size() const {
    Index total = 0;
    for (const Stretch& stretch : stretches_) total += stretch.size();
    return total;
  }

  /// Where this rank's token number `index` stands in the whole sequence.
  Index position(Index index) const {
    Index left = index;
    for (const Stretch& stretch : stretches_) {
      if (left >= 0 && left < stretch.size()) return stretch.begin + left;
      left -= stretch.size();
    }
    detail::fail("mpi::Share::position", {"there is no token ", index, " in a share of ", size()});
  }

 private:
  std::vector<Stretch> stretches_;
};

}  // namespace heed::mpi
