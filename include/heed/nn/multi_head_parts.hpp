// What a MultiHeadAttention owns, its dataflow, and the checks of a call.
#pragma once

#include <optional>

#include "heed/nn/layer_options.hpp"
#include "heed/nn/linear.hpp"
#include "heed/nn/rotary.hpp"

namespace heed {

/// A memory's keys and values, [batch, kv_heads, tokens, features], projected once for many steps of cross-attention.
template <class T>
struct ProjectedKv {
  Tensor<T, 4> k;  // the keys, after any norm and rotation
  Tensor<T, 4> v;  // the values
};

namespace detail {

inline constexpr const char* bias_table_name = "relative_attention_bias.weight";

template <class Source>
inline constexpr bool is_projected_kv = false;
template <class Storage>
inline constexpr bool is_projected_kv<ProjectedKv<Storage>> = true;

/// The inputs of the key and value projections in cross-attention, as [batch, tokens, width].
template <class S, Mode M>
struct KvInputs {
  Var<S, 3, M> key;
  Var<S, 3, M> value;
  bool has_value = true;  // False where only the weights are wanted.

  template <class X, class K, class V>
  static KvInputs beside(const X& x, const K& key, const V& value) {
    check_linear_input<S, K, V>();
    const auto batch = [&](const auto& given) {
      static_assert(!AnyVar<decltype(given)> || mode_of<decltype(given)> == M,
                    "heed: x must be a Var too; see heed::constant");
      const auto tokens = lift(given, x);
      return var_of<M>(with_rank<3>(values(tokens)), block_of(tokens));
    };
    const auto keys = batch(key);
    return {keys, static_cast<const void*>(&key) == &value ? keys : batch(value)};
  }
};

/// Self-attention on rows: where the keys are only some of the queries, this picks them out.
template <AnyVar X>
X own_keys(const X& x, const Plan& plan) {
  const bool are_all = plan->paging.appending || plan->given_keys() == plan->given_queries();
  return are_all ? x : token_rows(x, plan->keys_among_queries(), plan);
}

/// An attention layer's parts, called on `x` as the caller gave it. Here the keys of self-attention may be any of x's
/// tokens, and not only some of the queries.
template <class Parts, AnyVar X, class Source>
auto attend_padded(const char* function, const Parts& parts, const X& x, Source& source, const AttentionOptions& call) {
  const Plan plan = parts.plan(function, x, source, call);
  const auto rows = token_rows(x, plan->given_queries(), plan);
  if constexpr (std::is_same_v<Source, const NoCache>) {
    const auto keys = plan->given_keys() == plan->given_queries() ? rows : token_rows(x, plan->given_keys(), plan);
    return PaddedResult{parts.attend_self(rows, keys, plan, nullptr), plan};
  } else {
    return PaddedResult{parts.attend(rows, plan, source), plan};
  }
}

/// Like the other attention layers' parts, it has `plan`, which checks a call, and `attend`, which runs it on rows.
/// Their `source` of keys and values is NoCache for self-attention, a KvCache, KvInputs or a ProjectedKv.
template <class T>
struct MultiHeadParts {
  using S = ComputeType<T>;

  Linear<T> query;
  Linear<T> key;
  Linear<T> value;
  Linear<T> output;
  LayerOptions options;
  Learnable<S, 1> query_norm{};
  Learnable<S, 1> key_norm{};
  Learnable<S, 2> bias_table{};  // T5's, [buckets, heads]
  Bias relative_bias{};          // its buckets, without the table
  std::optional<Linear<T>> gate{};
  std::optional<Tensor<S, 1>> sinks{};
  OwnIdentity sinks_identity{};

  /// The dataflow, from the rows of the three inputs. `cache` may be null.
  template <AnyVar X>
  Projection<T, X> attend(const X& x, const X& key_input, const X& value_input, const Plan& plan,
                          PagePool* cache) const {
    auto [q, k, v] = project_qkv(x, key_input, value_input);
    const auto queries = query_heads(std::move(q), plan);
    const auto keys = key_heads(std::move(k), plan);
    const auto values = split_heads(std::move(v), kv_heads());
    if constexpr (!records<X>) {
      if (cache != nullptr) {
        plan->append<S>(*cache, detail::values(keys), detail::values(values));
        return finish(attend_to_stored(queries, plan->paging.keys, plan->paging.values, *plan), x);
      }
    }
    return finish(detail::attend(queries, keys, values, plan), x);
  }

  template <AnyVar X>
  Projection<T, X> attend_self(const X& x, const X& keys, const Plan& plan, PagePool* cache) const {
    return attend(x, keys, keys, plan, cache);
  }

