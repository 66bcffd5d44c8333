#include "support/support.hpp"

namespace heed::test {
namespace {

TEST(Rope, BothPairings) {
  const Eigen::RowVector4f x(1, 2, 3, 4);
  EXPECT_TRUE(close(Rope(4, Pairing::interleaved)(x, 1), {-1.142640, 1.922076, 2.959851, 4.029800}, 3e-7));
  EXPECT_TRUE(close(Rope(4, Pairing::half_split)(x, 1), {-1.984111, 1.959901, 2.462378, 4.019800}, 3e-7));
}

TEST(Rope, AnglesAreInDoubleAndPositionsIn64Bits) {
  Eigen::RowVectorXf x = Eigen::RowVectorXf::Unit(128, 2);
  EXPECT_TRUE(close(Rope(128, Pairing::interleaved)(x, 131071).middleCols(2, 2), {-0.978271, -0.207331}, 1e-6));
  const Index far = (Index{1} << 40) + 1;
  const auto angle = static_cast<double>(far);
  EXPECT_TRUE(close(Rope::with_frequencies(2, Pairing::interleaved, {1})(Eigen::RowVector2f(1, 0), far),
                    {std::cos(angle), std::sin(angle)}, 1e-7));
}

TEST(Rope, SinesAndCosinesMatchTheStandardLibraryAtAnyAngle) {
  const std::vector<double> frequencies{1, 0.7, 0.31, 0.05, 1e-3, 3e-5, 1e-9, 0, 2.5};
  Eigen::RowVectorXd x = Eigen::RowVectorXd::Zero(18);
  x.head(9).setOnes();
  const Rope rope = Rope::with_frequencies(18, Pairing::half_split, frequencies);
  for (Index position = 1; position < Index{1} << 30; position += position / 3 + 1) {
    const Eigen::ArrayXd angles = Eigen::ArrayXd::Map(frequencies.data(), 9) * static_cast<double>(position);
    Eigen::RowVectorXd expected(18);
    for (Index i = 0; i < 9; ++i)
      std::tie(expected(i), expected(9 + i)) = std::pair(std::cos(angles(i)), std::sin(angles(i)));
    // The reduced angle, up to pi, is rounded twice; the series and the doubling add a few roundings of 1.
    ASSERT_TRUE(close(rope(x, position), expected, 8 * std::numeric_limits<double>::epsilon())) << position;
  }
}

TEST(Rope, RotatesOnlyItsWidth) {
  // One pair, by 1 radian: [cos 1 - 2 sin 1, 2 cos 1 + sin 1].
  EXPECT_TRUE(close(Rope(4, Pairing::half_split, {.width = 2})(Eigen::RowVector4f(1, 2, 3, 4), 1),
                    {-1.142640, 1.922076, 3, 4}, 3e-7));
}

TEST(Rope, TakesPositionsBySequenceOrByToken) {
  const Rope rope(200, Pairing::half_split);
  const Heads x = Random(1).normal({2, 3, 2, 200});
  const Heads expected = rope(x, Positions::starts({5, 90}));
  EXPECT_TRUE(equal(rope(x[1][2].slice(0, 1, 2), 91), expected[1][2].slice(0, 1, 2)));
  Heads in_place = x;
  rope.apply_into(in_place, in_place, Positions::per_token(Eigen::Matrix2i{{5, 6}, {90, 91}}));
  EXPECT_TRUE(equal(in_place, expected));
  EXPECT_TRUE(equal(rope(x, Positions::per_token(std::vector{3, 4})), rope(x, 3)));
  EXPECT_REFUSED(rope(x, Positions::starts({1})), "positions has 1 entries, but there are 2 sequences");
  EXPECT_REFUSED(rope(x, Positions::per_token(std::vector{1, 2, 3})), "positions must be [batch, tokens] = [2, 2]");
}

TEST(Rope, RefusesBadSettings) {
  EXPECT_REFUSED(Rope(5, Pairing::half_split), "must be even");
  EXPECT_REFUSED(Rope(4, Pairing::half_split, {.base = 0}), "the base must be positive");
  EXPECT_REFUSED(Rope(4, Pairing::half_split, {.scaling = YarnScaling{.factor = 2}}),
                 "original_context must be positive");
  EXPECT_REFUSED(Rope(4, Pairing::half_split)(zeros(1)), "x must have 4 features");
}

TEST(Rope, YarnsGainHoldsAtAnyPosition) {
  const Rope rope(8, Pairing::interleaved, {.scaling = YarnScaling{.factor = 4, .original_context = 64}});
  const Eigen::RowVectorXd x = Eigen::RowVectorXd::Ones(8);
  for (const Index position : {Index{3}, Index{1} << 40})
    EXPECT_NEAR(rope(x, position).norm() / x.norm(), 1 + 0.1 * std::log(4), rounding<double>) << position;
}

TEST(Rope, EqualEndsMakeABlendAStep) {
  // A pair turns once in 4,096 tokens at index 32 ln(4096 / 2 pi) / ln(50000) = 19.2.
  const Rope plain(64, Pairing::half_split, {.base = 50000});
  const YarnScaling yarn{.factor = 32, .original_context = 4096, .beta_fast = 1, .beta_slow = 1};
  const Llama3Scaling llama{
      .factor = 32, .original_context = 4096, .low_frequency_factor = 1, .high_frequency_factor = 1};
  for (const RopeScaling& scaling : {RopeScaling(yarn), RopeScaling(llama)}) {
    const Rope rope(64, Pairing::half_split, {.base = 50000, .scaling = scaling});
    for (std::size_t pair = 0; pair < 32; ++pair)
      EXPECT_DOUBLE_EQ(plain.frequencies()[pair] / rope.frequencies()[pair], pair <= 19 ? 1 : 32) << pair;
  }
  const YarnScaling reversed{.factor = 32, .original_context = 4096, .beta_fast = 1, .beta_slow = 2};
  EXPECT_REFUSED(Rope(64, Pairing::half_split, {.scaling = reversed}), "beta_slow must be at most beta_fast");
}

TEST(Rope, ShortFactorsServeOnlyTheOriginalContext) {
  const LongRopeScaling scaling{
      .factor = 2, .original_context = 4, .short_factors = {1}, .long_factors = {2}, .context = 3};
  const Rope rope(2, Pairing::half_split, {.scaling = scaling});
  const Tensor<float, 2> x({4, 2});
  EXPECT_TRUE(equal(rope(x), x));
  EXPECT_REFUSED(rope(x, 1), "position 4 needs LongRoPE's long factors");
  const auto layer = MultiHeadAttention<float>::random(2, {.heads = 1, .rope = rope}, 1);
  auto cache = layer.make_cache({.capacity = 8});
  (void)layer(x, cache);
  EXPECT_REFUSED(layer(x[0], cache), "position 4 needs LongRoPE's long factors");
  EXPECT_EQ(cache.length(), 4);
}

}  // namespace
}  // namespace heed::test
