#pragma once

#include <cstdint>
#include <utility>

#include "heed/nn/multi_head_parts.hpp"
#include "heed/ops/creation.hpp"

namespace heed {
namespace detail {

/// A cache that a call may append to, or a projected memory.
template <class Source>
concept StoredKv = (is_kv_cache<std::remove_reference_t<Source>> && std::is_lvalue_reference_v<Source>) ||
                   is_projected_kv<std::remove_cvref_t<Source>>;

}  // namespace detail

/// Q, K and V projections, attention in each head, and an output projection. The weights are stored as T; see Linear.
///
/// Inputs are [tokens, width] or [batch, tokens, width], and the result has the first one's kind and type. A const
/// layer may be called from many threads, each with its own Context.
///
/// Errors: projections that do not divide into the heads; a call's option that contradicts the layer's.
///
/// Use: auto y = heed::MultiHeadAttention<float>::random(256, {.heads = 8}, 7)(rows, {.causal = true});
template <class T>
class MultiHeadAttention {
 public:
  /// The type of the sums: float, or double for a layer of double.
  using Compute = ComputeType<T>;

  MultiHeadAttention(Linear<T> query, Linear<T> key, Linear<T> value, Linear<T> output, LayerOptions options)
      : private_(detail::MultiHeadParts<T>{std::move(query), std::move(key), std::move(value), std::move(output),
                                           std::move(options)}) {
    const LayerOptions& own = private_.options;
    if (own.qk_norm && own.heads > 0) {
      detail::check_epsilon(name, own.qk_norm->epsilon);
      private_.query_norm = private_.key_norm = full<Compute>({private_.features()}, 1 - own.qk_norm->weight_offset);
    }
    private_.check(name);
    if (own.t5_buckets) set_relative_bias(Tensor<Compute, 2>({4, own.heads}));
    AttentionOptions all;
    detail::add_layer_options(name, own, all, detail::KeySource::memory);
    check_options(all);
  }

  /// From four matrices, each [outputs, inputs], with no biases.
  MultiHeadAttention(const Dense auto& query, const Dense auto& key, const Dense auto& value, const Dense auto& output,
                     LayerOptions options)
      : MultiHeadAttention(Linear<T>(query), Linear<T>(key), Linear<T>(value), Linear<T>(output), std::move(options)) {}

  // clang-format off
  template <std::integral I, class... Rest>
  MultiHeadAttention(I, const Rest&...) = delete;  // write MultiHeadAttention<T>::random(width, {.heads = n}, seed)
  MultiHeadAttention(Index, const LayerOptions&) = delete;  // write MultiHeadAttention<T>::random(width, options, seed)
  // clang-format on

  /// A layer from `width` to `width`, with random weights; see Linear::random.
  static MultiHeadAttention random(Index width, const LayerOptions& options, std::uint64_t seed,
                                   bool with_bias = true) {
    const Index kv_width =
        options.heads < 1 ? 0 : width / options.heads * detail::max(options.kv_heads.value_or(options.heads), 0);
    const auto linear = [&](Index outputs, Index n) {
      return Linear<T>::random(width, outputs, detail::split_mix(seed, n), with_bias);
    };
    return {linear(width, 0), linear(kv_width, 1), linear(kv_width, 2), linear(width, 3), options};
  }

  /// The query projection, to read or replace.
  Linear<T>& query() { return private_.query; }
  /// The key projection.
  Linear<T>& key() { return private_.key; }
  /// The value projection.
  Linear<T>& value() { return private_.value; }
  /// The output projection, from the heads to the result.
  Linear<T>& output() { return private_.output; }
  const Linear<T>& query() const { return private_.query; }
  const Linear<T>& key() const { return private_.key; }
  const Linear<T>& value() const { return private_.value; }
  const Linear<T>& output() const { return private_.output; }

  /// The weights of the queries' norm, [features], as a checkpoint stores them. They start as the identity.
  Tensor<Compute, 1>& query_norm() & { return detail::PrivateAccess::of(private_.query_norm).exposed(); }
  const Tensor<Compute, 1>& query_norm() const& { return private_.query_norm.value(); }
  Tensor<Compute, 1> query_norm() const&& { return private_.query_norm.value(); }
  /// The weights of the keys' norm, [features], as a checkpoint stores them.
  Tensor<Compute, 1>& key_norm() & { return detail::PrivateAccess::of(private_.key_norm).exposed(); }
  const Tensor<Compute, 1>& key_norm() const& { return private_.key_norm.value(); }
  Tensor<Compute, 1> key_norm() const&& { return private_.key_norm.value(); }

