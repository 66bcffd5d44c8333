#pragma once

#include "heed/core/any_view.hpp"
#include "heed/core/buffer.hpp"
#include "heed/problem/problem.hpp"

namespace heed::detail {

/// Packed weights are [strip][input][output within the strip]. A strip is one cache line of the compute type wide on
/// every back end, so a layer need not know which will run it.
template <class T>
inline constexpr Index strip_width = cache_line / size_of<T>;

/// The outputs are padded with zeros to the widest tile of any back end.
template <class T>
inline constexpr Index packed_multiple = 2 * strip_width<T>;

/// The real tokens of an array of [batch, tokens, width].
class TokenSet {
 public:
  TokenSet(Index batch, Index tokens) : count_(batch), tokens_(tokens) {}
  TokenSet(std::span<const Sequence> sequences, Placement Sequence::*side)
      : count_(std::ssize(sequences)), sequences_(sequences.data()), side_(side) {}

  Index sequences() const { return count_; }
  Placement place(Index b) const { return side_ == nullptr ? Placement{b, 0, tokens_, tokens_} : sequences_[b].*side_; }

  Index size() const {
    if (side_ == nullptr) return count_ * tokens_;
    Index total = 0;
    for (Index b = 0; b < count_; ++b) total += place(b).valid;
    return total;
  }

  /// Cuts tokens [first, first + count) of the set at the ends of sequences: `visit(b, token, done, length)`.
  template <class Visit>
  void for_each_run(Index first, Index count, const Visit& visit) const {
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

/// A checked call of a Linear.
struct LinearProblem {
  const char* function;
  AnyView x;    // [1, batch, tokens, inputs]
  AnyView out;  // [1, batch, tokens, outputs]
  TokenSet tokens;
  const void* weights;
  const void* bias;  // of the compute type, padded
  Index inputs;
  Index outputs;
};

}  // namespace heed::detail
