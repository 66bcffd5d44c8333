#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <type_traits>

#include "heed/core/conversion.hpp"
#include "heed/core/extents.hpp"

namespace heed {

class Context;
template <class T, int Rank>
class View;
template <class T, int Rank>
class Tensor;

namespace detail {

/// Defined in dense.hpp, which knows every kind of source.
template <class T, int Rank, class A>
void assign_elements(const View<T, Rank>& target, const A& source);

}  // namespace detail

/// A borrowed array: a pointer, and an extent and a stride for each axis.
///
/// Strides count elements, and may be zero or negative. `View<const T>` is read-only. Indices are always checked. A
/// negative axis counts from the end.
///
/// Errors: an index, a slice or an axis that is out of range.
///
/// Use: float data[6] = {}; const heed::View<float, 2> table(data, {2, 3}); table(1, 2) = 5;
template <class T, int Rank>
class View {
 public:
  /// The element type, without const.
  using Scalar = std::remove_const_t<T>;
  /// The number of axes.
  static constexpr int rank = Rank;

  View() = default;

  /// A view of contiguous, row-major elements.
  View(T* data, const Extents<Rank>& extents) : View(data, extents, {}) {
    strides_ = detail::row_major_strides(extents);
  }

  View(T* data, const Extents<Rank>& extents, const Extents<Rank>& strides)
      : data_(data), extents_(extents), strides_(strides) {
    if (detail::checked_size("View", extents) > 0 && data == nullptr) {
      detail::fail("View", {"the data is null, but the extents are ", extents});
    }
  }

  template <class U>
  View(const View<U, Rank>& other) requires(std::same_as<const U, T> && !std::same_as<U, T>)
      : data_(other.data()), extents_(other.extents()), strides_(other.strides()) {}

  View(const View&) = default;
  ~View() = default;

  /// Assigning to a named view rebinds it, as with a pointer.
  View& operator=(const View&) & = default;

  // clang-format off
  template <class U> requires(std::is_same_v<U, T>)
  void operator=(const Tensor<U, Rank>&) & = delete;  // write assign(x) to copy the elements, or = x.view() to rebind
  // clang-format on

  /// Assigning to a temporary view writes its elements: `a[0] = b[1]`. This is a template so that View stays trivially
  /// copyable.
  template <class A>
      void operator=(const A& source) && requires(detail::Number<A> || requires { typename A::Scalar; }) {
    assign(source);
  }

  /// Overwrites the elements with a number, or with an array that broadcasts to these extents. The two may overlap.
  template <class A>
  void assign(const A& source) const {
    detail::assign_elements(*this, source);
  }

  /// A pointer to the element at index 0 of every axis.
  T* data() const { return data_; }
  /// The size of each axis.
  const Extents<Rank>& extents() const& { return extents_; }
  Extents<Rank> extents() const&& { return extents_; }
  /// How many elements apart each axis's neighbours are.
  const Extents<Rank>& strides() const& { return strides_; }
  Extents<Rank> strides() const&& { return strides_; }
  /// The size of one axis.
  Index extent(int axis) const { return extents_[checked_axis("View::extent", axis)]; }
  /// The stride of one axis.
  Index stride(int axis) const { return strides_[checked_axis("View::stride", axis)]; }

  /// The number of elements.
  Index size() const {
    Index product = 1;
    for (const Index extent : extents_) product *= extent;
    return product;
  }

  /// One element, by an index for each axis.
  template <std::integral... I>
  T& operator()(I... index) const requires(sizeof...(I) == Rank) {
    return (*this)(Extents<Rank>(index...));
  }

  T& operator()(const Extents<Rank>& index) const {
    if (Rank == 0 && data_ == nullptr) detail::fail("View", {"it has no element: it is unset, or was moved from"});
    Index offset = 0;
    for (int axis = 0; axis < Rank; ++axis) {
      if (index[axis] < 0 || index[axis] >= extents_[axis]) {
        detail::fail("View", {"index ", index, " is outside the extents ", extents_});
      }
      offset += index[axis] * strides_[axis];
    }
    return data_[offset];
  }

  /// The elements at one index of the first axis: `x[b][h]` is one head's [tokens, features].
  auto operator[](Index index) const requires(Rank > 0) {
    if (index < 0 || index >= extents_[0]) {
      detail::fail("View", {"index ", index, " is outside the first axis of ", extents_});
    }
    Extents<Rank - 1> extents;
    Extents<Rank - 1> strides;
    for (int axis = 1; axis < Rank; ++axis) {
      extents[axis - 1] = extents_[axis];
      strides[axis - 1] = strides_[axis];
    }
    return View<T, Rank - 1>(size() == 0 ? data_ : data_ + index * strides_[0], extents, strides);
  }

