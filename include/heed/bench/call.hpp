// What a kernel under test is given.
#pragma once

#include <cstdint>
#include <span>

#include "heed/options/options.hpp"

namespace heed::bench {

/// How a kernel stores its arrays.
enum class Type : std::uint8_t {
  float32,   // as they are given
  half,      // IEEE's 16 bits
  bfloat16,  // the upper half of a float
};

/// One call of attention. Every array is contiguous, row-major, and starts on a cache line.
struct Call {
  /// [batch, heads, queries, features]. It holds NaN at first. A backward kernel finds the right output there, and
  /// must not write to it.
  View<float, 4> out;
  View<const float, 4> q;  // the same shape
  View<const float, 4> k;  // [batch, kv_heads, keys, features]. Head h reads K/V head h / (heads / kv_heads).
  View<const float, 4> v;  // as k

  /// As `heed::attention` takes them. Only `causal`, `align`, `window` and `key_lengths` are ever set.
  const AttentionOptions& options;
  Context& context;  // with the threads that heed gets

  float scale;                         // 1 / sqrt(features)
  Index window;                        // If not 0, a query sees only its own position and the `window - 1` before.
  std::span<const Index> key_lengths;  // empty, or one for each sequence

  /// Empty, unless the workload stores K and V in half. They then have the same values as `k` and `v`.
  View<const Eigen::half, 4> half_k;
  View<const Eigen::half, 4> half_v;  // as half_k

  /// The gradient of `out`. This and the four arrays below are empty, except for a backward kernel.
  View<const float, 4> grad_out{};
  /// Of each query's visible scores, as [batch, heads, queries]. It is -inf for a query that sees no key.
  View<const float, 3> log_sum_exp{};
  View<float, 4> grad_q{};  // A backward kernel writes every element of these three, which hold NaN at first.
  View<float, 4> grad_k{};  // as k
  View<float, 4> grad_v{};  // as v

  /// All the masks in one: the query sees keys [begin, end). If they are equal, its output is 0.
  struct Keys {
    Index begin;  // the first key
    Index end;    // past the last
  };

  /// With `causal` or a window, the last query stands at the sequence's last key.
  Keys visible(Index sequence, Index query) const {
    const Index length = key_lengths.empty() ? k.extent(2) : key_lengths[detail::to_size(sequence)];
    if (!options.causal && window == 0) return {0, length};
    const Index end = detail::max(length - q.extent(2) + query + 1, 0);
    return {window == 0 ? 0 : detail::max(end - window, 0), end};
  }
};

}  // namespace heed::bench
