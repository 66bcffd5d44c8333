// The macro-kernel: loops that cover a block of C with register tiles. The GEMM driver and the attention kernels both
// call them. A micro-kernel is a policy that multiplies one such tile; float_kernel.inl has the contract.
//
// Each element of a product is summed in order of depth, and then added to C once, whichever tile it falls in. So the
// tiling never changes a bit, and a caller that cuts the depth into blocks gets blocked sums, which stay accurate.

/// The columns of a micro-kernel's usual tile: BLIS's NR. A panel is so many columns of B or C.
template <class T>
inline constexpr Index panel_width = Index{lanes<T>} * tile_vectors;

/// C = AB;  C += AB;  C = C x rescale + AB, with a factor for each column or for each row
enum class Epilogue { assign, add, rescale, rescale_rows };

/// Where the operands of a block lie. A may have any strides; a row of B or C is whole vectors.
template <class Kernel>
struct GemmArgs {
  using C = typename Kernel::C;

  const typename Kernel::A* a;  // A(r, k) is a[r * a_row_stride + k * a_k_stride]
  Index a_row_stride;
  Index a_k_stride;
  const typename Kernel::B* b;  // row k starts at b + k * b_k_stride
  Index b_k_stride;
  C* c;  // row r starts at c + r * c_row_stride
  Index c_row_stride;
  Index depth;  // at least 1
  const C* rescale = nullptr;
  const C* scales = nullptr;              // of B, where they lie apart from it; its micro-kernel applies them
  const C* row_scales = nullptr;          // of A
  const Pair* row_corrections = nullptr;  // of A, for Winograd's identity
  Index b_strip_stride = strip_width<C> * Kernel::depth_step;  // from one strip of B's columns to the next
  const C* old_c = c;  // What an epilogue reads as C may lie elsewhere: a row of biases, say, with a stride of 0.
  Index old_c_row_stride = c_row_stride;
  Index row = 0;     // how many rows were skipped, which says where a row's factors are
  Index column = 0;  // how many columns were skipped, where an element of B holds several and so `b` stays

  HEED_INLINE const typename Kernel::B* b_vector(Index v) const {
    constexpr Index per_strip = strip_width<C> / lanes<C>;
    return b + v / per_strip * b_strip_stride + v % per_strip * lanes<C> * Kernel::depth_step;
  }

  /// If a row is given, the epilogue reads it in place of each row of C.
  HEED_INLINE void start_from(const C* first) {
    if (first != nullptr) old_c = first, old_c_row_stride = 0;
  }

  HEED_INLINE void skip_rows(Index rows) {
    a += rows * a_row_stride;
    c += rows * c_row_stride;
    old_c += rows * old_c_row_stride;
    row += rows;
  }

  /// Unless B's strips are adjacent, `vectors` must be whole strips.
  HEED_INLINE void skip_vectors(Index vectors) {
    if constexpr (PackedLayout<typename Kernel::B, C>::spans_strip) {
      column += vectors * lanes<C>;
    } else {
      b = b_vector(vectors);
    }
    c += vectors * lanes<C>;
    old_c += vectors * lanes<C>;
  }
};

template <class Kernel, class C>
HEED_INLINE void apply_epilogue(Epilogue how, const GemmArgs<Kernel>& args, Index r, Index v, Vec<C> sum) {
  const C* old = args.old_c + r * args.old_c_row_stride + v * lanes<C>;
  if (how == Epilogue::add) sum = sum + load(old);
  if (how == Epilogue::rescale) sum = mul_add(load(old), load(args.rescale + v * lanes<C>), sum);
  if (how == Epilogue::rescale_rows) sum = mul_add(load(old), splat(args.rescale[args.row + r]), sum);
  store(args.c + r * args.c_row_stride + v * lanes<C>, sum);
}

/// Asks for a tile of C, so that its stores need not wait.
template <int Rows, int Vectors, class Kernel>
HEED_INLINE void prefetch_c(const GemmArgs<Kernel>& args) {
  using C = typename Kernel::C;
  HEED_UNROLL
  for (int r = 0; r < Rows; ++r) {
    HEED_UNROLL
    for (Index j = 0; j < Index{Vectors} * lanes<C>; j += cache_line_elements<C>)
      prefetch(args.c, (r * args.c_row_stride + j) * size_of<C>);
  }
}

/// `stream` is optional: a Prefetcher::Stream or Stride to advance from the inner loop.
template <int Rows, int Vectors, Epilogue How, class Kernel, class... Stream>
HEED_INLINE void multiply_tile(const GemmArgs<Kernel>& args, Stream&... stream) {
  Vec<typename Kernel::C> sums[to_size(Rows)][to_size(Vectors)];
  Kernel::template tile<Rows, Vectors>(args, sums, stream...);
  HEED_UNROLL
  for (int r = 0; r < Rows; ++r) {
    HEED_UNROLL
    for (int v = 0; v < Vectors; ++v) apply_epilogue(How, args, r, v, sums[r][v]);
  }
}

template <int Tallest>
inline constexpr std::make_integer_sequence<int, Tallest> up_to{};

