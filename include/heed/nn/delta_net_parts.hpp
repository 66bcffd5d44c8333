// What a GatedDeltaNet owns, its dataflow, and its checks.
#pragma once

#include <cmath>

#include "heed/autograd/attention.hpp"
#include "heed/autograd/linear_attention.hpp"
#include "heed/nn/conv1d.hpp"
#include "heed/nn/normalisation.hpp"

namespace heed {

/// The parts of a GatedDeltaNet. `decay` says how many value heads there are, and `norm` how wide they are.
template <class T>
struct DeltaNetWeights {
  /// The type of the small parameters.
  using Compute = ComputeType<T>;

  Linear<T> qkv;                // all the queries' features, then the keys', then the values'
  Linear<T> gate;               // one for each of the values' features
  Linear<T> beta;               // one for each value head, before its sigmoid
  Linear<T> decay;              // one for each value head: log_decay = -exp(log_rate) x softplus(decay(x) + decay_bias)
  Tensor<Compute, 1> log_rate;  // Mamba's A_log
  Tensor<Compute, 1> decay_bias;  // Mamba's dt_bias
  Conv1d<Compute> convolution;    // depthwise, over the outputs of `qkv`, with no padding: the layer makes it causal
  Normalisation<Compute> norm;    // of each head's result, before the gate
  Linear<T> output;               // from the value heads to the layer's width
};

namespace detail {

template <class T>
struct DeltaNetParts : DeltaNetWeights<T> {
  using S = ComputeType<T>;

  using Rows = Var<S, 2, Mode::running>;

  Index key_heads;
  OwnIdentity log_rate_identity{};
  OwnIdentity decay_bias_identity{};

  /// The dataflow. The state changes in place, so it is backed up until the call ends, unless this `is_outermost`.
  template <AnyVar X, class Cache>
  Projection<T, X> attend(const X& x, const Plan& plan, Cache& cache, bool is_outermost = false) const {
    static_assert(!records<X>, "heed::GatedDeltaNet has no derivative, so it cannot be recorded");
    if constexpr (records<X>) {
      return {this->output, x};
    } else if constexpr (std::is_same_v<Cache, const NoCache>) {
      const auto state = fresh_like(x, state_extents(plan->problem.batch));
      const auto recent = fresh_like(x, recent_extents(plan->problem.batch));
      writable(state).assign(0), writable(recent).assign(0);
      return attend(x, *plan, writable(state), writable(recent));
    } else {
      if (!is_outermost) back_up(cache, *plan->workspace);
      return attend(x, *plan, cache.state.view(), cache.recent.view());
    }
  }

  Projection<T, Rows> attend(const Rows& x, const AttentionPlan& plan, const View<S, 4>& state,
                             const View<S, 3>& recent) const {
    auto [gates, new_inputs, pre_beta, pre_decay] = project_all(
        x, activation_kernel<S, Silu>(name, plan.workspace->context()), this->gate, this->qkv, this->beta, this->decay);
    const auto offsets = offsets_of(x, plan, 0);
    const auto inputs = after_history(std::move(new_inputs), recent, plan);
    const Rows mixed =
        with_unit_heads(silu(this->convolution(inputs, Lengths::packed(offsets_of(x, plan, history())))));
    const Rows betas = sigmoid(std::move(pre_beta));
    const Rows log_decays = log_decay(std::move(pre_decay));
    auto heads = fresh_like(x, Extents<3>(x.extent(0), value_heads(), value_features()));
    secure_scratch(x);
    const auto part = [&](Index begin, Index end, Index count) {
      return as_heads(writable(mixed).slice(1, begin, end), count);
    };
    run_linear_attention<S>({name,
                             part(0, key_width(), key_heads),
                             part(key_width(), 2 * key_width(), key_heads),
                             part(2 * key_width(), channels(), value_heads()),
                             state,
                             as_heads(writable(log_decays), value_heads()),
                             as_heads(writable(betas), value_heads()),
                             1 / std::sqrt(static_cast<double>(features())),
                             {name, "lengths", Lengths::packed(offsets), 1, x.extent(0)}},
                            with_rank<4>(values(heads)).permute(0, 2, 1, 3), plan.workspace->context());
    for (Index b = 0; b < plan.problem.batch && !plan.workspace->is_reserving; ++b) {
      const Index end = values(offsets)(b + 1) + (b + 1) * history();
      copy_values<S>(values(inputs).slice(0, end - history(), end), recent[b], plan.workspace->context());
    }
    heads = this->norm(std::move(heads));
    Rows joined = std::exchange(heads, {}).reshape(gates.extents());
    return {this->output, std::move(joined) * gates};
  }

