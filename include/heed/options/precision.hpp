#pragma once

#include "heed/core/config.hpp"

namespace heed {

class Context;

namespace detail {

template <class T>
struct PrefillKernel;

/// Finds the kernel for Precision::fast() on a context's back end, or null if that has none.
using FindFastKernel = const PrefillKernel<float>* (*)(const char* function, const Context& context);

}  // namespace detail

/// The arithmetic that attention may use.
///
/// Use: auto y = heed::attention(q, k, v, {.precision = heed::Precision::fast()});
class Precision {
 public:
  Precision() = default;

  /// Every product is in the compute type. This is the default.
  static Precision full() { return {}; }

  /// Permits products in 16-bit integers, where they are faster; docs/contract.md gives their error. It is a template
  /// only so that a file which does not call it need not compile their kernels.
  template <class = void>
  static Precision fast();

  bool operator==(const Precision& other) const { return (private_ == nullptr) == (other.private_ == nullptr); }

 private:
  friend detail::PrivateAccess;
  detail::FindFastKernel private_ = nullptr;
};

}  // namespace heed
