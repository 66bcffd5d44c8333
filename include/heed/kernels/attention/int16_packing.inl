// Attention's operands in 16-bit integers, and their products. A token's unit depends on that token alone, so a hidden
// one cannot change a result. It is NaN if the token cannot be packed.
//
// In each operand the corrections for Winograd's identity are the row before the first pair.

inline constexpr LineLimit token_limit{infinity<float>, not_a_number<float>};

/// NaN where `check` is not finite, and else x.
HEED_INLINE F only_if_finite(F check, F x) { return mul_add(check, zero<float>(), x); }

/// The micro-kernel, for an A whose rows are adjacent and a B that is one panel.
template <Int16Form Form>
struct Int16PanelKernel {
  using A = Pair;
  using B = Pair;
  using C = float;
  static constexpr int rows = tile_rows;
  static constexpr Index depth_step = 1;

  /// Each sum is multiplied by its column's scale, and by its row's if there are any.
  template <int Rows, int Vectors, class... Stream>
  HEED_INLINE static void tile(const GemmArgs<Int16PanelKernel>& args, Vec<C> (*results)[to_size(Vectors)],
                               Stream&... stream) {
    constexpr Index width = panel_width<C>;
    PairTile<Vectors> in{args.a, 1, args.a_k_stride, {}, width, args.depth, args.row_corrections + args.row, -width};
    HEED_UNROLL
    for (Index v = 0; v < Vectors; ++v) in.b[v] = args.b + v * lanes<C>;
    Pairs sums[to_size(Rows)][to_size(Vectors)];
    sum_pairs<Form, Rows, Vectors>(in, sums, stream...);
    HEED_UNROLL
    for (int r = 0; r < Rows; ++r) {
      HEED_UNROLL
      for (Index v = 0; v < Vectors; ++v) {
        results[r][v] = to_float(sums[r][v]) * load(args.scales + v * lanes<C>);
        if (args.row_scales != nullptr) results[r][v] = results[r][v] * splat(args.row_scales[args.row + r]);
      }
    }
  }
};

/// Lines in the lanes, as [pair of terms][lane], with rows that are `Stride` apart.
template <Int16Form Form, Index Stride>
struct PackedLanes {
  Pair* pairs;
  float* units;

  /// Room for `count` of these, of up to `terms` each. `at` gives each of them.
  static PackedLanes take(Arena& arena, Index terms, Index count = 1) {
    return {arena.take<Pair>(count * size(terms)), arena.take<float>(count * Stride)};
  }
  PackedLanes at(Index i, Index terms) const { return {pairs + i * size(terms), units + i * Stride}; }

  /// The first row of pairs, which follows the corrections.
  Pair* data() const { return pairs + Stride; }

  /// Packs whole vectors of lanes, from `first` on. They are [term][lane] in `from`.
  void pack(const float* from, Index terms, Index first, Index count) const {
    round_lanes(from, count, terms, count, token_limit, {data() + first, Stride}, units + first);
    for (Index lane = first; lane < first + count; lane += lanes<float>) correct(ceil_div(terms, 2), lane);
  }

  void pack_panel(const float* panel, Index terms) const { pack(panel, terms, 0, panel_width<float>); }

  /// Packs tokens from their rows. `staged` has room for a vector of them, in whole vectors.
  HEED_NOINLINE void pack_tokens(Rows<float> tokens, Index count, Index features, float* staged) const {
    for (Index first = 0; first < count; first += lanes<float>) {
      for (Cursor<float> at(features); at; ++at) {
        F square[lanes<float>];
        HEED_UNROLL
        for (Index i = 0; i < lanes<float>; ++i) square[i] = at.read(tokens.row(min(first + i, count - 1)));
        transpose(square);
        HEED_UNROLL
        for (Index i = 0; i < lanes<float>; ++i) store(staged + (at.index + i) * lanes<float>, square[i]);
      }
      pack(staged, features, first, lanes<float>);
    }
  }

  HEED_INLINE void correct(Index depth, Index first) const {
    if constexpr (Form == Int16Form::winograd) store(pairs + first, lane_corrections(data() + first, Stride, depth));
  }

 private:
  static Index size(Index terms) { return (ceil_div(terms, 2) + 1) * Stride; }
};

/// A panel of queries, or of their weights.
template <Int16Form Form>
using PackedPanel = PackedLanes<Form, panel_width<float>>;

/// A block of keys.
template <Int16Form Form>
using PackedKeys = PackedLanes<Form, odd_line_stride<Pair>(max_tile_keys)>;

