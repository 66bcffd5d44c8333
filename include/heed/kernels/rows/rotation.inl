// The rotary embedding. A token's sines and cosines are worked out once, in double, and serve all its heads.

/// The sine and cosine of angles below 2^26, to a few roundings of 1. Whole turns are taken off in three parts, of
/// which the first two have so few digits that their multiples are exact (Cody and Waite, 1980). Taylor's series then
/// gives the functions of half the angle.
template <class T>
HEED_INLINE void sine_and_cosine(Vec<T> angle, T* sines, T* cosines) {
  const Vec<T> rounder = splat(0x1.8p52);
  const Vec<T> turns = mul_add(angle, splat(std::numbers::inv_pi / 2), rounder) - rounder;
  const Vec<T> rest =
      angle - turns * splat(0x1.921FB54p2) - turns * splat(0x1.10B461p-28) - turns * splat(0x1.A62633145C06Ep-56);
  const Vec<T> half = rest * splat(0.5);
  const Vec<T> square = half * half;
  Vec<T> sine = splat(1.0);
  Vec<T> cosine = splat(1.0);
  HEED_UNROLL
  for (int n = 20; n > 0; n -= 2) {
    sine = mul_add(sine, square * splat(-1.0 / (n * (n + 1))), splat(1.0));
    cosine = mul_add(cosine, square * splat(-1.0 / (n * (n - 1))), splat(1.0));
  }
  sine = sine * half;
  store(sines, (sine + sine) * cosine);
  store(cosines, (cosine - sine) * (cosine + sine));
}

/// Fills tables such that out = x x cosines + partner(x) x sines, where a feature's partner is the other of its pair.
template <class T>
HEED_NOINLINE void find_angles(const Rotation& op, double position, T* cosines, T* sines) {
  const Index pairs = std::ssize(op.frequencies);
  const Index step = op.interleaved ? 2 : 1;
  const Index apart = op.interleaved ? 1 : pairs;
  const double* frequencies = op.frequencies.data();
  for (Cursor<double> at(pairs); at; ++at) {
    double sine[lanes<double>];
    double cosine[lanes<double>];
    sine_and_cosine(at.read(frequencies) * splat(position), sine, cosine);
    for (Index i = 0; i < min(at.left, lanes<double>); ++i) {
      const double angle = position * frequencies[at.index + i];
      if (!(std::abs(angle) < 0x1p26)) [[unlikely]] {
        sine[i] = std::sin(angle);
        cosine[i] = std::cos(angle);
      }
      const Index first = (at.index + i) * step;
      cosines[first] = cosines[first + apart] = static_cast<T>(op.gain * cosine[i]);
      sines[first + apart] = static_cast<T>(op.gain * sine[i]);
      sines[first] = -sines[first + apart];
    }
  }
}

/// `out` may be `x`.
template <class T>
void run_row(const Rotation& op, const RowCall<T>& call) {
  T* out = call.rows[0];
  const T* x = call.rows[1];
  const Index pairs = std::ssize(op.frequencies);
  T* cosines = call.workspace;
  T* sines = cosines + 2 * pairs;
  if (!call.same_token) find_angles(op, op.position(call.at[0], call.at[1]), cosines, sines);
  if (op.interleaved) {
    for (Cursor<T> at(2 * pairs); at; ++at) {
      const Vec<T> both = at.read(x);
      at.write(out, mul_add(both, at.read(cosines), swap_pairs(both) * at.read(sines)));
    }
  } else {
    for (Cursor<T> at(pairs); at; ++at) {
      const Vec<T> first = at.read(x);
      const Vec<T> second = at.read(x + pairs);
      at.write(out, mul_add(first, at.read(cosines), second * at.read(sines)));
      at.write(out + pairs, mul_add(second, at.read(cosines), first * at.read(sines + pairs)));
    }
  }
  if (out != x) std::copy(x + 2 * pairs, x + call.size, out + 2 * pairs);
}
