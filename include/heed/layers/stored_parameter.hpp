#pragma once

#include "heed/core/tensor.hpp"

namespace heed::detail {

/// A vector or a matrix of a layer, where it lies. A layer's `for_each_parameter` gives one for each name.
template <class S>
struct StoredParameter {
  const void* owner;        // the Tensor that holds it, which identifies it even when it is empty
  View<const S, 3> strips;  // [strip, row within the strip, column]. Only a packed weight has several strips.
  Index rows;               // without the padding of the last strip
  bool is_vector = false;   // of one row

  static StoredParameter vector(const Tensor<S, 1>& x, Index size) {
    return {&x, with_rank<3>(x.slice(0, 0, size)), 1, true};
  }

  /// A copy, as [rows, columns].
  Tensor<S, 2> read() const {
    auto matrix = uninitialized<Tensor<S, 2>>({rows, strips.extent(2)});
    for_each_strip(matrix.view(), [](const auto& strip, const auto& part) { copy_elements(strip, part); });
    return matrix;
  }

  /// Only for a layer that is not const. `matrix` is [rows, columns].
  template <class From>
  void write(const View<From, 2>& matrix) const {
    for_each_strip(matrix, [](const auto& strip, const auto& part) {
      copy_elements(part, View<S, 2>(const_cast<S*>(strip.data()), strip.extents(), strip.strides()));
    });
  }

 private:
  /// Both are passed transposed, so that a packed strip is visited in the order of its memory.
  template <class Matrix, class Visit>
  void for_each_strip(const Matrix& matrix, const Visit& visit) const {
    for (Index row = 0, height = strips.extent(1); row < rows; row += height) {
      const Index count = min(height, rows - row);
      visit(strips[row / height].slice(0, 0, count).permute(1, 0), matrix.slice(0, row, row + count).permute(1, 0));
    }
  }
};

}  // namespace heed::detail
