// Precision::fast(). On a back end without it, these hold of the full path.
#include "support/int16.hpp"
#include "support/random_call.hpp"

namespace heed::test {
namespace {

const AttentionOptions fast{.precision = Precision::fast()};

/// Of the largest value, a value's rounding is up to 4e-5, the cubic's error 1e-4, and the rounding of a block's equal
/// weights 3.6e-4. A score's rounding adds about 1e-5 of |q| |k| x scale, but not to a row whose weights are equal.
constexpr double int16_rounding = 5e-4;

Tensor<double, 4> exact(const Heads& q, const Heads& k, const Heads& v, const AttentionOptions& options = {}) {
  return reference::attention(Tensor<double, 4>(q), Tensor<double, 4>(k), Tensor<double, 4>(v), options);
}

Heads filled(Index tokens, Index features, float value) {
  Heads x({1, 1, tokens, features});
  std::fill(x.begin(), x.end(), value);
  return x;
}

TEST(Fast, EveryOptionMatchesTheReferenceWithTheSameBitsAnywhere) {
  Context context(3);
  std::vector<Context> forms = each_int16_form({});
  Index taken = 0;
  for (Index seed = 0; seed < 100; ++seed) {
    RandomCall call(seed, true);
    const Heads q = call.random.normal(call.q_extents());
    const Heads k = call.random.normal(call.k_extents());
    const Heads v = call.random.normal(call.v_extents());
    const Heads full = attention(q, k, v, call.options);
    call.options.precision = Precision::fast();
    const Heads out = attention(q, k, v, call.options, forms[detail::to_size(seed % 3)]);
    ASSERT_TRUE(close(out, exact(q, k, v, call.for_reference()), int16_rounding)) << "seed " << seed;
    taken += equal(out, full) ? 0 : 1;

    const auto scrambled = [&](const Heads& x) { return Scrambled(x, call.random); };
    const auto target = scrambled(full);
    attention_into(target.view, scrambled(q).view, scrambled(k).view, scrambled(v).view, call.options, context);
    ASSERT_TRUE(equal(target.view, has_int16() ? out : full)) << "seed " << seed;
  }
  EXPECT_GE(taken, active_isa().starts_with("avx") ? 60 : 0);
}

TEST(Fast, KeysThatAQueryDoesNotSeeCannotChangeItsBits) {
  for (const Index seed : seeds_between(100, 140)) {
    RandomCall call(seed, true);
    call.options.dropout = {};
    call.options.precision = Precision::fast();
    const Heads q = call.random.normal(call.q_extents());
    Heads k = call.random.normal(call.k_extents());
    Heads v = call.random.normal(call.v_extents());
    const Heads clean = attention(q, k, v, call.options);
    const Heads weights = attention_weights(q, k, call.options);
    const Index head = call.random.between(0, call.heads - 1);
    const Index query = call.random.between(0, call.queries - 1);
    const Index kv_head = head / (call.heads / call.kv_heads);
    for (Index key = 0; key < call.keys; ++key) {
      if (weights(0, head, query, key) != 0) continue;
      const std::array garbage{nan, inf, -1e30F, 1e-30F, 1e6F};
      k(0, kv_head, key, call.random.between(0, call.features - 1)) = garbage[detail::to_size(key % 5)];
      v(0, kv_head, key, call.random.between(0, call.value_features - 1)) = garbage[detail::to_size(key / 5 % 5)];
    }
    const Heads out = attention(q, k, v, call.options);
    ASSERT_TRUE(equal(out[0][head][query], clean[0][head][query])) << "seed " << seed;
  }
}

TEST(Fast, ASequenceChoosesItsPathAlone) {
  Random random(1);
  const std::vector<Index> lengths{300, 20, 131, 1};
  const Heads x = random.normal({4, 2, 300, 32});
  const AttentionOptions alone{.causal = true, .precision = Precision::fast()};
  AttentionOptions options = alone;
  options.query_lengths = options.key_lengths = lengths;
  const Heads out = attention(x, x, x, options, Context(2));
  for (Index b = 0; b < 4; ++b) {
    const Index length = lengths[detail::to_size(b)];
    const auto own = x.slice(0, b, b + 1).slice(2, 0, length);
    EXPECT_TRUE(equal(out.slice(0, b, b + 1).slice(2, 0, length), attention(own, own, own, alone)));
    EXPECT_EQ(bool(equal(out.slice(0, b, b + 1).slice(2, 0, length), attention(own, own, own, {.causal = true}))),
              !has_int16() || length < 128);
  }
  const Tensor<double, 4> doubles(x);
  EXPECT_TRUE(equal(attention(doubles, doubles, doubles, fast), attention(doubles, doubles, doubles)));
}

TEST(Fast, ALongTailOfSmallWeightsIsNotRoundedAway) {
  Heads k = filled(65537, 32, -12.0F / 32);
  Heads v = filled(65537, 32, 1);
  for (Index f = 0; f < 32; ++f) k(0, 0, 0, f) = v(0, 0, 0, f) = 0;
  AttentionOptions options = fast;
  options.scale = 1;
  // 65,536 e^-12 = 0.40267, and 0.40267 / 1.40267 = 0.28707.
  EXPECT_TRUE(close(attention(filled(64, 32, 1), k, v, options), filled(64, 32, 0.28707F), int16_rounding));
}

TEST(Fast, TheLargestSumsDoNotOverflow) {
  // Parallel queries and keys reach Cauchy-Schwarz's bound, and so do equal weights of equal values.
  for (const Index features : {32, 33, 255, 4096}) {
    for (const float sign : {1.0F, -1.0F}) {
      const auto state =
          attention_forward(filled(128, features, 1), filled(128, features, sign), filled(128, 32, sign), fast);
      EXPECT_TRUE(close(state.output, filled(128, 32, sign), int16_rounding));
      // Here every element rounds the same way, by up to a half in 46,300 / 64, in each of the two.
      EXPECT_NEAR(state.max(0, 0, 0) / std::sqrt(static_cast<float>(features)), sign, 1.5e-3);
    }
  }
}

TEST(Fast, TokensOfAnySizeGiveTheRightResult) {
  Random random(2);
  const Heads q = random.normal({1, 1, 140, 32});
  const Heads k = random.normal({1, 1, 140, 32});
  const Heads v = random.normal({1, 1, 140, 40});
  const auto times = [](Heads x, float factor) {
    for (float& value : x) value *= factor;
    return x;
  };
  const AttentionOptions causal{.causal = true, .precision = Precision::fast()};
  const auto expected = exact(q, k, v, causal);
  for (const int exponent : {-100, -64, -50, -41, -30, 30, 41, 50, 64, 100}) {
    const float size = std::ldexp(1.0F, exponent);
    EXPECT_TRUE(close(attention(times(q, size), times(k, 1 / size), v, causal), expected, int16_rounding)) << exponent;
    EXPECT_TRUE(close(times(attention(q, k, times(v, size), causal), 1 / size), expected, int16_rounding)) << exponent;
  }
  EXPECT_TRUE(close(attention(times(q, 0), times(k, 0), v, causal), exact(times(q, 0), k, v, causal), int16_rounding));
  EXPECT_TRUE(equal(attention(q, k, times(v, 0), causal), times(v, 0)));
}

TEST(Fast, AVisibleNanReachesJustTheRowsThatSeeIt) {
  Random random(3);
  const AttentionOptions window{.window = Window::last(120), .precision = Precision::fast()};
  const Heads x = random.normal({1, 1, 300, 32});
  const Heads clean = attention(x, x, x, window);
  for (const float poison : {nan, inf}) {
    Heads bad = x;
    bad(0, 0, 101, 5) = poison;
    const auto check = [&](const Heads& q, const Heads& k, const Heads& v, Index end) {
      const Heads out = attention(q, k, v, window);
      const Heads full = attention(q, k, v, {.window = window.window});
      EXPECT_TRUE(equal(out.slice(2, 0, 101), clean.slice(2, 0, 101)));
      EXPECT_TRUE(equal(out.slice(2, 101, end), full.slice(2, 101, end)));
      EXPECT_TRUE(equal(out.slice(2, end, 300), clean.slice(2, end, 300)));
    };
    check(bad, x, x, 102);
    check(x, bad, x, 221);
    check(x, x, bad, 221);
  }
}

template <class Storage>
void check_cache() {
  Random random(4);
  const Heads x = random.normal({1, 2, 333, 32});
  KvCache<Storage> cache({.heads = 2, .features = 32, .capacity = 333});
  cache.append(x, x);
  const auto q = x.slice(2, 200, 333);
  const Heads out = attention(q, cache, {.causal = true, .precision = Precision::fast()});
  const Heads full = attention(q, cache, {.causal = true});
  EXPECT_TRUE(close(out, full, int16_rounding));
  EXPECT_EQ(bool(equal(out, full)), !has_int16());
}

TEST(Fast, ReadsEveryKindOfCache) {
  check_cache<float>();
  check_cache<Half>();
  check_cache<Bfloat>();
  check_cache<std::int8_t>();
}

AttentionGradients<float> gradients_of(const Heads& grad_out, const Heads& q, const Heads& k, const Heads& v,
                                       const AttentionOptions& options, Context& context) {
  return attention_backward(grad_out, q, k, v, attention_forward(q, k, v, options, context), options, context);
}

TEST(Fast, GradientsMatchFloatWithTheSameBitsInAnyFormAndOnAnyThreads) {
  Context threaded(3, Precision::fast());
  Context in_float;
  std::vector<Context> forms = each_int16_form(Precision::fast());
  Index taken = 0;
  for (const Index seed : seeds_between(200, 245)) {
    RandomCall call(seed, true);
    const Heads q = call.random.normal(call.q_extents());
    const Heads k = call.random.normal(call.k_extents());
    const Heads v = call.random.normal(call.v_extents());
    const Heads grad_out = call.random.normal({q.extent(0), q.extent(1), q.extent(2), v.extent(3)});
    const auto expected = gradients_of(grad_out, q, k, v, call.options, in_float);
    const auto found = gradients_of(grad_out, q, k, v, call.options, threaded);
    const auto again = gradients_of(grad_out, q, k, v, call.options, forms[detail::to_size(seed % 3)]);
    for (const auto part :
         {&AttentionGradients<float>::q, &AttentionGradients<float>::k, &AttentionGradients<float>::v}) {
      // The rounding of the forward pass, and as much again from the three products that follow.
      ASSERT_TRUE(close(found.*part, expected.*part, 2 * int16_rounding)) << "seed " << seed;
      ASSERT_TRUE(!has_int16() || equal(again.*part, found.*part)) << "seed " << seed;
    }
    taken += equal(found.v, expected.v) ? 0 : 1;
  }
  EXPECT_GE(taken, has_int16() ? 8 : 0);
}

TEST(Fast, AHiddenKeyOrAQueryWithNoGradientChangesNoBitOfTheGradients) {
  Random random(5);
  Context context(Precision::fast());
  Heads q = random.normal({1, 2, 150, 32});
  Heads k = random.normal({1, 1, 150, 32});
  Heads v = random.normal({1, 1, 150, 32});
  Heads grad_out = random.normal({1, 2, 150, 32}) * 1e-14;
  auto keep = full<bool>({1, 150}, true);
  keep(0, 40) = keep(0, 149) = false;
  grad_out[0][1][70] = 0;
  const AttentionOptions options{.causal = true, .keep_keys = keep};
  const auto clean = gradients_of(grad_out, q, k, v, options, context);
  Context in_float;
  EXPECT_LT(relative_error(clean.k, gradients_of(grad_out, q, k, v, options, in_float).k), 2 * int16_product_error);
  q[0][1][70] = 1e4F;
  for (const float garbage : {1e6F, 1e-35F, -1e30F, inf, nan}) {
    k(0, 0, 40, 3) = v(0, 0, 40, 0) = k(0, 0, 149, 0) = v(0, 0, 149, 31) = garbage;
    const auto found = gradients_of(grad_out, q, k, v, options, context);
    EXPECT_TRUE(equal(found.q, clean.q) && equal(found.k, clean.k) && equal(found.v, clean.v)) << garbage;
  }
}

TEST(Fast, AVisibleTokenThatCannotBePackedGetsTheGradientsOfFloat) {
  Random random(8);
  Context context(Precision::fast());
  Context in_float;
  const AttentionOptions window{.window = Window::last(100)};
  for (std::size_t which = 0; which < 4; ++which) {
    for (const float poison : {1e13F, 1e25F, nan}) {  // The forward pass can round a key or a query with the first.
      std::array<Heads, 4> x;                         // grad_out, q, k and v
      for (Heads& each : x) each = random.normal({1, 1, 300, 32});
      x[which](0, 0, 20, 5) = poison;
      const auto found = gradients_of(x[0], x[1], x[2], x[3], window, context);
      const auto expected = gradients_of(x[0], x[1], x[2], x[3], window, in_float);
      const double tolerance = poison == 1e13F && which == 3 ? 2 * int16_rounding : 0;  // That value can be rounded.
      EXPECT_TRUE(close(found.q, expected.q, tolerance)) << which << ", " << poison;
      EXPECT_TRUE(close(found.k, expected.k, tolerance)) << which << ", " << poison;
      EXPECT_TRUE(close(found.v, expected.v, tolerance)) << which << ", " << poison;
    }
  }
}

TEST(Fast, ABackwardPassRoundsJustWhatItsStateDid) {
  // A large part that all keys share shifts each score's rounding, and cancels only against a state with the same.
  Random random(9);
  Context fast_context(Precision::fast());
  const Heads q = random.normal({2, 4, 150, 32});
  Heads k = random.normal({2, 1, 256, 32});
  const Heads v = random.normal({2, 1, 256, 32});
  const Heads grad = random.normal({2, 4, 150, 32});
  k.slice(3, 3, 4) = 300;
  AttentionOptions options{.query_lengths = {150, 20}, .sinks = {0.5, -1.0, 0.0, 1.0}, .dropout = {0.1, 7}};
  const auto in_float = attention_forward(q, k, v, options);
  const auto rounded = attention_forward(q, k, v, options, fast_context);
  const auto expected = attention_backward(grad, q, k, v, in_float, options, {.sinks = true});
  EXPECT_TRUE(equal(attention_backward(grad, q, k, v, in_float, options, fast_context).q, expected.q));
  const auto found = attention_backward(grad, q, k, v, rounded, options);
  EXPECT_EQ(bool(equal(found.q[0], expected.q[0])), !has_int16());
  EXPECT_TRUE(equal(found.q[1], expected.q[1]));  // Its heads have too few queries.
  options.precision = Precision::full();
  const auto redone = attention_backward(grad, q, k, v, rounded, options, {.sinks = true}, fast_context);
  EXPECT_TRUE(equal(redone.q, expected.q) && equal(redone.k, expected.k) && equal(redone.v, expected.v));
  EXPECT_TRUE(equal(redone.sinks, expected.sinks));
}

TEST(Fast, AQueryThatSeesNoKeyChangesNoBitOfTheGradients) {
  Context context(Precision::fast());
  const Heads x = Random(10).normal({1, 1, 200, 64});
  const Tensor<bool, 2> keep((arange<int>(200) >= 20).reshape(1, 200));
  const AttentionOptions left_padded{.causal = true, .keep_keys = keep};
  Heads grad_out = x;
  const auto clean = gradients_of(grad_out, x, x, x, left_padded, context);
  grad_out.slice(2, 0, 20) = 1e5F;
  EXPECT_TRUE(equal(gradients_of(grad_out, x, x, x, left_padded, context).v, clean.v));
}

TEST(Fast, ValuesTooWideForItsSumsStayInFloat) {
  const Heads v = filled(64, 7560, 1) + Random(11).normal({1, 1, 64, 1});
  const Heads x = Random(12).normal({1, 1, 64, 16});
  Context context(Precision::fast());
  Context in_float;
  const Heads grad_out = filled(64, 7560, 1);
  EXPECT_TRUE(equal(gradients_of(grad_out, x, x, v, {}, context).q, gradients_of(grad_out, x, x, v, {}, in_float).q));
}

TEST(Fast, AMergedStateGoesBackwardOverOneOfItsPieces) {
  Random random(6);
  const Heads q = random.normal({1, 1, 128, 32});
  const Heads k = random.normal({1, 1, 256, 32});
  const Heads first = Heads(k.slice(2, 0, 128));
  const Heads second = Heads(k.slice(2, 128, 256));
  const auto state = merge(attention_forward(q, first, first, fast), attention_forward(q, second, second, fast));
  const auto piece = attention_backward(q, q, first, first, state, fast);
  const auto whole = attention_backward(q, q, k, k, attention_forward(q, k, k));
  EXPECT_TRUE(close(piece.k, whole.k.slice(2, 0, 128), int16_rounding));
  EXPECT_TRUE(close(piece.v, whole.v.slice(2, 0, 128), int16_rounding));
}

TEST(Fast, AScoreModSeesTheTrueScoreOfAKeyThatCannotBePacked) {
  Random random(7);
  Heads q = random.normal({1, 1, 140, 32});
  Heads k = random.normal({1, 1, 140, 32});
  const Heads v = k;
  for (float& value : q) value *= 1e-19F;
  for (float& value : k) value *= 1e19F;
  AttentionOptions options{
      .score_mod = [](double score, const Site&) { return score > -100 ? score : -detail::infinity<double>; }};
  const Heads full = attention(q, k, v, options);
  options.precision = Precision::fast();
  EXPECT_TRUE(close(attention(q, k, v, options), full, int16_rounding));
}

TEST(Fast, ReservingForNoHeadsIsValid) {
  Context context;
  for (const Precision precision : {Precision::full(), Precision::fast()})
    EXPECT_NO_THROW(
        reserve<float>(context, {.heads = 0, .kv_heads = 1, .queries = 4, .keys = 4096, .features = 8}, precision));
}

}  // namespace
}  // namespace heed::test