  /// Every `step`-th index in [begin, end) of one axis.
  View slice(int axis, Index begin, Index end, Index step = 1) const {
    axis = checked_axis("View::slice", axis);
    if (begin < 0 || begin > end || end > extents_[axis]) {
      detail::fail("View::slice", {"[", begin, ", ", end, ") is not within axis ", axis, " of ", extents_});
    }
    if (step < 1) detail::fail("View::slice", {"the step must be at least 1, but is ", step});
    View part = *this;
    part.extents_[axis] = begin == end ? 0 : (end - begin - 1) / step + 1;
    if (part.extents_[axis] > 1) part.strides_[axis] *= step;
    if (part.size() > 0) part.data_ += begin * strides_[axis];
    return part;
  }

  /// Axis `i` of the result is axis `order[i]` of this view.
  View permute(const Extents<Rank>& order) const {
    View result = *this;
    Extents<Rank> uses;
    for (int axis = 0; axis < Rank; ++axis) {
      const Index source = order[axis] < 0 ? order[axis] + Rank : order[axis];
      // NOLINTNEXTLINE(misc-redundant-expression): at rank 0, where this loop does not run
      if (source < 0 || source >= Rank || uses[static_cast<int>(source)]++ > 0) {
        detail::fail("View::permute", {order, " must name each of the ", Rank, " axes once"});
      }
      result.extents_[axis] = extents_[static_cast<int>(source)];
      result.strides_[axis] = strides_[static_cast<int>(source)];
    }
    return result;
  }

  template <std::integral... I>
  View permute(I... order) const requires(sizeof...(I) == Rank) {
    return permute(Extents<Rank>(order...));
  }

  /// Swaps two axes.
  View transpose(int first, int second) const {
    first = checked_axis("View::transpose", first);
    second = checked_axis("View::transpose", second);
    View result = *this;
    std::swap(result.extents_[first], result.extents_[second]);
    std::swap(result.strides_[first], result.strides_[second]);
    return result;
  }

  /// Swaps the two axes of a matrix.
  View transpose() const {
    static_assert(Rank == 2, "heed: only a matrix has one transpose; name the axes to swap, as in x.transpose(-2, -1)");
    return transpose(0, 1);
  }

  /// Adds an axis of extent 1, which is axis `axis` of the result.
  View<T, Rank + 1> unsqueeze(int axis) const {
    const int added = detail::checked_axis("View::unsqueeze", axis, extents_, 1);
    Extents<Rank + 1> extents;
    for (int i = 0; i <= Rank; ++i) extents[i] = i == added ? 1 : extents_[i - (i > added)];
    return reshape(extents);
  }

  /// Removes an axis of extent 1.
  auto squeeze(int axis) const requires(Rank > 0) {
    const int removed = checked_axis("View::squeeze", axis);
    if (extents_[removed] != 1) detail::fail("View::squeeze", {"axis ", axis, " of ", extents_, " is not of extent 1"});
    return reshape(detail::without_axis(extents_, removed));
  }

  /// Repeats the elements along axes of extent 1, and along new axes in front, with no copy. The result is read-only.
  template <int NewRank>
  View<const T, NewRank> broadcast(const Extents<NewRank>& extents) const {
    static_assert(NewRank >= Rank, "heed: broadcasting cannot remove an axis");
    Extents<NewRank> strides;
    for (int axis = 0; axis < Rank; ++axis) {
      if (extents_[axis] == 1) continue;
      if (extents_[axis] != extents[NewRank - Rank + axis])
        detail::fail("View::broadcast", {extents_, " does not broadcast to ", extents});
      strides[NewRank - Rank + axis] = strides_[axis];
    }
    return {data_, extents, strides};
  }

  template <std::size_t NewRank>
  auto broadcast(const ExtentList<NewRank>& extents) const {
    return broadcast(detail::extents_of(extents));
  }

  /// The same elements in row-major order under other extents, one of which may be -1 for whatever is left. It is an
  /// error if no strides can express that.
  template <int NewRank>
  View<T, NewRank> reshape(Extents<NewRank> extents) const {
    Extents<NewRank> strides;
    if (!detail::find_reshaped(extents_, strides_, extents, strides)) {
      detail::fail("View::reshape", {extents_, " with strides ", strides_, " cannot become ", extents,
                                     " without a copy; copy it into a Tensor first"});
    }
    return {data_, extents, strides};
  }

  template <std::size_t NewRank>
  auto reshape(const ExtentList<NewRank>& extents) const {
    return reshape(detail::extents_of(extents));
  }

  template <std::integral... I>
  auto reshape(I... extents) const {
    return reshape(Extents<static_cast<int>(sizeof...(I))>(extents...));
  }

  /// The same elements as an Eigen matrix. Eigen does not vectorise over strides that are known only at run time.
  auto matrix() const requires(Rank == 2) {
    using Matrix = Eigen::Matrix<Scalar, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
    using Stride = Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>;
    using Map = Eigen::Map<std::conditional_t<std::is_const_v<T>, const Matrix, Matrix>, Eigen::Unaligned, Stride>;
    return Map(data_, extents_[0], extents_[1], Stride(strides_[0], strides_[1]));
  }

