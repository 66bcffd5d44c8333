#pragma once

#include <cstdint>
#include <utility>

#include "heed/attention/cached_attention.hpp"
#include "heed/layers/layer_pass.hpp"

namespace heed {

/// A memory's keys and values, [batch, kv_heads, tokens, features], projected once for many steps of cross-attention.
template <class T>
struct ProjectedKv {
  Tensor<T, 4> k;
  Tensor<T, 4> v;
};

/// Q, K and V projections, attention in each head, and an output projection. The weights are stored as T; see Linear.
///
/// Inputs are [tokens, width] or [batch, tokens, width], and the result has the first one's kind and type. A const
/// layer may be called from many threads, each with its own Context.
template <class T>
class MultiHeadAttention {
 public:
  /// The type of the sums: float, or double for a layer of double.
  using Compute = ComputeType<T>;

  MultiHeadAttention(Linear<T> query, Linear<T> key, Linear<T> value, Linear<T> output, LayerOptions options)
      : private_{std::move(query), std::move(key), std::move(value), std::move(output), std::move(options)} {
    const LayerOptions& own = private_.options;
    if (own.qk_norm && own.heads > 0) {
      detail::check_epsilon(name, own.qk_norm->epsilon);
      private_.query_norm = Tensor<Compute, 1>({private_.features()});
      std::fill(private_.query_norm.begin(), private_.query_norm.end(),
                static_cast<Compute>(1 - own.qk_norm->weight_offset));
      private_.key_norm = private_.query_norm;
    }
    private_.check(name);
    if (own.t5_buckets) set_relative_bias(Tensor<Compute, 2>({4, own.heads}));
    Context context;  // An empty call checks the scale and the softcap now, and not at the first real one.
    const detail::CheckedProblem checked(name, private_.extents(0, 0, 0, 0), private_.with_own_options(name, {}, false),
                                         context);
  }

  /// From four matrices, each [outputs, inputs], with no biases.
  template <Dense Wq, Dense Wk, Dense Wv, Dense Wo>
  MultiHeadAttention(const Wq& query, const Wk& key, const Wv& value, const Wo& output, LayerOptions options)
      : MultiHeadAttention(Linear<T>(query), Linear<T>(key), Linear<T>(value), Linear<T>(output), std::move(options)) {}

  /// A fresh layer from `width` to `width`; see Linear::random.
  static MultiHeadAttention random(Index width, const LayerOptions& options, std::uint64_t seed,
                                   bool with_bias = true) {
    const Index kv_width =
        options.heads < 1 ? 0 : width / options.heads * detail::max(options.kv_heads.value_or(options.heads), 0);
    const auto linear = [&](Index outputs, Index n) {
      return Linear<T>::random(width, outputs, detail::split_mix(seed, n), with_bias);
    };
    return {linear(width, 0), linear(kv_width, 1), linear(kv_width, 2), linear(width, 3), options};
  }

  Linear<T>& query() { return private_.query; }
  Linear<T>& key() { return private_.key; }
  Linear<T>& value() { return private_.value; }
  Linear<T>& output() { return private_.output; }
  const Linear<T>& query() const { return private_.query; }
  const Linear<T>& key() const { return private_.key; }
  const Linear<T>& value() const { return private_.value; }
  const Linear<T>& output() const { return private_.output; }

  /// The weights of the Q/K norm, [features], as a checkpoint stores them. They start as the identity.
  Tensor<Compute, 1>& query_norm() { return private_.query_norm; }
  Tensor<Compute, 1>& key_norm() { return private_.key_norm; }
  const Tensor<Compute, 1>& query_norm() const { return private_.query_norm; }
  const Tensor<Compute, 1>& key_norm() const { return private_.key_norm; }

  /// Copies the table, [buckets, heads], of a layer built with `t5_buckets`. Until then the bias is zero.
  template <Dense Table>
  void set_relative_bias(const Table& table) {
    Tensor<Compute, 2> copy(table);
    if (!private_.options.t5_buckets) detail::fail(name, {"set_relative_bias needs a layer built with t5_buckets"});
    if (copy.extent(1) != heads())
      detail::fail(name, {"the relative bias must be [buckets, ", heads(), "], but is ", copy.extents()});
    private_.relative_bias = Bias::t5(copy.view(), *private_.options.t5_buckets);
    private_.bias_table = std::move(copy);
  }

