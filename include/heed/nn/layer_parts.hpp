// The weights and options of an attention layer, and the checks of a call against them.
#pragma once

#include <string>

#include "heed/nn/layer_options.hpp"
#include "heed/nn/linear.hpp"
#include "heed/ops/norms.hpp"

namespace heed::detail {

inline constexpr const char* bias_table_name = "relative_attention_bias.weight";

/// Everything that a MultiHeadAttention owns.
template <class T>
struct LayerParts {
  using Scalar = ComputeType<T>;

  Linear<T> query;
  Linear<T> key;
  Linear<T> value;
  Linear<T> output;
  LayerOptions options;
  Tensor<Scalar, 1> query_norm{};
  Tensor<Scalar, 1> key_norm{};
  Tensor<Scalar, 2> bias_table{};  // T5's, [buckets, heads]
  Bias relative_bias{};            // its buckets, without the table
  std::optional<Linear<T>> gate{};
  std::optional<Tensor<Scalar, 1>> sinks{};

  /// The one list of a layer's parameters: `visit(name, StoredParameter)` for each, under PyTorch's names.
  template <class Visit>
  void for_each_parameter(const std::string& prefix, const Visit& visit) const {
    using Stored = StoredParameter<Scalar>;
    PrivateAccess::of(query).for_each_parameter(prefix + "q_proj.", visit);
    PrivateAccess::of(key).for_each_parameter(prefix + "k_proj.", visit);
    PrivateAccess::of(value).for_each_parameter(prefix + "v_proj.", visit);
    PrivateAccess::of(output).for_each_parameter(prefix + "out_proj.", visit);
    if (gate) PrivateAccess::of(*gate).for_each_parameter(prefix + "gate_proj.", visit);
    if (sinks) visit(prefix + "sinks", Stored::vector(*sinks, sinks->size()));
    if (options.qk_norm) visit(prefix + "q_norm.weight", Stored::vector(query_norm, query_norm.size()));
    if (options.qk_norm) visit(prefix + "k_norm.weight", Stored::vector(key_norm, key_norm.size()));
    if (options.t5_buckets)
      visit(prefix + bias_table_name, Stored{&bias_table, with_rank<3>(bias_table.view()), bias_table.extent(0)});
  }

  Index features() const { return query.outputs() / options.heads; }
  Index kv_heads() const { return key.outputs() / features(); }
  Index value_features() const { return value.outputs() / kv_heads(); }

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
    if (options.qk_norm && (query_norm.size() != features() || key_norm.size() != features())) {
      fail(function, {"the Q and K norms have ", query_norm.size(), " and ", key_norm.size(),
                      " weights, but a head has ", features(), " features"});
    }
  }

  void check_gate(const char* function, const Linear<T>& linear) const {
    if (linear.inputs() == query.inputs() && linear.outputs() == output.inputs()) return;
    fail(function, {"the gate must go from the query's ", query.inputs(), " inputs to the heads' ", output.inputs(),
                    " outputs, but goes from ", linear.inputs(), " to ", linear.outputs()});
  }

  /// For the K and V of a cache or of a projected memory.
  void check_source(const char* function, const char* source, const Extents<4>& k, const Extents<4>& v) const {
    check(function);
    const Extents<3> own(kv_heads(), features(), value_features());
    if (Extents<3>(k[1], k[3], v[3]) != own) {
      fail(function, {source, " has [heads, features, value features] = ", Extents<3>(k[1], k[3], v[3]),
                      ", but the layer makes ", own});
    }
  }

  /// The extents of Q, K and V.
  QkvExtents extents(Index query_batch, Index queries, Index key_batch, Index keys) const {
    return {{query_batch, options.heads, queries, features()},
            {key_batch, kv_heads(), keys, features()},
            {key_batch, kv_heads(), keys, value_features()},
            nullptr,
            rotary_axes(options)};
  }

  /// The same for whichever inputs a call has, after checking them against their projections.
  QkvExtents extents_for(const char* function, const AnyView& q, const AnyView* k, const AnyView* v) const {
    const auto check_width = [&](const char* name, const AnyView* x, const Linear<T>& linear) {
      if (x == nullptr || !x->given() || x->extents[3] == linear.inputs()) return;
      fail(function, {"the ", name, " projection takes ", linear.inputs(), " features in each row, but its input is ",
                      x->shape()});
    };
    check_width("query", &q, query);
    check_width("key", k, key);
    check_width("value", v, value);
    if (k == nullptr) return extents(q.extents[1], q.extents[2], 0, 0);
    if (v != nullptr && (v->extents[1] != k->extents[1] || v->extents[2] != k->extents[2])) {
      fail(function,
           {"the key is ", k->shape(), " and the value ", v->shape(), ", but they must hold the same tokens"});
    }
    return extents(q.given() ? q.extents[1] : k->extents[1], q.extents[2], k->extents[1], k->extents[2]);
  }

  /// A call's options with the layer's own added.
  AttentionOptions with_own_options(const char* function, AttentionOptions call, KeySource source) const {
    check(function);
    call = with_layer_options(function, options, std::move(call), source);
    if (options.t5_buckets) {
      if (PrivateAccess::of(call.bias).values.given())
        fail(function, {"the call gives a bias, but the layer has its own relative one; pass a mask as keep"});
      call.bias = relative_bias;
      PrivateAccess::of(call.bias).values = ArrayArgument(bias_table);
    }
    if (sinks) {
      if (call.sinks.given()) fail(function, {"the call gives sinks, but the layer has learned ones"});
      call.sinks = *sinks;
    }
    return call;
  }
};

}  // namespace heed::detail
