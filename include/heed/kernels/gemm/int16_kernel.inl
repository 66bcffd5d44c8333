// The micro-kernel for 16-bit integers, and what its packers share.
//
// Its operands are pairs of integers, so a step of its depth is two terms of a sum. The sums are exact, with or without
// VNNI, and so have the same bits in any order. A caller scales the operands so that no sum can leave 32 bits.

template <bool Vnni>
struct Int16Kernel {
  using A = Pair;
  using B = Pair;
  using C = float;
  static constexpr int rows = tile_rows;
  static constexpr Index depth_step = 1;

  /// Each sum is multiplied by its column's scale, and by its row's if there are any.
  template <int Rows, int Vectors, class... Stream>
  HEED_INLINE static void tile(GemmArgs<Int16Kernel> args, Vec<C> (*results)[to_size(Vectors)], Stream&... stream) {
    Pairs sums[to_size(Rows)][to_size(Vectors)];
    step<Rows, Vectors, true>(args, sums, stream...);
    for (Index left = args.depth - 1; left > 0; --left) step<Rows, Vectors, false>(args, sums, stream...);
    HEED_UNROLL
    for (int r = 0; r < Rows; ++r) {
      HEED_UNROLL
      for (Index v = 0; v < Vectors; ++v) {
        results[r][v] = to_float(sums[r][v]) * load(args.scales + v * lanes<C>);
        if (args.row_scales != nullptr) results[r][v] = results[r][v] * splat(args.row_scales[args.row + r]);
      }
    }
  }

 private:
  template <int Rows, int Vectors, bool First, class... Stream>
  HEED_INLINE static void step(GemmArgs<Int16Kernel>& args, Pairs (*sums)[to_size(Vectors)], Stream&... stream) {
    (stream.template step<Vectors * size_of<Pairs>>(), ...);
    Pairs b[to_size(Vectors)];
    HEED_UNROLL
    for (int v = 0; v < Vectors; ++v) b[v] = load(args.b_vector(v));
    HEED_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Pairs a = splat(args.a + r * args.a_row_stride);
      Pairs products[to_size(Vectors)];
      HEED_UNROLL
      for (int v = 0; v < Vectors; ++v)
        products[v] = Vnni && !First ? fused_dot_add(a, b[v], sums[r][v]) : in_order(dot(a, b[v]));
      HEED_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[r][v] = Vnni || First ? products[v] : in_order(sums[r][v] + products[v]);
    }
    args.a += args.a_k_stride;
    args.b += args.b_k_stride;
  }
};

/// Rounds two products, which must fit in 16 bits. Adding 1.5 x 2^23 leaves the nearest integer in the lowest bits.
HEED_INLINE Pairs round_to_pairs(F first, F first_factor, F second, F second_factor) {
  const F rounder = splat(0x1.8p23F);
  return pair_low_bits(mul_add(first, first_factor, rounder), mul_add(second, second_factor, rounder));
}
