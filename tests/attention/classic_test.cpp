#include "support/option_cases.hpp"

namespace heed::test {
namespace {

TEST(Classic, EachMechanismMatchesPyTorchOnBothKernels) {
  const auto all = option_data("q");
  const auto k = option_data("k");
  const auto v = option_data("v");
  const auto a = option_data<1>("a");
  const auto sharpness = option_data<1>("sharpness");
  const AttentionOptions options{.keep_keys = option_data<2, bool>("keep_keys")};
  for (const Index queries : {5, 1}) {
    const auto q = all.slice(2, 0, queries);
    const Tensor<double, 3> each(sharpness.reshape(2, 4, 5).slice(2, 0, queries));
    const std::map<std::string, classic::Scoring<Tensor<double, 4>>> mechanisms{
        {"dot", classic::dot(q, k)},
        {"general", classic::general(q, k, option_data<2>("w"))},
        {"additive", classic::additive(q, k, option_data<2>("wq"), option_data<2>("wk"), a)},
        {"concat", classic::concat(q, k, option_data<2>("w_concat"), a)},
        {"cosine", classic::cosine(q, k, each.reshape(each.size()))},
        {"temperature", classic::with_temperature(q, k, 0.7)},
        {"location", classic::location(q, option_data<2>("where"))}};
    for (const auto& [name, scoring] : mechanisms) {
      const auto expected = option_data("classic." + name);
      EXPECT_TRUE(close(attention(scoring, v, options), expected.slice(2, 0, queries), rounding<double>)) << name;
      const auto weights = attention_weights(scoring, options);
      EXPECT_TRUE(close(matmul(weights[1][3], v[1][1]), expected[1][3].slice(0, 0, queries), rounding<double>)) << name;
    }
  }
}

TEST(Classic, CosineTakesKeysOfAnyLength) {
  // Against the query, the cosines are 0.6 whatever the length. But a key is divided by at least 1e-8, so that of
  // length 5e-9 scores 0.3, and that of zeros 0.
  const Tensor<float, 2> q({1, 2}, {2, 0});
  const Tensor<float, 2> k({4, 2}, {3, 4, 3e30F, 4e30F, 3e-9F, 4e-9F, 0, 0});
  const double all = 2 * std::exp(1.2) + std::exp(0.6) + 1;
  EXPECT_TRUE(close(attention_weights(classic::cosine(q, k, 2.0)),
                    {std::exp(1.2) / all, std::exp(1.2) / all, std::exp(0.6) / all, 1 / all}, rounding<float>));
}

TEST(Classic, AdditiveByHand) {
  // Scores 2 tanh(1 + [0, -1]) = [1.523188, 0], so the first weight is 1 / (1 + e^-1.523188) = 0.821007.
  const Eigen::MatrixXf one = Eigen::MatrixXf::Ones(1, 1);
  const Eigen::MatrixXf weights = attention_weights(classic::additive(one, Eigen::Vector2f(0, -1), one, one, 2 * one));
  EXPECT_TRUE(close(weights, {0.821007, 0.178993}, 1e-6));
  EXPECT_REFUSED(classic::general(one, one, Eigen::MatrixXf::Ones(2, 1)), "q has 1 features, but its weight takes 2");
  EXPECT_REFUSED(classic::with_temperature(one, one, 0), "must be positive");
}

}  // namespace
}  // namespace heed::test
