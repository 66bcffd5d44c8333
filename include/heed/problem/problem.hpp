// A checked attention call, as plain data. It borrows from the arguments, the options and the context.
#pragma once

#include <cstdlib>
#include <span>

#include "heed/options/dropout.hpp"
#include "heed/options/options.hpp"
#include "heed/problem/tokens.hpp"
#include "heed/problem/tree.hpp"

namespace heed::detail {

/// The sizes that decide how much scratch a call needs.
struct Shape {
  Index batch = 0;  // how many sequences. In a Site or a task, `batch` is the index of one.
  Index heads = 0;
  Index kv_heads = 0;
  Index queries = 0;  // This and `keys` are padded lengths.
  Index keys = 0;
  Index features = 0;
  Index value_features = 0;

  /// How many query heads share each K/V head.
  Index group_size() const { return kv_heads == 0 ? 1 : heads / kv_heads; }
};

struct Sequence {
  Placement queries;
  Placement keys;
  Index offset = 0;  // Query i stands at position i + offset among the keys.
};

/// Sets `before` on one side of each sequence, as a TokenSet needs.
inline void count_tokens(std::span<Sequence> sequences, Placement Sequence::*side) {
  Index total = 0;
  for (Sequence& sequence : sequences) (sequence.*side).before = std::exchange(total, total + (sequence.*side).valid);
}

/// A bias by `key - position`.
struct RelativeBias {
  AnyView table;                   // [heads, columns]
  const Index* buckets = nullptr;  // the column of each distance, where that is not the distance itself
  Index reach = 0;

  Index column(Index distance) const {
    const Index clamped = max(-reach, min(distance, reach)) + reach;
    return buckets == nullptr ? clamped : buckets[clamped];
  }

  /// One head's bias at `count` distances: `start`, `start + step`, and so on.
  template <class T>
  HEED_NOINLINE void read(Index head, Index start, Index step, Index count, T* to) const {
    for (Index t = 0, previous = -1; t < count; ++t) {
      const Index at = column(start + step * t);
      to[t] = at == std::exchange(previous, at) ? to[t - 1] : table.read<T>(0, 0, head, at);
    }
  }
};

struct Problem : Shape {
  const char* function = nullptr;
  std::span<const Sequence> sequences;
  Index max_keys = 0;  // `keys`, or as many as a cache can come to hold

  double scale = 1;
  const void* bahdanau_vector = nullptr;  // a: if given, a score is scale x a . tanh(q + k). Compute type, zero-padded.
  double softcap = 0;                     // 0 for none
  Band band;
  DenseMask keep;
  DenseMask keep_keys;
  const BlockMask* pattern = nullptr;
  const MaskMod* mask_mod = nullptr;
  AnyView selected_keys;
  const SelectionKernels* selection = nullptr;  // null if all keys are selected
  AnyView bias;
  RelativeBias relative;
  AnyView alibi_slopes;
  AnyView sinks;
  const ScoreHook* score_mod = nullptr;
  const ScoreHook* score_mod_derivative = nullptr;
  DropoutRule dropout;
  Precision precision;
  std::span<const TreeNode> tree;  // If not empty, the queries and the last keys are its nodes.
  AnyView rotary_positions;        // a call's own: [axes, batch, tokens], or each sequence's start
  bool has_rotary_starts = false;

  /// Positions count within a rolling cache, so a query stands no further than `last_position` from its first keys.
  /// A layer with a Rope gives `first_queries`, which are rotated to stand there.
  bool positions_in_cache = false;
  AnyView first_queries;

  const Sequence& sequence(Index b) const { return sequences[to_size(b)]; }

  Index last_position() const { return band.prefix + band.before; }

  /// Where a key stands. That is its index, unless it is in a tree.
  Index key_position(Index b, Index key) const {
    const Index root = sequence(b).offset;
    return tree.empty() || key < root ? key : root + tree[to_size(key - root)].depth;
  }
  Index query_position(Index b, Index query) const { return key_position(b, query + sequence(b).offset); }

  /// Whether the call's own positions put a sequence's last query anywhere but at its usual one.
  bool moves_last_query(Index b) const {
    const Placement& place = sequence(b).queries;
    if (has_rotary_starts) return rotary_positions.read(0, 0, b, 0) != static_cast<double>(sequence(b).offset);
    for (Index axis = 0; axis < rotary_positions.extents[1]; ++axis) {
      const double given = rotary_positions.read(0, axis, place.batch, place.start + place.valid - 1);
      if (given != static_cast<double>(query_position(b, place.valid - 1))) return true;
    }
    return false;
  }

