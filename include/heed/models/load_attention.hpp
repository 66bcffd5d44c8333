// Builds a MultiHeadAttention from a checkpoint.
#pragma once

#include <array>
#include <string>

#include "heed/models/attention_settings.hpp"
#include "heed/models/fused_linear.hpp"
#include "heed/nn/multi_head_attention.hpp"

namespace heed {
namespace detail {

template <class T>
class AttentionLoader {
  using S = ComputeType<T>;
  using Projections = std::array<Linear<T>, 4>;  // query, key, value, output
  static constexpr Index any = PrefixReader::any;

 public:
  AttentionLoader(ModelReader layer, const LayerOptions& given, Context& context)
      : layer_(std::move(layer)), given_(given), context_(context) {}

  /// `longest` is the longest sequence that it is to serve, or 0.
  MultiHeadAttention<T> load(Index longest) {
    if (layer_.has("kv_b_proj.weight"))
      layer_.refuse("kv_b_proj.weight", {"is of latent attention; use load_latent_attention"});
    if (layer_.has("A_log")) layer_.refuse("A_log", {"is of a recurrent layer; see load_gated_delta_net"});
    const std::string last = layer_.name("output") + ".weight";
    if (!layer_.has(last) && !layer_.has_any("in_proj_")) layer_.refuse_as_not("an attention layer", last);
    heads_ = settled_heads(layer_, given_);
    const bool is_fused = layer_.has_part("qkv") && (!layer_.has_part("query") || layer_.has_any(layer_.name("qkv")));
    const bool is_torchs = layer_.is_own() && (layer_.has_any("in_proj_") || layer_.has("q_proj_weight"));
    auto [query, key, value, output] = is_torchs ? read_torch() : is_fused ? read_fused() : read_separate();
    const Index features = query.outputs() / heads_;
    layer_.check_size(layer_.setting("width"), query.inputs(), last);
    layer_.check_size(layer_.setting("features"), features, last);
    layer_.check_size(layer_.setting("kv_heads"), key.outputs() / features, last);
    if (layer_.is_own() && !layer_.binds("heads")) refuse_look_alikes(!query.has_bias() && output.has_bias());
    MultiHeadAttention<T> attention(std::move(query), std::move(key), std::move(value), std::move(output),
                                    settled_options(layer_, given_, {features, features, longest}));
    read_extras(attention);
    layer_.skip("skipped");
    return attention;
  }

 private:
  void check_heads(const std::string& name, Index outputs) const {
    if (outputs == 0 || outputs % heads_ != 0)
      layer_.refuse(name, {"makes ", outputs, " query features, which do not divide into ", heads_, " heads"});
  }

  Projections split(FusedLinear<T> qkv, Linear<T> output) const {
    const Index kv_width = (qkv.outputs() - output.inputs()) / 2;
    return {qkv.next({output.inputs()}, context_), qkv.next({kv_width}, context_), qkv.next({kv_width}, context_),
            std::move(output)};
  }

  Projections read_torch() {
    for (const char* name : {"bias_k", "bias_v"}) {
      if (layer_.has(name))
        layer_.refuse(name, {"is a learned extra token (add_bias_kv=True), which is not supported"});
    }
    const Index width = layer_.find("out_proj.weight", Extents<2>(any, any)).shape[0];
    check_heads("out_proj.weight", width);
    const bool biased = layer_.has("in_proj_bias") || layer_.has("out_proj.bias");
    Linear<T> output = read_module<T>(layer_, "out_proj.", {width, width}, biased, context_);
    if (!layer_.has("q_proj_weight") && !layer_.has("k_proj_weight"))
      return split({layer_, "in_proj_weight", biased ? "in_proj_bias" : "", {3 * width, width}, 1}, std::move(output));
    const auto part = [&](const char* name, Index inputs, Index n) {
      Linear<T> third = read_weight<T>(layer_, name, {width, inputs}, context_);
      if (!biased) return third;
      const auto biases = layer_.read<S, 1>("in_proj_bias", {3 * width});
      third.set_bias(biases.slice(0, n * width, (n + 1) * width));
      return third;
    };
    return {part("q_proj_weight", width, 0), part("k_proj_weight", any, 1), part("v_proj_weight", any, 2),
            std::move(output)};
  }

  /// All the queries come first, unless the family has each K/V head's queries, key and value together.
  Projections read_fused() {
    Linear<T> output = read_part<T>(layer_, "output", {any, any}, "output_bias", context_);
    check_heads(layer_.name("output") + ".weight", output.inputs());
    const std::string weight = layer_.name("qkv") + ".weight";
    const Index features = output.inputs() / heads_;
    const Index rows = layer_.find(weight, Extents<2>(any, any)).shape[layer_.setting("transposed").given() ? 1 : 0];
    const Index kv_heads = (rows / features - heads_) / 2;
    if (kv_heads < 1 || rows != (heads_ + 2 * kv_heads) * features || heads_ % kv_heads != 0) {
      layer_.refuse(weight, {"has ", rows, " rows, which are not ", heads_, " query heads of ", features,
                             " features, and K/V heads for them to share"});
    }
    const Index groups = layer_.setting("by_kv_head").given() ? kv_heads : 1;
    const Extents<2> shape(rows, output.outputs());
    return split(open_part<T>(layer_, "qkv", shape, "qkv_bias", groups), std::move(output));
  }

