#pragma once

#include <functional>
#include <heed/heed.hpp>
#include <memory>

#include "../text/tokenizer.hpp"

namespace models {

/// [tokens, width]
using Rows = heed::Tensor<float, 2>;
using RowsView = heed::View<const float, 2>;

/// A matrix with a row for each token of the vocabulary, in any storage type: the embeddings, the head, or both.
/// Copies share it.
class Table {
 public:
  template <class T>
  explicit Table(heed::Linear<T> linear) {
    const auto shared = std::make_shared<const heed::Linear<T>>(std::move(linear));
    embed = [shared](const text::Ids& ids, heed::Context& c) { return heed::embedding(*shared, ids, c); };
    logits = [shared](const RowsView& x, heed::Context& c) { return (*shared)(x, c); };
  }

  std::function<Rows(const text::Ids&, heed::Context&)> embed;
  std::function<Rows(const RowsView&, heed::Context&)> logits;
};

}  // namespace models
