// Shares a forward pass out as tasks. Each sequence picks its kernel, and cuts its keys, by its own lengths alone; only
// the grouping of panels into tasks, which cannot change a bit, looks at the thread count.

template <class T>
class Forward {
 public:
  template <bool Narrow>
  static void run(const Problem& problem, const Operands& operands, Context& context) {
    run(problem, operands, context, &Products<T>::template find<Narrow>);
  }

  static void run(const Problem& problem, const Operands& operands, Context& context,
                  typename Products<T>::Finder products) {
    if (problem.batch == 0 || problem.heads == 0 || problem.queries == 0) return;
    Index panels = 0;
    Index partials = 0;
    for (const Sequence& sequence : problem.sequences) {
      const Index queries = sequence.queries.valid;
      panels += count_panels<T>(problem, queries) * problem.kv_heads;
      if (queries <= max_decode_queries) partials += partials_size(problem, queries, problem.max_keys);
    }
    const int threads = context.threads();
    const ScratchFrame scratch =
        take_scratch(problem.function, context, bytes_for<Forward>(problem, partials, threads, products));
    Arena arena(scratch.data());
    const Forward forward(arena, problem, partials, threads, products);
    const Load load = forward.plan(
        problem, threads == 1 ? max_panels : std::clamp<Index>(panels / (Index{24} * threads), 1, max_panels));

    // Small tasks go out in runs, so that a thread knows which is next and can fetch its memory.
    const int workers = workers_for(
        context, load.pairs * static_cast<double>(problem.group() * (problem.features + problem.value_features)));
    const auto grain = static_cast<Index>(load.pairs / load.largest_task / (24 * workers)) + 1;
    parallel_for(
        problem.function, context, load.tasks, workers,
        [&](Index task, Index worker) { forward.run_task(problem, operands, task, worker); }, grain);
  }

  /// Makes room for any call with no larger a shape.
  static void reserve(const char* function, const Shape& shape, Context& context) {
    const Index partials = shape.batch * partials_size(shape, min(shape.queries, max_decode_queries), shape.keys);
    take_scratch(function, context, bytes_for<Forward>(shape, partials, context.threads(), nullptr)).prefault();
  }

  Forward(Arena& arena, const Shape& shape, Index partials, int threads, typename Products<T>::Finder products)
      : products_(products),
        worker_bytes_(max(bytes_for<Prefill<T>>(shape),
                             bytes_for<Decode<T>>(shape, min(shape.queries, max_decode_queries)))),
        plans_(arena.take<Plan>(shape.batch)),
        unmerged_(arena.take<std::atomic<Index>>(shape.batch * shape.kv_heads)),
        partials_(arena.take<T>(partials)),
        workers_(arena.take<std::byte>(threads * worker_bytes_)) {}

 private:
  static constexpr Index max_decode_queries = panel_width<T> / 2;
  static constexpr Index least_piece_keys = 8 * decode_keys;

  /// One sequence's tasks: `pieces` for each K/V head.
  struct Plan {
    Index first_task;
    Index pieces;
    Index piece_size;  // panels in prefill, keys in decode
    Index first_key;
    T* partials;
    bool decodes;
  };

  /// Decode pays a sum across lanes for each score and prefill pays for empty lanes, but only decode shares out keys.
  static bool decodes(Index queries, Index keys) {
    return queries <= lanes<T> / 2 || (queries <= max_decode_queries && keys >= least_piece_keys);
  }

  /// Enough pieces for many threads even with one K/V head, and so few that their states stay small.
  static Index max_pieces(const Shape& shape, Index keys) {
    return min(ceil_div(keys + decode_keys, least_piece_keys), ceil_div(64, shape.kv_heads));
  }

  static Index partials_size(const Shape& shape, Index queries, Index keys) {
    const Index pieces = max_pieces(shape, keys);
    return pieces == 1 ? 0 : shape.kv_heads * pieces * Partial<T>::size(shape, shape.group() * queries);
  }

  /// Work is counted in pairs of a query and a key. A lone query costs as much as several, in waiting for memory.
  struct Load {
    Index tasks = 0;
    double pairs = 0;
    double largest_task = 1;
  };

