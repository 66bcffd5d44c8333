#include "support/support.hpp"

namespace heed::test {
namespace {

Heads all_of(Index tokens, float value) { return full<float>({1, 1, tokens, 1}, value); }

TEST(LinearAttention, DecaysTheStateBeforeItIsRead) {
  Heads state = zeros(1);
  EXPECT_TRUE(close(linear_attention(all_of(3, 1), all_of(3, 1), all_of(3, 2), state,
                                     {.log_decay = all_of(1, std::log(0.5F)), .beta = all_of(3, 0.5)}),
                    {1, 1.25, 1.3125}, rounding<float>));
  EXPECT_TRUE(close(state, {1.3125}, rounding<float>));
  Eigen::MatrixXd s = Eigen::MatrixXd::Zero(1, 2);
  const Eigen::MatrixXd ones = Eigen::MatrixXd::Ones(3, 2);
  EXPECT_TRUE(equal(linear_attention(ones.leftCols(1), ones.leftCols(1), ones, s), {1, 1, 2, 2, 3, 3}));
}

TEST(LinearAttention, NoDecayOverflowsAChunk) {
  const Heads v = 2 * (counting(64) + 1);
  for (const float log_decay : {-30.0F, -1e30F, -inf}) {
    for (const Index width : {1, 2}) {
      const Heads unit({1, 1, 1, 2}, {1, 0});
      const auto k = unit.broadcast({1, 1, 64, 2});
      Heads state = zeros(2);
      const LinearAttentionOptions options{1, full<float>({1, width}, log_decay), all_of(1, 0.5)};
      EXPECT_TRUE(close(linear_attention(k, k, v, state, options), counting(64) + 1, rounding<float>));
    }
  }
}

template <class T>
void check_linear_call(Index seed) {
  Random random(seed);
  const Index batch = random.between(1, 3);
  const Index tokens = random.one_of({0, 1, 3, 4, 15, 16, 17, 50, 258});
  const Index features = random.one_of({1, 5, 16, 40});
  const Index width = random.one_of({1, 7, 32, 160});
  const Index key_heads = random.between(1, 2);
  const Index value_heads = key_heads * random.between(1, 2);
  const Index heads = random.one_of({key_heads, value_heads, 3 * value_heads});
  using Wide = Tensor<double, 4>;
  using S = ComputeType<T>;
  const auto q = random.normal<T>({batch, heads, tokens, features});
  const auto drawn = random.normal<double>({batch, key_heads, tokens, features});
  const Tensor<T, 4> k(drawn /
                       sqrt(sum(drawn * drawn, -1)).unsqueeze(-1));  // A longer key makes the delta rule unstable.
  const auto v = random.normal<T>({batch, value_heads, tokens, width});
  const auto start = random.normal<S>({batch, value_heads, features, width});
  LinearAttentionOptions options;
  const auto strength = static_cast<float>(random.one_of({1, 20, 300})) / -20;
  if (!random.one_in(4))
    options.log_decay =
        abs(random.normal({batch, random.one_of({1, value_heads}), tokens, random.one_of({1, features})})) * strength;
  if (!random.one_in(3)) options.beta = sigmoid(random.normal({batch, value_heads, tokens, 1}));
  if (random.one_in(2)) options.lengths = random.list(batch, 0, tokens);

  Wide expected_state(start);
  const Wide expected = reference::linear_attention(Wide(q), Wide(k), Wide(v), expected_state, options);
  auto state = start;
  const auto out = linear_attention(q, k, v, state, options);
  EXPECT_TRUE(close(out, expected, rounding<T>)) << seed;
  EXPECT_TRUE(close(state, expected_state, rounding<S>)) << seed;

  const Scrambled<S> other_state(start, random);
  const Scrambled<T> other_out(out, random);
  other_out.view.assign(1);
  linear_attention_into(other_out.view, Scrambled<T>(q, random).view, Scrambled<T>(k, random).view,
                        Scrambled<T>(v, random).view, other_state.view, options, Context(3));
  EXPECT_TRUE(equal(other_out.view, out)) << seed;
  EXPECT_TRUE(equal(other_state.view, state)) << seed;
}

TEST(LinearAttention, MatchesTheReferenceWithTheSameBitsForAnyStridesAndThreads) {
  for (Index seed = 0; seed < 60; ++seed) check_linear_call<float>(seed);
  for (Index seed = 60; seed < 80; ++seed) check_linear_call<double>(seed);
  for (Index seed = 80; seed < 90; ++seed) check_linear_call<Half>(seed);
}

TEST(LinearAttention, PackedSequencesAndLaterNansStayApart) {
  Heads x = randn<float>({1, 2, 40, 6}, 1) / 3;
  x.slice(2, 25, 26) = nan;
  for (const Index width : {1, 6}) {
    const Heads decay = abs(x.slice(3, 0, width)) * -1;
    const Heads beta = sigmoid(x.slice(3, 0, 1));
    Heads states({3, 2, 6, 6});
    const Heads out = linear_attention(x, x, x, states, {{}, decay, beta, Lengths::packed({0, 20, 30, 40})});
    for (const auto& [begin, end] : {std::pair<Index, Index>{0, 20}, {20, 25}, {30, 40}}) {
      const auto part = x.slice(2, begin, end);
      Heads state({1, 2, 6, 6});
      const Heads alone =
          linear_attention(part, part, part, state, {{}, decay.slice(2, begin, end), beta.slice(2, begin, end)});
      EXPECT_TRUE(std::isfinite(sum(alone)));
      EXPECT_TRUE(equal(out.slice(2, begin, end), alone));
    }
    EXPECT_TRUE(std::isnan(out(0, 0, 29, 0)));
  }
}

TEST(LinearAttention, RefusesBeforeTheStateChanges) {
  const Heads x = full<float>({1, 2, 3, 4}, 1);
  Heads state({1, 2, 4, 4});
  EXPECT_REFUSED(linear_attention(x, x, x.slice(3, 0, 3), state), "the state must be [1, 2, 4, 3]");
  EXPECT_REFUSED(linear_attention(x, x.slice(2, 0, 2), x, state), "must hold the same tokens");
  EXPECT_REFUSED(linear_attention(Heads({1, 3, 3, 4}), x, x, state), "have 3, 2 and 2 heads");
  EXPECT_REFUSED(linear_attention(x, x, x, state, {.beta = x}), "beta must have 2 or 4 axes, and broadcast to");
  EXPECT_REFUSED(linear_attention(x, x, x, state, {.log_decay = Tensor<float, 3>({1, 3, 1})}), "must have 2 or 4 axes");
  EXPECT_REFUSED(linear_attention(x, x, x, state, {.beta = Tensor<int, 2>({3, 1})}), "of a floating type");
  EXPECT_REFUSED(linear_attention(x, x, x, state, {.lengths = {4}}), "lengths[0]");
  EXPECT_REFUSED(linear_attention_into(state.slice(2, 0, 3), x, x, x, state), "out shares elements with the state");
  EXPECT_EQ(max(abs(state)), 0);
}

}  // namespace
}  // namespace heed::test
