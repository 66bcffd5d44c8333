// AdamW's update. Gradients are row-major and weights are packed, so a tile of weights is unpacked into L1 and back.

template <class T>
class AdamUpdate {
 public:
  static void run(const AdamProblem& problem, Context& context) {
    const Index height = problem.weights.extents[2];
    const Index columns = problem.weights.extents[3];
    if (problem.rows == 0 || columns == 0) return;
    const Index per_strip = ceil_div(height, tile_height);
    const int workers = workers_for(context, 16 * static_cast<double>(problem.rows) * static_cast<double>(columns));
    const auto update = [&](Index task, Index /*worker*/) {
      const Index within = task % per_strip * tile_height;
      const Index row = task / per_strip * height + within;
      update_rows(problem, problem.weights.block(0, task / per_strip, within), row,
                  min(min(tile_height, height - within), problem.rows - row));
    };
    parallel_for(problem.function, context, ceil_div(problem.rows, height) * per_strip, workers, update);
  }

 private:
  static constexpr Index tile_height = strip_width<T>;
  static constexpr Index tile_width = 384;

  // The moments of a weight that gets no gradient would decay into subnormals, which are several times slower. The
  // mean stops at 0, and the mean square at a floor, so that neither limit can lengthen a step.
  static constexpr double least_mean = 0x1p27 * (std::numeric_limits<T>::min)();
  static constexpr double least_square = 0x1p7 * (std::numeric_limits<T>::min)();

  static void update_rows(const AdamProblem& problem, const MatrixRef& weights, Index row, Index rows) {
    alignas(cache_line) T tile[tile_height * tile_width];
    const Index columns = problem.weights.extents[3];
    for (Index column = 0; column < columns; column += tile_width) {
      const Index width = min(tile_width, columns - column);
      const Index runs = width == columns ? 1 : rows;  // Whole rows follow each other in every array.
      copy_in(weights.from(0, column), rows, width, tile, width);
      for (Index r = 0; r < runs; ++r)
        update_run(problem, tile + r * width, (row + r) * columns + column, rows / runs * width);
      copy_out(tile, width, rows, width, weights.from(0, column));
    }
  }

  HEED_INLINE static Vec<T> constant(double value) { return splat(static_cast<T>(value)); }

  /// The problem is a copy, which the stores cannot alias.
  static void update_run(const AdamProblem problem, T* weights, Index offset, Index size) {
    const T* gradients = static_cast<const T*>(problem.gradient) + offset;
    T* means = static_cast<T*>(problem.mean) + offset;
    T* squares = static_cast<T*>(problem.mean_square) + offset;
    for (Cursor<T> at(size); at; ++at) {
      const Index ahead = (at.index + problem.weights.extents[3]) * size_of<T>;  // the next row's
      prefetch(gradients, ahead), prefetch(means, ahead), prefetch(squares, ahead);
      const Vec<T> gradient = at.read(gradients);
      const Vec<T> moved = mul_add(gradient - at.read(means), constant(1 - problem.beta1), at.read(means));
      const Vec<T> mean = where_less(magnitude(moved), constant(least_mean), zero<T>(), moved);
      const Vec<T> square = maximum(constant(least_square), mul_add(gradient * constant(1 - problem.beta2), gradient,
                                                                    at.read(squares) * constant(problem.beta2)));
      const Vec<T> direction = mean / (square_root(square) + constant(problem.epsilon));
      at.write(means, mean);
      at.write(squares, square);
      at.write(weights, mul_add(direction, constant(-problem.step), at.read(weights) * constant(problem.decay)));
    }
  }
};
