#pragma once

#include <cmath>
#include <cstdint>
#include <string>

#include "heed/core/all_or_nothing.hpp"
#include "heed/core/move_guard.hpp"
#include "heed/nn/stored_blocks.hpp"
#include "heed/nn/stored_parameter.hpp"
#include "heed/nn/tape.hpp"
#include "heed/ops/checks.hpp"
#include "heed/problem/arguments.hpp"

namespace heed {
namespace detail {

template <class Scalar, class... X>
constexpr void check_linear_input() {
  static_assert(((rank_of<X> >= 1 && rank_of<X> <= 3) && ...),
                "heed: x must be [width], [tokens, width] or [batch, tokens, width]");
  static_assert(((std::is_same_v<ComputeOf<X>, Scalar> && is_supported_float<ScalarOf<X>>)&&...),
                "heed: x must be double for a layer of double, and else float, Eigen::half or Eigen::bfloat16");
}

inline void check_width(const char* function, const AnyView& x, Index width) {
  if (x.extents[3] != width) fail(function, {"x must have ", width, " features in each row, but is ", x.shape()});
}

/// Allocates a layer's result for `x`, with rows of this width, and has its `apply_into` write that.
template <class L, class X, class... Rest>
auto call_layer(const L& layer, Index width, const X& x, Rest&&... rest) {
  const Input input(x);
  auto out = uninitialized<ResultLike<X>>(output_extents(*input, width));
  layer.apply_into(view_with_axes<axes_of<X>>(out), input.typed(), rest...);
  return out;
}

/// The output of a layer that computes in S, after the types are checked.
template <class S, class X, class Out>
AnyView layer_output(Out& out) {
  check_linear_input<S, X>();
  return output_like<X>(out);
}

template <class T>
using StoredWeight = std::conditional_t<is_quantised<T>, StoredBlocks<T>, StoredParameter<T>>;

/// The type in which weights that are stored as T are read and written.
template <class T>
using WeightOf = typename StoredWeight<T>::Value;

/// Everything that a Linear owns.
template <class T>
struct LinearParts {
  Extents<2> shape;  // [outputs, inputs]
  bool has_bias = false;
  typename StoredWeight<T>::Packed packed;
  Tensor<ComputeType<T>, 1> bias;
  MoveGuard guard;
  Revision revision{};

  static LinearParts zeros(const Extents<2>& shape) {
    const Index padded = round_up(shape[0], packed_multiple<ComputeType<T>>);
    return {shape, false, StoredWeight<T>::allocate(shape), Tensor<ComputeType<T>, 1>({padded}), {}};
  }

  StoredWeight<T> stored_weight() const {
    StoredWeight<T> stored = StoredWeight<T>::weight(packed, shape);
    stored.revision = &revision;
    return stored;
  }

  /// Replaces the weight's rows from `first` on, a multiple of 32, or else refuses them and changes nothing.
  template <class From>
  void write_rows(const char* function, std::string_view name, const View<From, 2>& rows, Index first,
                  Context& context) {
    stored_weight().check(function, name, rows, first, context);
    stored_weight().write(function, rows, first, context);
    revision.count_write();
  }

  template <class Visit>
  void for_each_parameter(const std::string& prefix, const Visit& visit) const {
    guard.check("Linear");
    visit(prefix + "weight", stored_weight());
    if (has_bias) visit(prefix + "bias", StoredParameter<ComputeType<T>>::vector(bias, shape[0], &revision));
  }

  /// The product that projects the operands' tokens, and neither reads nor writes any others.
  GemmProblem projection(const char* function, const GemmOperand& x, const GemmOperand& out, bool adds = false) const {
    return {function, x, {}, out, packed.data(), bias.data(), adds};
  }

  void run(const LayerCall& call, const GemmOperand& x, const GemmOperand& out, bool adds = false) const {
    run_gemm<T>(projection(call.function, x, out, adds), call.context);
  }
};

}  // namespace detail

/// y = x W' + b. The weights are packed once, in the order that the micro-kernel reads them, and stored as T: float,
/// double, Eigen::half or Eigen::bfloat16, which are widened as they are read, or Q8 or Q4, for which each row of x is
/// rounded to 8 bits too. A row's result is the same bits whatever other rows come with it.
///
/// Errors: an `x` whose width is not `inputs()`; a weight too large for T, or for Q8 and Q4 one that is not finite.
///
/// Use: const heed::Linear<heed::Q8> projection(weight, bias); auto y = projection(x);
template <class T>
class Linear {
  static_assert(detail::is_supported_float<T> || detail::is_quantised<T>,
                "heed::Linear: T must be float, double, Eigen::half, Eigen::bfloat16, Q8 or Q4");