  const LayerOptions& options() const { return private_.options; }
  Index heads() const { return private_.options.heads; }
  Index kv_heads() const { return checked().kv_heads(); }
  Index features() const { return checked().features(); }
  Index value_features() const { return checked().value_features(); }

  /// Self-attention.
  template <Dense X>
  [[nodiscard]] auto operator()(const X& x, const AttentionOptions& options = {},
                                const OptionalContext& context = {}) const {
    return with_result(x, [&](auto& out, const auto& in) { apply_into(out, in, options, context); });
  }

  /// Cross-attention.
  template <Dense Q, Dense K, Dense V>
  [[nodiscard]] auto operator()(const Q& query, const K& key, const V& value, const AttentionOptions& options = {},
                                const OptionalContext& context = {}) const {
    return with_result(query, [&](auto& out, const auto& in) { apply_into(out, in, key, value, options, context); });
  }

  /// Cross-attention over a memory that `project_kv` has projected.
  template <Dense X, std::same_as<Compute> S>
  [[nodiscard]] auto operator()(const X& x, const ProjectedKv<S>& memory, const AttentionOptions& options = {},
                                const OptionalContext& context = {}) const {
    return with_result(x, [&](auto& out, const auto& in) { apply_into(out, in, memory, options, context); });
  }

  /// Appends the tokens of `x` to the cache, and attends over all that it then holds. `query_lengths` gives each
  /// sequence its own number of new tokens, so one batch can mix prefill and decode.
  template <Dense X, class Storage>
  [[nodiscard]] auto operator()(const X& x, KvCache<Storage>& cache, const AttentionOptions& options = {},
                                const OptionalContext& context = {}) const {
    return with_result(x, [&](auto& out, const auto& in) { apply_into(out, in, cache, options, context); });
  }

  template <Dense Out, Dense X>
  void apply_into(Out&& out, const X& x, const AttentionOptions& options = {},
                  const OptionalContext& context = {}) const {
    const detail::Input input(x);
    attend(result_view<X>(out), *input, *input, *input, private_.with_own_options(name, options, true), *context);
  }

  template <Dense Out, Dense Q, Dense K, Dense V>
  void apply_into(Out&& out, const Q& query, const K& key, const V& value, const AttentionOptions& options = {},
                  const OptionalContext& context = {}) const {
    detail::check_linear_input<Compute, K, V>();
    attend(result_view<Q>(out), *detail::Input(query), *detail::Input(key), *detail::Input(value),
           private_.with_own_options(name, options, false), *context);
  }

  template <Dense Out, Dense X, std::same_as<Compute> S>
  void apply_into(Out&& out, const X& x, const ProjectedKv<S>& memory, const AttentionOptions& options = {},
                  const OptionalContext& context = {}) const {
    const detail::Input input(x);
    const detail::AnyView result = result_view<X>(out);
    const detail::AnyView k = memory.k.view();
    const detail::AnyView v = memory.v.view();
    const AttentionOptions all_options = private_.with_own_options(name, options, false);
    const detail::QkvExtents fresh = private_.extents_for(name, *input, nullptr, nullptr);
    check_source("the memory", k.extents, v.extents);
    if (fresh.rotary && detail::PrivateAccess::of(options.key_lengths).packed) {
      detail::fail(
          name,
          {"project_kv rotated the memory as one sequence, so it cannot be packed; call layer(x, memory, memory)"});
    }
    const Pass pass(name, private_, all_options, fresh, {fresh.q, k.extents, v.extents, nullptr, fresh.rotary},
                    *context);
    check_result(pass, result, *input, {{"x", *input}, {"the memory", k}, {"the memory", v}});
    pass.make_qkv(*input, {}, {});
    pass.attend({k, {}}, {v, {}});
    pass.finish(result);
  }

