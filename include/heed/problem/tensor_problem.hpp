// Checked calls of the tensor functions, as plain data.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "heed/core/any_view.hpp"

namespace heed::detail {

inline constexpr std::size_t max_tensors = 4;

/// Either an element-wise map, whose inputs broadcast to the output with strides of 0, or an operation on each line. A
/// line is the elements along one axis, and the arrays then differ in extent along that axis alone.
struct TensorProblem {
  const char* function;
  std::array<WideView, max_tensors> arrays;  // the outputs, and then the inputs
  int axis = -1;                             // of the lines, among all six; -1 for a map
  std::size_t outputs = 1;
};

// Element-wise functions.
// clang-format off
struct Unary { static constexpr std::size_t inputs = 1; };
struct Binary { static constexpr std::size_t inputs = 2; };
struct Ternary { static constexpr std::size_t inputs = 3; };
struct Arithmetic : Binary {};
struct Comparison : Binary {};

struct Relu : Unary {};
struct Gelu : Unary {};
struct GeluTanh : Unary {};
struct Silu : Unary {};
struct Gate : Binary {};  // x times the sigmoid of y
template <class F> struct Derivative : Binary {};  // grad_out x F'(x)
template <class F> struct UnlessZero : Binary {};  // F(x, y), but 0 where x is, whatever y holds

struct OfSign : Unary {};
struct Abs : OfSign {};
struct Negate : OfSign {};
template <class F> struct SignBit : Unary {};  // F of a 16-bit float, on its bits

struct Exp : Unary {};
struct Log : Unary {};
struct Sigmoid : Unary {};
struct Sqrt : Unary {};
struct Tanh : Unary {};

struct Add : Arithmetic {};
struct Subtract : Arithmetic {};
struct Multiply : Arithmetic {};
struct Divide : Arithmetic {};
struct Maximum : Binary {};  // NaN if either is
struct Minimum : Binary {};

struct Less : Comparison {};
struct LessEqual : Comparison {};
struct Equal : Comparison {};
struct NotEqual : Comparison {};

struct Clamp : Ternary {};  // x, low, high
struct ExpTimesPlus : Ternary {};  // e^x a + b, for an x of at most 0
struct Where : Ternary {};  // a bool, then, otherwise
// clang-format on

/// Whether F takes less time than widening its 16-bit inputs in a pass of their own would.
template <class F>
inline constexpr bool is_cheap =
    std::is_base_of_v<Arithmetic, F> || std::is_same_v<F, Maximum> || std::is_same_v<F, Minimum> ||
    std::is_same_v<F, Sqrt> || std::is_same_v<F, UnlessZero<Derivative<Relu>>>;

/// The element type of F's result for inputs of type T.
template <class F, class T>
using MapResult = std::conditional_t<std::is_base_of_v<Comparison, F>, bool,
                                     std::conditional_t<std::is_same_v<F, Divide> && std::is_integral_v<T>, double, T>>;

// Operations on lines. Each has one output and one input.

/// Combines a line's elements with Add, Maximum or Minimum, and divides the result, which makes a sum a mean.
template <class F>
struct Reduce {
  double divisor = 1;
};

struct Softmax {
  bool logarithm = false;
};

}  // namespace heed::detail
