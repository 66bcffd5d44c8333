// Llama (Touvron and others, 2023): RMS norms, rotary positions, grouped heads and a gated feed-forward layer.
#pragma once

#include "weights.hpp"

namespace models {

/// The matrices are stored as T, and all else is float.
template <class T>
class Llama : public Decoder {
 public:
  Llama(const Config& config, const Table& table, const Weights& body)
      : Decoder(table),
        layers_((body / "layers").layers<T>(config.layers, config.layer())),
        final_norm_((body / "norm").read<1>(), config.epsilon) {
    for (int i = 0; i < config.layers; ++i) {
      const Weights mlp = body / "layers" / i / "mlp";
      heed::FeedForward<T>& layer = layers_[static_cast<std::size_t>(i)].feed_forward();
      (mlp / "gate_proj").settle_bias(*layer.gate(), config.mlp_bias);
      (mlp / "up_proj").settle_bias(layer.up(), config.mlp_bias);
      (mlp / "down_proj").settle_bias(layer.down(), config.mlp_bias);
    }
  }

  Rows next(const Step& step, Index wanted, Memory& memory, heed::Context& c) const override {
    Rows x = tokens.embed(step.ids, c);
    memory.run(layers_, step, x, c);
    return final_norm_(last_rows(x, wanted), c);
  }

 private:
  std::vector<heed::TransformerLayer<T>> layers_;
  heed::RmsNorm<float> final_norm_;
};

}  // namespace models
