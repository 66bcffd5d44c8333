#include "support/option_cases.hpp"

namespace heed::test {
namespace {

TEST(Attention, EveryOptionMatchesPyTorch) {
  const auto q = option_data("q");
  const auto k = option_data("k");
  const auto v = option_data("v");
  for (const auto& [name, options] : option_cases()) {
    const auto expected = option_data(name + ".out");
    EXPECT_TRUE(close(reference::attention(q, k, v, options), expected, rounding<double>)) << name;
    EXPECT_TRUE(close(attention(q, k, v, options), expected, rounding<double>)) << name;
    EXPECT_TRUE(close(attention(Heads(q), Heads(k), Heads(v), options), expected, rounding<float>)) << name;
  }
}

TEST(Attention, ReproducesThePublishedExample) {
  // Sebastian Raschka, "Understanding and Coding the Self-Attention Mechanism of Large Language Models From Scratch".
  const Checkpoint data(source_path("examples/data/worked_example.safetensors"));
  const auto project = [&](const char* name) { return Linear(data.read<float, 2>(name))(data.read<float, 2>("x")); };
  const auto q = project("wq");
  const auto k = project("wk");
  const auto scores = matmul(q, k.permute(1, 0));
  const auto weights = attention_weights(q, k);
  const auto context = attention(q, k, project("wv"));
  // Each tolerance is 1e-4, divided by the largest value because `close` multiplies by it.
  EXPECT_TRUE(close(scores[1], {8.5808, -7.6597, 3.2558, 1.0395, 11.1466, -0.4800}, 1e-4 / 11.1466));
  EXPECT_TRUE(close(weights[1], {0.2912, 0.0106, 0.0982, 0.0625, 0.4917, 0.0458}, 1e-4));
  EXPECT_TRUE(close(context[1],
                    {-1.5993, 0.0156,  1.2670,  0.0032,  -0.6460, -1.1407, -0.4908, -1.4632, 0.4747,  1.1926,
                     0.4506,  -0.7110, 0.0602,  0.7125,  -0.1628, -2.0184, 0.3838,  -2.1188, -0.8136, -1.5694,
                     0.7934,  -0.2911, -1.3640, -0.2366, -0.9564, -0.5265, 0.0624,  1.7084},
                    1e-4 / 2.1188));
}

TEST(Attention, TakesAnyEigenExpressionAndGivesAMatrix) {
  const auto rows = Random(1).normal<float, 2>({20, 8});
  const Eigen::MatrixXf x = rows.matrix();
  const auto expected = attention(rows, rows, rows);
  const auto out = attention(x, x.array() * 1.0F, x * Eigen::MatrixXf::Identity(8, 8));
  static_assert(std::is_same_v<decltype(out), const Eigen::MatrixXf>);
  EXPECT_TRUE(equal(out, expected));
  Eigen::MatrixXf wide = Eigen::MatrixXf::Zero(20, 12);
  attention_into(wide.rightCols(8), Eigen::Matrix<float, 20, 8>(x), x.transpose().eval().transpose(), rows.matrix());
  EXPECT_TRUE(equal(wide.rightCols(8), expected));
  EXPECT_TRUE(wide.leftCols(4).isZero(0));
  EXPECT_TRUE(close(attention(x.row(3), x, x), expected.slice(0, 3, 4), rounding<float>));
}

TEST(Weights, OfALongRowMatchTheReference) {
  Random random(2);
  const Heads q = random.normal({1, 2, 21, 8});
  const Heads k = random.normal({1, 1, 1500, 8});
  const auto keep = random.mask<2>({21, 1500}, 70);
  const AttentionOptions options{.keep = keep};
  EXPECT_TRUE(close(attention_weights(q, k, options), reference::attention_weights(q, k, options), rounding<float>));
}

TEST(Weights, CanBeChosenByHeadAndQuery) {
  Random random(1);
  const Heads q = random.normal({2, 4, 50, 8});
  const Heads k = random.normal({2, 2, 50, 8});
  const std::vector<Index> heads{3, 0};
  const std::vector<Index> queries{49, 14, 15, 16, 17, 31, 32, 0, 0};
  std::atomic<Index> sites = 0;
  const AttentionOptions options{
      .causal = true, .query_lengths = {50, 16}, .key_lengths = {50, 16}, .mask_mod = [&](Site) {
        return ++sites > 0;
      }};
  const Heads chosen = attention_weights(q, k, options, {.heads = heads, .queries = queries});
  EXPECT_LE(sites, 2 * chosen.size());  // two passes over the chosen rows, and no others
  const Heads all = reference::attention_weights(q, k, options);
  detail::for_each_index(Extents<3>(2, 2, 9), [&](const Extents<3>& at) {
    EXPECT_TRUE(close(chosen[at[0]][at[1]][at[2]],
                      all[at[0]][heads[detail::to_size(at[1])]][queries[detail::to_size(at[2])]], rounding<float>));
  });
  EXPECT_REFUSED(attention_weights(q, k, {}, {.heads = {4}}), "heads[0] must be a whole number from 0 to 3");
}

}  // namespace
}  // namespace heed::test
