// The arrays of a workload.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <optional>
#include <random>
#include <string_view>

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

/// An array between two margins of a signalling NaN, which no arithmetic makes or leaves as it is. So a stray read
/// spoils the result, and a stray write is seen, where either would otherwise go unnoticed or crash.
class GuardedArray {
 public:
  explicit GuardedArray(const Extents<4>& extents)
      : memory_(uninitialized<Tensor<float, 1>>(Extents<1>(checked_size("bench", extents) + 2 * margin))),
        view(memory_.data() + margin, extents) {
    reset();
  }

  void reset() {
    for (float& element : memory_) std::memcpy(&element, &guard, sizeof guard);
  }

  /// Arithmetic on a NaN keeps its payload, and sets its quiet bit.
  static bool comes_from_guard(float value) { return (std::bit_cast<std::uint32_t>(value) & ~0x400000U) == guard; }

  std::size_t checksum() const {
    return std::hash<std::string_view>()(
        {reinterpret_cast<const char*>(memory_.data()), to_size(memory_.size() * size_of<float>)});
  }

  /// The offset from the first element of a margin's element that was written, if there is one.
  std::optional<Index> stray_write() const {
    for (Index i = 0; i < margin; ++i) {
      for (const Index offset : {view.size() + i, -1 - i}) {
        if (load_unaligned<std::uint32_t>(reinterpret_cast<const std::byte*>(view.data() + offset)) != guard)
          return offset;
      }
    }
    return std::nullopt;
  }

 private:
  static constexpr Index margin = 16384;
  static constexpr std::uint32_t guard = 0x7FA0FFEE;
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
    fill();
  }
  Arrays(Arrays&&) = delete;

  heed::bench::Call call(Context& context) const {
    return {
        out.view,       q.view,        k.view, v.view, options, context, scale(), workload.window, workload.key_lengths,
        half_k_.view(), half_v_.view()};
  }

  /// Says whether a kernel has written to Q, K or V, or to their margins; and if so, undoes that.
  bool restore_inputs() {
    if (checksums() == checksums_) return false;
    for (GuardedArray* array : {&q, &k, &v}) array->reset();
    fill();
    return true;
  }

  const Workload workload;
  const AttentionOptions options;
  GuardedArray q;
  GuardedArray k;
  GuardedArray v;
  GuardedArray out;

 private:
  float scale() const { return static_cast<float>(1 / std::sqrt(static_cast<double>(workload.features))); }

  std::array<std::size_t, 3> checksums() const { return {q.checksum(), k.checksum(), v.checksum()}; }

  void fill() {
    const Workload& w = workload;
    std::mt19937 engine(1);
    fill_normal(q.view.data(), q.view.size(), engine, w.query_gain);
    for (const GuardedArray* array : {&k, &v}) fill_normal(array->view.data(), array->view.size(), engine);
    if (w.score_offset != 0 || w.score_rise != 0 || w.heavy_ends) shift_scores();
    if (w.hidden_nan) plant_nan();
    if (w.half) half_k_ = round_to_half(k.view), half_v_ = round_to_half(v.view);
    checksums_ = checksums();
  }

  /// Feature 0 of every query is the same, so that of a key adds a term to all its scores. Whole numbers keep the term
  /// exact in formats of few bits.
  void shift_scores() const {
    constexpr float gain = 8;
    const Workload& w = workload;
    for (Index i = 0; i < q.view.size(); i += w.features) q.view.data()[i] = gain;
    for_each_index(Extents<3>(w.batch, w.kv_heads, w.keys), [&](const Extents<3>& at) {
      float term = w.score_offset + w.score_rise * static_cast<float>(at[2]) / static_cast<float>(w.keys);
      if (w.heavy_ends && (at[2] == 0 || at[2] == w.length(at[0]) - 1))
        term += std::log(static_cast<float>(w.keys)) + 1;
      k.view(at[0], at[1], at[2], 0) = std::round(term / (gain * scale()));
    });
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

  std::array<std::size_t, 3> checksums_{};
  Tensor<Eigen::half, 4> half_k_;
  Tensor<Eigen::half, 4> half_v_;
};

}  // namespace heed::detail::bench
