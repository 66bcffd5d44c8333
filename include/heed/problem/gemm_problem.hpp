// A checked matrix product, as plain data.
#pragma once

#include "heed/core/buffer.hpp"
#include "heed/core/function_ref.hpp"
#include "heed/problem/token_set.hpp"

namespace heed::detail {

/// A prepacked B is [strip of columns][depth][column within the strip]. A strip is one cache line of the compute type
/// wide on every back end, so a layer need not know which will run it.
template <class T>
inline constexpr Index strip_width = cache_line / size_of<T>;

/// Its columns are padded with zeros to the widest tile of any back end.
template <class T>
inline constexpr Index packed_multiple = 2 * strip_width<T>;

/// A rectangle of a matrix.
struct Region {
  Index row;
  Index rows;
  Index column;
  Index columns;

  Region transposed() const { return {column, columns, row, rows}; }
};

/// A matrix with a row for each token of a set, in an array of [batch, tokens, width]; or the transpose of one.
struct TokenMatrix {
  AnyView array;
  TokenSet tokens{array.extents[1], array.extents[2]};
  bool is_transposed = false;

  Index rows() const { return is_transposed ? array.extents[3] : tokens.size(); }
  Index columns() const { return is_transposed ? tokens.size() : array.extents[3]; }
  TokenMatrix transposed() const { return {array, tokens, !is_transposed}; }

  /// Cuts a region into blocks with even strides. `visit(block, part)` is told where each lies within the region.
  HEED_NOINLINE void for_each_block(const Region& region, FunctionRef<void(const Block&, const Region&)> visit) const {
    const Region plain = is_transposed ? region.transposed() : region;
    tokens.for_each_run(plain.row, plain.rows, [&](Index b, Index token, Index done, Index length) {
      const Placement place = tokens.place(b);
      const Block block = array.block(0, place.batch, place.start + token, plain.column);
      const Region part{done, length, 0, plain.columns};
      visit(is_transposed ? block.transposed() : block, is_transposed ? part.transposed() : part);
    });
  }
};

/// C = A B, C = A B + bias, or C += A B.
struct GemmProblem {
  const char* function;
  TokenMatrix a;
  TokenMatrix b;
  TokenMatrix c;
  const void* packed_b = nullptr;  // If given, it is read in place of `b`.
  const void* bias = nullptr;      // of the compute type, one for each column, and padded as a prepacked B is
  bool accumulate = false;
  Extents<2> batches{1, 1};  // The product is repeated along the first two axes of the three arrays.
};

}  // namespace heed::detail
