#pragma once

#include <cstdint>

#include "heed/kernels/gemm/copier.hpp"
#include "heed/problem/key_outliers.hpp"

namespace heed::detail {

/// A back end's conversions between storage types, by way of the compute type T.
template <class T>
struct Converter : Copier<T> {
  /// Writes a row as int8, with its largest magnitude at 127, and returns the scale. A row that is not finite gets a
  /// scale of NaN. If there is room for `outliers`, those are taken out first.
  float (*quantise)(const MatrixRef& row, Index size, std::int8_t* to, KeyOutliers* outliers);

  /// Whether some magnitude is finite, and is `limit` or more.
  bool (*has_finite_from)(const MatrixRef& x, Index rows, Index columns, double limit);

  /// Copies, and returns false if `from` has such a magnitude.
  bool (*copy_below)(const MatrixRef& from, const MatrixRef& to, Index rows, Index columns, double limit);
};

}  // namespace heed::detail
