// A training step behind the C interface of bridge.cpp.
#include <functional>
#include <heed/io.hpp>
#include <string>
#include <vector>

/// Steps of AdamW on the mean squared error of an nn.TransformerEncoder. `arrays` are x, the target, and room for the
/// gradient of x. `sizes` are the layers, the heads, the batch, the tokens and the width.
extern "C" std::function<void(heed::Context&)>* heed_encoder_step(const char* path, void* const* arrays,
                                                                  const heed::Index* sizes) {
  using Batch = heed::Tensor<float, 3>;
  const heed::Checkpoint file(path);
  std::vector<heed::TransformerLayer<float>> layers;
  while (std::ssize(layers) < sizes[0]) {
    layers.push_back(
        heed::load_transformer_layer<float>(file, "layers." + std::to_string(layers.size()),
                                            {.attention = {.heads = sizes[1]}, .activation = heed::Activation::gelu}));
  }
  const auto array = [&](int i) {
    return heed::View<float, 3>(static_cast<float*>(arrays[i]), {sizes[2], sizes[3], sizes[4]});
  };
  return new std::function<void(heed::Context&)>([layers, optimiser = heed::AdamW(), x = array(0), target = array(1),
                                                  dx = array(2)](heed::Context& context) mutable {
    std::vector<heed::ForwardPass<Batch>> passes;
    passes.reserve(layers.size());
    for (const auto& layer : layers)
      passes.push_back(heed::forward(layer, passes.empty() ? x : passes.back().output.view(), {}, context));
    Batch gradient = (passes.back().output - target) * (2 / static_cast<double>(x.size()));
    for (std::size_t i = layers.size(); i-- > 0; passes.pop_back()) {
      auto found = heed::backward(layers[i], gradient, passes[i], context);
      optimiser.step(layers[i], found.parameters, std::to_string(i) + ".", context);
      gradient = std::move(found.x);
    }
    dx.assign(gradient);
  });
}
