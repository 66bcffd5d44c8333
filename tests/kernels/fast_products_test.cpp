// Products on a fast context, and with Q16 weights. On a back end without 16-bit products, these hold of float.
#include "support/int16.hpp"

namespace heed::test {
namespace {

using Floats = Tensor<float, 2>;

Tensor<double, 2> exact_product(const Floats& a, const Floats& b) {
  return Tensor<double, 2>(a.matrix().cast<double>().lazyProduct(b.matrix().cast<double>()).eval());
}

/// Rows, depth and columns: whole and partial tiles, pairs, thirds, blocks and strips, and a B that is rounded ahead.
constexpr std::array<Index, 3> product_sizes[] = {{128, 64, 48},  {131, 65, 49},  {135, 385, 130},
                                                  {64, 770, 257}, {300, 131, 97}, {129, 8500, 50}};

TEST(FastProducts, ErrAsTheContractSaysWithTheSameBitsInAnyFormStridesAndThreads) {
  Random random(1);
  Context threaded(3, Precision::fast());
  for (const auto& [rows, depth, columns] : product_sizes) {
    const Floats a = random.normal<float, 2>({rows, depth});
    const Floats b = random.normal<float, 2>({depth, columns});
    const Floats c = matmul(a, b, threaded);
    EXPECT_LT(relative_error(c, exact_product(a, b)), int16_product_error) << depth;
    EXPECT_EQ(bool(equal(c, matmul(a, b))), !has_int16()) << depth;
    const Scrambled target(c, random);
    matmul_into(target.view, Scrambled(a, random).view, Scrambled(b, random).view, threaded);
    EXPECT_TRUE(equal(target.view, c)) << depth;
    if (!has_int16()) continue;
    EXPECT_TRUE(equal(Linear<float>(b.transpose())(a, threaded), c)) << depth;
    for (Context& form : each_int16_form(Precision::fast())) {
      EXPECT_TRUE(equal(matmul(a, b, form), c)) << depth;
      EXPECT_TRUE(equal(Linear<Q16>(b.transpose())(a, form), c)) << depth;
    }
  }
}

TEST(FastProducts, TakeBatchesAndNarrowTypesButLeaveSmallOnesAndDoublesAlone) {
  Random random(2);
  Context fast(Precision::fast());
  const auto a = random.normal<float, 3>({2, 140, 70});
  const auto b = random.normal<float, 3>({2, 70, 50});
  const auto c = matmul(a, b, fast);
  EXPECT_TRUE(equal(c[1], matmul(a[1], b[1], fast)));
  const Tensor<Half, 2> narrow(b[0].transpose());
  EXPECT_TRUE(equal(Linear<Half>(narrow)(a, fast), Linear<float>(narrow)(a, fast)));
  EXPECT_TRUE(equal(matmul(a[0].slice(0, 0, 31), b[0], fast), matmul(a[0].slice(0, 0, 31), b[0])));
  const Tensor<double, 3> wide(a);
  EXPECT_TRUE(equal(matmul(wide, wide.transpose(1, 2), fast), matmul(wide, wide.transpose(1, 2))));
}

TEST(FastProducts, NoSumOverflowsAndNoSizeIsLost) {
  // Parallel lines reach Cauchy-Schwarz's bound. With 8 terms that are not 0, Winograd's additions reach theirs too.
  for (const Index terms : {1, 8, 383, 384}) {
    for (const int exponent : {-110, -62, 0, 19, 30, 100}) {
      Floats a({128, 384});
      for (Index k = 0; k < terms; ++k)
        a.slice(1, k * (384 / terms), k * (384 / terms) + 1) = std::ldexp(-1.0F, exponent);
      const Floats b(a.transpose() * std::ldexp(1.0F, -exponent));
      for (Context& form : each_int16_form(Precision::fast())) {
        const auto c = matmul(a, b, form) * std::ldexp(1.0, -exponent);
        // Every element rounds the same way, by up to a half in 46,300 / sqrt(384), in each operand.
        EXPECT_TRUE(close(c, full<float>({128, 128}, terms), 4.3e-4)) << terms << " of 2^" << exponent;
      }
    }
  }
}

TEST(FastProducts, AnElementThatIsHugeOrNotFiniteReachesOnlyWhatItWouldInFloat) {
  Random random(3);
  Context fast(2, Precision::fast());
  for (const Index rows : {130, 300}) {
    Floats a = random.normal<float, 2>({rows, 500});
    Floats b = random.normal<float, 2>({500, 70});
    a.slice(0, 0, 100).slice(1, 400, 401) = 0;  // These rows do not read row 400 of b, nor these columns column 3 of a.
    b[3].slice(0, 0, 40) = 0;
    const Floats clean = matmul(a, b, fast);
    for (const float poison : {nan, inf, -1e30F, 1e8F}) {
      Floats bad_a = a;
      Floats bad_b = b;
      bad_a(7, 3) = bad_b(400, 33) = poison;
      Floats found = matmul(bad_a, bad_b, fast);
      const Floats expected = matmul(bad_a, bad_b);
      EXPECT_TRUE(close(found[7].slice(0, 0, 33), expected[7].slice(0, 0, 33), 2 * int16_product_error)) << poison;
      EXPECT_TRUE(close(found[7], expected[7], 2 * int16_product_error)) << poison;
      for (const Index end : {Index{100}, rows}) {
        const auto part = [end](const Floats& x) { return x.transpose()[33].slice(0, 8, end); };
        EXPECT_TRUE(close(part(found), part(expected), 2 * int16_product_error)) << poison;
      }
      found[7] = clean[7], found.transpose()[33] = clean.transpose()[33];
      EXPECT_TRUE(equal(found, clean)) << poison;
    }
  }
}

TEST(Q16, GivesARowTheSameBitsInAnyCompanyAndTakesHalfTheMemory) {
  Random random(4);
  for (const auto& [inputs, outputs] : {std::array<Index, 2>{1, 1}, {7, 33}, {769, 290}}) {
    const Floats weight = random.normal<float, 2>({outputs, inputs});
    const auto bias = random.normal<float, 1>({outputs});
    const Linear<Q16> linear(weight, bias, Context(2));
    EXPECT_LT(relative_error(linear.weight(), weight), 1.4e-4);  // See int16_product_error.
    // At most one block in 25 is rounded again.
    EXPECT_LT(relative_error(Linear<Q16>(linear.weight()).weight(), linear.weight()), 1.4e-4 / 5);
    Floats x = random.normal<float, 2>({40, inputs});
    const auto expected = exact_product(x, Floats(weight.transpose())) + Tensor<double, 1>(bias);
    EXPECT_LT(relative_error(linear(x), expected), int16_product_error);
    x(2, 0) = nan, x(20, 0) = 1e20F;
    const Floats all = linear(x, Context(3));
    EXPECT_TRUE(close(all[20], Linear<float>(linear.weight(), bias)(x[20]), rounding<float>));
    for (const Index rows : {1, 2, 3, 4, 9, 25}) {
      for (const Index first : {0, 2, 15})
        EXPECT_TRUE(equal(linear(x.slice(0, first, first + rows)), all.slice(0, first, first + rows))) << rows;
    }
    const Floats stored = linear.weight();
    EXPECT_TRUE(equal(embedding(linear, std::vector{0}), stored.slice(0, 0, 1)));
  }
  const Floats level = Linear<Q16>(full<float>({1, 384}, 1)).weight();
  EXPECT_TRUE(equal(Linear<Q16>(level).weight(), level));
  // Each block of 384 weights has 8 more bytes.
  EXPECT_EQ(Linear<Q16>::random(768, 64, 1).bytes(), 64 * (768 * 2 + 2 * 8));
  EXPECT_TRUE(equal(Linear<Q16>(Floats({3, 5}))(full<float>({5}, 1)), {0, 0, 0}));
  EXPECT_TRUE(equal(Linear<Q16>(Floats({2, 0}), full<float>({2}, 3))(Floats({1, 0})), {3, 3}));
}

TEST(Q16, WeightsFromOneBackEndServeEveryOther) {
  const auto linear = Linear<float>::random(400, 40, 1);
  const Floats x = Random(5).normal<float, 2>({16, 400});
  const IsaScope scope("portable");
  const Linear<Q16> rounded(linear.weight(), linear.bias());
  for (const std::string& isa : supported_isas()) {
    const IsaScope each(isa + "+winograd");
    EXPECT_LT(relative_error(rounded(x), linear(x)), int16_product_error) << isa;
  }
}

TEST(Q16, RefusesAWeightThatItCannotStoreAndKeepsTheOld) {
  auto linear = Linear<Q16>::random(5, 3, 1);
  const Floats before = linear.weight();
  for (const float bad : {nan, inf, 6e5F}) {
    Floats weight = before;
    weight(2, 4) = bad;
    EXPECT_REFUSED(linear.set_weight(weight), "at [2, 4], but Q16 takes only finite weights of up to 524288");
  }
  EXPECT_TRUE(equal(linear.weight(), before));
}

}  // namespace
}  // namespace heed::test
