// The attention weights themselves, for chosen heads and queries. The first pass over the keys finds each row's maximum
// and sum, and the second works the scores out again and writes them normalised, so a half output needs no float copy.

template <class T>
class Weights {
 public:
  static void run(const Problem& problem, const WeightOperands& operands, Context& context) {
    const Extents<4>& extents = operands.out.extents;
    if (operands.out.size() == 0) return;
    const Index bytes = bytes_for<Weights>(problem);
    const ScratchFrame scratch = take_scratch(problem.function, context, add_bytes(0, context.threads(), bytes));
    const Index chunks = ceil_div(extents[2], task_rows);
    const int workers =
        workers_for(context, static_cast<double>(operands.out.size()) * static_cast<double>(2 * problem.features));
    parallel_for(problem.function, context, extents[0] * extents[1] * chunks, workers, [&](Index task, Index worker) {
      Arena arena(scratch.data() + worker * bytes);
      Weights(arena, problem)
          .run_rows(problem, operands, task / chunks / extents[1], task / chunks % extents[1],
                    task % chunks * task_rows);
    });
  }

  Weights(Arena& arena, const Shape& shape)
      : queries_(arena.take<T>(shape.features * panel_width<T>)),
        scores_(arena.take<T>(max_tile_keys * panel_width<T>)),
        tile_scratch_(arena.take<T>(tile_scratch_size)),
        keys_(arena.take<T>(max_tile_keys * round_up(shape.features, lanes<T>))) {}

 private:
  static constexpr Index task_rows = 64;

  /// Entry i of a selection. One that is left out means all.
  static Index chosen(const AnyView& list, Index i) {
    return list.given() ? static_cast<Index>(list.read(0, 0, 0, i)) : i;
  }

  void run_rows(const Problem& problem, const WeightOperands& operands, Index batch, Index nth_head, Index row) {
    const Index end = min(row + task_rows, operands.out.extents[2]);
    const Index valid = problem.sequence(batch).queries.valid;
    copier<T>.fill(operands.out.block(batch, nth_head, row), end - row, problem.keys, T(0));
    for (Index count = 1; row < end; row += count) {  // Consecutive queries share a panel.
      const Index query = chosen(operands.queries, row);
      const Index most = min(min(end - row, valid - query), panel_width<T> - query % panel_width<T>);
      for (count = 1; count < most && chosen(operands.queries, row + count) == query + count;) ++count;
      if (query >= valid) continue;
      run_panel(problem, operands, problem.tile(batch, chosen(operands.heads, nth_head), query, count),
                operands.out.block(batch, nth_head, row));
    }
  }

  void run_panel(const Problem& problem, const WeightOperands& operands, const ScoreTile& tile, const MatrixRef& out) {
    const Sequence& sequence = problem.sequence(tile.corner.batch);
    const KeyBlock first(KeyRange(problem, tile), prefill_keys(problem, tile.corner.batch, tile_rows));
    pack_panel(operands.q, sequence.queries, tile, static_cast<T>(problem.query_factor()), queries_);
    PanelSoftmax<T> softmax;
    softmax.reset();
    Prefetcher idle;
    for (const bool writing : {false, true}) {
      for (KeyBlock block = first; block.exists(); block = block.next()) {
        for (TileMask mask(problem, block.of(tile)); mask.next_run();) {
          const Scores<T> scores{scores_, panel_width<T>, false, mask.current_run()};
          score_panel(problem, stage_kv(copier<T>, problem, operands.k, scores.tile, false, keys_), queries_, scores,
                      idle);
          finish_scores(problem, mask, scores, tile_scratch_);
          if (writing) {
            write(problem, scores, softmax, out.from(0, scores.tile.corner.key));
          } else {
            softmax.update(scores, scores_);
          }
        }
      }
      if (!writing) softmax.find_denominators(problem, tile, softmax.rescale);
    }
  }

  static void write(const Problem& problem, const Scores<T>& scores, const PanelSoftmax<T>& softmax,
                    const MatrixRef& out) {
    for (Index j = 0; j < scores.tile.keys; ++j) {
      for (Index i = 0; i < scores.width(); i += lanes<T>) {
        const Vec<T> score = load(scores.row(j) + i);
        const Vec<T> weight = exp_nonpositive(score - load(softmax.max + i)) / load(softmax.rescale + i);
        // A hidden key weighs 0 even in a row of NaN.
        store(scores.row(j) + i, where_equal(score, splat(-infinity<T>), zero<T>(), weight));
      }
    }
    if (problem.dropout.active()) drop_weights(problem.dropout, scores);
    copy_out(scores.data, scores.stride, scores.tile.keys, scores.tile.queries, out.transposed());
  }

  T* queries_;
  T* scores_;
  T* tile_scratch_;
  T* keys_;
};
