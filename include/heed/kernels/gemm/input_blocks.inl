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

/// Rounds as many blocks as a vector has lanes, so that one instruction serves the scales of all. They may repeat.
template <class Dot>
HEED_INLINE void round_blocks(const float* const* from, InputBlock<Dot>* const* to, Index blocks) {
  constexpr int count = block_terms / lanes<float>;
  Vec<float> partial[to_size(lanes<float>)];
  HEED_UNROLL
  for (Index b = 0; b < lanes<float>; ++b) {
    partial[b] = splat(0x1p-118F);  // keeps the scale a normal number
    HEED_UNROLL
    for (Index i = 0; i < count; ++i) partial[b] = maximum(partial[b], magnitude(load(from[b] + i * lanes<float>)));
  }
  const Vec<float> tops = fold_each<Maximum, float>(partial);
  float largest[lanes<float>];
  float steps[lanes<float>];
  float sums[lanes<float>];
  store(largest, tops);
  store(steps, splat(127.0F) / tops);
  for (Index b = 0; b < blocks; ++b) {
    Vec<float> x[to_size(count)];
    partial[b] = zero<float>();
    HEED_UNROLL
    for (Index i = 0; i < count; ++i) {
      x[i] = mul_add(load(from[b] + i * lanes<float>), splat(steps[b]), splat(integer_zero));
      partial[b] = partial[b] + (x[i] - splat(integer_zero));
    }
    Dot::store_integers(to[b]->integers, x);
  }
  HEED_UNROLL
  for (Index b = 0; b < lanes<float>; b += 4) store_four_sums(sums + b, partial + b);
  float starts[lanes<float>];
  float scales[lanes<float>];
  float biases[lanes<float>];
  for (Index b = 0; b < lanes<float>; ++b) {
    starts[b] = Dot::zero - Dot::offset * sums[b];
    scales[b] = __builtin_bit_cast(float, (__builtin_bit_cast(std::uint32_t, largest[b] * (1.0F / 127)) + 2) & ~3U);
  }
  store(biases, zero<float>() * where_less(splat(largest_input), tops, splat(infinity<float>), load(sums)) -
                    splat(Dot::zero) * load(scales));
  for (Index b = 0; b < blocks; ++b) to[b]->start = starts[b], to[b]->scale = scales[b], to[b]->bias = biases[b];
}

template <class Dot>
HEED_NOINLINE void round_rows(const float* from, Index from_stride, Index rows, Index blocks, InputBlock<Dot>* to,
                              Index stride) {
  for (Index left = rows * blocks, r = 0, i = 0; left > 0; left -= lanes<float>) {
    const float* sources[lanes<float>];
    InputBlock<Dot>* targets[lanes<float>];
    for (Index b = 0; b < lanes<float>; ++b) {
      sources[b] = from + r * from_stride + i * block_terms, targets[b] = to + r * stride + i;
      if (b + 1 < left && ++i == blocks) i = 0, ++r;
    }
    round_blocks(sources, targets, min(left, lanes<float>));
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
