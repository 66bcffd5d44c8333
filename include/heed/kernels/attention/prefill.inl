// Attention for many queries: FlashAttention's online softmax, computed transposed, as K Q'.
//
// A task takes some panels of queries through the keys of one K/V head, a block of keys at a time. A block comes from
// memory once and then serves every panel from cache; a tile of scores never leaves L1; and nothing the size of queries
// x keys ever exists.

template <class T>
class Prefill {
 public:
  HEED_NOINLINE Prefill(Arena& arena, const Shape& shape) {
    const Index panels = min(max_panels, ceil_div(shape.queries, panel_width<T>) * shape.group_size());
    queries_ = arena.take<T>(panels * shape.features * panel_width<T>);
    outputs_ = arena.take<T>(panels * shape.value_features * panel_width<T>);
    softmaxes_ = arena.take<PanelSoftmax<T>>(panels);
    panels_ = arena.take<ScoreTile>(panels);
    scores_ = arena.take<T>(max_tile_keys * panel_width<T>);
    tile_scratch_ = arena.take<T>(tile_scratch_size);
    keys_ = arena.take<T>(max_tile_keys * round_up(shape.features, lanes<T>));
    values_ = arena.take<T>(max_tile_keys * round_up(shape.value_features, lanes<T>));
  }

  static void run_task(Arena arena, const Problem& problem, const Operands& operands, const PrefillTask& task,
                       const PrefillTask* next) {
    Prefill(arena, problem).run(problem, operands, task, next);
  }

 private:
  // Cache lines to prefetch for each register tile. Many more at once would stall the arithmetic.
  static constexpr Index min_prefetch_lines = 8;
  static constexpr Index max_prefetch_lines = 40;

  void run(const Problem& problem, const Operands& operands, const PrefillTask& task, const PrefillTask* next) {
    const Placement& place = problem.sequence(task.batch).queries;
    for (Index p = 0; p < task.count; ++p) {
      panels_[p] = task.panel(problem, p);
      pack_panel(operands.q, place, panels_[p], static_cast<T>(problem.query_factor()), query_panel(problem, p));
    }
    sweep(problem, operands, task, 0, task.count, next, false);
    for (Index p = 0; p < task.count; ++p) {
      if (write(problem, operands, p)) continue;
      sweep(problem, operands, task, p, p + 1, nullptr, true);  // A NaN may have come from a hidden key.
      write(problem, operands, p);
    }
  }

  T* query_panel(const Problem& problem, Index p) const { return queries_ + p * problem.features * panel_width<T>; }
  T* output_panel(const Problem& problem, Index p) const {
    return outputs_ + p * problem.value_features * panel_width<T>;
  }

  /// Takes panels [first, end) through all their keys.
  void sweep(const Problem& problem, const Operands& operands, const PrefillTask& task, Index first, Index end,
             const PrefillTask* next, bool nan_safe) {
    for (Index p = first; p < end; ++p) softmaxes_[p].reset();
    fill_vectors(output_panel(problem, first), (end - first) * problem.value_features * panel_width<T>, T(0));

    for (KeyBlock block = task.first_block(problem, panels_[first], panels_[end - 1]); block.exists();
         block = block.next()) {
      if (next != nullptr) {
        task.queue_after(block, problem, operands, next, prefetcher_);
        const Index tiles = (end - first) * ceil_div(block.keys() + problem.value_features, tile_rows);
        prefetcher_.spread_over(tiles, min_prefetch_lines, max_prefetch_lines);
      }
      Rows<T> keys;
      Rows<T> values;
      for (Index p = first; p < end; ++p) {
        const ScoreTile tile = block.of(panels_[p]);
        for (TileMask mask(problem, tile); mask.next_run();) {
          if (keys.data == nullptr) {  // A block that no query sees is never read.
            keys = stage_kv(copier<T>, problem, operands.k, tile, end - first > 1, keys_);
            values = stage_kv(copier<T>, problem, operands.v, tile, end - first > 1, values_);
          }
          const Index skipped = mask.current_run().corner.key - block.begin;
          attend(problem, mask, p, keys.from(skipped), values.from(skipped), nan_safe);
        }
      }
    }
  }

  /// One step of the online softmax: panel p against the mask's current run of keys.
  void attend(const Problem& problem, const TileMask& mask, Index p, Rows<T> keys, Rows<T> values, bool nan_safe) {
    const Scores<T> scores{scores_, panel_width<T>, false, mask.current_run()};
    score_panel(problem, keys, query_panel(problem, p), scores, prefetcher_);
    finish_scores(problem, mask, scores, tile_scratch_);
    T* weights = nan_safe ? tile_scratch_ : scores_;
    softmaxes_[p].update(scores, weights);
    if (problem.dropout.active()) drop_weights(problem.dropout, scores.in(weights));
    if (nan_safe) mark_hidden(scores, weights);
    add_to_panel(values, scores.tile, weights, softmaxes_[p].rescale, problem.value_features, nan_safe,
                 output_panel(problem, p), prefetcher_);
  }

  /// Writes a panel's results, and says whether they were all finite.
  HEED_NOINLINE bool write(const Problem& problem, const Operands& operands, Index p) const {
    const ScoreTile& tile = panels_[p];
    const Site& at = tile.corner;
    const Placement& place = problem.sequence(at.batch).queries;
    const PanelSoftmax<T>& softmax = softmaxes_[p];
    for (Index i = 0; operands.max.given() && i < tile.queries; ++i)
      write_softmax_stats(operands, place, at.head, at.query + i, softmax.max[i], softmax.sum[i]);
    T divisors[to_size(panel_width<T>)];
    softmax.find_denominators(problem, at.head, divisors);
    return unpack_panel(output_panel(problem, p), divisors, tile, place.block(operands.out, at.head, at.query),
                        problem.value_features);
  }

  Prefetcher prefetcher_;
  T* queries_;  // [panel][feature][lane], scaled
  T* outputs_;  // [panel][value feature][lane]
  PanelSoftmax<T>* softmaxes_;
  ScoreTile* panels_;  // the queries of each
  T* scores_;          // [key][lane]
  T* tile_scratch_;
  T* keys_;  // for a block that `stage_kv` copies
  T* values_;
};
