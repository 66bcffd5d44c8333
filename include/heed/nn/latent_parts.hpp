// What a LatentAttention owns, its dataflow, and its checks.
#pragma once

#include <optional>

#include "heed/nn/latent_forms.hpp"
#include "heed/nn/multi_head_parts.hpp"
#include "heed/nn/normalisation.hpp"

namespace heed {

/// The parts of a LatentAttention, with DeepSeek's names for them.
template <class T>
struct LatentWeights {
  /// The type of the norms, and of `up`.
  using Compute = ComputeType<T>;

  /// A narrow projection and a norm, which the queries are made from in place of the input.
  struct Bottleneck {
    Linear<T> down;               // q_a_proj
    Normalisation<Compute> norm;  // q_a_layernorm
  };

  std::optional<Bottleneck> bottleneck{};  // if the model has a q_lora_rank
  Linear<T> query;              // q_proj or q_b_proj: for each head, its plain features and then its rotary ones
  Linear<T> down;               // kv_a_proj_with_mqa: the latent, and then the rotary key that all heads share
  Normalisation<Compute> norm;  // kv_a_layernorm, of the latent
  Tensor<Compute, 2> up;        // kv_b_proj's weight: for each head, its key's plain features and then its value
  Linear<T> output;             // o_proj
};

namespace detail {

template <class T>
struct LatentParts {
  using S = ComputeType<T>;

  std::optional<typename LatentWeights<T>::Bottleneck> bottleneck;
  Linear<T> query;
  Linear<T> down;
  Normalisation<S> norm;
  UpProjection<T> up;
  Linear<T> output;
  LayerOptions options;

  /// The dataflow, from the rows of the queries' and the keys' input. `cache` may be null.
  template <AnyVar X>
  Projection<T, X> attend_self(const X& x, const X& key_input, const Plan& plan, PagePool* cache) const {
    const X q = project(bottleneck ? bottleneck->norm(project(x, bottleneck->down)) : x, query);
    const X compressed = project(key_input, down);
    const X latents = norm(compressed.slice(1, 0, up.latent));
    const auto shared_key =
        rotated(split_heads(compressed.slice(1, up.latent, key_width()), 1), options.rope, plan, key_rotation(*plan));
    if constexpr (records<X>) {
      return {output, attend_expanded(split_heads(q, heads()), latents, shared_key, plan)};
    } else {
      return {output, LatentForms<T>(up, *options.rope, plan).attend(q, latents, shared_key, cache)};
    }
  }

  template <AnyVar X, class Cache>
  Projection<T, X> attend(const X& x, const Plan& plan, Cache& cache) const {
    if constexpr (is_kv_cache<Cache>) {
      static_assert(!records<X>, "heed: a cache has no derivative; train on whole sequences");
      return attend_self(x, x, plan, &PrivateAccess::of(cache));
    } else {
      return attend_self(x, own_keys(x, plan), plan, nullptr);
    }
  }

  /// Attention as the paper defines it, from operations that have derivatives. LatentForms is its fast twin.
  template <AnyVar Heads, AnyVar X>
  X attend_expanded(const Heads& q, const X& latents, const Heads& shared_key, const Plan& plan) const {
    const Tensor<S, 2> weight(matrix_of(up.stored()));
    const auto kv =
        split_heads(matmul(latents, parameter_var(weight.view(), up.stored().identity, q).transpose()), heads());
    const auto rotary_q = rotated(q.slice(3, up.features, features()), options.rope, plan, {plan->queries(), true});
    const auto k = concat(kv.slice(3, 0, up.features), shared_key.broadcast({1, heads(), kv.extent(2), rotary()}), 3);
    return joined_heads(detail::attend(concat(q.slice(3, 0, up.features), rotary_q, 3), k,
                                       kv.slice(3, up.features, kv.extent(3)), plan));
  }

