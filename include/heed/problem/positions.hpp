// Where tokens stand, for a rotary embedding.
#pragma once

#include <utility>

#include "heed/problem/number_list.hpp"

namespace heed {
namespace detail {

struct PositionParts {
  NumberList starts{};
  bool shared = false;  // One start serves all sequences.
  ArrayArgument table{};

  /// The table as [batch, tokens], or else the starts as [batch, 1].
  HEED_NOINLINE AnyView checked(const char* function, Index batch, Index tokens) const {
    const bool counted = !table.given();
    AnyView at = counted ? read_list(function, "positions", starts, shared ? 1 : batch, "sequences") : table.view();
    if (counted || (at.extents[3] == 1 && at.extents[2] == tokens && batch == 1)) at = at.transposed();
    if (!at.given() || at.rank > 2 ||
        (!counted && (at.extents[3] != tokens || (at.extents[2] != 1 && at.extents[2] != batch)))) {
      fail(function, {"positions must be [batch, tokens] = ", Extents<2>(batch, tokens), ", but are ", at.shape()});
    }
    for (Index b = 0; b < at.extents[2]; ++b) {
      AnyView row = at;
      row.data = at.at(0, 0, b, 0);
      for (Index i = 0; i < at.extents[3]; ++i)
        whole_number(function, "positions", row, i, -largest_position, largest_position);
    }
    return at;
  }
};

}  // namespace detail

/// Where each token stands.
class Positions {
 public:
  /// Every sequence counts up from `first`.
  Positions(Index first = 0) : private_{NumberList{first}, true} {}

  /// Each sequence counts up from its own start.
  static Positions starts(NumberList per_sequence) {
    return detail::PrivateAccess::make<Positions>(detail::PositionParts{std::move(per_sequence)});
  }

  /// A position for every token: [batch, tokens], or [tokens] for all sequences.
  template <NumberArray A>
  static Positions per_token(A&& table) {
    return detail::PrivateAccess::make<Positions>(
        detail::PositionParts{.table = detail::ArrayArgument(std::forward<A>(table))});
  }

 private:
  friend detail::PrivateAccess;
  detail::PositionParts private_;
};

}  // namespace heed
