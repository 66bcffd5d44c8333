// What a GatedDeltaNet owns, and one call of it.
#pragma once

#include <cmath>
#include <memory>
#include <string>

#include "heed/nn/conv1d.hpp"
#include "heed/nn/normalisation.hpp"
#include "heed/problem/linear_problem.hpp"

namespace heed {

/// The parts of a GatedDeltaNet. `decay` says how many value heads there are, and `norm` how wide they are.
template <class T>
struct DeltaNetWeights {
  /// The type of the small parameters.
  using Compute = ComputeType<T>;

  Linear<T> qkv;                  // all the queries' features, then the keys', then the values'
  Linear<T> gate;                 // one for each of the values' features
  Linear<T> beta;                 // one for each value head, before its sigmoid
  Linear<T> decay;                // likewise: log_decay = -exp(log_rate) x softplus(decay(x) + decay_bias)
  Tensor<Compute, 1> log_rate;    // Mamba's A_log
  Tensor<Compute, 1> decay_bias;  // and its dt_bias
  Conv1d<Compute> convolution;    // depthwise, over the outputs of `qkv`, with no padding: the layer makes it causal
  Normalisation<Compute> norm;    // of each head's result, before the gate
  Linear<T> output;               // from the value heads to the layer's width
};

/// All that a GatedDeltaNet remembers of each sequence. Its size does not grow, and it cannot be rolled back: keep a
/// copy.
template <class T>
struct DeltaNetCache {
  Tensor<T, 4> state;   // [batch, value heads, features, value features]
  Tensor<T, 3> recent;  // [batch, taps - 1, channels]: the convolution's last inputs
};

namespace detail {

template <class T>
struct DeltaNetParts : DeltaNetWeights<T> {
  using S = ComputeType<T>;

  Index key_heads;

  Index value_heads() const { return this->decay.outputs(); }
  Index value_features() const { return this->norm.width(); }
  Index channels() const { return this->qkv.outputs(); }
  Index key_width() const { return (channels() - this->gate.outputs()) / 2; }
  Index features() const { return key_width() / key_heads; }
  Index history() const { return this->convolution.taps() - 1; }

  template <class Visit>
  void for_each_parameter(const std::string& prefix, const Visit& visit) const {
    PrivateAccess::of(this->qkv).for_each_parameter(prefix + "in_proj_qkv.", visit);
    PrivateAccess::of(this->gate).for_each_parameter(prefix + "in_proj_z.", visit);
    PrivateAccess::of(this->beta).for_each_parameter(prefix + "in_proj_b.", visit);
    PrivateAccess::of(this->decay).for_each_parameter(prefix + "in_proj_a.", visit);
    visit(prefix + "A_log", StoredParameter<S>::vector(this->log_rate, value_heads()));
    visit(prefix + "dt_bias", StoredParameter<S>::vector(this->decay_bias, value_heads()));
    PrivateAccess::of(this->convolution).for_each_parameter(prefix + "conv1d.", visit);
    PrivateAccess::of(this->norm).for_each_parameter(prefix + "norm.", visit);
    PrivateAccess::of(this->output).for_each_parameter(prefix + "out_proj.", visit);
  }

