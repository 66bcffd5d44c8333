#include "support/support.hpp"

namespace heed::test {
namespace {

TEST(KvCache, AFullCacheRefusesAndIsUnchanged) {
  KvCache<float> cache({.heads = 1, .features = 1, .capacity = 4});
  cache.append(zeros(4), counting(4));
  EXPECT_REFUSED(cache.append(zeros(1), counting(1)), "holds 4 tokens and cannot take 1 more");
  EXPECT_REFUSED(cache.append(Heads({1, 2, 0, 1}), zeros(0)), "k must be [1, 1, 0, 1], but is [1, 2, 0, 1]");
  EXPECT_REFUSED(cache.truncate(5), "none can be cut to 5");
  EXPECT_REFUSED(cache.reorder({1}), "sources[0]");
  EXPECT_REFUSED(attention(zeros(5), cache), "append their keys and values first");
  EXPECT_REFUSED(attention(zeros(1), cache, {.key_lengths = {1}}), "key_lengths cannot be given with a cache");
  EXPECT_REFUSED(attention(zeros(1), cache, {.align = Align::top_left()}), "align cannot be given with a cache");
  EXPECT_EQ(cache.length(), 4);
  EXPECT_TRUE(equal(attention(zeros(2), cache, {.causal = true}), {1, 1.5}));
  EXPECT_TRUE(equal(attention_weights(zeros(1), cache), {0.25, 0.25, 0.25, 0.25}));
  EXPECT_TRUE(equal(attention_weights(zeros(3), cache, {.causal = true}, {.queries = {0}}), {0.5, 0.5, 0, 0}));
  EXPECT_TRUE(equal(attention_forward(zeros(2), cache, {.causal = true}).sum, {3, 4}));
}

TEST(KvCache, ARollingCacheTakesChunksLongerThanItself) {
  const Heads v = counting(400);
  for (const Index chunk : {1, 2, 4, 200}) {
    KvCache<float> cache({.heads = 1, .features = 1, .capacity = 2, .window = Window::last(2)});
    for (Index at = 0; at < 400; at += chunk) {
      cache.append(zeros(chunk), v.slice(2, at, at + chunk));
      std::vector<double> expected;
      for (Index i = at; i < at + chunk; ++i) expected.push_back(i == 0 ? 0 : static_cast<double>(i) - 0.5);
      ASSERT_TRUE(equal(attention(zeros(chunk), cache), expected));
    }
  }
}

TEST(KvCache, ARollingCacheKeepsItsSizeAndRefusesWhatItDropped) {
  KvCache<float> cache({.heads = 1, .features = 1, .capacity = 5, .window = Window::last(3)});
  const Index bytes = cache.bytes();
  for (int i = 0; i < 1000; ++i) cache.append(zeros(1), column({static_cast<float>(i)}));
  EXPECT_EQ(cache.bytes(), bytes);
  EXPECT_REFUSED(cache.truncate(996), "can go back to 997 but not to 996");
  EXPECT_REFUSED(attention(zeros(4), cache), "has dropped those before 995");
  EXPECT_REFUSED(attention(zeros(1), cache, {.window = Window::last(4)}), "the cache keeps the last 3");
  EXPECT_TRUE(equal(attention(zeros(1), cache), {998}));
  cache.truncate(997);
  cache.append(zeros(1), zeros(1));
  EXPECT_TRUE(close(attention(zeros(1), cache), {(995 + 996) / 3.0}, 1e-7));
}

TEST(KvCache, ForksSharePagesUntilThePoolRunsOut) {
  KvCache<float> cache({.batch = 3, .heads = 1, .features = 1, .pool_tokens = 256});
  const Heads prompt = counting(100);
  cache.append(zeros(100), prompt, Lengths::packed({0, 100, 100, 100}));
  cache.fork(0, 1);
  cache.fork(0, 2);
  EXPECT_EQ(cache.free_tokens(), 128);
  const Heads q({3, 1, 1, 1});
  cache.append(q, Heads({3, 1, 1, 1}, {100, 201, 302}));  // Two of the three must copy the half-full page.
  EXPECT_EQ(cache.free_tokens(), 0);
  const Heads many({3, 1, 30, 1});
  EXPECT_REFUSED(cache.append(many, many, {1, 1, 30}), "the pool is exhausted");
  EXPECT_EQ(cache.length(0), 101);
  EXPECT_TRUE(equal(attention(q, cache), {50, 51, 52}));
  cache.clear_sequence(1);
  EXPECT_EQ(cache.free_tokens(), 64);
}

TEST(KvCache, Int8HidesANanOnlyWhereItIsHidden) {
  KvCache<std::int8_t> cache({.heads = 1, .features = 1, .capacity = 40});
  Heads v = counting(40);
  v(0, 0, 38, 0) = nan;
  cache.append(zeros(40), v);
  EXPECT_TRUE(close(attention(zeros(3), cache, {.causal = true}), {18.5, nan, nan}, 1e-6));
  EXPECT_NEAR(attention(zeros(40), cache, {.causal = true})(0, 0, 37, 0), 18.5, 1e-5);
}

/// The simple model: every token that each sequence holds, as [kv_heads x features] numbers, in the cache's precision.
class RoundedTokens {
 public:
  static constexpr Index batch = 3;
  static constexpr Index kv_heads = 2;
  using Tokens = std::vector<std::vector<double>>;

