#include "model.hpp"

#include <set>

#include "bert.hpp"
#include "gpt2.hpp"
#include "llama.hpp"

namespace models {
namespace {

/// Returns `make(T())`, where T is the type that --quantize names, or else `Stored`.
template <class Stored, class Make>
auto with_quantised_type(const Arithmetic& arithmetic, const Make& make) {
  if (arithmetic.quantize == "q16") return make(heed::Q16());
  if (arithmetic.quantize == "q8") return make(heed::Q8());
  return arithmetic.quantize == "q4" ? make(heed::Q4()) : make(Stored());
}

/// The same, for a model that keeps 16-bit matrices as they are stored, if all are of one type.
template <class Make>
auto with_storage_type(const Folder& folder, const Arithmetic& arithmetic, const Make& make) {
  std::set<std::string> stored;
  for (const std::string& name : folder.checkpoint.names()) {
    if (folder.checkpoint.shape(name).size() == 2) stored.insert(folder.checkpoint.dtype(name));
  }
  const std::string type = folder.config.type == "llama" && stored.size() == 1 ? *stored.begin() : "F32";
  if (type == "BF16") return with_quantised_type<Eigen::bfloat16>(arithmetic, make);
  return type == "F16" ? with_quantised_type<Eigen::half>(arithmetic, make)
                       : with_quantised_type<float>(arithmetic, make);
}

/// An error in a table reaches the logits with nothing to average it, so even with q4 a table has 8 bits.
Table load_table(const Folder& folder, const std::string& name, Arithmetic arithmetic, heed::Context& context) {
  if (arithmetic.quantize == "q4") arithmetic.quantize = "q8";
  const Weights module = Weights(folder.checkpoint, context) / name.substr(0, name.rfind('.'));
  return with_storage_type(folder, arithmetic, [&]<class T>(T) { return Table(module.table<T>()); });
}

}  // namespace

std::unique_ptr<Decoder> load_decoder(const Folder& folder, const Arithmetic& arithmetic, heed::Context& context) {
  using Model = std::unique_ptr<Decoder>;
  const Config& config = folder.config;
  const Table tokens = load_table(folder, config.tokens, arithmetic, context);
  const Weights body(folder.checkpoint, context, config.body);
  if (config.type == "gpt2") {
    return with_quantised_type<float>(
        arithmetic, [&]<class T>(T) -> Model { return std::make_unique<Gpt2<T>>(config, tokens, body); });
  }
  return with_storage_type(folder, arithmetic,
                           [&]<class T>(T) -> Model { return std::make_unique<Llama<T>>(config, tokens, body); });
}

Table load_head(const Folder& folder, const Decoder& decoder, const Arithmetic& arithmetic, heed::Context& context) {
  const Config& config = folder.config;
  return config.head == config.tokens ? decoder.tokens : load_table(folder, config.head, arithmetic, context);
}

std::unique_ptr<Encoder> load_encoder(const Folder& folder, const Arithmetic& arithmetic, heed::Context& context,
                                      std::optional<int> layers) {
  Config config = folder.config;
  if (layers > config.layers)
    folder.settings["num_hidden_layers"].refuse(std::to_string(*layers) + " layers were asked for");
  config.layers = layers.value_or(config.layers);
  const Weights body(folder.checkpoint, context, config.body);
  return with_quantised_type<float>(
      arithmetic, [&]<class T>(T) -> std::unique_ptr<Encoder> { return std::make_unique<Bert<T>>(config, body); });
}

}  // namespace models
