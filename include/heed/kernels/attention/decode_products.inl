// Decode's two products, for K or V stored as S. With so few queries, the lanes hold features: the second product is
// the usual micro-kernel with V as its B, and the first is a dot product that ends in a sum across lanes.

/// int8, and four rows of a 16-bit type, are bound by arithmetic, and cannot spare as many instructions to prefetch.
template <class S, int Rows>
using StreamOf = Prefetcher::Stream<sizeof(S) == 1                ? max(lanes<float> / 8, 1)
                                    : sizeof(S) == 2 && Rows == 4 ? 2
                                                                  : 4>;

/// Widening int8 takes two instructions, whose latency 16 sums can hide, where there are registers for them.
template <class S>
inline constexpr bool has_wide_tiles = sizeof(S) == 1 && lanes<float> == 16;

/// scores[row][key] = queries[row] . keys[key], for a tile of rows whose vectors are interleaved. It may write up to 3
/// scores too many in each row.
template <int Rows, class T, class S, class Keys, class Stream>
HEED_INLINE void dot_rows(const T* queries, Index width, const Keys& keys, Index count, T* scores, Stream& stream) {
  constexpr Index together = Rows == 4 && !has_wide_tiles<S> ? 2 : 4;
  // A lone row outruns the prefetcher, and then does best to wait for four parts of the block at once.
  constexpr bool spread = Rows == 1 && sizeof(S) >= 4;
  const Index apart = spread ? ceil_div(count, together) : 1;
  for (Index j = 0; j < (spread ? apart : count); j += spread ? 1 : together) {
    const S* key[to_size(together)];
    Vec<T> sums[to_size(Rows * together)];
    HEED_UNROLL
    for (int n = 0; n < together; ++n) key[n] = keys.template row<S>(min(j + n * apart, count - 1));
    HEED_UNROLL
    for (Vec<T>& sum : sums) sum = zero<T>();
    for (Index f = 0; f < width; f += lanes<T>) {
      stream.template step<together * lanes<T> * size_of<S>>();
      Vec<T> k[to_size(together)];
      HEED_UNROLL
      for (int n = 0; n < together; ++n) k[n] = load(key[n] + f);
      HEED_UNROLL
      for (Index r = 0; r < Rows; ++r) {
        const Vec<T> q = in_register(load(queries + f * Rows + r * lanes<T>));
        HEED_UNROLL
        for (int n = 0; n < together; ++n) sums[r * together + n] = mul_add(q, k[n], sums[r * together + n]);
      }
    }
    T dots[to_size(Rows * together)];
    HEED_UNROLL
    for (int n = 0; n < Rows * together; n += 4) store_four_sums(dots + n, sums + n);
    if constexpr (spread) {
      HEED_UNROLL
      for (Index n = 0; n < together; ++n) scores[j + n * apart] = dots[n];
    } else {
      HEED_UNROLL
      for (Index r = 0; r < Rows; ++r)
        std::memcpy(scores + r * decode_keys + j, dots + r * together, sizeof(T[to_size(together)]));
    }
  }
}

/// Rows go in tiles of 4, and then of 2 and 1.
constexpr Index rows_in_tile(Index left) { return left >= 4 ? 4 : has_edge_kernels && left >= 2 ? 2 : 1; }

template <class T, class S>
void decode_scores(const T* queries, Index rows, Index width, const MatrixRef keys, Index count,
                   const Prefetcher& prefetcher, T* scores) {
  Index r = 0;
  for (StreamOf<S, 4> stream(prefetcher, has_edge_kernels && prefers_one_stream()); r + 4 <= rows; r += 4)
    dot_rows<4, T, S>(queries + r * width, width, keys, count, scores + r * decode_keys, stream);
  StreamOf<S, 1> stream(prefetcher, has_edge_kernels && prefers_one_stream());
  for (; has_edge_kernels && r + 2 <= rows; r += 2)
    dot_rows<2, T, S>(queries + r * width, width, keys, count, scores + r * decode_keys, stream);
  for (; r < rows; ++r) dot_rows<1, T, S>(queries + r * width, width, keys, count, scores + r * decode_keys, stream);
}

/// outputs[row] += the sum over keys of weights[row][key] x values[key]
template <class T, class S>
void decode_outputs(const T* weights, Index rows, Index width, const MatrixRef values, Index count,
                    const Prefetcher& prefetcher, T* outputs) {
  FloatArgs<S> args{weights, decode_keys, 1, values.as<const S>(), values.row_stride, outputs, width, count};
  const Index vectors = width / lanes<T>;
  for (StreamOf<S, 4> stream(prefetcher, has_edge_kernels && prefers_one_stream()); rows >= 4;
       rows -= 4, args.skip_rows(4))
    multiply_column_tiles<4, has_wide_tiles<S> ? 4 : tile_vectors, Epilogue::add>(args, vectors, stream);
  StreamOf<S, 1> stream(prefetcher, has_edge_kernels && prefers_one_stream());
  for (; has_edge_kernels && rows >= 2; rows -= 2, args.skip_rows(2))
    multiply_column_tiles<2, 4, Epilogue::add>(args, vectors, stream);
  for (; rows > 0; --rows, args.skip_rows(1)) multiply_column_tiles<1, 8, Epilogue::add>(args, vectors, stream);
}

template <class T>
struct DecodeProducts {
  decltype(&decode_scores<T, T>) scores;
  decltype(&decode_outputs<T, T>) outputs;
};

/// Without `LowPrecisionKv`, the products for half, bfloat16 and int8 are not compiled.
template <class T, bool LowPrecisionKv>
DecodeProducts<T> decode_products([[maybe_unused]] Element type) {
  if constexpr (LowPrecisionKv && std::is_same_v<T, float> && widens_in_registers) {
    if (type == Element::f16) return {&decode_scores<T, Eigen::half>, &decode_outputs<T, Eigen::half>};
    if (type == Element::bf16) return {&decode_scores<T, Eigen::bfloat16>, &decode_outputs<T, Eigen::bfloat16>};
    if (type == Element::i8) return {&decode_scores<T, std::int8_t>, &decode_outputs<T, std::int8_t>};
  }
  return {&decode_scores<T, T>, &decode_outputs<T, T>};
}
