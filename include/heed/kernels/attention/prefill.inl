// Attention for many queries: FlashAttention's online softmax, computed transposed, as K Q'.
//
// A task takes some panels of queries through the keys of one K/V head, a block of keys at a time. A block comes from
// memory once and then serves every panel from cache; a tile of scores never leaves L1; and nothing the size of queries
// x keys ever exists.

template <class T>
HEED_NOINLINE void write_result(const Problem& problem, const Operands& operands, const KeySplit<T>& /*task*/,
                                PanelState<T>& panel) {
  const Placement& place = problem.sequence(panel.tile.corner.batch).queries;
  PanelSoftmax<T>& softmax = panel.softmax;
  for (HeadPart part(panel.tile); operands.max.given() && part.exists(); part.next()) {
    for (Index i = 0; i < part.tile.queries; ++i) {
      write_softmax_stats(operands, place, part.tile.corner.head, part.tile.corner.query + i,
                          softmax.max[part.lane + i], softmax.sum[part.lane + i]);
    }
  }
  softmax.find_denominators(problem, panel.tile, softmax.rescale);
  (panel.by_rows ? write_rows<T> : unpack_panel<T>)(panel.outputs, softmax.rescale, panel.tile, place, operands.out);
}

/// Writes a panel's rows of its split's PartialState.
template <class T>
HEED_NOINLINE void write_state(const Problem& problem, const Operands& /*operands*/, const KeySplit<T>& task,
                               PanelState<T>& panel) {
  const Index queries = problem.sequence(task.batch).queries.valid;
  const Index group = problem.group_size();
  const Index width = round_up(problem.value_features, lanes<T>);
  const PartialState<T> state(task.states + task.split * PartialState<T>::size(group * queries, width), group * queries,
                              width);
  ScoreTile tile = panel.tile;
  tile.corner.head -= task.kv_head * group;
  for (HeadPart part(tile); part.exists(); part.next()) {
    const Index row = part.tile.corner.head * queries + part.tile.corner.query;
    std::copy_n(panel.softmax.max + part.lane, part.tile.queries, state.max + row);
    std::copy_n(panel.softmax.sum + part.lane, part.tile.queries, state.sum + row);
  }
  fill_vectors(panel.softmax.rescale, panel_width<T>, T(1));
  const AnyView outputs =
      View<T, 3>(state.outputs, {group, queries, problem.value_features}, {queries * width, width, 1});
  (panel.by_rows ? write_rows<T> : unpack_panel<T>)(panel.outputs, panel.softmax.rescale, tile, {}, outputs);
}

/// `Arithmetic` is FloatPanels, or another with its members.
template <class T, class Arithmetic>
class Prefill {
 public:
  HEED_NOINLINE Prefill(Arena& arena, const Shape& shape, Index panels)
      : arithmetic_(arena, shape, panels),
        panels_(arena.take<PanelState<T>>(panels)),
        outputs_(arena.take<T>(panels * shape.value_features * panel_width<T>)),
        zeros_(arena.take<T>(round_up(shape.value_features, panel_width<T>))) {}

  static Index scratch_bytes(const Shape& shape) {
    return bytes_for<Prefill>(
        shape, min(max_panels(panel_width<T>), ceil_div(shape.queries * shape.group_size(), panel_width<T>)));
  }

  static void run_task(Arena arena, const Problem& problem, const Operands& operands, const PrefillTask<T>& task,
                       const PrefillTask<T>* next) {
    Prefill(arena, problem, task.count)
        .sweep(problem, operands, task, next, task.splits == 1 ? write_result<T> : write_state<T>);
    if (task.splits > 1 && --*task.pending == 0) merge_splits(problem, operands, task, task.states);
  }

  /// Takes a task's panels through all its keys, and passes each to `write`, if that is given. Returns the first.
  const PanelState<T>& sweep(const Problem& problem, const Operands& operands, const PrefillTask<T>& task,
                             const PrefillTask<T>* next, decltype(&write_result<T>) write) {
    fill_vectors(zeros_, round_up(problem.value_features, panel_width<T>), T(0));
    for (Index p = 0; p < task.count; ++p) panels_[p].tile = task.panel(problem, p);
    KeyBlock block = task.first_block(problem, panels_[0].tile, panels_[task.count - 1].tile);
    for (bool first = true, last = false; !last; first = false) {
      last = !block.exists() || block.range.next(block.end) >= block.range.end;
      if (next != nullptr) {
        task.queue_after(block, problem, operands, next, prefetcher_);
        const Index tiles = task.count * ceil_div(block.keys() + problem.value_features, tile_rows);
        prefetcher_.spread_over(tiles, min_prefetch_lines, max_prefetch_lines);
      }
      bool staged = false;  // A block that no query sees is never read.
      for (Index p = 0; p < task.count; ++p) {
        PanelState<T>& panel = panels_[p];
        const Index slot = first && last ? 0 : p;  // With one block, the panels take turns in buffers that stay in L1.
        if (first) start(problem, operands, slot, panel);
        const ScoreTile tile = block.of(panel.tile);
        for (TileMask mask(problem, tile); mask.next_run(); panel.zeros = nullptr) {
          if (!std::exchange(staged, true)) arithmetic_.stage(problem, operands, tile, task.count > 1);
          arithmetic_.attend(problem, mask, slot, panel, prefetcher_);
        }
        if (!last) continue;
        if (panel.zeros != nullptr) fill_vectors(panel.outputs, problem.value_features * panel_width<T>, T(0));
        arithmetic_.finish(problem, operands, task, p, panel);
        if (write != nullptr) write(problem, operands, task, panel);
      }
      if (!last) block = block.next();
    }
    return panels_[0];
  }

 private:
  // Cache lines to prefetch for each register tile.
  static constexpr Index min_prefetch_lines = 8;
  static constexpr Index max_prefetch_lines = 128;

  void start(const Problem& problem, const Operands& operands, Index slot, PanelState<T>& panel) {
    panel.outputs = outputs_ + slot * problem.value_features * panel_width<T>;
    panel.zeros = zeros_;
    panel.softmax.reset();
    arithmetic_.start(problem, operands, slot, panel);
  }

  Arithmetic arithmetic_;
  PanelState<T>* panels_;
  T* outputs_;
  T* zeros_;
  Prefetcher prefetcher_;
};

template <class T, class Arithmetic>
inline constexpr PrefillKernel<T> prefill_kernel{&Prefill<T, Arithmetic>::scratch_bytes,
                                                 &Prefill<T, Arithmetic>::run_task};
