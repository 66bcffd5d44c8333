// The arrays of a workload.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <random>

#include "heed/bench/kernel.hpp"
#include "heed/bench/workload.hpp"

namespace heed::detail::bench {

/// Draws from N(0, deviation^2). A large array repeats its first million, which no kernel can tell, and which is much
/// quicker.
template <class T>
void fill_normal(T* to, Index count, std::mt19937& engine, float deviation = 1) {
  constexpr Index fresh = 1'000'003;
  std::normal_distribution<float> draw(0, deviation);
  for (Index i = 0; i < count; ++i) to[i] = i < fresh ? static_cast<T>(draw(engine)) : to[i - fresh];
}

/// An array between two margins of a NaN that no arithmetic makes. So a stray read spoils the result, and a stray write
/// is seen, where either would otherwise go unnoticed or crash.
class GuardedArray {
 public:
  explicit GuardedArray(const Extents<4>& extents)
      : memory_(uninitialized<Tensor<float, 1>>(Extents<1>(checked_size("bench", extents) + 2 * margin))),
        view(memory_.data() + margin, extents) {
    reset();
  }

  void reset() { std::fill(memory_.begin(), memory_.end(), std::bit_cast<float>(guard)); }
  static bool is_guard(float value) { return std::bit_cast<std::uint32_t>(value) == guard; }

  /// The offset from the first element of a margin's element that was written, if there is one.
  std::optional<Index> stray_write() const {
    for (Index i = 0; i < margin; ++i) {
      for (const Index offset : {view.size() + i, -1 - i}) {
        if (!is_guard(view.data()[offset])) return offset;
      }
    }
    return std::nullopt;
  }

 private:
  static constexpr Index margin = 16384;
  static constexpr std::uint32_t guard = 0x7FC0FFEE;
  Tensor<float, 1> memory_;

 public:
  const View<float, 4> view;
};

/// The same workload always has the same values.
class Arrays {
 public:
  explicit Arrays(const Workload& w)
      : workload(w),
        options(w.options()),
        q({w.batch, w.heads, w.queries, w.features}),
        k({w.batch, w.kv_heads, w.keys, w.features}),
        v(k.view.extents()),
        out(q.view.extents()) {
    std::mt19937 engine(1);
    fill_normal(q.view.data(), q.view.size(), engine, w.query_gain);
    for (const GuardedArray* array : {&k, &v}) fill_normal(array->view.data(), array->view.size(), engine);
    if (w.score_offset != 0) offset_scores();
    if (w.hidden_nan) plant_nan();
    if (w.half) half_k_ = round_to_half(k.view), half_v_ = round_to_half(v.view);
  }
  Arrays(const Arrays&) = delete;
  Arrays& operator=(const Arrays&) = delete;
  ~Arrays() = default;

  heed::bench::Call call(Context& context) const {
    return {
        out.view,       q.view,        k.view, v.view, options, context, scale(), workload.window, workload.key_lengths,
        half_k_.view(), half_v_.view()};
  }

  const Workload workload;
  const AttentionOptions options;
  GuardedArray q;
  GuardedArray k;
  GuardedArray v;
  GuardedArray out;

 private:
  float scale() const { return static_cast<float>(1 / std::sqrt(static_cast<double>(workload.features))); }

  void offset_scores() const {
    const float root = std::sqrt(std::abs(workload.score_offset) / scale());
    for (Index i = 0; i < q.view.size(); i += workload.features) q.view.data()[i] = root;
    for (Index i = 0; i < k.view.size(); i += workload.features)
      k.view.data()[i] = std::copysign(root, workload.score_offset);
  }

  /// In the padding; in the last key under a causal mask, which only the last query sees; and in the first under a
  /// window, which only the first few do.
  void plant_nan() const {
    for_each_index(k.view.extents(), [&](const Extents<4>& at) {
      const Index length = workload.length(at[0]);
      if (at[2] < length && !(workload.causal && at[2] == length - 1) && !(workload.window > 0 && at[2] == 0)) return;
      k.view(at[0], at[1], at[2], at[3]) = v.view(at[0], at[1], at[2], at[3]) = std::nanf("");
    });
  }

  static Tensor<Eigen::half, 4> round_to_half(const View<float, 4>& values) {
    Tensor<Eigen::half, 4> rounded(values);
    copy_elements(rounded.view(), values);
    return rounded;
  }

  Tensor<Eigen::half, 4> half_k_;
  Tensor<Eigen::half, 4> half_v_;
};

}  // namespace heed::detail::bench
