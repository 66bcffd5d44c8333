// Rounds the lines of a product's operands to 16-bit integers. A line is some terms of a row of A or of a column of B.
// Its `unit` is what an integer of 1 stands for, and depends on that line alone.
//
// A line is scaled by its length. By Cauchy-Schwarz no sum of the products of two lines can then leave 32 bits, so a
// sum stays an integer until its end. The limit leaves room for what rounding adds to a line of 4,096 terms.

inline constexpr float longest_line = 46300;

/// Winograd's identity adds an element of A to one of B, in 16 bits.
inline constexpr float largest_line_element = 16383;

/// Sums of squares start here, so that they are neither 0 nor subnormal.
inline constexpr float least_square = 0x1p-120F;

/// Which lines are packed. One that is too long, or not finite, gets integers that mean nothing.
struct LineLimit {
  float longest;
  float refused_unit;
};

/// The units of some lines of `terms` each, from their sums of squares and their largest magnitudes.
HEED_INLINE Vec<float> units_of(Vec<float> squares, Vec<float> top, Index terms, const LineLimit& limit) {
  const Vec<float> length = square_root(squares);
  // The second bound on the length serves where the squares have underflowed.
  const Vec<float> bound = minimum(length, top * square_root(splat(static_cast<float>(terms))));
  const Vec<float> unit = maximum(bound * splat(1 / longest_line), top * splat(1 / largest_line_element));
  // Rounded up to 8 bits, it nearly always comes out the same for a line that has been rounded before.
  const Vec<float> coarse = upper_half(maximum(unit, splat(0x1p-126F)) * splat(1 + 0x1p-7F));
  return where_less(length, splat(limit.longest), coarse, splat(limit.refused_unit));
}

/// x times a factor, with the nearest integer in its lowest bits.
HEED_INLINE Vec<float> rounded(Vec<float> x, Vec<float> factor) { return mul_add(x, factor, splat(integer_zero)); }

/// What Winograd's identity leaves over for a line in each lane: minus the products of its first third of `pairs` with
/// its second third. See int16_sums.inl.
HEED_INLINE Pairs lane_corrections(const Pair* line, Index stride, Index pairs) {
  const Index apart = pairs / 3 * stride;
  Pairs sum = zero_sums();
  for (const Pair* end = line + apart; line != end; line += stride) sum = sum - dot(load(line), load(line + apart));
  return sum;
}

/// The most lines that `round_lanes` takes at once. A wide operand is read along its rows, since a narrow column of one
/// falls in few cache sets and escapes the hardware's prefetch.
inline constexpr Index widest_lanes = 128;

/// Adds `Terms` rows to the sums of squares and the largest magnitudes of each column.
template <int Terms>
HEED_INLINE void measure_lanes(const float* from, Index stride, Index count, float* squares, float* tops) {
  for (Index j = 0; j < count; j += lanes<float>) {
    Vec<float> sum = splat(least_square);
    Vec<float> top = zero<float>();
    HEED_UNROLL
    for (Index k = 0; k < Terms; ++k) {
      const Vec<float> x = in_register(load(from + k * stride + j));
      sum = mul_add(x, x, sum);
      top = larger_magnitude(top, x);
    }
    store(squares + j, load(squares + j) + sum);
    store(tops + j, larger_magnitude(load(tops + j), top));
  }
}

/// Where pairs go: the rows of a strip are `stride` apart, and the strips `strip_stride`.
struct PairStrips {
  Pair* data;
  Index stride;
  Index strip_stride = block_columns;

  HEED_INLINE Pair* column(Index j) const {
    return data + to_size(j) / block_columns * to_size(strip_stride) + to_size(j) % block_columns;
  }
};

/// Rounds `count` lines, which are whole vectors, from [term][line] to [pair of terms][line].
HEED_NOINLINE inline void round_lanes(const float* from, Index stride, Index terms, Index count, const LineLimit& limit,
                                      const PairStrips to, float* units) {
  constexpr int together = 8;
  float squares[widest_lanes];
  float factors[widest_lanes];
  for (float* each : {squares, units}) fill_vectors(each, count, 0.0F);
  Index k = 0;
  for (; k + together <= terms; k += together)
    measure_lanes<together>(from + k * stride, stride, count, squares, units);
  for (; k < terms; ++k) measure_lanes<1>(from + k * stride, stride, count, squares, units);
  for (Index j = 0; j < count; j += lanes<float>) {
    store(units + j, units_of(load(squares + j), load(units + j), terms, limit));
    store(factors + j, splat(1.0F) / load(units + j));
  }
  for (k = 0; k < terms; k += together) {
    for (Index j = 0; j < count; j += lanes<float>) {
      const Vec<float> factor = load(factors + j);
      const float* x = from + k * stride + j;
      Pair* pairs = to.column(j) + k / 2 * to.stride;
      if (k + together <= terms) {
        HEED_UNROLL
        for (Index i = 0; i < together; i += 2, pairs += to.stride)
          store(pairs,
                pair_low_bits(rounded(load(x + i * stride), factor), rounded(load(x + (i + 1) * stride), factor)));
        continue;
      }
      for (Index i = 0; k + i < terms; i += 2, pairs += to.stride) {
        const Vec<float> odd = k + i + 1 < terms ? load(x + (i + 1) * stride) : zero<float>();
        store(pairs, pair_low_bits(rounded(load(x + i * stride), factor), rounded(odd, factor)));
      }
    }
  }
}

