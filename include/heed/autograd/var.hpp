#pragma once

#include <type_traits>
#include <utility>

#include "heed/autograd/workspace.hpp"
#include "heed/ops/map.hpp"

namespace heed {
namespace detail {

[[noreturn]] HEED_COLD inline void refuse_var(bool is_empty) {
  fail("Var", {is_empty ? "it is empty: it was moved from, or never assigned"
                        : "the call that made it has ended; keep heed::detach(x) in its place"});
}

template <class T, int Rank>
struct VarParts {
  View<const T, Rank> view;
  Handle<Block> block;

  HEED_INLINE const Handle<Block>& checked_block() const {
    if (!block || !block->workspace->is_open()) refuse_var(!block);
    return block;
  }
};

/// A Var of these elements, which lie in the block.
template <Mode M, class T, int Rank>
HEED_INLINE Var<std::remove_const_t<T>, Rank, M> var_of(const View<T, Rank>& elements, Handle<Block> block) {
  Var<std::remove_const_t<T>, Rank, M> x;
  PrivateAccess::of(x).view = elements;
  Handle<Block>& own = PrivateAccess::of(x).block;
  own = std::move(block);
  return x;
}

template <class T, int Rank, Mode M>
Var<T, Rank, M> contiguous_copy(const Var<T, Rank, M>& x);

}  // namespace detail

/// The array type inside `apply`, `forward` and `value_and_grad`: a reference-counted handle to immutable elements.
/// Operations on it use the threads and the memory of the call's context. In Mode::recording they are also recorded on
/// a tape, for the backward pass.
///
/// It changes shape as a View does, and keeps its elements alive. To read them, take a copy with `detach`.
///
/// Errors: any operation on a Var after its call has ended, or beside a Var of another call.
///
/// Use: auto y = heed::apply([](const auto& in) { return heed::gelu(in.transpose()) * 2; }, x);
template <class T, int Rank, Mode M>
class Var {
 public:
  /// The element type: float, double, an integer type or bool.
  using Scalar = T;
  /// The number of axes.
  static constexpr int rank = Rank;
  /// Whether its operations are recorded.
  static constexpr Mode mode = M;

  /// The size of each axis.
  Extents<Rank> extents() const { return view().extents(); }
  /// The size of one axis.
  Index extent(int axis) const { return view().extent(axis); }
  /// The number of elements.
  Index size() const { return view().size(); }

  /// The elements at one index of the first axis.
  auto operator[](Index index) const { return with(view()[index]); }
  /// As View::slice.
  Var slice(int axis, Index begin, Index end, Index step = 1) const {
    return with(view().slice(axis, begin, end, step));
  }
  /// As View::permute.
  template <class Order = Extents<Rank>, class... I>
  Var permute(const Order& first, I... rest) const {
    return with(view().permute(first, rest...));
  }
  /// As View::transpose.
  Var transpose(std::integral auto... axes) const { return with(view().transpose(axes...)); }
  /// As View::unsqueeze.
  auto unsqueeze(int axis) const { return with(view().unsqueeze(axis)); }
  /// As View::squeeze.
  auto squeeze(int axis) const { return with(view().squeeze(axis)); }
  /// As View::broadcast.
  template <int N>
  auto broadcast(const Extents<N>& extents) const {
    return with(view().broadcast(extents));
  }
  template <std::size_t N>
  auto broadcast(const ExtentList<N>& extents) const {
    return with(view().broadcast(extents));
  }

  /// As View::reshape, but it copies the elements if no strides can express the new shape.
  template <int N>
  Var<T, N, M> reshape(Extents<N> extents) const {
    Extents<N> strides;
    if (!detail::find_reshaped(view().extents(), view().strides(), extents, strides))
      return detail::contiguous_copy(*this).reshape(extents);
    return with(View<const T, N>(view().data(), extents, strides));
  }
  template <std::size_t N>
  auto reshape(const ExtentList<N>& extents) const {
    return reshape(detail::extents_of(extents));
  }
  template <std::integral... I>
  auto reshape(I... extents) const {
    return reshape(Extents<int{sizeof...(I)}>(extents...));
  }

  Var() = default;
  Var(const Var&) = default;
  Var(Var&&) noexcept = default;
  ~Var() = default;

  /// A named Var is rebound. A slice cannot be assigned to: use `concat`, `where` or `index_add`.
  Var& operator=(const Var&) & = default;
  Var& operator=(Var&&) & noexcept = default;

 private:
  friend detail::PrivateAccess;

