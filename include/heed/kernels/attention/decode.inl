// Attention for a few queries, where the limit is memory and not arithmetic. The queries of all the heads that share a
// K/V head are the rows of one task, so K and V are read once, in place, and widened in registers. The lanes hold
// features. Reading a block of K asks for that block of V, and reading V asks for the next K, so memory is never idle.

/// One page, so that a block's rows are always evenly spaced.
inline constexpr Index decode_keys = page_tokens;

/// Narrow types do more arithmetic for each line, and cannot spare as many instructions.
template <class S>
using TrickleFor = Trickle<sizeof(S) >= 4 ? 4 : 2>;

template <int Rows, int Keys, bool First, class T, class S>
HEED_INLINE void dot_step(const T* queries, const S* const* key, Index f, Vec<T>* sums, TrickleFor<S>& trickle) {
  trickle.template advance<Keys * lanes<T> * size_of<S>>();
  Vec<T> k[to_size(Keys)];
  HEED_UNROLL
  for (int n = 0; n < Keys; ++n) k[n] = load(key[n] + f);
  HEED_UNROLL
  for (Index r = 0; r < Rows; ++r) {
    const Vec<T> q = in_register(load(queries + f * Rows + r * lanes<T>));
    HEED_UNROLL
    for (int n = 0; n < Keys; ++n) sums[r * Keys + n] = First ? q * k[n] : mul_add(q, k[n], sums[r * Keys + n]);
  }
}

/// scores[row][key] = queries[row] . keys[key], for a tile of rows whose vectors are interleaved. It may write up to 3
/// scores too many in each row.
template <int Rows, class T, class S>
HEED_INLINE void dot_rows(const T* queries, Index width, const Block& keys, Index count, T* scores,
                          TrickleFor<S>& trickle) {
  constexpr Index together = Rows == 4 ? 2 : 4;
  for (Index j = 0; j < count; j += together) {
    const S* key[to_size(together)];
    Vec<T> sums[to_size(Rows * together)];
    HEED_UNROLL
    for (int n = 0; n < together; ++n) key[n] = keys.as<const S>() + min(j + n, count - 1) * keys.row_stride;
    dot_step<Rows, together, true>(queries, key, 0, sums, trickle);
    for (Index f = lanes<T>; f < width; f += lanes<T>) dot_step<Rows, together, false>(queries, key, f, sums, trickle);
    T dots[to_size(Rows * together)];
    HEED_UNROLL
    for (int n = 0; n < Rows * together; n += 4) store_four_sums(dots + n, sums + n);
    HEED_UNROLL
    for (Index r = 0; r < Rows; ++r)
      std::memcpy(scores + r * decode_keys + j, dots + r * together, sizeof(T[to_size(together)]));
  }
}

/// Rows go in tiles of 4, and then of 2 and 1.
constexpr Index rows_in_tile(Index left) { return left >= 4 ? 4 : left >= 2 ? 2 : 1; }

/// The two products, for K or V stored as S.
template <class T, class S>
struct DecodeProducts {
  HEED_NOINLINE static void score(const T* queries, Index rows, Index width, const Block keys, Index count,
                                  const Wanted& wanted, T* scores) {
    TrickleFor<S> trickle(wanted);
    Index r = 0;
    for (; r + 4 <= rows; r += 4)
      dot_rows<4, T, S>(queries + r * width, width, keys, count, scores + r * decode_keys, trickle);
    for (; r + 2 <= rows; r += 2)
      dot_rows<2, T, S>(queries + r * width, width, keys, count, scores + r * decode_keys, trickle);
    if (r < rows) dot_rows<1, T, S>(queries + r * width, width, keys, count, scores + r * decode_keys, trickle);
  }

