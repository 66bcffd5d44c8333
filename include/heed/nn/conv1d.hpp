#pragma once

#include <cmath>
#include <cstdint>

#include "heed/nn/convolution.hpp"

namespace heed {
namespace detail {

/// The convolution of a Var of [tokens, channels] or [batch, tokens, channels].
template <class T, AnyVar X>
X convolve(const ConvolutionParts<T>& parts, const X& x, Lengths lengths) {
  using S = ComputeType<T>;
  Workspace& workspace = workspace_of(x);
  if constexpr (records<X>) own(lengths, workspace);
  const Convolution<T> call({"Conv1d", workspace.context()}, parts.checked_shape(), values(x), lengths);
  X y = fresh<S, X::rank, X::mode>(workspace, call.output);
  const DryRun dry(workspace.context(), result_is_unread(x));
  call.run(parts, values(y), X::mode);
  if constexpr (records<X>) {
    const LinearParts<T>& linear = PrivateAccess::of(parts.linear);
    record_step(y, [x, lengths, shape = parts.shape, weight = linear.stored_weight(), grouped = parts.grouped.view(),
                    bias = linear.mark(*workspace.tape)](Backprop& back, auto g) {
      const Convolution<T> again({"backward", back.context}, shape, values(x), lengths);
      assign_gradient<S>(back, bias, {1, shape.outputs}, [&](const View<S, 2>& sums) {
        bias_gradient({values(g), again.tokens()}, sums, back.context);
      });
      View<S, 2> dw;
      back.for_parameter<S>(weight.identity, Extents<2>(shape.outputs, shape.patch()), [&](const auto& target) {
        dw = target.view;
        if (!target.adds) dw.assign(0);
      });
      if (!slot_of(x)) return again.run_backward(weight, grouped, values(g), {}, dw);
      back.accumulate(slot_of(x), [&](const auto& dx, bool adds) {
        if (!adds) fill_with_zeros(dx, back.context);
        again.run_backward(weight, grouped, values(g), dx, dw);
      });
    });
  }
  return y;
}

}  // namespace detail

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

  /// A layer with uniform random weights, as PyTorch initialises one; see Linear::random.
  static Conv1d random(Index inputs, Index outputs, Index taps, const ConvolutionOptions& options, std::uint64_t seed,
                       bool with_bias = true) {
    if (options.groups < 1 || inputs % options.groups != 0)
      detail::fail(name, {inputs, " inputs do not divide into ", options.groups, " groups"});
    const Extents<2> patch(inputs / options.groups, taps);
    const auto linear = Linear<Compute>::random(detail::checked_size(name, patch), outputs, seed);
    const Tensor<Compute, 3> weight = linear.weight().reshape(outputs, patch[0], taps);
    return with_bias ? Conv1d(weight, linear.bias(), options) : Conv1d(weight, options);
  }

  /// The number of input channels.
  Index inputs() const { return private_.shape.inputs(); }
  /// The number of output channels.
  Index outputs() const { return private_.checked_shape().outputs; }
  /// The kernel's size.
  Index taps() const { return private_.shape.taps; }
  /// Whether it has a bias.
  bool has_bias() const { return private_.linear.has_bias(); }
  /// The options that it was built with.
  const ConvolutionOptions& options() const { return private_.shape.options; }

  /// The length of the output for an input of this length. It is 0 if the input is shorter than the kernel.
  Index output_length(Index tokens) const { return private_.shape.output_length(tokens); }

  /// [tokens, inputs] to [output_length(tokens), outputs], or a batch of those. A column vector is a signal of one
  /// channel.
  [[nodiscard]] auto operator()(const AnyArray auto& x, const OptionalContext& context = {}) const {
    return (*this)(x, Lengths(), context);
  }

  /// Convolves each sequence of a padded or a packed batch by itself. A padded result is zero past each
  /// `output_length`.
  template <Dense X, std::same_as<Lengths> L = Lengths>
  [[nodiscard]] auto operator()(const X& x, const L& lengths, const OptionalContext& context = {}) const {
    const detail::Input input(detail::with_axes<2>(x));
    const detail::Convolution<T> call({name, *context}, private_.checked_shape(), *input, lengths);
    auto out = detail::uninitialized<detail::ResultLike<X, detail::ScalarOf<X>, rank_of<X>>>(call.output);
    call.run(private_, checked_output<X>(out));
    return out;
  }

  template <AnyVar X, std::same_as<Lengths> L = Lengths>
  [[nodiscard]] auto operator()(const X& x, const L& lengths, const OptionalContext& /*context*/ = {}) const {
    detail::check_linear_input<Compute, X>();
    if constexpr (X::rank == 1) {  // a signal of one channel, or one token
      return detail::convolve(private_, x.unsqueeze(inputs() == 1 ? 1 : 0), lengths);
    } else {
      return detail::convolve(private_, x, lengths);
    }
  }

  void apply_into(Viewable auto&& out, const Dense auto& x, const OptionalContext& context = {}) const {
    apply_into(out, x, Lengths(), context);
  }

  template <Viewable Out, Dense X, std::same_as<Lengths> L = Lengths>
  void apply_into(Out&& out, const X& x, const L& lengths, const OptionalContext& context = {}) const {
    const detail::AnyView result = checked_output<X>(out);
    const detail::Input input(detail::with_axes<2>(x));
    const detail::Convolution<T> call({name, *context}, private_.checked_shape(), *input, lengths);
    detail::check_output(name, {"out", result}, call.output, {{"x", *input}});
    call.run(private_, result);
  }

  /// Visits the parameters: `weight`, and any `bias`. See Module.
  static void members(auto& self, auto&& visit) {
    const auto& [shape, linear, grouped] = static_cast<const detail::ConvolutionParts<T>&>(self.private_);
    const Extents<3> extents(self.outputs(), shape.group_inputs, shape.taps);
    auto weight = detail::PrivateAccess::of(linear).stored_weight();
    weight.shape = extents;
    visit("", detail::Described{[&] { return detail::settings_of(self.options()); }});
    if (!shape.is_grouped()) visit("weight", weight);
    if (shape.is_grouped())
      visit("weight", detail::StoredParameter<Compute>{detail::with_rank<3>(grouped.transpose()), shape.outputs,
                                                       extents, weight.identity});
    if (self.has_bias()) visit("bias", detail::PrivateAccess::of(linear).stored_bias());
  }

 private:
  friend detail::PrivateAccess;
  static constexpr const char* name = "Conv1d";

  template <class X>
  static detail::AnyView checked_output(auto& out) {
    detail::check_linear_input<Compute, X>();
    return detail::output_like<detail::InputType<X, 2>>(out);
  }

  detail::StrongCopyAssign<detail::ConvolutionParts<T>> private_;
};

template <Dense W>
Conv1d(const W&, const ConvolutionOptions& = {}, const OptionalContext& = {}) -> Conv1d<typename W::Scalar>;
template <Dense W, Dense B>
Conv1d(const W&, const B&, const ConvolutionOptions& = {}, const OptionalContext& = {}) -> Conv1d<typename W::Scalar>;

}  // namespace heed
