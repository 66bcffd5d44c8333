// Records a call on a tape, and runs that tape back to the gradients of a module's parameters and of the inputs.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "heed/nn/apply.hpp"
#include "heed/nn/parameters.hpp"

namespace heed {

/// The gradients of a module's call. `X` has the kind of the call's input, in the compute type.
template <class X>
struct LayerGradients {
  X x;                                          // of the input, or in cross-attention of the query; empty for ids
  Parameters<typename X::Scalar> parameters{};  // under the names that `parameters` gives
  detail::TokensLike<X> key{};            // of a second array: cross-attention's key, or a TransformerLayer's memory
  detail::TokensLike<X> value{};          // of a third array: cross-attention's value
  Tensor<typename X::Scalar, 4> bias{};   // of a plain array among the options, on request
  Tensor<typename X::Scalar, 1> sinks{};  // of plain numbers among the options, on request
};

namespace detail {

template <class X>
concept FloatingInput = Dense<X> && is_supported_float<ScalarOf<X>>;

/// Refuses a module that is not the one which a tape recorded, or not as it then was.
struct Recognition {
  const std::vector<ParameterMark>& marks;
  bool is_current = std::all_of(marks.begin(), marks.end(), std::mem_fn(&ParameterMark::is_current));
  std::optional<bool> is_known{};  // whether the tape has read any of the module's parameters, if it has some

  template <class Stored>
  void meet(const Stored& stored) {
    const auto is_own = [&](const ParameterMark& mark) { return mark.identity == stored.identity; };
    is_known = is_known.value_or(false) || std::any_of(marks.begin(), marks.end(), is_own);
    if constexpr (std::is_same_v<Stored, StoredParameter<ComputeType<typename Stored::Value>>>) {
      for (std::size_t i = 0; stored.identity->is_exposed && i < marks.size(); ++i)
        is_current = is_current && (!is_own(marks[i]) || marks[i].digest == digest_of(stored.strips));
    }
  }

  void check(const char* name) const {
    if (!is_known.value_or(true) && !marks.empty()) fail(name, {"the forward pass was made by another layer"});
    if (!is_current)
      fail(name, {"the layer's parameters have changed since the forward pass, or it was a temporary, such as a copy; "
                  "keep it, and call backward before the step"});
  }
};

/// A recorded call that computes in S.
template <class S>
class RecordedCall {
 public:
  /// Records `function(x, others...)`, and returns `finish(result)`. An input is borrowed only if `is_transient`: the
  /// tape is then run before the caller's function returns.
  template <class Function, class X, class Others, class Finish>
  auto record(const char* name, Context& context, bool is_transient, const Function& function, const X& x,
              const Others& others, const Finish& finish) {
    Call call(name, context, &tape);
    const UnrecordedUses uses(unrecorded_);
    is_kept_ = !is_transient;
    std::size_t count = 0;
    const auto y = call_module(function, x, others, [&]<class A>(const A& array) {
      if constexpr (FloatingInput<A>) {
        auto input = lift_input(*call, array, is_transient);
        block_of(input)->node = tape.nodes++;
        if constexpr (std::is_same_v<ComputeOf<A>, S>) {
          if (count < inputs_.size()) inputs_[count] = {with_rank<max_rank>(values(input)), *block_of(input)};
        }
        ++count;
        return input;
      } else {
        count += count == 0 ? 1 : 0;
        return lift<Mode::recording>(*call, array);
      }
    });
    static_assert(std::is_same_v<ScalarOf<decltype(y)>, S>,
                  "heed: the result must have the module's type; for double, declare `using Compute = double`");
    output_ = {with_rank<max_rank>(values(y)), *block_of(y)};
    output_rank_ = y.rank;
    block_of(y)->is_reusable =
        block_of(y)->references > 1;  // A spare of the result would only add to the backward pass's peak.
    for (ParameterMark& mark : tape.parameters) mark.was_temporary = mark.digest && mark.alive.expired();
    return finish(y);
  }

  template <class X, class M, class G>
  LayerGradients<X> gradients(const char* name, const M& module, const G& grad_out, const AlsoGradients& also,
                              Context& context) const {
    guard_.check("ForwardPass");
    if (output_rank_ < 0) fail(name, {"the ForwardPass is empty; assign it what `forward` gives"});
    LayerGradients<X> result{};
    Call call(name, context);
    {
      Backprop back(*call, tape);
      back.also = also;
      std::vector<std::pair<const std::string*, const Identity*>> wanted;
      Recognition recognition{tape.parameters};
      for_each_parameter(module, "", [&]<class Stored>(const std::string& key, const Stored& stored) {
        if (is_kept_) recognition.meet(stored);
        check_compute_type<S, Stored>();
        if (!Stored::has_gradient) return;
        auto& [own_key, gradient] = newly_named(result.parameters.try_emplace(key), key);
        gradient.shape = stored.shape.list();
        back.want(wanted.emplace_back(&own_key, stored.identity).second,
                  resized(gradient, stored.rows * stored.columns()));
      });
      recognition.check(name);
      back.add(output_, checked_seed(name, lift<Mode::running>(*call, grad_out), EigenVector<G>));
      const std::array targets{target_for(back, 0, result.x), target_for(back, 1, result.key),
                               target_for(back, 2, result.value)};
      std::for_each(tape.steps.rbegin(), tape.steps.rend(), [&](const Handle<Step>& step) { step->run(back); });
      for (std::size_t i = 0; i < targets.size(); ++i) collect(back, inputs_[i], targets[i]);
      for (const auto& [key, identity] : wanted) {
        check_gradient_is_whole(name, *key, back.has_reached(identity), unrecorded_.contains(identity), also.unused);
        if (!back.has_reached(identity)) result.parameters.erase(result.parameters.find(*key));
      }
      result.bias = std::move(std::get<Tensor<S, 4>>(back.asked));
      result.sinks = std::move(std::get<Tensor<S, 1>>(back.asked));
    }
    if (also.bias && result.bias.extents() == Extents<4>())
      fail(name, {"the gradient of the bias was asked for, but there is no bias"});
    if (also.sinks && result.sinks.size() == 0)
      fail(name, {"the gradient of the sinks was asked for, but there are none"});
    call.commit();
    return result;
  }

