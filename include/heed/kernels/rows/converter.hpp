#pragma once

#include <cstdint>

#include "heed/kernels/gemm/copier.hpp"

namespace heed::detail {

/// A back end's conversions between storage types, by way of the compute type T.
template <class T>
struct Converter : Copier<T> {
  /// Writes a row as int8, with its largest magnitude at 127, and returns the scale. A row that is not finite gets a
  /// scale of NaN.
  float (*quantise)(const MatrixRef& row, Index size, std::int8_t* to);
};

}  // namespace heed::detail
