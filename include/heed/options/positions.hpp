// Where tokens stand, for a rotary embedding.
#pragma once

#include <utility>

#include "heed/options/number_list.hpp"

namespace heed {
namespace detail {

struct PositionParts {
  NumberList starts{};
  bool shared = false;  // One start serves all sequences.
  ArrayArgument table{};
  bool per_axis = false;  // The table's first axis is that of a multi-axis Rope.

  /// The table as [axes, batch, tokens], or else the starts as [batch, 1]. `axes` are those of the Rope.
  HEED_NOINLINE AnyView checked(const char* function, Index batch, Index tokens, Index axes) const {
    const bool counted = !table.given();
    AnyView at = counted ? read_list(function, "positions", starts, shared ? 1 : batch, "sequences") : table.view();
    if (per_axis) {
      if (at.rank == 2) at = at.permuted({0, 2, 1, 3});
      if (at.rank < 2 || at.rank > 3 || at.extents[1] != axes) {
        fail(function, {"positions per axis must be [axes, batch, tokens] or [axes, tokens], and the Rope has ", axes,
                        axes == 1 ? " axis; see Rope::multi_axis" : " axes", ", but they are ", table.view().shape()});
      }
    } else if (counted || (at.extents[3] == 1 && at.extents[2] == tokens && batch == 1)) {
      at = at.transposed();
    }
    if (!at.given() || (at.rank > 2 && !per_axis) ||
        (!counted && (at.extents[3] != tokens || (at.extents[2] != 1 && at.extents[2] != batch)))) {
      fail(function, {"positions must be [batch, tokens] = ", Extents<2>(batch, tokens),
                      per_axis ? " for each axis" : "", ", but are ", per_axis ? table.view().shape() : at.shape()});
    }
    for_each_index(Extents<2>(at.extents[1], at.extents[2]), [&](const Extents<2>& which) {
      AnyView row = at;
      row.data = at.at(0, which[0], which[1], 0);
      for (Index i = 0; i < at.extents[3]; ++i)
        whole_number(function, "positions", row, i, -largest_position, largest_position);
    });
    return at;
  }
};

}  // namespace detail

/// Where each token stands.
///
/// Errors: a position that is not whole, or is beyond 2^52, or 2^27 on a 32-bit platform.
///
/// Use: auto y = rope(q, heed::Positions::starts({0, 100}));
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

  /// For a multi-axis Rope, such as time, height and width: [axes, batch, tokens], or [axes, tokens] for all sequences.
  template <AnyArray A>
  static Positions per_axis(A&& table) {
    return detail::PrivateAccess::make<Positions>(
        detail::PositionParts{.table = detail::ArrayArgument(std::forward<A>(table)), .per_axis = true});
  }

 private:
  friend detail::PrivateAccess;
  detail::PositionParts private_;
};

}  // namespace heed
