// A benchmark program for the tests. Its first argument names a set of kernels, and the rest are the harness's flags.
#include <csignal>
#include <embedded_programs.hpp>
#include <iostream>
#include <map>
#include <thread>

#include "planted.hpp"
#include "planted_backward.hpp"
#include "planted_cuda.hpp"

namespace heed::test {
namespace {

using bench::Call;
using bench::Prepared;
using detail::bench::run_heed;

bool run_unmasked(const Call& call) { return attention_into(call.out, call.q, call.k, call.v), true; }

/// For a kernel that is only there to be timed. The check has no small input with 11 keys.
bool is_timed(const Call& call) { return call.k.extent(2) == 11; }

void add_faults() {
  for (int fault = 1; fault <= static_cast<int>(Fault::throws); ++fault)
    bench::add("fault " + std::to_string(fault), planted(static_cast<Fault>(fault)));
  bench::add("right", planted(Fault::none));
  bench::add("excused", planted(Fault::hidden_value_multiplied), {.hides_nan = false});
  bench::add("takes nothing", [](const Call&) { return false; });
  bench::add("unmasked", [](const Call& call) { return !call.options.causal && run_unmasked(call); });
  bench::add("never causal", run_unmasked);
  const auto in_half = [](const Call& call) {
    using Halves = Tensor<Eigen::half, 4>;
    return attention_into(call.out, call.q, Halves(call.k), Halves(call.v), call.options), true;
  };
  bench::add("half", in_half);
  bench::add("half, allowed for", in_half, {.tolerance = 1e-2});
  bench::add("half, declared", in_half, {.type = bench::Type::half});
  bench::add("bfloat16, no maximum", planted(Fault::maximum_not_subtracted), {.type = bench::Type::bfloat16});
  bench::add("wrong only where timed", [](const Call& call) {
    return planted(call.k.extent(2) == 300 ? Fault::missing_scale : Fault::none)(call);
  });
  bench::add("one shape, no maximum", [](const Call& call) {
    return call.q.extent(2) == 3 && call.k.extent(2) == 300 && planted(Fault::maximum_not_subtracted)(call);
  });
  bench::add("decode, unmasked", [](const Call& call) { return call.q.extent(2) == 1 && run_unmasked(call); });
  const auto drops_a_key = [](const Call& call) {
    return call.k.extent(2) == 300 && !call.options.causal && call.window == 0 &&
           planted(Fault::dropped_last_key)(call);
  };
  bench::add("coarse, drops a key", drops_a_key, {.tolerance = 0.2});
  bench::add_prepared("packs only once", [](const Call& call) {
    return Prepared{.run = [&call, q = Tensor(call.q)] { attention_into(call.out, q, call.k, call.v, call.options); }};
  });
}

void add_tiring() {
  const auto add = [](const std::string& name, const std::function<bool(const Call&)>& tired) {
    bench::add(name, [=, calls = 0](const Call& call) mutable {
      return is_timed(call) && (++calls > 20 ? tired(call) : run_heed(call));
    });
  };
  add("declines", [](const Call&) { return false; });
  add("idles", [](const Call&) { return true; });
  add("throws", [](const Call&) -> bool { throw 1; });
  add("crashes", [](const Call&) { return std::raise(SIGSEGV) == 0; });
  add("lasts", run_heed);
}

void add_fatal() {
  const auto add = [](const std::string& name, void (*end)()) {
    bench::add(name, [=](const Call& call) { return call.q.extent(2) > 6 ? (end(), true) : run_heed(call); });
  };
  add("crashes", [] { std::raise(SIGSEGV); });
  add("exits", [] { std::exit(0); });
  add("hangs", [] { std::this_thread::sleep_for(std::chrono::hours(1)); });
  bench::add("right", run_heed);
}

/// Each has a clock of its own, so the tests know its time without measuring any.
void add_clocked() {
  // It keeps every answer, and its clock shows whether it could give one again.
  bench::add_prepared("replays", [](const Call& call) -> Prepared {
    if (!is_timed(call)) return {};
    const auto answers = std::make_shared<std::map<std::vector<float>, Tensor<float, 4>>>();
    const auto run = [&call, answers] {
      Tensor<float, 4>& answer = (*answers)[{call.q.data(), call.q.data() + call.q.size()}];
      if (answer.size() == 0) answer = attention(call.q, call.k, call.v, call.options);
      call.out.assign(answer);
    };
    const auto clock = [answers](const std::function<void()>& work) {
      const std::size_t before = answers->size();
      return work(), answers->size() > before ? 0.25 : 1e-6;
    };
    return {.run = run, .clock = clock};
  });
  bench::add_prepared("packs", [](const Call& call) -> Prepared {
    if (!is_timed(call)) return {};
    const auto packed = std::make_shared<std::array<Tensor<float, 4>, 4>>();
    const auto is_cold = std::make_shared<bool>();
    return {
        .load =
            [&call, packed] {
              *packed = {Tensor(call.q), Tensor(call.k), Tensor(call.v), {}};
            },
        .run = [&call, packed] { (*packed)[3] = attention((*packed)[0], (*packed)[1], (*packed)[2], call.options); },
        .fetch = [&call, packed] { call.out.assign((*packed)[3]); },
        .clock =
            [is_cold](const std::function<void()>& work) { return work(), std::exchange(*is_cold, false) ? 2 : 0.5; },
        .device = "a <b>device",
        .evict = [is_cold] { *is_cold = true; }};
  });
}

/// Over many keys, an output is smaller than bfloat16's rounding of 1.
void add_stale() {
  const auto stale = [](const Call& call) -> Prepared {
    if (call.k.extent(2) != 16384) return {};
    return {.run = [&call, calls = 0]() mutable {
      if (++calls <= 2) run_heed(call);
    }};
  };
  bench::add_prepared("stale", stale, {.type = bench::Type::bfloat16});
}

/// The device's work takes 4 ms, and reading the result back takes 10.
void add_slow_link() {
  for (const bool waits : {true, false}) {
    bench::add_prepared(waits ? "waits" : "does not wait", [waits](const Call& call) -> Prepared {
      using namespace std::chrono;
      if (!is_timed(call) || call.q.size() != Index{11} * 64) return {};
      const auto done = std::make_shared<steady_clock::time_point>();
      return {.load = [&call] { run_heed(call); },
              .run = [=] { std::this_thread::sleep_until((*done = steady_clock::now() + 4ms) - (waits ? 0s : 1s)); },
              .fetch = [=] { std::this_thread::sleep_until(*done), std::this_thread::sleep_for(10ms); }};
    });
  }
}

void add_bad_devices() {
  const auto add = [](const std::string& name, const Prepared& steps) {
    bench::add_prepared(name, [steps](const Call& call) {
      Prepared own = steps;
      own.run = [&call] { run_heed(call); };
      return own;
    });
  };
  add("stopped clock", {.clock = [](const std::function<void()>& work) { return work(), 0.0; }});
  add("always warm", {.device = "a device"});
}

void add_backward() {
  for (int fault = 0; fault <= static_cast<int>(BackwardFault::padding_unwritten); ++fault)
    bench::add("fault " + std::to_string(fault), planted_backward(static_cast<BackwardFault>(fault)),
               {.backward = true});
  bench::add("half", planted_backward<Eigen::half>(BackwardFault::none), {.type = bench::Type::half, .backward = true});
  bench::add("bfloat16, no mean", planted_backward<Eigen::bfloat16>(BackwardFault::no_mean),
             {.type = bench::Type::bfloat16, .backward = true});
  bench::add("bfloat16", planted_backward<Eigen::bfloat16>(BackwardFault::none),
             {.type = bench::Type::bfloat16, .backward = true});
}

void add_cuda() {
  for (int fault = 0; fault <= static_cast<int>(CudaFault::write_to_k); ++fault)
    bench::cuda::add<__half>("fault " + std::to_string(fault), planted_cuda(static_cast<CudaFault>(fault)));
  bench::cuda::add_prepared<float>("early stage", prepare_early_stage);
  bench::cuda::add_prepared<float>("lone", prepare_cuda_backward, {.backward = true});
}

void add_for_page() {
  bench::add("<img src=x onerror=alert(1)> \"&",
             [](const Call& call) { return call.q.extent(3) == 64 && run_heed(call); });
  bench::add("wrong", planted(Fault::missing_scale));
}

void add_printing() {
  bench::add("prints", [](const Call& call) {
    if (!is_timed(call)) return false;
    std::cout << detail::join({call.q.extents(), call.k.extents()}) << ' ' << call.k(0, 0, 3, 1) << ' '
              << call.v(0, 0, 3, 1) << '\n';
    return planted(Fault::none)(call);
  });
}

const std::map<std::string, void (*)()> sets{
    {"nothing", [] {}},
    {"faults", add_faults},
    {"no window",
     [] { bench::add("mine", [](const Call& call) { return !call.options.causal && run_unmasked(call); }); }},
    {"tiring", add_tiring},
    {"fatal", add_fatal},
    {"clocked", add_clocked},
    {"stale", add_stale},
    {"slow link", add_slow_link},
    {"only once", [] { std::getenv("HEED_BENCH_SOCKET") != nullptr ? std::exit(3) : bench::add("mine", run_heed); }},
    {"bad devices", add_bad_devices},
    {"backward", add_backward},
    {"cuda", add_cuda},
    {"page", add_for_page},
    {"printing", add_printing}};

}  // namespace
}  // namespace heed::test

int main(int argc, char** argv) {
  if (embedded_programs.contains(argv[1])) return embedded_programs.at(argv[1])(argc - 1, argv + 1);
  heed::test::sets.at(argv[1])();
  return heed::bench::run(argc - 1, argv + 1);
}
