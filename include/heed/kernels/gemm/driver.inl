// Blocks and threads a whole product, for any micro-kernel.
//
// A task packs a block of A's rows, which up to a depth of about 1,000 stays in L2, and multiplies it by its share of
// B's columns. B comes from memory once for each such block, a panel at a time, and a panel stays in L1 while it meets
// all the rows. If B is not prepacked, each panel is packed just before its use, from memory that was prefetched during
// the panel before. A block of C is summed in scratch, and then copied out.

template <class Kernel>
class Gemm {
  using A = typename Kernel::A;
  using B = typename Kernel::B;
  using C = typename Kernel::C;

 public:
  static void run(const GemmProblem& problem, Context& context) {
    const Index rows = problem.c.rows();
    const Index columns = problem.c.columns();
    const Index depth = problem.a.columns();
    const Index batches = problem.batches[0] * problem.batches[1];
    if (rows == 0 || columns == 0 || batches == 0) return;
    const Index bytes = bytes_for<Gemm>(rows, depth);
    const ScratchFrame scratch = take_scratch(problem.function, context, context.threads() * bytes);
    const int workers =
        workers_for(context, static_cast<double>(batches * max(rows, 4)) * static_cast<double>(depth * columns));

    // Prefer splitting by rows: tasks that split by columns each pack the same rows again.
    const Index row_splits =
        round_up(ceil_div(rows, max_rows), batches == 1 && rows >= Index{48} * workers ? workers : 1);
    const Index block_rows = round_up(ceil_div(rows, row_splits), Kernel::rows);
    const Index blocks = ceil_div(rows, block_rows);
    const Index wide_tiles = ceil_div(columns, wide_tile);
    const Index column_splits =
        batches * blocks >= workers ? 1 : min(wide_tiles, ceil_div(Index{2} * workers, batches * blocks));
    parallel_for(problem.function, context, batches * blocks * column_splits, workers, [&](Index task, Index worker) {
      const Index row = task / column_splits % blocks * block_rows;
      const Index begin = wide_tiles * (task % column_splits) / column_splits * wide_tile;
      const Index end = min(wide_tiles * (task % column_splits + 1) / column_splits * wide_tile, columns);
      const Index batch = task / column_splits / blocks;
      GemmProblem one = problem;
      for (GemmOperand* matrix : {&one.a, &one.b, &one.c})
        matrix->array.data = matrix->array.at(batch / problem.batches[1], batch % problem.batches[1], 0, 0);
      Arena arena(scratch.data() + worker * bytes);
      Gemm(arena, rows, depth).run_task(one, {row, min(block_rows, rows - row), begin, end - begin});
    });
  }

  static void reserve(const char* function, Index rows, Index depth, Context& context) {
    take_scratch(function, context, context.threads() * bytes_for<Gemm>(rows, depth)).prefault();
  }

  /// Each row of A is padded to an odd number of cache lines, so that rows do not collide in L1.
  Gemm(Arena& arena, Index rows, Index depth)
      : depth_(depth),
        a_stride_((ceil_div(min(depth, max_depth), cache_line_elements<A>) | 1) * cache_line_elements<A>),
        a_(arena.take<A>(min(rows, max_rows) * a_stride_)),
        b_(arena.take<B>(panel_depth * panel_width<C>)),
        c_(arena.take<C>(min(rows, max_rows) * c_stride)) {}

 private:
  static constexpr Index max_rows = 144 - 144 % Kernel::rows;  // BLIS's MC
  static constexpr Index max_columns = 256;                    // NC
  static constexpr Index max_depth = 8192;   // of the packed A. A deeper one is packed again for each block of columns.
  static constexpr Index panel_depth = 256;  // KC
  static constexpr Index c_stride = max_columns + cache_line_elements<C>;
  static constexpr int wide_vectors = 8;  // in a tile of one row
  static constexpr Index wide_tile = Index{wide_vectors} * lanes<C>;

