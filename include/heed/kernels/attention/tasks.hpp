// The tasks that attention is cut into, as the schedules hand them to the kernels.
#pragma once

#include <atomic>

#include "heed/kernels/attention/staging.hpp"
#include "heed/kernels/gemm/prefetcher.hpp"

namespace heed::detail {

/// Keys in a block of prefill: a multiple of `tile_rows`, unless that would cut a short sequence in two. The edges of a
/// mask tend to fall on powers of two. A block of several pages must be copied, which a few queries cannot repay.
inline Index prefill_keys(const Problem& problem, Index batch, Index tile_rows) {
  const Sequence& sequence = problem.sequence(batch);
  if (sequence.keys.table != nullptr && sequence.queries.valid * problem.group_size() <= max_tile_queries)
    return page_tokens;
  const bool whole = problem.has_masks() || sequence.keys.valid <= max_tile_keys;
  return whole || max_tile_keys % tile_rows == 0 ? max_tile_keys : 96;
}

/// Keys in a block of decode: one page of a cache, so that a block's rows are always evenly spaced.
inline constexpr Index decode_keys = page_tokens;

/// The most K/V heads in a task of decode. A page holds its heads end to end, and memory gives them a fifth faster in
/// that order than one head of each page.
inline constexpr Index max_decode_heads = 8;

/// The most panels in a task of prefill. Their queries and outputs should stay in L2.
constexpr Index max_panels(Index panel_width) { return min(32, 512 / panel_width); }

/// Decode pays a sum across lanes for each score, and prefill pays for its empty lanes. So decode takes a sequence if
/// the queries of all the heads that share a K/V head are at most so many.
constexpr Index max_decode_rows(Index lanes) { return max(lanes / 2, 4); }

inline bool uses_decode(const Shape& shape, Index queries, Index lanes) {
  return queries * shape.group_size() <= max_decode_rows(lanes);
}

/// The states of the queries of one K/V head over some keys: unnormalised outputs, and each row's maximum and sum.
template <class T>
struct PartialState {
  T* outputs;  // [query head][query][width]
  T* max;
  T* sum;

  /// `width` is the value features, rounded up to whole vectors.
  PartialState(T* memory, Index rows, Index width) : outputs(memory), max(memory + rows * width), sum(max + rows) {}
  static Index size(Index rows, Index width) { return round_up(rows * (width + 2), cache_line_elements<T>); }
};

/// Keys [begin, end) of one K/V head. Where a sequence has too few queries to share among threads, its keys are split,
/// as in flash-decoding, and the splits' states are merged.
template <class T>
struct KeySplit {
  Index batch = 0;
  Index kv_head = 0;
  Index begin = 0;
  Index end = 0;
  Index split = 0;                        // which of the head's splits this is
  Index splits = 1;                       // and how many it has
  T* states = nullptr;                    // if several, a PartialState for each
  std::atomic<Index>* pending = nullptr;  // the head's tasks that have yet to end. The last merges the states.
  Index heads = 1;                        // A decode task may go on to the next heads, whose states follow this one's.
};

/// Some consecutive panels of one K/V head. Whole panels come first, by their queries and then by query head. Then the
/// queries that are left over in each head are folded into as few panels as will hold them.
template <class T>
struct PrefillTask : KeySplit<T> {
  using KeySplit<T>::batch;
  using KeySplit<T>::kv_head;
  Index first = 0;
  Index count = 0;
  Index panel_width = 0;
  Index block_keys = 0;

  /// The queries of this task's panel p.
  HEED_NOINLINE ScoreTile panel(const Problem& problem, Index p) const {
    const Index group = problem.group_size();
    const Index queries = problem.sequence(batch).queries.valid;
    const Index left = queries & (panel_width - 1);
    const Index index = first + p;
    const Index beyond = index * panel_width - (queries - left) * group;  // lanes since the last whole panel
    if (group == 1) return problem.tile(batch, kv_head, index * panel_width, beyond < 0 ? panel_width : left);
    if (beyond < 0)
      return problem.tile(batch, kv_head * group + index % group, index / group * panel_width, panel_width);
    ScoreTile tile =
        problem.tile(batch, kv_head * group + beyond / left, queries - left, min(panel_width, group * left - beyond));
    tile.per_head = left;
    tile.skipped = beyond % left;
    return tile;
  }

