// Linear attention, and the other ways to shorten a step, behind the C interface of bridge.cpp.
#include <functional>
#include <heed/heed.hpp>

/// The gated delta rule on one sequence. `arrays` are q, k, v, the log of the decay, beta, the state and the output.
/// All but the state are [tokens, heads x width], as ONNX Runtime takes them.
extern "C" std::function<void(heed::Context&)>* heed_gated_delta(void* const* arrays, heed::Index tokens,
                                                                 heed::Index heads, heed::Index features,
                                                                 heed::Index decays) {
  const auto by_head = [&](int i, heed::Index width) {
    return heed::View<float, 4>(static_cast<float*>(arrays[i]), {1, tokens, heads, width}).permute(0, 2, 1, 3);
  };
  return new std::function<void(heed::Context&)>(
      [q = by_head(0, features), k = by_head(1, features), v = by_head(2, features),
       options = heed::LinearAttentionOptions{.log_decay = by_head(3, decays), .beta = by_head(4, 1)},
       state = heed::View<float, 4>(static_cast<float*>(arrays[5]), {1, heads, features, features}),
       out = by_head(6, features)](heed::Context& context) {
        heed::linear_attention_into(out, q, k, v, state, options, context);
      });
}

/// One token's attention in 16 heads. `arrays` are all that is kept of the earlier tokens, and the output. The kinds
/// are in the order of STEPS in compare/__main__.py.
extern "C" std::function<void(heed::Context&)>* heed_step(void* const* arrays, heed::Index kind, heed::Index tokens) {
  using Job = std::function<void(heed::Context&)>;
  using Heads = heed::View<float, 4>;
  auto* kept = static_cast<float*>(arrays[0]);
  const auto q = heed::randn<float>({1, 16, 1, kind == 2 ? 576 : 128}, 1) / 16;
  const Heads out(static_cast<float*>(arrays[1]), {1, 16, 1, kind == 2 ? 512 : 128});
  if (kind == 3) {
    const heed::LinearAttentionOptions options{.log_decay = heed::full<float>({1, 1}, -0.1),
                                               .beta = heed::full<float>({1, 1}, 0.5)};
    return new Job([=](heed::Context& context) {
      heed::linear_attention_into(out, q, q, q, Heads(kept, {1, 16, 128, 128}), options, context);
    });
  }
  const Heads k(kept, {1, kind == 2 ? 1 : 16, tokens, q.extent(3)});
  const Heads v = kind == 2 ? k.slice(3, 0, 512) : Heads(kept + k.size(), k.extents());
  heed::AttentionOptions options;
  if (kind == 1) options.selected_keys = heed::top_k(heed::randn<float>({1, tokens}, 2), 512).indices;
  return new Job([=](heed::Context& context) { heed::attention_into(out, q, k, v, options, context); });
}
