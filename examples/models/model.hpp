// What the programs ask of a model.
#pragma once

#include <heed/heed.hpp>
#include <memory>
#include <span>
#include <vector>

#include "arithmetic.hpp"
#include "folder.hpp"
#include "memory.hpp"

namespace models {

/// A model that continues a text.
class Decoder {
 public:
  explicit Decoder(Table table) : tokens(std::move(table)) {}
  virtual ~Decoder() = default;

  /// Reads a step, which follows what is in `memory`, and gives the rows of the last so many, for the head.
  virtual Rows next(const Step& step, Index wanted, Memory& memory, heed::Context& context) const = 0;

  const Table tokens;
};

/// A model that reads whole texts.
class Encoder {
 public:
  virtual ~Encoder() = default;
  virtual Index width() const = 0;

  /// A row for each token of each text, end to end.
  virtual Rows read(std::span<const text::Ids> texts, heed::Context& context, const Watcher& watch) const = 0;
};

std::unique_ptr<Decoder> load_decoder(const Folder& folder, const Arithmetic& arithmetic, heed::Context& context);

/// Where the head is tied to the decoder's table of tokens, it is that table.
Table load_head(const Folder& folder, const Decoder& decoder, const Arithmetic& arithmetic, heed::Context& context);

/// With `layers`, only so many of the first.
std::unique_ptr<Encoder> load_encoder(const Folder& folder, const Arithmetic& arithmetic, heed::Context& context,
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