  template <AnyVar X, class Source>
  Projection<T, X> attend(const X& x, const Plan& plan, Source& source) const {
    if constexpr (is_projected_kv<std::remove_const_t<Source>>) {
      return finish(attend_to_stored(query_heads(project(x, query), plan), {source.k.view()}, {source.v.view()}, *plan),
                    x);
    } else if constexpr (is_kv_cache<Source>) {
      static_assert(!records<X>, "heed: a cache has no derivative; train on whole sequences");
      return attend_self(x, x, plan, &PrivateAccess::of(source));
    } else if constexpr (std::is_same_v<Source, const NoCache>) {
      return attend_self(x, own_keys(x, plan), plan, nullptr);
    } else {
      const X keys = token_rows(source.key, plan->given_keys(), plan);
      const bool is_same = is_same_var(source.key, source.value) && !plan->workspace->is_reserving;
      return attend(x, keys, is_same ? keys : token_rows(source.value, plan->given_keys(), plan), plan, nullptr);
    }
  }

  /// Projections of one input share a product.
  template <AnyVar X>
  std::array<X, 3> project_qkv(const X& x, const X& key_input, const X& value_input) const {
    if (!is_same_var(key_input, value_input))
      return {project(x, query), project(key_input, key), project(value_input, value)};
    if (is_same_var(x, key_input)) return project_all(x, query, key, value);
    auto [k, v] = project_all(key_input, key, value);
    return {project(x, query), std::move(k), std::move(v)};
  }

  template <AnyVar X>
  auto query_heads(X rows, const Plan& plan) const {
    auto heads = normalised(split_heads(std::move(rows), options.heads), query_norm);
    if (plan->problem.needs_first_queries(rotary_axes(options))) {
      const auto first = rotated(heads, options.rope, plan, {plan->queries(), true, plan->problem.last_position()});
      plan->problem.first_queries = values(first);
      plan->first_queries = block_of(first);
    }
    return rotated(std::move(heads), options.rope, plan, {plan->queries(), true});
  }

  template <AnyVar X>
  auto key_heads(X rows, const Plan& plan) const {
    auto heads = normalised(split_heads(std::move(rows), kv_heads()), key_norm);
    return rotated(std::move(heads), options.rope, plan, key_rotation(*plan));
  }

  template <AnyVar X>
  X normalised(X heads, const Learnable<S, 1>& weight) const {
    if (!options.qk_norm) return heads;
    const auto gain = PrivateAccess::of(weight).borrowed(heads);
    return normalise("QkNorm", {false, options.qk_norm->epsilon, options.qk_norm->weight_offset}, std::move(heads),
                     gain);
  }

  template <AnyVar Heads, AnyVar X>
  Projection<T, X> finish(Heads heads, const X& x) const {
    X joined = joined_heads(std::move(heads));
    return {output, gate ? gated(std::move(joined), project(x, *gate)) : std::move(joined)};
  }

  /// `x` is as the caller gave it, with its padding.
  template <AnyVar X, class Source>
  Plan plan(const char* function, const X& x, Source& source, const AttentionOptions& call) const {
    constexpr bool is_cache = is_kv_cache<std::remove_const_t<Source>>;
    constexpr bool is_self = std::is_same_v<Source, const NoCache>;
    check(function);
    Plan plan = workspace_of(x).template make<AttentionPlan>(0, call);
    add_layer_options(function, options, plan->options,
                      is_cache  ? KeySource::cache
                      : is_self ? KeySource::queries
                                : KeySource::memory);
    add_learned_options(function, plan->options, x);
    QkvExtents extents{
        heads_of(function, "query", values(x), query, options.heads), {}, {}, nullptr, rotary_axes(options)};
    if constexpr (is_cache || is_self) {
      extents.k = heads_of(function, "key", values(x), key, kv_heads());
      extents.v = heads_of(function, "value", values(x), value, kv_heads());
    }
    if constexpr (is_cache) {
      extents.cache = &add_cache<S>(function, *plan, source, kv_shape(), call);
      extents.k = plan->paging.keys.array.extents, extents.v = plan->paging.values.array.extents;
    } else if constexpr (!is_self) {
      describe_memory(function, source, plan->options, extents);
    }
    plan->check(function, extents);
    plan->remove_padding(!is_cache && !is_projected_kv<std::remove_const_t<Source>>);
    return plan;
  }

  template <class Cache>
  static constexpr bool takes = is_kv_cache<Cache>;

  Index inputs() const { return query.inputs(); }
  Index features() const { return query.outputs() / options.heads; }
  Index kv_heads() const { return key.outputs() / features(); }
  Index value_features() const { return value.outputs() / kv_heads(); }
  Extents<3> kv_shape() const { return {kv_heads(), features(), value_features()}; }

