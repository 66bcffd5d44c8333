// Rounds queries, keys and values to 16-bit integers. A token's scale depends on that token alone, so a hidden one
// cannot change a result. Its `unit` is what an integer of 1 stands for, and is NaN if the token cannot be packed.
//
// Every sum stays within 32 bits, at any width. A score is at most the product of two lengths, by Cauchy-Schwarz; an
// output is at most the sum of the weights times the largest value. Each limit leaves room for what rounding adds.

inline constexpr float int16_limit = 32700;  // of any element, and of a key's length
inline constexpr float query_length = 65000;
inline constexpr float largest_value_element = 12000;
inline constexpr float weight_total = 178000;  // of a query's weights in one block

/// Sums of squares start here, so that they are neither 0 nor subnormal.
inline constexpr float least_square = 0x1p-120F;

/// NaN where `check` is not finite, and else x.
HEED_INLINE F only_if_finite(F check, F x) { return mul_add(check, zero<float>(), x); }

/// Feature f is paired with feature f + pair_count, so packing moves nothing between lanes.
constexpr Index pair_count(Index features) { return ceil_div(features, 2); }

/// From a panel of floats, [feature][lane], which must have a row of zeros after an odd number of features.
inline void pack_queries(const float* panel, Index features, Pair* to, float* units) {
  constexpr Index stride = panel_width<float>;
  for (Index lane = 0; lane < stride; lane += lanes<float>) {
    const float* first = panel + lane;
    const float* second = first + pair_count(features) * stride;
    F squares[2] = {splat(least_square), splat(least_square)};
    F top = zero<float>();
    for (Index at = 0; at < pair_count(features) * stride; at += stride) {
      squares[0] = mul_add(load(first + at), load(first + at), squares[0]);
      squares[1] = mul_add(load(second + at), load(second + at), squares[1]);
      top = larger_magnitude(larger_magnitude(top, load(first + at)), load(second + at));
    }
    const F length = square_root(squares[0] + squares[1]);
    const F factor = minimum(splat(query_length) / length, splat(int16_limit) / maximum(top, splat(0x1p-70F)));
    store(units + lane, only_if_finite(length, splat(1.0F) / factor));
    for (Index at = 0; at < pair_count(features) * stride; at += stride)
      store(to + at + lane, round_to_pairs(load(first + at), factor, load(second + at), factor));
  }
}

/// The squared lengths of up to a vector of tokens, or their largest magnitudes, with a token in each lane.
template <bool Largest>
HEED_INLINE F measure_tokens(Rows<float> tokens, Index count, Index features) {
  constexpr int together = 4;
  F sizes[lanes<float>];
  HEED_UNROLL
  for (int first = 0; first < lanes<float>; first += together) {
    const float* rows[together];
    HEED_UNROLL
    for (int i = 0; i < together; ++i) {
      rows[i] = tokens.row(min(first + i, count - 1));
      sizes[first + i] = splat(Largest ? 0 : least_square);
    }
    for (Cursor<float> at(features); at; ++at) {
      HEED_UNROLL
      for (int i = 0; i < together; ++i) {
        const F x = at.read(rows[i]);
        sizes[first + i] = Largest ? larger_magnitude(sizes[first + i], x) : mul_add(x, x, sizes[first + i]);
      }
    }
  }
  transpose(sizes);
  HEED_UNROLL
  for (int half = lanes<float> / 2; half > 0; half /= 2) {
    HEED_UNROLL
    for (int i = 0; i < half; ++i)
      sizes[i] = Largest ? larger_magnitude(sizes[i], sizes[i + half]) : sizes[i] + sizes[i + half];
  }
  return sizes[0];
}

/// Writes [key][pair], in rows that are `stride` apart, and whole vectors of `units`.
template <class T>
HEED_NOINLINE void pack_keys(Rows<T> keys, Index count, Index features, Pair* to, Index stride, T* units) {
  const Index pairs = pair_count(features);
  const Index whole = features / 2 - features / 2 % lanes<T>;
  for (Index first = 0; first < count; first += lanes<T>) {
    const F length = square_root(measure_tokens<false>(keys.from(first), count - first, features));
    T factors[to_size(lanes<T>)];
    store(factors, splat(int16_limit) / length);
    store(units + first, only_if_finite(length, length * splat(1 / int16_limit)));
    for (Index j = first; j < min(first + lanes<T>, count); ++j) {
      const T* key = keys.row(j);
      const F factor = splat(factors[j - first]);
      for (Index f = 0; f < whole; f += lanes<T>)
        store(to + j * stride + f, round_to_pairs(load(key + f), factor, load(key + pairs + f), factor));
      if (whole == pairs) continue;
      store(to + j * stride + whole, round_to_pairs(load_first(key + whole, pairs - whole), factor,
                                                    load_first(key + pairs + whole, features / 2 - whole), factor));
    }
  }
}

/// Pairs each even key's value with the next one's, as [pair of keys][feature]. Here a unit is the token's largest
/// magnitude, and is yet to be divided by `largest_value_element`. It must lie within 2^-40 and 2^40 or be 0, so that
/// its product with a weight is neither subnormal nor infinite.
template <class T>
HEED_NOINLINE void pack_values(Rows<T> values, Index count, Index features, Pair* to, Index stride, T* units) {
  for (Index first = 0; first < count; first += lanes<T>) {
    const F largest = measure_tokens<true>(values.from(first), count - first, features);
    const F clamped = minimum(maximum(largest, splat(0x1p-40F)), splat(0x1p40F));
    T factors[to_size(lanes<T>)];
    store(factors, splat(largest_value_element) / clamped);
    const F refused = splat(std::numeric_limits<T>::quiet_NaN());
    store(units + first, where_equal(largest, clamped, largest, where_equal(largest, zero<T>(), largest, refused)));
    for (Index j = first; j < min(first + lanes<T>, count); j += 2) {
      const T* even = values.row(j);
      const T* odd = values.row(min(j + 1, count - 1));
      const F even_factor = splat(factors[j - first]);
      const F odd_factor = splat(factors[j - first + 1]);
      for (Cursor<T> at(features); at; ++at)
        store(to + j / 2 * stride + at.index, round_to_pairs(at.read(even), even_factor, at.read(odd), odd_factor));
    }
  }
}
