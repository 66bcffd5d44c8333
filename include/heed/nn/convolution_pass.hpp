// A convolution as a product: the patch of input that each output token sees is copied into a row (im2col), for a
// bounded number of tokens at a time. A depthwise convolution has nothing to gain from that, and is summed directly.
#pragma once

#include <memory>
#include <string>

#include "heed/nn/layer_pass.hpp"

namespace heed {

/// What the shape of a Conv1d's weight cannot tell.
struct ConvolutionOptions {
  Index stride = 1;     // tokens from one output to the next
  Index padding = 0;    // zeros at each end
  Index groups = 1;     // The channels fall into so many, which do not mix.
  bool causal = false;  // taps - 1 zeros before the first token, and none after the last
};

namespace detail {

template <class T>
struct ConvolutionParts {
  using S = ComputeType<T>;

  ConvolutionParts(const Tensor<S, 3>& weight, const ConvolutionOptions& given, Context& context)
      : options(given),
        taps(weight.extent(2)),
        group_inputs(weight.extent(1)),
        linear(matrix(weight).slice(1, 0, is_grouped() ? 0 : patch()), context),
        grouped(matrix(weight).slice(1, 0, is_grouped() ? patch() : 0).transpose(0, 1)) {
    if (taps < 1) fail("Conv1d", {"the weight must have at least one tap, but is ", weight.extents()});
    if (options.stride < 1) fail("Conv1d", {"the stride must be at least 1, but is ", options.stride});
    if (options.padding < 0 || options.padding > 1 << 30)
      fail("Conv1d", {"the padding must be from 0 to 2^30, but is ", options.padding});
    if (options.causal && options.padding != 0) fail("Conv1d", {"give padding or causal, but not both"});
    if (options.groups < 1 || weight.extent(0) % options.groups != 0 || weight.extent(0) == 0)
      fail("Conv1d", {weight.extent(0), " outputs do not divide into ", options.groups, " groups"});
  }

  static View<const S, 2> matrix(const Tensor<S, 3>& weight) {
    return weight.reshape(weight.extent(0), weight.extent(1) * weight.extent(2));
  }

  bool is_grouped() const { return options.groups > 1; }
  bool is_depthwise() const { return is_grouped() && group_inputs == 1 && linear.outputs() == options.groups; }
  Index inputs() const { return group_inputs * options.groups; }
  Index outputs() const {
    guard.check("Conv1d");
    return linear.outputs();
  }
  Index patch() const { return group_inputs * taps; }  // the terms of one sum
  Index zeros_before() const { return options.causal ? taps - 1 : options.padding; }

  Index output_length(Index tokens) const {
    const Index room = tokens + zeros_before() + options.padding - taps;
    return tokens <= 0 || room < 0 ? 0 : room / options.stride + 1;
  }

  template <class Visit>
  void for_each_parameter(const std::string& prefix, const Visit& visit) const {
    const LinearParts<T>& parts = PrivateAccess::of(linear);
    const Index outputs = this->outputs();
    const auto visit_weight = [&](auto stored) {
      stored.row_shape = Extents<2>(group_inputs, taps);
      stored.revision = &parts.revision;
      visit(prefix + "weight", stored);
    };
    if (is_grouped()) visit_weight(StoredParameter<S>{&grouped, with_rank<3>(grouped.transpose(0, 1)), outputs});
    if (!is_grouped()) visit_weight(parts.stored_weight());
    if (parts.has_bias) visit(prefix + "bias", StoredParameter<S>::vector(parts.bias, outputs, &parts.revision));
  }

  ConvolutionOptions options;
  Index taps;
  Index group_inputs;
  Linear<T> linear;      // With several groups it has no inputs, and holds only the bias.
  Tensor<S, 2> grouped;  // With several groups, the weights as [patch, outputs].
  MoveGuard guard;
};

/// One call. Its sequences' queries are the output tokens, and their keys the input tokens.
template <class T>
class ConvolutionPass {
  using S = ComputeType<T>;

