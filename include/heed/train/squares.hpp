// The sum of the squares of a gradient, by which it is checked and clipped.
#pragma once

#include <array>

#include "heed/engine/plain_loops.hpp"

namespace heed::detail {

/// Output: a sum for each line. Input: the lines, which are contiguous.
template <class S>
struct SumSquares {
  double scale;

  HEED_INLINE void operator()(const RowBlock& block) const {
    constexpr Index ways = 32;
    for (Index r = 0, length = block.columns; r < block.rows; ++r) {
      const S* line = block.arrays[1].row<S>(r);
      const auto square = [=, factor = scale](Index j) {
        return static_cast<double>(line[j]) * factor * (static_cast<double>(line[j]) * factor);
      };
      double sums[ways] = {};
      Index j = 0;
      for (; j + ways <= length; j += ways) {
        prefetch(line, j * size_of<S> + 4096), prefetch(line, j * size_of<S> + 4096 + cache_line);
        HEED_INDEPENDENT
        for (Index i = 0; i < ways; ++i) sums[i] += square(j + i);
      }
      double total = 0;
      for (; j < length; ++j) total += square(j);
      for (const double sum : sums) total += sum;
      block.arrays[0].as<double>()[r * block.arrays[0].row_stride] = total;
    }
  }
};

/// Of the values times `scale`. It is summed in double, and in an order that depends only on the size.
template <class S>
double sum_of_squares(const char* function, const S* values, Index size, double scale, Context& context) {
  constexpr Index most_lines = 256;
  const Index length = max(round_up(ceil_div(size, most_lines), 32), 2048);
  const Index whole = size / length;
  std::array<double, most_lines + 1> sums;
  sums[to_size(whole)] = 0;
  const auto sum_lines = [&](Index first, const Extents<2>& extents) {
    const View<double, 2> out(sums.data() + first, {extents[0], 1});
    run_plain_loops({function, {out, View<const S, 2>(values + first * length, extents)}, max_rank - 1},
                    SumSquares<S>{scale}, context);
  };
  if (whole > 0) sum_lines(0, {whole, length});
  if (size % length > 0) sum_lines(whole, {1, size % length});
  double total = 0;
  for (Index i = 0; i <= whole; ++i) total += sums[to_size(i)];
  return total;
}

}  // namespace heed::detail
