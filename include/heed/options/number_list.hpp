// Lists of numbers in options and arguments: lengths, offsets, slopes, indices.
#pragma once

#include <initializer_list>
#include <utility>
#include <vector>

#include "heed/options/option_storage.hpp"

namespace heed {

/// A braced list, a range of numbers, an Eigen vector, or a Tensor or View of rank 1.
///
/// A braced list of up to 16 numbers does not allocate.
///
/// Use: cache.reorder({1, 0}); cache.reorder(ids);
class NumberList {
 public:
  /// Any number in a braced list, without a complaint about narrowing.
  ///
  /// Use: const heed::NumberList mixed{1, 2.5, tokens};
  class Entry {
   public:
    /// From any number.
    template <class T>
    Entry(T number) requires std::is_arithmetic_v<ComputeType<T>> : value_(static_cast<double>(number)) {}

   private:
    friend NumberList;
    double value_;
  };

  NumberList() {}  // NOLINT(modernize-use-equals-default): `{}` would then zero all of it first

  /// From a braced list, a range or a vector. An lvalue is borrowed.
  NumberList(std::initializer_list<Entry> list) {
    std::vector<double> spilled(list.size() > std::size(private_.small.numbers) ? list.size() : 0);
    double* to = spilled.empty() ? private_.small.numbers : spilled.data();
    for (const Entry number : list) *to++ = number.value_;
    if (spilled.empty()) private_.small.size = std::ssize(list);
    if (!spilled.empty()) private_.array = detail::ArrayArgument(std::move(spilled));
  }

  template <NumberArray A>
  NumberList(A&& numbers) {
    private_.array = detail::ArrayArgument(std::forward<A>(numbers));
  }

  /// False for a default-constructed list, as that of an option that was left out.
  bool given() const { return private_.small.size >= 0 || private_.array.given(); }

 private:
  friend detail::PrivateAccess;

  /// Most braced lists are short, and written inside a loop that may not allocate. Options hold several, so only the
  /// numbers that are in use are written or copied.
  struct ShortList {
    ShortList() {}  // NOLINT(modernize-use-equals-default)
    ShortList(const ShortList& other) noexcept { *this = other; }
    ShortList& operator=(const ShortList& other) noexcept {  // NOLINT(bugprone-unhandled-self-assignment)
      size = other.size;
      for (Index i = 0; i < size; ++i) numbers[i] = other.numbers[i];
      return *this;
    }
    ~ShortList() = default;

    Index size = -1;  // if there is none
    double numbers[16];
  };

  struct Storage {
    detail::ArrayArgument array;
    ShortList small;
  } private_;
};

namespace detail {

/// The numbers along the last axis, after checking that they form a list.
HEED_NOINLINE inline AnyView read_list(const char* function, const char* name, const NumberList& list) {
  const auto& stored = PrivateAccess::of(list);
  if (stored.small.size >= 0) return View<const double, 1>(stored.small.numbers, {stored.small.size});
  AnyView numbers = stored.array.view();
  if (!numbers.given()) return numbers;
  if (numbers.rank > 2 || (numbers.extents[2] != 1 && numbers.extents[3] != 1)) {
    fail(function, {name, " must be a list of numbers, but is ", numbers.shape()});
  }
  return numbers.extents[2] != 1 ? numbers.transposed() : numbers;
}

/// The same, for a list with one number for each of `count` things.
HEED_NOINLINE inline AnyView read_list(const char* function, const char* name, const NumberList& list, Index count,
                                       const char* things) {
  const AnyView numbers = read_list(function, name, list);
  if (numbers.given() && numbers.extents[3] != count) {
    fail(function, {name, " has ", numbers.extents[3], " entries, but there are ", count, " ", things});
  }
  return numbers;
}

/// No position or length is larger, so sums of a few cannot overflow, and a double holds each exactly.
inline constexpr Index largest_position = Index{1} << (sizeof(Index) == 8 ? 52 : 27);

/// Entry `i` of a list, which must be a whole number from `least` to `most`.
HEED_NOINLINE inline Index whole_number(const char* function, const char* name, const AnyView& list, Index i,
                                        Index least, Index most) {
  const double value = list.read(0, 0, 0, i);
  if (!(value >= static_cast<double>(least) && value <= static_cast<double>(most)) ||
      value != static_cast<double>(static_cast<Index>(value))) {
    fail(function, {name, "[", i, "] must be a whole number from ", least, " to ", most, ", but is ", value});
  }
  return static_cast<Index>(value);
}

}  // namespace detail
}  // namespace heed
