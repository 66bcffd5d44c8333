// A kernel under test, and what it is given.
#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "heed/attention/attention.hpp"

namespace heed::bench {

/// One call of attention. Every array is contiguous, row-major, and starts on a cache line.
struct Call {
  View<float, 4> out;      // [batch, heads, queries, features]. It holds NaN at first.
  View<const float, 4> q;  // the same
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

/// What `run` may expect of a kernel.
struct KernelOptions {
  /// The largest error of an element, where V is drawn from N(0, 1). It is widened for inputs with large scores.
  double tolerance = 2e-5;

  /// False for a kernel that multiplies a hidden key's value by 0, and so lets a NaN there through.
  bool hides_nan = true;
};

}  // namespace heed::bench

namespace heed::detail::bench {

struct Kernel {
  std::string name;
  std::function<bool(const heed::bench::Call&)> run;
  heed::bench::KernelOptions options{};
};

inline bool run_heed(const heed::bench::Call& call) {
  if (call.half_k.size() > 0) {
    attention_into(call.out, call.q, call.half_k, call.half_v, call.options, call.context);
  } else {
    attention_into(call.out, call.q, call.k, call.v, call.options, call.context);
  }
  return true;
}

inline std::vector<Kernel>& added_kernels() {
  static std::vector<Kernel> kernels;
  return kernels;
}

}  // namespace heed::detail::bench

namespace heed::bench {

/// Adds a kernel to those that `run` checks and times. It returns false for a call that it does not take.
///
/// Use: heed::bench::add("mine", my_kernel);
inline void add(const std::string& name, std::function<bool(const Call&)> kernel, const KernelOptions& options = {}) {
  auto& kernels = detail::bench::added_kernels();
  if (name.empty() || std::any_of(name.begin(), name.end(), [](unsigned char c) { return c < ' ' || c == 0x7F; }))
    detail::fail("bench::add", {"a kernel needs a name, with no control character in it"});
  if (name == "heed" || name == "textbook" ||
      std::any_of(kernels.begin(), kernels.end(), [&](const auto& other) { return other.name == name; }))
    detail::fail("bench::add", {"the name '", name, "' is taken"});
  if (!kernel) detail::fail("bench::add", {"the function of '", name, "' is empty"});
  if (!(options.tolerance > 0 && options.tolerance < 1))
    detail::fail("bench::add", {"the tolerance must be above 0 and below 1, but is ", options.tolerance});
  kernels.push_back({name, std::move(kernel), options});
}

}  // namespace heed::bench
