// Whisper (Radford and others, 2022): two convolutions and an encoder read the sound, and a decoder attends to the
// result.
#pragma once

#include "model.hpp"

namespace models {

/// The layers' matrices are stored as T, and the table of tokens and the head as in a decoder.
template <class T>
class Whisper {
  using Table = typename heed::Decoder<T>::Table;
  using Layers = std::vector<heed::TransformerLayer<T>>;

 public:
  /// What the decoder has heard, and what it has said so far.
  struct State {
    std::vector<heed::ProjectedKv<float>> sound;
    std::vector<heed::KvCache<float>> caches;
    Index length = 0;
  };

  Whisper(const heed::Checkpoint& file, const text::Settings& config, heed::Context& c)
      : first_(heed::load_conv1d<float>(file, "model.encoder.conv1")),
        second_(heed::load_conv1d<float>(file, "model.encoder.conv2")),
        frame_positions_(file.read<float, 2>("model.encoder.embed_positions.weight")),
        encoder_(load_layers(file, "model.encoder.layers.", config["encoder_layers"].whole(4), c)),
        encoder_norm_(heed::load_layer_norm<float>(file, "model.encoder.layer_norm")),
        tokens_(heed::load_embedding<Table>(file, "model.decoder.embed_tokens", c)),
        token_positions_(file.read<float, 2>("model.decoder.embed_positions.weight")),
        decoder_(load_layers(file, "model.decoder.layers.", config["decoder_layers"].whole(4), c)),
        decoder_norm_(heed::load_layer_norm<float>(file, "model.decoder.layer_norm")) {
    if (file.contains("proj_out.weight") || !config["tie_word_embeddings"].flag(true))
      head_ = heed::load_linear<Table>(file, "proj_out", c);
  }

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
    Rows x = tokens_(ids) + token_positions_.slice(0, state.length, state.length + std::ssize(ids));
    state.length += std::ssize(ids);
    for (std::size_t i = 0; i < decoder_.size(); ++i)
      decoder_[i].apply_into(x, x, state.caches[i], state.sound[i], {}, {}, c);
    return (head_ ? *head_ : tokens_.head())(decoder_norm_(x.slice(0, x.extent(0) - 1, x.extent(0))), c);
  }

 private:
  static Layers load_layers(const heed::Checkpoint& file, const std::string& prefix, int count, heed::Context& c) {
    Layers all;
    while (std::ssize(all) < count)
      all.push_back(heed::load_transformer_layer<T>(file, prefix + std::to_string(all.size()), {}, c));
    return all;
  }

  heed::Conv1d<float> first_;
  heed::Conv1d<float> second_;
  Rows frame_positions_;
  Layers encoder_;
  heed::LayerNorm<float> encoder_norm_;
  heed::Embedding<Table> tokens_;
  Rows token_positions_;
  Layers decoder_;
  heed::LayerNorm<float> decoder_norm_;
  std::optional<heed::Linear<Table>> head_;  // none if it is tied to the table of tokens
};

}  // namespace models
