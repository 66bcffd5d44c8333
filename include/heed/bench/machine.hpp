// The limits of the machine, measured with the back end that heed itself runs on.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>

#include "heed/core/parallel_for.hpp"
#include "heed/simd/avx2.hpp"
#include "heed/simd/avx512.hpp"
#include "heed/simd/neon.hpp"
#include "heed/simd/portable.hpp"

#define HEED_KERNEL_TEXT "heed/bench/machine.inl"
#include "heed/engine/each_back_end.inl"

namespace heed::detail::bench {

template <class Work>
double seconds(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// Returns `run(Machine())`, with the Machine of the context's back end.
template <class Run>
auto with_machine(const Context& context, const Run& run) {
  [[maybe_unused]] const Isa isa = choose_isa("bench", ContextAccess::isa(context));
#if HEED_X86
  if (isa == Isa::avx512) return run(avx512::Machine());
  if (isa == Isa::avx2) return run(avx2::Machine());
#elif HEED_ARM
  if (isa == Isa::neon) return run(neon::Machine());
#endif
  return run(portable::Machine());
}

/// Times `work(thread)` on every thread at once, and keeps its results from the optimiser.
inline double time_on_all_threads(Context& context, FunctionRef<float(Index)> work) {
  std::atomic<float> sink;
  return seconds([&] {
    parallel_for("bench", context, context.threads(), context.threads(),
                 [&](Index thread, Index) { sink = work(thread); });
  });
}

/// Floating-point operations per second in about `duration` seconds of nothing but multiply-adds on all the context's
/// threads.
inline double measure_peak(Context& context, double duration) {
  return with_machine(context, [&]<class Machine>(Machine) {
    const auto steps = static_cast<Index>(duration * 5e8);
    const volatile float factor = 0.5F;
    const double time = time_on_all_threads(context, [&](Index) { return Machine::multiply_add(steps, factor); });
    return Machine::operations_per_step * static_cast<double>(steps * context.threads()) / time;
  });
}

/// Bytes per second.
struct Bandwidth {
  double one_stream = 0;  // each thread reading straight through its share
  double best = 0;        // of one, two, four and eight streams for each thread
};

/// Reads an array on all the context's threads. A small one is read many times, and so from cache.
inline Bandwidth measure_bandwidth(Context& context, const float* data, Index count) {
  return with_machine(context, [&]<class Machine>(Machine) {
    Bandwidth bandwidth;
    const Index share = count / context.threads();
    const Index passes = ceil_div(1'000'000, max(share, 1));
    for (const auto read : {&Machine::template read<1>, &Machine::template read<2>, &Machine::template read<4>,
                            &Machine::template read<8>}) {
      const double time = time_on_all_threads(context, [&](Index thread) {
        const float* volatile start = data + thread * share;
        float sum = 0;
        for (Index pass = 0; pass < passes; ++pass) sum += read(start, share);
        return sum;
      });
      bandwidth.best = std::max(bandwidth.best, static_cast<double>(passes * count * size_of<float>) / time);
      if (bandwidth.one_stream == 0) bandwidth.one_stream = bandwidth.best;
    }
    return bandwidth;
  });
}

}  // namespace heed::detail::bench
