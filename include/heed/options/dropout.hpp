#pragma once

#include <cmath>
#include <cstdint>
#include <optional>

#include "heed/core/error.hpp"
#include "heed/options/tile.hpp"

namespace heed {

/// Zeroes each weight with probability `rate` and scales the rest by 1 / (1 - rate). Which are zeroed is a function of
/// (seed, batch, head, query, key), so give each training step and each layer its own seed.
struct Dropout {
  double rate = 0;                      // from 0 to 1
  std::optional<std::uint64_t> seed{};  // Any rate above 0 needs one, since a default would repeat its mask.
};

}  // namespace heed

namespace heed::detail {

/// Output number `counter` of the SplitMix64 generator (Steele, Lea and Flood, 2014) that starts at `seed`.
constexpr std::uint64_t split_mix(std::uint64_t seed, Index counter) {
  std::uint64_t x = seed + 0x9E3779B97F4A7C15 * (static_cast<std::uint64_t>(counter) + 1);
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

/// Dropout's generator has no state, so any kernel can ask about any site in any order, and again going backward.
/// Each query gets a 64-bit stream, and each key is then a 32-bit hash, which vectorises.
struct DropoutRule {
  std::uint64_t seed = 0;
  std::uint32_t threshold = 0;  // rate x 2^32
  double gain = 1;              // 1 / (1 - rate), or 0 if the rate is 1

  static DropoutRule checked(const char* function, const Dropout& options) {
    const double rate = options.rate;
    if (!(rate >= 0 && rate <= 1)) fail(function, {"dropout.rate must be from 0 to 1, but is ", rate});
    if (rate > 0 && !options.seed)
      fail(function, {"dropout needs a seed, as in {.rate = ", rate, ", .seed = step}; give each call another"});
    const auto threshold = static_cast<std::uint32_t>(std::fmin(rate * 0x1p32, 0x1p32 - 1));
    return {options.seed.value_or(0), threshold, rate == 1 ? 0 : 1 / (1 - rate)};
  }

  bool active() const { return threshold > 0; }

  std::uint64_t stream(const Site& site) const {
    return split_mix(split_mix(split_mix(seed, site.batch), site.head), site.query);
  }

  static constexpr std::uint32_t draw(std::uint32_t stream_low, std::uint32_t stream_high, std::uint32_t key) {
    std::uint32_t x = key * 0x9E3779B9 + stream_low;
    x = (x ^ x >> 16) * 0x85EBCA6B ^ stream_high;  // The multipliers are MurmurHash3's.
    x = (x ^ x >> 13) * 0xC2B2AE35;
    return x ^ x >> 16;
  }

  bool keeps(const Site& site) const {
    const std::uint64_t bits = stream(site);
    return draw(static_cast<std::uint32_t>(bits), static_cast<std::uint32_t>(bits >> 32),
                static_cast<std::uint32_t>(site.key)) >= threshold;
  }
};

}  // namespace heed::detail
