// Attention for a few queries, where the limit is memory and not arithmetic. The queries of all the heads that share a
// K/V head are the rows of one task, so K and V are read once, in place, and widened in registers. Reading a block of K
// prefetches that block of V, and reading V prefetches the next block of K, so memory is never idle.

template <class T>
class Decode {
 public:
  Decode(Arena& arena, const Shape& shape, Index queries) : own_(arena, copier<T>, shape, queries) {}

  template <bool Narrow>
  static void run_task(Arena arena, const Problem& problem, const Operands& operands, const DecodeTask<T>& task) {
    Decode decode(arena, problem, problem.sequence(task.batch).queries.valid);
    decode.products_ = &decode_products<T, Narrow>;
    decode.run(problem, operands, task);
  }

 private:
  void run(const Problem& problem, const Operands& operands, const DecodeTask<T>& task) {
    own_.gather_queries(problem, operands, task);
    for (Index first = 0, count = 0; first < own_.rows; first += count) {
      count = rows_in_tile(own_.rows - first);
      for (Index r = 0; r < count; ++r) {
        for (Index f = 0; f < own_.width; f += lanes<T>)
          store(own_.q_packed + first * own_.width + f * count + r * lanes<T>,
                load(own_.q_rows + (first + r) * own_.width + f));
      }
    }
    const PartialState<T> state = own_.state_of(task, task.split);
    for (const bool nan_safe : {false, true}) {  // A NaN may have come from a hidden key.
      sweep(problem, operands, task, state, nan_safe);
      Vec<T> check = zero<T>();
      for (Index i = 0; i < own_.rows * own_.value_width; i += lanes<T>)
        check = check + load(state.outputs + i) * zero<T>();
      if (sum_of_lanes(check) == 0) break;
    }
    if (task.splits == 1 || --*task.unmerged == 0) write(problem, operands, task);
  }

  void sweep(const Problem& problem, const Operands& operands, const DecodeTask<T>& task, const PartialState<T>& state,
             bool nan_safe) {
    fill_vectors(state.outputs, own_.rows * own_.value_width, T(0));
    fill_vectors(own_.lane_sums, own_.rows * lanes<T>, T(0));
    std::fill_n(state.max, own_.rows, lowest<T>);
    const Tile queries = problem.tile(task.batch, task.kv_head * own_.group, 0, own_.queries);
    for (KeyBlock block(KeyRange(problem, queries), decode_keys, task.begin);
         block.exists() && block.begin < task.end;) {
      const KeyBlock next = block.next();
      if (operands.k.scales.given() && next.exists()) own_.prefetch_scales(problem, operands, task, next.begin);
      for (TileMask& mask = own_.find_masks(problem, block.of(queries)); mask.next_run();)
        attend(problem, operands, task.kv_head, mask.run(), next, state, nan_safe);
      block = next;
    }
    for (Index r = 0; r < own_.rows; ++r) state.sum[r] = sum_of_lanes(load(own_.lane_sums + r * lanes<T>));
  }

  /// One step of the online softmax: all the rows against one run of keys.
  void attend(const Problem& problem, const Operands& operands, Index kv_head, const Tile& run,
              const KeyBlock& upcoming, const PartialState<T>& state, bool nan_safe) {
    constexpr bool widens = std::is_same_v<T, float> && widens_in_registers;
    const Placement& place = problem.sequence(run.corner.batch).keys;
    const Block keys = place.block(operands.k.values, kv_head, run.corner.key);
    const Block values = place.block(operands.v.values, kv_head, run.corner.key);
    const Block k = own_.readable(keys, run.keys, problem.features, own_.width, widens && problem.additive == nullptr);
    if (problem.additive != nullptr) {
      score_additively(problem, {k.as<const T>(), k.row_stride}, run.keys);
    } else {
      const Prefetcher& next =
          own_.queue(values, run.keys, problem.value_features, run.keys * own_.width * element_size(k.type));
      products_(k.type).scores(own_.q_packed, own_.rows, own_.width, k, run.keys, next, own_.scores);
    }
    pad_scores(run.keys, 0);
    if (operands.k.scales.given())
      scale_columns(own_.scores, place.block(operands.k.scales, kv_head, run.corner.key), run.keys);
    for (Index g = 0; g < own_.group; ++g)
      finish_scores(problem, own_.masks[problem.masks_differ_by_head() ? g : 0], scores_of(run, g), own_.spare);

    pad_scores(run.keys, -infinity<T>);
    for (Index r = 0; r < own_.rows; ++r) update_softmax(r, run.keys, state);
    if (operands.v.scales.given())
      scale_columns(own_.weights, place.block(operands.v.scales, kv_head, run.corner.key), run.keys);
    for (Index g = 0; g < own_.group && (nan_safe || problem.dropout.active()); ++g) {
      const Scores<T> scores = scores_of(run, g);
      T* weights = own_.weights + g * own_.queries * decode_keys;
      if (problem.dropout.active()) drop_weights(problem.dropout, scores.in(weights));
      if (nan_safe) mark_hidden(scores, weights);
    }

    const Block v = own_.readable(values, run.keys, problem.value_features, own_.value_width, widens && !nan_safe);
    if (nan_safe) {
      const FloatArgs<T> product{own_.weights,  decode_keys,      1,       v.as<const T>(), v.row_stride,
                                 state.outputs, own_.value_width, run.keys};
      multiply_nan_safe<Epilogue::add>(product, own_.rows, own_.value_width / lanes<T>, true);
    } else {
      const Block next_keys =
          place.block(operands.k.values, kv_head, upcoming.exists() ? upcoming.begin : run.corner.key);
      const Prefetcher& next =
          own_.queue(next_keys, upcoming.keys(), problem.features, run.keys * own_.value_width * element_size(v.type));
      products_(v.type).outputs(own_.weights, own_.rows, own_.value_width, v, run.keys, next, state.outputs);
    }
  }

