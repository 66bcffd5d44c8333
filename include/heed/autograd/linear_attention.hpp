// Linear attention on Vars. It has no derivative, and it changes its state in place, which a failed call must undo.
#pragma once

#include "heed/attention/linear_attention.hpp"
#include "heed/autograd/var.hpp"

namespace heed {
namespace detail {

/// A copy of a cache, which is put back unless the call succeeds.
template <class S>
class DeltaNetBackup : public UndoableChange {
 public:
  DeltaNetBackup(DeltaNetCache<S>& cache, Workspace& workspace)
      : UndoableChange(cache.link),
        cache_(cache),
        state_(copy_of<Mode::running>(workspace, cache.state.view())),
        recent_(copy_of<Mode::running>(workspace, cache.recent.view())) {
    if (workspace.is_reserving) forget();  // A dry run copies nothing, and changes nothing.
  }
  DeltaNetBackup(DeltaNetBackup&&) = delete;
  ~DeltaNetBackup() override {
    if (!is_pending() || cache_.state.extents() != state_.extents() || cache_.recent.extents() != recent_.extents())
      return;
    copy_elements(values(state_), cache_.state.view());
    copy_elements(values(recent_), cache_.recent.view());
  }

 private:
  DeltaNetCache<S>& cache_;
  Var<S, 4, Mode::running> state_;
  Var<S, 3, Mode::running> recent_;
};

/// Call this before a change to a cache. The first copy serves for the whole call.
template <class S>
void back_up(DeltaNetCache<S>& cache, Workspace& workspace) {
  if (!cache.link.is_pending()) workspace.hold<DeltaNetBackup<S>>(cache, workspace);
}

}  // namespace detail

template <AnyVar Q, class State>
[[nodiscard]] Q linear_attention(const Q& q, const Q& k, const Q& v, State&& cache,
                                 const LinearAttentionOptions& options = {}) {
  static_assert(!detail::records<Q>, "heed::linear_attention has no derivative, so it cannot be recorded");
  constexpr bool is_cache = std::is_same_v<State, DeltaNetCache<typename Q::Scalar>&>;
  static_assert(is_cache, "heed::linear_attention: in a module, keep the state in a named DeltaNetCache of q's type");
  if constexpr (is_cache) {
    detail::Workspace& workspace = detail::workspace_of(q, k, v);
    const detail::LinearCall call("linear_attention", detail::values(q), detail::values(k), detail::values(v),
                                  cache.state, options);
    Q y = detail::fresh<typename Q::Scalar, Q::rank, Q::mode>(workspace, call.problem.output());
    auto out = detail::writable(y);
    detail::back_up(cache, workspace);
    call.run(out, workspace.context());
    return y;
  } else {
    return q;
  }
}

}  // namespace heed
