// How far an element of a kernel's result may be from the right value. Rounding errors follow the sizes of the terms
// that are summed, which may cancel, so those sizes are estimated from the inputs and the attention weights.
#pragma once

#include <array>
#include <cmath>

#include "heed/attention/backward.hpp"
#include "heed/bench/arrays.hpp"

namespace heed::detail::bench {

class AllowedError {
 public:
  explicit AllowedError(const Arrays& arrays) : widening_(score_size(arrays)) {
    const Workload& w = arrays.workload;
    const Eigen::ArrayXd ones = Eigen::ArrayXd::Ones(w.features);
    const Eigen::ArrayXd values = w.from_file ? sizes_of_features(arrays.v.view) : ones;
    rounding_ = w.type == Type::half ? 3e-3 : w.type == Type::bfloat16 ? 3e-2 : 0;
    if (w.type == Type::half) underflow_ = 0x1p-24 * std::sqrt(static_cast<double>(max(w.heads * w.queries, w.keys)));
    if (!w.backward) {
      features_ = {values.maxCoeff() * ones};
    } else {
      const double value = std::sqrt(values.square().mean());
      features_ = {value * sizes_of_features(arrays.k.view).max(1), value * sizes_of_features(arrays.q.view).max(1),
                   ones};
    }
    if (w.backward || rounding_ > 0) weigh_rows(arrays);
  }

  /// For element `i`, in row-major order, of the output or of one of the three gradients.
  double of(std::size_t result, Index i, double right, double tolerance) const {
    const Index width = features_[result].size();
    const double unit = features_[result][i % width];
    const double row = rows_[result].size() > 0 ? rows_[result][i / width] : 1;
    const double stored = std::isnan(right) ? 0 : std::abs(right) / 4;
    return tolerance * widening_ * std::max(unit * std::max(row, 1.0), result > 0 ? stored : 0) +
           rounding_ * (unit * row + stored) + underflow_;
  }

 private:
  /// Independent errors add in squares, so each row gets a bound on the root of its sum of squared weights. A query's
  /// sum is at most its largest weight. A key's is at most the sum of its weights times their queries' largest, which
  /// is the gradient of V if that of the output holds those.
  void weigh_rows(const Arrays& arrays) {
    const Call call = arrays.call();
    const auto state = attention_forward(call.q, call.k, call.v, call.options, call.context);
    Tensor<float, 3> largest = state.sum;
    for (float& x : largest) x = x > 1 ? 1 / x : 1;
    const auto roots = [](const Tensor<float, 3>& x) -> Eigen::ArrayXd {
      return Eigen::ArrayXf::Map(x.data(), x.size()).unaryExpr([](float y) {
        return y >= 0 ? std::sqrt(double{y}) : 1;
      });
    };
    rows_[0] = roots(largest);
    if (!arrays.workload.backward) return;
    const auto spread = largest.unsqueeze(3).broadcast(call.q.extents());
    const auto grads = attention_backward(spread, call.q, call.k, call.v, state, call.options, call.context);
    rows_[1] = rows_[2] = roots(Tensor(grads.v.permute(3, 0, 1, 2)[0]));
  }

  /// Each feature's root mean square, or a quarter of its largest magnitude if that is more. Both are about 1 for many
  /// draws from N(0, 1). NaN counts as 0.
  static Eigen::ArrayXd sizes_of_features(const View<float, 4>& x) {
    const Eigen::ArrayXXf sizes =
        Eigen::ArrayXXf::Map(x.data(), x.extent(3), x.size() / x.extent(3)).unaryExpr([](float value) {
          return std::isnan(value) ? 0 : std::abs(value);
        });
    return sizes.square().rowwise().mean().sqrt().max(sizes.rowwise().maxCoeff() / 4).cast<double>();
  }

  /// A score's rounding error, and so a weight's, grows with the score. This is 1 for plain inputs.
  static double score_size(const Arrays& arrays) {
    const Workload& w = arrays.workload;
    if (!w.from_file) return std::max({1.0F, w.query_gain, (std::abs(w.score_offset) + w.score_rise) / 4});
    const auto longest = [&](const View<float, 4>& x) {
      return Eigen::MatrixXf::Map(x.data(), w.features, x.size() / w.features).colwise().norm().maxCoeff();
    };
    return std::max(1.0F, longest(arrays.q.view) * longest(arrays.k.view) * arrays.scale() / 16);
  }

  double widening_;                         // of the tolerance, for large scores
  double rounding_ = 0;                     // for weights and results that are stored in 16 bits
  double underflow_ = 0;                    // for terms below the range of half
  std::array<Eigen::ArrayXd, 3> features_;  // the size of a term, for each result and feature
  std::array<Eigen::ArrayXd, 3> rows_;      // the size of a sum over its terms' size, for each result and row
};

}  // namespace heed::detail::bench
