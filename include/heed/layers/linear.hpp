#pragma once

#include <cmath>
#include <cstdint>
#include <optional>

#include "heed/core/move_guard.hpp"
#include "heed/engine/engine.hpp"
#include "heed/layers/access.hpp"
#include "heed/ops/rows.hpp"

namespace heed {
namespace detail {

template <class Scalar, class... X>
constexpr void check_linear_input() {
  static_assert(((rank_of<X> == 2 || rank_of<X> == 3) && ...),
                "heed: x must be [tokens, width] or [batch, tokens, width]");
  static_assert(((std::is_same_v<ComputeOf<X>, Scalar> && is_real<ScalarOf<X>>)&&...),
                "heed: x must be double for a layer of double, and else float, Eigen::half or Eigen::bfloat16");
}

}  // namespace detail

/// y = x W' + b. The weights are packed once, in the order that the micro-kernel reads them, and stored as T: float,
/// double, or Eigen::half or Eigen::bfloat16, which are widened as they are read. A row's result is the same bits
/// whatever other rows come with it.
template <class T>
class Linear {
  static_assert(detail::is_real<T>, "heed::Linear: T must be float, double, Eigen::half or Eigen::bfloat16");

 public:
  /// The type of the sums and of the bias.
  using Compute = detail::Compute<T>;

  /// `weight` is [outputs, inputs], as PyTorch stores it.
  template <Dense W>
  explicit Linear(const W& weight) {
    const detail::Input values(weight);
    shape_ = {values->extents[2], values->extents[3]};
    const Index padded = detail::round_up(outputs(), detail::packed_multiple<Compute>);
    strips_ = Tensor<T, 3>({padded / strip, inputs(), strip});
    bias_ = Tensor<Compute, 1>({padded});
    set_weight(values.typed());
  }

  template <Dense W, Dense B>
  Linear(const W& weight, const B& bias) : Linear(weight) {
    set_bias(bias);
  }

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

  Index inputs() const { return shape()[1]; }
  Index outputs() const { return shape()[0]; }
  bool has_bias() const { return has_bias_; }

  /// A copy of the weights, [outputs, inputs].
  Tensor<T, 2> weight() const {
    Tensor<T, 2> weight(shape(), detail::Uninitialized{});
    for (Index row = 0; row < outputs(); row += strip)
      detail::copy_elements(strip_at(strips_.view(), row), rows_at(weight.view(), row));
    return weight;
  }

  /// A copy of the bias, or zeros.
  Tensor<Compute, 1> bias() const { return Tensor<Compute, 1>(bias_.slice(0, 0, outputs())); }

  template <Dense W>
  void set_weight(const W& weight) {
    static_assert(detail::rank_of<W> == 2, "heed::Linear: the weight must be [outputs, inputs]");
    const detail::Input values(weight);
    if (values->extents != Extents<4>(1, 1, outputs(), inputs())) {
      detail::fail("Linear", {"the weight must be ", shape(), ", but is ", values->shape()});
    }
    for (Index row = 0; row < outputs(); row += strip)
      detail::copy_elements(rows_at(values.typed(), row), strip_at(strips_.view(), row));
  }

  template <Dense B>
  void set_bias(const B& bias) {
    const detail::Input values(bias);
    const auto row = detail::feature_row<Compute>("Linear", "the bias", values, outputs());
    for (Index i = 0; i < outputs(); ++i) bias_(i) = static_cast<Compute>(row.data[i * row.stride]);
    has_bias_ = true;
  }

  /// `x` is [tokens, inputs] or [batch, tokens, inputs]. The result has its type.
  template <Dense X>
  [[nodiscard]] auto operator()(const X& x, const detail::OptionalContext& context = {}) const {
    const detail::Input input(x);
    auto out = detail::make_result<detail::ResultLike<X>>(detail::output_extents(*input, outputs()));
    apply_into(out, input.typed(), context);
    return out;
  }

  template <Dense Out, Dense X>
  void apply_into(Out&& out, const X& x, const detail::OptionalContext& context = {}) const {
    detail::check_linear_input<Compute, X>();
    detail::check_row_types<X, Out>();
    const detail::Input input(x);
    const detail::AnyView result = detail::output_view(out);
    if (input->extents[3] != inputs()) {
      detail::fail("Linear", {"x must have ", inputs(), " features in each row, but is ", input->shape()});
    }
    detail::check_output("Linear", {"out", result}, detail::output_extents(*input, outputs()), {{"x", *input}});
    run("Linear", *input, result, {input->extents[1], input->extents[2]}, *context);
  }

  /// Gives a context the scratch for up to `rows` tokens at once.
  void reserve(Context& context, Index rows) const {
    detail::checked_size("Linear::reserve", Extents<1>(rows));
    detail::reserve_linear<T>("Linear::reserve", rows, inputs(), context);
  }

 private:
  friend detail::LayerAccess;

  static constexpr Index strip = detail::strip_width<Compute>;

  /// [outputs, inputs]. Everything that reads the weights asks this first.
  const Extents<2>& shape() const {
    guard_.check("Linear");
    return shape_;
  }

  void run(const char* function, const detail::AnyView& x, const detail::AnyView& out, const detail::TokenSet& tokens,
           Context& context) const {
    detail::run_linear<T>({function, x, out, tokens, strips_.data(), bias_.data(), inputs(), outputs()}, context);
  }

  /// The rows of a weight that share a strip, and that strip, both as [input, output].
  template <class S>
  View<S, 2> rows_at(const View<S, 2>& weight, Index row) const {
    return weight.slice(0, row, detail::min(row + strip, outputs())).permute(1, 0);
  }
  template <class S>
  View<S, 2> strip_at(const View<S, 3>& strips, Index row) const {
    return strips[row / strip].slice(1, 0, detail::min(strip, outputs() - row));
  }

  detail::MoveGuard guard_;
  Extents<2> shape_;
  bool has_bias_ = false;
  Tensor<T, 3> strips_;
  Tensor<Compute, 1> bias_;
};

template <Dense W>
Linear(const W&) -> Linear<detail::ScalarOf<W>>;
template <Dense W, Dense B>
Linear(const W&, const B&) -> Linear<detail::ScalarOf<W>>;

}  // namespace heed
