// Shapes to check or time.
#pragma once

#include <string>
#include <vector>

#include "heed/bench/call.hpp"

namespace heed::detail::bench {

struct Workload {
  std::string name{};
  Index batch = 1;
  Index heads = 1;
  Index kv_heads = 1;
  Index queries = 1;
  Index keys = 1;
  Index features = 64;
  bool causal = false;
  Index window = 0;
  bool half = false;     // K and V
  float query_gain = 1;  // Q's deviation, and so that of the scores
  std::vector<Index> key_lengths{};
  float score_offset = 0;   // added to every score, by way of feature 0
  float score_rise = 0;     // The same, but it grows from 0 at the first key.
  bool heavy_ends = false;  // The first and the last key each weigh about as much as all the others.
  bool hidden_nan = false;
  bool called_before = false;  // The kernel has just run on other values in the same arrays.
  bool from_file = false;
  heed::bench::Type type{};
  bool backward = false;
  Precision precision{};

  Index length(Index b) const { return key_lengths.empty() ? keys : key_lengths[to_size(b)]; }

  AttentionOptions options() const {
    AttentionOptions options{.causal = causal, .precision = precision};
    if (causal || window > 0) options.align = Align::bottom_right();
    if (window > 0) options.window = Window::last(window);
    if (!key_lengths.empty()) options.key_lengths = std::vector(key_lengths);
    return options;
  }

  double scores() const { return static_cast<double>(batch * heads * queries) * static_cast<double>(keys); }

  const char* result_name(std::size_t n) const {
    return backward ? std::array{"grad_q", "grad_k", "grad_v"}[n] : "out";
  }

  /// 4 x features for each visible pair of a query and a key, which is two products. The backward pass has five.
  double operations() const {
    double pairs = 0;
    for (Index b = 0; b < batch; ++b) {
      for (Index i = 0; i < queries; ++i) {
        const Index seen = causal || window > 0 ? max(length(b) - i, 0) : length(b);
        pairs += static_cast<double>(window > 0 ? min(seen, window) : seen);
      }
    }
    return (backward ? 10 : 4) * pairs * static_cast<double>(heads * features);
  }

  /// The least traffic: Q and the output once, and once each key and value that some query sees. The
  /// backward pass also has the gradient of each.
  Index bytes() const {
    Index seen = 0;
    for (Index b = 0; b < batch; ++b) seen += window > 0 ? min(length(b), window + queries - 1) : length(b);
    const Index size = type == heed::bench::Type::float32 ? 4 : 2;
    return (backward ? 4 : 2) * features * (size * batch * heads * queries + (half ? 2 : size) * kv_heads * seen);
  }

  std::string description() const {
    std::string text =
        join({"q ", Extents<4>(batch, heads, queries, features), ", k and v ",
              Extents<4>(batch, kv_heads, keys, features), half ? " in half" : "", causal ? ", causal" : ""});
    if (window > 0) text += join({", a window of ", window});
    if (!key_lengths.empty()) text += join({", key lengths ", key_lengths});
    if (query_gain != 1) text += join({", scores with a deviation of ", query_gain});
    if (score_offset != 0) text += join({", scores near ", score_offset});
    if (score_rise != 0) text += join({", scores that rise to ", score_rise});
    if (heavy_ends) text += ", most weight on the first and last keys";
    if (called_before) text += ", after a call on other values in the same arrays";
    if (from_file) text += ", from the file";
    return hidden_nan ? text + ", NaN in hidden keys and values" : text;
  }
};

/// Attention as well-known models call it.
inline const std::vector<Workload>& suite() {
  static const std::vector<Workload> rows{
      {"tiny", 1, 4, 4, 16, 16, 16},
      {"minilm", 32, 12, 12, 48, 48, 32},
      {"bert", 8, 12, 12, 128, 128, 64},
      {"bert-padded", 8, 12, 12, 256, 256, 64, false, 0, false, 1, {256, 31, 90, 140, 64, 200, 17, 111}},
      {"vit", 4, 12, 12, 197, 197, 64},
      {"whisper", 1, 6, 6, 1500, 1500, 64},
      {"gpt2", 1, 12, 12, 1024, 1024, 64, true},
      {"gpt2-peaked", 1, 12, 12, 1024, 1024, 64, true, 0, false, 30},
      {"llama", 1, 16, 4, 2048, 2048, 128, true},
      {"window", 1, 4, 4, 4096, 4096, 64, false, 256},
      {"decode-gpt2", 1, 12, 12, 1, 1024, 64},
      {"decode-llama", 1, 32, 8, 1, 8192, 128},
      {"decode-llama-f16", 1, 32, 8, 1, 8192, 128, false, 0, true},
  };
  return rows;
}

}  // namespace heed::detail::bench
