// The rotary embedding. A token's sines and cosines are worked out once, in double, and serve all its heads.

/// The sine and cosine of angles below 2^26, accurate enough to be rounded to T. Whole turns are taken off in three
/// parts, of which the first two have so few digits that their multiples are exact (Cody and Waite, 1980). Taylor's
/// series then gives the functions of half the angle.
template <class T>
struct SineAndCosine {
  Vec<double> sine;
  Vec<double> cosine;

  HEED_INLINE explicit SineAndCosine(Vec<double> angle) {
    const Vec<double> rounder = splat(0x1.8p52);
    const Vec<double> turns = mul_add(angle, splat(std::numbers::inv_pi / 2), rounder) - rounder;
    Vec<double> half = mul_add(turns, splat(-0x1.921FB54p1), angle * splat(0.5));
    half = mul_add(turns, splat(-0x1.A62633145C06Ep-57), mul_add(turns, splat(-0x1.10B461p-29), half));
    const Vec<double> square = zero<double>() - half * half;
    constexpr int degree = sizeof(T) == 4 ? 12 : 20;
    double factorial = sizeof(T) == 4 ? 479001600 : 2432902008176640000.0;  // of the degree
    sine = splat(1 / factorial / (degree + 1));
    cosine = splat(1 / factorial);
    HEED_UNROLL
    for (int n = degree - 2; n >= 0; n -= 2) {
      factorial /= (n + 2) * (n + 1);
      sine = mul_add(sine, square, splat(1 / factorial / (n + 1)));
      cosine = mul_add(cosine, square, splat(1 / factorial));
    }
    const Vec<double> half_sine = sine * half;
    sine = (half_sine + half_sine) * cosine;
    cosine = (cosine - half_sine) * (cosine + half_sine);
  }
};

/// Fills two tables, which have room for whole vectors: for each pair, the gain times the cosine and the sine of its
/// angle. For interleaved pairs they have an entry for each feature, and the first of a pair has minus the sine.
template <class T>
HEED_NOINLINE void find_angles(const Rotation& op, Index sequence, Index token, T* cosines, T* sines) {
  const Index pairs = op.pairs();
  const double* frequencies = op.frequencies.data();
  double positions[Rotation::max_axes] = {};
  for (Index axis = 0; axis < op.axes; ++axis) positions[axis] = op.position(sequence, token, axis);
  Vec<double> largest = zero<double>();
  for (Cursor<double> at(pairs); at; ++at) {
    Vec<double> angle = at.read(frequencies) * splat(positions[0]);
    for (Index axis = 1; axis < op.axes; ++axis)
      angle = mul_add(at.read(frequencies + axis * pairs), splat(positions[axis]), angle);
    const SineAndCosine<T> both(angle);
    store_as(cosines + at.index, both.cosine * splat(op.gain));
    store_as(sines + at.index, both.sine * splat(op.gain));
    largest = maximum(largest, magnitude(angle));
  }
  for (Index i = largest_lane(largest) < 0x1p26 ? pairs : 0; i < pairs; ++i) {
    double angle = 0;
    for (Index axis = 0; axis < op.axes; ++axis) angle += positions[axis] * frequencies[axis * pairs + i];
    cosines[i] = static_cast<T>(op.gain * std::cos(angle));
    sines[i] = static_cast<T>(op.gain * std::sin(angle));
  }
  for (Index i = op.interleaved ? pairs : 0; i-- > 0;) {
    cosines[2 * i] = cosines[2 * i + 1] = cosines[i];
    sines[2 * i + 1] = sines[i];
    sines[2 * i] = -sines[2 * i + 1];
  }
}

/// A head is a short row, so this takes all the call's rows in one loop. `out` may be `x`.
template <class T>
void rotate_heads(const Rotation& op, const RowCall<T>& call) {
  const Index pairs = op.pairs();
  const Index rest = call.size - 2 * pairs;
  const bool interleaved = op.interleaved;
  T* cosines = call.workspace;
  T* sines = cosines + Rotation::table_size(pairs);
  if (!op.has_one_head && !call.same_token) find_angles(op, call.at[0], call.at[1], cosines, sines);
  for (Index head = 0, heads = call.count; head < heads; ++head) {
    if (op.has_one_head) find_angles(op, call.at[0], call.at[2] + head, cosines, sines);
    T* out = call.rows[0] + head * call.strides[0];
    const T* x = call.rows[1] + head * call.strides[1];
    for (Cursor<T> at(interleaved ? 2 * pairs : 0); at; ++at) {
      const Vec<T> both = at.read(x);
      at.write(out, mul_add(both, at.read(cosines), swap_pairs(both) * at.read(sines)));
    }
    for (Cursor<T> at(interleaved ? 0 : pairs); at; ++at) {
      const Vec<T> cosine = at.read(cosines);
      const Vec<T> sine = at.read(sines);
      const Vec<T> first = at.read(x);
      const Vec<T> second = at.read(x + pairs);
      at.write(out, mul_add(first, cosine, second * (zero<T>() - sine)));
      at.write(out + pairs, mul_add(second, cosine, first * sine));
    }
    for (Cursor<T> at(rest); at; ++at) at.write(out + 2 * pairs, at.read(x + 2 * pairs));
  }
}
