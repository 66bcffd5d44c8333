// Linear attention, a chunk of tokens at a time (Yang and others, 2024). Each token adds k u' to the state S, where u
// is its value, or under the delta rule beta (v - S'k). Within a chunk that is three products with the old state:
//
//   u[t]   = beta[t] (v[t] - S' k[t] - the sum over s < t  of (k[t] . k[s]) u[s])
//   out[t] =                 S' q[t] + the sum over s <= t of (q[t] . k[s]) u[s]
//   S     += the sum over s of k[s] u[s]'
//
// Each term also decays from where it was written to where it is read. That factor is a running product, and never a
// quotient of two, so no decay can overflow.
//
// A sequence of very few tokens takes them one by one, on the state where it lies.

template <class T>
class Recurrence {
 public:
  static void run(const LinearProblem& problem, const AnyView& out, Context& context) {
    const Index heads = problem.v.extents[1];
    const Index bytes = bytes_for<Recurrence>(problem);
    const ScratchFrame scratch = take_scratch(problem.function, context, add_bytes(0, context.threads(), bytes));
    const int workers =
        workers_for(context, 8 * static_cast<double>(out.size()) * static_cast<double>(problem.features()));
    // Where a token's heads lie side by side, they share pages of memory. So a task takes a few heads through one
    // stretch of tokens after another, while the processor still knows where those pages are.
    const Index sequences = problem.layout.sequences();
    const Index together = std::clamp<Index>(sequences * heads / (workers == 1 ? 1 : 2 * workers), 1, 8);
    const Index groups = ceil_div(heads, together);
    parallel_for(problem.function, context, sequences * groups, workers, [&](Index task, Index worker) {
      Arena arena(scratch.data() + worker * bytes);
      Recurrence recurrence(arena, problem);
      const Index first = task % groups * together;
      for (Index token = 0; token < problem.layout.place(task / groups).padded; token += stretch) {
        for (Index head = first; head < min(first + together, heads); ++head)
          recurrence.run_head(out, task / groups, head, token);
      }
    });
  }

  Recurrence(Arena& arena, const LinearProblem& problem)
      : problem_(problem),
        features_(problem.features()),
        stride_(round_up(features_, lanes<T>) + cache_line_elements<T>),
        width_(round_up(problem.v.extents[3], panel)),
        group_(problem.heads() / problem.v.extents[1]),
        readers_(arena.take<T>((1 + group_) * chunk * stride_)),
        pairs_(arena.take<T>((1 + group_) * chunk * chunk)),
        sums_(arena.take<T>((1 + group_) * chunk * width_)),
        updates_(arena.take<T>(chunk * width_)),
        columns_(arena.take<T>(features_ * chunk)),
        decays_(arena.take<T>(chunk * stride_)),
        since_key_(arena.take<T>(features_ * chunk)),
        since_start_(arena.take<T>(stride_)),
        state_(arena.take<T>(features_ * width_)) {}

 private:
  static constexpr Index chunk = 16;
  static constexpr Index stretch = 16 * chunk;
  static constexpr Index most_steps = 3;
  static constexpr Index panel = panel_width<T>;
  static constexpr int chunk_vectors = chunk / lanes<T>;

  /// A product of decays below this is 0, which keeps subnormals out.
  static constexpr T negligible = static_cast<T>(sizeof(T) == 4 ? 0x1p-60 : 0x1p-120);

  HEED_INLINE static Vec<T> flushed(Vec<T> x) { return where_less(x, splat(negligible), zero<T>(), x); }

  /// One stretch of tokens.
  HEED_NOINLINE void run_head(const AnyView& out, Index sequence, Index head, Index token) {
    const Placement whole = problem_.layout.place(sequence);
    const Placement place{whole.batch, whole.start + token, std::clamp<Index>(whole.valid - token, 0, stretch),
                          min(whole.padded - token, stretch)};
    const Index value_features = out.extents[3];
    for (Index g = 0; g < group_ && place.valid < place.padded; ++g)
      copier<T>.fill(place.block(out, head * group_ + g, place.valid), place.padded - place.valid, value_features,
                     T(0));
    if (place.valid == 0 || value_features == 0) return;

    const MatrixRef given = problem_.state.block(sequence, head, 0);
    const Index rows = min(chunk, place.valid);
    if (value_features < width_) fill_vectors(updates_, rows * width_, T(0));
    if (features_ % lanes<T> != 0) fill_vectors(readers_, (1 + group_) * rows * stride_, T(0));
    const bool steps = whole.valid <= most_steps;
    const bool in_place = steps && given.column_stride == 1 && value_features == width_;
    if (!in_place && value_features < width_) fill_vectors(state_, features_ * width_, T(0));
    for (Index j = 0; !in_place && j < value_features; j += panel)
      copy_in(given.from(0, j), features_, min(panel, value_features - j), state_ + j * features_, panel);
    for (Index first = 0; first < place.valid; first += tokens_) {
      tokens_ = steps ? 1 : min(chunk, place.valid - first);
      read_tokens(place, head, first);
      if (steps) {
        step(place, head, first, in_place ? given : MatrixRef());
      } else {
        prefetch_after(out, place, head, first);
        if (tokens_ < chunk) fill_vectors(columns_, features_ * chunk, T(0));
        copy_in(rows_of(readers_, stride_).transposed(), features_, tokens_, columns_, chunk);
        problem_.log_decay.extents[3] > 1 ? decay_by_feature(place, head, first) : decay_by_head(place, head, first);
        advance(place, head, first);
      }
      for (Index g = 0; g < group_; ++g) {
        copy_out(sums_ + (1 + g) * tokens_ * width_, width_, tokens_, value_features,
                 place.block(out, head * group_ + g, first));
      }
    }
    for (Index j = 0; !in_place && j < value_features; j += panel)
      copy_out(state_ + j * features_, panel, features_, min(panel, value_features - j), given.from(0, j));
  }

