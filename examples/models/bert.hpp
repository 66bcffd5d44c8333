// BERT (Devlin and others, 2019): every token sees its whole text, and a layer norm follows each residual.
#pragma once

#include "weights.hpp"

namespace models {

/// The layers' matrices are stored as T, and all else is float.
template <class T>
class Bert : public Encoder {
 public:
  Bert(const Config& config, const Weights& body)
      : tokens_((body / "embeddings.word_embeddings").read()),
        positions_((body / "embeddings.position_embeddings").read()),
        segments_((body / "embeddings.token_type_embeddings").read()),
        first_norm_((body / "embeddings.LayerNorm").layer_norm(config.epsilon)),
        layers_((body / "encoder.layer").layers<T>(config.layers, config.layer())) {}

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
    const heed::AttentionOptions packed{.query_lengths = heed::Lengths::packed(offsets)};

    Rows x = first_norm_(heed::embedding(tokens_, ids) + segments_[0] + heed::embedding(positions_, positions), c);
    for (const heed::TransformerLayer<T>& layer : layers_) {
      if (watch) watch([&] { return layer.weights(x, packed, {}, c); });
      layer.apply_into(x, x, packed, c);
    }
    return x;
  }

 private:
  Rows tokens_;
  Rows positions_;
  Rows segments_;
  heed::LayerNorm<float> first_norm_;
  std::vector<heed::TransformerLayer<T>> layers_;
};

}  // namespace models
