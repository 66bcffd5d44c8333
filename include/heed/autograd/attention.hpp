// Attention on Vars, with its fused derivative. A bias or sinks that are Vars get their gradients too.
#pragma once

#include "heed/attention/cached_attention.hpp"
#include "heed/autograd/attention_plan.hpp"

namespace heed {
namespace detail {

/// Room for attention's result. Each token's heads lie side by side, so that `merge_heads` copies nothing.
template <AnyVar Q>
Q fresh_heads(const Q& q, Index value_features) {
  const auto [batch, heads, tokens] = std::array{q.extent(0), q.extent(1), q.extent(2)};
  Q out = fresh_like(q, Extents<4>(batch, tokens, heads, value_features));
  PrivateAccess::of(out).view = values(out).transpose(1, 2);
  return out;
}

/// What `fresh_heads` gave for a batch of one, as [tokens, heads x features]. It consumes the handle, so that the rows
/// may be overwritten.
template <class S, Mode M>
Var<S, 2, M> joined_heads(Var<S, 4, M> heads) {
  const Index width = heads.extent(1) * heads.extent(3);
  return var_of<M>(View<const S, 2>(values(heads).data(), {heads.extent(2), width}),
                   std::move(PrivateAccess::of(heads).block));
}

/// Attention over keys and values that have no gradient, such as a cache's.
template <AnyVar Q>
Q attend_to_stored(const Q& q, const KvArray& k, const KvArray& v, const AttentionPlan& plan) {
  static_assert(!records<Q>, "heed: a cache or a projected memory has no derivative; train on whole sequences");
  Q out = fresh_heads(q, plan.problem.value_features);
  plan.run<ScalarOf<Q>>(plan.problem, {values(q), k, v, values(out), {}, {}});
  return out;
}

/// The gradient of an array among the options.
template <class S>
class OptionGradient {
 public:
  OptionGradient(const char* name, const ArrayArgument& option, bool is_asked) : name_(name), is_asked_(is_asked) {
    if (!option.has_gradient()) return;
    if (option.view().type != element_of<S>)
      fail("backward", {"a learned ", name, " must have the type of the queries"});
    if (is_asked)
      fail("backward", {"the gradient of the ", name, " was asked for, but that is learned; find it in .parameters"});
    slot_ = {typed<const S>(option.view()), *option.block()};
  }

  bool is_needed() const { return slot_ || is_asked_; }

  /// The gradients of a plain array are summed over all the calls of attention that have one.
  template <int Rank>
  void add(Backprop& back, Tensor<S, Rank>& found) const {
    if (slot_) back.add(slot_, copy_of<Mode::running>(back.workspace, found.view()).reshape(slot_.extents));
    if (!is_asked_) return;
    auto& total = std::get<Tensor<S, Rank>>(back.asked);
    if (total.size() == 0) return void(total = std::move(found));
    if (total.extents() != found.extents())
      fail("backward",
           {"the gradient of the ", name_, " was asked for, but the module has several; make them Learnable"});
    back.store<S, Rank>({total.view(), true}, found.view());
  }

