// The memory of a layer's intermediate results: scratch, or a tape that keeps them for the backward pass.
#pragma once

#include <vector>

#include "heed/core/context.hpp"
#include "heed/problem/gemm_problem.hpp"

namespace heed::detail {

/// A forward pass appends to it. The backward pass asks for the same entries in the same order.
using Tape = std::vector<Buffer<std::byte>>;

class TapeReader {
 public:
  explicit TapeReader(const Tape& tape) : tape_(tape) {}

  /// The caller only reads it.
  std::byte* next(Index bytes) {
    if (read_ == tape_.size() || tape_[read_].size() != bytes)
      fail("backward",
           {"the layer's sizes, or the lengths that the options borrow, have changed since the forward pass"});
    return const_cast<std::byte*>(tape_[read_++].data());
  }

 private:
  const Tape& tape_;
  std::size_t read_ = 0;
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
        data_(call.tape != nullptr     ? call.tape->emplace_back(bytes).data()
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
      : memory(call, checked_size(call.function, Extents<3>(tokens, width, size_of<S>))),
        view(Arena(memory.data()).take<S>(0), {tokens, width}) {}

  operator GemmOperand() const { return {view}; }

  Intermediate memory;
  View<S, 2> view;
};

}  // namespace heed::detail