  /// Copies the table, [buckets, heads], of a layer built with `t5_buckets`. Until then the bias is zero.
  void set_relative_bias(const Dense auto& table) {
    Tensor<Compute, 2> copy(table);
    if (!private_.options.t5_buckets) detail::fail(name, {"set_relative_bias needs a layer built with t5_buckets"});
    if (copy.extent(1) != heads())
      detail::fail(name, {"the relative bias must be [buckets, ", heads(), "], but is ", copy.extents()});
    Bias buckets = Bias::t5(copy.view(), *private_.options.t5_buckets);
    private_.bias_table = std::move(copy);
    private_.relative_bias = std::move(buckets);
  }

  /// Multiplies the heads' outputs by sigmoid(gate(x)) before the output projection, as Qwen3-Next does.
  void set_gate(Linear<T> gate) {
    private_.check_gate(name, gate);
    private_.gate = std::move(gate);
    count_write();
  }
  /// The gate's projection, if `set_gate` was called.
  const std::optional<Linear<T>>& gate() const { return private_.gate; }

  /// Copies a learned logit for each query head, which every call then has as its `sinks`, as in gpt-oss.
  void set_sinks(const PerHead& sinks) {
    const detail::AnyView list = detail::read_list(name, "sinks", sinks, heads(), "query heads");
    check_options({.sinks = sinks});
    std::optional<Tensor<Compute, 1>> copy;
    if (list.given()) copy.emplace(Extents<1>(heads()));
    for (Index head = 0; head < list.size(); ++head) (*copy)(head) = list.read<Compute>(0, 0, 0, head);
    private_.sinks = std::move(copy);
    count_write();
  }
  /// The learned sinks, if `set_sinks` was called.
  const std::optional<Tensor<Compute, 1>>& sinks() const { return private_.sinks_identity.note_read(), private_.sinks; }

  /// The options that it was built with.
  const LayerOptions& options() const { return private_.options; }
  /// The number of query heads.
  Index heads() const { return private_.options.heads; }
  /// The number of K/V heads.
  Index kv_heads() const { return checked().kv_heads(); }
  /// The width of a head's query or key.
  Index features() const { return checked().features(); }
  /// The width of a head's value.
  Index value_features() const { return checked().value_features(); }

  /// Self-attention.
  [[nodiscard]] auto operator()(const AnyArray auto& x, const AttentionOptions& options = {},
                                const OptionalContext& context = {}) const {
    return run(detail::NewResult(), x, detail::no_cache, options, context);
  }

  /// Cross-attention.
  [[nodiscard]] auto operator()(const AnyArray auto& query, const AnyArray auto& key, const AnyArray auto& value,
                                const AttentionOptions& options = {}, const OptionalContext& context = {}) const {
    return run_cross(detail::NewResult(), query, key, value, options, context);
  }

  /// With a KvCache, it appends the tokens of `x`, and attends over all that the cache then holds. `query_lengths`
  /// gives each sequence its own number of new tokens, so one batch can mix prefill and decode.
  ///
  /// With what `project_kv` gives, it is cross-attention over that memory. For beam search, x's batch may be n times
  /// the memory's: each n consecutive sequences of x then share one of the memory.
  [[nodiscard]] auto operator()(const AnyArray auto& x, detail::StoredKv auto&& cache_or_memory,
                                const AttentionOptions& options = {}, const OptionalContext& context = {}) const {
    return run(detail::NewResult(), x, cache_or_memory, options, context);
  }

  void apply_into(Viewable auto&& out, const Dense auto& x, const AttentionOptions& options = {},
                  const OptionalContext& context = {}) const {
    run(out, x, detail::no_cache, options, context);
  }

  void apply_into(Viewable auto&& out, const Dense auto& query, const Dense auto& key, const Dense auto& value,
                  const AttentionOptions& options = {}, const OptionalContext& context = {}) const {
    detail::check_apart(name, out, "the key", key), detail::check_apart(name, out, "the value", value);
    run_cross(out, query, key, value, options, context);
  }

  void apply_into(Viewable auto&& out, const Dense auto& x, detail::StoredKv auto&& cache_or_memory,
                  const AttentionOptions& options = {}, const OptionalContext& context = {}) const {
    if constexpr (requires { cache_or_memory.k; }) {
      for (const auto* part : {&cache_or_memory.k, &cache_or_memory.v})
        detail::check_apart(name, out, "the memory", *part);
    }
    run(out, x, cache_or_memory, options, context);
  }

