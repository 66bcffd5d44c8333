// The gradients of attention. The weights are worked out again from the scores and the state's max and sum, so nothing
// the size of queries x keys is kept. With P the weights and S the scores, for each tile:
//
//   dP = dO V'      dS = P (dP - rowsum(dO x O))      dQ += dS K      dK += dS' Q      dV += P' dO
//
// The first three have the queries in the lanes, as in prefill. For dK and dV, the tiles of several panels are kept
// side by side and become A, so that these products are deep enough to run at full speed.

/// Some queries of one head against some keys.
struct BackwardPart {
  Index batch;
  Index head;
  Index first_query;
  Index end_query;
  Index first_key;
  Index end_key;
};

template <class T>
class Backward {
 public:
  Backward(Arena& arena, const Shape& shape)
      : width_(round_up(shape.features, lanes<T>)), value_width_(round_up(shape.value_features, lanes<T>)) {
    for (T** panels : {&q_panels_, &dq_panels_}) *panels = arena.take<T>(max_queries * shape.features);
    for (T** rows : {&q_rows_, &dq_rows_}) *rows = arena.take<T>(max_queries * width_);
    do_panels_ = arena.take<T>(max_queries * shape.value_features);
    do_rows_ = arena.take<T>(max_queries * value_width_);
    for (T** each : {&max_, &inverse_, &delta_, &ones_}) *each = arena.take<T>(max_queries);
    for (T** tiles : {&all_weights_, &all_score_grads_}) *tiles = arena.take<T>(block * all_stride);
    for (T** tile : {&scores_, &score_grads_, &capped_, &hooked_, &kept_})
      *tile = arena.take<T>(block * panel_width<T>);
    spare_ = arena.take<T>(spare_size);
    keys_ = arena.take<T>(block * width_);
    values_ = arena.take<T>(block * value_width_);
    sums_ = arena.take<T>(block * max(width_, value_width_));
  }

  /// Adds the part's share to the gradients. `nan_safe` leaves out the terms of hidden keys, and is for data with NaN.
  void run(const Problem& problem, const BackwardOperands& operands, const BackwardPart& part, bool nan_safe) {
    const Sequence& sequence = problem.sequence(part.batch);
    for (Index query = part.first_query; query < part.end_query; query += max_queries) {
      const Tile rows = problem.tile(part.batch, part.head, query, min(max_queries, part.end_query - query));
      const KeyRange range(problem.band, sequence, query, rows.queries);
      const Index end = min(range.end, part.end_key);
      if (range.next(part.first_key) >= end) continue;
      load_rows(problem, operands, rows);
      for (Index key = range.next(part.first_key), stop = 0; key < end; key = range.next(stop)) {
        stop = range.stop(key, block);
        run_block(problem, operands, rows.with_keys(key, stop), nan_safe);
      }
      scale_vectors(dq_panels_, round_up(rows.queries, panel_width<T>) * problem.features,
                    static_cast<T>(problem.scale));
      for (Index i = 0; i < rows.queries; i += panel_width<T>) {
        unpack_panel(dq_panels_ + i * problem.features, ones_, panel_of(rows, i),
                     rows_of(dq_rows_ + i * width_, width_), problem.features);
      }
      add_rows(dq_rows_, width_, rows.queries, problem.features, sequence.queries.block(operands.dq, part.head, query));
    }
  }

  static constexpr Index block = 64;
  static constexpr Index max_queries = 128;

 private:
  static constexpr Index all_stride = max_queries + strip_width<T>;

  static Tile panel_of(Tile rows, Index i) {
    rows.corner = rows.site(i, 0);
    rows.queries = min(panel_width<T>, rows.queries - i);
    return rows;
  }