  /// Qwen3-Next's q_proj has each head's gate after its query.
  Linear<T> read_query() {
    const Index parts = layer_.setting("gate_in_query").given() ? 2 : 1;
    FusedLinear<T> all = open_part<T>(layer_, "query", {any, any}, "qkv_bias", parts == 2 ? heads_ : 1);
    check_heads(layer_.name("query") + ".weight", all.outputs() % parts == 0 ? all.outputs() / parts : 0);
    Linear<T> query = all.next({all.outputs() / parts}, context_);
    if (parts == 2) gate_ = all.next({query.outputs()}, context_);
    return query;
  }

  Projections read_separate() {
    Linear<T> query = read_query();
    const Index features = query.outputs() / heads_;
    const bool may_group = layer_.is_own() || layer_.reads("kv_heads");
    Linear<T> key = read_part<T>(layer_, "key", {may_group ? any : query.outputs(), any},
                                 layer_.setting("key_bias").given() ? "key_bias" : "qkv_bias", context_);
    const Index kv_heads = key.outputs() / features;
    if (kv_heads == 0 || key.outputs() % features != 0 || heads_ % kv_heads != 0) {
      layer_.refuse(layer_.name("key") + ".weight", {"has ", key.outputs(), " rows, which are not heads of ", features,
                                                     " features for ", heads_, " query heads to share"});
    }
    Linear<T> value = read_part<T>(layer_, "value", {layer_.is_own() ? any : key.outputs(), any}, "qkv_bias", context_);
    Linear<T> output =
        read_part<T>(layer_, "output", {layer_.is_own() ? any : query.inputs(), value.outputs() / kv_heads * heads_},
                     "output_bias", context_);
    return {std::move(query), std::move(key), std::move(value), std::move(output)};
  }

  /// GPT-Neo and GPT-J have heed's names, and other arithmetic.
  void refuse_look_alikes(bool only_output_biased) const {
    if (given_.rope) return;
    if (layer_.has_around("mlp.fc_in.weight")) layer_.refuse("", {"is a layer of GPT-J; give .family = Family::gptj"});
    if (only_output_biased && !given_.scale)
      layer_.refuse("out_proj.bias",
                    {"is the only bias, as in GPT-Neo; give .family = Family::gpt_neo, or else a .scale"});
  }

  /// T5 stores the table in its first block alone, and every block uses it.
  Tensor<S, 2> read_bias_table() {
    std::string prefix = layer_.prefix();
    if (const std::size_t block = prefix.rfind("block."); block != std::string::npos && !layer_.has(bias_table_name))
      prefix.replace(block + 6, prefix.find('.', block + 6) - (block + 6), "0");
    return layer_.at(prefix).read<S, 2>(bias_table_name, {any, heads_});
  }

  void read_extras(MultiHeadAttention<T>& attention) {
    const auto may_have = [&](const char* name) { return !layer_.is_known() && layer_.has(name); };
    if (!gate_ && may_have("gate_proj.weight")) {
      gate_ = read_module<T>(layer_, "gate_proj.", {attention.output().inputs(), attention.query().inputs()},
                             layer_.has("gate_proj.bias"), context_);
    }
    if (gate_) attention.set_gate(std::move(*gate_));
    if (layer_.setting("sinks").given() || may_have("sinks")) attention.set_sinks(layer_.read<S, 1>("sinks", {heads_}));
    if (attention.options().t5_buckets) {
      if (is_cross_attention(layer_))
        layer_.refuse("", {"is cross-attention, which has no relative bias; leave out .t5_buckets"});
      attention.set_relative_bias(read_bias_table());
    } else if (is_cross_attention(layer_)) {
      layer_.ignore(bias_table_name);  // The first T5s store one here, and never use it.
    } else if (may_have(bias_table_name)) {
      layer_.refuse(bias_table_name, {"is T5's relative bias; give .t5_buckets = T5Buckets::encoder() or ::decoder()"});
    }
    if (!attention.options().qk_norm && may_have("q_norm.weight"))
      layer_.refuse("q_norm.weight", {"needs .qk_norm, as QkNorm::rms(epsilon) or QkNorm::rms_one_plus(epsilon)"});
    for_each_parameter(attention, "", [&](const std::string& name, const auto& stored) {
      if (!name.ends_with("_norm.weight")) return;  // Every family stores these under the layer's own names.
      const auto weight = layer_.read<S, 1>(layer_.name("qk_norm") + name, {attention.features()});
      stored.write(layer_.function(), with_rank<2>(weight.view()), 0, context_);
    });
  }

  ModelReader layer_;
  const LayerOptions& given_;
  Context& context_;
  Index heads_ = 0;
  std::optional<Linear<T>> gate_;
};

}  // namespace detail

/// The attention layer under `prefix`, with its weights stored as T, and its settings from the file. docs/loading.md
/// lists the families.
///
/// Errors: a model that heed does not know; an option that the file contradicts, or that is needed and not given; a
/// tensor that is missing, misshapen or left unused.
///
/// Use: layer = heed::load_multi_head_attention<float>(file, "h.0.attn");
template <class T>
[[nodiscard]] MultiHeadAttention<T> load_multi_head_attention(const Checkpoint& checkpoint, const std::string& prefix,
                                                              const LayerOptions& options = {},
                                                              const OptionalContext& context = {}) {
  detail::ModelReader layer("load_multi_head_attention", checkpoint, prefix, options.family);
  MultiHeadAttention<T> attention = detail::AttentionLoader<T>(layer, options, *context).load(0);
  layer.skip("beside_attention");
  layer.check_all_used({"in_proj_weight", "in_proj_bias", "q_proj", "k_proj", "v_proj", "q_norm", "k_norm", "gate_proj",
                        "bias_k", "bias_v"});
  return attention;
}

}  // namespace heed
