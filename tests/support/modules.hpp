// Small modules for tests of gradients.
#pragma once

#include "support/support.hpp"

namespace heed::test {

/// A module with nothing to learn, for the gradient of an input alone.
struct NoParameters {
  static void members(auto& /*self*/, auto&& /*visit*/) {}
};

/// Two arrays to learn, in double.
template <int Rank, int OtherRank = Rank>
struct Pair {
  using Compute = double;

  Learnable<double, Rank> a;
  Learnable<double, OtherRank> b;

  static void members(auto& self, auto&& visit) { visit("a", self.a), visit("b", self.b); }
};

/// A loss to which each element of y counts differently.
template <class Y>
auto weighted_sum(const Y& y) {
  return sum(y * randn<typename Y::Scalar>(y.extents(), 99));
}

/// Central differences in double, with a step of 6e-6, err by its square and by 1e-16 over it, times the size of the
/// loss and of its third derivative. Those stay below a thousand here.
inline ::testing::AssertionResult agrees(const GradientCheck& check) {
  if (check.error < 1e-7) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "the gradient of " << check.name << " is off by " << check.error;
}

}  // namespace heed::test
