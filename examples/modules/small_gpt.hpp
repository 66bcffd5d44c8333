// A character-level GPT of one block: a learned temperature for each head, a gate on the heads' result, and a mixture
// of experts that sends each token to its best two. It has no code for gradients.
#pragma once

#include <heed/heed.hpp>

struct SmallGpt {
  heed::Index letters, width, heads, context;
  heed::Embedding<float> tokens = heed::Embedding<float>::random(letters, width, 1);
  heed::Learnable<float, 2> positions = heed::randn<float>({context, width}, 2) * 0.1;
  heed::Learnable<float, 3> log_temperature = heed::Tensor<float, 3>({heads, 1, 1});
  heed::RmsNorm<float> norm1{width}, norm2{width};
  heed::Linear<float> qkv = linear(3 * width, 3), gate = linear(width, 4), mix = linear(width, 5);
  heed::Linear<float> router = linear(4, 6), head = linear(letters, 7);
  using Expert = heed::FeedForward<float>;
  std::vector<Expert> experts{expert(8), expert(9), expert(10), expert(11)};

  heed::Linear<float> linear(heed::Index n, unsigned seed) const { return heed::Linear<float>::random(width, n, seed); }
  Expert expert(unsigned seed) const { return Expert::random(width, 2 * width, heed::Activation::gelu, seed); }
  static void members(auto& self, auto&& visit) {
    visit("tokens", self.tokens), visit("positions", self.positions), visit("log_temperature", self.log_temperature);
    visit("norm1", self.norm1), visit("qkv", self.qkv), visit("gate", self.gate), visit("mix", self.mix);
    visit("norm2", self.norm2), visit("router", self.router), visit("experts", self.experts), visit("head", self.head);
  }

  auto operator()(const heed::TensorLike auto& ids) const {  // [batch, tokens] to [batch, tokens, letters]
    const auto x = tokens(ids) + positions.like(ids).slice(0, 0, ids.extent(1));
    const auto h = norm1(x);
    const auto all = heed::split_heads(qkv(h), 3 * heads);
    const auto part = [&](heed::Index i) { return all.slice(1, i * heads, (i + 1) * heads); };
    const auto found = heed::attention(part(0) / exp(log_temperature.like(x)), part(1), part(2), {.causal = true});
    auto rows = (x + mix(heed::merge_heads(found) * heed::sigmoid(gate(h)))).reshape(-1, width);
    const auto m = norm2(rows);
    const auto [best, chosen] = heed::top_k(router(m), 2);
    const auto shares = heed::softmax(best).reshape(-1, 1);
    for (std::size_t e = 0; e < experts.size(); ++e) {
      const auto [token, choice] = heed::nonzero(chosen == e);
      const auto change = experts[e](heed::take(m, token, 0)) * heed::take(shares, 2 * token + choice, 0);
      rows = heed::index_add(rows, token, change, 0);
    }
    return head(rows.reshape(ids.extent(0), ids.extent(1), width));
  }
};
