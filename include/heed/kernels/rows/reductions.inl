// Sums, maxima and minima of lines.
//
// Vectors run along a line if that is contiguous, and across lines if those lie side by side. Both ways combine the
// elements in one order, which depends only on the length, so strides and threads cannot change a bit:
//
// - A long line is halved, as in pairwise summation, down to leaves of at most 128 vectors.
// - In a leaf, element i goes to partial result i % lanes, and those are folded in halves. A short line has just one.
// - A partial result takes its elements four at a time, as (a + b) + (c + d), and then the last ones singly.

inline constexpr Index short_line = 32;

/// Whether vectors should run across the lines, which are the rows of `x`.
inline bool runs_across(const MatrixRef& x, Index length) {
  return length <= short_line || (x.row_stride == 1 && x.column_stride != 1);
}

/// Lane i of the result combines the lanes of x[i], in halves. There is a vector for each lane, and all are
/// overwritten.
template <class F, class T>
HEED_INLINE Vec<T> fold_each(Vec<T>* x) {
  transpose(x);
  HEED_UNROLL
  for (int half = lanes<T> / 2; half > 0; half /= 2) {
    HEED_UNROLL
    for (int i = 0; i < half; ++i) x[i] = evaluate(F(), x[i], x[i + half]);
  }
  return x[0];
}

template <class F, class T>
class Reduction {
 public:
  /// So many lines' partial results take at most 32 KiB, which L1 holds, and their results at most 4 KiB of stack.
  /// Fewer would cut the rows of a matrix into pieces, which are slower to read.
  static constexpr Index max_lines = min(32768 / size_of<Vec<T>>, 4096 / stack_divisor / size_of<T>);

  /// How many of these lines to give `run` at a time.
  static Index batch_size(const MatrixRef& x, Index lines, Index length) {
    const Index most = runs_across(x, length) && !is_side_by_side(x, lines) ? staged_lines : max_lines;
    return round_up(ceil_div(lines, ceil_div(lines, most)), lanes<T>);
  }

  /// Writes a result for each row of `x`, and anything in the rest of the last vector.
  HEED_NOINLINE static void run(const MatrixRef& x, Index lines, Index length, T* results) {
    T pending[2 * max_lines];
    // Each leaf is a pass over the lines, so contiguous ones go a few at a time.
    const auto levels = static_cast<Index>(std::bit_width(to_size(length / leaf_length)));
    const Index step = length <= leaf_length    ? lines
                       : runs_across(x, length) ? 2 * max_lines / levels & -lanes<T>
                                                : lanes<T>;
    for (Index first = 0; first < lines; first += step)
      halve(x.from(first, 0), min(step, lines - first), length, results + first, pending);
  }

 private:
  static constexpr Index leaf_length = Index{128} * lanes<T>;
  static constexpr Index staged_lines = 64;
  static constexpr Index staged_length = max(short_line, Index{4} * lanes<T>);
  static constexpr T identity = std::is_same_v<F, Add> ? T(0) : std::is_same_v<F, Maximum> ? -infinity<T> : infinity<T>;

  static bool is_side_by_side(const MatrixRef& x, Index lines) { return x.row_stride == 1 || lines == 1; }

  /// `pending` has room for the results of a second half at each level.
  HEED_NOINLINE static void halve(const MatrixRef& x, Index lines, Index length, T* results, T* pending) {
    if (length <= leaf_length)
      return runs_across(x, length) ? across(x, lines, length, results) : along(x, lines, length, results);
    const Index half = round_up(length / 2, Index{4} * lanes<T>);
    halve(x, lines, half, results, pending);
    halve(x.from(0, half), lines, length - half, pending, pending + round_up(lines, lanes<T>));
    combine_rows(results, results, pending, lines);
  }

  HEED_INLINE static Vec<T> of_four(Vec<T> total, Vec<T> a, Vec<T> b, Vec<T> c, Vec<T> d) {
    return evaluate(F(), total, evaluate(F(), evaluate(F(), a, b), evaluate(F(), c, d)));
  }

  static void combine_rows(T* out, const T* a, const T* b, Index size) {
    for (Cursor<T> at(size); at; ++at) {
      const Vec<T> first = load(a + at.index);  // A lane past the end is left as it is.
      store(out + at.index,
            where_bits(bits_below(min(at.left, lanes<T>)), evaluate(F(), first, load(b + at.index)), first));
    }
  }

  /// A leaf's partial results.
  HEED_INLINE static Vec<T> partials_of(const T* line, Index length) {
    constexpr Index step = lanes<T>;
    Vec<T> total = splat(identity);
    for (; length >= 4 * step; length -= 4 * step, line += 4 * step) {
      HEED_UNROLL  // This keeps memory busy while a short line's partial results are folded.
      for (Index i = 0; i < 4 * size_of<Vec<T>>; i += cache_line) prefetch<Cache::l1>(line, 2048 + i);
      total = of_four(total, load(line), load(line + step), load(line + 2 * step), load(line + 3 * step));
    }
    for (Cursor<T> at(length); at; ++at) total = evaluate(F(), total, at.padded(at.read(line), identity));
    return total;
  }

