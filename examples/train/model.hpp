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

  /// What a forward pass works out, which is what the backward pass needs.
  struct Pass {
    heed::Tensor<int, 2> ids;
    heed::ForwardPass<Batch> attention{};
    heed::ForwardPass<Batch> feed_forward{};
    Batch mixed{};  // [batch, 1, width]
    Batch logits{};
  };

  Model(Index width, Index heads, std::uint64_t seed)
      : embedding_(heed::Embedding<float>::random(vocabulary, width, 4 * seed)),
        attention_(heed::MultiHeadAttention<float>::random(width, {.heads = heads}, 4 * seed + 1, false)),
        feed_forward_(heed::FeedForward<float>::random(width, hidden, heed::Activation::gelu, 4 * seed + 2)),
        logit_(heed::Linear<float>::random(width, 1, 4 * seed + 3)) {}

  Pass forward(const Strings& texts, heed::Context& context) const {
    Pass p{token_ids(texts)};
    const Batch tokens = embedding_(p.ids);
    p.attention = heed::forward(attention_, tokens.slice(1, 0, 1), tokens, tokens, only_letters(p.ids), context);
    const Batch attended = tokens.slice(1, 0, 1) + p.attention.output;
    p.feed_forward = heed::forward(feed_forward_, attended, context);
    p.mixed = attended + p.feed_forward.output;
    p.logits = logit_(p.mixed, context);
    return p;
  }

  /// The forward pass, line by line from its end, and then a step of the optimiser.
  void learn(const Pass& p, const Batch& grad_logits, heed::AdamW& optimiser, heed::Context& context) {
    const auto logit = heed::backward(logit_, grad_logits, p.mixed, context);
    const auto feed_forward = heed::backward(feed_forward_, logit.x, p.feed_forward, context);
    const Batch grad_attended = logit.x + feed_forward.x;
    const auto attention = heed::backward(attention_, grad_attended, p.attention, context);
    Batch grad_tokens = attention.key + attention.value;
    grad_tokens.slice(1, 0, 1) += grad_attended + attention.x;

    optimiser.step(embedding_, heed::backward(embedding_, grad_tokens, p.ids).parameters, "embedding.");
    optimiser.step(attention_, attention.parameters, "attention.");
    optimiser.step(feed_forward_, feed_forward.parameters, "feed_forward.");
    optimiser.step(logit_, logit.parameters, "logit.");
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
  static heed::AttentionOptions only_letters(const heed::Tensor<int, 2>& ids) {
    return {.keep_keys = ids >= first_letter_id};
  }

  heed::Embedding<float> embedding_;
  heed::MultiHeadAttention<float> attention_;
  heed::FeedForward<float> feed_forward_;
  heed::Linear<float> logit_;
};

}  // namespace train
