// Builds norms, embeddings and convolutions from a checkpoint. Any tensor under the prefix that is left unused is an
// error.
#pragma once

#include <string>

#include "heed/models/load_linear.hpp"
#include "heed/nn/conv1d.hpp"
#include "heed/nn/embedding.hpp"
#include "heed/nn/normalisation.hpp"

namespace heed {
namespace detail {

/// The first BERTs call a layer norm's weight and bias gamma and beta.
template <class T>
LayerNorm<T> read_layer_norm(PrefixReader reader, Index width, double epsilon, bool needs_bias) {
  const char* bias = reader.has("beta") ? "beta" : "bias";
  const auto weight = reader.read<ComputeType<T>, 1>(reader.has("gamma") ? "gamma" : "weight", {width});
  LayerNorm<T> norm = needs_bias || reader.has(bias)
                          ? LayerNorm<T>(weight, reader.read<ComputeType<T>, 1>(bias, {weight.size()}), epsilon)
                          : LayerNorm<T>(weight, epsilon);
  reader.check_all_used();
  return norm;
}

template <class T>
RmsNorm<T> read_rms_norm(PrefixReader reader, Index width, double epsilon) {
  RmsNorm<T> norm(reader.read<ComputeType<T>, 1>("weight", {width}), epsilon);
  reader.check_all_used();
  return norm;
}

}  // namespace detail

/// The `weight` and any `bias` under `prefix`. The default epsilon is PyTorch's.
///
/// Use: auto norm = heed::load_layer_norm<float>(file, "ln_f");
template <class T>
[[nodiscard]] LayerNorm<T> load_layer_norm(const Checkpoint& checkpoint, const std::string& prefix,
                                           double epsilon = 1e-5) {
  return detail::read_layer_norm<T>({"load_layer_norm", checkpoint, prefix}, detail::PrefixReader::any, epsilon, false);
}

/// The `weight` under `prefix`. Models differ in epsilon, so it has no default.
///
/// Use: auto norm = heed::load_rms_norm<float>(file, "model.norm", 1e-6);
template <class T>
[[nodiscard]] RmsNorm<T> load_rms_norm(const Checkpoint& checkpoint, const std::string& prefix, double epsilon) {
  return detail::read_rms_norm<T>({"load_rms_norm", checkpoint, prefix}, detail::PrefixReader::any, epsilon);
}

/// The `weight` under `prefix`, [vocabulary, width], stored as T.
///
/// Use: auto table = heed::load_embedding<float>(file, "wte");
template <class T>
[[nodiscard]] Embedding<T> load_embedding(const Checkpoint& checkpoint, const std::string& prefix,
                                          const OptionalContext& context = {}) {
  detail::PrefixReader reader("load_embedding", checkpoint, prefix);
  Embedding<T> table(detail::read_linear<T>(reader, "weight", {reader.any, reader.any}, *context));
  reader.check_all_used();
  return table;
}

/// An `nn.Conv1d`.
///
/// Use: auto convolution = heed::load_conv1d<float>(file, "conv2", {.stride = 2, .padding = 1});
template <class T>
[[nodiscard]] Conv1d<T> load_conv1d(const Checkpoint& checkpoint, const std::string& prefix,
                                    const ConvolutionOptions& options = {}, const OptionalContext& context = {}) {
  detail::PrefixReader reader("load_conv1d", checkpoint, prefix);
  const auto weight = reader.read<ComputeType<T>, 3>("weight", {reader.any, reader.any, reader.any});
  if (weight.size() == 0) reader.refuse("weight", {"is ", weight.extents(), ", so it has no weights"});
  Conv1d<T> convolution =
      reader.has("bias")
          ? Conv1d<T>(weight, reader.read<ComputeType<T>, 1>("bias", {weight.extent(0)}), options, context)
          : Conv1d<T>(weight, options, context);
  reader.check_all_used();
  return convolution;
}

}  // namespace heed