  /// Packs Q and dO both ways, and finds each row's 1 / denominator and its sum of dO x O.
  void load_rows(const Problem& problem, const BackwardOperands& operands, const Tile& rows) {
    const Placement& place = problem.sequence(rows.corner.batch).queries;
    const Site& at = rows.corner;
    const auto scale = static_cast<T>(problem.scale);
    if (problem.features < width_) fill_vectors(q_rows_, rows.queries * width_, T(0));
    if (problem.value_features < value_width_) fill_vectors(do_rows_, rows.queries * value_width_, T(0));
    gather(place.block(operands.q, at.head, at.query), rows.queries, problem.features, q_rows_, width_, scale);
    gather(place.block(operands.grad_out, at.head, at.query), rows.queries, problem.value_features, do_rows_,
           value_width_);
    for (Index i = 0; i < rows.queries; i += panel_width<T>) {
      pack_panel(operands.q, place, panel_of(rows, i), scale, q_panels_ + i * problem.features);
      pack_panel(operands.grad_out, place, panel_of(rows, i), T(1), do_panels_ + i * problem.value_features);
    }
    const Index padded = round_up(rows.queries, panel_width<T>);
    fill_vectors(dq_panels_, padded * problem.features, T(0));
    fill_vectors(ones_, panel_width<T>, T(1));
    for (T* each : {max_, inverse_, delta_}) fill_vectors(each, padded, T(0));
    fill_vectors(sums_, value_width_, T(0));
    for (Index i = 0; i < rows.queries; ++i) {
      const T max = *place.block(operands.max, at.head, at.query + i).template as<const T>();
      const T sum = *place.block(operands.sum, at.head, at.query + i).template as<const T>();
      if (sum == 0) continue;
      gather(place.block(operands.out, at.head, at.query + i), 1, problem.value_features, sums_, 0);
      Vec<T> delta = zero<T>();
      for (Index f = 0; f < value_width_; f += lanes<T>)
        delta = mul_add(load(sums_ + f), load(do_rows_ + i * value_width_ + f), delta);
      max_[i] = max;
      inverse_[i] = 1 / denominator(problem, at.head, max, sum);
      delta_[i] = sum_of_lanes(delta);
    }
  }

  void run_block(const Problem& problem, const BackwardOperands& operands, const Tile& tile, bool nan_safe) {
    const Placement& place = problem.sequence(tile.corner.batch).keys;
    const Index kv_head = tile.corner.head / problem.group();
    const Index key = tile.corner.key;
    Rows<T> keys;
    Rows<T> values;
    Index first = 0;  // The panels from here to `end` have been written to the side-by-side tiles.
    Index end = 0;
    TileMask mask;
    for (Index i = 0; i < tile.queries; i += panel_width<T>) {
      const Tile panel = panel_of(tile, i);
      mask.find(problem, panel);
      for (Tile run = panel.with_keys(key, key); mask.next_run(run);) {
        if (end == 0) {
          keys = stage(operands.k, place, kv_head, key, tile.keys, true, keys_);
          values = stage(operands.v, place, kv_head, key, tile.keys, true, values_);
          first = end = i;
        }
        for (; end <= i; end += panel_width<T>) {
          if (end < i || run.keys < tile.keys) clear_panel(end, tile.keys, nan_safe ? -infinity<T> : 0);
        }
        const Index skipped = run.corner.key - key;
        run_tile(problem, operands, mask, run, i, {keys.row(skipped), keys.stride},
                 {values.row(skipped), values.stride}, nan_safe);
        for (Index j = 0; j < run.keys; ++j) {
          for (Index lane = 0; lane < panel_width<T>; lane += lanes<T>) {
            store(all_weights_ + (skipped + j) * all_stride + i + lane, load(scores_ + j * panel_width<T> + lane));
            store(all_score_grads_ + (skipped + j) * all_stride + i + lane,
                  load(score_grads_ + j * panel_width<T> + lane));
          }
        }
      }
    }
    const Index depth = min(end, tile.queries) - first;
    if (depth == 0) return;
    add_product(all_weights_ + first, {do_rows_ + first * value_width_, value_width_}, depth, tile.keys,
                problem.value_features, place.block(operands.dv, kv_head, key), nan_safe);
    add_product(all_score_grads_ + first, {q_rows_ + first * width_, width_}, depth, tile.keys, problem.features,
                place.block(operands.dk, kv_head, key), nan_safe);
  }

