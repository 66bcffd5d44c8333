// The version, Index, and the few macros that differ between compilers.
#pragma once

#include "heed/core/requirements.hpp"

#include <Eigen/Core>
#include <concepts>
#include <cstdint>
#include <limits>

#define HEED_VERSION_MAJOR 0
#define HEED_VERSION_MINOR 3
#define HEED_VERSION_PATCH 0

#if !EIGEN_VERSION_AT_LEAST(3, 4, 0)
#error "heed needs Eigen 3.4 or later"
#endif

#if defined(__cpp_exceptions) || defined(_CPPUNWIND)
#define HEED_EXCEPTIONS 1
#else
#define HEED_EXCEPTIONS 0
#endif

#if defined(__SANITIZE_ADDRESS__)
#define HEED_ADDRESS_SANITIZER
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define HEED_ADDRESS_SANITIZER
#endif
#endif

#if defined(__GNUC__)
#define HEED_INLINE inline __attribute__((always_inline))
#define HEED_NOINLINE __attribute__((noinline))
#define HEED_COLD __attribute__((noinline, cold))
#else
#define HEED_INLINE __forceinline
#define HEED_NOINLINE __declspec(noinline)
#define HEED_COLD __declspec(noinline)
#endif

// GCC optimises a body again at each level of a chain of HEED_INLINE functions. So a large one at the foot of a chain
// is HEED_FLATTENED instead, and each chain that reaches it has HEED_FLATTEN at its head, which inlines it there at
// once.
#if defined(__GNUC__) && !defined(__clang__) && defined(__OPTIMIZE__)
#define HEED_FLATTEN __attribute__((flatten))
#define HEED_FLATTENED inline
#else
#define HEED_FLATTEN
#define HEED_FLATTENED HEED_INLINE
#endif

// Marks a plain function that, like the kernels, is compiled in only one file under HEED_SEPARATE_KERNELS.
#ifdef HEED_SEPARATE_KERNELS
#define HEED_SEPARABLE
#else
#define HEED_SEPARABLE inline
#endif

// An array of vectors lives in registers only if every loop over it is unrolled, which -O2 does not promise.
// A build that does not need the speed may define this as nothing, and compile sooner.
#ifndef HEED_UNROLL
#if defined(__clang__)
#define HEED_UNROLL _Pragma("unroll")
#elif defined(__GNUC__)
#define HEED_UNROLL _Pragma("GCC unroll 16")
#else
#define HEED_UNROLL
#endif
#endif

// No pass of the next loop reads what another writes. At -O2, GCC vectorises no loop for which it would have to check,
// and unrolls none.
#if defined(__GNUC__) && !defined(__clang__)
#define HEED_INDEPENDENT _Pragma("GCC ivdep") _Pragma("GCC unroll 4")
#else
#define HEED_INDEPENDENT
#endif

namespace heed {

/// The signed type of every size and index. It is as wide as a pointer.
using Index = Eigen::Index;

namespace detail {

constexpr Index ceil_div(Index n, Index step) { return (n + step - 1) / step; }
constexpr Index round_up(Index n, Index step) { return ceil_div(n, step) * step; }

// Unlike those of std, these take an Index and a literal together.
constexpr Index min(Index a, Index b) { return a < b ? a : b; }
constexpr Index max(Index a, Index b) { return a < b ? b : a; }

/// An index for the standard containers, which count without a sign.
constexpr std::size_t to_size(Index n) { return static_cast<std::size_t>(n); }

/// Any integer as an Index. Where that is narrower, one that does not fit becomes the nearest that does, which every
/// check of a size refuses.
template <std::integral I>
constexpr Index to_index(I n) {
  if constexpr (sizeof(I) > sizeof(Index)) {
    if (n > I{(std::numeric_limits<Index>::max)()}) return (std::numeric_limits<Index>::max)();
    if constexpr (std::is_signed_v<I>) {
      if (n < I{(std::numeric_limits<Index>::min)()}) return (std::numeric_limits<Index>::min)();
    }
  }
  return static_cast<Index>(n);
}

/// The most bytes in a block of memory or a file, and elements in an array. The sum of two of the first still fits an
/// Index, and so do the bytes of the second.
inline constexpr Index most_bytes = (std::numeric_limits<Index>::max)() / (sizeof(Index) < 8 ? 2 : 64);
inline constexpr Index most_elements = (std::numeric_limits<Index>::max)() / (sizeof(Index) < 8 ? 16 : 64);

/// The kernels' buffers on the stack are this many times smaller on a 32-bit platform, since WebAssembly's is 64 KB.
inline constexpr Index stack_divisor = sizeof(Index) < 8 ? 4 : 1;

template <class T>
inline constexpr Index size_of = static_cast<Index>(sizeof(T));

/// A public class keeps what the rest of the library needs of it in a member called `private_`, and befriends this.
struct PrivateAccess {
  template <class T>
  static auto& of(T& object) {
    return object.private_;
  }

  /// Whether T is itself such a class, and not only derived from one.
  template <class T>
  static constexpr bool declares_private() {
    return requires { requires std::same_as<decltype(&T::private_), decltype(T::private_) T::*>; };
  }

  template <class T, class Private>
  static T make(Private contents) {
    T object;
    object.private_ = std::move(contents);
    return object;
  }
};

}  // namespace detail
}  // namespace heed
