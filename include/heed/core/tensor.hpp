#pragma once

#include <algorithm>
#include <initializer_list>
#include <type_traits>
#include <utility>

#include "heed/core/buffer.hpp"
#include "heed/core/dense.hpp"

namespace heed {
namespace detail {

template <class R, int Rank = rank_of<R>>
R uninitialized(const Extents<Rank>& extents);

/// Matches a number, or any nest of braces around numbers.
struct Braces {
  template <Number N>
  Braces(N number);
  Braces(std::initializer_list<Braces> list);
};

}  // namespace detail

/// An array that owns its elements, in row-major order. Copies are deep.
///
/// It has the members of a View. On a temporary, which a view would outlive, those that change the shape give a Tensor,
/// and the others that return a view are deleted.
///
/// Errors: a negative extent, or more elements than memory can address; a source with a value outside T's range.
///
/// Use: heed::Tensor<float, 2> zeros({2, 3}), given({1, 2}, {5, 6}), copy(x.transpose(0, 1));
template <class T, int Rank>
class Tensor {
  static_assert(!std::is_const_v<T>, "heed: write const Tensor<T, Rank>, not Tensor<const T, Rank>");

 public:
  /// The element type.
  using Scalar = T;
  /// The number of axes.
  static constexpr int rank = Rank;

  Tensor() : Tensor(Extents<Rank>()) {}

  /// A tensor of zeros.
  explicit Tensor(const Extents<Rank>& extents) : Tensor(extents, Uninitialized{}) {
    if constexpr (detail::Number<T>) {
      if (size() > 0) std::memset(static_cast<void*>(data()), 0, detail::to_size(size()) * sizeof(T));
    } else {
      std::fill_n(data(), size(), T(0));
    }
  }

  /// A vector of zeros, `Tensor<T, 1>({n})`. Without this overload, that could also mean a copy.
  template <std::integral I>
  explicit Tensor(const I (&extent)[1]) requires(Rank == 1) : Tensor(Extents<1>(extent[0])) {}

  /// A tensor with these values, in row-major order.
  Tensor(const Extents<Rank>& extents, std::initializer_list<T> values) : Tensor(extents, Uninitialized{}) {
    if (std::ssize(values) != size()) {
      detail::fail("Tensor", {"extents ", extents, " need ", size(), " values, but ", values.size(), " were given"});
    }
    std::copy(values.begin(), values.end(), data());
  }

  // Numbers in braces could be extents or values, so both readings are refused.
  // clang-format off
  Tensor(std::initializer_list<std::initializer_list<detail::Braces>>) = delete;  // write Tensor({extents}, {values})
  template <detail::Number... N> requires(Rank == 1 && sizeof...(N) > 0)
  Tensor(N...) = delete;  // write Tensor({n}) for n zeros, or Tensor({n}, {values})
  // clang-format on

  /// A copy of a view, of an Eigen expression, or of a tensor of another type. An Eigen vector fits rank 1 or 2. A
  /// fraction that becomes an integer is cut off. A context lends its threads.
  template <Dense A>
  explicit Tensor(const A& source) requires(rank_of<A> == Rank || detail::axes_of<A> == Rank) {
    copy_of(source, nullptr);
  }
  template <Dense A>
  Tensor(const A& source, Context& context) requires(rank_of<A> == Rank || detail::axes_of<A> == Rank) {
    copy_of(source, &context);
  }

  Tensor(const Tensor& other) : elements_(other.elements_), view_(elements_.data(), other.extents()) {}
  Tensor(Tensor&& other) noexcept : elements_(std::move(other.elements_)), view_(std::exchange(other.view_, {})) {}

  /// Copies the elements. If the extents are the same, the memory stays, and so do views of it. A temporary cannot be
  /// assigned to, since `linear.weight() = w` would change only a copy.
  Tensor& operator=(const Tensor& other) & {
    if (extents() != other.extents() || size() != other.size()) return *this = Tensor(other);
    if (this != &other) std::copy_n(other.data(), size(), data());
    return *this;
  }

  /// Takes over the other's memory, which ends any view of this one's.
  Tensor& operator=(Tensor&& other) & noexcept {
    elements_ = std::move(other.elements_);
    view_ = std::exchange(other.view_, {});
    return *this;
  }
  ~Tensor() = default;