  void run_task(const GemmProblem& problem, const Region& task) {
    // A few rows reuse nothing of B, and do best to follow a few of its strips to their ends.
    const Index width = task.rows <= Kernel::rows && problem.packed_b != nullptr ? wide_tile : max_columns;
    const Index end = task.column + task.columns;
    for (Index column = task.column; column < end; column += width) {
      const Region block{task.row, task.rows, column, min(width, end - column)};
      const Index padded = round_up(block.columns, panel_width<C>);
      if (problem.bias != nullptr) {
        copy_in(rows_of(static_cast<const C*>(problem.bias) + column, 0), block.rows, padded, c_, c_stride);
      } else {
        for (Index r = 0; r < block.rows; ++r) fill_vectors(c_ + r * c_stride, padded, C(0));
        if (problem.accumulate) copy_in(problem.c, block, c_, c_stride);
      }
      for (Index k = 0; k < depth_; k += panel_depth) {
        if (k % max_depth == 0 && (column == task.column || depth_ > max_depth))
          Kernel::pack_a(problem.a, {task.row, task.rows, k, min(max_depth, depth_ - k)}, a_, a_stride_);
        multiply(problem, block, k);
      }
      problem.c.for_each_block(block, [&](const MatrixRef& to, const Region& part) {
        copy_out(c_ + part.row * c_stride + part.column, c_stride, part.rows, part.columns, to);
      });
    }
  }

  /// Adds the terms from depth k on, as far as one panel reaches, to a block of C.
  HEED_NOINLINE void multiply(const GemmProblem& problem, const Region& block, Index k) {
    const Index depth = min(panel_depth, depth_ - k);
    GemmArgs<Kernel> args{a_ + k % max_depth, a_stride_, 1, b_, panel_width<C>, c_, c_stride, depth};
    const bool prepacked = problem.packed_b != nullptr;
    if (prepacked) {
      args.b_k_stride = strip_width<C>;
      args.b_strip_stride = round_up(depth_, Kernel::depth_step) * strip_width<C>;
      args.b = static_cast<const B*>(problem.packed_b) + block.column / strip_width<C> * args.b_strip_stride +
               k * args.b_k_stride;
      const Index vectors = round_up(block.columns, panel_width<C>) / lanes<C>;
      if (block.rows == 1) return multiply_column_tiles<1, wide_vectors, Epilogue::add>(args, vectors);
      if (block.rows == 2) return multiply_column_tiles<2, wide_vectors / 2, Epilogue::add>(args, vectors);
    }
    for (Index done = 0; done < block.columns; done += panel_width<C>) {
      GemmArgs<Kernel> panel = args;
      panel.skip_vectors(done / lanes<C>);
      if (!prepacked) {
        const Index columns = min(panel_width<C>, block.columns - done);
        if (columns < panel_width<C>) std::fill_n(b_, round_up(depth, Kernel::depth_step) * panel_width<C>, B(0));
        panel.b = b_;
        Kernel::pack_b(problem.b, {k, depth, block.column + done, columns}, b_);
      }
      prefetcher_.clear();
      // With few rows, the hardware keeps up with a prepacked B by itself.
      if (!prepacked || block.rows >= Index{4} * Kernel::rows) prefetch_next_panel(problem, block, k, done);
      multiply_row_tiles<tile_vectors, Epilogue::add>(panel, block.rows, prefetcher_);
    }
  }

  void prefetch_next_panel(const GemmProblem& problem, const Region& block, Index k, Index done) {
    Index column = block.column + done + panel_width<C>;
    if (done + panel_width<C> >= block.columns) {  // The panels go across the block, then down, then to the next block.
      k = k + panel_depth < depth_ ? k + panel_depth : 0;
      if (k > 0) column = block.column;
    }
    const Index columns = min(panel_width<C>, problem.b.columns() - column);
    if (columns <= 0) return;
    problem.b.for_each_block({k, min(panel_depth, depth_ - k), column, columns},
                             [&](const MatrixRef& next, const Region& part) {
                               if (next.column_stride == 1) prefetcher_.add(next, part.rows, part.columns);
                               if (next.column_stride != 1) prefetcher_.add(next.transposed(), part.columns, part.rows);
                             });
    prefetcher_.spread_over(block.rows / Kernel::rows);
  }

  Index depth_;
  Index a_stride_;
  A* a_;  // [row][depth]
  B* b_;  // one panel
  C* c_;  // [row][column]
  Prefetcher prefetcher_;
};
