// Cuts a backward pass into tasks that never add to the same element at once, in an order that the thread count
// cannot change.
//
// A sequence's queries and its keys are each cut into n parts. In round r, query part i meets key part (i + r) mod n,
// so the tasks of a round have no row of dQ, dK or dV in common, and no extra copy of any of them is needed.
//
// Where that leaves most threads idle, each task is cut into pieces of two kinds: some of its queries against all its
// keys, for dQ alone, and all its queries against some of its keys, for dK and dV alone. Both kinds work out the
// weights, which takes two more products. But each element still gets the same terms in the same order.

template <class T>
class BackwardSchedule {
 public:
  /// With a `fast` kernel, it returns false if some token could not be rounded or a gradient is not finite.
  static bool run(const Problem& problem, const BackwardOperands& operands, const BackwardKernel* fast,
                  Context& context) {
    const BackwardKernel& usual = backward_kernel<T, FloatGradientProducts<T>>;
    const Index bytes = max(usual.scratch_bytes(problem), fast != nullptr ? fast->scratch_bytes(problem) : 0);
    const ScratchFrame scratch = take_scratch(problem.function, context,
                                              add_bytes(0, context.threads(), bytes) + problem.batch * size_of<Share>);
    Share* shares = Arena(scratch.data() + add_bytes(0, context.threads(), bytes)).take<Share>(problem.batch);
    const int workers =
        workers_for(context, static_cast<double>(operands.q.size()) * static_cast<double>(5 * problem.keys));
    const auto in_parallel = [&](Index tasks, const auto& task) {
      parallel_for(problem.function, context, tasks, workers, task, {.by_index = tasks < Index{8} * workers});
    };

    // A bias that sequences or heads share collects from them in turn, within one task.
    const AnyView& dbias = operands.dbias;
    const bool relative = problem.relative.table.given();
    const Index batches = dbias.given() && dbias.strides[0] == 0 ? min(problem.batch, 1) : problem.batch;
    const Index heads =
        dbias.given() && dbias.strides[relative ? 2 : 1] == 0 ? min(problem.kv_heads, 1) : problem.kv_heads;
    const bool in_parts =
        !dbias.given() || (!relative && batches == problem.batch && (dbias.strides[2] != 0 || dbias.strides[3] != 0));

    for (const bool nan_safe : {false, true}) {  // A NaN may have come from a hidden key.
      for (const AnyView* array : {&operands.dq, &operands.dk, &operands.dv, &dbias}) clear(*array, in_parallel);
      for (Index b = 0; b < batches; ++b) shares[b] = {b, in_parts ? count_parts(problem, problem.sequence(b)) : 1, 0};
      Share* end = shares + batches;
      for (Index round = 0; end != shares; ++round) {
        Index tasks = 0;
        for (Share* share = shares; share != end; ++share)
          share->first_task = std::exchange(tasks, tasks + heads * share->parts);
        const Index cuts = dbias.given() ? 0 : count_cuts(problem, tasks, workers);
        in_parallel(tasks * max(2 * cuts, 1), [&](Index index, Index worker) {
          const Index task = index % tasks;
          const Share& share =
              std::partition_point(shares, end, [&](const Share& each) { return each.first_task <= task; })[-1];
          const Index part = (task - share.first_task) % share.parts;
          for (Index b = share.batch; b < problem.batch; b += batches) {
            const BackwardKernel& kernel = fast != nullptr && suits_int16(problem, b, true) ? *fast : usual;
            for (Index kv_head = (task - share.first_task) / share.parts; kv_head < problem.kv_heads;
                 kv_head += heads) {
              for (Index head = kv_head * problem.group_size(); head < (kv_head + 1) * problem.group_size(); ++head) {
                const BackwardPart whole = part_of(problem, b, head, {part, (part + round) % share.parts}, share.parts);
                kernel.run(Arena(scratch.data() + worker * bytes), problem, operands,
                           cuts == 0 ? whole : piece_of(whole, index / tasks, cuts), nan_safe);
              }
            }
          }
        });
        end = std::remove_if(shares, end, [&](const Share& share) { return share.parts == round + 1; });
      }
      if (nan_safe || (is_finite(operands.dq, in_parallel) && is_finite(operands.dk, in_parallel) &&
                       is_finite(operands.dv, in_parallel)))
        break;
      if (fast != nullptr) return false;
    }
    return true;
  }

