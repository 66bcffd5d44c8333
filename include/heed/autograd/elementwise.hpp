// The element-wise functions and operators on Vars, each with its derivatives. A Tensor, a View or a number may stand
// beside a Var, as a constant. A Var that nothing else holds is overwritten by the result.
#pragma once

#include <tuple>
#include <utility>

#include "heed/autograd/tape.hpp"

namespace heed {
namespace detail {

template <class A>
concept VarOperand = TensorLike<A> || Number<std::remove_cvref_t<A>>;

/// The arguments of an element-wise function, of which at least one is a Var.
template <class... A>
concept VarOperands = (VarOperand<A> && ...) && (AnyVar<A> || ...);

/// What an operation's derivatives read: they are called as `f(g)`, `f(g, result)` or `f(g, inputs...)`.
enum class Reads : std::uint8_t { nothing, result, inputs };

/// A Tensor becomes a Var, which is a copy only if a derivative will read it. Any other operand is passed on.
template <Mode M, class A>
decltype(auto) as_operand(Workspace& workspace, A&& x) {
  if constexpr (TensorOrView<A>) {
    return lift<M>(workspace, x);
  } else {
    return std::forward<A>(x);
  }
}

template <Reads What, class Y, class Derivatives, class... A>
void record_map(const Y& y, const Derivatives& derivatives, const A&... inputs) {
  const auto slot = []<class X>(const X& x) {
    if constexpr (Differentiable<X>) {
      return slot_of(x);
    } else {
      return false;
    }
  };
  if (!(slot(inputs) || ...)) return;
  const auto kept =
      std::get<static_cast<std::size_t>(What)>(std::tuple(std::tuple<>(), std::tuple(y), std::tuple(inputs...)));
  record_step(y, [kept, derivatives, slots = std::tuple(slot(inputs)...)](Backprop& back, auto g) {
    const auto add = [&](const auto& to, const auto& derivative, auto own) {
      if constexpr (!std::is_same_v<decltype(to), const bool&>) {
        if (to)
          std::apply([&](const auto&... saved) { back.add(to, derivative(std::move(own), back.read(saved)...)); },
                     kept);
      }
    };
    // The last derivative gets the only handle to g, and may overwrite it.
    [&]<std::size_t... I>(std::index_sequence<I...>) {
      (add(std::get<I>(slots), std::get<I>(derivatives), I + 1 < sizeof...(A) ? g : std::exchange(g, {})), ...);
    }
    (std::index_sequence_for<A...>());
  });
}

/// The result takes the memory of an operand that is an rvalue and its sole owner. Rvalues are emptied, but only
/// once nothing can fail.
template <class F, Reads What, Mode M, class Derivatives, class... Operands>
auto map_operands(const char* function, Workspace& workspace, const Derivatives& derivatives, Operands&&... inputs) {
  using Types = MapTypes<F, ValuesOf<std::remove_cvref_t<Operands>>...>;
  using Y = Var<MapResult<F, typename Types::T>, Types::rank, M>;
  Y y;
  const auto run = [&](const auto&... operands) {
    const Extents<max_rank> extents = broadcast_extents(function, {operands.typed()...});
    const auto consider = [&]<class X>(X&& x) {
      if constexpr (std::is_same_v<X, Y> && (M == Mode::running || What != Reads::inputs)) {
        if (!block_of(y) && is_sole_owner(x) &&
            std::equal(extents.end() - Y::rank, extents.end(), values(x).extents().begin()))
          y = x;
      }
    };
    (consider(std::forward<Operands>(inputs)), ...);
    WideView like;  // the first operand that does not broadcast
    ((like = like.extents == extents ? like : WideView(operands.typed())), ...);
    if (!block_of(y)) y = fresh_in_order_of<ScalarOf<Y>, Y::rank, M>(like, workspace, extents);
    run_any_map<F, typename Types::T>({function, {values(y), operands.typed()...}}, workspace.context());
  };
  run(Types::input(values(inputs))...);
  if constexpr (Differentiable<Y>) record_map<What>(y, derivatives, inputs...);
  const auto release = []<class X>(X&& x) {
    if constexpr (AnyVar<X> && std::is_same_v<X, std::remove_cvref_t<X>>) x = {};
  };
  (release(std::forward<Operands>(inputs)), ...);
  return y;
}

/// F(inputs...). `derivatives` has a function for each input, which gives that one's gradient from the result's, `g`.
template <class F, Reads What = Reads::nothing, class Derivatives, class... A>
auto map_vars(const char* function, const Derivatives& derivatives, A&&... inputs) {
  Workspace& workspace = workspace_of(inputs...);
  constexpr Mode constants = What == Reads::inputs ? mode_of<A...> : Mode::running;
  return map_operands<F, What, mode_of<A...>>(function, workspace, derivatives,
                                              as_operand<constants>(workspace, std::forward<A>(inputs))...);
}

/// F(g, x), but 0 wherever the gradient g is. A masked element has no gradient and may be NaN, which 0 x NaN would
/// keep.
template <class F, class G, class X>
auto unless_zero(G&& g, X&& x) {
  return map_vars<UnlessZero<F>>("backward", std::tuple(), std::forward<G>(g), std::forward<X>(x));
}

// clang-format off
template <class G, class X> auto times(G g, X x) { return unless_zero<Multiply>(std::move(g), std::move(x)); }
template <class G, class X> auto over(G g, X x) { return unless_zero<Divide>(std::move(g), std::move(x)); }
// clang-format on

inline constexpr auto passes_through = [](auto g, const auto&...) { return g; };

/// An activation whose derivative is a kernel of its own.
template <class F, Reads What = Reads::inputs, class X>
auto activate(const char* function, X x) {
  const auto derivative = [](auto g, auto at) { return unless_zero<Derivative<F>>(std::move(g), at); };
  return map_vars<F, What>(function, std::tuple(derivative), std::move(x));
}

/// x times the sigmoid of y, in one pass.
template <AnyVar X>
X gated(X x, X y) {
  const std::tuple derivatives(
      [](auto g, auto, auto b) { return unless_zero<Gate>(std::move(g), b); },
      [](auto g, auto a, auto b) { return unless_zero<Derivative<Sigmoid>>(times(std::move(g), a), b); });
  return map_vars<Gate, Reads::inputs>("gate", derivatives, std::move(x), std::move(y));
}

template <class A>
const A& as_mask(const A& x) {
  static_assert(std::is_same_v<ElementOf<ValuesOf<A>>, bool>, "heed: &, | and ~ take arrays of bools");
  return x;
}

/// The gradient of the larger or the smaller of two. As in PyTorch, equals share it.
auto share_of_choice(auto g, const auto& is_chosen, const auto& is_tie) {
  return where(is_chosen, g, where(is_tie, g / 2, 0));
}

}  // namespace detail

template <class X, class Y>
[[nodiscard]] auto add(X&& x, Y&& y) requires detail::VarOperands<X, Y> {
  const std::tuple derivatives(detail::passes_through, detail::passes_through);
  return detail::map_vars<detail::Add>("add", derivatives, std::forward<X>(x), std::forward<Y>(y));
}

template <class X, class Y>
[[nodiscard]] auto subtract(X&& x, Y&& y) requires detail::VarOperands<X, Y> {
  const std::tuple derivatives(detail::passes_through, [](auto g) { return -std::move(g); });
  return detail::map_vars<detail::Subtract>("subtract", derivatives, std::forward<X>(x), std::forward<Y>(y));
}

template <class X, class Y>
[[nodiscard]] auto multiply(X&& x, Y&& y) requires detail::VarOperands<X, Y> {
  const std::tuple derivatives([](auto g, auto, auto b) { return detail::times(std::move(g), b); },
                               [](auto g, auto a, auto) { return detail::times(std::move(g), a); });
  return detail::map_vars<detail::Multiply, detail::Reads::inputs>("multiply", derivatives, std::forward<X>(x),
                                                                   std::forward<Y>(y));
}

template <class X, class Y>
[[nodiscard]] auto divide(X&& x, Y&& y) requires detail::VarOperands<X, Y> {
  const std::tuple derivatives(
      [](auto g, auto, auto b) { return detail::over(std::move(g), b); },
      [](auto g, auto a, auto b) { return -detail::times(detail::over(std::move(g), b), a / b); });
  return detail::map_vars<detail::Divide, detail::Reads::inputs>("divide", derivatives, std::forward<X>(x),
                                                                 std::forward<Y>(y));
}

template <class X, class Y>
[[nodiscard]] auto maximum(X&& x, Y&& y) requires detail::VarOperands<X, Y> {
  const std::tuple derivatives([](auto g, auto a, auto b) { return detail::share_of_choice(g, a > b, a == b); },
                               [](auto g, auto a, auto b) { return detail::share_of_choice(g, b > a, a == b); });
  return detail::map_vars<detail::Maximum, detail::Reads::inputs>("maximum", derivatives, std::forward<X>(x),
                                                                  std::forward<Y>(y));
}

template <class X, class Y>
[[nodiscard]] auto minimum(X&& x, Y&& y) requires detail::VarOperands<X, Y> {
  const std::tuple derivatives([](auto g, auto a, auto b) { return detail::share_of_choice(g, a < b, a == b); },
                               [](auto g, auto a, auto b) { return detail::share_of_choice(g, b < a, a == b); });
  return detail::map_vars<detail::Minimum, detail::Reads::inputs>("minimum", derivatives, std::forward<X>(x),
                                                                  std::forward<Y>(y));
}

template <TensorLike X, class Low, class High>
[[nodiscard]] auto clamp(const X& x, const Low& low, const High& high) requires detail::VarOperands<X, Low, High> {
  const std::tuple derivatives([](auto g, auto a, auto l, auto h) { return where((a >= l) & (a <= h), g, 0); },
                               [](auto g, auto a, auto l, auto h) { return where((a < l) & (l <= h), g, 0); },
                               [](auto g, auto a, auto l, auto h) { return where((a > h) | (l > h), g, 0); });
  return detail::map_vars<detail::Clamp, detail::Reads::inputs>("clamp", derivatives, x, low, high);
}

template <TensorLike Condition, class X, class Y>
[[nodiscard]] auto where(const Condition& condition, const X& x,
                         const Y& y) requires detail::VarOperands<Condition, X, Y> {
  const std::tuple derivatives(
      detail::passes_through, [](auto g, auto c, auto, auto) { return where(c, g, 0); },
      [](auto g, auto c, auto, auto) { return where(c, 0, g); });
  return detail::map_vars<detail::Where, detail::Reads::inputs>("where", derivatives, condition, x, y);
}

[[nodiscard]] auto abs(AnyVar auto x) { return detail::activate<detail::Abs>("abs", std::move(x)); }

[[nodiscard]] auto sqrt(AnyVar auto x) {
  const auto derivative = [](auto g, auto y) { return detail::over(std::move(g), y) / 2; };
  return detail::map_vars<detail::Sqrt, detail::Reads::result>("sqrt", std::tuple(derivative), std::move(x));
}

[[nodiscard]] auto exp(AnyVar auto x) {
  const auto derivative = [](auto g, auto y) { return detail::times(std::move(g), y); };
  return detail::map_vars<detail::Exp, detail::Reads::result>("exp", std::tuple(derivative), std::move(x));
}

[[nodiscard]] auto log(AnyVar auto x) {
  const auto derivative = [](auto g, auto a) { return detail::over(std::move(g), a); };
  return detail::map_vars<detail::Log, detail::Reads::inputs>("log", std::tuple(derivative), std::move(x));
}

[[nodiscard]] auto tanh(AnyVar auto x) {
  const auto derivative = [](auto g, auto y) { return detail::times(std::move(g), 1 - y * y); };
  return detail::map_vars<detail::Tanh, detail::Reads::result>("tanh", std::tuple(derivative), std::move(x));
}

// The result of relu is positive just where its input is, so the input need not be kept.
[[nodiscard]] auto relu(AnyVar auto x) {
  return detail::activate<detail::Relu, detail::Reads::result>("relu", std::move(x));
}
[[nodiscard]] auto sigmoid(AnyVar auto x) { return detail::activate<detail::Sigmoid>("sigmoid", std::move(x)); }
[[nodiscard]] auto gelu(AnyVar auto x) { return detail::activate<detail::Gelu>("gelu", std::move(x)); }
[[nodiscard]] auto gelu_tanh(AnyVar auto x) { return detail::activate<detail::GeluTanh>("gelu_tanh", std::move(x)); }
[[nodiscard]] auto silu(AnyVar auto x) { return detail::activate<detail::Silu>("silu", std::move(x)); }

// clang-format off
// A compound assignment rebinds its named left side, and changes no other Var.
#define HEED_VAR_ARITHMETIC(op, function)                                                                      \
  template <class X, class Y> requires detail::VarOperands<X, Y>                                               \
  [[nodiscard]] auto operator op(X&& x, Y&& y) { return heed::function(std::forward<X>(x), std::forward<Y>(y)); } \
  template <AnyVar X, detail::VarOperand Y> X& operator op##=(X& x, Y y) { return x = heed::function(std::move(x), std::move(y)); }

HEED_VAR_ARITHMETIC(+, add)
HEED_VAR_ARITHMETIC(-, subtract)
HEED_VAR_ARITHMETIC(*, multiply)
HEED_VAR_ARITHMETIC(/, divide)

#define HEED_VAR_LOGIC(op, F, first, second)                       \
  template <class X, class Y> requires detail::VarOperands<X, Y>   \
  [[nodiscard]] auto operator op(const X& x, const Y& y) { return detail::map_vars<detail::F>("operator" #op, std::tuple(), first, second); }

HEED_VAR_LOGIC(==, Equal, x, y)
HEED_VAR_LOGIC(!=, NotEqual, x, y)
HEED_VAR_LOGIC(<, Less, x, y)
HEED_VAR_LOGIC(<=, LessEqual, x, y)
HEED_VAR_LOGIC(>, Less, y, x)
HEED_VAR_LOGIC(>=, LessEqual, y, x)
HEED_VAR_LOGIC(&, Minimum, detail::as_mask(x), detail::as_mask(y))
HEED_VAR_LOGIC(|, Maximum, detail::as_mask(x), detail::as_mask(y))
// clang-format on

/// Rebinds a named mask to `x & y`.
template <AnyVar X>
X& operator&=(X& x, const detail::VarOperand auto& y) {
  return x = x & y;
}

/// Rebinds a named mask to `x | y`.
template <AnyVar X>
X& operator|=(X& x, const detail::VarOperand auto& y) {
  return x = x | y;
}

#undef HEED_VAR_ARITHMETIC
#undef HEED_VAR_LOGIC

template <AnyVar X>
[[nodiscard]] auto operator-(X x) {
  return detail::map_vars<detail::Negate>("operator-", std::tuple([](auto g) { return -std::move(g); }), std::move(x));
}

[[nodiscard]] auto operator~(const AnyVar auto& x) { return detail::as_mask(x) == false; }

}  // namespace heed
