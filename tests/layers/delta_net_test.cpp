// GatedDeltaNet against transformers, from tests/fixtures/make_modern.py.
#include "support/modern.hpp"

namespace heed::test {
namespace {

GatedDeltaNet<float> delta_net(const std::string& name = "qwen3_next") {
  return load_gated_delta_net<float>(fixture("modern"), name, {.key_heads = 2, .family = family_named(name)});
}

TEST(GatedDeltaNet, MatchesTransformersAtOnceAndInAnyChunks) {
  const auto x = modern("x");
  for (const std::string name : {"qwen3_next", "qwen3_5"}) {
    const auto layer = delta_net(name);
    EXPECT_TRUE(close(layer(x), modern(name + "_out"), 1e-5)) << name;
    for (const Index chunk : {1, 2, 20}) {
      auto cache = layer.make_cache(2);
      Tensor<float, 3> out(x.extents());
      for (Index at = 0; at < 37; at += chunk) {
        const Index end = std::min<Index>(at + chunk, 37);
        layer.apply_into(out.slice(1, at, end), x.slice(1, at, end), cache);
      }
      EXPECT_TRUE(close(out, modern(name + "_out"), 1e-5)) << name << ", " << chunk << " at a time";
    }
  }
}

TEST(GatedDeltaNet, ASequenceHasTheSameBitsPaddedPackedOrAlone) {
  const auto layer = delta_net();
  auto x = modern("x");
  x[0].slice(0, 2, 37) = nan;
  auto cache = layer.make_cache(2);
  const auto padded = layer(x, cache, {2, 37}, Context(3));
  auto own = layer.make_cache();
  const auto first = layer(x[0].slice(0, 0, 2), own);
  EXPECT_TRUE(equal(padded[0], concat(first, Tensor<float, 2>({35, 8}), 0)));
  EXPECT_TRUE(
      equal(layer(concat(x[0].slice(0, 0, 2), x[1], 0), Lengths::packed({0, 2, 2, 39})), concat(first, padded[1], 0)));
  EXPECT_TRUE(equal(layer(x, cache, {0, 0}), Tensor<float, 3>(x.extents())));
  EXPECT_TRUE(equal(cache.state.slice(0, 0, 1), own.state));
  EXPECT_TRUE(equal(cache.recent.slice(0, 0, 1), own.recent));
}

TEST(GatedDeltaNet, IsSavedUnderTheNamesOfQwen35) {
  const Folder folder;
  SafetensorsWriter writer;
  add_parameters(writer, parameters(delta_net()));
  writer.write(folder / "layer");
  const auto x = modern("x");
  EXPECT_TRUE(
      equal(load_gated_delta_net<float>(Checkpoint(folder / "layer"), "", {.key_heads = 2})(x), delta_net()(x)));
}

TEST(GatedDeltaNet, SaysWhatDoesNotFit) {
  EXPECT_REFUSED(load_gated_delta_net<float>(fixture("modern"), "qwen3_5", {}), "give .key_heads");
  const auto layer = delta_net();
  auto cache = layer.make_cache(3);
  EXPECT_REFUSED(layer(modern("x"), cache), "the cache's state must be [2, 4, 3, 5]");
  EXPECT_REFUSED(layer(Tensor<float, 2>({1, 7})), "x must have 8 features");
  DeltaNetWeights<float> weights = layer.weights();
  weights.log_rate = Tensor<float, 1>({3});
  EXPECT_REFUSED(GatedDeltaNet(weights, {.key_heads = 2}), "log_rate and decay_bias must be 4, but is 3");
}

}  // namespace
}  // namespace heed::test