 private:
  const char* name_;
  bool is_asked_;
  Slot<S, 4> slot_;
};

template <class S, Mode M>
Var<S, 4, M> attend(const Var<S, 4, M>& q, const Var<S, 4, M>& k, const Var<S, 4, M>& v, const Plan& plan) {
  if constexpr (M == Mode::running) {
    return attend_to_stored(q, {values(k)}, {values(v)}, *plan);
  } else {
    const auto out = fresh_heads(q, v.extent(3));
    const auto state =
        fresh_like(q, Extents<5>(2, q.extent(0), q.extent(1), q.extent(2), 1));  // the softmax's max and sum
    const Operands operands{values(q), {values(k)}, {values(v)}, values(out), values(state)[0], values(state)[1]};
    plan->run<S>(plan->problem, operands);
    record_step(out, [plan, operands, q, k, v, kept = std::pair(out, state)](Backprop& back, auto g) {
      const AttentionOptions& options = plan->options;
      const OptionGradient<S> bias(
          "bias", PrivateAccess::of(options.bias).values,
          back.also.bias && plan->reports_also && PrivateAccess::of(options.bias).values.given());
      const OptionGradient<S> sinks("sinks", PrivateAccess::of<const NumberList>(options.sinks).array,
                                    back.also.sinks && plan->reports_also && options.sinks.given());
      const AlsoGradients also{bias.is_needed(), sinks.is_needed()};
      check_differentiable(plan->problem, also);
      const auto dq = back.fresh_for(slot_of(q)), dk = back.fresh_for(slot_of(k)), dv = back.fresh_for(slot_of(v));
      Tensor<S, 4> dbias;
      Tensor<S, 1> dsinks;
      differentiate(plan->problem, {operands, values(g), values(dq), values(dk), values(dv), {}}, also, dbias, dsinks,
                    back.context);
      back.add(slot_of(q), dq), back.add(slot_of(k), dk), back.add(slot_of(v), dv);
      bias.add(back, dbias), sinks.add(back, dsinks);
    });
    return out;
  }
}

/// [tokens, features] or [features] as [1, 1, tokens, features].
template <AnyVar X>
auto with_four_axes(const X& x) {
  return var_of<X::mode>(with_rank<4>(values(x)), block_of(x));
}

/// Attention's result, without the axes that `with_four_axes` gave to q.
template <int Rank, AnyVar Y>
auto with_last_axes(const Y& y) {
  if constexpr (Y::rank == Rank) {
    return y;
  } else {
    return with_last_axes<Rank>(y[0]);
  }
}

/// `KvCache::append` on Vars. `write(pending, k, v, context)` checks and writes them.
template <class T, int Rank, Mode M, class V, class Write>
void append_vars(PagePool& pool, const Var<T, Rank, M>& k, const V& v, const Write& write) {
  static_assert(M == Mode::running, "heed: a cache has no derivative; train on whole sequences");
  Workspace& workspace = workspace_of(k, v);
  if (workspace.is_reserving) pool.reserve_and_map(AnyView(values(k)).extents[2]);
  PendingAppend& pending = workspace.hold<PendingAppend>(pool);
  if (!workspace.is_reserving) write(pending, values(k), values(v), workspace.context());
}

}  // namespace detail

template <TensorLike Q, TensorLike K, TensorLike V>
[[nodiscard]] auto attention(const Q& q, const K& k, const V& v,
                             const AttentionOptions& options = {}) requires(AnyVar<Q> || AnyVar<K> || AnyVar<V>) {
  detail::check_types<Q, K, V>();
  detail::Workspace& workspace = detail::workspace_of(q, k, v);
  const auto heads = [&](const auto& x) {
    return detail::with_four_axes(detail::lift<detail::mode_of<Q, K, V>>(workspace, x));
  };
  const auto queries = heads(q), keys = heads(k), values = heads(v);
  const auto plan = workspace.make<detail::AttentionPlan>(0, options);
  plan->check("attention", {queries.extents(), keys.extents(), values.extents()});
  return detail::with_last_axes<Q::rank>(detail::attend(queries, keys, values, plan));
}

template <AnyVar Q, class Storage>
[[nodiscard]] Q attention(const Q& q, const KvCache<Storage>& cache, const AttentionOptions& options = {}) {
  detail::check_types<Q>();
  static_assert(sizeof(Storage) <= sizeof(typename Q::Scalar), "heed: a cache of double needs queries of double");
  detail::Workspace& workspace = detail::workspace_of(q);
  const detail::PagePool& pool = detail::PrivateAccess::of(cache);
  const auto plan = workspace.make<detail::AttentionPlan>(0, options);
  const detail::Paging& paging = plan->paging = pool.paging(workspace.is_reserving);  // A dry run has appended nothing.
  const auto queries = detail::with_four_axes(q);
  plan->check("attention", {queries.extents(), paging.keys.array.extents, paging.values.array.extents, &paging});
  return detail::with_last_axes<Q::rank>(detail::attend_to_stored(queries, paging.keys, paging.values, *plan));
}

template <AnyVar Q>
[[nodiscard]] auto attention_weights(const Q& q, const TensorLike auto& k, const AttentionOptions& options = {}) {
  static_assert(!detail::records<Q>,
                "heed::attention_weights has no derivative; write softmax(matmul(q, k')), or detach q and k");
  const auto weights =
      attention_weights(detail::values(q), detail::values(k), options, detail::workspace_of(q, k).context());
  return constant(weights, q);
}

}  // namespace heed
