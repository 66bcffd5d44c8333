// The layers of tests/fixtures/make_modern.py.
#pragma once

#include "support/support.hpp"

namespace heed::test {

inline Tensor<float, 3> modern(const std::string& name) { return fixture("modern").read<float, 3>(name); }

template <class T = float>
LatentAttention<T> deepseek_v2() {
  return load_latent_attention<T>(fixture("modern"), "deepseek_v2",
                                  {.heads = 2, .rope = Rope(4, Pairing::interleaved, {.base = 100})});
}

/// Passes if a causal layer gives transformers' result at once, and in chunks of several sizes through a cache.
/// `options(begin, end)` are those of some tokens.
template <class Layer>
void expect_as_transformers(
    const Layer& layer, const std::string& name,
    const std::function<AttentionOptions(Index, Index)>& options = [](Index, Index) {
      return AttentionOptions{.causal = true};
    }) {
  const auto x = modern("x");
  const Index tokens = x.extent(1);
  EXPECT_TRUE(close(layer(x, options(0, tokens)), modern(name + "_out"), 1e-5)) << name;
  for (const Index chunk : {1, 3, 20}) {
    auto cache = layer.make_cache({.batch = 2, .capacity = tokens});
    Tensor<float, 3> out(x.extents());
    for (Index at = 0; at < tokens; at += chunk) {
      const Index end = std::min(at + chunk, tokens);
      layer.apply_into(out.slice(1, at, end), x.slice(1, at, end), cache, options(at, end));
    }
    EXPECT_TRUE(close(out, modern(name + "_out"), 1e-5)) << name << ", " << chunk << " at a time";
  }
}

}  // namespace heed::test
