// Builds an attention layer from a checkpoint. The tensors' names tell the family, and the family fixes the layout.
#pragma once

#include <array>
#include <cmath>
#include <string>

#include "heed/io/gguf_attention.hpp"
#include "heed/io/load_linear.hpp"
#include "heed/layers/parameters.hpp"

namespace heed {
namespace detail {

enum class Family { bert, t5, whisper, llama, gguf };

/// A family with a module for each projection.
struct SeparateLayout {
  Family family;
  std::array<const char*, 4> modules;  // query, key, value, output
};

inline constexpr std::array<SeparateLayout, 7> separate_layouts{{
    {Family::bert, {"self.query", "self.key", "self.value", "output.dense"}},
    {Family::bert, {"attention.query", "attention.key", "attention.value", "output.dense"}},  // ViT
    {Family::bert, {"q_lin", "k_lin", "v_lin", "out_lin"}},                                   // DistilBERT
    {Family::t5, {"q", "k", "v", "o"}},
    {Family::llama, {"q_proj", "k_proj", "v_proj", "o_proj"}},
    {Family::whisper, {"q_proj", "k_proj", "v_proj", "out_proj"}},
    {Family::gguf, {"attn_q", "attn_k", "attn_v", "attn_output"}},
}};

template <class T>
class LayerLoader {
  using S = ComputeType<T>;
  using W = WeightOf<T>;
  static constexpr Index any = PrefixReader::any;
  static constexpr const char* function = "load_multi_head_attention";

 public:
  LayerLoader(const Checkpoint& checkpoint, const std::string& prefix, LayerOptions options, Context& context)
      : checkpoint_(checkpoint),
        reader_(function, checkpoint, prefix),
        options_(std::move(options)),
        context_(context) {
    if (options_.heads < 1)
      fail(function,
           {"heads must be at least 1, but is ", options_.heads, "; shapes cannot tell it, so give {.heads = n}"});
  }

  MultiHeadAttention<T> load() {
    const auto has_any = [&](auto... names) { return (reader_.has(names) || ...); };
    if (has_any("in_proj_weight", "in_proj_bias", "q_proj_weight", "k_proj_weight")) return finish(load_torch());
    if (has_any("c_attn.weight", "c_attn.bias", "c_proj.weight")) return finish(load_gpt2());
    const SeparateLayout* best = nullptr;
    Index most = 0;
    for (const SeparateLayout& layout : separate_layouts) {
      const Index count = std::count_if(layout.modules.begin(), layout.modules.end(), [&](const char* module) {
        return reader_.has(join({module, ".weight"}));
      });
      if (count > most) best = &layout;
      most = max(most, count);
    }
    if (best == nullptr) {
      reader_.refuse("", {"is not the prefix of an attention layer of nn.MultiheadAttention, GPT-2, BERT, ViT, T5, "
                          "Whisper, Llama, Qwen or Gemma",
                          reader_.hint("")});
    }
    return finish(load_separate(*best));
  }

 private:
  Linear<T> linear(const std::string& module, Index outputs, Index inputs, bool with_bias) {
    Linear<T> result = read_linear<T>(reader_, module + ".weight", {outputs, inputs}, context_);
    if (with_bias) result.set_bias(reader_.read<S, 1>(module + ".bias", {result.outputs()}));
    return result;
  }

  void check_heads(const std::string& name, Index outputs) const {
    if (outputs == 0 || outputs % options_.heads != 0)
      reader_.refuse(name, {"makes ", outputs, " query features, which do not divide into ", options_.heads, " heads"});
  }

  /// Thirds of a fused [3 x width, width] weight, and of its bias.
  MultiHeadAttention<T> from_fused(std::array<Linear<T>, 3> qkv, const std::string& bias_name, Linear<T> output) {
    const Index width = output.inputs();
    if (output.has_bias()) {
      const auto bias = reader_.read<S, 1>(bias_name, {3 * width});
      for (Index i = 0; i < 3; ++i) qkv[to_size(i)].set_bias(bias.slice(0, i * width, (i + 1) * width));
    }
    return {std::move(qkv[0]), std::move(qkv[1]), std::move(qkv[2]), std::move(output), options_};
  }

  std::array<Linear<T>, 3> thirds(const View<const W, 2>& fused) const {
    const Index n = fused.extent(0) / 3;
    return {Linear<T>(fused.slice(0, 0, n), context_), Linear<T>(fused.slice(0, n, 2 * n), context_),
            Linear<T>(fused.slice(0, 2 * n, 3 * n), context_)};
  }

