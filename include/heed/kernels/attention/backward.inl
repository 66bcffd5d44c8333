// The gradients of attention. The weights are worked out again from the scores and the state's max and sum, so nothing
// the size of queries x keys is kept. With P the weights and S the scores, for each tile:
//
//   dP = dO V'      dS = P (dP - rowsum(dO x O))      dQ += dS K      dK += dS' Q      dV += P' dO
//
// The first three have the queries in the lanes, as in prefill. For dK and dV, the tiles of several panels are kept
// side by side and become A, so that these products are deep enough to run at full speed.

/// `Products` is FloatGradientProducts, or another with its members.
template <class T, class Products>
class Backward {
 public:
  Backward(Arena& arena, const Shape& shape)
      : products_(arena, shape),
        width_(round_up(shape.features, lanes<T>)),
        value_width_(round_up(shape.value_features, lanes<T>)) {
    for (T** panels : {&q_panels_, &dq_panels_}) *panels = arena.take<T>(max_queries * shape.features);
    for (T** rows : {&q_rows_, &dq_rows_}) *rows = arena.take<T>(max_queries * width_);
    do_panels_ = arena.take<T>(max_queries * shape.value_features);
    do_rows_ = arena.take<T>(max_queries * value_width_);
    for (T** each : {&max_, &inverse_, &delta_, &ones_}) *each = arena.take<T>(max_queries);
    for (T** tiles : {&block_weights_, &block_score_grads_}) *tiles = arena.take<T>(block_keys * block_stride);
    for (T** tile : {&scores_, &capped_, &hooked_, &kept_}) *tile = arena.take<T>(block_keys * panel_width<T>);
    spare_row_ = arena.take<T>((block_keys + 1) * panel_width<T>);
    tile_scratch_ = arena.take<T>(tile_scratch_size);
    keys_ = arena.take<T>(block_keys * width_);
    values_ = arena.take<T>(block_keys * value_width_);
    sums_ = arena.take<T>(block_keys * max(width_, value_width_));
  }

  static void run_part(Arena arena, const Problem& problem, const BackwardOperands& operands, const BackwardPart& part,
                       bool nan_safe) {
    Backward(arena, problem).run(problem, operands, part, nan_safe);
  }

  static Index scratch_bytes(const Shape& shape) { return bytes_for<Backward>(shape); }

 private:
  static constexpr Index block_keys = backward_keys;
  static constexpr Index max_queries = backward_queries;
  static constexpr Index block_stride = max_queries + cache_line_elements<T>;

  void run(const Problem& problem, const BackwardOperands& operands, const BackwardPart& part, bool nan_safe) {
    const Sequence& sequence = problem.sequence(part.batch);
    score_grads_ = spare_row_ + panel_width<T>;
    for (Index query = part.first_query; query < part.end_query; query += max_queries) {
      const ScoreTile rows = problem.tile(part.batch, part.head, query, min(max_queries, part.end_query - query));
      KeyBlock block(KeyRange(problem, rows), block_keys, part.first_key);
      if (!block.exists() || block.begin >= part.end_key) continue;
      load_rows(problem, operands, rows, nan_safe);
      products_.start(problem, part.batch,
                      {{q_rows_, width_}, {do_rows_, value_width_}, q_panels_, do_panels_, rows.queries}, nan_safe);
      for (; block.exists() && block.begin < part.end_key; block = block.next())
        run_block(problem, operands, part, block.of(rows), nan_safe);
      if (!part.for_queries) continue;
      scale_vectors(dq_panels_, round_up(rows.queries, panel_width<T>) * problem.features,
                    static_cast<T>(problem.scale));
      const AnyView dq = View<T, 2>(dq_rows_, {max_queries, problem.features}, {width_, 1});
      for (Index i = 0; i < rows.queries; i += panel_width<T>)
        unpack_panel(dq_panels_ + i * problem.features, ones_, panel_of(rows, i), {0, -query}, dq);
      const MatrixRef to = sequence.queries.block(operands.dq, part.head, query);
      copy_in(to, rows.queries, problem.features, q_rows_, width_);
      add_row(q_rows_, q_rows_, dq_rows_, rows.queries * width_);
      copy_out(q_rows_, width_, rows.queries, problem.features, to);
    }
  }

  static ScoreTile panel_of(ScoreTile rows, Index i) {
    rows.corner = rows.site(i, 0);
    rows.queries = min(panel_width<T>, rows.queries - i);
    return rows;
  }

