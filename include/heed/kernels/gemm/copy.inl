// The vector loops of a Copier.

/// Multiplying by 1 would quiet a signalling NaN, and could flush a subnormal.
template <class T>
HEED_INLINE Vec<T> times(Vec<T> x, T factor) {
  return factor == 1 ? x : x * splat(factor);
}

template <class From, class To, class T>
bool convert_vectors(const MatrixRef from, const MatrixRef to, Index rows, Index columns, T factor) {
  for (Index i = 0; i < rows; ++i) {
    const From* source = from.as<From>() + i * from.row_stride;
    To* target = to.as<To>() + i * to.row_stride;
    const Index last = columns - lanes<T>;  // The last vector may overlap the one before.
    if (from.column_stride == 0) {
      const Vec<T> value = times(splat(static_cast<T>(*source)), factor);
      for (Index j = 0; j < columns; j += lanes<T>) store(target + min(j, last), value);
    } else if (has_edge_kernels && factor == 1) {
      for (Index j = 0; j < last; j += lanes<T>) store(target + j, load(source + j));
      store(target + last, load(source + last));
    } else {
      for (Index j = 0; j < columns; j += lanes<T>)
        store(target + min(j, last), times(load(source + min(j, last)), factor));
    }
  }
  return true;
}

template <class T>
bool copy_vectors(const MatrixRef& from, const MatrixRef& to, Index rows, Index columns, T factor) {
  if constexpr (std::is_same_v<T, float>) {
    if (from.type == Element::f16) return convert_vectors<Eigen::half, T>(from, to, rows, columns, factor);
    if (from.type == Element::bf16) return convert_vectors<Eigen::bfloat16, T>(from, to, rows, columns, factor);
    if (from.type == Element::i8) return convert_vectors<std::int8_t, T>(from, to, rows, columns, factor);
    if (to.type == Element::f16) return convert_vectors<T, Eigen::half>(from, to, rows, columns, factor);
    if (to.type == Element::bf16) return convert_vectors<T, Eigen::bfloat16>(from, to, rows, columns, factor);
  }
  return from.type == to.type && convert_vectors<T, T>(from, to, rows, columns, factor);
}

/// For a matrix with a side that is shorter than a vector. The lanes beyond that side are neither read nor written.
template <class T>
HEED_NOINLINE void transpose_narrow(const T* from, Index from_stride, T* to, Index to_stride, Index rows, Index columns,
                                    T factor) {
  for (Index i = 0; i < rows; i += lanes<T>) {
    for (Index j = 0; j < columns; j += lanes<T>) {
      const Index height = min(rows - i, lanes<T>);
      const Index width = min(columns - j, lanes<T>);
      Vec<T> square[to_size(lanes<T>)];
      HEED_UNROLL
      for (Index n = 0; n < lanes<T>; ++n)
        square[n] = n < width ? times(Cursor<T>(height).read(from + (j + n) * from_stride + i), factor) : zero<T>();
      transpose(square);
      HEED_UNROLL
      for (Index n = 0; n < lanes<T>; ++n) {
        if (n < height) Cursor<T>(width).write(to + (i + n) * to_stride + j, square[n]);
      }
    }
  }
}

/// Where the squares along these lines should start, at 0 or before it, so that no vector straddles two cache lines.
/// Lines that share a set of L1 would lose the second before its turn. It costs a square, so short lines do without.
template <class T>
Index aligned_start(const T* lines, Index stride, Index length) {
  if (stride % lanes<T> != 0 || length < 8 * lanes<T>) return 0;
  return -static_cast<Index>(reinterpret_cast<std::uintptr_t>(lines) / sizeof(T) % lanes<T>);
}

