// Builds feed-forward and whole transformer layers from a checkpoint. Each family is a row of a table.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string>

#include "heed/models/load_layer.hpp"
#include "heed/models/load_parts.hpp"
#include "heed/nn/transformer_layer.hpp"

namespace heed {
namespace detail {

struct FeedForwardLayout {
  const char* up;
  const char* down;
  const char* gate;  // null if the family has none
  Activation activation;
  bool needs_bias;          // Otherwise the file decides.
  bool transposed = false;  // The weights are stored as [inputs, outputs].
};

inline constexpr FeedForwardLayout torch_feed_forward{"linear1", "linear2", "gate", Activation::relu, false};
inline constexpr FeedForwardLayout bert_feed_forward{"intermediate.dense", "output.dense", nullptr, Activation::gelu,
                                                     true};
inline constexpr FeedForwardLayout gpt2_feed_forward{"c_fc", "c_proj", nullptr, Activation::gelu_tanh, true, true};
inline constexpr FeedForwardLayout llama_feed_forward{"up_proj", "down_proj", "gate_proj", Activation::silu, false};
inline constexpr FeedForwardLayout whisper_feed_forward{"fc1", "fc2", nullptr, Activation::gelu, true};

struct TransformerLayout {
  const char* attention;
  const char* attention_norm;
  const char* cross_attention;  // This and the next are null in a layer without one.
  const char* cross_attention_norm;
  const char* feed_forward_prefix;
  const FeedForwardLayout* feed_forward;
  const char* feed_forward_norm;
  bool norm_first;
  double epsilon;
  bool rms_norm = false;
};

// clang-format off
inline constexpr std::array<TransformerLayout, 8> transformer_layouts{{
    {"self_attn", "norm1", nullptr, nullptr, "", &torch_feed_forward, "norm2", false, 1e-5},
    {"self_attn", "norm1", "multihead_attn", "norm2", "", &torch_feed_forward, "norm3", false, 1e-5},
    {"attention", "attention.output.LayerNorm", nullptr, nullptr, "", &bert_feed_forward, "output.LayerNorm", false, 1e-12},
    {"attention", "layernorm_before", nullptr, nullptr, "", &bert_feed_forward, "layernorm_after", true, 1e-12},  // ViT
    {"attn", "ln_1", nullptr, nullptr, "mlp.", &gpt2_feed_forward, "ln_2", true, 1e-5},
    {"self_attn", "input_layernorm", nullptr, nullptr, "mlp.", &llama_feed_forward, "post_attention_layernorm", true, 1e-6, true},
    {"self_attn", "self_attn_layer_norm", nullptr, nullptr, "", &whisper_feed_forward, "final_layer_norm", true, 1e-5},
    {"self_attn", "self_attn_layer_norm", "encoder_attn", "encoder_attn_layer_norm", "", &whisper_feed_forward, "final_layer_norm", true, 1e-5},
}};
// clang-format on

/// Reads the modules under one prefix, each with a reader of its own, and keeps count of which were used.
template <class T>
class ModuleLoader {
  static constexpr Index any = PrefixReader::any;

 public:
  ModuleLoader(const char* function, const Checkpoint& checkpoint, const std::string& prefix, Context& context)
      : checkpoint_(checkpoint), reader_(function, checkpoint, prefix), names_(reader_.names()), context_(context) {}

  FeedForward<T> any_feed_forward(std::optional<Activation> activation) {
    for (const FeedForwardLayout* layout :
         {&torch_feed_forward, &bert_feed_forward, &gpt2_feed_forward, &llama_feed_forward, &whisper_feed_forward}) {
      if (has(layout->up) || has(layout->down)) return feed_forward("", *layout, any, activation);
    }
    reader_.refuse(
        "", {"is not the prefix of a feed-forward layer of PyTorch, BERT, GPT-2, Llama or Whisper", reader_.hint("")});
  }

  TransformerLayer<T> transformer(const TransformerOptions& options) {
    const TransformerLayout& layout = best_layout();
    refuse_look_alikes(layout, options);
    MultiHeadAttention<T> self = attention(layout.attention, options.attention);
    const Index width = self.query().inputs();
    const auto norm = [&](const char* name) -> Normalisation<ComputeType<T>> {
      const double epsilon = options.epsilon.value_or(layout.epsilon);
      if (options.rms_norm.value_or(layout.rms_norm)) return read_rms_norm<T>(module(name), width, epsilon);
      return read_layer_norm<T>(module(name), width, epsilon, layout.feed_forward->needs_bias);
    };
    FeedForward<T> last = feed_forward(layout.feed_forward_prefix, *layout.feed_forward, width, options.activation);
    const ResidualOptions residual{options.norm_first.value_or(layout.norm_first), options.dropout_everywhere};
    TransformerLayer<T> layer =
        layout.cross_attention == nullptr
            ? TransformerLayer<T>{std::move(self), norm(layout.attention_norm), std::move(last),
                                  norm(layout.feed_forward_norm), residual}
            : TransformerLayer<T>{std::move(self),
                                  norm(layout.attention_norm),
                                  attention(layout.cross_attention, cross_attention_options(options.attention)),
                                  norm(layout.cross_attention_norm),
                                  std::move(last),
                                  norm(layout.feed_forward_norm),
                                  residual};
    const auto& qk_norm = options.attention.qk_norm;
    const bool gate_in_query = layer.attention().gate() && !has("self_attn.gate_proj");
    if (has("input_layernorm") && (gate_in_query || (qk_norm && qk_norm->weight_offset != 0)))
      reader_.refuse("input_layernorm.weight",
                     {"is like Qwen3.5's, which multiplies by 1 + its weight; build the layer from parts"});
    reader_.check_all_used({"multihead_attn", "norm3", "gate"});
    return layer;
  }

