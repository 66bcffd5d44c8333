#pragma once

#include <heed/io.hpp>
#include <string>
#include <vector>

#include "../text/unicode.hpp"
#include "model.hpp"

namespace models {

inline heed::View<float, 2> last_rows(Rows& x, Index count) { return x.slice(0, x.extent(0) - count, x.extent(0)); }

/// The tensors of a checkpoint under one prefix, read as the parts of a model. The context's threads quantise them.
class Weights {
 public:
  Weights(const heed::Checkpoint& checkpoint, heed::Context& context, std::string prefix = "")
      : checkpoint_(checkpoint), context_(context), prefix_(std::move(prefix)) {}

  Weights operator/(const std::string& module) const { return {checkpoint_, context_, prefix_ + module + "."}; }
  Weights operator/(int number) const { return *this / std::to_string(number); }
  bool has(const std::string& name) const { return checkpoint_.contains(prefix_ + name); }

  template <int Rank = 2>
  heed::Tensor<float, Rank> read(const std::string& name = "weight") const {
    const std::string type = checkpoint_.dtype(prefix_ + name);
    if (!type.starts_with('F') && type != "BF16") {
      throw std::runtime_error(text::quote(prefix_ + name) + " is " + text::quote(type) +
                               ", but must be of a floating type; --quantize rounds such weights itself");
    }
    return checkpoint_.read<float, Rank>(prefix_ + name);
  }

  /// As in transformers, the settings and not the file say whether there is a bias.
  template <class T>
  void settle_bias(heed::Linear<T>& layer, bool with_bias) const {
    layer.set_bias(with_bias ? read<1>("bias") : heed::Tensor<float, 1>({layer.outputs()}));
  }

  /// A table of tokens, or a head.
  template <class T>
  heed::Linear<T> table() const {
    auto layer = heed::load_linear<T>(checkpoint_, prefix_, context_);
    settle_bias(layer, false);
    return layer;
  }

  /// The first BERTs call these gamma and beta.
  heed::LayerNorm<float> layer_norm(double epsilon) const {
    return {read<1>(has("gamma") ? "gamma" : "weight"), read<1>(has("beta") ? "beta" : "bias"), epsilon};
  }

  template <class T>
  heed::Conv1d<T> convolution(const heed::ConvolutionOptions& options) const {
    return heed::Conv1d<T>(read<3>(), read<1>("bias"), options, context_);
  }

  /// The layers numbered from 0 under this prefix. Their names tell their family, and so their activation and norms.
  template <class T>
  std::vector<heed::TransformerLayer<T>> layers(int count, const heed::TransformerOptions& options) const {
    std::vector<heed::TransformerLayer<T>> all;
    while (std::ssize(all) < count)
      all.push_back(
          heed::load_transformer_layer<T>(checkpoint_, prefix_ + std::to_string(all.size()), options, context_));
    return all;
  }

 private:
  const heed::Checkpoint& checkpoint_;
  heed::Context& context_;
  std::string prefix_;
};

}  // namespace models
