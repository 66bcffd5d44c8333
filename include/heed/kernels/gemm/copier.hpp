// Strided, converting copies between floating types, for packing and staging. int8 can be a source too. What they
// write does not depend on the strides, so neither do a kernel's bits.
#pragma once

#include <utility>

#include "heed/core/any_view.hpp"

namespace heed::detail {

/// Copies through the compute type T. The two vector loops come from a back end, in copy.inl.
template <class T>
struct Copier {
  Index lanes;

  /// For contiguous rows of at least a vector. Returns false, having done nothing, if it cannot convert between the
  /// types.
  bool (*copy_vectors)(const MatrixRef& from, const MatrixRef& to, Index rows, Index columns, T factor);

  /// For extents that are multiples of `lanes`. `rows` and `columns` are those of `to`.
  void (*transpose_squares)(const T* from, Index from_stride, T* to, Index to_stride, Index rows, Index columns,
                            T factor);

  /// to = factor x from
  HEED_NOINLINE void copy(const MatrixRef& from, const MatrixRef& to, Index rows, Index columns, T factor = 1) const {
    if (rows == 0 || columns == 0) return;
    if (to.column_stride != 1 && to.row_stride == 1)
      return copy(from.transposed(), to.transposed(), columns, rows, factor);
    const bool transposes = to.column_stride == 1 && from.column_stride != 1 && from.row_stride == 1;
    const int conversions = (from.type != element_of<T>)+(to.type != element_of<T>);
    if (conversions + transposes > 1) return copy_in_two_steps(from, to, rows, columns, factor);

    Index whole_rows = transposes ? rows & -lanes : rows;
    const Index whole_columns = transposes || columns < lanes ? columns & -lanes : columns;
    if (transposes) {
      transpose_squares(from.as<T>(), from.column_stride, to.as<T>(), to.row_stride, whole_rows, whole_columns, factor);
    } else if (from.column_stride != 1 || to.column_stride != 1 || whole_columns == 0 ||
               !copy_vectors(from, to, rows, whole_columns, factor)) {
      whole_rows = 0;
    }
    if (whole_columns < columns)
      copy_scalars(from.from(0, whole_columns), to.from(0, whole_columns), whole_rows, columns - whole_columns, factor);
    if (whole_rows < rows)
      copy_scalars(from.from(whole_rows, 0), to.from(whole_rows, 0), rows - whole_rows, columns, factor);
  }

  HEED_NOINLINE void fill(const MatrixRef& to, Index rows, Index columns, T value) const {
    T values[64];
    for (T& each : values) each = value;
    for (Index j = 0; j < columns; j += 64) copy(rows_of(values, 0), to.from(0, j), rows, min(64, columns - j));
  }

 private:
  /// Goes by way of a tile of T in L1, so that each step only converts or only transposes.
  void copy_in_two_steps(const MatrixRef& from, const MatrixRef& to, Index rows, Index columns, T factor) const {
    constexpr Index side = 32;
    T buffer[side * side];
    const bool by_columns = from.type != element_of<T> && from.column_stride != 1 && from.row_stride == 1;
    const MatrixRef tile = by_columns ? rows_of(buffer, side).transposed() : rows_of(buffer, side);
    for (Index i = 0; i < rows; i += side) {
      for (Index j = 0; j < columns; j += side) {
        copy(from.from(i, j), tile, min(side, rows - i), min(side, columns - j), factor);
        copy(tile, to.from(i, j), min(side, rows - i), min(side, columns - j));
      }
    }
  }

  /// One of the two is of type T. Only reading saturates: a result that is too large for its type becomes infinite.
  HEED_NOINLINE static void copy_scalars(const MatrixRef from, const MatrixRef to, Index rows, Index columns,
                                         T factor) {
    const auto convert = [&]<class From, class To>(From, To) {
      for (Index i = 0; i < rows; ++i) {
        for (Index j = 0; j < columns; ++j) {
          const T value = saturate<T>(from.as<From>()[i * from.row_stride + j * from.column_stride]) * factor;
          to.as<To>()[i * to.row_stride + j * to.column_stride] = static_cast<To>(value);
        }
      }
    };
    visit_element(to.type == element_of<T> ? from.type : to.type, [&]<class S>(S other) {
      if constexpr (is_supported_float<S> && sizeof(S) < sizeof(T)) {
        if (to.type != element_of<T>) return convert(T(), other);
      }
      if constexpr (!std::is_integral_v<ComputeType<S>>) convert(other, T());
    });
  }
};

}  // namespace heed::detail
