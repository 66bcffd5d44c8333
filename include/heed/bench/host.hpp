// The processor's name, and its caches.
#pragma once

#include <benchmark/benchmark.h>

#include <string>

#include "heed/bench/machine.hpp"
#include "heed/core/tensor.hpp"

namespace heed::detail::bench {

inline std::string processor_name() {
#if HEED_X86
  std::string name;
  for (unsigned leaf = 0x80000002; leaf <= 0x80000004; ++leaf)
    name.append(reinterpret_cast<const char*>(cpuid(leaf).data()), 16);
  name.resize(name.find_last_not_of(std::string(" \0", 2)) + 1);
  return name.erase(0, name.find_first_not_of(' '));
#elif HEED_ARM
  return "A 64-bit Arm processor";  // It has no instruction that gives a name.
#else
  return "A processor that is neither x86-64 nor 64-bit Arm";
#endif
}

/// A size in bytes that no cache holds: four times the largest, within limits.
inline Index beyond_caches() {
  double largest = 0;
  for (const auto& cache : benchmark::CPUInfo::Get().caches) largest = std::max<double>(largest, cache.size);
  return static_cast<Index>(std::clamp(4 * largest, 0x1p27, 0x1p30));
}

/// Fills the caches of the context's threads with other data. It only reads, so it leaves no lines for the next call
/// to write back.
inline void evict_caches(Context& context) {
  static const Tensor<float, 1> other = [] {
    auto ones = uninitialized<Tensor<float, 1>>(Extents<1>(beyond_caches() / size_of<float>));
    std::fill(ones.begin(), ones.end(), 1.0F);  // Pages of zeros could all be one page.
    return ones;
  }();
  const Index share = other.size() / context.threads();
  with_machine(context, [&]<class Machine>(Machine) {
    time_on_all_threads(context,
                        [&](Index thread) { return Machine::template read<1>(other.data() + thread * share, share); });
  });
}

}  // namespace heed::detail::bench