  HEED_NOINLINE static void along(const MatrixRef& x, Index lines, Index length, T* results) {
    const bool in_place = x.type == element_of<T> && x.column_stride == 1;
    T staged[leaf_length];
    for (Index first = 0; first < lines; first += lanes<T>) {
      Vec<T> partials[to_size(lanes<T>)];
      // A lane past the last line takes no terms. Clearing the lanes first would cost as much as a short line.
      for (Index i = 0; i < lanes<T>; ++i) {
        const Index line = min(first + i, lines - 1);
        const Index terms = first + i < lines ? length : 0;
        if (!in_place) copy_in(x.from(line, 0), 1, terms, staged, 0);
        partials[i] = partials_of(in_place ? x.as<const T>() + line * x.row_stride : staged, terms);
      }
      store(results + first, fold_each<F, T>(partials));
    }
  }

  HEED_NOINLINE static void across(const MatrixRef& x, Index lines, Index length, T* results) {
    const Index ways = length <= short_line ? 1 : lanes<T>;
    // If no gap lies between the lines' elements, those of all the ways are one row.
    const bool is_gapless = ways > 1 && x.row_stride == 1 && x.column_stride == lines && lines <= staged_lines;
    const Index width = is_gapless ? lines : round_up(lines, lanes<T>);
    const Index together = is_gapless ? ways : 1;
    const bool transposes = !is_side_by_side(x, lines);
    alignas(cache_line) T buffer[lanes<T> * (max_lines + 1)];
    alignas(cache_line) T staged[max(staged_length * staged_lines, 4 * max_lines)];
    T* partials = ways == 1 ? results : buffer;  // [way][line]
    fill_vectors(partials, ways * width + (is_gapless ? lanes<T> : 0), identity);
    for (Index first = 0; first < length; first += staged_length) {
      const Index count = min(staged_length, length - first);
      const MatrixRef rows = transposes ? rows_of(staged, width) : x.from(0, first).transposed();
      if (transposes) copy_in(x.from(0, first).transposed(), count, lines, staged, width);
      // So many rows from row i on, `ways` apart, as T.
      const auto read = [&](Index i, Index terms) {
        const MatrixRef part{rows.at(i, 0), rows.type, ways * rows.row_stride, 1};
        if (rows.type == element_of<T>) return part;
        copy_in(part, terms, together * lines, staged, together * width);
        return rows_of(staged, together * width);
      };
      const Index in_fours = count & -(4 * ways);
      for (Index i = 0; i < in_fours; i += 4 * ways) {
        for (Index way = 0; way < ways; way += together)
          take_four(partials + way * width, read(i + way, 4), together * lines,
                    (way + together < ways ? together : 3 * ways + together) * rows.row_stride);
      }
      for (Index i = in_fours, step = 0; i < count; i += step) {
        step = min(together, count - i);
        const MatrixRef part{rows.at(i, 0), rows.type, 0, 1};
        if (rows.type != element_of<T>) copy_in(part, 1, step * lines, staged, 0);
        take_one(partials + (i & (ways - 1)) * width, rows.type == element_of<T> ? part.as<const T>() : staged,
                 step * lines);
      }
    }
    for (Index half = ways / 2; half > 0; half /= 2)
      combine_rows(half == 1 ? results : partials, partials, partials + half * width, half * width);
  }

  HEED_INLINE static void take_four(T* totals, const MatrixRef& rows, Index size, Index ahead) {
    const T* row = rows.as<const T>();
    const Index stride = rows.row_stride;
    for (Cursor<T> at(size); at; ++at) {
      HEED_UNROLL
      for (Index i = 0; i < 4; ++i) prefetch(row, (i * stride + ahead + at.index) * size_of<T>);
      store(totals + at.index, of_four(load(totals + at.index), at.read(row), at.read(row + stride),
                                       at.read(row + 2 * stride), at.read(row + 3 * stride)));
    }
  }

  HEED_INLINE static void take_one(T* totals, const T* row, Index size) {
    for (Cursor<T> at(size); at; ++at) at.write(totals, evaluate(F(), load(totals + at.index), at.read(row)));
  }
};

template <class T, class F>
void run_block(const Reduce<F>& op, const RowBlock& block) {
  const MatrixRef& x = block.arrays[1];
  const Index batch = Reduction<F, T>::batch_size(x, block.rows, block.columns);
  alignas(cache_line) T buffer[Reduction<F, T>::max_lines];
  for (Index first = 0; first < block.rows; first += batch) {
    const Index lines = min(batch, block.rows - first);
    const MatrixRef out = block.arrays[0].from(first, 0);
    // `run` writes whole vectors.
    const bool in_place = out.type == element_of<T> && out.row_stride == 1 && lines % lanes<T> == 0;
    T* results = in_place ? out.as<T>() : buffer;
    Reduction<F, T>::run(x.from(first, 0), lines, block.columns, results);
    for (Index j = 0; op.divisor != 1 && j < lines; j += lanes<T>)
      store(results + j, load(results + j) / splat(static_cast<T>(op.divisor)));
    if (!in_place) copy_out(results, 0, 1, lines, out.transposed());
  }
}
