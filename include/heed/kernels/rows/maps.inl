// The vector loop of every element-wise function. A function is an overload of `evaluate`.

/// Reads vectors from a row of T or of bools that is contiguous, or that repeats one element.
template <class T, class Stored>
class RowReader {
 public:
  HEED_INLINE RowReader(const MatrixRef& array, Index row)
      : data_(array.as<const Stored>() + row * array.row_stride), index_mask_(array.column_stride == 0 ? 0 : -1) {
    if (index_mask_ != 0) return;
    if constexpr (std::is_same_v<Stored, bool>) {
      std::memset(repeated_, *data_, sizeof repeated_);
    } else {
      store(repeated_, splat(*data_));
    }
    data_ = repeated_;
  }

  /// Reads `count` lanes, which with `Whole` are all of them.
  template <bool Whole>
  HEED_INLINE auto read(Index column, Index count) const {
    const Stored* from = data_ + (column & index_mask_);
    if constexpr (std::is_same_v<Stored, bool>) {
      return Mask{pack_bools(from, Whole ? lanes<T> : count)};
    } else {
      return Whole ? load(from) : load_first(from, count);
    }
  }

  HEED_INLINE void prefetch_after(Index column) const { prefetch<Cache::l1>(data_ + (column & index_mask_), 2048); }

 private:
  const Stored* data_;
  Index index_mask_;
  Stored repeated_[lanes<T>];
};

/// Holds a row that repeats one element in a register.
template <class T>
struct RepeatReader {
  Vec<T> value;

  HEED_INLINE RepeatReader(const MatrixRef& array, Index row)
      : value(splat(array.as<const T>()[row * array.row_stride])) {}

  template <bool Whole>
  HEED_INLINE Vec<T> read(Index /*column*/, Index /*count*/) const {
    return value;
  }
  HEED_INLINE void prefetch_after(Index /*column*/) const {}
};

template <bool Whole, class T>
HEED_INLINE void write_lanes(std::byte* row, Index column, Index count, Vec<T> x) {
  T* to = static_cast<T*>(static_cast<void*>(row)) + column;
  Whole ? store(to, x) : store_first(to, count, x);
}

template <bool Whole, class T>
HEED_INLINE void write_lanes(std::byte* row, Index column, Index count, Mask x) {
  unpack_bools(x.bits, row + column, Whole ? lanes<T> : count);
}

/// Starts a contiguous row, four vectors at a time, if the function has `evaluate_each`. Returns how much it has done.
template <class F, class T>
HEED_INLINE Index map_in_fours([[maybe_unused]] T* out, [[maybe_unused]] const T* in, [[maybe_unused]] Index columns) {
  Index j = 0;
  if constexpr (has_edge_kernels && requires(Vec<T> * x) { evaluate_each<4>(F(), x); }) {
    for (; j + 4 * lanes<T> <= columns; j += 4 * lanes<T>) {
      Vec<T> x[4];
      HEED_UNROLL
      for (Index i = 0; i < 4; ++i) x[i] = load(in + j + i * lanes<T>);
      evaluate_each<4>(F(), x);
      HEED_UNROLL
      for (Index i = 0; i < 4; ++i) store(out + j + i * lanes<T>, x[i]);
    }
  }
  return j;
}

template <class F, class T, class... Readers>
HEED_INLINE void map_row(Index j, std::byte* out, Index columns, const Readers&... inputs) {
  // These wait for memory in a row that is too long for the caches. In a short one, prefetching would slow them.
  if constexpr (has_edge_kernels &&
                (is_cheap<F> || std::is_base_of_v<OfSign, F> || std::is_same_v<F, Relu> || std::is_same_v<F, Clamp>)) {
    for (; columns > (2 << 20) / size_of<T> && j + lanes<T> <= columns; j += lanes<T>) {
      (inputs.prefetch_after(j), ...);
      write_lanes<true, T>(out, j, 0, evaluate(F(), inputs.template read<true>(j, 0)...));
    }
  }
  for (; j + lanes<T> <= columns; j += lanes<T>)
    write_lanes<true, T>(out, j, 0, evaluate(F(), inputs.template read<true>(j, 0)...));
  if (j < columns)
    write_lanes<false, T>(out, j, columns - j, evaluate(F(), inputs.template read<false>(j, columns - j)...));
}

