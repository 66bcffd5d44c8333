// The tasks that a forward pass is cut into, as the schedule hands them to the prefill and decode kernels.
#pragma once

#include <atomic>

#include "heed/kernels/attention/staging.hpp"
#include "heed/kernels/gemm/prefetcher.hpp"

namespace heed::detail {

/// Keys in a block of prefill. 96 is a multiple of every back end's `tile_rows`, and measures fastest. But a short
/// sequence is best left in one piece, and the edges of a mask tend to fall on powers of two.
inline Index prefill_keys(const Problem& problem, Index batch) {
  return problem.has_masks() || problem.sequence(batch).keys.valid <= max_tile_keys ? max_tile_keys : 96;
}

/// Keys in a block of decode: one page of a cache, so that a block's rows are always evenly spaced.
inline constexpr Index decode_keys = page_tokens;

/// Decode splits a sequence's keys among tasks, but gives each at least so many.
inline constexpr Index min_split_keys = 8 * decode_keys;

/// The most panels in a task of prefill.
inline constexpr Index max_panels = 16;

/// Whether a sequence goes to decode. Decode pays a sum across lanes for each score, and prefill pays for its empty
/// lanes; but only decode can share one sequence's keys among threads.
inline bool uses_decode(const Problem& problem, Index batch, Index lanes, Index panel_width) {
  const Index queries = problem.sequence(batch).queries.valid;
  return queries <= lanes / 2 ||
         (queries <= panel_width / 2 && KeyRange(problem, batch, 0, queries).size() >= min_split_keys);
}

/// Some consecutive panels of one K/V head. Panels are numbered by their queries first, and then by query head.
struct PrefillTask {
  Index batch = 0;
  Index kv_head = 0;
  Index first = 0;
  Index count = 0;
  Index panel_width = 0;

  /// The queries of this task's panel p.
  HEED_NOINLINE ScoreTile panel(const Problem& problem, Index p) const {
    const Index group = problem.group_size();
    const Index query = (first + p) / group * panel_width;
    const Index left = problem.sequence(batch).queries.valid - query;
    return problem.tile(batch, kv_head * group + (first + p) % group, query, min(panel_width, left));
  }

  /// The first block of the keys that the panels from `front` to `back` may see.
  KeyBlock first_block(const Problem& problem, const ScoreTile& front, const ScoreTile& back) const {
    const Index queries = back.corner.query + back.queries - front.corner.query;
    return {KeyRange(problem, batch, front.corner.query, queries), prefill_keys(problem, batch)};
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
    for (const AnyView* array : {&operands.k.array, &operands.v.array})
      prefetcher.add(place.block(*array, kv_head, block.begin), min(block.keys(), place.evenly_spaced(block.begin)),
                     array->extents[3]);
  }

  void queue_queries(const AnyView& array, const Problem& problem, Prefetcher& prefetcher) const {
    const ScoreTile last = panel(problem, count - 1);
    for (Index p = 0; p < min(count, problem.group_size()); ++p) {
      const Site at = panel(problem, p).corner;
      prefetcher.add(problem.sequence(batch).queries.block(array, at.head, at.query),
                     last.corner.query + last.queries - at.query, array.extents[3]);
    }
  }
};

/// The state of some rows over some keys: unnormalised outputs, and each row's maximum and sum.
template <class T>
struct PartialState {
  T* outputs;  // [row][width]
  T* max;
  T* sum;

  /// `width` is the value features, rounded up to whole vectors.
  PartialState(T* memory, Index rows, Index width) : outputs(memory), max(memory + rows * width), sum(max + rows) {}
  static Index size(Index rows, Index width) { return round_up(rows * (width + 2), cache_line_elements<T>); }
};

/// Keys [begin, end) of one K/V head, for all the queries of all the heads that share it.
template <class T>
struct DecodeTask {
  Index batch;
  Index kv_head;
  Index begin;
  Index end;
  Index split;                         // which of the head's tasks this is
  Index splits;                        // and how many it has
  T* states;                           // if several, a PartialState for each
  std::atomic<Index>* splits_pending;  // how many are still running. The one that ends last merges them all.
};

/// What the schedule needs of a back end.
template <class T>
struct ForwardKernels {
  Copier<T> copier;
  Index panel_width;
  Index (*scratch_bytes)(const Shape&);  // for either task

  /// `next` is what this thread will probably be given next, to prefetch; or null if the call is too small for that to
  /// pay.
  void (*prefill)(Arena, const Problem&, const Operands&, const PrefillTask&, const PrefillTask* next);
  void (*decode)(Arena, const Problem&, const Operands&, const DecodeTask<T>&);
};

}  // namespace heed::detail
