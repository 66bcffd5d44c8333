// The attention weights themselves, for chosen heads and queries. The first pass over the keys finds each row's maximum
// and sum, and the second writes the weights, so a half output needs no float copy. The scores of the first keys are
// kept in between, and those of any others are worked out again.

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
      : queries_(arena.take<T>(max(shape.features, 1) * panel_width<T>)),
        scores_(arena.take<T>(max_tile_keys * panel_width<T>)),
        kept_(arena.take<T>((min(shape.keys, kept_keys) + max_tile_keys) * panel_width<T>)),
        tile_scratch_(arena.take<T>(tile_scratch_size)),
        keys_(arena.take<T>(max_tile_keys * round_up(max(shape.features, 1), lanes<T>))),
        row_(arena.take<T>(round_up(shape.keys, decode_keys) + decode_keys)) {}

 private:
  static constexpr Index task_rows = 64;
  static constexpr Index kept_keys = 1024;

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
      if (valid <= 4 && problem.bahdanau_vector == nullptr && !problem.dropout.active()) {
        count = 1;
        run_alone(problem, operands, problem.tile(batch, chosen(operands.heads, nth_head), query, count),
                  operands.out.block(batch, nth_head, row));
        continue;
      }
      run_panel(problem, operands, problem.tile(batch, chosen(operands.heads, nth_head), query, count),
                operands.out.block(batch, nth_head, row));
    }
  }

  /// One of a few queries would leave most of a panel's lanes empty. Here the lanes hold its keys, as in decode.
  void run_alone(const Problem& problem, const WeightOperands& operands, const ScoreTile& tile, const MatrixRef& out) {
    const Index width = round_up(max(problem.features, 1), lanes<T>);
    const KeyRange range(problem, tile);
    const Index end = round_up(range.end, lanes<T>);
    fill_vectors(queries_, width, T(0));
    if (problem.features < width) fill_vectors(keys_, min(range.end, decode_keys) * width, T(0));
    copy_in(problem.sequence(tile.corner.batch).queries.block(operands.q, tile.corner.head, tile.corner.query), 1,
            problem.features, queries_, 0, static_cast<T>(problem.query_factor()));
    fill_vectors(row_, end, -infinity<T>);
    for (KeyBlock block(range, decode_keys); block.exists(); block = block.next()) {
      for (TileMask mask(problem, block.of(tile)); mask.next_run();) {
        const ScoreTile& run = mask.current_run();
        Rows<T> keys = stage_kv(copier<T>, problem, operands.k, run, false, keys_);
        if (problem.features < width && keys.data != keys_) {
          copy_in(rows_of(keys.data, keys.stride), run.keys, problem.features, keys_, width);
          keys = {keys_, width};
        }
        fill_vectors(scores_, decode_keys, T(0));
        decode_scores<T, T>(queries_, 1, width, rows_of(keys.data, keys.stride), run.keys, Prefetcher(), scores_);
        finish_scores(problem, mask, Scores<T>{scores_, decode_keys, true, run}, tile_scratch_);
        std::copy_n(scores_, run.keys, row_ + run.corner.key);
      }
    }
    Vec<T> top = splat(lowest<T>);
    for (Index j = 0; j < end; j += lanes<T>) top = maximum(load(row_ + j), top);
    const T max = largest_lane(top);
    RowSum<T> sum;
    for (Cursor<T> at(end); at; ++at) sum.add(at, exp_nonpositive(at.read(row_) - splat(max)));
    const Vec<T> divisor = splat(denominator(problem, tile.corner.head, max, static_cast<T>(sum.total())));
    for (Index j = 0; j < end; j += lanes<T>) store(row_ + j, weight_of(load(row_ + j), splat(max), divisor));
    copy_out(row_, 0, 1, range.end, out);
  }

  /// A hidden key weighs 0 even in a row of NaN.
  HEED_INLINE static Vec<T> weight_of(Vec<T> score, Vec<T> max, Vec<T> divisor) {
    return where_equal(score, splat(-infinity<T>), zero<T>(), exp_nonpositive(score - max) / divisor);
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
          const Index key = mask.current_run().corner.key;
          const bool is_kept = key < kept_keys;
          const Scores<T> scores{is_kept ? kept_ + key * panel_width<T> : scores_, panel_width<T>, false,
                                 mask.current_run()};
          if (!writing || !is_kept) {
            score_panel(problem, stage_kv(copier<T>, problem, operands.k, scores.tile, false, keys_), queries_, scores,
                        idle);
            finish_scores(problem, mask, scores, tile_scratch_);
          }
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
      for (Index i = 0; i < scores.width(); i += lanes<T>)
        store(scores.row(j) + i, weight_of(load(scores.row(j) + i), load(softmax.max + i), load(softmax.rescale + i)));
    }
    if (problem.dropout.active()) drop_weights(problem.dropout, scores);
    copy_out(scores.data, scores.stride, scores.tile.keys, scores.tile.queries, out.transposed());
  }

  T* queries_;
  T* scores_;
  T* kept_;
  T* tile_scratch_;
  T* keys_;
  T* row_;  // all the scores of one query
};
