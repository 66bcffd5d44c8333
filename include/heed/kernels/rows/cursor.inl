// What every row kernel is made of: a loop over the vectors of a row, and a sum over them.

/// `for (Cursor<T> at(size); at; ++at)` visits each vector of a row. The last may be partial, and touches no memory
/// past the row's end. Every element goes through the same instructions, so its bits do not depend on where it lies.
template <class T>
struct Cursor {
  Index left;  // elements from `index` on
  Index index = 0;

  HEED_INLINE explicit Cursor(Index size) : left(size) {}
  HEED_INLINE explicit operator bool() const { return left > 0; }
  HEED_INLINE void operator++() {
    index += lanes<T>;
    left -= lanes<T>;
  }

  /// Lanes past the end are 0.
  HEED_INLINE Vec<T> read(const T* row) const {
    if (left >= lanes<T>) [[likely]]
      return load(row + index);
    return load_first(row + index, left);
  }

  HEED_INLINE void write(T* row, Vec<T> x) const {
    if (left >= lanes<T>) [[likely]]
      return store(row + index, x);
    store_first(row + index, left, x);
  }

  /// `x`, with `filler` in the lanes past the end.
  HEED_INLINE Vec<T> padded(Vec<T> x, T filler) const {
    if (left >= lanes<T>) [[likely]]
      return x;
    return where_bits(bits_below(left), x, splat(filler));
  }
};

/// Calls `pass.step(at)` for each vector of a row, and returns the pass. Most steps are then known to be whole vectors,
/// which spares a short loop its branches.
template <class T, class Pass>
HEED_INLINE Pass sweep(Index size, Pass pass) {
  Cursor<T> at(size);
  for (; at.left >= 2 * lanes<T>; ++at) pass.step(at), ++at, pass.step(at);
  for (; at; ++at) pass.step(at);
  return pass;
}

/// The sum of a row's terms. Blocks of 64 vectors are summed in T and the blocks in double, so the error hardly grows
/// with the row's length.
template <class T>
class RowSum {
 public:
  HEED_INLINE RowSum() : older_(zero<T>()), newer_(zero<T>()) {}

  HEED_INLINE void add(const Cursor<T>& at, Vec<T> term) {
    const Vec<T> sum = older_ + at.padded(term, 0);
    older_ = newer_;
    newer_ = sum;
    if (((at.index + lanes<T>)&(64 * lanes<T> - 1)) == 0) [[unlikely]] {
      blocks_ = total();
      older_ = newer_ = zero<T>();
    }
  }

  HEED_INLINE double total() const { return blocks_ + static_cast<double>(sum_of_lanes(older_ + newer_)); }

 private:
  Vec<T> older_;  // Two sums take turns, so that an addition need not wait for the one before.
  Vec<T> newer_;
  double blocks_ = 0;
};

/// out = a + b
template <class T>
void add_row(T* out, const T* a, const T* b, Index size) {
  for (Cursor<T> at(size); at; ++at) at.write(out, at.read(a) + at.read(b));
}
