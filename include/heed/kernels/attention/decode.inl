// Attention for a few queries, where the limit is memory and not arithmetic. The queries of all the heads that share a
// K/V head are the rows of one task, so K and V are read once, in place, and widened in registers. Reading a block of K
// prefetches that block of V, and reading V prefetches the next block of K, so memory is never idle.

template <class T>
class Decode : DecodeSteps<T> {
 public:
  Decode(Arena& arena, const Shape& shape, Index queries, Index heads) : DecodeSteps<T>(arena, shape, queries, heads) {}

  static Index scratch_bytes(const Shape& shape) {
    const Index queries = min(shape.queries, max_decode_rows(lanes<T>) / shape.group_size());
    return queries == 0 ? 0 : bytes_for<Decode>(shape, queries, min(shape.kv_heads, max_decode_heads));
  }

  template <bool LowPrecisionKv>
  static void run_task(Arena arena, const Problem& problem, const Operands& operands, const KeySplit<T>& task) {
    Decode decode(arena, problem, problem.sequence(task.batch).queries.valid, task.heads);
    decode.products_ = &decode_products<T, LowPrecisionKv>;
    if constexpr (LowPrecisionKv) decode.add_outliers_ = &Decode::add_outliers;
    decode.buffers_.start(problem, operands, task);
    for (Index i = 0; i < task.heads; ++i) decode.start(decode.buffers_.heads[i]);
    decode.sweep(problem, operands, task);
    for (Index i = 0; i < task.heads; ++i) decode.finish(problem, operands, decode.buffers_.heads[i]);
  }

 private:
  using DecodeSteps<T>::buffers_;
  using DecodeSteps<T>::widens;

  /// The keys that will be read next.
  struct Upcoming {
    Index kv_head;
    Index key;
    Index count;
  };

  void sweep(const Problem& problem, const Operands& operands, const KeySplit<T>& task) {
    for (KeyBlock block(KeyRange(problem, task.batch, 0, buffers_.queries), decode_keys, task.begin);
         block.exists() && block.begin < task.end;) {
      const KeyBlock next = block.next();
      for (Index i = 0; i < task.heads; ++i) {
        const Index kv_head = task.kv_head + i;
        const Upcoming upcoming = i + 1 < task.heads
                                      ? Upcoming{kv_head + 1, block.begin, block.keys()}
                                      : Upcoming{task.kv_head, next.exists() ? next.begin : block.begin, next.keys()};
        if (operands.k.scales.given())
          buffers_.prefetch_scales(problem, operands, task.batch, upcoming.kv_head, upcoming.key);
        const ScoreTile queries = problem.tile(task.batch, kv_head * buffers_.group, 0, buffers_.queries);
        for (TileMask& mask = buffers_.find_masks(problem, block.of(queries)); mask.next_run();)
          attend(problem, operands, buffers_.heads[i], mask.current_run(), upcoming);
      }
      block = next;
    }
  }

  /// One step of the online softmax: all the rows against one run of keys.
  void attend(const Problem& problem, const Operands& operands, const DecodeHead<T>& head, const ScoreTile& run,
              const Upcoming& upcoming) {
    const Index kv_head = head.task.kv_head;
    const PartialState<T> state = buffers_.state_of(head);
    const Placement& place = problem.sequence(run.corner.batch).keys;
    const MatrixRef keys = place.block(operands.k.array, kv_head, run.corner.key);
    const MatrixRef values = place.block(operands.v.array, kv_head, run.corner.key);
    const Index spare = place.readable(run.corner.key) - run.keys;
    // What a key's last vector takes from the next key is multiplied by 0, which is harmless unless it is not finite.
    const bool ran_on = score(problem, head, keys, values, run.keys, spare);
    if (ran_on && !are_finite(buffers_.scores, decode_keys, buffers_.rows, run.keys))
      score(problem, head, keys, values, run.keys, 0);
    this->pad_scores(run.keys, 0);
    if (operands.k.scales.given())
      scale_columns(buffers_.scores, place.block(operands.k.scales, kv_head, run.corner.key), run.keys);
    if (operands.k.outliers.given())
      (this->*add_outliers_)(head.q_columns, place.block(operands.k.outliers, kv_head, run.corner.key), run.keys);
    bool hides = problem.scores_may_hide();
    const bool plain = !problem.changes_scores() && !problem.masks_differ_by_head() && buffers_.masks[0].shows_all(run);
    for (Index g = 0; g < buffers_.group && !plain; ++g) {
      const TileMask& mask = buffers_.masks[problem.masks_differ_by_head() ? g : 0];
      finish_scores(problem, mask, scores_of(run, g), buffers_.tile_scratch);
      hides = hides || !mask.shows_all(run);
    }

    this->pad_scores(run.keys, -infinity<T>);
    this->update_softmax(run.keys, state, head.lane_sums);
    if (operands.v.scales.given())
      scale_columns(buffers_.weights, place.block(operands.v.scales, kv_head, run.corner.key), run.keys);
    for (Index g = 0; g < buffers_.group && problem.dropout.active(); ++g)
      drop_weights(problem.dropout, scores_of(run, g).in(buffers_.weights + g * buffers_.queries * decode_keys));

    const Index size = buffers_.rows * buffers_.value_width;
    if (hides) std::copy_n(state.outputs, size, buffers_.saved_outputs);
    const MatrixRef v = buffers_.stage_kv(values, run.keys, problem.value_features, buffers_.value_width, widens, spare,
                                          buffers_.staged_values);
    const MatrixRef next_keys = place.block(operands.k.array, upcoming.kv_head, upcoming.key);
    const Prefetcher& next = buffers_.queue(next_keys, upcoming.count, problem.features,
                                            run.keys * buffers_.value_width * element_size(v.type));
    products_(v.type).outputs(buffers_.weights, buffers_.rows, buffers_.value_width, v, run.keys, next, state.outputs);
    if (hides && !are_finite(state.outputs, 0, 1, size)) add_visible_values(problem, run, values, state.outputs);
  }

