// Strided, converting copies between floating types, for packing and staging. int8 can be a source too. What they
// write does not depend on the strides, so neither do a kernel's bits.
#pragma once

#include <utility>

#include "heed/kernels/gemm/copy_bits.hpp"

namespace heed::detail {

/// Copies through the compute type T. The two vector loops come from a back end, in copy.inl.
template <class T>
struct Copier {
  Index lanes;

  /// For rows of at least a vector that are contiguous, or in `from` repeat one element. Returns false, having done
  /// nothing, if it cannot convert between the types.
  bool (*copy_vectors)(const MatrixRef& from, const MatrixRef& to, Index rows, Index columns, T factor);

  /// For extents of at least `least_side()`. `rows` and `columns` are those of `to`.
  void (*transpose_squares)(const T* from, Index from_stride, T* to, Index to_stride, Index rows, Index columns,
                            T factor);

  /// to = factor x from
  HEED_NOINLINE void copy(const MatrixRef& from, const MatrixRef& to, Index rows, Index columns, T factor = 1) const {
    if (rows == 0 || columns == 0) return;
    if (to.column_stride != 1 && to.row_stride == 1)
      return copy(from.transposed(), to.transposed(), columns, rows, factor);
    if (rows > 1 && from.column_stride == 1 && from.row_stride == columns && to.column_stride == 1 &&
        to.row_stride == columns)
      columns *= std::exchange(rows, 1);
    const bool transposes =
        to.column_stride == 1 && from.column_stride != 1 && from.column_stride != 0 && from.row_stride == 1 && rows > 1;
    const int conversions = (from.type != element_of<T>)+(to.type != element_of<T>);
    const bool suits_vectors =
        to.column_stride == 1 &&
        (transposes ? min(rows, columns) >= least_side() : to_size(from.column_stride) <= 1 && columns >= lanes);
    if (!suits_vectors && conversions == 0 && factor == 1) return copy_bits<T>(from, to, rows, columns);
    if (conversions + transposes > 1) return copy_in_two_steps(from, to, rows, columns, factor);

    if (!suits_vectors && to.column_stride == 1 && columns >= lanes && element_size(from.type) == 2)
      return gather_and_widen(from, to, rows, columns, factor);
    if (suits_vectors && transposes)
      return transpose_squares(from.as<T>(), from.column_stride, to.as<T>(), to.row_stride, rows, columns, factor);
    if (!suits_vectors || !copy_vectors(from, to, rows, columns, factor)) copy_scalars(from, to, rows, columns, factor);
  }

  HEED_NOINLINE void fill(const MatrixRef& to, Index rows, Index columns, T value) const {
    copy({rows_of(&value, 0).data, element_of<T>}, to, rows, columns);
  }

 private:
  /// Only the widest vectors have masks that make a part of a square as cheap as the whole.
  Index least_side() const { return lanes * size_of<T> == 64 ? lanes / 4 : lanes; }

  /// Goes by way of a tile of T in L1, so that each step only converts or only transposes.
  void copy_in_two_steps(const MatrixRef& from, const MatrixRef& to, Index rows, Index columns, T factor) const {
    constexpr Index side = 32;
    alignas(cache_line) T buffer[side * side];
    const bool by_columns = from.type != element_of<T> && from.column_stride != 1 && from.row_stride == 1;
    const MatrixRef tile = by_columns ? rows_of(buffer, side).transposed() : rows_of(buffer, side);
    for (Index i = 0; i < rows; i += side) {
      for (Index j = 0; j < columns; j += side) {
        copy(from.from(i, j), tile, min(side, rows - i), min(side, columns - j), factor);
        copy(tile, to.from(i, j), min(side, rows - i), min(side, columns - j));
      }
    }
  }

  /// For strided 16-bit floats, which are slow to widen one at a time.
  HEED_NOINLINE void gather_and_widen(const MatrixRef& from, const MatrixRef& to, Index rows, Index columns,
                                      T factor) const {
    std::uint16_t gathered[256];
    const MatrixRef run{rows_of(gathered, 0).data, from.type, 0, 1};
    for (Index i = 0; i < rows; ++i) {
      for (Index j = 0; j < columns; j += std::ssize(gathered)) {
        const Index count = min(std::ssize(gathered), columns - j);
        const std::byte* first = from.at(i, j);
        for (Index n = 0; n < count; ++n)
          gathered[n] = load_unaligned<std::uint16_t>(first + 2 * n * from.column_stride);
        copy(run, to.from(i, j), 1, count, factor);
      }
    }
  }

  /// One of the two is of type T. Only reading saturates: a result that is too large for its type becomes infinite.
  HEED_NOINLINE static void copy_scalars(const MatrixRef from, const MatrixRef to, Index rows, Index columns,
                                         T factor) {
    const auto convert = [&]<class From, class To>(From, To) {
      for (Index i = 0; i < rows; ++i) {
        for (Index j = 0; j < columns; ++j) {
          const T value = saturate<T>(from.as<From>()[i * from.row_stride + j * from.column_stride]);
          to.as<To>()[i * to.row_stride + j * to.column_stride] = static_cast<To>(factor == 1 ? value : value * factor);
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
