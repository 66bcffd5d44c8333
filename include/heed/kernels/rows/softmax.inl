// Softmax and its logarithm, as reductions and maps over a few lines at a time. -inf weighs exactly 0, and a line of
// nothing else gives zeros.

// clang-format off
struct ExpOfDifference : Binary {};
struct SubtractBoth : Ternary {};
// clang-format on

template <class T>
HEED_INLINE Vec<T> evaluate(ExpOfDifference /*f*/, Vec<T> x, Vec<T> top) {
  return exp_nonpositive<Underflow::late>(x - top);
}

template <class T>
HEED_INLINE Vec<T> evaluate(ExpTimesPlus /*f*/, Vec<T> x, Vec<T> factor, Vec<T> term) {
  return mul_add(exp_nonpositive(x), factor, term);
}

template <class T>
HEED_INLINE Vec<T> evaluate(SubtractBoth /*f*/, Vec<T> x, Vec<T> top, Vec<T> log_total) {
  return x - top - log_total;
}

/// The lines are rows of T. Either they are contiguous in both arrays, or with `across` they lie side by side in both.
template <class T>
void softmax_lines(const Softmax& op, const MatrixRef& out, const MatrixRef& x, Index lines, Index length,
                   bool across) {
  alignas(cache_line) T tops[Reduction<Add, T>::max_lines];
  alignas(cache_line) T totals[Reduction<Add, T>::max_lines];
  const MatrixRef top = rows_of(tops, 0).transposed();
  const MatrixRef total = rows_of(totals, 0).transposed();
  const auto map = [&](MapKernel kernel, std::array<MatrixRef, max_tensors> arrays) {
    for (MatrixRef& array : arrays) array = across ? array.transposed() : array;
    kernel({across ? length : lines, across ? lines : length, arrays});
  };
  Reduction<Maximum, T>::run(x, lines, length, tops);
  for (Index j = 0; j < lines; j += lanes<T>) store(tops + j, maximum(splat(lowest<T>), load(tops + j)));
  map(&map_block<ExpOfDifference, T>, {out, x, top});
  Reduction<Add, T>::run(out, lines, length, totals);
  for (Index j = 0; j < lines; j += lanes<T>) {
    const Vec<T> sum = maximum(splat(T(1)), load(totals + j));  // It is less only if every element is -inf.
    store(totals + j, op.logarithm ? logarithm(sum) : splat(T(1)) / sum);
  }
  if (op.logarithm) return map(&map_block<SubtractBoth, T>, {out, x, top, total});
  map(&map_block<Multiply, T>, {out, out, total});
}

template <class T>
void run_block(const Softmax& op, const RowBlock& block) {
  constexpr Index buffer_size = softmax_buffer_bytes / size_of<T>;
  const MatrixRef& out = block.arrays[0];
  const MatrixRef& x = block.arrays[1];
  const Index length = block.columns;
  const auto suits = [&](const MatrixRef& array, bool across) {
    return array.type == element_of<T> &&
           (across ? array.row_stride == 1 || block.rows == 1 : array.column_stride == 1);
  };
  const bool side_by_side = runs_across(x, length) && suits(x, true) && suits(out, true);
  const Index room = max(buffer_size, block.workspace_bytes / 2 / size_of<T>);  // in each of two buffers
  const bool across = side_by_side || (runs_across(x, length) && length * lanes<T> <= room);
  const Index buffered_lines =
      max((across || !suits(out, false) ? room : buffer_size) / length & (across ? -lanes<T> : -1), 1);
  const Index batch = side_by_side ? Reduction<Add, T>::batch_size(x, block.rows, length)
                                   : min(buffered_lines, Reduction<Add, T>::max_lines);
  alignas(cache_line) T stack[2 * buffer_size];
  const auto buffer = [&](Index which) {
    T* data = (room > buffer_size ? Arena(block.workspace).take<T>(0) : stack) + which * room;
    return across ? rows_of(data, batch).transposed() : rows_of(data, length);
  };
  for (Index first = 0; first < block.rows; first += batch) {
    const Index lines = min(batch, block.rows - first);
    const MatrixRef from = suits(x, across) ? x.from(first, 0) : buffer(0);
    const MatrixRef to = suits(out, across) ? out.from(first, 0) : buffer(1);
    if (!suits(x, across)) copier<T>.copy(x.from(first, 0), from, lines, length);
    softmax_lines<T>(op, to, from, lines, length, across);
    if (!suits(out, across)) copier<T>.copy(to, out.from(first, 0), lines, length);
  }
}
