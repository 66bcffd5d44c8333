// A decoder layer of Gemma 2, written on heed's public API. It has transformers' names, so heed::load reads one.
#pragma once

#include <heed/heed.hpp>

struct Gemma2Block {
  heed::Linear<float> query, key, value, output, gate, up, down;
  heed::Learnable<float, 1> before_attention, after_attention, before_mlp, after_mlp;  // the norms' weights, less 1
  heed::Rope rope;
  heed::AttentionOptions options;  // the scale, causal, the window and the softcap

  static void members(auto& self, auto&& visit) {
    visit("self_attn.q_proj", self.query), visit("self_attn.k_proj", self.key), visit("self_attn.v_proj", self.value);
    visit("self_attn.o_proj", self.output);
    visit("mlp.gate_proj", self.gate), visit("mlp.up_proj", self.up), visit("mlp.down_proj", self.down);
    visit("input_layernorm.weight", self.before_attention);
    visit("post_attention_layernorm.weight", self.after_attention);
    visit("pre_feedforward_layernorm.weight", self.before_mlp);
    visit("post_feedforward_layernorm.weight", self.after_mlp);
  }

  /// `x` is [batch, tokens, width]. A cache may follow it.
  auto operator()(const heed::TensorLike auto& x, auto&... cache) const {
    const auto norm = [&](const auto& h, const auto& weight) { return heed::rms_norm(h, 1 + weight.like(x), 1e-6); };
    const auto h = norm(x, before_attention);
    const auto heads = [&](const auto& of) { return heed::split_heads(of(h), of.outputs() / rope.features()); };
    const heed::Index position = (0 + ... + cache.length());
    const auto attended = attend(rope(heads(query), position), rope(heads(key), position), heads(value), cache...);
    const auto y = x + norm(output(heed::merge_heads(attended)), after_attention);
    const auto m = norm(y, before_mlp);
    return y + norm(down(heed::gelu_tanh(gate(m)) * up(m)), after_mlp);
  }

  auto attend(const auto& q, const auto& k, const auto& v) const { return heed::attention(q, k, v, options); }
  auto attend(const auto& q, const auto& k, const auto& v, auto& cache) const {
    cache.append(k, v);
    return heed::attention(q, cache, options);
  }
};
