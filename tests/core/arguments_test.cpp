// Ordinary calls whose arguments could be misread: vectors, braces, temporaries, and numbers at the ends of a type.
#include "support/support.hpp"

namespace heed::test {
namespace arguments {

using Line = Tensor<float, 1>;
using Grid = Tensor<float, 2>;

const std::vector<double> shares{0.09003057, 0.24472847, 0.66524096};  // softmax(1, 2, 3)

TEST(Vectors, StayVectorsFromOneFunctionToTheNext) {
  const Eigen::VectorXf v = Eigen::Vector3f(1, 2, 3);
  const Eigen::MatrixXf identity = Eigen::MatrixXf::Identity(3, 3);
  const Grid keys(identity);
  EXPECT_TRUE(close(softmax(matmul(identity, v)), shares, rounding<float>));
  EXPECT_TRUE(close(softmax(matmul(keys, v)), shares, rounding<float>));
  EXPECT_TRUE(close(softmax(matmul(keys, Line(v))), shares, rounding<float>));
  EXPECT_TRUE(close(softmax(relu(Linear(keys)(v)), -1), shares, rounding<float>));
  EXPECT_TRUE(close(softmax(Tensor(v)), shares, rounding<float>));
  EXPECT_TRUE(close(softmax(sum(identity * v.asDiagonal(), 1)), shares, rounding<float>));
  EXPECT_TRUE(close(softmax(attention(identity, identity, v, {.scale = 100})), shares, rounding<float>));
  EXPECT_TRUE(close(softmax(v, 0), shares, rounding<float>));
  EXPECT_TRUE(close(softmax(v.transpose(), 1), shares, rounding<float>));
  EXPECT_REFUSED(softmax(v, 1), "an Eigen vector has one axis");
  EXPECT_REFUSED(sum(v.transpose(), 0), "an Eigen vector has one axis");
}

TEST(Vectors, LoseTheirAxisInAProduct) {
  const auto batch = arange<float>(8).reshape(2, 2, 2);
  const Line v({2}, {1, 10});
  EXPECT_TRUE(equal(matmul(batch, v), Grid({2, 2}, {10, 32, 54, 76})));
  EXPECT_TRUE(equal(matmul(batch, Eigen::Vector2f(1, 10)), Grid({2, 2}, {10, 32, 54, 76})));
  EXPECT_TRUE(equal(matmul(v, batch), Grid({2, 2}, {20, 31, 64, 75})));
  EXPECT_EQ(matmul(v, v)(), 101);
  const Eigen::Vector2f column(1, 10);
  EXPECT_TRUE(equal(matmul(column, column), {101}));
  EXPECT_TRUE(equal(matmul(column, batch[0]), Eigen::Vector2f(20, 31)));
  EXPECT_TRUE(equal(matmul(batch[0], column.transpose()), Eigen::RowVector2f(10, 32)));
  EXPECT_TRUE(equal(matmul(Eigen::RowVector2f(1, 10), Eigen::Vector2f(1, 10)), {101}));
  EXPECT_TRUE(equal(matmul(Eigen::Vector2f(1, 2), Eigen::RowVector2f(1, 10)), Grid({2, 2}, {1, 10, 2, 20})));
  EXPECT_TRUE(equal(matmul(batch[0], batch).reshape(-1), {2, 3, 6, 11, 6, 7, 26, 31}));
}

TEST(Vectors, KeepTheirShapeWhereAMatrixIsMeant) {
  const Eigen::Vector2f v(1, 3);
  EXPECT_TRUE(equal(attention(Grid({2, 1}), v * 0, v, {.causal = true}), {1, 2}));  // two tokens of one feature
  EXPECT_TRUE(equal(concat(Grid({2, 1}), v, 1), Grid({2, 2}, {0, 1, 0, 3})));
  EXPECT_TRUE(equal(concat(Grid({1, 2}), v.transpose(), 0), Grid({2, 2}, {0, 0, 1, 3})));
  EXPECT_TRUE(equal(Linear(v)(Grid({1, 1}, {2})), {2, 6}));
  EXPECT_TRUE(equal(Conv1d(full<float>({1, 1, 2}, 1))(v), {4}));
  KvCache<float> cache({.heads = 1, .features = 1, .capacity = 2});
  cache.append(v, v);
  EXPECT_EQ(cache.length(), 2);
}

TEST(Vectors, AreNotSpreadOverASquareByGuess) {
  Grid square({2, 2});
  const Eigen::Vector2f v(1, 2);
  EXPECT_REFUSED(square.assign(v), "could fill each row of [2, 2] or each column");
  square[0] = v;
  square.slice(1, 1, 2) = v * 10;
  EXPECT_TRUE(equal(square, {1, 10, 0, 20}));

  // As [2, 1], each would have given a number to each query, and so changed no weight.
  const Grid values({2, 1}, {1, 3});
  const Eigen::Vector2f second_only(0, 1);
  EXPECT_REFUSED(attention(square, square, values, {.bias = v}), "bias must be [queries, keys]");
  EXPECT_REFUSED(attention(square, square, values, {.keep = second_only}), "keep must be [queries, keys]");
  EXPECT_TRUE(equal(attention(square, square, values, {.keep = second_only.transpose()}), {3, 3}));
  EXPECT_TRUE(equal(attention(square, square, values, {.keep_keys = second_only}), {3, 3}));
  EXPECT_TRUE(equal(attention(square * 0, square, values, {.selected_keys = top_k(v, 2).indices}), {2, 2}));
}

template <class T>
concept TakesNestedBraces = requires {
  T{{1, 2}, {3, 4}};
}
|| requires { T({{1, 2}, {3, 4}}); }
|| requires { T{{2, 3}}; };
static_assert(!TakesNestedBraces<Grid> && !TakesNestedBraces<Tensor<int, 2>>);
static_assert(!std::is_constructible_v<Line, int> && !std::is_constructible_v<LayerNorm<float>, int, bool>);

template <class A, class B>
concept Multiplies = requires(A a, B b) {
  a* b;
}
|| requires(A a, B b) { a *= b; };
static_assert(!Multiplies<Eigen::MatrixXf, Grid> && !Multiplies<Grid, Eigen::MatrixXf> &&
              !Multiplies<Line, Eigen::VectorXf>);
static_assert(Multiplies<Eigen::ArrayXXf, Grid> && Multiplies<Grid, Eigen::ArrayXXf>);

TEST(Tensor, HasEigensTransposeAndAMatrixThatVectorises) {
  const Grid x({1, 2}, {1, 2});
  EXPECT_TRUE(equal(x.transpose(), Grid({2, 1}, {1, 2})));
  EXPECT_TRUE(equal((x * 2).transpose(), Grid({2, 1}, {2, 4})));
  static_assert(std::is_same_v<decltype(x.matrix()), Eigen::Map<const Eigen::Matrix<float, -1, -1, Eigen::RowMajor>>>);
}

TEST(Heads, SplitAndMergeWhetherOrNotTheArrayHasAName) {
  const auto rows = arange<float>(8).reshape(1, 2, 4);
  const Heads named = split_heads(rows * 1, 2);
  EXPECT_TRUE(equal(named, {0, 1, 4, 5, 2, 3, 6, 7}));
  EXPECT_TRUE(equal(merge_heads(named), rows));
  EXPECT_TRUE(equal(merge_heads(named * 1), rows));
  EXPECT_EQ(merge_heads(split_heads(rows, 2)).data(), rows.data());
}

TEST(Temporaries, AssignmentOfTheSameShapeKeepsViews) {
  Grid x({2, 2});
  const Grid y({2, 2}, {1, 2, 3, 4});
  const auto row = x[1];
  x = y;
  EXPECT_EQ(row.data(), &x(1, 0));
  EXPECT_TRUE(equal(row, {3, 4}));
  const Grid taller({3, 2});
  x = taller;
  EXPECT_EQ(x.extents(), taller.extents());
}

template <class P>
concept ViewsAParameter = requires(P p) {
  std::forward<P>(p).at("weight").template view<2>();
}
|| requires(P p) { std::forward<P>(p)["weight"].template view<2>(); };
static_assert(ViewsAParameter<Parameters<float>&> && !ViewsAParameter<Parameters<float>>);

static_assert(!std::is_assignable_v<View<float, 1>&, Line&> && std::is_assignable_v<View<const float, 1>&, Line&>);

template <class N>
concept ViewsItsWeight = requires(N norm) {
  std::forward<N>(norm).weight().view();
};
static_assert(ViewsItsWeight<RmsNorm<float>&> && !ViewsItsWeight<RmsNorm<float>>);

// Each of these would write only to a copy, as in `linear.weight()(0, 0) = 1`.
template <class T>
concept TakesAnElement = requires(T t) {
  std::forward<T>(t)(0) = typename std::remove_cvref_t<T>::Scalar();
};
template <class T>
concept IsAnOutput = requires(T t, Line x) {
  exp_into(std::forward<T>(t), x);
};
static_assert(TakesAnElement<Line&> && !TakesAnElement<Line> && !TakesAnElement<Tensor<Half, 1>>);
static_assert(IsAnOutput<Line&> && IsAnOutput<View<float, 1>> && !IsAnOutput<Line> && !IsAnOutput<Eigen::VectorXf>);

TEST(Temporaries, GiveCopiesOfWhatALoopWouldOutlive) {
  Index size = 1;
  for (const Index extent : Grid({2, 3}).extents()) size *= extent;
  EXPECT_EQ(size, 6);
  double speeds = 0;
  for (const double frequency : Rope(4, Pairing::half_split, {.base = 4}).frequencies()) speeds += frequency;
  EXPECT_EQ(speeds, 1.5);
  static_assert(!std::is_reference_v<decltype(Grid().extents())>);
}

TEST(Numbers, MeetHalvesAsFloats) {
  const auto x = full<Half>({1}, 4096);
  EXPECT_TRUE(equal(x / 131072, {0.03125}));
  EXPECT_TRUE(equal(x * 0x1p-30, {0x1p-18}));
  EXPECT_TRUE(equal(x * 15 - 70000, {-8560}));
  EXPECT_TRUE(equal(full<Bfloat>({1}, 256) - 257, {-1}));
  EXPECT_TRUE(equal(full<Half>({1}, 0.1) == 0.1, {1}));  // as in NumPy
}

TEST(Numbers, ThatWouldBecomeInfiniteOrZeroAreRefused) {
  auto x = full<Half>({1}, 1);
  EXPECT_REFUSED(where(x > 0, x, -1e9), "only numbers from -65504 to 65504");
  EXPECT_REFUSED(maximum(x, 1e5), "the number is 100000");
  EXPECT_REFUSED(x < 1e5, "the number is 100000");
  EXPECT_REFUSED(x.assign(65520), "the number is 65520");
  EXPECT_REFUSED(full<float>({1}, 1e39), "the number is 1e+39");
  EXPECT_REFUSED(Line({1}) * 1e39, "the number is 1e+39");
  EXPECT_REFUSED(Line({1}) / 1e-50, "1e-50 would become 0");
  EXPECT_REFUSED(arange<Half>(70000), "the number is 69999");
  EXPECT_TRUE(equal(where(x < 0, x, -inf), {-inf}));
  EXPECT_TRUE(equal(full<Half>({1}, 65519), {65504}));
}

TEST(Conversions, RefuseAValueOutsideTheNewType) {
  using Ints = Tensor<int, 1>;
  EXPECT_REFUSED(Ints(Line({1}, {3e9F})), "the source holds 3000000000");
  EXPECT_REFUSED(Ints(Line({1}, {0x1p31F})), "the source holds 2147483648");
  EXPECT_REFUSED(Ints(Line({1}, {nan})), "the source holds nan");
  EXPECT_REFUSED(Ints(full<std::int64_t>({1}, std::int64_t{1} << 32)), "the source holds 4294967296");
  EXPECT_REFUSED((Tensor<std::uint8_t, 1>(Ints({1}, {-1}))), "from 0 to 255");
  EXPECT_REFUSED((Tensor<Half, 1>(Ints({1}, {70000}))), "the source holds 70000");
  EXPECT_REFUSED((Tensor<Half, 1>(full<Bfloat>({1}, 131072))), "the source holds 131072");
  EXPECT_REFUSED(Line(Eigen::VectorXd::Constant(1, 1e300)), "the source holds 1e+300");
  EXPECT_TRUE(equal(Ints(Line({3}, {-0x1p31F, -2.7F, 2.7F})), {-0x1p31, -2, 2}));
  EXPECT_TRUE(equal(Tensor<std::uint8_t, 1>(Line({2}, {-0.5F, 255.5F})), {0, 255}));
  EXPECT_TRUE(equal(Tensor<Half, 1>(Line({2}, {-inf, nan})), {-inf, nan}));
}

TEST(Conversions, IntoALayerRefuseSuchAValueAndChangeNothing) {
  const Grid huge({1, 2}, {2, 1e5});
  EXPECT_REFUSED(Linear<Half>(huge), "the weight holds 100000");
  Linear<Half> linear(Grid({1, 2}, {1, 1}));
  EXPECT_REFUSED(linear.set_weight(huge), "the weight holds 100000");
  EXPECT_REFUSED(set_parameters(linear, parameters(Linear(huge))), "'weight' holds 100000");
  EXPECT_REFUSED(linear.set_bias(full<double>({1}, 1e300)), "the bias holds 1e+300");
  EXPECT_TRUE(equal(linear(Line({2}, {1, 1})), {2}));
  EXPECT_REFUSED(RmsNorm<float>(full<double>({1}, 1e300), 0), "the weight holds 1e+300");
  EXPECT_REFUSED(Conv1d<Half>(huge.reshape(1, 1, 2)), "holds 100000");
  EXPECT_REFUSED(Parameter<float>(full<double>({1}, 1e300)), "the tensor holds 1e+300");
  Tensor<Half, 2> out({1, 2});
  EXPECT_REFUSED(embedding_into(out, huge, std::vector{0}), "the table holds 100000");
  EXPECT_REFUSED(Embedding(huge).apply_into(out, {0}), "the table holds 100000");
  EXPECT_TRUE(equal(out, {0, 0}));
  KvCache<double> cache({.heads = 1, .features = 1, .capacity = 1});
  cache.append(full<double>({1, 1}, 1e300), full<double>({1, 1}, 1));
  EXPECT_REFUSED(cache.keys(), "a token holds 1e+300");
}

TEST(Dropout, NeedsASeedAndTakesARateOfOne) {
  const Grid x({2, 2}, {1, 2, 3, 4});
  EXPECT_REFUSED(dropout(x, {.rate = 0.5}), "dropout needs a seed");
  EXPECT_REFUSED(attention(x, x, x, {.dropout = {.rate = 0.5}}), "dropout needs a seed");
  const auto block = TransformerLayer<float>::random({.width = 2, .hidden = 2}, {.attention = {.heads = 1}}, 1);
  EXPECT_REFUSED(forward(block, x, {.dropout = {.rate = 0.5}}), "dropout needs a seed");
  const AttentionOptions all{.dropout = {.rate = 1, .seed = 0}};
  EXPECT_TRUE(equal(attention(x, x, x, all), {0, 0, 0, 0}));
  EXPECT_TRUE(equal(attention_backward(x, x, x, x, attention_forward(x, x, x, all), all).q, {0, 0, 0, 0}));
}

}  // namespace arguments
}  // namespace heed::test
