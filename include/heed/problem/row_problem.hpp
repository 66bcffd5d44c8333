// Checked operations along the rows of arrays, as plain data. The comment on each operation names its arrays.
#pragma once

#include <initializer_list>
#include <optional>
#include <span>

#include "heed/core/buffer.hpp"
#include "heed/core/function_ref.hpp"
#include "heed/problem/token_set.hpp"

namespace heed::detail {

/// The arrays have a row for each index of the first output's first three axes, or broadcast with a stride of 0.
struct RowProblem {
  const char* function;
  std::initializer_list<AnyView> outputs;
  std::initializer_list<AnyView> inputs;
  std::optional<TokenSet> tokens{};  // If given, the axes are [batch, tokens, heads, features], and padding is skipped.
};

/// Output: out. Inputs: x, the weight, and if centred the bias.
struct Norm {
  bool centred;  // a layer norm, and not an RMS norm
  double epsilon;
  double weight_offset = 0;  // The gain is the weight plus this.
};

/// Output: dx. Inputs: grad_out, x and the weight.
struct NormBackward : Norm {
  static constexpr Index block_rows = 32;

  /// Of the compute type, [blocks of rows, 2, width]. It is given each block's gradient of the weight and the bias.
  void* block_sums;
};

/// Output: out. Input: x. Both are [batch, tokens, heads, features].
struct Rotation {
  std::span<const double> frequencies;  // [axis][pair]. A pair has 0 for the axes that do not turn it.
  Index axes;
  double gain;
  bool interleaved;
  FunctionRef<double(Index sequence, Index token, Index axis)> position;
  bool has_one_head = false;  // The arrays are then [batch, 1, tokens, features], so that a call has many rows.

  static constexpr Index max_axes = 4;

  Index pairs() const { return std::ssize(frequencies) / axes; }

  /// The elements in a token's table of sines, or of cosines.
  static Index table_size(Index pairs) { return round_up(2 * pairs, 16); }
};

/// Outputs: the result's output, max and sum. Inputs: those of two states. All are [batch, heads, queries, width].
struct Merge {
  std::span<const double> first_sinks;
  std::span<const double> second_sinks;
};

/// For each of some groups of rows, the sum or the mean of its rows.
struct SumProblem {
  /// `keep` has a flag for each row, or is null to keep them all.
  using Add = FunctionRef<void(const MatrixRef& first, Index rows, const bool* keep)>;

  const char* function;
  Index groups;
  Index rows;  // in all the groups, roughly
  Index width;
  MatrixRef out;                                  // a row for each group
  FunctionRef<void(Index group, Add add)> visit;  // passes a group's rows to `add`
  bool mean = false;
  bool is_column_major = false;  // Tasks then take a few columns each, and follow them to their ends.
};

/// Sums of products, each channel by itself: out[i] = start + the sum over j of weights[j] x[first + i step + j
/// tap_step]. Each of those is a row of channels, of the compute type, and a term whose row of x does not exist is left
/// out. It is a depthwise convolution, and with the arrays in other roles each of its gradients.
struct DepthwiseSum {
  MatrixRef out;
  Index rows;
  MatrixRef start;  // It may be `out`, or one row.
  MatrixRef weights;
  Index taps;
  MatrixRef x;
  Index length;
  Index first;
  Index step;
  Index tap_step;
};

/// Several of those.
struct DepthwiseProblem {
  const char* function;
  Index channels;
  Index count;
  Index rows;   // the most in one
  double work;  // in multiply-adds
  FunctionRef<DepthwiseSum(Index)> sum;

  /// They share their `out`, and so are added in turn. A weight of 0 then hides its row of x, which may hold NaN.
  bool sums_gradients = false;
};

/// One step of AdamW on a matrix, where it lies.
struct AdamProblem {
  const char* function;
  AnyView weights;  // [1, strip, row within the strip, column]; rows or columns are contiguous. The last strip may have
                    // rows of padding.
  Index rows;
  const void* gradient;  // This and the two moments are row-major, and of the compute type.
  void* mean;
  void* mean_square;
  double beta1;
  double beta2;
  double decay;  // The new weight is weight x decay - step x mean / (sqrt(mean_square) + epsilon).
  double step;
  double epsilon;

  static constexpr Index tile_width = 4096;

  /// For each thread.
  template <class T>
  static Index scratch_bytes(Index columns) {
    return odd_line_stride<T>(min(columns, tile_width)) * cache_line;
  }
};

}  // namespace heed::detail
