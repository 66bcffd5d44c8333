// An attention layer's options: what its file says, and what the caller adds.
#pragma once

#include <cmath>
#include <string>

#include "heed/models/rope_settings.hpp"

namespace heed::detail {

/// A list's entry for a layer.
inline Settings entry_for(const Settings& list, Index layer) {
  const std::vector<Settings> entries = list.items();
  if (layer >= std::ssize(entries)) list.refuse(join({"has no entry for layer ", layer}));
  return entries[to_size(layer)];
}

/// Whether a layer is the last of so many.
inline bool ends_period(const Settings& period, Index layer) {
  if (period.whole() == 0) period.refuse("must be at least 1");
  return (layer + 1) % period.whole() == 0;
}

/// SmolLM3 leaves some layers without a rotary embedding.
inline bool rotates(const ModelReader& layer) {
  if (!layer.reads("no_rope_layers")) return true;
  const Settings list = layer.setting("no_rope_layers");
  return list.given() ? entry_for(list, layer.layer()).whole() != 0
                      : !ends_period(layer.setting("no_rope_layer_interval"), layer.layer());
}

/// Which layers have the window, in a model that has one and does not list its layer_types.
inline bool usually_slides(const ModelReader& layer) {
  Index number = layer.layer();
  if (const Settings period = layer.setting("sliding_window_pattern"); period.given())
    return period.is_list() ? entry_for(period, number).whole() != 0 : !ends_period(period, number);
  if (layer.reads("max_window_layers")) return number >= layer.setting("max_window_layers").whole();
  if (layer.reads("no_rope_layers")) return !rotates(layer);
  if (!layer.reads("attention_types")) return true;
  for (const Settings& run :
       layer.setting("attention_types").items()) {  // GPT-Neo's: some kinds, and how often they repeat
    const std::vector<Settings> kinds = entry_for(run, 0).items();
    const Index count = std::ssize(kinds) * entry_for(run, 1).whole();
    if (number < count) return kinds[to_size(number) % kinds.size()].string() == "local";
    number -= count;
  }
  layer.setting("attention_types").refuse("it has too few layers");
}

/// As transformers' layer_types name it.
inline std::string kind_of_layer(const ModelReader& layer) {
  const bool has_window = layer.setting("sliding_window").given() && layer.setting("use_sliding_window").flag(true);
  const bool is_hybrid = layer.reads("full_attention_interval");
  const bool is_other = is_hybrid ? !ends_period(layer.setting("full_attention_interval"), layer.layer())
                                  : has_window && usually_slides(layer);
  const std::string other = is_hybrid ? "linear_attention" : has_window ? "sliding_attention" : "full_attention";
  std::string usual = is_other ? other : "full_attention";
  if (!layer.config()["layer_types"].given()) return usual;
  const Settings listed = entry_for(layer.config()["layer_types"], layer.layer());
  layer.reads("layer_types") && other != "full_attention" ? listed.expect({"full_attention", other})
                                                          : listed.expect({usual});
  return listed.string();
}

inline bool is_cross_attention(const ModelReader& layer) {
  return layer.is_under("encoder_attn") || layer.is_under("EncDecAttention") || layer.is_under("crossattention");
}

/// In transformers, is_causal can turn off a decoder's mask, and there null counts as false.
inline std::optional<bool> causality(const ModelReader& layer, bool slides) {
  const bool usual = layer.setting("causal").flag(false);
  const Settings stated = layer.config()["is_causal"];
  if (!layer.config().has("is_causal") || stated.flag(false) == usual)
    return usual ? std::optional(true) : std::nullopt;
  if (!usual || slides || layer.setting("model").string("") != "decoder")
    stated.refuse("this layer cannot follow that");
  return false;
}

inline std::optional<double> scale_of(const ModelReader& layer, Index features) {
  const double usual = 1 / std::sqrt(static_cast<double>(features));
  if (layer.reads("scale")) return layer.setting("scale").number();
  if (layer.reads("query_pre_attn_scalar")) return 1 / std::sqrt(layer.setting("query_pre_attn_scalar").number());
  double scale = layer.setting("scale_attn_weights").flag(true) ? usual : 1;
  if (layer.setting("scale_attn_by_inverse_layer_idx").flag(false)) scale /= static_cast<double>(layer.layer() + 1);
  if (layer.has_part("latent")) scale *= RopeSettings(layer, false).latent_gain();
  return scale == usual ? std::nullopt : std::optional(scale);
}

/// What a layer's shapes say, and how long a sequence it is to serve, if that is known.
struct HeadSizes {
  Index features;
  Index rotary_features;
  Index context;
};

/// A family's options for this layer. What only a config.json could tell must be among those `given`.
inline LayerOptions family_options(const ModelReader& layer, const LayerOptions& given, const HeadSizes& sizes) {
  LayerOptions found{.scale = scale_of(layer, sizes.features)};
  if (layer.reads("scale") || layer.reads("query_pre_attn_scalar")) layer.need(given.scale.has_value(), "scale");
  if (is_cross_attention(layer)) return found;
  const bool slides = kind_of_layer(layer) == "sliding_attention";
  if (slides) found.window = Window::last(layer.setting("sliding_window").whole());
  if (slides) layer.need(PrivateAccess::of(given.window).given, "window");
  found.causal = causality(layer, slides);
  if (layer.setting("softcap").given()) found.softcap = layer.setting("softcap").number();
  if (layer.setting("qk_norm").given())
    found.qk_norm = {layer.setting("epsilon").number(), layer.setting("weight_offset").number(0)};
  if (layer.reads("relative_attention_max_distance")) {
    layer.need(given.t5_buckets.has_value(), "t5_buckets");
    found.t5_buckets = {!found.causal, layer.setting("relative_attention_max_distance").whole()};
  }
  if (layer.reads("rope_theta") || layer.reads("rotary_dim")) layer.need(given.rope.has_value(), "rope");
  const bool has_alibi = layer.setting("alibi").flag(false);
  if (has_alibi && !given.rope)
    layer.setting("alibi").refuse(
        "a layer holds no slopes; give .rope = Rope::none(features), and each call its alibi_slopes");
  if (!layer.setting("pairing").given() || (given.rope && !layer.is_known())) return found;
  // A caller chooses LongRoPE's long factors by giving a Rope that has no limit.
  const Index context =
      given.rope && !PrivateAccess::of(*given.rope).frequencies.context ? largest_position : sizes.context;
  found.rope = has_alibi || !rotates(layer) ? Rope::none(sizes.rotary_features)
                                            : RopeSettings(layer, slides).rope(sizes.rotary_features, context);
  return found;
}

inline LayerOptions saved_options(const ModelReader& layer) {
  const auto has = [&](const char* key) { return layer.saved(key).given(); };
  const auto number = [&](const char* key) { return layer.saved(key).number(); };
  const auto count = [&](const char* key) {
    return static_cast<Index>(std::clamp<double>(number(key), -1, static_cast<double>(Band::unbounded)));
  };
  LayerOptions found;
  if (has("scale")) found.scale = number("scale");
  if (has("rope.features")) found.rope = saved_rope(layer);
  if (has("qk_norm.epsilon")) found.qk_norm = {number("qk_norm.epsilon"), number("qk_norm.weight_offset")};
  if (has("window.before"))
    found.window = Window::around(count("window.before"), count("window.after")).and_first(count("window.first"));
  if (has("softcap")) found.softcap = number("softcap");
  if (has("t5_buckets.max_distance"))
    found.t5_buckets = {layer.saved("t5_buckets.bidirectional").flag(), count("t5_buckets.max_distance")};
  if (has("causal")) found.causal = layer.saved("causal").flag();
  return found;
}

inline Index settled_heads(const ModelReader& layer, const LayerOptions& given) {
  const bool is_stated = layer.binds("heads") || !layer.is_bare();
  const Index heads = layer.settle<Index>("heads", given.heads != 0 ? std::optional(given.heads) : std::nullopt,
                                          is_stated ? layer.setting("heads").whole() : 0);
  check_heads(layer.function(), heads);
  return heads;
}

inline LayerOptions settled_options(const ModelReader& layer, const LayerOptions& given, const HeadSizes& sizes) {
  LayerOptions found = layer.is_own() ? saved_options(layer) : family_options(layer, given, sizes);
  found.heads = settled_heads(layer, given);
  found.kv_heads = given.kv_heads;  // The layer checks these against its shapes.
  if (layer.binds("heads")) {
    SettingMap stored = settings_of(found);
    stored.merge(unset_attention_settings(sizes.features, sizes.rotary_features));
    for (const auto& [key, value] : settings_of(given)) {
      if (key != "heads") layer.check_agreement(key, to_json(value), to_json(stored.at(key)));
    }
  }
  const auto overrule = [&](auto field) {
    if (given.*field) found.*field = given.*field;
  };
  overrule(&LayerOptions::scale), overrule(&LayerOptions::rope), overrule(&LayerOptions::qk_norm);
  overrule(&LayerOptions::softcap), overrule(&LayerOptions::t5_buckets), overrule(&LayerOptions::causal);
  if (PrivateAccess::of(given.window).given) found.window = given.window;
  return found;
}

}  // namespace heed::detail