  MatrixRef rows_in(const AnyView& array, const Placement& place, Index head, Index first) const {
    return place.block(array, problem_.head_of(array, head), first);
  }

  /// Queues this chunk's output, and the next one's inputs.
  void prefetch_after(const AnyView& out, const Placement& place, Index head, Index first) {
    prefetcher_.clear();
    prefetcher_.add(place.block(out, head * group_, first), tokens_, out.extents[3]);
    const Index count = min(chunk, place.valid - first - chunk);
    for (const AnyView* array : {&problem_.k, &problem_.q, &problem_.v, &problem_.log_decay, &problem_.beta}) {
      if (count <= 0 || !array->given()) continue;
      MatrixRef rows = rows_in(*array, place, head * group_, first + chunk);
      if (array->extents[3] == 1) rows.column_stride = 1;
      prefetcher_.add(rows, count, array->extents[3]);
    }
    prefetcher_.spread_over(width_ / panel * ceil_div(features_, tile_rows));
  }

  /// One token. `in_place` is the caller's state, unless that has been copied.
  HEED_NOINLINE void step(const Placement& place, Index head, Index token, const MatrixRef& in_place) {
    const Index width = round_up(features_, lanes<T>);
    const AnyView& log_decay = problem_.log_decay;
    fill_vectors(decays_, width,
                 log_decay.given() ? log_decay.read<T>(place.batch, head, place.start + token, 0) : T(0));
    if (log_decay.extents[3] > 1) copy_in(place.block(log_decay, head, token), 1, features_, decays_, 0);
    for (Index f = 0; f < width; f += lanes<T>) {
      store(decays_ + f, flushed(exponential(load(decays_ + f))));
      store(since_start_ + f, load(decays_ + f) * load(readers_ + f));
    }
    const T beta = problem_.beta.given() ? problem_.beta.read<T>(place.batch, head, place.start + token, 0) : T(1);
    constexpr int wide = lanes<float> == 16 ? 8 : 4;  // as many as there are registers for
    for (Index j = 0; j < width_;) {
      const bool is_wide = in_place.data != nullptr && j + Index{wide} * lanes<T> <= width_;
      T* strip = in_place.data != nullptr ? in_place.as<T>() + j : state_ + j * features_;
      const Index stride = in_place.data != nullptr ? in_place.row_stride : panel;
      is_wide ? step_strip<wide>(strip, stride, j, beta) : step_strip<tile_vectors>(strip, stride, j, beta);
      j += is_wide ? Index{wide} * lanes<T> : panel;
    }
  }

  /// The columns from j on come from memory for S'k, and are then updated and read while they are in cache.
  template <int Vectors>
  HEED_FLATTEN HEED_NOINLINE void step_strip(T* strip, Index stride, Index j, T beta) const {
    const bool delta = problem_.beta.given();
    if (delta)
      multiply_tile<1, Vectors, Epilogue::assign>(
          FloatArgs<T>{since_start_, 0, 1, strip, stride, sums_ + j, 0, features_});
    Vec<T> update[to_size(Vectors)];
    Vec<T> out[to_size(Vectors)];
    HEED_UNROLL
    for (Index v = 0; v < Vectors; ++v) {
      update[v] = load(updates_ + j + v * lanes<T>);
      if (delta) update[v] = (update[v] - load(sums_ + j + v * lanes<T>)) * splat(beta);
      out[v] = zero<T>();
    }
    const T* decays = decays_;
    const T* k = readers_;
    const T* q = readers_ + stride_;
    for (Index f = 0, features = features_; f < features; ++f) {
      const Vec<T> decay = splat(decays[f]);
      const Vec<T> key = splat(k[f]);
      const Vec<T> query = splat(q[f]);
      HEED_UNROLL
      for (Index v = 0; v < Vectors; ++v) {
        T* at = strip + f * stride + v * lanes<T>;
        const Vec<T> element = mul_add(key, update[v], load(at) * decay);
        store(at, element);
        out[v] = mul_add(query, element, out[v]);
      }
    }
    HEED_UNROLL
    for (Index v = 0; v < Vectors; ++v) store(sums_ + width_ + j + v * lanes<T>, out[v]);
    for (Index row = 2; row <= group_; ++row) {
      multiply_tile<1, Vectors, Epilogue::assign>(
          FloatArgs<T>{readers_ + row * stride_, 0, 1, strip, stride, sums_ + row * width_ + j, 0, features_});
    }
  }

