#include "machine.hpp"

#include <algorithm>
#include <atomic>
#include <heed/engine/dispatch.hpp>

#define HEED_KERNEL_TEXT "machine.inl"
#include <heed/engine/each_back_end.inl>

namespace bench {
namespace {

using heed::Index;

/// Times `work(thread)` on every thread at once, and keeps its results from the optimiser.
template <class Work>
double time_on_all_threads(heed::Context& context, const Work& work) {
  static std::atomic<float> sink;
  return seconds([&] {
    heed::detail::parallel_for("bench", context, context.threads(), context.threads(),
                               [&](Index thread, Index) { sink = work(thread); });
  });
}

}  // namespace

double measure_peak(heed::Context& context, double duration) {
  double peak = 0;
  heed::detail::dispatch("bench", context, [&](auto back_end) {
    using Machine = decltype(machine_of(back_end));
    const auto steps = static_cast<Index>(duration * 5e8);
    const volatile float factor = 0.5F;
    const double time = time_on_all_threads(context, [&](Index) { return Machine::multiply_add(steps, factor); });
    peak = Machine::operations_per_step * static_cast<double>(steps * context.threads()) / time;
  });
  return peak;
}

Bandwidth measure_bandwidth(heed::Context& context, const float* data, Index count) {
  Bandwidth bandwidth;
  heed::detail::dispatch("bench", context, [&](auto back_end) {
    using Machine = decltype(machine_of(back_end));
    const Index share = count / context.threads();
    for (const auto read : {&Machine::template read<1>, &Machine::template read<2>, &Machine::template read<4>,
                            &Machine::template read<8>}) {
      const double time =
          time_on_all_threads(context, [&](Index thread) { return read(data + thread * share, share); });
      bandwidth.best = std::max(bandwidth.best, static_cast<double>(count) * sizeof(float) / time);
      if (bandwidth.one_stream == 0) bandwidth.one_stream = bandwidth.best;
    }
  });
  return bandwidth;
}

}  // namespace bench
