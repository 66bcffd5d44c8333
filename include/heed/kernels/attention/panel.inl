// The steps of attention for one panel of queries. Here Q is the B of a product: it is transposed once, so that each
// query has a SIMD lane, and K is the A. So both products read K and V an element at a time, with no need to pack them,
// and softmax never reduces across a vector:
//
//   scores[key][query]     = sum over features of K[key][feature] x panel[feature][query]
//   output[feature][query] = sum over keys     of V[key][feature] x weights[key][query]

static_assert(max_tile_queries % panel_width<float> == 0);

/// A panel that is at most half full is computed at half the width.
inline constexpr int half_panel_vectors = has_edge_kernels ? tile_vectors / 2 : tile_vectors;

template <class T>
HEED_INLINE bool is_half_panel(const ScoreTile& tile) {
  return has_edge_kernels && 2 * tile.queries <= panel_width<T>;
}

template <class T>
Index vectors_of(const ScoreTile& tile) {
  return is_half_panel<T>(tile) ? half_panel_vectors : tile_vectors;
}

/// How many features of these rows can be transposed in registers, in squares of lanes x lanes. A Copier does the rest.
template <class T>
Index square_features(const MatrixRef& rows, Index features) {
  return rows.type == element_of<T> && rows.column_stride == 1 ? features - features % lanes<T> : 0;
}

/// Writes `factor` times a tile's queries, transposed, as [feature][lane]. Unused lanes get harmless values.
template <class T>
void pack_panel(const AnyView& array, const Placement& place, const ScoreTile& tile, T factor, T* panel) {
  constexpr int width = lanes<T>;
  const MatrixRef rows = place.block(array, tile.corner.head, tile.corner.query);
  const Index features = array.extents[3];
  const Index whole = square_features<T>(rows, features);
  for (Index first = 0; whole > 0 && first < vectors_of<T>(tile) * width; first += width) {
    const T* row[to_size(width)];
    HEED_UNROLL
    for (int i = 0; i < width; ++i) row[i] = rows.as<const T>() + min(first + i, tile.queries - 1) * rows.row_stride;
    for (Index f = 0; f < whole; f += width) {
      Vec<T> square[to_size(width)];
      HEED_UNROLL
      for (int i = 0; i < width; ++i) square[i] = load(row[i] + f) * splat(factor);
      transpose(square);
      HEED_UNROLL
      for (int i = 0; i < width; ++i) store(panel + (f + i) * panel_width<T> + first, square[i]);
    }
  }
  if (whole == features) return;
  T* rest = panel + whole * panel_width<T>;
  if (tile.queries < panel_width<T>) fill_vectors(rest, (features - whole) * panel_width<T>, T(0));
  copy_in(rows.from(0, whole).transposed(), features - whole, tile.queries, rest, panel_width<T>, factor);
}

/// Writes a panel, each lane divided by its divisor, to a tile's rows, and says whether it was all finite.
template <class T>
bool unpack_panel(T* panel, const T* divisors, const ScoreTile& tile, const MatrixRef& rows, Index features) {
  constexpr int width = lanes<T>;
  const Index whole = square_features<T>(rows, features);
  Vec<T> all_checks = zero<T>();
  for (Index first = 0; first < tile.queries; first += width) {
    const Vec<T> divisor = load(divisors + first);
    Vec<T> check = zero<T>();  // x - x is 0 for a finite x, and else NaN.
    T* row[to_size(width)];
    HEED_UNROLL
    for (int i = 0; i < width; ++i)
      row[i] = whole == 0 ? nullptr : rows.as<T>() + min(first + i, tile.queries - 1) * rows.row_stride;
    for (Index f = 0; f < whole; f += width) {
      Vec<T> square[to_size(width)];
      Vec<T> total = zero<T>();  // If only this sum overflows, the NaN-safe path runs for nothing, which is harmless.
      HEED_UNROLL
      for (int i = 0; i < width; ++i) {
        square[i] = load(panel + (f + i) * panel_width<T> + first);
        total = total + square[i];
        square[i] = square[i] / divisor;
      }
      check = check + (total - total);
      transpose(square);
      // Unused lanes point at the last query's row. Storing in reverse lets that query's own lane come last.
      HEED_UNROLL
      for (int i = width - 1; i >= 0; --i) store(row[i] + f, square[i]);
    }
    for (T* at = panel + whole * panel_width<T>; at < panel + features * panel_width<T>; at += panel_width<T>) {
      const Vec<T> sum = load(at + first);
      check = check + (sum - sum);
      store(at + first, sum / divisor);
    }
    all_checks = all_checks + where_bits(bits_below(tile.queries - first), check, zero<T>());
  }
  if (whole < features)
    copy_out(panel + whole * panel_width<T>, panel_width<T>, features - whole, tile.queries,
             rows.from(0, whole).transposed());
  return sum_of_lanes(all_checks) == 0;
}

/// result[key][lane] = rows[key] . panel[...][lane]
template <class T>
HEED_NOINLINE void dot_with_panel(Rows<T> rows, const ScoreTile& tile, const T* panel, Index features, T* result,
                                  Prefetcher& prefetcher) {
  if (features == 0) return fill_vectors(result, tile.keys * panel_width<T>, T(0));
  const FloatArgs<T> product{rows.data, rows.stride, 1, panel, panel_width<T>, result, panel_width<T>, features};
  if (is_half_panel<T>(tile)) {
    multiply_row_tiles<half_panel_vectors, Epilogue::assign>(product, tile.keys, prefetcher);
  } else {
    multiply_row_tiles<tile_vectors, Epilogue::assign>(product, tile.keys, prefetcher);
  }
}

