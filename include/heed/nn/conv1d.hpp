#pragma once

#include <cmath>
#include <cstdint>
#include <string>

#include "heed/nn/convolution_pass.hpp"

namespace heed {

/// A convolution along the tokens of [tokens, channels] or [batch, tokens, channels]; PyTorch's has the channels first.
/// With one group the weights are stored as T, as in Linear, and with several in the compute type.
///
/// Errors: a stride below 1; both `padding` and `causal`; channels that do not divide into the groups.
///
/// Use: auto y = heed::Conv1d<float>::random(80, 384, 3, {.padding = 1}, 7)(rows);
template <class T>
class Conv1d {
 public:
  /// The type of the inputs' sums: float, or double for a layer of double.
  using Compute = ComputeType<T>;

  /// `weight` is [outputs, inputs / groups, taps], as PyTorch stores it.
  template <Dense W>
  explicit Conv1d(const W& weight, const ConvolutionOptions& options = {}, const OptionalContext& context = {})
      : private_(detail::ConvolutionParts<T>(Tensor<Compute, 3>(weight), options, *context)) {}

  template <Dense W, Dense B>
  Conv1d(const W& weight, const B& bias, const ConvolutionOptions& options = {}, const OptionalContext& context = {})
      : Conv1d(weight, options, context) {
    private_.linear.set_bias(bias);
  }

  // clang-format off
  template <std::integral I, class... Rest>
  Conv1d(I, const Rest&...) = delete;  // write Conv1d<T>::random(inputs, outputs, taps, options, seed)
  // clang-format on

  /// Uniform, as PyTorch starts one; see Linear::random.
  static Conv1d random(Index inputs, Index outputs, Index taps, const ConvolutionOptions& options, std::uint64_t seed,
                       bool with_bias = true) {
    if (options.groups < 1 || inputs % options.groups != 0)
      detail::fail(name, {inputs, " inputs do not divide into ", options.groups, " groups"});
    const Extents<2> patch(inputs / options.groups, taps);
    const auto linear = Linear<Compute>::random(detail::checked_size(name, patch), outputs, seed);
    const Tensor<Compute, 3> weight = linear.weight().reshape(outputs, patch[0], taps);
    return with_bias ? Conv1d(weight, linear.bias(), options) : Conv1d(weight, options);
  }

  /// The input's channels.
  Index inputs() const { return private_.inputs(); }
  /// The result's channels.
  Index outputs() const { return private_.outputs(); }
  /// The kernel's size.
  Index taps() const { return private_.taps; }
  /// Whether it was given one.
  bool has_bias() const { return private_.linear.has_bias(); }
  /// As they were given.
  const ConvolutionOptions& options() const { return private_.options; }

  /// How many tokens a sequence of this length gives. One that is too short for the taps gives none.
  Index output_length(Index tokens) const { return private_.output_length(tokens); }

  /// [tokens, inputs] to [output_length(tokens), outputs], or a batch of those. A column vector is a signal of one
  /// channel.
  [[nodiscard]] auto operator()(const Dense auto& x, const OptionalContext& context = {}) const {
    return (*this)(x, Lengths(), context);
  }

  /// Each sequence is convolved alone. In a padded batch, the result is zero past each `output_length`; a packed batch
  /// gives a packed result.
  template <Dense X, std::same_as<Lengths> L = Lengths>
  [[nodiscard]] auto operator()(const X& x, const L& lengths, const OptionalContext& context = {}) const {
    const detail::Input input(detail::with_axes<2>(x));
    const detail::ConvolutionPass<T> pass({name, *context}, private_, *input, lengths);
    auto out = detail::uninitialized<detail::ResultLike<X, detail::ScalarOf<X>, rank_of<X>>>(pass.output);
    pass.run(detail::layer_output<Compute, detail::InputType<X, 2>>(out));
    return out;
  }

  void apply_into(Viewable auto&& out, const Dense auto& x, const OptionalContext& context = {}) const {
    apply_into(out, x, Lengths(), context);
  }

  template <Viewable Out, Dense X, std::same_as<Lengths> L = Lengths>
  void apply_into(Out&& out, const X& x, const L& lengths, const OptionalContext& context = {}) const {
    const detail::AnyView result = detail::layer_output<Compute, detail::InputType<X, 2>>(out);
    const detail::Input input(detail::with_axes<2>(x));
    const detail::ConvolutionPass<T> pass({name, *context}, private_, *input, lengths);
    detail::check_output(name, {"out", result}, pass.output, {{"x", *input}});
    pass.run(result);
  }

 private:
  friend detail::PrivateAccess;
  static constexpr const char* name = "Conv1d";

  detail::StrongCopyAssign<detail::ConvolutionParts<T>> private_;
};

template <Dense W>
Conv1d(const W&, const ConvolutionOptions& = {}, const OptionalContext& = {}) -> Conv1d<typename W::Scalar>;
template <Dense W, Dense B>
Conv1d(const W&, const B&, const ConvolutionOptions& = {}, const OptionalContext& = {}) -> Conv1d<typename W::Scalar>;

}  // namespace heed
