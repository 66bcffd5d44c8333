// One call of a TransformerLayer. The residual stream holds the tokens end to end, without their padding, and each
// branch's last product adds to it.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "heed/nn/feed_forward.hpp"
#include "heed/nn/multi_head_attention.hpp"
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

template <class T>
struct TransformerParts {
  using S = ComputeType<T>;

  MultiHeadAttention<T> attention;
  Normalisation<S> attention_norm;
  std::optional<MultiHeadAttention<T>> cross_attention;
  std::optional<Normalisation<S>> cross_attention_norm;
  FeedForward<T> feed_forward;
  Normalisation<S> feed_forward_norm;
  ResidualOptions options;

  template <class Visit>
  void for_each_parameter(const std::string& prefix, const Visit& visit) const {
    PrivateAccess::of(attention).for_each_parameter(prefix + "self_attn.", visit);
    PrivateAccess::of(attention_norm).for_each_parameter(prefix + "norm1.", visit);
    if (cross_attention) {
      PrivateAccess::of(*cross_attention).for_each_parameter(prefix + "multihead_attn.", visit);
      PrivateAccess::of(*cross_attention_norm).for_each_parameter(prefix + "norm2.", visit);
    }
    PrivateAccess::of(feed_forward).for_each_parameter(prefix, visit);
    PrivateAccess::of(feed_forward_norm).for_each_parameter(prefix + (cross_attention ? "norm3." : "norm2."), visit);
  }

  Index width() const { return attention_norm.width(); }

