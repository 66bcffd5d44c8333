// What a cache needs on the way in: a token as int8, and the range of some tokens.

inline constexpr Index token_chunk = 256;  // features that are staged at a time

/// Adds a chunk's largest features to those found so far, in `ranks`. A rank is an outlier's word with its sign moved
/// to the lowest bit, so that ranks sort by magnitude. `values` is padded with zeros to a multiple of 16.
template <class T>
void rank_outliers(const T* values, Index first, Index count, std::uint32_t* ranks) {
  std::uint32_t all[token_chunk + 16];
  std::fill_n(all, 16, 0);
  std::copy_n(ranks, outliers_per_key, all);
  for (Index j = 0; j < count; j += 16) {
    for (std::uint32_t i = 0; i < 16; ++i) {  // The compiler vectorises a loop of fixed length.
      const auto value = static_cast<float>(values[to_size(j) + i]);
      std::uint32_t bits = 0;
      std::memcpy(&bits, &value, sizeof bits);
      bits &= ~KeyOutliers::feature_bits;
      all[16 + to_size(j) + i] =
          bits == 0 ? 0 : bits << 1 | (static_cast<std::uint32_t>(first + j) + i) << 1 | bits >> 31;
    }
  }
  std::uint32_t below = ~std::uint32_t{0};
  for (Index n = 0; n < outliers_per_key; ++n) {
    std::uint32_t gaps[16];
    for (std::uint32_t& gap : gaps) gap = below - 1;
    for (Index j = 0; j < count + 16; j += 16) {
      for (int i = 0; i < 16; ++i) {
        const std::uint32_t gap = below - 1 - all[j + i];  // It wraps around for a rank that has been taken.
        gaps[i] = gap < gaps[i] ? gap : gaps[i];
      }
    }
    std::uint32_t least = below - 1;
    for (const std::uint32_t gap : gaps) least = gap < least ? gap : least;
    ranks[n] = below = below == 0 ? 0 : below - 1 - least;
  }
}

/// Stages the features from `first` on, less any outliers, and pads them with zeros. Returns how many there are.
template <class T>
Index stage_features(const MatrixRef& row, Index size, Index first, const KeyOutliers* outliers, T* values) {
  const Index count = min(token_chunk, size - first);
  copy_in(row.from(0, first), 1, count, values, 0);
  std::fill(values + count, values + round_up(count, 16), T(0));
  for (Index i = 0; outliers != nullptr && i < outliers_per_key; ++i) {
    const Index at = outliers->feature(i) - first;
    if (at >= 0 && at < count) values[at] -= outliers->value(i);
  }
  return count;
}

template <class T>
float quantise(const MatrixRef& row, Index size, std::int8_t* to, KeyOutliers* outliers) {
  T values[token_chunk];
  if (outliers != nullptr) {
    *outliers = {};
    for (Index first = 0; first < min(size, KeyOutliers::feature_bits); first += token_chunk)
      rank_outliers(values, first, stage_features(row, size, first, nullptr, values), outliers->words);
    for (std::uint32_t& word : outliers->words) word = word >> 1 | word << 31;
  }
  Vec<T> top = zero<T>();
  Vec<T> check = zero<T>();  // x - x is 0 for a finite x, and else NaN.
  for (Index first = 0; first < size; first += token_chunk) {
    for (Cursor<T> at(stage_features(row, size, first, outliers, values)); at; ++at) {
      const Vec<T> x = at.read(values);
      top = maximum(top, magnitude(x));
      check = check + (x - x);
    }
  }
  const auto largest = static_cast<double>(largest_lane(top));
  if (sum_of_lanes(check) != 0) {
    std::fill_n(to, size, std::int8_t{0});
    if (outliers != nullptr) *outliers = {};
    return std::numeric_limits<float>::quiet_NaN();
  }
  const double steps = largest > 1e-300 ? 127 / largest : 0;
  for (Index first = 0; first < size; first += token_chunk) {
    const Index count = size > token_chunk ? stage_features(row, size, first, outliers, values) : size;
    std::int8_t rounded[token_chunk];
    for (Index j = 0; j < count; j += 16) {
      for (int i = 0; i < 16; ++i) {
        const double value = static_cast<double>(values[j + i]) * steps;
        rounded[j + i] = static_cast<std::int8_t>(value + std::copysign(0.5, value));
      }
    }
    std::copy_n(rounded, count, to + first);
  }
  return saturate<float>(largest / 127);
}

