// A checked matrix product, as plain data.
#pragma once

#include "heed/core/buffer.hpp"
#include "heed/core/function_ref.hpp"
#include "heed/problem/token_set.hpp"
#include "heed/problem/weight_block.hpp"

namespace heed::detail {

/// A prepacked B is [strip of columns][depth / depth_step][column within the strip][depth_step]. A strip is 16 columns
/// for float and 8 for double on every back end, so a layer need not know which will run it.
template <class T>
inline constexpr Index strip_width = cache_line_elements<T>;

/// Its columns are padded with zeros to the widest panel of any back end.
template <class T>
inline constexpr Index packed_multiple = 2 * strip_width<T>;

/// A product is worked in blocks of C that are at most this large: BLIS's MC and NC. If B is not prepacked, each block
/// of rows packs it again, so those blocks are twice as tall.
inline constexpr Index gemm_block_rows = 144;
inline constexpr Index gemm_block_columns = 256;

/// With VNNI, a product of so many rows repays the rounding of its B to 16-bit integers.
inline constexpr Index least_int16_gemm_rows = 32;

/// How the packed operands of a product lie, where the elements of B have the type B, and C is summed in T.
template <class B, class T>
struct PackedLayout {
  static constexpr Index terms = 1;                  // of a sum, in an element of A
  static constexpr Index strip = strip_width<T>;     // columns in a strip of B
  static constexpr Index k_stride = strip_width<T>;  // elements across a strip
  static constexpr bool spans_strip = false;  // A tile gets the start of its strip, and finds its own columns in that.

  static constexpr Index steps(Index depth) { return depth; }  // of a micro-kernel's loop
  static constexpr Index strip_size(Index depth) { return depth * k_stride; }
};

template <class Format>
struct PackedLayout<WeightBlock<Format>, float> : WeightFormat<Format> {
  static constexpr Index terms = block_terms;
  static constexpr Index strip = block_columns;
  static constexpr Index k_stride = 1;
  static constexpr bool spans_strip = true;

  static constexpr Index steps(Index depth) { return ceil_div(depth, terms) * WeightBlock<Format>::depth; }
};

template <>
struct PackedLayout<Pair, float> : WeightFormat<Q16> {
  static constexpr Index terms = int16_block_terms;
  static constexpr Index strip = block_columns;
  static constexpr Index k_stride = block_columns;
  static constexpr bool spans_strip = true;

  static constexpr Index steps(Index depth) { return ceil_div(depth, 2); }
};

/// A rectangle of a matrix.
struct Region {
  Index row;
  Index rows;
  Index column;
  Index columns;

  Region transposed() const { return {column, columns, row, rows}; }
};

/// A matrix whose rows are the tokens of [batch, tokens, width] without the padding, or the transpose of one. A plain
/// matrix is a batch of one.
struct GemmOperand {
  AnyView array;
  TokenSet tokens{array.extents[1], array.extents[2]};
  bool is_transposed = false;

  bool operator==(const GemmOperand&) const = default;

  Index rows() const { return is_transposed ? array.extents[3] : tokens.size(); }
  Index columns() const { return is_transposed ? tokens.size() : array.extents[3]; }
  GemmOperand transposed() const { return {array, tokens, !is_transposed}; }

  /// From one row to the next, and from one column to the next, within a block.
  Extents<2> strides() const {
    const Extents<2> plain(array.strides[tokens.each() == 1 ? 1 : 2], array.strides[3]);
    return is_transposed ? Extents<2>(plain[1], plain[0]) : plain;
  }

  /// The matrix, if it has one stride between all its rows; and else a MatrixRef with no data.
  MatrixRef whole() const {
    const Index each = tokens.each();
    if (each != 1 && each != tokens.size() && (each < 0 || array.strides[1] != each * array.strides[2])) return {};
    return {array.data, array.type, strides()[0], strides()[1]};
  }

  /// The region, if it is contiguous rows of T with one stride between them; and else a MatrixRef with no data.
  template <class T>
  MatrixRef in_place(const Region& region) const {
    if (array.type != element_of<T> || strides()[1] != 1) return {};
    if (const MatrixRef all = whole(); all.data != nullptr) return all.from(region.row, region.column);
    MatrixRef found;
    for_each_block(region, [&](const MatrixRef& block, const Region& part) {
      if (part.rows == region.rows && part.columns == region.columns) found = block;
    });
    return found;
  }

  /// Cuts a region into blocks with even strides. `visit(block, part)` is told where each lies within the region.
  HEED_NOINLINE void for_each_block(const Region& region,
                                    FunctionRef<void(const MatrixRef&, const Region&)> visit) const {
    const Region plain = is_transposed ? region.transposed() : region;
    if (const MatrixRef all = whole(); all.data != nullptr && plain.rows > 0)
      return visit(all.from(region.row, region.column), {0, region.rows, 0, region.columns});
    tokens.for_each_span(plain.row, plain.rows, [&](Index b, Index token, Index done, Index length) {
      const Placement place = tokens.place(b);
      const MatrixRef block = array.block(0, place.batch, place.start + token, plain.column);
      const Region part{done, length, 0, plain.columns};
      visit(is_transposed ? block.transposed() : block, is_transposed ? part.transposed() : part);
    });
  }
};

/// Applies a function to each element of some rows of the compute type, in place. They are whole vectors.
using ActivationKernel = void (*)(const MatrixRef& block, Index rows, Index columns);

/// C = A B or C += A B, with or without a bias.
struct GemmProblem {
  const char* function;
  GemmOperand a;
  GemmOperand b{};
  GemmOperand c;
  const void* packed_b = nullptr;  // If given, `b` is not used.
  const void* bias = nullptr;      // of the compute type, one for each column, and padded as a prepacked B is
  bool accumulate = false;

  /// The product is repeated along the first two axes of the three arrays. Prepacked Bs lie end to end.
  Extents<2> batches{1, 1};
  const GemmProblem* next = nullptr;      // another product with the same `a`, which is then packed only once
  ActivationKernel activation = nullptr;  // for each block of C, as soon as it is summed and while it is in cache

  /// Whether `transposed` can be formed. A B that is a layer's strips has rows of padding, which would then count.
  bool can_transpose() const { return next == nullptr && (packed_b != nullptr || b.rows() == a.columns()); }

  /// C' = B' A'. A prepacked B of floats is seen where it lies, and must be one strip.
  template <class T>
  GemmProblem transposed() const {
    GemmProblem result = *this;
    if (packed_b != nullptr)
      result.b = {View<const T, 2>(static_cast<const T*>(packed_b), {a.columns(), c.columns()}, {strip_width<T>, 1})};
    result.a = result.b.transposed();
    result.b = a.transposed();
    result.c = c.transposed();
    result.packed_b = nullptr;
    return result;
  }
};

/// The most rows for ThinGemm. It takes more than a quarter of them only with as few columns.
inline constexpr Index most_thin_rows = 32;

/// Whether a product of these operands is best done with no packing.
template <class T>
bool is_thin(const GemmOperand& a, const GemmOperand& b) {
  const bool is_readable = a.array.type == element_of<T> && b.array.type == element_of<T> &&
                           (b.strides()[0] == 1 || b.strides()[1] == 1 || min(b.rows(), b.columns()) == 1);
  return is_readable && a.rows() > 0 && b.columns() > 0 &&
         a.rows() <= (b.columns() <= most_thin_rows ? most_thin_rows : most_thin_rows / 4);
}

}  // namespace heed::detail
