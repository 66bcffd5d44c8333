// Arithmetic and comparisons, element by element, with NumPy's meanings.

/// |x|
template <class T>
HEED_INLINE Vec<T> magnitude(Vec<T> x) {
  return maximum(x, zero<T>() - x);
}

/// Bit i is the truth of lane i.
struct Mask {
  std::uint32_t bits;
};

// clang-format off
template <class T> HEED_INLINE Vec<T> evaluate(Abs /*f*/, Vec<T> x) { return magnitude(x); }
template <class T> HEED_INLINE Vec<T> evaluate(Negate /*f*/, Vec<T> x) { return x * splat(T(-1)); }  // also of a zero
template <class T> HEED_INLINE Vec<T> evaluate(Exp /*f*/, Vec<T> x) { return exponential(x); }
template <class T> HEED_INLINE Vec<T> evaluate(Log /*f*/, Vec<T> x) { return logarithm(x); }
template <class T> HEED_INLINE Vec<T> evaluate(Sqrt /*f*/, Vec<T> x) { return square_root(x); }
template <class T> HEED_INLINE Vec<T> evaluate(Tanh /*f*/, Vec<T> x) { return hyperbolic_tangent(x); }

template <class T> HEED_INLINE Vec<T> evaluate(Add /*f*/, Vec<T> x, Vec<T> y) { return x + y; }
template <class T> HEED_INLINE Vec<T> evaluate(Subtract /*f*/, Vec<T> x, Vec<T> y) { return x - y; }
template <class T> HEED_INLINE Vec<T> evaluate(Multiply /*f*/, Vec<T> x, Vec<T> y) { return x * y; }
template <class T> HEED_INLINE Vec<T> evaluate(Divide /*f*/, Vec<T> x, Vec<T> y) { return x / y; }
template <class T> HEED_INLINE Vec<T> evaluate(Maximum /*f*/, Vec<T> x, Vec<T> y) { return where_equal(x, x, maximum(x, y), x); }
template <class T> HEED_INLINE Vec<T> evaluate(Minimum /*f*/, Vec<T> x, Vec<T> y) { return where_equal(x, x, minimum(x, y), x); }

template <class T> HEED_INLINE Mask evaluate(Less /*f*/, Vec<T> x, Vec<T> y) { return Mask{less_bits(x, y)}; }
template <class T> HEED_INLINE Mask evaluate(LessEqual /*f*/, Vec<T> x, Vec<T> y) { return Mask{less_bits(x, y) | equal_bits(x, y)}; }
template <class T> HEED_INLINE Mask evaluate(Equal /*f*/, Vec<T> x, Vec<T> y) { return Mask{equal_bits(x, y)}; }
template <class T> HEED_INLINE Mask evaluate(NotEqual /*f*/, Vec<T> x, Vec<T> y) { return Mask{~equal_bits(x, y)}; }
// clang-format on

template <class T>
HEED_INLINE Vec<T> evaluate(Clamp /*f*/, Vec<T> x, Vec<T> low, Vec<T> high) {
  return evaluate(Minimum(), high, evaluate(Maximum(), low, x));
}

template <class T>
HEED_INLINE Vec<T> evaluate(Where /*f*/, Mask condition, Vec<T> then, Vec<T> otherwise) {
  return where_bits(condition.bits, then, otherwise);
}
