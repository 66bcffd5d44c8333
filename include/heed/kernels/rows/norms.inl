// Layer norm and RMS norm, and their gradients.

/// A row's normalised value is `(x * scale - mean - correction) * inverse_stddev`.
///
/// `correction` is the mean of what is left after `mean` is taken off, as in the corrected two-pass algorithm (Chan,
/// Golub and LeVeque, 1983). It makes a constant row exactly 0. `scale` is 1, or else a power of two that brings the
/// squares of a huge or tiny row into range.
template <class T>
struct Moments {
  T scale;
  T mean;
  T correction;
  T inverse_stddev;

  HEED_INLINE void find(const Norm& norm, const T* x, Index size) {
    constexpr auto range_scale = static_cast<T>(sizeof(T) == 4 ? 0x1p80 : 0x1p600);
    constexpr double tiny = sizeof(T) == 4 ? 0x1p-80 : 0x1p-800;
    scale = 1, mean = correction = 0;
    double variance = measure(norm, x, size);
    const double squares = variance + static_cast<double>(mean) * static_cast<double>(mean) + norm.epsilon;
    if (variance < infinity<double> && squares >= tiny) {
      inverse_stddev = saturate<T>(1 / std::sqrt(variance + norm.epsilon));
    } else {
      scale = squares < tiny ? range_scale : 1 / range_scale;
      variance = measure(norm, x, size);
      inverse_stddev =
          saturate<T>(1 / std::hypot(std::sqrt(variance), std::sqrt(norm.epsilon) * static_cast<double>(scale)));
    }
  }

  HEED_INLINE Vec<T> normalise(Vec<T> x) const {
    return (mul_add(x, splat(scale), splat(-mean)) - splat(correction)) * splat(inverse_stddev);
  }

 private:
  /// A pass that sums `x * scale - centre`, or its square, or both.
  template <bool Sums, bool Squares>
  struct Deviations {
    const T* x;
    T scale;
    T centre;
    RowSum<T> sum{};
    RowSum<T> squares{};

    HEED_INLINE void step(const Cursor<T>& at) {
      const Vec<T> deviation = mul_add(at.read(x), splat(scale), splat(-centre));
      if constexpr (Sums) sum.add(at, deviation);
      if constexpr (Squares) squares.add(at, deviation * deviation);
    }
  };

  /// Sets `mean` and `correction`, and returns the variance.
  HEED_NOINLINE double measure(const Norm& norm, const T* x, Index size) {
    const auto count = static_cast<double>(size);
    if (!norm.centred) return sweep<T>(size, Deviations<false, true>{x, scale, 0}).squares.total() / count;
    mean = static_cast<T>(sweep<T>(size, Deviations<true, false>{x, scale, 0}).sum.total() / count);
    const auto deviations = sweep<T>(size, Deviations<true, true>{x, scale, mean});
    const double left = deviations.sum.total() / count;
    correction = static_cast<T>(left);
    const double variance = deviations.squares.total() / count - left * left;
    return variance < 0 ? 0 : variance;
  }
};

/// The moments are a copy, which the stores cannot alias.
template <class T>
HEED_INLINE void run_row(const Norm& norm, const Moments<T> moments, const RowCall<T>& call) {
  T* out = call.rows[0];
  const T* x = call.rows[1];
  const T* weight = call.rows[2];
  const T* bias = call.rows[3];
  const Vec<T> offset = splat(static_cast<T>(norm.weight_offset));
  for (Cursor<T> at(call.size); at; ++at) {
    const Vec<T> normalised = moments.normalise(at.read(x));
    const Vec<T> gain = at.read(weight) + offset;
    if (bias == nullptr) at.write(out, normalised * gain);
    if (bias != nullptr) at.write(out, mul_add(normalised, gain, at.read(bias)));
  }
}

/// The gradient's first pass. With n the normalised row, it writes g = grad_out x weight to `dx`, sums g and g n, and
/// adds the row's terms to the gradients of the weight and the bias.
template <class T>
struct NormTerms {
  Moments<T> moments;
  T weight_offset;
  const T* grad_out;
  const T* x;
  const T* weight;
  T* dx;
  T* weight_sum;
  T* bias_sum;  // or null
  RowSum<T> g_sum{};
  RowSum<T> gn_sum{};

  HEED_INLINE void step(const Cursor<T>& at) {
    const Vec<T> grad = at.read(grad_out);
    const Vec<T> g = grad * (at.read(weight) + splat(weight_offset));
    const Vec<T> n = moments.normalise(at.read(x));
    g_sum.add(at, g);
    gn_sum.add(at, g * n);
    at.write(dx, g);
    at.write(weight_sum, mul_add(grad, n, at.read(weight_sum)));
    if (bias_sum != nullptr) at.write(bias_sum, at.read(bias_sum) + grad);
  }
};

/// dx = (g - mean(g) - n x mean(g n)) / deviation. An RMS norm leaves out mean(g). `dx` may be `grad_out`.
template <class T>
HEED_INLINE void run_row(const NormBackward& norm, const Moments<T> moments, const RowCall<T>& call) {
  T* dx = call.rows[0];
  const T* grad_out = call.rows[1];
  const T* x = call.rows[2];
  const T* weight = call.rows[3];
  const Index size = call.size;
  T* weight_sum = static_cast<T*>(norm.block_sums) + call.index / NormBackward::block_rows * 2 * size;
  T* bias_sum = norm.centred ? weight_sum + size : nullptr;
  if (call.index % NormBackward::block_rows == 0) std::fill_n(weight_sum, 2 * size, T(0));
  // A row whose grad_out is all 0, such as a masked token, may hold NaN in x.
  if (std::all_of(grad_out, grad_out + size, std::logical_not())) {
    std::fill_n(dx, size, T(0));
    return;
  }
  const auto terms = sweep<T>(
      size, NormTerms<T>{moments, static_cast<T>(norm.weight_offset), grad_out, x, weight, dx, weight_sum, bias_sum});
  const T slope = -moments.inverse_stddev * static_cast<T>(terms.gn_sum.total() / static_cast<double>(size));
  const T shift =
      static_cast<T>(norm.centred ? terms.g_sum.total() / static_cast<double>(size) : 0) + moments.correction * slope;
  for (Cursor<T> at(size); at; ++at) {
    const Vec<T> centred = mul_add(at.read(x), splat(moments.scale), splat(-moments.mean));
    const Vec<T> numerator = mul_add(centred, splat(slope), at.read(dx) - splat(shift));
    at.write(dx, numerator * splat(moments.inverse_stddev) * splat(moments.scale));
  }
}

/// A short row would wait for its square root, so several are measured before the first is used.
template <class Op, class T>
void run_norm_rows(const Op& op, RowCall<T>& call) {
  constexpr std::size_t x = std::is_same_v<Op, NormBackward> ? 2 : 1;
  constexpr Index most = 8;
  const Index together = call.size > 512 ? 1 : most;
  while (call.count > 0) {
    Moments<T> moments[most];
    const Index count = min(together, call.count);
    for (Index r = 0; r < count; ++r) moments[r].find(op, call.rows[x] + r * call.strides[x], call.size);
    for (Index r = 0; r < count; ++r, call.advance()) run_row(op, moments[r], call);
  }
}
