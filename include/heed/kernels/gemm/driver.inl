// Blocks and threads a whole product, for any micro-kernel.
//
// A task takes a block of A's rows, which up to a depth of about 1,000 stays in L2, and multiplies it by its share of
// B's columns. B comes from memory once for each such block, a panel at a time, and a panel stays in cache while it
// meets all the rows. If B is not prepacked, each panel is packed just before its use, from memory that was prefetched
// during the panel before; and so, if there is only one block of columns, is each panel of A. A block of C is summed in
// scratch, and its last terms carry it to its place.

template <class Kernel>
class Gemm {
  using A = typename Kernel::A;
  using B = typename Kernel::B;
  using C = typename Kernel::C;
  using Layout = PackedLayout<B, C>;

 public:
  static void run(const GemmProblem& problem, Context& context) {
    const Index rows = problem.c.rows();
    const Index depth = problem.a.columns();
    const Index batches = problem.batches[0] * problem.batches[1];
    Index panels = 0;  // of all the products, end to end
    for (const GemmProblem* product = &problem; product != nullptr; product = product->next)
      panels += panels_of(*product);
    if (rows == 0 || panels == 0 || batches == 0) return;
    const Index tallest = block_height(rows, problem.packed_b != nullptr);
    const Index bytes = bytes_for<Gemm>(tallest, depth);
    const ScratchFrame scratch = take_scratch(problem.function, context, add_bytes(0, context.threads(), bytes));
    const int workers = workers_for(
        context, static_cast<double>(batches * max(rows, 4)) * static_cast<double>(depth * panels * task_columns));

    const Extents<2> grid = choose_grid(rows, tallest, panels, batches, workers);
    const Index block_rows = grid[0];
    const Index column_splits = grid[1];
    const Index blocks = ceil_div(rows, block_rows);
    parallel_for(problem.function, context, batches * blocks * column_splits, workers, [&](Index task, Index worker) {
      const Index row = task / column_splits % blocks * block_rows;
      const Index batch = task / column_splits / blocks;
      Index begin = panels * (task % column_splits) / column_splits;
      Index end = panels * (task % column_splits + 1) / column_splits;
      Arena arena(scratch.data() + worker * bytes);
      Gemm gemm(arena, tallest, depth, held_depth(problem));
      for (const GemmProblem* product = &problem; end > 0; product = product->next) {
        const Index column = max(begin, 0) * task_columns;
        const Region part{row, min(block_rows, rows - row), column,
                          min(end * task_columns, product->c.columns()) - column};
        batch == 0 ? gemm.run_task(*product, part) : gemm.run_task(gemm.of_batch(*product, batch), part);
        begin -= panels_of(*product);
        end -= panels_of(*product);
      }
    });
  }

  static Index scratch_bytes(Index rows, Index depth, const Context& context, bool prepacked) {
    return add_bytes(0, context.threads(), bytes_for<Gemm>(block_height(rows, prepacked), depth));
  }

  static void reserve(const char* function, Index rows, Index depth, Context& context, bool prepacked) {
    take_scratch(function, context, scratch_bytes(rows, depth, context, prepacked)).prefault();
  }

  /// Each row of A is padded to an odd number of cache lines, so that rows do not collide in L1.
  Gemm(Arena& arena, Index rows, Index depth, Index held = max_depth)
      : depth_(depth),
        held_depth_(held),
        a_stride_(by_panels ? rows : (ceil_div(min(depth, held), Layout::terms * a_line) | 1) * a_line),
        kernel_(kernel_in(arena)),
        a_(arena.take<A>((by_panels ? ceil_div(min(depth, held), panel_depth) : rows) * a_stride_)),
        b_(arena.take<B>(packs_b ? panel_size(panel_depth, widest_panel) : 0)),
        c_(arena.take<C>(rows * c_stride)) {
    if constexpr (widens_b) widened_ = arena.take<std::byte>(Kernel::widened_bytes());
  }

 private:
  static constexpr Index max_rows = gemm_block_rows - gemm_block_rows % Kernel::rows;
  static constexpr Index widest_panel = Index{Kernel::vectors} * lanes<C>;
  static constexpr Index max_columns = gemm_block_columns - gemm_block_columns % std::lcm(widest_panel, panel_width<C>);
  static constexpr Index panel_depth = Kernel::panel_depth;
  /// Of the packed A. A deeper one is packed again for each block of columns.
  static constexpr Index max_depth = round_up(8192, panel_depth);
  static constexpr bool by_panels = Layout::terms == panel_depth;  // The packed A is [panel][row].
  static constexpr bool may_leave_terms = requires { &Kernel::leaves_terms; };
  static constexpr Index a_line = max(cache_line_elements<A>, 1);
  static constexpr bool packs_b = requires { &Kernel::pack_b; };
  static constexpr bool widens_b = requires { Kernel::widened_bytes(); };
  static constexpr bool one_strip = Layout::spans_strip && Layout::strip >= widest_panel;  // holds a whole panel
  static constexpr Index c_stride = max_columns + cache_line_elements<C>;
  static constexpr int wide_vectors = 8;  // in a tile of one row
  static constexpr Index wide_tile = Index{wide_vectors} * lanes<C>;
  /// With AVX-512, one row reads Q8 and Q4 fastest as a single stream.
  static constexpr bool streams_strips = Layout::terms == block_terms && lanes<C> == 16;

