// Training in two halves: `forward` keeps a call's tape, and `backward` takes the gradient of its result.
#pragma once

#include <initializer_list>

#include "heed/nn/conv1d.hpp"
#include "heed/train/recording.hpp"

namespace heed {

/// A module's result, with all that its backward pass needs. It is valid until the module's parameters change. `X` is
/// the type of the input's gradient.
///
/// Use: auto pass = heed::forward(block, rows); std::cout << pass.output;
template <class Output, class X = detail::ResultLike<Output, detail::ComputeOf<Output>>>
class ForwardPass {
 public:
  Output output;  // what the plain call returns

  ForwardPass() = default;
  ForwardPass(ForwardPass&&) noexcept = default;
  ForwardPass& operator=(ForwardPass&&) noexcept = default;
  ~ForwardPass() = default;

 private:
  friend detail::PrivateAccess;
  detail::RecordedCall<detail::ComputeOf<Output>> private_;
};

namespace detail {

template <class M, class X, class... Rest>
auto keep_pass(const M& module, const X& x, Rest&&... rest) {
  using S = CallCompute<M, X>;
  CallSettings settings;
  const auto others = settings.take_from(rest...);
  RecordedCall<S> call;
  auto output = call.record("forward", settings.context(), false, module, x, others,
                            [](const auto& y) { return to_array<X>(y); });
  ForwardPass<decltype(output), InputGradient<X, decltype(output), S>> pass;
  pass.output = std::move(output);
  PrivateAccess::of(pass) = std::move(call);
  return pass;
}

template <class M, class G, class X, class... Rest>
auto recompute(const M& module, const G& grad_out, const X& x, Rest&&... rest) {
  using S = CallCompute<M, X>;
  CallSettings settings;
  const auto others = settings.take_from(rest...);
  RecordedCall<S> call;
  call.tape.skips_result =
      PrivateAccess::declares_private<M>();  // Only heed's own layers know which operation is their last.
  call.record("backward", settings.context(), true, module, x, others, [](const auto& /*y*/) { return true; });
  return call.template gradients<InputGradient<X, G, S>>("backward", module, grad_out, settings.also,
                                                         settings.context());
}

/// What braces stand for after a module's input.
template <class M>
struct BracedAfterInput : std::type_identity<AttentionOptions> {};
template <class T>
struct BracedAfterInput<Conv1d<T>> : std::type_identity<Lengths> {};

/// What they stand for after an argument of type A.
template <class A>
using BracedAfter =
    std::conditional_t<std::is_same_v<std::remove_cvref_t<A>, AttentionOptions>, AlsoGradients, AttentionOptions>;

}  // namespace detail

// Each function has an overload for each place at which braced options may stand.

/// `module(x, rest...)`, which keeps what its backward pass needs. The arguments are as in `apply`.
///
/// Use: auto pass = heed::forward(layer, x); auto grads = heed::backward(layer, out, pass);
template <Module M, ModuleInput X>
[[nodiscard]] auto forward(const M& module, const X& x) {
  return detail::keep_pass(module, x);
}
template <Module M, ModuleInput X, class A = typename detail::BracedAfterInput<M>::type>
[[nodiscard]] auto forward(const M& module, const X& x, A&& a) {
  return detail::keep_pass(module, x, a);
}
template <Module M, ModuleInput X, class A = typename detail::BracedAfterInput<M>::type, class B = AttentionOptions>
[[nodiscard]] auto forward(const M& module, const X& x, A&& a, B&& b) {
  return detail::keep_pass(module, x, a, b);
}
template <Module M, ModuleInput X, class A, class B = AttentionOptions, class C = AttentionOptions, class... Rest>
[[nodiscard]] auto forward(const M& module, const X& x, A&& a, B&& b, C&& c, Rest&&... rest) {
  return detail::keep_pass(module, x, a, b, c, rest...);
}

/// The gradients of a module's inputs and parameters, from `grad_out`, the gradient of its result. After `grad_out`
/// comes a ForwardPass, or else the arguments of the forward call, which is then run again. AlsoGradients and a Context
/// may follow.
///
/// Errors: a `grad_out` of other extents than the result; a ForwardPass of another module, or from before a change to
/// it; a parameter that no gradient reached, unless that is allowed.
///
/// Use: auto grads = heed::backward(linear, out, x);
template <Module M, Dense G, class Output, class X>
[[nodiscard]] auto backward(const M& module, const G& grad_out, const ForwardPass<Output, X>& pass,
                            const AlsoGradients& also = {}, const OptionalContext& context = {}) {
  return detail::PrivateAccess::of(pass).template gradients<X>("backward", module, grad_out, also, *context);
}
template <Module M, Dense G, class Output, class X>
[[nodiscard]] auto backward(const M& module, const G& grad_out, const ForwardPass<Output, X>& pass, Context& context) {
  return heed::backward(module, grad_out, pass, {}, context);
}

template <Module M, Dense G, ModuleInput X = std::initializer_list<Index>>
[[nodiscard]] auto backward(const M& module, const G& grad_out, const X& x) {
  return detail::recompute(module, grad_out, x);
}
template <Module M, Dense G, ModuleInput X = std::initializer_list<Index>,
          class A = typename detail::BracedAfterInput<M>::type>
[[nodiscard]] auto backward(const M& module, const G& grad_out, const X& x, A&& a) {
  return detail::recompute(module, grad_out, x, a);
}
template <Module M, Dense G, ModuleInput X, class A = typename detail::BracedAfterInput<M>::type,
          class B = detail::BracedAfter<A>>
[[nodiscard]] auto backward(const M& module, const G& grad_out, const X& x, A&& a, B&& b) {
  return detail::recompute(module, grad_out, x, a, b);
}
template <Module M, Dense G, ModuleInput X, class A = AttentionOptions, class B = detail::BracedAfter<A>,
          class C = AttentionOptions>
[[nodiscard]] auto backward(const M& module, const G& grad_out, const X& x, A&& a, B&& b, C&& c) {
  return detail::recompute(module, grad_out, x, a, b, c);
}
template <Module M, Dense G, ModuleInput X, class A, class B = AttentionOptions, class C = AttentionOptions,
          class D = AlsoGradients, class... Rest>
[[nodiscard]] auto backward(const M& module, const G& grad_out, const X& x, A&& a, B&& b, C&& c, D&& d,
                            Rest&&... rest) {
  return detail::recompute(module, grad_out, x, a, b, c, d, rest...);
}

}  // namespace heed
