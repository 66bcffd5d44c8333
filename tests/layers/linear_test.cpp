#include "support/support.hpp"

namespace heed::test {
namespace {

TEST(Linear, ByHand) {
  const Linear linear(Eigen::MatrixXf{{1, 2, 3}, {4, 5, 6}}, Eigen::Vector2f(10, 20));
  EXPECT_TRUE(equal(linear(Eigen::MatrixXf{{1, 0, -1}, {1, 1, 1}}), {8, 18, 16, 35}));
  EXPECT_TRUE(equal(linear.weight(), {1, 2, 3, 4, 5, 6}));
  EXPECT_REFUSED(linear(Eigen::MatrixXf(3, 2)), "x must have 3 features in each row, but is [3, 2]");
  EXPECT_REFUSED(Linear(Eigen::MatrixXf::Zero(2, 3), Eigen::Vector3f::Zero()), "one element for each of 2 features");
}

template <class T>
void check_linear() {
  using S = ComputeType<T>;
  Random random(1);
  Context context(3);
  for (int trial = 0; trial < 25; ++trial) {
    const Index inputs = random.one_of({0, 1, 7, 64, 257, 600});
    const Index rows = random.one_of({1, 2, 3, 8, 9, 80});
    const auto linear = Linear<T>::random(inputs, random.between(1, 150), 5);
    const auto x = random.normal<S, 3>({2, rows, inputs});
    const auto out = linear(x, context);
    const Tensor<double, 2> weight(linear.weight());
    const Tensor<double, 1> bias(linear.bias());
    const Tensor<double, 2> second(x[1]);
    ASSERT_TRUE(close(
        out[1], reference::project(second.matrix(), weight.matrix(), Eigen::VectorXd::Map(bias.data(), bias.size())),
        rounding<S>));
    ASSERT_TRUE(equal(linear(x[1].slice(0, rows - 1, rows)), out[1].slice(0, rows - 1, rows)));
    ASSERT_TRUE(equal(linear(reference::Matrix<S>(x[0].matrix())), out[0]));
  }
}

TEST(Linear, MatchesEigenAndGivesARowTheSameBitsInAnyCompany) {
  check_linear<float>();
  check_linear<double>();
  check_linear<Half>();
  check_linear<Bfloat>();
}

TEST(Linear, TheSignOfAZeroDoesNotDependOnOtherRows) {
  const Linear linear(Eigen::MatrixXf::Constant(1, 3, -1), Eigen::VectorXf::Constant(1, -0.0F));
  for (const Index rows : {1, 16}) EXPECT_TRUE(std::signbit(linear(Eigen::MatrixXf::Zero(rows, 3))(0, 0))) << rows;
}

TEST(Linear, RandomIsUniformAndSeeded) {
  const auto weight = Linear<float>::random(100, 100, 1).weight();
  EXPECT_TRUE(equal(Linear<float>::random(100, 100, 1).weight(), weight));
  EXPECT_FALSE(equal(Linear<float>::random(100, 100, 2).weight(), weight));
  EXPECT_LE(weight.matrix().cwiseAbs().maxCoeff(), 0.1F);
  EXPECT_NEAR(weight.matrix().squaredNorm(), 100.0 / 3, 1.5);  // 10,000 x 0.1^2 / 3, with a deviation of 0.3
}

}  // namespace
}  // namespace heed::test
