// Builds feed-forward and whole transformer layers from a checkpoint.
#pragma once

#include <optional>
#include <string>

#include "heed/models/load_attention.hpp"
#include "heed/models/load_delta_net.hpp"
#include "heed/models/load_latent.hpp"
#include "heed/nn/transformer_layer.hpp"

namespace heed {
namespace detail {

inline Activation settled_activation(const ModelReader& layer, std::optional<Activation> given) {
  const Settings stored = layer.setting("activation");
  stored.expect({"relu", "gelu", "gelu_python", "silu", "swish", "gelu_tanh", "gelu_new", "gelu_pytorch_tanh",
                 "gelu_python_tanh", "gelu_fast", "gelu_accurate"});
  const std::string name = stored.string() == "gelu" ? layer.setting("gelu_means").string("gelu") : stored.string();
  const Activation found = name == "relu"                            ? Activation::relu
                           : name == "silu" || name == "swish"       ? Activation::silu
                           : name == "gelu" || name == "gelu_python" ? Activation::gelu
                                                                     : Activation::gelu_tanh;
  if (!layer.binds("activation")) return given.value_or(found);
  if (given) layer.check_agreement("activation", name_of(*given), name_of(found));
  return found;
}

template <class T>
FeedForward<T> read_feed_forward(ModelReader layer, Index width, std::optional<Activation> given, Context& context) {
  const std::string last = layer.name("down") + ".weight";
  if (!layer.has(last)) layer.refuse_as_not("a feed-forward layer", last);
  const Activation activation = settled_activation(layer, given);
  Linear<T> down = read_part<T>(layer, "down", {width, layer.any}, "mlp_bias", context);
  const Index hidden = down.inputs();
  if (!layer.is_under("shared_expert") && !layer.is_under("experts"))
    layer.check_size(layer.setting("hidden"), hidden, last);
  if (layer.has_part("gate_and_up")) {
    FusedLinear<T> both = open_part<T>(layer, "gate_and_up", {2 * hidden, width}, "mlp_bias");
    return {both.next({hidden}, context), both.next({hidden}, context), std::move(down), activation};
  }
  Linear<T> up = read_part<T>(layer, "up", {hidden, width}, "mlp_bias", context);
  if (!layer.has_part("gate")) return {std::move(up), std::move(down), activation};
  Linear<T> gate = read_part<T>(layer, "gate", {hidden, up.inputs()}, "mlp_bias", context);
  return {std::move(gate), std::move(up), std::move(down), activation};
}

/// A layer's self-attention, of the kind that is asked for, or with AnyAttention of the kind that it is.
template <class T, class Attention>
Attention read_self_attention(const ModelReader& layer, const TransformerOptions& given, Index longest,
                              Context& context) {
  const ModelReader usual = layer.part(layer.name("attention"));
  if constexpr (std::is_same_v<Attention, MultiHeadAttention<T>>) {
    if (!layer.is_own() && kind_of_layer(layer) == "linear_attention")
      layer.refuse("", {"is a recurrent layer; ask for load_transformer_layer<T, AnyAttention<T>>"});
    return AttentionLoader<T>(usual, given.attention, context).load(longest);
  } else if constexpr (std::is_same_v<Attention, LatentAttention<T>>) {
    return read_latent_attention<T>(usual, given.attention, {}, context);
  } else if constexpr (std::is_same_v<Attention, GatedDeltaNet<T>>) {
    return read_gated_delta_net<T>(layer.part(layer.name("delta_net")), {}, given.epsilon, context);
  } else {
    if (layer.is_own() ? usual.has("A_log") : kind_of_layer(layer) == "linear_attention")
      return read_self_attention<T, GatedDeltaNet<T>>(layer, given, longest, context);
    if (usual.has_part("latent")) return read_self_attention<T, LatentAttention<T>>(layer, given, longest, context);
    return read_self_attention<T, MultiHeadAttention<T>>(layer, given, longest, context);
  }
}

inline ResidualOptions settled_residuals(const ModelReader& layer, const TransformerOptions& given) {
  if (layer.is_own() && !layer.binds("activation") && layer.has_part("gate") &&
      !(given.activation && given.norm_first && given.rms_norm))
    layer.refuse("gate.weight",
                 {"is not PyTorch's, so its defaults do not apply; give .activation, .norm_first and .rms_norm"});
  if (layer.reads("parallel")) layer.need(given.parallel.has_value(), "parallel");
  if (layer.reads("branch_scale")) layer.need(given.branch_scale.has_value(), "branch_scale");
  return {layer.settle("norm_first", given.norm_first, layer.setting("norm_first").flag()),
          given.dropout_everywhere || layer.setting("dropout_everywhere").flag(false),
          layer.settle("parallel", given.parallel, layer.setting("parallel").flag(false)),
          layer.settle("branch_scale", given.branch_scale, layer.setting("branch_scale").number(1))};
}

/// `longest` is the longest sequence that it is to serve, or 0.
template <class T, class Attention>
TransformerLayer<T, Attention> read_transformer_layer(const ModelReader& layer, const TransformerOptions& given,
                                                      Index longest, Context& context) {
  const std::string first = layer.name("attention_norm") + ".";
  if (layer.name("down").empty() || !layer.has_any(first)) layer.refuse_as_not("a transformer layer", first);
  const ResidualOptions residuals = settled_residuals(layer, given);
  Attention self = read_self_attention<T, Attention>(layer, given, longest, context);
  const Index width = widths_of(self)[0];
  const auto norm = [&](const char* part) {
    return read_norm<ComputeType<T>>(layer.part(layer.name(part) + "."), width, given.rms_norm, given.epsilon);
  };
  FeedForward<T> last = read_feed_forward<T>(layer.part(layer.name("feed_forward")), width, given.activation, context);
  const auto assemble = [&]() -> TransformerLayer<T, Attention> {
    const std::string cross = layer.name("cross_attention");
    if (cross.empty() || !layer.has_any(cross))
      return {std::move(self), norm("attention_norm"), std::move(last), norm("feed_forward_norm"), residuals};
    return {std::move(self),
            norm("attention_norm"),
            AttentionLoader<T>(layer.part(cross), cross_attention_options(given.attention), context).load(longest),
            norm("cross_attention_norm"),
            std::move(last),
            norm(layer.is_own() ? "third_norm" : "feed_forward_norm"),
            residuals};
  };
  TransformerLayer<T, Attention> block = assemble();
  if (layer.has_part("attention_output_norm")) block.attention_output_norm() = norm("attention_output_norm");
  if (layer.has_part("feed_forward_output_norm")) block.feed_forward_output_norm() = norm("feed_forward_output_norm");
  layer.check_all_used({"multihead_attn", "norm3", "gate"});
  return block;
}

}  // namespace detail

/// Loads a FeedForward from the projections under `prefix`. In a family such as BERT, which has no module for it, give
/// the whole layer's prefix. It reads only the options `activation` and `family`.
///
/// Use: auto mlp = heed::load_feed_forward<float>(file, "h.0.mlp");
template <class T>
[[nodiscard]] FeedForward<T> load_feed_forward(const Checkpoint& checkpoint, const std::string& prefix,
                                               const TransformerOptions& options = {},
                                               const OptionalContext& context = {}) {
  detail::ModelReader layer("load_feed_forward", checkpoint, prefix, options.family);
  FeedForward<T> feed_forward = detail::read_feed_forward<T>(layer, layer.any, options.activation, *context);
  if (!layer.name("feed_forward").empty()) layer.check_all_used();
  for (const char* part : {"gate", "up", "down"}) {
    if (layer.has_part(part)) layer.part(layer.name(part) + ".").check_all_used();
  }
  return feed_forward;
}

template <class T, std::convertible_to<std::optional<Activation>> A>
[[nodiscard]] FeedForward<T> load_feed_forward(const Checkpoint& checkpoint, const std::string& prefix,
                                               const A& activation, const OptionalContext& context = {}) {
  return load_feed_forward<T>(checkpoint, prefix, TransformerOptions{.activation = activation}, context);
}

/// The layer under `prefix`, with its weights stored as T, and its settings from the file. docs/loading.md lists the
/// families. The errors are those of `load_multi_head_attention`.
///
/// Use: block = heed::load_transformer_layer<float>(file, "h.0");
template <class T, class Attention = MultiHeadAttention<T>>
[[nodiscard]] TransformerLayer<T, Attention> load_transformer_layer(const Checkpoint& checkpoint,
                                                                    const std::string& prefix,
                                                                    const TransformerOptions& options = {},
                                                                    const OptionalContext& context = {}) {
  const detail::ModelReader layer("load_transformer_layer", checkpoint, prefix,
                                  options.family ? options.family : options.attention.family);
  return detail::read_transformer_layer<T, Attention>(layer, options, 0, *context);
}

}  // namespace heed
