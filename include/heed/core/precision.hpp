#pragma once

#include "heed/core/config.hpp"

namespace heed {

class Context;

namespace detail {

struct FastKernels;

/// Finds the kernels for Precision::fast() on a context's back end, or null if that has none.
using FindFastKernels = const FastKernels* (*)(const char* function, const Context& context);

struct PrecisionParts {
  bool is_given = false;
  FindFastKernels find_fast = nullptr;
};

}  // namespace detail

/// The arithmetic of products. A Context has one for all its calls, and attention's options may overrule that.
///
/// Use: heed::Context quick(4, heed::Precision::fast()); auto y = heed::matmul(x, x.transpose(), quick);
class Precision {
 public:
  /// The default. In a call's options it means the Context's precision, and in a Context it means `full`.
  Precision() = default;

  /// Every product is in the compute type.
  static Precision full() { return detail::PrivateAccess::make<Precision>(detail::PrecisionParts{true}); }

  /// Permits products in 16-bit integers, where they are faster; docs/contract.md gives their error. It is a template
  /// only so that a file which does not call it need not compile their kernels.
  template <class = void>
  static Precision fast();

  bool operator==(const Precision& other) const {
    return private_.is_given == other.private_.is_given &&
           (private_.find_fast == nullptr) == (other.private_.find_fast == nullptr);
  }

 private:
  friend detail::PrivateAccess;
  detail::PrecisionParts private_;
};

namespace detail {

/// Unlike a comparison with Precision::fast(), this compiles no kernel.
inline bool is_fast(const Precision& precision) { return PrivateAccess::of(precision).find_fast != nullptr; }

}  // namespace detail
}  // namespace heed
