// Cuts a forward pass into tasks, and runs them. A sequence's kernel and the splits of its keys do not depend on
// the rest of the batch. Only the grouping of panels into tasks, which cannot change a bit, looks at the thread count.
//
// Sequences that share a cache's pages take turns at each split of each head, so that the first brings it from memory
// and the others find it in the processor's caches.
#pragma once

#include <algorithm>
#include <bit>
#include <memory>
#include <numeric>

#include "heed/core/parallel_for.hpp"
#include "heed/kernels/attention/tasks.hpp"

namespace heed::detail {

template <class T>
class ForwardSchedule {
 public:
  /// `fast` may be null.
  ForwardSchedule(const ForwardKernels<T>& kernels, const PrefillKernel<T>* fast) : kernels_(kernels), fast_(fast) {}

  void run(const Problem& problem, const Operands& operands, Context& context) {
    if (problem.batch == 0 || problem.heads == 0 || problem.queries == 0) return;
    Index panels = 0;
    Index states = 0;
    Index most_states = 0;
    for (const Sequence& sequence : problem.sequences) {
      panels += count_panels(problem, sequence.queries.valid) * problem.kv_heads *
                count_splits(problem, sequence.queries.valid, sequence.keys.valid);
      const Index own = states_size(problem, sequence.queries.valid, problem.max_keys);
      states += own;
      most_states = max(most_states, own);
    }
    states = min(states, wave_sequences * most_states);
    const int threads = context.threads();
    worker_bytes_ = worker_bytes(problem);
    const ScratchFrame scratch = take_scratch(problem.function, context, lay_out(Arena(), problem, states, threads));
    lay_out(Arena(scratch.data()), problem, states, threads);
    order_sequences(problem);
    for (wave_end_ = 0; wave_end_ < problem.batch;)
      run_wave(problem, operands, plan(problem, panels, states, threads), context);
  }

  /// Makes room for any call with no larger a shape.
  void reserve(const char* function, const Shape& shape, Context& context) {
    if (shape.heads == 0) return;
    Index states = 0;
    for (Index queries = 1; queries <= min(shape.queries, prefill_units * kernels_.panel_width); ++queries)
      states = max(states, min(shape.batch, wave_sequences) * states_size(shape, queries, shape.keys));
    worker_bytes_ = worker_bytes(shape);
    take_scratch(function, context, lay_out(Arena(), shape, states, context.threads())).prefault();
  }

 private:
  static constexpr Index tasks_per_thread = 24;  // enough to even out tasks of unequal cost

  /// A sequence's keys are split until it has about so many decode tasks, or panels. That is enough for many threads
  /// even with one K/V head, and so few that their states stay small.
  static constexpr Index decode_units = 64;
  static constexpr Index prefill_units = 16;

  /// There is scratch for the states of so many sequences of the greatest length. A batch that needs more runs in
  /// waves.
  static constexpr Index wave_sequences = 16;

  /// The tasks of each `task_heads` of one sequence's K/V heads: each group of panels meets each split of the keys.
  struct Plan {
    Index first_task;
    Index groups;
    Index group_panels;
    Index splits;
    Index split_keys;
    Index first_key;
    T* states;
    bool decodes;
    Index task_heads = 1;
    Index sharers = 1;  // It and the plans just before it, whose tasks take turns from the same `first_task` on.

    Index tasks() const { return groups * splits; }
  };

  /// Counted in pairs of a query and a key.
  struct Work {
    Index tasks = 0;
    double pairs = 0;
    double largest_task = 1;
  };

  /// A sequence, and a page that stands for its early keys. Forks of a long enough prompt have the same page.
  struct Turn {
    Index page;  // negative outside a cache
    Index batch;

    bool operator<(const Turn& other) const { return page != other.page ? page < other.page : batch < other.batch; }
  };

  void order_sequences(const Problem& problem) const {
    for (Index b = 0; b < problem.batch; ++b) {
      const Placement& keys = problem.sequence(b).keys;
      turns_[b] = {b - problem.batch, b};
      if (keys.table == nullptr || problem.sequence(b).queries.valid == 0) continue;
      const KeyRange range(problem, b, 0, problem.sequence(b).queries.valid);
      turns_[b].page = keys.page(max(range.begin, static_cast<Index>(std::bit_floor(to_size(range.end)) / 4)));
    }
    if (problem.sequence(0).keys.table == nullptr) return;
    std::make_heap(turns_, turns_ + problem.batch);  // std::sort takes longer to compile.
    std::sort_heap(turns_, turns_ + problem.batch);
  }