  /// The user may have replaced a part, so each call checks again.
  void check(const char* function, bool has_memory) const {
    const auto expect = [&](const char* part, Index inputs, Index outputs) {
      if (inputs != width() || outputs != width())
        fail(function, {part, " goes from ", inputs, " features to ", outputs, ", but the first norm has ", width()});
    };
    expect("the attention", attention.query().inputs(), attention.output().outputs());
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

/// With `key_lengths`, a sequence's keys may be only the first of its queries. This says where they lie in the stream.
class KeysInStream {
 public:
  template <class Self>
  KeysInStream(const LayerCall& call, Self& self)
      : memory_(call.without_tape(), CheckedProblem::scratch_bytes(self.pass.problem.batch)) {
    if constexpr (requires { self.key_tokens; }) {
      const std::span<const Sequence> sequences = self.pass.problem.sequences;
      Sequence* placed = Arena(memory_.data()).take<Sequence>(std::ssize(sequences));
      Index start = 0;
      for (std::size_t b = 0; b < sequences.size(); start += sequences[b++].queries.valid) {
        const auto& [queries, keys, offset] = sequences[b];
        if (keys.valid > queries.valid || keys.start != queries.start || keys.batch != queries.batch)
          fail(call.function, {"sequence ", b, " has keys that are not among its queries; give query_lengths alone"});
        std::construct_at(placed + b, Sequence{{}, {0, start, keys.valid, keys.valid}});
      }
      count_tokens({placed, sequences.size()}, &Sequence::keys);
      self.key_tokens = TokenSet({placed, sequences.size()}, &Sequence::keys);
    }
  }

 private:
  Intermediate memory_;
};

/// What one branch and its norm read. Without a tape, only a norm that comes first needs memory for its result.
template <class S>
struct Sublayer {
  Sublayer(const LayerCall& call, const Normalisation<S>& of, bool norm_first, Index tokens, const TokenDropout& drop)
      : norm(PrivateAccess::of(of)),
        dropout(drop),
        norm_input(call, call.has_tape() ? tokens : 0, of.width()),
        branch_input(call, call.has_tape() || norm_first ? tokens : 0, of.width()) {}

  const NormParts<S>& norm;
  TokenDropout dropout;
  TokenRows<S> norm_input;
  TokenRows<S> branch_input;
};

template <class T>
class TransformerPass {
  using S = ComputeType<T>;

 public:
  /// `problem` is that of the self-attention.
  TransformerPass(const LayerCall& of, const TransformerParts<T>& parts, const Problem& problem)
      : call(of),
        norm_first(parts.options.norm_first),
        sequences(problem.sequences),
        dropout{parts.options.dropout_everywhere ? problem.dropout : DropoutRule(), {sequences, &Sequence::queries}},
        stream(of.without_tape(), dropout.tokens.size(), parts.width()),
        change(of.without_tape(), dropout.rule.active() ? count() : 0, parts.width()),
        first(of, parts.attention_norm, norm_first, count(), dropout.at(0)),
        cross(of, parts.cross_attention ? *parts.cross_attention_norm : parts.attention_norm, norm_first,
              parts.cross_attention ? count() : 0, dropout.at(1)),
        last(of, parts.feed_forward_norm, norm_first, count(), dropout.at(2)),
        feed_forward(of, PrivateAccess::of(parts.feed_forward), count(), dropout.at(3)) {}

  Index count() const { return stream.view.extent(0); }

  void read(const AnyView& x) const { copy_tokens(call, {x, dropout.tokens}, Towards::rows, stream.view); }

  /// Padding gives zeros.
  void write(const AnyView& out) const {
    copy_tokens(call, {out, dropout.tokens}, Towards::array, stream.view);
    zero_padding(out, sequences);
  }

  /// `source` is one of those in attention_sources.hpp.
  template <class Source>
  void add_attention(const Sublayer<S>& sublayer, Source& source) const {
    add_branch(sublayer, [&](const GemmOperand& x, const GemmOperand& out, bool adds) {
      source.attend(x);
      source.pass.project_output(out, adds);
    });
  }

  void add_feed_forward() const {
    add_branch(last, [&](const GemmOperand& x, const GemmOperand& out, bool adds) {
      feed_forward.raise(x);
      feed_forward.project_output(out, adds);
    });
  }

  void add_to_stream(const View<S, 2>& rows) const {
    run_map<S, Add>({call.function, {stream.view, stream.view, rows}}, call.context);
  }

  const LayerCall call;
  const bool norm_first;
  const std::span<const Sequence> sequences;
  const TokenDropout dropout;
  const TokenRows<S> stream;  // In a backward pass it holds the stream's gradient.
  const TokenRows<S> change;  // a branch's result, if dropout falls on it
  const Sublayer<S> first;
  const Sublayer<S> cross;
  const Sublayer<S> last;
  const FeedForwardPass<T> feed_forward;

 private:
  /// A branch reads all of its input before it writes, so both may be the stream.
  void add_branch(const Sublayer<S>& sublayer,
                  FunctionRef<void(const GemmOperand&, const GemmOperand&, bool)> branch) const {
    const auto keep_stream = [&](const TokenRows<S>& to) {
      if (call.has_tape()) copy_tokens(call, stream, Towards::rows, to.view);
    };
    keep_stream(norm_first ? sublayer.norm_input : sublayer.branch_input);
    if (norm_first) sublayer.norm.run(call.function, sublayer.branch_input.view, stream.view, call.context);
    const bool drops = dropout.rule.active();
    branch(norm_first ? sublayer.branch_input : stream, drops ? change : stream, !drops);
    if (drops) {
      sublayer.dropout.apply(call, change.view, change.view);
      add_to_stream(change.view);
    }
    if (norm_first) return;
    keep_stream(sublayer.norm_input);
    sublayer.norm.run(call.function, stream.view, stream.view, call.context);
  }
};

/// A whole call, from its checked sources. `cross` is left out for a layer with no cross-attention.
template <class T, class Self, class... Cross>
void run_transformer(const LayerCall& call, const TransformerParts<T>& parts, const AnyView& out, const AnyView& x,
                     Self& self, const Cross&... cross) {
  // All of x is read before anything is written, so the two may be one array.
  check_output(self.pass.problem, {"out", out}, x.extents, {{"x", out == x ? AnyView() : x}});
  const KeysInStream keys(call, self);
  const TransformerPass<T> pass(call, parts, self.pass.problem);
  pass.read(x);
  pass.add_attention(pass.first, self);
  (pass.add_attention(pass.cross, cross), ...);
  pass.add_feed_forward();
  pass.write(out);
  self.commit();
}

}  // namespace detail
}  // namespace heed