  Load plan(const Problem& problem, Index panels_per_task) const {
    Load load;
    T* partials = partials_;
    for (Index b = 0; b < problem.batch; ++b) {
      const Sequence& sequence = problem.sequence(b);
      const Index queries = sequence.queries.valid;
      const KeyRange range(problem.band, sequence, 0, queries);
      Plan& plan = plans_[b] = {
          load.tasks, 1, 0, range.begin - range.begin % decode_keys, partials, decodes(queries, range.size())};
      if (plan.decodes) {
        const Index keys = range.end - plan.first_key;
        plan.piece_size =
            max(least_piece_keys, round_up(ceil_div(keys, ceil_div(64, problem.kv_heads)), decode_keys));
        plan.pieces = max(1, ceil_div(keys, plan.piece_size));
        partials += partials_size(problem, queries, problem.max_keys);
        for (Index head = 0; head < problem.kv_heads; ++head)
          std::construct_at(unmerged_ + b * problem.kv_heads + head, plan.pieces);
      } else {
        const Index panels = count_panels<T>(problem, queries);
        plan.piece_size = ceil_div(panels, ceil_div(panels, panels_per_task));
        plan.pieces = ceil_div(panels, plan.piece_size);
      }
      const Index keys =
          min(range.size(), problem.band.before + problem.band.after + problem.band.first + panel_width<T>);
      const double pairs = static_cast<double>(max(queries, 4)) * static_cast<double>(keys);
      load.tasks += plan.pieces * problem.kv_heads;
      load.pairs += pairs * static_cast<double>(problem.kv_heads);
      load.largest_task = std::max<double>(load.largest_task, pairs / static_cast<double>(plan.pieces));
    }
    return load;
  }

  struct Task {
    Index batch;
    Index kv_head;
    Index piece;
  };

  Task find_task(const Problem& problem, Index task) const {
    const auto starts_later = [](Index wanted, const Plan& plan) { return wanted < plan.first_task; };
    const Index batch = std::upper_bound(plans_, plans_ + problem.batch, task, starts_later) - plans_ - 1;
    const Plan& plan = plans_[batch];
    return {batch, (task - plan.first_task) / plan.pieces, (task - plan.first_task) % plan.pieces};
  }

  /// Empty for a task that decodes, or is past the last.
  PanelSpan panels_of(const Problem& problem, const Task& task) const {
    const Plan& plan = plans_[task.batch];
    if (plan.decodes || task.kv_head == problem.kv_heads) return {};
    const Index first =
        (plan.pieces - 1 - task.piece) * plan.piece_size;  // Late queries see most keys, so they go first.
    const Index panels = count_panels<T>(problem, problem.sequence(task.batch).queries.valid);
    return {task.batch, task.kv_head, first, min(plan.piece_size, panels - first)};
  }

  void run_task(const Problem& problem, const Operands& operands, Index index, Index worker) const {
    const Task task = find_task(problem, index);
    const auto [batch, kv_head, piece] = task;
    const Plan& plan = plans_[batch];
    const Placement& place = problem.sequence(batch).queries;
    if (piece == 0 && place.valid < place.room) write_padding(problem, operands, place, kv_head);
    if (place.valid == 0) return;

    Arena arena(workers_ + worker * worker_bytes_);
    if (!plan.decodes) {
      const bool in_cache = (operands.q.size() + operands.k.values.size()) * size_of<T> < 64'000;
      const PanelSpan next = in_cache ? PanelSpan{} : panels_of(problem, find_task(problem, index + 1));
      return Prefill<T>(arena, problem).run(problem, operands, panels_of(problem, task), in_cache ? nullptr : &next);
    }
    Decode<T> decode(arena, problem, place.valid, products_);
    const Index rows = problem.group() * place.valid;
    const Index size = Partial<T>::size(problem, rows);
    T* states = plan.pieces == 1 ? decode.own_memory() : plan.partials + kv_head * plan.pieces * size;
    const Index begin = plan.first_key + piece * plan.piece_size;
    decode.run(problem, operands, batch, kv_head, piece == 0 ? 0 : begin, begin + plan.piece_size,
               Partial<T>::at(states + piece * size, problem, rows));
    if (plan.pieces == 1 || --unmerged_[batch * problem.kv_heads + kv_head] == 0) {
      decode.write(problem, operands, batch, kv_head, states, plan.pieces);
    }
  }

  static void write_padding(const Problem& problem, const Operands& operands, const Placement& place, Index kv_head) {
    for (Index head = kv_head * problem.group(); head < (kv_head + 1) * problem.group(); ++head) {
      fill_block(place.block(operands.out, head, place.valid), place.room - place.valid, problem.value_features, T(0));
      for (Index query = place.valid; operands.max.given() && query < place.room; ++query) {
        write_state(operands, place, head, query, T(0), T(0));
      }
    }
  }

  typename Products<T>::Finder products_;
  Index worker_bytes_;
  Plan* plans_;
  std::atomic<Index>* unmerged_;  // [batch][K/V head]: pieces still running. Whoever ends the last one merges them.
  T* partials_;
  std::byte* workers_;
};
