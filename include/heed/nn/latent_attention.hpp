#pragma once

#include <cstdint>
#include <utility>

#include "heed/nn/latent_parts.hpp"

namespace heed {

/// Multi-head latent attention, as DeepSeek-V2 and V3 have it (DeepSeek-AI, 2024). Every head's key and value are made
/// from one short vector for each token, the latent, so a cache needs only that and one rotary key.
///
/// Call it as you would a MultiHeadAttention for self-attention. For its options, it counts as having one K/V head.
///
/// Errors: parts whose sizes disagree with each other, the heads or the Rope; a cache of another shape.
///
/// Use: auto y = heed::load_latent_attention<float>(file, "self_attn", {.heads = 16, .rope = rope})(rows);
template <class T>
class LatentAttention {
 public:
  /// The type of the inputs' sums: float, or double for a layer of double.
  using Compute = ComputeType<T>;

  /// From its parts. The options' `rope` is for the rotary features alone, and the default scale counts both the plain
  /// and the rotary ones.
  LatentAttention(LatentWeights<T> weights, LayerOptions options, const OptionalContext& context = {})
      : private_(detail::LatentParts<T>::checked(name, std::move(weights), std::move(options), *context)) {
    // An empty call checks the scale and the softcap now, and not at the first real one.
    const detail::Call call(name, *context);
    private_.plan(name, detail::fresh<Compute, 2, Mode::running>(*call, Extents<2>(0, private_.inputs())),
                  detail::no_cache, {});
  }

  /// The options that it was built with.
  const LayerOptions& options() const { return private_.options; }
  /// The number of query heads.
  Index heads() const { return private_.heads(); }

  /// Self-attention on [tokens, width] or [batch, tokens, width].
  [[nodiscard]] auto operator()(const AnyArray auto& x, const AttentionOptions& options = {},
                                const OptionalContext& context = {}) const {
    return run(detail::NewResult(), x, detail::no_cache, options, context);
  }

  /// Appends the tokens of `x` to the cache, and attends over all that it then holds.
  template <AnyArray X, class Storage>
  [[nodiscard]] auto operator()(const X& x, KvCache<Storage>& cache, const AttentionOptions& options = {},
                                const OptionalContext& context = {}) const {
    return run(detail::NewResult(), x, cache, options, context);
  }

  void apply_into(Viewable auto&& out, const Dense auto& x, const AttentionOptions& options = {},
                  const OptionalContext& context = {}) const {
    run(out, x, detail::no_cache, options, context);
  }

  template <Viewable Out, Dense X, class Storage>
  void apply_into(Out&& out, const X& x, KvCache<Storage>& cache, const AttentionOptions& options = {},
                  const OptionalContext& context = {}) const {
    run(out, x, cache, options, context);
  }

  /// A cache of one head, whose keys are the latent and then the rotary key, and which has no values.
  template <class Storage = Compute>
  [[nodiscard]] KvCache<Storage> make_cache(const CacheOptions& options) const {
    return detail::cache_for<Storage>(name, options, private_.template kv_shape<KvCache<Storage>>());
  }

  /// Gives a context the memory for `apply_into` on up to this batch and these tokens.
  void reserve(Context& context, Index batch, Index tokens, Precision precision = {}) const {
    detail::reserve_layer<Compute>(name, context, batch, [&](const auto& zeros) {
      (void)(*this)(zeros(tokens, private_.inputs()), {.precision = precision});
    });
  }

  /// Readies a context and a cache for steps of up to `tokens` for each sequence.
  template <class Storage>
  void reserve(Context& context, KvCache<Storage>& cache, Index tokens, Precision precision = {}) const {
    detail::reserve_layer<Compute>(name, context, cache.batch(), [&](const auto& zeros) {
      (void)(*this)(zeros(tokens, private_.inputs()), cache, {.precision = precision});
    });
  }

  /// Visits the parameters, under DeepSeek's names. See Module.
  static void members(auto& self, auto&& visit) {
    auto& own = self.private_;
    visit("", detail::Described{[&] { return detail::settings_of(own.options); },
                                [&] { return detail::unset_attention_settings(own.features(), own.rotary()); }});
    if (own.bottleneck) visit("q_a_proj", own.bottleneck->down), visit("q_a_layernorm", own.bottleneck->norm);
    visit(own.bottleneck ? "q_b_proj" : "q_proj", own.query), visit("kv_a_proj_with_mqa", own.down);
    visit("kv_a_layernorm", own.norm), visit("kv_b_proj.weight", own.up.stored()), visit("o_proj", own.output);
  }

 private:
  friend detail::PrivateAccess;
  static constexpr const char* name = "LatentAttention";

  template <class Out, class Cache>
  auto run(Out&& out, const auto& x, Cache& cache, const AttentionOptions& options,
           const OptionalContext& context) const {
    return detail::run_layer<Compute>(
        {name, private_.output.outputs(), false, options.precision}, std::forward<Out>(out), x, context,
        [&](const auto& in) { return detail::attend_padded(name, private_, in, cache, options); });
  }

  detail::StrongCopyAssign<detail::LatentParts<T>> private_;
};

}  // namespace heed
