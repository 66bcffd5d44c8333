// Makes one allocation of a call fail. Include it in one file of a program, since it replaces the allocator.
#pragma once

#include <functional>
#include <new>

#if !defined(HEED_SANITIZED)  // Sanitizers bring their own allocator.
#include "../../bench/count_allocations.hpp"
#endif

namespace heed::test {

#if defined(__GLIBC__) && !defined(HEED_SANITIZED)
inline constexpr bool can_fail_allocations = true;

/// Whether `call` threw, with its n-th allocation, from 1, made to fail.
inline bool fails_at(long n, const std::function<void()>& call) {
  struct Disarm {
    ~Disarm() { heap::failing = 0; }
  } const disarm;
  heap::failing = heap::allocations + n;
  try {
    call();
  } catch (const std::bad_alloc&) {
    return true;
  }
  return false;
}
#else
inline constexpr bool can_fail_allocations = false;

inline bool fails_at(long /*n*/, const std::function<void()>& call) {
  call();
  return false;
}
#endif

}  // namespace heed::test
