#pragma once

#include <algorithm>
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

  /// The tokens in each sequence, if it was made as all those of a batch, and else -1.
  Index each() const { return side_ == nullptr ? tokens_ : -1; }

  Index size() const {
    if (side_ == nullptr) return count_ * tokens_;
    return count_ == 0 ? 0 : place(count_ - 1).before + place(count_ - 1).valid;
  }

  /// Cuts tokens [first, first + count) of the set at the ends of sequences. Each span is `length` tokens of sequence
  /// `b` from `token` on, and has `done` tokens of the cut before it: `visit(b, token, done, length)`.
  template <class Visit>
  void for_each_span(Index first, Index count, const Visit& visit) const {
    if (count <= 0) return;
    Index b = sequence_of(first);
    Index token = first - (side_ == nullptr ? b * tokens_ : place(b).before);
    for (Index done = 0; done < count; ++b) {
      const Index valid = place(b).valid;
      const Index length = min(count - done, valid - token);
      if (length > 0) visit(b, token, done, length);
      done += max(length, 0);
      token = 0;
    }
  }

 private:
  Index sequence_of(Index token) const {
    if (side_ == nullptr) return token / tokens_;
    const auto starts_later = [this](Index wanted, const Sequence& sequence) {
      return wanted < (sequence.*side_).before;
    };
    return std::upper_bound(sequences_, sequences_ + count_, token, starts_later) - sequences_ - 1;
  }

  Index count_;
  Index tokens_ = 0;
  const Sequence* sequences_ = nullptr;
  Placement Sequence::*side_ = nullptr;
};

}  // namespace heed::detail