  void check(const char* function) const {
    const auto expect = [function](const char* what, Index found, Index expected) {
      if (found != expected) fail(function, {what, " must be ", expected, ", but is ", found});
    };
    if (key_heads < 1 || value_heads() < 1 || value_heads() % key_heads != 0) {
      fail(function, {"key_heads is ", key_heads, ", but must divide the ", value_heads(),
                      " value heads; shapes cannot tell it, so give {.key_heads = n}"});
    }
    expect("the gate's number of outputs", this->gate.outputs(), value_heads() * value_features());
    if (features() < 1 || channels() != 2 * key_heads * features() + this->gate.outputs()) {
      fail(function, {"qkv has ", channels(), " outputs, which are not ", key_heads, " heads each of q and k, and ",
                      this->gate.outputs(), " of v"});
    }
    for (const Linear<T>* linear : {&this->gate, &this->beta, &this->decay})
      expect("each projection's number of inputs", linear->inputs(), this->qkv.inputs());
    for (const Index size : {this->beta.outputs(), this->log_rate.size(), this->decay_bias.size()})
      expect("the size of beta, log_rate and decay_bias", size, value_heads());
    expect("the output projection's number of inputs", this->output.inputs(), this->gate.outputs());
    const ConvolutionOptions& own = this->convolution.options();
    for (const Index count : {this->convolution.inputs(), this->convolution.outputs(), own.groups})
      expect("the convolution's number of inputs, outputs and groups", count, channels());
    if (own.stride != 1 || own.padding != 0 || own.causal)
      fail(function, {"the convolution must have no stride and no padding, since the cache precedes its input"});
  }
};

/// The tokens lie end to end, without their padding. In the convolution's input, each sequence follows its history.
template <class T>
class DeltaNetPass {
  using S = ComputeType<T>;

 public:
  DeltaNetPass(const LayerCall& call, const DeltaNetParts<T>& parts, const SequenceLayout& layout)
      : call_(call),
        parts_(parts),
        batch_(layout.sequences()),
        lists_(call, bytes_for<Lists>(batch_)),
        list_(placed(layout)),
        count_(list_.offsets[batch_]),
        projected_(call, count_ + batch_ * parts.history(), parts.channels()),
        mixed_(call, count_, parts.channels()),
        gate_(call, count_, parts.gate.outputs()),
        beta_(call, count_, parts.value_heads()),
        decay_(call, count_, parts.value_heads()),
        attended_(call, count_, parts.gate.outputs()) {}

  void run(const AnyView& out, const AnyView& x, const View<S, 4>& state, const View<S, 3>& recent) const {
    project(x);
    for (Index b = 0; b < batch_; ++b) copy_elements(recent[b], history_from(list_.widened[b]));
    convolve();
    find_gates();
    secure_scratch();
    run_linear_attention<S>(recurrence(state), as_heads(attended_.view, parts_.value_heads()), call_.context);
    const View<S, 3> heads = attended_.view.reshape(count_, parts_.value_heads(), parts_.value_features());
    PrivateAccess::of(parts_.norm).run(call_.function, heads, heads, call_.context);
    run_map<S, Multiply>({call_.function, {attended_.view, attended_.view, gate_.view}}, call_.context);
    PrivateAccess::of(parts_.output).run(call_, attended_, {out, tokens(&Sequence::queries)});
    zero_padding(out, {list_.sequences, to_size(batch_)});
    for (Index b = 0; b < batch_; ++b) copy_elements(history_from(list_.widened[b + 1] - parts_.history()), recent[b]);
  }

 private:
  /// A sequence's `queries` are its tokens in the caller's arrays, and its `keys` those in the convolution's input.
  struct Lists {
    Sequence* sequences;
    Index* offsets;  // of the sequences, end to end
    Index* widened;  // the same, with their histories

    Lists(Arena& arena, Index batch)
        : sequences(arena.take<Sequence>(batch)),
          offsets(arena.take<Index>(batch + 1)),
          widened(arena.take<Index>(batch + 1)) {}
  };

  Lists placed(const SequenceLayout& layout) const {
    Arena arena(lists_.data());
    const Lists list(arena, batch_);
    list.offsets[0] = list.widened[0] = 0;
    for (Index b = 0; b < batch_; ++b) {
      const Placement place = layout.place(b);
      std::construct_at(list.sequences + b,
                        Sequence{place, {0, list.widened[b] + parts_.history(), place.valid, place.valid}});
      list.offsets[b + 1] = list.offsets[b] + place.valid;
      list.widened[b + 1] = list.widened[b] + parts_.history() + place.valid;
    }
    for (const auto side : {&Sequence::queries, &Sequence::keys}) count_tokens({list.sequences, to_size(batch_)}, side);
    return list;
  }

  TokenSet tokens(Placement Sequence::*side) const { return {{list_.sequences, to_size(batch_)}, side}; }
  View<S, 2> history_from(Index row) const { return projected_.view.slice(0, row, row + parts_.history()); }

