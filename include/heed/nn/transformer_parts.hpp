// What a TransformerLayer owns, and its dataflow, as in section 3.1 of Vaswani and others (2017).
#pragma once

#include <cmath>
#include <optional>

#include "heed/nn/any_attention.hpp"
#include "heed/nn/feed_forward.hpp"
#include "heed/nn/normalisation.hpp"

namespace heed {

/// How a TransformerLayer's parts are joined.
struct ResidualOptions {
  bool norm_first = false;  // x + f(norm(x)), and not norm(x + f(x))

  /// A call's `dropout` then falls not only on the attention weights, but also on the feed-forward layer's hidden
  /// values and on each branch's result, as in PyTorch's layers.
  bool dropout_everywhere = false;

  bool parallel = false;    // x + attention(norm(x)) + feed_forward(norm(x)), as in GPT-NeoX; it needs `norm_first`
  double branch_scale = 1;  // multiplies each branch's result before it is added, as in Granite
};

namespace detail {

template <class Map = SettingMap>
Map settings_of(const ResidualOptions& options) {
  return {{"norm_first", options.norm_first},
          {"dropout_everywhere", options.dropout_everywhere},
          {"parallel", options.parallel},
          {"branch_scale", options.branch_scale}};
}

/// What cross-attention attends to: KvInputs or a ProjectedKv, and the plan of its call.
template <class Source>
struct CrossCall {
  const Source& memory;
  Plan plan;
};

template <class T, class Attention>
struct TransformerParts {
  using S = ComputeType<T>;

  Attention attention;
  Normalisation<S> attention_norm;
  std::optional<MultiHeadAttention<T>> cross_attention;
  std::optional<Normalisation<S>> cross_attention_norm;
  FeedForward<T> feed_forward;
  Normalisation<S> feed_forward_norm;
  ResidualOptions options;
  std::optional<Normalisation<S>> attention_output_norm{};
  std::optional<Normalisation<S>> feed_forward_output_norm{};

  /// The layer, on rows: the tokens end to end, without their padding. `cross` is left out if it has no
  /// cross-attention. Each `change` is a branch whose last projection has yet to run.
  template <AnyVar X>
  X operator()(X x, const Plan& plan, auto& cache, const auto&... cross) const {
    const TokenDropout dropout = dropout_of(plan);
    std::optional<X> beside;  // what the feed-forward layer reads, if it runs beside the attention
    if (options.parallel) beside.emplace(feed_forward_norm(x));
    x = self_attention(std::move(x), plan, cache);
    ((x = memory_attention(std::move(x), cross, dropout)), ...);
    const auto change = PrivateAccess::of(feed_forward)(beside ? *beside : input(x, feed_forward_norm),
                                                        dropout.at(DropoutPlace::hidden));
    return joined(std::move(x), change, feed_forward_norm, feed_forward_output_norm,
                  dropout.at(DropoutPlace::feed_forward));
  }

  template <AnyVar X>
  X self_attention(X x, const Plan& plan, auto& cache) const {
    const auto change = PrivateAccess::of(attention).attend(input(x, attention_norm), plan, cache);
    return joined(std::move(x), change, attention_norm, attention_output_norm,
                  dropout_of(plan).at(DropoutPlace::attention));
  }

  template <AnyVar X>
  X memory_attention(X x, const auto& cross, const TokenDropout& dropout) const {
    const auto change =
        PrivateAccess::of(*cross_attention).attend(input(x, *cross_attention_norm), cross.plan, cross.memory);
    return joined(std::move(x), change, *cross_attention_norm, {}, dropout.at(DropoutPlace::cross_attention));
  }

  /// What a branch reads.
  template <AnyVar X>
  X input(const X& x, const Normalisation<S>& norm) const {
    return options.norm_first ? norm(x) : x;
  }

  /// norm(x + change) as in the paper, or with the norm first x + change. Unless something else befalls the change, the
  /// branch's last product does the adding.
  template <AnyVar X>
  X joined(X x, const Projection<T, X>& change, const Normalisation<S>& norm,
           const std::optional<Normalisation<S>>& output_norm, const TokenDropout& dropout) const {
    if (output_norm || options.branch_scale != 1 || dropout.rule.active()) {
      X value = dropout(output_norm ? (*output_norm)(change.value()) : change.value());
      if (options.branch_scale != 1) value = std::move(value) * options.branch_scale;
      x = std::move(x) + std::move(value);
    } else {
      x = change.added_to(std::move(x));
    }
    return options.norm_first ? std::move(x) : norm(std::move(x));
  }

  TokenDropout dropout_of(const Plan& plan) const {
    if (plan->problem.dropout.active() && !plan->has_weights && !options.dropout_everywhere)
      fail(plan->problem.function,
           {"a GatedDeltaNet has no attention weights for dropout to fall on; set dropout_everywhere"});
    return {options.dropout_everywhere ? plan->problem.dropout : DropoutRule(), plan};
  }

  Index width() const { return attention_norm.width(); }

  /// The user may have replaced a part, so each call checks again.
  void check(const char* function, bool has_memory) const {
    const auto expect = [&](const char* part, Index inputs, Index outputs) {
      if (inputs != width() || outputs != width())
        fail(function, {part, " goes from ", inputs, " features to ", outputs, ", but the first norm has ", width()});
    };
    const Extents<2> widths = widths_of(attention);
    expect("the attention", widths[0], widths[1]);
    PrivateAccess::of(feed_forward).check(function);
    expect("the feed-forward layer", feed_forward.up().inputs(), feed_forward.down().outputs());
    expect("the feed-forward layer's norm", feed_forward_norm.width(), feed_forward_norm.width());
    for (const auto* norm : {&attention_output_norm, &feed_forward_output_norm}) {
      if (*norm) expect("an output norm", (*norm)->width(), (*norm)->width());
    }
    if (options.parallel && (!options.norm_first || cross_attention))
      fail(function, {"parallel branches need norm_first, and no cross-attention"});
    if (!std::isfinite(options.branch_scale))
      fail(function, {"branch_scale must be finite, but is ", options.branch_scale});
    if (has_memory && !cross_attention)
      fail(function, {"the call gives a memory, but the layer has no cross-attention"});
    if (!cross_attention) return;
    if (!has_memory) fail(function, {"the layer has cross-attention, so the call must give a memory"});
    expect("the cross-attention", cross_attention->query().inputs(), cross_attention->output().outputs());
    expect("the cross-attention's norm", cross_attention_norm->width(), cross_attention_norm->width());
  }

  /// The queries of cross-attention are those of self-attention.
  AttentionOptions cross_options(const char* function, const AttentionOptions& self, AttentionOptions cross) const {
    if (cross.query_lengths.given())
      fail(function, {"give query_lengths in the first options; those for the memory take key_lengths"});
    const bool only_keys_packed = PrivateAccess::of(self.key_lengths).packed && !self.query_lengths.given();
    cross.query_lengths = only_keys_packed ? self.key_lengths : self.query_lengths;
    if (options.dropout_everywhere && cross.dropout.rate == 0 && self.dropout.seed)
      cross.dropout = {self.dropout.rate, split_mix(*self.dropout.seed, -9)};
    return cross;
  }
};

}  // namespace detail
}  // namespace heed