  MultiHeadAttention<T> load_torch() {
    for (const char* name : {"bias_k", "bias_v"}) {
      if (reader_.has(name))
        reader_.refuse(name, {"is a learned extra token (add_bias_kv=True), which is not supported"});
    }
    const Index width = reader_.find("out_proj.weight", Extents<2>(any, any)).shape[0];
    check_heads("out_proj.weight", width);
    Linear<T> output = linear("out_proj", width, width, reader_.has("in_proj_bias") || reader_.has("out_proj.bias"));
    if (reader_.has("q_proj_weight") || reader_.has("k_proj_weight")) {
      const auto part = [&](const char* name, Index inputs) {
        return read_linear<T>(reader_, name, {width, inputs}, context_);
      };
      return from_fused({part("q_proj_weight", width), part("k_proj_weight", any), part("v_proj_weight", any)},
                        "in_proj_bias", std::move(output));
    }
    const auto fused = reader_.read<W, 2>("in_proj_weight", {3 * width, width});
    return from_fused(thirds(fused), "in_proj_bias", std::move(output));
  }

  /// GPT-2 stores [inputs, outputs], the square c_proj too.
  MultiHeadAttention<T> load_gpt2() {
    ignore_stored_mask();
    const Index width = reader_.find("c_proj.weight", Extents<2>(any, any)).shape[1];
    check_heads("c_proj.weight", width);
    const auto projection = reader_.read<W, 2>("c_proj.weight", {width, width});
    const auto fused = reader_.read<W, 2>("c_attn.weight", {width, 3 * width});
    return from_fused(thirds(fused.permute(1, 0)), "c_attn.bias",
                      Linear<T>(projection.permute(1, 0), reader_.read<S, 1>("c_proj.bias", {width}), context_));
  }

  MultiHeadAttention<T> load_separate(const SeparateLayout& layout) {
    const auto& [q, k, v, o] = layout.modules;
    const Family family = layout.family;
    const auto has_bias = [&](const char* module) { return reader_.has(join({module, ".bias"})); };
    const bool biased = family != Family::t5 && (has_bias(q) || has_bias(k) || has_bias(v));
    const bool grouped = family == Family::llama || family == Family::whisper || family == Family::gguf;

    Linear<T> query = linear(q, any, any, biased);
    check_heads(join({q, ".weight"}), query.outputs());
    const Index features = query.outputs() / options_.heads;
    Linear<T> key = linear(k,
                           options_.kv_heads ? *options_.kv_heads * features
                           : grouped         ? any
                                             : query.outputs(),
                           any, family == Family::whisper ? has_bias(k) : biased);
    const Index kv_heads = key.outputs() / features;
    if (kv_heads == 0 || key.outputs() % features != 0 || options_.heads % kv_heads != 0) {
      reader_.refuse(join({k, ".weight"}), {"has ", key.outputs(), " rows, which are not heads of ", features,
                                            " features for ", options_.heads, " query heads to share"});
    }
    Linear<T> value = linear(v, family == Family::whisper ? any : key.outputs(), any, biased);
    Linear<T> output =
        linear(o, family == Family::whisper ? any : query.inputs(), value.outputs() / kv_heads * options_.heads,
               family == Family::bert || (grouped && has_bias(o)));
    apply_family(family, features);
    refuse_look_alikes(family, features, !biased && output.has_bias());
    return {std::move(query), std::move(key), std::move(value), std::move(output), options_};
  }

  void apply_family(Family family, Index features) {
    if (family == Family::bert) {  // The norm after the residual shares the prefix, but is not part of attention.
      for (const char* name : {"weight", "bias", "gamma", "beta"}) reader_.ignore(join({"output.LayerNorm.", name}));
    }
    if (family == Family::llama) {
      for (const char* name : {"inv_freq", "cos_cached", "sin_cached"}) reader_.ignore(join({"rotary_emb.", name}));
      if (!options_.rope) {
        reader_.refuse("o_proj.weight",
                       {"is of the Llama family, whose weights cannot tell the rotary embedding; give .rope = Rope(",
                        features, ", Pairing::half_split, {.base = rope_theta}), or Rope::none(", features, ")"});
      }
    }
    if (family == Family::gguf) {
      GgufOptionCheck(checkpoint_, reader_).run(options_, features);
      ignore_rest_of_gguf_block(reader_);
      norm_prefix_ = "attn_";
    }
    if (family == Family::whisper) ignore_stored_mask();
    if (family == Family::t5) {
      options_.scale = options_.scale.value_or(1);
      if (reader_.prefix().ends_with("EncDecAttention.")) {
        if (options_.t5_buckets)
          reader_.refuse("q.weight", {"is of T5's cross-attention, which has no relative bias; leave out .t5_buckets"});
        reader_.ignore(bias_table_name);  // The first T5s store one here, and never use it.
      } else if (!options_.t5_buckets && reader_.prefix().ends_with("SelfAttention.")) {
        reader_.refuse("q.weight", {"is of T5's self-attention, which has a relative bias; give .t5_buckets = "
                                    "T5Buckets::encoder() or ::decoder()"});
      }
    }
  }

