#pragma once

#include <span>

#include "heed/problem/problem.hpp"

namespace heed::detail {

/// The tokens of a batch that are not padding, counted end to end.
class TokenSet {
 public:
  TokenSet(Index batch, Index tokens) : count_(batch), tokens_(tokens) {}
  TokenSet(std::span<const Sequence> sequences, Placement Sequence::*side)
      : count_(std::ssize(sequences)), sequences_(sequences.data()), side_(side) {}

  Placement place(Index b) const { return side_ == nullptr ? Placement{b, 0, tokens_, tokens_} : sequences_[b].*side_; }

  bool operator==(const TokenSet& other) const {
    Index b = 0;
    while (b < min(count_, other.count_) && place(b) == other.place(b)) ++b;
    return b == max(count_, other.count_);
  }

  Index size() const {
    if (side_ == nullptr) return count_ * tokens_;
    Index total = 0;
    for (Index b = 0; b < count_; ++b) total += place(b).valid;
    return total;
  }

  /// Cuts tokens [first, first + count) of the set at the ends of sequences. Each span is `length` tokens of sequence
  /// `b` from `token` on, and has `done` tokens of the cut before it: `visit(b, token, done, length)`.
  template <class Visit>
  void for_each_span(Index first, Index count, const Visit& visit) const {
    Index b = side_ == nullptr && count > 0 ? first / tokens_ : 0;
    Index token = first - b * tokens_;
    for (Index done = 0; done < count; ++b) {
      const Index valid = place(b).valid;
      const Index length = min(count - done, valid - token);
      if (length > 0) visit(b, token, done, length);
      done += max(length, 0);
      token = max(token - valid, 0);
    }
  }

 private:
  Index count_;
  Index tokens_ = 0;
  const Sequence* sequences_ = nullptr;
  Placement Sequence::*side_ = nullptr;
};

}  // namespace heed::detail
