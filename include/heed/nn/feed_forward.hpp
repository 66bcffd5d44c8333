#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "heed/nn/linear.hpp"
#include "heed/nn/tape.hpp"
#include "heed/ops/dropout.hpp"

namespace heed {

/// A feed-forward layer's function of each hidden value.
enum class Activation : std::uint8_t {
  relu,       // the paper's, and PyTorch's default
  gelu,       // BERT's
  gelu_tanh,  // GPT-2's, which transformers calls gelu_new
  silu,       // Llama's
};

namespace detail {

/// Calls `use(F())`, where F is the activation's element-wise function.
template <class Use>
void with_activation(Activation activation, const Use& use) {
  switch (activation) {  // clang-format off
    case Activation::relu: return use(Relu());
    case Activation::gelu: return use(Gelu());
    case Activation::gelu_tanh: return use(GeluTanh());
    case Activation::silu: return use(Silu());
  }  // clang-format on
}

/// Dropout on rows that hold a batch's tokens end to end. Each sequence has a mask of its own, so padding changes none.
struct TokenDropout {
  DropoutRule rule{};
  TokenSet tokens{0, 0};

  /// The same for another place in the layer, with another mask.
  TokenDropout at(Index place) const { return {{split_mix(rule.seed, ~place), rule.threshold, rule.gain}, tokens}; }

  template <class S>
  void apply(const LayerCall& call, const View<S, 2>& out, const View<S, 2>& x) const {
    if (!rule.active()) return;
    tokens.for_each_span(0, x.extent(0), [&](Index b, Index /*token*/, Index first, Index count) {
      drop_elements<S>(call.function, out.slice(0, first, first + count), x.slice(0, first, first + count),
                       {split_mix(rule.seed, b), rule.threshold, rule.gain}, call.context);
    });
  }
};

template <class T>
struct FeedForwardParts {
  std::optional<Linear<T>> gate;
  Linear<T> up;
  Linear<T> down;
  Activation activation;

  template <class Visit>
  void for_each_parameter(const std::string& prefix, const Visit& visit) const {
    if (gate) PrivateAccess::of(*gate).for_each_parameter(prefix + "gate.", visit);
    PrivateAccess::of(up).for_each_parameter(prefix + "linear1.", visit);
    PrivateAccess::of(down).for_each_parameter(prefix + "linear2.", visit);
  }

  /// The user may have replaced a projection, so each call checks again.
  const FeedForwardParts& checked(const char* function) const {
    if (down.inputs() != up.outputs())
      fail(function,
           {"the down projection takes ", down.inputs(), " inputs, but the up projection gives ", up.outputs()});
    if (gate && (gate->inputs() != up.inputs() || gate->outputs() != up.outputs())) {
      fail(function, {"the gate is ", Extents<2>(gate->outputs(), gate->inputs()), ", but the up projection is ",
                      Extents<2>(up.outputs(), up.inputs())});
    }
    if (activation > Activation::silu) fail(function, {"there is no activation ", static_cast<int>(activation)});
    return *this;
  }
};

/// The intermediate results of one call on so many tokens.
template <class T>
struct FeedForwardPass {
  using S = ComputeType<T>;

  FeedForwardPass(const LayerCall& of, const FeedForwardParts<T>& layer, Index tokens, const TokenDropout& drop = {})
      : call(of),
        parts(layer.checked(of.function)),
        dropout(drop),
        raised(of, of.has_tape() ? tokens : 0, parts.up.outputs()),
        factor(of, parts.gate ? tokens : 0, parts.up.outputs()),
        hidden(of, tokens, parts.up.outputs()) {}

  void activate(const View<S, 2>& out, const View<S, 2>& x) const {
    with_activation(parts.activation, [&]<class F>(F) { run_map<S, F>({call.function, {out, x}}, call.context); });
  }

