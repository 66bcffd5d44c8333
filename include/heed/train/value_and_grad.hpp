// A loss and its gradients in one call, and a check of those gradients against differences.
#pragma once

#include <cmath>
#include <limits>
#include <string>

#include "heed/train/recording.hpp"

namespace heed {

/// What `value_and_grad` gives.
template <class X>
struct LossAndGradients {
  typename X::Scalar loss;      // as a plain number
  LayerGradients<X> gradients;  // of the input, and of the module's parameters
};

/// Records `loss(x)`, and gives its value and its gradients. `loss` gets `x` as a Var, calls the module, and returns a
/// Var of rank 0. Layers that it uses, but that are not among the module's members, stay frozen.
///
/// Errors: a parameter that no gradient reached, unless `also` has `.unused`.
///
/// Use: auto [loss, grads] = heed::value_and_grad(block, [&](const auto& in) { return heed::mean(block(in)); }, rows);
template <Module M, class Loss, ModuleInput X>
[[nodiscard]] auto value_and_grad(const M& module, const Loss& loss, const X& x, const AlsoGradients& also = {},
                                  const OptionalContext& context = {}) {
  using S = detail::CallCompute<M, X>;
  using Gradient = detail::InputGradient<X, Tensor<S, 1>, S>;
  detail::RecordedCall<S> call;
  const S value = call.record("value_and_grad", *context, true, loss, x, std::tuple(), []<class Y>(const Y& y) {
    static_assert(Y::rank == 0,
                  "heed::value_and_grad: the loss must be one number; reduce it with heed::mean or heed::sum");
    return *detail::values(y).data();
  });
  const S one = 1;
  return LossAndGradients<Gradient>{
      value, call.template gradients<Gradient>("value_and_grad", module, View<const S, 0>(&one, {}), also, *context)};
}

template <Module M, class Loss, ModuleInput X>
[[nodiscard]] auto value_and_grad(const M& module, const Loss& loss, const X& x, Context& context) {
  return value_and_grad(module, loss, x, {}, context);
}

/// What `check_gradients` gives.
struct GradientCheck {
  double error = 0;    // the largest |gradient - difference| / (1 + |difference|); infinite if either is not finite
  std::string name{};  // of the parameter that has it, or "x" for the input
};

/// Compares the gradients of `value_and_grad` with central differences, at up to 32 elements of each parameter and of
/// `x`. Right ones err by about 1e-9 in double and 1e-3 in float, where the loss is smooth and near 1. The module is
/// left as it was.
///
/// Errors: weights that are stored in 16 bits, where a small step is lost.
///
/// Use: auto [error, name] = heed::check_gradients(linear, [&](const auto& in) { return heed::mean(linear(in)); }, x);
template <Module M, class Loss, ModuleInput X>
[[nodiscard]] GradientCheck check_gradients(M& module, const Loss& loss, const X& x,
                                            const OptionalContext& context = {}) {
  using S = detail::CallCompute<M, X>;
  auto found = value_and_grad(module, loss, x, {.unused = true}, context).gradients;
  auto input = detail::widened_copy(x);
  GradientCheck worst;
  // `store()` puts the changed `elements` where the loss reads them.
  const auto compare = [&](const std::string& name, auto& elements, const S* gradient, const auto& store) {
    const Index count = detail::min(elements.size(), 32);
    for (Index n = 0; n < count; ++n) {
      const Index i = n * (elements.size() - 1) / detail::max(count - 1, 1);
      const S centre = elements.data()[i];
      const S step = std::cbrt(std::numeric_limits<S>::epsilon()) * std::max(S(1), std::abs(centre));
      const auto move_to = [&](S value) { elements.data()[i] = value, store(); };
      const detail::OnFailure restore([&] { move_to(centre); });
      const auto loss_at = [&](S value) {
        return move_to(value), static_cast<double>(heed::apply(loss, input, context)());
      };
      const double slope = (loss_at(centre + step) - loss_at(centre - step)) / (2 * static_cast<double>(step));
      move_to(centre);
      const double error = std::abs(static_cast<double>(gradient[i]) - slope) / (1 + std::abs(slope));
      if (!(error <= worst.error)) worst = {std::fmin(error, detail::infinity<double>), name};
    }
  };
  detail::for_each_parameter(module, "", [&]<class Stored>(const std::string& name, const Stored& stored) {
    if constexpr (Stored::has_gradient && !std::is_same_v<typename Stored::Value, S>) {
      detail::fail("check_gradients", {"'", name, "' is stored in 16 bits; check the module in float or double"});
    } else if constexpr (Stored::has_gradient) {
      Tensor<S, 2> matrix = detail::matrix_of(stored);
      if (!found.parameters.contains(name)) found.parameters[name].values.setZero(matrix.size());  // None reached it.
      compare(name, matrix, found.parameters.at(name).values.data(),
              [&] { stored.write("check_gradients", matrix.view(), 0, *context); });
    }
  });
  if constexpr (detail::FloatingInput<X>) compare("x", input, Tensor(found.x).data(), [] {});
  return worst;
}

}  // namespace heed
