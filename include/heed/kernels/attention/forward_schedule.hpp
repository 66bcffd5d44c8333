// Cuts a forward pass into tasks, and runs them. A sequence's kernel and the splits of its keys do not depend on
// the rest of the batch. Only the grouping of panels into tasks, which cannot change a bit, looks at the thread count.
#pragma once

#include <algorithm>
#include <memory>

#include "heed/core/parallel_for.hpp"
#include "heed/kernels/attention/tasks.hpp"

namespace heed::detail {

template <class T>
class ForwardSchedule {
 public:
  explicit ForwardSchedule(const ForwardKernels<T>& kernels) : kernels_(kernels) {}

  void run(const Problem& problem, const Operands& operands, Context& context) {
    if (problem.batch == 0 || problem.heads == 0 || problem.queries == 0) return;
    Index panels = 0;
    Index states = 0;
    for (const Sequence& sequence : problem.sequences) {
      const Index queries = sequence.queries.valid;
      panels += count_panels(problem, queries) * problem.kv_heads;
      if (queries <= kernels_.panel_width / 2) states += states_size(problem, queries, problem.max_keys);
    }
    const int threads = context.threads();
    worker_bytes_ = kernels_.scratch_bytes(problem);
    const ScratchFrame scratch = take_scratch(problem.function, context, lay_out(Arena(), problem, states, threads));
    lay_out(Arena(scratch.data()), problem, states, threads);
    const Work work = plan(
        problem, threads == 1 ? max_panels : std::clamp<Index>(panels / (tasks_per_thread * threads), 1, max_panels));

    // Small tasks go out several in a row, so that a thread knows which is next and can prefetch for it.
    const int workers = workers_for(
        context, work.pairs * static_cast<double>(problem.group_size() * (problem.features + problem.value_features)));
    const auto grain =
        static_cast<Index>(work.pairs / work.largest_task / static_cast<double>(tasks_per_thread * workers)) + 1;
    parallel_for(
        problem.function, context, work.tasks, workers,
        [&](Index task, Index worker) { run_task(problem, operands, task, worker); }, grain);
  }

  /// Makes room for any call with no larger a shape.
  void reserve(const char* function, const Shape& shape, Context& context) {
    const Index states = shape.batch * states_size(shape, min(shape.queries, kernels_.panel_width / 2), shape.keys);
    worker_bytes_ = kernels_.scratch_bytes(shape);
    take_scratch(function, context, lay_out(Arena(), shape, states, context.threads())).prefault();
  }

 private:
  static constexpr Index tasks_per_thread = 24;  // enough to even out tasks of unequal cost

  /// One sequence's tasks.
  struct Plan {
    Index first_task;
    Index tasks;      // for each K/V head
    Index task_size;  // panels in prefill, keys in decode
    Index first_key;
    T* states;
    bool decodes;
  };

  /// Counted in pairs of a query and a key.
  struct Work {
    Index tasks = 0;
    double pairs = 0;
    double largest_task = 1;
  };

  /// Returns the bytes that it takes.
  Index lay_out(Arena arena, const Shape& shape, Index states, int threads) {
    plans_ = arena.take<Plan>(shape.batch);
    splits_pending_ = arena.take<std::atomic<Index>>(shape.batch * shape.kv_heads);
    states_ = arena.take<T>(states);
    workers_ = arena.take<std::byte>(threads * worker_bytes_);
    return arena.used();
  }

  Index count_panels(const Shape& shape, Index queries) const {
    return ceil_div(queries, kernels_.panel_width) * shape.group_size();
  }

  /// Enough splits of one head's keys for many threads even with one K/V head, and so few that their states stay small.
  static Index max_splits(const Shape& shape) { return ceil_div(64, shape.kv_heads); }

  Index state_size(const Shape& shape, Index queries) const {
    return PartialState<T>::size(shape.group_size() * queries, round_up(shape.value_features, kernels_.copier.lanes));
  }

  /// For all the splits of one sequence in decode.
  HEED_NOINLINE Index states_size(const Shape& shape, Index queries, Index keys) const {
    const Index splits = min(ceil_div(keys + decode_keys, min_split_keys), max_splits(shape));
    return splits == 1 ? 0 : shape.kv_heads * splits * state_size(shape, queries);
  }