  template <Dense Out, Dense X, class Storage>
  void apply_into(Out&& out, const X& x, KvCache<Storage>& cache, const AttentionOptions& options = {},
                  const OptionalContext& context = {}) const {
    static_assert(sizeof(Storage) <= sizeof(Compute), "heed: a cache of double needs a layer of double");
    detail::PagePool<Storage>& pool = detail::PrivateAccess::of(cache);
    const detail::Input input(x);
    const detail::AnyView result = result_view<X>(out);
    const detail::Paging paging = pool.paging(true);
    AttentionOptions all_options = private_.with_own_options(name, options, false);
    if (!detail::PrivateAccess::of(options.window).given &&
        paging.window.prefix > detail::PrivateAccess::of(all_options.window).prefix) {
      all_options.window = all_options.window.and_first(paging.window.prefix);  // the first tokens that the cache keeps
    }
    const detail::QkvExtents fresh = private_.extents_for(name, *input, &*input, &*input);
    const detail::QkvExtents all{fresh.q, pool.keys.extents(), pool.values.extents(), &paging};
    check_source("the cache", all.k, all.v);
    const Pass pass(name, private_, all_options, fresh, all, *context);
    check_result(pass, result, *input, {{"x", *input}});
    pass.make_qkv(*input, *input, *input, true);
    pool.template append<Compute>(name, pass.k.heads, pass.v.heads, pass.queries(), *context);
    detail::AppendRollback<detail::TokenSet> rollback{&pool.allocator, pass.queries()};
    pass.attend(pool.keys.array(), pool.values.array());
    pass.finish(result);
    rollback.allocator = nullptr;
  }

  /// The keys and values of an encoder's output, for `layer(x, projected)`.
  template <Dense Memory>
  [[nodiscard]] ProjectedKv<Compute> project_kv(const Memory& memory, const OptionalContext& context = {}) const {
    detail::check_linear_input<Compute, Memory>();
    const detail::Input input(memory);
    const detail::QkvExtents extents = checked().extents_for(name, {}, &*input, &*input);
    const AttentionOptions options{.align = Align::top_left()};
    const Pass pass(name, private_, options, extents, extents, *context);
    pass.make_qkv({}, *input, *input);
    return {Tensor<Compute, 4>(detail::typed<Compute>(pass.k.heads)),
            Tensor<Compute, 4>(detail::typed<Compute>(pass.v.heads))};
  }

  /// Each head's attention weights, [batch, heads, queries, keys]; a matrix is a batch of one.
  template <Dense X>
  [[nodiscard]] Tensor<Compute, 4> weights(const X& x, const AttentionOptions& options = {},
                                           const Selection& selection = {}, const OptionalContext& context = {}) const {
    detail::check_linear_input<Compute, X>();
    const detail::Input input(x);
    return weights_of(*input, *input, private_.with_own_options(name, options, true), selection, *context);
  }

  template <Dense Q, Dense K>
  [[nodiscard]] Tensor<Compute, 4> weights(const Q& query, const K& key, const AttentionOptions& options = {},
                                           const Selection& selection = {}, const OptionalContext& context = {}) const {
    detail::check_linear_input<Compute, Q, K>();
    return weights_of(*detail::Input(query), *detail::Input(key), private_.with_own_options(name, options, false),
                      selection, *context);
  }

  template <Dense X>
  [[nodiscard]] Tensor<Compute, 4> weights(const X& x, const AttentionOptions& options, Context& context) const {
    return weights(x, options, {}, context);
  }

  template <Dense Q, Dense K>
  [[nodiscard]] Tensor<Compute, 4> weights(const Q& query, const K& key, const AttentionOptions& options,
                                           Context& context) const {
    return weights(query, key, options, {}, context);
  }

  /// A cache with this layer's heads and features: `layer.make_cache<Eigen::half>({.capacity = 4096})`.
  template <class Storage = Compute>
  [[nodiscard]] KvCache<Storage> make_cache(CacheOptions options) const {
    if (options.heads == 0) options.heads = kv_heads();
    if (options.features == 0) options.features = features();
    if (!options.value_features) options.value_features = value_features();
    check_source("the cache", {0, options.heads, 0, options.features}, {0, options.heads, 0, *options.value_features});
    return KvCache<Storage>(options);
  }

  /// Gives a context the scratch for `apply_into` on up to this batch, these tokens and, in cross-attention, these
  /// keys.
  void reserve(Context& context, Index batch, Index tokens, Index keys = 0, Precision precision = {}) const {
    keys = detail::max(keys, tokens);
    reserve_around(context, batch, tokens, keys, [&] {
      heed::reserve<Compute>(context, {batch, heads(), kv_heads(), tokens, keys, features(), value_features()},
                             precision);
    });
  }

