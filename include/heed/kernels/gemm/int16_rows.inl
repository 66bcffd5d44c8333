// Rounds the rows of A to 16-bit integers. A vector of rows is measured together, so that no row sums across its lanes.

/// One block of one row. The rows of a block lie side by side, an odd number of cache lines apart.
struct alignas(cache_line) PairRow {
  Pair pairs[int16_block_terms / 2];
  float unit;
  Pair correction;
};

enum class Fold : std::uint8_t { sum, largest, integer_sum };

/// Lane i of the result combines the lanes of x[i].
template <Fold How>
HEED_INLINE F fold_each(F* x) {
  transpose(x);
  HEED_UNROLL
  for (int half = lanes<float> / 2; half > 0; half /= 2) {
    HEED_UNROLL
    for (int i = 0; i < half; ++i) {
      if constexpr (How == Fold::sum) x[i] = x[i] + x[i + half];
      if constexpr (How == Fold::largest) x[i] = larger_magnitude(x[i], x[i + half]);
      if constexpr (How == Fold::integer_sum) x[i] = bits_as_float(bits_as_pairs(x[i]) + bits_as_pairs(x[i + half]));
    }
  }
  return x[0];
}

/// The largest magnitudes of up to a vector of rows, with a row in each lane. `squares`, if given, gets their sums of
/// squares.
template <class... Squares>
HEED_INLINE F measure_rows(const float* from, Index stride, Index count, Index terms, Squares&... squares) {
  constexpr int together = 4;
  F sums[lanes<float>];
  F tops[lanes<float>];
  for (int first = 0; first < lanes<float>; first += together) {
    const float* rows[together];
    F sum[together];
    F top[together];
    HEED_UNROLL
    for (int i = 0; i < together; ++i)
      rows[i] = from + min(first + i, count - 1) * stride, sum[i] = splat(least_square), top[i] = zero<float>();
    for (Cursor<float> at(first < count ? terms : 0); at; ++at) {
      HEED_UNROLL
      for (int i = 0; i < together; ++i) {
        const F x = in_register(at.read(rows[i]));
        sum[i] = mul_add(x, x, sum[i]);
        top[i] = larger_magnitude(top[i], x);
      }
    }
    HEED_UNROLL
    for (int i = 0; i < together; ++i) sums[first + i] = sum[i], tops[first + i] = top[i];
  }
  ((squares = fold_each<Fold::sum>(sums)), ...);
  return fold_each<Fold::largest>(tops);
}

/// Gives up to a vector of rows their corrections for Winograd's identity.
HEED_INLINE void correct_rows(PairRow* rows, Index count, Index pairs) {
  const Index third = pairs / 3;
  F sums[lanes<float>];
  for (Index r = 0; r < lanes<float>; ++r) {
    const auto* line = reinterpret_cast<const float*>(rows[min(r, count - 1)].pairs);
    Pairs sum = zero_sums();
    for (Cursor<float> at(r < count ? third : 0); at; ++at)
      sum = sum - dot(bits_as_pairs(at.read(line)), bits_as_pairs(at.read(line + third)));
    sums[r] = bits_as_float(sum);
  }
  Pair corrections[lanes<float>];
  store(corrections, bits_as_pairs(fold_each<Fold::integer_sum>(sums)));
  for (Index r = 0; r < count; ++r) rows[r].correction = corrections[r];
}

/// Rounds one block of up to a vector of rows. Returns whether all were packed.
template <bool WithCorrections>
HEED_NOINLINE bool round_rows(const float* from, Index stride, Index count, Index terms, PairRow* to) {
  F squares;
  const F top = measure_rows(from, stride, count, terms, squares);
  const F found = units_of(squares, top, terms, block_limit);
  float units[lanes<float>];
  float factors[lanes<float>];
  store(units, found);
  store(factors, splat(1.0F) / found);
  for (Index r = 0; r < count; ++r, from += stride) {
    const F factor = splat(factors[r]);
    Pair* pairs = to[r].pairs;
    Index k = 0;
    for (; k + Index{2} * lanes<float> <= terms; k += Index{2} * lanes<float>, pairs += lanes<float>)
      store(pairs, pair_neighbours(rounded(load(from + k), factor), rounded(load(from + k + lanes<float>), factor)));
    if (k < terms) {
      Cursor<float> at(terms - k);
      const F low = rounded(at.read(from + k), factor);
      ++at;
      store(pairs, pair_neighbours(low, at ? rounded(at.read(from + k), factor) : zero<float>()));
    }
    to[r].unit = units[r];
  }
  if constexpr (WithCorrections) correct_rows(to, count, ceil_div(terms, 2));
  return equal_bits(found, zero<float>()) == 0;
}

/// Makes up to a vector of rows from as many columns of a block that lies as Q16's do.
HEED_NOINLINE inline void transpose_to_rows(const Pair* block, Index pairs, Index count, PairRow* to) {
  using Format = WeightFormat<Q16>;
  for (Index k = 0; k < pairs; k += lanes<float>) {
    F square[lanes<float>];
    HEED_UNROLL
    for (Index i = 0; i < lanes<float>; ++i)
      square[i] = bits_as_float(load(block + Format::pairs + (k + i) * block_columns));
    transpose(square);
    HEED_UNROLL
    for (Index r = 0; r < lanes<float>; ++r) {
      if (r < count) store(to[r].pairs + k, bits_as_pairs(square[r]));
    }
  }
  for (Index r = 0; r < count; ++r) {
    to[r].unit = __builtin_bit_cast(float, block[r]);
    to[r].correction = block[Format::corrections + r];
  }
}
