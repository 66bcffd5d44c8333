// Sums down the columns of many rows: a mean over tokens, and the gradients of biases and tables.
//
// Blocks of 32 rows are summed in T and the blocks in double, so the error hardly grows with the number of rows. Tasks
// divide only the groups and the columns, so threads cannot change a bit.

template <class T>
class ColumnSums {
 public:
  static void run(const SumProblem& problem, Context& context) {
    if (problem.width == 0) return;
    const int workers =
        workers_for(context, 2 * static_cast<double>(problem.rows) * static_cast<double>(problem.width));
    const Index cuts = max(ceil_div(problem.width, max_columns), problem.groups < workers ? workers : 1);
    const Index columns = round_up(ceil_div(problem.width, cuts), strip_width<T>);
    const Index slices = ceil_div(problem.width, columns);
    parallel_for(problem.function, context, problem.groups * slices, workers, [&](Index task, Index /*worker*/) {
      const Index first = task % slices * columns;
      ColumnSums sums(min(columns, problem.width - first));
      const Block out =
          problem.visit(task / slices, [&](const Block& rows, Index count) { sums.add(rows.from(0, first), count); });
      sums.write(out.from(0, first), problem.mean);
    });
  }

 private:
  static constexpr Index max_columns = 1024;
  static constexpr Index block_rows = 32;

  explicit ColumnSums(Index columns) : columns_(columns) { fill_vectors(block_, round_up(columns, lanes<T>), T(0)); }

  void add(const Block& rows, Index count) {
    const bool in_place = rows.type == element_of<T> && (rows.column_stride == 1 || columns_ == 1);
    for (Index i = 0; i < count; ++i, ++rows_) {
      if (rows_ > 0 && rows_ % block_rows == 0) end_block();
      if (!in_place) gather(rows.from(i, 0), 1, columns_, staged_, 0);
      add_row(block_, block_, in_place ? rows.as<const T>() + i * rows.row_stride : staged_, columns_);
    }
  }

  void end_block() {
    if (rows_ == block_rows) std::fill_n(totals_, round_up(columns_, lanes<T>), 0.0);
    for (Index j = 0; j < columns_; j += lanes<T>) {
      for (int i = 0; i < lanes<T>; ++i) totals_[j + i] += static_cast<double>(block_[j + i]);
      store(block_ + j, zero<T>());
    }
  }

  void write(const Block& out, bool mean) {
    const auto divisor = static_cast<double>(mean ? max(rows_, 1) : 1);
    if (rows_ > block_rows) {
      for (Index j = 0; j < columns_; ++j)
        block_[j] = static_cast<T>((totals_[j] + static_cast<double>(block_[j])) / divisor);
    } else if (divisor != 1) {
      for (Index j = 0; j < columns_; j += lanes<T>)
        store(block_ + j, load(block_ + j) / splat(static_cast<T>(divisor)));
    }
    scatter(block_, 0, 1, columns_, out);
  }

  Index columns_;
  Index rows_ = 0;
  alignas(cache_line) T block_[max_columns];
  T staged_[max_columns];
  double totals_[max_columns];  // in use once there is more than one block
};
