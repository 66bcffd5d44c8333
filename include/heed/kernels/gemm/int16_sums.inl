// The inner loop of every product of 16-bit integers. A step of its depth is a pair of terms. The sums are exact, and
// so have the same bits in any order and in any Int16Form.
//
// Zen 4 and 5 have two adders beside their two multipliers, which a plain product leaves idle. Winograd (1968) has
//
//   a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1
//
// whose last two terms belong to one row or to one column. Their sums are the corrections, which the packers find. Step
// d of the first third of the depth goes this way with step d of the second, and the last third is multiplied plainly,
// so that two multiplications and two additions do the work of three multiplications. Sums wrap, so only the last must
// fit in 32 bits.

/// The operands of a tile. Element (r, k) of A is `a[r * a_row_stride + k * a_k_stride]`.
template <int Vectors>
struct PairTile {
  const Pair* a;
  Index a_row_stride;
  Index a_k_stride;
  const Pair* b[to_size(Vectors)];
  Index b_k_stride;
  Index depth;
  const Pair* row_corrections;  // `a_row_stride` apart
  Index column_corrections;     // where they lie, from each of `b`
};

template <Int16Form Form, int Rows, int Vectors, bool First, class... Stream>
HEED_INLINE void add_step(PairTile<Vectors>& in, Pairs (*sums)[to_size(Vectors)], Stream&... stream) {
  constexpr bool fused = Form != Int16Form::plain;
  (stream.template step<Vectors * size_of<Pairs>>(), ...);
  Pairs b[to_size(Vectors)];
  HEED_UNROLL
  for (int v = 0; v < Vectors; ++v) b[v] = load(in.b[v]), in.b[v] += in.b_k_stride;
  HEED_UNROLL
  for (int r = 0; r < Rows; ++r) {
    const Pairs a = splat(in.a + r * in.a_row_stride);
    Pairs products[to_size(Vectors)];
    HEED_UNROLL
    for (int v = 0; v < Vectors; ++v)
      products[v] = fused && !First ? fused_dot_add(a, b[v], sums[r][v]) : in_order(dot(a, b[v]));
    HEED_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[r][v] = fused || First ? products[v] : in_order(sums[r][v] + products[v]);
  }
  in.a += in.a_k_stride;
}

/// Starts the sums with the three whole thirds, and moves `in` past them.
template <int Rows, int Vectors, class... Stream>
HEED_INLINE void start_with_thirds(PairTile<Vectors>& in, Pairs (*sums)[to_size(Vectors)], Stream&... stream) {
  HEED_UNROLL
  for (int i = 0; i < Rows * Vectors; ++i) {
    sums[i / Vectors][i % Vectors] =
        splat(in.row_corrections + i / Vectors * in.a_row_stride) + load(in.b[i % Vectors] + in.column_corrections);
  }
  const auto third = static_cast<Index>(static_cast<unsigned>(in.depth) / 3);
  const Pair* a[3] = {in.a, in.a + third * in.a_k_stride, in.a + 2 * third * in.a_k_stride};
  const Index b_apart = third * in.b_k_stride;
  for (Index left = third; left > 0; --left) {
    Pairs b[3][to_size(Vectors)];
    HEED_UNROLL
    for (int i = 0; i < 3; ++i) {
      (stream.template step<Vectors * size_of<Pairs>>(), ...);
      HEED_UNROLL
      for (int v = 0; v < Vectors; ++v) b[i][v] = load(in.b[v] + i * b_apart);
    }
    HEED_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const int other = (r + Rows / 2) % Rows;  // so that the two multiplications into one sum are far apart
      const Pairs first = splat(a[0] + r * in.a_row_stride);
      const Pairs second = splat(a[1] + r * in.a_row_stride);
      const Pairs last = splat(a[2] + other * in.a_row_stride);
      HEED_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        sums[r][v] = crossed_dot_add(first, second, b[0][v], b[1][v], sums[r][v]);
        sums[other][v] = fused_dot_add(last, b[2][v], sums[other][v]);
      }
    }
    HEED_UNROLL
    for (const Pair*& each : a) each += in.a_k_stride;
    HEED_UNROLL
    for (const Pair*& each : in.b) each += in.b_k_stride;
  }
  in.a = a[2];
  HEED_UNROLL
  for (const Pair*& each : in.b) each += 2 * b_apart;
  in.depth -= 3 * third;
}

/// sums[r][v] = row r of A times vector v of B. A `stream`, if given, takes a step for each pair.
template <Int16Form Form, int Rows, int Vectors, class... Stream>
HEED_INLINE void sum_pairs(PairTile<Vectors> in, Pairs (*sums)[to_size(Vectors)], Stream&... stream) {
  // A tile of few rows waits for its loads, and has nothing to gain.
  if constexpr (Form == Int16Form::winograd && Rows >= 4) {
    start_with_thirds<Rows, Vectors>(in, sums, stream...);
  } else {
    add_step<Form, Rows, Vectors, true>(in, sums, stream...);
    --in.depth;
  }
  for (; in.depth > 0; --in.depth) add_step<Form, Rows, Vectors, false>(in, sums, stream...);
}
