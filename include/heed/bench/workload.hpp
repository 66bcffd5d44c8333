// Shapes to check or time.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "heed/problem/options.hpp"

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
  float score_offset = 0;  // added to every score, by way of feature 0
  bool hidden_nan = false;

  Index length(Index b) const { return key_lengths.empty() ? keys : key_lengths[to_size(b)]; }

  AttentionOptions options() const {
    AttentionOptions options{.causal = causal};
    if (causal || window > 0) options.align = Align::bottom_right();
    if (window > 0) options.window = Window::last(window);
    if (!key_lengths.empty()) options.key_lengths = std::vector(key_lengths);
    return options;
  }

  /// 4 x features for each visible pair of a query and a key.
  double operations() const {
    double pairs = 0;
    for (Index b = 0; b < batch; ++b) {
      for (Index i = 0; i < queries; ++i) {
        const Index seen = causal || window > 0 ? max(length(b) - i, 0) : length(b);
        pairs += static_cast<double>(window > 0 ? min(seen, window) : seen);
      }
    }
    return 4 * pairs * static_cast<double>(heads * features);
  }

  /// The least traffic: Q and the output once, and once each key and value that some query sees.
  Index bytes() const {
    Index seen = 0;
    for (Index b = 0; b < batch; ++b) seen += window > 0 ? min(length(b), window + queries - 1) : length(b);
    return 2 * features * (4 * batch * heads * queries + (half ? 2 : 4) * kv_heads * seen);
  }

  std::string description() const {
    std::string text =
        join({"q ", Extents<4>(batch, heads, queries, features), ", k and v ",
              Extents<4>(batch, kv_heads, keys, features), half ? " in half" : "", causal ? ", causal" : ""});
    if (window > 0) text += join({", a window of ", window});
    if (!key_lengths.empty()) text += join({", key lengths ", key_lengths});
    if (query_gain != 1) text += join({", scores with a deviation of ", query_gain});
    if (score_offset != 0) text += join({", scores near ", score_offset});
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

/// What breaks kernels, smallest first: sizes on both sides of every likely tile, under each mask; rows that see no
/// key; scores that overflow or underflow exp; and NaN where no query looks.
inline std::vector<Workload> awkward_workloads() {
  constexpr Index sizes[] = {1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 49, 63, 64, 65, 97, 127, 128, 129, 256, 257};
  constexpr Index widths[] = {1, 3, 8, 16, 17, 32, 33, 80, 128};
  constexpr Index batches[][3] = {{1, 1, 1}, {2, 1, 1}, {1, 2, 2}, {1, 4, 2}, {2, 3, 1}};  // batch, heads, kv_heads
  std::vector<Workload> all;
  std::size_t turn = 0;  // The lists' lengths share no factor, so stepping through them together mixes them.
  const auto add_under_each_mask = [&](Workload w) {
    for (int mask = 0; mask < 4; ++mask) {
      for (const Index features : {Index{64}, widths[turn % 9]}) {  // Many kernels take only 64.
        const auto& [batch, heads, kv_heads] = batches[turn++ % 5];
        w.batch = batch, w.heads = heads, w.kv_heads = kv_heads, w.features = features;
        w.causal = mask == 1;
        w.window = mask == 2 ? w.keys / 3 + 1 : 0;
        w.key_lengths.clear();
        for (Index b = 0; mask == 3 && b < batch; ++b) w.key_lengths.push_back(b == 0 ? (w.keys + 1) / 2 : w.keys % 3);
        if (mask > 0 || !w.hidden_nan) all.push_back(w);
      }
    }
  };
  for (std::size_t i = 0; i < std::size(sizes); ++i) {
    add_under_each_mask({.queries = sizes[i], .keys = sizes[i]});
    add_under_each_mask({.queries = sizes[(7 * i + 3) % std::size(sizes)], .keys = sizes[i]});
  }
  for (const Index keys : {513, 1024, 2051}) add_under_each_mask({.queries = keys % 4 + 1, .keys = keys});
  for (const Index size : {4, 64, 150}) {
    add_under_each_mask({.queries = size, .keys = size, .half = true});
    add_under_each_mask({.queries = size, .keys = size, .query_gain = 30});
    add_under_each_mask({.queries = size, .keys = size, .hidden_nan = true});
    for (const float offset : {1000.0F, -1000.0F})
      add_under_each_mask({.queries = size, .keys = size, .score_offset = offset});
  }
  const auto size = [](const Workload& w) { return w.batch * w.heads * w.queries * w.keys * w.features; };
  std::stable_sort(all.begin(), all.end(), [&](const Workload& a, const Workload& b) { return size(a) < size(b); });
  return all;
}

}  // namespace heed::detail::bench
