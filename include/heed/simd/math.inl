// Functions built on the vector layer. Each back end includes this text in its own namespace.

template <class T>
HEED_INLINE Vec<T> zero() {
  return splat(T(0));
}

/// Reads only the first `n` lanes, and makes the rest 0. A back end with masked loads and stores overloads these two.
template <class T>
HEED_INLINE Vec<T> load_first(const T* from, Index n) {
  T values[lanes<T>];
  for (int i = 0; i < lanes<T>; ++i) values[i] = i < n ? from[i] : 0;
  return load(values);
}

template <class T>
HEED_INLINE void store_first(T* to, Index n, Vec<T> x) {
  T values[lanes<T>];
  store(values, x);
  for (int i = 0; i < lanes<T>; ++i) {
    if (i < n) to[i] = values[i];
  }
}

/// Loads a square whose rows are `stride` apart, and gives its columns.
template <class T>
HEED_INLINE void load_transposed(Vec<T>* columns, const T* from, Index stride) {
  HEED_UNROLL
  for (Index i = 0; i < lanes<T>; ++i) columns[i] = load(from + i * stride);
  transpose(columns);
}

/// x / divisor. Markstein's correction of x times the reciprocal gives the rounded quotient in less time than a
/// division. An infinite x leaves a remainder of NaN, which x86's `maximum` drops.
template <class T>
HEED_INLINE Vec<T> divide(Vec<T> x, Vec<T> divisor, Vec<T> reciprocal) {
  if constexpr (!divides_by_reciprocal || sizeof(T) != 4) return x / divisor;
  const Vec<T> quotient = x * reciprocal;
  const Vec<T> remainder = mul_add(quotient, zero<T>() - divisor, x);
  return mul_add(maximum(remainder, splat(lowest<T>)), reciprocal, quotient);
}

/// Stores each lane as a `To`. The loops here have a fixed length, and the compiler vectorises them.
template <class To, class T>
HEED_INLINE void store_as(To* to, Vec<T> x) {
  T values[lanes<T>];
  store(values, x);
  for (int i = 0; i < lanes<T>; ++i) to[i] = static_cast<To>(values[i]);
}

/// Rounds to nearest, ties to even. It is a template so that a back end may overload it.
template <class = void>
HEED_INLINE void store(Eigen::bfloat16* to, Vec<float> x) {
  std::uint32_t bits[lanes<float>];
  std::uint16_t rounded[lanes<float>];
  std::memcpy(bits, &x, sizeof x);
  for (std::uint32_t& word : bits) {
    const bool is_nan = static_cast<std::int32_t>(word & 0x7FFFFFFF) > 0x7F800000;
    word = (is_nan ? word | 0x400000 : word + 0x7FFF + (word >> 16 & 1)) >> 16;
  }
  for (int i = 0; i < lanes<float>; ++i) rounded[i] = static_cast<std::uint16_t>(bits[i]);
  std::memcpy(static_cast<void*>(to), rounded, sizeof rounded);
}

/// Stops GCC from loading a vector again for each instruction that uses it.
template <class T>
HEED_INLINE Vec<T> in_register(Vec<T> x) {
#if HEED_X86_ASSEMBLY && !defined(__clang__)
  if constexpr (sizeof x > 16) __asm__("" : "+v"(x.raw));
#endif
  return x;
}

/// Keeps instructions in the order written. GCC would do all of a step's multiplies first, and spill their results.
template <class Vector>
HEED_INLINE Vector in_order(Vector x) {
#if HEED_X86_ASSEMBLY
  if constexpr (sizeof x > 16) __asm__ volatile("" : "+v"(x.raw));
#endif
  return x;
}

