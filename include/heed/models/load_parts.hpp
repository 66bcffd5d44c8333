// Builds projections, norms, embeddings and convolutions from a checkpoint. Any tensor under the prefix that is left
// unused is an error.
#pragma once

#include <optional>
#include <string>

#include "heed/models/fused_linear.hpp"
#include "heed/nn/conv1d.hpp"
#include "heed/nn/embedding.hpp"
#include "heed/nn/normalisation.hpp"

namespace heed {

/// The options of `load_layer_norm` and `load_rms_norm`, for files that do not give them.
struct NormOptions {
  std::optional<double> epsilon{};  // by default the family's usual one
  std::optional<Family> family{};   // the model's family, if the file does not give it
};

namespace detail {

template <class T, class S = ComputeType<T>>
LayerNorm<T> read_layer_norm(ModelReader norm, Index width, std::optional<double> given) {
  const double epsilon = norm.settle("epsilon", given, norm.setting("epsilon").number());
  // The first BERTs call the weight and the bias gamma and beta.
  const char* bias = norm.has("beta") ? "beta" : "bias";
  const auto weight = norm.read<S, 1>(norm.has("gamma") ? "gamma" : "weight", {width});
  if (norm.is_own() && !norm.has(bias)) return {weight, epsilon};
  return {weight, norm.read<S, 1>(bias, {weight.size()}), epsilon};
}

/// Where the model multiplies by 1 + the stored weight, that sum is the weight here. The norms within latent attention
/// have an epsilon of their own, and the one within a recurrent layer has no such 1.
template <class T, class S = ComputeType<T>>
RmsNorm<T> read_rms_norm(ModelReader norm, Index width, std::optional<double> given) {
  const bool is_latent = norm.prefix().ends_with("_a_layernorm.") && !norm.saved("epsilon").given();
  const double epsilon = norm.settle("epsilon", given, is_latent ? 1e-6 : norm.setting("epsilon").number());
  const double offset = norm.has_around("A_log") ? 0 : norm.setting("weight_offset").number(0);
  return {norm.read<S, 1>("weight", {width}) + static_cast<S>(offset), epsilon};
}

template <class S>
Normalisation<S> read_norm(const ModelReader& norm, Index width, std::optional<bool> rms,
                           std::optional<double> epsilon) {
  if (norm.settle("rms", rms, norm.setting("rms").flag(false))) return read_rms_norm<S>(norm, width, epsilon);
  return read_layer_norm<S>(norm, width, epsilon);
}

/// The norm within a latent or a recurrent layer, which in published models is an RMS norm with an epsilon of 1e-6.
template <class S>
Normalisation<S> read_inner_norm(const ModelReader& norm, std::optional<double> epsilon) {
  if (!norm.is_own() || norm.binds("rms")) return read_norm<S>(norm, norm.any, {}, epsilon);
  return read_rms_norm<S>(norm, norm.any, epsilon.value_or(1e-6));
}

/// The reader of a norm that is loaded by itself.
inline ModelReader open_norm(const char* function, const Checkpoint& checkpoint, const std::string& prefix, bool rms,
                             const NormOptions& options) {
  ModelReader norm(function, checkpoint, prefix, options.family);
  if ((norm.binds("rms") || !norm.is_own()) && norm.setting("rms").flag(false) != rms)
    norm.refuse("", {"is ", rms ? "a layer norm; use load_layer_norm" : "an RMS norm; use load_rms_norm"});
  if (!norm.is_own() && norm.has_around("A_log")) norm.refuse("", {"has a gate too; use load_gated_delta_net"});
  if (!rms || !norm.is_own() || norm.binds("rms")) return norm;
  if (!options.family && (norm.has_around("mlp.down_proj.weight") || norm.has_around("layers.0.mlp.down_proj.weight")))
    norm.refuse("", {"is of a model that may multiply by 1 + the weight, as Gemma does; put its config.json beside it, "
                     "or give .family"});
  if (!options.epsilon) norm.refuse("", {"has no saved epsilon, and models differ in it, so give one"});
  return norm;
}

/// GPT-2 stores its projections as [inputs, outputs]. Others with the same names do not, and the bias of any c_attn,
/// which is never square, tells which way round a file has them.
inline bool is_stored_transposed(const PrefixReader& reader) {
  const auto is_named = [&](const char* name) { return ("." + reader.prefix()).ends_with(name); };
  if (!is_named(".c_attn.") && !is_named(".q_attn.") && !is_named(".c_proj.") && !is_named(".c_fc.")) return false;
  const Checkpoint& file = reader.checkpoint();
  for (const std::string& name : file.names()) {
    const std::string weight = name.substr(0, name.rfind("bias")) + "weight";
    if (name.ends_with("c_attn.bias") && file.contains(weight) && file.shape(weight).size() == 2)
      return file.shape(name) != std::vector{file.shape(weight)[0]};
  }
  return false;
}

template <class T>
Conv1d<T> read_conv1d(const Checkpoint& checkpoint, const std::string& prefix,
                      const std::optional<ConvolutionOptions>& stated, Context& context) {
  using S = ComputeType<T>;
  const ConvolutionOptions usual;
  const ConvolutionOptions given = stated.value_or(usual);
  const Settings type = Settings::read_if_there(PrivateAccess::of(checkpoint).config, "load_conv1d")["model_type"];
  ModelReader reader("load_conv1d", checkpoint, prefix,
                     type.json() == "whisper" ? std::nullopt : std::optional(Family::torch));
  const Settings listed = reader.setting("convolutions")[reader.is_under("conv1") ? "conv1." : "conv2."];
  if (!stated && type.given() && !listed.given() && !reader.binds("stride"))
    reader.refuse("", {"has no options in its file, so give them, or {} for PyTorch's defaults"});
  const auto settle = [&]<class V>(const char* key, V option, V otherwise) {
    const Settings stored = listed.given() ? listed[key] : reader.saved(key);
    if (!stored.given()) return option;
    if (option != otherwise) reader.check_agreement(key, option, stored.json());
    return static_cast<V>(std::is_same_v<V, bool> ? stored.flag() : stored.whole());
  };
  const ConvolutionOptions options{
      settle("stride", given.stride, usual.stride), settle("padding", given.padding, usual.padding),
      settle("groups", given.groups, usual.groups), settle("causal", given.causal, usual.causal)};
  const auto weight = reader.read<S, 3>("weight", {reader.any, reader.any, reader.any});
  if (weight.size() == 0) reader.refuse("weight", {"is ", weight.extents(), ", so it has no weights"});
  Conv1d<T> convolution = reader.has("bias")
                              ? Conv1d<T>(weight, reader.read<S, 1>("bias", {weight.extent(0)}), options, context)
                              : Conv1d<T>(weight, options, context);
  reader.check_all_used();
  return convolution;
}

}  // namespace detail

/// Loads a Linear from the `weight` and any `bias` under `prefix`, with the weight stored as T. The weight is read as
/// [outputs, inputs], or transposed if it is GPT-2's. docs/loading.md says which of GGUF's types go into which T.
///
/// Use: auto head = heed::load_linear<heed::Q8>(file, "lm_head", context);
template <class T>
[[nodiscard]] Linear<T> load_linear(const Checkpoint& checkpoint, const std::string& prefix,
                                    const OptionalContext& context = {}) {
  detail::PrefixReader reader("load_linear", checkpoint, prefix);
  const bool transposed = detail::is_stored_transposed(reader);
  const auto read = [&] {
    if (!transposed) return detail::read_module<T>(reader, "", {reader.any, reader.any}, reader.has("bias"), *context);
    detail::FusedLinear<T> whole(reader, "weight", "bias", {reader.any, reader.any}, 1, true);
    return whole.next({whole.outputs()}, *context);
  };
  Linear<T> linear = read();
  reader.check_all_used();
  return linear;
}

/// Loads a LayerNorm from the `weight` and any `bias` under `prefix`. If neither the file nor a family gives an
/// epsilon, it is PyTorch's.
///
/// Use: auto norm = heed::load_layer_norm<float>(file, "ln_f");
template <class T>
[[nodiscard]] LayerNorm<T> load_layer_norm(const Checkpoint& checkpoint, const std::string& prefix,
                                           const NormOptions& options = {}) {
  const auto reader = detail::open_norm("load_layer_norm", checkpoint, prefix, false, options);
  auto norm = detail::read_layer_norm<T>(reader, reader.any, options.epsilon);
  reader.check_all_used();
  return norm;
}

template <class T>
[[nodiscard]] LayerNorm<T> load_layer_norm(const Checkpoint& checkpoint, const std::string& prefix, double epsilon) {
  return load_layer_norm<T>(checkpoint, prefix, NormOptions{epsilon});
}

/// Loads an RmsNorm from the `weight` under `prefix`, plus 1 if the model adds that. Models differ in epsilon, so give
/// it if the file does not.
///
/// Use: auto norm = heed::load_rms_norm<float>(file, "model.norm");
template <class T>
[[nodiscard]] RmsNorm<T> load_rms_norm(const Checkpoint& checkpoint, const std::string& prefix,
                                       const NormOptions& options = {}) {
  const auto reader = detail::open_norm("load_rms_norm", checkpoint, prefix, true, options);
  auto norm = detail::read_rms_norm<T>(reader, reader.any, options.epsilon);
  reader.check_all_used();
  return norm;
}

template <class T>
[[nodiscard]] RmsNorm<T> load_rms_norm(const Checkpoint& checkpoint, const std::string& prefix, double epsilon) {
  return load_rms_norm<T>(checkpoint, prefix, NormOptions{epsilon});
}

/// Loads an Embedding from the `weight` under `prefix`, [vocabulary, width], stored as T. Any factor that the model
/// multiplies it by is left to you.
///
/// Use: auto table = heed::load_embedding<float>(file, "wte");
template <class T>
[[nodiscard]] Embedding<T> load_embedding(const Checkpoint& checkpoint, const std::string& prefix,
                                          const OptionalContext& context = {}) {
  detail::PrefixReader reader("load_embedding", checkpoint, prefix);
  Embedding<T> table(detail::read_weight<T>(reader, "weight", {reader.any, reader.any}, *context));
  reader.check_all_used();
  return table;
}

/// Loads an `nn.Conv1d`. Give its options, unless heed saved it or it is Whisper's.
///
/// Use: auto convolution = heed::load_conv1d<float>(file, "conv2", {.stride = 2, .padding = 1});
template <class T>
[[nodiscard]] Conv1d<T> load_conv1d(const Checkpoint& checkpoint, const std::string& prefix,
                                    const ConvolutionOptions& given, const OptionalContext& context = {}) {
  return detail::read_conv1d<T>(checkpoint, prefix, given, *context);
}

template <class T>
[[nodiscard]] Conv1d<T> load_conv1d(const Checkpoint& checkpoint, const std::string& prefix) {
  Context context;
  return detail::read_conv1d<T>(checkpoint, prefix, std::nullopt, context);
}

}  // namespace heed