  Tape tape;

 private:
  using WideSlot = Slot<S, max_rank>;

  static void check_gradient_is_whole(const char* name, const std::string& key, bool is_reached, bool missed_the_tape,
                                      bool may_be_unused) {
    if (is_reached && missed_the_tape) {
      fail(name,
           {"'", key, "' was also used on a plain array, or read or copied, so a share of its gradient would be lost. ",
            "Write heed::constant(array, x) for an array, like(x) for a Learnable and table.head() for a tied head, ",
            "and take layers by reference. For no gradient, heed::detach the result, or read the values beforehand"});
    }
    if (!is_reached && !may_be_unused) {
      fail(name, {"no gradient reached '", key, "'. If it was used on a plain array, write heed::constant(array, x) ",
                  "for that; if the loss holds a copy of the module, capture it by reference; if it is meant to be "
                  "unused, give {.unused = true}"});
    }
  }

  /// An array with no gaps, in either order, can be a block as it is.
  template <class A>
  static auto lift_input(Workspace& workspace, const A& array, bool may_borrow) {
    if constexpr (Strided<A> && std::is_floating_point_v<ScalarOf<A>>) {
      const auto x = Input(array).typed();
      const auto is_row_major = [](const auto& v) { return v.strides() == row_major_strides(v.extents()); };
      bool is_dense = is_row_major(x);
      if constexpr (axes_of<A> == 2) is_dense = is_dense || is_row_major(x.transpose());
      if (may_borrow && is_dense && x.size() > 0) {
        Handle<Block> block = workspace.make(0);
        block->data = WideView(x).data;
        block->bytes = x.size() * size_of<ScalarOf<A>>;
        block->is_borrowed = true;
        return var_of<Mode::recording>(x, std::move(block));
      }
    }
    return lift<Mode::recording>(workspace, array);
  }

  /// An Eigen vector may be the gradient of a row or of a column.
  template <class T, int Rank>
  Gradient<S, max_rank> checked_seed(const char* name, const Gradient<T, Rank>& grad_out, bool is_vector) const {
    static_assert(
        std::is_same_v<T, S>,
        "heed: grad_out must be double for a layer of double, and else float, Eigen::half or Eigen::bfloat16");
    auto seed = var_of<Mode::running>(with_rank<max_rank>(values(grad_out)), block_of(grad_out));
    if (is_vector && seed.extents() != output_.extents) seed = seed.transpose(-2, -1);
    if (seed.extents() != output_.extents)
      fail(name, {"grad_out must be ", std::span(output_.extents.end() - output_rank_, output_.extents.end()),
                  ", but is ", grad_out.extents()});
    return seed;
  }

  /// Gives `array` the extents of an input, and has the gradient written there if the two have one layout. If the input
  /// has more axes than the array, its first ones are merged.
  template <class R>
  WideView target_for(Backprop& back, std::size_t which, R& array) const {
    const WideSlot& input = inputs_[which];
    if (!input) return {};
    Extents<max_rank> merged = input.extents;
    for (int axis = 0; axes_of<R> != 0 && axis < max_rank - axes_of<R>; ++axis)
      merged[axis + 1] *= std::exchange(merged[axis], 1);
    array = uninitialized<R>(merged);
    const WideView target = view_with_axes<axes_of<R>>(array).reshape(input.extents);
    if (target.strides == WideView(input.within(target.data)).strides) back.direct(input.node, target.data);
    return target;
  }

  static void collect(Backprop& back, const WideSlot& input, const WideView& target) {
    if (!target.given() || target.size() == 0) return;
    if (!back.has(input.node)) return void(std::memset(target.data, 0, to_size(target.size() * size_of<S>)));
    const auto gradient = back.take(input);
    if (WideView(values(gradient)).data != target.data) copy_values<S>(values(gradient), target, back.context);
  }

  std::array<WideSlot, 3> inputs_;
  std::set<const Identity*> unrecorded_;
  WideSlot output_;
  int output_rank_ = -1;  // until a call is recorded
  bool is_kept_ = false;  // as a ForwardPass, which may be handed to the wrong module
  MoveGuard guard_;
};

/// The type that a call on X computes in.
template <class M, class X>
using CallCompute = ComputeType<ScalarOf<std::conditional_t<FloatingInput<X>, X, Tensor<ModuleCompute<M>, 0>>>>;

/// The type of X's gradient. Ids have none, and get an empty array of the kind of `Otherwise`.
template <class X, class Otherwise, class S>
using InputGradient = ResultLike<std::conditional_t<FloatingInput<X>, X, Otherwise>, S>;

}  // namespace detail
}  // namespace heed
