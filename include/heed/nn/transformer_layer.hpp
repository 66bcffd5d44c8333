#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "heed/nn/transformer_pass.hpp"

namespace heed {

/// What the shapes of a TransformerLayer's weights cannot tell. A field that is left out takes the usual value for the
/// checkpoint's family, or in a fresh layer PyTorch's: relu, the norm last, and a layer norm with an epsilon of 1e-5.
struct TransformerOptions {
  LayerOptions attention{};                // Cross-attention takes only its heads, kv_heads and scale.
  std::optional<Activation> activation{};  // of the feed-forward layer
  std::optional<bool> norm_first{};        // x + f(norm(x)), and not norm(x + f(x))
  std::optional<double> epsilon{};         // of the norms
  std::optional<bool> rms_norm{};          // RMS norms, and not layer norms
  bool dropout_everywhere = false;         // See ResidualOptions.
};

/// The sizes and parts of a fresh TransformerLayer.
struct TransformerShape {
  Index width = 0;               // of a token
  Index hidden = 0;              // of the feed-forward layer's hidden values
  bool gated = false;            // whether that has a gate
  bool cross_attention = false;  // as a decoder's layer has
  bool bias = true;              // in the projections and the layer norms
};

/// An encoder's output, as an array or as `project_kv` gives it.
template <class M>
concept EncoderMemory = Dense<M> || requires(const M& memory) {
  ProjectedKv(memory);
};

namespace detail {

inline LayerOptions cross_attention_options(const LayerOptions& self) {
  return {.heads = self.heads, .kv_heads = self.kv_heads, .scale = self.scale};
}

}  // namespace detail

/// Self-attention, cross-attention if it has one, and a feed-forward layer, each with a residual and a norm.
///
/// Inputs and weights are as in MultiHeadAttention. Padding is not read, and gives zeros. `out` may be `x` itself.
///
/// Errors: parts of different widths; a memory without cross-attention, or the reverse.
///
/// Use: rows = block(rows, {.causal = true, .query_lengths = {64, 40}}, context);
template <class T>
class TransformerLayer {
 public:
  /// The type of the inputs' sums: float, or double for a layer of double.
  using Compute = ComputeType<T>;

  /// From parts. Any cross-attention and its norm go in the middle.
  TransformerLayer(MultiHeadAttention<T> attention, Normalisation<Compute> attention_norm, FeedForward<T> feed_forward,
                   Normalisation<Compute> feed_forward_norm, const ResidualOptions& options)
      : private_(Parts{std::move(attention), std::move(attention_norm), std::nullopt, std::nullopt,
                       std::move(feed_forward), std::move(feed_forward_norm), options}) {
    private_.check(name, false);
  }

  TransformerLayer(MultiHeadAttention<T> attention, Normalisation<Compute> attention_norm,
                   MultiHeadAttention<T> cross_attention, Normalisation<Compute> cross_attention_norm,
                   FeedForward<T> feed_forward, Normalisation<Compute> feed_forward_norm,
                   const ResidualOptions& options)
      : private_(Parts{std::move(attention), std::move(attention_norm), std::move(cross_attention),
                       std::move(cross_attention_norm), std::move(feed_forward), std::move(feed_forward_norm),
                       options}) {
    private_.check(name, true);
  }

  // clang-format off
  template <std::integral I, class... Rest>
  TransformerLayer(I, const Rest&...) = delete;  // write TransformerLayer<T>::random(shape, options, seed)
  // clang-format on

  /// A fresh layer; see Linear::random.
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
    const ResidualOptions residual{options.norm_first.value_or(false), options.dropout_everywhere};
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
  MultiHeadAttention<T>& attention() { return private_.attention; }
  /// The feed-forward layer.
  FeedForward<T>& feed_forward() { return private_.feed_forward; }
  /// The norm that goes with the self-attention.
  Normalisation<Compute>& attention_norm() { return private_.attention_norm; }
  /// The one that goes with the feed-forward layer.
  Normalisation<Compute>& feed_forward_norm() { return private_.feed_forward_norm; }
  const MultiHeadAttention<T>& attention() const { return private_.attention; }
  const FeedForward<T>& feed_forward() const { return private_.feed_forward; }
  const Normalisation<Compute>& attention_norm() const { return private_.attention_norm; }
  const Normalisation<Compute>& feed_forward_norm() const { return private_.feed_forward_norm; }

  /// It is an error to ask a layer that has no cross-attention for these.
  MultiHeadAttention<T>& cross_attention() { return present(private_.cross_attention); }
  /// The one that goes with the cross-attention.
  Normalisation<Compute>& cross_attention_norm() { return present(private_.cross_attention_norm); }
  const MultiHeadAttention<T>& cross_attention() const { return present(private_.cross_attention); }
  const Normalisation<Compute>& cross_attention_norm() const { return present(private_.cross_attention_norm); }