  /// A call that only runs is described in the absorbed form, and one that records in the expanded form.
  template <AnyVar X, class Cache>
  Plan plan(const char* function, const X& x, Cache& cache, const AttentionOptions& call) const {
    const AnyView given = values(x);
    check_width(function, given, inputs());
    Plan plan = workspace_of(x).template make<AttentionPlan>(0, call);
    add_layer_options(function, options, plan->options, is_kv_cache<Cache> ? KeySource::cache : KeySource::queries);
    // The scale is that of a head's own features, and not of the latent that stands in for them.
    if (!plan->options.scale) plan->options.scale = 1 / std::sqrt(static_cast<double>(features()));
    const auto of = [&](Index count, Index width) {
      return Extents<4>(given.extents[1], count, given.extents[2], width);
    };
    QkvExtents extents{of(heads(), key_width()), of(1, key_width()), of(1, up.latent), nullptr, rotary_axes(options)};
    if (records<X>) extents.q = extents.k = of(heads(), features()), extents.v = of(heads(), up.value_features);
    if constexpr (is_kv_cache<Cache>) extents.cache = &add_cache<S>(function, *plan, cache, kv_shape<Cache>(), call);
    plan->check(function, extents);
    plan->remove_padding(!is_kv_cache<Cache>);
    return plan;
  }

  template <class Cache>
  static constexpr bool takes = is_kv_cache<Cache> && !std::is_same_v<Cache, KvCache<std::int8_t>>;

  static LatentParts checked(const char* function, LatentWeights<T> weights, LayerOptions options, Context& context) {
    check_heads(function, options.heads);
    if (options.kv_heads || options.qk_norm || options.t5_buckets)
      fail(function, {"latent attention takes no kv_heads, qk_norm or t5_buckets"});
    const Index heads = options.heads;
    const Index latent = weights.norm.width();
    const Index rotary = weights.down.outputs() - latent;
    const Index plain = weights.query.outputs() / heads - rotary;
    if (latent < 1 || rotary < 0)
      fail(function,
           {"the down-projection has ", weights.down.outputs(), " outputs, and the latent's norm takes ", latent});
    if (!options.rope || options.rope->features() != rotary) {
      fail(function, {"the last ", rotary, " features of each head rotate; give .rope = Rope(", rotary,
                      ", Pairing::interleaved, {.base = rope_theta}), or Rope::none(", rotary, ")"});
    }
    if (weights.query.outputs() % heads != 0 || plain < 1 || weights.output.inputs() % heads != 0 ||
        weights.output.inputs() < 1) {
      fail(function, {"the query projection's ", weights.query.outputs(), " outputs and the output projection's ",
                      weights.output.inputs(), " inputs are not ", heads, " heads with ", rotary, " rotary features"});
    }
    if (const Extents<2> expected(heads * plain + weights.output.inputs(), latent); weights.up.extents() != expected)
      fail(function, {"for ", heads, " heads the up-projection must be ", expected, ", but is ", weights.up.extents()});
    const Linear<T>& first = weights.bottleneck ? weights.bottleneck->down : weights.query;
    if (first.inputs() != weights.down.inputs())
      fail(function,
           {"the queries are made from ", first.inputs(), " inputs, but the latent from ", weights.down.inputs()});
    if (weights.bottleneck &&
        (first.outputs() != weights.query.inputs() || first.outputs() != weights.bottleneck->norm.width())) {
      fail(function, {"the bottleneck has ", first.outputs(), " outputs, but its norm takes ",
                      weights.bottleneck->norm.width(), " and the query projection ", weights.query.inputs()});
    }
    return {std::move(weights.bottleneck),
            std::move(weights.query),
            std::move(weights.down),
            std::move(weights.norm),
            {function, weights.up.view(), heads, plain, context},
            std::move(weights.output),
            std::move(options)};
  }

  Index inputs() const { return down.inputs(); }
  Index heads() const { return options.heads; }
  Index key_width() const { return down.outputs(); }  // the latent and the rotary key
  Index rotary() const { return key_width() - up.latent; }
  Index features() const { return up.features + rotary(); }

  /// The [heads, features, value features] of its cache. A latent serves as both key and value.
  template <class Cache>
  Extents<3> kv_shape() const {
    static_assert(
        takes<Cache>,
        "heed::LatentAttention: a latent is both key and value, which int8 stores differently; use Eigen::half");
    return {1, key_width(), 0};
  }
};

}  // namespace detail
}  // namespace heed