  /// The user may have replaced a projection, so each call checks again.
  void check(const char* function) const {
    const Index heads = options.heads;
    check_heads(function, heads);
    if (query.outputs() == 0 || query.outputs() % heads != 0) {
      fail(function,
           {"the query projection has ", query.outputs(), " outputs, which do not divide into ", heads, " heads"});
    }
    if (key.outputs() == 0 || key.outputs() % features() != 0 || heads % kv_heads() != 0 ||
        kv_heads() != options.kv_heads.value_or(kv_heads())) {
      fail(function, {"the key projection has ", key.outputs(), " outputs, which are not ",
                      options.kv_heads ? join({*options.kv_heads}) : "whole", " heads of ", features(),
                      " features for ", heads, " query heads to share evenly"});
    }
    if (value.outputs() == 0 || value.outputs() % kv_heads() != 0) {
      fail(function,
           {"the value projection has ", value.outputs(), " outputs, which do not divide into ", kv_heads(), " heads"});
    }
    if (output.inputs() != heads * value_features()) {
      fail(function,
           {"the output projection takes ", output.inputs(), " inputs, but the heads give ", heads * value_features()});
    }
    if (gate) check_gate(function, *gate);
    if (options.rope && options.rope->features() != features()) {
      fail(function, {"the rope is for ", options.rope->features(), " features, but a head has ", features()});
    }
    const Index q_norm = PrivateAccess::of(query_norm).value.size(), k_norm = PrivateAccess::of(key_norm).value.size();
    if (options.qk_norm && (q_norm != features() || k_norm != features())) {
      fail(function,
           {"the Q and K norms have ", q_norm, " and ", k_norm, " weights, but a head has ", features(), " features"});
    }
  }

  void check_gate(const char* function, const Linear<T>& linear) const {
    if (linear.inputs() == query.inputs() && linear.outputs() == output.inputs()) return;
    fail(function, {"the gate must go from the query's ", query.inputs(), " inputs to the heads' ", output.inputs(),
                    " outputs, but goes from ", linear.inputs(), " to ", linear.outputs()});
  }

 private:
  /// The extents of a projection's heads, after a check of its input.
  static Extents<4> heads_of(const char* function, const char* name, const AnyView& x, const Linear<T>& linear,
                             Index heads) {
    if (x.extents[3] != linear.inputs())
      fail(function, {"the ", name, " projection takes ", linear.inputs(), " features in each row, but its input is ",
                      x.shape()});
    return {x.extents[1], heads, x.extents[2], linear.outputs() / heads};
  }

  template <Mode M>
  void describe_memory(const char* function, const KvInputs<S, M>& inputs, const AttentionOptions& /*all*/,
                       QkvExtents& extents) const {
    extents.v = extents.k = heads_of(function, "key", values(inputs.key), key, kv_heads());
    if (inputs.has_value) extents.v = heads_of(function, "value", values(inputs.value), value, kv_heads());
    if (extents.v[0] != extents.k[0] || extents.v[2] != extents.k[2]) {
      fail(function, {"the key is ", inputs.key.extents(), " and the value ", inputs.value.extents(),
                      ", but they must hold the same tokens"});
    }
  }

  /// Each sequence of a projected memory may serve several consecutive ones of x.
  template <class Storage>
  void describe_memory(const char* function, const ProjectedKv<Storage>& memory, const AttentionOptions& all,
                       QkvExtents& extents) const {
    static_assert(readable_for<Storage, S>, "heed: a memory of double needs a layer of double");
    extents.k = memory.k.extents(), extents.v = memory.v.extents();
    check_kv_shape(function, "the memory", {extents.k[1], extents.k[3], extents.v[3]}, kv_shape());
    const bool packed = PrivateAccess::of(all.key_lengths).packed;
    if (extents.rotary_axes > 0 && packed)
      fail(function,
           {"project_kv rotated the memory as one sequence, so it cannot be packed; call layer(x, memory, memory)"});
    // Packed queries beside a batch of one more likely mean that the memory's offsets were forgotten.
    extents.has_beams = packed || !PrivateAccess::of(all.query_lengths).packed || extents.k[0] > 1;
  }

  void add_learned_options(const char* function, AttentionOptions& call, const AnyVar auto& x) const {
    if (options.t5_buckets) {
      if (PrivateAccess::of(call.bias).values.given())
        fail(function, {"the call gives a bias, but the layer has its own relative one; pass a mask as keep"});
      call.bias = relative_bias;
      PrivateAccess::of(call.bias).values = ArrayArgument(bias_table.like(x));
    }
    if (sinks) {
      if (call.sinks.given()) fail(function, {"the call gives sinks, but the layer has learned ones"});
      call.sinks = parameter_var(sinks->view(), sinks_identity.get(function), x);
    }
  }
};

}  // namespace detail
}  // namespace heed