  void project(const AnyView& x) const {
    const GemmOperand input{x, tokens(&Sequence::queries)};
    const auto product = [&](const Linear<T>& linear, const GemmOperand& out) {
      return PrivateAccess::of(linear).projection(call_.function, input, out);
    };
    GemmProblem products[] = {product(parts_.qkv, {projected_.view, tokens(&Sequence::keys)}),
                              product(parts_.gate, gate_), product(parts_.beta, beta_), product(parts_.decay, decay_)};
    for (int i = 0; i < 3; ++i) products[i].next = &products[i + 1];
    run_gemm<T>(products[0], call_.context);
  }

  /// Then each head of q and k gets length 1, as x / sqrt(x . x + 1e-6), which is an RMS norm.
  void convolve() const {
    const Lengths lengths = Lengths::packed(View<const Index, 1>(list_.widened, {batch_ + 1}));
    ConvolutionPass<S>(call_, PrivateAccess::of(parts_.convolution), projected_.view, lengths).run(mixed_.view);
    run_map<S, Silu>({call_.function, {mixed_.view, mixed_.view}}, call_.context);
    const auto features = static_cast<double>(parts_.features());
    const auto weight = static_cast<S>(1 / std::sqrt(features));
    const AnyView heads =
        as_heads(mixed_.view.slice(1, 0, 2 * parts_.key_width()), 2 * parts_.key_heads).permute(0, 2, 1, 3);
    run_rows<S>({call_.function, {heads}, {heads, View<const S, 1>(&weight, {parts_.features()}, {0})}},
                Norm{false, 1e-6 / features, 0}, call_.context);
  }

  void find_gates() const {
    run_map<S, Silu>({call_.function, {gate_.view, gate_.view}}, call_.context);
    run_map<S, Sigmoid>({call_.function, {beta_.view, beta_.view}}, call_.context);
    for (Index head = 0; head < parts_.value_heads(); ++head) {
      const S rate = std::exp(parts_.log_rate(head));
      for (Index token = 0; token < count_; ++token) {
        const S x = decay_.view(token, head) + parts_.decay_bias(head);
        decay_.view(token, head) = -rate * ((x > 0 ? x : 0) + std::log1p(std::exp(-std::abs(x))));  // softplus
      }
    }
  }

  /// The state changes in place, so no allocation may fail after that. This opens the frames of the steps that follow.
  void secure_scratch() const {
    ScratchStack& stack = ContextAccess::scratch(call_.context);
    const bool prefault = stack.prefault;
    parts_.output.reserve(call_.context, count_);
    stack.prefault = prefault;
    TokenRows<S>(call_, Index{4} * call_.context.threads(), parts_.value_features() + cache_line);  // the norm's
  }

  LinearProblem recurrence(const View<S, 4>& state) const {
    const Index width = parts_.key_width();
    return {call_.function,
            as_heads(mixed_.view.slice(1, 0, width), parts_.key_heads),
            as_heads(mixed_.view.slice(1, width, 2 * width), parts_.key_heads),
            as_heads(mixed_.view.slice(1, 2 * width, parts_.channels()), parts_.value_heads()),
            state,
            as_heads(decay_.view, parts_.value_heads()),
            as_heads(beta_.view, parts_.value_heads()),
            1 / std::sqrt(static_cast<double>(parts_.features())),
            {call_.function, "lengths", Lengths::packed(View<const Index, 1>(list_.offsets, {batch_ + 1})), 1, count_}};
  }

  LayerCall call_;
  const DeltaNetParts<T>& parts_;
  Index batch_;
  Intermediate lists_;
  Lists list_;
  Index count_;  // of tokens
  TokenRows<S> projected_;
  TokenRows<S> mixed_;  // q, k and v, after the convolution
  TokenRows<S> gate_;
  TokenRows<S> beta_;
  TokenRows<S> decay_;
  TokenRows<S> attended_;
};

}  // namespace detail
}  // namespace heed
