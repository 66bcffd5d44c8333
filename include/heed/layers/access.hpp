#pragma once

#include "heed/core/context.hpp"
#include "heed/problem/gemm_problem.hpp"

namespace heed::detail {

/// How the classes of this floor use each other's unchecked, type-erased members, once a call has been checked whole.
struct LayerAccess {
  // clang-format off
  template <class Cache> static Tokens keys(const Cache& cache) { return cache.keys_.tokens(); }
  template <class Cache> static Tokens values(const Cache& cache) { return cache.values_.tokens(); }
  template <class Cache> static Paging paging(const Cache& cache, bool appending) { return cache.paging(appending); }
  template <class Layer> static auto& parts(Layer& layer) { return layer.parts_; }
  // clang-format on

  template <class S, class Cache>
  static void store(Cache& cache, const char* function, const AnyView& k, const AnyView& v, const TokenSet& tokens) {
    cache.template store<S, S>(function, k, v, tokens);
  }

  /// Undoes a `store`, which always leaves what the token before it would see.
  template <class Cache>
  static void take_back(Cache& cache, Index sequence, Index tokens) {
    cache.allocator_.truncate(sequence, cache.allocator_.tables()[to_size(sequence)].length - tokens);
  }

  template <class Linear, class... Arguments>
  static void project(const Linear& linear, Arguments&&... arguments) {
    linear.run(std::forward<Arguments>(arguments)...);
  }

  template <class Rope, class Out, class X, class Positions>
  static void rotate_back(const Rope& rope, Out& out, const X& x, const Positions& positions, Context& context) {
    rope.rotate_into(out, x, positions, -1, context);
  }

  template <class S, class Rope, class... Arguments>
  static void rotate(const Rope& rope, Arguments&&... arguments) {
    rope.template rotate<S>(std::forward<Arguments>(arguments)...);
  }
};

}  // namespace heed::detail
