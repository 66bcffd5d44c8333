// Prefill's arithmetic in floating point. Its comments say what Prefill asks of any other.

/// What a panel has found so far.
template <class T>
struct PanelState {
  ScoreTile tile;  // its queries
  bool by_rows;    // `outputs` are [lane][feature], and not [feature][lane]
  T* outputs;      // unnormalised
  const T* zeros;  // Until a step has written the outputs, a row of zeros that stands for each of theirs; then null.
  PanelSoftmax<T> softmax;
};

template <class T>
class FloatPanels {
 public:
  FloatPanels(Arena& arena, const Shape& shape, Index panels)
      : queries_(arena.take<T>(panels * shape.features * panel_width<T>)),
        scores_(arena.take<T>(panel_scores_size<T>)),
        tile_scratch_(arena.take<T>(tile_scratch_size)),
        key_buffer_(arena.take<T>(max_tile_keys * round_up(shape.features, lanes<T>))),
        value_buffer_(arena.take<T>(max_tile_keys * round_up(shape.value_features, lanes<T>))),
        finite_buffer_(arena.take<T>(max_tile_keys * round_up(shape.value_features, lanes<T>))) {}

  /// Packs a panel's queries into a slot, and chooses the layout of its outputs.
  void start(const Problem& problem, const Operands& operands, Index slot, PanelState<T>& panel) {
    const Sequence& sequence = problem.sequence(panel.tile.corner.batch);
    pack_panel(operands.q, sequence.queries, panel.tile, static_cast<T>(problem.query_factor()),
               queries(problem, slot));
    // Rows are slower only where a whole panel ends in a short register tile, and has enough keys for that to show.
    const bool short_tile =
        panel_width<T> % tile_rows != 0 && panel.tile.queries == panel_width<T> && sequence.keys.valid > max_tile_keys;
    panel.by_rows = has_edge_kernels && problem.value_features % lanes<T> == 0 && !short_tile;
  }

  /// Readies a block of keys and values, which more than one panel will read if it is `reused`.
  void stage(const Problem& problem, const Operands& operands, const ScoreTile& block, bool reused) {
    keys_ = stage_kv(copier<T>, problem, operands.k, block, reused, key_buffer_);
    values_ =
        operands.values_in_keys() ? keys_ : stage_kv(copier<T>, problem, operands.v, block, reused, value_buffer_);
    block_ = block;
    finite_values_ = {};
  }

  /// One step of the online softmax: a panel against the mask's current run, which lies in the staged block.
  void attend(const Problem& problem, const TileMask& mask, Index slot, PanelState<T>& panel, Prefetcher& prefetcher) {
    const Scores<T> scores{scores_, panel_width<T>, false, mask.current_run()};
    const Index skipped = scores.tile.corner.key - block_.corner.key;
    score_panel(problem, keys_.from(skipped), queries(problem, slot), scores, prefetcher);
    finish_scores(problem, mask, scores, tile_scratch_);
    const bool hides = problem.scores_may_hide() || !mask.shows_all(scores.tile);
    if (hides && finite_values_.data == nullptr) find_finite_values(problem.value_features);
    const bool nan_safe = hides && finite_values_.data != values_.data && sees_nan(scores, skipped);
    const Rows<T> values = hides && !nan_safe ? finite_values_ : values_;
    T* weights = nan_safe ? tile_scratch_ : scores_;
    panel.softmax.update(scores, weights);
    if (problem.dropout.active()) drop_weights(problem.dropout, scores.in(weights));
    if (nan_safe) mark_hidden(scores, weights);
    auto* add = &add_to_panel<T>;
    if constexpr (has_edge_kernels) add = panel.by_rows ? &add_to_rows<T> : add;
    add(values.from(skipped), scores.tile, weights, panel.softmax.rescale, problem.value_features, nan_safe,
        panel.outputs, prefetcher, panel.zeros);
  }

  /// Called after the last step of the task's panel with this index.
  void finish(const Problem&, const Operands&, const PrefillTask<T>&, Index, PanelState<T>&) const {}

 private:
  T* queries(const Problem& problem, Index slot) const { return queries_ + slot * problem.features * panel_width<T>; }

  HEED_NOINLINE void find_finite_values(Index features) {
    finite_values_ = finite_part(values_, block_.keys, features, finite_buffer_);
    for (Index j = 0; j < block_.keys && finite_values_.data != values_.data; ++j)
      has_nan_[j] = !are_finite(values_.row(j), 0, 1, features);
  }

  /// Whether some query sees a value that is not finite.
  HEED_NOINLINE bool sees_nan(const Scores<T>& scores, Index skipped) const {
    const auto is_visible = [](T score) { return score != -infinity<T>; };
    for (Index j = 0; j < scores.tile.keys; ++j) {
      if (has_nan_[skipped + j] && std::any_of(scores.row(j), scores.row(j) + scores.tile.queries, is_visible))
        return true;
    }
    return false;
  }

  T* queries_;  // [slot][feature][lane], scaled
  T* scores_;   // [key][lane]
  T* tile_scratch_;
  T* key_buffer_;  // for a block that `stage_kv` copies
  T* value_buffer_;
  T* finite_buffer_;
  ScoreTile block_;
  Rows<T> keys_;
  Rows<T> values_;
  Rows<T> finite_values_;        // found only for a block in which something is hidden
  bool has_nan_[max_tile_keys];  // for each key, where those are not `values_`
};
