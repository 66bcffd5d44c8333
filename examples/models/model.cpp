#include "model.hpp"

#include <memory>
#include <set>

namespace models {
namespace {

/// The narrowest type that holds the layers' matrices as they are stored, or for most of ggml's blocks nearly so.
std::string stored_type(const heed::Checkpoint& file) {
  std::set<std::string> types;
  for (const std::string& name : file.names()) {
    if (file.shape(name).size() == 2 && (name.starts_with("blk.") || !file.contains("token_embd.weight")))
      types.insert(file.dtype(name));
  }
  if (types == std::set<std::string>{"Q4_0"}) return "q4";
  if (std::any_of(types.begin(), types.end(),
                  [](const std::string& type) { return type.find('Q') != std::string::npos; }))
    return "q8";
  return types.size() == 1 ? *types.begin() : "F32";
}

/// Returns `make(T())`, where T is the type that --quantize names, or else the stored one.
template <class Make>
auto with_weight_type(const Folder& folder, const Arithmetic& arithmetic, const Make& make) {
  const std::string type = arithmetic.quantize != "none" ? arithmetic.quantize : stored_type(folder.checkpoint);
  if (type == "q16") return make(heed::Q16());
  if (type == "q8") return make(heed::Q8());
  if (type == "q4") return make(heed::Q4());
  if (type == "BF16") return make(Eigen::bfloat16());
  return type == "F16" ? make(Eigen::half()) : make(float());
}

/// The texts lie end to end, with no padding. Their offsets say where each one starts.
template <class Stack>
Rows read_packed(const Stack& model, std::span<const text::Ids> texts, heed::Context& context, const Watcher& watch) {
  text::Ids ids;
  std::vector<std::size_t> offsets{0};
  for (const text::Ids& one : texts) {
    ids.insert(ids.end(), one.begin(), one.end());
    offsets.push_back(ids.size());
  }
  const heed::AttentionOptions packed{.query_lengths = heed::Lengths::packed(offsets)};
  if (!watch) return model(ids, packed, context);
  Rows x = model.embed(ids, packed, context);
  for (const auto& layer : model.layers) {
    watch([&] { return layer.weights(x, packed, {}, context); });
    layer.apply_into(x, x, packed, context);
  }
  return x;
}

}  // namespace

Decoder load_decoder(const Folder& folder, const Arithmetic& arithmetic, Index longest, heed::Context& context) {
  return with_weight_type(folder, arithmetic, [&]<class T>(T) -> Decoder {
    const auto model = std::make_shared<heed::Decoder<T>>(heed::load_decoder<T>(folder.checkpoint, {longest}, context));
    const auto next = [model](const Step& step, Index wanted, Memory& memory, heed::Context& c) {
      const Rows rows = memory.run(*model, step, c);
      return Rows(rows.slice(0, rows.extent(0) - wanted, rows.extent(0)));
    };
    return {next, [model](const RowsView& rows, heed::Context& c) { return model->logits(rows, c); }};
  });
}

Encoder load_encoder(const Folder& folder, const Arithmetic& arithmetic, Index longest, heed::Context& context,
                     std::optional<int> layers) {
  if (layers > folder.layers())
    folder.reader.setting("layers").refuse(std::to_string(*layers) + " layers were asked for");
  return with_weight_type(folder, arithmetic, [&]<class T>(T) -> Encoder {
    const auto model = std::make_shared<heed::Encoder<T>>(
        heed::detail::read_stack<T, heed::detail::EncoderTable<T>>(folder.reader, longest, context));
    model->layers.erase(model->layers.begin() + layers.value_or(folder.layers()), model->layers.end());
    return {model->tokens.width(), [model](auto texts, heed::Context& c, const Watcher& watch) {
              return read_packed(*model, texts, c, watch);
            }};
  });
}

}  // namespace models