  /// The first block of the keys that the panels from `front` to `back` may see.
  KeyBlock first_block(const Problem& problem, const ScoreTile& front, const ScoreTile& back) const {
    KeyRange range(problem, batch, front.corner.query,
                   back.corner.query + back.unfolded().queries - front.corner.query);
    range.end = min(range.end, this->end);
    return {range, block_keys, this->begin};
  }

  /// Queues what is read after `block`: the next block; and near the end, the output and the start of `next`, which is
  /// then set to null.
  HEED_NOINLINE void queue_after(const KeyBlock& block, const Problem& problem, const Operands& operands,
                                 const PrefillTask*& next, Prefetcher& prefetcher) const {
    const bool near_end = block.end + block.size >= block.range.end;
    if (!near_end) prefetcher.clear();
    queue_keys(block.next(), problem, operands, prefetcher);
    if (!near_end) return;
    const PrefillTask& task = *std::exchange(next, nullptr);
    queue_queries(operands.out, problem, prefetcher);
    if (task.count == 0) return;
    task.queue_queries(operands.q, problem, prefetcher);
    task.queue_keys(task.first_block(problem, task.panel(problem, 0), task.panel(problem, task.count - 1)), problem,
                    operands, prefetcher);
  }

 private:
  void queue_keys(const KeyBlock& block, const Problem& problem, const Operands& operands,
                  Prefetcher& prefetcher) const {
    if (!block.exists()) return;
    const Placement& place = problem.sequence(batch).keys;
    for (const AnyView* array : {&operands.k.array, &operands.v.array}) {
      prefetcher.add(place.block(*array, kv_head, block.begin), min(block.keys(), place.evenly_spaced(block.begin)),
                     array->extents[3]);
      if (operands.values_in_keys()) return;
    }
  }

  void queue_queries(const AnyView& array, const Problem& problem, Prefetcher& prefetcher) const {
    const ScoreTile last = panel(problem, count - 1).unfolded();
    for (Index p = 0; p < min(count, problem.group_size()); ++p) {
      const ScoreTile tile = panel(problem, p);
      for (HeadPart part(tile); part.exists(); part.next()) {
        const Site& at = part.tile.corner;
        prefetcher.add(problem.sequence(batch).queries.block(array, at.head, at.query),
                       last.corner.query + last.queries - at.query, array.extents[3]);
      }
    }
  }
};

/// Prefill in one arithmetic, as the schedule sees it.
template <class T>
struct PrefillKernel {
  Index (*scratch_bytes)(const Shape&);

  /// `next` is what this thread will probably be given next, to prefetch; or null if the call is too small for that to
  /// pay.
  void (*run)(Arena, const Problem&, const Operands&, const PrefillTask<T>&, const PrefillTask<T>* next);
};

/// What the schedule needs of a back end.
template <class T>
struct ForwardKernels {
  Copier<T> copier;
  Index panel_width;
  Index tile_rows;
  PrefillKernel<T> prefill;
  Index (*decode_scratch_bytes)(const Shape&);
  void (*decode)(Arena, const Problem&, const Operands&, const KeySplit<T>&);
};

/// Some queries of one head against some keys.
struct BackwardPart {
  Index batch;
  Index head;
  Index first_query;
  Index end_query;
  Index first_key;
  Index end_key;
  bool for_queries = true;  // It adds to dQ,
  bool for_keys = true;     // and to dK and dV.
};

struct BackwardKernel {
  Index (*scratch_bytes)(const Shape&);

  /// Adds a part's share to the gradients. `nan_safe` leaves out the terms of hidden keys, and is for data with NaN.
  void (*run)(Arena, const Problem&, const BackwardOperands&, const BackwardPart&, bool nan_safe);
};

}  // namespace heed::detail