  void run_wave(const Problem& problem, const Operands& operands, const Work& work, Context& context) const {
    // Small tasks go out several in a row, so that a thread knows which is next and can prefetch for it.
    const int workers = workers_for(
        context, work.pairs * static_cast<double>(problem.group_size() * (problem.features + problem.value_features)));
    const auto grain =
        static_cast<Index>(work.pairs / work.largest_task / static_cast<double>(tasks_per_thread * workers)) + 1;
    parallel_for(problem.function, context, work.tasks, workers,
                 [&](Index task, Index worker) { run_task(problem, operands, task, worker); }, {grain, grain == 1});
  }

  /// Returns the bytes that it takes.
  Index lay_out(Arena arena, const Shape& shape, Index states, int threads) {
    turns_ = arena.take<Turn>(shape.batch);
    plans_ = arena.take<Plan>(shape.batch);
    splits_pending_ = arena.take<std::atomic<Index>>(shape.batch * shape.kv_heads);
    states_ = arena.take<T>(states);
    workers_ = arena.take<std::byte>(add_bytes(0, threads, worker_bytes_));
    return arena.used();
  }

  Index worker_bytes(const Shape& shape) const {
    const Index usual = max(kernels_.prefill.scratch_bytes(shape), kernels_.decode_scratch_bytes(shape));
    return fast_ == nullptr ? usual : max(usual, fast_->scratch_bytes(shape));
  }

  Index count_panels(const Shape& shape, Index queries) const {
    return ceil_div(queries * shape.group_size(), kernels_.panel_width);
  }

  bool decodes(const Shape& shape, Index queries) const { return uses_decode(shape, queries, kernels_.copier.lanes); }

  /// A split has enough keys to pay for its start and its merge. With very few heads, threads that would idle pay too.
  Index count_splits(const Shape& shape, Index queries, Index keys) const {
    if (keys < 512 || queries == 0) return 1;
    if (decodes(shape, queries)) {
      return max(min(keys / 512, ceil_div(decode_units, shape.kv_heads)), min(keys / 256, ceil_div(4, shape.kv_heads)));
    }
    if (keys < 1024) return 1;
    return std::clamp<Index>(prefill_units / (shape.kv_heads * count_panels(shape, queries)), 1, keys / 1024);
  }

  Index state_size(const Shape& shape, Index queries) const {
    return PartialState<T>::size(shape.group_size() * queries, round_up(shape.value_features, kernels_.copier.lanes));
  }

  /// For all the splits of one sequence.
  HEED_NOINLINE Index states_size(const Shape& shape, Index queries, Index keys) const {
    const Index splits = count_splits(shape, queries, keys);
    return splits == 1 ? 0 : shape.kv_heads * splits * state_size(shape, queries);
  }

  /// How many groups a head's panels go in, of a call that has `all_panels`. Small tasks even out the threads' loads,
  /// but each reads all its keys again, and in 16 bits rounds them again too. Where there are only a few for each
  /// thread, they should come out even.
  Index count_groups(Index panels, Index all_panels, Index heads, Index threads) const {
    const Index small = all_panels / (tasks_per_thread * threads);
    const Index most = max_panels(kernels_.panel_width);
    const Index worthwhile = min(fast_ != nullptr ? most : 256 / kernels_.panel_width, all_panels / (2 * threads));
    const Index groups = ceil_div(panels, threads == 1 ? most : std::clamp<Index>(max(small, worthwhile), 1, most));
    return small >= worthwhile ? groups : min(panels, round_up(groups, threads / std::gcd(threads, heads)));
  }