  HEED_NOINLINE static void add(const T* weights, Index rows, Index width, const Block values, Index count,
                                const Wanted& wanted, T* outputs) {
    TrickleFor<S> trickle(wanted);
    GemmArgs<T, S> p{weights, decode_keys, 1, values.as<const S>(), values.row_stride, outputs, width, count};
    const Index vectors = width / lanes<T>;
    for (; rows >= 4; rows -= 4, p.skip_rows(4)) multiply_across<4, tile_vectors, Epilogue::add>(p, vectors, trickle);
    for (; rows >= 2; rows -= 2, p.skip_rows(2)) multiply_across<2, 4, Epilogue::add>(p, vectors, trickle);
    if (rows == 1) multiply_across<1, 8, Epilogue::add>(p, vectors, trickle);
  }
};

template <class T>
struct Products {
  decltype(&DecodeProducts<T, T>::score) score;
  decltype(&DecodeProducts<T, T>::add) add;

  using Finder = Products (*)(Element type);

  /// A program whose keys and values are never `Narrow` compiles only one pair of the four.
  template <bool Narrow>
  static Products find([[maybe_unused]] Element type) {
    if constexpr (Narrow && std::is_same_v<T, float> && widens_in_registers) {
      if (type == Element::f16) return of<Eigen::half>();
      if (type == Element::bf16) return of<Eigen::bfloat16>();
      if (type == Element::i8) return of<std::int8_t>();
    }
    return of<T>();
  }

  template <class S>
  static Products of() {
    return {&DecodeProducts<T, S>::score, &DecodeProducts<T, S>::add};
  }
};

/// The state of some rows over some keys: unnormalised outputs, and each row's maximum and sum.
template <class T>
struct Partial {
  T* outputs;  // [row][value features, in whole vectors]
  T* max;
  T* sum;

  static Index width(const Shape& shape) { return round_up(shape.value_features, lanes<T>); }
  static Index size(const Shape& shape, Index rows) { return round_up(rows * (width(shape) + 2), strip_width<T>); }
  static Partial at(T* memory, const Shape& shape, Index rows) {
    return {memory, memory + rows * width(shape), memory + rows * (width(shape) + 1)};
  }
};

template <class T>
class Decode {
 public:
  HEED_NOINLINE Decode(Arena& arena, const Shape& shape, Index queries, typename Products<T>::Finder products = nullptr)
      : products_(products),
        width_(round_up(max(shape.features, 1), lanes<T>)),
        value_width_(Partial<T>::width(shape)),
        group_(shape.group()),
        queries_(queries),
        rows_(group_ * queries) {
    rows_of_q_ = arena.take<T>(rows_ * width_);
    packed_ = arena.take<T>(rows_ * width_);
    scores_ = arena.take<T>(rows_ * decode_keys);
    weights_ = arena.take<T>(rows_ * decode_keys);
    lane_sums_ = arena.take<T>(rows_ * lanes<T>);
    own_ = arena.take<T>(Partial<T>::size(shape, rows_));
    masks_ = arena.take<TileMask>(group_ + 1);
    spare_ = arena.take<T>(spare_size);
    staged_ = arena.take<T>(decode_keys * max(width_, value_width_));
  }

  /// Room for one Partial.
  T* own_memory() const { return own_; }

  /// Attends to the keys in [begin, end), which are multiples of a block.
  void run(const Problem& problem, const Operands& operands, Index batch, Index kv_head, Index begin, Index end,
           const Partial<T>& state) {
    const Placement& place = problem.sequence(batch).queries;
    if (problem.features < width_) fill_vectors(rows_of_q_, rows_ * width_, T(0));
    for (Index g = 0; g < group_; ++g) {
      gather(place.block(operands.q, kv_head * group_ + g, 0), queries_, problem.features,
             rows_of_q_ + g * queries_ * width_, width_, static_cast<T>(problem.query_factor()));
    }
    for (Index first = 0, count = 0; first < rows_; first += count) {
      count = rows_in_tile(rows_ - first);
      for (Index r = 0; r < count; ++r) {
        for (Index f = 0; f < width_; f += lanes<T>)
          store(packed_ + first * width_ + f * count + r * lanes<T>, load(rows_of_q_ + (first + r) * width_ + f));
      }
    }
    std::uninitialized_default_construct_n(masks_, group_ + 1);
    for (const bool nan_safe : {false, true}) {
      sweep(problem, operands, batch, kv_head, begin, end, state, nan_safe);
      Vec<T> check = zero<T>();
      for (Index i = 0; i < rows_ * value_width_; i += lanes<T>) check = check + load(state.outputs + i) * zero<T>();
      if (sum_of_lanes(check) == 0) break;
    }
  }

