// Cuts attention over selected keys into tasks, and runs them. Each query has keys of its own, so a task is one query
// in the heads that share a K/V head. As in ForwardSchedule, a sequence's splits depend on that sequence alone.
#pragma once

#include <memory>

#include "heed/core/parallel_for.hpp"
#include "heed/kernels/attention/key_list.hpp"
#include "heed/kernels/attention/tasks.hpp"
#include "heed/problem/token_set.hpp"

namespace heed::detail {

/// What the schedule needs of a back end. `run` is given keys that are all visible by position, and a problem with no
/// selection.
template <class T>
struct SelectionKernel {
  Copier<T> copier;
  Index (*scratch_bytes)(const Shape&);
  void (*run)(Arena, const Problem&, const Operands&, const KeySplit<T>&, Index query, std::span<const Index> keys);
};

template <class T>
class SelectionSchedule {
 public:
  SelectionSchedule(const SelectionKernel<T>& kernel, const Problem& problem, const Operands& operands)
      : kernel_(kernel), problem_(problem), unselected_(problem), operands_(operands) {
    unselected_.selection = nullptr;
  }

  void run(Context& context) {
    if (problem_.heads == 0) return;
    const Index k = problem_.selected_keys.extents[3];
    most_splits_ = ceil_div(units, problem_.kv_heads);
    splits_ = std::clamp<Index>(ceil_div(k, split_keys), 1, most_splits_);
    const ScratchFrame scratch = take_scratch(problem_.function, context, lay_out(Arena(), context.threads()));
    lay_out(Arena(scratch.data()), context.threads());
    const TokenSet queries(problem_.sequences, &Sequence::queries);
    const Index tasks = problem_.kv_heads * splits_;  // of a query
    for (Index first = 0; first < problem_.batch; first += wave_sequences) {
      const Index end = min(first + wave_sequences, problem_.batch);
      const Index before = queries.place(first).before;
      const Index count = queries.place(end - 1).before + queries.place(end - 1).valid - before;
      for (Index i = 0; i < (end - first) * problem_.kv_heads; ++i) std::construct_at(pending_ + i, splits_);
      const double work = static_cast<double>(count * problem_.heads) * static_cast<double>(k) *
                          static_cast<double>(problem_.features + problem_.value_features);
      parallel_for(problem_.function, context, count * tasks, workers_for(context, work),
                   [&](Index task, Index worker) {
                     queries.for_each_span(before + task % count, 1,
                                           [&](Index b, Index query, Index /*done*/, Index /*length*/) {
                                             run_task(b, task / count / splits_, query, task / count % splits_, worker);
                                           });
                   });
    }
    for (const Sequence& sequence : problem_.sequences)
      write_padding(kernel_.copier, operands_, sequence.queries, 0, problem_.heads);
  }

 private:
  /// A lone query's keys are split until it has so many tasks, but no finer than this.
  static constexpr Index units = 8;
  static constexpr Index split_keys = 256;
  static constexpr Index wave_sequences = 16;  // There is scratch for the states of so many.

  /// Of all the splits of one head.
  Index states_size() const {
    const Index width = round_up(problem_.value_features, kernel_.copier.lanes);
    return splits_ == 1 ? 0 : splits_ * PartialState<T>::size(problem_.group_size(), width);
  }

  /// Returns the bytes that it takes.
  Index lay_out(Arena arena, int threads) {
    const Index heads = min(problem_.batch, wave_sequences) * problem_.kv_heads;
    worker_bytes_ = bytes_for<KeyList>(problem_) + kernel_.scratch_bytes(problem_);
    pending_ = arena.take<std::atomic<Index>>(heads);
    states_ = arena.take<T>(heads * states_size());
    workers_ = arena.take<std::byte>(add_bytes(0, threads, worker_bytes_));
    return arena.used();
  }

  void run_task(Index batch, Index kv_head, Index query, Index split, Index worker) const {
    const Index splits = problem_.sequence(batch).queries.valid == 1 ? splits_ : 1;
    if (split >= splits) return;
    Arena arena(workers_ + worker * worker_bytes_);
    const std::span<const Index> keys =
        visible(KeyList(arena, problem_).read(problem_, batch, kv_head, query), batch, kv_head, query);
    // The cuts follow the keys, and not k, so that entries of -1 change no bit.
    const Index count = std::ssize(keys);
    const Index share = splits == 1 ? count : max(split_keys, round_up(ceil_div(count, most_splits_), decode_keys));
    const Index begin = min(split * share, count);
    const Index slot = batch % wave_sequences * problem_.kv_heads + kv_head;
    const KeySplit<T> task{batch, kv_head, 0, 0, split, splits, states_ + slot * states_size(), pending_ + slot};
    kernel_.run(arena, unselected_, operands_, task, query,
                keys.subspan(to_size(begin), to_size(min(share, count - begin))));
  }

  /// Leaves out the keys that are hidden from all of the query's heads alike, which are then never read.
  std::span<const Index> visible(std::span<Index> keys, Index batch, Index kv_head, Index query) const {
    const KeyRange range(unselected_, batch, query, 1);
    const ScoreTile row = unselected_.tile(batch, kv_head * problem_.group_size(), query, 1);
    const bool masked = (unselected_.has_masks() || !unselected_.tree.empty()) && !unselected_.masks_differ_by_head();
    const auto end = std::remove_if(keys.begin(), keys.end(), [&](Index key) {
      if (key >= range.end || range.next(key) != key) return true;
      return masked && !TileMask(unselected_, row.with_keys(key, key + 1)).next_run();
    });
    return {keys.begin(), end};
  }

  const SelectionKernel<T>& kernel_;
  const Problem& problem_;
  Problem unselected_;
  const Operands& operands_;
  Index most_splits_ = 1;
  Index splits_ = 1;  // of a sequence with one query
  Index worker_bytes_ = 0;
  std::atomic<Index>* pending_ = nullptr;  // [sequence of the wave][K/V head]
  T* states_ = nullptr;
  std::byte* workers_ = nullptr;
};

}  // namespace heed::detail
