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
        workers_for(context, 6 * static_cast<double>(problem.rows) * static_cast<double>(problem.width));
    const Index cuts = max(ceil_div(problem.width, max_columns), problem.groups < workers ? workers : 1);
    const Index columns = round_up(ceil_div(problem.width, cuts), cache_line_elements<T>);
    const Index slices = ceil_div(problem.width, columns);
    parallel_for(problem.function, context, problem.groups * slices, workers, [&](Index task, Index /*worker*/) {
      const Index first = task % slices * columns;
      ColumnSums sums(problem.out.from(task / slices, first), min(columns, problem.width - first));
      problem.visit(task / slices, [&](const MatrixRef& rows, Index count) { sums.add(rows.from(0, first), count); });
      sums.finish(problem.mean);
    });
  }

 private:
  static constexpr Index max_columns = 2048 / (stack_divisor > 1 ? 2 : 1);
  static constexpr Index block_rows = 32;

  ColumnSums(const MatrixRef& out, Index columns)
      : out_(out), columns_(columns), block_(is_in_place(out) ? out.as<T>() : own_block_) {}

  bool is_in_place(const MatrixRef& rows) const {
    return rows.type == element_of<T> && (rows.column_stride == 1 || columns_ == 1);
  }

  void add(const MatrixRef& rows, Index count) {
    for (Index i = 0, step = 1; i < count; i += step, rows_ += step) {
      const Index within = rows_ % block_rows;
      if (within == 0 && rows_ > 0) end_block();
      step = is_in_place(rows) ? min(min(count - i, block_rows - within), columns_ > 4 * lanes<T> ? 8 : block_rows) : 1;
      if (!is_in_place(rows)) copy_in(rows.from(i, 0), 1, columns_, staged_, 0);
      add_to_block(is_in_place(rows) ? rows.row<T>(i) : staged_, rows.row_stride, step, within == 0);
    }
  }

  void add_to_block(const T* rows, Index stride, Index count, bool starts) const {
    T* block = block_;
    for (Cursor<T> at(columns_); at; ++at) {
      Vec<T> sum = starts ? at.read(rows) : at.read(block) + at.read(rows);
      for (Index i = 1; i < count; ++i) sum = sum + at.read(rows + i * stride);
      at.write(block, sum);
    }
  }

  void end_block() {
    if (blocks_++ == 0) std::fill_n(totals_, round_up(columns_, lanes<T>), 0.0);
    for (Cursor<T> at(columns_); at; ++at) {
      double terms[lanes<T>];
      store_as(terms, at.read(block_));
      for (int i = 0; i < lanes<T>; ++i) totals_[at.index + i] += terms[i];
    }
  }

  void finish(bool mean) {
    const auto divisor = static_cast<double>(mean ? rows_ : 1);
    if (rows_ == 0) {
      std::fill_n(block_, columns_, T(0));
    } else if (blocks_ > 0) {
      end_block();
      for (Index j = 0; j < columns_; ++j) block_[j] = static_cast<T>(totals_[j] / divisor);
    } else if (divisor != 1) {
      for (Cursor<T> at(columns_); at; ++at) at.write(block_, at.read(block_) / splat(static_cast<T>(divisor)));
    }
    if (block_ == own_block_) copy_out(block_, 0, 1, columns_, out_);
  }

  MatrixRef out_;
  Index columns_;
  T* block_;  // the sum of the current block, in the output itself if possible
  Index rows_ = 0;
  Index blocks_ = 0;  // in totals_
  alignas(cache_line) T own_block_[max_columns];
  T staged_[max_columns];
  double totals_[max_columns];
};