  /// Merges consecutive Partials in order, into the first, and writes the result.
  void write(const Problem& problem, const Operands& operands, Index batch, Index kv_head, T* memory,
             Index pieces) const {
    const Placement& place = problem.sequence(batch).queries;
    const Partial<T> total = Partial<T>::at(memory, problem, rows_);
    for (Index piece = 1; piece < pieces; ++piece) {
      merge_into(total, Partial<T>::at(memory + piece * Partial<T>::size(problem, rows_), problem, rows_));
    }
    for (Index g = 0, r = 0; g < group_; ++g) {
      const Index head = kv_head * group_ + g;
      for (Index i = 0; i < queries_; ++i, ++r) {
        const Vec<T> divisor = splat(denominator(problem, head, total.max[r], total.sum[r]));
        T* output = total.outputs + r * value_width_;
        for (Index f = 0; f < value_width_; f += lanes<T>) store(output + f, load(output + f) / divisor);
        if (operands.max.given()) write_state(operands, place, head, i, total.max[r], total.sum[r]);
      }
      scatter(total.outputs + g * queries_ * value_width_, value_width_, queries_, problem.value_features,
              place.block(operands.out, head, 0));
    }
  }

 private:
  void sweep(const Problem& problem, const Operands& operands, Index batch, Index kv_head, Index begin, Index end,
             const Partial<T>& state, bool nan_safe) {
    fill_vectors(state.outputs, rows_ * value_width_, T(0));
    fill_vectors(lane_sums_, rows_ * lanes<T>, T(0));
    std::fill_n(state.max, rows_, no_maximum<T>);

    const Sequence& sequence = problem.sequence(batch);
    const KeyRange range(problem.band, sequence, 0, queries_);
    const Tile tile = problem.tile(batch, kv_head * group_, 0, queries_);
    for (Index key = range.next(begin), stop = 0; key < min(end, range.end); key = range.next(stop)) {
      stop = range.stop(key, decode_keys);
      const Index after = range.next(stop);
      const Tile next =
          after < range.end ? tile.with_keys(after, range.stop(after, decode_keys)) : tile.with_keys(key, key);
      const TileMask& mask = find_masks(problem, tile.with_keys(key, stop));
      for (Tile run = tile.with_keys(key, key); mask.next_run(run);) {
        attend(problem, operands, kv_head, run, next, state, nan_safe);
      }
    }
    for (Index r = 0; r < rows_; ++r) state.sum[r] = sum_of_lanes(load(lane_sums_ + r * lanes<T>));
  }

  /// Finds each head's mask, and returns one that shows the keys that any of them does.
  const TileMask& find_masks(const Problem& problem, Tile block) {
    masks_[0].find(problem, block);
    if (group_ == 1 || !problem.masks_differ_by_head()) return masks_[0];
    masks_[group_] = masks_[0];
    for (Index g = 1; g < group_; ++g) {
      ++block.corner.head;
      masks_[g].find(problem, block);
      masks_[group_].add_keys_of(masks_[g]);
    }
    return masks_[group_];
  }

  Scores<T> scores_of(Tile run, Index g) const {
    run.corner.head += g;
    return {scores_ + g * queries_ * decode_keys, decode_keys, true, run};
  }

