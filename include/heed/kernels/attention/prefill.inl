// Attention for many queries. A task takes some panels of one K/V head past its keys, a block at a time. A block is
// fetched from memory once and then serves every panel from cache; a tile of scores never leaves L1; and nothing the
// size of queries x keys ever exists.

inline constexpr Index max_panels = 16;

/// The panels of one K/V head, counted by queries and then by the query heads that share it.
template <class T>
Index count_panels(const Shape& shape, Index queries) {
  return ceil_div(queries, panel_width<T>) * shape.group();
}

/// Some consecutive panels of one K/V head.
struct PanelSpan {
  Index batch = 0;
  Index kv_head = 0;
  Index first = 0;
  Index count = 0;
};

template <class T>
class Prefill {
 public:
  HEED_NOINLINE Prefill(Arena& arena, const Shape& shape) {
    const Index panels = min(max_panels, count_panels<T>(shape, shape.queries));
    queries_ = arena.take<T>(panels * shape.features * panel_width<T>);
    outputs_ = arena.take<T>(panels * shape.value_features * panel_width<T>);
    softmaxes_ = arena.take<PanelSoftmax<T>>(panels);
    tiles_ = arena.take<Tile>(panels);
    scores_ = arena.take<T>(max_tile_keys * panel_width<T>);
    spare_ = arena.take<T>(spare_size);
    keys_ = arena.take<T>(max_tile_keys * round_up(shape.features, lanes<T>));
    values_ = arena.take<T>(max_tile_keys * round_up(shape.value_features, lanes<T>));
  }

  /// `next` is what this thread will probably be given next; null if the call is too small for fetching ahead to pay.
  void run(const Problem& problem, const Operands& operands, const PanelSpan& span, const PanelSpan* next) {
    const Placement& place = problem.sequence(span.batch).queries;
    for (Index p = 0; p < span.count; ++p) {
      tiles_[p] = tile_of(problem, span, p);
      pack_panel(operands.q, place, tiles_[p], static_cast<T>(problem.query_factor()), query_panel(problem, p));
    }
    sweep(problem, operands, span, 0, span.count, next, false);
    for (Index p = 0; p < span.count; ++p) {
      if (write(problem, operands, p)) continue;
      sweep(problem, operands, span, p, p + 1, nullptr, true);
      write(problem, operands, p);
    }
  }

 private:
  static Tile tile_of(const Problem& problem, const PanelSpan& span, Index p) {
    const Index group = problem.group();
    const Index query = (span.first + p) / group * panel_width<T>;
    const Index left = problem.sequence(span.batch).queries.valid - query;
    return problem.tile(span.batch, span.kv_head * group + (span.first + p) % group, query,
                        min(panel_width<T>, left));
  }

  static KeyRange range_of(const Problem& problem, const Tile& first, const Tile& last) {
    return {problem.band, problem.sequence(first.corner.batch), first.corner.query,
            last.corner.query + last.queries - first.corner.query};
  }

  void expect_keys(const Problem& problem, const Operands& operands, const PanelSpan& span, const KeyRange& range,
                   Index key) {
    if (key >= range.end) return;
    const Placement& place = problem.sequence(span.batch).keys;
    const Index count =
        min(range.stop(key, block_keys(problem, problem.sequence(span.batch))) - key, place.run(key));
    lookahead_.add(place.block(operands.k.values, span.kv_head, key), count, problem.features);
    lookahead_.add(place.block(operands.v.values, span.kv_head, key), count, problem.value_features);
  }

  void expect_rows(const Problem& problem, const AnyView& array, const PanelSpan& span) {
    const Index end = tile_of(problem, span, span.count - 1).corner.query + panel_width<T>;
    const Placement& place = problem.sequence(span.batch).queries;
    for (Index p = 0; p < min(span.count, problem.group()); ++p) {
      const Site at = tile_of(problem, span, p).corner;
      lookahead_.add(place.block(array, at.head, at.query), min(end, place.valid) - at.query, array.extents[3]);
    }
  }

  /// What follows a span's last block: its own output, and the start of the next span.
  void expect_end(const Problem& problem, const Operands& operands, const PanelSpan& span, const PanelSpan& next) {
    expect_rows(problem, operands.out, span);
    if (next.count == 0) return;
    expect_rows(problem, operands.q, next);
    const KeyRange range = range_of(problem, tile_of(problem, next, 0), tile_of(problem, next, next.count - 1));
    expect_keys(problem, operands, next, range, range.next(0));
  }