/// `I` counts the inputs after the first, which `Reader` reads.
template <class F, class T, class Reader, std::size_t... I>
HEED_INLINE void map_rows(const RowBlock& block, std::index_sequence<I...> /*inputs*/) {
  using FirstReader = RowReader<T, std::conditional_t<std::is_same_v<F, Where>, bool, T>>;
  const MatrixRef arrays[] = {block.arrays[0], block.arrays[1], block.arrays[I + 2]...};
  const Index out_stride = arrays[0].row_stride * size_of<MapResult<F, T>>;
  for (Index r = 0, rows = block.rows, columns = block.columns; r < rows; ++r) {
    const Index done = F::inputs == 1 && arrays[1].column_stride == 1
                           ? map_in_fours<F>(arrays[0].template as<T>() + r * arrays[0].row_stride,
                                             arrays[1].template row<T>(r), columns)
                           : 0;
    map_row<F, T>(done, arrays[0].data + r * out_stride, columns, FirstReader(arrays[1], r),
                  Reader(arrays[I + 2], r)...);
  }
}

/// A MapKernel. Every element goes through the same instructions, so its bits do not depend on where it lies.
template <class F, class T>
HEED_NOINLINE void map_block(const RowBlock& block) {
  constexpr std::make_index_sequence<F::inputs - 1> others;
  if constexpr (F::inputs > 1) {
    if (block.arrays[2].column_stride == 0 && block.arrays[F::inputs].column_stride == 0)
      return map_rows<F, T, RepeatReader<T>>(block, others);
  }
  map_rows<F, T, RowReader<T, T>>(block, others);
}

/// A MapKernel for whole vectors of a 16-bit type, which it widens in registers. An input that repeats one element may
/// be a float.
template <class F, class Stored>
HEED_NOINLINE void map_16_bit_block(const RowBlock& block) {
  const MatrixRef arrays[] = {block.arrays[0], block.arrays[1], block.arrays[2]};
  for (Index r = 0, rows = block.rows, columns = block.columns; r < rows; ++r) {
    const Stored* in[2];
    Vec<float> repeated[2];
    HEED_UNROLL
    for (std::size_t i = 0; i < F::inputs; ++i) {
      const MatrixRef& array = arrays[i + 1];
      in[i] = array.column_stride == 0 ? nullptr : array.row<Stored>(r);
      repeated[i] =
          splat(array.type == Element::f32 ? *array.row<float>(r) : static_cast<float>(*array.row<Stored>(r)));
    }
    Stored* out = arrays[0].as<Stored>() + r * arrays[0].row_stride;
    for (Index j = 0; j < columns; j += lanes<float>) {
      const Vec<float> x = in[0] != nullptr ? load(in[0] + j) : repeated[0];
      if constexpr (F::inputs == 1) store(out + j, evaluate(F(), x));
      if constexpr (F::inputs == 2) store(out + j, evaluate(F(), x, in[1] != nullptr ? load(in[1] + j) : repeated[1]));
    }
  }
}

/// An ActivationKernel. It gives the bits of `map_block`.
template <class F, class T>
HEED_NOINLINE void activate_block(const MatrixRef& block, Index rows, Index columns) {
  const Index stride = block.row_stride;
  for (T* row = block.as<T>(); rows > 0; --rows, row += stride) {
    for (Index j = map_in_fours<F>(row, row, columns); j < columns; j += lanes<T>)
      store(row + j, evaluate(F(), load(row + j)));
  }
}