  /// Some models share a family's names but not its arithmetic. Where the checkpoint gives one away, the caller must
  /// say what it computes.
  void refuse_look_alikes(Family family, Index features, bool only_output_biased) const {
    if (options_.rope) return;
    if (family == Family::whisper && only_output_biased && !options_.scale) {
      reader_.refuse("out_proj.bias", {"is the only bias, as in GPT-Neo, which does not scale its scores; give .scale "
                                       "= 1 for GPT-Neo, with .window in its local layers, or else the usual .scale = ",
                                       1 / std::sqrt(static_cast<double>(features))});
    }
    const bool gpt_j = family == Family::whisper && reader_.has_around("mlp.fc_in.weight");
    const bool roformer = family == Family::bert &&
                          (reader_.prefix().starts_with("roformer.") || reader_.has_around("embed_positions.weight"));
    if (gpt_j || roformer) {
      reader_.refuse(
          "", {"is a layer of ", gpt_j ? "GPT-J" : "RoFormer", ", which has a rotary embedding; give .rope = Rope(",
               features, ", Pairing::interleaved", gpt_j ? ", {.width = rotary_dim})" : ")"});
    }
  }

  /// Older checkpoints of GPT-2, GPT-Neo and GPT-J store their causal mask.
  void ignore_stored_mask() {
    reader_.ignore("bias");
    reader_.ignore("masked_bias");
  }

  /// T5 stores the table in its first block alone, and every block uses it.
  Tensor<S, 2> read_bias_table() {
    std::string prefix = reader_.prefix();
    const std::size_t block = prefix.rfind("block.");
    if (reader_.has(bias_table_name) || block == std::string::npos)
      return reader_.read<S, 2>(bias_table_name, {any, options_.heads});
    prefix.replace(block + 6, prefix.find('.', block + 6) - (block + 6), "0");
    return PrefixReader(function, checkpoint_, prefix).read<S, 2>(bias_table_name, {any, options_.heads});
  }

  MultiHeadAttention<T> finish(MultiHeadAttention<T> layer) {
    if (options_.t5_buckets) layer.set_relative_bias(read_bias_table());
    if (reader_.is_unused(bias_table_name))
      reader_.refuse(bias_table_name,
                     {"is T5's relative bias; give .t5_buckets = T5Buckets::encoder() or ::decoder()"});
    PrivateAccess::of(layer).for_each_parameter("", [&](const std::string& name, const auto& stored) {
      if (!name.ends_with("_norm.weight")) return;  // Every family stores these under the layer's own names.
      const auto weight = reader_.read<S, 1>(norm_prefix_ + name, {layer.features()});
      stored.write(function, with_rank<2>(weight.view()), 0, context_);
    });
    if (!options_.qk_norm && reader_.has(norm_prefix_ + "q_norm.weight")) {
      reader_.refuse(norm_prefix_ + "q_norm.weight",
                     {"needs .qk_norm: QkNorm::rms(epsilon)",
                      norm_prefix_.empty() ? " for Qwen3, or QkNorm::rms_one_plus(epsilon) for Gemma 3" : ""});
    }
    reader_.check_all_used();
    return layer;
  }

  const Checkpoint& checkpoint_;
  PrefixReader reader_;
  LayerOptions options_;
  Context& context_;
  std::string norm_prefix_;  // before q_norm and k_norm
};

}  // namespace detail

/// The attention layer under `prefix`, with its weights stored as T. docs/files.md lists the layouts. A tensor that is
/// missing, misshapen or left unused is an error, and what shapes cannot tell must be in `options`.
template <class T>
[[nodiscard]] MultiHeadAttention<T> load_multi_head_attention(const Checkpoint& checkpoint, const std::string& prefix,
                                                              LayerOptions options,
                                                              const OptionalContext& context = {}) {
  return detail::LayerLoader<T>(checkpoint, prefix, std::move(options), *context).load();
}

}  // namespace heed
