// How an option keeps what it is given: it borrows an lvalue and owns a temporary.
#pragma once

#include <array>
#include <cstring>
#include <initializer_list>
#include <memory>
#include <ranges>
#include <type_traits>
#include <utility>
#include <vector>

#include "heed/core/any_view.hpp"
#include "heed/core/move_guard.hpp"
#include "heed/core/tensor.hpp"

namespace heed::detail {

template <class R>
concept NumberRange = !Dense<R> && std::ranges::input_range<R> && Number<std::ranges::range_value_t<R>>;

template <class A>
inline constexpr bool is_eigen_map = false;
template <class Plain, int Options, class Stride>
inline constexpr bool is_eigen_map<Eigen::Map<Plain, Options, Stride>> = true;

/// An array argument of an option.
class ArrayArgument {
 public:
  ArrayArgument() = default;

  template <class A>
  explicit ArrayArgument(A&& array) requires(Dense<A> || NumberRange<A>) {
    using Plain = std::remove_cvref_t<A>;
    constexpr bool lvalue = std::is_lvalue_reference_v<A>;
    constexpr bool contiguous = NumberRange<A> && std::ranges::contiguous_range<const Plain>;
    if constexpr (is_view<Plain> || is_eigen_map<Plain> || (contiguous && std::ranges::borrowed_range<Plain>) ||
                  (Strided<A> && !Owning<A> && lvalue)) {
      view_ = look<Plain>(&array);  // It borrows its elements itself, and may die before they do.
    } else if constexpr (Owning<A> || contiguous) {
      // Remember the container and not its elements, so that the caller may refill or resize it between calls.
      if constexpr (lvalue) {
        container_ = GuardedPointer<const void>::borrow(&array);
      } else {
        container_ = std::make_shared<Plain>(std::forward<A>(array));
      }
      look_ = &look<Plain>;
    } else if constexpr (Dense<A>) {
      *this = ArrayArgument(Tensor(array));  // An expression, or a block of what may be a temporary.
    } else {
      std::vector<double> values;
      for (auto&& value : array) values.push_back(static_cast<double>(value));
      *this = ArrayArgument(std::move(values));
    }
  }

  AnyView view() const { return container_.given() ? look_(container_.get()) : view_; }
  bool given() const { return container_.given() || view_.given(); }

 private:
  template <class Plain>
  static AnyView look(const void* object) {
    const Plain& array = *static_cast<const Plain*>(object);
    if constexpr (Dense<Plain>) {
      return heed::view(array);
    } else {
      return View<const std::ranges::range_value_t<Plain>, 1>(std::ranges::data(array), {std::ranges::size(array)});
    }
  }

  AnyView view_;
  GuardedPointer<const void> container_;
  AnyView (*look_)(const void*) = nullptr;
};

/// Any number in a braced list, without a complaint about narrowing.
struct ListedNumber {
  template <Number T>
  ListedNumber(T number) : value(static_cast<double>(number)) {}
  double value;
};

/// A list of numbers: a braced list, a range, an Eigen vector, or a Tensor or View of rank 1.
class Numbers {
 public:
  Numbers() = default;

  Numbers(std::initializer_list<ListedNumber> list) {
    if (list.size() <= short_list_.size()) {  // Most lists are short, and written inside a loop that may not allocate.
      short_size_ = 0;
      for (const ListedNumber number : list) short_list_[to_size(short_size_++)] = number.value;
    } else {
      std::vector<double> values;
      for (const ListedNumber number : list) values.push_back(number.value);
      held_ = ArrayArgument(std::move(values));
    }
  }

  template <class A>
  Numbers(A&& numbers) requires(Dense<A> || NumberRange<A>) : held_(std::forward<A>(numbers)) {}

  bool given() const { return short_size_ >= 0 || held_.given(); }

  /// The numbers along the last axis, after checking that they form a list.
  HEED_NOINLINE AnyView list(const char* function, const char* name) const {
    if (short_size_ >= 0) return View<const double, 1>(short_list_.data(), {short_size_});
    AnyView numbers = held_.view();
    if (!numbers.given()) return numbers;
    if (numbers.rank > 2 || (numbers.extents[2] != 1 && numbers.extents[3] != 1)) {
      fail(function, {name, " must be a list of numbers, but is ", numbers.shape()});
    }
    return numbers.extents[2] != 1 ? numbers.transposed() : numbers;
  }

  /// The same, for a list with one number for each of `count` things.
  AnyView list(const char* function, const char* name, Index count, const char* things) const {
    const AnyView numbers = list(function, name);
    if (numbers.given() && numbers.extents[3] != count) {
      fail(function, {name, " has ", numbers.extents[3], " entries, but there are ", count, " ", things});
    }
    return numbers;
  }

 private:
  ArrayArgument held_;
  Index short_size_ = -1;
  std::array<double, 16> short_list_{};
};

/// No position or length is larger, so sums of a few cannot overflow, and a double holds each exactly.
inline constexpr Index largest_position = Index{1} << 52;

/// Entry `i` of a list, which must be a whole number from `least` to `most`.
inline Index whole_number(const char* function, const char* name, const AnyView& list, Index i, Index least,
                          Index most) {
  const double value = list.read(0, 0, 0, i);
  if (!(value >= static_cast<double>(least) && value <= static_cast<double>(most)) ||
      value != static_cast<double>(static_cast<Index>(value))) {
    fail(function, {name, "[", i, "] must be a whole number from ", least, " to ", most, ", but is ", value});
  }
  return static_cast<Index>(value);
}

/// A function argument of an option. A small temporary, such as a lambda with a few captures, needs no allocation.
class FunctionArgument {
 public:
  FunctionArgument() = default;

  template <class F>
  FunctionArgument(std::in_place_t /*tag*/, F&& function) {
    using Plain = std::decay_t<F>;
    if constexpr (std::is_lvalue_reference_v<F> && std::is_class_v<Plain>) {
      object_ = GuardedPointer<const void>::borrow(std::addressof(function));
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

 private:
  GuardedPointer<const void> object_;
  alignas(8) std::array<std::byte, 48> small_{};
};

/// Lets the library read the private members of its own option types.
struct PrivateAccess {
  template <class T>
  static auto& of(T& object) {
    return object.private_;
  }
};

}  // namespace heed::detail
