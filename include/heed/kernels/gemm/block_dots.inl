// Ways to sum the 32 products of a block, for a vector of columns. All are exact, so they differ only in speed.
//
// Each is a policy with these members:
//
//   parts           how many multiplications a word of the weights takes
//   weights, inputs the two factors of one of those
//   begin, add, end start a block's sum, add a multiplication to it, and give it as a float
//   zero            what `end` gives for a sum of 0
//   offset          how much more than a weight's integer `weights` gives; the block's `start` takes that away again
//   store_integers  writes a block's inputs, from floats to which `integer_zero` has been added
//   Widened, widen  optional: a form of the weights that is quicker to multiply, for a panel that meets many rows

#if !HEED_HAS_QUADS

/// In floats, which hold such sums exactly.
template <class Format>
struct FloatDot {
  using Block = WeightBlock<Format>;
  using Integer = float;
  using Sum = Vec<float>;
  static constexpr int parts = block_terms / Block::depth;
  static constexpr float offset = Block::offset;
  static constexpr float zero = 0;

  HEED_INLINE static void store_integers(float* to, const Vec<float>* x) {
    for (Index i = 0; i < block_terms / lanes<float>; ++i) store(to + i * lanes<float>, x[i] - splat(integer_zero));
  }
  HEED_INLINE static Vec<float> weights(const std::uint32_t* words, int part) {
    float fields[lanes<float>];
    for (int i = 0; i < lanes<float>; ++i)
      fields[i] = static_cast<float>(static_cast<int>(words[i] >> Block::bits * part & (2 * Block::offset - 1)));
    return load(fields);
  }
  HEED_INLINE static Vec<float> inputs(const float* integers, Index word, Index part) {
    return splat(integers[4 * word + (Block::bits == 8 ? part : part / 2 + part % 2 * 16)]);
  }
  HEED_INLINE static Sum begin(const float* start) { return splat(*start); }
  HEED_INLINE static Sum add(Vec<float> w, Vec<float> x, Sum sum) { return mul_add(w, x, sum); }
  HEED_INLINE static Vec<float> end(Sum sum, const float* /*start*/) { return sum; }
};

template <class Format, bool Fused>
using BlockDot = FloatDot<Format>;

#else

/// Four bytes at a time. `Fused` takes the one instruction that does so; without it, this way is only for NEON.
template <class Format, bool Fused>
struct ByteDot {
  using Integer = std::int8_t;
  using Sum = QuadSums;
  static constexpr int parts = std::is_same_v<Format, Q4> ? 2 : 1;
  static constexpr float offset = parts == 1 && HEED_ARM ? 0 : WeightBlock<Format>::offset;
  static constexpr float zero = integer_zero;

  HEED_INLINE static void store_integers(std::int8_t* to, const Vec<float>* x) {
    std::uint32_t bits[block_terms];
    std::memcpy(bits, x, sizeof bits);
    for (int i = 0; i < block_terms; ++i) to[i] = static_cast<std::int8_t>(bits[i]);
  }
  HEED_INLINE static Quads weights(const std::uint32_t* words, int part) {
    const Quads bytes = load_quads(words);
    if constexpr (parts == 2) return part == 0 ? low_nibbles(bytes) : high_nibbles(bytes);
#if HEED_ARM
    return centred(bytes);
#else
    return bytes;
#endif
  }
  HEED_INLINE static Quads inputs(const std::int8_t* integers, Index word, Index part) {
    return splat_quad(integers + 4 * word + 16 * part);
  }
  HEED_INLINE static Sum begin(const float* start) { return splat_sum(start); }
  HEED_INLINE static Sum add(Quads w, Quads x, Sum sum) {
#if HEED_ARM
    if constexpr (!Fused) return dot_add(w, x, sum);
#endif
    return fused_dot_add(w, x, sum);
  }
  HEED_INLINE static Vec<float> end(Sum sum, const float* /*start*/) { return bits_as_float(sum); }
};

#if HEED_ARM

template <class Format, bool Fused>
using BlockDot = ByteDot<Format, Fused>;

#else

/// For Q4 without VNNI: half a block's products sum to at most 16 x 15 x 127, which fits in 16 bits.
struct NibbleDot : ByteDot<Q4, false> {
  HEED_INLINE static Sum begin(const float* /*start*/) { return zero_sums(); }
  HEED_INLINE static Sum add(Quads w, Quads x, Sum sum) { return add_in_halves(sum, in_order(dot_in_halves(w, x))); }
  HEED_INLINE static Vec<float> end(Sum sum, const float* start) {
    return bits_as_float(sum_of_halves(sum) + splat_sum(start));
  }
};

/// One block of a panel of Q8 weights, already widened: each word's even terms for every column, and then its odd ones.
struct WidenedBlock {
  static constexpr int depth = WeightBlock<Q8>::depth;
  float scales[panel_width<float>];
  Pair words[depth][2 * panel_width<float>];
};

/// For Q8 without VNNI, where even two products would saturate 16 bits: the bytes are widened first. The inputs are
/// held as the even terms and then the odd ones.
struct WidenedDot : ByteDot<Q8, false> {
  using Integer = std::int16_t;
  using Widened = WidenedBlock;
  static constexpr int parts = 2;

  HEED_INLINE static void store_integers(std::int16_t* to, const Vec<float>* x) {
    std::int8_t bytes[block_terms];
    ByteDot::store_integers(bytes, x);
    std::int16_t pairs[block_terms / 2];
    std::memcpy(pairs, bytes, sizeof pairs);
    for (int i = 0; i < block_terms / 2; ++i)
      to[i] = static_cast<std::int16_t>(static_cast<std::int16_t>(pairs[i] << 8) >> 8);
    for (int i = 0; i < block_terms / 2; ++i) to[block_terms / 2 + i] = static_cast<std::int16_t>(pairs[i] >> 8);
  }
  HEED_INLINE static Pairs weights(const std::uint32_t* words, int part) {
    return part == 0 ? even_bytes(load_quads(words)) : odd_bytes(load_quads(words));
  }
  HEED_INLINE static Pairs weights(const Pair* words, int part) { return load(words + part * panel_width<float>); }
  HEED_INLINE static Pairs inputs(const std::int16_t* integers, Index word, Index part) {
    return splat_sum(integers + 2 * word + 16 * part);
  }
  HEED_INLINE static Sum add(Pairs w, Pairs x, Sum sum) { return sum + in_order(dot(w, x)); }

  /// Widens the panel that starts at a column of a strip.
  static void widen(const WeightBlock<Q8>* from, Index column, Index blocks, WidenedBlock* to) {
    for (; blocks > 0; --blocks, ++from, ++to) {
      for (Index j = 0; j < panel_width<float>; j += lanes<float>) {
        store(to->scales + j, load(from->scales + column + j));
        HEED_UNROLL
        for (int i = 0; i < 2 * WidenedBlock::depth; ++i)
          store(to->words[i / 2] + i % 2 * panel_width<float> + j, weights(from->words[i / 2] + column + j, i % 2));
      }
    }
  }
};

template <class Format, bool Fused>
using BlockDot = std::conditional_t<Fused, ByteDot<Format, true>,
                                    std::conditional_t<std::is_same_v<Format, Q4>, NibbleDot, WidenedDot>>;

#endif
#endif
