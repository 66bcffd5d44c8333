// Attention for many queries: FlashAttention's online softmax, computed transposed, as K Q'.
//
// A task takes some panels of queries through the keys of one K/V head, a block of keys at a time. A block comes from
// memory once and then serves every panel from cache; a tile of scores never leaves L1; and nothing the size of queries
// x keys ever exists.

template <class T>
HEED_NOINLINE void write_result(const Problem& problem, const Operands& operands, PanelState<T>& panel) {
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
HEED_NOINLINE void write_state(const Problem& problem, const KeySplit<T>& task, PanelState<T>& panel) {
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
        outputs_(arena.take<T>(panels * shape.value_features * panel_width<T>)) {}

  static Index scratch_bytes(const Shape& shape) {
    return bytes_for<Prefill>(
        shape, min(max_panels(panel_width<T>), ceil_div(shape.queries * shape.group_size(), panel_width<T>)));
  }

  static void run_task(Arena arena, const Problem& problem, const Operands& operands, const PrefillTask<T>& task,
                       const PrefillTask<T>* next) {
    Prefill prefill(arena, problem, task.count);
    PanelState<T>* panels = prefill.sweep(problem, operands, task, next);
    for (Index p = 0; p < task.count; ++p) {
      if (task.splits == 1) write_result(problem, operands, panels[p]);
      if (task.splits > 1) write_state(problem, task, panels[p]);
    }
    if (task.splits > 1 && --*task.pending == 0) merge_splits(problem, operands, task, task.states);
  }

  /// Takes a task's panels through all its keys.
  PanelState<T>* sweep(const Problem& problem, const Operands& operands, const PrefillTask<T>& task,
                       const PrefillTask<T>* next) {
    const Index size = problem.value_features * panel_width<T>;
    fill_vectors(outputs_, task.count * size, T(0));
    for (Index p = 0; p < task.count; ++p) {
      panels_[p].tile = task.panel(problem, p);
      panels_[p].outputs = outputs_ + p * size;
      panels_[p].softmax.reset();
      arithmetic_.start(problem, operands, p, panels_[p]);
    }
    for (KeyBlock block = task.first_block(problem, panels_[0].tile, panels_[task.count - 1].tile); block.exists();
         block = block.next()) {
      if (next != nullptr) {
        task.queue_after(block, problem, operands, next, prefetcher_);
        const Index tiles = task.count * ceil_div(block.keys() + problem.value_features, tile_rows);
        prefetcher_.spread_over(tiles, min_prefetch_lines, max_prefetch_lines);
      }
      bool staged = false;  // A block that no query sees is never read.
      for (Index p = 0; p < task.count; ++p) {
        const ScoreTile tile = block.of(panels_[p].tile);
        for (TileMask mask(problem, tile); mask.next_run();) {
          if (!std::exchange(staged, true)) arithmetic_.stage(problem, operands, tile, task.count > 1);
          arithmetic_.attend(problem, mask, p, panels_[p], prefetcher_);
        }
      }
    }
    for (Index p = 0; p < task.count; ++p) arithmetic_.finish(problem, operands, task, p, panels_[p]);
    return panels_;
  }

 private:
  // Cache lines to prefetch for each register tile.
  static constexpr Index min_prefetch_lines = 8;
  static constexpr Index max_prefetch_lines = 128;

  Arithmetic arithmetic_;
  PanelState<T>* panels_;
  T* outputs_;
  Prefetcher prefetcher_;
};

template <class T, class Arithmetic>
inline constexpr PrefillKernel<T> prefill_kernel{&Prefill<T, Arithmetic>::scratch_bytes,
                                                 &Prefill<T, Arithmetic>::run_task};
