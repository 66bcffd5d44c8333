// Layers into a safetensors file, under names that PyTorch's load_state_dict accepts.
#pragma once

#include <cctype>
#include <string>

#include "heed/io/module.hpp"
#include "heed/nn/transformer_layer.hpp"

namespace heed {

/// Adds a layer as `nn.MultiheadAttention` stores one. It is an error if that module would compute something else.
/// A dot is put after a prefix that ends in a letter or a digit.
///
/// Use: heed::add_as_torch_attention(writer, layer, "self_attn");
template <class T>
void add_as_torch_attention(SafetensorsWriter& writer, const MultiHeadAttention<T>& layer, std::string prefix = "") {
  if (!prefix.empty() && std::isalnum(static_cast<unsigned char>(prefix.back())) != 0) prefix += '.';
  using S = ComputeType<T>;
  const auto refuse = [](const char* what) {
    detail::fail("add_as_torch_attention", {"nn.MultiheadAttention cannot have ", what, "; use add_parameters"});
  };
  const LayerOptions& options = layer.options();
  if (options.scale || options.rope || options.qk_norm || options.softcap || options.t5_buckets ||
      detail::PrivateAccess::of(options.window).given) {
    refuse("a scale, a rope, a Q/K norm, a softcap, a relative bias or a window of its own");
  }
  if (layer.gate() || layer.sinks()) refuse("a gate or sinks");
  const auto projections = std::array{&layer.query(), &layer.key(), &layer.value(), &layer.output()};
  const Index width = layer.query().inputs();
  const bool biased = layer.output().has_bias();
  for (const Linear<T>* linear : projections) {
    if (linear->outputs() != width) refuse("grouped heads, or projections to different widths");
    if (linear->has_bias() != biased) refuse("a bias on only some projections");
  }
  const bool fused = layer.key().inputs() == width && layer.value().inputs() == width;
  Tensor<detail::WeightOf<T>, 3> weights({3, width, width});
  Tensor<S, 2> biases({3, width});
  const auto undo = detail::all_or_none_added(writer);
  for (Index i = 0; i < 3; ++i) {
    const Linear<T>& linear = *projections[detail::to_size(i)];
    const auto weight = linear.weight();
    const auto bias = linear.bias();
    detail::copy_elements(bias.view(), biases[i]);
    if (fused) detail::copy_elements(weight.view(), weights[i]);
    if (!fused) writer.add(prefix + "qkv"[i] + "_proj_weight", weight);
  }
  if (fused) writer.add(prefix + "in_proj_weight", weights.reshape(3 * width, width));
  if (biased) writer.add(prefix + "in_proj_bias", biases.reshape(3 * width));
  add_parameters(writer, parameters(layer.output(), prefix + "out_proj."));
  detail::add_settings(writer, prefix + "out_proj.weight",
                       {{"out_proj.weight", std::make_shared<detail::SettingMap>(detail::settings_of(options))}});
}

/// Adds a layer as `nn.TransformerEncoderLayer` stores one, or with cross-attention `nn.TransformerDecoderLayer`. It is
/// an error if that module has no place for a part. The prefix is treated as in `add_as_torch_attention`.
///
/// Use: heed::add_as_torch_layer(writer, block, "layers.0");
template <class T>
void add_as_torch_layer(SafetensorsWriter& writer, const TransformerLayer<T>& layer, std::string prefix = "") {
  if (!prefix.empty() && std::isalnum(static_cast<unsigned char>(prefix.back())) != 0) prefix += '.';
  const bool cross = layer.has_cross_attention();
  if (layer.feed_forward().gate() || layer.attention_norm().is_rms() || layer.feed_forward_norm().is_rms() ||
      (cross && layer.cross_attention_norm().is_rms()))
    detail::fail("add_as_torch_layer", {"PyTorch's layers cannot have a gate or an RMS norm; use add_parameters"});
  if (layer.attention_output_norm() || layer.feed_forward_output_norm() || layer.options().parallel ||
      layer.options().branch_scale != 1)
    detail::fail("add_as_torch_layer",
                 {"PyTorch's layers cannot have output norms, or parallel or scaled branches; use add_parameters"});
  const auto undo = detail::all_or_none_added(writer);
  add_as_torch_attention(writer, layer.attention(), prefix + "self_attn.");
  if (cross) add_as_torch_attention(writer, layer.cross_attention(), prefix + "multihead_attn.");
  add_parameters(writer, parameters(layer.attention_norm(), prefix + "norm1."));
  if (cross) add_parameters(writer, parameters(layer.cross_attention_norm(), prefix + "norm2."));
  add_parameters(writer, parameters(layer.feed_forward_norm(), prefix + (cross ? "norm3." : "norm2.")));
  add_parameters(writer, parameters(layer.feed_forward(), prefix));
  detail::add_settings(
      writer, prefix + "linear1.weight",
      {{"linear1.weight", std::make_shared<detail::SettingMap>(detail::settings_of(layer.options()))}});
}

}  // namespace heed
