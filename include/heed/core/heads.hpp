// Between a projection's [batch, tokens, heads x features] and attention's [batch, heads, tokens, features].
#pragma once

#include "heed/core/tensor.hpp"

namespace heed {

/// Views one token, [tokens, width] or [batch, tokens, width] as [batch, heads, tokens, width / heads].
///
/// Errors: a width that the heads do not divide.
///
/// Use: auto heads = heed::split_heads(rows, 8);
template <Viewable A>
auto split_heads(A&& x, Index heads) {
  static_assert(rank_of<A> >= 1 && rank_of<A> <= 3,
                "heed::split_heads takes [width], [tokens, width] or [batch, tokens, width]");
  const auto tokens = detail::with_rank<3>(detail::view_with_axes<detail::axes_of<A>>(x));
  const Index width = tokens.extent(2);
  if (heads < 1 || width % heads != 0) {
    detail::fail("split_heads", {"a width of ", width, " does not divide into ", heads, " heads"});
  }
  const Index features = width / heads;
  const Extents<3>& strides = tokens.strides();
  return View(tokens.data(), Extents<4>(tokens.extent(0), heads, tokens.extent(1), features),
              Extents<4>(strides[0], features * strides[2], strides[1], strides[2]));
}

/// A temporary Tensor or matrix, or an expression that has yet to be evaluated, gives a Tensor. An Eigen block gives a
/// view, which like the block itself must not outlive its matrix.
template <Dense A>
auto split_heads(A&& x, Index heads) requires(!Viewable<A>) {
  const auto& values = detail::evaluated(x);
  return Tensor(split_heads(values, heads));
}

/// Turns [batch, heads, tokens, features] into [batch, tokens, heads x features], which undoes `split_heads`. A Tensor
/// gives a Tensor. A View gives a View, so each token's heads must lie side by side in its memory.
///
/// Use: auto joined = heed::merge_heads(heed::attention(q, k, v));
template <class T, int Rank>
auto merge_heads(const View<T, Rank>& heads) {
  static_assert(Rank == 4, "heed::merge_heads takes [batch, heads, tokens, features]");
  if (heads.size() > 0 && heads.extent(1) > 1 && heads.extent(3) > 1 &&
      heads.stride(1) != heads.extent(3) * heads.stride(3)) {
    detail::fail("merge_heads",
                 {"a token's heads do not lie side by side in ", heads.extents(), " with strides ", heads.strides(),
                  "; write through split_heads(out, heads), or ask for a copy with merge_heads(heed::Tensor(x))"});
  }
  return heads.permute(0, 2, 1, 3).reshape(heads.extent(0), heads.extent(2), heads.extent(1) * heads.extent(3));
}

template <class T>
Tensor<T, 3> merge_heads(const Tensor<T, 4>& x) {
  return Tensor<T, 4>(x.permute(0, 2, 1, 3)).reshape(x.extent(0), x.extent(2), x.extent(1) * x.extent(3));
}

}  // namespace heed
