// A transformer block that a user writes from plain operations, against heed's own, to run and to train.
#include "harness.hpp"

namespace bench {
namespace {

struct PlainBlock {
  explicit PlainBlock(const heed::TransformerLayer<float>& from)
      : heads(from.attention().heads()),
        norm1(from.attention_norm()),
        norm2(from.feed_forward_norm()),
        query(from.attention().query()),
        key(from.attention().key()),
        value(from.attention().value()),
        output(from.attention().output()),
        up(from.feed_forward().up()),
        down(from.feed_forward().down()) {}

  Index heads;
  heed::Normalisation<float> norm1, norm2;
  heed::Linear<float> query, key, value, output, up, down;

  static void members(auto& self, auto&& visit) {
    visit("norm1", self.norm1), visit("query", self.query), visit("key", self.key), visit("value", self.value);
    visit("output", self.output), visit("norm2", self.norm2), visit("up", self.up), visit("down", self.down);
  }

  auto operator()(const heed::TensorLike auto& x, const heed::AttentionOptions& options) const {
    const auto h = norm1(x);
    const auto attended = heed::attention(heed::split_heads(query(h), heads), heed::split_heads(key(h), heads),
                                          heed::split_heads(value(h), heads), options);
    const auto y = x + output(heed::merge_heads(attended));
    return y + down(heed::gelu(up(norm2(y))));
  }
};

/// The arguments are the batch, the tokens, the width, the threads, and whether to train.
void plain_block(benchmark::State& state) {
  const Index width = state.range(2);
  auto block = heed::TransformerLayer<float>::random(
      {.width = width, .hidden = 4 * width},
      {.attention = {.heads = width / 32}, .activation = heed::Activation::gelu, .norm_first = true}, 1);
  PlainBlock plain(block);
  const auto x = normal<float, 3>({state.range(0), state.range(1), width});
  auto out = x;
  heed::Context context(state.range(3));
  const heed::AttentionOptions causal{.causal = true};
  if (state.range(4) == 0) {
    return measure_against(
        state, [&] { block.apply_into(out, x, causal, context); },
        [&] { heed::apply_into(out, plain, x, causal, context); });
  }
  heed::AdamW adam;
  const auto train = [&](auto& module, const char* prefix) {
    adam.step(module, heed::backward(module, x, heed::forward(module, x, causal, context), context).parameters, prefix,
              context);
  };
  measure_against(
      state, [&] { train(block, "block"); }, [&] { train(plain, "plain"); });
}

[[maybe_unused]] const bool registered = [] {
  auto* rows = add_pair("modules/plain_block", plain_block)->ArgNames({"batch", "tokens", "width", "threads", "train"});
  for (const std::int64_t train : {0, 1}) {
    rows->Args({1, 8, 64, 1, train});
    for (const std::int64_t threads : {1, 2})
      rows->Args({32, 64, 128, threads, train})->Args({2, 128, 768, threads, train});
  }
  return true;
}();

}  // namespace
}  // namespace bench
