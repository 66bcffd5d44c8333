#include "support/support.hpp"

namespace heed::test {
namespace {

template <class T>
void check_operations() {
  const Checkpoint& data = fixture("operations");
  const auto x = data.read<T, 3>("x");
  const auto weight = data.read<T, 1>("weight");
  const auto check = [&](const Tensor<T, 3>& out, const std::string& name) {
    EXPECT_TRUE(close(out, data.read<double, 3>(name + ".out"), rounding<T> / 8)) << name;
  };
  check(softmax(x), "softmax");
  check(gelu(x), "gelu");
  check(gelu_tanh(x), "gelu_tanh");
  check(silu(x), "silu");
  check(layer_norm(x, weight, data.read<T, 1>("bias"), 1e-5), "layer_norm");
  check(rms_norm(x, weight, 1e-6), "rms_norm");
  check(embedding(data.read<T, 2>("table"), data.read<int, 2>("ids")), "embedding");
}

TEST(Operations, MatchPyTorch) {
  check_operations<float>();
  check_operations<double>();
}

TEST(Operations, HandleInfinitiesAndNan) {
  const Eigen::MatrixXf x{{0, -inf, 0}, {-inf, -inf, -inf}, {0, nan, 1}, {1000, 1000, -1000}};
  EXPECT_TRUE(equal(softmax(x), {0.5, 0, 0.5, 0, 0, 0, nan, nan, nan, 0.5, 0.5, 0}));
  const Eigen::RowVector3f extreme(-1000, 1000, nan);
  for (const auto& out : {gelu(extreme), gelu_tanh(extreme), silu(extreme)})
    EXPECT_TRUE(close(out, {0, 1000, nan}, 1e-7));
}

TEST(Operations, ElementwiseOnesMayWriteOverTheirInput) {
  Tensor<float, 1> x({200});
  std::iota(x.begin(), x.end(), 0.0F);
  add_into(x, x, x);
  add_into(x.slice(0, 1, 200), x.slice(0, 0, 199), Tensor<float, 1>({199}));
  EXPECT_EQ(x(199), 2 * 198);
  EXPECT_EQ(x(65), 2 * 64);
  EXPECT_TRUE(equal(multiply(x.slice(0, 1, 4), x.slice(0, 2, 5)), {0, 8, 24}));
  EXPECT_REFUSED(add(x, x.slice(0, 0, 3)), "[200] and [3] do not broadcast together");
  EXPECT_REFUSED(softmax_into(x, x), "out shares elements with x");
  EXPECT_REFUSED(rms_norm(x, x.slice(0, 0, 3), 1e-6), "one element for each of 200 features");
}

TEST(Operations, EmbeddingChecksItsIds) {
  const Tensor<Half, 2> table(Eigen::Matrix2f{{1, 2}, {3, 4}});
  EXPECT_TRUE(equal(embedding(table, std::vector{1, 1, 0}), Tensor<float, 2>({3, 2}, {3, 4, 3, 4, 1, 2})));
  EXPECT_REFUSED(embedding(table, std::vector{0, 2}), "token 1 has id 2, but the table has 2 rows");
}

TEST(Operations, SinusoidalPositions) {
  // At position 1 and width 4, the angles are 1 and 1 / 10000^(2/4) = 0.01.
  EXPECT_TRUE(close(sinusoidal_positions(2, 4), {0, 1, 0, 1, 0.841471, 0.540302, 0.010000, 0.999950}, 1e-6));
}

TEST(Operations, MaskedMeanSkipsHiddenTokens) {
  const Tensor<float, 3> x({2, 3, 1}, {1, nan, 3, nan, nan, nan});
  EXPECT_TRUE(equal(masked_mean(x, Eigen::MatrixXi{{1, 0, 1}, {0, 0, 0}}), {2, 0}));
  EXPECT_REFUSED(masked_mean(x, Eigen::MatrixXi(3, 2)), "keep must be [2, 3]");
}

TEST(Operations, RunDownAnEigenVector) {
  const Eigen::Vector3f x(1, 2, 3);
  const Eigen::VectorXf ones = Eigen::VectorXf::Ones(3);
  static_assert(std::is_same_v<decltype(softmax(x)), Eigen::VectorXf>);
  const Eigen::Vector3f shares(0.09003057F, 0.24472847F, 0.66524096F);  // e^x / (e + e^2 + e^3)
  EXPECT_TRUE(close(softmax(x), shares, rounding<float>));
  EXPECT_TRUE(close(softmax(x.transpose()), shares.transpose(), rounding<float>));
  Eigen::MatrixXf columns = Eigen::MatrixXf::Zero(3, 2);
  softmax_into(columns.col(1), x + ones);
  EXPECT_TRUE(close(columns.col(1), shares, rounding<float>));
  EXPECT_TRUE(equal(softmax(Eigen::MatrixXf(x)), ones)) << "a matrix of one column is three rows";

  // The mean is 2, the variance 2/3, and the mean square 14/3.
  EXPECT_TRUE(close(layer_norm(x, ones, ones, 0), ones + Eigen::Vector3f(-1, 0, 1) * std::sqrt(1.5F), rounding<float>));
  EXPECT_TRUE(close(rms_norm(x, ones, 0), x * std::sqrt(3.0F / 14), rounding<float>));

  // With g = (1, 0, 0) and n the normalised x, dx = (g - mean g - n mean(g n)) / deviation.
  const Eigen::Vector3f g(1, 0, 0);
  const auto centred = layer_norm_backward(g, x, ones, 0);
  EXPECT_TRUE(close(centred.x, Eigen::Vector3f(1, -2, 1) * std::sqrt(1.5F) / 6, rounding<float>));
  EXPECT_TRUE(close(centred.weight, {-std::sqrt(1.5), 0, 0}, rounding<float>));
  EXPECT_TRUE(equal(centred.bias, {1, 0, 0}));
  EXPECT_TRUE(close(rms_norm_backward(g, x, ones, 0).x, (g - x / 14) * std::sqrt(3.0F / 14), rounding<float>));
}

TEST(Operations, MaskedMeanTakesWideRowsOfAnyTypeAndStrides) {
  Random random(1);
  const auto x = random.normal<Half, 3>({2, 70, 2100});
  const Eigen::MatrixXi keep = Eigen::MatrixXi::Ones(2, 70);
  Eigen::MatrixXd expected(2, 2100);
  for (Index b = 0; b < 2; ++b) expected.row(b) = x[b].matrix().cast<double>().colwise().mean();
  EXPECT_TRUE(close(masked_mean(x, keep), expected, rounding<Half>));
  Eigen::MatrixXf by_columns(2, 2100);
  masked_mean_into(by_columns, Tensor<float, 3>(x), keep, Context(3));
  EXPECT_TRUE(close(by_columns, expected, rounding<float>));
}

TEST(Operations, MaskedMeanHasTheSameBitsForAnyLayoutAndMask) {
  Random random(2);
  for (const Index width : {3, 32, 75}) {
    auto x = random.normal<float, 2>({700, width});
    const auto keep = random.mask<1>({700}, 80);
    Eigen::RowVectorXd total = Eigen::RowVectorXd::Zero(width);
    for (Index token = 0; token < 700; ++token) {
      if (keep(token)) total += x.matrix().row(token).cast<double>();
      if (!keep(token)) x[token] = nan;
    }
    const auto found = masked_mean(x, keep);
    EXPECT_TRUE(close(found.unsqueeze(0), total / static_cast<double>(sum(keep)), rounding<float>));
    const Tensor<float, 2> columns(x.transpose());
    EXPECT_TRUE(equal(masked_mean(columns.transpose(), keep, Context(3)), found));
    EXPECT_TRUE(equal(masked_mean(Scrambled(x, random).view, Tensor<int, 1>(keep)), found));
  }
}

TEST(Operations, EmbeddingWidensATableOfAnyLayout) {
  const auto table = Random(3).normal<Half, 2>({50, 300});
  const Tensor<Half, 2> columns(table.transpose());
  const Tensor<int, 2> ids({2, 3}, {49, 0, 7, 7, 16, 33});
  Tensor<float, 3> expected({2, 3, 300});
  for (Index i = 0; i < expected.size(); ++i) expected.data()[i] = table(ids.data()[i / 300], i % 300);
  EXPECT_TRUE(equal(embedding(columns.transpose(), ids), expected));
  EXPECT_TRUE(equal(embedding(columns.transpose(), ids[1]), expected[1]));
  EXPECT_TRUE(equal(Embedding<Half>(table)(ids), expected));
  EXPECT_REFUSED(embedding(table, std::vector<std::int8_t>{3, -1}), "token 1 has id -1");
}

TEST(Operations, EmbeddingTakesABatchOfIdsWithAnyStrides) {
  const Eigen::Matrix<int, 2, 3> ids{{0, 1, 2}, {2, 2, 0}};
  const Tensor<float, 2> table({3, 1}, {10, 20, 30});
  const auto rows = embedding(table, ids);
  EXPECT_TRUE(equal(rows, {10, 20, 30, 30, 30, 10}));
  EXPECT_TRUE(equal(embedding_backward(rows, ids, 4), {20, 20, 90, 0}));
}

}  // namespace
}  // namespace heed::test
