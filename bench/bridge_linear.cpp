// Linear attention behind the C interface of bridge.cpp.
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