  /// Packs Q and dO, both as rows and as panels, and finds each row's 1 / denominator and its sum of dO x O.
  void load_rows(const Problem& problem, const BackwardOperands& operands, const ScoreTile& rows, bool nan_safe) {
    const Placement& place = problem.sequence(rows.corner.batch).queries;
    const Site& at = rows.corner;
    const auto scale = static_cast<T>(problem.scale);
    if (problem.features < width_) fill_vectors(q_rows_, rows.queries * width_, T(0));
    if (problem.value_features < value_width_) fill_vectors(do_rows_, rows.queries * value_width_, T(0));
    copy_in(place.block(operands.q, at.head, at.query), rows.queries, problem.features, q_rows_, width_, scale);
    copy_in(place.block(operands.grad_out, at.head, at.query), rows.queries, problem.value_features, do_rows_,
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
      // A query with no gradient may be of any size, and must not change the rounding of the others in dK and dV.
      const T* grad_out = do_rows_ + i * value_width_;
      const bool has_no_gradient =
          sum == 0 || (!nan_safe && std::all_of(grad_out, grad_out + value_width_, std::logical_not()));
      if (has_no_gradient && !nan_safe) {
        fill_vectors(q_rows_ + i * width_, width_, T(0));
        fill_vectors(do_rows_ + i * value_width_, value_width_, T(0));
      }
      if (has_no_gradient) continue;
      copy_in(place.block(operands.out, at.head, at.query + i), 1, problem.value_features, sums_, 0);
      Vec<T> delta = zero<T>();
      for (Index f = 0; f < value_width_; f += lanes<T>) delta = mul_add(load(sums_ + f), load(grad_out + f), delta);
      max_[i] = max;
      inverse_[i] = 1 / denominator(problem, at.head, max, sum);
      delta_[i] = sum_of_lanes(delta);
    }
  }

  void run_block(const Problem& problem, const BackwardOperands& operands, const BackwardPart& part,
                 const ScoreTile& tile, bool nan_safe) {
    const Placement& place = problem.sequence(tile.corner.batch).keys;
    const Index kv_head = tile.corner.head / problem.group_size();
    const Index key = tile.corner.key;
    Index first = 0;  // Queries [first, end) have their columns in block_weights_ and block_score_grads_.
    Index end = 0;
    for (Index i = 0; i < tile.queries; i += panel_width<T>) {
      for (TileMask mask(problem, panel_of(tile, i)); mask.next_run();) {
        const ScoreTile& run = mask.current_run();
        if (end == 0) {
          products_.stage(stage_kv(copier<T>, problem, operands.k, tile, true, keys_),
                          stage_kv(copier<T>, problem, operands.v, tile, true, values_), tile.keys);
          first = end = i;
        }
        for (; end <= i; end += panel_width<T>) {
          if (end < i || run.keys < tile.keys) clear_panel(end, tile.keys, nan_safe ? -infinity<T> : 0);
        }
        const Index skipped = run.corner.key - key;
        run_tile(problem, operands, mask, i, skipped, nan_safe);
        for (Index j = 0; part.for_keys && j < run.keys; ++j) {
          for (Index lane = 0; lane < panel_width<T>; lane += lanes<T>) {
            store(block_weights_ + (skipped + j) * block_stride + i + lane, load(scores_ + j * panel_width<T> + lane));
            store(block_score_grads_ + (skipped + j) * block_stride + i + lane,
                  load(score_grads_ + j * panel_width<T> + lane));
          }
        }
        if (part.for_queries)
          products_.add_to_queries(run, skipped, score_grads_, ones_, dq_panels_ + i * problem.features);
      }
    }
    const Index depth = min(end, tile.queries) - first;
    if (depth == 0 || !part.for_keys) return;
    const auto add = [&](KeyGradient which, const T* tiles, Index features, const MatrixRef& to) {
      const Index width = round_up(features, lanes<T>);
      const bool in_place = to.column_stride == 1 && features == width;
      if (features < width) fill_vectors(sums_, tile.keys * width, T(0));
      if (!in_place) copy_in(to, tile.keys, features, sums_, width);
      products_.add_to_keys(which, {tiles, block_stride}, first, depth, tile.keys,
                            in_place ? to : rows_of(sums_, width));
      if (!in_place) copy_out(sums_, width, tile.keys, features, to);
    };
    add(KeyGradient::of_values, block_weights_, problem.value_features, place.block(operands.dv, kv_head, key));
    add(KeyGradient::of_keys, block_score_grads_, problem.features, place.block(operands.dk, kv_head, key));
  }

