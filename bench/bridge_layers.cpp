// Whole layers behind the C interface of bridge.cpp.
#include <functional>
#include <heed/io.hpp>

namespace {

template <class T>
std::function<void(heed::Context&)>* layer_job(const char* path, void* const* arrays, const heed::Index* sizes) {
  const auto array = [&](int i) {
    return heed::View<float, 3>(static_cast<float*>(arrays[i]), {sizes[0], sizes[1], sizes[2]});
  };
  return new std::function<void(heed::Context&)>(
      [layer = heed::load_transformer_layer<T>(
           heed::Checkpoint(path), "", {.attention = {.heads = sizes[3]}, .activation = heed::Activation::gelu}),
       is_whole = sizes[4] != 0, x = array(0), out = array(1)](heed::Context& context) {
        is_whole ? layer.apply_into(out, x, {}, context) : layer.attention().apply_into(out, x, {}, context);
      });
}

}  // namespace

/// An nn.TransformerEncoderLayer, or its attention alone. `arrays` are x and out. `sizes` are the batch, the tokens,
/// the width, the heads, whether to run the whole layer, and whether its weights are Q16.
extern "C" std::function<void(heed::Context&)>* heed_layer(const char* path, void* const* arrays,
                                                           const heed::Index* sizes) {
  return (sizes[5] != 0 ? layer_job<heed::Q16> : layer_job<float>)(path, arrays, sizes);
}
