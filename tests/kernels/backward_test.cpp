#include "support/option_cases.hpp"
#include "support/random_call.hpp"

namespace heed::test {
namespace {

using Doubles = Tensor<double, 4>;

template <class T>
auto gradients_of(const Tensor<T, 4>& grad_out, const Tensor<T, 4>& q, const Tensor<T, 4>& k, const Tensor<T, 4>& v,
                  const AttentionOptions& options, int threads = 1) {
  const AlsoGradients also{detail::PrivateAccess::of(options.bias).values.given(), options.sinks.given()};
  return attention_backward(grad_out, q, k, v, attention_forward(q, k, v, options), options, also, Context(threads));
}

template <class T>
void check_against_autograd() {
  const auto read = [](const std::string& name) { return option_data<4, T>(name); };
  const std::map<std::string, std::string> bias_of_case{{"bias", "bias"},         {"together", "bias"},
                                                        {"row_bias", "row_bias"}, {"relative", "table"},
                                                        {"t5_encoder", "t5"},     {"t5_decoder", "t5"}};
  for (const auto& [name, options] : option_cases()) {
    const auto found = gradients_of(read("grad_out"), read("q"), read("k"), read("v"), options);
    const std::string stem = name + ".grad.";
    EXPECT_TRUE(close(found.q, option_data(stem + "q"), rounding<T>)) << name;
    EXPECT_TRUE(close(found.k, option_data(stem + "k"), rounding<T>)) << name;
    EXPECT_TRUE(close(found.v, option_data(stem + "v"), rounding<T>)) << name;
    if (name == "sinks" || name == "together") {
      EXPECT_TRUE(close(found.sinks, option_data<1>(stem + "sinks"), rounding<T>)) << name;
    }
    if (!detail::PrivateAccess::of(options.bias).values.given()) continue;
    const std::string& bias = bias_of_case.at(name);
    const Values expected = bias == "bias" ? Values(option_data(stem + bias)) : Values(option_data<2>(stem + bias));
    EXPECT_TRUE(close(found.bias, expected, rounding<T>)) << name;
  }
}

TEST(Backward, EveryOptionMatchesPyTorchsAutograd) {
  check_against_autograd<double>();
  check_against_autograd<float>();
}

double dot(const Doubles& a, const Doubles& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

TEST(Backward, MatchesFiniteDifferencesOfTheReference) {
  for (const Index seed : seeds_between(0, 120)) {
    RandomCall call(seed);
    const Doubles grad_out = call.random.normal<double>({call.batch, call.heads, call.queries, call.value_features});
    std::array<Doubles, 4> x{
        call.random.normal<double>(call.q_extents()), call.random.normal<double>(call.k_extents()),
        call.random.normal<double>(call.v_extents()),
        call.random.normal<double>({1, call.random.one_of({1, call.heads}), call.queries, call.keys})};
    const bool with_bias = seed % 3 == 0;
    if (with_bias) call.options.bias = x[3];
    const auto found = gradients_of(grad_out, x[0], x[1], x[2], call.options);
    const std::array slopes{&found.q, &found.k, &found.v, &found.bias};
    for (std::size_t i = 0; i < (with_bias ? 4U : 3U); ++i) {
      const Doubles direction = call.random.normal<double>(x[i].extents());
      const Doubles centre = x[i];
      const auto loss = [&](double step) {
        for (Index n = 0; n < centre.size(); ++n) x[i].data()[n] = centre.data()[n] + step * direction.data()[n];
        return dot(reference::attention(x[0], x[1], x[2], call.for_reference()), grad_out);
      };
      // A central difference at 1e-5 is off by about 1e-10 times the third derivative, and by 1e-11 times the loss.
      ASSERT_TRUE(close({dot(*slopes[i], direction)}, {(loss(1e-5) - loss(-1e-5)) / 2e-5}, 1e-6))
          << "seed " << seed << ", input " << i;
      x[i] = centre;
    }

    const auto narrow = [&](int threads) {
      return gradients_of(Heads(grad_out), Heads(x[0]), Heads(x[1]), Heads(x[2]), call.options, threads);
    };
    const auto one = narrow(1);
    const auto three = narrow(3);
    ASSERT_TRUE(close(one.q, found.q, rounding<float>) && close(one.k, found.k, rounding<float>) &&
                close(one.v, found.v, rounding<float>))
        << "seed " << seed;
    ASSERT_TRUE(equal(one.q, three.q) && equal(one.k, three.k) && equal(one.v, three.v) && equal(one.bias, three.bias))
        << "seed " << seed;
  }
}

TEST(Backward, OneLongHeadIsSharedOutWithoutChangingABit) {
  Random random(1);
  const Heads q = random.normal({1, 1, 3100, 8});
  const Heads k = random.normal(q.extents());
  const AttentionOptions options{.window = Window::around(1200, 40)};
  const auto one = gradients_of(q, q, k, k, options);
  const auto three = gradients_of(q, q, k, k, options, 3);
  EXPECT_TRUE(equal(one.q, three.q) && equal(one.k, three.k) && equal(one.v, three.v));
  const Heads weights = attention_weights(q, k, options);  // dV = P' dO
  EXPECT_TRUE(close(one.v, matmul(weights.permute(0, 1, 3, 2), q), rounding<float>));
}

TEST(Backward, ManyThreadsOnFewHeadsChangeNoBit) {
  Random random(2);
  const Heads q = random.normal({1, 2, 300, 32});
  const Heads k = random.normal({1, 1, 450, 32});
  for (const Precision& precision : {Precision::full(), Precision::fast()}) {
    const AttentionOptions options{.causal = true, .align = Align::bottom_right(), .precision = precision};
    const auto one = gradients_of(q, q, k, k, options);
    const auto many = gradients_of(q, q, k, k, options, 24);
    EXPECT_TRUE(equal(one.q, many.q) && equal(one.k, many.k) && equal(one.v, many.v));
  }
}

TEST(Backward, PackedSequencesWithAnyNumberOfPartsHaveTheirOwnBits) {
  const std::vector<Index> offsets{0, 3, 2100, 2100, 5300, 5304};
  const Heads x = Random(1).normal({1, 2, offsets.back(), 4});
  AttentionOptions options{.window = Window::around(1100, 3)};
  AttentionOptions packed = options;
  packed.query_lengths = packed.key_lengths = Lengths::packed(offsets);
  const auto together = gradients_of(x, x, x, x, packed, 3);
  for (std::size_t b = 0; b + 1 < offsets.size(); ++b) {
    const auto own = [&](const Heads& all) { return Heads(all.slice(2, offsets[b], offsets[b + 1])); };
    const auto alone = gradients_of(own(x), own(x), own(x), own(x), options);
    EXPECT_TRUE(equal(own(together.q), alone.q) && equal(own(together.k), alone.k) && equal(own(together.v), alone.v));
  }
}

TEST(Backward, ANanReachesTheGradientsOfJustTheQueriesThatSeeIt) {
  const Heads x = Random(1).normal({1, 1, 100, 8});
  const AttentionOptions options{.window = Window::last(10)};
  const auto clean = gradients_of(x, x, x, x, options);
  Heads bad = x;
  bad(0, 0, 50, 2) = nan;
  for (const auto& found : {gradients_of(x, x, bad, x, options), gradients_of(x, x, x, bad, options)}) {
    EXPECT_TRUE(equal(found.q.slice(2, 0, 50), clean.q.slice(2, 0, 50)));
    EXPECT_TRUE(found.q[0][0].matrix().middleRows(50, 10).array().isNaN().all());
    EXPECT_TRUE(equal(found.q.slice(2, 60, 100), clean.q.slice(2, 60, 100)));
  }
}

TEST(Backward, SmallCasesByHand) {
  const Heads one = column({1.0F});
  const auto none = gradients_of(one, zeros(1), zeros(2), column<float>({1, 3}), {.key_lengths = {0}});
  EXPECT_TRUE(equal(none.q, {0}) && equal(none.k, {0, 0}) && equal(none.v, {0, 0}));
  EXPECT_TRUE(equal(gradients_of(one, zeros(1), zeros(4), counting(4), {.bias = Eigen::RowVector4f::Constant(-1e9F)}).v,
                    {0.25, 0.25, 0.25, 0.25}));
  const Heads ones({1, 4, 1, 1}, {1, 1, 1, 1});
  EXPECT_TRUE(
      equal(gradients_of(ones, Heads({1, 4, 1, 1}), Heads({1, 2, 1, 1}), Heads({1, 2, 1, 1}, {10, 20}), {}).v, {2, 2}));
}

TEST(Backward, RoundsEachScoreAsTheForwardPassDid) {
  // Each query has one key, so its weight is 1 and dV is grad_out. But the score is near a million, where one
  // rounding of it is a tenth of the weight.
  for (const Index queries : {1, 3, 8, 13, 40}) {
    Heads q({1, 2, queries, 64});
    for (Index row = 0; row < 2 * queries; ++row) {
      for (Index f = 0; f < 64; ++f) q.data()[row * 64 + f] = 340 + 0.1F * static_cast<float>(row + f);
    }
    Heads k({1, 1, 600, 64});
    std::copy_n(q.begin(), queries * 64, k.begin());
    Heads ones({1, 2, queries, 1});
    std::fill(ones.begin(), ones.end(), 1.0F);
    const auto found = gradients_of(ones, q, k, counting(600), {.mask_mod = [](Site s) { return s.key == s.query; }});
    EXPECT_TRUE(equal(found.v.slice(2, 0, queries), std::vector<double>(detail::to_size(queries), 2))) << queries;
  }
}

TEST(Backward, HiddenAndPaddedGarbageReachesNoGradient) {
  Random random(1);
  Heads q = random.normal({1, 2, 40, 8});
  Heads k = random.normal({1, 1, 90, 8});
  Heads v = random.normal(k.extents());
  Heads grad_out = random.normal(q.extents());
  const AttentionOptions options{.query_lengths = {39}, .key_lengths = {89}, .softcap = 9, .mask_mod = [](Site s) {
                                   return s.key != 30 && s.query != 7;
                                 }};
  const auto clean = gradients_of(grad_out, q, k, v, options);
  for (const Index key : {30, 89}) k(0, 0, key, 1) = v(0, 0, key, 2) = nan;
  const auto hidden = gradients_of(grad_out, q, k, v, options);
  EXPECT_TRUE(equal(hidden.q, clean.q) && equal(hidden.k, clean.k) && equal(hidden.v, clean.v));
  for (const Index query : {7, 39}) q(0, 1, query, 3) = grad_out(0, 0, query, 4) = nan;
  const auto dirty = gradients_of(grad_out, q, k, v, options);
  EXPECT_TRUE(equal(dirty.q, clean.q) && equal(dirty.k, clean.k) && equal(dirty.v, clean.v));
  EXPECT_TRUE(dirty.k[0][0].matrix().row(89).isZero(0) && dirty.q[0][1].matrix().row(39).isZero(0));
}

TEST(Backward, TakesMatricesAndHalves) {
  const Eigen::MatrixXf x = Eigen::MatrixXf::Random(20, 8).cast<Half>().cast<float>();
  const auto expected = attention_backward(x, x, x, x, attention_forward(x, x, x));
  const Tensor<Half, 2> h(x);
  const auto found = attention_backward(h, h, h, h, attention_forward(h, h, h));
  EXPECT_TRUE(equal(found.q, expected.q) && equal(found.k, expected.k) && equal(found.v, expected.v));
}

TEST(Backward, RefusesWhatItCannotHonour) {
  const Heads x = zeros(2);
  const auto state = attention_forward(x, x, x);
  EXPECT_REFUSED(attention_backward(x, x, x, x, state, {.score_mod = [](auto s, Site) { return s; }}),
                 "score_mod has no derivative");
  EXPECT_REFUSED(attention_backward(x, x, x, x, state, {}, {.bias = true}), "there is no bias");
  EXPECT_REFUSED(attention_backward(x, x, x, x, state, {.sinks = {1}}), "not those of the state");
  EXPECT_REFUSED(attention_backward(zeros(3), x, x, x, state), "grad_out must be [1, 1, 2, 1]");
}

TEST(Backward, AMergedStateNeverGivesAWeightAboveOne) {
  // The halves go to prefill and the whole to decode, which round scores of 10^9 differently.
  for (const Index queries : {3, 7, 13}) {
    Heads x = Random(queries).normal({1, 8, 600, 64});
    for (float& value : x) value *= 1e4F;
    const auto q = x.slice(2, 0, queries);
    const Heads v({1, 8, 600, 1});
    Heads ones({1, 8, queries, 1});
    std::fill(ones.begin(), ones.end(), 1.0F);
    const auto half = [&](Index first) {
      return attention_forward(q, x.slice(2, first, first + 300), v.slice(2, 0, 300));
    };
    const Heads dv = attention_backward(ones, q, x, v, merge(half(0), half(300))).v;
    EXPECT_TRUE(std::all_of(dv.begin(), dv.end(), [](float weight) { return weight >= 0 && weight <= 1; })) << queries;
  }
}

}  // namespace
}  // namespace heed::test