  void clear_panel(Index i, Index keys, T value) {
    for (Index j = 0; j < keys; ++j) {
      for (T* tiles : {block_weights_, block_score_grads_})
        fill_vectors(tiles + j * block_stride + i, panel_width<T>, value);
    }
  }

  /// Leaves the weights, after dropout, in `scores_`, and the gradient of the scaled dot products in `score_grads_`.
  void run_tile(const Problem& problem, const BackwardOperands& operands, const TileMask& mask, Index i, Index skipped,
                bool nan_safe) {
    const ScoreTile& run = mask.current_run();
    const Scores<T> scores{scores_, panel_width<T>, false, run};
    const Index size = run.keys * panel_width<T>;
    products_.score(run, i, skipped, scores_, score_grads_);
    if (problem.softcap != 0) {
      cap_scores(scores, static_cast<T>(problem.softcap));
      std::copy_n(scores_, size, capped_);
    }
    bias_and_hide(problem, mask, scores, tile_scratch_);
    if (!products_.can_take(scores, skipped)) dq_panels_[0] = not_a_number<T>;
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
  }

  /// P and dS, where no option is in the way.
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

  /// A merged state may come from another kernel, so a score may come out here a rounding above its row's maximum.
  HEED_INLINE static Vec<T> weight_of(Vec<T> score, Vec<T> max, Vec<T> inverse) {
    return exp_nonpositive(minimum(zero<T>(), score - max)) * inverse;
  }

  /// The same, back through dropout, the hook, the bias and the softcap, in that order.
  void differentiate_options(const Problem& problem, const BackwardOperands& operands, const Scores<T> scores, Index i,
                             bool nan_safe) const {
    const Vec<T> hidden = splat(-infinity<T>);
    const Vec<T> left_out = nan_safe ? hidden : zero<T>();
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
        store(tile_scratch_ + at, where_equal(score, hidden, zero<T>(), grad));
        if (problem.softcap != 0) {
          const Vec<T> tanh = load(capped_ + at) * inverse_cap;
          grad = grad * (one - tanh * tanh);
        }
        store(scores_ + at, where_equal(score, hidden, left_out, p * kept));
        store(score_grads_ + at, where_equal(score, hidden, left_out, grad));
      }
    }
    if (operands.dbias.given()) add_to_bias(problem, operands.dbias, scores.in(tile_scratch_));
  }

  /// Sites that share an element of the bias are visited in turn, and summed in double before they are added to it: a
  /// diagonal for a relative bias, and else a key's queries, since an axis that broadcasts has stride 0.
  static void add_to_bias(const Problem& problem, const AnyView& dbias, const Scores<T>& grads) {
    const ScoreTile& tile = grads.tile;
    const Site& at = tile.corner;
    const Index slant = problem.relative.table.given() ? 1 : 0;
    const MatrixRef to = slant == 1 ? dbias.block(0, 0, at.head) : dbias.block(at.batch, at.head, at.query, at.key);
    Index current = 0;
    double sum = 0;
    for (Index line = -slant * (tile.queries - 1); line < tile.keys; ++line) {
      const Index column = slant == 1 ? problem.relative.column(at.key + line - at.position) : line;
      for (Index i = max(-line, 0); i < tile.queries && line + slant * i < tile.keys; ++i) {
        const Index offset = (1 - slant) * i * to.row_stride + column * to.column_stride;
        if (offset != current) to.as<T>()[std::exchange(current, offset)] += static_cast<T>(std::exchange(sum, 0));
        sum += static_cast<double>(grads.row(line + slant * i)[i]);
      }
    }
    to.as<T>()[current] += static_cast<T>(sum);
  }

  Products products_;
  Index width_;  // features, in whole vectors
  Index value_width_;
  T *q_panels_, *dq_panels_, *do_panels_;  // [panel][feature][lane]
  T *q_rows_, *dq_rows_, *do_rows_;        // [query][feature]; Q is scaled in both forms
  T *max_, *inverse_, *delta_, *ones_;     // [query]
  T *block_weights_, *block_score_grads_;  // [key][query]
  T *scores_, *score_grads_ = nullptr;     // [key][lane]
  T *capped_, *hooked_, *kept_;            // the same: softcap's result, the hook's derivative, dropout's factor
  T *tile_scratch_, *keys_, *values_, *sums_;
  T* spare_row_;  // lies before `score_grads_`
};

template <class T, class Products>
inline constexpr BackwardKernel backward_kernel{&Backward<T, Products>::scratch_bytes,
                                                &Backward<T, Products>::run_part};
