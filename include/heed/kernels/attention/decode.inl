// Attention for a few queries, where the limit is memory and not arithmetic. The queries of all the heads that share a
// K/V head are the rows of one task, so K and V are read once, in place, and widened in registers. Reading a block of K
// prefetches that block of V, and reading V prefetches the next block of K, so memory is never idle.

template <class T>
class Decode {
 public:
  Decode(Arena& arena, const Shape& shape, Index queries, Index heads)
      : buffers_(arena, copier<T>, shape, queries, heads) {}

  static Index scratch_bytes(const Shape& shape) {
    const Index queries = min(shape.queries, max_decode_rows(lanes<T>) / shape.group_size());
    return queries == 0 ? 0 : bytes_for<Decode>(shape, queries, min(shape.kv_heads, max_decode_heads));
  }

  template <bool LowPrecisionKv>
  static void run_task(Arena arena, const Problem& problem, const Operands& operands, const KeySplit<T>& task) {
    Decode decode(arena, problem, problem.sequence(task.batch).queries.valid, task.heads);
    decode.products_ = &decode_products<T, LowPrecisionKv>;
    decode.buffers_.start(problem, operands, task);
    for (Index i = 0; i < task.heads; ++i) decode.start(decode.buffers_.heads[i]);
    decode.sweep(problem, operands, task);
    for (Index i = 0; i < task.heads; ++i) decode.finish(problem, operands, decode.buffers_.heads[i]);
  }

 private:
  static constexpr bool widens = std::is_same_v<T, float> && widens_in_registers;

  /// The keys that will be read next.
  struct Upcoming {
    Index kv_head;
    Index key;
    Index count;
  };

  void start(const DecodeHead<T>& head) const {
    for (Index first = 0, count = 0; first < buffers_.rows; first += count) {
      count = rows_in_tile(buffers_.rows - first);
      for (Index r = 0; r < count; ++r) {
        for (Index f = 0; f < buffers_.width; f += lanes<T>)
          store(head.q_packed + first * buffers_.width + f * count + r * lanes<T>,
                load(head.q_rows + (first + r) * buffers_.width + f));
      }
    }
    const PartialState<T> state = buffers_.state_of(head);
    fill_vectors(state.outputs, buffers_.rows * buffers_.value_width, T(0));
    fill_vectors(head.lane_sums, buffers_.rows * lanes<T>, T(0));
    std::fill_n(state.max, buffers_.rows, lowest<T>);
  }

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

