// GPT-2 (Radford and others, 2019): learned positions, and a layer norm before each half of a block.
#pragma once

#include "weights.hpp"

namespace models {

/// The matrices are stored as T, and all else is float.
template <class T>
class Gpt2 : public Decoder {
 public:
  Gpt2(const Config& config, const Table& table, const Weights& body)
      : Decoder(table),
        positions_((body / "wpe").read()),
        layers_((body / "h").layers<T>(config.layers, config.layer())),
        final_norm_((body / "ln_f").layer_norm(config.epsilon)) {}

  Rows next(const Step& step, Index wanted, Memory& memory, heed::Context& c) const override {
    Rows x = tokens.embed(step.ids, c) + heed::embedding(positions_, memory.positions(step), c);
    memory.run(layers_, step, x, c);
    return final_norm_(last_rows(x, wanted), c);
  }

 private:
  Rows positions_;
  std::vector<heed::TransformerLayer<T>> layers_;
  heed::LayerNorm<float> final_norm_;
};

}  // namespace models
