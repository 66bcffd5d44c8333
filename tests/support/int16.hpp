// What the tests of products in 16-bit integers share.
#pragma once

#include "support/support.hpp"

namespace heed::test {

/// A serial context for each way in which this back end can sum 16-bit integers. They must all give the same bits.
inline std::vector<Context> each_int16_form(Precision precision) {
  std::vector<Context> contexts;
  for (const char* ending : {"+novnni", "+nowinograd", "+winograd"}) {
    const IsaScope scope(std::string(active_isa()) + ending);
    contexts.emplace_back(precision);
  }
  return contexts;
}

/// The norm of the difference, over the norm of what was expected.
template <class T, class U, int Rank>
double relative_error(const Tensor<T, Rank>& found, const Tensor<U, Rank>& expected) {
  const Tensor<double, Rank> exact(expected.view());
  const auto miss = Tensor<double, Rank>(found) - exact;
  return std::sqrt(sum(miss * miss) / sum(exact * exact));
}

/// An element of a block of 384 is rounded to a step of the block's length / 46,300, which is sqrt(384 / 12) / 46,300 =
/// 1.2e-4 of a usual element. Two operands make that 1.7e-4 of a product's norm.
inline constexpr double int16_product_error = 2e-4;

}  // namespace heed::test
