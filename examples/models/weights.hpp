#pragma once

#include <heed/io.hpp>
#include <string>

#include "../text/unicode.hpp"
#include "model.hpp"

namespace models {

inline heed::View<float, 2> last_rows(Rows& x, Index count) { return x.slice(0, x.extent(0) - count, x.extent(0)); }

struct LayerNorm {
  heed::Tensor<float, 1> weight;
  heed::Tensor<float, 1> bias;
  double epsilon;

  void apply_into(const heed::View<float, 2>& out, const RowsView& x, heed::Context& context) const {
    heed::layer_norm_into(out, x, weight, bias, epsilon, context);
  }
};

struct RmsNorm {
  heed::Tensor<float, 1> weight;
  double epsilon;

  void apply_into(const heed::View<float, 2>& out, const RowsView& x, heed::Context& context) const {
    heed::rms_norm_into(out, x, weight, epsilon, context);
  }
};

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
  heed::Linear<T> linear(bool with_bias) const {
    auto layer = heed::load_linear<T>(checkpoint_, prefix_, context_);
    layer.set_bias(with_bias ? read<1>("bias") : heed::Tensor<float, 1>({layer.outputs()}));
    return layer;
  }

  /// GPT-2 stores [inputs, outputs].
  template <class T>
  heed::Linear<T> transposed_linear() const {
    const Rows weight = read();
    return {weight.permute(1, 0), read<1>("bias"), context_};
  }

  /// The first BERTs call these gamma and beta.
  LayerNorm layer_norm(double epsilon) const {
    return {read<1>(has("gamma") ? "gamma" : "weight"), read<1>(has("beta") ? "beta" : "bias"), epsilon};
  }

  RmsNorm rms_norm(double epsilon) const { return {read<1>(), epsilon}; }

  template <class T>
  heed::MultiHeadAttention<T> attention(const heed::LayerOptions& options) const {
    return heed::load_multi_head_attention<T>(checkpoint_, prefix_, options, context_);
  }

 private:
  const heed::Checkpoint& checkpoint_;
  heed::Context& context_;
  std::string prefix_;
};

}  // namespace models
