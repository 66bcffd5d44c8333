// Whisper (Radford and others, 2022): two convolutions and an encoder read the sound, and a decoder attends to the
// result.
#pragma once

#include "weights.hpp"

namespace models {

struct WhisperSizes {
  int encoder_layers;
  int decoder_layers;
  Index encoder_heads;
  Index decoder_heads;
};

/// The layers' matrices are stored as T, and the table of tokens, which is also the head, as `Tokens`.
template <class T, class Tokens = T>
class Whisper {
 public:
  /// What the decoder has heard, and what it has said so far.
  struct State {
    std::vector<heed::ProjectedKv<float>> sound;
    std::vector<heed::KvCache<float>> caches;
    Index length = 0;
  };

  Whisper(const WhisperSizes& sizes, const Weights& encoder, const Weights& decoder)
      : first_((encoder / "conv1").convolution<float>({.padding = 1})),
        second_((encoder / "conv2").convolution<float>({.stride = 2, .padding = 1})),
        frame_positions_((encoder / "embed_positions").read()),
        encoder_((encoder / "layers").layers<T>(sizes.encoder_layers, {.attention = {.heads = sizes.encoder_heads}})),
        encoder_norm_((encoder / "layer_norm").layer_norm(1e-5)),
        tokens_((decoder / "embed_tokens").table<Tokens>()),
        token_positions_((decoder / "embed_positions").read()),
        decoder_((decoder / "layers").layers<T>(sizes.decoder_layers, {.attention = {.heads = sizes.decoder_heads}})),
        decoder_norm_((decoder / "layer_norm").layer_norm(1e-5)) {}

  /// Of the features: [mel bins, frames].
  heed::Extents<2> input_extents() const { return {first_.inputs(), 2 * frame_positions_.extent(0)}; }
  Index most_tokens() const { return token_positions_.extent(0); }

  State listen(const RowsView& features, heed::Context& c) const {
    Rows x = heed::gelu(second_(heed::gelu(first_(features.transpose(0, 1), c), c), c), c) + frame_positions_;
    for (const auto& layer : encoder_) layer.apply_into(x, x, {}, c);
    x = encoder_norm_(x, c);
    State state;
    for (const auto& layer : decoder_) {
      state.sound.push_back(layer.project_kv(x, c));
      state.caches.push_back(layer.make_cache({.capacity = most_tokens()}));
    }
    return state;
  }

  /// The logits of the token after `ids`, [1, vocabulary].
  Rows next(const text::Ids& ids, State& state, heed::Context& c) const {
    Rows x = heed::embedding(tokens_, ids) + token_positions_.slice(0, state.length, state.length + std::ssize(ids));
    state.length += std::ssize(ids);
    for (std::size_t i = 0; i < decoder_.size(); ++i)
      decoder_[i].apply_into(x, x, state.caches[i], state.sound[i], {.causal = true}, {}, c);
    return tokens_(decoder_norm_(last_rows(x, 1)), c);
  }

 private:
  heed::Conv1d<float> first_;
  heed::Conv1d<float> second_;
  Rows frame_positions_;
  std::vector<heed::TransformerLayer<T>> encoder_;
  heed::LayerNorm<float> encoder_norm_;
  heed::Linear<Tokens> tokens_;
  Rows token_positions_;
  std::vector<heed::TransformerLayer<T>> decoder_;
  heed::LayerNorm<float> decoder_norm_;
};

}  // namespace models
