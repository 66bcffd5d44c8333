#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "heed/nn/transformer_parts.hpp"

namespace heed {

/// The settings of a TransformerLayer, beside the shapes of its weights. A loader takes any that you leave out from the
/// checkpoint. In `random` the defaults are PyTorch's: relu, the norm last, and a layer norm with an epsilon of 1e-5.
struct TransformerOptions {
  LayerOptions attention{};                // Cross-attention takes only its heads, kv_heads and scale.
  std::optional<Activation> activation{};  // of the feed-forward layer
  std::optional<bool> norm_first{};        // x + f(norm(x)), and not norm(x + f(x))
  std::optional<double> epsilon{};         // of the norms
  std::optional<bool> rms_norm{};          // RMS norms, and not layer norms
  bool dropout_everywhere = false;         // See ResidualOptions.
  std::optional<bool> parallel{};          // See ResidualOptions.
  std::optional<double> branch_scale{};    // See ResidualOptions.
  std::optional<Family> family{};          // for a loader: the model's family, if the file does not give it
};

/// The sizes and parts for TransformerLayer::random.
struct TransformerShape {
  Index width = 0;               // of a token
  Index hidden = 0;              // of the feed-forward layer's hidden values
  bool gated = false;            // whether the feed-forward layer has a gate
  bool cross_attention = false;  // as a decoder's layer has
  bool bias = true;              // in the projections and the layer norms
};

/// An encoder's output, as an array or as `project_kv` gives it.
template <class M>
concept EncoderMemory = AnyArray<M> || detail::is_projected_kv<M>;

namespace detail {

inline LayerOptions cross_attention_options(const LayerOptions& self) {
  return {.heads = self.heads, .kv_heads = self.kv_heads, .scale = self.scale};
}

}  // namespace detail

/// Self-attention, cross-attention if it has one, and a feed-forward layer, each with a residual and a norm.
///
/// The self-attention is a MultiHeadAttention, a LatentAttention, a GatedDeltaNet, or an AnyAttention that holds one of
/// those. Inputs and weights are as in MultiHeadAttention. Padding is not read, and gives zeros. `out` may be `x`
/// itself.
///
/// Errors: parts of different widths; a memory without cross-attention, or the reverse.
///
/// Use: rows = block(rows, {.causal = true, .query_lengths = {64, 40}}, context);
template <class T, class Attention = MultiHeadAttention<T>>
class TransformerLayer {
 public:
  /// The type of the inputs' sums: float, or double for a layer of double.
  using Compute = ComputeType<T>;

  /// From parts. Any cross-attention and its norm go in the middle.
  TransformerLayer(Attention attention, Normalisation<Compute> attention_norm, FeedForward<T> feed_forward,
                   Normalisation<Compute> feed_forward_norm, const ResidualOptions& options)
      : private_(Parts{std::move(attention), std::move(attention_norm), std::nullopt, std::nullopt,
                       std::move(feed_forward), std::move(feed_forward_norm), options}) {
    private_.check(name, false);
  }

  TransformerLayer(Attention attention, Normalisation<Compute> attention_norm, MultiHeadAttention<T> cross_attention,
                   Normalisation<Compute> cross_attention_norm, FeedForward<T> feed_forward,
                   Normalisation<Compute> feed_forward_norm, const ResidualOptions& options)
      : private_(Parts{std::move(attention), std::move(attention_norm), std::move(cross_attention),
                       std::move(cross_attention_norm), std::move(feed_forward), std::move(feed_forward_norm),
                       options}) {
    private_.check(name, true);
  }

  // clang-format off
  template <std::integral I, class... Rest>
  TransformerLayer(I, const Rest&...) = delete;  // write TransformerLayer<T>::random(shape, options, seed)
  // clang-format on

