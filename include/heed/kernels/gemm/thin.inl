// Products with few rows. Each element of B is then used so seldom that packing it would take longer than multiplying
// it, so B is read once, where it lies. The terms are summed as Gemm sums them, and give the same bits.

template <class T>
class ThinGemm {
 public:
  /// `bias_by_row` is for a product that is the transpose of the one with the bias.
  static void run(const GemmProblem& problem, bool bias_by_row, Context& context) {
    const Index rows = problem.c.rows();
    const Index columns = problem.c.columns();
    const Index batches = problem.batches[0] * problem.batches[1];
    const double work =
        static_cast<double>(max(rows, 4) * max(columns, 16)) * static_cast<double>(problem.a.columns() + 16);
    const int workers = workers_for(context, static_cast<double>(batches) * work);
    // A B whose columns are long runs of memory is read fastest by following a few of them to their ends.
    const bool has_long_columns = problem.b.strides()[1] >= panel_depth;
    const Index most = has_long_columns ? least_columns : room / rows & -least_columns;
    const Index pieces = round_up(ceil_div(columns, most), workers / std::gcd(batches, Index{workers}));
    const Index width = round_up(ceil_div(columns, pieces), least_columns);
    const Index per_batch = ceil_div(columns, width);
    const Index tasks = min(batches * per_batch, Index{4} * workers);
    parallel_for(problem.function, context, tasks, workers, [&](Index task, Index /*worker*/) {
      ThinGemm thin(problem, bias_by_row, width);
      const Index first = batches * per_batch * task / tasks;
      Extents<3> at(first / per_batch / problem.batches[1], first / per_batch % problem.batches[1],
                    first % per_batch * width);
      for (Index left = batches * per_batch * (task + 1) / tasks - first; left > 0; --left) {
        thin.run_piece(at, {0, rows, at[2], min(width, columns - at[2])});
        if ((at[2] += width) >= columns) at[2] = 0, ++at[1];
        if (at[1] == problem.batches[1]) at[1] = 0, ++at[0];
      }
    });
  }

 private:
  static constexpr Index panel_depth = FloatKernel<T>::panel_depth;
  static constexpr Index least_columns = 32;
  static constexpr Index room = 4096 / stack_divisor;  // the elements of C in a piece
  static_assert(room >= most_thin_rows * least_columns);

  /// An operand in one product of the batch.
  struct Operand {
    GemmOperand all;
    MatrixRef whole = all.whole();  // It has no data if the matrix lies in several blocks.
    std::byte* start = all.array.data;

    HEED_INLINE void go_to(const Extents<3>& at) {
      all.array.data =
          start + (at[0] * all.array.strides[0] + at[1] * all.array.strides[1]) * element_size(all.array.type);
      if (whole.data != nullptr) whole.data = all.array.data;
    }

    template <class Visit>
    HEED_INLINE void for_each_block(const Region& region, const Visit& visit) const {
      if (whole.data == nullptr) return all.for_each_block(region, visit);
      visit(whole.from(region.row, region.column), Region{0, region.rows, 0, region.columns});
    }
  };

  ThinGemm(const GemmProblem& problem, bool bias_by_row, Index width)
      : problem_(problem),
        a_{problem.a},
        b_{problem.b},
        c_{problem.c},
        depth_(problem.a.columns()),
        stride_(round_up(min(width, problem.c.columns()), lanes<T>)),
        bias_(rows_of(static_cast<const T*>(problem.bias), 0)) {
    if (bias_by_row) bias_ = bias_.transposed();
  }

  void run_piece(const Extents<3>& at, const Region& piece) {
    a_.go_to(at), b_.go_to(at), c_.go_to(at);
    const Index size = piece.rows * stride_;
    const auto totals_of = [&](const Region& part) { return totals_ + part.row * stride_ + part.column; };
    fill_vectors(totals_, size, T(0));
    if (problem_.accumulate) {
      c_.for_each_block(piece, [&](const MatrixRef& c, const Region& part) {
        copy_in(c, part.rows, part.columns, totals_of(part), stride_);
      });
    }
    if (problem_.bias != nullptr) {
      fill_vectors(sums_, size, T(0));
      copy_in(bias_.from(0, piece.column), piece.rows, piece.columns, problem_.accumulate ? sums_ : totals_, stride_);
      if (problem_.accumulate) add_row(totals_, totals_, sums_, size);
    }
    for (Index k = add_pairs_of_panels(piece); k < depth_; k += panel_depth) {
      fill_vectors(sums_, size, T(-0.0));
      a_.for_each_block({0, piece.rows, k, min(panel_depth, depth_ - k)}, [&](const MatrixRef& a, const Region& of_a) {
        b_.for_each_block(
            {k + of_a.column, of_a.columns, piece.column, piece.columns}, [&](const MatrixRef& b, const Region& of_b) {
              const Terms terms{a.as<const T>() + of_b.row * a.column_stride, a.row_stride, a.column_stride, of_a.rows,
                                sums_ + of_a.row * stride_ + of_b.column,     stride_};
              b.column_stride == 1 || of_b.columns == 1 ? add_rows(terms, b, of_b.rows, of_b.columns)
                                                        : add_columns(terms, b, of_b.rows, of_b.columns);
            });
      });
      for (Index i = 0; i < size; i += lanes<T>) store(totals_ + i, load(sums_ + i) + load(totals_ + i));
    }
    if (problem_.activation != nullptr) problem_.activation(rows_of(totals_, stride_), piece.rows, stride_);
    c_.for_each_block(piece, [&](const MatrixRef& c, const Region& part) { write(totals_of(part), part, c); });
  }

