// Calls that a fast context would take to 16-bit integers, in a file that never names Precision::fast().
#include <heed/heed.hpp>

heed::Tensor<float, 2> project_and_attend(const heed::Tensor<float, 2>& x, heed::Context& context) {
  return heed::attention(heed::matmul(x, x, context), x, x, {}, context);
}
