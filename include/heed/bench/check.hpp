// Holds one call of a kernel to the reference, in float64.
#pragma once

#include <exception>
#include <optional>
#include <string>
#include <vector>

#include "heed/bench/arrays.hpp"
#include "heed/reference/attention.hpp"

namespace heed::detail::bench {

/// The reference's output. The reference stores all its scores, so it takes the queries a few at a time. Beyond 2^26
/// scores it takes an even sample of those groups, with the last among them, and leaves the other rows NaN.
inline Tensor<double, 4> expected_output(const Arrays& arrays) {
  const Workload& w = arrays.workload;
  const Tensor<double, 4> k(arrays.k.view);
  const Tensor<double, 4> v(arrays.v.view);
  Tensor<double, 4> expected(arrays.q.view.extents());
  std::fill(expected.begin(), expected.end(), std::nan(""));
  const Index group = std::clamp<Index>((Index{1} << 20) / w.keys, 1, 256);
  const double scores = static_cast<double>(w.batch * w.heads * w.queries) * static_cast<double>(w.keys);
  const Index step = group * static_cast<Index>(std::min(std::ceil(scores / 0x1p26), 0x1p30));
  AttentionOptions options = arrays.options;
  std::vector<Index> offsets(to_size(w.batch));
  options.align = Align::offsets(offsets);
  for (Index end = w.queries; end > 0; end -= step) {
    const Index first = max(end - group, 0);
    for (Index b = 0; b < w.batch; ++b) offsets[to_size(b)] = w.length(b) - w.queries + first;
    expected.slice(2, first, end) =
        reference::attention(Tensor<double, 4>(arrays.q.view.slice(2, first, end)), k, v, options);
  }
  return expected;
}

/// What one kernel made of one workload.
struct Outcome {
  bool taken = true;
  double error = 0;     // of the worst element
  std::string fault{};  // empty if it was right
};

/// `expected` is NaN for a row that sees a planted NaN, which may hold anything, or that was not worked out, which must
/// be finite.
inline Outcome compare_output(const Arrays& arrays, const Tensor<double, 4>& expected, double tolerance) {
  const Workload& w = arrays.workload;
  const View<float, 4>& out = arrays.out.view;
  if (const std::optional<Index> at = arrays.out.stray_write())
    return {.fault = join({"it wrote to element ", *at, " of an output that has ", out.size()})};
  Outcome outcome;
  Index worst = 0;
  for (Index i = 0; i < out.size(); ++i) {
    const double found = out.data()[i];
    const double right = expected.data()[i];
    if (std::isnan(right) && (w.hidden_nan || std::isfinite(found))) continue;
    const double error = std::isfinite(found) ? std::abs(found - right) : infinity<double>;
    if (error > outcome.error) outcome.error = error, worst = i;
  }
  // A score's rounding error, and so a weight's, grows with the score.
  const double allowed = tolerance * std::max({1.0F, w.query_gain, (std::abs(w.score_offset) + w.score_rise) / 4});
  if (outcome.error <= allowed) return outcome;
  const Index row = worst / w.features;
  const Extents<4> at(row / w.queries / w.heads, row / w.queries % w.heads, row % w.queries, worst % w.features);
  const auto rounded = [](double value) {
    char digits[32];
    std::snprintf(digits, sizeof digits, "%.7g", value);
    return std::string(digits);
  };
  const float found = out.data()[worst];
  const double right = expected.data()[worst];
  outcome.fault = join({"out", at, " is ", rounded(found), ", but should be ",
                        std::isnan(right) ? "finite" : rounded(right) + " +- " + rounded(allowed)});
  if (GuardedArray::comes_from_guard(found))
    outcome.fault += "; it was not written, or comes from the old output or from past the end of an input";
  return outcome;
}

/// Calls `work`, and describes what it throws, if anything.
template <class Work>
std::string fault_of(const Work& work) {
  try {
    work();
  } catch (const std::exception& error) {
    return join({"it threw: ", error.what()});
  } catch (...) {
    return "it threw";
  }
  return "";
}

inline Outcome try_kernel(const Kernel& kernel, Arrays& arrays, const Tensor<double, 4>& expected, Context& context) {
  if (arrays.workload.hidden_nan && !kernel.options.hides_nan) return {.taken = false};
  arrays.out.reset();
  Outcome outcome;
  outcome.fault = fault_of([&] { outcome.taken = kernel.run(arrays.call(context)); });
  if (arrays.restore_inputs()) return {.fault = "it wrote to Q, K or V, or past their ends"};
  if (!outcome.taken || !outcome.fault.empty()) return outcome;
  return compare_output(arrays, expected, kernel.options.tolerance);
}

}  // namespace heed::detail::bench
