// How well a decoder predicts a text.
#pragma once

#include <algorithm>
#include <cmath>

#include "model.hpp"

namespace models {

/// The sum of -log p over the targets, one for each row of a decoder's output.
inline double surprise(const Decoder& model, const RowsView& rows, std::span<const int> targets,
                       heed::Context& context) {
  constexpr Index step = 48;  // A window's logits all at once could be larger than the model.
  double total = 0;
  for (Index first = 0; first < rows.extent(0); first += step) {
    const Rows logits = model.logits(rows.slice(0, first, std::min(first + step, rows.extent(0))), context);
    check_finite(logits);
    const Rows log_shares = heed::log_softmax(logits, context);
    for (Index i = 0; i < logits.extent(0); ++i) {
      const int target = targets[static_cast<std::size_t>(first + i)];
      if (target >= logits.extent(1)) throw std::runtime_error("the tokenizer has tokens that the model lacks");
      total -= log_shares(i, target);
    }
  }
  return total;
}

/// exp of the mean of -log p, over every token but the first. The text is read in windows of so many tokens, each with
/// no memory of the one before, and each after the tokens of `start`; or, in a `stream`, all with one memory.
inline double perplexity(const Decoder& model, const text::Ids& start, const text::Ids& ids, Index window,
                         const Memory& empty, bool stream, heed::Context& context) {
  const Index scored = std::ssize(ids) - 1;
  const Index step = window - std::ssize(start);
  Memory memory = empty;
  double total = 0;
  for (Index first = 0; first < scored; first += step) {
    const Index count = std::min(step, scored - first);
    if (!stream) memory = empty;
    text::Ids inputs = memory.length() == 0 ? start : text::Ids();
    inputs.insert(inputs.end(), ids.begin() + first, ids.begin() + first + count);
    const Rows rows = model.next({inputs}, count, memory, context);
    total += surprise(model, rows, {ids.begin() + first + 1, ids.end()}, context);
  }
  return std::exp(total / static_cast<double>(scored));
}

}  // namespace models
