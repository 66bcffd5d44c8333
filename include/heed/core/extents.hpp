#pragma once

#include <array>
#include <concepts>
#include <limits>
#include <span>

#include "heed/core/error.hpp"

namespace heed {

/// One integer for each axis: the sizes of a tensor, its strides, or an order of its axes.
///
/// Use: const heed::Extents<2> shape(3, 4); heed::Tensor<float, 2> zeros(shape);
template <int Rank>
class Extents {
  static_assert(Rank >= 0, "heed: a rank cannot be negative");

 public:
  constexpr Extents() = default;

  /// From one integer for each axis, or from a std::array of them.
  template <std::integral... I>
  constexpr Extents(I... values) requires(sizeof...(I) == Rank && Rank > 0) : values_{detail::to_index(values)...} {}

  template <std::integral I>
  constexpr Extents(const std::array<I, static_cast<std::size_t>(Rank)>& values) {
    for (std::size_t axis = 0; axis < values.size(); ++axis) values_[axis] = detail::to_index(values[axis]);
  }

  /// The integer for one axis. The axis is not checked.
  constexpr Index& operator[](int axis) { return values_[detail::to_size(axis)]; }
  constexpr Index operator[](int axis) const { return values_[detail::to_size(axis)]; }
  /// A pointer to the first integer, so that Extents is a range.
  constexpr const Index* begin() const { return values_.data(); }
  /// A pointer past the last integer.
  constexpr const Index* end() const { return values_.data() + Rank; }

  constexpr bool operator==(const Extents&) const = default;

 private:
  std::array<Index, detail::to_size(Rank)> values_{};
};

/// Extents in braces, `{2, 3}`, where a function has to deduce the rank.
template <std::size_t Rank>
using ExtentList = Extents<1>[Rank];

/// An axis as an argument: any integer, of which a negative one counts from the end. Unlike an `int` it cannot be made
/// from `{}`, which stands for a default context.
struct Axis {
  /// From any integer.
  template <std::integral I>
  constexpr Axis(I axis) : number(detail::to_index(axis)) {}

  Index number;  // as it was given
};

namespace detail {

template <std::size_t Rank>
auto extents_of(const ExtentList<Rank>& list) {
  Extents<static_cast<int>(Rank)> extents;
  for (std::size_t axis = 0; axis < Rank; ++axis) extents[static_cast<int>(axis)] = list[axis][0];
  return extents;
}

/// The axis, counted from the front, of an array that has these extents and `added` axes more.
inline int checked_axis(const char* function, Axis axis, std::span<const Index> extents, int added = 0) {
  const Index rank = std::ssize(extents) + added;
  if (axis.number < -rank || axis.number >= rank) fail(function, {"there is no axis ", axis.number, " in ", extents});
  return static_cast<int>(axis.number < 0 ? axis.number + rank : axis.number);
}

/// `checked_size` for any extents.
HEED_NOINLINE inline Index checked_large_size(std::string_view function, std::span<const Index> extents, Index limit) {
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

/// The number of elements. Refuses a negative extent, and a shape whose bytes an Index could not count.
inline Index checked_size(std::string_view function, std::span<const Index> extents, Index limit = most_elements) {
  std::size_t product = 1;
  std::size_t bits = 0;  // While every factor has at most half the bits of a word, no product overflows.
  for (const Index extent : extents) bits |= to_size(extent) | (product *= to_size(extent));
  const bool is_small = bits >> (4 * sizeof bits) == 0 && product - 1 < to_size(limit);
  return is_small ? static_cast<Index>(product) : checked_large_size(function, extents, limit);
}

/// What the -1 in `wanted` must be for it to hold as many elements as `extents`.
inline Index inferred_extent(std::span<const Index> wanted, std::span<const Index> extents) {
  const Index size = checked_size("View::reshape", extents);
  Index left = size;
  int unknowns = 0;
  for (const Index extent : wanted) {
    if (extent == -1 ? ++unknowns > 1 : extent < 1 || left % extent != 0)
      fail("View::reshape", {"no one value of -1 makes ", wanted, " hold the ", size, " elements of ", extents});
    if (extent != -1) left /= extent;
  }
  return left;
}

template <int Rank>
constexpr Extents<Rank - 1> without_axis(const Extents<Rank>& extents, int removed) {
  Extents<Rank - 1> rest;
  for (int axis = 0; axis < Rank - 1; ++axis) rest[axis] = extents[axis < removed ? axis : axis + 1];
  return rest;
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

/// Replaces any -1 in `extents`, and finds the `strides` under which they show the same elements in row-major order.
/// Returns false if there are none.
template <int Rank, int NewRank>
bool find_reshaped(const Extents<Rank>& old_extents, const Extents<Rank>& old_strides, Extents<NewRank>& extents,
                   Extents<NewRank>& strides) {
  for (int axis = 0; axis < NewRank; ++axis) {
    if (extents[axis] == -1) extents[axis] = inferred_extent(extents, old_extents);
  }
  const Index size = checked_size("View::reshape", old_extents);
  if (checked_size("View::reshape", extents) != size)
    fail("View::reshape", {extents, " does not hold the ", size, " elements of ", old_extents});
  strides = row_major_strides(extents);
  bool is_row_major = true;
  for (Index axis = Rank, stride = 1; axis-- > 0; stride *= old_extents[static_cast<int>(axis)])
    is_row_major =
        is_row_major && (old_extents[static_cast<int>(axis)] == 1 || old_strides[static_cast<int>(axis)] == stride);
  if (is_row_major) return true;
  // From the last axis back, carve each new axis out of a run of evenly spaced elements.
  Index run = 1;
  Index stride = 1;
  for (int axis = NewRank - 1, source = Rank - 1; size > 0 && axis >= 0; --axis) {
    for (; run % extents[axis] != 0; --source) {
      if (old_extents[source] == 1) continue;
      if (run == 1) stride = old_strides[source];
      if (old_strides[source] != stride * run) return false;
      run *= old_extents[source];
    }
    strides[axis] = stride;
    stride *= extents[axis];
    run /= extents[axis];
  }
  return true;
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
