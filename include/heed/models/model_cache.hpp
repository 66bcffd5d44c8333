#pragma once

#include <variant>
#include <vector>

#include "heed/nn/any_attention.hpp"

namespace heed {

/// What a model remembers of the tokens so far: a cache for each layer. `make_cache` gives one.
template <class Storage, class Compute = ComputeType<Storage>>
struct ModelCache {
  std::vector<AnyCache<Storage, Compute>> layers;  // each of the kind that its layer takes

  /// The number of tokens appended to a sequence.
  Index length(Index sequence = 0) const {
    for (const auto& layer : layers) {
      if (const auto* held = std::get_if<KvCache<Storage>>(&layer)) return held->length(sequence);
    }
    detail::fail("ModelCache::length", {"no layer keeps its tokens, so none has counted them"});
  }

  /// KvCache::keep_path, for each layer. A model with a recurrent layer cannot be rolled back, and refuses.
  void keep_path(Index sequence, Index length, const NumberList& path = {}) {
    for (const auto& layer : layers) {
      if (layer.index() != 0)
        detail::fail("ModelCache::keep_path", {"a recurrent layer cannot be rolled back; keep a copy of the cache"});
    }
    for (auto& layer : layers) std::get<0>(layer).keep_path(sequence, length, path);
  }
};

}  // namespace heed
