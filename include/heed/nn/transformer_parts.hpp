// What a TransformerLayer owns, and its dataflow, as in section 3.1 of Vaswani and others (2017).
#pragma once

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
};

namespace detail {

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

  /// The layer, on rows: the tokens end to end, without their padding. `cross` is left out if it has no
  /// cross-attention.
  template <AnyVar X>
  X operator()(X x, const Plan& plan, auto& cache, const auto&... cross) const {
    const TokenDropout dropout = dropout_of(plan);
    x = sublayer(std::move(x), attention_norm, dropout.at(0),
                 [&](const X& h) { return PrivateAccess::of(attention).attend(h, plan, cache); });
    ((x = sublayer(
          std::move(x), *cross_attention_norm, dropout.at(1),
          [&](const X& h) { return PrivateAccess::of(*cross_attention).attend(h, cross.plan, cross.memory); })),
     ...);
    return sublayer(std::move(x), feed_forward_norm, dropout.at(2),
                    [&](const X& h) { return PrivateAccess::of(feed_forward)(h, dropout.at(3)); });
  }

  /// norm(x + dropout(branch(x))) as in the paper, or with the norm first x + dropout(branch(norm(x))). Without
  /// dropout, the branch's last product does the adding.
  template <AnyVar X>
  X sublayer(X x, const Normalisation<S>& norm, const TokenDropout& dropout, const auto& branch) const {
    const Projection<T, X> change = branch(options.norm_first ? norm(x) : x);
    x = dropout.rule.active() ? std::move(x) + dropout(change.value()) : change.added_to(std::move(x));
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