/// One tile of `rows` rows, where the first argument is `up_to` the most that there may be. Recursion would be plainer,
/// but a compiler optimises each level of it with all those below inlined.
template <int Vectors, Epilogue How, int... Less, class Kernel, class... Stream>
HEED_INLINE void multiply_short_tile(std::integer_sequence<int, Less...> /*heights*/, const GemmArgs<Kernel>& args,
                                     Index rows, Stream&... stream) {
  constexpr int tallest = sizeof...(Less);
  (void)((rows == tallest - Less && (multiply_tile<tallest - Less, Vectors, How>(args, stream...), true)) || ...);
}

/// Any number of rows, by a fixed number of vectors.
///
/// A tile with fewer than 8 accumulators waits on the multiplier's latency. So a narrow tile is made taller, and with
/// tiles of 6 rows, the last 7 to 9 rows go as 4 and the rest, and not as 6 and a sliver.
template <int Vectors, Epilogue How, class Kernel>
HEED_FLATTEN HEED_INLINE void multiply_row_tiles(GemmArgs<Kernel> args, Index rows, Prefetcher& prefetcher) {
  constexpr int full = Kernel::rows * Vectors < 8 ? 8 : Kernel::rows;
  constexpr bool waits_for_b = requires { requires Kernel::waits_for_b; };
  constexpr int tallest_short = !has_edge_kernels ? 1 : full != 8 || waits_for_b ? full - 1 : 4;
  for (; rows >= full && (full != 6 || rows == 6 || rows > 9); rows -= full, args.skip_rows(full)) {
    if constexpr (has_edge_kernels) {
      if (prefetcher.is_busy()) {
        Prefetcher::Stride stride = prefetcher.stride(args.depth);
        multiply_tile<full, Vectors, How>(args, stride);
        continue;
      }
    }
    prefetcher.step();
    multiply_tile<full, Vectors, How>(args);
  }
  for (Index count = 0; rows > 0; rows -= count, args.skip_rows(count)) {
    count = rows <= tallest_short ? rows : min(tallest_short, 4);
    if constexpr (has_edge_kernels && waits_for_b) {
      Prefetcher::Stride stride =
          prefetcher.is_busy() ? prefetcher.stride(args.depth) : (prefetcher.step(), Prefetcher::Stride::idle(args.a));
      multiply_short_tile<Vectors, How>(up_to<tallest_short>, args, count, stride);
    } else {
      prefetcher.step();
      multiply_short_tile<Vectors, How>(up_to<tallest_short>, args, count);
    }
  }
}

/// The same, for a B that is one run of addresses, which the hardware would fetch at half of memory's speed. The next
/// is fetched as several streams, evenly over tiles of nearly equal height.
template <int Vectors, Epilogue How, class Kernel>
HEED_FLATTEN HEED_INLINE void multiply_streaming_tiles(GemmArgs<Kernel> args, Index rows, Prefetcher& prefetcher) {
  constexpr int tallest = has_edge_kernels ? Kernel::rows : 1;
  const Index tiles = ceil_div(rows, tallest);
  prefetcher.spread_over(tiles * args.depth * Vectors * size_of<Vec<float>> / cache_line);
  Prefetcher::Stream<4> stream(prefetcher);
  for (Index left = tiles, count = 0; left > 0; --left, rows -= count, args.skip_rows(count)) {
    count = rows > Index{2} * tallest ? tallest : left == 1 ? rows : rows / 2;
    multiply_short_tile<Vectors, How>(up_to<tallest>, args, count, stream);
  }
}

/// Any number of rows, by any number of vectors.
template <Epilogue How, class Kernel>
HEED_INLINE void multiply_block(GemmArgs<Kernel> args, Index rows, Index vectors, Prefetcher& prefetcher) {
  for (; vectors >= tile_vectors; vectors -= tile_vectors, args.skip_vectors(tile_vectors))
    multiply_row_tiles<tile_vectors, How>(args, rows, prefetcher);
  for (; vectors > 0; --vectors, args.skip_vectors(1)) multiply_row_tiles<1, How>(args, rows, prefetcher);
}

/// A fixed number of rows, by any number of vectors: tiles of `Vectors`, then narrower ones.
template <int Rows, int Vectors, Epilogue How, class Kernel, class... Stream>
HEED_FLATTEN HEED_INLINE void multiply_column_tiles(GemmArgs<Kernel> args, Index vectors, Stream&... stream) {
  static_assert(Vectors <= 8);
  for (; vectors >= Vectors; vectors -= Vectors, args.skip_vectors(Vectors))
    multiply_tile<Rows, Vectors, How>(args, stream...);
  if constexpr (Vectors > 4) {
    if ((vectors & 4) != 0) multiply_tile<Rows, 4, How>(args, stream...), args.skip_vectors(4);
  }
  if constexpr (Vectors > 2) {
    if ((vectors & 2) != 0) multiply_tile<Rows, 2, How>(args, stream...), args.skip_vectors(2);
  }
  if constexpr (Vectors > 1) {
    if ((vectors & 1) != 0) multiply_tile<Rows, 1, How>(args, stream...);
  }
}