// Minimax fits of (2^r - 1) / r on [-1/2, 1/2], lowest power first, with their largest relative errors.
// Plain arrays, because GCC does not fold calls that leave the target region, even to std::array's operator[].
inline constexpr double exp2_fit_2[] = {0.693282926971, 0.242210959511, 0.0550089317905};  // 1.0e-4, in 2^r
inline constexpr double exp2_fit_4[] = {
    // 9.2e-8, in 2^r
    0.693146977582, 0.240222420742, 0.0555073376787, 0.00967151315164, 0.00132647197968};
inline constexpr double exp2_fit_5[] = {
    // 1.1e-8
    0.693147187927, 0.240226497942, 0.05550357434, 0.00961823761632, 0.00133907353304, 0.000154034734253};
inline constexpr double exp2_fit_10[] = {  // 1.8e-17
    0.693147180559945311,    0.240226506959100979,    0.0555041086648212356,   0.00961812910760706599,
    0.00133335581465319323,  0.000154035304414802959, 1.52527337008781217e-05, 1.32154427244055717e-06,
    1.01781214534331873e-07, 7.07256167457972271e-09, 4.44551249087522594e-10};

// The same on [0, 1]: 8.6e-5 and 8.2e-8.
inline constexpr double exp2_floor_fit_2[] = {0.695116788336, 0.227644985061, 0.0770670464092};
inline constexpr double exp2_floor_fit_4[] = {0.693151311818, 0.240164450039, 0.0557999134253, 0.0090170299624,
                                              0.001867130212};

template <class T, std::size_t Terms>
HEED_INLINE Vec<T> polynomial(const double (&fit)[Terms], Vec<T> r) {
  Vec<T> sum = splat(static_cast<T>(fit[Terms - 1]));
  HEED_UNROLL
  for (std::size_t i = 2; i <= Terms; ++i) sum = mul_add(sum, r, splat(static_cast<T>(fit[Terms - i])));
  return sum;
}

/// y = n + rest, with n an integer and |rest| <= 1/2.
template <class T>
struct Reduced {
  Vec<T> power;  // 2^n, or 0 where n + exponent_bias is 0
  Vec<T> rest;
};

/// Reduces y = `x` times `factor`. Adding 1.5 x 2^(digits - 1) rounds y and leaves n in the lowest bits, ready to be an
/// exponent.
template <class T>
HEED_INLINE Reduced<T> reduce(Vec<T> x, double factor, int exponent_bias) {
  const Vec<T> rounder = splat(static_cast<T>((sizeof(T) == 4 ? 0x1.8p23 : 0x1.8p52) + exponent_bias));
  const Vec<T> scale = splat(static_cast<T>(factor));
  const Vec<T> rounded = mul_add(x, scale, rounder);
  return {shift_to_exponent(rounded), mul_add(x, scale, rounder - rounded)};
}

inline constexpr double log2_e = 1.4426950408889634;

/// For N up to 126.
template <int N>
inline constexpr double power_of_two = static_cast<double>(1ULL << N / 2) * static_cast<double>(1ULL << (N - N / 2));

/// Where `exp_nonpositive` starts to give 0.
enum class Underflow {
  early,  // from about 2^-90 (2^-900 in double), so that the products of a result are not subnormal either
  late,   // only where the result itself would be subnormal
};

