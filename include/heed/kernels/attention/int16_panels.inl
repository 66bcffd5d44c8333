// Prefill's arithmetic for Precision::fast(): both products run on 16-bit integers, and the rest in float.
//
// A value's unit is moved into its weight. A query's weights are then scaled afresh in each block of keys, since one
// scale for the whole row would let a heavy key round a long tail of light ones to 0. A query that meets a token which
// cannot be packed gets a sum of NaN, and is done again in float.

template <Int16Form Form>
class Int16Panels {
  static constexpr Index width = panel_width<float>;

  // An output is at most the sum of its weights times the largest value, which with room for rounding fits in 32 bits.
  // A weight plus a value fits in 16.
  static constexpr float largest_value = 12000;
  static constexpr float largest_weight = 20700;
  static constexpr float weight_total = 178000;  // of a query's weights in one block

 public:
  Int16Panels(Arena& arena, const Shape& shape, Index panels)
      : queries_(PackedPanel<Form>::take(arena, shape.features, panels)),
        keys_(PackedKeys<Form>::take(arena, shape.features)),
        values_(arena, shape.value_features),
        scores_(arena.take<float>(panel_scores_size<float> + 2 * width)),
        weights_(PackedPanel<Form>::take(arena, max_tile_keys)),
        transposed_(arena.take<float>(round_up(shape.features, lanes<float>) * width)),
        tile_scratch_(arena.take<float>(tile_scratch_size)),
        staged_(arena.take<float>(max_tile_keys * round_up(max(shape.features, shape.value_features), lanes<float>))),
        float_scratch_(arena.take<std::byte>(bytes_for<FloatPrefill>(shape, 1))) {}

  void start(const Problem& problem, const Operands& operands, Index slot, PanelState<float>& panel) {
    if (panel.tile.queries < width) fill_vectors(transposed_, problem.features * width, 0.0F);
    pack_panel(operands.q, problem.sequence(panel.tile.corner.batch).queries, panel.tile,
               static_cast<float>(problem.scale), transposed_);
    const PackedPanel<Form> queries = queries_.at(slot, problem.features);
    queries.pack_panel(transposed_, problem.features);
    for (Index i = 0; i < width; i += lanes<float>)
      store(panel.softmax.sum + i, only_if_finite(load(queries.units + i), zero<float>()));
    panel.by_rows = false;
  }

  void stage(const Problem& problem, const Operands& operands, const ScoreTile& block, bool /*reused*/) {
    keys_.pack_tokens(stage_kv(copier<float>, problem, operands.k, block, false, staged_), block.keys, problem.features,
                      transposed_);
    values_.pack(stage_kv(copier<float>, problem, operands.v, block, false, staged_), block.keys, largest_value,
                 0x1p-40F);
    operands_ = &operands;
    first_key_ = block.corner.key;
    all_packed_ = are_finite(keys_.units, 0, 1, block.keys) && values_.are_all_packed;
  }

  void attend(const Problem& problem, const TileMask& mask, Index slot, PanelState<float>& panel,
              Prefetcher& prefetcher) {
    // A run may start or end in the middle of a pair of keys, so there is a spare row on either side of its scores.
    const Scores<float> scores{scores_ + width, width, false, mask.current_run()};
    const Index skipped = scores.tile.corner.key - first_key_;
    dot_with_panel(keys_, skipped, scores.tile.keys, queries_.at(slot, problem.features), problem.features, scores.data,
                   prefetcher);
    if (!all_packed_ && problem.score_mod != nullptr) score_unpacked(problem, scores, skipped);
    finish_scores(problem, mask, scores, tile_scratch_);
    const float* units = all_packed_ ? values_.largest + skipped : mark_unpacked(scores, skipped);
    float factors[to_size(width)];
    weigh(scores.data, scores.tile.keys, units, panel.softmax, factors);
    if (problem.dropout.active()) drop_weights({problem.dropout.seed, problem.dropout.threshold, 1}, scores);
    fill_vectors(scores.row(-1), width, 0.0F);
    fill_vectors(scores.row(scores.tile.keys), width, 0.0F);
    const Index depth = ceil_div(skipped % 2 + scores.tile.keys, 2);
    pack_weights(scores.row(-(skipped % 2)), depth, factors);
    const F unit = splat(static_cast<float>(problem.dropout.gain) / largest_value);
    for (Index i = 0; i < width; i += lanes<float>) store(weights_.units + i, unit / load(factors + i));
    values_.add_to_panel(skipped / 2, depth, weights_, panel.softmax.rescale, panel.outputs, panel.zeros, prefetcher);
  }

  void finish(const Problem& problem, const Operands& operands, const PrefillTask<float>& task, Index p,
              PanelState<float>& panel) const {
    if (are_finite(panel.softmax.sum, 0, 1, panel.tile.queries)) return;
    PrefillTask<float> alone = task;
    alone.first += p;
    alone.count = 1;
    Arena arena(float_scratch_);
    FloatPrefill again(arena, problem, 1);
    const PanelState<float>& exact = again.sweep(problem, operands, alone, nullptr, nullptr);
    for (Index i = 0; i < panel.tile.queries; ++i) {
      if (std::isfinite(panel.softmax.sum[i])) continue;
      panel.softmax.max[i] = exact.softmax.max[i];
      panel.softmax.sum[i] = exact.softmax.sum[i];
      for (Index f = 0; f < problem.value_features; ++f)
        panel.outputs[f * width + i] = exact.outputs[exact.by_rows ? i * problem.value_features + f : f * width + i];
    }
  }