  /// A layer with random weights; see Linear::random.
  static TransformerLayer random(const TransformerShape& shape, const TransformerOptions& options, std::uint64_t seed) {
    using Norm = Normalisation<Compute>;
    const double epsilon = options.epsilon.value_or(1e-5);
    const Norm norm = options.rms_norm.value_or(false) ? Norm(RmsNorm<T>(shape.width, epsilon))
                                                       : Norm(LayerNorm<T>(shape.width, epsilon, shape.bias));
    const auto attention = [&](const LayerOptions& own, Index n) {
      return MultiHeadAttention<T>::random(shape.width, own, detail::split_mix(seed, n), shape.bias);
    };
    FeedForward<T> feed_forward = (shape.gated ? FeedForward<T>::random_gated : FeedForward<T>::random)(
        shape.width, shape.hidden, options.activation.value_or(Activation::relu), detail::split_mix(seed, 0),
        shape.bias);
    const ResidualOptions residual{options.norm_first.value_or(false), options.dropout_everywhere,
                                   options.parallel.value_or(false), options.branch_scale.value_or(1)};
    if (!shape.cross_attention) return {attention(options.attention, 1), norm, std::move(feed_forward), norm, residual};
    return {attention(options.attention, 1),
            norm,
            attention(detail::cross_attention_options(options.attention), 2),
            norm,
            std::move(feed_forward),
            norm,
            residual};
  }

  /// The self-attention, to read or replace, as are the other parts.
  Attention& attention() { return private_.attention; }
  /// The feed-forward layer.
  FeedForward<T>& feed_forward() { return private_.feed_forward; }
  /// The norm that goes with the self-attention.
  Normalisation<Compute>& attention_norm() { return private_.attention_norm; }
  /// The norm that goes with the feed-forward layer.
  Normalisation<Compute>& feed_forward_norm() { return private_.feed_forward_norm; }
  const Attention& attention() const { return private_.attention; }
  const FeedForward<T>& feed_forward() const { return private_.feed_forward; }
  const Normalisation<Compute>& attention_norm() const { return private_.attention_norm; }
  const Normalisation<Compute>& feed_forward_norm() const { return private_.feed_forward_norm; }

  /// A norm on the self-attention's result, before that is added, as Gemma 2 has. A layer starts with none.
  std::optional<Normalisation<Compute>>& attention_output_norm() { return private_.attention_output_norm; }
  /// A norm on the feed-forward layer's result, before that is added. A layer starts with none.
  std::optional<Normalisation<Compute>>& feed_forward_output_norm() { return private_.feed_forward_output_norm; }
  const auto& attention_output_norm() const { return private_.attention_output_norm; }
  const auto& feed_forward_output_norm() const { return private_.feed_forward_output_norm; }

  /// The cross-attention. It is an error to ask a layer that has none.
  MultiHeadAttention<T>& cross_attention() { return present(private_.cross_attention); }
  /// The norm that goes with the cross-attention.
  Normalisation<Compute>& cross_attention_norm() { return present(private_.cross_attention_norm); }
  const MultiHeadAttention<T>& cross_attention() const { return present(private_.cross_attention); }
  const Normalisation<Compute>& cross_attention_norm() const { return present(private_.cross_attention_norm); }

  /// Whether a call must give a memory.
  bool has_cross_attention() const { return private_.cross_attention.has_value(); }
  /// How its parts are joined.
  const ResidualOptions& options() const { return private_.options; }
  /// The width of a token, going in and coming out.
  Index width() const { return private_.width(); }

  /// Applies the layer to `x`. The options go to the self-attention.
  [[nodiscard]] auto operator()(const AnyArray auto& x, const AttentionOptions& options = {},
                                const OptionalContext& context = {}) const {
    return run(detail::NewResult(), x, detail::no_cache, options, context);
  }

  /// Appends the tokens of `x` to the cache, as the self-attention does.
  [[nodiscard]] auto operator()(const AnyArray auto& x, LayerCache auto& cache, const AttentionOptions& options = {},
                                const OptionalContext& context = {}) const {
    return run(detail::NewResult(), x, cache, options, context);
  }

  /// With cross-attention, which has options of its own, such as the memory's `key_lengths`.
  [[nodiscard]] auto operator()(const AnyArray auto& x, const EncoderMemory auto& memory,
                                const AttentionOptions& options = {}, const AttentionOptions& memory_options = {},
                                const OptionalContext& context = {}) const {
    return run(detail::NewResult(), x, detail::no_cache, options, context, memory, memory_options);
  }

