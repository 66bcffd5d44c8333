// Builds whole models from a checkpoint.
#pragma once

#include <cmath>
#include <cstring>
#include <optional>
#include <string>

#include "heed/models/decoder.hpp"
#include "heed/models/load_transformer.hpp"

namespace heed {

/// The options of `load_decoder` and `load_encoder`.
struct ModelOptions {
  /// The longest sequence that you will run. Only a model with LongRoPE needs it, to go past its original context.
  Index context = 0;
  std::optional<Family> family{};  // reads a model of a type that heed does not know as one of this family
  std::string prefix{};            // that the model was saved under
};

namespace detail {

/// The reader of a whole model, which must be of one of these `kinds`: "decoder" or "encoder".
inline ModelReader open_model(const char* function, const Checkpoint& checkpoint, const ModelOptions& options,
                              std::string_view kinds) {
  ModelReader model(function, checkpoint, options.prefix, options.family);
  if (model.is_bare() && !model.binds("layers"))
    fail(function, {"the file has no settings; put the model's config.json beside it, or give the .prefix that it was "
                    "saved under"});
  const std::string kind = model.setting("model").string(model.is_own() ? "encoder" : "none");
  if (kinds.find(kind) == std::string_view::npos) {
    Settings(name_of(model.family()), model.is_own() ? "the saved model's family" : "the model_type", function)
        .refuse(kind == "none" ? "heed loads only the layers of that family"
                               : join({"that is ", kind == "encoder" ? "an " : "a ", kind}));
  }
  model.whole_config()["quantization_config"].expect_absent();
  for (const Settings& off : model.config().each("add_cross_attention is_encoder_decoder")) off.expect_value(false);
  if (kind == "decoder" && model.config().has("is_causal") && !model.config()["is_causal"].flag(false))
    model.config()["is_causal"].refuse("only true is supported");
  return model;
}

/// A model that was saved with a head has its other weights under a prefix.
inline ModelReader body_of(const ModelReader& model) {
  return model.part(model.has_any(model.name("body")) ? model.name("body") : "");
}

/// The longest sequence that a model is meant for.
inline Index max_tokens_of(const ModelReader& model, Index context) {
  ModelReader body = body_of(model);
  if (model.is_own()) return model.setting("max_tokens").whole();
  if (!body.has_part("positions")) return RopeSettings(model, false).max_tokens(context);
  const std::string table = body.name("positions") + ".weight";
  const Index rows = body.find(table, Extents<2>(body.any, body.any)).shape[0];
  body.check_size(model.setting("max_tokens"), rows, table);
  return rows - model.setting("padding_id").whole(-1) - 1;
}

/// Where the table of tokens and the head are tied, a checkpoint may store either one for both.
inline bool is_tied(const ModelReader& model) {
  return model.setting("tie_word_embeddings").flag(false) || model.whole_config()["tie_word_embeddings"].flag(false);
}

template <class T, class Table>
TransformerStack<T, Table> read_stack(const ModelReader& model, Index longest, Context& context) {
  using S = ComputeType<T>;
  ModelReader body = body_of(model);
  const std::string own = body.name("tokens") + ".";
  const bool is_in_head = is_tied(model) && !body.has_any(own) && model.has(model.name("head") + ".weight");
  ModelReader table = is_in_head ? model.part(model.name("head") + ".") : body.part(own);
  TransformerStack<T, Table> stack{
      Embedding<Table>(read_weight<Table>(table, "weight", {body.any, body.any}, context))};
  const Index width = stack.tokens.width();
  table.check_size(model.config()["vocab_size"], stack.tokens.vocabulary(), "weight");
  const auto read_table = [&](const char* part) -> std::optional<Learnable<S, 2>> {
    if (!body.has_part(part)) return std::nullopt;
    return body.read<S, 2>(body.name(part) + ".weight", {body.any, width});
  };
  const auto read_outer_norm = [&](const char* part) -> std::optional<Normalisation<S>> {
    if (!body.has_part(part)) return std::nullopt;
    return read_norm<S>(body.part(body.name(part) + "."), width, {}, {});
  };
  stack.positions = read_table("positions");
  stack.segments = read_table("segments");
  if (stack.segments)
    body.check_size(model.config()["type_vocab_size"], stack.segments->value().extent(0), body.name("segments"));
  stack.first_norm = read_outer_norm("first_norm");
  stack.final_norm = read_outer_norm("final_norm");
  const Settings scale = model.setting("embedding_scale");
  stack.embedding_scale = scale.json() == "sqrt(width)" ? std::sqrt(static_cast<double>(width)) : factor_in(scale);
  if (model.setting("padding_id").given()) stack.padding_id = model.setting("padding_id").whole();
  stack.max_tokens = max_tokens_of(model, longest);
  for (int i = 0, count = model.setting("layers").whole(); i < count; ++i) {
    const ModelReader layer = body.part(join({body.name("layers"), i, "."}));
    stack.layers.push_back(read_transformer_layer<T, AnyAttention<T>>(layer, {}, longest, context));
  }
  return stack;
}

/// transformers passes over a tensor that its model has no place for. In any other file, one may be part of the model.
inline void check_model_used(ModelReader model) {
  if (model.is_known() && model.whole_config().given()) return;
  for (const char* start : {"rope_f", "pooler.", "cls.", "embeddings.position_ids"})
    model.ignore_all(start), body_of(model).ignore_all(start);
  (model.setting("model").string("") == "encoder" ? body_of(model) : model).check_all_used();
}

template <class T>
Decoder<T> read_decoder(ModelReader model, Index longest, Context& context) {
  using Table = typename Decoder<T>::Table;
  Decoder<T> decoder{read_stack<T, Table>(model, longest, context)};
  const Linear<Table>& table = decoder.body.tokens.head();
  if (const std::string head = model.name("head") + "."; !is_tied(model) || model.has(head + "weight")) {
    const bool biased = model.has(head + "bias") && !model.whole_config().given();
    decoder.head = read_module<Table>(model, head, {table.outputs(), table.inputs()}, biased, context);
    // A stored head overrules the tying, unless it is a copy of the table.
    const auto weights = [](const Linear<Table>& linear) { return PrivateAccess::of(linear).packed.data(); };
    if (is_tied(model) && !biased && std::memcmp(weights(*decoder.head), weights(table), to_size(table.bytes())) == 0)
      decoder.head.reset();
  }
  decoder.logit_divisor = factor_in(model.setting("logit_divisor"));
  if (const Settings cap = model.setting("logit_softcap"); cap.given()) {
    if (model.whole_config().has("text_config")) cap.refuse("transformers drops that in a model with images");
    decoder.logit_softcap = factor_in(cap);
  }
  check_model_used(model);
  return decoder;
}

}  // namespace detail

/// A language model from a Hugging Face folder, a GGUF file or what `save` wrote, with its weights stored as T.
/// docs/loading.md lists the families.
///
/// Errors: a model that heed does not know; a setting that it cannot follow; a tensor that is missing or misshapen.
///
/// Use: const auto model = heed::load_decoder<heed::Q8>(file);
template <class T>
[[nodiscard]] Decoder<T> load_decoder(const Checkpoint& checkpoint, const ModelOptions& options = {},
                                      const OptionalContext& context = {}) {
  return detail::read_decoder<T>(detail::open_model("load_decoder", checkpoint, options, "decoder"), options.context,
                                 *context);
}

/// BERT, RoBERTa or DistilBERT, without any pooler or task's head. The errors are those of `load_decoder`.
///
/// Use: const auto model = heed::load_encoder<float>(file);
template <class T>
[[nodiscard]] Encoder<T> load_encoder(const Checkpoint& checkpoint, const ModelOptions& options = {},
                                      const OptionalContext& context = {}) {
  const detail::ModelReader model = detail::open_model("load_encoder", checkpoint, options, "encoder");
  Encoder<T> encoder = detail::read_stack<T, detail::EncoderTable<T>>(model, options.context, *context);
  detail::check_model_used(model);
  return encoder;
}

}  // namespace heed