  void clear_panel(Index i, Index keys, T value) {
    for (Index j = 0; j < keys; ++j) {
      for (T* tiles : {all_weights_, all_score_grads_}) fill_vectors(tiles + j * all_stride + i, panel_width<T>, value);
    }
  }

  /// Leaves the weights, after dropout, in `scores_`, and the gradient of the scaled dot products in `score_grads_`.
  void run_tile(const Problem& problem, const BackwardOperands& operands, const TileMask& mask, const Tile& run,
                Index i, Rows<T> keys, Rows<T> values, bool nan_safe) {
    const Scores<T> scores{scores_, panel_width<T>, false, run};
    const Index size = run.keys * panel_width<T>;
    dot_with_panel(keys, run, q_panels_ + i * problem.features, problem.features, scores_, nothing_);
    dot_with_panel(values, run, do_panels_ + i * problem.value_features, problem.value_features, score_grads_,
                   nothing_);
    if (problem.softcap != 0) {
      cap_scores(scores, static_cast<T>(problem.softcap));
      std::copy_n(scores_, size, capped_);
    }
    bias_and_hide(problem, mask, scores, spare_);
    if (problem.score_mod != nullptr) {
      std::copy_n(scores_, size, hooked_);
      apply_hook(*problem.score_mod_derivative, scores.in(hooked_));
      apply_hook(*problem.score_mod, scores);
    }
    if (problem.dropout.active()) {
      fill_vectors(kept_, size, T(1));
      drop_weights(problem.dropout, scores.in(kept_));
    }
    const bool plain = !nan_safe && !problem.dropout.active() && problem.softcap == 0 && problem.score_mod == nullptr &&
                       !operands.dbias.given();
    if (plain) {
      differentiate(scores, i);
    } else {
      differentiate_options(problem, operands, scores, i, nan_safe);
    }
    add_to_panel(keys, run, score_grads_, ones_, problem.features, nan_safe, dq_panels_ + i * problem.features,
                 nothing_);
  }

  HEED_NOINLINE void differentiate(const Scores<T> scores, Index i) const {
    for (Index lane = 0; lane < vectors_of<T>(scores.tile) * lanes<T>; lane += lanes<T>) {
      const Vec<T> max = load(max_ + i + lane);
      const Vec<T> inverse = load(inverse_ + i + lane);
      const Vec<T> delta = load(delta_ + i + lane);
      T* weight = scores_ + lane;
      T* grad = score_grads_ + lane;
      for (Index j = scores.tile.keys; j > 0; --j, weight += panel_width<T>, grad += panel_width<T>) {
        const Vec<T> p = weight_of(load(weight), max, inverse);
        store(weight, p);
        store(grad, p * (load(grad) - delta));
      }
    }
  }

  /// Decode sums a dot product in another order, so a score may come out here a rounding above its row's maximum.
  HEED_INLINE static Vec<T> weight_of(Vec<T> score, Vec<T> max, Vec<T> inverse) {
    return exp_nonpositive(minimum(zero<T>(), score - max)) * inverse;
  }

  /// The same, back through dropout, the hook, the bias and the softcap, in that order.
  void differentiate_options(const Problem& problem, const BackwardOperands& operands, const Scores<T> scores, Index i,
                             bool nan_safe) const {
    const Vec<T> hidden = splat(-infinity<T>);
    const Vec<T> nothing = nan_safe ? hidden : zero<T>();
    const Vec<T> one = splat(T(1));
    const Vec<T> inverse_cap = splat(static_cast<T>(problem.softcap == 0 ? 0 : 1 / problem.softcap));
    for (Index j = 0; j < scores.tile.keys; ++j) {
      for (Index lane = 0; lane < vectors_of<T>(scores.tile) * lanes<T>; lane += lanes<T>) {
        const Index at = j * panel_width<T> + lane;
        const Vec<T> score = load(scores_ + at);
        const Vec<T> p = weight_of(score, load(max_ + i + lane), load(inverse_ + i + lane));
        const Vec<T> kept = problem.dropout.active() ? load(kept_ + at) : one;
        Vec<T> grad = p * (kept * load(score_grads_ + at) - load(delta_ + i + lane));
        if (problem.score_mod != nullptr) grad = grad * load(hooked_ + at);
        store(spare_ + at, where_equal(score, hidden, zero<T>(), grad));
        if (problem.softcap != 0) {
          const Vec<T> tangent = load(capped_ + at) * inverse_cap;
          grad = grad * (one - tangent * tangent);
        }
        store(scores_ + at, where_equal(score, hidden, nothing, p * kept));
        store(score_grads_ + at, where_equal(score, hidden, nothing, grad));
      }
    }
    if (operands.dbias.given()) add_to_bias(problem, operands.dbias, scores.in(spare_));
  }

