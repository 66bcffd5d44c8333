// GPT-2 (Radford and others, 2019): learned positions, and a layer norm before each half of a block.
#pragma once

#include "weights.hpp"

namespace models {

class Gpt2 : public Decoder {
 public:
  Gpt2(const Config& config, const Weights& all) : tokens_(all.read(config.tokens)) {
    const Weights body = all.body(config);
    positions_ = (body / "wpe").read();
    for (int i = 0; i < config.layers; ++i) {
      const Weights block = body / "h" / i;
      blocks_.push_back({(block / "ln_1").layer_norm(config.epsilon), (block / "attn").attention(config.attention),
                         (block / "ln_2").layer_norm(config.epsilon), (block / "mlp.c_fc").transposed_linear(),
                         (block / "mlp.c_proj").transposed_linear()});
    }
    final_norm_ = (body / "ln_f").layer_norm(config.epsilon);
  }

  Rows next(const text::Ids& ids, Memory& memory, heed::Context& c) const override {
    const Index tokens = std::ssize(ids);
    Rows x = heed::add(heed::embedding(tokens_, ids), positions_.slice(0, memory.length(), memory.length() + tokens));
    for (std::size_t i = 0; i < blocks_.size(); ++i) {
      const Block& block = blocks_[i];
      x = heed::add(x, memory.attend(i, block.attention, block.attention_norm(x, c), c));
      x = heed::add(x, block.down(heed::gelu_tanh(block.up(block.feed_forward_norm(x, c), c), c), c));
    }
    return final_norm_(last_row(x), c);
  }

 private:
  struct Block {
    LayerNorm attention_norm;
    heed::MultiHeadAttention<float> attention;
    LayerNorm feed_forward_norm;
    heed::Linear<float> up;
    heed::Linear<float> down;
  };

  Rows tokens_;
  Rows positions_;
  std::vector<Block> blocks_;
  LayerNorm final_norm_;
};

}  // namespace models
