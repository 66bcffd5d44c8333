// With no build type this is compiled at -O0, where a vector passed out of its target region would crash.
#include <heed/heed.hpp>
#ifdef WITH_FILES
#include <heed/io.hpp>
#endif
#if defined(WITH_COMPILED) && !defined(HEED_SEPARATE_KERNELS)
#error "heed::compiled must keep the kernels out of this file"
#endif

int main() {
  const Eigen::MatrixXf zeros = Eigen::MatrixXf::Zero(20, 1);
  const Eigen::MatrixXf v = Eigen::VectorXf::LinSpaced(20, 0, 19);
  const Eigen::MatrixXf means = heed::attention(zeros, zeros, v, {.causal = true});
#ifdef WITH_FILES
  heed::write_npy("means.npy", means);
  if (heed::npy_shape("means.npy")[0] != 20) return 1;
#endif
  return means.isApprox(v / 2) && heed::attention(zeros.topRows(1), zeros, v).isApprox(means.bottomRows(1)) ? 0 : 1;
}