  /// The elements as a plain `Eigen::Map`, which is as fast as a matrix. They must be row-major, with no gaps.
  auto contiguous_matrix() const requires(Rank == 2) {
    if (size() > 0 && ((extents_[0] > 1 && strides_[0] != extents_[1]) || (extents_[1] > 1 && strides_[1] != 1))) {
      detail::fail("View::contiguous_matrix",
                   {extents_, " with strides ", strides_, " is not contiguous; use matrix()"});
    }
    using Matrix = Eigen::Matrix<Scalar, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
    return Eigen::Map<std::conditional_t<std::is_const_v<T>, const Matrix, Matrix>>(data_, extents_[0], extents_[1]);
  }

 private:
  int checked_axis(const char* function, int axis) const { return detail::checked_axis(function, axis, extents_); }

  T* data_ = nullptr;
  Extents<Rank> extents_;
  Extents<Rank> strides_;
};

namespace detail {

/// Copies between views of equal extents, converting one element at a time.
template <class From, class To, int Rank>
void copy_each(const View<From, Rank>& from, const View<To, Rank>& to) {
  if constexpr (Rank == 0) {
    to() = static_cast<To>(from());
  } else if constexpr (Rank == 1) {
    const Index from_stride = from.stride(0);
    const Index to_stride = to.stride(0);
    for (Index i = 0, count = from.extent(0); i < count; ++i)
      to.data()[i * to_stride] = static_cast<To>(from.data()[i * from_stride]);  // NOLINT(*-signed-char-misuse)
  } else {
    if (from.size() == 0) return;  // An empty array's first axis may be of any length.
    for (Index i = 0; i < from.extent(0); ++i) copy_each(from[i], to[i]);
  }
}

/// The kernels' way to copy and convert, which engine/copies.hpp defines. It returns false, and may leave `to` partly
/// written, if an element is outside the range of To. With no `to` it only checks.
template <class To, class From, int Rank>
bool run_copy(const View<const From, Rank>& from, const View<To, Rank>* to, Context* context);

/// The types that those kernels take, and the size from which they repay their planning.
template <class From, class To, int Rank>
inline constexpr bool has_copy_kernel = Rank > 0 && Rank <= 6 && Number<From>&& Number<To> && sizeof(From) <= 8 &&
                                        sizeof(To) <= 8;
inline constexpr Index least_bulk_copy = 256;

/// Whether the kernels took the copy, and found every element in range.
template <class From, class To, int Rank>
bool copied_in_bulk(const View<From, Rank>& from, const View<To, Rank>& to, Context* context) {
  if constexpr (has_copy_kernel<std::remove_const_t<From>, To, Rank>) {
    return from.size() >= least_bulk_copy && run_copy(View<const From, Rank>(from), &to, context);
  } else {
    return false;
  }
}

/// Copies between views of equal extents that do not overlap, converting each element. It never allocates.
template <class From, class To, int Rank>
void copy_elements(const View<From, Rank>& from, const View<To, Rank>& to) {
  if (!copied_in_bulk(from, to, nullptr)) copy_each(from, to);
}

/// Refuses an array that has an element outside the range of To. `subject` starts the message: "x holds".
template <class To, class From, int Rank>
void check_in_range(std::string_view function, std::string_view subject, const View<From, Rank>& x) {
  using Stored = std::remove_const_t<From>;
  if constexpr (may_overflow<To, Stored>()) {
    if constexpr (has_copy_kernel<Stored, To, Rank>) {
      if (x.size() >= least_bulk_copy && run_copy<To, Stored, Rank>(x, nullptr, nullptr)) return;
    }
    if constexpr (Rank > 1) {
      for (Index i = 0; x.size() > 0 && i < x.extent(0); ++i) check_in_range<To>(function, subject, x[i]);
    } else {
      const Index stride = Rank == 0 ? 0 : x.stride(0);
      for (Index i = 0, count = x.size(); i < count; ++i) {
        const Stored value = x.data()[i * stride];
        if (!is_in_range<To>(value)) refuse_value<To>(function, subject, static_cast<double>(value));
      }
    }
  }
}

/// False only if the two views share no element. It compares their ranges of addresses.
template <class A, class B, int Rank>
bool may_overlap(const View<A, Rank>& a, const View<B, Rank>& b) {
  const auto edge = [](const auto& x, int direction) {  // the lowest address for -1, and the highest for 1
    auto address = reinterpret_cast<std::uintptr_t>(x.data());
    for (int axis = 0; axis < Rank; ++axis) {
      const Index reach = x.strides()[axis] * (x.extents()[axis] - 1);
      if (reach * direction > 0) address += to_size(reach) * sizeof(*x.data());
    }
    return address;
  };
  return a.size() > 0 && b.size() > 0 && edge(a, -1) <= edge(b, 1) && edge(b, -1) <= edge(a, 1);
}

}  // namespace detail

}  // namespace heed
