// Llama (Touvron and others, 2023): RMS norms, rotary positions, grouped heads and a gated feed-forward layer.
#pragma once

#include "weights.hpp"

namespace models {

/// The matrices are stored as T, and all else is float.
template <class T>
class Llama : public Decoder {
 public:
  Llama(const Config& config, const Table& table, const Weights& body) : Decoder(table) {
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

  Rows next(const text::Ids& ids, Index wanted, Memory& memory, heed::Context& c) const override {
    Rows x = tokens.embed(ids, c);
    Rows normed(x.extents());
    Rows change(x.extents());
    Rows gate({x.extent(0), blocks_.empty() ? 0 : blocks_[0].up.outputs()});
    Rows up(gate.extents());
    for (std::size_t i = 0; i < blocks_.size(); ++i) {
      const Block& block = blocks_[i];
      block.attention_norm.apply_into(normed, x, c);
      memory.attend_into(change, i, block.attention, normed, c);
      heed::add_into(x, x, change, c);
      block.feed_forward_norm.apply_into(normed, x, c);
      block.gate.apply_into(gate, normed, c);
      block.up.apply_into(up, normed, c);
      heed::silu_into(gate, gate, c);
      heed::multiply_into(up, up, gate, c);
      block.down.apply_into(change, up, c);
      heed::add_into(x, x, change, c);
    }
    Rows result({wanted, x.extent(1)});
    final_norm_.apply_into(result, last_rows(x, wanted), c);
    return result;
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

  std::vector<Block> blocks_;
  RmsNorm final_norm_;
};

}  // namespace models
