#pragma once

#include <cstdint>
#include <utility>

#include "heed/nn/attention_sources.hpp"
#include "heed/nn/latent_pass.hpp"

namespace heed {

/// Multi-head latent attention, as DeepSeek-V2 and V3 have it (DeepSeek-AI, 2024). Every head's key and value are made
/// from one short vector for each token, the latent, so a cache needs only that and one rotary key.
///
/// It is called as a MultiHeadAttention is for self-attention. To the options it has one K/V head.
///
/// Errors: parts whose sizes disagree with each other, the heads or the Rope; a cache of another shape.
///
/// Use: auto y = heed::load_latent_attention<float>(file, "self_attn", {.heads = 16, .rope = rope})(rows);
template <class T>
class LatentAttention {
 public:
  /// The type of the inputs' sums: float, or double for a layer of double.
  using Compute = ComputeType<T>;

  /// The options' `rope` is for the rotary features alone. The default scale counts a head's plain and rotary features.
  LatentAttention(LatentWeights<T> weights, LayerOptions options, const OptionalContext& context = {})
      : private_(detail::LatentParts<T>::checked(name, std::move(weights), std::move(options), *context)) {
    // An empty call checks the scale and the softcap now, and not at the first real one.
    const detail::CheckedProblem checked(name, extents(0, 0),
                                         private_.with_own_options(name, {}, detail::KeySource::cache), *context);
  }

  /// As they were given.
  const LayerOptions& options() const { return private_.options; }
  /// The number of query heads.
  Index heads() const { return private_.heads(); }

  /// Self-attention on [tokens, width] or [batch, tokens, width].
  [[nodiscard]] auto operator()(const Dense auto& x, const AttentionOptions& options = {},
                                const OptionalContext& context = {}) const {
    return detail::call_layer(*this, private_.output.outputs(), x, options, context);
  }

  /// Appends the tokens of `x` to the cache, and attends over all that it then holds.
  template <Dense X, class Storage>
  [[nodiscard]] auto operator()(const X& x, KvCache<Storage>& cache, const AttentionOptions& options = {},
                                const OptionalContext& context = {}) const {
    return detail::call_layer(*this, private_.output.outputs(), x, cache, options, context);
  }

  template <Viewable Out, Dense X>
  void apply_into(Out&& out, const X& x, const AttentionOptions& options = {},
                  const OptionalContext& context = {}) const {
    run(detail::layer_output<Compute, X>(out), *detail::Input(x),
        private_.with_own_options(name, options, detail::KeySource::queries), nullptr, nullptr, *context);
  }

  template <Viewable Out, Dense X, class Storage>
  void apply_into(Out&& out, const X& x, KvCache<Storage>& cache, const AttentionOptions& options = {},
                  const OptionalContext& context = {}) const {
    check_cache(cache);
    const detail::Paging paging = detail::paging_for<T>(cache, true);
    detail::PendingAppend append(detail::PrivateAccess::of(cache));
    run(detail::layer_output<Compute, X>(out), *detail::Input(x),
        detail::options_over_cache(name, private_, options, paging), &paging, &append, *context);
  }

  /// A cache of one head, whose keys are the latent and then the rotary key, and which has no values.
  template <class Storage = Compute>
  [[nodiscard]] KvCache<Storage> make_cache(CacheOptions options) const {
    if (options.heads == 0) options.heads = 1;
    if (options.features == 0) options.features = private_.key_width();
    if (!options.value_features) options.value_features = 0;
    KvCache<Storage> cache(options);
    check_cache(cache);
    return cache;
  }

  /// Gives a context the scratch for `apply_into` on up to this batch and these tokens.
  void reserve(Context& context, Index batch, Index tokens, Precision precision = {}) const {
    Pass::reserve({name, context}, private_, batch, tokens, tokens, false, precision);
  }

  /// Readies a context and a cache for steps of up to `tokens` for each sequence.
  template <class Storage>
  void reserve(Context& context, KvCache<Storage>& cache, Index tokens, Precision precision = {}) const {
    check_cache(cache);
    const detail::Paging paging = detail::paging_for<T>(cache, false);
    Pass::reserve({name, context}, private_, cache.batch(), tokens, paging.max_keys, paging.positions_in_cache,
                  precision);
    cache.reserve(tokens);
  }

 private:
  friend detail::PrivateAccess;
  using Pass = detail::LatentPass<T>;
  static constexpr const char* name = "LatentAttention";

  template <class Storage>
  void check_cache(const KvCache<Storage>& cache) const {
    static_assert(
        !std::is_same_v<Storage, std::int8_t>,
        "heed::LatentAttention: a latent is both key and value, which int8 stores differently; use Eigen::half");
    private_.check_cache(name, cache.heads(), cache.features(), cache.value_features());
  }

  /// Of the absorbed form.
  detail::QkvExtents extents(Index batch, Index tokens, const detail::Paging* cache = nullptr) const {
    const Index width = private_.key_width();
    return {{batch, heads(), tokens, width},
            {batch, 1, tokens, width},
            {batch, 1, tokens, private_.up.latent},
            cache,
            detail::rotary_axes(options())};
  }

  void run(const detail::AnyView& out, const detail::AnyView& x, const AttentionOptions& options,
           const detail::Paging* cache, detail::PendingAppend* append, Context& context) const {
    detail::check_width(name, x, private_.down.inputs());
    const detail::CheckedProblem problem(name, extents(x.extents[1], x.extents[2], cache), options, context);
    detail::check_output(problem, {"out", out}, detail::output_extents(x, private_.output.outputs()), {{"x", x}});
    const Pass pass({name, context}, private_, problem, cache);
    pass.project(x);
    if (append != nullptr) pass.append_to(*append);
    pass.attend(out);
    if (append != nullptr) append->commit(&problem);
  }

  detail::StrongCopyAssign<detail::LatentParts<T>> private_;
};

}  // namespace heed