/// The first and the last square of each side may overlap their neighbours. With a factor of 1, it changes no bit.
template <class T>
void transpose_squares(const T* from, Index from_stride, T* to, Index to_stride, Index rows, Index columns, T factor) {
  if (min(rows, columns) < lanes<T>) return transpose_narrow(from, from_stride, to, to_stride, rows, columns, factor);
  // Stores to many rows that share a set of L1 are slower than such loads. So then it goes along those rows.
  const Index height = to_stride * size_of<T> % 2048 == 0 ? lanes<T> : 64;
  const Index first_row = aligned_start(from, from_stride, rows);
  const Index first_column = aligned_start(to, to_stride, columns);
  for (Index top = first_row; top < rows; top += height) {
    for (Index across = first_column; across < columns; across += lanes<T>) {
      for (Index down = top; down < min(top + height, rows); down += lanes<T>) {
        const Index i = std::clamp<Index>(down, 0, rows - lanes<T>);
        const Index j = std::clamp<Index>(across, 0, columns - lanes<T>);
        Vec<T> square[to_size(lanes<T>)];
        load_transposed(square, from + j * from_stride + i, from_stride);
        if (factor != 1) {
          HEED_UNROLL
          for (Vec<T>& each : square) each = each * splat(factor);
        }
        HEED_UNROLL
        for (int n = 0; n < lanes<T>; ++n) store(to + (i + n) * to_stride + j, square[n]);
      }
    }
  }
}

template <class T>
inline constexpr Copier<T> copier{lanes<T>, &copy_vectors<T>, &transpose_squares<T>};

/// Reads `factor` times a matrix into rows that are `stride` apart.
template <class T>
void copy_in(const MatrixRef& from, Index rows, Index columns, T* to, Index stride, T factor = 1) {
  copier<T>.copy(from, rows_of(to, stride), rows, columns, factor);
}

/// Writes rows that are `stride` apart into a matrix.
template <class T>
void copy_out(const T* from, Index stride, Index rows, Index columns, const MatrixRef& to) {
  copier<T>.copy(rows_of(from, stride), to, rows, columns);
}

/// `count` must be a whole number of vectors.
template <class T>
void fill_vectors(T* to, Index count, T value) {
  for (Index i = 0; i < count; i += lanes<T>) store(to + i, splat(value));
}

/// Whether rows of any width hold no NaN and no infinity.
template <class T>
HEED_NOINLINE bool are_finite(const T* data, Index stride, Index rows, Index columns) {
  if (stride == columns) columns *= std::exchange(rows, 1);
  Vec<T> checks[4] = {zero<T>(), zero<T>(), zero<T>(), zero<T>()};  // 0 x a number is 0, and else NaN.
  for (Index i = 0; i < rows; ++i) {
    const T* row = data + i * stride;
    Index j = 0;
    for (; j + 4 * lanes<T> <= columns; j += 4 * lanes<T>) {
      HEED_UNROLL
      for (Index n = 0; n < 4; ++n) checks[n] = mul_add(load(row + j + n * lanes<T>), zero<T>(), checks[n]);
    }
    for (; j + lanes<T> <= columns; j += lanes<T>) checks[0] = checks[0] + load(row + j) * zero<T>();
    if (j < columns) checks[1] = mul_add(load_first(row + j, columns - j), zero<T>(), checks[1]);
  }
  return sum_of_lanes((checks[0] + checks[1]) + (checks[2] + checks[3])) == 0;
}

/// Copies rows of any width, with 0 in place of each NaN and infinity. `to_stride` must be whole vectors.
template <class T>
HEED_NOINLINE void copy_finite(const T* from, Index stride, Index rows, Index columns, T* to, Index to_stride) {
  for (Index i = 0; i < rows; ++i, from += stride, to += to_stride) {
    for (Index j = 0; j < columns; j += lanes<T>) {
      const Vec<T> x = j + lanes<T> <= columns ? load(from + j) : load_first(from + j, columns - j);
      store(to + j, where_equal(x - x, zero<T>(), x, zero<T>()));
    }
  }
}

template <class T>
void scale_vectors(T* values, Index count, T factor) {
  for (Index i = 0; i < count; i += lanes<T>) store(values + i, load(values + i) * splat(factor));
}
