// AdamW's update. Gradients and moments are row-major and weights are packed. So the directions of a strip's rows are
// found first, in the order of memory, and then transposed onto the strip.

template <class T>
class AdamUpdate {
 public:
  static void run(const AdamProblem& problem, Context& context) {
    const Index height = problem.weights.extents[2];
    const Index columns = problem.weights.extents[3];
    if (problem.rows == 0 || columns == 0) return;
    const Index per_strip = ceil_div(height, tile_height);
    const int workers = workers_for(context, 16 * static_cast<double>(problem.rows) * static_cast<double>(columns));
    const Index bytes = AdamProblem::scratch_bytes<T>(columns);
    const ScratchFrame scratch = take_scratch(problem.function, context, add_bytes(0, context.threads(), bytes));
    const auto update = [&](Index task, Index worker) {
      const Index within = task % per_strip * tile_height;
      const Index row = task / per_strip * height + within;
      update_rows(problem, problem.weights.block(0, task / per_strip, within), row,
                  min(min(tile_height, height - within), problem.rows - row),
                  Arena(scratch.data() + worker * bytes).take<T>(0));
    };
    parallel_for(problem.function, context, ceil_div(problem.rows, height) * per_strip, workers, update);
  }

 private:
  static constexpr Index tile_height = strip_width<T>;

  // The moments of a weight that gets no gradient would decay into subnormals, which are several times slower. The
  // mean stops at 0, and the mean square at a floor, so that neither limit can lengthen a step.
  static constexpr double least_mean = 0x1p27 * (std::numeric_limits<T>::min)();
  static constexpr double least_square = 0x1p7 * (std::numeric_limits<T>::min)();

  static void update_rows(const AdamProblem& problem, const MatrixRef& weights, Index row, Index rows, T* directions) {
    const Index columns = problem.weights.extents[3];
    for (Index column = 0; column < columns; column += AdamProblem::tile_width) {
      const Index width = min(AdamProblem::tile_width, columns - column);
      const bool is_one_run = columns < 512;  // Short rows follow each other in every array.
      const Index stride = is_one_run ? width : odd_line_stride<T>(width);
      const MatrixRef tile = weights.from(0, column);
      const Index weights_step = tile.column_stride == 1 ? tile.row_stride : width;
      for (Index r = 0; r < (is_one_run ? 1 : rows); ++r) {
        find_directions(problem, (row + r) * columns + column, is_one_run ? rows * width : width,
                        directions + r * stride, tile.row<T>(0), r * weights_step);
      }
      move_weights(problem, tile, rows, width, directions, stride);
    }
  }

  HEED_INLINE static Vec<T> constant(double value) { return splat(static_cast<T>(value)); }

  /// It prefetches as many weights, from `ahead` elements on. The problem is a copy, which the stores cannot alias.
  HEED_INLINE static void find_directions(const AdamProblem problem, Index offset, Index size, T* directions,
                                          const T* weights, Index ahead) {
    const T* gradients = static_cast<const T*>(problem.gradient) + offset;
    T* means = static_cast<T*>(problem.mean) + offset;
    T* squares = static_cast<T*>(problem.mean_square) + offset;
    for (Cursor<T> at(size); at; ++at) {
      prefetch(weights, (ahead + at.index) * size_of<T>);
      const Vec<T> gradient = at.read(gradients);
      const Vec<T> moved = mul_add(gradient - at.read(means), constant(1 - problem.beta1), at.read(means));
      const Vec<T> mean = where_less(magnitude(moved), constant(least_mean), zero<T>(), moved);
      const Vec<T> square = maximum(constant(least_square), mul_add(gradient * constant(1 - problem.beta2), gradient,
                                                                    at.read(squares) * constant(problem.beta2)));
      at.write(means, mean);
      at.write(squares, square);
      store(directions + at.index, mean / (square_root(square) + constant(problem.epsilon)));
    }
  }

  static void move_weights(const AdamProblem& problem, const MatrixRef weights, Index rows, Index columns,
                           const T* directions, Index stride) {
    const Vec<T> step = constant(-problem.step);
    const Vec<T> decay = constant(problem.decay);
    if (weights.column_stride == 1 || columns == 1) {
      for (Index r = 0; r < rows; ++r) {
        T* row = weights.as<T>() + r * weights.row_stride;
        for (Cursor<T> at(columns); at; ++at)
          at.write(row, mul_add(load(directions + r * stride + at.index), step, at.read(row) * decay));
      }
      return;
    }
    for (Index j = 0; j < columns; j += lanes<T>) {
      for (Cursor<T> at(rows); at; ++at) {
        Vec<T> square[to_size(lanes<T>)];
        load_transposed(square, directions + at.index * stride + j, stride);
        HEED_UNROLL
        for (Index n = 0; n < lanes<T>; ++n) {
          if (j + n >= columns) break;
          T* column = weights.as<T>() + (j + n) * weights.column_stride;
          at.write(column, mul_add(square[n], step, at.read(column) * decay));
        }
      }
    }
  }
};
