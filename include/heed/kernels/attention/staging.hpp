// How the attention kernels get at K and V, and write a row's maximum and sum. Nothing here depends on the instruction
// set.
#pragma once

#include <cmath>
#include <limits>

#include "heed/kernels/gemm/copier.hpp"
#include "heed/problem/visibility.hpp"

namespace heed::detail {

/// The elements of `tile_scratch`, a buffer that a step on a tile of scores may overwrite.
inline constexpr Index tile_scratch_size = max_tile_queries * max_tile_keys;

/// Keys or values as rows of the compute type.
template <class T>
struct Rows {
  const T* data = nullptr;
  Index stride = 0;

  const T* row(Index i) const { return data + i * stride; }
  Rows from(Index i) const { return {row(i), stride}; }
};

/// The keys of a tile in K, or its values in V: read in place if possible, and else converted into `buffer`. Rows far
/// apart, as a fused projection leaves them, fall in few cache sets, so those that will be `reused` are copied too.
template <class T>
HEED_NOINLINE Rows<T> stage_kv(const Copier<T>& copier, const Problem& problem, const KvArray& source,
                               const ScoreTile& tile, bool reused, T* buffer) {
  const Placement& place = problem.sequence(tile.corner.batch).keys;
  const Index head = tile.corner.head / problem.group_size();
  const Index width = source.array.extents[3];
  const Index stride = round_up(width, copier.lanes);
  for (Index done = 0, count = 0; done < tile.keys; done += count) {
    const Index key = tile.corner.key + done;
    const MatrixRef from = place.block(source.array, head, key);
    count = source.scales.given() ? 1 : min(place.evenly_spaced(key), tile.keys - done);
    if (count == tile.keys && from.type == element_of<T> && from.column_stride == 1 &&
        (from.row_stride == width || !reused))
      return {from.as<const T>(), from.row_stride};
    const T scale = source.scales.given() ? *place.block(source.scales, head, key).template as<const float>() : 1;
    copier.copy(from, rows_of(buffer + done * stride, stride), count, width, scale);
    if (source.outliers.given())
      place.block(source.outliers, head, key).template as<const KeyOutliers>()->add_to(buffer + done * stride);
  }
  return {buffer, stride};
}

/// What a row's weights are divided by. A row that saw no key has only zeros to divide.
template <class T>
T denominator(const Problem& problem, Index head, T max, T sum) {
  if (sum == 0) return 1;
  return problem.sinks.given() ? sum + std::exp(static_cast<T>(problem.sink(head)) - max) : sum;
}

template <class T>
HEED_NOINLINE void write_softmax_stats(const Operands& operands, const Placement& place, Index head, Index query, T max,
                                       T sum) {
  *place.block(operands.max, head, query).template as<T>() = sum == 0 ? -infinity<T> : max;
  *place.block(operands.sum, head, query).template as<T>() = sum;
}

/// The results of a sequence's padding queries, in some heads.
template <class T>
void write_padding(const Copier<T>& copier, const Operands& operands, const Placement& place, Index first,
                   Index heads) {
  for (Index head = first; place.valid < place.padded && head < first + heads; ++head) {
    copier.fill(place.block(operands.out, head, place.valid), place.padded - place.valid, operands.out.extents[3],
                T(0));
    for (Index query = place.valid; operands.max.given() && query < place.padded; ++query)
      write_softmax_stats(operands, place, head, query, T(0), T(0));
  }
}

}  // namespace heed::detail
