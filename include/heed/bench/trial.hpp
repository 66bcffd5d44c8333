// Runs one kernel in this process: once for the check, or in turns for the clock.
#pragma once

#include <bit>
#include <exception>
#include <optional>
#include <string>
#include <thread>

#include "heed/bench/expected.hpp"
#include "heed/bench/flags.hpp"
#include "heed/bench/host.hpp"
#include "heed/bench/turns.hpp"
#include "heed/io/text.hpp"

namespace heed::detail::bench {

/// What came of asking a kernel for its results, or for a turn.
struct Reply {
  bool taken = true;
  std::string fault{};
  bool hung = false;
  Results results{};

  std::string device{};  // empty for this CPU, by the host's clock
  Index calls = 0;
  double best = infinity<double>;  // seconds, by the kernel's clock
  double total = 0;
  double spent = 0;  // seconds by the host's, with what is done between the calls
};

/// A fault that the harness has found, where any other exception is the kernel's own.
struct Fault {
  std::string text;
};

inline constexpr const char* wrote_to_an_input = "it wrote to Q, K or V, or another input, or past their ends";
inline std::string wrote_outside(Index at, Index size) {
  return join({"it wrote to element ", at, " of an output that has ", size});
}

/// A kernel, prepared for a workload.
class Trial {
 public:
  Trial(const Kernel& kernel, const Workload& workload, const Flags& flags, Context& context)
      : arrays_(workload, context, flags.inputs),
        call_(arrays_.call()),
        tolerance_(kernel.options.tolerance),
        is_cold_(flags.cold),
        checksums_(arrays_.input_checksums()),
        steps_(kernel.prepare(call_)) {
    if (!steps_.run) throw Declined();
    if (is_cold_ && !steps_.device.empty() && !steps_.evict)
      throw Fault{"--cold cannot empty its device's caches, since it has no `evict`"};
  }

  const Workload& workload() const { return arrays_.workload; }

  Reply answer() {
    if (workload().called_before) {
      run(), fetch();
      arrays_.change();
      checksums_ = arrays_.input_checksums();
    }
    const double time = run();
    const double fetching = fetch();
    Reply reply{.results = results()};
    if (arrays_.input_checksums() != checksums_) throw Fault{wrote_to_an_input};
    if (steps_.fetch) look_for_unfinished_work(time, fetching);
    return reply;
  }

  /// Repeats the call on new values for 10 ms, or makes it once if it is slower. Each call that is the fastest so far
  /// is checked, so the best time is that of a right answer. So are calls 1, 2, 4, 8 and so on.
  Reply take_turn() {
    Reply turn{.device = steps_.device.empty() && steps_.clock ? "a clock of its own" : printable(steps_.device)};
    while (turn.spent < turn_seconds) {
      double time = 0;
      turn.spent += seconds([&] {
        arrays_.change();
        time = run(is_cold_);
      });
      if (std::has_single_bit(++calls_) || time < record_) check_last_call();
      record_ = std::min(record_, time);
      turn.best = std::min(turn.best, time);
      turn.total += time;
      ++turn.calls;
    }
    return turn;
  }

  void check_last_call() {
    fetch();
    const Results found = results();  // first, before any work that is still going on can end
    const Outcome outcome = Expected::from_heed(arrays_).compare(found, Arrays::largest_gain * tolerance_);
    if (!outcome.fault.empty()) throw Fault{outcome.fault};
  }

 private:
  /// Returns the seconds that were on the clock.
  double run(bool cold = false) const {
    if (steps_.load) steps_.load();
    if (cold) steps_.evict ? steps_.evict() : evict_caches(call_.context);
    if (!steps_.clock) return std::max(seconds(steps_.run), 1e-9);
    const double time = steps_.clock(steps_.run);
    if (!(time > 0 && std::isfinite(time))) throw Fault{join({"its clock gave ", time, " seconds"})};
    return time;
  }

  /// Returns the seconds that it took.
  double fetch() const { return steps_.fetch ? seconds(steps_.fetch) : 0; }

  Results results() const {
    Results all;
    for (const GuardedArray* array : arrays_.results()) {
      const View<float, 4>& values = array->view;
      all.emplace_back(values.data(), values.data() + values.size());
      if (const std::optional<Index> at = array->stray_write()) throw Fault{wrote_outside(*at, values.size())};
    }
    return all;
  }

  /// A `fetch` that waits for its device gives the right answer even if `run` returned too soon. But every time, it
  /// then takes longer than one which comes after a pause.
  void look_for_unfinished_work(double running, double at_once) const {
    double later = fetch();
    const auto is_suspect = [&] { return at_once > 1.05 * later + 3 * running + 10e-6; };
    if (!is_suspect()) return;
    const auto pause = [&] { std::this_thread::sleep_for(std::chrono::duration<double>(2 * at_once)); };
    std::vector<double> after_pauses;
    for (int round = 0; round < 16; ++round) {
      pause();  // A busy system favours a thread that has just slept, so both kinds of turn have a pause.
      running = std::min(running, run());
      at_once = std::min(at_once, fetch());
      run();
      pause();
      after_pauses.push_back(fetch());
      std::sort(after_pauses.begin(), after_pauses.end());
      later = after_pauses.front();
      if (round > 0 && !is_suspect()) return;
    }
    later = after_pauses[after_pauses.size() / 4];  // A few lucky turns are no evidence.
    if (!is_suspect()) return;
    throw Fault{join({"it returns before its work is done: `run` took ", std::lround(1e6 * running),
                      " us, and then `fetch` took ", std::lround(1e6 * at_once), " us, where after a pause it took ",
                      std::lround(1e6 * later)})};
  }

  Arrays arrays_;
  const Call call_;
  double tolerance_;
  bool is_cold_;
  std::vector<std::size_t> checksums_;
  const Prepared steps_;
  std::size_t calls_ = 0;             // that were timed
  double record_ = infinity<double>;  // the least of their times
};

enum class Request : std::uint8_t {
  answer,  // the results of one call
  turn,    // The first prepares the kernel.
  finish,  // checks the last call of the turns, and frees their memory
};

/// Serves requests for one kernel, and turns whatever is thrown into a reply.
class Trials {
 public:
  Trials(Kernel kernel, const Flags& flags, Context& context)
      : kernel_(std::move(kernel)), flags_(flags), context_(context) {}

  Reply serve(Request request, const Workload& workload) {
    Reply reply;
    try {
      if (!trial_) trial_.emplace(kernel_, workload, flags_, context_);
      if (request == Request::turn) return trial_->take_turn();
      if (request == Request::answer) reply = trial_->answer();
      if (request == Request::finish) trial_->check_last_call();
    } catch (const Declined&) {
      reply.taken = false;
    } catch (const Fault& fault) {
      reply.fault = fault.text;
    } catch (const std::exception& error) {
      reply.fault = join({"it threw: ", printable(error.what())});
    } catch (...) {
      reply.fault = "it threw";
    }
    trial_.reset();
    return reply;
  }

 private:
  Kernel kernel_;
  const Flags& flags_;
  Context& context_;
  std::optional<Trial> trial_;
};

}  // namespace heed::detail::bench
