// One transformer block, and a logit read from the class token. Only that token's row is ever read, so only it is a
// query.
#pragma once

#include <heed/io.hpp>

#include "task.hpp"

namespace train {

class Model {
 public:
  using Batch = heed::Tensor<float, 3>;
  static constexpr Index heads = 2;

  /// A wider feed-forward layer learns the shares of letters that short strings can have, and fails on long ones.
  static constexpr Index hidden = 2;

  /// What a forward pass works out, which is what the backward pass needs.
  struct Pass {
    heed::Tensor<int, 2> ids;
    heed::AttentionOptions options{};
    Batch tokens{};    // [batch, tokens, width]
    Batch attended{};  // [batch, 1, width], like the rest
    Batch raised{};
    Batch activated{};
    Batch mixed{};
    Batch logits{};

    heed::View<const float, 3> class_token() const { return tokens.slice(1, 0, 1); }
  };

  Model(Index width, std::uint64_t seed)
      : embedding_(Linear::random(width, vocabulary, 5 * seed).weight()),
        attention_(heed::MultiHeadAttention<float>::random(width, {.heads = heads}, 5 * seed + 1, false)),
        up_(Linear::random(width, hidden, 5 * seed + 2)),
        down_(Linear::random(hidden, width, 5 * seed + 3)),
        logit_(Linear::random(width, 1, 5 * seed + 4)) {}

  Pass forward(const Strings& texts, heed::Context& context) const {
    Pass p{token_ids(texts)};
    p.options.keep_keys = p.ids >= first_letter_id;  // Neither padding nor the class token is a key.
    p.tokens = heed::embedding(embedding_, p.ids);
    p.attended = p.class_token() + attention_(p.class_token(), p.tokens, p.tokens, p.options, context);
    p.raised = up_(p.attended, context);
    p.activated = heed::gelu(p.raised);
    p.mixed = p.attended + down_(p.activated, context);
    p.logits = logit_(p.mixed, context);
    return p;
  }

  /// The forward pass, line by line from its end.
  heed::Parameters<float> backward(const Pass& p, const Batch& grad_logits, heed::Context& context) const {
    const auto logit = heed::backward(logit_, grad_logits, p.mixed, context);
    const auto down = heed::backward(down_, logit.x, p.activated, context);
    const auto up = heed::backward(up_, heed::gelu_backward(down.x, p.raised), p.attended, context);
    const Batch grad_attended = logit.x + up.x;
    const auto attention =
        heed::backward(attention_, grad_attended, p.class_token(), p.tokens, p.tokens, p.options, context);
    Batch grad_tokens = attention.key + attention.value;
    grad_tokens.slice(1, 0, 1) += grad_attended + attention.x;

    heed::Parameters<float> gradients;
    gradients.emplace("embedding.weight", heed::embedding_backward(grad_tokens, p.ids, vocabulary));
    const auto collect = [&](const char* prefix, const auto& layer) {
      for (const auto& [name, gradient] : layer.parameters) gradients.emplace(prefix + name, gradient);
    };
    collect("attention.", attention);
    collect("up.", up);
    collect("down.", down);
    collect("logit.", logit);
    return gradients;
  }

  heed::Parameters<float> parameters() const {
    heed::Parameters<float> all = outside_attention();
    all.merge(heed::parameters(attention_, "attention."));
    return all;
  }

  void set_parameters(const heed::Parameters<float>& all) {
    embedding_ = heed::Tensor<float, 2>(all.at("embedding.weight").view<2>());
    heed::set_parameters(attention_, all, "attention.");
    heed::set_parameters(up_, all, "up.");
    heed::set_parameters(down_, all, "down.");
    heed::set_parameters(logit_, all, "logit.");
  }

  /// [batch, heads, 1, tokens]
  heed::Tensor<float, 4> attention_weights(const Pass& p) const {
    return attention_.weights(p.class_token(), p.tokens, p.options);
  }

  void save(const std::string& path) const {
    heed::SafetensorsWriter writer;
    heed::add_parameters(writer, outside_attention());
    heed::add_as_torch_attention(writer, attention_, "attention.");
    writer.write(path);
  }

 private:
  using Linear = heed::Linear<float>;

  heed::Parameters<float> outside_attention() const {
    heed::Parameters<float> all;
    all.emplace("embedding.weight", embedding_);
    all.merge(heed::parameters(up_, "up."));
    all.merge(heed::parameters(down_, "down."));
    all.merge(heed::parameters(logit_, "logit."));
    return all;
  }

  heed::Tensor<float, 2> embedding_;
  heed::MultiHeadAttention<float> attention_;
  Linear up_;
  Linear down_;
  Linear logit_;
};

}  // namespace train
