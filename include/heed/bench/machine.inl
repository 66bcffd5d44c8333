// The loops that find the machine's limits. Each back end includes this text in its own namespace.

struct Machine {
  static constexpr int chains = tile_rows * tile_vectors;
  static constexpr double operations_per_step = 2.0 * chains * lanes<float>;

  static float multiply_add(Index steps, float factor) {
    Vec<float> sums[chains];
    HEED_UNROLL
    for (int i = 0; i < chains; ++i) sums[i] = splat(static_cast<float>(i));
    for (; steps > 0; --steps) {
      HEED_UNROLL
      for (Vec<float>& sum : sums) sum = mul_add(sum, splat(factor), splat(factor));
    }
    HEED_UNROLL
    for (int i = 1; i < chains; ++i) sums[0] = sums[0] + sums[i];
    return sum_of_lanes(sums[0]);
  }

  template <int Streams>
  static float read(const float* data, Index count) {
    constexpr Index line = cache_line / size_of<float>;
    Vec<float> sums[to_size(Streams)];
    HEED_UNROLL
    for (int s = 0; s < Streams; ++s) sums[s] = zero<float>();
    for (Index i = 0; i + line <= count / Streams; i += line) {  // One load brings in the whole line.
      HEED_UNROLL
      for (int s = 0; s < Streams; ++s) sums[s] = sums[s] + load(data + s * (count / Streams) + i);
    }
    HEED_UNROLL
    for (int s = 1; s < Streams; ++s) sums[0] = sums[0] + sums[s];
    return sum_of_lanes(sums[0]);
  }
};
