// Activations, and their derivatives. Each is right over the whole range: it reaches its limit at the
// infinities, and gives NaN only for NaN.

/// Past this, every derivative here is 0 or 1 even in double. Clamping to it keeps inf x 0 out of their formulas.
template <class T>
HEED_INLINE Vec<T> clamp_input(Vec<T> x) {
  return minimum(splat(T(1000)), maximum(splat(T(-1000)), x));
}

/// 1 / (1 + e^-x), as a fraction whose parts cannot overflow.
template <class T>
struct Logistic {
  Vec<T> power;  // e^-|x|
  Vec<T> numerator;
  Vec<T> denominator;

  HEED_INLINE explicit Logistic(Vec<T> x) {
    const Vec<T> negative = minimum(x, zero<T>() - x);
    power = exp_nonpositive<Underflow::late>(negative);
    numerator = where_equal(x, negative, power, splat(T(1)));
    denominator = power + splat(T(1));
  }

  /// x times it. Clamping makes -inf x 0 come out as 0.
  HEED_INLINE Vec<T> times(Vec<T> x) const { return maximum(splat(lowest<T>), x) * numerator / denominator; }

  /// The derivative of x times the logistic function of u(x), given x u'(x).
  HEED_INLINE Vec<T> product_derivative(Vec<T> x_du) const {
    return mul_add(x_du, power, numerator * denominator) / (denominator * denominator);
  }
};

// The logarithm of the normal distribution's upper tail, from 0 to 5.5 and to 8.5, lowest power first. These are
// minimax fits, weighted so that the error of max(1, x) times the tail is least: 1.5e-8 and 1.1e-16.
inline constexpr double log_tail_fit_8[] = {-0.6931471806,    -0.7978859076,  -0.3182919933,
                                            -0.0364135292,    0.004939973311, -0.0001328854334,
                                            -0.0001117971652, 2.338454058e-5, -1.618400056e-6};
inline constexpr double log_tail_fit_21[] = {
    -0.69314718055994531,    -0.79788456080289153,   -0.31830988618286716,    -0.036335602367788393,
    0.0047821117955995218,   3.6980752700747059e-5,  -0.00021202665538209669, 5.2164407687304785e-5,
    -1.6287833878901849e-6,  -2.8292990063466824e-6, 9.0102681911955315e-7,   -4.7157781527433257e-8,
    -6.6343829732287747e-8,  3.2859482423999467e-8,  -9.3300471013800112e-9,  1.8868896520683869e-9,
    -2.8530849646617097e-10, 3.2320178819886073e-11, -2.6753823406950738e-12, 1.5314623635769522e-13,
    -5.4219043024520502e-15, 8.9430784767531577e-17};

/// The chance that a standard normal variable exceeds |x|; 0 where the fit ends, which is below half a rounding of 1.
/// It takes several vectors and interleaves their steps, because one alone is a long chain of latencies.
template <class T, int Count = 1>
struct NormalTail {
  Vec<T> distance[to_size(Count)];  // |x|, as far as the fit goes
  Vec<T> chance[to_size(Count)];

  HEED_INLINE explicit NormalTail(const Vec<T>* x) {
    constexpr int degree = sizeof(T) == 4 ? 8 : 21;
    constexpr const double* fit = sizeof(T) == 4 ? log_tail_fit_8 : log_tail_fit_21;
    const Vec<T> end = splat(T(sizeof(T) == 4 ? 5.5 : 8.5));
    HEED_UNROLL
    for (int i = 0; i < Count; ++i) distance[i] = minimum(end, magnitude(x[i])), chance[i] = splat(T(fit[degree]));
    HEED_UNROLL
    for (int term = degree - 1; term >= 0; --term) {
      HEED_UNROLL
      for (int i = 0; i < Count; ++i) chance[i] = in_order(mul_add(chance[i], distance[i], splat(T(fit[term]))));
    }
    exp_nonpositive<Count>(chance);
    HEED_UNROLL
    for (int i = 0; i < Count; ++i) chance[i] = where_equal(distance[i], end, zero<T>(), chance[i]);
  }
};

