// The right results of a workload, to compare a kernel's with.
#pragma once

#include <cstdio>
#include <string>
#include <vector>

#include "heed/bench/allowed_error.hpp"
#include "heed/bench/own_kernels.hpp"

namespace heed::detail::bench {

using Exact = Tensor<double, 4>;

/// The reference works out no more scores than this.
inline constexpr double most_reference_scores = 0x1p26;

/// The reference stores all its scores, so it takes the queries a few at a time: `visit(first, end, options)`. Of too
/// many scores it takes an even sample of those groups, with the last among them.
template <class Visit>
void for_each_query_group(const Arrays& arrays, const Visit& visit) {
  const Workload& w = arrays.workload;
  const Index group = std::clamp<Index>((Index{1} << 20) / w.keys, 1, 256);
  const Index step = group * static_cast<Index>(std::min(std::ceil(w.scores() / most_reference_scores), 0x1p30));
  AttentionOptions options = arrays.options;
  std::vector<Index> offsets(to_size(w.batch));
  options.align = Align::offsets(offsets);
  for (Index end = w.queries; end > 0; end -= step) {
    const Index first = max(end - group, 0);
    for (Index b = 0; b < w.batch; ++b) offsets[to_size(b)] = w.length(b) - w.queries + first;
    visit(first, end, options);
  }
}

/// Rows outside the sample are NaN.
inline std::vector<Exact> reference_output(const Arrays& arrays) {
  const Exact k(arrays.k.view);
  const Exact v(arrays.v.view);
  Exact out(arrays.q.view.extents());
  std::fill(out.begin(), out.end(), std::nan(""));
  for_each_query_group(arrays, [&](Index first, Index end, const AttentionOptions& options) {
    out.slice(2, first, end) = reference::attention(Exact(arrays.q.view.slice(2, first, end)), k, v, options);
  });
  return {std::move(out)};
}

/// The textbook's gradients, from the reference's weights.
inline std::vector<Exact> reference_gradients(const Arrays& arrays) {
  using Rows = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  const Workload& w = arrays.workload;
  const Exact keys(arrays.k.view);
  const auto rows = [](const View<float, 2>& x) {  // A NaN reaches the gradients only by way of the weights.
    return Rows(x.matrix().cast<double>().unaryExpr([](double value) { return std::isnan(value) ? 0 : value; }));
  };
  std::vector<Exact> grads{Exact(arrays.q.view.extents()), Exact(keys.extents()), Exact(keys.extents())};
  for_each_query_group(arrays, [&](Index first, Index end, const AttentionOptions& options) {
    const auto q = arrays.q.view.slice(2, first, end);
    const Exact all_weights = reference::attention_weights(Exact(q), keys, options);
    for_each_index(Extents<2>(w.batch, w.heads), [&](const Extents<2>& at) {
      const Index b = at[0];
      const Index kv_head = at[1] / (w.heads / w.kv_heads);
      const Rows weights = all_weights[b][at[1]].matrix();
      const Rows grad_out = rows(arrays.grad_out.view[b][at[1]].slice(0, first, end));
      const Rows grad_weights = grad_out * rows(arrays.v.view[b][kv_head]).transpose();
      const Eigen::VectorXd means = weights.cwiseProduct(grad_weights).rowwise().sum();
      const Rows grad_scores = double{arrays.scale()} * weights.cwiseProduct(grad_weights.colwise() - means);
      grads[0][b][at[1]].slice(0, first, end).matrix() = Rows(grad_scores * rows(arrays.k.view[b][kv_head]));
      grads[1][b][kv_head].matrix() += Rows(grad_scores.transpose() * rows(q[b][at[1]]));
      grads[2][b][kv_head].matrix() += Rows(weights.transpose() * grad_out);
    });
  });
  return grads;
}

/// In float. heed is much quicker than the reference, and has been checked against it.
inline std::vector<Exact> heeds_results(const Arrays& arrays) {
  const Call call = arrays.call();
  const auto state = attention_forward(call.q, call.k, call.v, call.options, call.context);
  if (!arrays.workload.backward) return {Exact(state.output)};
  const auto grads = attention_backward(call.grad_out, call.q, call.k, call.v, state, call.options, call.context);
  return {Exact(grads.q), Exact(grads.k), Exact(grads.v)};
}

/// What one kernel made of one workload.
struct Outcome {
  bool taken = true;
  double error = 0;     // of the worst element
  std::string fault{};  // empty if it was right
};

/// A kernel's output, or its three gradients, row-major.
using Results = std::vector<std::vector<float>>;

class Expected {
 public:
  /// From the reference, in float64. A key's gradient depends on every query, so no sample would do for those.
  static Expected exact(const Arrays& arrays) {
    if (!arrays.workload.backward) return {arrays, reference_output(arrays), 0};
    if (arrays.workload.scores() > most_reference_scores) return from_heed(arrays);
    return {arrays, reference_gradients(arrays), 0};
  }

  static Expected from_heed(const Arrays& arrays) { return {arrays, heeds_results(arrays), KernelOptions().tolerance}; }

  Outcome compare(const Results& results, double tolerance) const {
    Outcome outcome;
    double worst = 1;  // error, as a share of what is allowed
    for (std::size_t n = 0; n < right_.size(); ++n) {
      for (Index i = 0; i < right_[n].size(); ++i) {
        const double found = results[n][to_size(i)];
        const double right = right_[n].data()[i];
        // What comes of a planted NaN may be anything, and what was not worked out must be finite.
        if (std::isnan(right) && (workload_.hidden_nan || std::isfinite(found))) continue;
        const double error = std::isfinite(found) ? std::abs(found - right) : infinity<double>;
        outcome.error = std::max(outcome.error, error);
        const double bound = allowed_.of(n, i, right, tolerance + own_error_);
        if (!(error > worst * bound)) continue;
        worst = error / bound;
        outcome.fault = describe(n, i, results[n][to_size(i)], bound);
      }
    }
    return outcome;
  }

 private:
  Expected(const Arrays& arrays, std::vector<Exact> right, double own_error)
      : workload_(arrays.workload), right_(std::move(right)), own_error_(own_error), allowed_(arrays) {}

  std::string describe(std::size_t n, Index i, float found, double bound) const {
    const auto rounded = [](double value) {
      char digits[32];
      std::snprintf(digits, sizeof digits, "%.7g", value);
      return std::string(digits);
    };
    Extents<4> at;
    for (Index axis = 3, rest = i; axis >= 0; rest /= right_[n].extent(static_cast<int>(axis--)))
      at[static_cast<int>(axis)] = rest % right_[n].extent(static_cast<int>(axis));
    const double right = right_[n].data()[i];
    return join({workload_.result_name(n), at, " is ", rounded(found), ", but should be ",
                 std::isnan(right) ? "finite" : rounded(right) + " +- " + rounded(bound),
                 GuardedArray::comes_from_guard(found)
                     ? "; it was not written, or comes from the old output or from past the end of an input"
                 : workload_.type != Type::float32 && std::abs(double{found} - right) < 0.5
                     ? "; a kernel that rounds its scores, or Q times the scale, to 16 bits needs a larger tolerance"
                     : ""});
  }

  Workload workload_;
  std::vector<Exact> right_;
  double own_error_;  // of `right_`, as a tolerance
  AllowedError allowed_;
};

}  // namespace heed::detail::bench
