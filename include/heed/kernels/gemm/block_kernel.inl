// The micro-kernel for Q8 and Q4 weights. Each block is summed in integers, scaled, and added in float.

template <class Block, class Dot>
struct BlockKernel {
  using A = InputBlock<Dot>;
  using B = Block;
  using C = float;
  static constexpr int rows = tile_rows;
  static constexpr int vectors = tile_vectors;
  static constexpr Index panel_depth = 1024;
  static constexpr Index depth_step = 1;

  static void pack_a(const GemmOperand& a, const Region& region, A* to, Index stride) {
    a.for_each_block(region, [&](const MatrixRef& block, const Region& part) {
      round_matrix(block, part.rows, part.columns, to + part.row * stride, stride);
    });
  }

  /// With AVX2's 16 registers, a tile that widens as it goes has to spill its sums.
  static constexpr bool widens = lanes<C> == 8 && requires { typename Dot::Widened; };

  /// The bytes that `widened` writes.
  static constexpr Index widened_bytes() requires(widens) {
    return panel_depth / block_terms * size_of<typename Dot::Widened>;
  }

  /// Widens a panel into `scratch`, and returns the same product with that as its B.
  static auto widened(const GemmArgs<BlockKernel>& args, void* scratch) requires(widens) {
    auto* panel = static_cast<typename Dot::Widened*>(scratch);
    Dot::widen(args.b + args.column / block_columns * args.b_strip_stride, args.column % block_columns,
               args.depth / B::depth, panel);
    GemmArgs<BlockKernel<typename Dot::Widened, Dot>> result{args.a, args.a_row_stride, 1,         panel, 0,
                                                             args.c, args.c_row_stride, args.depth};
    result.old_c = args.old_c;
    result.old_c_row_stride = args.old_c_row_stride;
    return result;
  }

  /// A tile lies within one strip, or starts where one does.
  template <int Rows, int Vectors, class... Stream>
  HEED_INLINE static void tile(GemmArgs<BlockKernel> args, Vec<C> (*results)[to_size(Vectors)], Stream&... stream) {
    args.b += to_size(args.column) / block_columns * to_size(args.b_strip_stride);
    args.column = Vectors * lanes<C> >= block_columns ? 0 : args.column & (block_columns - 1);
    HEED_UNROLL
    for (int i = 0; i < Rows * Vectors; ++i) results[i / Vectors][i % Vectors] = zero<C>();
    for (Index left = args.depth; left > 0; left -= B::depth, ++args.a, ++args.b) {
      Sum sums[to_size(Rows)][to_size(Vectors)];
      HEED_UNROLL
      for (int i = 0; i < Rows * Vectors; ++i)
        sums[i / Vectors][i % Vectors] = Dot::begin(&args.a[i / Vectors * args.a_row_stride].start);
      if constexpr (Rows == 1 && Vectors * lanes<C> >= block_columns && sizeof...(Stream) == 0) {
        stream_block<Vectors>(args, sums);
      } else {
        _Pragma("GCC unroll 1") for (int word = 0; word < B::depth; ++word)
            step<Rows, Vectors>(args, word, sums, stream...);
      }
      add_block<Rows, Vectors>(args, sums, results);
    }
  }

 private:
  using Sum = typename Dot::Sum;

  HEED_INLINE static const B& block_of(const GemmArgs<BlockKernel>& args, int v) {
    return args.b[v * lanes<C> / block_columns * args.b_strip_stride];
  }
  HEED_INLINE static Index column_of(const GemmArgs<BlockKernel>& args, int v) {
    return args.column + v * lanes<C> % block_columns;
  }

  template <int Rows, int Vectors, class... Stream>
  HEED_INLINE static void step(const GemmArgs<BlockKernel>& args, int word, Sum (*sums)[to_size(Vectors)],
                               Stream&... stream) {
    (stream.template step<Vectors * lanes<C> * 4>(), ...);
    decltype(+args.b->words[0]) words[to_size(Vectors)];
    HEED_UNROLL
    for (int v = 0; v < Vectors; ++v) words[v] = block_of(args, v).words[word] + column_of(args, v);
    HEED_UNROLL
    for (int part = 0; part < Dot::parts; ++part) {
      decltype(Dot::weights(words[0], 0)) weights[to_size(Vectors)];
      HEED_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const auto inputs = Dot::inputs(args.a[r * args.a_row_stride].integers, word, part);
        HEED_UNROLL
        for (int v = 0; v < Vectors; ++v) {
          if (r == 0) weights[v] = Dot::weights(words[v], part);
          sums[r][v] = in_order(Dot::add(weights[v], inputs, sums[r][v]));
        }
      }
    }
  }

  /// One row waits for memory, and has too many instructions for the CPU to look far enough ahead by itself. A lone
  /// strip is prefetched some way on, which runs into the next. Of several, each prefetches the one that follows them.
  template <int Vectors>
  HEED_INLINE static void stream_block(const GemmArgs<BlockKernel>& args, Sum (*sums)[to_size(Vectors)]) {
    constexpr Index strips = Vectors * lanes<C> / block_columns;
    const Index strip_bytes = args.b_strip_stride * size_of<B>;
    static_assert(size_of<B> <= (2 * B::depth + 1) * cache_line);  // a line of scales, and then two for each word
    constexpr Index lone_distance = 6144;                          // bytes
    const Index ahead = strips == 1 ? lone_distance : strips * strip_bytes;
    HEED_UNROLL
    for (int word = 0; word < B::depth; ++word) {
      HEED_UNROLL
      for (Index strip = 0; strip < strips; ++strip) {
        HEED_UNROLL
        for (Index line = word == 0 ? 0 : 2 * word + 1; line <= 2 * word + 2; ++line)
          prefetch<strips == 1 ? Cache::l1 : Cache::l2>(args.b, strip * strip_bytes + ahead + line * cache_line);
      }
      step<1, Vectors>(args, word, sums);
    }
  }

  template <int Rows, int Vectors>
  HEED_INLINE static void add_block(const GemmArgs<BlockKernel>& args, Sum (*sums)[to_size(Vectors)],
                                    Vec<C> (*results)[to_size(Vectors)]) {
    Vec<C> scales[to_size(Vectors)];
    HEED_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const A& inputs = args.a[r * args.a_row_stride];
      HEED_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        if (r == 0) scales[v] = load(block_of(args, v).scales + column_of(args, v));
        const Vec<C> sum = mul_add(Dot::end(sums[r][v], &inputs.start), splat(inputs.scale), splat(inputs.bias));
        results[r][v] = mul_add(sum, scales[v], results[r][v]);
      }
    }
  }
};