/// 2^(x times `factor`) for x <= 0 and a positive factor. It is exactly 1 at 0, exactly 0 from about 2^-CutOff down,
/// and NaN for NaN. `Degree` picks one of the fits.
///
/// It takes several vectors and interleaves their steps, because one alone is a long chain of latencies.
template <int Count, int CutOff, int Degree, class T>
HEED_INLINE void exp2_nonpositive(Vec<T>* x, double factor) {
  if constexpr (scales_by_floor && sizeof(T) == 4 && CutOff <= 90) {
    constexpr const double* fit = Degree == 2 ? exp2_floor_fit_2 : exp2_floor_fit_4;
    Vec<T> rest[to_size(Count)];
    Vec<T> power[to_size(Count)];
    HEED_UNROLL
    for (int i = 0; i < Count; ++i) {
      if (factor != 1) x[i] = x[i] * splat(static_cast<T>(factor));
      rest[i] = fraction(x[i]);
      power[i] = splat(static_cast<T>(fit[Degree]));
    }
    HEED_UNROLL
    for (int term = Degree - 1; term >= -1; --term) {
      HEED_UNROLL
      for (int i = 0; i < Count; ++i)
        power[i] = mul_add(power[i], rest[i], splat(static_cast<T>(term < 0 ? 1 : fit[term])));
    }
    HEED_UNROLL
    for (int i = 0; i < Count; ++i) x[i] = scale_by_floor(power[i], x[i], splat(T(-CutOff)));
  } else {
    // The 0 costs nothing: 2^n is built with too small an exponent bias, so that its exponent field reaches 0 at the
    // cut-off, and the polynomial is scaled up to compensate.
    constexpr double compensation = power_of_two<std::numeric_limits<T>::max_exponent - 1 - CutOff>;
    constexpr const double* fit = Degree == 2 ? exp2_fit_2 : Degree == 4 ? exp2_fit_4 : exp2_fit_10;
    Reduced<T> y[to_size(Count)];
    HEED_UNROLL
    for (int i = 0; i < Count; ++i) {
      y[i] = reduce(maximum(splat(static_cast<T>(-CutOff / factor)), x[i]), factor, CutOff);
      x[i] = splat(static_cast<T>(compensation * fit[Degree]));
    }
    HEED_UNROLL
    for (int term = Degree - 1; term >= -1; --term) {
      HEED_UNROLL
      for (int i = 0; i < Count; ++i)
        x[i] = mul_add(x[i], y[i].rest, splat(static_cast<T>(compensation * (term < 0 ? 1 : fit[term]))));
    }
    HEED_UNROLL
    for (int i = 0; i < Count; ++i) x[i] = x[i] * y[i].power;
  }
}

/// e^x for x <= 0, to the precision of T.
template <int Count, Underflow When = Underflow::early, class T>
HEED_INLINE void exp_nonpositive(Vec<T>* x) {
  constexpr int cut_off = When == Underflow::late ? std::numeric_limits<T>::max_exponent - 2
                          : sizeof(T) == 4        ? 90
                                                  : 900;
  exp2_nonpositive<Count, cut_off, sizeof(T) == 4 ? 4 : 10>(x, log2_e);
}

template <Underflow When = Underflow::early, class T>
HEED_INLINE Vec<T> exp_nonpositive(Vec<T> x) {
  exp_nonpositive<1, When>(&x);
  return x;
}

// ln 2 as a sum, whose first part has so few bits that its product with an exponent is exact.
inline constexpr double ln2_high = 0x1.62ep-1;
inline constexpr double ln2_low = 3.1946184945309417232e-05;

/// e^x over the whole range, subnormal results too.
template <class T>
HEED_INLINE Vec<T> exponential(Vec<T> x) {
  constexpr int bias = std::numeric_limits<T>::max_exponent - 1;
  const Vec<T> limit = splat(T(sizeof(T) == 4 ? 105 : 750));  // Past it the result is infinite or 0.
  const Vec<T> rounder = splat(static_cast<T>((sizeof(T) == 4 ? 0x1.8p23 : 0x1.8p52) + bias));
  x = minimum(limit, maximum(zero<T>() - limit, x));
  const Vec<T> n = mul_add(x, splat(T(log2_e)), rounder) - rounder;
  const Vec<T> rest = mul_add(n, splat(T(-ln2_low)), mul_add(n, splat(T(-ln2_high)), x)) * splat(T(log2_e));
  const Vec<T> slope = sizeof(T) == 4 ? polynomial(exp2_fit_5, rest) : polynomial(exp2_fit_10, rest);
  // 2^n may be out of range, so it is applied in two halves.
  const Vec<T> half = mul_add(n, splat(T(0.5)), rounder);
  return mul_add(slope, rest, splat(T(1))) * shift_to_exponent(half) *
         shift_to_exponent(n - (half - rounder) + rounder);
}

