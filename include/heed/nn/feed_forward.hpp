#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "heed/nn/linear.hpp"

namespace heed {

/// A feed-forward layer's function of each hidden value.
enum class Activation : std::uint8_t {
  relu,       // the paper's, and PyTorch's default
  gelu,       // BERT's
  gelu_tanh,  // GPT-2's, which transformers calls gelu_new
  silu,       // Llama's
};

namespace detail {

inline std::string name_of(Activation activation) {
  return std::array{"relu", "gelu", "gelu_tanh", "silu"}.at(static_cast<std::size_t>(activation));
}

/// Returns `use(F(), function on Vars)` for an activation's function F.
template <class Use>
auto with_activation(Activation activation, const Use& use) {
  switch (activation) {  // clang-format off
    case Activation::relu: return use(Relu(), [](auto x) { return relu(std::move(x)); });
    case Activation::gelu: return use(Gelu(), [](auto x) { return gelu(std::move(x)); });
    case Activation::gelu_tanh: return use(GeluTanh(), [](auto x) { return gelu_tanh(std::move(x)); });
    default: return use(Silu(), [](auto x) { return silu(std::move(x)); });
  }  // clang-format on
}

/// The projections of x, with an activation on the first. That is the product's epilogue, unless a tape needs its
/// input.
template <AnyVar X, class... Linears>
auto project_activated(Activation activation, const X& x, const Linears&... linears) {
  if constexpr (records<X>) {
    auto y = project_all(x, linears...);
    y[0] = with_activation(activation, [&](auto /*f*/, auto function) { return function(std::move(y[0])); });
    return y;
  } else {
    const auto find_kernel = [&]<class F>(F /*f*/, auto /*function*/) {
      return activation_kernel<ScalarOf<X>, F>("FeedForward", workspace_of(x).context());
    };
    return project_all(x, with_activation(activation, find_kernel), linears...);
  }
}

/// Where dropout falls in a TransformerLayer: on each branch's result, and on the hidden values. Each seeds a mask.
enum class DropoutPlace : std::uint8_t { attention, cross_attention, feed_forward, hidden };

/// Dropout on the rows of a plan's queries. Each sequence has a mask of its own, so padding changes none.
struct TokenDropout {
  DropoutRule rule{};
  Plan plan{};

  /// The same for another place in the layer, with another mask.
  TokenDropout at(DropoutPlace place) const {
    return {{split_mix(rule.seed, ~static_cast<Index>(place)), rule.threshold, rule.gain}, plan};
  }

  template <AnyVar X>
  X operator()(X rows) const {
    if constexpr (X::rank == 2) {
      if (rule.active())
        return map_linearly(std::move(rows), [*this](auto out, auto x, bool /*is_transposed*/, Context& context) {
          drop(out, x, context);
        });
    }
    return rows;
  }

  template <class S>
  void drop(const View<S, 2>& out, const View<const S, 2>& x, Context& context) const {
    plan->queries().for_each_span(0, x.extent(0), [&](Index b, Index /*token*/, Index first, Index count) {
      drop_elements<S>(plan->problem.function, out.slice(0, first, first + count), x.slice(0, first, first + count),
                       {split_mix(rule.seed, b), rule.threshold, rule.gain}, context);
    });
  }
};

template <class T>
struct FeedForwardParts {
  std::optional<Linear<T>> gate;
  Linear<T> up;
  Linear<T> down;
  Activation activation;

  template <AnyVar X>
  Projection<T, X> operator()(const X& x, const TokenDropout& dropout = {}) const {
    if (!gate) return {down, dropout(std::move(project_activated(activation, x, up)[0]))};
    auto [gates, hidden] = project_activated(activation, x, *gate, up);
    return {down, dropout(std::move(gates) * std::move(hidden))};
  }