  /// The keys and values of an encoder's output, for `layer(x, projected)`.
  /// They may be stored in another floating type: `project_kv<Eigen::half>(memory)`.
  template <class Storage = Compute, Dense Memory>
  [[nodiscard]] ProjectedKv<Storage> project_kv(const Memory& memory, const OptionalContext& context = {}) const {
    static_assert(detail::is_supported_float<Storage>, "heed::project_kv: the storage must be of a floating type");
    const detail::Call call(name, *context);
    const detail::Input input(memory);
    const Index batch = input->extents[1];
    const auto no_queries = detail::fresh<Compute, 3, Mode::running>(*call, Extents<3>(batch, 0, query().inputs()));
    const auto inputs = Inputs<Mode::running>::beside(no_queries, input.typed(), input.typed());
    const detail::Plan plan = private_.plan(name, no_queries, inputs, {.align = Align::top_left()});
    auto [k, v] = detail::project_all(detail::token_rows(inputs.key, plan->given_keys(), plan), key(), value());
    const auto stored = [&](const char* part, const auto& packed) {
      const auto heads = packed.reshape(kv_heads(), batch, input->extents[2], packed.extent(3)).permute(1, 0, 2, 3);
      detail::check_storable<Compute>(name, part, detail::values(heads), detail::element_of<Storage>, *context);
      auto copy = detail::uninitialized<Tensor<Storage, 4>>(heads.extents());
      detail::copy_values<Compute>(detail::values(heads), copy.view(), *context);
      return copy;
    };
    return {stored("a key", private_.key_heads(std::move(k), plan)),
            stored("a value", split_heads(std::move(v), kv_heads()))};
  }

  /// Each head's attention weights, [batch, heads, queries, keys]; a matrix is a batch of one.
  [[nodiscard]] Tensor<Compute, 4> weights(const Dense auto& x, const AttentionOptions& options = {},
                                           const Selection& selection = {}, const OptionalContext& context = {}) const {
    return weights_over(x, detail::no_cache, options, selection, *context);
  }

  /// The weights of cross-attention, where `key` is an array, a projected memory or a cache. With a cache, `query` must
  /// be the tokens that the layer appended last.
  template <Dense Q, class K>
  [[nodiscard]] Tensor<Compute, 4> weights(const Q& query, const K& key, const AttentionOptions& options = {},
                                           const Selection& selection = {}, const OptionalContext& context = {}) const
      requires(Dense<K> || detail::StoredKv<K&>) {
    return weights_over(query, key, options, selection, *context);
  }

  [[nodiscard]] Tensor<Compute, 4> weights(const Dense auto& x, const AttentionOptions& options,
                                           Context& context) const {
    return weights(x, options, {}, context);
  }

  template <Dense Q, class K>
  [[nodiscard]] Tensor<Compute, 4> weights(const Q& query, const K& key, const AttentionOptions& options,
                                           Context& context) const requires(Dense<K> || detail::StoredKv<K&>) {
    return weights(query, key, options, {}, context);
  }

  /// A cache with this layer's heads and features: `layer.make_cache<Eigen::half>({.capacity = 4096})`.
  template <class Storage = Compute>
  [[nodiscard]] KvCache<Storage> make_cache(const CacheOptions& options) const {
    return detail::cache_for<Storage>(name, options, checked().kv_shape());
  }

  /// Gives a context the memory for `apply_into` on up to this batch, these tokens and, in cross-attention, these keys.
  void reserve(Context& context, Index batch, Index tokens, Index keys = 0, Precision precision = {}) const {
    keys = detail::max(keys, tokens);
    detail::reserve_layer<Compute>(name, context, batch, [&](const auto& zeros) {
      (void)(*this)(zeros(tokens, query().inputs()), zeros(keys, key().inputs()), zeros(keys, value().inputs()),
                    {.align = Align::top_left(), .precision = precision});
    });
    // On a fast context, projections of one input take their scratch together.
    if (!detail::is_fast(context.precision()) || key().inputs() != value().inputs()) return;
    detail::reserve_layer<Compute>(name, context, batch, [&](const auto& zeros) {
      const auto memory = zeros(keys, key().inputs());
      detail::project_all(memory, key(), value());
      if (query().inputs() == key().inputs())
        detail::project_all(zeros(tokens, key().inputs()), query(), key(), value());
    });
  }

  void reserve(Context& context, Index batch, Index tokens, std::same_as<Precision> auto precision) const {
    reserve(context, batch, tokens, 0, precision);
  }

  /// Readies a context and a cache for steps of up to `tokens` for each sequence.
  template <class Storage>
  void reserve(Context& context, KvCache<Storage>& cache, Index tokens, Precision precision = {}) const {
    detail::reserve_layer<Compute>(name, context, cache.batch(), [&](const auto& zeros) {
      (void)(*this)(zeros(tokens, query().inputs()), cache, {.precision = precision});
    });
  }

