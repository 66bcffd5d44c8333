// The scratch of one decode task, and the steps on it that do not depend on the instruction set.
#pragma once

#include <algorithm>
#include <memory>

#include "heed/kernels/attention/tasks.hpp"

namespace heed::detail {

template <class T>
struct DecodeBuffers {
  HEED_NOINLINE DecodeBuffers(Arena& arena, const Copier<T>& back_end, const Shape& shape, Index query_count)
      : copier(back_end),
        width(round_up(max(shape.features, 1), copier.lanes)),
        value_width(round_up(shape.value_features, copier.lanes)),
        group(shape.group_size()),
        queries(query_count),
        rows(group * queries) {
    for (T** each : {&q_rows, &q_packed}) *each = arena.take<T>(rows * width);
    for (T** each : {&scores, &weights}) *each = arena.take<T>(rows * decode_keys);
    lane_sums = arena.take<T>(rows * copier.lanes);
    own_state = arena.take<T>(PartialState<T>::size(rows, value_width));
    saved_outputs = arena.take<T>(rows * value_width);
    masks = arena.take<TileMask>(group + 1);
    tile_scratch = arena.take<T>(tile_scratch_size);
    staged_keys = arena.take<T>(decode_keys * width);
    staged_values = arena.take<T>(decode_keys * value_width);
  }

  PartialState<T> state_of(const KeySplit<T>& task, Index split) const {
    T* memory = task.splits == 1 ? own_state : task.states + split * PartialState<T>::size(rows, value_width);
    return {memory, rows, value_width};
  }

  HEED_NOINLINE void load_queries(const Problem& problem, const Operands& operands, const KeySplit<T>& task) const {
    const Index keys = min(problem.sequence(task.batch).keys.valid, decode_keys);
    if (problem.features < width) std::fill_n(q_rows, rows * width, T(0));
    if (problem.features < width) std::fill_n(staged_keys, keys * width, T(0));
    if (problem.value_features < value_width) std::fill_n(staged_values, keys * value_width, T(0));
    for (Index g = 0; g < group; ++g) {
      copier.copy(problem.sequence(task.batch).queries.block(operands.q, task.kv_head * group + g, 0),
                  rows_of(q_rows + g * queries * width, width), queries, problem.features,
                  static_cast<T>(problem.query_factor()));
    }
  }

  /// Finds each head's mask, and returns one that shows the keys that any of them does.
  TileMask& find_masks(const Problem& problem, const ScoreTile& block) const {
    std::construct_at(masks, problem, block);
    if (group == 1 || !problem.masks_differ_by_head()) return masks[0];
    TileMask& any = *std::construct_at(masks + group, masks[0]);
    ScoreTile other = block;
    for (Index g = 1; g < group; ++g) {
      ++other.corner.head;
      any.add_keys_of(*std::construct_at(masks + g, problem, other));
    }
    return any;
  }

  /// So many keys or values. They are read in place if their rows are whole vectors, of type T or of one that the
  /// caller `widens`; and else they are converted and padded.
  HEED_INLINE MatrixRef stage_kv(const MatrixRef& block, Index count, Index features, Index padded, bool widens,
                                 T* staged) const {
    if ((widens || block.type == element_of<T>)&&block.column_stride == 1 && features == padded) return block;
    copier.copy(block, rows_of(staged, padded), count, features);
    return rows_of(staged, padded);
  }

  /// Queues keys or values to be streamed during a product that reads `read` bytes for each tile of rows.
  const Prefetcher& queue(const MatrixRef& block, Index count, Index features, Index read) {
    prefetcher.clear();
    prefetcher.add(block, count, features);
    prefetcher.request_if_gapped();
    const Index row_tiles = rows >= 4 ? rows / 4 : rows / 2 + rows % 2;  // Tiles of 4 rows do it all, if there are any.
    prefetcher.spread_over(row_tiles * read / cache_line);
    return prefetcher;
  }

  /// The hardware would not foresee the few lines of an int8 page's scales.
  HEED_NOINLINE static void prefetch_scales(const Problem& problem, const Operands& operands, const KeySplit<T>& task,
                                            Index key) {
    for (const KvArray* array : {&operands.k, &operands.v}) {
      const std::byte* scales = problem.sequence(task.batch).keys.block(array->scales, task.kv_head, key).data;
      for (Index at = 0; at < decode_keys * size_of<float>; at += cache_line) prefetch(scales, at);
    }
  }

  const Copier<T>& copier;
  Index width;  // features, rounded up to whole vectors
  Index value_width;
  Index group;
  Index queries;
  Index rows;    // by query head, then by query
  T* q_rows;     // [row][feature], scaled
  T* q_packed;   // the same, with the vectors of each tile of rows interleaved
  T* scores;     // [row][key]
  T* weights;    // [row][key]
  T* lane_sums;  // [row][lane]: a row's sum of weights, before the sum across lanes
  T* own_state;  // for a task that has all its head's keys
  T* saved_outputs;
  TileMask* masks;
  T* tile_scratch;
  T* staged_keys;  // with zeros after each row's features
  T* staged_values;
  Prefetcher prefetcher;
};

}  // namespace heed::detail
