#include <sstream>
#include "support/support.hpp"

namespace heed::test {
namespace {

// A stored view of a temporary does not compile.
template <class A>
concept Sliceable = requires {
  std::declval<A>().slice(0, 0, 1);
};
template <class A>
using Split = decltype(split_heads(std::declval<A>(), 1));
template <class A>
concept HasView = requires {
  view(std::declval<A>());
};
static_assert(Sliceable<Heads&> && !Sliceable<Heads>);
static_assert(std::is_same_v<Split<Eigen::MatrixXf&>, View<float, 4>>);
static_assert(std::is_same_v<Split<Eigen::MatrixXf>, Heads>);
static_assert(std::is_same_v<Split<Tensor<float, 3>>, Heads>);
static_assert(HasView<const Heads&> && !HasView<Heads> && !HasView<const Heads>);
static_assert(std::is_convertible_v<const Heads&, View<const float, 4>> &&
              !std::is_convertible_v<Heads, View<const float, 4>>);
static_assert(!std::is_convertible_v<const Heads&, View<float, 4>> &&
              !std::is_convertible_v<View<const float, 4>, View<float, 4>>);
static_assert(!std::is_constructible_v<Extents<3>, int, int> &&
              std::is_constructible_v<Extents<2>, std::array<std::size_t, 2>>);

TEST(Tensor, StartsAsZerosAndCopiesDeeply) {
  Tensor<float, 2> a({2, std::size_t{3}});
  a(1, 2) = 5;
  Tensor<float, 2> b = a;
  b(0, 0) = 1;
  EXPECT_TRUE(equal(a, {0, 0, 0, 0, 0, 5}));
  EXPECT_TRUE(equal(b, {1, 0, 0, 0, 0, 5}));
}

TEST(Tensor, RefusesBadExtentsAndIndices) {
  const Tensor<float, 2> a({2, 3});
  EXPECT_REFUSED((Tensor<float, 2>({2, -1})), "must not be negative");
  EXPECT_REFUSED((Tensor<float, 2>({std::int64_t{1} << 40, std::int64_t{1} << 40})), "more than memory");
  EXPECT_REFUSED(zeros(2)(0, 0, std::int64_t{1} << 32, 0), "is outside the extents");
  EXPECT_REFUSED((Tensor<float, 1>({3}, {1, 2})), "need 3 values");
  EXPECT_REFUSED(a(2, 0), "index [2, 0] is outside the extents [2, 3]");
  EXPECT_REFUSED(a.extent(2), "no axis 2");
  EXPECT_REFUSED(a.slice(1, 2, 4), "not within axis 1");
  EXPECT_REFUSED(a.permute(0, 0), "each of the 2 axes once");
  EXPECT_REFUSED(a.reshape(4, 2), "does not hold the 6 elements");
  EXPECT_REFUSED((View<float, 1>(nullptr, {1})), "null");
}

TEST(View, SlicesAndPermutesWithoutCopying) {
  Tensor<int, 2> a({2, 3}, {0, 1, 2, 3, 4, 5});
  EXPECT_TRUE(equal(a.slice(1, 0, 3, 2), {0, 2, 3, 5}));
  EXPECT_TRUE(equal(a.permute({1, 0}), {0, 3, 1, 4, 2, 5}));
  a.permute(1, 0)[2](1) = 9;
  EXPECT_EQ(a(1, 2), 9);
}

TEST(View, ReshapesWhereStridesAllow) {
  Tensor<int, 3> a({2, 3, 4});
  std::iota(a.begin(), a.end(), 0);
  const auto left = a.slice(2, 0, 2);
  EXPECT_TRUE(equal(left.reshape(3, 1, 2, 2), {0, 1, 4, 5, 8, 9, 12, 13, 16, 17, 20, 21}));
  EXPECT_EQ(a.reshape(4, 6)(3, 1), 19);
  EXPECT_REFUSED(left.reshape(12), "without a copy");
  EXPECT_REFUSED(a.permute(1, 0, 2).reshape(2, 12), "without a copy");
}

TEST(View, ChangesShapeAsNumPyDoes) {
  Tensor<int, 2> a({2, 3}, {0, 1, 2, 3, 4, 5});
  EXPECT_TRUE(equal(a.transpose(-1, 0), Tensor<int, 2>({3, 2}, {0, 3, 1, 4, 2, 5})));
  EXPECT_TRUE(equal(a.permute(-1, 0).slice(-1, 1, 2), {3, 4, 5}));
  EXPECT_EQ(a.unsqueeze(-1).extents(), Extents<3>(2, 3, 1));
  EXPECT_EQ(a.transpose(0, 1).unsqueeze(1)(2, 0, 1), 5);
  EXPECT_TRUE(equal(a.slice(1, 1, 2).squeeze(-1), Tensor<int, 1>({2}, {1, 4})));
  EXPECT_TRUE(equal(a.slice(1, 0, 1).broadcast({2, 2, std::size_t{2}}), {0, 0, 3, 3, 0, 0, 3, 3}));
  EXPECT_EQ(a.reshape(-1, 2).extents(), Extents<2>(3, 2));
  EXPECT_EQ(a.slice(0, 0, 0).reshape(5, -1).extents(), Extents<2>(5, 0));
  EXPECT_REFUSED(a.unsqueeze(3), "no axis 3 in [2, 3]");
  EXPECT_REFUSED(a.transpose(0, -3), "no axis -3 in [2, 3]");
  EXPECT_REFUSED(a.squeeze(0), "axis 0 of [2, 3] is not of extent 1");
  EXPECT_REFUSED(a.broadcast({2, 4}), "[2, 3] does not broadcast to [2, 4]");
  EXPECT_REFUSED(a.reshape(4, -1), "makes [4, -1] hold the 6 elements of [2, 3]");
  EXPECT_REFUSED(a.reshape(-1, -1), "no one value");
  EXPECT_REFUSED(a.slice(0, 0, 0).reshape(0, -1), "no one value");
}

TEST(Tensor, ATemporaryChangesShapeIntoATensor) {
  Tensor<int, 2> a({2, 3}, {0, 1, 2, 3, 4, 5});
  const int* memory = a.data();
  Tensor<int, 2> same = std::move(a).reshape(3, 1, -1).squeeze(1).unsqueeze(0).reshape(3, 2);
  EXPECT_EQ(same.data(), memory);
  const Tensor<int, 3> copied = std::move(same).transpose(0, 1).broadcast({1, 2, 3}).permute(1, 0, 2);
  EXPECT_TRUE(equal(copied, Tensor<int, 3>({2, 1, 3}, {0, 2, 4, 1, 3, 5})));
}

TEST(Heads, SplitAndMergeAreViews) {
  Tensor<float, 3> x({1, 2, 4}, {0, 1, 2, 3, 4, 5, 6, 7});
  const auto heads = split_heads(x, 2);
  EXPECT_TRUE(equal(heads, Heads({1, 2, 2, 2}, {0, 1, 4, 5, 2, 3, 6, 7})));
  EXPECT_EQ(merge_heads(heads).data(), x.data());
  EXPECT_TRUE(equal(merge_heads(heads), x));
  const Heads copy(heads);
  EXPECT_TRUE(equal(merge_heads(Heads(copy)), x));
  EXPECT_REFUSED(merge_heads(copy.view()), "side by side");
  EXPECT_REFUSED(split_heads(x, 3), "does not divide into 3 heads");
}

TEST(EigenInterop, GoesBothWaysInEitherOrder) {
  Eigen::MatrixXf m{{0, 1, 2}, {3, 4, 5}};
  EXPECT_TRUE(equal(view(m), {0, 1, 2, 3, 4, 5}));
  EXPECT_TRUE(equal(view(m.transpose()), {0, 3, 1, 4, 2, 5}));
  EXPECT_TRUE(equal(view(m.row(1)), {3, 4, 5}));
  EXPECT_TRUE(equal(Tensor(m.array() * 2), {0, 2, 4, 6, 8, 10}));
  view(m.rightCols(1))(1, 0) = 7;
  EXPECT_EQ(m(1, 2), 7);
  Tensor<float, 2> t(m);
  t.slice(1, 1, 3).matrix() *= -1;
  EXPECT_TRUE(equal(t, {0, -1, -2, 3, -4, -7}));
  static_assert((decltype(t.contiguous_matrix())::InnerStrideAtCompileTime == 1));
  t.slice(0, 1, 2).contiguous_matrix() *= 2;
  EXPECT_TRUE(equal(t.contiguous_matrix(), {0, -1, -2, 6, -8, -14}));
  EXPECT_REFUSED(t.slice(1, 0, 2).contiguous_matrix(), "[2, 2] with strides [3, 1] is not contiguous");
}

template <class X>
std::string printed(const X& x) {
  std::ostringstream text;
  text << x;
  return text.str();
}

TEST(Print, LooksLikeNumPy) {
  EXPECT_EQ(printed(Tensor<std::int8_t, 3>({2, 2, 2}, {0, 1, 2, 3, 4, 5, 6, -17})),
            "[[[  0   1]\n  [  2   3]]\n\n [[  4   5]\n  [  6 -17]]]");
  EXPECT_EQ(printed(Tensor<float, 1>({2000})), "[0 0 0 ... 0 0 0]");
  EXPECT_EQ(printed(Tensor<float, 2>({0, 3})), "[]");
  EXPECT_EQ(printed(Extents<2>(4, 5)), "[4, 5]");
}

TEST(View, AssigningToATemporaryCopiesAndANamedOneIsRebound) {
  static_assert(std::is_trivially_copyable_v<View<float, 2>>);
  static_assert(!std::is_assignable_v<Tensor<float, 2>, Tensor<float, 2>>, "linear.weight() = w would do nothing");
  Tensor<float, 2> a({2, 2}, {1, 2, 3, 4});
  Tensor<float, 2> b({2, 2}, {5, 6, 7, 8});
  a[0] = b[1];
  EXPECT_TRUE(equal(a, {7, 8, 3, 4}));
  a[1][0] = std::as_const(b)[0][1];
  a.slice(1, 1, 2) = Eigen::Vector2f(1, 2) * 10;
  EXPECT_TRUE(equal(a, {7, 10, 6, 20}));
  a.permute(1, 0) = b;
  EXPECT_TRUE(equal(a, {5, 7, 6, 8}));

  View<float, 1> row = a[0];
  row = b[0];
  EXPECT_EQ(row.data(), b.data());
  EXPECT_REFUSED(a.slice(0, 0, 1) = b, "[2, 2] does not broadcast to [1, 2]");
  EXPECT_REFUSED((View<float, 1>(a.data(), {2}, {0}) = b[0]), "two elements in one place");
  EXPECT_TRUE(equal(a, {5, 7, 6, 8}));
}

TEST(View, AssignmentBroadcastsAndTakesNumbers) {
  Tensor<float, 2> a({2, 3});
  a.assign(Tensor<float, 1>({3}, {1, 2, 3}));
  a.slice(1, 0, 1) = 0.5;
  const View<float, 1> row = a[1];
  row.assign(row[2]);
  EXPECT_TRUE(equal(a, {0.5, 2, 3, 3, 3, 3}));
}

TEST(View, AssignmentReadsAnOverlappingSourceFirst) {
  Tensor<int, 1> x({4}, {1, 2, 3, 4});
  x.slice(0, 1, 4) = x.slice(0, 0, 3);
  EXPECT_TRUE(equal(x, {1, 1, 2, 3}));
  x.view() = View<int, 1>(x.data() + 3, {4}, {-1});
  EXPECT_TRUE(equal(x, {3, 2, 1, 1}));
  x.reshape(2, 2) = x.reshape(2, 2).permute(1, 0);
  EXPECT_TRUE(equal(x, {3, 1, 2, 1}));
}

TEST(EigenInterop, FindsTheLayoutOfAReshapedRow) {
  Eigen::MatrixXf m{{1, 3, 5, 7, 9, 11}, {2, 4, 6, 8, 10, 12}};
  auto v = m.row(0).reshaped<Eigen::RowMajor>(2, 3);
  const Eigen::MatrixXf zero = Eigen::MatrixXf::Zero(2, 1);
  EXPECT_TRUE(equal(attention(zero, zero, v), {4, 6, 8, 4, 6, 8}));
  EXPECT_TRUE(equal(view(v.transpose()), {1, 7, 3, 9, 5, 11}));
  EXPECT_TRUE(equal(view(v.array().bottomRightCorner(1, 2)), {9, 11}));
  EXPECT_TRUE(equal(view(v.diagonal(1)), {3, 11}));
  EXPECT_TRUE(equal(view(m.transpose().col(1).reshaped(3, 2)), {2, 8, 4, 10, 6, 12}));
  EXPECT_TRUE(equal(view(m.reshaped(4, 3).row(2)), {3, 7, 11}));
  attention_into(v, zero, zero, Eigen::MatrixXf::Ones(2, 3));
  EXPECT_TRUE(equal(m, {1, 1, 1, 1, 1, 1, 2, 4, 6, 8, 10, 12}));
}

TEST(EigenInterop, TakesSlices) {
  using Eigen::indexing::all;
  Eigen::MatrixXf m{{0, 1}, {2, 3}, {4, 5}, {6, 7}, {8, 9}};
  const Eigen::MatrixXf zero = Eigen::MatrixXf::Zero(3, 1);
  EXPECT_TRUE(equal(attention(zero, zero, m(Eigen::seqN(0, 3, 2), all)).row(0), {4, 5}));
  EXPECT_TRUE(equal(view(std::as_const(m)(Eigen::seqN(4, 2, -3), all).transpose()), {8, 2, 9, 3}));
  EXPECT_TRUE(equal(Tensor(m(Eigen::seq(1, 3, Eigen::fix<2>), 1)), {3, 7}));
  EXPECT_TRUE(equal(Tensor(m(std::vector{3, 0, 0}, all)), {6, 7, 0, 1, 0, 1}));
  EXPECT_EQ(view(m(Eigen::seqN(0, 0, 2), all)).extents(), Extents<2>(0, 2));
  attention_into(m(Eigen::seqN(0, 3, 2), all), zero, zero, zero.replicate(1, 2));
  EXPECT_TRUE(equal(m, {0, 0, 2, 3, 0, 0, 6, 7, 0, 0}));
}

}  // namespace
}  // namespace heed::test
