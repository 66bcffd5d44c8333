// The online softmax of one panel.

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

  void find_denominators(const Problem& problem, const ScoreTile& tile, T* to) const {
    for (Index i = 0; i < panel_width<T>; i += lanes<T>)
      store(to + i, where_equal(load(sum + i), zero<T>(), splat(T(1)), load(sum + i)));
    for (HeadPart part(tile); problem.sinks.given() && part.exists(); part.next()) {
      for (Index i = part.lane; i < part.lane + part.tile.queries; ++i)
        to[i] = denominator(problem, part.tile.corner.head, max[i], sum[i]);
    }
  }

  /// The largest score so far, in each lane.
  template <int Vectors>
  HEED_INLINE void find_maxima(const T* scores, Index keys, Vec<T>* top) const {
    Vec<T> other[to_size(Vectors)];  // A second chain, over the keys from the far end.
    HEED_UNROLL
    for (int v = 0; v < Vectors; ++v) top[v] = other[v] = load(max + v * lanes<T>);
    for (Index j = 0; 2 * j < keys; ++j) {
      HEED_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        top[v] = maximum(top[v], load(scores + j * panel_width<T> + v * lanes<T>));
        other[v] = maximum(other[v], load(scores + (keys - 1 - j) * panel_width<T> + v * lanes<T>));
      }
    }
    HEED_UNROLL
    for (int v = 0; v < Vectors; ++v) top[v] = maximum(top[v], other[v]);
  }

  /// Moves vector v on to a new maximum, which shrinks earlier weights by `factor`, and adds the `total` of new ones.
  HEED_INLINE void advance(Index v, Vec<T> top, Vec<T> factor, Vec<T> total) {
    const Index at = v * lanes<T>;
    store(rescale + at, factor);
    store(max + at, top);
    store(sum + at, mul_add(load(sum + at), factor, total));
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
    Vec<T> total[to_size(Vectors)];
    find_maxima<Vectors>(scores, keys, top);
    HEED_UNROLL
    for (int v = 0; v < Vectors; ++v) total[v] = zero<T>();
    constexpr Index together = Vectors < 4 ? 4 / Vectors : 1;
    Index j = 0;
    for (; j + together <= keys; j += together)
      exponentiate<together, Vectors>(scores + j * stride, top, total, weights + j * stride);
    for (; j < keys; ++j) exponentiate<1, Vectors>(scores + j * stride, top, total, weights + j * stride);
    HEED_UNROLL
    for (int v = 0; v < Vectors; ++v) advance(v, top[v], exp_nonpositive(load(max + v * lanes<T>) - top[v]), total[v]);
  }
};
