// Holds kernels to the reference, in float64.
#pragma once

#include <exception>
#include <optional>
#include <string>
#include <tuple>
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
  const double allowed = tolerance * std::max({1.0F, w.query_gain, std::abs(w.score_offset) / 4});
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
  if (GuardedArray::is_guard(found))
    outcome.fault += "; it was not written, or comes from the old output or from past the end of an input";
  return outcome;
}

inline Outcome try_kernel(const Kernel& kernel, Arrays& arrays, const Tensor<double, 4>& expected, Context& context) {
  if (arrays.workload.hidden_nan && !kernel.options.hides_nan) return {.taken = false};
  arrays.out.reset();
  try {
    if (!kernel.run(arrays.call(context))) return {.taken = false};
  } catch (const std::exception& error) {
    return {.fault = join({"it threw: ", error.what()})};
  }
  return compare_output(arrays, expected, kernel.options.tolerance);
}

/// What the check has found out about a kernel.
class Verdict {
 public:
  /// A short kernel may never look at a window or at key lengths. If its output shows that, it is not given them.
  Verdict(Kernel tested, Context& context)
      : kernel(std::move(tested)),
        ignores_window(ignores({.queries = 64, .keys = 64, .window = 9}, context)),
        ignores_key_lengths(ignores({.queries = 64, .keys = 64, .key_lengths = {9}}, context)) {}

  bool right() const { return fault.empty(); }

  /// Tries a workload, unless the kernel has failed already. A failure is shrunk, and then kept.
  Outcome check(Arrays& arrays, const Tensor<double, 4>& expected, Context& context) {
    const Workload& w = arrays.workload;
    if (!right() || (w.window > 0 && ignores_window) || (!w.key_lengths.empty() && ignores_key_lengths))
      return {.taken = false};
    Outcome outcome = try_kernel(kernel, arrays, expected, context);
    ++(outcome.taken ? taken : declined);
    if (outcome.fault.empty()) return outcome;
    failing = w;
    fault = outcome.fault;
    shrink(context);
    return outcome;
  }

  std::string report() const {
    if (!right()) {
      return join({"WRONG on ", failing.description(), ": ", fault,
                   failing.hidden_nan ? "; add it with {.hides_nan = false} to allow that" : ""});
    }
    if (taken == 0) return join({"UNCHECKED: it took none of ", declined, " inputs"});
    std::string text = join({"right on ", taken, " inputs"});
    if (declined > 0) text += join({", and did not take ", declined});
    if (ignores_window) text += "; it ignores a window, so it is given none";
    return ignores_key_lengths ? text + "; it ignores key lengths, so it is given none" : text;
  }

  Kernel kernel;
  bool ignores_window;
  bool ignores_key_lengths;
  Index taken = 0;
  Index declined = 0;
  Workload failing{};
  std::string fault{};

 private:
  bool ignores(const Workload& masked, Context& context) const {
    Arrays arrays(masked);
    const Arrays plain({.queries = masked.queries, .keys = masked.keys});
    const Outcome outcome = try_kernel(kernel, arrays, expected_output(plain), context);
    return outcome.taken && outcome.fault.empty();
  }

  bool fails_too(Workload w, Context& context) {
    if (w.heads % w.kv_heads != 0) return false;
    if (!w.key_lengths.empty()) w.key_lengths.resize(to_size(w.batch));
    for (Index& length : w.key_lengths) length = min(length, w.keys);
    Arrays arrays(w);
    Outcome outcome = try_kernel(kernel, arrays, expected_output(arrays), context);
    if (outcome.fault.empty()) return false;
    failing = std::move(w);
    fault = std::move(outcome.fault);
    return true;
  }

  /// Takes away each thing that the failure does not need, and then bisects each size for the least that still fails.
  void shrink(Context& context) {
    const auto try_without = [&](auto member) {
      Workload plainer = failing;
      plainer.*member = Workload().*member;
      if (plainer.*member != failing.*member) fails_too(plainer, context);
    };
    std::apply([&](auto... members) { (try_without(members), ...); },
               std::tuple(&Workload::hidden_nan, &Workload::score_offset, &Workload::query_gain, &Workload::half,
                          &Workload::key_lengths, &Workload::window, &Workload::causal));
    for (const auto size : {&Workload::batch, &Workload::kv_heads, &Workload::heads, &Workload::features,
                            &Workload::queries, &Workload::keys}) {
      for (Index passes = 0; passes + 1 < failing.*size;) {
        Workload smaller = failing;
        smaller.*size = passes == 0 ? 1 : (passes + failing.*size) / 2;
        if (!fails_too(smaller, context)) passes = smaller.*size;
      }
    }
  }
};

/// One outcome for each kernel. The reference is worked out once.
inline std::vector<Outcome> check_all(std::vector<Verdict>& verdicts, const Workload& workload, Context& context) {
  Arrays arrays(workload);
  const Tensor<double, 4> expected = expected_output(arrays);
  std::vector<Outcome> outcomes;
  outcomes.reserve(verdicts.size());
  for (Verdict& verdict : verdicts) outcomes.push_back(verdict.check(arrays, expected, context));
  return outcomes;
}

}  // namespace heed::detail::bench
