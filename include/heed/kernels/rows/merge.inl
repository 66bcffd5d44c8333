// The merge of two softmaxes over different keys.

/// What terms that were measured against one maximum are multiplied by, to be measured against a larger one.
template <class T>
HEED_NOINLINE T rescaling(T old_max, T new_max) {
  return first_lane(exp_nonpositive(splat(old_max - new_max)));
}

/// The sum of exp(score) over some keys, kept as `sum` x exp(`max`). That of no keys has the lowest finite `max`.
template <class T>
struct ExpSum {
  T max = lowest<T>;
  T sum = 0;

  /// The library's one merge, for the splits of decode, for `heed::merge` and across ranks. It takes in the keys of
  /// `other`, and returns what the terms of each side must be multiplied by.
  std::array<T, 2> merge(const ExpSum& other) {
    const T top = max > other.max ? max : other.max;
    const std::array<T, 2> factors{rescaling(max, top), rescaling(other.max, top)};
    *this = {top, sum * factors[0] + other.sum * factors[1]};
    return factors;
  }
};

/// out = a x factors[0] + b x factors[1]
template <class T>
void weighted_sum(T* out, const T* a, const T* b, const std::array<T, 2> factors, Index size) {
  const Vec<T> a_factor = splat(factors[0]);
  const Vec<T> b_factor = splat(factors[1]);
  for (Cursor<T> at(size); at; ++at) at.write(out, mul_add(at.read(a), a_factor, at.read(b) * b_factor));
}

/// A state's output was divided by the sum over its own keys and its sink. So its weight in the result is that sum over
/// the sum of all the keys and one sink.
template <class T>
void run_row(const Merge& op, const RowCall<T>& call) {
  const auto exp_sum = [](T max, T sum) { return sum == 0 ? ExpSum<T>() : ExpSum<T>{max, sum}; };
  const auto sink_of = [&](std::span<const double> sinks) {
    const T sink = sinks.empty() ? -infinity<T> : saturate<T>(sinks[to_size(call.at[1])]);
    return exp_sum(sink, sink == -infinity<T> ? 0 : 1);
  };
  const auto& [out, out_max, out_sum, a, a_max, a_sum, b, b_max, b_sum] = call.rows;
  const ExpSum<T> first = exp_sum(*a_max, *a_sum);
  const ExpSum<T> second = exp_sum(*b_max, *b_sum);
  ExpSum<T> keys = first;
  keys.merge(second);
  ExpSum<T> all = keys;
  all.merge(sink_of(op.first_sinks.empty() ? op.second_sinks : op.first_sinks));
  const auto weight_of = [&](ExpSum<T> own, std::span<const double> sinks) -> T {
    if (own.sum == 0) return 0;
    own.merge(sink_of(sinks));
    return own.sum * rescaling(own.max, all.max) / all.sum;
  };
  weighted_sum(out, a, b, {weight_of(first, op.first_sinks), weight_of(second, op.second_sinks)}, call.size);
  *out_max = keys.sum == 0 ? -infinity<T> : keys.max;
  *out_sum = keys.sum;
}
