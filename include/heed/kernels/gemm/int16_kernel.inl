// The micro-kernel for Q16 weights and for Precision::fast(). A block of the depth is summed in integers, and then
// scaled and added in float.

/// Where vector v of a tile's columns starts in a block that lies as Q16's do. A tile lies within one strip, or starts
/// where one does.
template <int Vectors, class Kernel>
HEED_INLINE const Pair* block_vector(const GemmArgs<Kernel>& args, int v) {
  const Pair* strip = args.b + to_size(args.column) / block_columns * to_size(args.b_strip_stride);
  const Index column = Vectors * lanes<float> >= block_columns ? 0 : args.column & (block_columns - 1);
  return strip + v * lanes<float> / block_columns * args.b_strip_stride + column + v * lanes<float> % block_columns;
}

/// For a back end that cannot multiply 16-bit integers any faster: the weights are widened as they are read, and the
/// inputs stay in float.
struct WidenedQ16Kernel {
  struct A {
    float terms[int16_block_terms + cache_line_elements<float>];
  };
  using B = Pair;
  using C = float;
  static constexpr int rows = tile_rows;
  static constexpr int vectors = tile_vectors;
  static constexpr Index panel_depth = int16_block_terms;
  static constexpr Index depth_step = 1;

  static void pack_a(const GemmOperand& a, const Region& region, A* to, Index block_stride) {
    for (Index k = 0; k < region.columns; k += panel_depth, to += block_stride) {
      const Index terms = min(panel_depth, region.columns - k);
      copy_in(a, {region.row, region.rows, region.column + k, terms}, to->terms, size_of<A> / size_of<float>);
      for (Index r = 0; r < region.rows; ++r) to[r].terms[terms] = 0;
    }
  }

  template <int Rows, int Vectors, class... Stream>
  HEED_INLINE static void tile(const GemmArgs<WidenedQ16Kernel>& args, Vec<C> (*sums)[to_size(Vectors)],
                               Stream&... stream) {
    HEED_UNROLL
    for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = zero<C>();
    for (Index k = 0; k < args.depth; ++k) {
      (stream.template step<Vectors * size_of<Pairs>>(), ...);
      HEED_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const Pair* block = block_vector<Vectors>(args, v);
        const Pairs both = load(block + WeightFormat<Q16>::pairs + k * block_columns);
        const Vec<C> first = first_of(both) * bits_as_float(load(block));
        const Vec<C> second = second_of(both) * bits_as_float(load(block));
        HEED_UNROLL
        for (int r = 0; r < Rows; ++r) {
          const float* a = args.a[r].terms + 2 * k;
          sums[r][v] = mul_add(splat(a[1]), second, mul_add(splat(a[0]), first, sums[r][v]));
        }
      }
    }
  }
};

#if HEED_HAS_INT16_DOT

/// Adds the terms of the blocks that could not be packed, in float, so that an element which is huge or not finite
/// reaches just the results that it would there. `region` is some columns of one block of B, and `row` is the first of
/// A's `rows`. `sums` gets those terms and what the epilogue would have read.
template <class Args>
HEED_NOINLINE void add_unpacked_terms(const GemmProblem& problem, const Region& region, Index row, Index rows,
                                      const Args& args, const MatrixRef& sums, float* staged) {
  const bool has_floats = problem.b.array.given();  // Q16 weights have none.
  for (Index j = 0; j < round_up(region.columns, panel_width<float>); j += lanes<float>) {
    Args own = args;
    own.skip_vectors(j / lanes<float>);
    const Pair* block = block_vector<1>(own, 0);
    const F units = bits_as_float(load(block));
    const Index columns = std::clamp<Index>(region.columns - j, 0, lanes<float>);
    const bool is_packed = (equal_bits(units, zero<float>()) & bits_below(columns)) == 0;
    MatrixRef b = rows_of(staged, lanes<float>);
    for (Index k = 0; !has_floats && k < args.depth; ++k) {
      const Pairs both = load(block + WeightFormat<Q16>::pairs + k * block_columns);
      store(staged + 2 * k * lanes<float>, first_of(both) * units);
      store(staged + (2 * k + 1) * lanes<float>, second_of(both) * units);
    }
    if (has_floats && columns > 0)
      b = stage_columns(problem.b, {region.row, region.rows, region.column + j, columns}, staged);
    for (Index r = 0; r < rows; ++r) {
      F sum = load(own.old_c + r * own.old_c_row_stride);
      if (columns > 0 && (!is_packed || args.a[r].unit == 0)) {
        float a[int16_block_terms];
        copy_in(problem.a, {row + r, 1, region.row, region.rows}, a, 0);
        F terms[4] = {zero<float>(), zero<float>(), zero<float>(), zero<float>()};
        for (Index k = 0; k < region.rows; k += 4) {
          HEED_UNROLL
          for (Index i = 0; i < 4; ++i) {
            if (k + i < region.rows) terms[i] = mul_add(splat(a[k + i]), load(b.row<float>(k + i)), terms[i]);
          }
        }
        const F whole = sum + ((terms[0] + terms[1]) + (terms[2] + terms[3]));
        sum = args.a[r].unit == 0 ? whole : where_equal(units, zero<float>(), whole, sum);
      }
      store(sums.as<float>() + r * sums.row_stride + j, sum);
    }
  }
}

