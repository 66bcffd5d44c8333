// An attention layer's call, for each place that its keys and values may come from. Making one checks the whole call.
// `attend` then takes the queries' input as far as the output projection.
#pragma once

#include <array>
#include <optional>

#include "heed/attention/cached_attention.hpp"
#include "heed/nn/layer_pass.hpp"

namespace heed {

/// A memory's keys and values, [batch, kv_heads, tokens, features], projected once for many steps of cross-attention.
template <class T>
struct ProjectedKv {
  Tensor<T, 4> k;  // the keys, after any norm and rotation
  Tensor<T, 4> v;  // the values
};

namespace detail {

/// Keys and values that this call projects. Without `key` and `value` it is self-attention.
template <class T>
class OverInputs {
 public:
  OverInputs(const LayerCall& call, const LayerParts<T>& parts, const AttentionOptions& options, const AnyView& x,
             const AnyView& key = {}, const AnyView& value = {})
      : key_(key),
        value_(value),
        options_(parts.with_own_options(call.function, options, key.given() ? KeySource::memory : KeySource::queries)),
        extents(parts.extents_for(call.function, x, key.given() ? &key : &x, key.given() ? &value : &x)),
        pass(call, parts, options_, extents, extents) {}

  /// The inputs of the query, key and value projections.
  std::array<GemmOperand, 3> inputs(const GemmOperand& x) const {
    if (key_.given()) return {x, {key_, pass.keys()}, {value_, pass.keys()}};
    const GemmOperand keys = pass.keys() == pass.queries() ? x : GemmOperand{x.array, key_tokens.value_or(pass.keys())};
    return {x, keys, keys};
  }

  void commit() const {}

  void attend(const GemmOperand& x) const {
    const auto [query, key, value] = inputs(x);
    pass.make_qkv(query, key, value);
    pass.attend(x, {pass.k.heads, {}}, {pass.v.heads, {}});
  }

 private:
  AnyView key_;
  AnyView value_;
  AttentionOptions options_;

 public:
  const QkvExtents extents;
  const LayerPass<T> pass;

  /// In self-attention, where the keys lie in `x`, if that is not laid out as the call's own array is.
  std::optional<TokenSet> key_tokens{};
};

/// A projected memory, each of whose sequences may serve several consecutive ones of x.
template <class T>
class OverMemory {
 public:
  template <class Storage>
  OverMemory(const LayerCall& call, const LayerParts<T>& parts, const AttentionOptions& options, const AnyView& x,
             const ProjectedKv<Storage>& memory)
      : k{memory.k.view(), {}},
        v{memory.v.view(), {}},
        options_(parts.with_own_options(call.function, options, KeySource::memory)),
        fresh_(parts.extents_for(call.function, x, nullptr, nullptr)),
        pass(call, parts, options_, fresh_, checked_extents(call.function, parts)) {
    static_assert(readable_for<Storage, ComputeType<T>>, "heed: a memory of double needs a layer of double");
  }

  void attend(const GemmOperand& x) const {
    pass.make_qkv(x, {}, {});
    pass.attend(x, k, v);
  }

  const KvArray k;
  const KvArray v;

 private:
  QkvExtents checked_extents(const char* function, const LayerParts<T>& parts) const {
    parts.check_source(function, "the memory", k.array.extents, v.array.extents);
    const bool packed = PrivateAccess::of(options_.key_lengths).packed;
    if (fresh_.rotary_axes > 0 && packed) {
      fail(function,
           {"project_kv rotated the memory as one sequence, so it cannot be packed; call layer(x, memory, memory)"});
    }
    // Packed queries beside a batch of one more likely mean that the memory's offsets were forgotten.
    const bool has_beams = packed || !PrivateAccess::of(options_.query_lengths).packed || k.array.extents[0] > 1;
    return {fresh_.q, k.array.extents, v.array.extents, nullptr, fresh_.rotary_axes, has_beams};
  }

  AttentionOptions options_;
  QkvExtents fresh_;

 public:
  const LayerPass<T> pass;
};

/// A call's options with the layer's own added, and with the first tokens that a rolling cache keeps.
template <class Parts>
AttentionOptions options_over_cache(const char* function, const Parts& parts, const AttentionOptions& options,
                                    const Paging& paging) {
  AttentionOptions all = parts.with_own_options(function, options, KeySource::cache);
  if (!PrivateAccess::of(options.window).given && paging.window.prefix > PrivateAccess::of(all.window).prefix)
    all.window = all.window.and_first(paging.window.prefix);
  return all;
}

template <class T, class Storage>
Paging paging_for(const KvCache<Storage>& cache, bool appending) {
  static_assert(sizeof(Storage) <= sizeof(ComputeType<T>), "heed: a cache of double needs a layer of double");
  return PrivateAccess::of(cache).paging(appending);
}

template <class T>
QkvExtents extents_over_cache(const char* function, const LayerParts<T>& parts, const QkvExtents& fresh,
                              const Paging& paging) {
  parts.check_source(function, "the cache", paging.keys.array.extents, paging.values.array.extents);
  return {fresh.q, paging.keys.array.extents, paging.values.array.extents, &paging, fresh.rotary_axes};
}

/// For `reserve`: what a step over a cache holds throughout, beyond what any other call does.
template <class T, class Storage>
ScratchFrame hold_step_scratch(const LayerCall& call, const LayerParts<T>& parts, const KvCache<Storage>& cache,
                               Index tokens) {
  const Index queries = checked_size(call.function, Extents<3>(cache.batch(), tokens, parts.query.outputs()));
  const Index first_queries = PrivateAccess::of(cache).positions_in_cache ? queries * size_of<ComputeType<T>> : 0;
  return take_scratch(call.function, call.context,
                      CheckedProblem::scratch_bytes(0, min(tokens, reserved_drafts)) + first_queries);
}

/// A cache, to which `attend` appends. Unless `commit` follows, the tokens are taken out again.
template <class T>
class OverCache {
 public:
  template <class Storage>
  OverCache(const LayerCall& call, const LayerParts<T>& parts, const AttentionOptions& options, const AnyView& x,
            KvCache<Storage>& cache)
      : context_(call.context),
        paging_(paging_for<T>(cache, true)),
        options_(options_over_cache(call.function, parts, options, paging_)),
        fresh_(parts.extents_for(call.function, x, &x, &x)),
        append_(PrivateAccess::of(cache)),
        pass(call, parts, options_, fresh_, extents_over_cache(call.function, parts, fresh_, paging_)) {}

  void attend(const GemmOperand& x) {
    pass.make_qkv(x, x, x, true);
    append_.write<ComputeType<T>>(
        pass.problem.function, pass.k.heads, pass.v.heads, [&](Index b) { return pass.problem.sequence(b).queries; },
        pass.problem.tree, context_);
    pass.attend(x, paging_.keys, paging_.values);
  }

  void commit() { append_.commit(&pass.problem); }

 private:
  Context& context_;
  Paging paging_;
  AttentionOptions options_;
  QkvExtents fresh_;
  PendingAppend append_;

 public:
  const LayerPass<T> pass;
};

}  // namespace detail
}  // namespace heed
