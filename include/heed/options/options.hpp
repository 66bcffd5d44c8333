// What a caller may ask of attention. docs/contract.md says how the options combine.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "heed/core/precision.hpp"
#include "heed/options/bias.hpp"
#include "heed/options/dropout.hpp"
#include "heed/options/hooks.hpp"
#include "heed/options/number_list.hpp"
#include "heed/options/pattern.hpp"
#include "heed/options/positions.hpp"
#include "heed/options/selected_keys.hpp"

namespace heed {

/// Where the queries stand among the keys: query `i` is at position `i + offset`.
///
/// Use: auto y = heed::attention(q, k, v, {.causal = true, .align = heed::Align::bottom_right()});
class Align {
 public:
  Align() = default;

  /// The first query stands at the first key, as with PyTorch's `is_causal`.
  static Align top_left() { return offset(0); }

  /// The last query stands at the last key, as in decoding and in FlashAttention.
  static Align bottom_right() {
    Align align;
    align.private_.bottom_right = true;
    return align;
  }

  /// The first query of every sequence stands at key n.
  static Align offset(Index n) {
    Align align = offsets({n});
    align.private_.shared = true;
    return align;
  }

  /// An offset for each sequence.
  static Align offsets(NumberList per_sequence) {
    Align align;
    align.private_.offsets = std::move(per_sequence);
    return align;
  }

 private:
  friend detail::PrivateAccess;

  struct Offsets {
    NumberList offsets;
    bool shared = false;
    bool bottom_right = false;
  } private_;
};

namespace detail {

/// Key j is in the band of position p if j <= p + after, and j >= p - before or j < prefix. The prefix is
/// what StreamingLLM calls sink tokens; the option `sinks` is something else.
struct Band {
  static constexpr Index unbounded = 4 * largest_position;
  Index before = unbounded;
  Index after = unbounded;
  Index prefix = 0;
  bool given = false;

  bool operator==(const Band&) const = default;
};

}  // namespace detail

/// The keys near a query's position.
///
/// Errors: a negative count; `last` of no keys.
///
/// Use: auto y = heed::attention(q, k, v, {.window = heed::Window::last(256).and_first(4)});
class Window {
 public:
  Window() = default;

  /// From `before` keys back to `after` keys ahead, inclusive.
  static Window around(Index before, Index after) {
    if (before < 0 || after < 0) {
      detail::fail("Window::around", {"before and after must not be negative, but are ", before, " and ", after});
    }
    Window window;
    window.private_ = {detail::min(before, detail::Band::unbounded), detail::min(after, detail::Band::unbounded), 0,
                       true};
    return window;
  }

  /// The query's own key and the `keys - 1` before it.
  static Window last(Index keys) {
    if (keys < 1) detail::fail("Window::last", {"a window must hold at least 1 key, but holds ", keys});
    return around(keys - 1, 0);
  }

  /// Also the first `keys` of the sequence, however far the window has moved past them.
  Window and_first(Index keys) const {
    if (keys < 0) detail::fail("Window::and_first", {"the count must not be negative, but is ", keys});
    Window window = *this;
    window.private_.prefix = detail::min(keys, detail::Band::unbounded);
    return window;
  }

 private:
  friend detail::PrivateAccess;
  detail::Band private_;
};

/// How many tokens of each sequence are real: a braced list, a range of numbers or an Eigen vector.
///
/// Errors: a count other than the batch's, or a length beyond the tokens.
///
/// Use: auto y = heed::attention(q, k, v, {.key_lengths = {128, 90}});
class Lengths : public NumberList {
 public:
  using NumberList::NumberList;

  /// Sequences laid end to end in a batch of one, with no padding. Sequence `b` is tokens [offsets[b], offsets[b + 1]).
  static Lengths packed(NumberList offsets) {
    Lengths lengths;
    static_cast<NumberList&>(lengths) = std::move(offsets);
    lengths.private_.packed = true;
    return lengths;
  }

 private:
  friend detail::PrivateAccess;

  struct Layout {
    bool packed = false;
  } private_;
};

/// A number for each query head: a braced list, a range of numbers or an Eigen vector.
///
/// Use: auto y = heed::attention(q, k, v, {.sinks = {0.5, -1}});
class PerHead : public NumberList {
 public:
  using NumberList::NumberList;
};

/// A mask in which true or nonzero means visible.
///
/// Errors: rank 3, or a negative number, which is taken for an additive mask.
///
/// Use: auto y = heed::attention(q, k, v, {.keep = mask});
class Keep {
 public:
  Keep() = default;

  /// From an array whose axes of extent 1 broadcast, or from a Pattern.
  template <MaskArray A>
  Keep(A&& mask) : private_{detail::ArrayArgument::by_query(std::forward<A>(mask))} {}

  Keep(const Pattern& pattern) : private_{{}, false, detail::PrivateAccess::of(pattern)} {}

  /// For masks in which true means hidden, as in `nn.MultiheadAttention`.
  template <MaskArray A>
  static Keep where_false(A&& mask) {
    Keep keep(std::forward<A>(mask));
    keep.private_.inverted = true;
    return keep;
  }

 private:
  friend detail::PrivateAccess;

  struct Mask {
    detail::ArrayArgument values;
    bool inverted = false;
    detail::GuardedPointer<const detail::BlockMask> pattern{};
  } private_;
};

/// What a call of attention may ask for. C++ wants designated fields in this order.
///
/// Every option borrows an lvalue and owns a temporary. A borrowed container may be refilled or resized between calls.
struct AttentionOptions {
  std::optional<double> scale{};         // by default 1 / sqrt(features)
  bool causal = false;                   // hides the keys after the query's position
  Align align{};                         // needed where queries and keys differ in number
  Window window{};                       // hides the keys far from the query's position
  Lengths query_lengths{};               // the queries past these are padding, and give zeros
  Lengths key_lengths{};                 // the keys past these are never read
  Keep keep{};                           // [queries, keys], [batch, heads, queries, keys], or a Pattern
  Keep keep_keys{};                      // [batch, keys]: a tokenizer's attention mask
  Bias bias{};                           // added to the scores
  std::optional<double> softcap{};       // softcap x tanh(score / softcap)
  PerHead alibi_slopes{};                // adds -slope x |position - key|
  PerHead sinks{};                       // one more logit in the softmax, with no value
  MaskMod mask_mod{};                    // bool(Site)
  ScoreMod score_mod{};                  // f(score, Site), or {f, derivative}
  Dropout dropout{};                     // falls on the weights
  Precision precision{};                 // by default the Context's; fast() trades a little accuracy for speed
  NumberList parents{};                  // makes a cache's new tokens a tree of drafts; -1 follows its last token
  std::optional<Positions> positions{};  // for a layer's Rope, in place of the tokens' own
  SelectedKeys selected_keys{};          // hides all but these, at a cost that follows their number
};

}  // namespace heed