  void reserve(Context& context, Index batch, Index tokens, std::same_as<Precision> auto precision) const {
    reserve(context, batch, tokens, 0, precision);
  }

  /// Readies a context and a cache for steps of up to `tokens` for each sequence.
  template <class Storage>
  void reserve(Context& context, KvCache<Storage>& cache, Index tokens, Precision precision = {}) const {
    reserve_around(context, cache.batch(), tokens, tokens,
                   [&] { heed::reserve<Compute>(context, cache, heads(), tokens, precision); });
  }

 private:
  friend detail::PrivateAccess;
  using Pass = detail::LayerPass<T>;
  static constexpr const char* name = "MultiHeadAttention";

  const detail::LayerParts<T>& checked() const {
    private_.check(name);
    return private_;
  }

  template <class X, class Fill>
  auto with_result(const X& x, const Fill& fill) const {
    const detail::Input input(x);
    auto out = detail::uninitialized<detail::ResultLike<X>>(detail::output_extents(*input, private_.output.outputs()));
    fill(out, input.typed());
    return out;
  }

  template <class X, class Out>
  static detail::AnyView result_view(Out& out) {
    detail::check_linear_input<Compute, X>();
    detail::check_row_types<X, Out>();
    return detail::output_view(out);
  }

  void check_result(const Pass& pass, const detail::AnyView& out, const detail::AnyView& x,
                    std::initializer_list<detail::Named> inputs) const {
    detail::check_output(pass.problem, {"out", out}, detail::output_extents(x, private_.output.outputs()), inputs);
  }

  void check_source(const char* source, const Extents<4>& k, const Extents<4>& v) const {
    const Extents<3> own(kv_heads(), features(), value_features());
    if (Extents<3>(k[1], k[3], v[3]) != own) {
      detail::fail(name, {source, " has [heads, features, value features] = ", Extents<3>(k[1], k[3], v[3]),
                          ", but the layer makes ", own});
    }
  }

  void attend(const detail::AnyView& out, const detail::AnyView& query, const detail::AnyView& key,
              const detail::AnyView& value, const AttentionOptions& options, Context& context) const {
    const detail::QkvExtents extents = private_.extents_for(name, query, &key, &value);
    const Pass pass(name, private_, options, extents, extents, context);
    check_result(pass, out, query, {{"the query", query}, {"the key", key}, {"the value", value}});
    pass.make_qkv(query, key, value);
    pass.attend({pass.k.heads, {}}, {pass.v.heads, {}});
    pass.finish(out);
  }

  Tensor<Compute, 4> weights_of(const detail::AnyView& query, const detail::AnyView& key,
                                const AttentionOptions& options, const Selection& selection, Context& context) const {
    const detail::QkvExtents extents = private_.extents_for(name, query, &key, nullptr);
    const Pass pass(name, private_, options, extents, extents, context);
    detail::ChosenWeights chosen(pass.problem, pass.q.heads, {pass.k.heads, {}}, selection);
    pass.make_qkv(query, key, {});
    return chosen.compute<Tensor<Compute, 4>>(pass.problem, context);
  }

  /// Holds the scratch frames of a LayerPass, while attention and then each projection reserve their own scratch on top
  /// of it.
  template <class ReserveAttention>
  void reserve_around(Context& context, Index batch, Index tokens, Index keys,
                      const ReserveAttention& attention) const {
    const Index activations =
        detail::bytes_for<detail::Activations<Compute>>(checked().extents(batch, tokens, batch, keys));
    const auto pass = detail::take_scratch(name, context, detail::CheckedProblem::scratch_bytes(batch) + activations);
    attention();
    for (const Linear<T>* linear : {&private_.query, &private_.key, &private_.value, &private_.output})
      linear->reserve(context, batch * keys);
  }

  detail::LayerParts<T> private_;
};

template <Dense Wq, Dense Wk, Dense Wv, Dense Wo>
MultiHeadAttention(const Wq&, const Wk&, const Wv&, const Wo&, LayerOptions) -> MultiHeadAttention<typename Wq::Scalar>;

}  // namespace heed