  /// The scores of query head g of the group.
  Scores<T> scores_of(Tile run, Index g) const {
    run.corner.head += g;
    return {own_.scores + g * own_.queries * decode_keys, decode_keys, true, run};
  }

  void score_additively(const Problem& problem, Rows<T> keys, Index count) const {
    const auto* weights = static_cast<const T*>(problem.additive);
    for (Index r = 0; r < own_.rows; ++r) {
      for (Index j = 0; j < count; ++j) {
        Vec<T> sum = zero<T>();
        for (Index f = 0; f < own_.width; f += lanes<T>)
          sum = mul_add(load(weights + f),
                        hyperbolic_tangent(load(own_.q_rows + r * own_.width + f) + load(keys.row(j) + f)), sum);
        own_.scores[r * decode_keys + j] = sum_of_lanes(sum) * static_cast<T>(problem.scale);
      }
    }
  }

  /// Fills the lanes that lie past the last of `count` keys, in each row of scores.
  void pad_scores(Index count, T value) const {
    for (Index r = 0; r < own_.rows && count % lanes<T> != 0; ++r) {
      T* last = own_.scores + r * decode_keys + count - count % lanes<T>;
      store(last, where_bits(bits_below(count % lanes<T>), load(last), splat(value)));
    }
  }

  /// An int8 token's scale multiplies its one score or weight, and not its many features.
  HEED_NOINLINE void scale_columns(T* lines, const Block& scales, Index count) const {
    fill_vectors(own_.spare, decode_keys, T(0));
    gather(rows_of(scales.as<const float>(), 0), 1, count, own_.spare, 0);
    for (Index r = 0; r < own_.rows; ++r, lines += decode_keys) {
      for (Index j = 0; j < count; j += lanes<T>) store(lines + j, load(lines + j) * load(own_.spare + j));
    }
  }

  void update_softmax(Index r, Index count, const PartialState<T>& state) const {
    const T* scores = own_.scores + r * decode_keys;
    T* weights = own_.weights + r * decode_keys;
    Vec<T> top = load(scores);
    for (Index j = lanes<T>; j < count; j += lanes<T>) top = maximum(top, load(scores + j));
    Vec<T> sum = load(own_.lane_sums + r * lanes<T>);
    const T max = largest_lane(top);
    if (max > state.max[r]) {
      const T factor = rescaling(state.max[r], max);
      scale_vectors(state.outputs + r * own_.value_width, own_.value_width, factor);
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
    store(own_.lane_sums + r * lanes<T>, sum + total);
  }

  /// Merges the states of a head's tasks in order, normalises, and writes the result.
  void write(const Problem& problem, const Operands& operands, const DecodeTask<T>& task) const {
    const Placement& place = problem.sequence(task.batch).queries;
    const PartialState<T> first = own_.state_of(task, 0);
    for (Index g = 0, r = 0; g < own_.group; ++g) {
      const Index head = task.kv_head * own_.group + g;
      for (Index i = 0; i < own_.queries; ++i, ++r) {
        T* output = first.outputs + r * own_.value_width;
        ExpSum<T> total{first.max[r], first.sum[r]};
        for (Index split = 1; split < task.splits; ++split) {
          const PartialState<T> other = own_.state_of(task, split);
          blend(output, output, other.outputs + r * own_.value_width, total.merge({other.max[r], other.sum[r]}),
                own_.value_width);
        }
        const Vec<T> divisor = splat(denominator(problem, head, total.max, total.sum));
        for (Index f = 0; f < own_.value_width; f += lanes<T>) store(output + f, load(output + f) / divisor);
        if (operands.max.given()) write_state(operands, place, head, i, total.max, total.sum);
      }
      scatter(first.outputs + g * own_.queries * own_.value_width, own_.value_width, own_.queries,
              problem.value_features, place.block(operands.out, head, 0));
    }
  }

  DecodeBuffers<T> own_;
  DecodeProducts<T> (*products_)(Element type) = nullptr;
};

template <class T>
Index forward_scratch_bytes(const Shape& shape) {
  return max(bytes_for<Prefill<T>>(shape), bytes_for<Decode<T>>(shape, min(shape.queries, panel_width<T> / 2)));
}

template <class T, bool Narrow>
inline constexpr ForwardKernels<T> forward_kernels{copier<T>, panel_width<T>, &forward_scratch_bytes<T>,
                                                   &Prefill<T>::run_task, &Decode<T>::template run_task<Narrow>};
