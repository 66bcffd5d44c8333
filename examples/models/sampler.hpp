#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <heed/heed.hpp>
#include <limits>
#include <numeric>
#include <random>
#include <set>
#include <span>
#include <stdexcept>
#include <vector>

namespace models {

/// Makes each token that has been seen less likely, by a factor on its logit (Keskar and others, 2019).
inline void penalise_repeats(std::span<float> logits, const std::set<int>& seen, double penalty) {
  for (const int id : seen) {
    if (id >= std::ssize(logits)) continue;
    float& logit = logits[static_cast<std::size_t>(id)];
    logit = logit < 0 ? logit * static_cast<float>(penalty) : logit / static_cast<float>(penalty);
  }
}

/// Makes it impossible to draw these tokens.
inline void suppress(std::span<float> logits, const std::set<int>& ids) {
  for (const int id : ids) {
    if (id < std::ssize(logits)) logits[static_cast<std::size_t>(id)] = std::numeric_limits<float>::lowest();
  }
}

/// Picks the next token. Temperature 0 takes the likeliest; `top_p` draws only from the fewest that reach that share.
class Sampler {
 public:
  Sampler(double temperature, double top_p, std::uint64_t seed)
      : temperature_(temperature), top_p_(top_p), engine_(seed) {}

  int operator()(std::span<const float> logits) {
    const auto all = heed::view(logits);
    if (logits.empty() || !std::isfinite(heed::min(all)) || !std::isfinite(heed::max(all))) {
      throw std::runtime_error("the model's logits are not finite; its weights are damaged, or need a wider --cache");
    }
    const auto best = static_cast<int>(heed::argmax(all));
    if (temperature_ == 0) return best;

    std::vector<std::pair<double, int>> choices;
    double total = 0;
    for (const float logit : logits) {
      total +=
          choices.emplace_back(std::exp((logit - all(best)) / temperature_), static_cast<int>(choices.size())).first;
    }
    if (top_p_ < 1) total = keep_likeliest(choices, top_p_ * total);
    // The standard's distributions differ between libraries, and its engines do not.
    double left = total * static_cast<double>(engine_() >> 11) * 0x1p-53;
    for (const auto& [weight, id] : choices) {
      if ((left -= weight) < 0) return id;
    }
    return best;
  }

 private:
  /// A heap, since a few tokens of many thousands usually suffice. Returns their weight.
  static double keep_likeliest(std::vector<std::pair<double, int>>& choices, double wanted) {
    std::make_heap(choices.begin(), choices.end());
    double kept = 0;
    auto end = choices.end();
    do {
      std::pop_heap(choices.begin(), end--);
      kept += end->first;
    } while (kept < wanted && end != choices.begin());
    choices.erase(choices.begin(), end);
    return kept;
  }

  double temperature_;
  double top_p_;
  std::mt19937_64 engine_;
};

}  // namespace models
