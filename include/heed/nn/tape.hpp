// The memory of a layer's intermediate results: scratch, or a tape that keeps them for the backward pass.
#pragma once

#include <memory>

#include "heed/core/context.hpp"
#include "heed/core/spare_buffers.hpp"
#include "heed/engine/engine.hpp"

namespace heed::detail {

/// A forward pass appends to it. The backward pass asks for the same entries in the same order.
class Tape {
 public:
  Tape() = default;
  Tape(Tape&&) noexcept = default;
  Tape& operator=(Tape&& other) noexcept {
    const Tape old(std::move(*this));
    entries_.swap(other.entries_);
    home_.swap(other.home_);
    return *this;
  }
  ~Tape() {
    if (const auto spares = home_.lock()) spares->take_back(entries_);
  }

  std::byte* append(Index bytes, Context& context) {
    std::shared_ptr<SpareBuffers>& spares = ContextAccess::spares(context);
    if (spares == nullptr) spares = std::make_shared<SpareBuffers>();
    home_ = spares;
    spares->lend(bytes, entries_);
    return entries_.back().data();
  }

  const SpareBuffers::List& entries() const { return entries_; }

 private:
  SpareBuffers::List entries_;
  std::weak_ptr<SpareBuffers> home_;
};

class TapeReader {
 public:
  explicit TapeReader(const Tape& tape) : next_(tape.entries().begin()), end_(tape.entries().end()) {}

  /// The caller only reads it.
  std::byte* next(Index bytes) {
    if (next_ == end_ || next_->size() != bytes)
      fail("backward", {"the lengths that the options borrow have changed since the forward pass"});
    return const_cast<std::byte*>(next_++->data());
  }

 private:
  SpareBuffers::List::const_iterator next_;
  SpareBuffers::List::const_iterator end_;
};

/// What every step of a layer's call needs. It has a tape to write, or one to read, or neither.
struct LayerCall {
  const char* function;
  Context& context;
  Tape* tape = nullptr;
  TapeReader* reader = nullptr;

  bool has_tape() const { return tape != nullptr || reader != nullptr; }
  LayerCall without_tape() const { return {function, context}; }
};

/// Scratch until the end of the scope, or else the next entry of the call's tape.
class Intermediate {
 public:
  Intermediate(const LayerCall& call, Index bytes)
      : scratch_(take_scratch(call.function, call.context, call.has_tape() ? 0 : bytes)),
        data_(call.tape != nullptr     ? call.tape->append(bytes, call.context)
              : call.reader != nullptr ? call.reader->next(bytes)
                                       : scratch_.data()) {}

  std::byte* data() const { return data_; }

 private:
  ScratchFrame scratch_;
  std::byte* data_;
};

/// The same, as a matrix of S with a row for each token that is not padding.
template <class S>
struct TokenRows {
  TokenRows(const LayerCall& call, Index tokens, Index width)
      : memory(call, checked_size(call.function, Extents<2>(tokens, width)) * size_of<S>),
        view(Arena(memory.data()).take<S>(0), {tokens, width}) {}

  operator GemmOperand() const { return {view}; }

  Intermediate memory;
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
  constexpr Index step = 64;
  const auto run = [&](Index task, Index /*worker*/) {
    const Index row = task * step;
    array.for_each_block({first + row, min(step, count - row), 0, width},
                         [&](const MatrixRef& block, const Region& part) { visit(block, row + part.row, part.rows); });
  };
  parallel_for(call.function, call.context, ceil_div(count, step),
               workers_for(call.context, 2 * static_cast<double>(count * width)), run);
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
    const MatrixRef own = rows_of(rows.data() + row * width, width);
    converter.copy(to_rows ? block : own, to_rows ? own : block, count, width);
  });
}

}  // namespace heed::detail
