// Reductions, softmax and the loss on Vars, each with its derivative. Where a Tensor gives a number, a Var gives a Var
// of rank 0.
#pragma once

#include "heed/autograd/elementwise.hpp"
#include "heed/ops/cross_entropy.hpp"
#include "heed/ops/softmax.hpp"

namespace heed {
namespace detail {

template <class How, class T, int Rank, Mode M>
auto reduce_var(const char* function, const Var<T, Rank, M>& x, Axis axis) {
  Workspace& workspace = workspace_of(x);
  const int along = checked_axis(function, axis, x.extents());
  auto y = fresh<ReducedType<How, T>, Rank - 1, M>(workspace, without_axis(x.extents(), along));
  auto out = writable(y);
  reduce_into<How>(function, workspace.context(), out, values(x), axis);
  if constexpr (Differentiable<decltype(y)> && (std::is_same_v<How, Add> || std::is_same_v<How, Mean>)) {
    record(y, x, [along, extents = x.extents()](Backprop& /*back*/, auto g) {
      if (std::is_same_v<How, Mean>) g /= extents[along];
      return g.unsqueeze(along).broadcast(extents);
    });
  } else if constexpr (Differentiable<decltype(y)>) {  // As in PyTorch's amax, equal extremes share the gradient.
    record(y, x, [along, x, y](Backprop& back, auto g) {
      const auto is_chosen = where(back.read(x) == back.read(y).unsqueeze(along), T(1), T(0));
      return times(over(std::move(g), sum(is_chosen, along)).unsqueeze(along), is_chosen);
    });
  }
  return y;
}

/// The largest or the smallest of all the elements, or their sum, one axis after another.
template <class How, class T, int Rank, Mode M>
auto reduce_all_var(const char* function, const Var<T, Rank, M>& x) {
  if constexpr (Rank > 1 && (std::is_same_v<How, Add> || std::is_same_v<How, Mean>)) {
    return reduce_all_var<How>(function, reduce_var<How>(function, x, -1));
  } else {
    return reduce_var<How>(function, x.reshape(x.size()), 0);
  }
}

}  // namespace detail

// clang-format off
[[nodiscard]] auto sum(const AnyVar auto& x) { return detail::reduce_all_var<detail::Add>("sum", x); }
[[nodiscard]] auto sum(const AnyVar auto& x, Axis axis) { return detail::reduce_var<detail::Add>("sum", x, axis); }
[[nodiscard]] auto mean(const AnyVar auto& x) { return detail::reduce_all_var<detail::Mean>("mean", x); }
[[nodiscard]] auto mean(const AnyVar auto& x, Axis axis) { return detail::reduce_var<detail::Mean>("mean", x, axis); }
[[nodiscard]] auto max(const AnyVar auto& x) { return detail::reduce_all_var<detail::Maximum>("max", x); }
[[nodiscard]] auto max(const AnyVar auto& x, Axis axis) { return detail::reduce_var<detail::Maximum>("max", x, axis); }
[[nodiscard]] auto min(const AnyVar auto& x) { return detail::reduce_all_var<detail::Minimum>("min", x); }
[[nodiscard]] auto min(const AnyVar auto& x, Axis axis) { return detail::reduce_var<detail::Minimum>("min", x, axis); }
[[nodiscard]] auto argmax(const AnyVar auto& x) { return detail::reduce_all_var<detail::Argmax>("argmax", x); }
[[nodiscard]] auto argmax(const AnyVar auto& x, Axis axis) { return detail::reduce_var<detail::Argmax>("argmax", x, axis); }
// clang-format on

template <AnyVar X>
[[nodiscard]] X softmax(const X& x, Axis axis = -1) {
  X y = detail::fresh_as(x);
  softmax_into(detail::writable(y), detail::values(x), axis, detail::workspace_of(x).context());
  if constexpr (detail::records<X>) {
    detail::record(y, x, [y, along = static_cast<int>(axis.number)](detail::Backprop& back, auto g) {
      const auto weighted = sum(detail::times(g, back.read(y)), along).unsqueeze(along);
      return detail::times(std::move(g) - weighted, back.read(y));
    });
  }
  return y;
}

template <AnyVar X>
[[nodiscard]] X log_softmax(const X& x, Axis axis = -1) {
  X y = detail::fresh_as(x);
  log_softmax_into(detail::writable(y), detail::values(x), axis, detail::workspace_of(x).context());
  if constexpr (detail::records<X>) {
    detail::record(y, x, [y, along = static_cast<int>(axis.number)](detail::Backprop& back, auto g) {
      return g - detail::times(sum(g, along).unsqueeze(along), exp(back.read(y)));
    });
  }
  return y;
}

template <class T, int Rank, Mode M, class Ids = std::initializer_list<Index>>
[[nodiscard]] Var<T, 0, M> cross_entropy(const Var<T, Rank, M>& logits, const Ids& targets,
                                         const CrossEntropyOptions& options = {}) {
  Context& context = detail::workspace_of(logits, targets).context();
  const auto gradient = detail::fresh_like(logits, logits.extents());
  const auto loss = detail::fresh_like(logits, Extents<0>());
  detail::writable(loss)() =
      cross_entropy_into(detail::writable(gradient), detail::values(logits), detail::values(targets), options, context);
  if constexpr (M == Mode::recording) {
    detail::record(loss, logits, [gradient](detail::Backprop& back, auto g) {
      return detail::values(g)() == 1 ? back.read(gradient) : detail::times(g, back.read(gradient));
    });
  }
  return loss;
}

template <class T, int Rank, Mode M>
[[nodiscard]] auto masked_mean(const Var<T, Rank, M>& x, const MaskArray auto& keep) {
  const auto y = detail::fresh_like(x, detail::without_axis(x.extents(), Rank - 2));
  masked_mean_into(detail::writable(y), detail::values(x), detail::values(keep),
                   detail::workspace_of(x, keep).context());
  if constexpr (M == Mode::recording) {
    detail::record_step(y, [mask = detail::lift(keep, x), slot = detail::slot_of(x)](detail::Backprop& back, auto g) {
      const auto is_kept = (back.read(mask) != 0).reshape(detail::without_axis(slot.extents, Rank - 1)).unsqueeze(-1);
      const auto shares = (g / sum(where(is_kept, T(1), T(0)), -2)).unsqueeze(-2);
      back.accumulate(slot, [&](const View<T, Rank>& dx, bool adds) {
        if (adds) return back.store<T, Rank>({dx, true}, detail::values(where(is_kept, shares, 0)));
        detail::map_into<detail::Where>("backward", back.context, dx, detail::values(is_kept), detail::values(shares),
                                        0);
      });
    });
  }
  return y;
}

}  // namespace heed
