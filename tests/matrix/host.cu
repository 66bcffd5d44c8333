// A CUDA file whose host code calls heed.
#include <heed/io.hpp>

#include "../../examples/modules/small_gpt.hpp"

__global__ void twice(float* values) { values[threadIdx.x] *= 2; }

int main(int argc, char** /*argv*/) {
  if (argc > 1) twice<<<1, 1>>>(nullptr);
  const auto zeros = heed::Tensor<float, 2>({20, 1});
  const auto v = heed::arange<float>(20).reshape(20, 1);
  heed::Context context(2);
  const auto means = heed::attention(zeros, zeros, v, {.causal = true}, context);

  const auto block = heed::TransformerLayer<float>::random({.width = 8, .hidden = 16}, {.attention = {.heads = 2}}, 1);
  const auto x = heed::randn<float>({5, 8}, 1);
  auto cache = block.make_cache({.capacity = 5});
  const bool same = heed::all_close(block(x, cache, {.causal = true}), block(x, {.causal = true}));

  SmallGpt model{5, 8, 2, 4};
  const heed::Tensor<int, 2> ids({1, 3}, {1, 4, 2});
  const auto loss = [&](const auto& in) { return heed::cross_entropy(model(in), in); };
  const auto before = heed::value_and_grad(model, loss, ids);
  heed::AdamW().step(model, before.gradients.parameters);
  const bool learns = heed::apply(loss, ids)() < before.loss;
  return heed::all_close(means, v / 2) && same && learns ? 0 : 1;
}