  static constexpr Index task_columns = packed_multiple<C>;  // Tasks split columns at multiples of this.
  static constexpr C zeros[to_size(max_columns)] = {};

  static Kernel kernel_in(Arena& arena) {
    if constexpr (std::is_empty_v<Kernel>) {
      return {};
    } else {
      return Kernel(arena);
    }
  }

  static Index block_height(Index rows, bool prepacked) { return min(rows, prepacked ? max_rows : 2 * max_rows); }

  /// The rows of a task, and how many tasks share those rows' columns, such that the last worker ends soonest. Each
  /// task packs or fetches its own rows of A and columns of B, so tasks should be nearly square. With few rows this
  /// gives each worker one share of B, which may then stay in its cache from call to call.
  static Extents<2> choose_grid(Index rows, Index tallest, Index panels, Index batches, Index workers) {
    constexpr Index edge =
        std::is_same_v<A, C> ? 12 : 32;  // The multiply-adds that take as long as packing an element.
    const Index fewest = ceil_div(rows, tallest);
    Extents<2> best(round_up(ceil_div(rows, fewest), Kernel::rows), 1);
    double least = infinity<double>;
    for (Index wanted = fewest;
         workers > 1 && wanted < fewest + workers && (wanted == fewest || rows >= wanted * 2 * Kernel::rows);
         ++wanted) {
      const Index height = round_up(ceil_div(rows, wanted), Kernel::rows);
      const Index blocks = batches * ceil_div(rows, height);
      for (Index waves = ceil_div(blocks, workers), last = waves + 2; waves <= last; ++waves) {
        const Index splits = min(panels, waves * workers / blocks);
        const Index width = ceil_div(panels, splits) * task_columns;
        const double time = static_cast<double>(ceil_div(blocks * splits, workers)) *
                            static_cast<double>(min(height, rows) + edge) * static_cast<double>(width + edge);
        if (time < least) least = time, best = {height, splits};
      }
    }
    return best;
  }

  /// How much of A's depth is packed at once. If it meets only one block of columns, then a panel's
  /// worth, which is still in L2 when it is used.
  static Index held_depth(const GemmProblem& problem) {
    const bool used_once = problem.packed_b == nullptr && problem.next == nullptr && problem.c.columns() <= max_columns;
    return used_once ? panel_depth : max_depth;
  }

  static Index panels_of(const GemmProblem& problem) { return ceil_div(problem.c.columns(), task_columns); }

  /// One product of a batch.
  GemmProblem of_batch(GemmProblem problem, Index batch) const {
    for (GemmOperand* matrix : {&problem.a, &problem.b, &problem.c})
      matrix->array.data = matrix->array.at(batch / problem.batches[1], batch % problem.batches[1], 0, 0);
    if (problem.packed_b != nullptr) problem.packed_b = strip_of(problem, 0, batch * panels_of(problem) * task_columns);
    return problem;
  }

  /// Makes `rows_` the task's rows of A from depth k on, unless they reach that already. They are read in place if they
  /// need no conversion, and do not all fall in one set of L1.
  void load_rows(const GemmProblem& problem, const Region& task, Index k) {
    if (k >= loaded_depth_ && k < loaded_depth_ + held_depth_) return;
    loaded_depth_ = k;
    const Region region{task.row, task.rows, k, min(held_depth_, depth_ - k)};
    if constexpr (std::is_same_v<A, C>) {
      rows_ = problem.a.in_place<A>(region);
      if (rows_.data != nullptr && (task.rows == 1 || rows_.row_stride * size_of<A> % 4096 != 0)) return;
    }
    kernel_.pack_a(problem.a, region, a_, a_stride_);
    rows_.data = static_cast<std::byte*>(static_cast<void*>(a_));
    rows_.row_stride = by_panels ? 1 : a_stride_;
  }

  /// Whether so many rows take one narrow panel at a time to its end, with no other prefetch than the micro-kernel's.
  bool follows_panels(const GemmProblem& problem, Index rows) const {
    constexpr bool can = requires { requires Kernel::prefetches_strips; };
    return can && problem.packed_b != nullptr && rows > 2 && rows <= Kernel::rows && depth_ > panel_depth &&
           depth_ <= held_depth_;
  }

