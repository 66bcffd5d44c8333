// The arrays of a workload.
#pragma once

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "heed/attention/state.hpp"
#include "heed/bench/guarded_array.hpp"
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

/// Q, K and V from a user's file. A smaller workload takes a corner of each.
using FileInputs = std::array<Tensor<float, 4>, 3>;

/// The same workload always has the same values, and goes through the same changes.
class Arrays {
 public:
  /// The most by which `change` multiplies a query's feature.
  static constexpr float largest_gain = 1.4F;

  Arrays(const Workload& w, Context& context, const FileInputs& file = {})
      : workload(w),
        options(w.options()),
        q({w.batch, w.heads, w.queries, w.features}),
        k({w.batch, w.kv_heads, w.keys, w.features}),
        v(k.view.extents()),
        out(q.view.extents()),
        grad_out(if_backward(q.view.extents())),
        log_sum_exp(if_backward({w.batch, w.heads, w.queries, 1})),
        grad_q(if_backward(q.view.extents())),
        grad_k(if_backward(k.view.extents())),
        grad_v(if_backward(k.view.extents())),
        context_(context) {
    w.from_file ? copy_corners(file) : draw();
    fill_normal(grad_out.view.data(), grad_out.view.size(), engine_);
    for (const GuardedArray* array : {&q, &k, &v, &grad_out}) round(array->view);
    if (w.half) half_k_ = rounded_to<Eigen::half>(k.view), half_v_ = rounded_to<Eigen::half>(v.view);
    if (w.backward) run_forward();
  }
  Arrays(Arrays&&) = delete;

  Call call() const {
    return {out.view,
            q.view,
            k.view,
            v.view,
            options,
            context_,
            scale(),
            workload.window,
            workload.key_lengths,
            half_k_.view(),
            half_v_.view(),
            grad_out.view,
            log_sum_exp.view.permute(3, 0, 1, 2)[0],
            grad_q.view,
            grad_k.view,
            grad_v.view};
  }

  /// What a kernel must write.
  std::vector<const GuardedArray*> results() const {
    return workload.backward ? std::vector{&grad_q, &grad_k, &grad_v} : std::vector{&out};
  }

  /// Of all that a kernel must leave as it is, with the margins.
  std::vector<std::size_t> input_checksums() const {
    if (!workload.backward) return {q.checksum(), k.checksum(), v.checksum()};
    return {q.checksum(), k.checksum(), v.checksum(), out.checksum(), grad_out.checksum(), log_sum_exp.checksum()};
  }

  /// Gives the arrays values that they have not had, so that no earlier answer is right. Each feature of the queries
  /// gets a gain near 1, which keeps peaked scores peaked. Of K and V only one token changes, since writing them all
  /// would leave them in other caches than a real call finds them in.
  void change() {
    if (first_q_.size() == 0) first_q_ = Tensor(q.view);
    std::uniform_real_distribution<float> draw_gain(2 - largest_gain, largest_gain);
    Eigen::ArrayXf gains(workload.features);
    for (float& gain : gains) gain = draw_gain(engine_);
    const auto columns = [&](float* x) { return Eigen::ArrayXXf::Map(x, gains.size(), q.view.size() / gains.size()); };
    columns(q.view.data()) = columns(first_q_.data()).colwise() * gains;
    round(q.view);
    if (negated_token_ >= 0) negate_token();
    negated_token_ = static_cast<Index>(engine_() % static_cast<std::uint32_t>(workload.keys));
    negate_token();
    if (workload.backward) run_forward();
  }

  float scale() const { return static_cast<float>(1 / std::sqrt(static_cast<double>(workload.features))); }

  const Workload workload;
  const AttentionOptions options;
  const GuardedArray q;
  const GuardedArray k;
  const GuardedArray v;
  const GuardedArray out;
  const GuardedArray grad_out;
  const GuardedArray log_sum_exp;
  const GuardedArray grad_q;
  const GuardedArray grad_k;
  const GuardedArray grad_v;

 private:
  Extents<4> if_backward(const Extents<4>& extents) const {
    return workload.backward ? extents : Extents<4>(0, 0, 0, 1);
  }

  void copy_corners(const FileInputs& file) const {
    const View<float, 4> arrays[] = {q.view, k.view, v.view};
    for (std::size_t i = 0; i < 3; ++i)
      arrays[i].assign(View<const float, 4>(file[i].data(), arrays[i].extents(), file[i].view().strides()));
  }

  void draw() {
    const Workload& w = workload;
    fill_normal(q.view.data(), q.view.size(), engine_, w.query_gain);
    for (const GuardedArray* array : {&k, &v}) fill_normal(array->view.data(), array->view.size(), engine_);
    if (w.score_offset != 0 || w.score_rise != 0 || w.heavy_ends) shift_scores();
    if (w.hidden_nan) plant_nan();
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

  void negate_token() {
    const auto negate = [&](const auto& array) {
      for_each_index(Extents<3>(array.extent(0), array.extent(1), array.extent(3)), [&](const Extents<3>& at) {
        auto& value = array(at[0], at[1], negated_token_, at[2]);
        value = -value;
      });
    };
    negate(k.view), negate(v.view), negate(half_k_.view()), negate(half_v_.view());
  }

  /// What a backward kernel would have kept from its forward pass.
  void run_forward() const {
    const auto state = attention_forward(q.view, k.view, v.view, options, context_);
    out.view.assign(state.output);
    round(out.view);
    log_sum_exp.view.permute(3, 0, 1, 2)[0].assign(heed::log_sum_exp(state));
  }

  void round(const View<float, 4>& values) const {
    if (workload.type == Type::half) rounded_to<Eigen::half>(values);
    if (workload.type == Type::bfloat16) rounded_to<Eigen::bfloat16>(values);
  }

  /// Rounds `values` too.
  template <class T>
  static Tensor<T, 4> rounded_to(const View<float, 4>& values) {
    Tensor<T, 4> rounded(values);
    copy_elements(rounded.view(), values);
    return rounded;
  }

  Context& context_;
  std::mt19937 engine_{1};
  Tensor<float, 4> first_q_;
  Index negated_token_ = -1;
  Tensor<Eigen::half, 4> half_k_;
  Tensor<Eigen::half, 4> half_v_;
};

}  // namespace heed::detail::bench
