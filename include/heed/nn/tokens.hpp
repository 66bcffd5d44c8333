// A layer works on rows: its tokens end to end, without their padding. These functions go between rows and the padded
// or packed batches that callers have.
#pragma once

#include "heed/autograd/attention_plan.hpp"

namespace heed::detail {

struct LayerCall {
  const char* function;
  Context& context;
};

/// A matrix of S in a context's scratch, until the end of the scope.
template <class S>
struct ScratchRows {
  ScratchRows(const LayerCall& call, Index rows, Index width)
      : memory(take_scratch(call.function, call.context,
                            checked_size(call.function, Extents<2>(rows, width)) * size_of<S>)),
        view(Arena(memory.data()).take<S>(0), {rows, width}) {}

  operator GemmOperand() const { return {view}; }

  ScratchFrame memory;
  View<S, 2> view;
};

/// Columns of the tokens' rows, as [1, heads, tokens, features].
template <class S>
View<S, 4> as_heads(const View<S, 2>& rows, Index heads) {
  const Index features = rows.extent(1) / heads;
  return {rows.data(), {1, heads, rows.extent(0), features}, {0, features, rows.strides()[0], 1}};
}

/// Shares `count` of an array's tokens, from `first` on, among the threads, for work as light as a copy.
/// `visit(block, row, rows)` gets a run of them with even strides, and where it starts, counted from `first`.
template <class Visit>
void for_each_token_block(const LayerCall& call, const GemmOperand& array, Index first, Index count, Index width,
                          const Visit& visit) {
  const Index step = std::clamp<Index>(count / call.context.threads() & -8, 8, 64);
  const auto run = [&](Index task, Index /*worker*/) {
    const Index row = task * step;
    array.for_each_block({first + row, min(step, count - row), 0, width},
                         [&](const MatrixRef& block, const Region& part) { visit(block, row + part.row, part.rows); });
  };
  parallel_for(call.function, call.context, ceil_div(count, step),
               workers_for(call.context, 4 * static_cast<double>(count * width)), run);
}

enum class Towards : std::uint8_t { rows, array };

/// Copies between the tokens of a caller's array, from `first` on, and rows that hold them end to end.
template <class S>
void copy_tokens(const LayerCall& call, const GemmOperand& array, Towards towards, const View<S, 2>& rows,
                 Index first = 0) {
  const auto& converter = converter_for<S>(call.function, call.context);
  const Index width = rows.extent(1);
  const bool to_rows = towards == Towards::rows;
  for_each_token_block(call, array, first, rows.extent(0), width, [&](const MatrixRef& block, Index row, Index count) {
    const MatrixRef own = AnyView(rows).block(0, 0, row);
    converter.copy(to_rows ? block : own, to_rows ? own : block, count, width);
  });
}

/// Writes zeros to the tokens of `out` that are padding.
inline void zero_padding(const AnyView& out, std::span<const Sequence> sequences) {
  for (const Sequence& sequence : sequences) {
    const Placement& place = sequence.queries;
    std::byte zero[sizeof(double)] = {};
    if (place.padded > place.valid && out.extents[3] > 0)
      copy_bits({zero, out.type}, out.block(0, place.batch, place.valid), place.padded - place.valid, out.extents[3]);
  }
}

template <int Rank, class S, Mode M>
Var<S, Rank, M> padded_batch(const Var<S, 2, M>& rows, const Extents<Rank>& extents, const TokenSet& tokens,
                             const Plan& plan);

/// Some tokens of x as contiguous rows. That is a view of x if they already lie so. `tokens` lives in the plan.
template <class S, int Rank, Mode M>
Var<S, 2, M> token_rows(const Var<S, Rank, M>& x, const TokenSet& tokens, const Plan& plan) {
  Workspace& workspace = workspace_of(x);
  const AnyView array = values(x);
  Extents<2> extents(tokens.size(), array.extents[3]);
  Extents<2> strides;
  if (extents[0] == array.extents[1] * array.extents[2] && !workspace.is_reserving &&
      find_reshaped(array.extents, array.strides, extents, strides) && strides[1] == 1)
    return var_of<M>(View<const S, 2>(values(x).data(), extents, strides), block_of(x));
  auto rows = fresh_like(x, extents);
  copy_tokens({plan->problem.function, workspace.context()}, {array, tokens}, Towards::rows, writable(rows));
  if constexpr (M == Mode::recording)
    record(rows, x, [all = x.extents(), tokens, plan](Backprop& /*back*/, auto g) {
      return padded_batch(g, all, tokens, plan);
    });
  return rows;
}

/// The reverse: an array of these extents, with zeros for the other tokens.
template <int Rank, class S, Mode M>
Var<S, Rank, M> padded_batch(const Var<S, 2, M>& rows, const Extents<Rank>& extents, const TokenSet& tokens,
                             const Plan& plan) {
  Workspace& workspace = workspace_of(rows);
  if (checked_size("Var", extents) == rows.size() && !workspace.is_reserving) return rows.reshape(extents);
  auto y = fresh_like(rows, extents);
  std::fill_n(writable(y).data(), y.size(), S(0));
  copy_tokens({plan->problem.function, workspace.context()}, {values(y), tokens}, Towards::array, writable(rows));
  if constexpr (M == Mode::recording)
    record(y, rows, [tokens, plan](Backprop& /*back*/, auto g) { return token_rows(g, tokens, plan); });
  return y;
}

}  // namespace heed::detail