  explicit RoundedTokens(Index width) : features(width) {}

  template <class Storage>
  void append(Index b, const Heads& k, const Heads& v, Index count) {
    for (Index i = 0; i < count; ++i) {
      keys[detail::to_size(b)].push_back(rounded<Storage>(k, b, i, 4));
      values[detail::to_size(b)].push_back(rounded<Storage>(v, b, i, 0));
    }
  }

  Tensor<double, 4> heads(const Tokens& tokens) const {
    Tensor<double, 4> x({1, kv_heads, tokens.size(), features});
    detail::for_each_index(x.extents(), [&](const Extents<4>& at) {
      x(at) = tokens[detail::to_size(at[2])][detail::to_size(at[1] * features + at[3])];
    });
    return x;
  }

  Index features;
  std::array<Tokens, batch> keys;
  std::array<Tokens, batch> values;

 private:
  template <class Storage>
  std::vector<double> rounded(const Heads& x, Index b, Index i, int outliers) const {
    std::vector<double> token;
    for (Index head = 0; head < kv_heads; ++head) {
      Eigen::ArrayXd row = x[b][head].matrix().row(i).cast<double>();
      Eigen::ArrayXd apart =
          Eigen::ArrayXd::Zero(features);  // An int8 key's largest, cut to bfloat16; the last of equals.
      for (int n = 0; std::is_integral_v<Storage> && n < outliers; ++n) {
        const auto cut = [&](Index f) -> double {
          return apart[f] != 0 ? 0 : std::bit_cast<float>(std::bit_cast<unsigned>(x(b, head, i, f)) & 0xFFFF0000);
        };
        Index best = 0;
        for (Index f = 1; f < features; ++f) best = std::abs(cut(f)) >= std::abs(cut(best)) ? f : best;
        apart[best] = cut(best);
      }
      row -= apart;
      const double step = row.abs().maxCoeff() / 127;
      for (Index f = 0; f < features; ++f) {
        token.push_back(std::is_integral_v<Storage>
                            ? std::round(row[f] / step) * step + apart[f]
                            : static_cast<double>(static_cast<Storage>(static_cast<float>(row[f]))));
      }
    }
    return token;
  }
};

template <class Storage>
void check_against_model(Index seed, CacheOptions shape) {
  Random random(seed);
  RoundedTokens model(random.one_of({5, 16}));
  shape.batch = RoundedTokens::batch;
  shape.heads = RoundedTokens::kv_heads;
  shape.features = model.features;
  KvCache<Storage> cache(shape);
  Context context(2);
  for (int step = 0; step < 50; ++step) {
    const Index b = random.between(0, 2);
    const auto at = detail::to_size(b);
    if (random.one_in(4)) {  // A rolling cache always allows its capacity less its window, once.
      const Index length = random.one_in(8) ? 0 : detail::max(0, cache.length(b) - random.between(0, 10));
      cache.truncate_sequence(b, length);
      model.keys[at].resize(detail::to_size(length));
      model.values[at].resize(detail::to_size(length));
    }
    if (random.one_in(8)) {
      const auto sources = random.list(3, 0, 2);
      cache.reorder(sources);
      const RoundedTokens old = model;
      for (std::size_t i = 0; i < 3; ++i) {
        model.keys[i] = old.keys[detail::to_size(sources[i])];
        model.values[i] = old.values[detail::to_size(sources[i])];
      }
    }
    const Index room = random.one_of({1, 1, 3, 20, 130});
    auto counts = random.list(3, 0, room);
    counts[at] = room;
    const Heads q = random.normal({3, 4, room, model.features});
    const Heads k = random.normal({3, 2, room, model.features});
    const Heads v = random.normal({3, 2, room, model.features});
    cache.append(k, v, counts);
    for (Index i = 0; i < 3; ++i) model.append<Storage>(i, k, v, counts[detail::to_size(i)]);
    const Heads out = attention(q, cache, {.causal = true, .query_lengths = counts}, context);
    ASSERT_EQ(cache.length(b), std::ssize(model.keys[at]));
    const auto expected = reference::attention(
        Tensor<double, 4>(q.slice(0, b, b + 1)), model.heads(model.keys[at]), model.heads(model.values[at]),
        {.causal = true, .align = Align::bottom_right(), .window = shape.window});
    ASSERT_TRUE(close(out.slice(0, b, b + 1), expected, rounding<float>)) << "seed " << seed << ", step " << step;
  }
  cache.clear();
  EXPECT_EQ(cache.free_tokens() * 2 * shape.heads *
                (shape.features * detail::size_of<Storage> + (std::is_integral_v<Storage> ? 12 : 0)),
            cache.bytes());
}

template <class Storage>
void check_every_kind(Index seed) {
  check_against_model<Storage>(seed, {.capacity = 4000});
  check_against_model<Storage>(seed + 1, {.pool_tokens = 8000});
  check_against_model<Storage>(seed + 2, {.capacity = 80, .window = Window::last(30)});
  check_against_model<Storage>(seed + 3, {.capacity = 150, .window = Window::last(100).and_first(4)});
  check_against_model<Storage>(seed + 4,
                               {.capacity = 60, .window = Window::last(7).and_first(70), .pool_tokens = 2000});
}

TEST(KvCache, FloatMatchesAFullPassUnderAnyChunkingAndRollback) { check_every_kind<float>(10); }
TEST(KvCache, HalfMatchesAFullPassUnderAnyChunkingAndRollback) { check_every_kind<Half>(20); }
TEST(KvCache, BfloatMatchesAFullPassUnderAnyChunkingAndRollback) { check_every_kind<Bfloat>(30); }
TEST(KvCache, Int8MatchesAFullPassUnderAnyChunkingAndRollback) { check_every_kind<std::int8_t>(40); }

/// Five heads of 16 features share one task at 3 tokens, split unevenly at 70, and have one each at 200.
template <class Storage>
void check_every_layout() {
  for (const Index tokens : {1, 3, 70, 200}) {
    Heads k({2, 5, tokens, 16});
    for (Index i = 0; i < k.size(); ++i) k.data()[i] = static_cast<float>(i % 2039);  // exact in half
    const Heads by_token(k.permute(0, 2, 1, 3));
    const Heads by_feature(k.permute(0, 1, 3, 2));
    for (const auto& given : {std::as_const(k).view(), by_token.permute(0, 2, 1, 3), by_feature.permute(0, 1, 3, 2)}) {
      KvCache<Storage> cache({.batch = 2, .heads = 5, .features = 16, .capacity = 2 * tokens, .value_features = 7});
      cache.append(given, given.slice(3, 0, 7));
      cache.append(given, given.slice(3, 0, 7));  // This one starts within a page.
      for (Index b = 0; b < 2; ++b) {
        const auto twice = concat(k[b], k[b], 1);
        EXPECT_TRUE(equal(cache.keys(b), twice)) << tokens;
        EXPECT_TRUE(equal(cache.values(b), twice.slice(2, 0, 7))) << tokens;
      }
    }
  }
}

TEST(KvCache, StoresEachHeadInItsPlaceFromAnyLayout) {
  check_every_layout<float>();
  check_every_layout<Half>();
}

TEST(KvCache, RefusesWhatItsStorageWouldMakeInfinite) {
  KvCache<Half> half({.heads = 1, .features = 1, .capacity = 9});
  EXPECT_REFUSED(half.append(column<float>({70000, 0}), counting(2)), "k has a magnitude of 65520");
  EXPECT_REFUSED(half.append(zeros(2), column<float>({inf, -70000})), "v has a magnitude of 65520");
  half.append(column<float>({65519, -inf, 70000}), counting(3), {2});
  EXPECT_TRUE(equal(half.keys(), {65504, -inf}));
  const auto largest = column<float>({std::numeric_limits<float>::max()});
  EXPECT_REFUSED(KvCache<std::int8_t>({.heads = 1, .features = 1, .capacity = 1}).append(zeros(1), largest), "v has a");
  const auto huge = column<double>({1e39});
  EXPECT_REFUSED(KvCache<float>({.heads = 1, .features = 1, .capacity = 1}).append(huge, huge), "k has a magnitude");
  EXPECT_REFUSED(KvCache<std::int8_t>({.heads = 1, .features = 1, .capacity = 1}).append(huge, huge),
                 "k has a magnitude");
  const auto layer = MultiHeadAttention<float>::random(4, {.heads = 1}, 1);
  EXPECT_REFUSED(layer.project_kv<Half>(full<float>({1, 4}, 1e9)), "a key has a magnitude of 65520");
}

TEST(KvCache, AnOutlierDoesNotCoarsenAnInt8Key) {
  for (const Index width : {2, 64, 600}) {
    KvCache<std::int8_t> cache({.heads = 1, .features = width, .capacity = 2, .value_features = 1});
    Heads k({1, 1, 2, width});
    k.slice(3, width - 2, width) = Heads({1, 1, 2, 2}, {1000, 1, 1000, -1});
    cache.append(k, column<float>({1, 0}));
    for (const Index heads : {1, 3, 40}) {  // Decode, and then prefill.
      Heads q({1, heads, 1, width});
      q.slice(3, width - 1, width) = 2;
      EXPECT_TRUE(close(attention(q, cache, {.scale = 1}), full<double>({1, heads, 1, 1}, 1 / (1 + std::exp(-4.0))),
                        rounding<float>));
    }
  }
}

TEST(KvCache, ALongPromptGrowsARollingCacheByItsOwnSize) {
  KvCache<float> cache({.batch = 64, .heads = 1, .features = 1, .window = Window::last(64)});
  const Index bytes = cache.bytes();
  for (Index b = 0; b < 64; ++b) {
    std::vector<Index> offsets(65, 2048);
    std::fill_n(offsets.begin(), b + 1, 0);
    cache.append(zeros(2048), zeros(2048), Lengths::packed(offsets));
    cache.append(Heads({64, 1, 1, 1}), Heads({64, 1, 1, 1}));
  }
  EXPECT_EQ(cache.bytes() - bytes, 2048 * 8);
}

TEST(KvCache, AFullPoolTakesBackWhatALongChunkLeftOutsideItsWindow) {
  const auto layer = MultiHeadAttention<float>::random(2, {.heads = 1}, 1);
  const auto x = randn<float>({2, 256, 2}, 1);
  auto full = layer.make_cache({.batch = 2, .window = Window::last(16), .pool_tokens = 256});
  (void)layer(x, full, {.query_lengths = {256, 0}});
  auto cache = full;
  (void)layer(x, cache, {.query_lengths = {0, 1}});
  EXPECT_EQ(cache.keys(0).extent(1), 16);
  const auto drafts = x.slice(1, 0, 2);
  EXPECT_TRUE(equal(layer(drafts, full, {.query_lengths = {2, 0}, .parents = {-1, 0}}),
                    layer(drafts, cache, {.query_lengths = {2, 0}})));
}

TEST(KvCache, ForksGiveTheBitsOfSeparateCopies) {
  constexpr Index batch = 40;  // more than one wave of the schedule
  Random random(3);
  const Heads prompt = random.normal({1, 2, 1500, 16});
  const Heads own = random.normal({batch, 2, 200, 16});
  const std::vector<Index> counts = random.list(batch, 0, 200);
  KvCache<float> copies({.batch = batch, .heads = 2, .features = 16, .capacity = 1700});
  copies.append(prompt.broadcast({batch, 2, 1500, 16}), prompt.broadcast({batch, 2, 1500, 16}));
  KvCache<float> forks = copies;
  for (Index b = 3; b < batch; ++b) forks.fork(b % 3, b);
  for (KvCache<float>* cache : {&copies, &forks}) cache->append(own, own, counts);
  const Heads q = random.normal({batch, 4, 9, 16});
  const AttentionOptions options{.causal = true, .query_lengths = random.list(batch, 0, 9)};
  EXPECT_TRUE(equal(attention(q, forks, options, Context(3)), attention(q, copies, options)));
  const Heads all = concat(prompt, own.slice(0, 39, 40).slice(2, 0, counts[39]), 2);
  const Heads first = attention(q.slice(2, 0, 1), forks);
  EXPECT_TRUE(equal(first.slice(0, 39, 40), attention(q.slice(0, 39, 40).slice(2, 0, 1), all, all)));
}

TEST(KvCache, SaysWhichSizeIsMissing) {
  EXPECT_REFUSED(KvCache<float>({.features = 8, .capacity = 16}), "heads must be at least 1, but is 0");
  EXPECT_REFUSED(KvCache<float>({.heads = 1, .features = 8}), "give one of capacity, window and pool_tokens");
}

TEST(KvCache, AnAppendThatTheExecutorRefusesIsUndone) {
  struct Refusing {
    static int concurrency() { return 2; }
    static void run(int /*count*/, ExecutorTask /*task*/) { throw std::runtime_error("no threads"); }
  } executor;
  const Heads x({1, 4, 200, 64});
  KvCache<float> cache({.heads = 4, .features = 64, .capacity = 400});
  cache.append(x, x);
  EXPECT_THROW(cache.append(x, x, {}, Context(executor)), std::runtime_error);
  EXPECT_EQ(cache.length(), 200);
}

TEST(KvCache, Int8KeepsWholeStepsOfAWideHead) {
  Heads v({1, 1, 1, 600});
  for (Index f = 0; f < 600; ++f) v(0, 0, 0, f) = static_cast<float>(f % 255 - 127);
  KvCache<std::int8_t> cache({.heads = 1, .features = 1, .capacity = 1, .value_features = 600});
  cache.append(zeros(1), v);
  EXPECT_TRUE(equal(attention(zeros(1), cache), v));
}

TEST(KvCache, DecodesManyHeadsWithTheBitsOfPlainArrays) {
  Random random(9);
  const Heads k = random.normal({2, 11, 1100, 12});
  const Heads q = random.normal({2, 22, 2, 12});
  KvCache<float> cache({.batch = 2, .heads = 11, .features = 12, .capacity = 1100});
  cache.append(k, k);
  const AttentionOptions options{
      .query_lengths = {2, 1}, .keep = random.mask<4>({2, 22, 2, 1100}, 30), .sinks = random.normal<float, 1>({22})};
  for (const int threads : {1, 3}) {
    Heads out = random.normal(q.extents());
    attention_into(out, q, cache, options, Context(threads));
    EXPECT_TRUE(equal(out, attention(q, k, k, options)));
  }
}

}  // namespace
}  // namespace heed::test
