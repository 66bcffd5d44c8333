#pragma once

#include <heed/io.hpp>
#include <string>

#include "../text/unicode.hpp"
#include "model.hpp"

namespace models {

inline Rows last_row(const Rows& x) { return Rows(x.slice(0, x.extent(0) - 1, x.extent(0))); }

struct LayerNorm {
  heed::Tensor<float, 1> weight;
  heed::Tensor<float, 1> bias;
  double epsilon;

  Rows operator()(const Rows& x, heed::Context& context) const {
    return heed::layer_norm(x, weight, bias, epsilon, context);
  }
};

struct RmsNorm {
  heed::Tensor<float, 1> weight;
  double epsilon;

  Rows operator()(const Rows& x, heed::Context& context) const { return heed::rms_norm(x, weight, epsilon, context); }
};

/// The tensors of a checkpoint under one prefix, read as the parts of a model.
class Weights {
 public:
  explicit Weights(const heed::Checkpoint& checkpoint, std::string prefix = "")
      : checkpoint_(checkpoint), prefix_(std::move(prefix)) {}

  Weights operator/(const std::string& module) const { return Weights(checkpoint_, prefix_ + module + "."); }
  Weights operator/(int number) const { return *this / std::to_string(number); }
  Weights body(const Config& config) const { return Weights(checkpoint_, config.body); }
  bool has(const std::string& name) const { return checkpoint_.contains(prefix_ + name); }

  template <class T = float, int Rank = 2>
  heed::Tensor<T, Rank> read(const std::string& name = "weight") const {
    const std::string type = checkpoint_.dtype(prefix_ + name);
    if (!type.starts_with('F') && type != "BF16") {
      throw std::runtime_error(text::quote(prefix_ + name) + " is " + text::quote(type) +
                               ", but quantised weights are not supported");
    }
    return checkpoint_.read<T, Rank>(prefix_ + name);
  }

  template <class T = float>
  heed::Linear<T> linear(bool with_bias) const {
    return with_bias ? heed::Linear<T>(read<T>(), read<float, 1>("bias")) : heed::Linear<T>(read<T>());
  }

  /// GPT-2 stores [inputs, outputs].
  heed::Linear<float> transposed_linear() const {
    const Rows weight = read();
    return {weight.permute(1, 0), read<float, 1>("bias")};
  }

  /// The first BERTs call these gamma and beta.
  LayerNorm layer_norm(double epsilon) const {
    return {read<float, 1>(has("gamma") ? "gamma" : "weight"), read<float, 1>(has("beta") ? "beta" : "bias"), epsilon};
  }

  RmsNorm rms_norm(double epsilon) const { return {read<float, 1>(), epsilon}; }

  template <class T = float>
  heed::MultiHeadAttention<T> attention(const heed::LayerOptions& options) const {
    return heed::load_multi_head_attention<T>(checkpoint_, prefix_, options);
  }

 private:
  const heed::Checkpoint& checkpoint_;
  std::string prefix_;
};

}  // namespace models
