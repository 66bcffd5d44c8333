#include "support/random_call.hpp"

namespace heed::test {
namespace {

using Exact = Tensor<double, 4>;

template <class Q, class Kv>
void check_against_reference(Index first_seed, Index seeds) {
  Context context(3);
  for (const Index seed : seeds_between(first_seed, first_seed + seeds)) {
    RandomCall call(seed);
    const auto q = call.random.normal<Q>(call.q_extents());
    const auto k = call.random.normal<Kv>(call.k_extents());
    const auto v = call.random.normal<Kv>(call.v_extents());
    const auto out = attention(q, k, v, call.options);
    ASSERT_TRUE(close(out, reference::attention(Exact(q), Exact(k), Exact(v), call.for_reference()), rounding<Q>))
        << "seed " << seed;
    if (seed % 4 == 0) {
      ASSERT_TRUE(close(attention_weights(q, k, call.options, context),
                        reference::attention_weights(Exact(q), Exact(k), call.for_reference()), rounding<Q>))
          << "seed " << seed;
    }

    // Neither threads, strides nor addresses may change a bit.
    const auto scrambled = [&](const auto& x) { return Scrambled(x, call.random); };
    const auto target = scrambled(call.random.normal<Q>(out.extents()));
    attention_into(target.view, scrambled(q).view, scrambled(k).view, scrambled(v).view, call.options, context);
    ASSERT_TRUE(equal(target.view, out)) << "seed " << seed;
  }
}

TEST(Property, FloatMatchesTheReference) { check_against_reference<float, float>(0, 400); }
TEST(Property, DoubleMatchesTheReference) { check_against_reference<double, double>(1000, 150); }
TEST(Property, HalfMatchesTheReference) { check_against_reference<Half, Half>(2000, 60); }
TEST(Property, BfloatMatchesTheReference) { check_against_reference<Bfloat, Bfloat>(3000, 60); }

TEST(Property, NarrowKeysMatchTheReference) {
  check_against_reference<float, Half>(4000, 60);
  check_against_reference<float, Bfloat>(5000, 60);
  check_against_reference<double, float>(6000, 30);
}

TEST(Property, KeysThatNoQuerySeesMayHoldAnything) {
  for (const Index seed : seeds_between(7000, 7100)) {
    RandomCall call(seed);
    call.options.dropout = {};
    const Heads q = call.random.normal(call.q_extents());
    Heads k = call.random.normal(call.k_extents());
    Heads v = call.random.normal(call.v_extents());
    const Heads clean = attention(q, k, v, call.options);
    const auto weights = reference::attention_weights(Exact(q), Exact(k), call.for_reference());
    const Index group = call.heads / call.kv_heads;
    detail::for_each_index(Extents<3>(call.batch, call.kv_heads, call.keys), [&](const Extents<3>& at) {
      if (!weights[at[0]].slice(0, at[1] * group, (at[1] + 1) * group).permute(2, 0, 1)[at[2]].matrix().isZero(0))
        return;
      k(at[0], at[1], at[2], 0) = nan;
      v(at[0], at[1], at[2], 0) = inf;
    });
    ASSERT_TRUE(equal(attention(q, k, v, call.options), clean)) << "seed " << seed;
  }
}

TEST(Property, ASequenceHasTheSameBitsAlonePaddedAndPacked) {
  Random random(1);
  Context context(2);
  const std::vector<Index> queries{1, 37, 0, 6, 150, 3};
  const std::vector<Index> keys{1300, 37, 9, 700, 150, 0};
  Heads q = random.normal({6, 4, 150, 16});
  Heads k = random.normal({6, 2, 1300, 16});
  Heads packed_q({1, 4, 197, 16});
  Heads packed_k({1, 2, 2196, 16});
  std::vector<Index> query_offsets{0};
  std::vector<Index> key_offsets{0};
  const auto sequence = [](const Heads& x, std::size_t b, Index count) {
    return x.slice(0, static_cast<Index>(b), static_cast<Index>(b) + 1).slice(2, 0, count);
  };
  for (std::size_t b = 0; b < 6; ++b) {
    query_offsets.push_back(query_offsets[b] + queries[b]);
    key_offsets.push_back(key_offsets[b] + keys[b]);
    detail::copy_elements(sequence(q, b, queries[b]), packed_q.slice(2, query_offsets[b], query_offsets[b + 1]));
    detail::copy_elements(sequence(k, b, keys[b]), packed_k.slice(2, key_offsets[b], key_offsets[b + 1]));
  }
  AttentionOptions options{
      .causal = true, .align = Align::bottom_right(), .query_lengths = queries, .key_lengths = keys};
  const Heads padded = attention(q, k, k, options, context);
  options.query_lengths = Lengths::packed(query_offsets);
  options.key_lengths = Lengths::packed(key_offsets);
  const Heads packed = attention(packed_q, packed_k, packed_k, options, context);
  EXPECT_TRUE(
      close(packed, reference::attention(Exact(packed_q), Exact(packed_k), Exact(packed_k), options), rounding<float>));
  for (std::size_t b = 0; b < 6; ++b) {
    const Heads alone = attention(sequence(q, b, queries[b]), sequence(k, b, keys[b]), sequence(k, b, keys[b]),
                                  {.causal = true, .align = Align::bottom_right()});
    EXPECT_TRUE(equal(sequence(padded, b, queries[b]), alone));
    EXPECT_TRUE(equal(packed.slice(2, query_offsets[b], query_offsets[b + 1]), alone));
  }
}

TEST(Property, WideHeadsAndManyKeysMatchTheReference) {
  Random random(2);
  Context context(2);
  for (const auto& [queries, keys, features] :
       {std::array<Index, 3>{1, 8192, 128}, {20, 8192, 64}, {300, 300, 80}, {2, 40000, 8}}) {
    const Heads q = random.normal({1, 4, queries, features});
    const Heads k = random.normal({1, 1, keys, features});
    EXPECT_TRUE(
        close(attention(q, k, k, {}, context), reference::attention(Exact(q), Exact(k), Exact(k)), rounding<float>));
  }
}

}  // namespace
}  // namespace heed::test
