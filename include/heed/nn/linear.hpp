#pragma once

#include <cmath>
#include <cstdint>

#include "heed/autograd/members.hpp"
#include "heed/nn/boundary.hpp"

namespace heed {

/// y = x W' + b, with the weights packed once for the kernels and stored as T. A float, double, Eigen::half or
/// Eigen::bfloat16 weight is widened as it is read. With Q16, each row of x is rounded to 16 bits too, and with Q8 or
/// Q4 to 8. A row's bits do not depend on the other rows, except that a fast Context rounds floating weights only in
/// calls with enough rows.
///
/// Errors: an `x` whose width is not `inputs()`; a weight too large for T, or in a quantised T one that is not finite.
///
/// Use: const heed::Linear<heed::Q8> projection(weight, bias); auto y = projection(x);
template <class T>
class Linear {
  static_assert(detail::is_supported_float<T> || detail::is_quantised<T>,
                "heed::Linear: T must be float, double, Eigen::half, Eigen::bfloat16, Q16, Q8 or Q4");

 public:
  /// The type of the sums and of the bias.
  using Compute = ComputeType<T>;

  /// `weight` is [outputs, inputs], as PyTorch stores it. The context's threads quantise it.
  explicit Linear(const Dense auto& weight, const OptionalContext& context = {}) {
    const detail::Input values(detail::with_axes<2>(weight));
    private_ = detail::LinearParts<T>::allocate({values->extents[2], values->extents[3]}, values->extents[2]);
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

  /// A layer with weights uniform on +-1 / sqrt(inputs), as PyTorch initialises one. A seed gives the same weights on
  /// every platform.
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
  /// Whether it has a bias.
  bool has_bias() const { return private_.has_bias; }

  /// The memory that the weights take, with their scales and their padding.
  Index bytes() const { return checked().packed.size() * detail::size_of<decltype(*private_.packed.data())>; }

  /// A copy of the weights, [outputs, inputs]. Quantised ones come as floats.
  auto weight() const {
    private_.weight_identity.note_read();
    return detail::matrix_of(checked().stored_weight());
  }

  /// A copy of the bias, or zeros.
  Tensor<Compute, 1> bias() const {
    private_.bias_identity.note_read();
    return Tensor<Compute, 1>(private_.bias.slice(0, 0, outputs()));
  }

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
    ++private_.stored_weight().identity->writes;  // An earlier pass may have had no bias to note.
    ++private_.stored_bias().identity->writes;
  }

  /// `x` is a vector, [tokens, inputs] or [batch, tokens, inputs]. The result has its kind and type.
  template <AnyArray X>
  [[nodiscard]] auto operator()(const X& x, const OptionalContext& context = {}) const {
    if constexpr (AnyVar<X>) {
      detail::check_width("Linear", detail::values(x), inputs());
      return detail::run_layer<Compute>({"Linear", outputs()}, detail::NewResult(), x, context, [&](const X& in) {
        return detail::Projection<T, X>{*this, in};
      });
    } else {
      const detail::Input input(x);
      auto out = detail::uninitialized<detail::ResultLike<X>>(detail::output_extents(*input, outputs()));
      apply_into(detail::view_with_axes<detail::axes_of<X>>(out), input.typed(), context);
      return out;
    }
  }

  template <Viewable Out, Dense X>
  void apply_into(Out&& out, const X& x, const OptionalContext& context = {}) const {
    detail::check_linear_input<Compute, X>();
    const detail::AnyView result = detail::output_like<X>(out);
    const detail::Input input(x);
    detail::check_width("Linear", *input, inputs());
    detail::check_output("Linear", {"out", result}, detail::output_extents(*input, outputs()), {{"x", *input}});
    private_.note_unrecorded_use();
    detail::run_gemm<T>(private_.product("Linear", {*input}, {result}), *context);
  }

  /// Gives a context the scratch for up to `rows` tokens at once.
  void reserve(Context& context, Index rows) const {
    detail::checked_size("Linear::reserve", Extents<1>(rows));
    detail::reserve_gemm<T>("Linear::reserve", rows, {inputs(), outputs()}, context);
  }

  /// Visits the parameters: `weight`, and any `bias`. See Module.
  static void members(auto& self, auto&& visit) {
    visit("weight", self.private_.stored_weight());
    if (self.has_bias()) visit("bias", self.private_.stored_bias());
  }

 private:
  friend detail::PrivateAccess;

  Linear() = default;

  const detail::LinearParts<T>& checked() const {
    private_.weight_identity.get("Linear");
    return private_;
  }

  detail::StrongCopyAssign<detail::LinearParts<T>> private_;
};

template <Dense W, class... Rest>
Linear(const W&, Rest&&...) -> Linear<typename W::Scalar>;

}  // namespace heed