// GELU by tanh is x (1 + tanh(u / 2)) / 2, which is x times the logistic function of u = linear x + cubic x^3.
inline constexpr double gelu_linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
inline constexpr double gelu_cubic = 0.044715 * gelu_linear;

template <class T>
HEED_INLINE Vec<T> evaluate(Relu /*f*/, Vec<T> x) {
  return maximum(zero<T>(), x);
}

template <class T>
HEED_INLINE Vec<T> evaluate(Derivative<Relu> /*f*/, Vec<T> grad_out, Vec<T> x) {
  return where_less(zero<T>(), x, grad_out, where_equal(x, x, zero<T>(), x));
}

template <class T>
HEED_INLINE Vec<T> evaluate(Derivative<Abs> /*f*/, Vec<T> grad_out, Vec<T> x) {
  return where_equal(x, zero<T>(), zero<T>(), where_less(x, zero<T>(), zero<T>() - grad_out, grad_out));
}

template <int Count, class T>
HEED_INLINE void evaluate_each(Gelu /*f*/, Vec<T>* x) {
  const NormalTail<T, Count> tail(x);
  HEED_UNROLL
  for (int i = 0; i < Count; ++i) x[i] = maximum(zero<T>(), x[i]) - tail.distance[i] * tail.chance[i];
}

template <class T>
HEED_INLINE Vec<T> evaluate(Gelu f, Vec<T> x) {
  evaluate_each<1>(f, &x);
  return x;
}

template <class T>
HEED_INLINE Vec<T> evaluate(Derivative<Gelu> /*f*/, Vec<T> grad_out, Vec<T> input) {
  const Vec<T> x = clamp_input(input);
  const NormalTail<T> tail(&x);
  const Vec<T> below = where_equal(x, magnitude(x), splat(T(1)) - tail.chance[0], tail.chance[0]);
  const Vec<T> bell = exp_nonpositive(x * x * splat(T(-0.5)));
  return grad_out * mul_add(x * splat(T(std::numbers::inv_sqrtpi / std::numbers::sqrt2)), bell, below);
}

template <class T>
HEED_INLINE Vec<T> evaluate(GeluTanh /*f*/, Vec<T> x) {
  return Logistic<T>(x * mul_add(x * x, splat(T(gelu_cubic)), splat(T(gelu_linear)))).times(x);
}

template <class T>
HEED_INLINE Vec<T> evaluate(Derivative<GeluTanh> /*f*/, Vec<T> grad_out, Vec<T> input) {
  const Vec<T> x = clamp_input(input);
  const Logistic<T> logistic(x * mul_add(x * x, splat(T(gelu_cubic)), splat(T(gelu_linear))));
  return grad_out * logistic.product_derivative(x * mul_add(x * x, splat(T(3 * gelu_cubic)), splat(T(gelu_linear))));
}

/// It may be asked for a small probability, so unlike `Logistic` it keeps every digit far into the tail.
template <class T>
HEED_INLINE Vec<T> evaluate(Sigmoid /*f*/, Vec<T> x) {
  const Vec<T> power = exponential(minimum(x, zero<T>() - x));
  return where_less(x, zero<T>(), power, splat(T(1))) / (power + splat(T(1)));
}

template <class T>
HEED_INLINE Vec<T> evaluate(Derivative<Sigmoid> /*f*/, Vec<T> grad_out, Vec<T> x) {
  const Logistic<T> logistic(x);
  return grad_out * logistic.power / (logistic.denominator * logistic.denominator);
}

template <class T>
HEED_INLINE Vec<T> evaluate(Gate /*f*/, Vec<T> x, Vec<T> y) {
  return x * evaluate(Sigmoid(), y);
}

template <class F, class T>
HEED_INLINE Vec<T> evaluate(UnlessZero<F> /*f*/, Vec<T> x, Vec<T> y) {
  return where_equal(x, zero<T>(), x, evaluate(F(), x, y));
}

template <class T>
HEED_INLINE Vec<T> evaluate(Silu /*f*/, Vec<T> x) {
  return Logistic<T>(x).times(x);
}

template <class T>
HEED_INLINE Vec<T> evaluate(Derivative<Silu> /*f*/, Vec<T> grad_out, Vec<T> x) {
  return grad_out * Logistic<T>(x).product_derivative(clamp_input(x));
}
