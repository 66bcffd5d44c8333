// The end of a head whose results are partial states: those of its key splits, or decode's only one.

/// Merges the states in order, normalises, and writes the result.
template <class T>
HEED_NOINLINE void merge_splits(const Problem& problem, const Operands& operands, const KeySplit<T>& task, T* states) {
  const Placement& place = problem.sequence(task.batch).queries;
  const Index group = problem.group_size();
  const Index rows = group * place.valid;
  const Index width = round_up(problem.value_features, lanes<T>);
  const PartialState<T> first(states, rows, width);
  for (Index g = 0, r = 0; g < group; ++g) {
    const Index head = task.kv_head * group + g;
    for (Index i = 0; i < place.valid; ++i, ++r) {
      T* output = first.outputs + r * width;
      ExpSum<T> total{splat(first.max[r]), splat(first.sum[r])};
      for (Index split = 1; split < task.splits; ++split) {
        const PartialState<T> other(states + split * PartialState<T>::size(rows, width), rows, width);
        Vec<T> factors[2];
        total.merge({splat(other.max[r]), splat(other.sum[r])}, factors);
        weighted_sum(output, output, other.outputs + r * width, factors, problem.value_features);
      }
      const T max = first_lane(total.max);
      const T sum = first_lane(total.sum);
      const Vec<T> divisor = splat(denominator(problem, head, max, sum));
      for (Cursor<T> at(problem.value_features); at; ++at) at.write(output, at.read(output) / divisor);
      if (operands.max.given()) write_softmax_stats(operands, place, head, i, max, sum);
    }
    copy_out(first.outputs + g * place.valid * width, width, place.valid, problem.value_features,
             place.block(operands.out, head, 0));
  }
}