template <Int16Form Form>
class Int16Kernel {
 public:
  using A = PairRow;
  using B = Pair;
  using C = float;
  static constexpr int rows = tile_rows;
  static constexpr int vectors = tile_vectors;
  static constexpr Index panel_depth = int16_block_terms;
  static constexpr Index depth_step = 1;

  explicit Int16Kernel(Arena& arena)
      : staged_(arena.take<float>(staged_block_size)),
        lanes_(arena.take<Pair>(widest_lanes / block_columns * block_size)) {}

  void pack_a(const GemmOperand& a, const Region& region, A* to, Index block_stride) {
    a_is_packed_ = true;
    if (a.is_transposed) return pack_transposed(a.transposed(), region.transposed(), to, block_stride);
    const MatrixRef whole = a.in_place<float>(region);
    for (Index r = 0; r < region.rows; r += lanes<C>) {
      for (Index k = 0; k < region.columns; k += panel_depth) {
        const Region part{region.row + r, min(lanes<C>, region.rows - r), region.column + k,
                          min(panel_depth, region.columns - k)};
        MatrixRef from = whole.data != nullptr ? whole.from(r, k) : a.in_place<float>(part);
        if (from.data == nullptr) copy_in(a, part, staged_, panel_depth), from = rows_of(staged_, panel_depth);
        a_is_packed_ &= round_rows<Form == Int16Form::winograd>(from.as<const float>(), from.row_stride, part.rows,
                                                                part.columns, to + k / panel_depth * block_stride + r);
      }
    }
  }

  void pack_b(const GemmOperand& b, const Region& region, B* to, Index /*width*/) {
    b_is_packed_ = round_block(b, region, to, 0, staged_);
  }

  /// Whether the last A or B had a block that could not be packed.
  bool leaves_terms() const { return !a_is_packed_ || !b_is_packed_; }

  void add_left_terms(const GemmProblem& problem, const Region& of_b, const Region& of_c,
                      const GemmArgs<Int16Kernel>& args, const MatrixRef& sums) const {
    add_unpacked_terms(problem, of_b, of_c.row, of_c.rows, args, sums, staged_);
  }

