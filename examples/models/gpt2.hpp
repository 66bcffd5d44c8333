// GPT-2 (Radford and others, 2019): learned positions, and a layer norm before each half of a block.
#pragma once

#include "weights.hpp"

namespace models {

/// The matrices are stored as T, and all else is float.
template <class T>
class Gpt2 : public Decoder {
 public:
  Gpt2(const Config& config, const Table& table, const Weights& body)
      : Decoder(table), positions_((body / "wpe").read()) {
    for (int i = 0; i < config.layers; ++i) {
      const Weights block = body / "h" / i;
      blocks_.push_back({(block / "ln_1").layer_norm(config.epsilon), (block / "attn").attention<T>(config.attention),
                         (block / "ln_2").layer_norm(config.epsilon), (block / "mlp.c_fc").transposed_linear<T>(),
                         (block / "mlp.c_proj").transposed_linear<T>()});
    }
    final_norm_ = (body / "ln_f").layer_norm(config.epsilon);
  }

  Rows next(const text::Ids& ids, Index wanted, Memory& memory, heed::Context& c) const override {
    Rows x = tokens.embed(ids, c);
    heed::add_into(x, x, positions_.slice(0, memory.length(), memory.length() + x.extent(0)), c);
    Rows normed(x.extents());
    Rows change(x.extents());
    Rows wide({x.extent(0), blocks_.empty() ? 0 : blocks_[0].up.outputs()});
    for (std::size_t i = 0; i < blocks_.size(); ++i) {
      const Block& block = blocks_[i];
      block.attention_norm.apply_into(normed, x, c);
      memory.attend_into(change, i, block.attention, normed, c);
      heed::add_into(x, x, change, c);
      block.feed_forward_norm.apply_into(normed, x, c);
      block.up.apply_into(wide, normed, c);
      heed::gelu_tanh_into(wide, wide, c);
      block.down.apply_into(change, wide, c);
      heed::add_into(x, x, change, c);
    }
    Rows result({wanted, x.extent(1)});
    final_norm_.apply_into(result, last_rows(x, wanted), c);
    return result;
  }

 private:
  struct Block {
    LayerNorm attention_norm;
    heed::MultiHeadAttention<T> attention;
    LayerNorm feed_forward_norm;
    heed::Linear<T> up;
    heed::Linear<T> down;
  };

  Rows positions_;
  std::vector<Block> blocks_;
  LayerNorm final_norm_;
};

}  // namespace models
