// A plain kernel, into which one fault at a time can be planted.
#pragma once

#include <heed/bench.hpp>
#include <numeric>

namespace heed::test {

enum class Fault {
  none,
  missing_scale,
  dropped_last_key,
  dropped_ragged_tile,
  causal_edge,
  causal_from_top_left,
  window_edge,
  maximum_not_subtracted,
  maximum_starts_at_zero,
  empty_row_divides,
  hidden_value_multiplied,
  wrong_kv_head,
  wrong_sequence,
  output_not_cleared,
  write_past_the_end,
  write_before_the_start,
  read_past_the_end,
  scale_past_the_end,
  write_to_q,
  causal_reads_padding,
  maximum_of_first_tile,
  throws,
};

inline bench::Call::Keys planted_keys(Fault fault, const bench::Call& call, Index b, Index i) {
  auto keys = call.visible(b, i);
  const Index all = call.k.extent(2);
  if (fault == Fault::dropped_last_key && all > 1) keys.end = std::min(keys.end, all - 1);
  if (fault == Fault::dropped_ragged_tile && all > 96) keys.end = std::min(keys.end, all / 32 * 32);
  if (fault == Fault::causal_edge && call.options.causal) keys.end = std::min(keys.end + 1, all);
  if (fault == Fault::causal_from_top_left && call.options.causal) keys.end = std::min(i + 1, all);
  if (fault == Fault::window_edge && call.window > 0) keys.begin = std::max<Index>(keys.begin - 1, 0);
  if (fault == Fault::causal_reads_padding && call.options.causal)
    keys.end = std::max<Index>(all - call.q.extent(2) + i + 1, 0);
  if (fault == Fault::read_past_the_end && all == 33 && keys.end == all) ++keys.end;
  return keys;
}

inline void planted_row(Fault fault, const bench::Call& call, Index b, Index h, Index i) {
  const Index features = call.q.extent(3);
  const Index kv_head =
      fault == Fault::wrong_kv_head ? h % call.k.extent(1) : h / (call.q.extent(1) / call.k.extent(1));
  const float* q = &call.q(b, h, i, 0);
  const float* k = call.k[fault == Fault::wrong_sequence ? 0 : b][kv_head].data();
  const float* v = call.v[b][kv_head].data();
  float* out = &call.out(b, h, i, 0);
  const auto [begin, end] = planted_keys(fault, call, b, i);
  std::vector<float> scores;
  for (Index j = begin; j < end; ++j)
    scores.push_back(std::inner_product(q, q + features, k + j * features, 0.0F) *
                     (fault == Fault::missing_scale ? 1 : call.scale));
  float max = fault == Fault::maximum_starts_at_zero ? 0 : std::numeric_limits<float>::lowest();
  for (std::size_t j = 0; j < scores.size() && (j < 256 || fault != Fault::maximum_of_first_tile); ++j)
    max = std::max(max, scores[j]);
  float sum = 0;
  for (float& score : scores) sum += score = std::exp(score - (fault == Fault::maximum_not_subtracted ? 0 : max));
  if (fault != Fault::output_not_cleared) std::fill_n(out, features, 0.0F);
  for (Index j = 0; j < std::max(call.k.extent(2), end); ++j) {
    const bool seen = j >= begin && j < end;
    if (!seen && fault != Fault::hidden_value_multiplied) continue;
    const float weight = seen ? scores[static_cast<std::size_t>(j - begin)] : 0;
    for (Index f = 0; f < features; ++f) out[f] += weight * v[j * features + f];
  }
  for (Index f = 0; f < features && (begin < end || fault == Fault::empty_row_divides); ++f) out[f] /= sum;
}

inline auto planted(Fault fault) {
  return [fault](const bench::Call& call) {
    if (fault == Fault::throws && call.q.extent(2) > 4) throw std::runtime_error("too many queries");
    detail::for_each_index(Extents<3>(call.q.extent(0), call.q.extent(1), call.q.extent(2)),
                           [&](const Extents<3>& at) { planted_row(fault, call, at[0], at[1], at[2]); });
    if (fault == Fault::write_past_the_end && call.out.size() % 8 != 0) call.out.data()[call.out.size()] = 0;
    if (fault == Fault::write_before_the_start) call.out.data()[-1] = 0;
    if (fault == Fault::scale_past_the_end) call.out.data()[call.out.size()] *= 2;
    if (fault == Fault::write_to_q) const_cast<float*>(call.q.data())[0] += 1;
    return true;
  };
}

}  // namespace heed::test
