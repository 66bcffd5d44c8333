// Views of other libraries' arrays. They are known by their members, so none of their headers is needed here.
#pragma once

#include <cstdint>
#include <span>
#include <type_traits>
#include <utility>

#include "heed/core/dense.hpp"

namespace heed {

/// An `Eigen::Tensor`, `TensorFixedSize` or `TensorMap` that is not a temporary owner of its elements.
template <class A, class X = std::remove_cvref_t<A>>
concept ViewableEigenTensor = requires(A& x) {
  X::NumIndices;
  X::Layout;
  x.dimensions();
  requires std::is_pointer_v<decltype(x.data())>;
}
&&(std::is_lvalue_reference_v<A> || requires { typename X::StoragePointerType; });

/// Anything shaped like a strided `std::mdspan` over a plain pointer.
template <class A>
concept MdspanLike = requires(const A& x) {
  std::integral_constant<std::size_t, A::rank()>();
  x.extent(0);
  requires std::is_pointer_v<std::remove_cvref_t<decltype(x.data_handle())>>;
}
&&(A::rank() == 0 || requires(const A& x) { x.stride(0); }) &&
    (!requires { typename A::reference; } || std::is_lvalue_reference_v<typename A::reference>);

/// A contiguous range, such as a `std::vector`, `std::span` or built-in array, that is not a temporary owner.
template <class A>
concept ViewableRange =
    !Dense<A> && std::ranges::contiguous_range<A> && std::ranges::sized_range<A> && std::ranges::borrowed_range<A>;

/// A View of an Eigen::Tensor. Its axes keep their order, whether it is row-major or column-major.
template <ViewableEigenTensor A>
auto view(A&& x) {
  using X = std::remove_cvref_t<A>;
  constexpr auto rank = static_cast<int>(X::NumIndices);
  Extents<rank> extents;
  Extents<rank> strides;
  if constexpr (rank > 0) {
    Index stride = 1;
    for (int i = 0; i < rank; ++i) {
      const int axis = static_cast<int>(X::Layout) == Eigen::RowMajor ? rank - 1 - i : i;
      extents[axis] = static_cast<Index>(x.dimension(static_cast<std::uint8_t>(axis)));
      strides[axis] = std::exchange(stride, stride * extents[axis]);
    }
  }
  return View<std::remove_pointer_t<decltype(x.data())>, rank>(x.data(), extents, strides);
}

/// A View of anything shaped like a strided std::mdspan, of an Eigen::Tensor or TensorMap, or of a contiguous range.
template <MdspanLike A>
auto view(const A& x) {
  constexpr auto rank = static_cast<int>(A::rank());
  Extents<rank> extents;
  Extents<rank> strides;
  if constexpr (rank > 0) {
    for (decltype(A::rank()) axis = 0; axis < A::rank(); ++axis) {
      extents[static_cast<int>(axis)] = static_cast<Index>(x.extent(axis));
      strides[static_cast<int>(axis)] = static_cast<Index>(x.stride(axis));
    }
  }
  auto* data = x.data_handle();
  if constexpr (rank > 0 && requires { x.mapping(); }) {  // A layout may put its first element past the handle.
    const auto offset = [&]<std::size_t... I>(std::index_sequence<I...>) { return x.mapping()((void(I), 0)...); };
    if (detail::checked_size("view", extents) > 0) data += offset(std::make_index_sequence<A::rank()>());
  }
  return View<std::remove_pointer_t<decltype(data)>, rank>(data, extents, strides);
}

template <ViewableRange A>
auto view(A&& x) {
  return View<std::remove_reference_t<std::ranges::range_reference_t<A>>, 1>(std::ranges::data(x),
                                                                             {std::ranges::size(x)});
}

}  // namespace heed
