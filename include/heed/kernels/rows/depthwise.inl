// A depthwise convolution and its gradients, with the channels in the lanes. Each sum takes its terms in order.

template <class T>
class DepthwiseSums {
 public:
  static void run(const DepthwiseProblem& problem, Context& context) {
    if (problem.count == 0) return;
    const int workers = workers_for(context, 4 * problem.work);
    const Index width =
        problem.sums_gradients ? min(round_up(ceil_div(problem.channels, workers), 16), 256) : problem.channels;
    const Index slices = ceil_div(problem.channels, width);
    const Index height = problem.sums_gradients ? problem.rows : 32;
    const Index bands = ceil_div(problem.rows, height);
    const Index together = problem.sums_gradients ? problem.count : 1;
    parallel_for(
        problem.function, context, problem.count / together * bands * slices, workers,
        [&](Index task, Index /*worker*/) {
          const Index channel = task % slices * width;
          const Index row = task / slices % bands * height;
          for (Index n = task / slices / bands * together, end = n + together; n < end; ++n) {
            const DepthwiseSum sum = problem.sum(n);
            const Region part{row, min(height, sum.rows - row), channel, min(width, problem.channels - channel)};
            // A gradient has a term for each token. A block of them stays in cache, and is summed by itself.
            for (Index tap = 0; problem.sums_gradients && tap < sum.taps; tap += block_taps)
              run_part<true>(sum, part, tap, min(tap + block_taps, sum.taps));
            if (!problem.sums_gradients) run_part<false>(sum, part, 0, sum.taps);
          }
        });
  }

 private:
  static constexpr Index block_taps = 32;

  /// The taps from `begin` to `end` whose rows of x exist, for one row of the output.
  static Extents<2> taps_within(const DepthwiseSum& sum, Index row, Index begin, Index end) {
    const auto exists = [&](Index tap) {
      const Index at = sum.first + row * sum.step + tap * sum.tap_step;
      return at >= 0 && at < sum.length;
    };
    while (begin < end && !exists(begin)) ++begin;
    while (begin < end && !exists(end - 1)) --end;
    return {begin, end};
  }

  template <bool SkipsZeros>
  static void run_part(const DepthwiseSum& sum, const Region& part, Index begin, Index end) {
    for (Index row = part.row, last = part.row + part.rows; row < last;) {
      const Extents<2> taps = taps_within(sum, row, begin, end);
      if (row + 4 <= last && taps[0] < taps[1] && taps_within(sum, row + 3, begin, end) == taps) {
        add_rows<4, SkipsZeros>(sum, row, part, taps), row += 4;
      } else {
        add_rows<1, SkipsZeros>(sum, row, part, taps), row += 1;
      }
    }
  }

  template <int Rows, bool SkipsZeros>
  HEED_NOINLINE static void add_rows(const DepthwiseSum sum, Index row, const Region part, const Extents<2> taps) {
    const Index x_stride = sum.step * sum.x.row_stride;
    for (Cursor<T> at(part.columns); at; ++at) {
      Vec<T> sums[to_size(Rows)];
      HEED_UNROLL
      for (Vec<T>& each : sums) each = zero<T>();
      for (Index tap = taps[0]; tap < taps[1]; ++tap) {
        const T* x = sum.x.row<T>(sum.first + row * sum.step + tap * sum.tap_step) + part.column;
        const Vec<T> weight = at.read(sum.weights.row<T>(tap) + part.column);
        HEED_UNROLL
        for (int r = 0; r < Rows; ++r) {
          const Vec<T> more = mul_add(weight, at.read(x + r * x_stride), sums[r]);
          sums[r] = SkipsZeros ? where_equal(weight, zero<T>(), sums[r], more) : more;
        }
      }
      HEED_UNROLL
      for (int r = 0; r < Rows; ++r)
        at.write(sum.out.as<T>() + (row + r) * sum.out.row_stride + part.column,
                 at.read(sum.start.row<T>(row + r) + part.column) + sums[r]);
    }
  }
};
