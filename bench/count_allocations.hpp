// Replaces glibc's malloc, which both operator new and Eigen call, with one that keeps count. Include it in one file of
// a program. The benchmarks and the tests share it.
#pragma once

#include <atomic>
#include <cstdlib>

#if defined(__GLIBC__)
#include <malloc.h>

namespace heap {

inline std::atomic<long> allocations = 0;
inline std::atomic<long> bytes_in_use = 0;
inline std::atomic<long> peak_bytes = 0;

inline std::atomic<long> failing = 0;  // The allocation that brings `allocations` to this number fails.

inline bool fails() { return ++allocations == failing; }

inline void* count_allocation(void* memory) {
  const long now = bytes_in_use += static_cast<long>(malloc_usable_size(memory));
  if (now > peak_bytes) peak_bytes = now;
  return memory;
}

inline void* count_release(void* memory) {
  bytes_in_use -= static_cast<long>(malloc_usable_size(memory));
  return memory;
}

/// The most bytes in use at once during `work`, beyond those in use before it.
template <class Work>
long peak_during(const Work& work) {
  const long before = peak_bytes = bytes_in_use.load();
  work();
  return peak_bytes - before;
}

}  // namespace heap

// NOLINTBEGIN(readability-identifier-naming, misc-definitions-in-headers)
extern "C" {
void* __libc_malloc(std::size_t);
void* __libc_calloc(std::size_t, std::size_t);
void* __libc_realloc(void*, std::size_t);
void* __libc_memalign(std::size_t, std::size_t);
void __libc_free(void*);

void* malloc(std::size_t size) noexcept {
  return heap::fails() ? nullptr : heap::count_allocation(__libc_malloc(size));
}
void* calloc(std::size_t items, std::size_t size) noexcept {
  return heap::fails() ? nullptr : heap::count_allocation(__libc_calloc(items, size));
}
void* realloc(void* old, std::size_t size) noexcept {
  return heap::fails() ? nullptr : heap::count_allocation(__libc_realloc(heap::count_release(old), size));
}
void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  return heap::fails() ? nullptr : heap::count_allocation(__libc_memalign(alignment, size));
}
void free(void* memory) noexcept { __libc_free(heap::count_release(memory)); }
}
// NOLINTEND(readability-identifier-naming, misc-definitions-in-headers)
#endif
