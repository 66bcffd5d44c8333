// The weights and options of a LatentAttention, and their checks.
#pragma once

#include <optional>
#include <string>

#include "heed/nn/layer_options.hpp"
#include "heed/nn/normalisation.hpp"
#include "heed/nn/up_projection.hpp"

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

  Index heads() const { return options.heads; }
  Index key_width() const { return down.outputs(); }  // the latent and the rotary key
  Index rotary() const { return key_width() - up.latent; }
  Index features() const { return up.features + rotary(); }

  template <class Visit>
  void for_each_parameter(const std::string& prefix, const Visit& visit) const {
    if (bottleneck) {
      PrivateAccess::of(bottleneck->down).for_each_parameter(prefix + "q_a_proj.", visit);
      PrivateAccess::of(bottleneck->norm).for_each_parameter(prefix + "q_a_layernorm.", visit);
    }
    PrivateAccess::of(query).for_each_parameter(prefix + (bottleneck ? "q_b_proj." : "q_proj."), visit);
    PrivateAccess::of(down).for_each_parameter(prefix + "kv_a_proj_with_mqa.", visit);
    PrivateAccess::of(norm).for_each_parameter(prefix + "kv_a_layernorm.", visit);
    visit(prefix + "kv_b_proj.weight", up.stored());
    PrivateAccess::of(output).for_each_parameter(prefix + "o_proj.", visit);
  }

  /// The scale is that of a head's own features, and not of the latent that stands in for them.
  AttentionOptions with_own_options(const char* function, const AttentionOptions& call, KeySource source) const {
    AttentionOptions all = with_layer_options(function, options, call, source);
    if (!all.scale) all.scale = 1 / std::sqrt(static_cast<double>(features()));
    return all;
  }

  void check_cache(const char* function, Index cache_heads, Index cache_features, Index value_features) const {
    const Extents<3> found(cache_heads, cache_features, value_features);
    if (const Extents<3> own(1, key_width(), 0); found != own) {
      fail(function, {"the cache has [heads, features, value features] = ", found, ", but the layer makes ", own,
                      ", since a latent serves as both key and value"});
    }
  }
};

}  // namespace detail
}  // namespace heed
