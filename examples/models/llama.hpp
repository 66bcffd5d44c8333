// Llama (Touvron and others, 2023): RMS norms, rotary positions, grouped heads and a gated feed-forward layer.
#pragma once

#include "weights.hpp"

namespace models {

/// The weights stay in their stored type T, and all else is float.
template <class T>
class Llama : public Decoder {
 public:
  Llama(const Config& config, const Weights& all) : tokens_(all.read<T>(config.tokens)) {
    const Weights body = all.body(config);
    const bool biased = config.mlp_bias;
    for (int i = 0; i < config.layers; ++i) {
      const Weights block = body / "layers" / i;
      blocks_.push_back(
          {(block / "input_layernorm").rms_norm(config.epsilon), (block / "self_attn").attention<T>(config.attention),
           (block / "post_attention_layernorm").rms_norm(config.epsilon), (block / "mlp.gate_proj").linear<T>(biased),
           (block / "mlp.up_proj").linear<T>(biased), (block / "mlp.down_proj").linear<T>(biased)});
    }
    final_norm_ = (body / "norm").rms_norm(config.epsilon);
  }

  Rows next(const text::Ids& ids, Memory& memory, heed::Context& c) const override {
    Rows x = heed::embedding(tokens_, ids);
    for (std::size_t i = 0; i < blocks_.size(); ++i) {
      const Block& block = blocks_[i];
      x = heed::add(x, memory.attend(i, block.attention, block.attention_norm(x, c), c));
      const Rows y = block.feed_forward_norm(x, c);
      x = heed::add(x, block.down(heed::multiply(heed::silu(block.gate(y, c), c), block.up(y, c)), c));
    }
    return final_norm_(last_row(x), c);
  }

 private:
  struct Block {
    RmsNorm attention_norm;
    heed::MultiHeadAttention<T> attention;
    RmsNorm feed_forward_norm;
    heed::Linear<T> gate;
    heed::Linear<T> up;
    heed::Linear<T> down;
  };

  heed::Tensor<T, 2> tokens_;
  std::vector<Block> blocks_;
  RmsNorm final_norm_;
};

}  // namespace models
