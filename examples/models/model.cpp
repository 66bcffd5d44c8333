#include "model.hpp"

#include <set>

#include "bert.hpp"
#include "gpt2.hpp"
#include "llama.hpp"

namespace models {
namespace {

/// Returns `make(T())`, where T is the type to keep a Llama's matrices in: the stored one, or float if they differ.
template <class Make>
auto with_storage_type(const Folder& folder, const Make& make) {
  std::set<std::string> stored;
  for (const std::string& name : folder.checkpoint.names()) {
    if (folder.checkpoint.shape(name).size() == 2) stored.insert(folder.checkpoint.dtype(name));
  }
  const std::string type = folder.config.type == "llama" && stored.size() == 1 ? *stored.begin() : "F32";
  return type == "BF16" ? make(Eigen::bfloat16()) : type == "F16" ? make(Eigen::half()) : make(0.0F);
}

}  // namespace

std::unique_ptr<Decoder> load_decoder(const Folder& folder) {
  const Weights all(folder.checkpoint);
  if (folder.config.type == "gpt2") return std::make_unique<Gpt2>(folder.config, all);
  return with_storage_type(
      folder, [&]<class T>(T) -> std::unique_ptr<Decoder> { return std::make_unique<Llama<T>>(folder.config, all); });
}

Head load_head(const Folder& folder) {
  return with_storage_type(folder, [&]<class T>(T) -> Head {
    return [linear = heed::Linear<T>(Weights(folder.checkpoint).read<T>(folder.config.head))](
               const Rows& x, heed::Context& context) { return linear(x, context); };
  });
}

std::unique_ptr<Encoder> load_encoder(const Folder& folder, std::optional<int> layers) {
  Config config = folder.config;
  if (layers > config.layers)
    folder.settings["num_hidden_layers"].refuse(std::to_string(*layers) + " layers were asked for");
  config.layers = layers.value_or(config.layers);
  return std::make_unique<Bert>(config, Weights(folder.checkpoint));
}

}  // namespace models
