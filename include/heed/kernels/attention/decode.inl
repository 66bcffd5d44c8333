// Attention for a few queries, where the limit is memory and not arithmetic. The queries of all the heads that share a
// K/V head are the rows of one task, so K and V are read once, in place, and widened in registers. Reading a block of K
// prefetches that block of V, and reading V prefetches the next block of K, so memory is never idle.
// A long sequence is split by its keys, as in flash-decoding, and the splits' states are merged.

template <class T>
class Decode {
 public:
  Decode(Arena& arena, const Shape& shape, Index queries) : buffers_(arena, copier<T>, shape, queries) {}

  template <bool LowPrecisionKv>
  static void run_task(Arena arena, const Problem& problem, const Operands& operands, const DecodeTask<T>& task) {
    Decode decode(arena, problem, problem.sequence(task.batch).queries.valid);
    decode.products_ = &decode_products<T, LowPrecisionKv>;
    decode.run(problem, operands, task);
  }

 private:
  void run(const Problem& problem, const Operands& operands, const DecodeTask<T>& task) {
    buffers_.load_queries(problem, operands, task);
    for (Index first = 0, count = 0; first < buffers_.rows; first += count) {
      count = rows_in_tile(buffers_.rows - first);
      for (Index r = 0; r < count; ++r) {
        for (Index f = 0; f < buffers_.width; f += lanes<T>)
          store(buffers_.q_packed + first * buffers_.width + f * count + r * lanes<T>,
                load(buffers_.q_rows + (first + r) * buffers_.width + f));
      }
    }
    const PartialState<T> state = buffers_.state_of(task, task.split);
    for (const bool nan_safe : {false, true}) {  // A NaN may have come from a hidden key.
      sweep(problem, operands, task, state, nan_safe);
      Vec<T> check = zero<T>();
      for (Index i = 0; i < buffers_.rows * buffers_.value_width; i += lanes<T>)
        check = check + load(state.outputs + i) * zero<T>();
      if (sum_of_lanes(check) == 0) break;
    }
    if (task.splits == 1 || --*task.splits_pending == 0) write(problem, operands, task);
  }

  void sweep(const Problem& problem, const Operands& operands, const DecodeTask<T>& task, const PartialState<T>& state,
             bool nan_safe) {
    fill_vectors(state.outputs, buffers_.rows * buffers_.value_width, T(0));
    fill_vectors(buffers_.lane_sums, buffers_.rows * lanes<T>, T(0));
    std::fill_n(state.max, buffers_.rows, lowest<T>);
    const ScoreTile queries = problem.tile(task.batch, task.kv_head * buffers_.group, 0, buffers_.queries);
    for (KeyBlock block(KeyRange(problem, queries), decode_keys, task.begin);
         block.exists() && block.begin < task.end;) {
      const KeyBlock next = block.next();
      if (operands.k.scales.given() && next.exists()) buffers_.prefetch_scales(problem, operands, task, next.begin);
      for (TileMask& mask = buffers_.find_masks(problem, block.of(queries)); mask.next_run();)
        attend(problem, operands, task.kv_head, mask.current_run(), next, state, nan_safe);
      block = next;
    }
    for (Index r = 0; r < buffers_.rows; ++r) state.sum[r] = sum_of_lanes(load(buffers_.lane_sums + r * lanes<T>));
  }

  /// One step of the online softmax: all the rows against one run of keys.
  void attend(const Problem& problem, const Operands& operands, Index kv_head, const ScoreTile& run,
              const KeyBlock& upcoming, const PartialState<T>& state, bool nan_safe) {
    constexpr bool widens = std::is_same_v<T, float> && widens_in_registers;
    const Placement& place = problem.sequence(run.corner.batch).keys;
    const MatrixRef keys = place.block(operands.k.array, kv_head, run.corner.key);
    const MatrixRef values = place.block(operands.v.array, kv_head, run.corner.key);
    const MatrixRef k = buffers_.stage_kv(keys, run.keys, problem.features, buffers_.width,
                                          widens && problem.bahdanau_vector == nullptr);
    if (problem.bahdanau_vector != nullptr) {
      score_additively(problem, {k.as<const T>(), k.row_stride}, run.keys);
    } else {
      const Prefetcher& next =
          buffers_.queue(values, run.keys, problem.value_features, run.keys * buffers_.width * element_size(k.type));
      products_(k.type).scores(buffers_.q_packed, buffers_.rows, buffers_.width, k, run.keys, next, buffers_.scores);
    }
    pad_scores(run.keys, 0);
    if (operands.k.scales.given())
      scale_columns(buffers_.scores, place.block(operands.k.scales, kv_head, run.corner.key), run.keys);
    for (Index g = 0; g < buffers_.group; ++g)
      finish_scores(problem, buffers_.masks[problem.masks_differ_by_head() ? g : 0], scores_of(run, g),
                    buffers_.tile_scratch);

    pad_scores(run.keys, -infinity<T>);
    for (Index r = 0; r < buffers_.rows; ++r) update_softmax(r, run.keys, state);
    if (operands.v.scales.given())
      scale_columns(buffers_.weights, place.block(operands.v.scales, kv_head, run.corner.key), run.keys);
    for (Index g = 0; g < buffers_.group && (nan_safe || problem.dropout.active()); ++g) {
      const Scores<T> scores = scores_of(run, g);
      T* weights = buffers_.weights + g * buffers_.queries * decode_keys;
      if (problem.dropout.active()) drop_weights(problem.dropout, scores.in(weights));
      if (nan_safe) mark_hidden(scores, weights);
    }

    const MatrixRef v =
        buffers_.stage_kv(values, run.keys, problem.value_features, buffers_.value_width, widens && !nan_safe);
    if (nan_safe) {
      const FloatArgs<T> product{buffers_.weights, decode_keys,          1,       v.as<const T>(), v.row_stride,
                                 state.outputs,    buffers_.value_width, run.keys};
      multiply_nan_safe<Epilogue::add>(product, buffers_.rows, buffers_.value_width / lanes<T>, true);
    } else {
      const MatrixRef next_keys =
          place.block(operands.k.array, kv_head, upcoming.exists() ? upcoming.begin : run.corner.key);
      const Prefetcher& next = buffers_.queue(next_keys, upcoming.keys(), problem.features,
                                              run.keys * buffers_.value_width * element_size(v.type));
      products_(v.type).outputs(buffers_.weights, buffers_.rows, buffers_.value_width, v, run.keys, next,
                                state.outputs);
    }
  }