/// A block of a product that is this long holds an element so large that it would round its neighbours away. It gets a
/// unit of 0, and its terms are added in float.
inline constexpr LineLimit block_limit{0x1p24F, 0};

/// Rounds whole vectors of columns of one block of B, into strips that lie as Q16's do. Returns whether all were
/// packed.
inline bool round_columns(const float* from, Index stride, Index terms, Index count, Pair* to, Index strip_stride) {
  using Format = WeightFormat<Q16>;
  bool all = true;
  for (Index first = 0; first < count; first += widest_lanes) {
    const PairStrips pairs{to + first / block_columns * strip_stride + Format::pairs, block_columns, strip_stride};
    float units[widest_lanes];
    round_lanes(from + first, stride, terms, min(widest_lanes, count - first), block_limit, pairs, units);
    for (Index j = 0; j < min(widest_lanes, count - first); j += lanes<float>) {
      Pair* block = pairs.column(j) - Format::pairs;
      store(block, bits_as_pairs(load(units + j)));
      store(block + Format::corrections, lane_corrections(pairs.column(j), block_columns, ceil_div(terms, 2)));
      all = all && equal_bits(load(units + j), zero<float>()) == 0;
    }
  }
  return all;
}

/// The floats that `stage_columns` may write.
inline constexpr Index staged_block_size = int16_block_terms * lanes<float>;

/// Up to a vector of columns of one block, as whole vectors: where they lie if they can be read there, or else copied.
inline MatrixRef stage_columns(const GemmOperand& b, const Region& region, float* staged) {
  const bool is_whole = region.columns == lanes<float>;
  if (const MatrixRef found = is_whole ? b.in_place<float>(region) : MatrixRef(); found.data != nullptr) return found;
  if (!is_whole) fill_vectors(staged, region.rows * lanes<float>, 0.0F);
  copy_in(b, region, staged, lanes<float>);
  return rows_of(staged, lanes<float>);
}

/// Rounds some columns of one block of any B. Returns whether all were packed.
inline bool round_block(const GemmOperand& b, const Region& region, Pair* to, Index strip_stride, float* staged) {
  Index done = region.columns - region.columns % lanes<float>;
  const MatrixRef whole = b.in_place<float>({region.row, region.rows, region.column, done});
  if (whole.data == nullptr) done = 0;
  bool all = round_columns(whole.as<const float>(), whole.row_stride, region.rows, done, to, strip_stride);
  for (; done < region.columns; done += lanes<float>) {
    const Region part{region.row, region.rows, region.column + done, min(lanes<float>, region.columns - done)};
    const MatrixRef from = stage_columns(b, part, staged);
    all &= round_columns(from.as<const float>(), from.row_stride, region.rows, lanes<float>,
                         PairStrips{to, block_columns, strip_stride}.column(done), 0);
  }
  return all;
}

/// Rounds so many rows and columns of B, which may have more, into the strips of Q16. It does not write their padding.
/// Returns whether all was packed.
inline bool round_matrix(const char* function, const GemmOperand& b, Index depth, Index columns, Pair* strips,
                         Context& context) {
  using Format = WeightFormat<Q16>;
  const Index across = ceil_div(columns, widest_lanes);
  std::atomic<bool> all = true;
  const auto round_part = [&](Index task, Index /*worker*/) {
    const Index k = task / across * int16_block_terms;
    const Index column = task % across * widest_lanes;
    float staged[staged_block_size];
    if (!round_block(b, {k, min(int16_block_terms, depth - k), column, min(widest_lanes, columns - column)},
                     strips + column / block_columns * Format::strip_size(depth) + Format::strip_size(k),
                     Format::strip_size(depth), staged))
      all = false;
  };
  parallel_for(function, context, ceil_div(depth, int16_block_terms) * across,
               workers_for(context, 8 * static_cast<double>(depth) * static_cast<double>(columns)), round_part);
  return all;
}

/// Rounds weights to Q16, just as a fast product rounds its B.
template <>
class WeightQuantiser<Q16> {
 public:
  template <class Problem>
  static void run(const Problem& problem, Context& context) {
    const GemmOperand b = GemmOperand{problem.weights}.transposed();
    round_matrix(problem.function, b, b.rows(), b.columns(), problem.strips, context);
  }
};