  /// The user may have replaced a projection, so each call checks again.
  void check(const char* function) const {
    if (down.inputs() != up.outputs())
      fail(function,
           {"the down projection takes ", down.inputs(), " inputs, but the up projection gives ", up.outputs()});
    if (gate && (gate->inputs() != up.inputs() || gate->outputs() != up.outputs())) {
      fail(function, {"the gate is ", Extents<2>(gate->outputs(), gate->inputs()), ", but the up projection is ",
                      Extents<2>(up.outputs(), up.inputs())});
    }
    if (activation > Activation::silu) fail(function, {"there is no activation ", static_cast<int>(activation)});
  }
};

}  // namespace detail

/// down(activation(up(x))), or with a gate down(activation(gate(x)) x up(x)). Inputs and weights are as in Linear.
///
/// Errors: projections whose widths do not meet.
///
/// Use: auto y = heed::FeedForward<float>::random(256, 1024, heed::Activation::gelu, 7)(rows);
template <class T>
class FeedForward {
 public:
  /// The type of the inputs' sums: float, or double for a layer of double.
  using Compute = ComputeType<T>;

  /// From its projections.
  FeedForward(Linear<T> up, Linear<T> down, Activation activation)
      : private_(Parts{std::nullopt, std::move(up), std::move(down), activation}) {
    private_.check(name);
  }

  FeedForward(Linear<T> gate, Linear<T> up, Linear<T> down, Activation activation)
      : private_(Parts{std::move(gate), std::move(up), std::move(down), activation}) {
    private_.check(name);
  }

  // clang-format off
  template <std::integral I, class... Rest>
  FeedForward(I, const Rest&...) = delete;  // write FeedForward<T>::random(width, hidden, activation, seed)
  // clang-format on

  /// A layer from `width` to `width`, with random weights; see Linear::random.
  static FeedForward random(Index width, Index hidden, Activation activation, std::uint64_t seed,
                            bool with_bias = true) {
    return {Linear<T>::random(width, hidden, detail::split_mix(seed, 0), with_bias),
            Linear<T>::random(hidden, width, detail::split_mix(seed, 1), with_bias), activation};
  }

  /// A gated layer from `width` to `width`, with random weights.
  static FeedForward random_gated(Index width, Index hidden, Activation activation, std::uint64_t seed,
                                  bool with_bias = true) {
    FeedForward layer = random(width, hidden, activation, seed, with_bias);
    layer.private_.gate = Linear<T>::random(width, hidden, detail::split_mix(seed, 2), with_bias);
    return layer;
  }

  /// The projection to the hidden values, to read or replace.
  Linear<T>& up() { return private_.up; }
  /// The down projection, from the hidden values to the result.
  Linear<T>& down() { return private_.down; }
  /// The gate's projection, if it has one.
  std::optional<Linear<T>>& gate() { return private_.gate; }
  const Linear<T>& up() const { return private_.up; }
  const Linear<T>& down() const { return private_.down; }
  const std::optional<Linear<T>>& gate() const { return private_.gate; }
  /// The function of each hidden value.
  Activation activation() const { return private_.activation; }

  /// Applies the layer to [tokens, width] or [batch, tokens, width].
  [[nodiscard]] auto operator()(const AnyArray auto& x, const OptionalContext& context = {}) const {
    return run(detail::NewResult(), x, context);
  }

  void apply_into(Viewable auto&& out, const Dense auto& x, const OptionalContext& context = {}) const {
    run(out, x, context);
  }

  /// Gives a context the memory for up to `rows` tokens at once.
  void reserve(Context& context, Index rows) const {
    detail::reserve_layer<Compute>(name, context, 1,
                                   [&](const auto& zeros) { (void)(*this)(zeros(rows, up().inputs())); });
  }

  /// Visits the parameters: any `gate`, `linear1` and `linear2`. See Module.
  static void members(auto& self, auto&& visit) {
    visit("", detail::Described{[&] {
            return detail::SettingMap{{"activation", detail::name_of(self.activation())}};
          }});
    visit("gate", self.gate()), visit("linear1", self.up()), visit("linear2", self.down());
  }

 private:
  friend detail::PrivateAccess;
  using Parts = detail::FeedForwardParts<T>;
  static constexpr const char* name = "FeedForward";

  template <class Out>
  auto run(Out&& out, const auto& x, const OptionalContext& context) const {
    return detail::run_layer<Compute>({name, down().outputs()}, std::forward<Out>(out), x, context,
                                      [&](const auto& in) {
                                        private_.check(name);
                                        detail::check_width(name, detail::values(in), up().inputs());
                                        return private_(in);
                                      });
  }

  detail::StrongCopyAssign<Parts> private_;
};

}  // namespace heed
