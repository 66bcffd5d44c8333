// The floating-point micro-kernel. Its comments are the contract that any other keeps.

/// Reads `region` of a matrix into rows of T that are `stride` apart.
template <class T>
void copy_in(const GemmOperand& from, const Region& region, T* to, Index stride) {
  static_assert(is_supported_float<T>, "heed: a Copier writes only floating types");
  from.for_each_block(region, [&](const MatrixRef& block, const Region& part) {
    copier<ComputeType<T>>.copy(block, rows_of(to + part.row * stride + part.column, stride), part.rows, part.columns);
  });
}

/// B is stored as `Storage`, and widened as it is loaded. `Prefetches` is for the driver, whose operands outgrow L1;
/// those of attention do not.
template <class Storage, bool Prefetches = false>
struct FloatKernel {
  using A = ComputeType<Storage>;  // the packed operands
  using B = Storage;
  using C = ComputeType<Storage>;  // what a tile gives, whatever it sums in: float or double

  /// The rows of the usual tile. It is `tile_vectors` wide, or in the driver `vectors`, which may be one more.
  static constexpr int rows = tile_rows;
  static constexpr int vectors = gemm_vectors;

  /// Optional: whether B may come from beyond L2. The last rows then get one tile, however many they are, which
  /// prefetches as it goes.
  static constexpr bool waits_for_b = Prefetches;

  /// Optional: whether a tile of `tile_vectors` prefetches far enough down its own strips to stream them from memory.
  static constexpr bool prefetches_strips = Prefetches && tile_vectors * lanes<C> * size_of<B> >= 128;

  /// The most terms that the driver gives a tile at once: BLIS's KC.
  static constexpr Index panel_depth = 256;

  /// How many consecutive rows of B are interleaved, because one instruction takes them together. It must divide
  /// `panel_depth`. Packers pad the depth with zeros to a multiple of it; `args.depth` is not rounded up.
  static constexpr Index depth_step = 1;

  /// Writes A(r, k) to `to[r * stride + k]`. If one element holds a panel's whole depth, it is `to[r + k * stride]`.
  ///
  /// A kernel that needs scratch for its packers has a constructor that takes an Arena. One whose packers may leave
  /// some terms out has `leaves_terms` and `add_left_terms`, as Int16Kernel has.
  static void pack_a(const GemmOperand& a, const Region& region, A* to, Index stride) {
    copy_in(a, region, to, stride);
  }

  /// Writes at most one panel of B, as [depth / depth_step][width][depth_step]. A kernel without this takes only a
  /// prepacked B.
  static void pack_b(const GemmOperand& b, const Region& region, B* to, Index width) { copy_in(b, region, to, width); }

  /// sums[r][v] = the sum over k of A(r, k) x vector v of row k of B, added in order of k. It must take any `Rows` up
  /// to 8 or `rows`, and up to 8 `Vectors`. A `stream`, if given, takes a step for each k.
  template <int Rows, int Vectors, class... Stream>
  HEED_FLATTENED static void tile(GemmArgs<FloatKernel> args, Vec<C> (*sums)[to_size(Vectors)], Stream&... stream) {
    // Starting from a product, and not from zeros, lets a tile overlap the stores of the one before. It also doubles
    // the code, so only the tiles that do most of the work start so. The others start from -0, which changes no bit.
    constexpr bool peeled = Rows >= rows;
    if constexpr (peeled) {
      if constexpr (Prefetches) prefetch_c<Rows, Vectors>(args);
      step<Rows, Vectors, true>(args, sums, stream...);
    } else {
      HEED_UNROLL
      for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = splat(C(-0.0));
    }
    for (Index left = args.depth - peeled; left > 0; --left) step<Rows, Vectors, false>(args, sums, stream...);
  }

 private:
  /// One k. A is broadcast an element at a time, so attention can pass it keys and values unpacked.
  template <int Rows, int Vectors, bool First, class... Stream>
  HEED_INLINE static void step(GemmArgs<FloatKernel>& args, Vec<C> (*sums)[to_size(Vectors)], Stream&... stream) {
    (stream.template step<Vectors * lanes<C> * size_of<B>>(), ...);
    Vec<C> b[to_size(Vectors)];
    HEED_UNROLL
    for (int v = 0; v < Vectors; ++v) b[v] = load(args.b_vector(v));
    // From 128 bytes for each k, a panel fills L1, and each tile finds it pushed out by the one before.
    constexpr bool streams = prefetches_strips && Vectors == tile_vectors;
    if constexpr (streams || (Prefetches && Rows >= rows && Vectors * lanes<C> * size_of<B> >= 128)) {
      HEED_UNROLL
      for (int v = 0; v < Vectors; ++v) prefetch<Cache::l1>(args.b_vector(v), (streams ? 64 : 8) * cache_line);
    }
    HEED_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Vec<C> a = splat(args.a[r * args.a_row_stride]);
      HEED_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        if constexpr (First) sums[r][v] = a * b[v];
        if constexpr (!First) sums[r][v] = mul_add(a, b[v], sums[r][v]);
      }
    }
    args.a += args.a_k_stride;
    args.b += args.b_k_stride;
  }
};

template <class Storage>
using FloatArgs = GemmArgs<FloatKernel<Storage>>;

/// A slower product, for attention where a value is not finite. 0 x NaN is NaN, so a hidden key's weight of 0 does not
/// hide its value. Here such a weight is marked as -inf, in A or else in B, and its term is left out. All other terms
/// are summed in the same order as in a tile, so the rows that see no NaN keep their bits.
template <class T>
HEED_NOINLINE void multiply_nan_safe(Epilogue how, const FloatArgs<T> args, Index rows, Index vectors,
                                     bool weights_in_a) {
  constexpr int chains = 4;  // Any so many vectors of C are summed together, to hide the latency.
  for (Index first = 0; first < rows * vectors; first += chains) {
    Vec<T> sums[chains];
    const T* a[chains];
    const T* b[chains];
    HEED_UNROLL
    for (int i = 0; i < chains; ++i) {
      const Index at = min(first + i, rows * vectors - 1);
      sums[i] = zero<T>();
      a[i] = args.a + at / vectors * args.a_row_stride;
      b[i] = args.b_vector(at % vectors);
    }
    for (Index k = 0; k < args.depth; ++k) {
      HEED_UNROLL
      for (int i = 0; i < chains; ++i) {
        const Vec<T> x = splat(a[i][k * args.a_k_stride]);
        const Vec<T> y = load(b[i] + k * args.b_k_stride);
        sums[i] = where_equal(weights_in_a ? x : y, splat(-infinity<T>), sums[i], mul_add(x, y, sums[i]));
      }
    }
    const Vec<T> results[] = {sums[0], sums[1], sums[2], sums[3]};  // A copy, so that `sums` can stay in registers.
    for (Index at = first; at < min(first + chains, rows * vectors); ++at)
      apply_epilogue(how, args, at / vectors, at % vectors, results[at - first]);
  }
}