  /// The rows that read the state are the chunk's keys, which only the delta rule needs, and then each head's queries.
  Index first_reader() const { return problem_.beta.given() ? 0 : tokens_; }
  Index end_of_readers() const { return (1 + group_) * tokens_; }

  void read_tokens(const Placement& place, Index head, Index first) {
    copy_in(rows_in(problem_.k, place, head * group_, first), tokens_, features_, readers_, stride_);
    for (Index g = 0; g < group_; ++g) {
      copy_in(rows_in(problem_.q, place, head * group_ + g, first), tokens_, features_,
              readers_ + (1 + g) * tokens_ * stride_, stride_, static_cast<T>(problem_.scale));
    }
    copy_in(place.block(problem_.v, head, first), tokens_, problem_.v.extents[3], updates_, width_);
  }

  /// Fills `pairs_`, and applies the decay to the readers, to `columns_` and to `since_start_`.
  HEED_NOINLINE void decay_by_head(const Placement& place, Index head, Index first) {
    const Index reader = first_reader();
    multiply({readers_ + reader * stride_, stride_, 1, columns_, chunk, pairs_ + reader * chunk, chunk, features_},
             end_of_readers() - reader, chunk_vectors);
    fill_vectors(decays_, chunk, T(0));
    if (problem_.log_decay.given())
      copy_in(place.block(problem_.log_decay, head, first).transposed(), 1, tokens_, decays_, 0);
    for (Index t = 0; t < chunk; t += lanes<T>) store(decays_ + t, exponential(load(decays_ + t)));
    Vec<T> since_start = splat(T(1));
    Vec<T> since_key[to_size(chunk_vectors)];
    for (Vec<T>& each : since_key) each = splat(T(1));
    for (Index t = 0; t < tokens_; ++t) {
      const Vec<T> decay = splat(decays_[t]);
      since_start = flushed(since_start * decay);
      for (int v = 0; v < chunk_vectors; ++v)
        since_key[v] = where_bits(bits_below(t) >> v * lanes<T>, flushed(since_key[v] * decay), since_key[v]);
      for (Index row = reader + t; row < end_of_readers(); row += tokens_) {
        scale_row(pairs_ + row * chunk, since_key);
        for (T* at = readers_ + row * stride_; at < readers_ + row * stride_ + features_; at += lanes<T>)
          store(at, load(at) * since_start);
      }
    }
    for (Index f = 0; f < features_; ++f) scale_row(columns_ + f * chunk, since_key);
    for (Index f = 0; f < features_; f += lanes<T>) store(since_start_ + f, since_start);
  }

  HEED_INLINE static void scale_row(T* row, const Vec<T>* factors) {
    HEED_UNROLL
    for (Index v = 0; v < chunk_vectors; ++v) store(row + v * lanes<T>, load(row + v * lanes<T>) * factors[v]);
  }

  /// The same. Here the decay is inside each pair's dot product, so the keys are decayed afresh for each token.
  HEED_NOINLINE void decay_by_feature(const Placement& place, Index head, Index first) {
    if (features_ % lanes<T> != 0) fill_vectors(decays_, tokens_ * stride_, T(0));
    copy_in(place.block(problem_.log_decay, head, first), tokens_, features_, decays_, stride_);
    fill_vectors(since_start_, stride_, T(1));
    fill_vectors(since_key_, features_ * chunk, T(1));
    for (Index t = 0; t < tokens_; ++t) {
      T* decay = decays_ + t * stride_;
      for (Index f = 0; f < features_; f += lanes<T>) {
        store(decay + f, exponential(load(decay + f)));
        store(since_start_ + f, flushed(load(since_start_ + f) * load(decay + f)));
      }
      for (Index row = first_reader() + t; row < end_of_readers(); row += 2 * tokens_) {
        const Index other = row + tokens_ < end_of_readers() ? row + tokens_ : row;
        for (Index s = 0; s <= t; s += lanes<T>)
          row == first_reader() + t ? decayed_dots<true>(row, other, t, s) : decayed_dots<false>(row, other, t, s);
      }
      for (Index row = first_reader() + t; row < end_of_readers(); row += tokens_) {
        T* reader = readers_ + row * stride_;
        for (Index f = 0; f < features_; f += lanes<T>) store(reader + f, load(reader + f) * load(since_start_ + f));
      }
    }
    for (Index i = 0; i < features_ * chunk; i += lanes<T>)
      store(columns_ + i, load(columns_ + i) * load(since_key_ + i));
  }

