// Time and memory grow no faster than the job.
#include "../../bench/count_allocations.hpp"
#include "support/support.hpp"

#if defined(__GLIBC__)
namespace heed::test {
namespace {

TEST(Cost, ScratchDoesNotGrowWithQueriesTimesKeys) {
  const auto scratch = [](Index tokens) {
    const Tensor<Half, 4> x({1, 1, tokens, 64});
    Tensor<Half, 4> out(x.extents());
    return heap::peak_during(
        [&] { attention_into(out, x, x, x, {.window = Window::last(64), .softcap = 5, .alibi_slopes = {1}}); });
  };
  EXPECT_EQ(scratch(16384), scratch(1024));
  EXPECT_LT(scratch(1024), 1 << 20);
}

/// The sizes are such that a cost of the count squared would run far past CTest's limit.
TEST(Cost, OfAFileFollowsTheNumberOfItsTensors) {
  constexpr int count = 300'000;
  const std::string stem(100, 'a');
  const Tensor<float, 0> value;
  SafetensorsWriter writer;
  for (int i = count; i < 2 * count; ++i) writer.add(stem + std::to_string(i), value);
  EXPECT_REFUSED(writer.add(stem + std::to_string(count), value), "is taken");
}

TEST(Cost, OfAPagedCacheFollowsItsPoolAndNotItsSequencesTimesThat) {
  const auto overhead = [](Index batch) {
    KvCache<float> cache({.batch = batch, .heads = 1, .features = 64, .pool_tokens = 64 * batch});
    const long before = heap::bytes_in_use;
    const KvCache<float> copy = cache;
    Context context;
    reserve<float>(context, cache, 4, 1);
    EXPECT_LT(heap::bytes_in_use - before, 2 * cache.bytes());
    return heap::bytes_in_use - before - cache.bytes();
  };
  EXPECT_LE(overhead(2000), 10 * overhead(200));
}

TEST(Cost, AForwardPassLeavesItsMemoryToTheNext) {
  const auto layer = FeedForward<float>::random(2, 500, Activation::relu, 1);
  const Tensor<float, 2> x({100, 2});
  Context context;
  const auto growth = [&](Index tokens) {
    const long before = heap::bytes_in_use;
    const auto pass = forward(layer, x.slice(0, 0, tokens), context);
    return heap::bytes_in_use - before;
  };
  constexpr long hidden = 100L * 500 * 4;
  EXPECT_GE(growth(100), 2 * hidden);
  EXPECT_LT(growth(100), hidden / 10);
  EXPECT_LT(growth(90), hidden / 10);  // The spares of another size make way.
}

/// At this count, a cost of the count squared would run far past CTest's limit.
TEST(Cost, OfKeptPassesFollowsTheirNumber) {
  const auto layer = FeedForward<float>::random(2, 2, Activation::relu, 1);
  const Tensor<float, 2> x({40, 2});
  Context context;
  std::array<long, 2> held{};
  for (const Index tokens : {1, 40}) {  // No spare of the first round fits the second.
    std::vector<ForwardPass<Tensor<float, 2>>> passes(100'000);
    for (auto& pass : passes) pass = forward(layer, x.slice(0, 0, tokens), context);
    held[tokens == 1 ? 0 : 1] = heap::bytes_in_use;
  }
  EXPECT_LT(held[1], 3 * held[0]);
}

}  // namespace
}  // namespace heed::test
#endif