/// The sum of the squares settles it for nearly all values, at one instruction for each vector.
template <class T>
bool reaches(const T* values, Index count, double limit) {
  Vec<T> squares[8];
  HEED_UNROLL
  for (Vec<T>& each : squares) each = zero<T>();
  Index j = 0;
  for (; j + 8 * lanes<T> <= count; j += 8 * lanes<T>) {
    HEED_UNROLL
    for (Index i = 0; i < 8; ++i)
      squares[i] = mul_add(load(values + j + i * lanes<T>), load(values + j + i * lanes<T>), squares[i]);
  }
  for (Cursor<T> at(count - j); at; ++at) squares[0] = mul_add(at.read(values + j), at.read(values + j), squares[0]);
  HEED_UNROLL
  for (int i = 1; i < 8; ++i) squares[0] = squares[0] + squares[i];
  if (static_cast<double>(sum_of_lanes(squares[0])) < limit * limit / 2) return false;
  Vec<T> top = zero<T>();
  for (Cursor<T> at(count); at; ++at) {
    const Vec<T> size = magnitude(at.read(values));
    top = maximum(top, where_less(size, splat(infinity<T>), size, zero<T>()));
  }
  return static_cast<double>(largest_lane(top)) >= limit;
}

template <class T>
bool has_finite_from(const MatrixRef& x, Index rows, Index columns, double limit) {
  if (x.column_stride != 1 && x.row_stride == 1) return has_finite_from<T>(x.transposed(), columns, rows, limit);
  if (x.row_stride == columns * x.column_stride) columns *= std::exchange(rows, 1);
  const bool in_place = x.type == element_of<T> && x.column_stride == 1;
  T staged[token_chunk];
  for (Index r = 0; r < rows; ++r) {
    for (Index first = 0, count = 0; first < columns; first += count) {
      count = in_place ? columns : stage_features(x.from(r, 0), columns, first, nullptr, staged);
      if (reaches(in_place ? x.row<T>(r) : staged, count, limit)) return true;
    }
  }
  return false;
}

template <class To>
HEED_INLINE void narrow_vector(const float* from, To* to, Index at, Vec<float>& squares) {
  prefetch<Cache::l1>(from + at, 2048);
  const Vec<float> x = in_register(load(from + at));
  store(to + at, x);
  squares = mul_add(x, x, squares);
}

/// Stores rows of at least a vector of floats in 16 bits, and returns at least the sum of their squares.
template <class To>
float narrow_rows(const MatrixRef from, const MatrixRef to, Index rows, Index columns) {
  Vec<float> squares[4] = {zero<float>(), zero<float>(), zero<float>(), zero<float>()};
  for (Index r = 0; r < rows; ++r) {
    const float* source = from.row<float>(r);
    To* target = to.as<To>() + r * to.row_stride;
    Index j = 0;
    for (; j + Index{4} * lanes<float> <= columns; j += Index{4} * lanes<float>) {
      HEED_UNROLL
      for (Index i = 0; i < 4; ++i) narrow_vector(source, target, j + i * lanes<float>, squares[i]);
    }
    for (; j < columns; j += lanes<float>) narrow_vector(source, target, min(j, columns - lanes<float>), squares[0]);
  }
  return sum_of_lanes((squares[0] + squares[1]) + (squares[2] + squares[3]));
}

template <class T>
bool copy_below(const MatrixRef& from, const MatrixRef& to, Index rows, Index columns, double limit) {
  if (from.row_stride == columns * from.column_stride && to.row_stride == columns * to.column_stride)
    columns *= std::exchange(rows, 1);
  const bool narrows = from.type == Element::f32 && (to.type == Element::f16 || to.type == Element::bf16) &&
                       from.column_stride == 1 && to.column_stride == 1 && columns >= lanes<float>;
  if (narrows) {
    const auto narrow = to.type == Element::f16 ? &narrow_rows<Eigen::half> : &narrow_rows<Eigen::bfloat16>;
    if (static_cast<double>(narrow(from, to, rows, columns)) < limit * limit / 2) return true;
  } else {
    copier<T>.copy(from, to, rows, columns);
  }
  return limit == infinity<double> || !has_finite_from<T>(from, rows, columns, limit);
}

template <class T>
inline constexpr Converter<T> converter{copier<T>, &quantise<T>, &has_finite_from<T>, &copy_below<T>};
