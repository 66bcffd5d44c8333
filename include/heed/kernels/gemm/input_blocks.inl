// Rounds the inputs of a product with Q8 or Q4 weights to 8 bits, a block of each row at a time.

/// 1.5 x 2^23. Adding it rounds a float to an integer, and from 2^23 to 2^24 a float's bits count in ones. So an
/// integer sum that starts from these bits needs no conversion: read as a float, it is this much more than the sum.
inline constexpr float integer_zero = 0x1.8p23F;

/// Much more would overflow a block's `bias`.
inline constexpr float largest_input = 0x1p110F;

/// An input is its integer, from -127 to 127, x `scale`. With S a block's sum as a `Dot` makes it from `start`,
/// S x `scale` + `bias` is the sum of the inputs times the weights' integers.
template <class Dot>
struct InputBlock {
  typename Dot::Integer integers[block_terms];
  float start;  // takes away what the offset of the weights adds
  float scale;  // has 22 bits, which makes the bias exact
  float bias;   // takes away the sum's zero. It is NaN if an input is not finite, or is over `largest_input`.
};

template <class Dot>
HEED_INLINE void round_inputs(const float* from, InputBlock<Dot>& to) {
  constexpr int count = block_terms / lanes<float>;
  Vec<float> x[to_size(count)];
  Vec<float> top = splat(0x1p-118F);  // keeps the scale a normal number
  HEED_UNROLL
  for (Index i = 0; i < count; ++i) {
    x[i] = load(from + i * lanes<float>);
    top = maximum(top, magnitude(x[i]));
  }
  const float largest = largest_lane(top);
  const Vec<float> steps = splat(127 / largest);
  Vec<float> total = zero<float>();
  HEED_UNROLL
  for (Vec<float>& each : x) {
    each = mul_add(each, steps, splat(integer_zero));
    total = total + (each - splat(integer_zero));
  }
  Dot::store_integers(to.integers, x);
  const float sum = sum_of_lanes(total);
  to.start = Dot::zero - Dot::offset * sum;
  to.scale = __builtin_bit_cast(float, (__builtin_bit_cast(std::uint32_t, largest * (1.0F / 127)) + 2) & ~3U);
  to.bias = 0 * (largest > largest_input ? infinity<float> : sum) - Dot::zero * to.scale;
}

template <class Dot>
HEED_NOINLINE void round_rows(const float* from, Index from_stride, Index rows, Index blocks, InputBlock<Dot>* to,
                              Index stride) {
  for (Index r = 0; r < rows; ++r) {
    for (Index i = 0; i < blocks; ++i) round_inputs(from + r * from_stride + i * block_terms, to[r * stride + i]);
  }
}

/// Whole blocks of contiguous floats are read in place, and anything else by way of a tile.
template <class Dot>
void round_matrix(const MatrixRef& from, Index rows, Index columns, InputBlock<Dot>* to, Index stride) {
  const Index whole = from.type == Element::f32 && from.column_stride == 1 ? columns / block_terms : 0;
  round_rows(from.as<const float>(), from.row_stride, rows, whole, to, stride);
  constexpr Index height = 16;
  constexpr Index width = Index{4} * block_terms;
  float tile[height * width];
  for (Index r = 0; r < rows; r += height) {
    for (Index k = whole * block_terms; k < columns; k += width) {
      const Region part{r, min(height, rows - r), k, min(width, columns - k)};
      if (part.columns % block_terms != 0) fill_vectors(tile, part.rows * width, 0.0F);
      copy_in(from.from(r, k), part.rows, part.columns, tile, width);
      round_rows(tile, width, part.rows, ceil_div(part.columns, block_terms), to + r * stride + k / block_terms,
                 stride);
    }
  }
}
