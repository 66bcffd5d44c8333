// Pairs of 16-bit integers in plain loops, for a back end that only rounds Q16 weights and widens them again. It
// includes this text in its own namespace. avx2.hpp says what each operation means.

struct Pairs {
  std::uint32_t raw[lanes<float>];
};

HEED_INLINE Pairs load(const Pair* from) {
  Pairs x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

HEED_INLINE void store(Pair* to, Pairs x) { std::memcpy(to, &x, sizeof x); }
HEED_INLINE Pairs zero_sums() { return {}; }

HEED_INLINE Pairs bits_as_pairs(Vec<float> x) {
  float values[lanes<float>];
  store(values, x);
  return __builtin_bit_cast(Pairs, values);
}

HEED_INLINE Vec<float> bits_as_float(Pairs x) {
  float values[lanes<float>];
  std::memcpy(values, &x, sizeof x);
  return load(values);
}

HEED_INLINE Vec<float> upper_half(Vec<float> x) {
  Pairs bits = bits_as_pairs(x);
  for (std::uint32_t& lane : bits.raw) lane &= 0xFFFF0000;
  return bits_as_float(bits);
}

HEED_INLINE std::int32_t half_of(std::uint32_t pair, int which) {
  return static_cast<std::int32_t>(which == 0 ? pair << 16 : pair) >> 16;
}

HEED_INLINE Vec<float> halves_of(Pairs x, int which) {
  float values[lanes<float>];
  for (int i = 0; i < lanes<float>; ++i) values[i] = static_cast<float>(half_of(x.raw[i], which));
  return load(values);
}

HEED_INLINE Vec<float> first_of(Pairs x) { return halves_of(x, 0); }
HEED_INLINE Vec<float> second_of(Pairs x) { return halves_of(x, 1); }

HEED_INLINE Pairs pair_low_bits(Vec<float> first, Vec<float> second) {
  Pairs low = bits_as_pairs(first);
  const Pairs high = bits_as_pairs(second);
  for (int i = 0; i < lanes<float>; ++i) low.raw[i] = (low.raw[i] & 0xFFFF) | high.raw[i] << 16;
  return low;
}

HEED_INLINE Vec<float> larger_magnitude(Vec<float> top, Vec<float> x) {
  Pairs larger = bits_as_pairs(top);
  const Pairs other = bits_as_pairs(x);
  for (int i = 0; i < lanes<float>; ++i) larger.raw[i] = std::max(larger.raw[i], other.raw[i] & 0x7FFFFFFF);
  return bits_as_float(larger);
}

HEED_INLINE Pairs dot(Pairs a, Pairs b) {
  for (int i = 0; i < lanes<float>; ++i) {
    a.raw[i] = static_cast<std::uint32_t>(half_of(a.raw[i], 0) * half_of(b.raw[i], 0)) +
               static_cast<std::uint32_t>(half_of(a.raw[i], 1) * half_of(b.raw[i], 1));
  }
  return a;
}

HEED_INLINE Pairs operator-(Pairs a, Pairs b) {
  for (int i = 0; i < lanes<float>; ++i) a.raw[i] -= b.raw[i];
  return a;
}
