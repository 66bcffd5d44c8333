// Runs Eigen's array code along the last axis of any array.
//
// Eigen rounds differently at the ends of a run than in its middle. Copying each stretch into an
// array of fixed size makes a row's bits independent of its address and strides, and needs no allocation.
#pragma once

#include "heed/core/parallel_for.hpp"
#include "heed/problem/arguments.hpp"

namespace heed::detail {

inline constexpr Index chunk_size = 64;

/// Not aligned, because how far depends on -march, and files with different flags share these functions.
template <class T>
using Chunk = Eigen::Array<T, chunk_size, 1, Eigen::DontAlign>;

/// One row of an array of S, read and written in chunks of type T.
template <class S, class T = Compute<std::remove_const_t<S>>>
struct Row {
  S* data;
  Index stride;
  Index size;

  /// The chunk that starts at element `first`, padded with `filler` past the row's end.
  Chunk<T> read(Index first, T filler = 0) const {
    if (stride == 1 && first + chunk_size <= size)
      return Chunk<std::remove_const_t<S>>::Map(data + first).template cast<T>();
    Chunk<T> chunk = Chunk<T>::Constant(filler);
    for (Index i = 0; i < min(chunk_size, size - first); ++i) chunk[i] = static_cast<T>(data[(first + i) * stride]);
    return chunk;
  }

  void write(Index first, const Chunk<T>& chunk) const {
    if (stride == 1 && first + chunk_size <= size) {
      Chunk<S>::Map(data + first) = chunk.template cast<S>();
    } else {
      for (Index i = 0; i < min(chunk_size, size - first); ++i)
        data[(first + i) * stride] = static_cast<S>(chunk[i]);
    }
  }

  /// The sum of `f(chunk, first)` over the row. `f` must give 0 for `filler`.
  template <class F>
  T sum(T filler, const F& f) const {
    Chunk<T> total = Chunk<T>::Zero();
    for (Index first = 0; first < size; first += chunk_size) total += f(read(first, filler), first);
    return total.sum();
  }
};

/// Row number `index` of an array whose elements are S.
template <class S, class T = Compute<std::remove_const_t<S>>>
Row<S, T> row_of(const AnyView& array, Index index) {
  const Extents<4>& n = array.extents;
  const Block block = array.block(index / n[2] / n[1], index / n[2] % n[1], index % n[2]);
  return {block.as<S>(), block.column_stride, n[3]};
}

/// Calls `visit(index)` for each row of `array`, on the context's threads.
template <class Visit>
void for_each_row(const char* function, const AnyView& array, Context& context, const Visit& visit) {
  if (array.size() == 0) return;
  const Index rows = array.size() / array.extents[3];
  const Index per_task = ceil_div(4096, array.extents[3]);
  parallel_for(function, context, ceil_div(rows, per_task),
               workers_for(context, 16 * static_cast<double>(array.size())), [&](Index task, Index /*worker*/) {
                 for (Index index = task * per_task; index < min(rows, (task + 1) * per_task); ++index)
                   visit(index);
               });
}

template <class X, class Out = X>
constexpr void check_row_types() {
  static_assert(is_real<ScalarOf<X>>, "heed: expected float, double, Eigen::half or Eigen::bfloat16");
  static_assert(rank_of<X> >= 1 && rank_of<X> <= 4 && rank_of<Out> == rank_of<X>,
                "heed: expected arrays of one rank, from 1 to 4");
  check_output_type<Out, X>();
}

/// An argument of an operation that works along rows, whose input is an X. If X's type says that it is an Eigen column
/// vector, the operation runs down that column, so the argument is transposed.
template <class X>
AnyView as_rows(AnyView array) {
  if constexpr (EigenDense<X>) {
    if (X::ColsAtCompileTime == 1) return array.transposed();
  }
  return array;
}

/// Allocates a result shaped like `x`, and has `fill(out, x)` write it.
template <class X, class Fill>
auto like(const X& x, const Fill& fill) {
  const auto& values = evaluated(x);
  auto out = make_result<ResultLike<X>>(view(values).extents());
  fill(out, values);
  return out;
}

/// A weight or a bias with one element for each of `size` features: rank 1, or an Eigen vector.
template <class T, class W>
auto feature_row(const char* function, const char* name, const Input<W>& vector, Index size) {
  static_assert(is_real<ScalarOf<W>> && rank_of<W> <= 2,
                "heed: a weight or a bias must be a vector of a floating type");
  if (vector->size() != size || (vector->extents[2] != 1 && vector->extents[3] != 1)) {
    fail(function, {name, " must have one element for each of ", size, " features, but is ", vector->shape()});
  }
  const Block block = vector->block(0, 0, 0);
  return Row<const ScalarOf<W>, T>{block.as<const ScalarOf<W>>(), block.row_stride + block.column_stride, size};
}

}  // namespace heed::detail
