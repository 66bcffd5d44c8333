#include <cfloat>
#include "support/support.hpp"

namespace heed::test {
namespace {

// Small inputs with exact answers. Q = K = 0 unless a test says otherwise, so an output is the mean of the visible
// values.

/// One query takes the decode kernel and many take prefill. All of them must give `expected`, and so must the
/// reference.
void expect_on_every_path(const Heads& query, const Heads& k, const Heads& v, const AttentionOptions& options,
                          double expected, double tolerance = 0) {
  for (const Index queries : {1, 40}) {
    const View<const float, 4> q(query.data(), {1, 1, queries, query.extent(3)}, {0, 0, 0, 1});
    const std::vector<double> all(detail::to_size(queries), expected);
    EXPECT_TRUE(close(attention(q, k, v, options), all, tolerance)) << queries << " queries";
    // It rounds each weight before it sums, so it is exact only in double.
    using Exact = Tensor<double, 4>;
    EXPECT_TRUE(close(Heads(reference::attention(Exact(q), Exact(k), Exact(v), options)), all, tolerance));
  }
}

TEST(Cases, HandComputedSoftmax) {
  // Scores 1 x [1, 2, 3]. e^-2, e^-1, e^0 = 0.135335, 0.367879, 1, which sum to 1.503215.
  // The weights are 0.090031, 0.244728, 0.665241, and 10, 20 and 30 times those sum to 25.752104.
  const Heads k = column<float>({1, 2, 3});
  EXPECT_TRUE(close(attention_weights(column({1.0F}), k), {0.090031, 0.244728, 0.665241}, 1e-6));
  expect_on_every_path(column({1.0F}), k, column<float>({10, 20, 30}), {}, 25.752104, 1e-6);
}

TEST(Cases, HandComputedDefaultScale) {
  // With 4 features the scale is 1/2, so the scores are [2, 0] and the first weight is 1 / (1 + e^-2) = 0.880797.
  expect_on_every_path(Heads({1, 1, 1, 4}, {1, 1, 1, 1}), Heads({1, 1, 2, 4}, {1, 1, 1, 1, 1, -1, 1, -1}),
                       column<float>({1, 0}), {}, 0.880797, 1e-6);
}

TEST(Cases, HandComputedSink) {
  // e^0 + e^0 + e^ln 2 = 4, so each key weighs 1/4.
  expect_on_every_path(zeros(1), zeros(2), column<float>({1, 3}), {.sinks = {std::log(2.0)}}, 1, 1e-6);
}

TEST(Cases, ARowWithNoKeyIsZero) {
  const AttentionOptions none{.keep_keys = Tensor<bool, 2>({1, 2})};
  expect_on_every_path(zeros(1), zeros(2), column<float>({1, 3}), none, 0);
  expect_on_every_path(zeros(1), zeros(2), column<float>({1, nan}),
                       {.bias = Eigen::RowVector2f(-inf, -inf), .sinks = {1}}, 0);
  expect_on_every_path(zeros(1), zeros(0), zeros(0), {}, 0);
  EXPECT_TRUE(equal(attention_weights(zeros(1), zeros(2), none), {0, 0}));
}

TEST(Cases, ZeroBatchesAndTokensAreValid) {
  for (const Extents<4>& extents :
       {Extents<4>(0, 2, 3, 4), Extents<4>(2, 2, 0, 4), Extents<4>(2, 0, 3, 4), Extents<4>(2, 2, 3, 0)}) {
    const Heads x(extents);
    EXPECT_EQ(attention(x, x, x, {.causal = true}).extents(), extents);
    EXPECT_EQ(attention_weights(x, x).extent(3), extents[2]);
  }
}

TEST(Cases, TheFirstBlockWhollyHiddenByABias) {
  Eigen::MatrixXf bias = Eigen::MatrixXf::Constant(640, 640, -inf);
  std::vector<double> expected;
  for (Index i = 0; i < 640; ++i) {
    const Index first = detail::max(i - 9, 0);
    bias.row(i).segment(first, i - first + 1).setZero();
    expected.push_back(static_cast<double>(first + i) / 2);
  }
  EXPECT_TRUE(equal(attention(zeros(640), zeros(640), counting(640), {.bias = bias}), expected));
  expect_on_every_path(zeros(1), zeros(640), counting(640), {.bias = bias.bottomRows(1)}, 634.5);
}

TEST(Cases, AFiniteBiasIsOnlyANumber) {
  expect_on_every_path(zeros(1), zeros(2), column<float>({1, 3}), {.bias = Eigen::RowVector2f(-FLT_MAX, -FLT_MAX)}, 2);
  expect_on_every_path(zeros(1), zeros(2), column<float>({1, 3}), {.bias = Eigen::RowVector2d(-DBL_MAX, -DBL_MAX)}, 2);
}

/// Every way to hide the middle key of three. A window and a length can hide only an end.
std::vector<AttentionOptions> ways_to_hide_the_middle() {
  const Eigen::RowVector3i keep(1, 0, 1);
  return {{.keep = Eigen::RowVector3i(keep)},
          {.keep = Keep::where_false(keep.array() == 0)},
          {.keep_keys = keep.cast<float>()},
          {.bias = Eigen::RowVector3f(0, -inf, 0)},
          {.mask_mod = [](Site site) { return site.key != 1; }},
          {.score_mod = [](auto score, Site site) { return site.key == 1 ? -inf : score; }}};
}

TEST(Cases, GarbageBehindAMaskReachesNothing) {
  for (const float garbage : {nan, inf}) {
    for (AttentionOptions options : ways_to_hide_the_middle()) {
      expect_on_every_path(zeros(1), column<float>({0, garbage, 0}), column<float>({5, garbage, 5}), options, 5);
      options.softcap = 1;
      expect_on_every_path(zeros(1), zeros(3), column<float>({0, 100, 0}), options, 0);
    }
    const Heads k = column<float>({0, garbage});
    const Heads v = column<float>({5, garbage});
    expect_on_every_path(zeros(1), k, v, {.key_lengths = {1}}, 5);
    EXPECT_EQ(attention(zeros(40), k, v, {.causal = true, .align = Align::top_left()})(0, 0, 0, 0), 5);
    EXPECT_EQ(attention(zeros(2), k, v, {.window = Window::last(1)})(0, 0, 0, 0), 5);
    EXPECT_EQ(attention(zeros(2), k, v, {.keep = Pattern(Eigen::Matrix2i::Identity())})(0, 0, 0, 0), 5);
    EXPECT_EQ(attention(zeros(2), k, v, {.bias = Bias::relative(Eigen::RowVector3f(0, 0, -inf))})(0, 0, 0, 0), 5);
  }
}

TEST(Cases, GarbageReachesNoNeighbourWhoseWidthIsNotWholeVectors) {
  for (const Index width : {1, 3, 20, 49}) {
    Random random(1);
    const Heads q = random.normal({1, 2, 1, width});
    const Heads clean = random.normal({1, 1, 600, width});
    for (const Index hidden : {1, 64, 127, 128, 256, 599}) {
      const AttentionOptions options{.mask_mod = [hidden](Site site) { return site.key != hidden; }};
      Heads dirty = clean;
      dirty[0][0].matrix().row(hidden).setConstant(hidden % 2 == 0 ? nan : inf);
      EXPECT_TRUE(equal(attention(q, dirty, dirty, options), attention(q, clean, clean, options)))
          << "width " << width << ", key " << hidden;
    }
  }
}

TEST(Cases, NoSentinelBeatsARealScore) {
  for (const AttentionOptions& options : ways_to_hide_the_middle()) {
    expect_on_every_path(column({-60000.0F}), column<float>({1, 0, 1}), column<float>({1, 100, 1}), options, 1);
  }
}

TEST(Cases, AScoreModCannotReviveAHiddenKey) {
  expect_on_every_path(zeros(1), zeros(3), column<float>({1, 100, 3}),
                       {.bias = Eigen::RowVector3f(0, -inf, 0), .score_mod = [](auto, Site) { return 0.0F; }}, 2);
}

TEST(Cases, AVisibleNanReachesExactlyTheRowsThatSeeIt) {
  for (const Index tokens : {3, 150}) {
    const Heads clean = Random(1).normal({1, 1, tokens, 8});
    Heads dirty = clean;
    const Index at = tokens / 2;
    dirty(0, 0, at, 5) = std::bit_cast<float>(0xFFFFFFFFU);
    const AttentionOptions options{.window = Window::last(20)};
    Heads from_key = attention(clean, clean, clean, options);
    Heads from_value = from_key;
    for (Index i = at; i < detail::min(at + 20, tokens); ++i) {
      from_key[0][0].matrix().row(i).setConstant(nan);
      from_value(0, 0, i, 5) = nan;
    }
    EXPECT_TRUE(equal(attention(clean, dirty, clean, options), from_key));
    EXPECT_TRUE(equal(attention(clean, clean, dirty, options), from_value));
  }
}

TEST(Cases, CausalCorners) {
  EXPECT_TRUE(equal(attention(zeros(2), zeros(2), column<float>({1, 3}), {.scale = 0, .causal = true}), {1, 2}));
  EXPECT_TRUE(
      equal(attention(zeros(2), zeros(5), counting(5), {.causal = true, .align = Align::bottom_right()}), {1.5, 2}));
  EXPECT_TRUE(
      equal(attention(zeros(2), zeros(5), counting(5), {.causal = true, .align = Align::top_left()}), {0, 0.5}));
  EXPECT_TRUE(
      equal(attention(zeros(3), zeros(2), column<float>({10, 20}), {.causal = true, .align = Align::bottom_right()}),
            {0, 10, 15}));
  EXPECT_TRUE(equal(attention(zeros(4), zeros(4), counting(4), {.window = Window::last(2)}), {0, 0.5, 1.5, 2.5}));
}

TEST(Cases, WindowsAreExactAcrossEveryBoundary) {
  for (const Index keys : {63, 64, 65, 95, 96, 97, 193, 511, 512, 513, 1025}) {
    for (const Index queries : {Index{1}, Index{4}, Index{8}, Index{9}, Index{16}, Index{17}, Index{33}, keys}) {
      for (const Index before : {0, 1, 15, 16, 64, 96, 600}) {
        std::vector<double> expected;
        for (Index at = keys - queries; at < keys; ++at) {
          expected.push_back(static_cast<double>(detail::max(at - before, 0) + detail::min(at + 2, keys - 1)) / 2);
        }
        const AttentionOptions options{.align = Align::bottom_right(), .window = Window::around(before, 2)};
        ASSERT_TRUE(equal(attention(zeros(queries), zeros(keys), counting(keys), options), expected))
            << queries << " x " << keys << ", " << before;
      }
    }
  }
}

TEST(Cases, GroupedHeadsShareInBlocks) {
  for (const Index queries : {1, 40}) {
    const Heads out = attention(Heads({1, 4, queries, 1}), Heads({1, 2, 1, 1}), Heads({1, 2, 1, 1}, {10, 20}));
    EXPECT_TRUE(equal(out.slice(2, queries - 1, queries), {10, 10, 20, 20}));
  }
}

TEST(Cases, StridesAreHonoured) {
  const std::array<float, 4> memory{1, 2, 3, 4};
  const Tensor<float, 2> none({2, 1});
  EXPECT_TRUE(equal(attention(none, none, View<const float, 2>(memory.data(), {2, 2}, {1, 2})), {1.5, 3.5, 1.5, 3.5}));
}

TEST(Cases, TheLastOfAnOddWidthCounts) {
  for (const Index features : {1, 3, 59, 80, 129}) {  // 1 / (1 + e^-1) = 0.731059
    Heads q({1, 1, 1, features});
    Heads k({1, 1, 2, features});
    q(0, 0, 0, features - 1) = k(0, 0, 0, features - 1) = 1;
    expect_on_every_path(q, k, column<float>({1, 0}), {.scale = 1}, 0.731059, 1e-6);
  }
}

TEST(Cases, HalfSumsInFloat) {
  for (const Index queries : {1, 40}) {  // Each dot product is 64^3, four times the largest half.
    const Half big(64);
    const auto filled = [&](Index tokens) { return View<const Half, 4>(&big, {1, 1, tokens, 64}, {}); };
    const Tensor<Half, 4> out =
        attention(filled(queries), Tensor(filled(2)), column({Half(1), Half(3)}), {.scale = 0.125});
    EXPECT_TRUE(equal(out, std::vector<double>(detail::to_size(queries), 2)));
  }
}

TEST(Cases, HiddenTilesAreNotComputed) {
  // All keys but the first lie far outside memory, so computing one would crash. That also takes 64-bit offsets.
  const std::array<float, 2> memory{7, 7};
  const View<const float, 4> keys(memory.data(), {1, 1, 200, 2}, {0, 0, Index{1} << (sizeof(Index) == 8 ? 40 : 21), 1});
  const auto first = [](Site site) { return site.key == 0; };
  Tensor<bool, 2> keep({1, 200});
  keep(0, 0) = true;
  for (const Index queries : {1, 8}) {
    for (const AttentionOptions& options : std::vector<AttentionOptions>{{.key_lengths = {1}},
                                                                         {.keep = keep},
                                                                         {.keep = Pattern({1, 1, queries, 200}, first)},
                                                                         {.keep_keys = keep},
                                                                         {.mask_mod = first}}) {
      EXPECT_EQ(attention(Heads({1, 1, queries, 2}), keys, keys, options)(0, 0, 0, 0), 7);
    }
  }
}

TEST(Cases, MinusZeroInAMaskHides) {
  const Eigen::RowVector2d keep(-0.0, 1);
  EXPECT_TRUE(equal(attention(zeros(1), zeros(2), counting(2), {.keep = keep}), {1}));
  EXPECT_TRUE(equal(attention(zeros(1), zeros(2), counting(2), {.keep = keep.cast<float>()}), {1}));
  EXPECT_TRUE(equal(attention(zeros(1), zeros(2), counting(2), {.keep = Tensor<Half, 2>(keep)}), {1}));
}

TEST(Cases, GroupedHeadsInOnePanelKeepTheirOwnBits) {
  // 5 queries in each of 7 heads leave a head across the edge of a panel, and 4,200 keys are split.
  Random random(1);
  const Heads q = random.normal({1, 7, 5, 24});
  const Heads k = random.normal({1, 1, 4200, 24});
  const AttentionOptions options{.causal = true,
                                 .align = Align::bottom_right(),
                                 .keep = random.mask<4>({1, 7, 5, 4200}, 50),
                                 .alibi_slopes = {0, 1e-4, 2e-4, 3e-4, 4e-4, 5e-4, 6e-4}};
  const Heads out = attention(q, k, k, options);
  using Wide = Tensor<double, 4>;
  EXPECT_TRUE(close(out, reference::attention(Wide(q), Wide(k), Wide(k), options), rounding<float>));
  for (const int threads : {2, 7}) EXPECT_TRUE(equal(attention(q, k, k, options, Context(threads)), out));
}

template <class Number>
void check_mask_of() {
  Random random(2);
  const Heads x = random.normal({1, 1, 150, 8});
  auto mask = random.mask<2>({150, 150}, 50);
  mask.matrix().topRows(64).rowwise() = mask.matrix().row(100);  // So some tiles have equal rows, and some columns.
  mask.matrix().bottomRows(32).colwise() = mask.matrix().col(7).head(32);
  const Heads expected = attention(x, x, x, {.keep = mask});
  Tensor<Number, 2> numbers(mask);
  const auto visible =
      static_cast<Number>(std::is_integral_v<Number> ? 0x1p8 * (sizeof(Number) == 8 ? 0x1p32 : 1) : 0.5);
  for (Number& value : numbers)
    value = value != Number(0) ? visible : static_cast<Number>(random.one_in(99) ? -0.0 : 0.0);
  Tensor<Number, 2> flipped(numbers.permute(1, 0));
  EXPECT_TRUE(equal(attention(x, x, x, {.keep = numbers}), expected));
  EXPECT_TRUE(equal(attention(x, x, x, {.keep = flipped.permute(1, 0)}), expected));
  if constexpr (!std::is_integral_v<Number>) {
    for (const Index column : {3, 149}) {
      for (const float bad : {-1e-4F, -inf, nan}) {
        Tensor<Number, 2> additive(mask);
        additive(77, column) = static_cast<Number>(bad);
        EXPECT_REFUSED(attention(x, x, x, {.keep = additive}), "an additive mask belongs in bias");
        EXPECT_REFUSED(attention(x, x, x, {.keep = additive.permute(1, 0)}), "an additive mask belongs in bias");
      }
    }
  }
}

TEST(Cases, AMaskOfAnyTypeIsReadAsItsBoolsAre) {
  check_mask_of<Half>();
  check_mask_of<Bfloat>();
  check_mask_of<float>();
  check_mask_of<double>();
  check_mask_of<std::int16_t>();
  check_mask_of<std::int64_t>();
}

}  // namespace
}  // namespace heed::test
