// The attention functions, with a cache in place of K and V. The queries are each sequence's last tokens, so append
// their keys and values first. A rolling cache's window applies unless the options give a narrower one.
#pragma once

#include "heed/attention/attention.hpp"
#include "heed/attention/state.hpp"
#include "heed/attention/weights.hpp"
#include "heed/cache/kv_cache.hpp"

namespace heed {
namespace detail {

template <class Q, class Storage>
struct CacheCall {
  Input<Q> q;
  Paging paging;
  CheckedProblem problem;

  CacheCall(const char* function, const Q& queries, const KvCache<Storage>& cache, const AttentionOptions& options,
            Context& context)
      : q(queries),
        paging(PrivateAccess::of(cache).paging(false)),
        problem(function, {q->extents, paging.keys.array.extents, paging.values.array.extents, &paging}, options,
                context) {
    check_types<Q>();
    static_assert(sizeof(Storage) <= sizeof(ComputeOf<Q>), "heed: a cache of double needs queries of double");
  }

  void run(const AnyView& out, Context& context) const {
    check_output(problem, {"out", out}, output_extents(*q, problem.value_features), {{"q", *q}});
    run_forward<ComputeOf<Q>, true>(problem, {*q, paging.keys, paging.values, out, {}, {}}, context);
  }
};

}  // namespace detail

/// Attention over the keys and values in a cache. The queries are each sequence's last tokens, so append those first.
///
/// Errors: a batch or a width other than the cache's; a window that reaches tokens that it has dropped.
///
/// Use: cache.append(k, v); auto y = heed::attention(q, cache, {.causal = true});
template <Dense Q, class Storage>
[[nodiscard]] auto attention(const Q& q, const KvCache<Storage>& cache, const AttentionOptions& options = {},
                             const OptionalContext& context = {}) {
  const detail::CacheCall<Q, Storage> call("attention", q, cache, options, *context);
  auto out = detail::uninitialized<detail::ResultLike<Q>>(detail::output_extents(*call.q, cache.value_features()));
  call.run(detail::result_view(out), *context);
  return out;
}

template <Viewable Out, Dense Q, class Storage>
void attention_into(Out&& out, const Q& q, const KvCache<Storage>& cache, const AttentionOptions& options = {},
                    const OptionalContext& context = {}) {
  detail::CacheCall<Q, Storage>("attention_into", q, cache, options, *context)
      .run(detail::output_like<Q>(out), *context);
}

template <class T, class Output, Dense Q, class Storage>
void attention_forward_into(AttentionState<T, Output>& state, const Q& q, const KvCache<Storage>& cache,
                            const AttentionOptions& options = {}, const OptionalContext& context = {}) {
  detail::check_state_type<T, Output, Q>();
  const detail::CacheCall<Q, Storage> call("attention_forward", q, cache, options, *context);
  detail::attend_to_state(state, call.problem, *call.q, call.paging.keys, call.paging.values, *context);
}

/// `attention_forward` over the keys and values in a cache.
template <Dense Q, class Storage>
[[nodiscard]] auto attention_forward(const Q& q, const KvCache<Storage>& cache, const AttentionOptions& options = {},
                                     const OptionalContext& context = {}) {
  detail::StateFor<Q> state;
  attention_forward_into(state, q, cache, options, context);
  return state;
}

/// `attention_weights` over the keys in a cache. The last axis has every position of the longest sequence, even those
/// that a rolling cache has dropped.
template <Dense Q, class Storage>
[[nodiscard]] auto attention_weights(const Q& q, const KvCache<Storage>& cache, const AttentionOptions& options,
                                     const Selection& selection, const OptionalContext& context = {}) {
  const detail::CacheCall<Q, Storage> call("attention_weights", q, cache, options, *context);
  return detail::ChosenWeights(call.problem, *call.q, call.paging.keys, selection)
      .template compute<detail::ResultLike<Q>>(call.problem, *context);
}

template <Dense Q, class Storage>
[[nodiscard]] auto attention_weights(const Q& q, const KvCache<Storage>& cache, const AttentionOptions& options = {},
                                     const OptionalContext& context = {}) {
  return attention_weights(q, cache, options, Selection{}, context);
}

/// Readies a context and a cache for steps of up to `tokens` queries of type T in each of `heads` query heads.
template <class T, class Storage>
void reserve(Context& context, KvCache<Storage>& cache, Index heads, Index tokens, Precision precision = {}) {
  const Index drafts = std::clamp<Index>(tokens, 0, detail::reserved_drafts);
  const auto tree = detail::take_scratch("reserve", context, detail::CheckedProblem::scratch_bytes(0, drafts));
  reserve<T>(context,
             {cache.batch(), heads, cache.heads(), tokens, detail::PrivateAccess::of(cache).paging(false).max_keys,
              cache.features(), cache.value_features()},
             precision);
  cache.reserve(tokens);
}

}  // namespace heed
