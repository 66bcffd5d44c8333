// What the programs ask of a model.
#pragma once

#include <functional>
#include <heed/heed.hpp>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "arithmetic.hpp"
#include "folder.hpp"
#include "table.hpp"

namespace models {

/// Is called for each layer in turn, with a function that works out its attention weights, [1, heads, tokens, tokens].
using Watcher = std::function<void(const std::function<heed::Tensor<float, 4>()>& weights)>;

enum class CacheType { full, half, bfloat16, int8 };

/// What a decoder remembers of the tokens so far: a cache for each layer, made when that layer first runs.
class Memory {
 public:
  /// A watcher is for a text given all at once.
  Memory(Index capacity, CacheType type, heed::Precision precision, Watcher watch = {})
      : capacity_(capacity), type_(type), precision_(precision), watch_(std::move(watch)) {}

  /// An empty one of the same kind.
  Memory anew() const { return {capacity_, type_, precision_, watch_}; }

  Index length() const {
    return caches_.empty() ? 0 : std::visit([](const auto& cache) { return cache.length(); }, caches_[0]);
  }

  /// Takes `x`, which follows all that came before, through causal layers in place.
  template <class T>
  void run(const std::vector<heed::TransformerLayer<T>>& layers, Rows& x, heed::Context& context) {
    const heed::AttentionOptions options{.causal = true, .precision = precision_};
    for (std::size_t i = 0; i < layers.size(); ++i) {
      const heed::TransformerLayer<T>& layer = layers[i];
      if (i == caches_.size()) caches_.push_back(make_cache(layer.attention()));
      if (watch_) watch_([&] { return layer.weights(x, {.causal = true}, {}, context); });
      std::visit([&](auto& cache) { layer.apply_into(x, x, cache, options, context); }, caches_[i]);
    }
  }

 private:
  using Cache = std::variant<heed::KvCache<float>, heed::KvCache<Eigen::half>, heed::KvCache<Eigen::bfloat16>,
                             heed::KvCache<std::int8_t>>;

  template <class T>
  Cache make_cache(const heed::MultiHeadAttention<T>& layer) const {
    const heed::CacheOptions options{.capacity = capacity_};
    if (type_ == CacheType::half) return layer.template make_cache<Eigen::half>(options);
    if (type_ == CacheType::bfloat16) return layer.template make_cache<Eigen::bfloat16>(options);
    if (type_ == CacheType::int8) return layer.template make_cache<std::int8_t>(options);
    return layer.template make_cache<float>(options);
  }

  Index capacity_;
  CacheType type_;
  heed::Precision precision_;
  Watcher watch_;
  std::vector<Cache> caches_;
};

/// A model that continues a text.
class Decoder {
 public:
  explicit Decoder(Table table) : tokens(std::move(table)) {}
  virtual ~Decoder() = default;

  /// Reads `ids`, which follow what is in `memory`, and gives the rows of the last so many, for the head.
  virtual Rows next(const text::Ids& ids, Index wanted, Memory& memory, heed::Context& context) const = 0;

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
