// The functions that move a Var's elements, each with its derivative.
#pragma once

#include <array>

#include "heed/autograd/elementwise.hpp"
#include "heed/core/heads.hpp"
#include "heed/ops/embedding.hpp"
#include "heed/ops/indexing.hpp"

namespace heed {
namespace detail {

/// Two arrays, of which at least one is a Var.
template <class X, class Y>
concept VarPair = TensorLike<X> && TensorLike<Y> &&(AnyVar<X> || AnyVar<Y>);

/// `y` holds the elements of x at these indices, so its gradient is added back to those places.
template <Taking How, class Y, class X, class Indices>
void record_take(const Y& y, const X& x, const Indices& indices, Axis axis) {
  if constexpr (Differentiable<X>) {
    record_step(y, [slot = slot_of(x), indices, axis](Backprop& back, auto g) {
      back.accumulate(slot, [&]<class To>(const To& dx, bool adds) {
        if (!adds) fill_with_zeros(dx, back.context);
        TakeInputs<To, ValuesOf<Indices>, How>("backward", dx, values(indices), axis, back.context)
            .scatter_add(values(g), back.context);
      });
    });
  }
}

template <Taking How, class X, class Indices>
auto take_vars(const char* function, const X& array, const Indices& which, Axis axis) {
  constexpr Mode mode = mode_of<X, Indices>;
  Workspace& workspace = workspace_of(array, which);
  const auto x = lift<mode_of<X>>(workspace, array);
  const auto indices = lift<mode>(workspace, which);
  using Inputs = TakeInputs<ValuesOf<decltype(x)>, ValuesOf<decltype(indices)>, How>;
  const Inputs inputs(function, values(x), values(indices), axis, workspace.context());
  auto y = fresh_in_order_of<ScalarOf<decltype(x)>, Inputs::Result::rank, mode>(values(x), workspace, inputs.x.extents);
  auto out = writable(y);
  inputs.run(out, workspace.context());
  record_take<How>(y, x, indices, axis);
  return y;
}

}  // namespace detail

/// What `top_k` gives for a Var.
template <class T, int Rank, Mode M>
struct TopKVars {
  Var<T, Rank, M> values;              // the largest first
  Var<std::int64_t, Rank, M> indices;  // where each stood along the axis
};

template <TensorLike X, class Indices = std::initializer_list<Index>>
[[nodiscard]] auto take(const X& x, const Indices& indices, Axis axis) requires(AnyVar<X> || AnyVar<Indices>) {
  return detail::take_vars<detail::Taking::slices>("take", x, indices, axis);
}

template <class X, class Indices>
[[nodiscard]] auto take_along_axis(const X& x, const Indices& indices, Axis axis) requires detail::VarPair<X, Indices> {
  return detail::take_vars<detail::Taking::along_axis>("take_along_axis", x, indices, axis);
}

template <TensorLike Table, class Ids>
[[nodiscard]] auto embedding(const Table& table, const Ids& ids) requires(AnyVar<Table> || AnyVar<Ids>) {
  static_assert(Table::rank == 2, "heed::embedding: the table must be a matrix");
  const detail::CheckedIds checked("embedding", detail::values(ids), table.extent(0));
  return detail::take_vars<detail::Taking::slices>("embedding", table, ids, 0);
}

template <class X, class Values, class Indices = std::initializer_list<Index>>
[[nodiscard]] auto index_add(X&& x, const Indices& indices, const Values& values,
                             Axis axis) requires detail::VarPair<X, Values> {
  constexpr Mode mode = detail::mode_of<X, Values>;
  detail::Workspace& workspace = detail::workspace_of(x, indices, values);
  const auto base = detail::as_operand<mode>(workspace, std::forward<X>(x));
  const auto added = detail::lift<mode>(workspace, values);
  const auto places = detail::lift<mode>(workspace, indices);
  detail::check_element_types<detail::ValuesOf<decltype(base)>, detail::ValuesOf<decltype(added)>>();
  auto y = detail::is_sole_owner(base) ? base : detail::copy_of<mode>(workspace, detail::values(base));
  detail::TakeInputs("index_add", detail::values(y), detail::values(places), axis, workspace.context())
      .scatter_add(detail::values(added), workspace.context());
  if constexpr (detail::Differentiable<decltype(y)>) {
    detail::record_step(y, [dx = detail::slot_of(base), dvalues = detail::slot_of(added), places, axis](
                               detail::Backprop& back, auto g) {
      if (dvalues) back.add(dvalues, take(g, back.read(places), axis));
      back.add(dx, std::move(g));
    });
  }
  return y;
}

/// `nonzero` of a Var. In `reserve`, which has no values, it gives every element's indices.
template <class T, int Rank, Mode M>
[[nodiscard]] auto nonzero(const Var<T, Rank, M>& x) {
  detail::Workspace& workspace = detail::workspace_of(x);
  const Index count = detail::count_nonzero(detail::values(x));
  std::array<Var<std::int64_t, 1, M>, detail::to_size(Rank)> all;
  std::array<std::int64_t*, detail::to_size(Rank)> places{};
  for (std::size_t i = 0; i < all.size(); ++i) {
    all[i] = detail::fresh<std::int64_t, 1, M>(workspace, Extents<1>(workspace.is_reserving ? x.size() : count));
    places[i] = detail::writable(all[i]).data();
  }
  detail::find_nonzero(detail::values(x), count, places);
  return all;
}

template <class T, int Rank, Mode M>
[[nodiscard]] TopKVars<T, Rank, M> top_k(const Var<T, Rank, M>& x, Index k, Axis axis = -1) {
  detail::Workspace& workspace = detail::workspace_of(x);
  const detail::WideView lines = detail::values(x);
  const auto extents = detail::top_k_extents(lines, k, detail::erased_axis<View<T, Rank>>("top_k", axis, lines));
  TopKVars<T, Rank, M> top{detail::fresh<T, Rank, M>(workspace, extents),
                           detail::fresh<std::int64_t, Rank, M>(workspace, extents)};
  top_k_into(detail::writable(top.values), detail::writable(top.indices), detail::values(x), k, axis,
             workspace.context());
  detail::record_take<detail::Taking::along_axis>(top.values, x, top.indices, axis);
  return top;
}

template <class X, class Y>
[[nodiscard]] auto concat(const X& x, const Y& y, Axis axis) requires detail::VarPair<X, Y> {
  detail::Workspace& workspace = detail::workspace_of(x, y);
  const auto first = detail::lift<detail::mode_of<X>>(workspace, x);
  const auto second = detail::lift<detail::mode_of<Y>>(workspace, y);
  const detail::ConcatInputs inputs(detail::values(first), detail::values(second), axis);
  auto joined = detail::fresh_in_order_of<detail::ScalarOf<decltype(first)>, X::rank, detail::mode_of<X, Y>>(
      detail::values(first), workspace, inputs.extents());
  auto out = detail::writable(joined);
  inputs.run(out, workspace.context());
  if constexpr (detail::Differentiable<decltype(joined)>) {
    const auto along = static_cast<int>(axis.number);
    detail::record_step(joined, [dx = detail::slot_of(first), dy = detail::slot_of(second), along,
                                 cut = x.extent(along)](detail::Backprop& back, auto g) {
      back.add(dx, g.slice(along, 0, cut));
      back.add(dy, g.slice(along, cut, g.extent(along)));
    });
  }
  return joined;
}

template <AnyVar X>
[[nodiscard]] auto split_heads(X x, Index heads) {
  return detail::var_of<X::mode>(split_heads(detail::values(x), heads), std::move(detail::PrivateAccess::of(x).block));
}

template <class T, Mode M>
[[nodiscard]] Var<T, 3, M> merge_heads(const Var<T, 4, M>& x) {
  return x.permute(0, 2, 1, 3).reshape(x.extent(0), x.extent(2), x.extent(1) * x.extent(3));
}

}  // namespace heed