  void attend(const Problem& problem, const Operands& operands, Index kv_head, const Tile& run, const Tile& next,
              const Partial<T>& state, bool nan_safe) {
    const Placement& place = problem.sequence(run.corner.batch).keys;
    const Block keys = place.block(operands.k.values, kv_head, run.corner.key);
    const Block values = place.block(operands.v.values, kv_head, run.corner.key);

    if (operands.k.scales.given()) {  // The hardware would not foresee these few lines.
      for (Index at = 0; at < decode_keys * size_of<float>; at += cache_line) {
        prefetch(place.block(operands.v.scales, kv_head, run.corner.key).data, at);
        prefetch(place.block(operands.k.scales, kv_head, next.corner.key).data, at);
      }
    }
    const Block k = readable(keys, run.keys, problem.features, problem.additive != nullptr);
    if (problem.additive != nullptr) {
      score_additively(problem, {k.as<const T>(), k.row_stride}, run.keys);
    } else {
      products_(k.type).score(
          packed_, rows_, width_, k, run.keys,
          ask_for(values, run.keys, problem.value_features, run.keys * width_ * element_size(k.type)), scores_);
    }
    for (Index r = 0; r < rows_; ++r) pad(r, run.keys, 0);
    if (operands.k.scales.given())
      scale_columns(scores_, place.block(operands.k.scales, kv_head, run.corner.key), run.keys);
    for (Index g = 0; g < group_; ++g) {
      finish_scores(problem, masks_[problem.masks_differ_by_head() ? g : 0], scores_of(run, g), spare_);
    }

    for (Index r = 0; r < rows_; ++r) update_softmax(r, run.keys, state);
    if (operands.v.scales.given())
      scale_columns(weights_, place.block(operands.v.scales, kv_head, run.corner.key), run.keys);
    for (Index g = 0; g < group_ && (nan_safe || problem.dropout.active()); ++g) {
      T* weights = weights_ + g * queries_ * decode_keys;
      if (problem.dropout.active()) drop_weights(problem.dropout, scores_of(run, g).in(weights));
      if (nan_safe) mark_hidden(scores_of(run, g), weights);
    }

    const Block v = readable(values, run.keys, problem.value_features, nan_safe);
    if (nan_safe) {
      const GemmArgs<T> p{weights_,      decode_keys,  1,       v.as<const T>(), v.row_stride,
                          state.outputs, value_width_, run.keys};
      multiply_nan_safe<Epilogue::add>(p, rows_, value_width_ / lanes<T>, true);
    } else {
      const Block next_keys = place.block(operands.k.values, kv_head, next.corner.key);
      const Wanted wanted =
          ask_for(next_keys, next.keys, problem.features, run.keys * value_width_ * element_size(v.type));
      products_(v.type).add(weights_, rows_, value_width_, v, run.keys, wanted, state.outputs);
    }
  }

  void score_additively(const Problem& problem, Rows<T> keys, Index count) const {
    const auto* weights = static_cast<const T*>(problem.additive);
    for (Index r = 0; r < rows_; ++r) {
      for (Index j = 0; j < count; ++j) {
        Vec<T> sum = zero<T>();
        for (Index f = 0; f < width_; f += lanes<T>) {
          sum = mul_add(load(weights + f),
                        hyperbolic_tangent(load(rows_of_q_ + r * width_ + f) + load(keys.row(j) + f)), sum);
        }
        scores_[r * decode_keys + j] = sum_of_lanes(sum) * static_cast<T>(problem.scale);
      }
    }
  }

  /// Fetches a block during a product that reads `read` bytes for each tile of rows. Rows with gaps are asked for at
  /// once.
  Wanted ask_for(const Block& block, Index count, Index features, Index read) const {
    const Index bytes = features * element_size(block.type);
    const Index tiles = rows_ / 4 + rows_ % 4 / 2 + rows_ % 2;
    if (block.row_stride == features) return {block.data, count * bytes, max(tiles * read, 1)};
    for (Index j = 0; j < count && block.column_stride == 1; ++j) {
      for (Index at = 0; at < bytes; at += cache_line) prefetch(block.at(j, 0), at);
    }
    return {block.data, 0, 1};
  }

