// The GEMM micro-kernel. `Linear` and attention, forward and backward, multiply with this loop, except for the scores
// in decode:
//
//   for each step k:  C[r][v] += broadcast(A(r, k)) x B[k][v]     for a few rows r and vectors v, all in registers
//
// A is read one element at a time, so it may lie any way round and needs no packing. B and C are rows of whole vectors.
// Each element of C is summed in order of k and then meets the old C once, whatever the shape of the tile
// that holds it: tiling never changes the bits, and long sums are made in blocks, which keeps them accurate.

template <class T, class B = T>
struct GemmArgs {
  const T* a;  // A(r, k) is a[r * a_row + k * a_step]
  Index a_row;
  Index a_step;
  const B* b;  // row k starts at b + k * b_step
  Index b_step;
  T* c;  // row r starts at c + r * c_row
  Index c_row;
  Index depth;                     // at least 1
  const T* rescale = nullptr;      // for Epilogue::rescale, a factor for each column
  Index b_strip = strip_width<T>;  // from one strip of a row of B to the next

  HEED_INLINE const B* b_vector(Index v) const {
    constexpr Index per_strip = strip_width<T> / lanes<T>;
    return b + v / per_strip * b_strip + v % per_strip * lanes<T>;
  }

  HEED_INLINE void skip_rows(Index rows) {
    a += rows * a_row;
    c += rows * c_row;
  }

  /// Unless B is contiguous, `vectors` must be whole strips.
  HEED_INLINE void skip_vectors(Index vectors) {
    b = b_vector(vectors);
    c += vectors * lanes<T>;
  }
};

enum class Epilogue { assign, add, rescale };  // C = AB;  C += AB;  C = C x rescale + AB

template <Epilogue How, class T, class B>
HEED_INLINE void apply_epilogue(const GemmArgs<T, B>& p, Index r, Index v, Vec<T> sum) {
  T* c = p.c + r * p.c_row + v * lanes<T>;
  if constexpr (How == Epilogue::add) sum = sum + load(c);
  if constexpr (How == Epilogue::rescale) sum = mul_add(load(c), load(p.rescale + v * lanes<T>), sum);
  store(c, sum);
}

template <int Rows, int Vectors, bool First, class T, class B, class... Pace>
HEED_INLINE void multiply_step(GemmArgs<T, B>& p, Vec<T> (*sums)[to_size(Vectors)], Pace&... trickle) {
  (trickle.template advance<Vectors * lanes<T> * size_of<B>>(), ...);
  Vec<T> b[to_size(Vectors)];
  HEED_UNROLL
  for (int v = 0; v < Vectors; ++v) b[v] = load(p.b_vector(v));
  HEED_UNROLL
  for (int r = 0; r < Rows; ++r) {
    const Vec<T> a = splat(p.a[r * p.a_row]);
    HEED_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[r][v] = First ? a * b[v] : mul_add(a, b[v], sums[r][v]);
  }
  p.a += p.a_step;
  p.b += p.b_step;
}

template <int Rows, int Vectors, Epilogue How, class T, class B, class... Pace>
HEED_INLINE void multiply_tile(GemmArgs<T, B> p, Pace&... trickle) {
  Vec<T> sums[to_size(Rows)][to_size(Vectors)];
  // Starting from a product, and not from zeroed registers, lets this tile overlap the stores of the one before.
  multiply_step<Rows, Vectors, true>(p, sums, trickle...);
  for (Index k = p.depth - 1; k > 0; --k) multiply_step<Rows, Vectors, false>(p, sums, trickle...);
  HEED_UNROLL
  for (int r = 0; r < Rows; ++r) {
    HEED_UNROLL
    for (int v = 0; v < Vectors; ++v) apply_epilogue<How>(p, r, v, sums[r][v]);
  }
}

/// One tile of `rows` rows, which is at most `Rows`.
template <int Rows, int Vectors, Epilogue How, class T, class B>
HEED_INLINE void multiply_rest(const GemmArgs<T, B>& p, Index rows) {
  if (rows == Rows) return multiply_tile<Rows, Vectors, How>(p);
  if constexpr (Rows > 1) multiply_rest<Rows - 1, Vectors, How>(p, rows);
}

/// Any number of rows, by a fixed number of vectors. Fewer than 8 accumulators wait on the multiplier's latency, so a
/// narrow tile is taller, and a short last tile takes rows from the one before it.
template <int Vectors, Epilogue How, class T, class B>
HEED_INLINE void multiply_down(GemmArgs<T, B> p, Index rows, Lookahead& lookahead) {
  constexpr int tall = tile_rows * Vectors < 8 ? 8 : tile_rows;
  constexpr int rest = tall == 6 ? 5 : tall == 8 ? 4 : 3;
  for (; rows >= tall && (tall != 6 || rows == 6 || rows > 9); rows -= tall, p.skip_rows(tall)) {
    lookahead.advance();
    multiply_tile<tall, Vectors, How>(p);
  }
  for (Index count = 0; rows > 0; rows -= count, p.skip_rows(count)) {
    count = rows <= rest ? rows : 4;
    lookahead.advance();
    multiply_rest<rest, Vectors, How>(p, count);
  }
}

/// A fixed number of rows, by any number of vectors: tiles of `Vectors`, then narrower ones.
template <int Rows, int Vectors, Epilogue How, class T, class B, class... Pace>
HEED_INLINE void multiply_across(GemmArgs<T, B> p, Index vectors, Pace&... trickle) {
  for (; vectors >= Vectors; vectors -= Vectors, p.skip_vectors(Vectors)) {
    multiply_tile<Rows, Vectors, How>(p, trickle...);
  }
  if constexpr (Vectors > 1) multiply_across<Rows, Vectors / 2, How>(p, vectors, trickle...);
}

/// The NaN-safe twin, for when a result was not finite. 0 x NaN is NaN, so a hidden key's weight of 0 does not hide its
/// value. Here such a weight is marked as -inf, in A or else in B, and its term is left out. All other terms are summed
/// in the same order, so the rows that saw nothing bad keep their bits.
template <Epilogue How, class T, class B>
HEED_NOINLINE void multiply_nan_safe(const GemmArgs<T, B>& p, Index rows, Index vectors, bool weights_in_a) {
  for (Index r = 0; r < rows; ++r) {
    for (Index v = 0; v < vectors; ++v) {
      Vec<T> sum = zero<T>();
      for (Index k = 0; k < p.depth; ++k) {
        const Vec<T> a = splat(p.a[r * p.a_row + k * p.a_step]);
        const Vec<T> b = load(p.b_vector(v) + k * p.b_step);
        sum = where_equal(weights_in_a ? a : b, splat(-infinity<T>), sum, mul_add(a, b, sum));
      }
      apply_epilogue<How>(p, r, v, sum);
    }
  }
}
