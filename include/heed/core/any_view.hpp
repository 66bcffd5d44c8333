#pragma once

#include <cstddef>
#include <span>
#include <utility>

#include "heed/core/dense.hpp"
#include "heed/core/element.hpp"

namespace heed::detail {

/// A strided matrix, without its extents. Its element type is run-time data, and its strides count elements.
struct MatrixRef {
  std::byte* data = nullptr;
  Element type = Element::f32;
  Index row_stride = 0;
  Index column_stride = 0;

  template <class T>
  T* as() const {
    return static_cast<T*>(static_cast<void*>(data));
  }
  template <class T>
  HEED_INLINE const T* row(Index i) const {
    return as<const T>() + i * row_stride;
  }
  std::byte* at(Index i, Index j) const { return data + (i * row_stride + j * column_stride) * element_size(type); }
  MatrixRef from(Index i, Index j) const { return {at(i, j), type, row_stride, column_stride}; }
  MatrixRef transposed() const { return {data, type, column_stride, row_stride}; }
};

/// Rows of T that are `stride` elements apart, as a MatrixRef.
template <class T>
MatrixRef rows_of(T* data, Index stride) {
  return {static_cast<std::byte*>(const_cast<void*>(static_cast<const void*>(data))),
          element_of<std::remove_const_t<T>>, stride, 1};
}

/// A View with its type and rank erased. Lower ranks get leading axes of extent 1, and any axis of extent 1 has
/// stride 0, so it broadcasts; so has every axis of an empty array at null, which may not be stepped from. Constness is
/// erased too: only what was passed as an output is ever written.
template <int Axes>
struct ErasedView {
  std::byte* data = nullptr;
  Element type = Element::f32;
  int rank = -1;  // -1 stands for an argument that was not given
  Extents<Axes> extents;
  Extents<Axes> strides;

  ErasedView() = default;

  template <class T, int Rank>
  ErasedView(const View<T, Rank>& x)
      : data(static_cast<std::byte*>(const_cast<void*>(static_cast<const void*>(x.data())))),
        type(element_of<std::conditional_t<Number<std::remove_const_t<T>>, std::remove_const_t<T>, float>>),
        rank(Rank) {
    static_assert(Rank <= Axes && Number<std::remove_const_t<T>>,
                  "heed: expected real numbers, with at most 4 axes, or 6 for the functions of docs/tensors.md");
    for (int axis = 0; axis < Axes - Rank; ++axis) extents[axis] = 1;
    for (int axis = 0; axis < Rank; ++axis) {
      extents[Axes - Rank + axis] = x.extents()[axis];
      strides[Axes - Rank + axis] = x.extents()[axis] == 1 || x.data() == nullptr ? 0 : x.strides()[axis];
    }
  }

  /// The same view, with more axes in front.
  template <int Fewer>
  explicit ErasedView(const ErasedView<Fewer>& x) : data(x.data), type(x.type), rank(x.rank) {
    for (int axis = 0; axis < Axes; ++axis) {
      extents[axis] = axis < Axes - Fewer ? 1 : x.extents[axis - (Axes - Fewer)];
      strides[axis] = axis < Axes - Fewer ? 0 : x.strides[axis - (Axes - Fewer)];
    }
  }

  /// Whether they are the same view, whatever the elements hold.
  bool operator==(const ErasedView&) const = default;

  bool given() const { return rank >= 0; }

  Index size() const {
    Index product = 1;
    HEED_UNROLL
    for (int axis = 0; axis < Axes; ++axis) product *= extents[axis];
    return product;
  }

  /// The extents as the caller knows them, for messages.
  std::span<const Index> shape() const { return {extents.end() - rank, extents.end()}; }

  /// With the last two axes swapped.
  ErasedView transposed() const {
    ErasedView result = *this;
    std::swap(result.extents[Axes - 2], result.extents[Axes - 1]);
    std::swap(result.strides[Axes - 2], result.strides[Axes - 1]);
    return result;
  }

  // The rest is for four axes.

  std::byte* at(Index a, Index b, Index c, Index d) const {
    return data + (a * strides[0] + b * strides[1] + c * strides[2] + d * strides[3]) * element_size(type);
  }
  MatrixRef block(Index a, Index b, Index c, Index d = 0) const {
    return {at(a, b, c, d), type, strides[2], strides[3]};
  }

  /// Axis i of the result is axis `order[i]`.
  ErasedView permuted(const Extents<4>& order) const {
    ErasedView result = *this;
    for (int axis = 0; axis < 4; ++axis) {
      result.extents[axis] = extents[static_cast<int>(order[axis])];
      result.strides[axis] = strides[static_cast<int>(order[axis])];
    }
    return result;
  }

  template <class To = double>
  To read(Index a, Index b, Index c, Index d) const {
    return read_element<To>(type, at(a, b, c, d));
  }
};

/// The arrays of attention and the layers have at most four axes, and the loops of the tensor functions take six.
inline constexpr int max_rank = 6;
using AnyView = ErasedView<4>;
using WideView = ErasedView<max_rank>;

/// An option of attention has 2 axes or 4, since the first of 3 could mean the batch or the heads.
inline bool has_option_rank(const AnyView& option) { return option.rank == 2 || option.rank == 4; }

inline bool option_broadcasts_to(const AnyView& option, const Extents<4>& full) {
  for (int axis = 0; axis < 4; ++axis) {
    if (option.extents[axis] != 1 && option.extents[axis] != full[axis]) return false;
  }
  return has_option_rank(option);
}

/// Gives an erased view its type back.
template <class T>
View<T, 4> typed(const AnyView& x) {
  return {x.block(0, 0, 0).as<T>(), x.extents, x.strides};
}

}  // namespace heed::detail
