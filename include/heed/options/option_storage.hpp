// How an option keeps what it is given: it borrows an lvalue and owns a temporary.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "heed/core/any_view.hpp"
#include "heed/core/counted.hpp"
#include "heed/core/move_guard.hpp"
#include "heed/core/tensor.hpp"

namespace heed {

/// A Dense array, a Var, or a range of numbers.
template <class A>
concept NumberArray = AnyArray<A> ||(std::ranges::input_range<A>&& detail::Number<std::ranges::range_value_t<A>>);

}  // namespace heed

namespace heed::detail {

template <class A>
inline constexpr bool is_eigen_map = false;
template <class Plain, int Options, class Stride>
inline constexpr bool is_eigen_map<Eigen::Map<Plain, Options, Stride>> = true;

struct Block;

/// An array argument of an option.
class ArrayArgument {
 public:
  ArrayArgument() = default;

  /// Elements that lie in a Var's memory.
  ArrayArgument(const AnyView& elements, Handle<Block> block) : view_(elements), block_(std::move(block)) {}

  template <NumberArray A>
  explicit ArrayArgument(A&& array) {
    using Plain = std::remove_cvref_t<A>;
    constexpr bool lvalue = std::is_lvalue_reference_v<A>;
    constexpr bool contiguous = !AnyArray<A> && std::ranges::contiguous_range<const Plain>;
    if constexpr (AnyVar<A>) {
      view_ = PrivateAccess::of(array).view;
      block_ = PrivateAccess::of(array).checked_block();
      has_gradient_ = PrivateAccess::of(array).block->node >= 0;
    } else if constexpr (is_view<Plain> || is_eigen_map<Plain> || (contiguous && std::ranges::borrowed_range<Plain>) ||
                         (Strided<A> && !Owning<A> && lvalue)) {
      view_ = view_of<Plain>(&array);  // It borrows its elements itself, and may die before they do.
    } else if constexpr (Owning<A> || contiguous) {
      // Remember the container and not its elements, so that the caller may refill or resize it between calls.
      if constexpr (lvalue) {
        container_ = GuardedPointer<const void>::borrow(&array);
      } else {
        container_ = std::make_shared<Plain>(std::forward<A>(array));
      }
      view_of_ = &view_of<Plain>;
    } else if constexpr (Dense<A>) {
      *this = ArrayArgument(
          Tensor<ScalarOf<A>, rank_of<A>>(array));  // An expression, or a block of what may be a temporary.
    } else {
      std::vector<double> values;
      for (auto&& value : array) values.push_back(static_cast<double>(value));
      *this = ArrayArgument(std::move(values));
    }
  }

  /// For an option with a row for each query. An Eigen column vector gets one axis, and is not taken for such rows.
  template <AnyArray A>
  static ArrayArgument by_query(A&& array) {
    ArrayArgument argument(std::forward<A>(array));
    argument.is_column_ = ColumnVector<A>;
    return argument;
  }

  AnyView view() const {
    AnyView array = container_.given() ? view_of_(container_.get()) : view_;
    if (is_column_) (array = array.transposed()).rank = 1;
    return array;
  }
  bool given() const { return container_.given() || view_.given(); }
  bool is_borrowed() const { return given() && !container_.owns() && !block_; }
  bool has_gradient() const { return has_gradient_; }
  const Handle<Block>& block() const { return block_; }

 private:
  template <class Plain>
  static AnyView view_of(const void* object) {
    const Plain& array = *static_cast<const Plain*>(object);
    if constexpr (Dense<Plain>) {
      return heed::view(array);
    } else {
      return View<const std::ranges::range_value_t<Plain>, 1>(std::ranges::data(array), {std::ranges::size(array)});
    }
  }

  AnyView view_;
  Handle<Block> block_;
  GuardedPointer<const void> container_;
  AnyView (*view_of_)(const void*) = nullptr;
  bool is_column_ = false;
  bool has_gradient_ = false;  // It is a Var on a tape.
};

/// A function argument of an option. A small temporary, such as a lambda with a few captures, needs no allocation.
class FunctionArgument {
 public:
  FunctionArgument() = default;

  template <class F>
  FunctionArgument(std::in_place_t /*tag*/, F&& function) {
    using Plain = std::decay_t<F>;
    if constexpr (std::is_lvalue_reference_v<F> && std::is_class_v<Plain>) {
      object_ = GuardedPointer<const void>::borrow(std::addressof(function));
      if constexpr (std::is_copy_constructible_v<Plain>) {
        copy_ = [](const void* from) -> std::shared_ptr<const void> {
          return std::make_shared<Plain>(*static_cast<const Plain*>(from));
        };
      }
    } else if constexpr (std::is_trivially_copyable_v<Plain> && sizeof(Plain) <= sizeof small_ && alignof(Plain) <= 8) {
      ::new (small_.data()) Plain(std::forward<F>(function));
    } else {
      object_ = std::make_shared<Plain>(std::forward<F>(function));
    }
  }

  /// Points to a `std::decay_t<F>`.
  const void* get() const { return object_.given() ? object_.get() : small_.data(); }

  /// Refuses one that was moved from.
  void check() const { object_.get(); }

  /// Replaces a borrowed function with a copy of it, unless it cannot be copied.
  void own() {
    if (copy_ != nullptr) object_ = std::exchange(copy_, nullptr)(object_.get());
  }

 private:
  std::shared_ptr<const void> (*copy_)(const void*) = nullptr;
  GuardedPointer<const void> object_;
  alignas(8) std::array<std::byte, 48> small_{};
};

}  // namespace heed::detail