/// result[key][lane] = the dot product of a key, counted from `first`, and a lane of the panel.
template <Int16Form Form>
HEED_NOINLINE void dot_with_panel(const PackedKeys<Form>& keys, Index first, Index count,
                                  const PackedPanel<Form>& panel, Index features, float* result,
                                  Prefetcher& prefetcher) {
  constexpr Index width = panel_width<float>;
  GemmArgs<Int16PanelKernel<Form>> product{
      keys.data() + first,  1, odd_line_stride<Pair>(max_tile_keys), panel.data(), width, result, width,
      ceil_div(features, 2)};
  product.scales = panel.units;
  product.row_scales = keys.units + first;
  product.row_corrections = keys.pairs + first;
  multiply_row_tiles<tile_vectors, Epilogue::assign>(product, count, prefetcher);
}

/// A block of tokens that weights sum over, as [pair of tokens][feature]. Each token is scaled by its largest
/// magnitude, which its weight must then be multiplied by.
template <Int16Form Form>
class PackedValues {
 public:
  PackedValues(Arena& arena, Index features)
      : largest(arena.take<float>(max_tile_keys)),
        features_(features),
        stride_(odd_line_stride<Pair>(features)),
        pairs_(arena.take<Pair>(max_tile_keys / 2 * stride_)),
        corrections_(arena.take<Pair>(stride_)) {}

  /// A token's largest magnitude becomes the integer `limit`. That magnitude must be 0 or from `least` to 2^40, so that
  /// its product with a weight is neither subnormal nor infinite.
  HEED_NOINLINE void pack(Rows<float> tokens, Index count, float limit, float least) {
    corrected_ = {};
    for (Index first = 0; first < count; first += lanes<float>) {
      const F top = measure_rows(tokens.row(first), tokens.stride, count - first, features_);
      const F clamped = minimum(maximum(top, splat(least)), splat(0x1p40F));
      float factors[lanes<float>];
      store(factors, splat(limit) / clamped);
      store(largest + first,
            where_equal(top, clamped, top, where_equal(top, zero<float>(), top, splat(not_a_number<float>))));
      for (Index j = first; j < min(first + lanes<float>, count); j += 2) {
        const float* even = tokens.row(j);
        const float* odd = tokens.row(min(j + 1, count - 1));
        const F even_factor = splat(factors[j - first]);
        const F odd_factor = splat(factors[j - first + 1]);
        Pair* to = pairs_ + j / 2 * stride_;
        for (Cursor<float> at(features_); at; ++at)
          store(to + at.index, pair_low_bits(rounded(at.read(even), even_factor), rounded(at.read(odd), odd_factor)));
      }
    }
    are_all_packed = are_finite(largest, 0, 1, count);
    if (!are_all_packed) clear_unpacked(count);
  }

  /// panel[feature][lane] = panel[feature][lane] x rescale[lane] + the weighted sum of `depth` pairs of tokens from
  /// pair `first` on. If a row of `zeros` is given, the panel is not read.
  HEED_NOINLINE void add_to_panel(Index first, Index depth, const PackedPanel<Form>& weights, const float* rescale,
                                  float* panel, const float* zeros, Prefetcher& prefetcher) {
    constexpr Index width = panel_width<float>;
    const Pair* tokens = pairs_ + first * stride_;
    if (Form == Int16Form::winograd && corrected_ != Extents<2>(first, depth)) {
      for (Index f = 0; f < features_; f += lanes<float>)
        store(corrections_ + f, lane_corrections(tokens + f, stride_, depth));
      corrected_ = {first, depth};
    }
    GemmArgs<Int16PanelKernel<Form>> product{tokens, 1,     stride_, weights.data(), width,
                                             panel,  width, depth,   rescale,        weights.units};
    product.row_corrections = corrections_;
    product.start_from(zeros);
    multiply_row_tiles<tile_vectors, Epilogue::rescale>(product, features_, prefetcher);
  }

  float* const largest;  // of each token
  bool are_all_packed = true;

 private:
  /// The integers of a token that could not be packed may be so large that Winograd's additions overflow, and then a
  /// weight of 0 would not cancel them.
  HEED_NOINLINE void clear_unpacked(Index count) {
    for (Index j = 0; j < round_up(count, 2); ++j) {
      if (std::isfinite(largest[min(j, count - 1)])) continue;
      Pair* row = pairs_ + j / 2 * stride_;
      for (Index f = 0; f < features_; ++f)
        row[f] = static_cast<Pair>(static_cast<std::int32_t>(row[f]) & (j % 2 == 0 ? ~0xFFFF : 0xFFFF));
    }
  }

  Index features_;
  Index stride_;
  Pair* pairs_;
  Pair* corrections_;
  Extents<2> corrected_;  // the first pair and the depth that the corrections are for
};
