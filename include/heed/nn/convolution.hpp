// A convolution as a product: the patch of input that each output token sees is copied into a row (im2col), for a
// bounded number of tokens at a time. A depthwise convolution has nothing to gain from that, and is summed directly.
#pragma once

#include <memory>

#include "heed/nn/linear.hpp"

namespace heed {

/// What the shape of a Conv1d's weight cannot tell.
struct ConvolutionOptions {
  Index stride = 1;     // tokens from one output to the next
  Index padding = 0;    // zeros at each end
  Index groups = 1;     // The channels fall into so many, which do not mix.
  bool causal = false;  // taps - 1 zeros before the first token, and none after the last
};

namespace detail {

inline SettingMap settings_of(const ConvolutionOptions& options) {
  return {
      {"stride", options.stride}, {"padding", options.padding}, {"groups", options.groups}, {"causal", options.causal}};
}

/// The sizes of a convolution.
struct ConvolutionShape {
  ConvolutionOptions options;
  Index outputs;
  Index group_inputs;
  Index taps;

  void check() const {
    if (taps < 1)
      fail("Conv1d", {"the weight must have at least one tap, but is ", Extents<3>(outputs, group_inputs, taps)});
    if (options.stride < 1) fail("Conv1d", {"the stride must be at least 1, but is ", options.stride});
    if (options.padding < 0 || options.padding > 1 << 30)
      fail("Conv1d", {"the padding must be from 0 to 2^30, but is ", options.padding});
    if (options.causal && options.padding != 0) fail("Conv1d", {"give padding or causal, but not both"});
    if (options.groups < 1 || outputs % options.groups != 0 || outputs == 0)
      fail("Conv1d", {outputs, " outputs do not divide into ", options.groups, " groups"});
  }

  bool is_grouped() const { return options.groups > 1; }
  bool is_depthwise() const { return is_grouped() && group_inputs == 1 && outputs == options.groups; }
  Index inputs() const { return group_inputs * options.groups; }
  Index patch() const { return group_inputs * taps; }  // the terms of one sum
  Index zeros_before() const { return options.causal ? taps - 1 : options.padding; }

  Index output_length(Index tokens) const {
    const Index room = tokens + zeros_before() + options.padding - taps;
    return tokens <= 0 || room < 0 ? 0 : room / options.stride + 1;
  }
};

template <class T>
struct ConvolutionParts {
  using S = ComputeType<T>;

  ConvolutionParts(const Tensor<S, 3>& weight, const ConvolutionOptions& options, Context& context)
      : shape{options, weight.extent(0), weight.extent(1), weight.extent(2)},
        linear(weight.reshape(shape.outputs, shape.patch()).slice(1, 0, shape.is_grouped() ? 0 : shape.patch()),
               context),
        grouped(weight.reshape(shape.outputs, shape.patch())
                    .slice(1, 0, shape.is_grouped() ? shape.patch() : 0)
                    .transpose()) {
    shape.check();
  }

  const ConvolutionShape& checked_shape() const {
    PrivateAccess::of(linear).weight_identity.get("Conv1d");
    return shape;
  }

  ConvolutionShape shape;
  Linear<T> linear;      // With several groups it has no inputs, and holds only the bias and the weight's identity.
  Tensor<S, 2> grouped;  // With several groups, the weights as [patch, outputs].
};

/// One call. Its sequences' queries are the output tokens, and their keys the input tokens.
template <class T>
class Convolution {
  using S = ComputeType<T>;

 public:
  Convolution(const LayerCall& of, const ConvolutionShape& sizes, const AnyView& input, const Lengths& lengths)
      : call(of),
        shape(sizes),
        x(input),
        converter(converter_for<S>(of.function, of.context)),
        layout_(of.function, "lengths", lengths, x.extents[1], x.extents[2]),
        memory_(of.function, ContextAccess::scratch(of.context), CheckedProblem::scratch_bytes(layout_.sequences())) {
    output = {1, x.extents[1], shape.output_length(x.extents[2]), shape.outputs};
    check_width(of.function, x, shape.inputs());
    const bool packed = PrivateAccess::of(lengths).packed;
    Sequence* placed = Arena(memory_.data()).take<Sequence>(layout_.sequences());
    for (Index b = 0; b < layout_.sequences(); ++b) {
      const Index length = shape.output_length(layout_.place(b).valid);
      const Placement place = packed ? Placement{0, count, length, length} : Placement{b, 0, length, output[2]};
      std::construct_at(placed + b, Sequence{place, layout_.place(b)});
      count += length;
    }
    if (packed) output[2] = count;
    count_tokens({placed, to_size(layout_.sequences())}, &Sequence::queries);
    sequences = {placed, to_size(layout_.sequences())};
  }

