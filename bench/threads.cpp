// What a pool costs when it has nothing to do, and when it has more threads than there are cores.
#include <ctime>
#include <thread>

#include "harness.hpp"

namespace bench {
namespace {

[[maybe_unused]] const bool threads_registered = [] {
  add("threads/idle", [](benchmark::State& state) {
    Call call(suite()[2], 8);
    call();
    const std::clock_t before = std::clock();
    for ([[maybe_unused]] auto round : state) std::this_thread::sleep_for(std::chrono::seconds(1));
    state.counters["cpu_ms_in_1_s"] = 1e3 * static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC;
  })->Iterations(1);
  for (const Workload& workload : suite()) {
    if (workload.name != "gpt2" && workload.name != "decode-gpt2") continue;
    add_pair(
        "threads/four_per_core_over_one/" + workload.name,
        [&workload](benchmark::State& state) {
          const auto cores = static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
          Call enough(workload, cores);
          Call crowd(workload, 4 * cores);
          const auto repeat = [](Call& call) {
            return [&call] {
              for (int i = 0; i < 20; ++i) call();
            };
          };
          measure_against(state, repeat(enough), repeat(crowd));
        },
        10);
  }
  return true;
}();

}  // namespace
}  // namespace bench
