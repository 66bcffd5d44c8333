// Inputs that break attention kernels.
#pragma once

#include <algorithm>
#include <vector>

#include "heed/bench/workload.hpp"

namespace heed::detail::bench {

/// A shape with scores that overflow or underflow exp, with keys that cannot be dropped unseen, with new values in
/// old arrays, and with NaN where no query looks.
inline std::vector<Workload> with_hard_values(const Workload& plain) {
  std::vector<Workload> all(6, plain);
  all[0].query_gain = 30;
  all[1].score_offset = 1000;
  all[2].score_offset = -1000;
  all[3].score_rise = 1000;
  all[4].heavy_ends = true;
  all[5].called_before = true;
  if (plain.causal || plain.window > 0 || !plain.key_lengths.empty()) all.emplace_back(plain).hidden_nan = true;
  return all;
}

/// A small shape that a kernel is likely to take if it takes `w`.
inline Workload reduced(Workload w) {
  w.heads /= w.kv_heads;
  w.batch = w.kv_heads = 1;
  w.query_gain = 1;
  w.from_file = false;
  while (w.queries * w.keys > Index{1} << 18 && w.queries > 1) {
    w.queries /= 2;
    w.keys = ceil_div(w.keys, 2);
  }
  if (!w.key_lengths.empty()) w.key_lengths = {ceil_div(w.keys, 2)};
  return w;
}

/// Sizes on both sides of every likely tile under each mask, which leaves some rows no key. Then masks together, and
/// hard values.
inline std::vector<Workload> awkward_workloads() {
  constexpr Index sizes[] = {1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 49, 63, 64, 65, 97, 127, 128, 129, 256, 257};
  constexpr Index widths[] = {1, 3, 8, 16, 17, 32, 33, 80, 128};
  constexpr Index batches[][3] = {{1, 1, 1}, {2, 1, 1}, {1, 2, 2}, {1, 4, 2}, {2, 3, 1}};  // batch, heads, kv_heads
  enum : unsigned { causal = 1, window = 2, lengths = 4 };
  std::vector<Workload> all;
  std::size_t turn = 0;  // The lists' lengths share no factor, so stepping through them together mixes them.
  const auto add = [&](Workload w, std::initializer_list<unsigned> masks = {0, causal, window, lengths}) {
    for (const unsigned mask : masks) {
      for (const Index features : {Index{64}, widths[turn % 9]}) {  // Many kernels take only 64.
        const auto& [batch, heads, kv_heads] = batches[turn++ % 5];
        w.batch = batch, w.heads = heads, w.kv_heads = kv_heads, w.features = features;
        w.causal = (mask & causal) != 0;
        w.window = (mask & window) != 0 ? w.keys / 3 + 1 : 0;
        w.key_lengths.clear();
        for (Index b = 0; (mask & lengths) != 0 && b < batch; ++b)
          w.key_lengths.push_back(b == 0 ? (w.keys + 1) / 2 : w.keys % 3);
        all.push_back(w);
      }
    }
  };
  for (std::size_t i = 0; i < std::size(sizes); ++i) {
    add({.queries = sizes[i], .keys = sizes[i]});
    add({.queries = sizes[(7 * i + 3) % std::size(sizes)], .keys = sizes[i]});
  }
  for (const Index keys : {513, 1024, 2051}) add({.queries = keys % 4 + 1, .keys = keys});
  for (const auto& [queries, keys] : {std::pair<Index, Index>{4, 4}, {1, 300}, {64, 64}, {128, 128}}) {
    add({.queries = queries, .keys = keys, .half = true});
    add({.queries = queries, .keys = keys}, {causal | window, causal | lengths, window | lengths});
    for (const Workload& hard : with_hard_values({.queries = queries, .keys = keys})) add(hard);
    add({.queries = queries, .keys = keys, .hidden_nan = true}, {causal, window, lengths});
  }
  return all;
}

}  // namespace heed::detail::bench
