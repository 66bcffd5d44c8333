#include "heap.hpp"

#include <cmath>

#include "count_allocations.hpp"

double bench::peak_heap(const std::function<void()>& work) {
#if defined(__GLIBC__)
  return static_cast<double>(heap::peak_during(work));
#else
  work();
  return std::nan("");
#endif
}
