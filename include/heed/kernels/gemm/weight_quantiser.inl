// Rounds weights to Q8 or Q4, with a search for the scale that gives each block the least squared error.
//
// A lane works on one output. Each candidate puts the block's largest magnitude near the negative end of the integers,
// which is the longer one, so a scale may be negative. Least squares then fit the scale to the integers that result.

template <class Format>
class WeightQuantiser {
  using Block = WeightBlock<Format>;
  using V = Vec<float>;

 public:
  static void run(const QuantiseProblem<Format>& problem, Context& context) {
    const Index outputs = problem.weights.extents[2];
    const Index inputs = problem.weights.extents[3];
    const int workers = workers_for(context, static_cast<double>(outputs * inputs) * 8 * candidates);
    parallel_for(problem.function, context, ceil_div(outputs, block_columns), workers,
                 [&](Index strip, Index /*worker*/) {
                   Block* block = problem.strips + strip * ceil_div(inputs, block_terms);
                   const Index output = strip * block_columns;
                   for (Index k = 0; k < inputs; k += block_terms) {
                     quantise(problem.weights.block(0, 0, output, k).transposed(), min(block_terms, inputs - k),
                              min(block_columns, outputs - output), *block++);
                   }
                 });
  }

 private:
  static constexpr int candidates = 16;

  /// The integer, before rounding, that a candidate gives the largest magnitude. For Q8 they are 128 down to 113, and
  /// for Q4 7 to 8.875. Weights that are already of the format thus come back as they are, unless their scale is
  /// subnormal.
  static constexpr float reach(int candidate) {
    return Block::bits == 8 ? static_cast<float>(128 - candidate) : 7 + static_cast<float>(candidate) / 8;
  }

  HEED_NOINLINE static void quantise(const MatrixRef& weights, Index terms, Index columns, Block& block) {
    float tile[block_terms][block_columns] = {};
    copy_in(weights, terms, columns, tile[0], block_columns);
    for (int column = 0; column < block_columns; column += lanes<float>) {
      const V scale = best_scale(tile, column);
      store(block.scales + column, scale);
      const V steps = reciprocal(scale);
      for (auto& row : tile)
        store(row + column, nearest_integer(load(row + column) * steps) + splat(float{Block::offset}));
    }
    std::uint32_t words[to_size(Block::depth)][block_columns] = {};
    for (int term = 0; term < block_terms; ++term) {
      for (int column = 0; column < block_columns; ++column)
        words[Block::word_of(term)][column] |= static_cast<std::uint32_t>(static_cast<int>(tile[term][column]))
                                               << Block::shift_of(term);
    }
    std::memcpy(block.words, words, sizeof words);
  }

  HEED_INLINE static V best_scale(const float (*tile)[block_columns], int column) {
    V least = zero<float>();
    V most = zero<float>();
    for (int term = 0; term < block_terms; ++term) {
      least = minimum(least, load(tile[term] + column));
      most = maximum(most, load(tile[term] + column));
    }
    const V top = maximum(most, zero<float>() - least);
    const V sign = where_equal(top, most, splat(-1.0F), splat(1.0F));
    V best = zero<float>();
    V best_error = splat(infinity<float>);
    for (int candidate = 0; candidate < candidates; ++candidate) {
      // Below 2^-14, halves are 2^-24 apart. Adding nearly half that rounds such a scale up, and not down to 0.
      const V scale = sign * nearest_half(top / splat(reach(candidate)) + splat(0x1.fp-26F));
      const V steps = reciprocal(scale);
      V misses = zero<float>();  // the sums of miss x miss, miss x integer, and integer x integer
      V cross = zero<float>();
      V squares = splat(0x1p-30F);
      for (int term = 0; term < block_terms; ++term) {
        const V exact = load(tile[term] + column) * steps;
        const V integer = nearest_integer(exact);
        const V miss = exact - integer;
        misses = mul_add(miss, miss, misses);
        cross = mul_add(miss, integer, cross);
        squares = mul_add(integer, integer, squares);
      }
      const V fitted = nearest_half(mul_add(scale, cross / squares, scale));
      const V change = fitted - scale;
      const V error = scale * scale * misses + change * (change * squares - splat(2.0F) * scale * cross);
      const V lower = minimum(error, best_error);
      best = where_equal(lower, best_error, best, fitted);
      best_error = lower;
    }
    return best;
  }

  HEED_INLINE static V nearest_integer(V x) {
    const V within = minimum(splat(float{Block::offset - 1}), maximum(splat(float{-Block::offset}), x));
    return (within + splat(integer_zero)) - splat(integer_zero);
  }

  HEED_INLINE static V nearest_half(V x) {
    Eigen::half halves[lanes<float>];
    store(halves, minimum(splat(Block::largest_scale), maximum(splat(-Block::largest_scale), x)));
    return load(halves);
  }

  /// For a scale of 0, any finite number will do.
  HEED_INLINE static V reciprocal(V scale) {
    return splat(1.0F) / where_equal(scale, zero<float>(), splat(1.0F), scale);
  }
};