/// The scores of some keys against a panel of queries, before any option: dot products, or Bahdanau's additive score.
template <class T>
void score_panel(const Problem& problem, Rows<T> keys, const T* panel, const Scores<T>& scores,
                 Prefetcher& prefetcher) {
  if (problem.bahdanau_vector == nullptr)
    return dot_with_panel(keys, scores.tile, panel, problem.features, scores.data, prefetcher);
  const auto* a = static_cast<const T*>(problem.bahdanau_vector);
  for (Index j = 0; j < scores.tile.keys; ++j) {
    for (Index i = 0; i < vectors_of<T>(scores.tile) * lanes<T>; i += lanes<T>) {
      Vec<T> sum = zero<T>();
      for (Index f = 0; f < problem.features; ++f) {
        sum =
            mul_add(splat(a[f]), hyperbolic_tangent(load(panel + f * panel_width<T> + i) + splat(keys.row(j)[f])), sum);
      }
      store(scores.row(j) + i, sum * splat(static_cast<T>(problem.scale)));
    }
  }
}

/// panel[feature][lane] = panel[feature][lane] x rescale[lane] + the sum over keys of rows[key][feature] x
/// weights[key][lane]
template <class T>
HEED_NOINLINE void add_to_panel(Rows<T> rows, const ScoreTile& tile, const T* weights, const T* rescale, Index features,
                                bool nan_safe, T* panel, Prefetcher& prefetcher) {
  const FloatArgs<T> product{rows.data,      1,         rows.stride, weights, panel_width<T>, panel,
                             panel_width<T>, tile.keys, rescale};
  if (nan_safe) {
    multiply_nan_safe<Epilogue::rescale>(product, features, vectors_of<T>(tile), false);
  } else if (is_half_panel<T>(tile)) {
    multiply_row_tiles<half_panel_vectors, Epilogue::rescale>(product, features, prefetcher);
  } else {
    multiply_row_tiles<tile_vectors, Epilogue::rescale>(product, features, prefetcher);
  }
}

/// The online softmax of one panel.
template <class T>
struct PanelSoftmax {
  T max[to_size(panel_width<T>)];
  T sum[to_size(panel_width<T>)];
  T rescale[to_size(panel_width<T>)];  // what the last update multiplied earlier weights by

  /// The maximum starts finite, so that a row with nothing visible yet never works out inf - inf.
  void reset() {
    fill_vectors(max, panel_width<T>, lowest<T>);
    fill_vectors(sum, panel_width<T>, T(0));
  }

  void find_denominators(const Problem& problem, Index head, T* to) const {
    if (problem.sinks.given()) {
      for (Index i = 0; i < panel_width<T>; ++i) to[i] = denominator(problem, head, max[i], sum[i]);
    } else {
      for (Index i = 0; i < panel_width<T>; i += lanes<T>)
        store(to + i, where_equal(load(sum + i), zero<T>(), splat(T(1)), load(sum + i)));
    }
  }

  /// Takes in a tile of scores, and writes exp(score - max) to `weights`, which may be the same buffer.
  void update(const Scores<T>& scores, T* weights) {
    if (is_half_panel<T>(scores.tile)) return update<half_panel_vectors>(scores.data, scores.tile.keys, weights);
    update<tile_vectors>(scores.data, scores.tile.keys, weights);
  }

 private:
  template <int Keys, int Vectors>
  HEED_INLINE static void exponentiate(const T* scores, const Vec<T>* top, Vec<T>* total, T* weights) {
    Vec<T> x[to_size(Index{Keys} * Vectors)];
    HEED_UNROLL
    for (Index i = 0; i < Index{Keys} * Vectors; ++i)
      x[i] = load(scores + i / Vectors * panel_width<T> + i % Vectors * lanes<T>) - top[i % Vectors];
    exp_nonpositive<Keys * Vectors>(x);
    HEED_UNROLL
    for (Index i = 0; i < Index{Keys} * Vectors; ++i) {
      store(weights + i / Vectors * panel_width<T> + i % Vectors * lanes<T>, x[i]);
      total[i % Vectors] = total[i % Vectors] + x[i];
    }
  }

  template <int Vectors>
  HEED_NOINLINE void update(const T* scores, Index keys, T* weights) {
    constexpr Index stride = panel_width<T>;
    Vec<T> top[to_size(Vectors)];
    Vec<T> other[to_size(Vectors)];  // A second chain, over the keys from the far end.
    Vec<T> total[to_size(Vectors)];
    HEED_UNROLL
    for (int v = 0; v < Vectors; ++v) top[v] = other[v] = load(max + v * lanes<T>);
    for (Index j = 0; 2 * j < keys; ++j) {
      HEED_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        top[v] = maximum(top[v], load(scores + j * stride + v * lanes<T>));
        other[v] = maximum(other[v], load(scores + (keys - 1 - j) * stride + v * lanes<T>));
      }
    }
    HEED_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      top[v] = maximum(top[v], other[v]);
      total[v] = zero<T>();
    }
    constexpr Index together = Vectors < 4 ? 4 / Vectors : 1;
    Index j = 0;
    for (; j + together <= keys; j += together)
      exponentiate<together, Vectors>(scores + j * stride, top, total, weights + j * stride);
    for (; j < keys; ++j) exponentiate<1, Vectors>(scores + j * stride, top, total, weights + j * stride);
    HEED_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const Index at = v * lanes<T>;
      const Vec<T> factor = exp_nonpositive(load(max + at) - top[v]);
      store(rescale + at, factor);
      store(max + at, top[v]);
      store(sum + at, mul_add(load(sum + at), factor, total[v]));
    }
  }
};
