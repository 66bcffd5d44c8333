// The tensor functions against scalar loops, over random shapes, strides, broadcasts and overlaps.
#include "support/support.hpp"

namespace heed::test {
namespace {

using Shape6 = Extents<6>;
using Plain = Tensor<double, 6>;

/// Mostly small axes, with one or two around the sizes where the kernels change their ways.
Shape6 random_shape(Random& random, Index most_elements) {
  Shape6 shape(1, 1, 1, 1, 1, 1);
  Index size = 1;
  for (int turn = 0; turn < 7; ++turn) {
    const auto axis = static_cast<int>(random.between(0, 5));
    const Index extent =
        turn < 2 ? random.one_of({1, 7, 8, 16, 32, 33, 65, 130, 600, 1100, 2100}) : random.between(1, 4);
    if (shape[axis] == 1 && size * extent <= most_elements) size *= shape[axis] = extent;
  }
  return shape;
}

/// Small whole numbers, so that sums are exact and ties are many. With `fractions`, a floating type gets normal ones.
template <class T>
Tensor<T, 6> random_values(Random& random, const Shape6& shape, bool fractions = false) {
  if (fractions && !std::is_integral_v<T>) return random.normal<T, 6>(shape);
  Tensor<T, 6> x(shape);
  for (T& value : x) value = static_cast<T>(random.between(-9, 9));
  return x;
}

Shape6 with_ones(Shape6 shape, Random& random) {
  for (int axis = 0; axis < 6; ++axis) shape[axis] = random.one_in(3) ? 1 : shape[axis];
  return shape;
}

Plain by_index(const Shape6& shape, const std::function<double(Shape6)>& value_at) {
  Plain result(shape);
  double* next = result.data();
  detail::for_each_index(shape, [&](const Shape6& at) { *next++ = value_at(at); });
  return result;
}

/// The element that broadcasting puts at an index.
double stretched(const Plain& x, Shape6 at) {
  for (int axis = 0; axis < 6; ++axis) at[axis] %= x.extents()[axis];
  return x(at);
}

/// Calls `visit` with each line along an axis, and the index of its first element.
void for_each_line(const Plain& x, int axis, const std::function<void(std::vector<double>&, const Shape6&)>& visit) {
  detail::for_each_index(detail::with_extent(x.extents(), axis, 1), [&](const Shape6& at) {
    std::vector<double> line;
    for (Index i = 0; i < x.extent(axis); ++i) line.push_back((&x(at))[i * x.stride(axis)]);
    visit(line, at);
  });
}

template <class T>
constexpr double tolerance_of() {
  if constexpr (std::is_integral_v<T>)
    return 0;
  else
    return rounding<T>;
}

template <class T>
void check_maps(Random& random, Index most_elements, Context& context) {
  const Shape6 shape = random_shape(random, most_elements);
  std::array values{random_values<T>(random, shape), random_values<T>(random, with_ones(shape, random)),
                    random_values<T>(random, with_ones(shape, random))};
  if (random.one_in(2)) std::swap(values[0], values[1]);
  const Scrambled x(values[0], random);
  const Scrambled y(values[1], random);
  const Scrambled z(values[2], random);
  const std::array plain{Plain(values[0]), Plain(values[1]), Plain(values[2])};
  const auto expected = [&](double (*f)(double, double, double)) {
    return by_index(
        shape, [&](Shape6 at) { return f(stretched(plain[0], at), stretched(plain[1], at), stretched(plain[2], at)); });
  };
  const Scrambled out(Tensor<T, 6>(shape), random);
  const Scrambled mask(Tensor<bool, 6>(shape), random);
  subtract_into(out.view, x.view, y.view, context);
  ASSERT_TRUE(equal(out.view, expected([](double a, double b, double) { return a - b; })));
  multiply_into(out.view, 3, out.view, context);
  add_into(out.view, out.view, z.view, context);
  ASSERT_TRUE(equal(out.view, expected([](double a, double b, double c) { return 3 * (a - b) + c; })));
  clamp_into(out.view, x.view, y.view, z.view, context);
  ASSERT_TRUE(equal(out.view, expected([](double a, double b, double c) { return std::min(std::max(a, b), c); })));
  greater_equal_into(mask.view, x.view, y.view, context);
  where_into(out.view, mask.view, z.view, -1, context);
  abs_into(out.view, out.view, context);
  ASSERT_TRUE(equal(out.view, expected([](double a, double b, double c) { return a >= b ? std::abs(c) : 1; })));
  ASSERT_TRUE(all_close(x.view, values[0], 0, context));
  full_into(out.view, 7, context);
  ASSERT_TRUE(equal(out.view, expected([](double, double, double) { return 7.0; })));
}

template <class T>
void check_reductions(const Plain& plain, const View<const T, 6>& x, int axis, Random& random, Context& context) {
  const Shape6 shape = detail::with_extent(plain.extents(), axis, 1);
  std::array expected{Plain(shape), Plain(shape), Plain(shape), Plain(shape)};
  for_each_line(plain, axis, [&](const std::vector<double>& line, const Shape6& at) {
    const auto top = std::max_element(line.begin(), line.end());
    expected[0](at) = std::accumulate(line.begin(), line.end(), 0.0) / static_cast<double>(line.size());
    expected[1](at) = *top;
    expected[2](at) = *std::min_element(line.begin(), line.end());
    expected[3](at) = static_cast<double>(top - line.begin());
  });
  const Scrambled out(Tensor<T, 6>(shape), random);
  const Scrambled indices(Tensor<std::int64_t, 6>(shape), random);
  ASSERT_TRUE(close(mean(x, axis, context).unsqueeze(axis), expected[0], tolerance_of<T>()));
  max_into(out.view.squeeze(axis), x, axis, context);
  ASSERT_TRUE(equal(out.view, expected[1]));
  min_into(out.view.squeeze(axis), x, axis, context);
  ASSERT_TRUE(equal(out.view, expected[2]));
  argmax_into(indices.view.squeeze(axis), x, axis, context);
  ASSERT_TRUE(equal(indices.view, expected[3]));
  const double total = std::accumulate(plain.begin(), plain.end(), 0.0);
  ASSERT_TRUE(
      close({static_cast<double>(mean(x, context))}, {total / static_cast<double>(x.size())}, tolerance_of<T>()));
  ASSERT_EQ(argmax(x, context), std::max_element(plain.begin(), plain.end()) - plain.begin());
}

template <class T>
void check_softmax(const Plain& plain, const View<const T, 6>& x, int axis, Random& random, Context& context) {
  Plain shares(plain.extents());
  Plain logarithms(plain.extents());
  for_each_line(plain, axis, [&](const std::vector<double>& line, Shape6 at) {
    long double total = 0;
    for (const double value : line) total += std::exp(value);
    for (const double value : line) {
      shares(at) = static_cast<double>(std::exp(value) / total);
      logarithms(at) = std::log(shares(at));
      ++at[axis];
    }
  });
  const Scrambled out(Tensor<T, 6>(plain.extents()), random);
  softmax_into(out.view, x, axis, context);
  ASSERT_TRUE(close(out.view, shares, rounding<T>));
  log_softmax_into(out.view, x, axis, context);
  ASSERT_TRUE(close(out.view, logarithms, rounding<T>));
}

template <class T>
void check_indexing(const Plain& plain, const View<const T, 6>& x, int axis, Random& random, Context& context) {
  const Index length = x.extent(axis);
  const Index k = random.between(1, std::min<Index>(length, 70));
  const Shape6 shape = detail::with_extent(plain.extents(), axis, k);
  Plain top(shape);
  Plain order(shape);
  for_each_line(plain, axis, [&](std::vector<double>& line, Shape6 at) {
    for (; at[axis] < k; ++at[axis]) {
      const auto best = std::max_element(line.begin(), line.end());
      order(at) = static_cast<double>(best - line.begin());
      top(at) = std::exchange(*best, -inf);
    }
  });
  const Scrambled out(Tensor<T, 6>(shape), random);
  const Scrambled indices(Tensor<std::int64_t, 6>(shape), random);
  top_k_into(out.view, indices.view, x, k, axis, context);
  ASSERT_TRUE(equal(out.view, top));
  ASSERT_TRUE(equal(indices.view, order));

  const Scrambled joined(Tensor<T, 6>(detail::with_extent(shape, axis, k + length)), random);
  concat_into(joined.view, out.view, x, axis, context);
  ASSERT_TRUE(equal(joined.view.slice(axis, 0, k), top));
  ASSERT_TRUE(equal(joined.view.slice(axis, k, k + length), plain));

  const std::vector<Index> picks = random.list(k, -length, length - 1);
  take_into(out.view, x, picks, axis, context);
  ASSERT_TRUE(equal(out.view, by_index(shape, [&](Shape6 at) {
                      at[axis] = (picks[detail::to_size(at[axis])] + length) % length;
                      return plain(at);
                    })));
}

template <class T>
void check_lines(Random& random, Index most_elements, Context& context) {
  const Shape6 shape = random_shape(random, most_elements);
  const auto longest = static_cast<int>(std::max_element(shape.begin(), shape.end()) - shape.begin());
  const int axis = random.one_in(2) ? longest : static_cast<int>(random.between(0, 5));
  const Scrambled stored(
      random_values<T>(random, random.one_in(4) ? with_ones(shape, random) : shape, random.one_in(2)), random);
  const View<const T, 6> x = stored.view.broadcast(shape);
  const Plain plain(x);
  check_reductions(plain, x, axis, random, context);
  check_indexing(plain, x, axis, random, context);
  if constexpr (!std::is_integral_v<T>) check_softmax(plain, x, axis, random, context);
}

template <class T>
void check_all(Index seed) {
  Random random(seed);
  Context context(3);
  for (int trial = 0; trial < 24 && !::testing::Test::HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    const Index most_elements = trial == 0 ? 60'000 : 4000;  // The first is worth several threads.
    check_maps<T>(random, most_elements, context);
    check_lines<T>(random, most_elements, context);
  }
}

TEST(TensorProperty, FloatMatchesScalarLoops) { check_all<float>(1); }
TEST(TensorProperty, DoubleMatchesScalarLoops) { check_all<double>(2); }
TEST(TensorProperty, BfloatMatchesScalarLoops) { check_all<Bfloat>(3); }
TEST(TensorProperty, IntMatchesScalarLoops) { check_all<int>(4); }

TEST(TensorProperty, AnOverlappingInputIsReadFirst) {
  Random random(5);
  for (int trial = 0; trial < 200; ++trial) {
    const Shape6 shape = random_shape(random, 300);
    const Scrambled memory(random_values<float>(random, shape), random);
    // The same elements, with some axes reversed and some cut to one index.
    View<float, 6> other = memory.view;
    for (int axis = 0; axis < 6; ++axis) {
      const Index at = random.between(0, shape[axis] - 1);
      Shape6 strides = other.strides();
      float* last = other.data() + (shape[axis] - 1) * strides[axis];
      strides[axis] *= -1;
      if (random.one_in(3)) other = View<float, 6>(last, other.extents(), strides);
      if (random.one_in(3)) other = other.slice(axis, at, at + 1);
    }
    const Plain left(memory.view);
    const Plain right(other);
    memory.view -= other;
    ASSERT_TRUE(equal(memory.view, by_index(shape, [&](Shape6 at) { return left(at) - stretched(right, at); })))
        << trial;
    const Plain source(other);
    memory.view.assign(other);
    ASSERT_TRUE(equal(memory.view, by_index(shape, [&](Shape6 at) { return stretched(source, at); }))) << trial;
  }
}

TEST(TensorProperty, ALineHasTheSameBitsForAnyStridesThreadsAndCompany) {
  Random random(6);
  Context context(3);
  for (const Index length : {3, 32, 33, 100, 513, 1025, 2100, 5000}) {
    const auto rows = random.normal<float, 2>({std::min<Index>(60'000 / length, 700), length});
    const Tensor<float, 2> columns(rows.transpose(0, 1));
    const auto sums = sum(rows, 1);
    const auto shares = softmax(rows);
    EXPECT_TRUE(equal(sum(columns, 0, context), sums)) << length;
    EXPECT_TRUE(equal(sum(Scrambled(rows, random).view, 1, context), sums)) << length;
    EXPECT_EQ(sum(columns.slice(1, 2, 3)), sums(2)) << length;
    EXPECT_EQ(sum(columns.transpose(0, 1), context), sum(rows)) << length;
    EXPECT_TRUE(equal(softmax(columns, 0, context).transpose(0, 1), shares)) << length;
    EXPECT_TRUE(equal(softmax(columns.transpose(0, 1), context), shares)) << length;
    EXPECT_TRUE(equal(softmax(rows[2]), shares[2])) << length;
  }
}

}  // namespace
}  // namespace heed::test
