// Counts allocations and locks. It replaces the allocator, so the tests that include it are a program of their own.
#pragma once

#include <pthread.h>

#include <atomic>
#include <functional>

#include "../../bench/count_allocations.hpp"

#if defined(__linux__) && defined(__GLIBC__)
namespace heed::test {

inline std::atomic<long> locks = 0;

inline long allocations_in(const std::function<void()>& steps) {
  const long before = heap::allocations + locks;
  steps();
  return heap::allocations + locks - before;
}

}  // namespace heed::test

// NOLINTBEGIN(readability-identifier-naming, misc-definitions-in-headers)
extern "C" {
int __real_pthread_mutex_lock(pthread_mutex_t*);
int __wrap_pthread_mutex_lock(pthread_mutex_t* mutex) {
  ++heed::test::locks;
  return __real_pthread_mutex_lock(mutex);
}
}
// NOLINTEND(readability-identifier-naming, misc-definitions-in-headers)
#endif
