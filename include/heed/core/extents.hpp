#pragma once

#include <array>
#include <concepts>
#include <limits>
#include <span>

#include "heed/core/error.hpp"

namespace heed {

/// One integer for each axis: the sizes of a tensor, its strides, or an order of its axes.
template <int Rank>
class Extents {
  static_assert(Rank >= 0, "heed: a rank cannot be negative");

 public:
  constexpr Extents() = default;

  template <std::integral... I>
  constexpr Extents(I... values) requires(sizeof...(I) == Rank && Rank > 0) : values_{static_cast<Index>(values)...} {}

  template <std::integral I>
  constexpr Extents(const std::array<I, static_cast<std::size_t>(Rank)>& values) {
    for (std::size_t axis = 0; axis < values.size(); ++axis) values_[axis] = static_cast<Index>(values[axis]);
  }

  constexpr Index& operator[](int axis) { return values_[detail::to_size(axis)]; }
  constexpr Index operator[](int axis) const { return values_[detail::to_size(axis)]; }
  constexpr const Index* begin() const { return values_.data(); }
  constexpr const Index* end() const { return values_.data() + Rank; }

  constexpr bool operator==(const Extents&) const = default;

 private:
  std::array<Index, detail::to_size(Rank)> values_{};
};

namespace detail {

/// The number of elements. Refuses a negative extent, and a shape whose bytes an Index could not count.
inline Index checked_size(std::string_view function, std::span<const Index> extents) {
  constexpr Index limit = (std::numeric_limits<Index>::max)() / 64;
  Index product = 1;
  bool empty = false;
  for (const Index extent : extents) {
    if (extent < 0) fail(function, {"extents must not be negative, but are ", extents});
    if (extent == 0) {
      empty = true;
    } else if (static_cast<double>(product) * static_cast<double>(extent) > static_cast<double>(limit)) {
      fail(function, {"extents ", extents, " are more than memory can address"});
    } else {
      product *= extent;
    }
  }
  return empty ? 0 : product;
}

template <int Rank>
constexpr Extents<Rank> row_major_strides(const Extents<Rank>& extents) {
  Extents<Rank> strides;
  Index stride = 1;
  for (int axis = Rank - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= max(extents[axis], 1);
  }
  return strides;
}

/// Calls `visit(index)` for every index below `extents`, in row-major order.
template <int Rank, class Visit>
void for_each_index(const Extents<Rank>& extents, Visit&& visit) {
  for (const Index extent : extents) {
    if (extent == 0) return;
  }
  for (Extents<Rank> index;;) {
    visit(static_cast<const Extents<Rank>&>(index));
    int axis = Rank - 1;
    for (; axis >= 0 && ++index[axis] == extents[axis]; --axis) index[axis] = 0;
    if (axis < 0) return;
  }
}

}  // namespace detail
}  // namespace heed
