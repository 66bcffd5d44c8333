// Decode over a list of keys. Each is read where it lies, through a table of addresses. No hardware could foresee
// those, so the product with a block of K prefetches that block of V, and the product with V the next block of K.

/// The second product, for a tile of rows. It adds each element's terms in the order of the keys, as a micro-kernel
/// does.
template <int Rows, int Vectors, class T, class S>
HEED_INLINE void add_gathered_values(const T* weights, const GatheredRows& values, Index count, Index column,
                                     Index width, T* outputs, GatheredRows::Stream& stream) {
  for (; column + Index{Vectors} * lanes<T> <= width; column += Index{Vectors} * lanes<T>) {
    Vec<T> sums[to_size(Index{Rows} * Vectors)];
    HEED_UNROLL
    for (Vec<T>& sum : sums) sum = zero<T>();
    for (Index j = 0; j < count; ++j) {
      stream.step<Vectors * lanes<T> * size_of<S>>();
      HEED_UNROLL
      for (Index v = 0; v < Vectors; ++v) {
        const Vec<T> value = load(values.row<S>(j) + column + v * lanes<T>);
        HEED_UNROLL
        for (Index r = 0; r < Rows; ++r)
          sums[r * Vectors + v] = mul_add(splat(weights[r * decode_keys + j]), value, sums[r * Vectors + v]);
      }
    }
    HEED_UNROLL
    for (Index i = 0; i < Index{Rows} * Vectors; ++i) {
      T* at = outputs + i / Vectors * width + column + i % Vectors * lanes<T>;
      store(at, sums[i] + load(at));
    }
  }
  if constexpr (Vectors > 1) add_gathered_values<Rows, 1, T, S>(weights, values, count, column, width, outputs, stream);
}

template <class T>
class SelectedDecode : DecodeSteps<T> {
 public:
  SelectedDecode(Arena& arena, const Shape& shape)
      : DecodeSteps<T>(arena, shape, 1, 1), keys_(arena, shape.features), values_(arena, shape.value_features) {}

  static Index scratch_bytes(const Shape& shape) { return bytes_for<SelectedDecode>(shape); }

  static void run_task(Arena arena, const Problem& problem, const Operands& operands, const KeySplit<T>& task,
                       Index query, std::span<const Index> keys) {
    // The steps that Decode shares read and write all of a sequence's queries, so they are shown one with just this.
    Sequence sequence = problem.sequence(task.batch);
    sequence.queries = {sequence.queries.batch, sequence.queries.start + query, 1, 1};
    Problem alone = problem;
    alone.sequences = {&sequence, 1};
    KeySplit<T> own = task;
    own.batch = 0;

    SelectedDecode decode(arena, problem);
    decode.buffers_.start(alone, operands, own);
    decode.start(decode.buffers_.heads[0]);
    const auto block = [&](std::size_t first) {
      first = std::min(first, keys.size());
      return keys.subspan(first, std::min<std::size_t>(decode_keys, keys.size() - first));
    };
    const ScoreTile row = problem.tile(task.batch, task.kv_head * problem.group_size(), query, 1);
    decode.keys_.locate(operands.k.array, sequence.keys, task.kv_head, block(0));
    for (std::size_t first = 0; first < keys.size(); first += decode_keys)
      decode.attend(problem, operands, row, block(first), block(first + decode_keys));
    decode.finish(alone, operands, decode.buffers_.heads[0]);
  }

 private:
  using DecodeSteps<T>::buffers_;
  using DecodeSteps<T>::widens;

  /// One step of the online softmax. `row` is the query in the first of its heads.
  void attend(const Problem& problem, const Operands& operands, const ScoreTile& row, std::span<const Index> keys,
              std::span<const Index> next) {
    const DecodeHead<T>& head = buffers_.heads[0];
    const PartialState<T> state = buffers_.state_of(head);
    const Placement& place = problem.sequence(row.corner.batch).keys;
    const Index count = std::ssize(keys);
    const bool dot = problem.bahdanau_vector == nullptr;
    values_.locate(operands.v.array, place, head.task.kv_head, keys);
    if (!dot || !is_readable(operands.k)) keys_.stage(copier<T>, problem, operands.k, row, keys, buffers_.staged_keys);
    if (dot) {
      (this->*products(keys_.type()).score)(count);
    } else {
      this->score_additively(problem, head.q_rows, {buffers_.staged_keys, buffers_.width}, count);
    }
    const bool hides = (problem.changes_scores() || problem.masks_differ_by_head()) && finish_sites(problem, row, keys);
    this->pad_scores(count, -infinity<T>);
    this->update_softmax(count, state, head.lane_sums);
    if (problem.dropout.active()) drop_sites(problem.dropout, row, keys);

    keys_.locate(operands.k.array, place, head.task.kv_head, next);
    if (hides || !is_readable(operands.v))
      values_.stage(copier<T>, problem, operands.v, row, keys, buffers_.staged_values);
    if (hides) return this->add_unless_hidden({buffers_.staged_values, buffers_.value_width}, count, state.outputs);
    (this->*products(values_.type()).add_values)(count, state.outputs);
  }

