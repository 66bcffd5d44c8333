// A layer's Rope, from config.json or from what heed saved.
#pragma once

#include <cmath>
#include <string>

#include "heed/models/model_reader.hpp"

namespace heed::detail {

/// How much YaRN lengthens a vector.
inline double yarn_gain(double factor, double weight) { return 1 + 0.1 * weight * std::log(std::fmax(factor, 1)); }

/// transformers 4 writes rope_theta and rope_scaling, and 5 rope_parameters, which a rope_scaling overrules unless it
/// is empty. Gemma 3 has parameters for each kind of layer, and its rope_scaling is for those that do not slide.
class RopeSettings {
 public:
  RopeSettings(const ModelReader& model, bool slides) : model_(model), rope_(model.setting("rope_parameters")) {
    const bool by_kind = model.reads("rope_local_base_freq");
    base_ = model.setting(by_kind && slides ? "rope_local_base_freq" : "rope_theta").number(10000);
    if (by_kind) rope_ = rope_[slides ? "sliding_attention" : "full_attention"];
    if (by_kind) base_ = rope_["rope_theta"].number(base_);
    if (model.reads("rope_theta") && !model.config()["rope_scaling"].empty() && !(by_kind && slides))
      rope_ = model.config()["rope_scaling"];
    rope_.forbid("full_attention sliding_attention");
    const Settings type = rope_[rope_["rope_type"].given() ? "rope_type" : "type"];
    type.expect({"default", "mrope", "linear", "llama3", "yarn", "longrope", "su"});
    type_ = type.string("default");
    if (type_ == "yarn" || type_ == "su")
      type_ = model.setting("yarn_means").string(type_ == "su" ? "longrope" : "yarn");
    longest_ = model.setting("max_tokens").whole(0);
    original_ = model.setting("original_max_position_embeddings")
                    .whole(rope_["original_max_position_embeddings"].whole(longest_));
    if (type_ != "default") model.config()["original_max_position_embeddings"].expect_value(original_);
  }

  /// `context` is the longest sequence that it is to serve, or 0.
  Rope rope(Index features, Index context) const {
    const bool interleaved =
        model_.setting("rope_interleave").flag(model_.setting("pairing").string() == "interleaved");
    const Rope rope(features, interleaved ? Pairing::interleaved : Pairing::half_split,
                    {rope_["rope_theta"].number(base_), width(features), scaling(context)});
    if (model_.checkpoint().contains("rope_freqs.weight")) return with_gguf_divisors(rope);
    if (!model_.reads("mrope_section")) return rope;
    const auto pairs =
        (rope_["mrope_section"].given() ? rope_["mrope_section"] : model_.setting("mrope_section")).numbers();
    // Text needs no axes, so sections that do not fit stop only a call that gives positions on several.
    if (std::accumulate(pairs.begin(), pairs.end(), 0.0) != static_cast<double>(rope.frequencies().size())) return rope;
    return rope.multi_axis(pairs,
                           model_.setting("axes_in_turn").flag(false) ? AxisOrder::in_turn : AxisOrder::sections);
  }

  /// The most tokens that the model is meant for. A scaling may allow more than max_position_embeddings says.
  Index max_tokens(Index context) const {
    if (type_ == "longrope") return context > original_ ? longest_ : min(longest_, original_);
    if (type_ != "linear" && type_ != "yarn") return longest_;
    return max(longest_, static_cast<Index>(std::fmin(std::fmax(factor() * original_, 0), 0x1p24)));
  }

  /// What DeepSeek multiplies its scale by.
  double latent_gain() const {
    return type_ == "default" ? 1 : std::pow(yarn_gain(factor(), rope_["mscale_all_dim"].number(0)), 2);
  }

 private:
  double factor() const { return rope_["factor"].number(static_cast<double>(longest_) / original_); }

  Index width(Index features) const {
    if (model_.reads("rotary_dim")) return model_.setting("rotary_dim").whole();
    const Settings own = rope_["partial_rotary_factor"];
    if (!model_.reads("partial_rotary_factor")) {
      own.expect_value(1), model_.config()["partial_rotary_factor"].expect_value(1);
      return features;
    }
    const Settings share = own.given() ? own : model_.setting("partial_rotary_factor");
    if (!(share.number() >= 0 && share.number() <= 1)) share.refuse("must be from 0 to 1");
    return static_cast<Index>(static_cast<double>(features) * share.number() + 1e-9);
  }

  RopeScaling scaling(Index context) const {
    const auto gain =
        rope_["attention_factor"].given() ? std::optional(rope_["attention_factor"].number()) : std::nullopt;
    if (type_ == "linear") return LinearScaling{rope_["factor"].number()};
    if (type_ == "llama3")
      return Llama3Scaling{rope_["factor"].number(), original_, rope_["low_freq_factor"].number(),
                           rope_["high_freq_factor"].number()};
    if (type_ == "longrope") {
      return LongRopeScaling{
          factor(), original_, rope_["short_factor"].numbers(), rope_["long_factor"].numbers(), max(context, 1), gain};
    }
    if (type_ != "yarn") return {};
    const auto or_else = [&](const char* key, double otherwise) {  // In transformers, 0 also means the default.
      return rope_[key].number(0) != 0 ? rope_[key].number() : otherwise;
    };
    const double above = or_else("mscale", 0);
    const double below = or_else("mscale_all_dim", 0);
    const double usual =
        above != 0 && below != 0 ? yarn_gain(factor(), above) / yarn_gain(factor(), below) : yarn_gain(factor(), 1);
    return YarnScaling{factor(),
                       original_,
                       or_else("beta_fast", 32),
                       or_else("beta_slow", 1),
                       gain.value_or(usual),
                       rope_["truncate"].flag(!rope_.has("truncate"))};
  }

  /// GGUF stores Llama 3's scaling as a divisor for each frequency.
  Rope with_gguf_divisors(Rope rope) const {
    std::vector<double>& frequencies = PrivateAccess::of(rope).frequencies.values;
    const auto divisors = model_.at("").read<double, 1>("rope_freqs.weight", {std::ssize(frequencies)});
    for (Index pair = 0; pair < divisors.size(); ++pair) {
      check_positive("a divisor in 'rope_freqs.weight'", divisors(pair));
      frequencies[to_size(pair)] /= divisors(pair);
    }
    return rope;
  }

  const ModelReader& model_;
  Settings rope_;
  std::string type_;
  double base_;
  int longest_;
  int original_;
};

inline Rope saved_rope(const ModelReader& layer) {
  layer.saved("rope.pairing").expect({"interleaved", "half_split"});
  const bool interleaved = layer.saved("rope.pairing").string("") == "interleaved";
  Rope rope = Rope::with_frequencies(layer.saved("rope.features").whole(),
                                     interleaved ? Pairing::interleaved : Pairing::half_split,
                                     layer.saved("rope.frequencies").numbers());
  RopeParts& parts = PrivateAccess::of(rope);
  parts.frequencies.gain = factor_in(layer.saved("rope.gain"));
  if (layer.saved("rope.context").given()) parts.frequencies.context = layer.saved("rope.context").whole();
  parts.by_axis = layer.saved("rope.frequencies_by_axis").numbers();
  if (parts.by_axis.empty()) return rope;
  const Index pairs = std::ssize(parts.frequencies.values);
  parts.axes = std::ssize(parts.by_axis) / max(pairs, 1);
  if (parts.axes * pairs != std::ssize(parts.by_axis) || parts.axes > Rotation::max_axes)
    layer.saved("rope.frequencies_by_axis").refuse("must have a frequency for each pair on each axis");
  return rope;
}

}  // namespace heed::detail