  /// Two of token t's readers' dot products with a vector of the keys, from key s on. The first two also move
  /// `since_key_` on to that token.
  template <bool First>
  HEED_INLINE void decayed_dots(Index row, Index other, Index t, Index s) const {
    const T* readers[2] = {readers_ + row * stride_, readers_ + other * stride_};
    const T* decay = decays_ + t * stride_;
    const T* keys = columns_ + s;
    T* since_key = since_key_ + s;
    Vec<T> sums[2][2] = {{zero<T>(), zero<T>()}, {zero<T>(), zero<T>()}};
    for (Index first = 0, features = features_; first < features; first += 2) {
      HEED_UNROLL
      for (Index i = 0; i < 2; ++i) {
        const Index f = first + i;
        if (f == features) break;
        Vec<T> since = load(since_key + f * chunk);
        if constexpr (First) {
          since = where_bits(bits_below(t - s), flushed(since * splat(decay[f])), since);
          store(since_key + f * chunk, since);
        }
        const Vec<T> key = load(keys + f * chunk) * since;
        sums[0][i] = mul_add(splat(readers[0][f]), key, sums[0][i]);
        sums[1][i] = mul_add(splat(readers[1][f]), key, sums[1][i]);
      }
    }
    store(pairs_ + row * chunk + s, sums[0][0] + sums[0][1]);
    store(pairs_ + other * chunk + s, sums[1][0] + sums[1][1]);
  }

  /// The three equations above. The outputs are left in `sums_`.
  HEED_NOINLINE void advance(const Placement& place, Index head, Index first) {
    const Index reader = first_reader();
    for (Index j = 0; j < width_; j += panel) {
      multiply({readers_ + reader * stride_, stride_, 1, state_ + j * features_, panel, sums_ + reader * width_ + j,
                width_, features_},
               end_of_readers() - reader, tile_vectors);
    }
    T betas[chunk];
    if (reader == 0) copy_in(place.block(problem_.beta, head, first).transposed(), 1, tokens_, betas, 0);
    for (Index t = 0; reader == 0 && t < tokens_; ++t) {
      if (t > 0) add_earlier_updates(t, t);
      for (Index at = t * width_; at < (t + 1) * width_; at += lanes<T>)
        store(updates_ + at, (load(updates_ + at) - load(sums_ + at)) * splat(betas[t]));
    }
    for (Index row = tokens_; row < end_of_readers(); ++row) add_earlier_updates(row, row % tokens_ + 1);
    for (Index j = 0; j < width_; j += panel) {
      multiply_row_tiles<tile_vectors, Epilogue::rescale_rows>(
          FloatArgs<T>{columns_, chunk, 1, updates_ + j, width_, state_ + j * features_, panel, tokens_, since_start_},
          features_, prefetcher_);
    }
  }

  /// It reads no later token's, so a NaN there stays out.
  HEED_NOINLINE void add_earlier_updates(Index row, Index count) const {
    multiply_column_tiles<1, 8, Epilogue::add>(
        FloatArgs<T>{pairs_ + row * chunk, 0, 1, updates_, width_, sums_ + row * width_, 0, count}, width_ / lanes<T>);
  }

  HEED_NOINLINE static void multiply(const FloatArgs<T>& args, Index rows, Index vectors) {
    Prefetcher idle;
    multiply_block<Epilogue::assign>(args, rows, vectors, idle);
  }

  const LinearProblem& problem_;
  Index features_;
  Index stride_;      // features, with a cache line more than whole vectors, so that rows do not collide in L1
  Index width_;       // value features, rounded up to whole panels
  Index group_;       // the output's heads for each of V's
  Index tokens_ = 0;  // in this chunk
  T* readers_;        // [reader][feature]
  T* pairs_;          // [reader][key]: dot products, decayed from the key to the reader
  T* sums_;           // [reader][value feature]
  T* updates_;        // [token][value feature]: v, and then u
  T* columns_;        // [feature][key]: the keys, and then those decayed to the chunk's end
  T* decays_;         // [token], or [token][feature]
  T* since_key_;      // [feature][key]: the product of the decays after each key
  T* since_start_;    // [feature]: that of all the chunk's so far
  T* state_;          // [panel][feature][value feature in the panel]
  Prefetcher prefetcher_;
};