  /// A pointer to the first element.
  T* data() { return elements_.data(); }
  const T* data() const { return elements_.data(); }
  /// A pointer to the first element, so that a Tensor is a range.
  T* begin() { return data(); }
  const T* begin() const { return data(); }
  /// A pointer past the last element.
  T* end() { return data() + size(); }
  const T* end() const { return data() + size(); }
  /// The number of elements.
  Index size() const { return elements_.size(); }
  /// The size of each axis.
  const Extents<Rank>& extents() const& { return view_.extents(); }
  Extents<Rank> extents() const&& { return view_.extents(); }
  /// The strides of row-major order.
  const Extents<Rank>& strides() const& { return view_.strides(); }
  Extents<Rank> strides() const&& { return view_.strides(); }
  /// The size of one axis.
  Index extent(int axis) const { return view_.extent(axis); }
  /// The stride of one axis.
  Index stride(int axis) const { return view_.stride(axis); }

  /// As View::assign.
  template <class A>
  void assign(const A& source) & {
    view_.assign(source);
  }

  // clang-format off
  /// One element, by an index for each axis. It is always checked. A temporary's is a copy, and cannot be assigned to.
  template <class... I> T& operator()(const I&... index) & { return view_(index...); }
  template <class... I> const T& operator()(const I&... index) const& { return view_(index...); }
  template <class... I> std::conditional_t<std::is_class_v<T>, const T, T> operator()(const I&... index) const&& {
    return view_(index...);
  }

  /// A View of all the elements.
  View<T, Rank> view() & { return view_; }
  View<const T, Rank> view() const& { return view_; }
  void view() const&& = delete;  // a view would outlive this temporary: name the Tensor first

  /// It converts to a View.
  operator View<T, Rank>() & { return view_; }
  /// It converts to a read-only View.
  operator View<const T, Rank>() const& { return view_; }
  operator View<const T, Rank>() const&& = delete;  // a view would outlive this temporary: name the Tensor first

  /// A View of the elements at one index of the first axis.
  auto operator[](Index index) & { return view()[index]; }
  auto operator[](Index index) const& { return view()[index]; }
  void operator[](Index) const&& = delete;  // a view would outlive this temporary: name the Tensor first

  /// As View::slice.
  auto slice(int axis, Index begin, Index end, Index step = 1) & { return view().slice(axis, begin, end, step); }
  auto slice(int axis, Index begin, Index end, Index step = 1) const& { return view().slice(axis, begin, end, step); }
  void slice(int, Index, Index, Index = 1) const&& = delete;  // a view would outlive this temporary: name the Tensor first

  /// As View::permute.
  template <class Order = Extents<Rank>, class... I> auto permute(const Order& first, I... rest) & {
    return view().permute(first, rest...);
  }
  template <class Order = Extents<Rank>, class... I> auto permute(const Order& first, I... rest) const& {
    return view().permute(first, rest...);
  }
  template <class Order = Extents<Rank>, class... I> Tensor permute(const Order& first, I... rest) const&& {
    return Tensor(view_.permute(first, rest...));
  }

  /// As View::transpose.
  template <class... I> auto transpose(I... axes) & { return view().transpose(axes...); }
  template <class... I> auto transpose(I... axes) const& { return view().transpose(axes...); }
  template <class... I> Tensor transpose(I... axes) const&& { return Tensor(view_.transpose(axes...)); }

  /// As View::broadcast.
  template <int N> auto broadcast(const Extents<N>& extents) const& { return view_.broadcast(extents); }
  template <int N> auto broadcast(const Extents<N>& extents) const&& { return Tensor<T, N>(view_.broadcast(extents)); }
  template <std::size_t N> auto broadcast(const ExtentList<N>& extents) const& { return view_.broadcast(extents); }
  template <std::size_t N> auto broadcast(const ExtentList<N>& extents) const&& {
    return std::move(*this).broadcast(detail::extents_of(extents));
  }

  /// As View::unsqueeze.
  auto unsqueeze(int axis) & { return view().unsqueeze(axis); }
  auto unsqueeze(int axis) const& { return view().unsqueeze(axis); }
  auto unsqueeze(int axis) && { return moved_into(view_.unsqueeze(axis)); }
  auto unsqueeze(int axis) const&& { return Tensor(*this).unsqueeze(axis); }