  /// Whether a call must give a memory.
  bool has_cross_attention() const { return private_.cross_attention.has_value(); }
  /// As they were given.
  const ResidualOptions& options() const { return private_.options; }
  /// That of a token, going in and coming out.
  Index width() const { return private_.width(); }

  /// `options` are those of the self-attention.
  [[nodiscard]] auto operator()(const Dense auto& x, const AttentionOptions& options = {},
                                const OptionalContext& context = {}) const {
    return detail::call_layer(*this, width(), x, options, context);
  }

  /// Appends the tokens of `x` to the cache, as MultiHeadAttention does.
  template <Dense X, class Storage>
  [[nodiscard]] auto operator()(const X& x, KvCache<Storage>& cache, const AttentionOptions& options = {},
                                const OptionalContext& context = {}) const {
    return detail::call_layer(*this, width(), x, cache, options, context);
  }

  /// With cross-attention, which has options of its own, such as the memory's `key_lengths`.
  [[nodiscard]] auto operator()(const Dense auto& x, const EncoderMemory auto& memory,
                                const AttentionOptions& options = {}, const AttentionOptions& memory_options = {},
                                const OptionalContext& context = {}) const {
    return detail::call_layer(*this, width(), x, memory, options, memory_options, context);
  }

  template <Dense X, class Storage, EncoderMemory Memory>
  [[nodiscard]] auto operator()(const X& x, KvCache<Storage>& cache, const Memory& memory,
                                const AttentionOptions& options = {}, const AttentionOptions& memory_options = {},
                                const OptionalContext& context = {}) const {
    return detail::call_layer(*this, width(), x, cache, memory, options, memory_options, context);
  }

  void apply_into(Viewable auto&& out, const Dense auto& x, const AttentionOptions& options = {},
                  const OptionalContext& context = {}) const {
    run(out, x, nullptr, options, *context);
  }

  template <Viewable Out, Dense X, class Storage>
  void apply_into(Out&& out, const X& x, KvCache<Storage>& cache, const AttentionOptions& options = {},
                  const OptionalContext& context = {}) const {
    run(out, x, &cache, options, *context);
  }

  void apply_into(Viewable auto&& out, const Dense auto& x, const EncoderMemory auto& memory,
                  const AttentionOptions& options = {}, const AttentionOptions& memory_options = {},
                  const OptionalContext& context = {}) const {
    run(out, x, nullptr, options, *context, memory, memory_options);
  }

  template <Viewable Out, Dense X, class Storage, EncoderMemory Memory>
  void apply_into(Out&& out, const X& x, KvCache<Storage>& cache, const Memory& memory,
                  const AttentionOptions& options = {}, const AttentionOptions& memory_options = {},
                  const OptionalContext& context = {}) const {
    run(out, x, &cache, options, *context, memory, memory_options);
  }

  /// The self-attention's weights, [batch, heads, queries, keys].
  template <Dense X>
  [[nodiscard]] Tensor<Compute, 4> weights(const X& x, const AttentionOptions& options = {},
                                           const Selection& selection = {}, const OptionalContext& context = {}) const {
    if (!private_.options.norm_first) return attention().weights(x, options, selection, context);
    const Tensor<Compute, detail::axes_of<X>> wide(x);
    return attention().weights(attention_norm()(wide, context), options, selection, context);
  }

  /// The cross-attention's, from which Whisper times its words.
  template <Dense X, EncoderMemory Memory>
  [[nodiscard]] Tensor<Compute, 4> cross_weights(const X& x, const Memory& memory, const AttentionOptions& options = {},
                                                 const AttentionOptions& memory_options = {},
                                                 const Selection& selection = {},
                                                 const OptionalContext& context = {}) const {
    detail::check_linear_input<Compute, X>();
    private_.check(name, true);
    Tensor<Compute, detail::axes_of<X>> rows(x);
    detail::OverInputs<T> self({name, *context}, detail::PrivateAccess::of(attention()), options, rows.view());
    const detail::KeysInStream keys({name, *context}, self);
    const detail::TransformerPass<T> pass({name, *context}, private_, self.pass.problem);
    pass.read(rows.view());
    pass.add_attention(pass.first, self);
    pass.write(rows.view());
    if (private_.options.norm_first) rows = cross_attention_norm()(rows, context);
    return cross_attention().weights(rows, memory, private_.cross_options(name, options, memory_options), selection,
                                     context);
  }

  /// A cache for the self-attention.
  template <class Storage = Compute>
  [[nodiscard]] KvCache<Storage> make_cache(const CacheOptions& options) const {
    return attention().template make_cache<Storage>(options);
  }

  /// The cross-attention's keys and values, for many steps and many beams.
  template <class Storage = Compute, Dense Memory>
  [[nodiscard]] ProjectedKv<Storage> project_kv(const Memory& memory, const OptionalContext& context = {}) const {
    return cross_attention().template project_kv<Storage>(memory, context);
  }

