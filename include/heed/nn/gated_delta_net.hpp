#pragma once

#include <algorithm>
#include <utility>

#include "heed/nn/delta_net_pass.hpp"

namespace heed {

/// What the shapes of a GatedDeltaNet's weights cannot tell.
struct DeltaNetOptions {
  Index key_heads = 0;  // transformers' linear_num_key_heads
};

/// The gated delta rule as a layer, as Qwen3-Next has it (Yang and others, 2025): projections, a short causal
/// convolution, `linear_attention` on queries and keys of length 1, a norm and a gate. It is always causal.
///
/// Inputs and weights are as in MultiHeadAttention. Padding is not read, and gives zeros.
///
/// Errors: parts whose sizes disagree; `key_heads` that do not divide the value heads; a cache of another shape.
///
/// Use: auto y = heed::load_gated_delta_net<float>(file, "layers.0.linear_attn", {.key_heads = 16})(rows);
template <class T>
class GatedDeltaNet {
 public:
  /// The type of the inputs' sums: float, or double for a layer of double.
  using Compute = ComputeType<T>;

  /// From parts, whose sizes must agree.
  GatedDeltaNet(DeltaNetWeights<T> weights, const DeltaNetOptions& options)
      : private_(detail::DeltaNetParts<T>{std::move(weights), options.key_heads}) {
    private_.check(name);
  }

  /// The parts.
  const DeltaNetWeights<T>& weights() const { return private_; }

  /// That of so many empty sequences.
  [[nodiscard]] DeltaNetCache<Compute> make_cache(Index batch = 1) const {
    return {Tensor<Compute, 4>(state_extents(batch)), Tensor<Compute, 3>(recent_extents(batch))};
  }

  /// Each sequence starts afresh.
  [[nodiscard]] auto operator()(const Dense auto& x, const Lengths& lengths = {},
                                const OptionalContext& context = {}) const {
    return detail::call_layer(*this, private_.output.outputs(), x, lengths, context);
  }

  /// The tokens of `x` follow those that the cache has met, and it then has met them too.
  [[nodiscard]] auto operator()(const Dense auto& x, DeltaNetCache<Compute>& cache, const Lengths& lengths = {},
                                const OptionalContext& context = {}) const {
    return detail::call_layer(*this, private_.output.outputs(), x, cache, lengths, context);
  }

  template <Viewable Out, Dense X>
  void apply_into(Out&& out, const X& x, const Lengths& lengths = {}, const OptionalContext& context = {}) const {
    const detail::AnyView result = detail::layer_output<Compute, X>(out);
    const detail::Input input(x);
    const detail::SequenceLayout layout = checked_layout(result, *input, lengths);
    const Extents<4> state = state_extents(layout.sequences());
    const Extents<3> recent = recent_extents(layout.sequences());
    const Index size = detail::checked_size(name, state);
    const detail::TokenRows<Compute> zeros({name, *context}, 1, size + detail::checked_size(name, recent));
    std::fill_n(zeros.view.data(), zeros.view.size(), Compute(0));
    detail::DeltaNetPass<T>({name, *context}, private_, layout)
        .run(result, *input, {zeros.view.data(), state}, {zeros.view.data() + size, recent});
  }

  template <Viewable Out, Dense X>
  void apply_into(Out&& out, const X& x, DeltaNetCache<Compute>& cache, const Lengths& lengths = {},
                  const OptionalContext& context = {}) const {
    const detail::AnyView result = detail::layer_output<Compute, X>(out);
    const detail::Input input(x);
    const detail::SequenceLayout layout = checked_layout(result, *input, lengths);
    const std::initializer_list<detail::Named> others{{"x", *input}, {"out", result}};
    const Extents<3> recent = recent_extents(layout.sequences());
    detail::check_output(name, {"the cache's state", cache.state.view()}, state_extents(layout.sequences()), others);
    detail::check_output(name, {"the cache's recent inputs", cache.recent.view()}, {1, recent[0], recent[1], recent[2]},
                         others);
    detail::DeltaNetPass<T>({name, *context}, private_, layout)
        .run(result, *input, cache.state.view(), cache.recent.view());
  }

 private:
  friend detail::PrivateAccess;
  static constexpr const char* name = "GatedDeltaNet";

  Extents<4> state_extents(Index batch) const {
    return {batch, private_.value_heads(), private_.features(), private_.value_features()};
  }
  Extents<3> recent_extents(Index batch) const { return {batch, private_.history(), private_.channels()}; }

  detail::SequenceLayout checked_layout(const detail::AnyView& out, const detail::AnyView& x,
                                        const Lengths& lengths) const {
    detail::check_width(name, x, private_.qkv.inputs());
    detail::check_output(name, {"out", out}, detail::output_extents(x, private_.output.outputs()), {{"x", x}});
    return {name, "lengths", lengths, x.extents[1], x.extents[2]};
  }

  detail::StrongCopyAssign<detail::DeltaNetParts<T>> private_;
};

}  // namespace heed
