#pragma once

#include <optional>
#include <utility>

#include "heed/nn/delta_net_parts.hpp"
#include "heed/nn/layer_options.hpp"

namespace heed {

/// The settings of a GatedDeltaNet, beside the shapes of its weights.
struct DeltaNetOptions {
  Index key_heads = 0;             // transformers' linear_num_key_heads
  std::optional<Family> family{};  // for a loader: the model's family, if the file does not give it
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

  /// The parts that it was built from.
  const DeltaNetWeights<T>& weights() const { return private_; }

  /// A zeroed cache for this many sequences.
  [[nodiscard]] DeltaNetCache<Compute> make_cache(Index batch = 1) const {
    return {Tensor<Compute, 4>(private_.state_extents(batch)), Tensor<Compute, 3>(private_.recent_extents(batch))};
  }

  /// Applies the layer to whole sequences, with no cache.
  [[nodiscard]] auto operator()(const AnyArray auto& x, const Lengths& lengths = {},
                                const OptionalContext& context = {}) const {
    return run(detail::NewResult(), x, detail::no_cache, lengths, context);
  }

  /// Applies the layer to tokens that continue those in the cache, and updates the cache.
  [[nodiscard]] auto operator()(const AnyArray auto& x, DeltaNetCache<Compute>& cache, const Lengths& lengths = {},
                                const OptionalContext& context = {}) const {
    return run(detail::NewResult(), x, cache, lengths, context);
  }

  void apply_into(Viewable auto&& out, const Dense auto& x, const Lengths& lengths = {},
                  const OptionalContext& context = {}) const {
    run(out, x, detail::no_cache, lengths, context);
  }

  void apply_into(Viewable auto&& out, const Dense auto& x, DeltaNetCache<Compute>& cache, const Lengths& lengths = {},
                  const OptionalContext& context = {}) const {
    detail::check_apart(name, out, "the cache's state", cache.state),
        detail::check_apart(name, out, "the cache's recent inputs", cache.recent);
    run(out, x, cache, lengths, context);
  }

  /// Visits the parameters, under Qwen3.5's names. See Module.
  static void members(auto& self, auto&& visit) {
    using Stored = detail::StoredParameter<Compute>;
    const auto& own = self.private_;
    visit("", detail::Described{[&] { return detail::SettingMap{{"key_heads", own.key_heads}}; }});
    visit("in_proj_qkv", own.qkv), visit("in_proj_z", own.gate), visit("in_proj_b", own.beta),
        visit("in_proj_a", own.decay);
    visit("A_log", Stored::plain(own.log_rate.view(), own.log_rate_identity.get(name)));
    visit("dt_bias", Stored::plain(own.decay_bias.view(), own.decay_bias_identity.get(name)));
    visit("conv1d", own.convolution), visit("norm", own.norm), visit("out_proj", own.output);
  }

 private:
  friend detail::PrivateAccess;
  static constexpr const char* name = "GatedDeltaNet";

  template <class Out, class X>
  auto run(Out&& out, const X& x, auto& cache, const Lengths& lengths, const OptionalContext& context) const {
    return detail::run_layer<Compute>(
        {name, private_.output.outputs()}, std::forward<Out>(out), x, context, [&](const auto& in) {
          const detail::AnyView given = detail::values(in);
          const detail::SequenceLayout checked(name, "lengths", lengths, given.extents[1], given.extents[2]);
          const detail::Plan plan = private_.plan(name, in, cache, {.query_lengths = lengths});
          return detail::PaddedResult{
              private_.attend(detail::token_rows(in, plan->given_queries(), plan), plan, cache, !AnyVar<X>), plan};
        });
  }

  detail::StrongCopyAssign<detail::DeltaNetParts<T>> private_;
};

}  // namespace heed
