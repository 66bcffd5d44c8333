// The merge of two softmaxes over different keys.

/// What terms that were measured against one maximum are multiplied by, to be measured against a larger one.
template <class T>
HEED_NOINLINE T rescaling(T old_max, T new_max) {
  return first_lane(exp_nonpositive(splat(old_max - new_max)));
}

/// In each lane, the sum of exp(score) over some keys, kept as `sum` x exp(`max`).
template <class T>
struct ExpSum {
  Vec<T> max;  // That of no keys is the lowest finite number.
  Vec<T> sum;

  HEED_INLINE static ExpSum of(Vec<T> max, Vec<T> sum) {
    return {where_equal(sum, zero<T>(), splat(lowest<T>), max), sum};
  }

  /// The library's one merge, for the splits of decode, for `heed::merge` and across ranks. It takes in the keys of
  /// `other`, and gives what the terms of each side must be multiplied by.
  HEED_INLINE void merge(const ExpSum& other, Vec<T>* factors) {
    const Vec<T> top = where_less(other.max, max, max, other.max);
    factors[0] = max - top, factors[1] = other.max - top;
    exp_nonpositive<2>(factors);
    *this = {top, mul_add(sum, factors[0], other.sum * factors[1])};
  }

  HEED_INLINE ExpSum merged(const ExpSum& other) const {
    ExpSum both = *this;
    Vec<T> factors[2];
    both.merge(other, factors);
    return both;
  }
};

/// out = a x factors[0] + b x factors[1]
template <class T>
HEED_INLINE void weighted_sum(T* out, const T* a, const T* b, const Vec<T>* factors, Index size) {
  for (Cursor<T> at(size); at; ++at) at.write(out, mul_add(at.read(a), factors[0], at.read(b) * factors[1]));
}

/// Array i of a call has one number in each row. This reads those of the next rows, a lane for each.
template <class T>
HEED_INLINE Vec<T> read_column(const RowCall<T>& call, std::size_t i, Index first, Index count) {
  const T* from = call.rows[i] + first * call.strides[i];
  if (call.strides[i] == 1) return load_first(from, count);
  T values[lanes<T>] = {};
  for (Index r = 0; r < count; ++r) values[r] = from[r * call.strides[i]];
  return load(values);
}

template <class T>
HEED_INLINE ExpSum<T> sink_of(std::span<const double> sinks, Index head) {
  const T sink = sinks.empty() ? -infinity<T> : saturate<T>(sinks[to_size(head)]);
  return ExpSum<T>::of(splat(sink), splat(T(sink == -infinity<T> ? 0 : 1)));
}

/// A state's output was divided by the sum over its own keys and its sink. So its weight in the result is that sum over
/// the sum of all the keys and one sink.
template <class T>
void merge_rows(const Merge& op, const RowCall<T>& call) {
  enum : std::size_t { out, out_max, out_sum, a, a_max, a_sum, b, b_max, b_sum };  // the call's arrays
  const std::span<const double> sinks[] = {op.first_sinks, op.second_sinks};
  for (Index first = 0; first < call.count; first += lanes<T>) {
    const Index count = min(lanes<T>, call.count - first);
    const ExpSum<T> sides[] = {
        ExpSum<T>::of(read_column(call, a_max, first, count), read_column(call, a_sum, first, count)),
        ExpSum<T>::of(read_column(call, b_max, first, count), read_column(call, b_sum, first, count))};
    const ExpSum<T> keys = sides[0].merged(sides[1]);
    const ExpSum<T> all = keys.merged(sink_of<T>(sinks[sinks[0].empty() ? 1 : 0], call.at[1]));
    T weights[2][lanes<T>];
    for (int side = 0; side < 2; ++side) {
      const ExpSum<T> own = sides[side].merged(sink_of<T>(sinks[side], call.at[1]));
      const Vec<T> weight = own.sum * exp_nonpositive(own.max - all.max) / all.sum;
      store(weights[side], where_equal(sides[side].sum, zero<T>(), zero<T>(), weight));
    }
    T max[lanes<T>];
    T sum[lanes<T>];
    store(max, where_equal(keys.sum, zero<T>(), splat(-infinity<T>), keys.max));
    store(sum, keys.sum);
    for (Index r = 0; r < count; ++r) {
      const auto row = [&](std::size_t i) { return call.rows[i] + (first + r) * call.strides[i]; };
      const Vec<T> factors[] = {splat(weights[0][r]), splat(weights[1][r])};
      weighted_sum(row(out), row(a), row(b), factors, call.size);
      *row(out_max) = max[r];
      *row(out_sum) = sum[r];
    }
  }
}
