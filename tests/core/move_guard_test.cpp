// Each movable type either still works after a move, or says that it was moved from.
#include "support/support.hpp"

namespace heed::test {
namespace {

template <class T>
T& moved_from(T& object) {
  [[maybe_unused]] const T taken(std::move(object));
  return object;  // NOLINT(bugprone-use-after-move)
}

TEST(MovedFrom, LayersAreAnErrorUntilAssignedTo) {
  const Tensor<float, 2> x({1, 4}, {1, 2, 3, 4});
  Linear<float> linear(x);
  EXPECT_REFUSED(moved_from(linear)(x), "Linear: it was moved from");
  EXPECT_REFUSED(linear.weight(), "moved from");
  EXPECT_REFUSED(linear.set_bias(x), "moved from");
  EXPECT_REFUSED(backward(linear, x.slice(1, 0, 1), x), "moved from");
  linear = Linear<float>(x);
  EXPECT_TRUE(equal(linear(x), {30}));

  auto layer = MultiHeadAttention<float>::random(4, {.heads = 1}, 1);
  auto damaged = layer;
  moved_from(damaged.value());
  EXPECT_REFUSED(damaged(x), "moved from");
  EXPECT_REFUSED(moved_from(layer)(x), "moved from");
  EXPECT_REFUSED(parameters(layer), "moved from");

  Rope rope(4, Pairing::half_split);
  EXPECT_REFUSED(moved_from(rope)(x, 1), "Rope: it was moved from");
  EXPECT_REFUSED(MultiHeadAttention<float>::random(4, {.heads = 1, .rope = rope}, 1), "moved from");
  auto scoring = classic::dot(x, x);
  EXPECT_REFUSED(attention_weights(moved_from(scoring)), "Scoring: it was moved from");
}

TEST(MovedFrom, StateIsAnError) {
  const Heads x = zeros(1);
  KvCache<float> cache({.heads = 1, .features = 1, .capacity = 4});
  EXPECT_REFUSED(moved_from(cache).append(x, x), "KvCache: it was moved from");
  EXPECT_REFUSED(attention(x, cache), "moved from");
  EXPECT_REFUSED(cache.reserve(1), "moved from");
  EXPECT_REFUSED(cache.clear(), "moved from");

  Tensor<float, 0> scalar;
  EXPECT_REFUSED(moved_from(scalar)(), "moved from");
  auto state = attention_forward(x, x, x);
  EXPECT_REFUSED(merge(moved_from(state), attention_forward(x, x, x)), "the first state is [0, 0, 0, 0]");
  Context context(2);
  EXPECT_TRUE(equal(attention(x, x, counting(1), {}, moved_from(context)), {0}));

  const Folder folder;
  SafetensorsWriter writer;
  writer.add("x", x).write(folder / "a.safetensors");
  EXPECT_REFUSED(moved_from(writer).write(folder / "a.safetensors"), "SafetensorsWriter: it was moved from");
  Checkpoint checkpoint(folder / "a.safetensors");
  EXPECT_TRUE(checkpoint.contains("x"));
  EXPECT_REFUSED(moved_from(checkpoint).contains("x"), "Checkpoint: it was moved from");
}

TEST(MovedFrom, AnOptionIsNeverTakenForAnAbsentOne) {
  const Heads x = zeros(2);
  const Tensor<bool, 2> mask({1, 2}, {true, false});
  const std::vector<int> list{1};
  const auto large_hook = [list](Site site) { return site.key < list[0]; };
  const auto large_score_hook = [list](auto score, Site) { return score; };
  Pattern pattern({1, 1, 2, 2}, large_hook);
  std::vector<AttentionOptions> all{{.keep = pattern},
                                    {.keep = mask},
                                    {.keep_keys = Tensor(mask)},
                                    {.align = Align::offsets(list)},
                                    {.key_lengths = list},
                                    {.bias = x[0][0].matrix() * 2},
                                    {.bias = Bias::t5(Tensor<float, 2>({4, 1}), T5Buckets::encoder())},
                                    {.sinks = std::vector{1.0}},
                                    {.mask_mod = large_hook},
                                    {.score_mod = large_score_hook}};
  for (AttentionOptions& options : all) EXPECT_REFUSED(attention(x, x, x, moved_from(options)), "was moved from");
  EXPECT_REFUSED(attention(x, x, x, {.keep = moved_from(pattern)}), "Pattern was moved from");
  Positions positions = Positions::starts(list);
  EXPECT_REFUSED(Rope::none(1)(x, moved_from(positions)), "was moved from");

  AttentionOptions plain{.causal = true, .key_lengths = {2}, .mask_mod = [](Site site) { return site.key == 1; }};
  EXPECT_TRUE(equal(attention(x, x, counting(2), moved_from(plain)), {0, 1})) << "a move takes nothing from these";
}

}  // namespace
}  // namespace heed::test
