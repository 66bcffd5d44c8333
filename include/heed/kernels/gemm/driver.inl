// y = x W' + b on the micro-kernel, with x as A and the packed weights as B. A task copies a block of rows that fits
// L2, and takes it past its share of the weights, which come from memory once for each block.

template <class Storage>
class PackedGemm {
  using T = Compute<Storage>;

 public:
  static void run(const LinearProblem& problem, Context& context) {
    const Index rows = problem.tokens.size();
    if (rows == 0 || problem.outputs == 0) return;
    const Index bytes = bytes_for<PackedGemm>(rows, problem.inputs);
    const ScratchFrame scratch = take_scratch(problem.function, context, context.threads() * bytes);
    const int workers = workers_for(
        context, static_cast<double>(max(rows, 4)) * static_cast<double>(problem.inputs * problem.outputs));

    // Prefer splitting by rows: tasks that split by columns each copy the same rows again.
    const Index cuts = round_up(ceil_div(rows, max_rows), rows >= Index{48} * workers ? workers : 1);
    const Index block_rows = round_up(ceil_div(rows, cuts), tile_rows);
    const Index blocks = ceil_div(rows, block_rows);
    const Index groups = ceil_div(problem.outputs, group_width);
    const Index shares = blocks >= workers ? 1 : min(groups, ceil_div(Index{2} * workers, blocks));
    parallel_for(problem.function, context, blocks * shares, workers, [&](Index task, Index worker) {
      const Index row = task / shares * block_rows;
      const Index share = task % shares;
      Arena arena(scratch.data() + worker * bytes);
      PackedGemm(arena, rows, problem.inputs)
          .run_block(problem, row, min(block_rows, rows - row), groups * share / shares * group_width,
                     min(groups * (share + 1) / shares * group_width, problem.outputs));
    });
  }

  static void reserve(const char* function, Index rows, Index inputs, Context& context) {
    take_scratch(function, context, context.threads() * bytes_for<PackedGemm>(rows, inputs)).prefault();
  }

  /// Each row of x is padded to an odd number of cache lines, so that rows do not collide in L1.
  PackedGemm(Arena& arena, Index rows, Index inputs)
      : stride_((ceil_div(inputs, strip_width<T>) | 1) * strip_width<T>),
        x_(arena.take<T>(min(rows, max_rows) * stride_)),
        y_(arena.take<T>(min(rows, max_rows) * y_stride)) {}

 private:
  static constexpr int group_vectors = 8;
  static constexpr Index group_width = Index{group_vectors} * lanes<T>;
  static constexpr Index max_columns = 256;
  static constexpr Index y_stride = max_columns + strip_width<T>;
  static constexpr Index depth_block = 256;  // so that one tile's weights stay in L1 while the rows go by

  static constexpr Index max_rows = 144;

  static Block block_of(const AnyView& array, const Placement& place, Index token, Index column) {
    return array.block(0, place.batch, place.start + token, column);
  }

  void run_block(const LinearProblem& problem, Index first, Index rows, Index begin, Index end) const {
    problem.tokens.for_each_run(first, rows, [&](Index b, Index token, Index done, Index count) {
      gather(block_of(problem.x, problem.tokens.place(b), token, 0), count, problem.inputs, x_ + done * stride_,
             stride_);
    });
    // A few rows reuse nothing, and do best to follow a few strips of weights to their ends.
    const Index width = rows <= tile_rows ? group_width : max_columns;
    for (Index column = begin; column < end; column += width) {
      const Index columns = min(width, end - column);
      const Index padded = round_up(columns, packed_multiple<T>);
      gather(rows_of(static_cast<const T*>(problem.bias) + column, 0), rows, padded, y_, y_stride);
      const Storage* weights = static_cast<const Storage*>(problem.weights) + column * problem.inputs;
      for (Index k = 0; k < problem.inputs; k += depth_block)
        multiply(weights, problem.inputs, k, rows, padded / lanes<T>);
      problem.tokens.for_each_run(first, rows, [&](Index b, Index token, Index done, Index count) {
        scatter(y_ + done * y_stride, y_stride, count, columns,
                block_of(problem.out, problem.tokens.place(b), token, column));
      });
    }
  }

  HEED_NOINLINE void multiply(const Storage* weights, Index inputs, Index k, Index rows, Index vectors) const {
    constexpr Index strip = strip_width<T>;
    GemmArgs<T, Storage> p{x_ + k, stride_, 1,        weights + k * strip,
                           strip,  y_,      y_stride, min(depth_block, inputs - k)};
    p.b_strip = inputs * strip;
    if (rows == 1) return multiply_across<1, group_vectors, Epilogue::add>(p, vectors);
    if (rows == 2) return multiply_across<2, 4, Epilogue::add>(p, vectors);
    constexpr Index strips = ceil_div(panel_width<T>, strip);
    Lookahead lookahead(rows < Index{4} * tile_rows ? 1 : ceil_div(strips * depth_block, rows / tile_rows));
    for (Index v = 0; v < vectors; v += tile_vectors) {
      const Storage* next = v + tile_vectors < vectors ? p.b_vector(v + tile_vectors) : p.b + p.depth * strip;
      lookahead.clear();
      for (Index i = 0; i < strips && rows >= Index{4} * tile_rows; ++i)
        lookahead.add(rows_of(next + i * p.b_strip, strip), p.depth, strip);
      GemmArgs<T, Storage> tile = p;
      tile.skip_vectors(v);
      multiply_down<tile_vectors, Epilogue::add>(tile, rows, lookahead);
    }
  }

  Index stride_;
  T* x_;  // [row][input]
  T* y_;  // [row][column]
};
