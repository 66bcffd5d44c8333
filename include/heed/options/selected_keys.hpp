#pragma once

#include "heed/options/option_storage.hpp"
#include "heed/options/tile.hpp"

namespace heed {

class Context;

namespace detail {

struct Operands;
struct Problem;

/// All that attention does with a selection. It is reached through this table, so that only a file which makes a
/// SelectedKeys compiles it.
struct SelectionKernels {
  void (*check)(const Problem& problem, Context& context);

  /// Clears the bits of a tile's sites that are not selected. The weights and the backward pass take it as such a mask.
  void (*intersect)(const Problem& problem, const ScoreTile& tile, QueryBits* bits);
  void (*forward)(const Problem& problem, const Operands& operands, Element compute_type, Context& context);
};

}  // namespace detail

/// The keys that each query may see, as signed integers: [batch, K/V heads, queries, k], [queries, k] or [k]. The first
/// three axes broadcast if their extent is 1. The indices come in any order, and -1 selects nothing.
///
/// Errors: an index that is out of range, or is twice in its row.
///
/// Use: auto y = heed::attention(q, k, v, {.selected_keys = heed::top_k(x, 64).indices});
class SelectedKeys {
 public:
  SelectedKeys() = default;

  /// From the indices.
  template <AnyArray A>
  SelectedKeys(A&& indices);

 private:
  friend detail::PrivateAccess;

  struct Indices {
    detail::ArrayArgument values;
    const detail::SelectionKernels* kernels = nullptr;
  } private_;
};

}  // namespace heed