 private:
  /// A sequence's tasks in the current round. One that has had all its rounds drops out.
  struct Share {
    Index batch;
    Index parts;
    Index first_task;
  };

  /// Enough parts for many threads where there are few heads, but none of fewer than 1,024 tokens.
  static Index count_parts(const Shape& shape, const Sequence& sequence) {
    return std::clamp<Index>(min(sequence.queries.valid, sequence.keys.valid) / 1024, 1,
                             ceil_div(32, max(shape.kv_heads, 1)));
  }

  /// `part` says which of the queries' parts, and which of the keys'.
  static BackwardPart part_of(const Problem& problem, Index batch, Index head, const Extents<2>& part, Index parts) {
    const Sequence& sequence = problem.sequence(batch);
    const Index queries = round_up(ceil_div(sequence.queries.valid, parts), backward_queries);
    const Index keys = round_up(ceil_div(sequence.keys.valid, parts), backward_keys);
    return {batch,
            head,
            part[0] * queries,
            min((part[0] + 1) * queries, sequence.queries.valid),
            part[1] * keys,
            (part[1] + 1) * keys};
  }

  /// Into how many pieces of each kind so many tasks are cut, or 0.
  static Index count_cuts(const Shape& shape, Index tasks, Index workers) {
    const Index cuts = min(ceil_div(2 * workers, max(tasks, 1)), max(shape.queries, shape.keys) / backward_queries);
    return workers >= 2 * tasks && cuts > 1 ? cuts : 0;
  }

  /// Under a causal mask the first keys and the last queries have the most work, so those start first.
  static BackwardPart piece_of(BackwardPart part, Index piece, Index cuts) {
    const auto cut = [cuts](Index& first, Index& end, Index which, Index multiple) {
      const Index step = round_up(ceil_div(max(end - first, 0), cuts), multiple);
      first += which * step;
      end = min(end, first + step);
    };
    part.for_keys = piece % 2 == 0;
    part.for_queries = !part.for_keys;
    if (part.for_keys) cut(part.first_key, part.end_key, piece / 2, backward_keys);
    if (part.for_queries) cut(part.first_query, part.end_query, cuts - 1 - piece / 2, backward_queries);
    return part;
  }

  /// Shares an array among the threads, some rows of one head at a time: `visit(block, rows)`.
  template <class InParallel>
  static void for_each_band(const AnyView& array, const InParallel& in_parallel,
                            FunctionRef<void(const MatrixRef&, Index)> visit) {
    constexpr Index height = 128;
    const Index bands = ceil_div(array.extents[2], height);
    in_parallel(array.size() == 0 ? 0 : array.extents[0] * bands * array.extents[1], [&](Index task, Index /*worker*/) {
      const Index row = task / array.extents[1] % bands * height;
      visit(array.block(task / array.extents[1] / bands, task % array.extents[1], row),
            min(height, array.extents[2] - row));
    });
  }

  template <class InParallel>
  static void clear(const AnyView& array, const InParallel& in_parallel) {
    for_each_band(array, in_parallel,
                  [&](const MatrixRef& block, Index rows) { copier<T>.fill(block, rows, array.extents[3], T(0)); });
  }

  static bool is_finite(const MatrixRef& block, Index rows, Index columns) {
    if (block.column_stride != 1 && block.row_stride == 1) return is_finite(block.transposed(), columns, rows);
    const Index whole = block.column_stride == 1 ? columns - columns % lanes<T> : 0;
    Vec<T> check = zero<T>();
    for (Index i = 0; i < rows; ++i) {
      const T* row = block.as<const T>() + i * block.row_stride;
      Vec<T> sum = zero<T>();
      for (Index f = 0; f < whole; f += lanes<T>) sum = sum + load(row + f);
      for (Index f = whole; f < columns; ++f) sum = sum + splat(row[f * block.column_stride]);
      check = check + (sum - sum);
    }
    return sum_of_lanes(check) == 0;
  }

  template <class InParallel>
  static bool is_finite(const AnyView& array, const InParallel& in_parallel) {
    std::atomic<bool> finite = true;
    for_each_band(array, in_parallel, [&](const MatrixRef& block, Index rows) {
      if (!is_finite(block, rows, array.extents[3])) finite = false;
    });
    return finite;
  }
};
