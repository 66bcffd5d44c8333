// How a layer rotates its heads by its Rope.
#pragma once

#include "heed/autograd/attention_plan.hpp"

namespace heed::detail {

/// Which tokens of [1, heads, tokens, features] a rotation takes, and where they stand.
struct TokenRotation {
  TokenSet tokens;
  bool as_queries;                // They stand where the plan's queries do, and else where its keys do.
  Index last = largest_position;  // Unless the call gives positions, no token stands beyond this.
};

/// Forward if `direction` is 1, and back if it is -1. `out` may be `x`.
template <class S>
void rotate_tokens(const Rope& rope, const AttentionPlan& plan, const TokenRotation& which, const AnyView& out,
                   const AnyView& x, double direction, Context& context) {
  if (rope.frequencies().empty()) return;
  const Problem& problem = plan.problem;
  const AnyView& given = problem.rotary_positions;
  const auto position = [&](Index b, Index token, Index axis) {
    const Sequence& sequence = plan.given[to_size(b)];
    const Index own = which.as_queries ? problem.query_position(b, token) : token;
    if (!given.given()) return static_cast<double>(min(own, which.last));
    if (!problem.has_rotary_starts) {
      const Placement& place = which.as_queries ? sequence.queries : sequence.keys;
      return given.read(0, axis, place.batch, place.start + token);
    }
    return given.read(0, 0, b, 0) + static_cast<double>(own - (which.as_queries ? sequence.offset : 0));
  };
  PrivateAccess::of(rope).template rotate<S>(
      out, x, which.tokens, given.extents[1] > 1,
      [&](Index b, Index token, Index axis) { return direction * position(b, token, axis); }, context);
}

/// The same on a Var.
template <class S, Mode M>
Var<S, 4, M> rotated(Var<S, 4, M> heads, const std::optional<Rope>& rope, const Plan& plan,
                     const TokenRotation& which) {
  if (!rope || rope->frequencies().empty()) return heads;
  return map_linearly(std::move(heads),
                      [kept = Kept<Rope, M>(*rope), plan, which](auto out, auto x, bool back, Context& context) {
                        rotate_tokens<S>(kept, *plan, which, out, x, back ? -1 : 1, context);
                      });
}

/// The rotation of new keys. With a cache they are the queries' own tokens, and stand where those do.
inline TokenRotation key_rotation(const AttentionPlan& plan) {
  return plan.paging.appending ? TokenRotation{plan.queries(), true} : TokenRotation{plan.keys(), false};
}

}  // namespace heed::detail