 public:
  /// The type of the sums and of the bias.
  using Compute = ComputeType<T>;

  /// `weight` is [outputs, inputs], as PyTorch stores it. The context's threads quantise it.
  explicit Linear(const Dense auto& weight, const OptionalContext& context = {}) {
    const detail::Input values(detail::with_axes<2>(weight));
    private_ = detail::LinearParts<T>::zeros({values->extents[2], values->extents[3]});
    set_weight(values.typed(), context);
  }

  Linear(const Dense auto& weight, const Dense auto& bias, const OptionalContext& context = {})
      : Linear(weight, context) {
    set_bias(bias);
  }

  // clang-format off
  template <std::integral I, class... Rest>
  Linear(I, const Rest&...) = delete;  // write Linear<T>::random(inputs, outputs, seed)
  // clang-format on

  /// Uniform on +-1 / sqrt(inputs), as PyTorch starts one. A seed gives the same weights on every platform.
  static Linear random(Index inputs, Index outputs, std::uint64_t seed, bool with_bias = true) {
    const double bound = 1 / std::sqrt(static_cast<double>(detail::max(inputs, 1)));
    Index drawn = 0;
    const auto draw = [&] {
      return static_cast<Compute>(bound * (static_cast<double>(detail::split_mix(seed, drawn++) >> 11) * 0x1p-52 - 1));
    };
    Tensor<Compute, 2> weight({outputs, inputs});
    Tensor<Compute, 1> bias({outputs});
    std::generate(weight.begin(), weight.end(), draw);
    std::generate(bias.begin(), bias.end(), draw);
    return with_bias ? Linear(weight, bias) : Linear(weight);
  }

  /// The width of a row of `x`.
  Index inputs() const { return checked().shape[1]; }
  /// The width of a row of the result.
  Index outputs() const { return checked().shape[0]; }
  /// Whether it was given one.
  bool has_bias() const { return private_.has_bias; }

  /// The memory that the weights take, with their scales and their padding.
  Index bytes() const { return checked().packed.size() * detail::size_of<decltype(*private_.packed.data())>; }

  /// A copy of the weights, [outputs, inputs]. Q8 and Q4 give floats.
  auto weight() const { return checked().stored_weight().read(); }

  /// A copy of the bias, or zeros.
  Tensor<Compute, 1> bias() const { return Tensor<Compute, 1>(private_.bias.slice(0, 0, outputs())); }

  /// Replaces the weights with others of the same shape.
  template <Dense W>
  void set_weight(const W& weight, const OptionalContext& context = {}) {
    static_assert(rank_of<W> == 2, "heed::Linear: the weight must be [outputs, inputs]");
    const detail::Input values(detail::with_axes<2>(weight));
    if (values->extents != Extents<4>(1, 1, outputs(), inputs())) {
      detail::fail("Linear", {"the weight must be ", Extents<2>(outputs(), inputs()), ", but is ", values->shape()});
    }
    private_.write_rows("Linear", "the weight", values.typed(), 0, *context);
  }

  /// Copies a bias of [outputs].
  void set_bias(const Dense auto& bias) {
    detail::copy_features("Linear", "the bias", bias, private_.bias, outputs());
    private_.has_bias = true;
    private_.revision.count_write();
  }

  /// `x` is a vector, [tokens, inputs] or [batch, tokens, inputs]. The result has its kind and type.
  [[nodiscard]] auto operator()(const Dense auto& x, const OptionalContext& context = {}) const {
    return detail::call_layer(*this, outputs(), x, context);
  }

  template <Viewable Out, Dense X>
  void apply_into(Out&& out, const X& x, const OptionalContext& context = {}) const {
    const detail::AnyView result = detail::layer_output<Compute, X>(out);
    const detail::Input input(x);
    detail::check_width("Linear", *input, inputs());
    detail::check_output("Linear", {"out", result}, detail::output_extents(*input, outputs()), {{"x", *input}});
    private_.run({"Linear", *context}, {*input}, {result});
  }

  /// Gives a context the scratch for up to `rows` tokens at once.
  void reserve(Context& context, Index rows) const {
    detail::checked_size("Linear::reserve", Extents<1>(rows));
    detail::reserve_gemm<T>("Linear::reserve", rows, inputs(), context);
  }

 private:
  friend detail::PrivateAccess;

  Linear() = default;

  const detail::LinearParts<T>& checked() const {
    private_.guard.check("Linear");
    return private_;
  }

  detail::StrongCopyAssign<detail::LinearParts<T>> private_;
};

template <Dense W, class... Rest>
Linear(const W&, Rest&&...) -> Linear<typename W::Scalar>;

}  // namespace heed