  TokenSet tokens() const { return {sequences, &Sequence::queries}; }

  /// How many tokens' patches are held at once: about 2^20 elements.
  Index step() const { return max(144, (Index{1} << 20) / max(shape.inputs() * shape.taps, 1)); }

  /// `visit(row, tap, input token)` for each tap of some output tokens. A tap on the padding gets no data.
  template <class Visit>
  void for_each_tap(const AnyView& array, Index first, Index rows, const Visit& visit) const {
    tokens().for_each_span(first, rows, [&](Index b, Index token, Index done, Index length) {
      const Placement& place = sequences[to_size(b)].keys;
      for (Index i = 0; i < length; ++i) {
        for (Index tap = 0; tap < shape.taps; ++tap) {
          const Index at = (token + i) * shape.options.stride + tap - shape.zeros_before();
          visit(done + i, tap,
                at >= 0 && at < place.valid ? array.block(0, place.batch, place.start + at) : MatrixRef());
        }
      }
    });
  }

  /// Row i becomes the patch of output token `first + i`, as [channel, tap].
  void gather(const View<S, 2>& patches, Index first) const {
    in_pieces(patches, [&](Index row, Index rows) {
      for_each_tap(x, first + row, rows, [&](Index i, Index tap, const MatrixRef& from) {
        MatrixRef to = rows_of(patches.data() + (row + i) * patches.extent(1) + tap, 0);
        to.column_stride = shape.taps;
        from.data == nullptr ? converter.fill(to, 1, shape.inputs(), 0) : converter.copy(from, to, 1, shape.inputs());
      });
    });
  }

  /// The columns of a matrix, cut into the groups, as [group, 1, rows, columns].
  template <class E>
  GemmOperand by_group(const View<E, 2>& matrix) const {
    const Index groups = shape.options.groups;
    return {matrix.reshape(matrix.extent(0), 1, groups, matrix.extent(1) / groups).permute(2, 1, 0, 3)};
  }

  void run(const ConvolutionParts<T>& parts, const AnyView& out, Mode mode = Mode::running) const {
    if (mode == Mode::running) PrivateAccess::of(parts.linear).note_unrecorded_use();
    for (Index first = 0; first < count; first += step()) {
      const ScratchRows<S> sums(call, min(step(), count - first), output[3]);
      if (shape.is_grouped())
        converter.copy(rows_of(PrivateAccess::of(parts.linear).bias.data(), 0), rows_of(sums.view.data(), output[3]),
                       sums.view.extent(0), output[3]);
      shape.is_depthwise() ? add_taps(parts, sums.view, first) : multiply_patches(parts, sums.view, first);
      copy_tokens(call, {out, tokens()}, Towards::array, sums.view, first);
    }
    zero_padding(out, sequences);
  }

  /// Adds to the gradients of x and of the weight, either of which may be empty. `grouped` is as the parts have it.
  void run_backward(const StoredWeight<T>& weight, const View<const S, 2>& grouped, const AnyView& grad_out,
                    const AnyView& dx, const View<S, 2>& dw) const {
    const Index groups = shape.options.groups;
    for (Index first = 0; first < count; first += step()) {
      const Index rows = min(step(), count - first);
      const ScratchRows<S> grads(call, rows, output[3]);
      const ScratchRows<S> patches(call, rows, shape.inputs() * shape.taps);
      copy_tokens(call, {grad_out, tokens()}, Towards::rows, grads.view, first);
      if (dw.size() > 0) {
        gather(patches.view, first);
        zero_masked_rows(patches.view, grads.view);
        run_gemm<S>({.function = call.function,
                     .a = by_group(grads.view).transposed(),
                     .b = by_group(patches.view),
                     .c = {dw.reshape(groups, 1, -1, shape.patch())},
                     .accumulate = true,
                     .batches = {groups, 1}},
                    call.context);
      }
      if (!dx.given()) continue;
      if (shape.is_grouped()) {
        run_gemm<S>({.function = call.function,
                     .a = by_group(grads.view),
                     .b = by_group(grouped).transposed(),
                     .c = by_group(patches.view),
                     .batches = {groups, 1}},
                    call.context);
      } else {
        input_gradient(weight, grads, patches, false, call.context);
      }
      for_each_tap(dx, first, rows, [&](Index i, Index tap, const MatrixRef& to) {
        const S* from = patches.view.data() + i * patches.view.extent(1) + tap;
        for (Index c = 0; to.data != nullptr && c < shape.inputs(); ++c)
          to.as<S>()[c * to.column_stride] += from[c * shape.taps];
      });
    }
  }

