#pragma once

#include <cstdint>
#include <utility>

#include "heed/nn/attention_sources.hpp"

namespace heed {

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
      : private_(detail::LayerParts<T>{std::move(query), std::move(key), std::move(value), std::move(output),
                                       std::move(options)}) {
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
    check_options(private_.with_own_options(name, {}, detail::KeySource::memory));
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

  /// The queries' projection, to read or replace.
  Linear<T>& query() { return private_.query; }
  /// The keys'.
  Linear<T>& key() { return private_.key; }
  /// The values'.
  Linear<T>& value() { return private_.value; }
  /// The one from the heads to the result.
  Linear<T>& output() { return private_.output; }
  const Linear<T>& query() const { return private_.query; }
  const Linear<T>& key() const { return private_.key; }
  const Linear<T>& value() const { return private_.value; }
  const Linear<T>& output() const { return private_.output; }

  /// The weights of the queries' norm, [features], as a checkpoint stores them. They start as the identity.
  Tensor<Compute, 1>& query_norm() & { return private_.query_norm; }
  const Tensor<Compute, 1>& query_norm() const& { return private_.query_norm; }
  Tensor<Compute, 1> query_norm() const&& { return private_.query_norm; }
  /// The weights of the keys' norm, in the same form.
  Tensor<Compute, 1>& key_norm() & { return private_.key_norm; }
  const Tensor<Compute, 1>& key_norm() const& { return private_.key_norm; }
  Tensor<Compute, 1> key_norm() const&& { return private_.key_norm; }

  /// Copies the table, [buckets, heads], of a layer built with `t5_buckets`. Until then the bias is zero.
  void set_relative_bias(const Dense auto& table) {
    Tensor<Compute, 2> copy(table);
    if (!private_.options.t5_buckets) detail::fail(name, {"set_relative_bias needs a layer built with t5_buckets"});
    if (copy.extent(1) != heads())
      detail::fail(name, {"the relative bias must be [buckets, ", heads(), "], but is ", copy.extents()});
    private_.relative_bias = Bias::t5(copy.view(), *private_.options.t5_buckets);
    private_.bias_table = std::move(copy);
    count_write();
  }

  /// Multiplies the heads' outputs by sigmoid(gate(x)) before the output projection, as Qwen3-Next does.
  void set_gate(Linear<T> gate) {
    private_.check_gate(name, gate);
    private_.gate = std::move(gate);
  }
  /// What `set_gate` was given, if anything.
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
  /// What `set_sinks` was given, if anything.
  const std::optional<Tensor<Compute, 1>>& sinks() const { return private_.sinks; }

  /// As they were given.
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
  [[nodiscard]] auto operator()(const Dense auto& x, const AttentionOptions& options = {},
                                const OptionalContext& context = {}) const {
    return detail::call_layer(*this, output().outputs(), x, options, context);
  }

  /// Cross-attention.
  [[nodiscard]] auto operator()(const Dense auto& query, const Dense auto& key, const Dense auto& value,
                                const AttentionOptions& options = {}, const OptionalContext& context = {}) const {
    return detail::call_layer(*this, output().outputs(), query, key, value, options, context);
  }

  /// Cross-attention over a memory that `project_kv` has projected. If x has n times its batch, each of its sequences
  /// serves n consecutive ones of x, as beams need.
  template <Dense X, class Storage>
  [[nodiscard]] auto operator()(const X& x, const ProjectedKv<Storage>& memory, const AttentionOptions& options = {},
                                const OptionalContext& context = {}) const {
    return detail::call_layer(*this, output().outputs(), x, memory, options, context);
  }

  /// Appends the tokens of `x` to the cache, and attends over all that it then holds. `query_lengths` gives each
  /// sequence its own number of new tokens, so one batch can mix prefill and decode.
  template <Dense X, class Storage>
  [[nodiscard]] auto operator()(const X& x, KvCache<Storage>& cache, const AttentionOptions& options = {},
                                const OptionalContext& context = {}) const {
    return detail::call_layer(*this, output().outputs(), x, cache, options, context);
  }

  template <Viewable Out, Dense X>
  void apply_into(Out&& out, const X& x, const AttentionOptions& options = {},
                  const OptionalContext& context = {}) const {
    const detail::AnyView result = detail::layer_output<Compute, X>(out);
    const detail::Input input(x);
    detail::OverInputs<T> source({name, *context}, private_, options, *input);
    run(source, result, *input, {{"the query", *input}});
  }

  template <Viewable Out, Dense Q, Dense K, Dense V>
  void apply_into(Out&& out, const Q& query, const K& key, const V& value, const AttentionOptions& options = {},
                  const OptionalContext& context = {}) const {
    detail::check_linear_input<Compute, K, V>();
    const detail::AnyView result = detail::layer_output<Compute, Q>(out);
    const detail::Input queries(query);
    const detail::Input keys(key);
    const detail::Input values(value);
    detail::OverInputs<T> source({name, *context}, private_, options, *queries, *keys, *values);
    run(source, result, *queries, {{"the query", *queries}, {"the key", *keys}, {"the value", *values}});
  }

  template <Viewable Out, Dense X, class Storage>
  void apply_into(Out&& out, const X& x, const ProjectedKv<Storage>& memory, const AttentionOptions& options = {},
                  const OptionalContext& context = {}) const {
    const detail::AnyView result = detail::layer_output<Compute, X>(out);
    const detail::Input input(x);
    detail::OverMemory<T> source({name, *context}, private_, options, *input, memory);
    run(source, result, *input, {{"x", *input}, {"the memory", source.k.array}, {"the memory", source.v.array}});
  }

  template <Viewable Out, Dense X, class Storage>
  void apply_into(Out&& out, const X& x, KvCache<Storage>& cache, const AttentionOptions& options = {},
                  const OptionalContext& context = {}) const {
    const detail::AnyView result = detail::layer_output<Compute, X>(out);
    const detail::Input input(x);
    detail::OverCache<T> source({name, *context}, private_, options, *input, cache);
    run(source, result, *input, {{"x", *input}});
    source.commit();
  }

  /// The keys and values of an encoder's output, for `layer(x, projected)`.
  /// They may be stored in another floating type: `project_kv<Eigen::half>(memory)`.
  template <class Storage = Compute, Dense Memory>
  [[nodiscard]] ProjectedKv<Storage> project_kv(const Memory& memory, const OptionalContext& context = {}) const {
    static_assert(detail::is_supported_float<Storage>, "heed::project_kv: the storage must be of a floating type");
    detail::check_linear_input<Compute, Memory>();
    const detail::Input input(memory);
    const detail::QkvExtents extents = checked().extents_for(name, {}, &*input, &*input);
    const AttentionOptions options{.align = Align::top_left()};
    const Pass pass({name, *context}, private_, options, extents, extents);
    pass.make_qkv({}, {*input}, {*input});
    const auto stored = [&](const char* part, const detail::AnyView& heads) {
      detail::check_storable<Compute>(name, part, heads, detail::element_of<Storage>, *context);
      auto copy = detail::uninitialized<Tensor<Storage, 4>>(heads.extents);
      const detail::AnyView to = copy.view();
      const auto& converter = detail::converter_for<Compute>(name, *context);
      const Index count = heads.extents[1];
      detail::parallel_for(name, *context, heads.extents[0] * count,
                           detail::workers_for(*context, static_cast<double>(heads.size())),
                           [&](Index i, Index /*worker*/) {
                             converter.copy(heads.block(i / count, i % count, 0), to.block(i / count, i % count, 0),
                                            heads.extents[2], heads.extents[3]);
                           });
      return copy;
    };
    return {stored("a key", pass.k.heads), stored("a value", pass.v.heads)};
  }

  /// Each head's attention weights, [batch, heads, queries, keys]; a matrix is a batch of one.
  template <Dense X>
  [[nodiscard]] Tensor<Compute, 4> weights(const X& x, const AttentionOptions& options = {},
                                           const Selection& selection = {}, const OptionalContext& context = {}) const {
    detail::check_linear_input<Compute, X>();
    const detail::Input input(x);
    return weights_of(*input, *input, private_.with_own_options(name, options, detail::KeySource::queries), selection,
                      *context);
  }

  template <Dense Q, Dense K>
  [[nodiscard]] Tensor<Compute, 4> weights(const Q& query, const K& key, const AttentionOptions& options = {},
                                           const Selection& selection = {}, const OptionalContext& context = {}) const {
    detail::check_linear_input<Compute, Q, K>();
    return weights_of(*detail::Input(query), *detail::Input(key),
                      private_.with_own_options(name, options, detail::KeySource::memory), selection, *context);
  }

  template <Dense X, class Storage>
  [[nodiscard]] Tensor<Compute, 4> weights(const X& x, const ProjectedKv<Storage>& memory,
                                           const AttentionOptions& options = {}, const Selection& selection = {},
                                           const OptionalContext& context = {}) const {
    detail::check_linear_input<Compute, X>();
    const detail::Input input(x);
    const detail::OverMemory<T> source({name, *context}, private_, options, *input, memory);
    return weights_of(source.pass, *input, {}, source.k, selection, *context);
  }

  /// `x` holds each sequence's last tokens, which a call of the layer has already appended.
  template <Dense X, class Storage>
  [[nodiscard]] Tensor<Compute, 4> weights(const X& x, const KvCache<Storage>& cache,
                                           const AttentionOptions& options = {}, const Selection& selection = {},
                                           const OptionalContext& context = {}) const {
    detail::check_linear_input<Compute, X>();
    const detail::Input input(x);
    const detail::Paging paging = detail::paging_for<T>(cache, false);
    const AttentionOptions all_options = detail::options_over_cache(name, private_, options, paging);
    const detail::QkvExtents fresh = private_.extents_for(name, *input, nullptr, nullptr);
    const Pass pass({name, *context}, private_, all_options, fresh,
                    detail::extents_over_cache(name, private_, fresh, paging));
    return weights_of(pass, *input, {}, paging.keys, selection, *context);
  }

  [[nodiscard]] Tensor<Compute, 4> weights(const Dense auto& x, const AttentionOptions& options,
                                           Context& context) const {
    return weights(x, options, {}, context);
  }

  /// `key` is an array, a projected memory or a cache.
  template <Dense Q, class K>
  [[nodiscard]] Tensor<Compute, 4> weights(const Q& query, const K& key, const AttentionOptions& options,
                                           Context& context) const requires(!std::same_as<K, AttentionOptions>) {
    return weights(query, key, options, {}, context);
  }

  /// A cache with this layer's heads and features: `layer.make_cache<Eigen::half>({.capacity = 4096})`.
  template <class Storage = Compute>
  [[nodiscard]] KvCache<Storage> make_cache(CacheOptions options) const {
    if (options.heads == 0) options.heads = kv_heads();
    if (options.features == 0) options.features = features();
    if (!options.value_features) options.value_features = value_features();
    private_.check_source(name, "the cache", {0, options.heads, 0, options.features},
                          {0, options.heads, 0, *options.value_features});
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
    const auto step = detail::hold_step_scratch({name, context}, private_, cache, tokens);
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

  /// For a parameter that has no Revision of its own, so that an earlier ForwardPass is refused.
  void count_write() const {
    checked();
    detail::PrivateAccess::of(private_.output).revision.count_write();
  }

  /// An empty call checks them now, and not at the first real one.
  void check_options(const AttentionOptions& options) const {
    Context context;
    const detail::CheckedProblem problem(name, checked().extents(0, 0, 0, 0), options, context);
  }

  template <class Source>
  void run(Source& source, const detail::AnyView& out, const detail::AnyView& x,
           std::initializer_list<detail::Named> inputs) const {
    const Pass& pass = source.pass;
    detail::check_output(pass.problem, {"out", out}, detail::output_extents(x, private_.output.outputs()), inputs);
    source.attend({x, pass.queries()});
    pass.finish(out);
  }

  Tensor<Compute, 4> weights_of(const detail::AnyView& query, const detail::AnyView& key,
                                const AttentionOptions& options, const Selection& selection, Context& context) const {
    const detail::QkvExtents extents = private_.extents_for(name, query, &key, nullptr);
    const Pass pass({name, context}, private_, options, extents, extents);
    return weights_of(pass, query, key, {pass.k.heads, {}}, selection, context);
  }

  /// `key` is given if the pass has yet to project `keys` from it.
  static Tensor<Compute, 4> weights_of(const Pass& pass, const detail::AnyView& query, const detail::AnyView& key,
                                       const detail::KvArray& keys, const Selection& selection, Context& context) {
    detail::ChosenWeights chosen(pass.problem, pass.q.heads, keys, selection);
    pass.make_qkv({query, pass.queries()}, {key, pass.keys()}, {});
    return chosen.compute<Tensor<Compute, 4>>(pass.problem, context);
  }

  /// Holds the scratch frames of a LayerPass, while attention and then each projection reserve their own scratch on top
  /// of it.
  template <class ReserveAttention>
  void reserve_around(Context& context, Index batch, Index tokens, Index keys,
                      const ReserveAttention& attention) const {
    const Index activations = detail::bytes_for<detail::Activations<Compute>>(
        checked().extents(batch, tokens, batch, keys), private_.gate.has_value());
    const auto pass = detail::take_scratch(name, context, detail::CheckedProblem::scratch_bytes(batch) + activations);
    attention();
    for (const Linear<T>* linear : {&private_.query, &private_.key, &private_.value, &private_.output})
      linear->reserve(context, batch * keys);
  }

  detail::StrongCopyAssign<detail::LayerParts<T>> private_;
};

template <Dense Wq, Dense Wk, Dense Wv, Dense Wo>
MultiHeadAttention(const Wq&, const Wk&, const Wv&, const Wo&, LayerOptions) -> MultiHeadAttention<typename Wq::Scalar>;

}  // namespace heed