  void finish(const Problem& problem, const Operands& operands, const DecodeHead<T>& head) const {
    const PartialState<T> state = buffers_.state_of(head);
    for (Index r = 0; r < buffers_.rows; ++r) state.sum[r] = sum_of_lanes(load(head.lane_sums + r * lanes<T>));
    const KeySplit<T>& task = head.task;
    if (task.splits == 1 || --*task.pending == 0)
      merge_splits(problem, operands, task, task.splits == 1 ? head.own_state : task.states);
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
    pad_scores(run.keys, 0);
    if (operands.k.scales.given())
      scale_columns(buffers_.scores, place.block(operands.k.scales, kv_head, run.corner.key), run.keys);
    if (operands.k.outliers.given())
      add_outliers(head.q_columns, place.block(operands.k.outliers, kv_head, run.corner.key), run.keys);
    bool hides = problem.scores_may_hide();
    const bool plain = !problem.changes_scores() && !problem.masks_differ_by_head() && buffers_.masks[0].shows_all(run);
    for (Index g = 0; g < buffers_.group && !plain; ++g) {
      const TileMask& mask = buffers_.masks[problem.masks_differ_by_head() ? g : 0];
      finish_scores(problem, mask, scores_of(run, g), buffers_.tile_scratch);
      hides = hides || !mask.shows_all(run);
    }

    pad_scores(run.keys, -infinity<T>);
    update_softmax(run.keys, state, head.lane_sums);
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
      score_additively(problem, head.q_rows, {k.as<const T>(), k.row_stride}, count);
    }
    return k.data == keys.data && problem.features < buffers_.width;
  }

  /// Does the second product again without the hidden keys, since a NaN may have come from one.
  HEED_NOINLINE void add_visible_values(const Problem& problem, const ScoreTile& run, const MatrixRef& values,
                                        T* outputs) const {
    std::copy_n(buffers_.saved_outputs, buffers_.rows * buffers_.value_width, outputs);
    mark_hidden<T>({buffers_.scores, decode_keys, true, {run.corner, buffers_.rows, run.keys}}, buffers_.weights);
    const MatrixRef v = buffers_.stage_kv(values, run.keys, problem.value_features, buffers_.value_width, false, 0,
                                          buffers_.staged_values);
    const FloatArgs<T> product{buffers_.weights, decode_keys,          1,       v.as<const T>(), v.row_stride,
                               outputs,          buffers_.value_width, run.keys};
    multiply_nan_safe<Epilogue::add>(product, buffers_.rows, buffers_.value_width / lanes<T>, true);
  }

  /// The scores of query head g of the group.
  Scores<T> scores_of(ScoreTile run, Index g) const {
    run.corner.head += g;
    return {buffers_.scores + g * buffers_.queries * decode_keys, decode_keys, true, run};
  }

  void score_additively(const Problem& problem, const T* queries, Rows<T> keys, Index count) const {
    const auto* a = static_cast<const T*>(problem.bahdanau_vector);
    for (Index r = 0; r < buffers_.rows; ++r) {
      for (Index j = 0; j < count; ++j) {
        Vec<T> sum = zero<T>();
        for (Index f = 0; f < buffers_.width; f += lanes<T>)
          sum = mul_add(load(a + f), hyperbolic_tangent(load(queries + r * buffers_.width + f) + load(keys.row(j) + f)),
                        sum);
        buffers_.scores[r * decode_keys + j] = sum_of_lanes(sum) * static_cast<T>(problem.scale);
      }
    }
  }

  /// Fills the lanes that lie past the last of `count` keys, in each row of scores.
  void pad_scores(Index count, T value) const {
    for (Index r = 0; r < buffers_.rows && count % lanes<T> != 0; ++r) {
      T* last = buffers_.scores + r * decode_keys + count - count % lanes<T>;
      store(last, where_bits(bits_below(count % lanes<T>), load(last), splat(value)));
    }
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

  /// Each step is taken for all the rows before the next, since a row alone is one long chain of latencies.
  void update_softmax(Index count, const PartialState<T>& state, T* lane_sums) const {
    for (Index r = 0; r < buffers_.rows; ++r) {
      const T* scores = buffers_.scores + r * decode_keys;
      Vec<T> top = load(scores);
      for (Index j = lanes<T>; j < count; j += lanes<T>) top = maximum(top, load(scores + j));
      const T max = largest_lane(top);
      if (!(max > state.max[r])) continue;
      const T factor = rescaling(state.max[r], max);
      scale_vectors(state.outputs + r * buffers_.value_width, buffers_.value_width, factor);
      scale_vectors(lane_sums + r * lanes<T>, lanes<T>, factor);
      state.max[r] = max;
    }
    for (Index r = 0; r < buffers_.rows; ++r) {
      const Vec<T> top = splat(state.max[r]);
      Vec<T> total = zero<T>();
      Index at = r * decode_keys;
      const Index end = at + count;
      for (; at + 4 * lanes<T> <= end; at += 4 * lanes<T>) exponentiate<4>(at, top, total);
      for (; at < end; at += lanes<T>) exponentiate<1>(at, top, total);
      store(lane_sums + r * lanes<T>, load(lane_sums + r * lanes<T>) + total);
    }
  }

  template <int Vectors>
  HEED_INLINE void exponentiate(Index at, Vec<T> top, Vec<T>& total) const {
    Vec<T> x[to_size(Vectors)];
    T* weights = buffers_.weights + at;
    HEED_UNROLL
    for (Index i = 0; i < Vectors; ++i) x[i] = load(buffers_.scores + at + i * lanes<T>) - top;
    exp_nonpositive<Vectors>(x);
    HEED_UNROLL
    for (Index i = 0; i < Vectors; ++i) {
      store(weights + i * lanes<T>, x[i]);
      total = total + x[i];
    }
  }

  DecodeBuffers<T> buffers_;
  DecodeProducts<T> (*products_)(Element type) = nullptr;
};
