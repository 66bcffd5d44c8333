// A convolution as a product: the patch of input that each output token sees is copied into a column (im2col), for a
// bounded number of tokens at a time. A depthwise convolution has nothing to gain from that, and is summed directly.
#pragma once

#include <memory>

#include "heed/nn/linear.hpp"

namespace heed {

/// The settings of a Conv1d, beside the shape of its weight.
struct ConvolutionOptions {
  Index stride = 1;     // tokens from one output to the next
  Index padding = 0;    // zeros at each end
  Index groups = 1;     // The channels are cut into this many groups, which do not mix.
  bool causal = false;  // taps - 1 zeros before the first token, and none after the last
};

namespace detail {

template <class Map = SettingMap>
Map settings_of(const ConvolutionOptions& options) {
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
    for (const auto side : {&Sequence::queries, &Sequence::keys})
      count_tokens({placed, to_size(layout_.sequences())}, side);
    sequences = {placed, to_size(layout_.sequences())};
  }

  TokenSet tokens() const { return {sequences, &Sequence::queries}; }

  void run(const ConvolutionParts<T>& parts, const AnyView& out, Mode mode = Mode::running) const {
    if (mode == Mode::running) PrivateAccess::of(parts.linear).note_unrecorded_use();
    shape.is_depthwise() ? sum_taps(parts, out) : multiply_patches(parts, out);
    zero_padding(out, sequences);
  }

