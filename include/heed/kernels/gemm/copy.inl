// Copies between strided matrices of any types. This is where strides and storage types disappear: what follows sees
// only rows of the compute type, so its arithmetic, and its bits, cannot depend on them.

template <class From, class To>
inline constexpr bool copies_by_vectors = std::is_same_v<Compute<From>, To> ||
                                          (std::is_same_v<From, float> && std::is_same_v<To, Eigen::half>);

/// `to` may be `from`.
template <class T>
HEED_NOINLINE void transpose_square(const T* from, Index from_stride, T* to, Index to_stride, T factor) {
  Vec<T> square[to_size(lanes<T>)];
  HEED_UNROLL
  for (int n = 0; n < lanes<T>; ++n) square[n] = load(from + n * from_stride) * splat(factor);
  transpose(square);
  HEED_UNROLL
  for (int n = 0; n < lanes<T>; ++n) store(to + n * to_stride, square[n]);
}

/// Copies the whole vectors of a matrix that is contiguous along its rows or its columns. Returns the extents done.
template <class From, class To, class T>
Extents<2> copy_vectors(const From* from, Index row_stride, Index column_stride, To* to, Index to_stride, Index rows,
                        Index columns, T factor) {
  constexpr int width = lanes<T>;
  const Vec<T> factors = splat(factor);
  const Index whole_columns = columns - columns % width;
  if (column_stride == 1) {
    for (Index i = 0; i < rows; ++i, from += row_stride, to += to_stride) {
      for (Index j = 0; j < whole_columns; j += width) store(to + j, load(from + j) * factors);
    }
    return {rows, whole_columns};
  }
  if (row_stride != 1) return {0, 0};
  const Index whole_rows = rows - rows % width;
  for (Index j = 0; j < whole_columns; j += width) {
    for (Index i = 0; i < whole_rows; i += width) {
      if constexpr (std::is_same_v<From, T> && std::is_same_v<To, T>) {
        transpose_square(from + j * column_stride + i, column_stride, to + i * to_stride + j, to_stride, factor);
      } else {  // Going through L1 lets one transposition serve every type.
        T square[to_size(Index{width} * width)];
        for (Index n = 0; n < width; ++n) store(square + n * width, load(from + (j + n) * column_stride + i));
        transpose_square(square, width, square, width, factor);
        for (Index n = 0; n < width; ++n) store(to + (i + n) * to_stride + j, load(square + n * width));
      }
    }
  }
  return {whole_rows, whole_columns};
}

template <class From, class To, class T>
HEED_NOINLINE void copy_as(Block source, Block target, Index rows, Index columns, T factor) {
  if (rows == 0 || columns == 0) return;
  if (target.column_stride != 1 && target.row_stride == 1) {
    source = source.transposed();
    target = target.transposed();
    std::swap(rows, columns);
  }
  const From* from = source.as<const From>();
  To* to = target.as<To>();
  Extents<2> done;
  if constexpr (copies_by_vectors<From, To>) {
    if (target.column_stride == 1) {
      done = copy_vectors(from, source.row_stride, source.column_stride, to, target.row_stride, rows, columns, factor);
    }
  }
  for (Index i = done[1] == columns ? done[0] : 0; i < rows; ++i) {
    for (Index j = i < done[0] ? done[1] : 0; j < columns; ++j) {
      const T value = saturate<T>(from[i * source.row_stride + j * source.column_stride]) * factor;
      to[i * target.row_stride + j * target.column_stride] = static_cast<To>(value);
    }
  }
}

template <class T>
Block rows_of(const T* data, Index stride) {
  return {static_cast<std::byte*>(const_cast<void*>(static_cast<const void*>(data))), element_of<T>, stride, 1};
}

/// Reads `factor` times a matrix of any floating type, or of int8, into rows that are `stride` apart.
template <class T>
HEED_NOINLINE void gather(const Block& from, Index rows, Index columns, T* to, Index stride, T factor = 1) {
  const Block target = rows_of(to, stride);
  switch (from.type) {  // clang-format off
    case Element::f32: return copy_as<float, T>(from, target, rows, columns, factor);
    case Element::f64: return copy_as<double, T>(from, target, rows, columns, factor);
    case Element::f16: return copy_as<Eigen::half, T>(from, target, rows, columns, factor);
    case Element::bf16: return copy_as<Eigen::bfloat16, T>(from, target, rows, columns, factor);
    case Element::i8: return copy_as<std::int8_t, T>(from, target, rows, columns, factor);
    default: return copy_as<long double, T>(from, target, rows, columns, factor);
  }  // clang-format on
}

/// Writes rows that are `stride` apart into a matrix whose compute type is T.
template <class T>
void scatter(const T* from, Index stride, Index rows, Index columns, const Block& to) {
  const Block source = rows_of(from, stride);
  if constexpr (std::is_same_v<T, float>) {
    if (to.type == Element::f16) return copy_as<T, Eigen::half>(source, to, rows, columns, T(1));
    if (to.type == Element::bf16) return copy_as<T, Eigen::bfloat16>(source, to, rows, columns, T(1));
  }
  copy_as<T, T>(source, to, rows, columns, T(1));
}

/// `count` must be a whole number of vectors.
template <class T>
void fill_vectors(T* to, Index count, T value) {
  for (Index i = 0; i < count; i += lanes<T>) store(to + i, splat(value));
}

template <class T>
void scale_vectors(T* values, Index count, T factor) {
  for (Index i = 0; i < count; i += lanes<T>) store(values + i, load(values + i) * splat(factor));
}

/// Sets a matrix whose compute type is T to one value.
template <class T>
void fill_block(const Block& to, Index rows, Index columns, T value) {
  constexpr Index strip = 64;
  T values[strip];
  fill_vectors(values, strip, value);
  for (Index j = 0; j < columns; j += strip) scatter(values, 0, rows, min(strip, columns - j), to.from(0, j));
}

/// Keys or values as rows of the compute type.
template <class T>
struct Rows {
  const T* data = nullptr;
  Index stride = 0;

  const T* row(Index i) const { return data + i * stride; }
};

/// Tokens [first, first + count) of one head, read in place if possible and else copied to `buffer`. Rows far apart, as
/// a fused projection leaves them, fall in few cache sets, so those that will be `reused` are copied too.
template <class T>
Rows<T> stage(const Tokens& tokens, const Placement& place, Index head, Index first, Index count, bool reused,
              T* buffer) {
  const Index width = tokens.values.extents[3];
  const Block block = place.block(tokens.values, head, first);
  if (block.type == element_of<T> && block.column_stride == 1 && place.run(first) >= count &&
      (block.row_stride == width || !reused)) {
    return {block.as<const T>(), block.row_stride};
  }
  const Index stride = round_up(width, lanes<T>);
  for (Index done = 0; done < count;) {
    const Index run = min(place.run(first + done), count - done);
    const Block from = place.block(tokens.values, head, first + done);
    if (tokens.scales.given()) {
      const float* scales = place.block(tokens.scales, head, first + done).template as<const float>();
      for (Index i = 0; i < run; ++i)
        gather(from.from(i, 0), 1, width, buffer + (done + i) * stride, stride, T(scales[i]));
    } else {
      gather(from, run, width, buffer + done * stride, stride);
    }
    done += run;
  }
  return {buffer, stride};
}
