// Threads a RowProblem, and hides strides and storage types from it. A row kernel sees only contiguous rows of its
// compute type: any other row is converted into a buffer first, or out of one afterwards.
#pragma once

#include <algorithm>
#include <array>
#include <numeric>

#include "heed/core/parallel_for.hpp"
#include "heed/kernels/gemm/copier.hpp"
#include "heed/problem/row_problem.hpp"

namespace heed::detail {

inline constexpr std::size_t max_row_arrays = 9;

/// What a row kernel is given: the first of `count` rows of each array, consecutive along axis 2.
template <class T>
struct RowCall {
  std::array<T*, max_row_arrays> rows;  // outputs, then inputs, then null
  std::array<Index, max_row_arrays> strides;
  Index count;
  Index size;       // of the first output's row
  Index index;      // Rows are numbered from 0.
  Extents<3> at;    // the row's first three axes: with tokens, its sequence, token and head
  bool same_token;  // The last call with this workspace was for other heads of the same token.
  T* workspace;

  void advance() {
    if (--count == 0) return;
    ++index;
    ++at[2];
    for (std::size_t i = 0; i < max_row_arrays; ++i) rows[i] += strides[i];
  }
};

/// What an operation asks of the driver.
struct RowTraits {
  Index rows_together = 1;  // Each block of so many rows runs in order, on one thread.
  Index workspace = 0;      // elements
};

// clang-format off
template <class Op> RowTraits traits_of(const Op& /*op*/) { return {}; }
inline RowTraits traits_of(const NormBackward& /*op*/) { return {.rows_together = NormBackward::block_rows}; }
inline RowTraits traits_of(const Rotation& op) { return {.workspace = 2 * Rotation::table_size(op.pairs())}; }
// clang-format on

template <class T>
class RowDriver {
 public:
  using Kernel = FunctionRef<void(RowCall<T>&)>;

  HEED_NOINLINE RowDriver(const RowProblem& problem, const RowTraits& traits, const Copier<T>& copier)
      : problem_(problem),
        copier_(copier),
        outputs_(problem.outputs.size()),
        count_(outputs_ + problem.inputs.size()),
        traits_(traits) {
    const Extents<4>& extents = array(0).extents;
    tokens_ = problem.tokens.value_or(TokenSet(extents[0], extents[1]));
    width_ = extents[3];
    const auto is_transposed = [&](const AnyView& x) { return is_staged(x) && x.strides[2] == 1; };
    const auto any = [&](const auto& is) {
      return std::any_of(problem.outputs.begin(), problem.outputs.end(), is) ||
             std::any_of(problem.inputs.begin(), problem.inputs.end(), is);
    };
    stride_ = round_up(width_, copier.lanes);
    place_buffers(!any(is_staged) ? extents[2] : staged_rows(any(is_transposed)));
  }

  HEED_NOINLINE void run(const char* function, Context& context, Kernel kernel) {
    const Index rows = tokens_.size() * array(0).extents[2];
    // A context that will be reused gets room for every buffer, so that no later call of these sizes allocates.
    const bool reused = ContextAccess::scratch(context).keeps_memory;
    // An `_into` call with no context makes do with the stack, if that holds a row of each array.
    while (!reused && buffer_size_ > stack_size && height_ > 1 && !ContextAccess::scratch(context).allocates_anyway)
      place_buffers(height_ / 2);
    Index room = reused ? buffers_start() : buffer_size_;
    for (std::size_t i = 0; reused && i < count_; ++i)
      room += (array(i).extents[2] > 1 ? staged_rows(true) : 1) * stride_;
    const Index bytes = room <= stack_size ? 0 : round_up(room * size_of<T>, cache_line);
    const ScratchFrame scratch = take_scratch(function, context, add_bytes(0, context.threads(), bytes));
    const int workers = workers_for(context, 4 * static_cast<double>(rows) * static_cast<double>(width_ + 16));
    const Index per_task =
        round_up(ceil_div(max(rows, 1), workers == 1 ? 1 : 16 * workers),
                 std::lcm(traits_.rows_together, height_ < array(0).extents[2] ? min(height_, 16) : 1));
    parallel_for(function, context, ceil_div(rows, per_task), workers, [&](Index task, Index worker) {
      alignas(cache_line) T stack[stack_size];
      T* buffer = bytes == 0 ? stack : Arena(scratch.data() + worker * bytes).take<T>(buffer_size_);
      run_task(kernel, task * per_task, min((task + 1) * per_task, rows), buffer);
    });
  }

