// What a decoder remembers of the tokens so far, in the type that --cache names.
#pragma once

#include <heed/models.hpp>
#include <string>
#include <variant>
#include <vector>

#include "../text/tokenizer.hpp"

namespace models {

using heed::Index;

/// Tokens to read. With `parents` they are a tree of drafts, and else each follows the one before.
struct Step {
  text::Ids ids;
  std::vector<Index> parents{};
};

/// It has no layers until a model first runs on it.
class Memory {
 public:
  Memory(const heed::CacheOptions& options, const std::string& type) : options_(options) {
    if (type == "half") cache_.emplace<1>();
    if (type == "bfloat16") cache_.emplace<2>();
    if (type == "int8") cache_.emplace<3>();
  }

  Index length() const {
    return std::visit([](const auto& cache) { return cache.layers.empty() ? 0 : cache.length(); }, cache_);
  }

  /// The rows of a step's tokens, which it then remembers.
  template <class T>
  heed::Tensor<float, 2> run(const heed::Decoder<T>& model, const Step& step, heed::Context& context) {
    heed::AttentionOptions options;
    if (!step.parents.empty()) options.parents = step.parents;
    const auto through = [&]<class Storage>(Cache<Storage>& cache) {
      if (cache.layers.empty()) cache = model.template make_cache<Storage>(options_);
      return model.body(step.ids, cache, options, context);
    };
    return std::visit(through, cache_);
  }

  /// Keeps the first `length` tokens, and then those of a path through the drafts that follow them.
  void keep(Index length, const std::vector<Index>& path = {}) {
    std::visit([&](auto& cache) { cache.keep_path(0, length, path); }, cache_);
  }

  void save(heed::SafetensorsWriter& writer) const {
    const auto add = [&](const auto& cache) {
      for (std::size_t i = 0; i < cache.layers.size(); ++i)
        heed::add_cache(writer, std::get<0>(cache.layers[i]), prefix(i));
    };
    std::visit(add, cache_);
  }

  void load(const heed::Checkpoint& file, int layers) {
    const auto read = [&]<class Storage>(Cache<Storage>& cache) {
      while (std::ssize(cache.layers) < layers)
        cache.layers.emplace_back(heed::load_cache<Storage>(file, prefix(cache.layers.size())));
    };
    std::visit(read, cache_);
  }

 private:
  template <class Storage>
  using Cache = heed::ModelCache<Storage, float>;

  static std::string prefix(std::size_t layer) { return "layers." + std::to_string(layer); }

  heed::CacheOptions options_;
  std::variant<Cache<float>, Cache<Eigen::half>, Cache<Eigen::bfloat16>, Cache<std::int8_t>> cache_;
};

}  // namespace models