 private:
  using FloatPrefill = Prefill<float, FloatPanels<float>>;

  /// A `score_mod` may hide a key for its score, so it must be given the true one even of a key that was not packed.
  HEED_NOINLINE void score_unpacked(const Problem& problem, const Scores<float>& scores, Index skipped) const {
    Arena arena(float_scratch_);
    float* panel = arena.take<float>(problem.features * width);
    const Scores<float> exact = scores.in(arena.take<float>(panel_scores_size<float>));
    pack_panel(operands_->q, problem.sequence(scores.tile.corner.batch).queries, scores.tile,
               static_cast<float>(problem.scale), panel);
    Prefetcher idle;
    dot_with_panel(stage_kv(copier<float>, problem, operands_->k, scores.tile, false, staged_), scores.tile, panel,
                   problem.features, exact.data, idle);
    for (Index j = 0; j < scores.tile.keys; ++j) {
      if (!std::isfinite(keys_.units[skipped + j])) std::copy_n(exact.row(j), scores.tile.queries, scores.row(j));
    }
  }

  /// Makes a score NaN wherever a token that could not be packed is visible. Returns the run's value units, with 0 for
  /// such a token.
  HEED_NOINLINE const float* mark_unpacked(const Scores<float> scores, Index skipped) const {
    const F hidden = splat(-infinity<float>);
    for (Index j = 0; j < scores.tile.keys; ++j) {
      const bool packed = std::isfinite(keys_.units[skipped + j] + values_.largest[skipped + j]);
      tile_scratch_[j] = packed ? values_.largest[skipped + j] : 0;
      for (Index i = 0; !packed && i < width; i += lanes<float>)
        store(scores.row(j) + i,
              where_equal(load(scores.row(j) + i), hidden, hidden, splat(std::numeric_limits<float>::quiet_NaN())));
    }
    return tile_scratch_;
  }

  /// What one vector of lanes gathers over a run.
  struct Totals {
    F weights;
    F scaled;  // the sum and the largest of the weights times their values' units
    F largest;
  };

  /// One step of the online softmax. It turns each score into its weight times its value's unit, and finds the factor
  /// that takes each lane of those to integers.
  HEED_NOINLINE static void weigh(float* scores, Index keys, const float* units, PanelSoftmax<float>& softmax,
                                  float* factors) {
    F top[tile_vectors];
    Totals totals[tile_vectors];
    softmax.find_maxima<tile_vectors>(scores, keys, top);
    HEED_UNROLL
    for (Totals& each : totals) each = {zero<float>(), zero<float>(), splat(0x1p-80F)};
    Index j = 0;
    for (; j + 2 <= keys; j += 2) exponentiate<2>(scores + j * width, units + j, top, totals);
    if (j < keys) exponentiate<1>(scores + j * width, units + j, top, totals);
    HEED_UNROLL
    for (Index v = 0; v < tile_vectors; ++v) {
      softmax.advance(v, top[v], exp_nonpositive(load(softmax.max + v * lanes<float>) - top[v]), totals[v].weights);
      store(
          factors + v * lanes<float>,
          splat(largest_weight) / maximum(totals[v].largest, totals[v].scaled * splat(largest_weight / weight_total)));
    }
  }

  /// A cubic is as accurate as the rounding that follows. The cut-off keeps a weight times a unit from being subnormal.
  template <int Keys>
  HEED_INLINE static void exponentiate(float* scores, const float* units, const F* top, Totals* totals) {
    constexpr int count = Keys * tile_vectors;
    F x[to_size(count)];
    HEED_UNROLL
    for (Index i = 0; i < count; ++i) x[i] = load(scores + i * lanes<float>) - top[i % tile_vectors];
    exp2_nonpositive<count, 60, 2>(x, log2_e);
    HEED_UNROLL
    for (Index i = 0; i < count; ++i) {
      const F scaled = x[i] * splat(units[i / tile_vectors]);
      store(scores + i * lanes<float>, scaled);
      Totals& own = totals[i % tile_vectors];
      own = {own.weights + x[i], own.scaled + scaled, maximum(own.largest, scaled)};
    }
  }

  HEED_INLINE void pack_weights(const float* weights, Index pairs, const float* factors) const {
    F factor[tile_vectors];
    HEED_UNROLL
    for (Index v = 0; v < tile_vectors; ++v) factor[v] = load(factors + v * lanes<float>);
    for (Pair *to = weights_.data(), *end = to + pairs * width; to != end; to += width, weights += 2 * width) {
      HEED_UNROLL
      for (Index v = 0; v < tile_vectors; ++v) {
        const float* even = weights + v * lanes<float>;
        store(to + v * lanes<float>,
              pair_low_bits(rounded(load(even), factor[v]), rounded(load(even + width), factor[v])));
      }
    }
    for (Index lane = 0; lane < width; lane += lanes<float>) weights_.correct(pairs, lane);
  }

  PackedPanel<Form> queries_;  // one for each slot
  PackedKeys<Form> keys_;
  PackedValues<Form> values_;
  float* scores_;  // [key][lane]
  PackedPanel<Form> weights_;
  float* transposed_;  // queries or keys as [feature][lane], on their way to being packed
  float* tile_scratch_;
  float* staged_;  // for a block that `stage_kv` copies
  std::byte* float_scratch_;
  const Operands* operands_ = nullptr;
  Index first_key_ = 0;
  bool all_packed_ = true;
};
