// Builds a GatedDeltaNet from a checkpoint of Qwen3-Next or of Qwen3.5.
#pragma once

#include <array>
#include <string>

#include "heed/models/fused_linear.hpp"
#include "heed/models/load_parts.hpp"
#include "heed/nn/gated_delta_net.hpp"

namespace heed {

/// The layer of Qwen3-Next or Qwen3.5 under `prefix`. `epsilon` is that of the norm. A tensor that is missing,
/// misshapen or left unused is an error.
///
/// Use: auto mixer = heed::load_gated_delta_net<float>(file, "linear_attn", {.key_heads = 16});
template <class T>
[[nodiscard]] GatedDeltaNet<T> load_gated_delta_net(const Checkpoint& checkpoint, const std::string& prefix,
                                                    const DeltaNetOptions& options, double epsilon,
                                                    const OptionalContext& context = {}) {
  using S = ComputeType<T>;
  constexpr Index any = detail::PrefixReader::any;
  detail::PrefixReader reader("load_gated_delta_net", checkpoint, prefix);
  const auto log_rate = reader.read<S, 1>("A_log", {any});
  const Index heads = log_rate.size();
  const RmsNorm<T> norm(reader.read<S, 1>("norm.weight", {any}), epsilon);
  const auto taps = reader.read<S, 3>("conv1d.weight", {any, 1, any});
  const Index values = heads * norm.width();
  const Index keys = (taps.extent(0) - values) / 2;
  if (options.key_heads < 1 || keys < 1 || values < 1 || keys % options.key_heads != 0 ||
      heads % options.key_heads != 0) {
    reader.refuse("conv1d.weight", {"leaves ", keys, " key features for ", heads, " value heads, and key_heads is ",
                                    options.key_heads, "; give .key_heads = linear_num_key_heads"});
  }
  Linear<T> output = detail::read_linear<T>(reader, "out_proj.weight", {any, values}, *context);
  const Index width = output.outputs();
  const auto separate = [&](const char* name, Index outputs) {
    return detail::read_linear<T>(reader, name, {outputs, width}, *context);
  };
  const auto projections = [&]() -> std::array<Linear<T>, 4> {
    if (!reader.has("in_proj_qkvz.weight")) {
      return {separate("in_proj_qkv.weight", 2 * keys + values), separate("in_proj_z.weight", values),
              separate("in_proj_b.weight", heads), separate("in_proj_a.weight", heads)};
    }
    // Qwen3-Next fuses its projections, and lays out each key head's share of all of them in turn.
    detail::FusedLinear<T> qkvz(reader, "in_proj_qkvz.weight", "", {2 * keys + 2 * values, width}, options.key_heads);
    detail::FusedLinear<T> ba(reader, "in_proj_ba.weight", "", {2 * heads, width}, options.key_heads);
    return {qkvz.next({keys, keys, values}, *context), qkvz.next({values}, *context), ba.next({heads}, *context),
            ba.next({heads}, *context)};
  };
  auto [qkv, gate, beta, decay] = projections();
  GatedDeltaNet<T> layer(
      {std::move(qkv), std::move(gate), std::move(beta), std::move(decay), log_rate,
       reader.read<S, 1>("dt_bias", {heads}), Conv1d<S>(taps, {.groups = taps.extent(0)}), norm, std::move(output)},
      options);
  reader.check_all_used();
  return layer;
}

/// With Qwen's epsilon.
template <class T>
[[nodiscard]] GatedDeltaNet<T> load_gated_delta_net(const Checkpoint& checkpoint, const std::string& prefix,
                                                    const DeltaNetOptions& options,
                                                    const OptionalContext& context = {}) {
  return load_gated_delta_net<T>(checkpoint, prefix, options, 1e-6, context);
}

}  // namespace heed
