#include "support/support.hpp"

namespace heed::test {
namespace {

TEST(Matmul, Broadcasts) {
  const Tensor<float, 3> a({2, 1, 2}, {1, 2, 3, 4});
  EXPECT_TRUE(
      equal(matmul(a, Eigen::Matrix2f{{1, 10}, {100, 1000}}), Tensor<float, 3>({2, 1, 2}, {201, 2010, 403, 4030})));
  EXPECT_TRUE(equal(matmul(a.slice(0, 0, 1), a.permute(0, 2, 1)), Tensor<float, 3>({2, 1, 1}, {5, 11})));
  EXPECT_REFUSED(matmul(a, a), "but got [2, 1, 2] and [2, 1, 2]");
}

template <class A, class B>
void check_matmul(int trials) {
  Random random(trials);
  Context context(3);
  for (int trial = 0; trial < trials; ++trial) {
    const Index rows = random.one_of({1, 2, 5, 7, 13, 150});
    const Index depth = random.one_of({0, 1, 7, 64, 257});
    const Index columns = random.one_of({1, 9, 32, 70, 270});
    const auto some = [&] { return random.between(1, 2); };
    const auto a = random.normal<A>({some(), some(), rows, depth});
    const auto b = random.normal<B>({some(), some(), depth, columns});
    const auto out = matmul(a, b);
    detail::for_each_index(Extents<2>(out.extent(0), out.extent(1)), [&](const Extents<2>& at) {
      const auto exact = [&](const auto& x) { return Tensor<double, 2>(x[at[0] % x.extent(0)][at[1] % x.extent(1)]); };
      const auto left = exact(a);
      const auto right = exact(b);
      Eigen::MatrixXd expected = Eigen::MatrixXd::Zero(left.extent(0), right.extent(1));
      if (left.size() > 0 && right.size() > 0) expected = left.matrix().lazyProduct(right.matrix());
      EXPECT_TRUE(close(out[at[0]][at[1]], expected, rounding<A>)) << "trial " << trial;
    });

    // Neither threads, strides, nor the other rows and columns may change a bit.
    const Scrambled target(random.normal<A>(out.extents()), random);
    matmul_into(target.view, Scrambled(a, random).view, Scrambled(b, random).view, context);
    ASSERT_TRUE(equal(target.view, out)) << "trial " << trial;
    ASSERT_TRUE(equal(matmul(a.slice(2, rows - 1, rows), b.slice(3, columns / 2, columns)),
                      out.slice(2, rows - 1, rows).slice(3, columns / 2, columns)))
        << "trial " << trial;
  }
}

TEST(Matmul, MatchesEigenAndGivesAnElementTheSameBitsInAnyCompany) {
  check_matmul<float, float>(40);
  check_matmul<double, double>(15);
  check_matmul<float, Bfloat>(10);
  check_matmul<Half, Half>(11);
}

TEST(Matmul, FewRowsOrColumnsHaveTheBitsOfALargeProduct) {
  Random random(3);
  Context many(20);
  const auto a = random.normal<float, 2>({70, 530});
  const auto b = random.normal<float, 2>({530, 300});
  const auto bias = random.normal<float, 1>({300});
  const Eigen::MatrixXf a_columns = a.matrix();
  const Eigen::MatrixXf b_columns = b.matrix();
  const auto whole = matmul(a, b);
  const auto projected = Linear(b.transpose(), bias)(a);
  EXPECT_TRUE(equal(matmul(a, b, many), whole) && equal(matmul(a_columns, b_columns, many), whole));
  for (const Index few : {1, 3, 8, 21}) {
    EXPECT_TRUE(equal(matmul(a.slice(0, 0, few), b, many), whole.slice(0, 0, few))) << few;
    EXPECT_TRUE(equal(matmul(a_columns.topRows(few), b_columns), whole.slice(0, 0, few))) << few;
    EXPECT_TRUE(equal(matmul(a, b.slice(1, 0, few)), whole.slice(1, 0, few))) << few;
    EXPECT_TRUE(equal(matmul(a_columns, b_columns.leftCols(few), many), whole.slice(1, 0, few))) << few;
    EXPECT_TRUE(equal(matmul(a.slice(0, 0, 21), b.slice(1, 0, few)), whole.slice(0, 0, 21).slice(1, 0, few))) << few;
    const Linear narrow(b.slice(1, 0, few).transpose(), bias.slice(0, 0, few));
    EXPECT_TRUE(equal(narrow(a.reshape(2, 35, 530).slice(1, 0, 30), many),
                      projected.reshape(2, 35, 300).slice(1, 0, 30).slice(2, 0, few)))
        << few;
  }
}

TEST(Matmul, AMatrixTimesAVectorHasTheBitsOfALargeProduct) {
  Random random(4);
  for (const Index depth : {512, 1024, 1400}) {
    const auto a = random.normal<float, 2>({83, depth});
    const auto b = random.normal<float, 2>({depth, 40});
    const auto whole = matmul(a, b);
    EXPECT_TRUE(equal(matmul(a, b.slice(1, 5, 6)), whole.slice(1, 5, 6))) << depth;
  }
}

TEST(Matmul, GivesTheBitsOfALinear) {
  Random random(1);
  for (const Index depth : {300, 8300}) {
    const auto x = random.normal<float, 2>({9, depth});
    const auto weight = random.normal<float, 2>({270, depth});
    const auto out = matmul(x, weight.permute(1, 0));
    EXPECT_TRUE(equal(out, Linear(weight)(x)));
    const Eigen::MatrixXd exact = x.matrix().cast<double>().lazyProduct(weight.matrix().cast<double>().transpose());
    EXPECT_TRUE(close(out, exact, rounding<float>));
  }
}

}  // namespace
}  // namespace heed::test