  /// Gives a context the scratch for `apply_into` on up to this batch, these tokens, and these tokens of a memory.
  void reserve(Context& context, Index batch, Index tokens, Index memory_tokens = 0, Precision precision = {}) const {
    reserve_around(context, batch, tokens, memory_tokens, precision,
                   [&] { attention().reserve(context, batch, tokens, precision); });
  }

  /// Readies a context and a cache for steps of up to `tokens` for each sequence.
  template <class Storage>
  void reserve(Context& context, KvCache<Storage>& cache, Index tokens, Index memory_tokens = 0,
               Precision precision = {}) const {
    const auto step = detail::hold_step_scratch({name, context}, detail::PrivateAccess::of(attention()), cache, tokens);
    reserve_around(context, cache.batch(), tokens, memory_tokens, precision,
                   [&] { attention().reserve(context, cache, tokens, precision); });
  }

 private:
  friend detail::PrivateAccess;
  using Parts = detail::TransformerParts<T>;
  static constexpr const char* name = "TransformerLayer";

  template <class Optional>
  static auto& present(Optional& part) {
    if (!part) detail::fail(name, {"the layer has no cross-attention"});
    return *part;
  }

  /// `cache` is a pointer to one, or nullptr. `memory` is an encoder's output and its options, or nothing.
  template <class Out, class X, class Cache, class... Memory>
  void run(Out& out, const X& x, Cache cache, const AttentionOptions& options, Context& context,
           const Memory&... memory) const {
    const detail::AnyView result = detail::layer_output<Compute, X>(out);
    const detail::Input input(x);
    private_.check(name, sizeof...(Memory) > 0);
    auto self = [&] {
      const auto& parts = detail::PrivateAccess::of(attention());
      if constexpr (std::is_pointer_v<Cache>) {
        return detail::OverCache<T>({name, context}, parts, options, *input, *cache);
      } else {
        return detail::OverInputs<T>({name, context}, parts, options, *input);
      }
    }();
    const auto run_with = [&](const auto&... cross) {
      detail::run_transformer({name, context}, private_, result, *input, self, cross...);
    };
    if constexpr (sizeof...(Memory) > 0) {
      with_memory(memory..., *input, options, context, run_with);
    } else {
      run_with();
    }
  }

  /// Calls `use` with the checked source of the cross-attention.
  template <class Memory, class Use>
  void with_memory(const Memory& memory, const AttentionOptions& memory_options, const detail::AnyView& x,
                   const AttentionOptions& options, Context& context, const Use& use) const {
    const AttentionOptions all = private_.cross_options(name, options, memory_options);
    const auto& parts = detail::PrivateAccess::of(cross_attention());
    if constexpr (Dense<Memory>) {
      detail::check_linear_input<Compute, Memory>();
      const detail::Input input(memory);
      const bool padded = !detail::PrivateAccess::of(all.query_lengths).packed && !all.key_lengths.given();
      if (padded && input->extents[1] != x.extents[1])
        detail::fail(name, {"the memory is ", input->shape(), ", but x is ", x.shape(),
                            "; for beams to share a memory, pass what project_kv gives"});
      use(detail::OverInputs<T>({name, context}, parts, all, x, *input, *input));
    } else {
      use(detail::OverMemory<T>({name, context}, parts, all, x, memory));
    }
  }

  /// A call holds all its intermediate results at once. So this holds as much, while each part reserves its own.
  template <class ReserveAttention>
  void reserve_around(Context& context, Index batch, Index tokens, Index memory_tokens, Precision precision,
                      const ReserveAttention& reserve_attention) const {
    private_.check(name, has_cross_attention());
    const Index rows = detail::checked_size(name, Extents<2>(batch, tokens));
    const auto bytes_of = [&](const MultiHeadAttention<T>& layer, Index keys) {
      return 2 * detail::CheckedProblem::scratch_bytes(batch) +
             detail::bytes_for<detail::Activations<Compute>>(
                 detail::PrivateAccess::of(layer).extents(batch, tokens, batch, keys), layer.gate().has_value());
    };
    const detail::LayerCall call{name, context};
    // The stream, a branch's result and three norms' results, and four rows for each thread in a norm.
    const detail::TokenRows<Compute> streams(call, 5 * rows + Index{4} * context.threads(),
                                             width() + detail::cache_line);
    const detail::FeedForwardPass<T> hidden(call, detail::PrivateAccess::of(feed_forward()), rows);
    const detail::Intermediate heads(
        call, bytes_of(attention(), tokens) + (has_cross_attention() ? bytes_of(cross_attention(), memory_tokens) : 0));
    reserve_attention();
    if (has_cross_attention()) cross_attention().reserve(context, batch, tokens, memory_tokens, precision);
    feed_forward().up().reserve(context, rows);
    feed_forward().down().reserve(context, rows);
  }

  detail::StrongCopyAssign<Parts> private_;
};

}  // namespace heed