  /// As far as the input of the down projection.
  void raise(const GemmOperand& x) const {
    const View<S, 2>& before = call.has_tape() ? raised.view : hidden.view;
    const GemmProblem second = PrivateAccess::of(parts.up).projection(call.function, x, factor);
    GemmProblem first = PrivateAccess::of(parts.gate ? *parts.gate : parts.up).projection(call.function, x, {before});
    if (parts.gate) first.next = &second;
    run_gemm<T>(first, call.context);
    activate(hidden.view, before);
    if (parts.gate) run_map<S, Multiply>({call.function, {hidden.view, hidden.view, factor.view}}, call.context);
    dropout.apply(call, hidden.view, hidden.view);
  }

  void project_output(const GemmOperand& out, bool adds) const {
    PrivateAccess::of(parts.down).run(call, hidden, out, adds);
  }

  LayerCall call;
  const FeedForwardParts<T>& parts;
  TokenDropout dropout;
  TokenRows<S> raised;  // the activation's input, if it is kept
  TokenRows<S> factor;  // the up projection, if there is a gate
  TokenRows<S> hidden;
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
    private_.checked(name);
  }

  FeedForward(Linear<T> gate, Linear<T> up, Linear<T> down, Activation activation)
      : private_(Parts{std::move(gate), std::move(up), std::move(down), activation}) {
    private_.checked(name);
  }

  // clang-format off
  template <std::integral I, class... Rest>
  FeedForward(I, const Rest&...) = delete;  // write FeedForward<T>::random(width, hidden, activation, seed)
  // clang-format on

  /// A fresh layer from `width` to `width`; see Linear::random.
  static FeedForward random(Index width, Index hidden, Activation activation, std::uint64_t seed,
                            bool with_bias = true) {
    return {Linear<T>::random(width, hidden, detail::split_mix(seed, 0), with_bias),
            Linear<T>::random(hidden, width, detail::split_mix(seed, 1), with_bias), activation};
  }

  /// The same with a gate.
  static FeedForward random_gated(Index width, Index hidden, Activation activation, std::uint64_t seed,
                                  bool with_bias = true) {
    FeedForward layer = random(width, hidden, activation, seed, with_bias);
    layer.private_.gate = Linear<T>::random(width, hidden, detail::split_mix(seed, 2), with_bias);
    return layer;
  }

  /// The projection to the hidden values, to read or replace.
  Linear<T>& up() { return private_.up; }
  /// The one back.
  Linear<T>& down() { return private_.down; }
  /// The gate's, if it has one.
  std::optional<Linear<T>>& gate() { return private_.gate; }
  const Linear<T>& up() const { return private_.up; }
  const Linear<T>& down() const { return private_.down; }
  const std::optional<Linear<T>>& gate() const { return private_.gate; }
  /// As it was given.
  Activation activation() const { return private_.activation; }

  /// `x` is [tokens, width] or [batch, tokens, width].
  [[nodiscard]] auto operator()(const Dense auto& x, const OptionalContext& context = {}) const {
    return detail::call_layer(*this, down().outputs(), x, context);
  }

  template <Viewable Out, Dense X>
  void apply_into(Out&& out, const X& x, const OptionalContext& context = {}) const {
    const detail::AnyView result = detail::layer_output<Compute, X>(out);
    const detail::Input input(x);
    detail::check_width(name, *input, up().inputs());
    detail::check_output(name, {"out", result}, detail::output_extents(*input, down().outputs()), {{"x", *input}});
    const detail::FeedForwardPass<T> pass({name, *context}, private_, input->extents[1] * input->extents[2]);
    pass.raise({*input});
    pass.project_output({result}, false);
  }

  /// Gives a context the scratch for up to `rows` tokens at once.
  void reserve(Context& context, Index rows) const {
    const detail::FeedForwardPass<T> pass({name, context}, private_, rows);
    up().reserve(context, rows);
    down().reserve(context, rows);
  }

 private:
  friend detail::PrivateAccess;
  using Parts = detail::FeedForwardParts<T>;
  static constexpr const char* name = "FeedForward";

  detail::StrongCopyAssign<Parts> private_;
};

}  // namespace heed
