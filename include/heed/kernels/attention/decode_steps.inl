// What a decode task does whatever its keys are: its start, its end, and the online softmax between the two products.

template <class T>
class DecodeSteps {
 protected:
  static constexpr bool widens = std::is_same_v<T, float> && widens_in_registers;

  DecodeSteps(Arena& arena, const Shape& shape, Index queries, Index heads)
      : buffers_(arena, copier<T>, shape, queries, heads) {}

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

  void finish(const Problem& problem, const Operands& operands, const DecodeHead<T>& head) const {
    const PartialState<T> state = buffers_.state_of(head);
    for (Index r = 0; r < buffers_.rows; ++r) state.sum[r] = sum_of_lanes(load(head.lane_sums + r * lanes<T>));
    const KeySplit<T>& task = head.task;
    if (task.splits == 1 || --*task.pending == 0)
      merge_splits(problem, operands, task, task.splits == 1 ? head.own_state : task.states);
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

  /// The second product, without the terms whose score is -inf, since their values may be NaN.
  HEED_NOINLINE void add_unless_hidden(Rows<T> values, Index count, T* outputs) const {
    mark_hidden<T>({buffers_.scores, decode_keys, true, {{}, buffers_.rows, count}}, buffers_.weights);
    const FloatArgs<T> product{buffers_.weights, decode_keys,          1,    values.data, values.stride,
                               outputs,          buffers_.value_width, count};
    multiply_nan_safe(Epilogue::add, product, buffers_.rows, buffers_.value_width / lanes<T>, true);
  }

  DecodeBuffers<T> buffers_;
};
