// Takes a kernel through many inputs, and shrinks the first that it gets wrong.
#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "heed/bench/isolation.hpp"

namespace heed::detail::bench {

/// The right results of one workload, for each type that its inputs are rounded to. Each is worked out once.
using ExpectedByType = std::map<Type, Expected>;

/// What the check has found out about a kernel.
class Verdict {
 public:
  Verdict(Kernel tested, Runner runner, const Flags& flags, Context& context)
      : kernel(std::move(tested)),
        runner_(std::move(runner)),
        flags_(flags),
        context_(context),
        window_(flags.shape && flags.shape->window > 0 ? Mask::read : Mask::untried) {}

  bool right() const { return fault_.empty(); }
  std::string title() const { return kernel.options.backward ? kernel.name + ", backward" : kernel.name; }

  /// Tries a workload, unless the kernel has failed already. A failure is shrunk, and then kept.
  Outcome check(Workload w, ExpectedByType& known) {
    if (!right() || w.backward != kernel.options.backward || (w.window > 0 && window_ == Mask::ignored) ||
        (!w.key_lengths.empty() && lengths_ == Mask::ignored))
      return {.taken = false};
    w.type = kernel.options.type;
    const Reply reply = w.hidden_nan && !kernel.options.hides_nan ? Reply{.taken = false} : ask(Request::answer, w);
    Outcome outcome = judge(reply, w, known);
    if (!reply.results.empty() && (ignores(window_, &Workload::window, w, reply, outcome) ||
                                   ignores(lengths_, &Workload::key_lengths, w, reply, outcome)))
      outcome = {.taken = false};
    ++(outcome.taken ? taken : declined);
    met_large_scores_ = met_large_scores_ || (outcome.taken && w.score_offset != 0);
    if (outcome.fault.empty()) return outcome;
    failing_ = w;
    fault_ = outcome.fault;
    shrink();
    return outcome;
  }

  /// Takes a turn, or finishes, unless the kernel has failed already.
  Reply time(Request request, Workload w) {
    if (!right()) return {};
    w.type = kernel.options.type;
    Reply reply = ask(request, w);
    if (!reply.taken) reply.fault = "it no longer took the input";
    if (!reply.fault.empty()) failing_ = w, fault_ = "while it was timed, " + reply.fault;
    return reply;
  }

  std::string report() const {
    if (!right()) {
      return join({"WRONG on ", failing_.description(), ": ", fault_,
                   failing_.hidden_nan && !has_hung_ ? "; add it with {.hides_nan = false} to allow that" : ""});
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

 private:
  enum class Mask { untried, read, ignored };

  Reply ask(Request request, const Workload& w) {
    Reply reply = runner_(request, w);
    has_hung_ = has_hung_ || reply.hung;
    return reply;
  }

  Expected expected_of(const Workload& w) const {
    Arrays arrays(w, context_, flags_.inputs);
    if (w.called_before) arrays.change();
    return Expected::exact(arrays);
  }

  Outcome judge(const Reply& reply, const Workload& w, ExpectedByType& known) const {
    if (reply.results.empty()) return {.taken = reply.taken, .fault = reply.fault};
    if (!known.contains(w.type)) known.emplace(w.type, expected_of(w));
    return known.at(w.type).compare(reply.results, kernel.options.tolerance);
  }

  /// A short kernel may never look at a window or at key lengths. The first output that the mask should change shows
  /// it. A window that the flags ask for is never excused.
  template <class Member>
  bool ignores(Mask& mask, Member member, const Workload& w, const Reply& reply, const Outcome& outcome) const {
    Workload unmasked = w;
    unmasked.*member = {};
    if (mask != Mask::untried || unmasked.operations() == w.operations()) return false;
    const bool ignored =
        !outcome.fault.empty() && expected_of(unmasked).compare(reply.results, kernel.options.tolerance).fault.empty();
    mask = ignored ? Mask::ignored : Mask::read;
    return ignored;
  }

  /// After a hang it tries nothing more, since each try could take the whole timeout.
  bool fails_too(Workload w) {
    if (has_hung_ || w.heads % w.kv_heads != 0) return false;
    if (!w.key_lengths.empty()) w.key_lengths.resize(to_size(w.batch));
    for (Index& length : w.key_lengths) length = min(length, w.keys);
    ExpectedByType known;
    Outcome outcome = judge(ask(Request::answer, w), w, known);
    if (outcome.fault.empty()) return false;
    failing_ = std::move(w);
    fault_ = std::move(outcome.fault);
    return true;
  }

  /// Takes away each thing that the failure does not need, and then bisects each size for the least that still fails.
  void shrink() {
    const auto try_without = [&](auto member) {
      Workload plainer = failing_;
      plainer.*member = Workload().*member;
      if (plainer.*member != failing_.*member) fails_too(plainer);
    };
    std::apply([&](auto... members) { (try_without(members), ...); },
               std::tuple(&Workload::from_file, &Workload::called_before, &Workload::hidden_nan,
                          &Workload::score_offset, &Workload::score_rise, &Workload::heavy_ends, &Workload::query_gain,
                          &Workload::half, &Workload::key_lengths, &Workload::window, &Workload::causal));
    for (const auto size : {&Workload::batch, &Workload::kv_heads, &Workload::heads, &Workload::features,
                            &Workload::queries, &Workload::keys}) {
      for (Index passes = 0; passes + 1 < failing_.*size;) {
        Workload smaller = failing_;
        smaller.*size = passes == 0 ? 1 : (passes + failing_.*size) / 2;
        if (!fails_too(smaller)) passes = smaller.*size;
      }
    }
  }

  Runner runner_;
  const Flags& flags_;
  Context& context_;
  Mask window_;
  Mask lengths_ = Mask::untried;
  bool met_large_scores_ = false;
  bool has_hung_ = false;
  Workload failing_;
  std::string fault_;
};

/// One outcome for each kernel.
inline std::vector<Outcome> check_all(std::vector<Verdict>& verdicts, const Workload& workload) {
  ExpectedByType known;
  std::vector<Outcome> outcomes;
  outcomes.reserve(verdicts.size());
  for (Verdict& verdict : verdicts) outcomes.push_back(verdict.check(workload, known));
  return outcomes;
}

}  // namespace heed::detail::bench