  [[nodiscard]] auto operator()(const AnyArray auto& x, LayerCache auto& cache, const EncoderMemory auto& memory,
                                const AttentionOptions& options = {}, const AttentionOptions& memory_options = {},
                                const OptionalContext& context = {}) const {
    return run(detail::NewResult(), x, cache, options, context, memory, memory_options);
  }

  void apply_into(Viewable auto&& out, const Dense auto& x, const AttentionOptions& options = {},
                  const OptionalContext& context = {}) const {
    run(out, x, detail::no_cache, options, context);
  }

  void apply_into(Viewable auto&& out, const Dense auto& x, LayerCache auto& cache,
                  const AttentionOptions& options = {}, const OptionalContext& context = {}) const {
    run(out, x, cache, options, context);
  }

  void apply_into(Viewable auto&& out, const Dense auto& x, const EncoderMemory auto& memory,
                  const AttentionOptions& options = {}, const AttentionOptions& memory_options = {},
                  const OptionalContext& context = {}) const {
    run(out, x, detail::no_cache, options, context, memory, memory_options);
  }

  void apply_into(Viewable auto&& out, const Dense auto& x, LayerCache auto& cache, const EncoderMemory auto& memory,
                  const AttentionOptions& options = {}, const AttentionOptions& memory_options = {},
                  const OptionalContext& context = {}) const {
    run(out, x, cache, options, context, memory, memory_options);
  }

  /// The self-attention's weights, [batch, heads, queries, keys].
  template <Dense X>
  [[nodiscard]] Tensor<Compute, 4> weights(const X& x, const AttentionOptions& options = {},
                                           const Selection& selection = {}, const OptionalContext& context = {}) const {
    if (!private_.options.norm_first) return attention().weights(x, options, selection, context);
    const Tensor<Compute, detail::axes_of<X>> wide(x);
    return attention().weights(attention_norm()(wide, context), options, selection, context);
  }

  /// The cross-attention's weights, from which Whisper times its words.
  template <Dense X, EncoderMemory Memory>
  [[nodiscard]] Tensor<Compute, 4> cross_weights(const X& x, const Memory& memory, const AttentionOptions& options = {},
                                                 const AttentionOptions& memory_options = {},
                                                 const Selection& selection = {},
                                                 const OptionalContext& context = {}) const {
    private_.check(name, true);
    auto rows = detail::run_layer<Compute>(
        {name, width()}, detail::NewResult(), Tensor<Compute, detail::axes_of<X>>(x), context, [&](const auto& in) {
          const detail::Plan plan = detail::PrivateAccess::of(attention()).plan(name, in, detail::no_cache, options);
          return detail::PaddedResult{
              private_.self_attention(detail::token_rows(in, plan->given_queries(), plan), plan, detail::no_cache),
              plan};
        });
    if (private_.options.norm_first) rows = cross_attention_norm()(rows, context);
    return cross_attention().weights(rows, memory, private_.cross_options(name, options, memory_options), selection,
                                     context);
  }

  /// A cache for the self-attention.
  template <class Storage = Compute>
  [[nodiscard]] auto make_cache(const CacheOptions& options) const {
    if constexpr (std::is_same_v<Attention, GatedDeltaNet<T>>) {
      return attention().make_cache(options.batch);
    } else {
      return attention().template make_cache<Storage>(options);
    }
  }

  /// The cross-attention's keys and values, for many steps and many beams.
  template <class Storage = Compute, Dense Memory>
  [[nodiscard]] ProjectedKv<Storage> project_kv(const Memory& memory, const OptionalContext& context = {}) const {
    return cross_attention().template project_kv<Storage>(memory, context);
  }

  /// Gives a context the memory for `apply_into` on up to this batch, these tokens, and these tokens of a memory.
  void reserve(Context& context, Index batch, Index tokens, Index memory_tokens = 0, Precision precision = {}) const {
    run_dry(context, detail::no_cache, {batch, tokens, memory_tokens}, precision);
  }

  /// Readies a context and a cache for steps of up to `tokens` for each sequence.
  void reserve(Context& context, LayerCache auto& cache, Index tokens, Index memory_tokens = 0,
               Precision precision = {}) const {
    run_dry(context, cache, {detail::batch_of(cache), tokens, memory_tokens}, precision);
  }

