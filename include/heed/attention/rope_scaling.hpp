// The ways in which models stretch their rotary frequencies to reach a longer context.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>
#include <variant>
#include <vector>

#include "heed/core/error.hpp"

namespace heed {

/// Divides every frequency by `factor`.
struct LinearScaling {
  double factor = 0;  // how many times as long the context is
};

/// Llama 3.1's scaling: divides the low frequencies by `factor`, keeps the high ones, and blends between them.
struct Llama3Scaling {
  double factor = 0;                 // how many times as long the context is
  Index original_context = 0;        // transformers' original_max_position_embeddings
  double low_frequency_factor = 1;   // A pair with fewer revolutions in the original context is scaled in full.
  double high_frequency_factor = 4;  // A pair with more revolutions in the original context is not scaled.
};

/// YaRN (Peng and others, 2023): scales the low frequencies, keeps the high ones, and lengthens the rotated vector to
/// sharpen the softmax.
struct YarnScaling {
  double factor = 0;                         // how many times as long the context is
  Index original_context = 0;                // transformers' original_max_position_embeddings
  double beta_fast = 32;                     // A pair with more revolutions in the original context is not scaled.
  double beta_slow = 1;                      // A pair with fewer revolutions in the original context is scaled in full.
  std::optional<double> attention_factor{};  // by default, 1 + ln(factor) / 10
  bool truncate = true;                      // rounds the blend's ends outward to whole pairs
};

/// LongRoPE (Ding and others, 2024), as Phi-3 has it: divides each pair's frequency by a factor of its own, and
/// lengthens the vector.
struct LongRopeScaling {
  double factor = 0;                    // the model's longest context over the original one
  Index original_context = 0;           // transformers' original_max_position_embeddings
  std::vector<double> short_factors{};  // one for each pair
  std::vector<double> long_factors{};   // one for each pair

  /// The longest sequence that the Rope will serve. If it exceeds the original context, every token gets the long
  /// factors, since keys that were rotated with the short ones could not be reused. Otherwise every token gets the
  /// short factors, and a position past the original context is an error.
  Index context = 0;
  std::optional<double> attention_factor{};  // by default, sqrt(1 + ln(factor) / ln(original_context))
};

/// One of the scalings above, or none.
using RopeScaling = std::variant<std::monostate, LinearScaling, Llama3Scaling, YarnScaling, LongRopeScaling>;

namespace detail {

inline void check_order(const char* lower_name, double lower, const char* upper_name, double upper) {
  if (!(lower <= upper && std::isfinite(upper - lower)))
    fail("Rope",
         {lower_name, " must be at most ", upper_name, ", and both finite, but they are ", lower, " and ", upper});
}

inline void check_positive(const char* name, double value) {
  if (!(value > 0 && std::isfinite(value))) fail("Rope", {name, " must be positive and finite, but is ", value});
}

/// Radians per position for each pair, and what the rotated features are multiplied by.
struct Frequencies {
  std::vector<double> values;
  double gain = 1;
  std::optional<Index> context{};  // if they are right only for sequences of up to so many tokens

  Frequencies() = default;

  Frequencies(Index width, double base, const RopeScaling& scaling) {
    check_positive("the base", base);
    for (Index i = 0; i < width; i += 2)
      values.push_back(std::pow(base, -static_cast<double>(i) / static_cast<double>(width)));
    if (const auto* linear = std::get_if<LinearScaling>(&scaling)) {
      slow_down(linear->factor, [](double, double) { return 1.0; });
    } else if (const auto* llama = std::get_if<Llama3Scaling>(&scaling)) {
      apply(*llama);
    } else if (const auto* yarn = std::get_if<YarnScaling>(&scaling)) {
      apply(*yarn, base);
    } else if (const auto* by_pair = std::get_if<LongRopeScaling>(&scaling)) {
      apply(*by_pair);
    }
  }

 private:
  /// Moves each frequency `share(pair, frequency)` of the way to itself divided by `factor`.
  template <class Share>
  void slow_down(double factor, const Share& share) {
    check_positive("the scaling's factor", factor);
    for (std::size_t pair = 0; pair < values.size(); ++pair) {
      const double part = std::clamp(share(static_cast<double>(pair), values[pair]), 0.0, 1.0);
      values[pair] *= 1 - part + part / factor;
    }
  }

  void apply(const Llama3Scaling& s) {
    const auto original = static_cast<double>(s.original_context);
    check_positive("original_context", original);
    check_order("low_frequency_factor", s.low_frequency_factor, "high_frequency_factor", s.high_frequency_factor);
    slow_down(s.factor, [&](double /*pair*/, double frequency) {
      const double turns = original * frequency / (2 * std::numbers::pi);
      if (turns >= s.high_frequency_factor) return 0.0;  // With equal factors the blend is a step.
      return (s.high_frequency_factor - turns) / (s.high_frequency_factor - s.low_frequency_factor);
    });
  }

  void apply(const LongRopeScaling& s) {
    const auto original = static_cast<double>(s.original_context);
    check_positive("the scaling's factor", s.factor);
    if (original < 2) fail("Rope", {"original_context must be at least 2, but is ", s.original_context});
    check_positive("context, the longest sequence that it will serve,", static_cast<double>(s.context));
    const bool is_long = s.context > s.original_context;
    if (!is_long) context = s.original_context;
    const std::vector<double>& factors = is_long ? s.long_factors : s.short_factors;
    if (factors.size() != values.size())
      fail("Rope", {is_long ? "long" : "short", "_factors has ", std::ssize(factors), " entries, but there are ",
                    std::ssize(values), " pairs"});
    for (std::size_t pair = 0; pair < values.size(); ++pair) {
      check_positive("each pair's factor", factors[pair]);
      values[pair] /= factors[pair];
    }
    gain = s.attention_factor.value_or(std::sqrt(1 + std::log(std::fmax(s.factor, 1)) / std::log(original)));
    check_positive("attention_factor", gain);
  }

  void apply(const YarnScaling& s, double base) {
    const auto original = static_cast<double>(s.original_context);
    check_positive("original_context", original);
    check_positive("beta_slow", s.beta_slow);
    check_order("beta_slow", s.beta_slow, "beta_fast", s.beta_fast);
    check_positive("the base's logarithm", std::log(base));
    const auto pairs = static_cast<double>(values.size());
    const auto pair_that_turns = [&](double times) {
      return pairs * std::log(original / (2 * std::numbers::pi * times)) / std::log(base);
    };
    const double fast = pair_that_turns(s.beta_fast);
    const double slow = pair_that_turns(s.beta_slow);
    const double low = std::fmax(s.truncate ? std::floor(fast) : fast, 0);
    const double high = std::fmin(s.truncate ? std::ceil(slow) : slow, 2 * pairs - 1);
    slow_down(s.factor,
              [&](double pair, double /*frequency*/) { return (pair - low) / (high == low ? 1e-3 : high - low); });
    gain = s.attention_factor.value_or(1 + std::log(std::fmax(s.factor, 1)) / 10);
    check_positive("attention_factor", gain);
  }
};

}  // namespace detail
}  // namespace heed
