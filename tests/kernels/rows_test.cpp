// The row kernels at the edges of arithmetic: constant rows, the ends of the range, and long sums.
#include "support/support.hpp"

namespace heed::test {
namespace {

template <class T, int Rank>
Tensor<T, Rank> filled(const Extents<Rank>& extents, double value) {
  Tensor<T, Rank> x(extents);
  std::fill(x.begin(), x.end(), static_cast<T>(value));
  return x;
}

template <class T>
void check_constant_rows() {
  for (const Index width : {1, 3, 768, 5001}) {
    const auto ones = filled<T, 1>({width}, 1);
    const Tensor<T, 1> none({width});
    for (const double value : {3.3, -1e-30, 7e20, static_cast<double>(std::numeric_limits<T>::max())}) {
      const auto x = filled<T, 1>({width}, value);
      EXPECT_TRUE(equal(layer_norm(x, ones, none, 1e-12), none)) << width << " x " << value;
      EXPECT_TRUE(equal(layer_norm_backward(ones, x, ones, 1e-12).weight, none)) << width << " x " << value;
    }
  }
}

TEST(Rows, AConstantRowNormalisesToZero) {
  check_constant_rows<float>();
  check_constant_rows<double>();
}

template <class T>
void check_norms_at(T size) {
  const Tensor<T, 1> x({4}, {size, -size, size, -size});
  const auto ones = filled<T, 1>({4}, 1);
  EXPECT_TRUE(close(rms_norm(x, ones, 0), {1, -1, 1, -1}, rounding<T>)) << size;
  EXPECT_TRUE(close(layer_norm(x, ones, ones, 0), {2, 0, 2, 0}, rounding<T>)) << size;
  // For this grad_out both means are 0, which leaves grad_out / size.
  const Tensor<T, 1> grad_out({4}, {1, 1, -1, -1});
  EXPECT_TRUE(close(multiply(layer_norm_backward(grad_out, x, ones, 0).x, x), {1, -1, -1, 1}, rounding<T>)) << size;
}

TEST(Rows, ANormTakesRowsWhoseSquaresAreOutOfRange) {
  for (const float size : {1e-30F, 1e-20F, 1e20F, 1e37F}) check_norms_at(size);
  for (const double size : {1e-300, 1e-160, 1e160, 1e307}) check_norms_at(size);
}

TEST(Rows, EpsilonCountsInARowThatIsOutOfRange) {
  const Tensor<float, 1> x({2}, {1e20F, -1e20F});
  EXPECT_TRUE(close(rms_norm(x, filled<float, 1>({2}, 1), 3e40), {0.5, -0.5}, rounding<float>));
}

TEST(Rows, ALargeMeanDoesNotHideTheVariance) {
  const Tensor<float, 1> x({4}, {16777215, 16777214, 16777215, 16777214});  // Float cannot hold the mean.
  const auto ones = filled<float, 1>({4}, 1);
  EXPECT_TRUE(close(layer_norm(x, ones, ones, 0), {2, 0, 2, 0}, rounding<float>));
  // With n = (1, -1, 1, -1) and a deviation of 1/2, dx = 2 (g - 1/4 - n/4).
  EXPECT_TRUE(
      close(layer_norm_backward(Tensor<float, 1>({4}, {1, 0, 0, 0}), x, ones, 0).x, {1, 0, -1, 0}, rounding<float>));
}

template <class T>
void check_range_ends() {
  constexpr T top = std::numeric_limits<T>::max();
  constexpr T infinite = std::numeric_limits<T>::infinity();
  const Tensor<T, 1> x({8}, {-infinite, -top, T(-1e20), 0, T(1e20), top, infinite, nan});
  for (const auto& out : {gelu(x), gelu_tanh(x), silu(x)})
    EXPECT_TRUE(equal(out, {0, 0, 0, 0, T(1e20), top, infinite, nan}));
  const auto ones = filled<T, 1>({8}, 1);
  for (const auto& out : {gelu_backward(ones, x), gelu_tanh_backward(ones, x), silu_backward(ones, x)})
    EXPECT_TRUE(close(out, {0, 0, 0, 0.5, 1, 1, 1, nan}, std::numeric_limits<T>::epsilon()));
  EXPECT_TRUE(equal(softmax(x.slice(0, 0, 6)), {0, 0, 0, 0, 0, 1}));
}

TEST(Rows, ActivationsReachTheirLimitsAtTheEndsOfTheRange) {
  check_range_ends<float>();
  check_range_ends<double>();
}

template <class T>
void check_activations() {
  Tensor<T, 1> x({4001});
  for (Index i = 0; i < x.size(); ++i) x(i) = static_cast<T>(i - 2000) / 100;
  const auto ones = filled<T, 1>(x.extents(), 1);
  const std::array found{gelu(x), silu(x), gelu_backward(ones, x), silu_backward(ones, x)};
  for (Index i = 0; i < x.size(); ++i) {
    const long double v = x(i);
    const long double below = std::erfc(-v / std::sqrt(2.0L)) / 2;
    const long double bell = std::exp(-v * v / 2) / std::sqrt(2 * std::numbers::pi_v<long double>);
    const long double logistic = 1 / (1 + std::exp(-v));
    const std::array expected{v * below, v * logistic, below + v * bell, logistic * (1 + v * (1 - logistic))};
    for (std::size_t f = 0; f < 4; ++f) {  // Two epsilons for exp, and two for the arithmetic around it.
      ASSERT_TRUE(close({found[f](i)}, {static_cast<double>(expected[f])}, 4 * std::numeric_limits<T>::epsilon()))
          << "function " << f << " at " << x(i);
    }
  }
}

TEST(Rows, ActivationsMatchTheStandardLibraryAllAlong) {
  check_activations<float>();
  check_activations<double>();
}

TEST(Rows, LongSumsStayAccurate) {
  // A block of at most 64 terms is summed in float, which loses less than `rounding`, and the blocks in double.
  constexpr Index count = 1'000'000;
  const float tenth = 0.1F;
  const View<const float, 2> tenths(&tenth, {count, 1}, {0, 0});
  const auto ones = filled<float, 1>({count}, 1);
  EXPECT_TRUE(close(masked_mean(View<const float, 3>(&tenth, {1, count, 1}, {0, 0, 0}), ones.reshape(1, count)), {0.1},
                    rounding<float> / 10));
  const View<const float, 2> more(&tenth, {4 * count, 1}, {0, 0});
  EXPECT_TRUE(close(layer_norm_backward(more, more, ones.slice(0, 0, 1), 1e-5).bias, {4e5}, rounding<float>));
  EXPECT_TRUE(close(rms_norm_backward(tenths, tenths, ones.slice(0, 0, 1), 0).weight, {1e5}, rounding<float>));
  EXPECT_TRUE(close(embedding_backward(tenths, std::vector<int>(count), 1), {1e5}, rounding<float>));
  const auto linear = backward(Linear<float>::random(1, 1, 1), tenths, ones.reshape(count, 1)).parameters;
  EXPECT_TRUE(close(linear.at("bias").values, {1e5}, rounding<float>));
  // A product sums blocks of 256 terms, and then the blocks, each addition losing at most 2^-24.
  constexpr double blocked = (256 + count / 256.0) * 0x1p-24;
  EXPECT_TRUE(close(linear.at("weight").values, {1e5}, blocked));
  EXPECT_TRUE(close(matmul(ones.reshape(1, count), tenths), {1e5}, blocked));

  const auto row = filled<float, 1>({count}, 0.1);
  EXPECT_TRUE(close(rms_norm(row, ones, 0), ones, rounding<float>));
  auto scores = filled<float, 1>({count + 1}, std::log(0.1));
  scores(0) = 0;
  EXPECT_NEAR(softmax(scores)(0) * (1e5 + 1), 1, rounding<float>);
}

TEST(Rows, NarrowResultsRoundToNearestEven) {
  // Around 1, bfloat16 has steps of 2^-7 and half of 2^-10. Each sum here is exact in float.
  const auto check = [&]<class T>(T, float step, float top) {
    const std::array<float, 6> left{1, 1 + step, 1, -1, top, nan};
    const std::array<float, 6> right{step / 2, step / 2, step * 0.75F, -step / 4, top, 1};
    const std::array<float, 6> sums{1, 1 + 2 * step, 1 + step, -1, inf, nan};
    Tensor<T, 1> a({41});  // whole vectors, and some left over
    Tensor<T, 1> b({41});
    Tensor<float, 1> expected({41});
    for (Index i = 0; i < 41; ++i) {
      const auto n = static_cast<std::size_t>(i % 6);
      std::tie(a(i), b(i), expected(i)) = std::tuple(T(left[n]), T(right[n]), sums[n]);
    }
    EXPECT_TRUE(equal(add(a, b), expected));
  };
  check(Bfloat(), 0x1p-7F, 0x1p127F);
  check(Half(), 0x1p-10F, 60000);
}

TEST(Rows, EveryOperationGivesARowTheSameBitsInAnyCompany) {
  using Rows = View<const float, 4>;
  Random random(1);
  Context context(3);
  for (const Index width : {2, 14, 134, 1100}) {
    const Heads x = random.normal({2, 3, 9000 / width / 2 + 2, width});
    const auto w = random.normal<float, 1>({width});
    const Rope halves(width, Pairing::half_split);
    const Rope pairs(width, Pairing::interleaved);
    const std::vector<std::function<Heads(Rows, Context&)>> operations{
        [&](Rows in, Context& c) { return layer_norm(in, w, w, 1e-5, c); },
        [&](Rows in, Context& c) { return rms_norm(in, w, 1e-5, c); },
        [&](Rows in, Context& c) { return softmax(in, c); },
        [&](Rows in, Context& c) { return multiply(gelu(in, c), add(in, silu(in, c), c), c); },
        [&](Rows in, Context& c) { return gelu_tanh_backward(in, gelu_tanh(in, c), c); },
        [&](Rows in, Context& c) { return layer_norm_backward(silu(in), in, w, 1e-5, c).x; },
        [&](Rows in, Context& c) { return halves(in, 7, c); },
        [&](Rows in, Context& c) { return pairs(in, 7, c); }};
    const auto one_row = [](Rows all) { return all.slice(0, 1, 2).slice(1, 2, 3).slice(2, 0, 1); };
    Context serial;
    for (std::size_t i = 0; i < operations.size(); ++i) {
      const Heads out = operations[i](x, serial);
      EXPECT_TRUE(equal(operations[i](Scrambled(x, random).view, context), out)) << i << " at width " << width;
      EXPECT_TRUE(equal(operations[i](one_row(x), serial), one_row(out))) << i << " at width " << width;
    }
    const auto one = layer_norm_backward(silu(x), x, w, 1e-5);
    const auto three = layer_norm_backward(silu(x), Scrambled(x, random).view, w, 1e-5, context);
    EXPECT_TRUE(equal(three.weight, one.weight) && equal(three.bias, one.bias)) << width;
  }
}

}  // namespace
}  // namespace heed::test