  /// Visits the parameters, under the names of PyTorch's layers. See Module.
  static void members(auto& self, auto&& visit) {
    auto& own = self.private_;
    visit("", detail::Described{[&] { return detail::settings_of(own.options); }});
    visit("self_attn", own.attention), visit("norm1", own.attention_norm);
    visit("multihead_attn", own.cross_attention), visit("norm2", own.cross_attention_norm);
    visit("", own.feed_forward), visit(own.cross_attention ? "norm3" : "norm2", own.feed_forward_norm);
    visit("attention_output_norm", own.attention_output_norm);
    visit("feed_forward_output_norm", own.feed_forward_output_norm);
  }

 private:
  friend detail::PrivateAccess;
  using Parts = detail::TransformerParts<T, Attention>;
  static constexpr const char* name = "TransformerLayer";

  template <class Optional>
  static auto& present(Optional& part) {
    if (!part) detail::fail(name, {"the layer has no cross-attention"});
    return *part;
  }

  /// `memory` is an encoder's output and its options, or nothing.
  template <class Out, class... Memory>
  auto run(Out&& out, const auto& x, auto& cache, const AttentionOptions& options, const OptionalContext& context,
           const Memory&... memory) const {
    private_.check(name, sizeof...(Memory) > 0);
    return detail::run_layer<Compute>(
        {name, width(), true, options.precision}, std::forward<Out>(out), x, context, [&](const auto& in) {
          const detail::Plan plan = detail::PrivateAccess::of(attention()).plan(name, in, cache, options);
          const auto run_with = [&](const auto&... cross) {
            return detail::PaddedResult{
                private_(detail::token_rows(in, plan->given_queries(), plan), plan, cache, cross...), plan};
          };
          if constexpr (sizeof...(Memory) > 0) {
            return with_memory(in, options, memory..., run_with);
          } else {
            return run_with();
          }
        });
  }

  /// Calls `use` with the checked call of the cross-attention.
  template <class X, class Memory, class Use>
  auto with_memory(const X& x, const AttentionOptions& options, const Memory& memory,
                   const AttentionOptions& memory_options, const Use& use) const {
    const AttentionOptions all = private_.cross_options(name, options, memory_options);
    const auto run_over = [&]<class Source>(const Source& source) {
      const detail::Plan plan = detail::PrivateAccess::of(cross_attention()).plan(name, x, source, all);
      plan->reports_also = false;
      return use(detail::CrossCall<Source>{source, plan});
    };
    if constexpr (AnyArray<Memory>) {
      const auto inputs = detail::KvInputs<Compute, X::mode>::beside(x, memory, memory);
      const bool padded = !detail::PrivateAccess::of(all.query_lengths).packed && !all.key_lengths.given();
      if (padded && inputs.key.extent(0) != detail::AnyView(detail::values(x)).extents[1])
        detail::fail(name, {"the memory is ", inputs.key.extents(), ", but x is ", x.extents(),
                            "; for beams to share a memory, pass what project_kv gives"});
      return run_over(inputs);
    } else {
      return run_over(memory);
    }
  }

  /// `sizes` are the batch, the tokens, and the tokens of a memory.
  void run_dry(Context& context, auto& cache, const Extents<3>& sizes, Precision precision) const {
    const AttentionOptions own{.dropout = {options().dropout_everywhere ? 0.5 : 0, 0}, .precision = precision};
    detail::reserve_layer<Compute>(name, context, sizes[0], [&](const auto& zeros) {
      const auto x = zeros(sizes[1], width());
      if (!has_cross_attention()) return void(run(detail::NewResult(), x, cache, own, context));
      run(detail::NewResult(), x, cache, own, context, zeros(sizes[2], cross_attention().key().inputs()),
          AttentionOptions{.align = Align::top_left(), .precision = precision});
    });
  }

  detail::StrongCopyAssign<Parts> private_;
};

template <class Attention, class Norm, class T, class LastNorm>
TransformerLayer(Attention, Norm, FeedForward<T>, LastNorm, const ResidualOptions&) -> TransformerLayer<T, Attention>;

}  // namespace heed