  T* query_panel(const Problem& problem, Index p) const { return queries_ + p * problem.features * panel_width<T>; }
  T* output_panel(const Problem& problem, Index p) const {
    return outputs_ + p * problem.value_features * panel_width<T>;
  }

  /// Takes panels [first, end) past their keys.
  void sweep(const Problem& problem, const Operands& operands, const PanelSpan& span, Index first, Index end,
             const PanelSpan* next, bool nan_safe) {
    for (Index p = first; p < end; ++p) softmaxes_[p].reset();
    fill_vectors(output_panel(problem, first), (end - first) * problem.value_features * panel_width<T>, T(0));

    const Index kv_head = span.kv_head;
    const Sequence& sequence = problem.sequence(span.batch);
    const KeyRange range = range_of(problem, tiles_[first], tiles_[end - 1]);
    const Index block = block_keys(problem, sequence);
    TileMask mask;
    for (Index key = range.next(0), stop = 0; key < range.end; key = range.next(stop)) {
      stop = range.stop(key, block);
      if (next != nullptr) {
        if (stop + block < range.end) lookahead_.clear();
        expect_keys(problem, operands, span, range, range.next(stop));
        if (stop + block >= range.end) expect_end(problem, operands, span, *std::exchange(next, nullptr));
        lookahead_.finish_within((end - first) * ceil_div(stop - key + problem.value_features, tile_rows));
      }
      Rows<T> keys;
      Rows<T> values;
      for (Index p = first; p < end; ++p) {
        mask.find(problem, tiles_[p].with_keys(key, stop));
        for (Tile run = tiles_[p].with_keys(key, key); mask.next_run(run);) {
          if (keys.data == nullptr) {
            keys = stage(operands.k, sequence.keys, kv_head, key, stop - key, end - first > 1, keys_);
            values = stage(operands.v, sequence.keys, kv_head, key, stop - key, end - first > 1, values_);
          }
          const Index skipped = run.corner.key - key;
          attend(problem, mask, run, p, {keys.row(skipped), keys.stride}, {values.row(skipped), values.stride},
                 nan_safe);
        }
      }
    }
  }

  void attend(const Problem& problem, const TileMask& mask, const Tile& run, Index p, Rows<T> keys, Rows<T> values,
              bool nan_safe) {
    const Scores<T> scores{scores_, panel_width<T>, false, run};
    score_panel(problem, keys, query_panel(problem, p), scores, lookahead_);
    finish_scores(problem, mask, scores, spare_);
    T* weights = nan_safe ? spare_ : scores_;
    softmaxes_[p].update(scores, weights);
    if (problem.dropout.active()) drop_weights(problem.dropout, scores.in(weights));
    if (nan_safe) mark_hidden(scores, weights);
    add_to_panel(values, run, weights, softmaxes_[p].rescale, problem.value_features, nan_safe,
                 output_panel(problem, p), lookahead_);
  }

  /// Writes a panel's results, and says whether they were all finite.
  bool write(const Problem& problem, const Operands& operands, Index p) const {
    const Tile& tile = tiles_[p];
    const Site& at = tile.corner;
    const Placement& place = problem.sequence(at.batch).queries;
    const PanelSoftmax<T>& softmax = softmaxes_[p];
    for (Index i = 0; operands.max.given() && i < tile.queries; ++i) {
      write_state(operands, place, at.head, at.query + i, softmax.max[i], softmax.sum[i]);
    }
    T divisors[to_size(panel_width<T>)];
    softmax.find_denominators(problem, at.head, divisors);
    return unpack_panel(output_panel(problem, p), divisors, tile, place.block(operands.out, at.head, at.query),
                        problem.value_features);
  }

  Lookahead lookahead_;
  T* queries_;  // [panel][feature][lane], scaled
  T* outputs_;  // [panel][value feature][lane]
  PanelSoftmax<T>* softmaxes_;
  Tile* tiles_;
  T* scores_;  // [key][lane]
  T* spare_;
  T* keys_;  // for a block that cannot be read in place
  T* values_;
};
