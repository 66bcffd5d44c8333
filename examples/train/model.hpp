// One transformer block, and a logit read from the class token. Only that token's row is ever read, so only it is a
// query.
#pragma once

#include <heed/io.hpp>

#include "task.hpp"

namespace train {

class Model {
 public:
  using Batch = heed::Tensor<float, 3>;

  /// A wider feed-forward layer learns the shares of letters that short strings can have, and fails on long ones.
  static constexpr Index hidden = 2;

  Model(Index width, Index heads, std::uint64_t seed)
      : embedding_(heed::Embedding<float>::random(vocabulary, width, 4 * seed)),
        attention_(heed::MultiHeadAttention<float>::random(width, {.heads = heads}, 4 * seed + 1, false)),
        feed_forward_(heed::FeedForward<float>::random(width, hidden, heed::Activation::gelu, 4 * seed + 2)),
        logit_(heed::Linear<float>::random(width, 1, 4 * seed + 3)) {}

  static void members(auto& self, auto&& visit) {
    visit("embedding", self.embedding_), visit("attention", self.attention_);
    visit("feed_forward", self.feed_forward_), visit("logit", self.logit_);
  }

  /// From ids of [batch, tokens] to logits of [batch, 1, 1].
  auto operator()(const heed::TensorLike auto& ids) const {
    const auto tokens = embedding_(ids);
    const auto first = tokens.slice(1, 0, 1);
    const auto attended = first + attention_(first, tokens, tokens, only_letters(ids));
    return logit_(attended + feed_forward_(attended));
  }

  /// [1, heads, 1, tokens]
  heed::Tensor<float, 4> attention_weights(const std::string& text) const {
    const auto ids = token_ids({text});
    const Batch tokens = embedding_(ids);
    return attention_.weights(tokens.slice(1, 0, 1), tokens, only_letters(ids));
  }

  void save(const std::string& path) const {
    heed::SafetensorsWriter writer;
    heed::add_parameters(writer, heed::parameters(embedding_, "embedding."));
    heed::add_as_torch_attention(writer, attention_, "attention.");
    heed::add_parameters(writer, heed::parameters(feed_forward_.up(), "up."));
    heed::add_parameters(writer, heed::parameters(feed_forward_.down(), "down."));
    heed::add_parameters(writer, heed::parameters(logit_, "logit."));
    writer.write(path);
  }

 private:
  /// Neither padding nor the class token is a key.
  static heed::AttentionOptions only_letters(const heed::TensorLike auto& ids) {
    return {.keep_keys = ids >= first_letter_id};
  }

  heed::Embedding<float> embedding_;
  heed::MultiHeadAttention<float> attention_;
  heed::FeedForward<float> feed_forward_;
  heed::Linear<float> logit_;
};

}  // namespace train
