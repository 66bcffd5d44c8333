#include <unsupported/Eigen/AutoDiff>
#include "support/support.hpp"

namespace heed::test {
namespace {

TEST(Reference, TheTextbookStepsByHand) {
  // Q K' / sqrt(4) = [[2, 0], [0, 2]]. Causal leaves row 0 one key; row 1 weighs 1 / (1 + e^2) = 0.119203 and the rest.
  const Eigen::MatrixXd x{{1, 1, 1, 1}, {1, -1, 1, -1}};
  EXPECT_TRUE(close(reference::softmax(reference::causal_mask(reference::scaled_dot_product(x, x))),
                    {1, 0, 0.119203, 0.880797}, 1e-6));
  EXPECT_TRUE(equal(reference::project(x, Eigen::MatrixXd{{1, 2, 3, 4}}, Eigen::VectorXd{{10}}), {20, 8}));
  EXPECT_REFUSED(reference::project(x, Eigen::MatrixXd(1, 3)), "do not fit");
}

TEST(Reference, TheTextbookLayerMatchesPyTorch) {
  const auto read = [](const std::string& name) {
    return fixture("layers").read<double, 2>("torch_no_bias.attn." + name);
  };
  const auto fused = read("in_proj_weight");
  const auto output = read("out_proj.weight");
  const auto x = fixture("layers").read<double, 3>("torch_no_bias.x");
  const auto expected = fixture("layers").read<double, 3>("torch_no_bias.out");
  const reference::Projections<double> w{fused.matrix().topRows(8), fused.matrix().middleRows(8, 8),
                                         fused.matrix().bottomRows(8), output.matrix()};
  EXPECT_TRUE(close(reference::multi_head_attention(x[0].matrix(), x[0].matrix(), w, 2), expected[0], rounding<float>));
}

TEST(Reference, RunsInLongDouble) {
  using Column = Eigen::Matrix<long double, Eigen::Dynamic, 1>;
  const long double first =
      reference::attention(reference::Matrix<long double>{{1}}, Column{{1, 0}}, Column{{1, 0}})(0, 0);
  EXPECT_LE(std::abs(first - 1 / (1 + std::exp(-1.0L))), 2 * std::numeric_limits<long double>::epsilon());
}

TEST(Reference, CarriesDerivatives) {
  // With K = V = [1, 0] the output is s = 1 / (1 + e^-q), whose slope is s (1 - s) = 0.196612 at q = 1.
  using Dual = Eigen::AutoDiffScalar<Eigen::VectorXd>;
  reference::Matrix<Dual> q(1, 1);
  reference::Matrix<Dual> k(3, 1);
  q << Dual(1, 1, 0);
  k << Dual(1), Dual(0), Dual(9);
  const Dual out = reference::attention(q, k, k, {.causal = true, .align = Align::offset(1)})(0, 0);
  EXPECT_NEAR(out.value(), 0.731059, 1e-6);
  EXPECT_NEAR(out.derivatives()(0), 0.196612, 1e-6);
  const reference::Matrix<Dual> one = reference::Matrix<Dual>::Ones(1, 1);
  EXPECT_NEAR(reference::multi_head_attention(q, k.topRows(2), {one, one, one, one}, 1)(0, 0).derivatives()(0),
              0.196612, 1e-6);
}

}  // namespace
}  // namespace heed::test
