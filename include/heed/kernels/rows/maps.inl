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

template <class F, class T, class... Readers>
HEED_INLINE void map_row(std::byte* out, Index columns, const Readers&... inputs) {
  Index j = 0;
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
  for (Index r = 0, rows = block.rows, columns = block.columns; r < rows; ++r)
    map_row<F, T>(arrays[0].data + r * out_stride, columns, FirstReader(arrays[1], r), Reader(arrays[I + 2], r)...);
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