  /// As View::squeeze.
  auto squeeze(int axis) & { return view().squeeze(axis); }
  auto squeeze(int axis) const& { return view().squeeze(axis); }
  auto squeeze(int axis) && { return moved_into(view_.squeeze(axis)); }
  auto squeeze(int axis) const&& { return Tensor(*this).squeeze(axis); }

  /// As View::reshape.
  template <class... I> auto reshape(const I&... extents) & { return view().reshape(extents...); }
  template <class... I> auto reshape(const I&... extents) const& { return view().reshape(extents...); }
  template <class... I> auto reshape(const I&... extents) && { return moved_into(view_.reshape(extents...)); }
  template <class... I> auto reshape(const I&... extents) const&& { return Tensor(*this).reshape(extents...); }
  template <std::size_t N> auto reshape(const ExtentList<N>& extents) & { return view().reshape(extents); }
  template <std::size_t N> auto reshape(const ExtentList<N>& extents) const& { return view().reshape(extents); }
  template <std::size_t N> auto reshape(const ExtentList<N>& extents) && { return moved_into(view_.reshape(extents)); }
  template <std::size_t N> auto reshape(const ExtentList<N>& extents) const&& { return Tensor(*this).reshape(extents); }

  /// The elements as a plain row-major `Eigen::Map`, which Eigen vectorises.
  auto matrix() & { return view().contiguous_matrix(); }
  auto matrix() const& { return view().contiguous_matrix(); }
  void matrix() const&& = delete;  // a view would outlive this temporary: name the Tensor first

  /// The same as `matrix`, so that generic code can treat a Tensor as it does a View.
  auto contiguous_matrix() & { return view().contiguous_matrix(); }
  auto contiguous_matrix() const& { return view().contiguous_matrix(); }
  void contiguous_matrix() const&& = delete;  // a view would outlive this temporary: name the Tensor first
  // clang-format on

 private:
  template <class R, int N>
  friend R detail::uninitialized(const Extents<N>& extents);

  template <class, int>
  friend class Tensor;

  void copy_of(const auto& source, Context* context) {
    const auto& values = detail::evaluated(source);
    const auto from = detail::view_with_axes<Rank>(values);
    *this = Tensor(from.extents(), Uninitialized{});
    if (detail::copied_in_bulk(from, view(), context)) return;
    detail::check_in_range<T>("Tensor", "the source holds", from);
    detail::copy_each(from, view());
  }

  /// A tensor that takes over the elements, under the extents of a view of them all.
  template <int N>
  Tensor<T, N> moved_into(const View<T, N>& shape) {
    Tensor<T, N> result;
    result.elements_ = std::move(elements_);
    result.view_ = View<T, N>(shape.data(), shape.extents());
    view_ = View<T, Rank>();
    return result;
  }

  struct Uninitialized {};
  Tensor(const Extents<Rank>& extents, Uninitialized /*tag*/)
      : elements_(detail::checked_size("Tensor", extents)), view_(elements_.data(), extents) {}

  detail::Buffer<T> elements_;
  View<T, Rank> view_;
};

template <Dense A>
Tensor(const A&) -> Tensor<typename A::Scalar, detail::axes_of<A>>;
template <Dense A>
Tensor(const A&, Context&) -> Tensor<typename A::Scalar, detail::axes_of<A>>;

namespace detail {

/// A Tensor or an Eigen type whose every element the caller is about to write. Surplus leading extents are dropped.
template <class R, int Rank>
R uninitialized(const Extents<Rank>& extents) {
  if constexpr (EigenVector<R>) {
    if (Rank > 1 && extents[Rank - 2] != 1)
      fail("result", {"it has ", extents[Rank - 2], " rows, which an Eigen vector cannot hold; pass a matrix"});
    return R(extents[Rank - 1]);
  } else if constexpr (EigenDense<R>) {
    R matrix(extents[Rank - 2], extents[Rank - 1]);
    ask_for_huge_pages(matrix.data(), matrix.size() * size_of<ScalarOf<R>>);
    return matrix;
  } else {
    Extents<R::rank> last;
    for (int axis = 0; axis < R::rank; ++axis) last[axis] = extents[Rank - R::rank + axis];
    return R(last, typename R::Uninitialized{});
  }
}

}  // namespace detail
}  // namespace heed