 public:
  ConvolutionPass(const LayerCall& of, const ConvolutionParts<T>& layer, const AnyView& input, const Lengths& lengths)
      : call(of),
        parts(layer),
        x(input),
        converter(converter_for<S>(of.function, of.context)),
        layout_(of.function, "lengths", lengths, x.extents[1], x.extents[2]),
        memory_(of, CheckedProblem::scratch_bytes(layout_.sequences())) {
    output = {1, x.extents[1], parts.output_length(x.extents[2]), parts.outputs()};
    check_width(of.function, x, parts.inputs());
    const bool packed = PrivateAccess::of(lengths).packed;
    Sequence* placed = Arena(memory_.data()).take<Sequence>(layout_.sequences());
    for (Index b = 0; b < layout_.sequences(); ++b) {
      const Index length = parts.output_length(layout_.place(b).valid);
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
  Index step() const { return max(144, (Index{1} << 20) / max(parts.inputs() * parts.taps, 1)); }

  /// `visit(row, tap, input token)` for each tap of some output tokens. A tap on the padding gets no data.
  template <class Visit>
  void for_each_tap(const AnyView& array, Index first, Index rows, const Visit& visit) const {
    tokens().for_each_span(first, rows, [&](Index b, Index token, Index done, Index length) {
      const Placement& place = sequences[to_size(b)].keys;
      for (Index i = 0; i < length; ++i) {
        for (Index tap = 0; tap < parts.taps; ++tap) {
          const Index at = (token + i) * parts.options.stride + tap - parts.zeros_before();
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
        to.column_stride = parts.taps;
        from.data == nullptr ? converter.fill(to, 1, parts.inputs(), 0) : converter.copy(from, to, 1, parts.inputs());
      });
    });
  }

  /// The columns of a matrix, cut into the groups, as [group, 1, rows, columns].
  template <class E>
  GemmOperand by_group(const View<E, 2>& matrix) const {
    const Index groups = parts.options.groups;
    return {matrix.reshape(matrix.extent(0), 1, groups, matrix.extent(1) / groups).permute(2, 1, 0, 3)};
  }

  void run(const AnyView& out) const {
    for (Index first = 0; first < count; first += step()) {
      const TokenRows<S> sums(call, min(step(), count - first), output[3]);
      if (parts.is_grouped())
        converter.copy(rows_of(PrivateAccess::of(parts.linear).bias.data(), 0), rows_of(sums.view.data(), output[3]),
                       sums.view.extent(0), output[3]);
      parts.is_depthwise() ? add_taps(sums.view, first) : multiply_patches(sums.view, first);
      copy_tokens(call, {out, tokens()}, Towards::array, sums.view, first);
    }
    zero_padding(out, sequences);
  }

  const LayerCall call;
  const ConvolutionParts<T>& parts;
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

  void multiply_patches(const View<S, 2>& sums, Index first) const {
    const TokenRows<S> patches(call, sums.extent(0), parts.inputs() * parts.taps);
    gather(patches.view, first);
    if (!parts.is_grouped()) return PrivateAccess::of(parts.linear).run(call, patches, {sums});
    run_gemm<S>({.function = call.function,
                 .a = by_group(patches.view),
                 .b = by_group(parts.grouped.view()),
                 .c = by_group(sums),
                 .accumulate = true,
                 .batches = {parts.options.groups, 1}},
                call.context);
  }

  void add_taps(const View<S, 2>& sums, Index first) const {
    constexpr Index piece = 256;
    const Index channels = output[3];
    in_pieces(sums, [&](Index row, Index rows) {
      S values[piece];
      for_each_tap(x, first + row, rows, [&](Index i, Index tap, const MatrixRef& from) {
        for (Index start = 0; from.data != nullptr && start < channels; start += piece) {
          const Index size = min(piece, channels - start);
          converter.copy(from.from(0, start), rows_of(values, 0), 1, size);
          using Row = Eigen::Array<S, Eigen::Dynamic, 1>;
          Row::Map(values, size) *= Row::Map(parts.grouped.data() + tap * channels + start, size);
          Row::Map(sums.data() + (row + i) * channels + start, size) += Row::Map(values, size);
        }
      });
    });
  }

  SequenceLayout layout_;
  Intermediate memory_;
};

}  // namespace detail
}  // namespace heed
