// What the programs ask of a model, whatever type its weights are stored in.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "arithmetic.hpp"
#include "folder.hpp"
#include "memory.hpp"

namespace models {

/// [tokens, width]
using Rows = heed::Tensor<float, 2>;
using RowsView = heed::View<const float, 2>;

/// A model that continues a text.
struct Decoder {
  /// Reads a step, which follows what is in the memory, and gives the rows of the last so many tokens.
  std::function<Rows(const Step&, Index wanted, Memory&, heed::Context&)> next;
  std::function<Rows(const RowsView&, heed::Context&)> logits;
};

/// Is called for each layer in turn, with a function that works out its attention weights, [1, heads, tokens, tokens].
using Watcher = std::function<void(const std::function<heed::Tensor<float, 4>()>& weights)>;

/// A model without its head, which reads whole texts.
struct Encoder {
  Index width;

  /// A row for each token of each text, end to end.
  std::function<Rows(std::span<const text::Ids> texts, heed::Context&, const Watcher&)> read;
};

/// `longest` is the most tokens that a sequence will have.
Decoder load_decoder(const Folder& folder, const Arithmetic& arithmetic, Index longest, heed::Context& context);

/// With `layers`, only so many of the first.
Encoder load_encoder(const Folder& folder, const Arithmetic& arithmetic, Index longest, heed::Context& context,
                     std::optional<int> layers = {});

template <int Rank>
void check_finite(const heed::Tensor<float, Rank>& results) {
  if (std::all_of(results.begin(), results.end(), [](float value) { return std::isfinite(value); })) return;
  throw std::runtime_error("the model's results are not finite, so its weights are damaged");
}

/// Refuses a text with no tokens, or with more than the model has positions for.
inline void check_length(const char* name, const text::Ids& ids, Index most) {
  if (ids.empty()) throw std::runtime_error(std::string(name) + " has no tokens");
  if (std::ssize(ids) <= most) return;
  throw std::runtime_error(std::string(name) + " has " + std::to_string(ids.size()) +
                           " tokens, but this model's limit is " + std::to_string(most));
}

}  // namespace models
