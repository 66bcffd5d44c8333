// Takes a kernel through many inputs, and shrinks the first that it gets wrong.
#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "heed/bench/check.hpp"

namespace heed::detail::bench {

/// What the check has found out about a kernel.
class Verdict {
 public:
  explicit Verdict(Kernel tested) : kernel(std::move(tested)) {}

  bool right() const { return fault.empty(); }

  /// Tries a workload, unless the kernel has failed already. A failure is shrunk, and then kept.
  Outcome check(Arrays& arrays, const Tensor<double, 4>& expected, Context& context) {
    const Workload& w = arrays.workload;
    if (!right() || (w.window > 0 && window_ == Mask::ignored) || (!w.key_lengths.empty() && lengths_ == Mask::ignored))
      return {.taken = false};
    Outcome outcome = try_kernel(kernel, arrays, expected, context);
    if (outcome.taken && (ignores(window_, &Workload::window, arrays, outcome) ||
                          ignores(lengths_, &Workload::key_lengths, arrays, outcome)))
      outcome = {.taken = false};
    ++(outcome.taken ? taken : declined);
    met_large_scores_ = met_large_scores_ || (outcome.taken && w.score_offset != 0);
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
    if (!met_large_scores_) text += "; it took none with large scores";
    if (window_ == Mask::ignored) text += "; it ignores a window, so it is given none";
    return lengths_ == Mask::ignored ? text + "; it ignores key lengths, so it is given none" : text;
  }

  Kernel kernel;
  Index taken = 0;
  Index declined = 0;
  Workload failing{};
  std::string fault{};

 private:
  enum class Mask { untried, read, ignored };

  /// A short kernel may never look at a window or at key lengths. The first output that the mask should change shows
  /// it.
  template <class Member>
  bool ignores(Mask& mask, Member member, const Arrays& arrays, const Outcome& outcome) const {
    Workload unmasked = arrays.workload;
    unmasked.*member = {};
    if (mask != Mask::untried || unmasked.operations() == arrays.workload.operations()) return false;
    const bool ignored =
        !outcome.fault.empty() &&
        compare_output(arrays, expected_output(Arrays(unmasked)), kernel.options.tolerance).fault.empty();
    mask = ignored ? Mask::ignored : Mask::read;
    return ignored;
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
               std::tuple(&Workload::hidden_nan, &Workload::score_offset, &Workload::score_rise, &Workload::heavy_ends,
                          &Workload::query_gain, &Workload::half, &Workload::key_lengths, &Workload::window,
                          &Workload::causal));
    for (const auto size : {&Workload::batch, &Workload::kv_heads, &Workload::heads, &Workload::features,
                            &Workload::queries, &Workload::keys}) {
      for (Index passes = 0; passes + 1 < failing.*size;) {
        Workload smaller = failing;
        smaller.*size = passes == 0 ? 1 : (passes + failing.*size) / 2;
        if (!fails_too(smaller, context)) passes = smaller.*size;
      }
    }
  }

  Mask window_ = Mask::untried;
  Mask lengths_ = Mask::untried;
  bool met_large_scores_ = false;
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
