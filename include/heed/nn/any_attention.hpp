#pragma once

#include <utility>
#include <variant>

#include "heed/nn/gated_delta_net.hpp"
#include "heed/nn/latent_attention.hpp"
#include "heed/nn/multi_head_attention.hpp"

namespace heed {

/// The cache of an AnyAttention, whose kind follows that of the layer.
template <class Storage, class Compute = ComputeType<Storage>>
using AnyCache = std::variant<KvCache<Storage>, DeltaNetCache<Compute>>;

namespace detail {

/// It has the members that a TransformerLayer uses of each attention layer's parts, and passes them on.
template <class T>
struct AnyAttentionParts {
  std::variant<MultiHeadAttention<T>, LatentAttention<T>, GatedDeltaNet<T>> layer;

  template <AnyVar X>
  Plan plan(const char* function, const X& x, auto& cache, const AttentionOptions& call) const {
    return visit<Plan, X>(cache, [&](const auto& parts, auto& own) { return parts.plan(function, x, own, call); });
  }

  template <AnyVar X>
  Projection<T, X> attend(const X& x, const Plan& plan, auto& cache) const {
    return visit<Projection<T, X>, X>(cache, [&](const auto& parts, auto& own) { return parts.attend(x, plan, own); });
  }

  /// Calls `use(parts, cache)` for the layer that is held. What would not compile for one kind is an error here.
  template <class Result, class X, class Cache, class Use>
  Result visit(Cache& cache, const Use& use) const {
    if constexpr (requires { cache.valueless_by_exception(); }) {
      return std::visit([&](auto& own) { return visit<Result, X>(own, use); }, cache);
    } else {
      return std::visit(
          [&]<class Held>(const Held& held) -> Result {
            const auto& parts = PrivateAccess::of(held);
            if constexpr (records<X> && std::is_same_v<Held, GatedDeltaNet<T>>) {
              fail("GatedDeltaNet", {"it has no derivative, so it cannot be recorded"});
            } else if constexpr (std::is_const_v<Cache> ||
                                 std::remove_cvref_t<decltype(parts)>::template takes<Cache>) {
              return use(parts, cache);
            } else {
              fail("AnyAttention", {"the cache is of another kind than this layer's; use its make_cache"});
            }
          },
          layer);
    }
  }
};

}  // namespace detail

/// One of the three attention layers, chosen at run time, so that the layers of a hybrid model have one type:
/// `TransformerLayer<T, AnyAttention<T>>`.
///
/// Errors: a cache of another kind than the layer's; recording a GatedDeltaNet.
///
/// Use: const heed::AnyAttention<float> any(layer);
template <class T>
class AnyAttention {
 public:
  /// The type of the sums: float, or double for a layer of double.
  using Compute = ComputeType<T>;

  /// Holds a MultiHeadAttention, a LatentAttention or a GatedDeltaNet.
  template <class Held>
  AnyAttention(Held layer) requires std::is_constructible_v<decltype(detail::AnyAttentionParts<T>::layer), Held>
      : private_{std::move(layer)} {}

  /// The std::variant that holds the layer.
  auto& layer() { return private_.layer; }
  const auto& layer() const { return private_.layer; }

  /// Each head's attention weights. Only a MultiHeadAttention gives them.
  [[nodiscard]] Tensor<Compute, 4> weights(const Dense auto& x, const AttentionOptions& options = {},
                                           const Selection& selection = {}, const OptionalContext& context = {}) const {
    const auto* held = std::get_if<MultiHeadAttention<T>>(&layer());
    if (held == nullptr)
      detail::fail("AnyAttention", {"a latent or a recurrent layer has no attention weights to give"});
    return held->weights(x, options, selection, context);
  }

  /// A cache of the kind that the layer takes. That of a GatedDeltaNet has a fixed size, and needs only the batch.
  template <class Storage = Compute>
  [[nodiscard]] AnyCache<Storage, Compute> make_cache(const CacheOptions& options) const {
    if (const auto* held = std::get_if<GatedDeltaNet<T>>(&layer())) return held->make_cache(options.batch);
    if (const auto* held = std::get_if<MultiHeadAttention<T>>(&layer()))
      return held->template make_cache<Storage>(options);
    if constexpr (std::is_same_v<Storage, std::int8_t>) {
      detail::fail("LatentAttention",
                   {"a latent is both key and value, which int8 stores differently; use Eigen::half"});
    } else {
      return std::get<LatentAttention<T>>(layer()).template make_cache<Storage>(options);
    }
  }

  /// Visits the parameters of the layer that it holds. See Module.
  static void members(auto& self, auto&& visit) { visit("", self.layer()); }

 private:
  friend detail::PrivateAccess;
  detail::AnyAttentionParts<T> private_;
};

namespace detail {

/// The widths of an attention layer's input and of its result.
template <class Attention>
Extents<2> widths_of(const Attention& attention) {
  if constexpr (requires { attention.layer(); }) {
    return std::visit([](const auto& held) { return widths_of(held); }, attention.layer());
  } else {
    return {PrivateAccess::of(attention).inputs(), PrivateAccess::of(attention).output.outputs()};
  }
}

template <class Cache>
inline constexpr bool is_layer_cache = is_kv_cache<Cache>;
template <class S>
inline constexpr bool is_layer_cache<DeltaNetCache<S>> = true;
template <class Storage, class S>
inline constexpr bool is_layer_cache<AnyCache<Storage, S>> = true;

template <class Cache>
Index batch_of(const Cache& cache) {
  if constexpr (is_kv_cache<Cache>) {
    return cache.batch();
  } else if constexpr (requires { cache.state; }) {
    return cache.state.extent(0);
  } else {
    return std::visit([](const auto& held) { return batch_of(held); }, cache);
  }
}

}  // namespace detail

/// What an attention layer's `make_cache` gives: a KvCache, a DeltaNetCache or an AnyCache.
template <class Cache>
concept LayerCache = detail::is_layer_cache<Cache>;

}  // namespace heed