  /// Whether the queries are turned a second time, to where they stand from a stream's first keys.
  bool needs_first_queries(Index rotary_axes) const { return positions_in_cache && band.prefix > 0 && rotary_axes > 0; }

  /// Whether a tile may hold first keys that the queries stand nearer to than their positions say.
  bool has_near_keys(const ScoreTile& tile) const {
    const Index root = tree.empty() ? band.prefix : sequence(tile.corner.batch).offset;
    return positions_in_cache && min(tile.corner.key, root) < band.prefix;
  }

  /// The key's position less the query's.
  Index distance(Index b, Index query, Index key) const {
    const Index from = query_position(b, query);
    const Index to = key_position(b, key);
    return to - (positions_in_cache && to < band.prefix ? min(from, last_position()) : from);
  }

  ScoreTile tile(Index b, Index head, Index query, Index count) const {
    return {{b, head, query, 0, query + sequence(b).offset}, count, 0};
  }

  bool has_masks() const {
    return keep.values.given() || keep_keys.values.given() || pattern != nullptr || mask_mod != nullptr ||
           selection != nullptr;
  }
  bool has_distance_bias() const { return relative.table.given() || alibi_slopes.given(); }
  bool has_bias() const { return has_distance_bias() || bias.given(); }

  bool changes_scores() const { return softcap != 0 || has_bias() || score_mod != nullptr || first_queries.given(); }

  /// Whether a score may be -inf, and so its key hidden, where the masks show it.
  bool scores_may_hide() const { return bias.given() || relative.table.given() || score_mod != nullptr; }
  bool masks_differ_by_head() const {
    return keep.values.strides[1] != 0 || (pattern != nullptr && pattern->extents()[1] > 1) || mask_mod != nullptr;
  }

  /// What Q is multiplied by as it is packed.
  double query_factor() const { return bahdanau_vector == nullptr ? scale : 1; }

  double sink(Index head) const { return sinks.given() ? sinks.read(0, 0, 0, head) : -infinity<double>; }
};

/// The arrays of a forward pass. `max` and `sum`, if given, are [batch, heads, queries, 1] of the compute type.
struct Operands {
  AnyView q;
  KvArray k;
  KvArray v;
  AnyView out;
  AnyView max;
  AnyView sum;

  /// Whether each value is the start of its key, as in latent attention. It then need not be fetched or copied again.
  bool values_in_keys() const {
    return v.array.data == k.array.data && v.array.type == k.array.type && v.array.strides == k.array.strides &&
           v.array.extents[3] <= k.array.extents[3];
  }
};

/// The arrays of `attention_weights`. Where `heads` or `queries` is given, `out` holds only those.
struct WeightOperands {
  AnyView q;
  KvArray k;
  AnyView out;
  AnyView heads;
  AnyView queries;
};

/// The arrays of a backward pass. The state and the gradients are of the compute type. `dbias`, if given, has the
/// layout of the problem's dense bias or relative table.
struct BackwardOperands : Operands {
  AnyView grad_out;
  AnyView dq;
  AnyView dk;
  AnyView dv;
  AnyView dbias;
};

/// Rounding a key to 16 bits pays only if so many queries read it.
inline constexpr Index least_int16_rows = 64;

/// Whether a sequence has enough queries for each key, and keys for each query, that products in 16 bits repay their
/// packing.
///
/// A backward pass must round the scores just as its state's were, and rounds the keys again for each query head. So a
/// call that `has_state` needs more queries in each head.
inline bool suits_int16(const Problem& problem, Index batch, bool has_state) {
  if (has_state && problem.sequence(batch).queries.valid < least_int16_rows / 2) return false;
  const Index rows = problem.sequence(batch).queries.valid * problem.group_size();
  const Band& band = problem.band;
  const Index keys = min(problem.sequence(batch).keys.valid, band.before + band.after + band.prefix + 1);
  const Index width = problem.features + problem.value_features;
  const bool wide = problem.features >= 16 && max(problem.features, problem.value_features) <= 4096 && width >= 64;
  return problem.bahdanau_vector == nullptr && problem.selection == nullptr && wide && rows >= least_int16_rows &&
         keys >= 32 && min(rows, 4096) * min(keys, 4096) * width >= 1 << 19;
}

}  // namespace heed::detail