  template <int Rows, int Vectors, class... Stream>
  HEED_INLINE static void tile(const GemmArgs<Int16Kernel>& args, Vec<C> (*results)[to_size(Vectors)],
                               Stream&... stream) {
    using Format = WeightFormat<Q16>;
    if constexpr (Rows >= rows) prefetch_c<Rows, Vectors>(args);
    PairTile<Vectors> in{args.a->pairs,       size_of<A> / size_of<Pair>,         1, {}, block_columns, args.depth,
                         &args.a->correction, Format::corrections - Format::pairs};
    HEED_UNROLL
    for (int v = 0; v < Vectors; ++v) in.b[v] = block_vector<Vectors>(args, v) + Format::pairs;
    Pairs sums[to_size(Rows)][to_size(Vectors)];
    sum_pairs<Form, Rows, Vectors>(in, sums, stream...);
    // `in_order` stops a compiler from fusing a multiplication with the epilogue in some tiles and not in others.
    HEED_UNROLL
    for (int r = 0; r < Rows; ++r) {
      HEED_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        results[r][v] =
            in_order(to_float(sums[r][v]) * bits_as_float(load(in.b[v] - Format::pairs)) * splat(args.a[r].unit));
      }
    }
  }

 private:
  static constexpr Index block_size = WeightFormat<Q16>::strip_size(panel_depth);

  /// For the transpose of A. It is rounded as a B would be, so that only the integers need be transposed.
  void pack_transposed(const GemmOperand& at, const Region& region, A* to, Index block_stride) {
    for (Index k = 0; k < region.rows; k += panel_depth, to += block_stride) {
      const Index terms = min(panel_depth, region.rows - k);
      for (Index first = 0; first < region.columns; first += widest_lanes) {
        const Index count = min(widest_lanes, region.columns - first);
        a_is_packed_ &=
            round_block(at, {region.row + k, terms, region.column + first, count}, lanes_, block_size, staged_);
        for (Index r = 0; r < count; r += lanes<C>) {
          transpose_to_rows(PairStrips{lanes_, block_columns, block_size}.column(r), ceil_div(terms, 2),
                            min(lanes<C>, count - r), to + first + r);
        }
      }
    }
  }

  float* staged_;
  Pair* lanes_;  // a block of each of a few strips
  bool a_is_packed_ = true;
  bool b_is_packed_ = true;
};

/// A fast product of floats. The driver would round B again for each block of rows, so a tall product rounds it once,
/// ahead, unless that would take much memory. The bits are the same either way.
template <Int16Form Form>
class FastGemm {
  using Driver = Gemm<Int16Kernel<Form>>;

 public:
  static void run(const GemmProblem& problem, Context& context) {
    const bool is_tall = problem.c.rows() > 2 * gemm_block_rows && problem.batches == Extents<2>(1, 1);
    Index size = 0;
    for (const GemmProblem* product = &problem; is_tall && product != nullptr; product = product->next)
      size += size_of_b(*product);
    const bool is_dry = ContextAccess::scratch(context).is_dry;  // It reserves for a smaller B too.
    if (!is_tall || (size > most_pairs && !is_dry)) return Driver::run(problem, context);
    const ScratchFrame scratch = take_scratch(problem.function, context, min(size, most_pairs) * size_of<Pair>);
    // The next call of these sizes may have a B that cannot be packed, and must find the driver's scratch for that.
    take_scratch(problem.function, context,
                 Driver::scratch_bytes(problem.c.rows(), problem.a.columns(), context, false));
    GemmProblem first = problem;
    if (!is_dry && !run_prepacked(first, first, Arena(scratch.data()).take<Pair>(0), context))
      Driver::run(problem, context);
  }

  static void reserve(const char* function, Index rows, const Extents<2>& b, Context& context) {
    const Index size =
        rows > 2 * gemm_block_rows ? ceil_div(b[1], block_columns) * WeightFormat<Q16>::strip_size(b[0]) : 0;
    const ScratchFrame scratch = take_scratch(function, context, min(size, most_pairs) * size_of<Pair>);
    Driver::reserve(function, rows, b[0], context, false);
  }

 private:
  static constexpr Index most_pairs = Index{1} << 22;  // 16 MB

  static Index size_of_b(const GemmProblem& product) {
    return ceil_div(product.c.columns(), block_columns) * WeightFormat<Q16>::strip_size(product.a.columns());
  }

  /// Rounds the B of `last` and of each product after it, and then runs them all. Returns false, having written no
  /// result, if some block cannot be packed.
  static bool run_prepacked(const GemmProblem& first, GemmProblem& last, Pair* strips, Context& context) {
    const Index strip_size = WeightFormat<Q16>::strip_size(last.a.columns());
    if (last.c.columns() % block_columns != 0) std::fill_n(strips + size_of_b(last) - strip_size, strip_size, Pair());
    if (!round_matrix(last.function, last.b, last.a.columns(), last.c.columns(), strips, context)) return false;
    last.packed_b = strips;
    if (last.next == nullptr) return Driver::run(first, context), true;
    GemmProblem next = *last.next;
    last.next = &next;
    const bool ran = run_prepacked(first, next, strips + size_of_b(last), context);
    last.next = nullptr;
    return ran;
  }
};

#endif
