// A call of linear attention: its options, and its checks.
#pragma once

#include <cmath>
#include <optional>
#include <utility>

#include "heed/core/arguments.hpp"
#include "heed/problem/tokens.hpp"

namespace heed {

/// Numbers for each token: [batch, heads, tokens, width], or [tokens, width]. An axis of extent 1 broadcasts.
///
/// Use: const heed::LinearAttentionOptions options{.beta = heed::full<float>({1, 1}, 0.5)};
class PerToken {
 public:
  PerToken() = default;

  /// From an array of a floating type.
  template <AnyArray A>
  PerToken(A&& array) : private_(std::forward<A>(array)) {}

 private:
  friend detail::PrivateAccess;
  detail::ArrayArgument private_;
};

/// With neither `log_decay` nor `beta` the rule is the plain one, and with both the gated delta rule.
struct LinearAttentionOptions {
  std::optional<double> scale{};  // by default 1 / sqrt(features)
  PerToken log_decay{};           // of width 1 or `features`, for each of V's heads
  PerToken beta{};                // of width 1: how much of what the state holds for a key its value replaces
  Lengths lengths{};              // The tokens past these are not read, and give zeros.
};

namespace detail {

/// The extents are [batch, heads, tokens, features], and the state's [sequences, V's heads, features, value features].
struct LinearProblem {
  const char* function;
  AnyView q;
  AnyView k;
  AnyView v;
  AnyView state;
  AnyView log_decay;
  AnyView beta;
  double scale;
  SequenceLayout layout;

  Index features() const { return k.extents[3]; }
  Index heads() const { return max(q.extents[1], v.extents[1]); }  // of the output
  Extents<4> output() const { return {q.extents[0], heads(), q.extents[2], v.extents[3]}; }

  /// The head of an array that one of the output's reads.
  Index head_of(const AnyView& array, Index head) const { return head / (heads() / array.extents[1]); }

  /// Neither the output nor the state may overlap anything else.
  void check_written(Named written, const Extents<4>& expected, const AnyView& also = {}) const {
    check_output(function, written, expected,
                 {{"q", q}, {"k", k}, {"v", v}, {"log_decay", log_decay}, {"beta", beta}, {"the state", also}});
  }
};

inline AnyView checked_per_token(const char* function, const char* name, const PerToken& option,
                                 const Extents<4>& full) {
  const AnyView array = PrivateAccess::of(option).view();
  if (!array.given()) return array;
  if (!option_broadcasts_to(array, full)) {
    fail(function, {name, " must have 2 or 4 axes, and broadcast to [batch, heads, tokens, width] = ", full,
                    ", but is ", array.shape()});
  }
  if (!is_floating(array.type)) fail(function, {name, " must be of a floating type"});
  return array;
}

inline LinearProblem checked_linear_problem(const char* function, const AnyView& q, const AnyView& k, const AnyView& v,
                                            const AnyView& state, const LinearAttentionOptions& options) {
  const auto [batch, heads, tokens, features] = std::array{q.extents[0], q.extents[1], q.extents[2], q.extents[3]};
  const Index value_heads = v.extents[1];
  if (k.extents[0] != batch || v.extents[0] != batch || k.extents[2] != tokens || v.extents[2] != tokens ||
      k.extents[3] != features || features < 1) {
    fail(function, {"q, k and v must hold the same tokens, and q and k the same features, at least 1; but they are ",
                    q.shape(), ", ", k.shape(), " and ", v.shape()});
  }
  if (min(min(heads, value_heads), k.extents[1]) < 1 || value_heads % k.extents[1] != 0 ||
      max(heads, value_heads) % min(heads, value_heads) != 0) {
    fail(function, {"q, k and v have ", heads, ", ", k.extents[1], " and ", value_heads,
                    " heads, but v's must be a multiple of k's, and q's a multiple or a divisor of v's"});
  }
  checked_size(function,
               Extents<2>(features + 64 + 16 * (heads / value_heads), features + v.extents[3] + 64));  // scratch
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(features)));
  if (!std::isfinite(static_cast<float>(scale))) fail(function, {"scale must be finite, but is ", scale});
  const LinearProblem problem{
      function,
      q,
      k,
      v,
      state,
      checked_per_token(function, "log_decay", options.log_decay, {batch, value_heads, tokens, features}),
      checked_per_token(function, "beta", options.beta, {batch, value_heads, tokens, 1}),
      scale,
      {function, "lengths", options.lengths, batch, tokens}};
  problem.check_written({"the state", state}, {problem.layout.sequences(), value_heads, features, v.extents[3]});
  return problem;
}

}  // namespace detail
}  // namespace heed
