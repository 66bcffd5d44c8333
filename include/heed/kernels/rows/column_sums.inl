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
    const Index widest = problem.is_column_major ? 32 : max_columns;
    const Index cuts = max(ceil_div(problem.width, widest), problem.groups < workers ? workers : 1);
    const Index columns = round_up(ceil_div(problem.width, cuts), cache_line_elements<T>);
    const Index slices = ceil_div(problem.width, columns);
    parallel_for(problem.function, context, problem.groups * slices, workers, [&](Index task, Index /*worker*/) {
      const Index first = task % slices * columns;
      ColumnSums sums(problem.out.from(task / slices, first), min(columns, problem.width - first));
      problem.visit(task / slices, [&](const MatrixRef& rows, Index count, const bool* keep) {
        sums.add(rows.from(0, first), count, keep);
      });
      sums.finish(problem.mean);
    });
  }

 private:
  static constexpr Index max_columns = 2048 / (stack_divisor > 1 ? 2 : 1);
  static constexpr Index block_rows = 32;
  static constexpr Index most_listed = 128;

  ColumnSums(const MatrixRef& out, Index columns)
      : out_(out), columns_(columns), block_(is_in_place(out) ? out.as<T>() : own_block_) {}

  bool is_in_place(const MatrixRef& rows) const {
    return rows.type == element_of<T> && (rows.column_stride == 1 || columns_ == 1);
  }

  /// Lists the kept rows, some at a time, so that a mask costs no branch. Rows that are not plain are staged.
  void add(const MatrixRef& rows, Index count, const bool* keep) {
    const bool in_place = is_in_place(rows);
    if (const T* row = rows.as<const T>(); in_place && count == 1 && keep == nullptr) return add_listed(&row, 1);
    const Index stride = in_place ? rows.row_stride : round_up(columns_, lanes<T>);
    const Index height = in_place ? most_listed : min(max_columns / stride, most_listed);
    for (Index first = 0; first < count; first += height) {
      const Index size = min(height, count - first);
      const T* start = in_place ? rows.row<T>(first) : staged_;
      const T* listed[most_listed];
      Index kept = 0;
      for (Index i = 0; i < size; ++i) {
        listed[kept] = start + i * stride;
        kept += keep == nullptr || keep[first + i];
      }
      if (!in_place && kept > 0) copy_in(rows.from(first, 0), size, columns_, staged_, stride);
      add_listed(listed, kept);
    }
  }

  void add_listed(const T* const* rows, Index count) {
    for (Index i = 0, step = 1; i < count; i += step, rows_ += step) {
      const Index within = rows_ % block_rows;
      if (within == 0 && rows_ > 0) end_block();
      step = min(min(count - i, block_rows - within), columns_ > 4 * lanes<T> ? 8 : block_rows);
      add_to_block(rows + i, step, within == 0);
    }
  }

  void add_to_block(const T* const* rows, Index count, bool starts) const {
    T* block = block_;
    for (Cursor<T> at(columns_); at; ++at) {
      Vec<T> sum = starts ? at.read(rows[0]) : at.read(block) + at.read(rows[0]);
      for (Index i = 1; i < count; ++i) sum = sum + at.read(rows[i]);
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
  alignas(cache_line) T staged_[max_columns];
  double totals_[max_columns];
};
