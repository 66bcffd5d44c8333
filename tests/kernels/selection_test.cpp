#include "support/random_call.hpp"

namespace heed::test {
namespace {

using Indices = Tensor<Index, 4>;

/// Each row has different keys in a random order, and some entries of -1.
Indices random_selection(Random& random, const Extents<4>& extents, Index keys) {
  Indices indices(extents);
  std::vector<Index> pool(static_cast<std::size_t>(std::max(keys, extents[3]) + 3), -1);
  std::iota(pool.begin(), pool.begin() + keys, 0);
  for (Index i = 0; i < indices.size(); ++i) {
    const auto slot = pool.begin() + i % extents[3];
    std::iter_swap(slot, slot + random.between(0, pool.end() - slot - 1));
    indices.data()[i] = *slot;
  }
  return indices;
}

/// The same as a mask for `keep`.
Tensor<bool, 4> mask_of(const Indices& indices, Index heads, Index keys) {
  Tensor<bool, 4> mask({indices.extent(0), heads, indices.extent(2), keys});
  detail::for_each_index(Extents<4>(mask.extent(0), heads, mask.extent(2), indices.extent(3)),
                         [&](const Extents<4>& at) {
                           const Index key = indices(at[0], at[1] * indices.extent(1) / heads, at[2], at[3]);
                           if (key >= 0) mask(at[0], at[1], at[2], key) = true;
                         });
  return mask;
}

TEST(SelectedKeys, MeetCausalMasking) {
  const Tensor<Index, 2> both({1, 2}, {2, 0});
  EXPECT_TRUE(
      equal(attention(zeros(3), zeros(3), column({10.0F, 20.0F, 30.0F}), {.causal = true, .selected_keys = both}),
            {10, 10, 20}));
}

template <class Q, class Kv>
void check_random_selections(Index first_seed, Index seeds) {
  using Wide = Tensor<double, 4>;
  Context context(3);
  for (const Index seed : seeds_between(first_seed, first_seed + seeds)) {
    RandomCall call(seed);
    Random& random = call.random;
    const auto q = random.normal<Q>(call.q_extents());
    const auto k = random.normal<Kv>(call.k_extents());
    const auto v = random.normal<Kv>(call.v_extents());
    const Index most = call.queries < 3 ? call.keys : std::min<Index>(call.keys, 100);
    const Indices indices = random_selection(
        random,
        {random.one_of({1, call.batch}), random.one_of({1, call.kv_heads}), call.queries, random.between(0, most + 1)},
        call.keys);
    call.options.selected_keys = indices;
    const auto out = attention(q, k, v, call.options);
    ASSERT_TRUE(close(out, reference::attention(Wide(q), Wide(k), Wide(v), call.for_reference()), rounding<Q>))
        << "seed " << seed;
    ASSERT_TRUE(close(attention_weights(q, k, call.options),
                      reference::attention_weights(Wide(q), Wide(k), call.for_reference()), rounding<Q>))
        << "seed " << seed;

    // Neither threads, strides, the order of the indices nor more entries of -1 may change a bit.
    Tensor<std::int32_t, 4> other(
        concat(indices, full<Index>({indices.extent(0), indices.extent(1), call.queries, 300}, -1), 3));
    for (std::int32_t* row = other.data(); row != other.end(); row += other.extent(3))
      std::reverse(row, row + other.extent(3));
    const Scrambled moved(other, random);
    call.options.selected_keys = moved.view;
    const auto scrambled = [&](const auto& x) { return Scrambled(x, random); };
    const auto target = scrambled(random.normal<Q>(out.extents()));
    attention_into(target.view, scrambled(q).view, scrambled(k).view, scrambled(v).view, call.options, context);
    ASSERT_TRUE(equal(target.view, out)) << "seed " << seed;
  }
}

TEST(SelectedKeys, MatchTheReferenceUnderEveryOption) {
  check_random_selections<float, float>(0, 90);
  check_random_selections<float, Half>(100, 30);
  check_random_selections<double, double>(200, 15);
}

TEST(SelectedKeys, AreAMaskOnEveryCacheAndSplitAmongThreads) {
  Random random(1);
  const Heads k = random.normal({18, 2, 1500, 16});
  const Heads q = random.normal({18, 6, 3, 16});
  const auto check = [&](auto cache) {
    cache.append(k, k, random.list(18, 1400, 1500));
    std::vector<Index> lengths(18, 1);  // More sequences than a wave holds, and of each kind.
    lengths[3] = 0;
    lengths[17] = 3;
    const Indices indices = random_selection(random, {18, 2, 3, 700}, 1400);
    const auto state =
        attention_forward(q, cache, {.causal = true, .query_lengths = lengths, .selected_keys = indices}, Context(2));
    const auto masked =
        attention_forward(q, cache, {.causal = true, .query_lengths = lengths, .keep = mask_of(indices, 6, 1500)});
    EXPECT_TRUE(close(state.output, masked.output, rounding<float>));
    EXPECT_TRUE(close(state.max, masked.max, rounding<float>));
    EXPECT_TRUE(close(state.sum, masked.sum, rounding<float>));
  };
  check(KvCache<float>({.batch = 18, .heads = 2, .features = 16, .capacity = 1500}));
  check(KvCache<Bfloat>(
      {.batch = 18, .heads = 2, .features = 16, .capacity = 1000, .window = Window::last(900).and_first(4)}));
  check(KvCache<std::int8_t>({.batch = 18, .heads = 2, .features = 16, .pool_tokens = 30000}));
}

TEST(SelectedKeys, LeaveHiddenValuesOut) {
  Random random(1);
  const Heads q = random.normal({1, 2, 1, 16});
  Heads k = random.normal({1, 1, 9, 16});
  const AttentionOptions options{.mask_mod = [](Site s) { return s.head == 1 || s.key != 4; },
                                 .selected_keys = Tensor<Index, 2>({1, 3}, {7, 4, 1})};
  const Heads clean = attention(q, k, k, options);
  k(0, 0, 0, 0) = k(0, 0, 4, 0) = nan;
  const Heads out = attention(q, k, k, options);
  EXPECT_TRUE(equal(out[0][0], clean[0][0]));
  EXPECT_TRUE(std::isnan(out(0, 1, 0, 0)));
}

TEST(SelectedKeys, HaveTheGradientsOfTheirMask) {
  Random random(2);
  const Heads q = random.normal({2, 4, 40, 8});
  const Heads k = random.normal({2, 2, 200, 8});
  const Indices indices = random_selection(random, {2, 2, 40, 30}, 200);
  const auto gradients = [&](const AttentionOptions& options) {
    return attention_backward(q, q, k, k, attention_forward(q, k, k, options), options);
  };
  const auto selected = gradients({.selected_keys = indices});
  const auto masked = gradients({.keep = mask_of(indices, 4, 200)});
  EXPECT_TRUE(close(selected.q, masked.q, rounding<float>));
  EXPECT_TRUE(close(selected.k, masked.k, rounding<float>));
  EXPECT_TRUE(close(selected.v, masked.v, rounding<float>));
}

TEST(SelectedKeys, ThatAreOutOfRangeOrRepeatedAreRefused) {
  const auto select = [](std::initializer_list<Index> keys, const Lengths& queries = {}) {
    return attention(zeros(2), zeros(5), counting(5),
                     {.query_lengths = queries, .selected_keys = Tensor<Index, 2>({2, 3}, keys)});
  };
  EXPECT_TRUE(equal(select({4, -1, 0, -1, -1, -1}), {2, 0}));
  EXPECT_REFUSED(select({0, 1, 2, 0, 5, 1}), "row [0, 0, 1] of selected_keys has 5, but there are 5 keys");
  EXPECT_REFUSED(select({0, -2, 2, 0, 4, 1}), "row [0, 0, 0] of selected_keys has -2");
  EXPECT_REFUSED(select({0, 1, 2, 3, 0, 3}), "row [0, 0, 1] of selected_keys has 3 twice");
  const auto far_apart = [](Index last) {
    return attention(zeros(1), zeros(5000), counting(5000),
                     {.selected_keys = Tensor<Index, 2>({1, 4}, {4999, 64, 1, last})});
  };
  EXPECT_TRUE(equal(far_apart(4096), {2290}));
  EXPECT_REFUSED(far_apart(4999), "has 4999 twice");
  EXPECT_TRUE(equal(select({0, 1, 2, 9, 9, 9}, {1}), {1, 0}));  // The rows of padding are not read.
  EXPECT_REFUSED(attention(zeros(2), zeros(5), zeros(5), {.selected_keys = Indices({1, 2, 2, 1})}),
                 "broadcast to [1, 1, 2]");
}

}  // namespace
}  // namespace heed::test
