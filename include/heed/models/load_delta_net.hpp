// Builds a GatedDeltaNet from a checkpoint of Qwen3-Next or of Qwen3.5.
#pragma once

#include <array>
#include <string>

#include "heed/models/fused_linear.hpp"
#include "heed/models/load_parts.hpp"
#include "heed/nn/gated_delta_net.hpp"

namespace heed {
namespace detail {

template <class T>
GatedDeltaNet<T> read_gated_delta_net(ModelReader reader, DeltaNetOptions options, std::optional<double> epsilon,
                                      Context& context) {
  using S = ComputeType<T>;
  constexpr Index any = PrefixReader::any;
  const bool is_fused = reader.setting("fused_delta_net").given();
  const char* first = is_fused ? "in_proj_qkvz.weight" : "in_proj_qkv.weight";
  if (reader.name("delta_net").empty() || !reader.has(first)) reader.refuse_as_not("a gated delta rule", first);
  if (!reader.is_own()) reader.setting("activation").expect({"silu", "swish"});
  const bool is_stated = reader.binds("key_heads") || !reader.is_bare();
  options.key_heads =
      reader.settle<Index>("key_heads", options.key_heads != 0 ? std::optional(options.key_heads) : std::nullopt,
                           is_stated ? reader.setting("key_heads").whole() : 0);
  const auto log_rate = reader.read<S, 1>("A_log", {any});
  const Index heads = log_rate.size();
  const Normalisation<S> norm = read_inner_norm<S>(reader.part("norm."), epsilon);
  const auto taps = reader.read<S, 3>("conv1d.weight", {any, 1, any});
  const Index values = heads * norm.width();
  const Index keys = (taps.extent(0) - values) / 2;
  if (options.key_heads < 1 || keys < 1 || values < 1 || keys % options.key_heads != 0 ||
      heads % options.key_heads != 0) {
    reader.refuse("conv1d.weight", {"leaves ", keys, " key features for ", heads, " value heads, and key_heads is ",
                                    options.key_heads, "; give .key_heads = linear_num_key_heads"});
  }
  const auto linear = [&](const std::string& module, const Extents<2>& shape) {
    return read_module<T>(reader, module, shape, reader.is_own() && reader.has(module + "bias"), context);
  };
  Linear<T> output = linear("out_proj.", {any, values});
  const Index width = reader.is_own() ? any : output.outputs();
  const auto projections = [&]() -> std::array<Linear<T>, 4> {
    if (!is_fused) {
      return {linear("in_proj_qkv.", {2 * keys + values, width}), linear("in_proj_z.", {values, width}),
              linear("in_proj_b.", {heads, width}), linear("in_proj_a.", {heads, width})};
    }
    // Qwen3-Next fuses its projections, and lays out each key head's share of all of them in turn.
    FusedLinear<T> qkvz(reader, "in_proj_qkvz.weight", "", {2 * keys + 2 * values, width}, options.key_heads);
    FusedLinear<T> ba(reader, "in_proj_ba.weight", "", {2 * heads, width}, options.key_heads);
    return {qkvz.next({keys, keys, values}, context), qkvz.next({values}, context), ba.next({heads}, context),
            ba.next({heads}, context)};
  };
  auto [qkv, gate, beta, decay] = projections();
  const Conv1d<S> convolution =
      reader.is_own() && reader.has("conv1d.bias")
          ? Conv1d<S>(taps, reader.read<S, 1>("conv1d.bias", {taps.extent(0)}), {.groups = taps.extent(0)})
          : Conv1d<S>(taps, {.groups = taps.extent(0)});
  return {{std::move(qkv), std::move(gate), std::move(beta), std::move(decay), log_rate,
           reader.read<S, 1>("dt_bias", {heads}), convolution, norm, std::move(output)},
          options};
}

}  // namespace detail

/// The layer of Qwen3-Next or Qwen3.5 under `prefix`. `epsilon` is that of the norm, which is 1e-6 unless the file
/// gives another. The errors are those of `load_multi_head_attention`.
///
/// Use: auto mixer = heed::load_gated_delta_net<float>(file, "model.layers.0.linear_attn");
template <class T>
[[nodiscard]] GatedDeltaNet<T> load_gated_delta_net(const Checkpoint& checkpoint, const std::string& prefix,
                                                    const DeltaNetOptions& options = {},
                                                    std::optional<double> epsilon = {},
                                                    const OptionalContext& context = {}) {
  const detail::ModelReader reader("load_gated_delta_net", checkpoint, prefix, options.family);
  GatedDeltaNet<T> layer = detail::read_gated_delta_net<T>(reader, options, epsilon, *context);
  reader.check_all_used();
  return layer;
}

template <class T>
[[nodiscard]] GatedDeltaNet<T> load_gated_delta_net(const Checkpoint& checkpoint, const std::string& prefix,
                                                    const DeltaNetOptions& options,
                                                    std::convertible_to<OptionalContext> auto&& context) {
  return load_gated_delta_net<T>(checkpoint, prefix, options, {}, context);
}

}  // namespace heed