  /// Plans the next wave: as many sequences as there is `room` for the states of.
  Work plan(const Problem& problem, Index all_panels, Index room, Index threads) {
    Work work;
    T* states = states_;
    for (wave_begin_ = wave_end_; wave_end_ < problem.batch; ++wave_end_) {
      const Index turn = wave_end_;
      const Index b = turns_[turn].batch;
      const bool follows_sharer = turn > 0 && turns_[turn - 1].page == turns_[turn].page;
      const bool shares = follows_sharer || (turn + 1 < problem.batch && turns_[turn + 1].page == turns_[turn].page);
      const Index queries = problem.sequence(b).queries.valid;
      const KeyRange range(problem, b, 0, queries);
      Plan& plan = plans_[turn] = {work.tasks, 1, 0, 1, range.end, 0, states, decodes(problem, queries)};
      if (!plan.decodes) {
        const Index panels = count_panels(problem, queries);
        plan.group_panels =
            ceil_div(panels, count_groups(panels, all_panels, problem.batch * problem.kv_heads, threads));
        plan.groups = ceil_div(panels, plan.group_panels);
      } else if (problem.sequence(b).keys.table != nullptr && !shares) {
        const Index most =
            threads == 1 ? max_decode_heads : std::clamp<Index>(all_panels / (4 * threads), 1, max_decode_heads);
        plan.task_heads = ceil_div(problem.kv_heads, ceil_div(problem.kv_heads, most));
      }
      if (const Index splits = count_splits(problem, queries, min(range.end - range.begin, problem.max_keys));
          splits > 1) {
        const Index block = plan.decodes ? decode_keys : prefill_keys(problem, b, kernels_.tile_rows);
        plan.first_key = range.begin - range.begin % block;
        plan.split_keys = round_up(ceil_div(range.end - plan.first_key, splits), block);
        plan.splits = ceil_div(range.end - plan.first_key, plan.split_keys);
        const Index size = problem.kv_heads * plan.splits * state_size(problem, queries);
        if (size > states_ + room - states) break;
        states += size;
        for (Index head = 0; head < problem.kv_heads; ++head)
          std::construct_at(splits_pending_ + b * problem.kv_heads + head, plan.tasks());
      }
      if (follows_sharer && turn > wave_begin_ && plans_[turn - 1].tasks() == plan.tasks()) {
        plan.first_task = plans_[turn - 1].first_task;
        plan.sharers += plans_[turn - 1].sharers;
      }
      // A lone query costs as much as four, in waiting for memory. Packing and writing a query cost as much as 8 keys.
      const Band& band = problem.band;
      const Index keys = min(range.size(), band.before + band.after + band.prefix + kernels_.panel_width);
      const double pairs = static_cast<double>(max(queries, 4)) * static_cast<double>(keys + 8);
      work.tasks += plan.tasks() * ceil_div(problem.kv_heads, plan.task_heads);
      work.pairs += pairs * static_cast<double>(problem.kv_heads);
      work.largest_task =
          std::max(work.largest_task, pairs * static_cast<double>(plan.task_heads) / static_cast<double>(plan.tasks()));
    }
    return work;
  }

  /// Its `count` is 0 if it decodes, or is past the last. Late queries see most keys, so they go first.
  HEED_NOINLINE PrefillTask<T> find_task(const Problem& problem, Index index) const {
    const auto starts_later = [](Index wanted, const Plan& plan) { return wanted < plan.first_task; };
    const Plan* last = std::upper_bound(plans_ + wave_begin_, plans_ + wave_end_, index, starts_later) - 1;
    const Index own = (index - last->first_task) / last->sharers;  // among its sequence's tasks
    const Plan& plan = *(last + 1 - last->sharers + (index - last->first_task) % last->sharers);
    const Index batch = turns_[&plan - plans_].batch;
    const Index queries = problem.sequence(batch).queries.valid;
    const Index kv_head = own / plan.tasks() * plan.task_heads;
    const Index within = own % plan.tasks();
    if (kv_head >= problem.kv_heads) return {};
    const Index split = within / plan.groups;
    const Index begin = plan.first_key + split * plan.split_keys;
    const Index first = (plan.groups - 1 - within % plan.groups) * plan.group_panels;
    T* states = plan.splits == 1 ? nullptr : plan.states + kv_head * plan.splits * state_size(problem, queries);
    return {{batch, kv_head, split == 0 ? 0 : begin, begin + plan.split_keys, split, plan.splits, states,
             splits_pending_ + batch * problem.kv_heads + kv_head, min(plan.task_heads, problem.kv_heads - kv_head)},
            first,
            min(plan.group_panels, count_panels(problem, queries) - first),
            kernels_.panel_width,
            prefill_keys(problem, batch, kernels_.tile_rows)};
  }

  void run_task(const Problem& problem, const Operands& operands, Index index, Index worker) const {
    const PrefillTask<T> task = find_task(problem, index);
    const Placement& place = problem.sequence(task.batch).queries;
    if (task.split == 0 && task.first == 0) {
      write_padding(kernels_.copier, operands, place, task.kv_head * problem.group_size(),
                    task.heads * problem.group_size());
    }
    if (place.valid == 0) return;

    const Arena arena(workers_ + worker * worker_bytes_);
    if (task.count == 0) return kernels_.decode(arena, problem, operands, task);
    const bool too_small_to_prefetch = (operands.q.size() + operands.k.array.size()) * size_of<T> < 64'000;
    const PrefillTask<T> next = too_small_to_prefetch ? PrefillTask<T>{} : find_task(problem, index + 1);
    const PrefillKernel<T>& kernel =
        fast_ != nullptr && suits_int16(problem, task.batch, operands.max.given()) ? *fast_ : kernels_.prefill;
    kernel.run(arena, problem, operands, task, too_small_to_prefetch ? nullptr : &next);
  }

  const ForwardKernels<T>& kernels_;
  const PrefillKernel<T>* fast_;
  Index worker_bytes_ = 0;
  Index wave_begin_ = 0;  // among the turns
  Index wave_end_ = 0;
  Turn* turns_ = nullptr;
  Plan* plans_ = nullptr;                         // for each turn
  std::atomic<Index>* splits_pending_ = nullptr;  // [batch][K/V head]
  T* states_ = nullptr;
  std::byte* workers_ = nullptr;
};

}  // namespace heed::detail