  /// Starts the product of one row with a B whose columns are contiguous, which is a matrix times a vector, and returns
  /// how many terms it has added. Each panel is one long chain of sums, so two take turns.
  HEED_NOINLINE Index add_pairs_of_panels(const Region& piece) {
    const MatrixRef a = a_.whole;
    const MatrixRef b = b_.whole;
    if (piece.rows > 1 || piece.columns % lanes<T> != 0 || a.data == nullptr || b.data == nullptr || b.row_stride != 1)
      return 0;
    const Index depth = depth_ & -(2 * panel_depth);
    for (Index j = 0; j < piece.columns; j += lanes<T>) {
      const T* columns = b.as<const T>() + (piece.column + j) * b.column_stride;
      for (Index first = 0; first < depth; first += 2 * panel_depth) {
        Vec<T> sums[2] = {splat(T(-0.0)), splat(T(-0.0))};
        for (Index k = first; k < first + panel_depth; k += lanes<T>) {
          HEED_UNROLL
          for (Index panel = 0; panel < 2; ++panel) {
            Vec<T> x[to_size(lanes<T>)];
            load_transposed(x, columns + k + panel * panel_depth, b.column_stride);
            const T* factor = a.as<const T>() + (k + panel * panel_depth) * a.column_stride;
            HEED_UNROLL
            for (Index i = 0; i < lanes<T>; ++i, factor += a.column_stride)
              sums[panel] = mul_add(splat(*factor), x[i], sums[panel]);
          }
        }
        store(totals_ + j, sums[1] + (sums[0] + load(totals_ + j)));
      }
    }
    return depth;
  }

  void write(const T* totals, const Region& part, const MatrixRef& c) const {
    if (c.type != element_of<T> || c.column_stride != 1) return copy_out(totals, stride_, part.rows, part.columns, c);
    for (Index r = 0; r < part.rows; ++r) {
      for (Cursor<T> at(part.columns); at; ++at) at.write(c.as<T>() + r * c.row_stride, at.read(totals + r * stride_));
    }
  }

  /// Some rows of A, and their sums.
  struct Terms {
    const T* a;
    Index a_row_stride;
    Index a_k_stride;
    Index rows;
    T* sums;
    Index stride;

    /// Adds the terms from k on, for the columns from j on. `b` has a vector for each term.
    template <int Count>
    HEED_INLINE void add(const Vec<T>* b, Index k, Index j, Index columns) const {
      // With a stride that is known, the terms' addresses need no register each.
      Count > 8 && a_k_stride == 1 ? add<Count>(b, k, j, columns, 1) : add<Count>(b, k, j, columns, a_k_stride);
    }

    template <int Count>
    HEED_INLINE void add(const Vec<T>* b, Index k, Index j, Index columns, Index k_stride) const {
      const T* row = a + k * k_stride;
      T* to = sums + j;
      for (Index r = 0; r < rows; ++r, row += a_row_stride, to += stride) {
        const Vec<T> old = load(to);
        Vec<T> sum = old;
        HEED_UNROLL
        for (int i = 0; i < Count; ++i) sum = mul_add(splat(row[i * k_stride]), b[i], sum);
        store(to, columns - j >= lanes<T> ? sum : where_bits(bits_below(columns - j), sum, old));
      }
    }
  };

  /// For a B whose rows are contiguous. Several are read side by side.
  HEED_NOINLINE static void add_rows(const Terms terms, const MatrixRef b, Index depth, Index columns) {
    Index k = 0;
    for (; k + 8 <= depth; k += 8) add_rows_from<8>(terms, b, k, columns);
    for (; k < depth; ++k) add_rows_from<1>(terms, b, k, columns);
  }

  template <int Count>
  HEED_INLINE static void add_rows_from(const Terms& terms, const MatrixRef& b, Index k, Index columns) {
    for (Cursor<T> at(columns); at; ++at) {
      Vec<T> x[to_size(Count)];
      HEED_UNROLL
      for (int i = 0; i < Count; ++i) {
        x[i] = at.read(b.row<T>(k + i));
        if (terms.rows > 1) prefetch(b.row<T>(k + i), (Count * b.row_stride + at.index) * size_of<T>);
      }
      terms.template add<Count>(x, k, at.index, columns);
    }
  }

  /// For a B whose columns are contiguous. Squares of it are transposed in registers. Two take turns, since each is a
  /// long chain of sums.
  HEED_NOINLINE static void add_columns(const Terms terms, const MatrixRef b, Index depth, Index columns) {
    constexpr Index step = lanes<T>;
    for (Index first = 0; first < columns; first += 2 * step) {
      for (Index k = 0; k < depth; k += step) {
        for (Index j = first; j < min(first + 2 * step, columns); j += step) {
          const T* from = b.as<const T>() + j * b.column_stride + k;
          const Index count = min(step, depth - k);
          Vec<T> x[to_size(step)];
          if (j + step <= columns && count == step) {
            load_transposed(x, from, b.column_stride);
            HEED_UNROLL
            for (Index n = 0; n < step; ++n, from += b.column_stride) prefetch(from, 6 * cache_line);
          } else {
            HEED_UNROLL
            for (Index n = 0; n < step; ++n) x[n] = load_first(from + min(n, columns - 1 - j) * b.column_stride, count);
            transpose(x);
          }
          if (count == step) {
            terms.template add<step>(x, k, j, columns);
            continue;
          }
          HEED_UNROLL
          for (Index i = 0; i < step - 1; ++i) {
            if (i < count) terms.template add<1>(x + i, k + i, j, columns);
          }
        }
      }
    }
  }

  const GemmProblem& problem_;
  Operand a_;
  Operand b_;
  Operand c_;
  Index depth_;
  Index stride_;  // of the two arrays below
  MatrixRef bias_;
  alignas(cache_line) T totals_[room];
  alignas(cache_line) T sums_[room + lanes<T>];  // of one panel's terms
};
