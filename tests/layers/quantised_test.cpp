// Linear<Q8> and Linear<Q4>, and the layers that are built on them.
#include "support/support.hpp"

namespace heed::test {
namespace {

using Floats = Tensor<float, 2>;

template <class Format>
class Quantised : public ::testing::Test {
 protected:
  /// The integers run from minus this to one less than it.
  static constexpr int reach = std::is_same_v<Format, Q8> ? 128 : 8;

  /// One context with the CPU's dot-product instructions, if it has any, and one without.
  static std::vector<Context> both_ways(int threads) {
    std::vector<Context> contexts;
    contexts.emplace_back(threads);
    const IsaScope plain(std::string(active_isa()) + "+nodotprod");
    contexts.emplace_back(threads);
    return contexts;
  }
};

using Formats = ::testing::Types<Q8, Q4>;
TYPED_TEST_SUITE(Quantised, Formats, );

/// Each block of 32 is a power of two times integers from `least` to `most`, one of which is `least`. So it is stored
/// without rounding.
Floats whole_blocks(Random& random, Index rows, Index columns, int least, int most) {
  Floats x({rows, columns});
  for (Index row = 0; row < rows; ++row) {
    for (Index first = 0; first < columns; first += 32) {
      const Index count = std::min<Index>(32, columns - first);
      const float scale = std::ldexp(random.one_in(2) ? 1.0F : -1.0F, -static_cast<int>(random.between(5, 9)));
      for (Index i = 0; i < count; ++i) x(row, first + i) = scale * static_cast<float>(random.between(least, most));
      x(row, first + random.between(0, count - 1)) = scale * static_cast<float>(least);
    }
  }
  return x;
}

Eigen::MatrixXd in_double(const Floats& x) { return x.matrix().cast<double>(); }

TYPED_TEST(Quantised, IsExactOnWhatNeedsNoRoundingAndGivesARowTheSameBitsInAnyCompany) {
  Random random(1);
  std::vector<Context> contexts = this->both_ways(3);
  for (int trial = 0; trial < 40; ++trial) {
    const Index inputs = trial == 0 ? 8300 : random.one_of({0, 1, 31, 32, 33, 96, 200, 1100});
    const Index outputs = trial == 0 ? 33 : random.one_of({1, 7, 32, 33, 64, 100, 129, 300});
    const Index rows = trial == 0      ? 20
                       : inputs > 1000 ? random.between(1, 26)
                                       : random.one_of({1, 2, 3, 4, 5, 7, 8, 9, 17, 30, 150});
    const Floats weight = whole_blocks(random, outputs, inputs, -this->reach, this->reach - 1);
    const Floats x = whole_blocks(random, rows, inputs, -127, 127);
    const auto bias = random.normal<float, 1>({outputs});
    const Linear<TypeParam> linear(weight, bias, contexts[0]);
    ASSERT_TRUE(equal(linear.weight(), weight));
    const Eigen::VectorXd offsets = Eigen::VectorXf::Map(bias.data(), outputs).cast<double>();
    const auto out = linear(x, contexts[0]);
    ASSERT_TRUE(close(out, reference::project(in_double(x), in_double(weight), offsets), rounding<float>)) << trial;
    ASSERT_TRUE(equal(linear(x, contexts[1]), out)) << trial;
    ASSERT_TRUE(equal(linear(x.slice(0, rows - 1, rows)), out.slice(0, rows - 1, rows))) << trial;
    ASSERT_TRUE(equal(linear(Eigen::MatrixXf(x.matrix())), out)) << trial;
  }
}

TYPED_TEST(Quantised, RoundsEachInputByAtMostHalfAStepOfItsBlock) {
  Random random(2);
  const Linear<TypeParam> identity(Eigen::MatrixXf::Identity(70, 70));
  Floats x = random.normal<float, 2>({5, 70});
  x.matrix().middleCols(32, 32) *= 1e-20F;
  x.matrix().row(1) *= 1e25F;
  const Floats out = identity(x);
  for (Index row = 0; row < 5; ++row) {
    for (const Index first : {0, 32, 64}) {
      const Index count = first == 64 ? 6 : 32;
      const Eigen::ArrayXXd block = in_double(x).block(row, first, 1, count);
      EXPECT_LE((in_double(out).block(row, first, 1, count).array() - block).abs().maxCoeff(),
                block.abs().maxCoeff() * (1.0 / 254 + rounding<float>));
    }
  }
  const Tensor<Half, 2> halves(x.slice(0, 2, 5));
  EXPECT_TRUE(equal(identity(halves), Tensor<Half, 2>(identity(Floats(halves)))));
}

TYPED_TEST(Quantised, NoSumSaturates) {
  for (Context& context : this->both_ways(1)) {
    for (const float sign : {1.0F, -1.0F}) {
      Eigen::MatrixXf weight = Eigen::MatrixXf::Constant(2, 64, -this->reach);
      weight.row(1).tail(63).setConstant(this->reach - 1);
      weight(1, 32) = -this->reach;
      const float all_least = sign * 127 * 64 * -this->reach;
      const float nearly_all_most = sign * 127 * (62 * (this->reach - 1) - 2 * this->reach);
      for (const Index rows : {1, 20}) {
        const Eigen::MatrixXf out = Linear<TypeParam>(weight)(Eigen::MatrixXf::Constant(rows, 64, sign * 127), context);
        EXPECT_TRUE(equal(out.bottomRows(1), {all_least, nearly_all_most}));
      }
    }
  }
}

TYPED_TEST(Quantised, TakesBlocksOfZeroTinyAndEqualWeights) {
  const Eigen::MatrixXf weight = Eigen::Vector3f(0, 1e-40F, 9).replicate(1, 32);
  const Linear<TypeParam> linear(weight);
  EXPECT_TRUE(close(linear(Eigen::MatrixXf::Ones(1, 32)), {0, 0, 288}, 0x1p-21));
  EXPECT_TRUE(equal(linear(Eigen::MatrixXf::Zero(1, 32)), {0, 0, 0}));
}

TYPED_TEST(Quantised, ErrsLessThanRoundingByTheLargestWeightOnAnyThreads) {
  const Floats weight = Random(3).normal<float, 2>({200, 256});
  double plain = 0;  // with ggml's scales: the largest weight becomes 127, or -8
  for (const float* block = weight.begin(); block != weight.end(); block += 32) {
    const float top = *std::max_element(block, block + 32, [](float a, float b) { return std::abs(a) < std::abs(b); });
    const auto scale = static_cast<float>(Half(top / (this->reach == 8 ? -8.0F : 127.0F)));
    for (int i = 0; i < 32; ++i)
      plain += std::pow(block[i] - scale * std::min(std::round(block[i] / scale), this->reach - 1.0F), 2);
  }
  Context context(3);
  const Linear<TypeParam> linear(weight, context);
  EXPECT_LT((in_double(linear.weight()) - in_double(weight)).squaredNorm(), 0.92 * plain);
  EXPECT_TRUE(equal(Linear<TypeParam>(weight).weight(), linear.weight()));
  EXPECT_EQ(linear.bytes(), 224 * 8 * (this->reach == 8 ? 18 : 34));
}

TYPED_TEST(Quantised, RefusesAWeightThatItCannotStoreAndKeepsTheOld) {
  Linear<TypeParam> linear(Eigen::MatrixXf::Ones(40, 40));
  Eigen::MatrixXd weight = Eigen::MatrixXd::Zero(40, 40);
  for (const double bad : {double{nan}, -detail::infinity<double>, 65505.0 * this->reach, 1e300}) {
    weight(35, 38) = bad;
    EXPECT_REFUSED(linear.set_weight(weight), " at [35, 38], but Q");
  }
  EXPECT_TRUE(equal(linear.weight(), Eigen::MatrixXf::Ones(40, 40)));
  weight(35, 38) = 65504.0 * this->reach;
  EXPECT_TRUE(equal(Linear<TypeParam>(weight).weight(), weight));
}

TYPED_TEST(Quantised, AnInputThatIsNotFiniteOrIsHugeReachesJustItsRow) {
  const auto linear = Linear<TypeParam>::random(70, 40, 1);
  for (Context& context : this->both_ways(1)) {
    for (const float bad : {nan, inf, -inf, 0x1.01p110F, -0x1p120F, 0x1p127F}) {
      for (const Index column : {0, 31, 45, 69}) {
        Floats x = Random(4).normal<float, 2>({9, 70});
        Floats expected = linear(x, context);
        x(4, column) = bad;
        expected.matrix().row(4).setConstant(nan);
        EXPECT_TRUE(equal(linear(x, context), expected)) << bad << " at " << column;
      }
    }
  }
}

TYPED_TEST(Quantised, ATiedTableGivesItsRows) {
  const Linear<TypeParam> table(Random(5).normal<float, 2>({70, 45}));
  const std::vector ids{69, 0, 33, 33};
  EXPECT_TRUE(equal(embedding(table, ids), embedding(table.weight(), ids)));
  EXPECT_TRUE(equal(embedding(Linear<float>(table.weight()), ids), embedding(table.weight(), ids)));
  EXPECT_REFUSED(embedding(table, std::vector{70}), "70");
}

TYPED_TEST(Quantised, ALayerIsItsPartsAndHidesItsPadding) {
  const auto layer = MultiHeadAttention<TypeParam>::random(48, {.heads = 1}, 1);
  auto x = Random(6).normal<float, 3>({2, 20, 48});
  const auto alone = x[1].slice(0, 0, 11);
  const auto by_parts = layer.output()(attention(layer.query()(alone), layer.key()(alone), layer.value()(alone)));
  x(1, 15, 0) = nan;
  const auto out = layer(x, {.query_lengths = {20, 11}, .key_lengths = {20, 11}});
  EXPECT_TRUE(equal(out[1].slice(0, 0, 11), by_parts));
  auto cache = layer.make_cache({.capacity = 11});
  EXPECT_TRUE(equal(layer(alone, cache), by_parts));
}

TYPED_TEST(Quantised, BackwardReachesTheInputsAndBiasesButNotTheWeights) {
  auto linear = Linear<TypeParam>::random(40, 50, 1);
  Random random(7);
  const Floats x = random.normal<float, 2>({6, 40});
  const Floats grad_out = random.normal<float, 2>({6, 50});
  const auto found = backward(linear, grad_out, x);
  const Floats weight = linear.weight();
  EXPECT_TRUE(close(found.x, Eigen::MatrixXd(in_double(grad_out) * in_double(weight)), rounding<float>));
  ASSERT_EQ(found.parameters.size(), 1U);
  EXPECT_TRUE(
      close(found.parameters.at("bias").values, Eigen::VectorXd(in_double(grad_out).colwise().sum()), rounding<float>));

  auto all = parameters(linear);
  set_parameters(linear, all);
  EXPECT_TRUE(equal(linear.weight(), weight));
  all.at("bias").values(0) += 1;
  all.at("weight").values(3) = nan;
  const auto bias = linear.bias();
  EXPECT_REFUSED(set_parameters(linear, all), "'weight' holds nan at [0, 3]");
  EXPECT_TRUE(equal(linear.bias(), bias));
}

}  // namespace
}  // namespace heed::test
