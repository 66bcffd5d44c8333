// The tensor functions by hand: edges, errors, memory, and what must and must not compile.
#include <algorithm>

#include "support/support.hpp"

namespace unqualified {

using namespace heed;
using Matrix = Tensor<float, 2>;

TEST(Tensors, LeaveEigenAndTheStandardLibraryTheirOwnFunctions) {
  using namespace std;
  const Eigen::ArrayXf zeros = Eigen::ArrayXf::Zero(2);
  EXPECT_EQ((exp(zeros) + abs(zeros) + sqrt(zeros) + tanh(zeros)).sum(), 2);
  const Eigen::ArrayXcf complex = Eigen::ArrayXcf::Constant(1, {3, 4});
  EXPECT_EQ(abs(complex)(0), 5);
  EXPECT_EQ(max(1, clamp(5, 0, 3)) + static_cast<int>(exp(0.0)), 4);
  EXPECT_TRUE(greater<>()(2, 1));
  EXPECT_EQ(softmax(Matrix({1, 2}), {})(0, 0), 0.5);  // The braces are a context, and not axis 0.
}

}  // namespace unqualified

namespace heed::test {
namespace {

using Vector = Tensor<float, 1>;
using Grid = Tensor<float, 2>;

template <class A, class B>
concept Addable = requires(A a, B b) {
  a + b;
};
template <class A, class B>
concept Accumulable = requires(B b) {
  std::declval<A>() += b;
};
static_assert(Addable<Grid, Eigen::MatrixXf> && Addable<Eigen::RowVectorXf, Vector>);
static_assert(Accumulable<Grid&, Eigen::RowVectorXf> && Accumulable<Vector&, Eigen::VectorXf>);
static_assert(Accumulable<View<float, 2>, float> && !Accumulable<Grid, float>, "linear.weight() += 1 would do nothing");

TEST(Tensors, OperatorsBroadcastAndTakeNumbers) {
  Grid a({2, 2}, {1, 2, 3, 5});
  const Vector gain({2}, {2, 4});
  EXPECT_TRUE(equal((a - mean(a, -1).unsqueeze(-1)) * gain + 1.0F, {0, 3, -1, 5}));
  EXPECT_TRUE(equal(1 - 30 / a, {-29, -14, -9, -5}));
  EXPECT_TRUE(equal(gain.unsqueeze(1) / gain, Grid({2, 2}, {1, 0.5, 2, 1})));
  EXPECT_TRUE(equal(Eigen::Matrix2f::Identity().array() * gain, {2, 0, 0, 4}));
  EXPECT_TRUE(equal(((a > 1) & ~(a == 3)) | (2 > a), {1, 1, 0, 1}));
  EXPECT_TRUE(equal(where(a < 3, 0.5F, -1), {0.5, 0.5, -1, -1}));
  EXPECT_TRUE(equal(divide(subtract(6, a), add(minimum(a, 1), multiply(maximum(0, a), 0))), {5, 4, 3, 1}));
  EXPECT_TRUE(std::signbit((-Vector({1}))(0)));
  a -= a.slice(1, 0, 1);
  EXPECT_TRUE(equal(a, {0, 1, 0, 2}));
  (a[1] += 1) *= gain;
  a /= Eigen::RowVector2f(1, 2);
  EXPECT_TRUE(equal(a, {0, 0.5, 2, 6}));
}

TEST(Tensors, EachComparisonHasAnIntoForm) {
  const Vector x({3}, {1, 2, nan});
  Tensor<bool, 2> out({6, 3});
  equal_into(out[0], x, 2);
  not_equal_into(out[1], x, 2);
  less_into(out[2], x, 2);
  less_equal_into(out[3], x, 2);
  greater_into(out[4], 2, x);
  greater_equal_into(out[5], x, 2);
  EXPECT_TRUE(equal(out, {0, 1, 0, 1, 0, 1, 1, 0, 0, 1, 1, 0, 1, 0, 0, 0, 1, 0}));
}

TEST(Tensors, TakeEigenOperandsAndReuseATemporaryBesideThem) {
  const Eigen::MatrixXf ones = Eigen::MatrixXf::Ones(1, 3);
  Grid x = arange<float>(3).reshape({1, 3});
  const float* memory = x.data();
  const Grid result = ones * 5 - (std::move(x) + ones);
  EXPECT_EQ(result.data(), memory);
  EXPECT_TRUE(equal(result, {4, 3, 2}));
  EXPECT_TRUE(equal(take(result[0], Eigen::RowVectorXi::LinSpaced(2, 1, 2), 0), {3, 2}));
}

TEST(Tensors, MasksCombineInPlaceAndChooseBetweenNumbers) {
  const auto x = arange<int>(5);
  auto mask = x > 0;
  mask &= x < 3;
  mask |= x == 4;
  const Tensor<Half, 1> chosen = where(mask, Half(0.5), 0);
  EXPECT_TRUE(equal(chosen, {0.0, 0.5, 0.5, 0.0, 0.5}));
  EXPECT_TRUE(equal(where(mask, 2, Half(0.5)), {0.5, 2.0, 2.0, 0.5, 2.0}));
}

TEST(Tensors, AnOperatorReusesATemporary) {
  const Grid other({2, 3});
  Grid x = full<float>({2, 3}, 1);
  const float* memory = x.data();
  const Tensor<float, 3> result = (-(2 * (other[0] - (std::move(x) + other)) / 4)).unsqueeze(0);
  EXPECT_EQ(result.data(), memory);
  EXPECT_TRUE(equal(result, full<float>({2, 3}, 0.5)));
  EXPECT_TRUE(equal(arange<float>(3) + other, {0, 1, 2, 0, 1, 2}));  // This one is too small to reuse.
}

TEST(Tensors, ErrorsNameBothShapesAndChangeNothing) {
  Grid x = full<float>({2, 3}, 1);
  Grid out({2, 2});
  const Tensor<int, 1> ids({2});
  EXPECT_REFUSED(x + out[0], "operator+: [2, 3] and [2] do not broadcast");
  EXPECT_REFUSED(clamp(x.slice(1, 0, 1), x[0], out[0]), "[3] and [2] do not broadcast");
  EXPECT_REFUSED(exp_into(out, x), "out must be [2, 3], but is [2, 2]");
  EXPECT_REFUSED(x.slice(0, 0, 1) += x, "out must be [2, 3], but is [1, 3]");
  EXPECT_REFUSED(sum_into(out[0], x, 0), "out must be [3], but is [2]");
  EXPECT_REFUSED(sum_into(x[0], x, 0), "out shares elements with x");
  EXPECT_REFUSED(full_into(View<float, 1>(out.data(), {2}, {0}), 1), "two of its elements in one place");
  EXPECT_REFUSED(mean(x, 2), "no axis 2 in [2, 3]");
  EXPECT_REFUSED(softmax(x, -3), "no axis -3 in [2, 3]");
  EXPECT_REFUSED(concat(x, out, 0), "[2, 3] and [2, 2] may differ only along axis 0");
  EXPECT_REFUSED(concat_into(x, x[0].unsqueeze(0), x[1].unsqueeze(0), 0), "out shares elements with x");
  EXPECT_REFUSED(take_into(out, x, {0, 3}, 1), "index 3 is outside axis 1 of [2, 3]");
  EXPECT_REFUSED(take(x, {-3}, 0), "index -3 is outside axis 0");
  EXPECT_REFUSED(top_k(x, 4), "axis 1 of [2, 3], but is 4");
  EXPECT_REFUSED(all_close(x, out), "[2, 3] and [2, 2] do not broadcast");
  EXPECT_REFUSED(ids * 0.5, "0.5, but its new type holds only whole numbers");
  EXPECT_REFUSED(full<std::uint8_t>({1}, -1), "from 0 to 255");
  EXPECT_REFUSED(arange<std::int8_t>(129), "128, but its new type holds only whole numbers from -128 to 127");
  EXPECT_TRUE(equal(out, {0, 0, 0, 0}));
  EXPECT_EQ(sum(x), 6);
}

TEST(Tensors, EmptyAxesAreNumPys) {
  const Grid none({0, 3});
  EXPECT_TRUE(equal(sum(none, 0), {0, 0, 0}));
  EXPECT_TRUE(equal(mean(none, 0), {nan, nan, nan}));
  EXPECT_TRUE(equal(sum(Tensor<int, 2>({2, 0}), 1), {0, 0}));
  EXPECT_EQ(sum(none), 0);
  EXPECT_EQ(sum(Grid({Index{1} << 50, 0})), 0);
  EXPECT_TRUE(std::isnan(mean(none)));
  EXPECT_EQ(max(none, 1).size(), 0);
  EXPECT_REFUSED(max(none, 0), "an empty axis of [0, 3]");
  EXPECT_REFUSED(argmax(none), "an empty axis of [0, 3]");
  EXPECT_EQ((none + Grid({1, 3})).extents(), none.extents());
  EXPECT_EQ(softmax(none, 0).extents(), none.extents());
  EXPECT_EQ(concat(none, Grid({2, 3}), 0).extents(), Extents<2>(2, 3));
  EXPECT_EQ(take(none, {2}, 1).extents(), Extents<2>(0, 1));
  EXPECT_EQ(top_k(Grid({2, 3}), 0).indices.extents(), Extents<2>(2, 0));
  EXPECT_EQ(arange<int>(-1).size(), 0);
  EXPECT_TRUE(all_close(none, none));
}

TEST(Tensors, RankZeroIsAnArrayToo) {
  const Tensor<float, 0> total = sum(arange<float>(4), 0);
  EXPECT_EQ((total * 2)(), 12);
  EXPECT_EQ(max(total), 6);
  EXPECT_EQ(take(arange<int>(9), argmax(Vector({3}, {0, 1, 0}), 0), 0)(), 1);
}

TEST(Tensors, AllCloseIsRelativeAboveOneAndAbsoluteBelow) {
  const Vector y({3}, {0, 1000, inf});
  EXPECT_TRUE(all_close(Vector({3}, {0.009F, 1009, inf}), y, 0.01));
  for (const Vector& x : {Vector({3}, {0.011F, 1000, inf}), Vector({3}, {0, 1011, inf}), Vector({3}, {0, 1000, 1e38F})})
    EXPECT_FALSE(all_close(x, y, 0.01));
  EXPECT_FALSE(all_close(y * 0, y * 0));  // inf x 0 is NaN.
  const auto large = full<std::int64_t>({1}, std::int64_t{1} << 60);
  EXPECT_FALSE(all_close(large, large + 1, 0));
  EXPECT_REFUSED(all_close(y, y, -1), "at least 0");
}

TEST(Tensors, LogSoftmaxOutlastsUnderflow) {
  const Grid x({2, 3}, {0, -200, -inf, -inf, -inf, -inf});
  EXPECT_TRUE(equal(log_softmax(x), {0, -200, -inf, -inf, -inf, -inf}));
}

/// Against a stable sort, on lines that rise, fall, and repeat a few values from several starts.
template <class T>
void check_ranking(Index length, std::initializer_list<T> few) {
  constexpr Index lines = 35;
  Tensor<T, 2> x({lines, length});
  for (Index j = 0; j < length; ++j) {
    const Index rising = j / 6 - 125;
    x(0, j) = static_cast<T>(rising);
    x(1, j) = static_cast<T>(-rising);
    for (Index r = 2; r < lines; ++r) x(r, j) = few.begin()[(j + r) * (j + r) / 7 % std::min(r, std::ssize(few))];
  }
  auto order = Tensor(arange<std::int64_t>(length).broadcast(x.extents()));
  for (Index r = 0; r < lines; ++r) {
    std::stable_sort(&order(r, 0), &order(r, 0) + length, [&](Index a, Index b) {
      const auto is_nan = [&](Index j) { return std::isnan(static_cast<double>(x(r, j))); };
      return !is_nan(b) && (is_nan(a) || x(r, a) > x(r, b));
    });
  }
  for (const Index k : {Index{1}, Index{64}, Index{65}, Index{400}, length}) {
    const Index kept = std::min(k, length);
    EXPECT_TRUE(equal(top_k(x, kept).indices, order.slice(1, 0, kept))) << kept << " of " << length;
  }
  EXPECT_TRUE(equal(argmax(x, 1), order.slice(1, 0, 1).squeeze(1))) << length;
  EXPECT_TRUE(equal(argmax(Tensor(x.transpose(0, 1)), 0), order.slice(1, 0, 1).squeeze(1))) << length;
}

template <class T>
void check_ranking(std::initializer_list<T> few) {
  for (const Index length : {5, 45, 128, 1500}) check_ranking(length, few);
}

TEST(Tensors, TopKAndArgmaxKeepEqualsInOrder) {
  check_ranking<float>({0.0F, -0.0F, 1e-45F, -1e-45F, -NAN, NAN, INFINITY, -INFINITY, -3.0F});
  check_ranking<double>({0.0, -0.0, 5e-324, -nan, nan, HUGE_VAL, -HUGE_VAL, -3.0});
  check_ranking<Half>({Half(-inf), Half(-0.0F), Half(0.0F), Half(1.0F), Half(NAN)});
  using Bfloat = Eigen::bfloat16;
  check_ranking<Bfloat>({Bfloat(-1.0F), Bfloat(0.0F), Bfloat(-0.0F), Bfloat(inf), Bfloat(-NAN)});
  check_ranking<bool>({false, false, false, true});
  check_ranking<std::int8_t>({-128, 127, 0, -1, 1});
  check_ranking<std::uint64_t>({0, 1, ~0ULL, 1ULL << 63});
}

TEST(Tensors, SumsOfManyLongColumnsKeepEachColumnApart) {
  const auto row = arange<float>(1000);
  EXPECT_TRUE(equal(sum(row.broadcast(Extents<2>(9000, 1000)), 0), row * 9000));  // No sum reaches 2^24.
}

TEST(Tensors, FullFillsLongRowsToTheirEnds) {
  Tensor<std::int16_t, 2> x({2, 2501});
  full_into(x.slice(1, 1, 2500), 7);
  EXPECT_EQ(sum(x == 7), 2 * 2499);
  EXPECT_EQ(sum(x.slice(1, 0, 2501, 2500)), 0);
}

TEST(Tensors, LongSumsStayAccurate) {
  const float tenth = 0.1F;
  const View<const float, 2> tenths(&tenth, {3'000'000, 1}, {0, 0});
  EXPECT_NEAR(sum(tenths) / 3e5, 1, rounding<float>);
  EXPECT_TRUE(close(mean(full<float>({500'000, 2}, 1.1), 0), {1.1, 1.1}, rounding<float>));
  EXPECT_EQ(sum(full<Half>({4096}, 1)), Half(4096));  // A sum in half would stop at 2048.
}

/// Each result is within so many epsilons of the standard library's in long double, or within the least subnormal.
template <class T>
void check_accuracy(const Tensor<T, 1>& x, const Tensor<T, 1>& found, long double (*f)(long double),
                    long double epsilons) {
  for (Index i = 0; i < x.size(); ++i) {
    const long double exact = f(x(i));
    const auto rounded = static_cast<T>(exact);
    if (found(i) == rounded || (std::isnan(found(i)) && std::isnan(rounded))) continue;
    ASSERT_LE(std::abs(found(i) - exact),
              epsilons * std::numeric_limits<T>::epsilon() * std::abs(exact) + std::numeric_limits<T>::denorm_min())
        << "at " << x(i);
  }
}

template <class T>
void check_elementary_functions() {
  using Limits = std::numeric_limits<T>;
  Random random(1);
  const Tensor<T, 1> ends({9}, {0, 1, -1, Limits::max(), Limits::lowest(), Limits::denorm_min(), inf, -inf, nan});
  auto any_size = random.normal<T, 1>({3000});
  for (T& value : any_size)
    value = std::ldexp(value,
                       static_cast<int>(random.between(Limits::min_exponent - Limits::digits, Limits::max_exponent)));
  const auto steps = (arange<T>(3001) - 1500) / 1500;
  for (const auto& x : {ends, any_size, steps, steps + 1, steps * 12, steps * (sizeof(T) == 4 ? 110 : 760)}) {
    check_accuracy(
        x, exp(x), [](long double v) { return std::exp(v); }, 2);
    check_accuracy(
        x, log(x), [](long double v) { return std::log(v); }, 2);
    check_accuracy(
        x, sqrt(x), [](long double v) { return std::sqrt(v); }, 1);
    check_accuracy(
        x, tanh(x), [](long double v) { return std::tanh(v); }, 3);
    check_accuracy(
        x, sigmoid(x), [](long double v) { return 1 / (1 + std::exp(-v)); }, 3);
  }
}

TEST(Tensors, ElementaryFunctionsAreAccurateOverTheWholeRange) {
  check_elementary_functions<float>();
  check_elementary_functions<double>();
}

TEST(Tensors, RandnIsNormalAndDependsOnlyOnSeedAndIndex) {
  constexpr Index count = 400'000;
  Context context(3);
  const auto x = randn<double>({count}, 1, context);
  // The share below each point is within 4 standard errors of the normal distribution's. 3.8 is in the ziggurat's tail.
  for (const double point : {-3.8, -2.5, -1.0, -0.1, 0.0, 0.3, 1.5, 3.0, 3.8}) {
    const double share = std::erfc(-point / std::sqrt(2)) / 2;
    EXPECT_NEAR(mean(x < point), share, 4 * std::sqrt(share * (1 - share) / count)) << point;
  }
  EXPECT_NEAR(mean(x * x), 1, 4 * std::sqrt(2.0 / count));
  EXPECT_NEAR(mean(x.slice(0, 1, count) * x.slice(0, 0, count - 1)), 0, 4 / std::sqrt(count));
  EXPECT_NEAR(mean(x * randn<double>(x.extents(), 2)), 0, 4 / std::sqrt(count));
  Grid transposed({3, 5});
  randn_into(transposed.transpose(0, 1), 1);
  EXPECT_TRUE(equal(transposed.transpose(0, 1), Grid(x.slice(0, 0, 15).reshape(5, 3))));
  arange_into(transposed.slice(1, 0, 2).transpose(0, 1));
  EXPECT_TRUE(equal(transposed.slice(1, 0, 2), {0, 3, 1, 4, 2, 5}));
}

}  // namespace
}  // namespace heed::test
