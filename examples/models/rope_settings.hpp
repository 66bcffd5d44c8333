#pragma once

#include <cmath>
#include <heed/heed.hpp>

#include "../text/settings.hpp"

namespace models {

inline heed::YarnScaling read_yarn(const text::Settings& rope, int context, int positions) {
  const auto or_else = [&](const char* key, double otherwise) {  // In transformers, 0 also means the default.
    return rope[key].number(0) != 0 ? rope[key].number() : otherwise;
  };
  heed::YarnScaling yarn{rope["factor"].number(static_cast<double>(positions) / context),
                         context,
                         or_else("beta_fast", 32),
                         or_else("beta_slow", 1),
                         {},
                         rope["truncate"].flag(!rope.has("truncate"))};
  const auto gain = [&](double weight) { return 1 + 0.1 * weight * std::log(std::fmax(yarn.factor, 1)); };
  const double above = or_else("mscale", 0);
  const double below = or_else("mscale_all_dim", 0);
  yarn.attention_factor =
      rope["attention_factor"].number(above != 0 && below != 0 ? gain(above) / gain(below) : gain(1));
  return yarn;
}

/// The rotary embedding of a config.json. transformers 4 writes rope_theta and rope_scaling, and 5 rope_parameters,
/// which a rope_scaling overrules unless it is empty.
inline heed::Rope read_rope(const text::Settings& config, heed::Index features) {
  config.ignore("rope_parameters");
  const text::Settings rope = config[config["rope_scaling"].empty() ? "rope_parameters" : "rope_scaling"];
  rope.ignore("type");
  const text::Settings type = rope[rope["rope_type"].given() ? "rope_type" : "type"];
  type.expect({"default", "linear", "llama3", "yarn"});
  rope.forbid("full_attention sliding_attention");
  config["original_max_position_embeddings"].expect_absent();
  config["rope_interleaved"].expect_flag(false);
  config["partial_rotary_factor"].expect_value("1");
  rope["partial_rotary_factor"].expect_value("1");
  heed::RopeOptions options{.base = rope["rope_theta"].number(config["rope_theta"].number(10000))};
  const int positions = config["max_position_embeddings"].whole(2048);
  const int context = rope["original_max_position_embeddings"].whole(positions);
  if (const std::string name = type.string("default"); name == "linear") {
    options.scaling = heed::LinearScaling{rope["factor"].number()};
  } else if (name == "llama3") {
    options.scaling = heed::Llama3Scaling{rope["factor"].number(), context, rope["low_freq_factor"].number(),
                                          rope["high_freq_factor"].number()};
  } else if (name == "yarn") {
    options.scaling = read_yarn(rope, context, positions);
  }
  rope.warn_of_unknown();
  return {features, heed::Pairing::half_split, options};
}

}  // namespace models
