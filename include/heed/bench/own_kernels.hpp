// The kernels that a user's are timed beside.
#pragma once

#include <memory>

#include "heed/attention/attention.hpp"
#include "heed/attention/backward.hpp"
#include "heed/bench/kernel.hpp"
#include "heed/reference/attention.hpp"

namespace heed::detail::bench {

inline bool run_heed(const Call& call) {
  if (call.half_k.size() > 0) {
    attention_into(call.out, call.q, call.half_k, call.half_v, call.options, call.context);
  } else {
    attention_into(call.out, call.q, call.k, call.v, call.options, call.context);
  }
  return true;
}

/// It stores a head's scores several times over, so it does not take a long sequence.
inline bool run_textbook(const Call& call) {
  if (call.q.extent(2) * call.k.extent(2) > Index{1} << 24) return false;
  const Tensor<float, 4> out = reference::attention(call.q, call.k, call.v, call.options);
  std::copy(out.begin(), out.end(), call.out.data());
  return true;
}

/// heed's backward pass reads a state of its own, and writes to tensors of its own.
inline Prepared prepare_heed_backward(const Call& call) {
  const auto state = std::make_shared<AttentionState<float>>();
  const auto grads = std::make_shared<AttentionGradients<float>>();
  const auto load = [&call, state] {
    attention_forward_into(*state, call.q, call.k, call.v, call.options, call.context);
  };
  const auto run = [&call, state, grads] {
    attention_backward_into(*grads, call.grad_out, call.q, call.k, call.v, *state, call.options, call.context);
  };
  const auto fetch = [&call, grads] {
    call.grad_q.assign(grads->q), call.grad_k.assign(grads->k), call.grad_v.assign(grads->v);
  };
  return {load, run, fetch};
}

/// For each pass that the added kernels have. The first of a pass is its baseline.
inline std::vector<Kernel> own_kernels() {
  const auto& added = added_kernels();
  const auto backward = std::ranges::count_if(added, [](const Kernel& kernel) { return kernel.options.backward; });
  std::vector<Kernel> kernels;
  if (added.empty() || backward < std::ssize(added))
    kernels = {{"heed", with_no_preparation(run_heed)}, {"textbook", with_no_preparation(run_textbook)}};
  if (backward > 0) kernels.push_back({"heed", prepare_heed_backward, {.backward = true}});
  return kernels;
}

}  // namespace heed::detail::bench
