// What a decoder remembers of the tokens so far.
#pragma once

#include <functional>
#include <heed/io.hpp>
#include <string>
#include <variant>
#include <vector>

#include "table.hpp"

namespace models {

using heed::Index;

/// Is called for each layer in turn, with a function that works out its attention weights, [1, heads, tokens, tokens].
using Watcher = std::function<void(const std::function<heed::Tensor<float, 4>()>& weights)>;

/// Tokens to read. With `parents` they are a tree of drafts, and else each follows the one before.
struct Step {
  text::Ids ids;
  std::vector<Index> parents{};
};

enum class CacheType { full, half, bfloat16, int8 };

/// A cache for each layer, made when that layer first runs.
class Memory {
 public:
  /// A watcher is for a text given all at once.
  Memory(const heed::CacheOptions& options, CacheType type, Watcher watch = {})
      : options_(options), type_(type), watch_(std::move(watch)) {}

  /// An empty one of the same kind.
  Memory anew() const { return {options_, type_, watch_}; }

  Index length() const {
    return caches_.empty() ? 0 : std::visit([](const auto& cache) { return cache.length(); }, caches_[0]);
  }

  /// Where each token of a step stands.
  std::vector<Index> positions(const Step& step) const {
    std::vector<Index> all;
    for (std::size_t i = 0; i < step.ids.size(); ++i) {
      const Index parent = step.parents.empty() ? std::ssize(all) - 1 : step.parents[i];
      all.push_back(parent < 0 ? length() : all[static_cast<std::size_t>(parent)] + 1);
    }
    return all;
  }

  /// Takes `x`, the rows of a step, through causal layers in place.
  template <class T>
  void run(const std::vector<heed::TransformerLayer<T>>& layers, const Step& step, Rows& x, heed::Context& context) {
    heed::AttentionOptions options{.causal = true};
    if (!step.parents.empty()) options.parents = step.parents;
    for (std::size_t i = 0; i < layers.size(); ++i) {
      const heed::TransformerLayer<T>& layer = layers[i];
      if (i == caches_.size())
        add([&]<class Storage>(Storage) { return layer.template make_cache<Storage>(options_); });
      if (watch_) watch_([&] { return layer.weights(x, {.causal = true}, {}, context); });
      std::visit([&](auto& cache) { layer.apply_into(x, x, cache, options, context); }, caches_[i]);
    }
  }

  /// Keeps the first `length` tokens, and then those of a path through the drafts that follow them.
  void keep(Index length, const std::vector<Index>& path = {}) {
    for (Cache& each : caches_) std::visit([&](auto& cache) { cache.keep_path(0, length, path); }, each);
  }

  void save(heed::SafetensorsWriter& writer) const {
    for (std::size_t i = 0; i < caches_.size(); ++i)
      std::visit([&](const auto& cache) { heed::add_cache(writer, cache, prefix(i)); }, caches_[i]);
  }

  void load(const heed::Checkpoint& file, int layers) {
    while (std::ssize(caches_) < layers)
      add([&]<class Storage>(Storage) { return heed::load_cache<Storage>(file, prefix(caches_.size())); });
  }

 private:
  using Cache = std::variant<heed::KvCache<float>, heed::KvCache<Eigen::half>, heed::KvCache<Eigen::bfloat16>,
                             heed::KvCache<std::int8_t>>;

  static std::string prefix(std::size_t layer) { return "layers." + std::to_string(layer); }

  /// `make(Storage())` gives the next layer's cache.
  template <class Make>
  void add(const Make& make) {
    if (type_ == CacheType::full) caches_.emplace_back(make(float()));
    if (type_ == CacheType::half) caches_.emplace_back(make(Eigen::half()));
    if (type_ == CacheType::bfloat16) caches_.emplace_back(make(Eigen::bfloat16()));
    if (type_ == CacheType::int8) caches_.emplace_back(make(std::int8_t()));
  }

  heed::CacheOptions options_;
  CacheType type_;
  Watcher watch_;
  std::vector<Cache> caches_;
};

}  // namespace models
