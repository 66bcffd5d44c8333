// A token of an int8 cache.

template <class T>
float quantise(const MatrixRef& row, Index size, std::int8_t* to) {
  constexpr Index chunk = 256;
  T values[chunk];
  Vec<T> top = zero<T>();
  Vec<T> check = zero<T>();  // x - x is 0 for a finite x, and else NaN.
  for (Index first = 0; first < size; first += chunk) {
    copy_in(row.from(0, first), 1, min(chunk, size - first), values, 0);
    for (Cursor<T> at(min(chunk, size - first)); at; ++at) {
      const Vec<T> x = at.read(values);
      top = maximum(top, magnitude(x));
      check = check + (x - x);
    }
  }
  const auto largest = static_cast<double>(largest_lane(top));
  if (sum_of_lanes(check) != 0) {
    std::fill_n(to, size, std::int8_t{0});
    return std::numeric_limits<float>::quiet_NaN();
  }
  const double steps = largest > 1e-300 ? 127 / largest : 0;
  for (Index first = 0; first < size; first += chunk) {
    const Index count = min(chunk, size - first);
    if (size > chunk) copy_in(row.from(0, first), 1, count, values, 0);
    std::fill(values + count, values + round_up(count, 16), T(0));
    std::int8_t rounded[chunk];
    for (Index j = 0; j < count; j += 16) {
      for (int i = 0; i < 16; ++i) {  // The compiler vectorises a loop of fixed length.
        const double value = static_cast<double>(values[j + i]) * steps;
        rounded[j + i] = static_cast<std::int8_t>(value + std::copysign(0.5, value));
      }
    }
    std::copy_n(rounded, count, to + first);
  }
  return saturate<float>(largest / 127);
}

template <class T>
inline constexpr Converter<T> converter{copier<T>, &quantise<T>};