  /// Of the options it takes only the lengths. It is always causal.
  template <AnyVar X, class Cache>
  Plan plan(const char* function, const X& x, Cache& cache, const AttentionOptions& call) const {
    check_width(function, values(x), inputs());
    if (call.parents.given())
      fail(function, {"a GatedDeltaNet has one state for a sequence, so it takes no tree of drafts"});
    Plan plan = workspace_of(x).template make<AttentionPlan>(0, call);
    if (!call.query_lengths.given()) plan->options.query_lengths = call.key_lengths;
    if (!call.key_lengths.given()) plan->options.key_lengths = call.query_lengths;
    const Extents<4> tokens = output_extents(AnyView(values(x)).permuted({1, 0, 2, 3}), 1);
    plan->check(function, {tokens, tokens, tokens});
    const Problem& problem = plan->problem;
    const auto& align = PrivateAccess::of(call.align);
    if (problem.has_masks() || problem.changes_scores() || problem.sinks.given() || call.scale ||
        PrivateAccess::of(call.window).given || align.offsets.given() || !(plan->given_keys() == plan->given_queries()))
      fail(function,
           {"a GatedDeltaNet has no scores, so of attention's options it takes only causal and query_lengths"});
    plan->has_weights = false;
    plan->remove_padding(true);
    if constexpr (takes<Cache>) {
      const Extents<3> recent = recent_extents(problem.batch);
      check_output(function, {"the cache's state", cache.state.view()}, state_extents(problem.batch),
                   {{"x", values(x)}});
      check_output(function, {"the cache's recent inputs", cache.recent.view()}, {1, recent[0], recent[1], recent[2]},
                   {{"x", values(x)}});
    }
    return plan;
  }

  template <class Cache>
  static constexpr bool takes = std::is_same_v<Cache, DeltaNetCache<S>>;
  static constexpr const char* name = "GatedDeltaNet";

  Extents<4> state_extents(Index batch) const { return {batch, value_heads(), features(), value_features()}; }
  Extents<3> recent_extents(Index batch) const { return {batch, history(), channels()}; }
  Index inputs() const { return this->qkv.inputs(); }
  Index value_heads() const { return this->decay.outputs(); }
  Index value_features() const { return this->norm.width(); }
  Index channels() const { return this->qkv.outputs(); }
  Index key_width() const { return (channels() - this->gate.outputs()) / 2; }
  Index features() const { return key_width() / key_heads; }
  Index history() const { return this->convolution.taps() - 1; }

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

 private:
  /// Where each sequence starts, and the last ends, if so many rows come before each one's tokens.
  static auto offsets_of(const Rows& x, const AttentionPlan& plan, Index extra) {
    auto offsets = fresh<Index, 1, Mode::running>(workspace_of(x), Extents<1>(plan.problem.batch + 1));
    Index* to = writable(offsets).data();
    *to = 0;
    for (const Sequence& sequence : plan.given) to[1] = to[0] + extra + sequence.queries.valid, ++to;
    return offsets;
  }

  /// The convolution's input: each sequence's recent rows, and then its new ones.
  Rows after_history(Rows fresh_rows, const View<S, 3>& recent, const AttentionPlan& plan) const {
    const Rows rows = std::move(fresh_rows);
    Rows all = fresh_like(rows, Extents<2>(rows.extent(0) + plan.problem.batch * history(), channels()));
    for (Index b = 0; b < plan.problem.batch; ++b) {
      const Placement place = plan.queries().place(b);
      const Index first = place.start + (b + 1) * history();
      copy_values<S>(recent[b], values(all).slice(0, first - history(), first), plan.workspace->context());
      copy_values<S>(values(rows).slice(0, place.start, place.start + place.valid),
                     values(all).slice(0, first, first + place.valid), plan.workspace->context());
    }
    return all;
  }

  /// Gives each head of q and k length 1, in place, as x / sqrt(x . x + 1e-6), which is an RMS norm.
  Rows with_unit_heads(Rows qkv_rows) const {
    const auto width = static_cast<double>(features());
    const auto weight = static_cast<S>(1 / std::sqrt(width));
    const AnyView heads = as_heads(writable(qkv_rows).slice(1, 0, 2 * key_width()), 2 * key_heads).permute(0, 2, 1, 3);
    run_rows<S>({name, {heads}, {heads, View<const S, 1>(&weight, {features()}, {0})}}, Norm{false, 1e-6 / width, 0},
                workspace_of(qkv_rows).context());
    return qkv_rows;
  }

  /// -exp(log_rate) x softplus(x + decay_bias), in place.
  Rows log_decay(Rows rows) const {
    const View<S, 2> all = writable(rows);
    for (Index head = 0; head < value_heads(); ++head) {
      const S rate = std::exp(this->log_rate(head));
      for (Index token = 0; token < all.extent(0); ++token) {
        const S x = all(token, head) + this->decay_bias(head);
        all(token, head) = -rate * ((x > 0 ? x : 0) + std::log1p(std::exp(-std::abs(x))));
      }
    }
    return rows;
  }

  /// Opens the scratch frames of the steps after the recurrence, so that no allocation can fail once the state changes.
  void secure_scratch(const Rows& x) const {
    Context& context = workspace_of(x).context();
    const bool prefault = ContextAccess::scratch(context).prefault;
    this->output.reserve(context, x.extent(0));
    ContextAccess::scratch(context).prefault = prefault;
    ScratchRows<S>({name, context}, Index{4} * context.threads(), value_features() + cache_line);  // for the norm
  }
};

}  // namespace detail
}  // namespace heed
