// What belongs to a model and not to a call, and so is given once, when its layer is built.
#pragma once

#include <optional>

#include "heed/attention/rope.hpp"

namespace heed {

/// An RMS norm on each head of Q and of K, before the rotation.
struct QkNorm {
  /// Multiplies by the stored weight, as Qwen3 does.
  static QkNorm rms(double epsilon) { return {epsilon, 0}; }

  /// Multiplies by 1 + the stored weight, as Gemma 3 does.
  static QkNorm rms_one_plus(double epsilon) { return {epsilon, 1}; }

  double epsilon;
  double weight_offset;
};

/// A call's options add to these. Giving one of them a different value in a call is an error.
struct LayerOptions {
  Index heads = 0;                  // query heads
  std::optional<Index> kv_heads{};  // follows from the projections; if given, it is checked against them
  std::optional<double> scale{};
  std::optional<Rope> rope{};
  std::optional<QkNorm> qk_norm{};
  Window window{};
  std::optional<double> softcap{};
  std::optional<T5Buckets> t5_buckets{};  // gives the layer a learned relative bias
};

}  // namespace heed