  /// The block itself if its rows are whole vectors that widen to T, and else a padded copy.
  Block readable(const Block& block, Index count, Index features, bool as_compute_type) const {
    const bool widens =
        block.type == element_of<T> || (std::is_same_v<T, float> && widens_in_registers && !as_compute_type);
    if (widens && block.column_stride == 1 && features > 0 && features % lanes<T> == 0) return block;
    const Index stride = round_up(max(features, 1), lanes<T>);
    if (features < stride) fill_vectors(staged_, count * stride, T(0));
    gather(block, count, features, staged_, stride);
    return rows_of(staged_, stride);
  }

  /// Fills the lanes of a row of scores that lie past its last key.
  void pad(Index r, Index count, T value) const {
    if (count % lanes<T> == 0) return;
    T* last = scores_ + r * decode_keys + count - count % lanes<T>;
    store(last, where_bits(bits_below(count % lanes<T>), load(last), splat(value)));
  }

  /// An int8 token's scale multiplies its one score or weight, and not its many features.
  void scale_columns(T* lines, const Block& scales, Index count) const {
    gather(rows_of(scales.as<const float>(), 0), 1, count, spare_, 0);
    std::fill(spare_ + count, spare_ + round_up(count, lanes<T>), T(0));
    for (Index r = 0; r < rows_; ++r, lines += decode_keys) {
      for (Index j = 0; j < count; j += lanes<T>) store(lines + j, load(lines + j) * load(spare_ + j));
    }
  }

  void update_softmax(Index r, Index count, const Partial<T>& state) const {
    pad(r, count, -infinity<T>);
    const T* scores = scores_ + r * decode_keys;
    T* weights = weights_ + r * decode_keys;
    Vec<T> top = load(scores);
    for (Index j = lanes<T>; j < count; j += lanes<T>) top = maximum(top, load(scores + j));
    Vec<T> sum = load(lane_sums_ + r * lanes<T>);
    const T max = largest_lane(top);
    if (max > state.max[r]) {
      const Vec<T> factor = exp_nonpositive(splat(state.max[r] - max));
      scale_vectors(state.outputs + r * value_width_, value_width_, first_lane(factor));
      sum = sum * factor;
      state.max[r] = max;
    }
    top = splat(state.max[r]);
    Vec<T> total = zero<T>();
    for (Index j = 0; j < count; j += lanes<T>) {
      const Vec<T> weight = exp_nonpositive(load(scores + j) - top);
      store(weights + j, weight);
      total = total + weight;
    }
    store(lane_sums_ + r * lanes<T>, sum + total);
  }

  void merge_into(const Partial<T>& a, const Partial<T>& b) const {
    for (Index r = 0; r < rows_; ++r) {
      const T max = a.max[r] > b.max[r] ? a.max[r] : b.max[r];
      const Vec<T> a_share = exp_nonpositive(splat(a.max[r] - max));
      const Vec<T> b_share = exp_nonpositive(splat(b.max[r] - max));
      for (Index f = r * value_width_; f < (r + 1) * value_width_; f += lanes<T>) {
        store(a.outputs + f, mul_add(load(a.outputs + f), a_share, load(b.outputs + f) * b_share));
      }
      a.max[r] = max;
      a.sum[r] = a.sum[r] * first_lane(a_share) + b.sum[r] * first_lane(b_share);
    }
  }

  typename Products<T>::Finder products_;
  Index width_;  // features, in whole vectors
  Index value_width_;
  Index group_;
  Index queries_;
  Index rows_;    // by head, then by query
  T* rows_of_q_;  // [row][feature], scaled
  T* packed_;     // the same, with the vectors of each tile of rows interleaved
  T* scores_;     // [row][key]
  T* weights_;    // [row][key]
  T* lane_sums_;  // [row][lane]
  T* own_;
  TileMask* masks_;
  T* spare_;
  T* staged_;
};