  static bool is_readable(const KvArray& source) {
    const AnyView& array = source.array;
    return (widens ? is_floating(array.type) : array.type == element_of<T>)&&array.strides[3] == 1 &&
           array.extents[3] % lanes<T> == 0 && array.extents[3] > 0;
  }

  struct Products {
    void (SelectedDecode::*score)(Index) const;
    void (SelectedDecode::*add_values)(Index, T*) const;
  };

  template <class S>
  static Products products_for() {
    return {&SelectedDecode::score<S>, &SelectedDecode::add_values<S>};
  }

  static Products products([[maybe_unused]] Element type) {
    if constexpr (widens) {
      if (type == Element::f16) return products_for<Eigen::half>();
      if (type == Element::bf16) return products_for<Eigen::bfloat16>();
    }
    return products_for<T>();
  }

  template <class S>
  HEED_NOINLINE void score(Index count) const {
    const Index width = buffers_.width;
    GatheredRows::Stream stream(values_, count_tiles() * round_up(count, 4) * width * size_of<S>);
    for (Index r = 0, rows = 0; r < buffers_.rows; r += rows) {
      const T* queries = buffers_.heads[0].q_packed + r * width;
      T* scores = buffers_.scores + r * decode_keys;
      rows = rows_in_tile(buffers_.rows - r);
      if (rows == 4) dot_rows<4, T, S>(queries, width, keys_, count, scores, stream);
      if (has_edge_kernels && rows == 2) dot_rows<2, T, S>(queries, width, keys_, count, scores, stream);
      if (rows == 1) dot_rows<1, T, S>(queries, width, keys_, count, scores, stream);
    }
  }

  template <class S>
  HEED_NOINLINE void add_values(Index count, T* outputs) const {
    const Index width = buffers_.value_width;
    GatheredRows::Stream stream(keys_, count_tiles() * count * width * size_of<S>);
    for (Index r = 0, rows = 0; r < buffers_.rows; r += rows) {
      const T* weights = buffers_.weights + r * decode_keys;
      T* sums = outputs + r * width;
      rows = rows_in_tile(buffers_.rows - r);
      if (rows == 4)
        add_gathered_values<4, lanes<float> == 16 ? 4 : 2, T, S>(weights, values_, count, 0, width, sums, stream);
      if (has_edge_kernels && rows == 2)
        add_gathered_values<2, 4, T, S>(weights, values_, count, 0, width, sums, stream);
      if (rows == 1) add_gathered_values<1, 4, T, S>(weights, values_, count, 0, width, sums, stream);
    }
  }

  Index count_tiles() const {
    const Index left = buffers_.rows % 4;
    return buffers_.rows / 4 + (has_edge_kernels ? left / 2 + left % 2 : left);
  }

  /// The options that change scores work on runs of keys, so here they take one site at a time. Returns whether any is
  /// hidden.
  HEED_NOINLINE bool finish_sites(const Problem& problem, ScoreTile row, std::span<const Index> keys) const {
    bool hides = false;
    for (Index g = 0; g < buffers_.group; ++g, ++row.corner.head) {
      T* score = buffers_.scores + g * decode_keys;
      for (const Index key : keys) {
        const ScoreTile site = row.with_keys(key, key + 1);
        T vector[to_size(lanes<T>)];
        store(vector, splat(*score));
        finish_scores(problem, TileMask(problem, site), Scores<T>{vector, lanes<T>, true, site}, buffers_.tile_scratch);
        hides = (*score++ = vector[0]) == -infinity<T> || hides;
      }
    }
    return hides;
  }

  void drop_sites(const DropoutRule& rule, ScoreTile row, std::span<const Index> keys) const {
    for (Index g = 0; g < buffers_.group; ++g, ++row.corner.head) {
      T* weight = buffers_.weights + g * decode_keys;
      for (const Index key : keys) *weight++ *= rule.keeps(row.site(0, key)) ? static_cast<T>(rule.gain) : 0;
    }
  }

  GatheredRows keys_;
  GatheredRows values_;
};

template <class T>
inline constexpr SelectionKernel<T> selection_kernel{copier<T>, &SelectedDecode<T>::scratch_bytes,
                                                     &SelectedDecode<T>::run_task};