  /// An axis that broadcasts has stride 0, and so collects the sum.
  static void add_to_bias(const Problem& problem, const AnyView& dbias, const Scores<T>& grads) {
    const Site& at = grads.tile.corner;
    const bool relative = problem.relative.table.given();
    const Block to = relative ? dbias.block(0, 0, at.head) : dbias.block(at.batch, at.head, at.query, at.key);
    for (Index i = 0; i < grads.tile.queries; ++i) {
      for (Index j = 0; j < grads.tile.keys; ++j) {
        const Index offset = relative ? problem.relative.column(at.key + j - at.position - i) * to.column_stride
                                      : i * to.row_stride + j * to.column_stride;
        to.as<T>()[offset] += grads.line(j)[i];
      }
    }
  }

  /// to[key][feature] += the sum over queries of tiles[key][query] x rows[query][feature]
  HEED_NOINLINE void add_product(const T* tiles, Rows<T> rows, Index depth, Index keys, Index features, const Block& to,
                                 bool nan_safe) {
    const bool in_place = to.column_stride == 1 && features == rows.stride;
    if (!in_place) fill_vectors(sums_, keys * rows.stride, T(0));
    GemmArgs<T> p{tiles,
                  all_stride,
                  1,
                  rows.data,
                  rows.stride,
                  in_place ? to.as<T>() : sums_,
                  in_place ? to.row_stride : rows.stride,
                  depth};
    Index vectors = rows.stride / lanes<T>;
    if (nan_safe) {
      multiply_nan_safe<Epilogue::add>(GemmArgs<T>(p), keys, vectors, true);
    } else {
      for (; vectors >= tile_vectors; vectors -= tile_vectors, p.skip_vectors(tile_vectors))
        multiply_down<tile_vectors, Epilogue::add>(p, keys, nothing_);
      for (; vectors > 0; --vectors, p.skip_vectors(1)) multiply_down<1, Epilogue::add>(p, keys, nothing_);
    }
    if (!in_place) add_rows(sums_, rows.stride, keys, features, to);
  }

  static void add_rows(const T* from, Index stride, Index rows, Index columns, const Block& to) {
    const Index whole = to.column_stride == 1 ? columns - columns % lanes<T> : 0;
    for (Index i = 0; i < rows; ++i, from += stride) {
      T* row = to.as<T>() + i * to.row_stride;
      for (Index f = 0; f < whole; f += lanes<T>) store(row + f, load(row + f) + load(from + f));
      for (Index f = whole; f < columns; ++f) row[f * to.column_stride] += from[f];
    }
  }

  Index width_;  // features, in whole vectors
  Index value_width_;
  Lookahead nothing_;
  T *q_panels_, *dq_panels_, *do_panels_;  // [panel][feature][lane]
  T *q_rows_, *dq_rows_, *do_rows_;        // [query][feature]; Q is scaled in both forms
  T *max_, *inverse_, *delta_, *ones_;     // [query]
  T *all_weights_, *all_score_grads_;      // [key][query]
  T *scores_, *score_grads_;               // [key][lane]
  T *capped_, *hooked_, *kept_;            // the same: softcap's result, the hook's derivative, dropout's factor
  T *spare_, *keys_, *values_, *sums_;
};