  /// The first product. Returns whether it read past the ends of keys.
  bool score(const Problem& problem, const DecodeHead<T>& head, const MatrixRef& keys, const MatrixRef& values,
             Index count, Index spare) {
    const bool dot = problem.bahdanau_vector == nullptr;
    const MatrixRef k =
        buffers_.stage_kv(keys, count, problem.features, buffers_.width, widens && dot, spare, buffers_.staged_keys);
    if (dot) {
      const Prefetcher& next =
          buffers_.queue(values, count, problem.value_features, count * buffers_.width * element_size(k.type));
      products_(k.type).scores(head.q_packed, buffers_.rows, buffers_.width, k, count, next, buffers_.scores);
    } else {
      this->score_additively(problem, head.q_rows, {k.as<const T>(), k.row_stride}, count);
    }
    return k.data == keys.data && problem.features < buffers_.width;
  }

  /// Does the second product again without the hidden keys, since a NaN may have come from one.
  HEED_NOINLINE void add_visible_values(const Problem& problem, const ScoreTile& run, const MatrixRef& values,
                                        T* outputs) const {
    std::copy_n(buffers_.saved_outputs, buffers_.rows * buffers_.value_width, outputs);
    const MatrixRef v = buffers_.stage_kv(values, run.keys, problem.value_features, buffers_.value_width, false, 0,
                                          buffers_.staged_values);
    this->add_unless_hidden({v.as<const T>(), v.row_stride}, run.keys, outputs);
  }

  /// The scores of query head g of the group.
  Scores<T> scores_of(ScoreTile run, Index g) const {
    run.corner.head += g;
    return {buffers_.scores + g * buffers_.queries * decode_keys, decode_keys, true, run};
  }

  /// An int8 token's scale multiplies its one score or weight, and not its many features.
  HEED_NOINLINE void scale_columns(T* lines, const MatrixRef& block, Index count) const {
    const T* scales = buffers_.tile_scratch;
    if constexpr (std::is_same_v<T, float>) {
      scales = block.as<const float>();
    } else {
      copy_in(rows_of(block.as<const float>(), 0), 1, count, buffers_.tile_scratch, 0);
    }
    for (Cursor<T> at(count); at; ++at) {
      const Vec<T> scale = at.read(scales);
      for (T* line = lines + at.index; line < lines + buffers_.rows * decode_keys; line += decode_keys)
        store(line, load(line) * scale);
    }
  }

  /// Adds the products of int8 keys' outliers to the scores, for four rows at a time. The compiler vectorises the loops
  /// of fixed length.
  HEED_NOINLINE void add_outliers(const T* q_columns, const MatrixRef& block, Index count) const {
    constexpr Index width = lanes<T>;
    const auto* outliers = block.as<const KeyOutliers>();
    T values[decode_keys][outliers_per_key];
    T sums[decode_keys][4];
    for (Index j = 0; j < count; ++j) {
      for (Index i = 0; i < outliers_per_key; ++i) values[j][i] = outliers[j].value(i);
    }
    for (Index j = count; j < round_up(count, width); ++j) std::fill_n(sums[j], 4, T(0));
    for (Index first = 0; first < buffers_.rows; first += 4, q_columns += 4 * buffers_.width) {
      for (Index j = 0; j < count; ++j) {
        T sum[4] = {};
        HEED_UNROLL
        for (Index i = 0; i < outliers_per_key; ++i) {
          const T* q = q_columns + 4 * outliers[j].feature(i);
          for (int r = 0; r < 4; ++r) sum[r] += q[r] * values[j][i];
        }
        std::memcpy(sums[j], sum, sizeof sum);
      }
      for (Index j = 0; j < count; j += width) {
        T lines[4][to_size(width)];
        for (Index n = 0; n < width; ++n) {
          HEED_UNROLL
          for (int r = 0; r < 4; ++r) lines[r][n] = sums[j + n][r];
        }
        for (Index r = 0; r < min(4, buffers_.rows - first); ++r) {
          T* scores = buffers_.scores + (first + r) * decode_keys + j;
          store(scores, load(scores) + load(lines[r]));
        }
      }
    }
  }

  DecodeProducts<T> (*products_)(Element type) = nullptr;
  void (Decode::*add_outliers_)(const T*, const MatrixRef&, Index) const = nullptr;  // not compiled for float K and V
};