  void run_task(const GemmProblem& problem, const Region& task) {
    // A few rows reuse nothing of B, and do best to follow a few of its strips to their ends.
    const Index few_strips = !streams_strips || task.rows > 1 ? wide_tile
                             : depth_ > panel_depth           ? Layout::strip
                                                              : max_columns;
    Index width = task.rows <= Kernel::rows && problem.packed_b != nullptr ? few_strips : max_columns;
    if (follows_panels(problem, task.rows)) width = panel_width<C>;
    const Index end = task.column + task.columns;
    for (Index column = task.column; column < end; column += width) {
      const Region block{task.row, task.rows, column, min(width, end - column)};
      const MatrixRef sums = rows_of(c_, c_stride);
      MatrixRef old = rows_of(problem.bias != nullptr ? static_cast<const C*>(problem.bias) + column : zeros, 0);
      const MatrixRef out =
          block.columns % panel_width<C> == 0 && depth_ > 0 ? problem.c.in_place<C>(block) : MatrixRef();
      if (problem.accumulate) old = start_from_c(problem, block, out, old.as<const C>());
      for (Index k = 0; k < depth_; k += panel_depth, old = sums) {
        load_rows(problem, task, k);
        multiply(problem, block, k, old, k + panel_depth >= depth_ && out.data != nullptr ? out : sums);
      }
      if (problem.activation != nullptr) {
        if (depth_ == 0) copy_in(old, block.rows, round_up(block.columns, lanes<C>), c_, c_stride), old = sums;
        problem.activation(out.data != nullptr ? out : sums, block.rows, round_up(block.columns, lanes<C>));
      }
      if (out.data != nullptr) continue;
      problem.c.for_each_block(block, [&](const MatrixRef& to, const Region& part) {
        copy_out(old.from(part.row, part.column).as<const C>(), old.row_stride, part.rows, part.columns, to);
      });
    }
  }

  /// A block of C plus the bias, for the terms to be added to. `in_place` is that block, if it can be read there.
  MatrixRef start_from_c(const GemmProblem& problem, const Region& block, MatrixRef in_place, const C* bias) {
    const MatrixRef sums = rows_of(c_, c_stride);
    if (in_place.data == nullptr) {
      for (Index r = 0; r < block.rows; ++r)
        fill_vectors(c_ + r * c_stride, round_up(block.columns, panel_width<C>), C(0));
      copy_in(problem.c, block, c_, c_stride);
      in_place = sums;
    }
    if (problem.bias == nullptr) return in_place;
    for (Index r = 0; r < block.rows; ++r) {
      const C* row = in_place.as<const C>() + r * in_place.row_stride;
      for (Index j = 0; j < block.columns; j += lanes<C>) store(c_ + r * c_stride + j, load(row + j) + load(bias + j));
    }
    return sums;
  }

  /// For a block of C, `out` = `old` + the terms from depth k on, as far as one panel reaches.
  HEED_NOINLINE void multiply(const GemmProblem& problem, const Region& block, Index k, const MatrixRef& old,
                              const MatrixRef& out) {
    const Index depth = min(panel_depth, depth_ - k);
    GemmArgs<Kernel> args{rows_.as<const A>() + (k - loaded_depth_) / Layout::terms * (by_panels ? a_stride_ : 1),
                          rows_.row_stride,
                          1,
                          b_,
                          0,
                          out.as<C>(),
                          out.row_stride,
                          Layout::steps(depth)};
    args.old_c = old.as<const C>();
    args.old_c_row_stride = old.row_stride;
    const bool prepacked = problem.packed_b != nullptr;
    if (prepacked) {
      args.b_k_stride = Layout::k_stride;
      args.b_strip_stride = strip_size(depth_);
      args.b = strip_of(problem, k, block.column);
      const Index vectors = round_up(block.columns, panel_width<C>) / lanes<C>;
      constexpr int row_vectors = streams_strips ? 2 : wide_vectors;
      if (block.rows == 1 && !leaves_terms())
        return multiply_column_tiles<1, row_vectors, Epilogue::add>(args, vectors);
      if constexpr (!one_strip) {
        if (block.rows == 2) return multiply_column_tiles<2, wide_vectors / 2, Epilogue::add>(args, vectors);
      }
    }
    for (Index done = 0, width = 0; done < block.columns; done += width) {
      width = width_of_panel(block, done);
      GemmArgs<Kernel> panel = args;
      panel.skip_vectors(done / lanes<C>);
      const Region of_b{k, depth, block.column + done, min(width, block.columns - done)};
      if constexpr (packs_b) {
        if (!prepacked) {
          if (of_b.columns < width) std::fill_n(b_, panel_size(depth, width), B(0));
          panel.b = b_;
          panel.b_k_stride = width;
          panel.column = 0;
          kernel_.pack_b(problem.b, of_b, b_, width);
        }
      }
      if constexpr (may_leave_terms) {
        if (leaves_terms()) {
          kernel_.add_left_terms(problem, of_b, block, panel, rows_of(c_ + done, c_stride));
          panel.old_c = c_ + done;
          panel.old_c_row_stride = c_stride;
        }
      }
      prefetcher_.clear();
      // With few rows, the hardware keeps up by itself with a prepacked B that is small enough to be in cache.
      const bool is_large = problem.c.columns() / Layout::strip * args.b_strip_stride * size_of<B> > 4 << 20;
      if (!follows_panels(problem, block.rows) &&
          (one_strip || !prepacked || block.rows >= Index{2} * Kernel::rows || (is_large && !Layout::spans_strip)))
        prefetch_panel(problem, block, k, done + (one_strip && prepacked ? Layout::strip : width));
      const auto multiply_rows =
          width == widest_panel ? &Gemm::multiply_panel<Kernel::vectors> : &Gemm::multiply_panel<tile_vectors>;
      (this->*multiply_rows)(panel, block.rows, prepacked);
    }
  }

