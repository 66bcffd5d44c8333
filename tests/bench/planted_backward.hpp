// A plain backward pass, into which one fault at a time can be planted.
#pragma once

#include <heed/bench.hpp>
#include <numeric>

namespace heed::test {

enum class BackwardFault { none, missing_scale, no_mean, last_head_only, padding_unwritten };

/// The weights, the scores' gradients and the results are rounded to a T, as a GPU's kernel rounds them.
template <class T = float>
auto planted_backward(BackwardFault fault) {
  return [fault](const bench::Call& call) {
    const Index features = call.q.extent(3);
    const Index group = call.q.extent(1) / call.k.extent(1);
    const auto dot = [&](const float& a, const float& b) { return std::inner_product(&a, &a + features, &b, 0.0F); };
    const auto rounded = [](float x) { return static_cast<float>(static_cast<T>(x)); };
    call.grad_q.assign(0);
    for (Index b = 0; b < call.q.extent(0); ++b) {
      const bool skips = fault == BackwardFault::padding_unwritten && !call.key_lengths.empty();
      const Index keys = skips ? call.key_lengths[static_cast<std::size_t>(b)] : call.k.extent(2);
      call.grad_k[b].slice(1, 0, keys).assign(0), call.grad_v[b].slice(1, 0, keys).assign(0);
    }
    detail::for_each_index(call.log_sum_exp.extents(), [&](const Extents<3>& at) {
      const Index b = at[0];
      const Index h = at[1];
      const Index i = at[2];
      if (fault == BackwardFault::last_head_only && i == 0) call.grad_v[b][h / group].assign(0);
      const float mean = fault == BackwardFault::no_mean ? 0 : dot(call.grad_out(b, h, i, 0), call.out(b, h, i, 0));
      const auto [begin, end] = call.visible(b, i);
      for (Index j = begin; j < end; ++j) {
        const float* q = &call.q(b, h, i, 0);
        const float* k = &call.k(b, h / group, j, 0);
        const float* grad_out = &call.grad_out(b, h, i, 0);
        float* grads[] = {&call.grad_q(b, h, i, 0), &call.grad_k(b, h / group, j, 0), &call.grad_v(b, h / group, j, 0)};
        const float weight = std::exp(dot(*q, *k) * call.scale - call.log_sum_exp(at));
        const float grad_score = rounded(weight * (dot(*grad_out, call.v(b, h / group, j, 0)) - mean)) *
                                 (fault == BackwardFault::missing_scale ? 1 : call.scale);
        const float stored_weight = rounded(weight);
        for (Index f = 0; f < features; ++f) {
          grads[0][f] += grad_score * k[f];
          grads[1][f] += grad_score * q[f];
          grads[2][f] += stored_weight * grad_out[f];
        }
      }
    });
    for (const auto& gradient : {call.grad_q, call.grad_k, call.grad_v}) {
      if constexpr (!std::is_same_v<T, float>) gradient.assign(Tensor<float, 4>(Tensor<T, 4>(gradient)));
    }
    return true;
  };
}

}  // namespace heed::test