  const View<const T, Rank>& view() const { return private_.view; }
  auto with(const auto& elements) const { return detail::var_of<M>(elements, private_.block); }

  detail::VarParts<T, Rank> private_;
};

namespace detail {

template <class A>
concept Recording = AnyVar<A> && std::remove_cvref_t<A>::mode == Mode::recording;

/// Whether any of these types is a Var that records.
template <class... A>
inline constexpr bool records = (Recording<A> || ...);

template <class... A>
inline constexpr Mode mode_of = records<A...> ? Mode::recording : Mode::running;

/// Whether a type is a Var that gets gradients.
template <class A>
concept Differentiable = records<A> && std::floating_point<ScalarOf<A>>;

/// A Var's elements as a View. Any other argument stands for itself.
template <class A>
const auto& values(const A& x) {
  if constexpr (AnyVar<A>) {
    return PrivateAccess::of(x).view;
  } else {
    return x;
  }
}

template <class A>
using ValuesOf = std::remove_cvref_t<decltype(values(std::declval<const A&>()))>;

/// Only for the operation that makes the Var.
template <class T, int Rank, Mode M>
View<T, Rank> writable(const Var<T, Rank, M>& x) {
  return {const_cast<T*>(values(x).data()), values(x).extents(), values(x).strides()};
}

const Handle<Block>& block_of(const AnyVar auto& x) { return PrivateAccess::of(x).block; }

/// Whether two Vars are the same view of the same elements, and so have the same gradient.
template <AnyVar X>
bool is_same_var(const X& a, const X& b) {
  return block_of(a).get() == block_of(b).get() && values(a).data() == values(b).data() && a.extents() == b.extents() &&
         values(a).strides() == values(b).strides();
}

/// The workspace of the Vars among an operation's arguments.
HEED_INLINE Workspace& workspace_of(const AnyVar auto& x) { return *PrivateAccess::of(x).checked_block()->workspace; }

template <class... A>
Workspace& workspace_of(const A&... arguments) {
  Workspace* found = nullptr;
  const auto check = [&]<class X>(const X& x) {
    if constexpr (AnyVar<X>) {
      Workspace* own = &workspace_of(x);
      if (found != nullptr && found != own) fail("Var", {"the arguments belong to different calls; use heed::detach"});
      found = own;
    }
  };
  (check(arguments), ...);
  return *found;
}

/// A row-major Var whose every element the caller is about to write. Surplus leading extents are dropped.
template <class T, int Rank, Mode M, int Axes>
Var<T, Rank, M> fresh(Workspace& workspace, const Extents<Axes>& extents) {
  Extents<Rank> last;
  for (int axis = 0; axis < Rank; ++axis) last[axis] = extents[Axes - Rank + axis];
  Handle<Block> block = workspace.make(add_bytes(0, checked_size("Var", last), size_of<T>));
  const View<T, Rank> elements(Arena(block->data).take<T>(0), last);
  return var_of<M>(elements, std::move(block));
}

/// As `fresh`, but a matrix is column-major if `like` is one, so that a chain of operations on it transposes nothing.
template <class T, int Rank, Mode M, int Axes>
Var<T, Rank, M> fresh_in_order_of(const WideView& like, Workspace& workspace, const Extents<Axes>& extents) {
  if constexpr (Rank == 2) {
    if (like.rank == 2 && like.strides[max_rank - 2] == 1 && like.strides[max_rank - 1] > 1)
      return fresh<T, 2, M>(workspace, Extents<2>(extents[Axes - 1], extents[Axes - 2])).transpose();
  }
  return fresh<T, Rank, M>(workspace, extents);
}

/// A fresh Var of x's type, mode, extents and order.
template <AnyVar X>
X fresh_as(const X& x) {
  return fresh_in_order_of<ScalarOf<X>, X::rank, X::mode>(values(x), workspace_of(x), x.extents());
}

/// A fresh Var of x's type and mode.
template <AnyVar X, int Rank = X::rank>
auto fresh_like(const X& x, const Extents<Rank>& extents) {
  return fresh<ScalarOf<X>, Rank, X::mode>(workspace_of(x), extents);
}

/// Whether a view repeats its elements.
template <int Rank>
bool is_broadcast(const Extents<Rank>& extents, const Extents<Rank>& strides) {
  bool repeats = false;
  for (int axis = 0; axis < Rank; ++axis) repeats = repeats || (strides[axis] == 0 && extents[axis] > 1);
  return repeats;
}

/// Whether a view of a block holds each of the block's so many elements just once.
template <int Rank>
bool covers(const Extents<Rank>& extents, const Extents<Rank>& strides, Index block_size) {
  return !is_broadcast(extents, strides) && checked_size("Var", extents) == block_size;
}

/// Whether nothing else can read x's memory, so that an operation which consumes x may write its result there.
template <class T, int Rank, Mode M>
bool is_sole_owner(const Var<T, Rank, M>& x) {
  const Block& block = *block_of(x);
  return block.references == 1 && !block.is_borrowed &&
         covers(values(x).extents(), values(x).strides(), block.bytes / size_of<T>);
}

/// Where an operation that can run in place puts its result: in x itself if that is allowed, and else in a fresh Var.
template <AnyVar X>
X reuse(const X& x) {
  return is_sole_owner(x) ? x : fresh_as(x);
}

/// Copies between arrays that have one type, or two floating ones that S holds. `from` broadcasts.
template <class S>
void copy_values(const WideView& from, const WideView& to, Context& context) {
  if constexpr (std::is_floating_point_v<S>) {
    const Index rows = to.extents[max_rank - 2];
    const Index columns = to.extents[max_rank - 1];
    // For one small matrix, planning would take longer than copying.
    if (to.size() == rows * columns && to.size() > 0 && to.size() <= 4096) {
      const auto matrix = [](const WideView& x) {
        return MatrixRef{x.data, x.type, x.strides[max_rank - 2], x.strides[max_rank - 1]};
      };
      return converter_for<S>("Var", context).copy(matrix(from), matrix(to), rows, columns);
    }
    copy_floats<S>("Var", from, to, context);
  } else {
    copy_tensor("Var", from, to, context, &copy_bits<S>);
  }
}

template <class T, int Rank>
void fill_with_zeros(const View<T, Rank>& x, Context& context) {
  const T zero(0);
  copy_tensor("Var", View<const T, 0>(&zero, {}), x, context, &copy_bits<T>);
}

/// A Var with no gradient that holds a copy of the elements. Those of 16 bits become float.
template <Mode M, class T, int Rank>
auto copy_of(Workspace& workspace, const View<T, Rank>& elements) {
  using Wide = Widened<std::remove_const_t<T>>;
  auto copy = fresh<Wide, Rank, M>(workspace, elements.extents());
  copy_values<Wide>(elements, values(copy), workspace.context());
  return copy;
}

/// An argument as a Var. An array or a range is borrowed if the call only runs, and copied if a tape may keep it.
template <Mode M, class A>
auto lift(Workspace& workspace, const A& array) {
  if constexpr (AnyVar<A>) {
    return array;
  } else {
    const auto input = index_input(array);
    using T = ScalarOf<decltype(input.typed())>;
    if constexpr (M == Mode::running && !is_16_bit_float<T> && (Strided<A> || !Dense<A>)) {
      return var_of<M>(input.typed(), Handle<Block>(&workspace));
    } else {
      return copy_of<M>(workspace, input.typed());
    }
  }
}

/// The same, in the call of the Var `like`.
template <AnyVar X>
auto lift(const auto& array, const X& like) {
  return lift<X::mode>(workspace_of(like, array), array);
}

/// An array or a range as a Tensor. Elements of 16 bits become float.
auto widened_copy(const auto& array) {
  const auto input = index_input(array);
  return Tensor<Widened<ScalarOf<decltype(input.typed())>>, rank_of<decltype(input.typed())>>(input.typed());
}

}  // namespace detail

/// Copies an array into the same kind as `x`. If `x` is a Var, the copy is a Var with no gradient, so a layer that is
/// called on it is recorded. Otherwise the copy is a Tensor.
///
/// Use: auto positions = heed::constant(heed::arange<int>(8), x);
template <TensorLike X>
[[nodiscard]] auto constant(const auto& array, const X& x) {
  if constexpr (AnyVar<X>) {
    return detail::copy_of<X::mode>(detail::workspace_of(x, array), detail::index_input(detail::values(array)).typed());
  } else {
    return detail::widened_copy(detail::values(array));
  }
}

/// A copy of the elements as a Tensor, through which no gradient flows. It is the one way to read a Var.
///
/// Use: std::cout << heed::detach(x);
template <TensorLike X>
[[nodiscard]] Tensor<typename X::Scalar, X::rank> detach(const X& x) {
  if constexpr (AnyVar<X>) detail::workspace_of(x);
  return Tensor<typename X::Scalar, X::rank>(detail::values(x));
}

}  // namespace heed