  /// The elements of a prepacked B in so many terms of one strip.
  static Index strip_size(Index depth) { return Layout::strip_size(round_up(depth, Kernel::depth_step)); }

  /// The elements of a panel that `pack_b` writes.
  static Index panel_size(Index depth, Index width) { return strip_size(depth) * ceil_div(width, Layout::strip); }

  bool leaves_terms() const {
    if constexpr (may_leave_terms) return kernel_.leaves_terms();
    return false;
  }

  const B* strip_of(const GemmProblem& problem, Index k, Index column) const {
    return static_cast<const B*>(problem.packed_b) + column / Layout::strip * strip_size(depth_) + strip_size(k);
  }

  /// A function of its own, so that the rows' addresses get the registers.
  template <int Vectors>
  HEED_NOINLINE void multiply_panel(GemmArgs<Kernel> args, Index rows, [[maybe_unused]] bool prepacked) {
    args.a_k_stride = 1;  // It is, but the compiler cannot see that from here.
    if constexpr (one_strip) {
      if (prepacked && rows <= Index{3} * Kernel::rows)
        return multiply_streaming_tiles<Vectors, Epilogue::add>(args, rows, prefetcher_);
    }
    if constexpr (widens_b) {
      multiply_row_tiles<Vectors, Epilogue::add>(Kernel::widened(args, widened_), rows, prefetcher_);
    } else {
      multiply_row_tiles<Vectors, Epilogue::add>(args, rows, prefetcher_);
    }
  }

  /// Of the panel that starts `done` columns into a block: the widest, unless that would leave a single vector over.
  static Index width_of_panel(const Region& block, Index done) {
    const Index left = round_up(block.columns, panel_width<C>) - done;
    return left == widest_panel || left >= widest_panel + panel_width<C> ? widest_panel : panel_width<C>;
  }

  /// The panels go across the block, then down, then to the next block.
  void prefetch_panel(const GemmProblem& problem, const Region& block, Index k, Index done) {
    if (done >= block.columns) {
      k = k + panel_depth < depth_ ? k + panel_depth : 0;
      if (k > 0) done %= round_up(block.columns, panel_width<C>);
    }
    const Index column = block.column + done;
    const Index width = done < block.columns ? width_of_panel(block, done) : widest_panel;
    const Region next{k, min(panel_depth, depth_ - k), column, min(width, problem.c.columns() - column)};
    if (next.columns <= 0) return;
    if (problem.packed_b != nullptr) {
      // A panel that is narrower than a strip asks for its share of the strip's bytes.
      const Index bytes = strip_size(next.rows) * size_of<B> / Layout::strip;
      for (Index at = column; at < column + next.columns; at += Layout::strip) {
        const auto* strip = reinterpret_cast<const std::uint8_t*>(strip_of(problem, k, at));
        prefetcher_.add(rows_of(strip + at % Layout::strip * bytes, 0), 1, min(width, Layout::strip) * bytes);
      }
    } else {
      problem.b.for_each_block(
          next, [&](const MatrixRef& matrix, const Region& part) { prefetcher_.add(matrix, part.rows, part.columns); });
    }
    prefetcher_.spread_over(block.rows / Kernel::rows);
  }

  Index depth_;
  Index held_depth_;
  Index a_stride_;
  Kernel kernel_;
  Index loaded_depth_ = -max_depth;
  MatrixRef rows_;                // `a_`, or A itself
  A* a_;                          // [row][depth]
  B* b_;                          // one panel
  C* c_;                          // [row][column]
  std::byte* widened_ = nullptr;  // one panel of a prepacked B, in the form that the micro-kernel prefers
  Prefetcher prefetcher_;
};