 private:
  static constexpr Index stack_size = 3072 / (stack_divisor > 1 ? size_of<T> / size_of<float> : 1);

  /// The outputs, and then the inputs.
  const AnyView& array(std::size_t i) const {
    return i < outputs_ ? problem_.outputs.begin()[i] : problem_.inputs.begin()[i - outputs_];
  }

  /// How many rows are staged at a time. Those of a transposed array should use whole cache lines of it.
  Index staged_rows(bool is_transposed) const {
    const Index in_l1 = max(512 / stack_divisor / max(stride_, 1), 1);
    return min(is_transposed ? max(lines_to_stage(2 * stride_ * size_of<T>), in_l1) : in_l1, array(0).extents[2]);
  }

  void place_buffers(Index height) {
    height_ = height;
    buffer_size_ = buffers_start();
    for (std::size_t i = 0; i < count_; ++i) {
      const Index size = (is_staged(array(i)) ? height_ : 1) * stride_;
      buffers_[i] = is_in_place(array(i)) ? -1 : std::exchange(buffer_size_, buffer_size_ + size);
    }
  }

  Index buffers_start() const { return round_up(traits_.workspace, copier_.lanes); }

  static bool is_in_place(const AnyView& x) {
    return x.type == element_of<T> && (x.strides[3] == 1 || x.extents[3] <= 1);
  }

  static bool is_staged(const AnyView& x) { return !is_in_place(x) && x.strides[2] != 0; }

  void run_task(Kernel kernel, Index first, Index end, T* buffer) const {
    const Index per_token = array(0).extents[2];
    RowCall<T> call;  // With braces GCC would clear all of it first, by an instruction that is slow to start.
    call.rows = {}, call.strides = {}, call.size = width_, call.same_token = false, call.workspace = buffer;
    for (std::size_t i = 0; i < count_; ++i)
      call.strides[i] = buffers_[i] < 0 || array(i).strides[2] == 0 ? array(i).strides[2] : stride_;
    std::array<std::byte*, max_row_arrays> rows{};  // where each array's last rows lay
    const Index first_token = first / per_token;
    Index inner = first % per_token;
    tokens_.for_each_span(
        first_token, (end - 1) / per_token + 1 - first_token, [&](Index b, Index start, Index, Index length) {
          const Placement place = tokens_.place(b);
          for (Index token = start; token < start + length; ++token, inner = 0, call.same_token = false) {
            while (inner < per_token && first < end) {
              call.at = {b, token, inner};
              const Index count = call.count = min(height_, min(per_token - inner, end - first));
              call.index = std::exchange(first, first + call.count);
              inner += call.count;
              for (std::size_t i = 0; i < count_; ++i) {
                const MatrixRef row = array(i).block(place.batch, place.start + token, call.at[2]);
                call.rows[i] = buffers_[i] < 0 ? row.as<T>() : buffer + buffers_[i];
                // A weight is the same for every row, so it is converted once.
                if (i >= outputs_ && buffers_[i] >= 0 && row.data != rows[i])
                  copier_.copy(row, rows_of(call.rows[i], stride_), call.strides[i] == 0 ? 1 : count, call.size);
                rows[i] = row.data;
              }
              kernel(call);
              call.same_token = true;
              for (std::size_t i = 0; i < outputs_; ++i) {
                if (buffers_[i] < 0) continue;
                const MatrixRef row{rows[i], array(i).type, array(i).strides[2], array(i).strides[3]};
                copier_.copy(rows_of(buffer + buffers_[i], stride_), row, count, call.size);
              }
            }
          }
        });
  }

  const RowProblem& problem_;
  const Copier<T>& copier_;
  std::size_t outputs_;
  std::size_t count_;
  RowTraits traits_;
  std::array<Index, max_row_arrays> buffers_{};  // where each row lies in a task's buffer; -1 if it is used in place
  TokenSet tokens_{0, 0};
  Index width_;
  Index buffer_size_;
  Index stride_;  // of the rows in a buffer
  Index height_;  // So many rows along axis 2 go to the back end together.
};

}  // namespace heed::detail
