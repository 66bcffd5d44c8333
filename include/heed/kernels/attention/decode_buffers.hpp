// The scratch of one decode task, and the steps on it that do not depend on the instruction set.
#pragma once

#include <algorithm>
#include <memory>

#include "heed/kernels/attention/tasks.hpp"

namespace heed::detail {

/// What a task keeps for each of its K/V heads.
template <class T>
struct DecodeHead {
  KeySplit<T> task;
  T* q_rows;     // [row][feature], scaled
  T* q_packed;   // the same, with the vectors of each tile of rows interleaved
  T* q_columns;  // the same as [row / 4][feature][row % 4], for the outliers of int8 keys
  T* lane_sums;  // [row][lane]: a row's sum of weights, before the sum across lanes
  T* own_state;  // for a task that has all the head's keys
};

template <class T>
struct DecodeBuffers {
  HEED_NOINLINE DecodeBuffers(Arena& arena, const Copier<T>& back_end, const Shape& shape, Index query_count,
                              Index head_count)
      : copier(back_end),
        width(round_up(max(shape.features, 1), copier.lanes)),
        value_width(round_up(shape.value_features, copier.lanes)),
        group(shape.group_size()),
        queries(query_count),
        rows(group * queries) {
    for (T** each : {&scores, &weights}) *each = arena.take<T>(rows * decode_keys);
    heads = arena.take<DecodeHead<T>>(head_count);
    for (Index i = 0; i < head_count; ++i) {
      const DecodeHead<T> head{{},
                               arena.take<T>(rows * width),
                               arena.take<T>(rows * width),
                               arena.take<T>(round_up(rows, 4) * width),
                               arena.take<T>(rows * copier.lanes),
                               arena.take<T>(state_size())};
      if (heads != nullptr) std::construct_at(heads + i, head);
    }
    saved_outputs = arena.take<T>(rows * value_width);
    masks = arena.take<TileMask>(group + 1);
    tile_scratch = arena.take<T>(tile_scratch_size);
    staged_keys = arena.take<T>(decode_keys * width);
    staged_values = arena.take<T>(decode_keys * value_width);
  }

  Index state_size() const { return PartialState<T>::size(rows, value_width); }

  PartialState<T> state_of(const DecodeHead<T>& head) const {
    const KeySplit<T>& task = head.task;
    return {task.splits == 1 ? head.own_state : task.states + task.split * state_size(), rows, value_width};
  }

  /// Gives each head its part of the task, and its queries.
  HEED_NOINLINE void start(const Problem& problem, const Operands& operands, const KeySplit<T>& task) {
    const Index keys = min(problem.sequence(task.batch).keys.valid, decode_keys);
    if (problem.features < width) std::fill_n(staged_keys, keys * width, T(0));
    if (problem.value_features < value_width) std::fill_n(staged_values, keys * value_width, T(0));
    for (Index i = 0; i < task.heads; ++i) {
      DecodeHead<T>& head = heads[i];
      head.task = task;
      head.task.kv_head += i;
      head.task.pending += i;
      if (task.splits > 1) head.task.states += i * task.splits * state_size();
      if (problem.features < width) std::fill_n(head.q_rows, rows * width, T(0));
      for (Index g = 0; g < group; ++g) {
        copier.copy(problem.sequence(task.batch).queries.block(operands.q, head.task.kv_head * group + g, 0),
                    rows_of(head.q_rows + g * queries * width, width), queries, problem.features,
                    static_cast<T>(problem.query_factor()));
      }
      for (Index r = 0; operands.k.outliers.given() && r < round_up(rows, 4); ++r) {
        T* column = head.q_columns + r / 4 * 4 * width + r % 4;
        for (Index f = 0; f < width; ++f) column[4 * f] = head.q_rows[min(r, rows - 1) * width + f];
      }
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

  /// So many keys or values, as rows of whole vectors. They are read in place if they have type T or one that the
  /// caller `widens`, and else converted and padded with zeros. In place, a row's last vector may run on into the next
  /// rows, of which `spare` follow the last.
  HEED_INLINE MatrixRef stage_kv(const MatrixRef& block, Index count, Index features, Index padded, bool widens,
                                 Index spare, T* staged) const {
    const Index readable = block.row_stride == features ? (1 + spare) * features : features;
    if ((widens || block.type == element_of<T>)&&block.column_stride == 1 && readable >= padded) return block;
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

  /// The hardware would not foresee the few lines of an int8 page's scales and outliers.
  HEED_NOINLINE static void prefetch_scales(const Problem& problem, const Operands& operands, Index batch,
                                            Index kv_head, Index key) {
    for (const AnyView* plane : {&operands.k.scales, &operands.k.outliers, &operands.v.scales}) {
      const std::byte* first = problem.sequence(batch).keys.block(*plane, kv_head, key).data;
      for (Index at = 0; at < decode_keys * plane->extents[3] * 4; at += cache_line) prefetch(first, at);
    }
  }

  const Copier<T>& copier;
  Index width;  // features, rounded up to whole vectors
  Index value_width;
  Index group;
  Index queries;
  Index rows;  // by query head, then by query
  DecodeHead<T>* heads;
  T* scores;   // [row][key]
  T* weights;  // [row][key]
  T* saved_outputs;
  TileMask* masks;
  T* tile_scratch;
  T* staged_keys;  // with zeros after each row's features
  T* staged_values;
  Prefetcher prefetcher;
};

}  // namespace heed::detail
