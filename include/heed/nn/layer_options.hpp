// What belongs to a model and not to a call, and so is given once, when its layer is built.
#pragma once

#include <cstdint>
#include <optional>

#include "heed/attention/rope.hpp"
#include "heed/autograd/attention.hpp"
#include "heed/autograd/members.hpp"

namespace heed {

/// A kind of published model. <heed/io.hpp> lists them.
enum class Family : std::uint8_t;

/// An RMS norm on each head of Q and of K, before the rotation.
struct QkNorm {
  /// Multiplies by the stored weight, as Qwen3 does.
  static QkNorm rms(double epsilon) { return {epsilon, 0}; }

  /// Multiplies by 1 + the stored weight, as Gemma 3 does.
  static QkNorm rms_one_plus(double epsilon) { return {epsilon, 1}; }

  double epsilon;        // added to the mean square
  double weight_offset;  // added to the stored weight
};

/// The settings of an attention layer, which hold in every call. A call's AttentionOptions add to them, and may not
/// contradict them.
struct LayerOptions {
  Index heads = 0;                        // query heads
  std::optional<Index> kv_heads{};        // follows from the projections; if given, it is checked against them
  std::optional<double> scale{};          // by default 1 / sqrt(features)
  std::optional<Rope> rope{};             // rotates the queries and the keys
  std::optional<QkNorm> qk_norm{};        // comes before the rope
  Window window{};                        // as in AttentionOptions
  std::optional<double> softcap{};        // as in AttentionOptions
  std::optional<T5Buckets> t5_buckets{};  // gives the layer a learned relative bias
  std::optional<bool> causal{};           // If true, every call is causal. If false, none may be.
  std::optional<Family> family{};         // for a loader: the model's family, if the file does not give it
};

namespace detail {

/// Which tokens a call attends over: its queries' own, those of another input, or those of a cache.
enum class KeySource : std::uint8_t { queries, memory, cache };

inline void check_heads(const char* function, Index heads) {
  if (heads < 1)
    fail(function, {"heads must be at least 1, but is ", heads, "; shapes cannot tell it, so give {.heads = n}"});
}

void add_rope_settings(const RopeParts& rope, std::same_as<SettingMap> auto& all) {
  all["rope.features"] = rope.features;
  all["rope.frequencies"] = rope.frequencies.values;
  if (rope.frequencies.values.empty()) return;
  all["rope.pairing"] = std::string(rope.pairing == Pairing::interleaved ? "interleaved" : "half_split");
  all["rope.gain"] = rope.frequencies.gain;
  if (rope.frequencies.context) all["rope.context"] = *rope.frequencies.context;
  if (!rope.by_axis.empty()) all["rope.frequencies_by_axis"] = rope.by_axis;
}

template <class Map = SettingMap>
Map settings_of(const LayerOptions& options) {
  Map all{{"heads", options.heads}};
  if (options.scale) all["scale"] = *options.scale;
  if (options.rope) add_rope_settings(PrivateAccess::of(*options.rope), all);
  if (const auto& norm = options.qk_norm)
    all.insert({{"qk_norm.epsilon", norm->epsilon}, {"qk_norm.weight_offset", norm->weight_offset}});
  if (const Band& band = PrivateAccess::of(options.window); band.given)
    all.insert({{"window.before", band.before}, {"window.after", band.after}, {"window.first", band.prefix}});
  if (options.softcap) all["softcap"] = *options.softcap;
  if (const auto& t5 = options.t5_buckets)
    all.insert({{"t5_buckets.bidirectional", t5->bidirectional}, {"t5_buckets.max_distance", t5->max_distance}});
  if (options.causal) all["causal"] = *options.causal;
  return all;
}

/// Every name that `settings_of` can give, with the value that leaving it out stands for.
template <class Map = SettingMap>
Map unset_attention_settings(Index features, Index rotary_features) {
  Map all{{"scale", 1 / std::sqrt(static_cast<double>(features))},
          {"causal", false},
          {"rope.features", rotary_features},
          {"rope.frequencies", std::vector<double>()}};
  for (const char* name : {"heads", "rope.pairing", "rope.gain", "rope.context", "rope.frequencies_by_axis",
                           "qk_norm.epsilon", "qk_norm.weight_offset", "window.before", "window.after", "window.first",
                           "softcap", "t5_buckets.bidirectional", "t5_buckets.max_distance"})
    all.try_emplace(name);
  return all;
}

/// 0 if nothing rotates.
inline Index rotary_axes(const LayerOptions& options) {
  return options.rope && !options.rope->frequencies().empty() ? PrivateAccess::of(*options.rope).axes : 0;
}

/// Adds a layer's options to a call's. In self-attention, a query that is padding is no key either.
inline void add_layer_options(const char* function, const LayerOptions& options, AttentionOptions& call,
                              KeySource source) {
  const bool self_attention = source == KeySource::queries;
  if (call.positions && source == KeySource::memory)
    fail(function, {"positions are for self-attention; in cross-attention, align places the queries"});
  if (options.rope && options.rope->frequencies().empty()) call.positions.reset();  // Rope::none rotates by none.
  const auto add = [&](const char* name, std::optional<double>& given, const std::optional<double>& own) {
    if (given && own && *given != *own)
      fail(function, {"the call gives ", name, " as ", *given, ", but the layer was built with ", *own});
    if (own) given = own;
  };
  if (call.causal && options.causal == false) fail(function, {"the call is causal, but the layer's model is not"});
  call.causal = options.causal.value_or(call.causal);
  add("scale", call.scale, options.scale);
  add("softcap", call.softcap, options.softcap);
  if (const Band& own = PrivateAccess::of(options.window); own.given) {
    if (PrivateAccess::of(call.window).given && PrivateAccess::of(call.window) != own)
      fail(function, {"the call gives a window, but the layer was built with another"});
    call.window = options.window;
  }
  if (self_attention && !call.key_lengths.given()) call.key_lengths = call.query_lengths;
  if (self_attention && PrivateAccess::of(call.key_lengths).packed && !call.query_lengths.given())
    call.query_lengths = call.key_lengths;
}

template <class Source>
inline constexpr bool is_kv_cache = false;
template <class Storage>
inline constexpr bool is_kv_cache<KvCache<Storage>> = true;

/// Refuses stored keys and values unless their [heads, features, value features] are a layer's `own`.
inline void check_kv_shape(const char* function, const char* source, const Extents<3>& found, const Extents<3>& own) {
  if (found == own) return;
  fail(function, {source, " has [heads, features, value features] = ", found, ", but the layer makes ", own,
                  own[2] == 0 ? ", since a latent serves as both key and value" : ""});
}

/// A cache for a layer whose keys and values have this shape, which the options need not repeat.
template <class Storage>
KvCache<Storage> cache_for(const char* function, CacheOptions options, const Extents<3>& own) {
  if (options.heads == 0) options.heads = own[0];
  if (options.features == 0) options.features = own[1];
  if (!options.value_features) options.value_features = own[2];
  check_kv_shape(function, "the cache", {options.heads, options.features, *options.value_features}, own);
  return KvCache<Storage>(options);
}

/// Puts a cache into a plan. A rolling cache adds its sink tokens to the layer's window. A const one is only read.
template <class S, class Cache>
const Paging& add_cache(const char* function, AttentionPlan& plan, Cache& cache, const Extents<3>& shape,
                        const AttentionOptions& call) {
  static_assert(!std::is_same_v<const Cache, const KvCache<double>> || std::is_same_v<S, double>,
                "heed: a cache of double needs a layer of double");
  check_kv_shape(function, "the cache", {cache.heads(), cache.features(), cache.value_features()}, shape);
  plan.paging = PrivateAccess::of(cache).paging(!std::is_const_v<Cache>);
  Window& window = plan.options.window;
  if (!PrivateAccess::of(call.window).given && plan.paging.window.prefix > PrivateAccess::of(window).prefix)
    window = window.and_first(plan.paging.window.prefix);
  return plan.paging;
}

}  // namespace detail
}  // namespace heed