  Work plan(const Problem& problem, Index panels_per_task) const {
    Work work;
    T* states = states_;
    for (Index b = 0; b < problem.batch; ++b) {
      const Index queries = problem.sequence(b).queries.valid;
      const KeyRange range(problem, b, 0, queries);
      Plan& plan = plans_[b] = {work.tasks, 1,
                                0,          range.begin - range.begin % decode_keys,
                                states,     uses_decode(problem, b, kernels_.copier.lanes, kernels_.panel_width)};
      if (plan.decodes) {
        const Index keys = range.end - plan.first_key;
        plan.task_size = max(min_split_keys, round_up(ceil_div(keys, max_splits(problem)), decode_keys));
        plan.tasks = max(1, ceil_div(keys, plan.task_size));
        states += states_size(problem, queries, problem.max_keys);
        for (Index head = 0; head < problem.kv_heads; ++head)
          std::construct_at(splits_pending_ + b * problem.kv_heads + head, plan.tasks);
      } else {
        const Index panels = count_panels(problem, queries);
        plan.task_size = ceil_div(panels, ceil_div(panels, panels_per_task));
        plan.tasks = ceil_div(panels, plan.task_size);
      }
      // A lone query costs as much as four, in waiting for memory.
      const Band& band = problem.band;
      const Index keys = min(range.size(), band.before + band.after + band.prefix + kernels_.panel_width);
      const double pairs = static_cast<double>(max(queries, 4)) * static_cast<double>(keys);
      work.tasks += plan.tasks * problem.kv_heads;
      work.pairs += pairs * static_cast<double>(problem.kv_heads);
      work.largest_task = std::max(work.largest_task, pairs / static_cast<double>(plan.tasks));
    }
    return work;
  }

  /// The sequence, the K/V head, and the number among that head's tasks.
  Extents<3> find_task(const Problem& problem, Index task) const {
    const auto starts_later = [](Index wanted, const Plan& plan) { return wanted < plan.first_task; };
    const Index batch = std::upper_bound(plans_, plans_ + problem.batch, task, starts_later) - plans_ - 1;
    const Plan& plan = plans_[batch];
    return {batch, (task - plan.first_task) / plan.tasks, (task - plan.first_task) % plan.tasks};
  }

  /// Empty for a task that decodes, or is past the last. Late queries see most keys, so they go first.
  PrefillTask prefill_task(const Problem& problem, const Extents<3>& task) const {
    const Plan& plan = plans_[task[0]];
    if (plan.decodes || task[1] == problem.kv_heads) return {};
    const Index first = (plan.tasks - 1 - task[2]) * plan.task_size;
    const Index panels = count_panels(problem, problem.sequence(task[0]).queries.valid);
    return {task[0], task[1], first, min(plan.task_size, panels - first), kernels_.panel_width};
  }

  void run_task(const Problem& problem, const Operands& operands, Index index, Index worker) const {
    const Extents<3> task = find_task(problem, index);
    const Index batch = task[0];
    const Index kv_head = task[1];
    const Plan& plan = plans_[batch];
    const Placement& place = problem.sequence(batch).queries;
    if (task[2] == 0 && place.valid < place.padded) write_padding(problem, operands, place, kv_head);
    if (place.valid == 0) return;

    const Arena arena(workers_ + worker * worker_bytes_);
    if (plan.decodes) {
      const Index begin = plan.first_key + task[2] * plan.task_size;
      T* states = plan.tasks == 1 ? nullptr : plan.states + kv_head * plan.tasks * state_size(problem, place.valid);
      kernels_.decode(arena, problem, operands,
                      {batch, kv_head, task[2] == 0 ? 0 : begin, begin + plan.task_size, task[2], plan.tasks, states,
                       splits_pending_ + batch * problem.kv_heads + kv_head});
    } else {
      const bool too_small_to_prefetch = (operands.q.size() + operands.k.array.size()) * size_of<T> < 64'000;
      const PrefillTask next =
          too_small_to_prefetch ? PrefillTask{} : prefill_task(problem, find_task(problem, index + 1));
      kernels_.prefill(arena, problem, operands, prefill_task(problem, task), too_small_to_prefetch ? nullptr : &next);
    }
  }

  void write_padding(const Problem& problem, const Operands& operands, const Placement& place, Index kv_head) const {
    for (Index head = kv_head * problem.group_size(); head < (kv_head + 1) * problem.group_size(); ++head) {
      kernels_.copier.fill(place.block(operands.out, head, place.valid), place.padded - place.valid,
                           problem.value_features, T(0));
      for (Index query = place.valid; operands.max.given() && query < place.padded; ++query)
        write_softmax_stats(operands, place, head, query, T(0), T(0));
    }
  }

  const ForwardKernels<T>& kernels_;
  Index worker_bytes_ = 0;
  Plan* plans_ = nullptr;                         // [batch]
  std::atomic<Index>* splits_pending_ = nullptr;  // [batch][K/V head]
  T* states_ = nullptr;
  std::byte* workers_ = nullptr;
};

}  // namespace heed::detail
