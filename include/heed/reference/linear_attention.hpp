// Linear attention a token at a time, to be read. It shares only its checks with the kernel.
#pragma once

#include "heed/problem/linear_problem.hpp"
#include "heed/reference/attention.hpp"

namespace heed::reference {

/// What heed::linear_attention computes.
///
/// Use: heed::Tensor<float, 4> memory({1, 8, 64, 64}); auto y = heed::reference::linear_attention(q, k, v, memory);
template <Dense Q, Dense K, Dense V, Dense State>
[[nodiscard]] auto linear_attention(const Q& q, const K& k, const V& v, State&& state,
                                    const LinearAttentionOptions& options = {}) {
  using T = detail::ComputeOf<Q>;
  detail::check_ranks<Q, K, V>();
  const detail::Input queries(detail::with_axes<detail::axes_of<K>>(q));
  const detail::Input keys(k);
  const detail::Input values(detail::with_axes<detail::axes_of<K>>(v));
  const auto states = detail::with_rank<4>(view(state));
  const auto problem =
      detail::checked_linear_problem("reference::linear_attention", *queries, *keys, *values, states, options);
  using Result = detail::ResultLike<detail::InputType<Q, detail::axes_of<K>>>;
  auto out = detail::zeros_of<Result>(problem.output());
  const Index group = problem.heads() / values->extents[1];
  for (Index b = 0; b < problem.layout.sequences(); ++b) {
    const detail::Placement place = problem.layout.place(b);
    for (Index head = 0; head < values->extents[1]; ++head) {
      auto s = detail::tokens_of<T>(states, {b, 0, problem.features()}, head);
      for (Index t = place.start; t < place.start + place.valid; ++t) {
        const auto column = [&](const detail::AnyView& array, Index of_head, Index size) {
          Eigen::Vector<T, Eigen::Dynamic> token(size);
          for (Index f = 0; f < size; ++f) token[f] = array.read<T>(place.batch, of_head, t, f);
          return token;
        };
        const auto key = column(*keys, problem.head_of(*keys, head * group), s.rows());
        auto update = column(*values, head, s.cols());
        if (problem.log_decay.given()) {
          const auto log_decay = column(problem.log_decay, head, s.rows());
          for (Index f = 0; f < s.rows(); ++f) s.row(f) *= std::exp(log_decay[f]);
        }
        if (problem.beta.given()) update = column(problem.beta, head, 1)[0] * (update - s.transpose() * key).eval();
        s += key * update.transpose();
        for (Index h = head * group; h < (head + 1) * group; ++h) {
          const Matrix<T> row =
              static_cast<T>(problem.scale) * column(*queries, problem.head_of(*queries, h), s.rows()).transpose() * s;
          detail::copy_elements(view(row), detail::heads_of(out)[place.batch][h].slice(0, t, t + 1));
        }
      }
      detail::copy_elements(view(s), states[b][head]);
    }
  }
  return detail::like_values<V>(std::move(out));
}

}  // namespace heed::reference
