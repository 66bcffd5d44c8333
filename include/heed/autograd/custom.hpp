#pragma once

#include <tuple>
#include <utility>

#include "heed/autograd/tape.hpp"

namespace heed {
namespace detail {

/// The step of a user's own operation on the Vars X.
template <class Derivative, class... X>
struct CustomStep {
  Derivative df;
  std::tuple<X...> inputs;

  void operator()(Backprop& back, const auto& g) const { run(back, g, std::index_sequence_for<X...>()); }

  template <class G, std::size_t... I>
  void run(Backprop& back, const G& g, std::index_sequence<I...> /*all*/) const {
    const auto gradients = std::tuple(df(values(g), values(std::get<I>(inputs))...));
    static_assert(std::tuple_size_v<decltype(gradients)> == sizeof...(X),
                  "heed::custom: df must give a gradient for each input");
    (add(back, std::get<I>(inputs), std::get<I>(gradients)), ...);
  }

  template <class Operand>
  static void add(Backprop& back, const Operand& x, const auto& gradient) {
    if (gradient.extents() != x.extents())
      fail("custom", {"an input is ", x.extents(), ", but its gradient is ", gradient.extents()});
    if constexpr (Differentiable<Operand>) back.add(slot_of(x), copy_of<Mode::running>(back.workspace, view(gradient)));
  }
};

template <class F, class Derivative>
struct CustomOperation {
  F f;
  Derivative df;

  template <TensorLike... X>
  auto operator()(const X&... inputs) const {
    if constexpr ((AnyVar<X> || ...)) {
      constexpr Mode mode = mode_of<X...>;
      Workspace& workspace = workspace_of(inputs...);
      const auto result = f(view(values(inputs))...);
      auto y = copy_of<mode>(workspace, view(result));
      if constexpr (Differentiable<decltype(y)>)
        record_step(y, CustomStep<Derivative, decltype(lift<mode>(workspace, inputs))...>{
                           df, std::tuple(lift<mode>(workspace, inputs)...)});
      return y;
    } else {
      return Tensor(f(view(inputs)...));
    }
  }
};

}  // namespace detail

/// An operation of your own, with its derivative. `f(x...)` gets Views and returns a Tensor. `df(grad_out, x...)` gets
/// Views, and returns a Tensor with the gradient of each x, in a std::tuple if there are several. Both run on the
/// calling thread. The result is a function that takes Tensors, Views or Vars.
///
/// Errors: a gradient whose extents are not its input's.
///
/// Use: auto square = heed::custom([](auto a) { return a * a; }, [](auto g, auto a) { return g * a * 2; });
template <class F, class Derivative>
[[nodiscard]] auto custom(F f, Derivative df) {
  return detail::CustomOperation<F, Derivative>{std::move(f), std::move(df)};
}

}  // namespace heed
