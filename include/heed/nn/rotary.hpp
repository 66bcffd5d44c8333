// How a layer turns its heads by its Rope.
#pragma once

#include "heed/attention/rope.hpp"

namespace heed::detail {

/// Some tokens of [batch, heads, tokens, features]. `out` may be `x`.
struct TokenRotation {
  AnyView out;
  AnyView x;
  TokenSet tokens;
  bool as_queries;  // They stand where the problem's queries do, and else where its keys do.
  double direction = 1;
  Index last = largest_position;  // Unless the call gives positions, no token stands beyond this.
};

template <class S>
void rotate_tokens(const Rope& rope, const Problem& problem, const TokenRotation& turn, Context& context) {
  if (rope.frequencies().empty()) return;
  const AnyView& given = problem.rotary_positions;
  const auto position = [&](Index b, Index token, Index axis) {
    const Sequence& sequence = problem.sequence(b);
    const Index own = turn.as_queries ? problem.query_position(b, token) : token;
    if (!given.given()) return static_cast<double>(min(own, turn.last));
    if (!problem.has_rotary_starts) {
      const Placement& place = turn.as_queries ? sequence.queries : sequence.keys;
      return given.read(0, axis, place.batch, place.start + token);
    }
    return given.read(0, 0, b, 0) + static_cast<double>(own - (turn.as_queries ? sequence.offset : 0));
  };
  PrivateAccess::of(rope).template rotate<S>(
      turn.out, turn.x, turn.tokens, given.extents[1] > 1,
      [&](Index b, Index token, Index axis) { return turn.direction * position(b, token, axis); }, context);
}

}  // namespace heed::detail