  /// The scores of query head g of the group.
  Scores<T> scores_of(ScoreTile run, Index g) const {
    run.corner.head += g;
    return {buffers_.scores + g * buffers_.queries * decode_keys, decode_keys, true, run};
  }

  void score_additively(const Problem& problem, Rows<T> keys, Index count) const {
    const auto* a = static_cast<const T*>(problem.bahdanau_vector);
    for (Index r = 0; r < buffers_.rows; ++r) {
      for (Index j = 0; j < count; ++j) {
        Vec<T> sum = zero<T>();
        for (Index f = 0; f < buffers_.width; f += lanes<T>)
          sum =
              mul_add(load(a + f),
                      hyperbolic_tangent(load(buffers_.q_rows + r * buffers_.width + f) + load(keys.row(j) + f)), sum);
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
  HEED_NOINLINE void scale_columns(T* lines, const MatrixRef& scales, Index count) const {
    fill_vectors(buffers_.tile_scratch, decode_keys, T(0));
    copy_in(rows_of(scales.as<const float>(), 0), 1, count, buffers_.tile_scratch, 0);
    for (Index r = 0; r < buffers_.rows; ++r, lines += decode_keys) {
      for (Index j = 0; j < count; j += lanes<T>) store(lines + j, load(lines + j) * load(buffers_.tile_scratch + j));
    }
  }

  void update_softmax(Index r, Index count, const PartialState<T>& state) const {
    const T* scores = buffers_.scores + r * decode_keys;
    T* weights = buffers_.weights + r * decode_keys;
    Vec<T> top = load(scores);
    for (Index j = lanes<T>; j < count; j += lanes<T>) top = maximum(top, load(scores + j));
    Vec<T> sum = load(buffers_.lane_sums + r * lanes<T>);
    const T max = largest_lane(top);
    if (max > state.max[r]) {
      const T factor = rescaling(state.max[r], max);
      scale_vectors(state.outputs + r * buffers_.value_width, buffers_.value_width, factor);
      sum = sum * splat(factor);
      state.max[r] = max;
    }
    top = splat(state.max[r]);
    Vec<T> total = zero<T>();
    for (Index j = 0; j < count; j += lanes<T>) {
      const Vec<T> weight = exp_nonpositive(load(scores + j) - top);
      store(weights + j, weight);
      total = total + weight;
    }
    store(buffers_.lane_sums + r * lanes<T>, sum + total);
  }

  /// Merges the states of a head's tasks in order, normalises, and writes the result.
  void write(const Problem& problem, const Operands& operands, const DecodeTask<T>& task) const {
    const Placement& place = problem.sequence(task.batch).queries;
    const PartialState<T> first = buffers_.state_of(task, 0);
    for (Index g = 0, r = 0; g < buffers_.group; ++g) {
      const Index head = task.kv_head * buffers_.group + g;
      for (Index i = 0; i < buffers_.queries; ++i, ++r) {
        T* output = first.outputs + r * buffers_.value_width;
        ExpSum<T> total{first.max[r], first.sum[r]};
        for (Index split = 1; split < task.splits; ++split) {
          const PartialState<T> other = buffers_.state_of(task, split);
          weighted_sum(output, output, other.outputs + r * buffers_.value_width,
                       total.merge({other.max[r], other.sum[r]}), buffers_.value_width);
        }
        const Vec<T> divisor = splat(denominator(problem, head, total.max, total.sum));
        for (Index f = 0; f < buffers_.value_width; f += lanes<T>) store(output + f, load(output + f) / divisor);
        if (operands.max.given()) write_softmax_stats(operands, place, head, i, total.max, total.sum);
      }
      copy_out(first.outputs + g * buffers_.queries * buffers_.value_width, buffers_.value_width, buffers_.queries,
               problem.value_features, place.block(operands.out, head, 0));
    }
  }

  DecodeBuffers<T> buffers_;
  DecodeProducts<T> (*products_)(Element type) = nullptr;
};