 private:
  bool has(const std::string& name) const {
    return std::any_of(names_.begin(), names_.end(),
                       [&](const std::string& each) { return each.starts_with(name + '.'); });
  }

  /// A module's own reader answers for all that lies under it.
  PrefixReader module(const std::string& name) {
    for (const std::string& each : names_) {
      if (each.starts_with(name + '.')) reader_.ignore(each);
    }
    return {reader_.function(), checkpoint_, reader_.prefix() + name + '.'};
  }

  /// Where a tensor shows that a family's usual values do not apply, the caller must give them.
  void refuse_look_alikes(const TransformerLayout& layout, const TransformerOptions& options) const {
    const bool told = options.activation && options.norm_first;
    if (layout.feed_forward == &whisper_feed_forward && !told && reader_.has("self_attn.k_proj.bias"))
      reader_.refuse("self_attn.k_proj.bias",
                     {"is not Whisper's, but like BART's, OPT's or Marian's; give .activation and .norm_first"});
    if (layout.feed_forward == &torch_feed_forward && !(told && options.rms_norm) && has("gate"))
      reader_.refuse("gate.weight",
                     {"is not PyTorch's, so its defaults do not apply; give .activation, .norm_first and .rms_norm"});
  }

  /// The first with the most modules here, so that a missing one is reported by its name.
  const TransformerLayout& best_layout() const {
    const auto count = [&](const TransformerLayout& layout) {
      const std::string up = join({layout.feed_forward_prefix, layout.feed_forward->up});
      Index found = 0;
      for (const char* name :
           {layout.attention, layout.attention_norm, layout.cross_attention, layout.feed_forward_norm, up.c_str()})
        found += name != nullptr && has(name) ? 1 : 0;
      return found;
    };
    const auto& best = *std::max_element(transformer_layouts.begin(), transformer_layouts.end(),
                                         [&](const auto& a, const auto& b) { return count(a) < count(b); });
    if (count(best) < 2) {
      reader_.refuse(
          "",
          {"is not the prefix of an nn.TransformerEncoderLayer or nn.TransformerDecoderLayer, or of a layer of BERT, "
           "ViT, GPT-2, Llama or Whisper",
           reader_.hint("")});
    }
    return best;
  }

  MultiHeadAttention<T> attention(const char* name, const LayerOptions& options) {
    return load_multi_head_attention<T>(checkpoint_, module(name).prefix(), options, context_);
  }

  Linear<T> linear(const std::string& name, const FeedForwardLayout& layout, Index outputs, Index inputs) {
    PrefixReader reader = module(name);
    const auto transposed = [&] {
      const auto weight = reader.read<WeightOf<T>, 2>("weight", {inputs, outputs});
      if (weight.size() == 0) reader.refuse("weight", {"is ", weight.extents(), ", so it has no weights"});
      return Linear<T>(weight.transpose(0, 1), context_);
    };
    Linear<T> result = layout.transposed ? transposed() : read_linear<T>(reader, "weight", {outputs, inputs}, context_);
    if (layout.needs_bias || reader.has("bias"))
      result.set_bias(reader.read<ComputeType<T>, 1>("bias", {result.outputs()}));
    reader.check_all_used();
    return result;
  }

  FeedForward<T> feed_forward(const std::string& prefix, const FeedForwardLayout& layout, Index width,
                              std::optional<Activation> given) {
    const Activation activation = given.value_or(layout.activation);
    Linear<T> up = linear(prefix + layout.up, layout, any, width);
    Linear<T> down = linear(prefix + layout.down, layout, width, up.outputs());
    // Only in PyTorch's layout, which heed's own files have, is the gate optional.
    if (layout.gate == nullptr || (&layout == &torch_feed_forward && !has(prefix + layout.gate)))
      return {std::move(up), std::move(down), activation};
    Linear<T> gate = linear(prefix + layout.gate, layout, up.outputs(), up.inputs());
    return {std::move(gate), std::move(up), std::move(down), activation};
  }

  const Checkpoint& checkpoint_;
  PrefixReader reader_;
  std::vector<std::string> names_;
  Context& context_;
};

}  // namespace detail

/// The projections under `prefix`, which may hold other modules too. The activation is by default the family's usual
/// one; docs/layers.md has the names.
///
/// Use: auto mlp = heed::load_feed_forward<float>(file, "h.0.mlp");
template <class T>
[[nodiscard]] FeedForward<T> load_feed_forward(const Checkpoint& checkpoint, const std::string& prefix,
                                               std::optional<Activation> activation = {},
                                               const OptionalContext& context = {}) {
  return detail::ModuleLoader<T>("load_feed_forward", checkpoint, prefix, *context).any_feed_forward(activation);
}

/// The layer under `prefix`, with its weights stored as T. docs/layers.md lists the families and their defaults. A
/// tensor that is missing, misshapen or left unused is an error.
///
/// Use: block = heed::load_transformer_layer<float>(file, "h.0", {.attention = {.heads = 12}});
template <class T>
[[nodiscard]] TransformerLayer<T> load_transformer_layer(const Checkpoint& checkpoint, const std::string& prefix,
                                                         const TransformerOptions& options,
                                                         const OptionalContext& context = {}) {
  return detail::ModuleLoader<T>("load_transformer_layer", checkpoint, prefix, *context).transformer(options);
}

}  // namespace heed