  const LayerCall call;
  const ConvolutionShape shape;
  const AnyView x;
  const Converter<S>& converter;
  Extents<4> output;
  Index count = 0;  // of output tokens
  std::span<const Sequence> sequences;

 private:
  /// Shares the rows among threads: `work(first row, rows)`.
  void in_pieces(const View<S, 2>& matrix, FunctionRef<void(Index, Index)> work) const {
    constexpr Index piece = 32;
    const Index rows = matrix.extent(0);
    parallel_for(call.function, call.context, ceil_div(rows, piece),
                 workers_for(call.context, 16 * static_cast<double>(matrix.size())),
                 [&](Index task, Index /*worker*/) { work(task * piece, min(piece, rows - task * piece)); });
  }

  void multiply_patches(const ConvolutionParts<T>& parts, const View<S, 2>& sums, Index first) const {
    const ScratchRows<S> patches(call, sums.extent(0), shape.inputs() * shape.taps);
    gather(patches.view, first);
    if (!shape.is_grouped())
      return run_gemm<T>(PrivateAccess::of(parts.linear).product(call.function, patches, {sums}), call.context);
    run_gemm<S>({.function = call.function,
                 .a = by_group(patches.view),
                 .b = by_group(parts.grouped.view()),
                 .c = by_group(sums),
                 .accumulate = true,
                 .batches = {shape.options.groups, 1}},
                call.context);
  }

  void add_taps(const ConvolutionParts<T>& parts, const View<S, 2>& sums, Index first) const {
    constexpr Index piece = 256;
    const Index channels = output[3];
    in_pieces(sums, [&](Index row, Index rows) {
      S values[piece];
      for_each_tap(x, first + row, rows, [&](Index i, Index tap, const MatrixRef& from) {
        for (Index start = 0; from.data != nullptr && start < channels; start += piece) {
          const Index size = min(piece, channels - start);
          const bool is_readable = from.type == element_of<S> && from.column_stride == 1;
          if (!is_readable) converter.copy(from.from(0, start), rows_of(values, 0), 1, size);
          using Row = Eigen::Array<S, Eigen::Dynamic, 1>;
          Row::Map(values, size) = Row::Map(is_readable ? from.as<const S>() + start : values, size) *
                                   Row::Map(parts.grouped.data() + tap * channels + start, size);
          Row::Map(sums.data() + (row + i) * channels + start, size) += Row::Map(values, size);
        }
      });
    });
  }

  SequenceLayout layout_;
  ScratchFrame memory_;
};

/// The convolution of a Var of [tokens, channels] or [batch, tokens, channels].
template <class T, AnyVar X>
X convolve(const ConvolutionParts<T>& parts, const X& x, Lengths lengths) {
  using S = ComputeType<T>;
  Workspace& workspace = workspace_of(x);
  if constexpr (records<X>) own(lengths, workspace);
  const Convolution<T> call({"Conv1d", workspace.context()}, parts.checked_shape(), values(x), lengths);
  X y = fresh<S, X::rank, X::mode>(workspace, call.output);
  const DryRun dry(workspace.context(), result_is_unread(x));
  call.run(parts, values(y), X::mode);
  if constexpr (records<X>) {
    const LinearParts<T>& linear = PrivateAccess::of(parts.linear);
    record_step(y, [x, lengths, shape = parts.shape, weight = linear.stored_weight(), grouped = parts.grouped.view(),
                    bias = linear.mark(*workspace.tape)](Backprop& back, auto g) {
      const Convolution<T> again({"backward", back.context}, shape, values(x), lengths);
      assign_gradient<S>(back, bias, {1, shape.outputs}, [&](const View<S, 2>& sums) {
        bias_gradient({values(g), again.tokens()}, sums, back.context);
      });
      View<S, 2> dw;
      back.for_parameter<S>(weight.identity, Extents<2>(shape.outputs, shape.patch()), [&](const auto& target) {
        dw = target.view;
        if (!target.adds) dw.assign(0);
      });
      if (!slot_of(x)) return again.run_backward(weight, grouped, values(g), {}, dw);
      back.accumulate(slot_of(x), [&](const auto& dx, bool adds) {
        if (!adds) dx.assign(0);
        again.run_backward(weight, grouped, values(g), dx, dw);
      });
    });
  }
  return y;
}

}  // namespace detail
}  // namespace heed