  /// Adds to the gradients of x and of the weight, either of which may be empty. `grouped` is as the parts have it.
  void run_backward(const StoredWeight<T>& weight, const View<const S, 2>& grouped, const AnyView& grad_out,
                    const AnyView& dx, const View<S, 2>& dw) const {
    if (shape.is_depthwise()) return sum_tap_gradients(grouped, grad_out, dx, dw);
    const Index groups = shape.options.groups;
    for (Index first = 0; first < count; first += step()) {
      const Index rows = min(step(), count - first);
      const ScratchRows<S> grads(call, rows, output[3]);
      const Columns columns(call, rows, shape.inputs() * shape.taps);
      const View<S, 2>& patches = columns.view;
      copy_tokens(call, {grad_out, tokens()}, Towards::rows, grads.view, first);
      if (dw.size() > 0) {
        gather(patches, first);
        zero_masked_rows(patches, grads.view);
        run_gemm<S>({.function = call.function,
                     .a = by_group(grads.view).transposed(),
                     .b = by_group(patches),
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
                     .c = by_group(patches),
                     .batches = {groups, 1}},
                    call.context);
      } else {
        input_gradient(weight, grads, {patches}, false, call.context);
      }
      const StagedMap<S> add = staged_map<S, Add>(call.function, call.context);
      for_each_tap(dx, patches, first, [&](const MatrixRef& to, const MatrixRef& from, Index length, Index channels) {
        if (to.data == nullptr) return;
        const bool along_tokens = to.column_stride != 1 || channels < 8;
        const MatrixRef sums = along_tokens ? to.transposed() : to;
        add({along_tokens ? channels : length,
             along_tokens ? length : channels,
             {sums, sums, along_tokens ? from.transposed() : from}});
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
  /// A column-major matrix in scratch.
  struct Columns {
    Columns(const LayerCall& call, Index rows, Index columns)
        : memory(call, columns, rows == 1 ? 1 : odd_line_stride<S>(rows)),
          view(memory.view.slice(1, 0, rows).transpose()) {}

    ScratchRows<S> memory;
    View<S, 2> view;
  };

  /// How many tokens' patches are held at once: about 2^20 elements.
  Index step() const { return max(144, (Index{1} << 20) / max(shape.inputs() * shape.taps + shape.outputs, 1)); }

  /// The patches of the output tokens from `first` on are [token, channel x tap]. This shares their channels among the
  /// threads, and calls `visit(tokens of the array, patches, tokens, channels)` for each tap of some tokens. Taps on
  /// the padding get no data.
  template <class Visit>
  void for_each_tap(const AnyView& array, const View<S, 2>& patches, Index first, const Visit& visit) const {
    constexpr Index piece = 16;
    const Index stride = shape.options.stride;
    const auto run = [&](Index task, Index /*worker*/) {
      const Index channel = task * piece;
      const Index channels = min(piece, shape.inputs() - channel);
      tokens().for_each_span(first, patches.extent(0), [&](Index b, Index token, Index done, Index length) {
        const Placement& place = sequences[to_size(b)].keys;
        // From the last tap, an input token meets its outputs in their order, however the tokens are cut into steps.
        for (Index tap = shape.taps; tap-- > 0;) {
          MatrixRef own = AnyView(patches).block(0, 0, done, channel * shape.taps + tap);
          own.column_stride *= shape.taps;
          const Index start = token * stride + tap - shape.zeros_before();
          const Index begin = min(ceil_div(max(-start, 0), stride), length);
          const Index end = std::clamp(ceil_div(max(place.valid - start, 0), stride), begin, length);
          if (begin > 0) visit(MatrixRef(), own, begin, channels);
          if (end < length) visit(MatrixRef(), own.from(end, 0), length - end, channels);
          if (begin == end) continue;
          MatrixRef rows = array.block(0, place.batch, place.start + start + begin * stride, channel);
          rows.row_stride *= stride;
          visit(rows, own.from(begin, 0), end - begin, channels);
        }
      });
    };
    parallel_for(call.function, call.context, ceil_div(shape.inputs(), piece),
                 workers_for(call.context, 8 * static_cast<double>(patches.size())), run);
  }

  void gather(const View<S, 2>& patches, Index first) const {
    for_each_tap(x, patches, first, [&](const MatrixRef& from, const MatrixRef& to, Index length, Index channels) {
      from.data == nullptr ? converter.fill(to, length, channels, 0) : converter.copy(from, to, length, channels);
    });
  }

  /// The columns of a matrix, cut into the groups, as [group, 1, rows, columns].
  template <class E>
  GemmOperand by_group(const View<E, 2>& matrix) const {
    const Index groups = shape.options.groups;
    return {matrix.reshape(matrix.extent(0), 1, groups, matrix.extent(1) / groups).permute(2, 1, 0, 3)};
  }

  void multiply_patches(const ConvolutionParts<T>& parts, const AnyView& out) const {
    const LinearParts<T>& linear = PrivateAccess::of(parts.linear);
    for (Index first = 0; first < count; first += step()) {
      const Index rows = min(step(), count - first);
      const Columns patches(call, rows, shape.inputs() * shape.taps);
      gather(patches.view, first);
      if (!shape.is_grouped() && rows == count)
        return run_gemm<T>(linear.product(call.function, {patches.view}, {out, tokens()}), call.context);
      if (!shape.is_grouped()) {
        const ScratchRows<S> sums(call, rows, output[3]);
        run_gemm<T>(linear.product(call.function, {patches.view}, sums), call.context);
        copy_tokens(call, {out, tokens()}, Towards::array, sums.view, first);
        continue;
      }
      const Columns sums(call, rows, output[3]);  // A group has few outputs, so vectors should run along the tokens.
      copy_values<S>(linear.bias.slice(0, 0, output[3]), sums.view, call.context);
      run_gemm<S>({.function = call.function,
                   .a = by_group(patches.view),
                   .b = by_group(parts.grouped.view()),
                   .c = by_group(sums.view),
                   .accumulate = true,
                   .batches = {shape.options.groups, 1}},
                  call.context);
      copy_tokens(call, {out, tokens()}, Towards::array, sums.view, first);
    }
  }

  /// An array's tokens on one side of the sequences as contiguous rows of S: in place, or else in scratch. A context
  /// that will be reused gets that whatever the strides, so that no later call of these sizes allocates.
  class PlainRows {
   public:
    PlainRows(const Convolution& of, const AnyView& array, Placement Sequence::*side)
        : of_(of),
          array_(array),
          side_(side),
          is_in_place_(array.type == element_of<S> && (array.strides[3] == 1 || !array.given())),
          rows_(of.call,
                is_in_place_ && !ContextAccess::scratch(of.call.context).keeps_memory
                    ? 0
                    : TokenSet(of.sequences, side).size(),
                array.extents[3]) {}

    void copy(Towards towards) const {
      if (!is_in_place_) copy_tokens(of_.call, {array_, {of_.sequences, side_}}, towards, rows_.view);
    }

    /// Those of a sequence.
    MatrixRef operator[](Index b) const {
      const Placement& place = of_.sequences[to_size(b)].*side_;
      return is_in_place_ ? array_.block(0, place.batch, place.start)
                          : rows_of(rows_.view.data() + place.before * array_.extents[3], array_.extents[3]);
    }

   private:
    const Convolution& of_;
    AnyView array_;
    Placement Sequence::*side_;
    bool is_in_place_;
    ScratchRows<S> rows_;
  };

  void run_sums(Index sums, Index rows, FunctionRef<DepthwiseSum(Index)> sum, bool sums_gradients = false) const {
    const double work = static_cast<double>(count * output[3]) * static_cast<double>(shape.taps);
    run_depthwise<S>({call.function, output[3], sums, rows, work, sum, sums_gradients}, call.context);
  }

  Index longest(Placement Sequence::*side) const {
    Index most = 0;
    for (const Sequence& sequence : sequences) most = max(most, (sequence.*side).valid);
    return most;
  }

  void sum_taps(const ConvolutionParts<T>& parts, const AnyView& out) const {
    const PlainRows in(*this, x, &Sequence::keys);
    const PlainRows sums(*this, out, &Sequence::queries);
    in.copy(Towards::rows);
    run_sums(std::ssize(sequences), longest(&Sequence::queries), [&](Index b) {
      const Sequence& sequence = sequences[to_size(b)];
      return DepthwiseSum{sums[b],
                          sequence.queries.valid,
                          rows_of(PrivateAccess::of(parts.linear).bias.data(), 0),
                          rows_of(parts.grouped.data(), output[3]),
                          shape.taps,
                          in[b],
                          sequence.keys.valid,
                          -shape.zeros_before(),
                          shape.options.stride,
                          1};
    });
    sums.copy(Towards::array);
  }

  void sum_tap_gradients(const View<const S, 2>& weights, const AnyView& grad_out, const AnyView& dx,
                         const View<S, 2>& dw) const {
    const Index channels = output[3];
    const Index stride = shape.options.stride;
    const PlainRows grads(*this, grad_out, &Sequence::queries);
    grads.copy(Towards::rows);
    if (dw.size() > 0) {
      const PlainRows in(*this, x, &Sequence::keys);
      const ScratchRows<S> by_tap(call, shape.taps, channels);
      in.copy(Towards::rows);
      copy_elements(dw.transpose(), by_tap.view);
      const MatrixRef sums = rows_of(by_tap.view.data(), channels);
      run_sums(
          std::ssize(sequences), shape.taps,
          [&](Index b) {
            const Sequence& sequence = sequences[to_size(b)];
            return DepthwiseSum{sums,
                                shape.taps,
                                sums,
                                grads[b],
                                sequence.queries.valid,
                                in[b],
                                sequence.keys.valid,
                                -shape.zeros_before(),
                                1,
                                stride};
          },
          true);
      copy_elements(by_tap.view, dw.transpose());
    }
    if (!dx.given()) return;
    const PlainRows sums(*this, dx, &Sequence::keys);
    sums.copy(Towards::rows);
    // The input tokens that are a stride apart meet the same taps: every stride-th, from a phase on.
    const Index phases = min(stride, shape.taps);
    run_sums(std::ssize(sequences) * phases, ceil_div(longest(&Sequence::keys), stride), [&](Index n) {
      const Sequence& sequence = sequences[to_size(n / phases)];
      const Index phase = n % phases;
      const Index output_token =
          ceil_div(max(shape.zeros_before() - phase, 0), stride);  // the first whose tap is on a token
      const Index token = output_token * stride + phase - shape.zeros_before();
      MatrixRef to = token < sequence.keys.valid ? sums[n / phases].from(token, 0) : MatrixRef();
      to.row_stride *= stride;
      return DepthwiseSum{to,
                          ceil_div(max(sequence.keys.valid - token, 0), stride),
                          to,
                          rows_of(weights.data() + phase * channels, stride * channels),
                          ceil_div(shape.taps - phase, stride),
                          grads[n / phases],
                          sequence.queries.valid,
                          output_token,
                          1,
                          -1};
    });
    sums.copy(Towards::array);
  }

  SequenceLayout layout_;
  ScratchFrame memory_;
};

}  // namespace detail
}  // namespace heed