  /// Visits the parameters, under PyTorch's names. See Module.
  static void members(auto& self, auto&& visit) {
    auto& own = self.private_;
    visit("", detail::Described{[&] { return detail::settings_of(own.options); },
                                [&] { return detail::unset_attention_settings(own.features(), own.features()); }});
    visit("q_proj", own.query), visit("k_proj", own.key), visit("v_proj", own.value), visit("out_proj", own.output);
    visit("gate_proj", own.gate);
    if (own.sinks)
      visit("sinks",
            detail::StoredParameter<Compute>::plain(std::as_const(*own.sinks).view(), own.sinks_identity.get(name)));
    if (own.options.qk_norm) visit("q_norm.weight", own.query_norm), visit("k_norm.weight", own.key_norm);
    if (own.options.t5_buckets) visit(detail::bias_table_name, own.bias_table);
  }

 private:
  friend detail::PrivateAccess;
  template <Mode M>
  using Inputs = detail::KvInputs<Compute, M>;
  static constexpr const char* name = "MultiHeadAttention";

  const detail::MultiHeadParts<T>& checked() const {
    private_.check(name);
    return private_;
  }

  /// Makes an earlier ForwardPass stale, after a change to a part that it may not have had.
  void count_write() { ++detail::PrivateAccess::of(output()).stored_weight().identity->writes; }

  /// An empty call checks them now, and not at the first real one.
  void check_options(const AttentionOptions& options) const {
    Context context;
    const detail::CheckedProblem problem(
        name, {{0, heads(), 0, features()}, {0, kv_heads(), 0, features()}, {0, kv_heads(), 0, value_features()}},
        options, context);
  }

  template <class Out>
  auto run(Out&& out, const auto& x, auto& source, const AttentionOptions& options,
           const OptionalContext& context) const {
    return detail::run_layer<Compute>(
        {name, output().outputs(), false, options.precision}, std::forward<Out>(out), x, context,
        [&](const auto& in) { return detail::attend_padded(name, private_, in, source, options); });
  }

  template <class Out>
  auto run_cross(Out&& out, const auto& x, const auto& key, const auto& value, const AttentionOptions& options,
                 const OptionalContext& context) const {
    return detail::run_layer<Compute>({name, output().outputs(), false, options.precision}, std::forward<Out>(out), x,
                                      context, [&]<class X>(const X& in) {
                                        const auto inputs = Inputs<X::mode>::beside(in, key, value);
                                        return detail::attend_padded(name, private_, in, inputs, options);
                                      });
  }

  template <class X, class Source>
  Tensor<Compute, 4> weights_over(const X& x, const Source& source, const AttentionOptions& options,
                                  const Selection& selection, Context& context) const {
    detail::check_linear_input<Compute, X>();
    const detail::Call call(name, context);
    const detail::FullPrecisionScope scope(context, options.precision);
    const auto in = detail::lift<Mode::running>(*call, x);
    const auto weigh = [&](const detail::Plan& plan, const detail::KvArray& keys) {
      const auto q =
          private_.query_heads(detail::project(detail::token_rows(in, plan->given_queries(), plan), query()), plan);
      return detail::ChosenWeights(plan->problem, detail::values(q), keys, selection)
          .template compute<Tensor<Compute, 4>>(plan->problem, context);
    };
    const auto weigh_fresh = [&](const detail::Plan& plan, const auto& input) {
      const auto k =
          private_.key_heads(detail::project(detail::token_rows(input, plan->given_keys(), plan), key()), plan);
      return weigh(plan, {detail::values(k)});
    };
    if constexpr (Dense<Source>) {
      auto inputs = Inputs<Mode::running>::beside(in, source, source);
      inputs.has_value = false;
      return weigh_fresh(private_.plan(name, in, inputs, options), inputs.key);
    } else if constexpr (detail::is_projected_kv<Source>) {
      return weigh(private_.plan(name, in, source, options), {source.k.view()});
    } else {
      const detail::Plan plan = private_.plan(name, in, source, options);
      return detail::is_kv_cache<Source> ? weigh(plan, plan->paging.keys) : weigh_fresh(plan, in);
    }
  }

  detail::StrongCopyAssign<detail::MultiHeadParts<T>> private_;
};

template <Dense Wq, Dense Wk, Dense Wv, Dense Wo>
MultiHeadAttention(const Wq&, const Wk&, const Wv&, const Wo&, LayerOptions) -> MultiHeadAttention<typename Wq::Scalar>;

}  // namespace heed
