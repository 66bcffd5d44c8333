// A layer's dataflow is written once, on Vars. This runs it for each way in which a layer can be called: on a Var, on
// an array that is to give a new one, into the caller's array, and dry, to reserve memory.
#pragma once

#include "heed/nn/projection.hpp"

namespace heed::detail {

/// Returns whether the inputs passed, so that a failed check can be the only compile error.
template <class Scalar, class... X>
constexpr bool check_linear_input() {
  static_assert(((rank_of<X> >= 1 && rank_of<X> <= 3) && ...),
                "heed: x must be [width], [tokens, width] or [batch, tokens, width]");
  static_assert(((std::is_same_v<ComputeOf<X>, Scalar> && is_supported_float<ScalarOf<X>>)&&...),
                "heed: x must be double for a layer of double, and else float, Eigen::half or Eigen::bfloat16");
  return ((rank_of<X> >= 1 && rank_of<X> <= 3 && std::is_same_v<ComputeOf<X>, Scalar>)&&...);
}

inline void check_width(const char* function, const AnyView& x, Index width) {
  if (x.extents[3] != width) fail(function, {"x must have ", width, " features in each row, but is ", x.shape()});
}

/// Stands for the cache in a call that has none.
struct NoCache {};
inline constexpr NoCache no_cache;

/// Stands for the output in a call that is to return its result.
struct NewResult {};

/// The result of a layer that has removed the padding: its plan's queries, as a Var or as a Projection yet to run.
template <class Rows>
struct PaddedResult {
  Rows rows;
  Plan plan;

  /// As a Var like the input, with zeros for padding.
  template <int Rank>
  auto value(Extents<Rank> extents) const {
    const auto own = [&] {
      if constexpr (AnyVar<Rows>) {
        return rows;
      } else {
        return rows.value();
      }
    }();
    extents[Rank - 1] = own.extent(1);
    return padded_batch(own, extents, plan->given_queries(), plan);
  }

  void write(const AnyView& out) const {
    check_output(plan->problem, {"out", out}, out.extents, {});
    if constexpr (AnyVar<Rows>) {
      copy_tokens({plan->problem.function, workspace_of(rows).context()}, {out, plan->given_queries()}, Towards::array,
                  writable(rows));
    } else {
      rows.write({out, plan->given_queries()});
    }
    zero_padding(out, plan->given);
  }
};

template <class Rows>
PaddedResult(Rows, Plan) -> PaddedResult<Rows>;

/// True for the outermost layer of a recording whose result will not be read.
bool result_is_unread(const AnyVar auto& x) {
  Tape* tape = workspace_of(x).tape;
  return tape != nullptr && std::exchange(tape->skips_result, false);
}

struct LayerSignature {
  const char* name;
  Index outputs;               // the width of the result
  bool runs_in_place = false;  // whether `out` may be `x`
  Precision precision{};       // what the call's options ask for
};

/// Refuses an output that overlaps another input than x.
template <class Out, class A>
void check_apart(const char* function, const Out& out, const char* name, const A& input) {
  if constexpr (Dense<Out> && Strided<A>)
    check_disjoint(function, {"out", AnyView(view(out))}, {{name, AnyView(view(input))}});
}

/// Runs `dataflow(x)`, which gives a Projection or a PaddedResult, on `x` as a Var. `out` is written last, and the
/// appends to any cache then become final.
template <class S, class Out, AnyArray X, class Dataflow>
auto run_layer(const LayerSignature& layer, Out&& out, const X& x, const OptionalContext& context,
               const Dataflow& dataflow) {
  if constexpr (!check_linear_input<S, X>()) {
    return x;
  } else if constexpr (AnyVar<X>) {
    const FullPrecisionScope scope(workspace_of(x).context(), layer.precision);
    const bool is_unread = result_is_unread(x);
    const auto result = dataflow(x);
    const DryRun dry(workspace_of(x).context(), is_unread);
    if constexpr (requires { result.plan; }) {
      return result.value(x.extents());
    } else {
      return result.value();
    }
  } else if constexpr (std::is_same_v<Out, NewResult>) {
    const Input input(x);
    auto result = uninitialized<ResultLike<X>>(output_extents(*input, layer.outputs));
    run_layer<S>(layer, view_with_axes<axes_of<X>>(result), input.typed(), context, dataflow);
    return result;
  } else {
    const Input input(x);
    const AnyView target = output_like<X>(out);
    Call call(layer.name, *context);
    const FullPrecisionScope scope(*context, layer.precision);
    const auto given = lift<Mode::running>(*call, input.typed());
    check_output(layer.name, {"out", target}, output_extents(*input, layer.outputs),
                 {{"x", layer.runs_in_place && target == *input ? AnyView() : *input}});
    dataflow(given).write({target});
    call.commit();
  }
}

/// Runs `dataflow(zeros)` dry, so that a context has the memory for any call of up to these sizes. `zeros(tokens,
/// width)` gives an input.
template <class S, class Dataflow>
void reserve_layer(const char* function, Context& context, Index batch, const Dataflow& dataflow) {
  Call call(function, context);
  (*call).is_reserving = true;
  const DryRun dry(context, true);
  dataflow([&](Index tokens, Index width) {
    checked_size(function, Extents<3>(batch, tokens, width));
    return fresh<S, 3, Mode::running>(*call, Extents<3>(batch, tokens, width));
  });
  call.commit();
}

}  // namespace heed::detail
