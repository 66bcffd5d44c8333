// BERT (Devlin and others, 2019): every token sees its whole text, and a layer norm follows each residual.
#pragma once

#include "weights.hpp"

namespace models {

/// The layers' matrices are stored as T, and all else is float.
template <class T>
class Bert : public Encoder {
 public:
  Bert(const Config& config, const Weights& body, heed::Precision precision) : precision_(precision) {
    tokens_ = (body / "embeddings.word_embeddings").read();
    positions_ = (body / "embeddings.position_embeddings").read();
    segments_ = (body / "embeddings.token_type_embeddings").read();
    first_norm_ = (body / "embeddings.LayerNorm").layer_norm(config.epsilon);
    for (int i = 0; i < config.layers; ++i) {
      const Weights block = body / "encoder.layer" / i;
      blocks_.push_back({(block / "attention").attention<T>(config.attention),
                         (block / "attention.output.LayerNorm").layer_norm(config.epsilon),
                         (block / "intermediate.dense").linear<T>(true), (block / "output.dense").linear<T>(true),
                         (block / "output.LayerNorm").layer_norm(config.epsilon)});
    }
  }

  Index width() const override { return tokens_.extent(1); }

  Rows read(std::span<const text::Ids> texts, heed::Context& c, const Watcher& watch) const override {
    // The texts lie end to end, with no padding. Only attention needs to know where each one starts.
    text::Ids ids;
    text::Ids positions;
    std::vector<std::size_t> offsets{0};
    for (const text::Ids& one : texts) {
      ids.insert(ids.end(), one.begin(), one.end());
      while (positions.size() < ids.size()) positions.push_back(static_cast<int>(positions.size() - offsets.back()));
      offsets.push_back(ids.size());
    }
    const heed::AttentionOptions packed{.query_lengths = heed::Lengths::packed(offsets), .precision = precision_};

    Rows x = heed::embedding(tokens_, ids) + segments_[0];
    Rows y = heed::embedding(positions_, positions);
    add_and_norm(x, y, first_norm_, c);
    // Large batches reuse their memory, or a fifth of the time would go on page faults.
    Rows wide({x.extent(0), blocks_.empty() ? 0 : blocks_[0].up.outputs()});
    for (const Block& block : blocks_) {
      if (watch) watch([&] { return block.attention.weights(x, packed, c); });
      block.attention.apply_into(y, x, packed, c);
      add_and_norm(x, y, block.attention_norm, c);
      block.up.apply_into(wide, x, c);
      heed::gelu_into(wide, wide, c);
      block.down.apply_into(y, wide, c);
      add_and_norm(x, y, block.feed_forward_norm, c);
    }
    return x;
  }

 private:
  struct Block {
    heed::MultiHeadAttention<T> attention;
    LayerNorm attention_norm;
    heed::Linear<T> up;
    heed::Linear<T> down;
    LayerNorm feed_forward_norm;
  };

  /// x = norm(x + y)
  static void add_and_norm(Rows& x, Rows& y, const LayerNorm& norm, heed::Context& c) {
    heed::add_into(y, y, x, c);
    norm.apply_into(x, y, c);
  }

  heed::Precision precision_;
  Rows tokens_;
  Rows positions_;
  Rows segments_;
  LayerNorm first_norm_;
  std::vector<Block> blocks_;
};

}  // namespace models