// The series of (2 atanh(s) - 2s) / s^3 in s^2, as far as each precision needs for |s| < 0.172.
inline constexpr double atanh_series_3[] = {2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9};
inline constexpr double atanh_series_9[] = {2.0 / 3,  2.0 / 5,  2.0 / 7,  2.0 / 9,  2.0 / 11,
                                            2.0 / 13, 2.0 / 15, 2.0 / 17, 2.0 / 19, 2.0 / 21};

/// With x = 2^n (1 + f) and 1 + f within a factor of sqrt(2) of 1, ln x = n ln 2 + 2 atanh(s) for s = f / (2 + f).
template <class T>
HEED_INLINE Vec<T> logarithm(Vec<T> x) {
  constexpr int bias = std::numeric_limits<T>::max_exponent - 1;
  const Vec<T> one = splat(T(1));
  // Scaling towards 1 makes a subnormal x normal, and keeps 2^-n in range.
  const Vec<T> scaled = x * where_less(x, one, splat(T(0x1p60)), splat(T(0x1p-60)));
  const Vec<T> field = exponent_field(scaled * splat(T(1.4142135623730951)));
  const Vec<T> n = field - where_less(x, one, splat(T(bias + 60)), splat(T(bias - 60)));
  const Vec<T> rounder = splat(static_cast<T>((sizeof(T) == 4 ? 0x1.8p23 : 0x1.8p52) + 2 * bias));
  const Vec<T> f = mul_add(scaled, shift_to_exponent(rounder - field), splat(T(-1)));
  const Vec<T> s = f / (f + splat(T(2)));
  const Vec<T> series = sizeof(T) == 4 ? polynomial(atanh_series_3, s * s) : polynomial(atanh_series_9, s * s);
  // 2s = f - sf, which leaves the rounding of s to a small term.
  const Vec<T> small = mul_add(s, mul_add(s * s, series, zero<T>() - f), n * splat(T(ln2_low)));
  const Vec<T> usual = mul_add(n, splat(T(ln2_high)), f + small);
  const Vec<T> nonpositive = where_equal(x, zero<T>(), splat(-infinity<T>), splat(not_a_number<T>));
  return where_less(zero<T>(), x, where_less(x, splat(infinity<T>), usual, x), nonpositive);
}

/// tanh x = m / (m + 2) with m = e^2x - 1, worked out so as to keep its relative accuracy near 0.
template <class T>
HEED_INLINE Vec<T> hyperbolic_tangent(Vec<T> x) {
  const Vec<T> clamped = minimum(splat(T(20)), maximum(splat(T(-20)), x));
  const Reduced<T> y = reduce(clamped, 2 * log2_e, std::numeric_limits<T>::max_exponent - 1);
  const Vec<T> slope = sizeof(T) == 4 ? polynomial(exp2_fit_5, y.rest) : polynomial(exp2_fit_10, y.rest);
  const Vec<T> m = mul_add(y.power, slope * y.rest, y.power - splat(T(1)));
  return m / (m + splat(T(2)));
}

template <class T>
HEED_INLINE T sum_of_lanes(Vec<T> x) {
  const Vec<T> four[4] = {x, x, x, x};
  T sums[4];
  store_four_sums(sums, four);
  return sums[0];
}

template <class T>
HEED_INLINE T largest_lane(Vec<T> x) {
  T values[lanes<T>];
  store(values, x);
  HEED_UNROLL
  for (int half = lanes<T> / 2; half > 0; half /= 2) {
    HEED_UNROLL
    for (int i = 0; i < half; ++i) values[i] = values[i] > values[i + half] ? values[i] : values[i + half];
  }
  return values[0];
}

template <class T>
HEED_INLINE T first_lane(Vec<T> x) {
  T values[lanes<T>];
  store(values, x);
  return values[0];
}
