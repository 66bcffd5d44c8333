// Builds an attention layer from a checkpoint. The tensors' names tell the family, and the family fixes the layout.
#pragma once

#include <array>
#include <cmath>
#include <string>

#include "heed/models/fused_linear.hpp"
#include "heed/models/gguf_attention.hpp"
#include "heed/nn/multi_head_attention.hpp"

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

/// A family with one module for the query, key and value projections.
struct FusedLayout {
  const char* qkv;
  const char* output;
  bool by_kv_head;  // Each K/V head's queries, key and value lie together. Else all the queries come first.
  bool rotates;
  bool may_store_mask;
};

inline constexpr std::array<FusedLayout, 3> fused_layouts{{
    {"query_key_value", "dense", true, true, true},  // GPT-NeoX and Falcon
    {"qkv_proj", "o_proj", false, true, false},      // Phi-3
    {"c_attn", "c_proj", true, false, true},         // GPTBigCode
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
    detail::check_heads(function, options_.heads);
  }

  MultiHeadAttention<T> load() {
    const auto has_any = [&](auto... names) { return (reader_.has(names) || ...); };
    if (has_any("in_proj_weight", "in_proj_bias", "q_proj_weight", "k_proj_weight")) return finish(load_torch());
    for (const FusedLayout& layout : fused_layouts) {
      if (is_of(layout)) return finish(load_fused(layout));
    }
    if (has_any("c_attn.weight", "c_attn.bias", "c_proj.weight")) return finish(load_gpt2());
    if (has_any("kv_b_proj.weight"))
      reader_.refuse("kv_b_proj.weight", {"is of latent attention; use load_latent_attention"});
    if (has_any("A_log")) reader_.refuse("A_log", {"is of a recurrent layer; see load_gated_delta_net"});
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
                          "Whisper, Llama, Qwen, Gemma, GPT-NeoX, Falcon, Phi-3 or GPTBigCode",
                          reader_.hint("")});
    }
    return finish(load_separate(*best));
  }

 private:
  Linear<T> linear(const std::string& module, Index outputs, Index inputs, bool with_bias) {
    return read_module<T>(reader_, module + ".", {outputs, inputs}, with_bias, context_);
  }

  void check_heads(const std::string& name, Index outputs) const {
    if (outputs == 0 || outputs % options_.heads != 0)
      reader_.refuse(name, {"makes ", outputs, " query features, which do not divide into ", options_.heads, " heads"});
  }

  MultiHeadAttention<T> from_fused(FusedLinear<T> qkv, Index kv_width, Linear<T> output) const {
    const Index width = output.inputs();
    return {qkv.next({width}, context_), qkv.next({kv_width}, context_), qkv.next({kv_width}, context_),
            std::move(output), options_};
  }

  MultiHeadAttention<T> load_torch() {
    for (const char* name : {"bias_k", "bias_v"}) {
      if (reader_.has(name))
        reader_.refuse(name, {"is a learned extra token (add_bias_kv=True), which is not supported"});
    }
    const Index width = reader_.find("out_proj.weight", Extents<2>(any, any)).shape[0];
    check_heads("out_proj.weight", width);
    Linear<T> output = linear("out_proj", width, width, reader_.has("in_proj_bias") || reader_.has("out_proj.bias"));
    const char* bias = output.has_bias() ? "in_proj_bias" : "";
    if (!reader_.has("q_proj_weight") && !reader_.has("k_proj_weight"))
      return from_fused({reader_, "in_proj_weight", bias, {3 * width, width}, 1}, width, std::move(output));
    const auto part = [&](const char* name, Index inputs, Index n) {
      Linear<T> third = read_linear<T>(reader_, name, {width, inputs}, context_);
      if (*bias == 0) return third;
      const auto biases = reader_.read<S, 1>(bias, {3 * width});
      third.set_bias(biases.slice(0, n * width, (n + 1) * width));
      return third;
    };
    return {part("q_proj_weight", width, 0), part("k_proj_weight", any, 1), part("v_proj_weight", any, 2),
            std::move(output), options_};
  }

  /// GPT-2 stores [inputs, outputs], the square c_proj too.
  MultiHeadAttention<T> load_gpt2() {
    const Index width = reader_.find("c_proj.weight", Extents<2>(any, any)).shape[1];
    check_heads("c_proj.weight", width);
    const auto projection = reader_.read<W, 2>("c_proj.weight", {width, width});
    FusedLinear<T> qkv(reader_, "c_attn.weight", "c_attn.bias", {3 * width, width}, 1, true);
    ignore_stored_mask();
    return from_fused(std::move(qkv), width,
                      Linear<T>(projection.permute(1, 0), reader_.read<S, 1>("c_proj.bias", {width}), context_));
  }

  /// GPTBigCode has GPT-2's names, with the weights the usual way round.
  bool is_of(const FusedLayout& layout) const {
    const std::string name = join({layout.qkv, ".weight"});
    if (!reader_.has(name)) return false;
    const std::vector<Index> shape = checkpoint_.shape(reader_.prefix() + name);
    return layout.rotates || (shape.size() == 2 && shape[0] > shape[1]);
  }

  MultiHeadAttention<T> load_fused(const FusedLayout& layout) {
    const std::string weight = join({layout.qkv, ".weight"});
    const std::string bias = join({layout.qkv, ".bias"});
    Linear<T> output = linear(layout.output, any, any, reader_.has(join({layout.output, ".bias"})));
    check_heads(join({layout.output, ".weight"}), output.inputs());
    const Index features = output.inputs() / options_.heads;
    const Index rows = reader_.find(weight, Extents<2>(any, output.outputs())).shape[0];
    const Index kv_heads = (rows / features - options_.heads) / 2;
    if (kv_heads < 1 || rows != (options_.heads + 2 * kv_heads) * features || options_.heads % kv_heads != 0) {
      reader_.refuse(weight, {"has ", rows, " rows, which are not ", options_.heads, " query heads of ", features,
                              " features, and K/V heads for them to share"});
    }
    if (reader_.prefix().find("encoder.layers.") != std::string::npos)
      reader_.refuse(weight, {"is like ChatGLM's, whose rows are in another order; cut it into Linears yourself"});
    if (!layout.rotates && kv_heads > 1 && !options_.kv_heads) {
      reader_.refuse(weight, {"is ", Extents<2>(rows, output.outputs()),
                              ". GPT-2 stores the transpose; nanoGPT and Qwen 1 store this shape in another "
                              "order than GPTBigCode does. If it is GPTBigCode's, say so with .kv_heads = ",
                              kv_heads});
    }
    if (layout.rotates) need_rope(weight, "a family", features);
    if (layout.rotates) ignore_rotary_tables();
    if (layout.may_store_mask) ignore_stored_mask();
    FusedLinear<T> qkv(reader_, weight, reader_.has(bias) ? bias : "", {rows, output.outputs()},
                       layout.by_kv_head ? kv_heads : 1);
    return from_fused(std::move(qkv), kv_heads * features, std::move(output));
  }

  /// Qwen3-Next's q_proj has each head's gate after its query, and so twice the rows that o_proj has columns.
  bool has_gate_in_query() const {
    const auto shape = [&](const char* name) {
      return reader_.has(name) ? checkpoint_.shape(reader_.prefix() + name) : std::vector<Index>();
    };
    const std::vector<Index> query = shape("q_proj.weight");
    const std::vector<Index> output = shape("o_proj.weight");
    return query.size() == 2 && output.size() == 2 && query[0] == 2 * output[1];
  }

  Linear<T> read_query_and_gate(bool biased) {
    const std::vector<Index> shape = reader_.find("q_proj.weight", Extents<2>(any, any)).shape;
    check_heads("q_proj.weight", shape[0] / 2);
    FusedLinear<T> both(reader_, "q_proj.weight", biased ? "q_proj.bias" : "", {shape[0], shape[1]}, options_.heads);
    Linear<T> query = both.next({shape[0] / 2}, context_);
    gate_ = both.next({shape[0] / 2}, context_);
    return query;
  }

  void need_rope(const std::string& name, const char* family, Index features) const {
    if (options_.rope) return;
    reader_.refuse(name, {"is of ", family, " whose weights cannot tell the rotary embedding; give .rope = Rope(",
                          features, ", Pairing::half_split, {.base = rope_theta}), or Rope::none(", features, ")"});
  }

  MultiHeadAttention<T> load_separate(const SeparateLayout& layout) {
    const auto& [q, k, v, o] = layout.modules;
    const Family family = layout.family;
    const auto has_bias = [&](const char* module) { return reader_.has(join({module, ".bias"})); };
    const bool biased = family != Family::t5 && (has_bias(q) || has_bias(k) || has_bias(v));
    const bool grouped = family == Family::llama || family == Family::whisper || family == Family::gguf;

    Linear<T> query =
        family == Family::llama && has_gate_in_query() ? read_query_and_gate(biased) : linear(q, any, any, biased);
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
      need_rope("o_proj.weight", "the Llama family,", features);
      ignore_rotary_tables();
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

  /// Older checkpoints of GPT-2 and its relatives store their causal mask.
  void ignore_stored_mask() {
    for (const char* name : {"bias", "masked_bias"}) reader_.ignore(name);
  }

  void ignore_rotary_tables() {
    for (const char* name : {"inv_freq", "cos_cached", "sin_cached"}) reader_.ignore(join({"rotary_emb.", name}));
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
    if (!gate_ && reader_.has("gate_proj.weight"))
      gate_ = linear("gate_proj", layer.output().inputs(), layer.query().inputs(), reader_.has("gate_proj.bias"));
    if (gate_) layer.set_gate(std::move(*gate_));
    if (reader_.has("sinks")) layer.set_sinks(reader_.read<S, 1>("sinks", {options_.heads}));
    if (options_.t5_buckets) layer.set_relative_bias(read_bias_table());
    if (reader_.is_unused(bias_table_name))
      reader_.refuse(bias_table_name,
                     {"is T5's relative bias; give .t5_buckets = T5Buckets::encoder() or ::decoder()"});
    for_each_parameter(layer, "", [&](const std::string& name, const auto& stored) {
      if (!name.ends_with("_norm.weight")) return;  // Every family stores these under the layer's own names.
      const auto weight = reader_.read<S, 1>(norm_prefix_ + name, {layer.features()});
      stored.write(function, with_rank<2>(weight.view()), 0, context_);
    });
    if (!options_.qk_norm && reader_.has(norm_prefix_ + "q_norm.weight")) {
      reader_.refuse(
          norm_prefix_ + "q_norm.weight",
          {"needs .qk_norm: QkNorm::rms(epsilon)",
           norm_prefix_.empty() ? " for Qwen3, or QkNorm::rms_one_plus(epsilon) for Gemma 3 and Qwen3-Next" : ""});
    }
    reader_.check_all_used({"in_proj_weight", "in_proj_bias", "q_proj", "k_proj", "v_proj", "q_norm", "k_norm",
                            "gate_proj", "bias_k", "bias_v"});
    return layer;
  }

  const Checkpoint& checkpoint_;
  PrefixReader reader_;
  LayerOptions options_;
  Context& context_;
  std::optional<Linear<T>> gate_;
  std::string norm_prefix_;  // before q_norm and k_norm
};

}  // namespace detail

/// The attention layer under `prefix`, with its weights stored as T. docs/files.md lists the layouts. A tensor that is
/// missing, misshapen or left unused is an error, and what shapes cannot tell must be in `options`.
///
/// Use: layer = heed::load_multi_head_attention<float>(file, "h.0.attn", {.heads = 12});
template <class T>
[[nodiscard]] MultiHeadAttention<T> load_multi_head_attention(const Checkpoint& checkpoint, const std::string& prefix,
                                                              LayerOptions options,
                                                              const OptionalContext& context = {}) {
  return detail::LayerLoader<T>(checkpoint, prefix, std::move(options), *context).load();
}

}  // namespace heed
