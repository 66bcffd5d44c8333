// Reads one query's selected keys, in a time that follows their number.
#pragma once

#include <algorithm>
#include <bit>
#include <functional>
#include <span>
#include <string>

#include "heed/core/context.hpp"
#include "heed/problem/problem.hpp"

namespace heed::detail {

/// Calls `visit(index)` for each entry of one query's selection.
template <class Visit>
void for_each_selected(const AnyView& indices, Index batch, Index kv_head, Index query, const Visit& visit) {
  const MatrixRef row = indices.block(batch, kv_head, query);
  visit_element(row.type, [&]<class I>(I) {
    if constexpr (std::is_integral_v<I> && std::is_signed_v<I>) {
      for (Index j = 0, count = indices.extents[3]; j < count; ++j)
        visit(std::int64_t{row.as<const I>()[j * row.column_stride]});
    }
  });
}

class KeyList {
 public:
  KeyList(Arena& arena, const Problem& problem)
      : keys_(arena.take<Index>(problem.selected_keys.extents[3])),
        spare_(arena.take<Index>(problem.selected_keys.extents[3])) {}

  /// In rising order, so that the order of the indices cannot change a bit, and memory is read from front to back. It
  /// refuses a list that is out of range or has a key twice.
  HEED_NOINLINE std::span<Index> read(const Problem& problem, Index batch, Index kv_head, Index query) {
    const Extents<3> row(batch, kv_head, query);
    Index* end = keys_;
    for_each_selected(problem.selected_keys, batch, kv_head, query, [&, keys = problem.keys](std::int64_t key) {
      if (key < -1 || key >= keys)
        refuse(problem, row, key, join({", but there are ", keys, " keys, and -1 selects none"}));
      if (key >= 0) *end++ = static_cast<Index>(key);
    });
    const Index count = end - keys_;
    if (std::adjacent_find(keys_, end, std::greater_equal()) == end) return {keys_, to_size(count)};
    const bool sorted = problem.keys <= count * word_bits && sort_by_marking(count, problem.keys);
    if (!sorted) sort_by_digits(count, static_cast<int>(std::bit_width(to_size(problem.keys))));
    if (const Index* twice = std::adjacent_find(keys_, keys_ + count); twice != keys_ + count)
      refuse(problem, row, *twice, " twice");
    return {keys_, to_size(count)};
  }

 private:
  static constexpr Index word_bits = 8 * sizeof(std::size_t);

  [[noreturn]] HEED_COLD static void refuse(const Problem& problem, const Extents<3>& row, std::int64_t key,
                                            const std::string& why) {
    fail(problem.function, {"row ", row, " of selected_keys has ", key, why});
  }

  /// For a list that has a key for each word of a bitmap of them all. If one is there twice, it gives up.
  bool sort_by_marking(Index count, Index all) {
    const std::span<std::size_t> words(reinterpret_cast<std::size_t*>(spare_), to_size(ceil_div(all, word_bits)));
    std::fill(words.begin(), words.end(), 0);
    std::size_t repeated = 0;
    for (const Index key : std::span(keys_, to_size(count))) {
      const std::size_t bit = std::size_t{1} << to_size(key) % word_bits;
      repeated |= words[to_size(key) / word_bits] & bit;
      words[to_size(key) / word_bits] |= bit;
    }
    if (repeated != 0) return false;
    Index* next = keys_;
    for (Index first = 0; std::size_t word : words) {
      for (; word != 0; word &= word - 1) *next++ = first + std::countr_zero(word);
      first += word_bits;
    }
    return true;
  }

  /// A radix sort. std::sort would take about as long as the attention.
  void sort_by_digits(Index count, int bits) {
    constexpr int widest = 9;
    const auto width = static_cast<int>(ceil_div(bits, ceil_div(bits, count < 256 ? 6 : widest)));
    const Index mask = (Index{1} << width) - 1;
    for (int shift = 0; shift < bits; shift += width, std::swap(keys_, spare_)) {
      const std::span<const Index> keys(keys_, to_size(count));
      Index* sorted = spare_;
      Index starts[1 << widest];
      std::fill_n(starts, mask + 1, 0);
      for (const Index key : keys) ++starts[key >> shift & mask];
      for (Index digit = 0, total = 0; digit <= mask; ++digit) total += std::exchange(starts[digit], total);
      for (const Index key : keys) sorted[starts[key >> shift & mask]++] = key;
    }
  }

  Index* keys_;
  Index* spare_;
};

/// The rows of padding queries are not read.
inline void check_selection(const Problem& problem, Context& context) {
  const AnyView& indices = problem.selected_keys;
  const Extents<3> full(problem.batch, problem.kv_heads, problem.queries);
  if (indices.rank != 1 && !option_broadcasts_to(indices, {full[0], full[1], full[2], indices.extents[3]})) {
    fail(problem.function,
         {"selected_keys must be [k], [queries, k] or [batch, K/V heads, queries, k], and broadcast to ", full,
          " in all but k, but is ", indices.shape()});
  }
  const ScratchFrame scratch = take_scratch(problem.function, context, bytes_for<KeyList>(problem));
  Arena arena(scratch.data());
  KeyList list(arena, problem);
  for (Index b = 0; b < problem.batch; ++b) {
    const Index queries = min(problem.sequence(b).queries.valid, indices.extents[2]);
    for_each_index(Extents<2>(indices.extents[1], queries),
                   [&](const Extents<2>& at) { list.read(problem, b, at[0], at[1]); });
  }
}

inline void intersect_selection(const Problem& problem, const ScoreTile& tile, QueryBits* bits) {
  const Site& at = tile.corner;
  QueryBits seen[max_tile_keys] = {};
  for (Index i = 0; i < tile.queries; ++i) {
    for_each_selected(problem.selected_keys, at.batch, at.head / problem.group_size(), at.query + i,
                      [&seen, i, first = at.key](std::int64_t key) {
                        const auto j = static_cast<std::uint64_t>(key - first);
                        if (j < max_tile_keys) seen[j] |= QueryBits{1} << i;
                      });
  }
  for (Index j = 0; j < tile.keys; ++j) bits[j] &= seen[j];
}

}  // namespace heed::detail
