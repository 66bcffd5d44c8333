// Copies, conversions and the other moves of elements, at sizes that the kernels take, against plain indexing.
#include "support/support.hpp"

namespace heed::test {
namespace {

/// Narrow, square, and around the sides of the tiles.
const Extents<2> copy_shapes[] = {{300, 1}, {211, 3}, {2, 190}, {16, 16}, {17, 33}, {70, 65}, {130, 128}, {5, 1100}};

template <class T, class ValueAt>
Tensor<T, 2> table_of(const Extents<2>& shape, const ValueAt& value_at) {
  Tensor<T, 2> x(shape);
  for (Index i = 0; i < x.size(); ++i) x.data()[i] = static_cast<T>(value_at(i));
  return x;
}

template <class To, class From>
void check_conversion(Context& context) {
  Random random(sizeof(To) + 8 * sizeof(From));
  for (const Extents<2>& shape : copy_shapes) {
    const auto x = table_of<From>(shape, [&](Index) { return static_cast<float>(random.between(0, 400)) / 4; });
    const auto expected = table_of<To>(shape, [&](Index i) { return static_cast<double>(x.data()[i]); });
    const auto columns = table_of<From>({shape[1], shape[0]}, [&](Index i) { return x(i % shape[0], i / shape[0]); });
    EXPECT_TRUE(equal(Tensor<To, 2>(x), expected));
    EXPECT_TRUE(equal(Tensor<To, 2>(columns.transpose(), context), expected));
    EXPECT_TRUE(equal(Tensor<To, 2>(Scrambled(x, random).view), expected));
    EXPECT_TRUE(equal(Tensor<To, 2>(x.slice(1, 0, 1).broadcast(shape)),
                      table_of<To>(shape, [&](Index i) { return expected(i / shape[1], 0); })));
  }
}

TEST(Copies, ConvertAsACastDoesInAnyLayout) {
  Context context(3);
  check_conversion<float, float>(context), check_conversion<double, double>(context);
  check_conversion<Half, float>(context), check_conversion<float, Bfloat>(context);
  check_conversion<Bfloat, Half>(context), check_conversion<Half, double>(context);
  check_conversion<int, float>(context), check_conversion<double, std::int64_t>(context);
  check_conversion<std::uint8_t, bool>(context), check_conversion<Half, bool>(context);
  check_conversion<bool, float>(context), check_conversion<std::int8_t, int>(context);
}

template <class T>
void check_repeats() {
  const auto row = table_of<T>({1, 203}, [](Index i) { return i % 100; });
  for (const Index first : {0, 1, 5}) {
    auto x = table_of<T>({4, 220}, [](Index) { return 101; });
    const auto expect = [&](const auto& value_at) {
      for (Index i = 0; i < x.size(); ++i) {
        const Index j = i % 220 - first;
        ASSERT_EQ(x.data()[i], j >= 0 && j < 203 ? value_at(j) : T(101)) << i;
      }
    };
    x.slice(1, first, first + 203).assign(row);
    expect([&](Index j) { return row(0, j); });
    x.slice(1, first, first + 203).assign(7);
    expect([](Index) { return T(7); });
  }
}

TEST(Copies, RepeatARowOrANumberAtAnyAlignment) {
  check_repeats<std::int8_t>(), check_repeats<Half>(), check_repeats<float>(), check_repeats<std::int64_t>();
}

TEST(Copies, TransposeAtAnyAlignment) {
  const auto x = table_of<float>({160, 144}, [](Index i) { return i; });
  for (const Extents<2> start : {Extents<2>(0, 3), Extents<2>(5, 0), Extents<2>(15, 9)}) {
    for (const Extents<2> size : {Extents<2>(131, 130), Extents<2>(4, 130), Extents<2>(131, 7), Extents<2>(15, 18)}) {
      Tensor<float, 2> y({144, 160});
      y.slice(0, start[1], start[1] + size[1])
          .slice(1, start[0], start[0] + size[0])
          .assign(x.slice(0, start[0], start[0] + size[0]).slice(1, start[1], start[1] + size[1]).transpose());
      EXPECT_TRUE(equal(y, table_of<float>({144, 160}, [&](Index at) {
                          const Index i = at % 160 - start[0], j = at / 160 - start[1];
                          return i >= 0 && i < size[0] && j >= 0 && j < size[1] ? x(at % 160, at / 160) : 0;
                        })));
    }
  }
}

TEST(Copies, AndCheapMapsTakeARowLongerThanTheCaches) {
  auto x = table_of<float>({1, 600'001}, [](Index i) { return i % 1000 - 500; });
  EXPECT_TRUE(equal(clamp(x, -3, 4) + x,
                    table_of<float>(x.extents(), [&](Index i) { return std::clamp(x(0, i), -3.0F, 4.0F) + x(0, i); })));
  EXPECT_TRUE(equal(Tensor<Half, 2>(x), table_of<Half>(x.extents(), [&](Index i) { return x(0, i); })));
  x(0, 599'999) = 65520;
  EXPECT_REFUSED((Tensor<Half, 2>(x)), "holds 65520");
}

TEST(Copies, FindAValueOutOfRangeWhereverItIs) {
  for (const Index at : {0, 63, 64, 1023, 1024, 70 * 65 - 1}) {
    const auto with = [at](double value) {
      return table_of<double>({70, 65}, [=](Index i) { return i == at ? value : 1; });
    };
    const Tensor<float, 2> large(with(65520));
    EXPECT_REFUSED((Tensor<Half, 2>(large)), "holds 65520");
    EXPECT_REFUSED((Tensor<Half, 2>(large.transpose())), "holds 65520");
    EXPECT_REFUSED(Linear<Half>(large), "holds 65520");
    EXPECT_REFUSED((Tensor<float, 2>(with(1e39))), "holds 1e+39");
    EXPECT_REFUSED((Tensor<int, 2>(Tensor<float, 2>(with(nan)))), "holds nan");
    EXPECT_REFUSED((Tensor<std::int8_t, 2>(Tensor<int, 2>(with(128)))), "holds 128");
    EXPECT_EQ(static_cast<float>(Tensor<Half, 2>(with(65519)).data()[at]), 65504);
    EXPECT_EQ(static_cast<float>(Tensor<Half, 2>(with(-inf)).data()[at]), -inf);
  }
}

/// `inside` and `outside` are neighbours, on each side of an end of To's range.
template <class To, class From>
void check_end(From inside, From outside) {
  for (const Index at : {0, 700, 1099}) {
    const auto with = [at](From value) {
      return table_of<From>({2, 550}, [=](Index i) { return i == at ? value : From(1); });
    };
    EXPECT_EQ((Tensor<To, 2>(with(inside)).data()[at]), static_cast<To>(inside));
    EXPECT_REFUSED((Tensor<To, 2>(with(outside))), "its new type holds only");
  }
}

TEST(Copies, KnowBothEndsOfEachRange) {
  constexpr std::int64_t two_31 = std::int64_t{1} << 31;
  check_end<int, std::int64_t>(two_31 - 1, two_31), check_end<int, std::int64_t>(-two_31, -two_31 - 1);
  check_end<std::uint8_t, int>(255, 256), check_end<std::uint8_t, int>(0, -1);
  check_end<std::uint32_t, std::int8_t>(0, -1), check_end<int, std::uint32_t>(two_31 - 1, two_31);
  check_end<Half, int>(-65519, -65520), check_end<Bfloat, float>(0x1.FEFFFEp127F, 0x1.FFp127F);
}

TEST(Copies, RoundToBfloat16AsEigenDoes) {
  const auto x = table_of<float>({1024, 256}, [](Index i) {
    constexpr std::uint32_t low_bits[] = {0, 0x7FFF, 0x8000, 0x8001};
    const auto value = std::bit_cast<float>(static_cast<std::uint32_t>(i / 4) << 16 | low_bits[i % 4]);
    return std::isfinite(value) && std::abs(value) > 0x1p127F ? 1 : value;
  });
  const Tensor<Bfloat, 2> rounded(x);
  for (Index i = 0; i < x.size(); ++i) {
    const float found = rounded.data()[i];
    ASSERT_TRUE(std::isnan(x.data()[i]) ? std::isnan(found) : found == float{Bfloat(x.data()[i])}) << i;
  }
}

template <class T>
void check_bits() {
  for (const Extents<2>& shape : copy_shapes) {
    const auto x = table_of<T>(shape, [](Index i) { return detail::split_mix(1, i) | (i % 2 == 0 ? 0x7F800000 : 0); });
    const Tensor<T, 2> transposed(x.transpose());
    Tensor<T, 2> filled(shape);
    filled.assign(x[1]);
    detail::for_each_index(shape, [&](const Extents<2>& at) {
      ASSERT_EQ(transposed(at[1], at[0]), x(at[0], at[1]));
      ASSERT_EQ(filled(at[0], at[1]), x(1, at[1]));
    });
    filled.slice(1, 0, shape[1] - 1).assign(7);
    EXPECT_EQ(std::count(filled.begin(), filled.end(), 7), shape[0] * (shape[1] - (x(1, shape[1] - 1) == 7 ? 0 : 1)));
  }
}

TEST(Copies, KeepEveryBitOfEverySize) {
  check_bits<std::uint8_t>(), check_bits<std::uint16_t>(), check_bits<std::uint32_t>(), check_bits<std::uint64_t>();
}

TEST(Copies, KeepSignallingNans) {
  static constexpr std::uint32_t nan_bits = 0x7F810000;
  const auto has_those_bits = [](float x) { return std::bit_cast<std::uint32_t>(x) == nan_bits; };
  for (const Extents<2>& shape : copy_shapes) {
    const auto x = table_of<float>(shape, [](Index) { return std::bit_cast<float>(nan_bits); });
    const auto narrow =
        table_of<Bfloat>(shape, [](Index) { return Eigen::numext::bit_cast<Bfloat>(std::uint16_t{nan_bits >> 16}); });
    EXPECT_TRUE(std::ranges::all_of(Tensor(x.transpose()), has_those_bits));
    EXPECT_TRUE(std::ranges::all_of(Tensor<float, 2>(narrow), has_those_bits));
  }
}

TEST(Copies, ManyIndicesAreAllChecked) {
  const auto x = table_of<float>({5, 300}, [](Index i) { return i; });
  for (const Index at : {0, 255, 256, 1499}) {
    auto places = table_of<int>({5, 300}, [](Index i) { return i % 300 - 300; });
    EXPECT_TRUE(equal(take_along_axis(x, places, 1), x));
    places.data()[at] = at % 2 == 0 ? 300 : -301;
    EXPECT_REFUSED(take_along_axis(x, places, 1), at % 2 == 0 ? "index 300 is outside" : "index -301 is outside");
    const auto huge = table_of<std::uint64_t>({5, 300}, [at](Index i) { return i == at ? ~std::uint64_t{0} : 0; });
    EXPECT_REFUSED(take_along_axis(x, huge, 1), "is outside");
  }
}

TEST(Copies, IndexAddSumsRepeatsOnAnyThreads) {
  Random random(1);
  Context context(4);
  for (const int axis : {0, 1}) {
    const auto values = table_of<float>({400, 400}, [&](Index) { return random.between(-9, 9); });
    const std::vector<Index> places = random.list(400, 0, 20);
    Tensor<float, 2> expected = values;
    detail::for_each_index(values.extents(), [&](Extents<2> at) {
      const float value = values(at);
      at[axis] = places[detail::to_size(at[axis])];
      expected(at) += value;
    });
    EXPECT_TRUE(equal(index_add(values, places, values, axis, context), expected));
    EXPECT_TRUE(equal(index_add(Tensor<Half, 2>(values), places, Tensor<Half, 2>(values), axis, context), expected));
  }
}

TEST(Copies, IndexAddSumsInTheOrderOfItsIndices) {
  const auto values = Random(1).normal<float, 3>({30, 20, 400});
  const Tensor<float, 3> swapped(values.permute(1, 0, 2));
  Tensor<float, 2> expected({1, 400});
  for (Index i = 0; i < values.size(); ++i) expected(0, i % 400) += values.data()[i];
  const Tensor<float, 2> zeros({1, 400});
  const Tensor<int, 2> ids({30, 20});
  Context context(4);
  EXPECT_TRUE(equal(index_add(zeros, ids, values, 0), expected));
  EXPECT_TRUE(equal(index_add(zeros, ids, swapped.permute(1, 0, 2), 0, context), expected));
}

TEST(Copies, ColumnMajorRowsGiveTheBitsOfRowMajorOnes) {
  Random random(2);
  Context context(3);
  for (const Extents<2>& shape : {Extents<2>(300, 3), {70, 65}, {130, 1100}}) {
    const auto x = random.normal<float, 2>(shape);
    const auto gain = random.normal<float, 1>({shape[1]});
    const auto keep = random.mask<1>({shape[0]}, 80);
    const std::vector<Index> ids = random.list(shape[0], 0, shape[0] - 1);
    const Eigen::MatrixXf columns = x.matrix();
    EXPECT_TRUE(equal(layer_norm(columns, gain, gain, 1e-5, context), layer_norm(x, gain, gain, 1e-5)));
    const auto found = rms_norm_backward(columns, columns, gain, 1e-5, context);
    const auto expected = rms_norm_backward(x, x, gain, 1e-5);
    EXPECT_TRUE(equal(found.x, expected.x) && equal(found.weight, expected.weight));
    EXPECT_TRUE(equal(masked_mean(columns, keep, context).transpose(), masked_mean(x, keep)));
    EXPECT_TRUE(equal(embedding(columns, ids, context), embedding(x, ids)));
    EXPECT_TRUE(equal(embedding_backward(columns, ids, shape[0], context), embedding_backward(x, ids, shape[0])));
    EXPECT_TRUE(equal(top_k(columns, 2, context).indices, top_k(x, 2).indices));
    EXPECT_TRUE(equal(argmax(columns, 1, context).transpose(), argmax(x, 1)));
    const Eigen::MatrixX<Half> halves = columns.cast<Half>();
    EXPECT_TRUE(equal(softmax(halves, context), softmax(Tensor<Half, 2>(x))));
    EXPECT_TRUE(equal(sum(halves, 0, context).transpose(), sum(Tensor<Half, 2>(x), 0)));
  }
}

}  // namespace
}  // namespace heed::test
