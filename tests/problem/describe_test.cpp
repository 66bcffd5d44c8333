#include "support/support.hpp"

namespace heed::test {
namespace {

TEST(Errors, NameTheFunctionTheExpectationAndTheFinding) {
  const Heads q({2, 4, 5, 64});
  EXPECT_REFUSED(attention(q, Heads({2, 4, 5, 48}), q), "heed::attention: k has 48 features per head, but q has 64");
  EXPECT_REFUSED(attention(q, Heads({1, 4, 5, 64}), Heads({1, 4, 5, 64})), "k has a batch of 1, but q has 2");
  EXPECT_REFUSED(attention(q, Heads({2, 3, 5, 64}), Heads({2, 3, 5, 64})),
                 "q has 4 heads, which is not a multiple of the 3");
  EXPECT_REFUSED(attention(q, q, Heads({2, 4, 6, 64})), "v has 6 tokens, but k has 5");
  EXPECT_REFUSED(attention(q, q, Heads({2, 2, 5, 64})), "v has 2 heads, but k has 4");
  Heads narrow({2, 4, 5, 63});
  EXPECT_REFUSED(attention_into(narrow, q, q, q), "out must be [2, 4, 5, 64], but is [2, 4, 5, 63]");
}

TEST(Errors, BadOptionsLeaveTheOutputUntouched) {
  const Heads x({2, 4, 5, 3});
  const Heads before = Random(1).normal({2, 4, 5, 3});
  const std::vector<std::pair<AttentionOptions, std::string>> bad{
      {{.scale = nan}, "scale must be finite"},
      {{.align = Align::offsets({1})}, "align has 1 entries, but there are 2 sequences"},
      {{.query_lengths = {5, 6}}, "query_lengths[1] must be a whole number from 0 to 5, but is 6"},
      {{.key_lengths = {-1, 2}}, "key_lengths[0] must be a whole number"},
      {{.key_lengths = {1.5, 2}}, "but is 1.5"},
      {{.key_lengths = std::vector<int>()}, "key_lengths has 0 entries"},
      {{.key_lengths = Lengths::packed({0, 5})}, "the batch must be 1"},
      {{.key_lengths = Eigen::Matrix2i::Ones()}, "must be a list"},
      {{.keep = Tensor<bool, 3>({2, 5, 5})},
       "keep must be [queries, keys] or [batch, heads, queries, keys], but is [2, 5, 5]"},
      {{.keep = Tensor<bool, 4>({2, 2, 5, 5})}, "does not broadcast"},
      {{.keep = Eigen::MatrixXf::Constant(5, 5, -inf)}, "an additive mask belongs in bias"},
      {{.keep = Pattern(Tensor<bool, 2>({5, 6}))}, "the pattern in keep is [1, 1, 5, 6]"},
      {{.keep_keys = Tensor<bool, 2>({5, 2})}, "keep_keys must be [batch, keys] = [2, 5], but is [5, 2]"},
      {{.bias = Tensor<float, 3>({4, 5, 5})}, "bias must be [queries, keys] or"},
      {{.bias = Tensor<float, 2>({5, 4})}, "does not broadcast"},
      {{.bias = Bias::relative(Tensor<float, 2>({4, 6}))}, "[heads, 2 x reach + 1]"},
      {{.bias = Bias::t5(Tensor<float, 2>({4, 32}), T5Buckets::encoder())}, "[buckets, heads] with 4 heads"},
      {{.softcap = 0}, "softcap must be positive"},
      {{.alibi_slopes = {1, 2}}, "alibi_slopes has 2 entries, but there are 4 query heads"},
      {{.sinks = {0, inf, 0, 0}}, "sinks[1] must be finite or -inf"},
      {{.sinks = {1}}, "sinks has 1 entries"},
      {{.dropout = {.rate = 1.5, .seed = 1}}, "dropout.rate must be from 0 to 1"},
  };
  for (const auto& entry : bad) {
    Heads out = before;
    EXPECT_REFUSED(attention_into(out, x, x, x, entry.first), entry.second);
    EXPECT_TRUE(equal(out, before));
  }
  EXPECT_REFUSED(Window::last(0), "at least 1 key");
  EXPECT_REFUSED(Window::around(-1, 0), "must not be negative");
}

TEST(Errors, AnOutputMayInterleaveWithItsInputsButNotOverlapThem) {
  Heads all = Random(1).normal({1, 2, 6, 16});
  const auto part = [&](Index first) { return all.slice(3, first, first + 4); };
  const Heads expected = attention(part(0), part(4), part(8));
  attention_into(part(12), part(0), part(4), part(8));
  EXPECT_TRUE(equal(part(12), expected));
  EXPECT_REFUSED(attention_into(part(11), part(0), part(4), part(8)), "out shares elements with v");
  EXPECT_REFUSED(attention_into(part(12), part(0), part(4), part(8), {.bias = all.slice(3, 10, 16)}),
                 "out shares elements with bias");
  EXPECT_REFUSED(attention_into(View<float, 4>(all.data(), {1, 2, 6, 4}, {0, 0, 4, 1}), expected, expected, expected),
                 "in one place");
}

TEST(Positions, AreNeverGuessed) {
  const Heads q = zeros(2);
  const Heads k = zeros(5);
  EXPECT_REFUSED(attention(q, k, k, {.causal = true}),
                 "causal needs align, because sequence 0 has 2 queries and 5 keys");
  EXPECT_REFUSED(attention(q, k, k, {.window = Window::last(2)}), "window needs align");
  EXPECT_REFUSED(attention(q, k, k, {.alibi_slopes = {1}}), "alibi_slopes needs align");
  EXPECT_REFUSED(attention(q, k, k, {.bias = Bias::relative(Tensor<float, 2>({1, 3}))}), "a relative bias needs align");
  EXPECT_REFUSED(attention(k, k, k, {.causal = true, .query_lengths = {3}}), "causal needs align");
}

TEST(Positions, StartAtZeroWhereThatIsClear) {
  const Heads k = zeros(4);
  EXPECT_TRUE(equal(attention(k, k, counting(4), {.causal = true, .key_lengths = {2}}), {0, 0.5, 0.5, 0.5}));
  EXPECT_TRUE(equal(attention(zeros(2), k, counting(4), {.causal = true, .key_lengths = {2}}), {0, 0.5}));
  const auto own_key = [](Site site) { return site.key == site.position; };
  EXPECT_TRUE(equal(attention(zeros(2), k, counting(4), {.mask_mod = own_key}), {0, 1}));
  EXPECT_TRUE(equal(attention(zeros(2), k, counting(4), {.align = Align::offset(1), .mask_mod = own_key}), {1, 2}));
  EXPECT_TRUE(
      equal(attention(k, k, counting(4),
                      {.align = Align::bottom_right(), .query_lengths = {2}, .key_lengths = {3}, .mask_mod = own_key}),
            {1, 2, 0, 0}));
}

}  // namespace
}  // namespace heed::test
