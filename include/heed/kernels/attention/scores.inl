// From a tile of scaled dot products to a tile of final scores. Options are run-time data: each one given is one more
// pass over a tile that is already in L1, and costs nothing otherwise.

/// A tile of scores in memory, as rows of whole vectors. Prefill has a row for each key, with the queries in
/// the lanes; decode has a row for each query, with the keys in the lanes.
template <class T>
struct Scores {
  T* data;
  Index stride;
  bool keys_in_lanes;
  ScoreTile tile;

  Index rows() const { return keys_in_lanes ? tile.queries : tile.keys; }
  Index used() const { return keys_in_lanes ? tile.keys : tile.queries; }  // lanes of a row
  Index width() const { return round_up(used(), lanes<T>); }
  Index query_stride() const { return keys_in_lanes ? stride : 1; }
  Index key_stride() const { return keys_in_lanes ? 1 : stride; }
  T* row(Index i) const { return data + i * stride; }

  /// The same tile in another buffer.
  Scores in(T* other) const { return {other, stride, keys_in_lanes, tile}; }

  /// One head's scores. The lanes after them may be another head's, and must be left as they are.
  Scores of(const HeadPart& part) const { return {data + part.lane, stride, keys_in_lanes, part.tile}; }
};

template <class T>
void cap_scores(const Scores<T> scores, T cap) {
  const Vec<T> inverse = splat(1 / cap);
  for (Index j = 0; j < scores.width(); j += lanes<T>) {
    T* at = scores.data + j;
    for (Index i = scores.rows(); i > 0; --i, at += scores.stride) {
      store(at, hyperbolic_tangent(load(at) * inverse) * splat(cap));
    }
  }
}

/// Adds `terms + i * stride` to row i. A term of -inf hides even a score of NaN.
template <class T>
HEED_NOINLINE void add_terms(const Scores<T> scores, const T* terms, Index stride) {
  const Vec<T> hidden = splat(-infinity<T>);
  for (Index j = 0; j < scores.width(); j += lanes<T>) {
    const QueryBits used = bits_below(scores.used() - j);
    const bool whole = j + lanes<T> <= scores.used();
    for (Index i = 0; i < scores.rows(); ++i) {
      Vec<T> term = load(terms + i * stride + j);
      if (!whole) term = where_bits(used, term, splat(T(-0.0)));
      store(scores.row(i) + j, where_equal(term, hidden, hidden, load(scores.row(i) + j) + term));
    }
  }
}

template <class T>
void add_dense_bias(const AnyView& bias, const Scores<T>& scores, T* tile_scratch) {
  const Site& at = scores.tile.corner;
  const MatrixRef block = bias.block(at.batch, at.head, at.query, at.key);
  const MatrixRef rows = scores.keys_in_lanes ? block : block.transposed();
  const Index count = rows.row_stride == 0 ? 1 : scores.rows();
  if (scores.used() < scores.width()) fill_vectors(tile_scratch, count * scores.width(), T(0));
  copy_in(rows, count, scores.used(), tile_scratch, scores.width());
  if (block.column_stride == 1 && block.row_stride != 0) {  // The hardware cannot foresee these queries' next tile.
    const Index bytes = scores.tile.keys * element_size(block.type);
    for (Index i = 0; i < scores.tile.queries; ++i) {
      for (Index offset = bytes; offset < 2 * bytes; offset += cache_line) prefetch(block.at(i, 0), offset);
    }
  }
  add_terms(scores, tile_scratch, count == 1 ? 0 : scores.width());
}

/// ALiBi and a relative bias depend on `key - position` alone, so each row is the one before it, moved by one lane.
/// One array of terms serves the whole tile.
template <class T>
void add_distance_bias(const Problem& problem, const Scores<T>& scores, T* by_distance) {
  const Site& at = scores.tile.corner;
  const Index last_row = scores.rows() - 1;
  const Index length = round_up(last_row + scores.width(), lanes<T>);
  const Index step = scores.keys_in_lanes ? 1 : -1;
  const Index start = at.key - at.position - step * last_row;  // by_distance[t] is for distance start + step * t

  if (problem.relative.table.given()) {
    problem.relative.read(at.head, start, step, length, by_distance);
  } else {
    fill_vectors(by_distance, length, T(0));
  }
  if (problem.alibi_slopes.given()) {
    static constexpr T count_up[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const Vec<T> slope = splat(-problem.alibi_slopes.template read<T>(0, 0, 0, at.head));
    for (Index t = 0; t < length; t += lanes<T>) {
      const Vec<T> distance = load(count_up) + splat(static_cast<T>(step * start + t));
      store(by_distance + t, mul_add(slope, maximum(distance, zero<T>() - distance), load(by_distance + t)));
    }
  }
  add_terms(scores, by_distance + last_row, -1);
}

/// The same a site at a time, where positions do not count up one by one.
template <class T>
HEED_COLD void add_irregular_distance_bias(const Problem& problem, const Scores<T>& scores, T* tile_scratch) {
  const Site& at = scores.tile.corner;
  const T slope = problem.alibi_slopes.given() ? problem.alibi_slopes.template read<T>(0, 0, 0, at.head) : 0;
  const Scores<T> terms{tile_scratch, scores.width(), scores.keys_in_lanes, scores.tile};
  fill_vectors(tile_scratch, scores.rows() * scores.width(), T(0));
  for (Index i = 0; i < scores.tile.queries; ++i) {
    for (Index j = 0; j < scores.tile.keys; ++j) {
      const Index distance = problem.distance(at.batch, at.query + i, at.key + j);
      T& term = terms.data[i * terms.query_stride() + j * terms.key_stride()];
      if (problem.relative.table.given()) problem.relative.read(at.head, distance, 0, 1, &term);
      term -= slope * static_cast<T>(std::abs(distance));
    }
  }
  add_terms(scores, tile_scratch, scores.width());
}

/// Scores a rolling cache's first keys again, for the queries that stand nearer to them than their positions say.
template <class T>
HEED_COLD void score_near_keys(const Problem& problem, const Scores<T>& scores, T* key) {
  const Site& at = scores.tile.corner;
  const Sequence& sequence = problem.sequence(at.batch);
  for (Index j = 0; j < scores.tile.keys; ++j) {
    if (problem.key_position(at.batch, at.key + j) >= problem.band.prefix) continue;
    const ScoreTile one = scores.tile.with_keys(at.key + j, at.key + j + 1);
    const T* k = stage_kv(copier<T>, problem, sequence.keys.cache->keys, one, false, key).data;
    for (Index i = 0; i < scores.tile.queries; ++i) {
      if (problem.query_position(at.batch, at.query + i) <= problem.last_position()) continue;
      const T* q = sequence.queries.block(problem.first_queries, at.head, at.query + i).template as<const T>();
      Vec<T> sum = zero<T>();
      for (Cursor<T> f(problem.features); f; ++f) sum = mul_add(f.read(q), f.read(k), sum);
      scores.data[i * scores.query_stride() + j * scores.key_stride()] =
          sum_of_lanes(sum) * static_cast<T>(problem.scale);
    }
  }
}

template <class T>
HEED_NOINLINE void hide(const TileMask& mask, const Scores<T> scores) {
  const QueryBits everyone = bits_below(scores.tile.queries);
  for (Index j = 0; j < scores.tile.keys; ++j) {
    const QueryBits bits = mask.bits(scores.tile.corner.key + j);
    if ((bits & everyone) == everyone) continue;
    if (scores.keys_in_lanes) {
      for (Index i = 0; i < scores.tile.queries; ++i) {
        if ((bits >> i & 1) == 0) scores.row(i)[j] = -infinity<T>;
      }
    } else {
      for (Index i = 0; i < scores.tile.queries; i += lanes<T>) {
        store(scores.row(j) + i, where_bits(bits >> i, load(scores.row(j) + i), splat(-infinity<T>)));
      }
    }
  }
}

/// The steps between the softcap and `score_mod`. Hiding comes last, so that nothing can revive a hidden key.
template <class T>
void bias_and_hide(const Problem& problem, const TileMask& mask, const Scores<T>& scores, T* tile_scratch) {
  for (HeadPart part(scores.tile); problem.has_bias() && part.exists(); part.next()) {
    if (problem.has_distance_bias()) {
      const bool regular = problem.tree.empty() && !problem.has_near_keys(part.tile);
      (regular ? add_distance_bias<T> : add_irregular_distance_bias<T>)(problem, scores.of(part), tile_scratch);
    }
    if (problem.bias.given()) add_dense_bias(problem.bias, scores.of(part), tile_scratch);
  }
  if (!mask.shows_all(scores.tile)) hide(mask, scores);
}

template <class T>
void apply_hook(const ScoreHook& hook, const Scores<T>& scores) {
  for (HeadPart part(scores.tile); part.exists(); part.next())
    hook.apply(part.tile, scores.of(part).data, scores.query_stride(), scores.key_stride());
}

/// Afterwards a score is -inf exactly where its key is hidden.
template <class T>
HEED_INLINE void finish_scores(const Problem& problem, const TileMask& mask, const Scores<T>& scores, T* tile_scratch) {
  if (!problem.changes_scores() && mask.shows_all(scores.tile)) return;
  if (problem.first_queries.given() && problem.has_near_keys(scores.tile)) {
    for (HeadPart part(scores.tile); part.exists(); part.next())
      score_near_keys(problem, scores.of(part), tile_scratch);
  }
  if (problem.softcap != 0) cap_scores(scores, static_cast<T>(problem.softcap));
  bias_and_hide(problem, mask, scores, tile_scratch);
  if (problem.score_mod != nullptr) apply_hook(*problem.score_mod, scores);
}

/// Multiplies each weight by 0 or by the gain. The inner loop has a fixed length, and the compiler vectorises it.
template <class T>
void drop_weights(const DropoutRule rule, const Scores<T> weights) {
  constexpr int width = lanes<T>;
  const auto gain = static_cast<T>(rule.gain);
  const auto first_key = static_cast<std::uint32_t>(weights.tile.corner.key);
  const Index queries_per_vector = weights.keys_in_lanes ? 1 : width;
  const Index keys_per_vector = weights.keys_in_lanes ? width : 1;
  std::uint64_t streams[max_tile_queries] = {};
  for (HeadPart part(weights.tile); part.exists(); part.next()) {
    for (Index i = 0; i < part.tile.queries; ++i) streams[part.lane + i] = rule.stream(part.tile.site(i, 0));
  }
  for (Index i = 0; i < weights.tile.queries; i += queries_per_vector) {
    std::uint32_t low[to_size(width)];
    std::uint32_t high[to_size(width)];
    std::uint32_t keys[to_size(width)];
    for (int lane = 0; lane < width; ++lane) {
      const std::uint64_t stream = streams[weights.keys_in_lanes ? i : i + lane];
      low[lane] = static_cast<std::uint32_t>(stream);
      high[lane] = static_cast<std::uint32_t>(stream >> 32);
      keys[lane] = first_key + static_cast<std::uint32_t>(weights.keys_in_lanes ? lane : 0);
    }
    for (Index j = 0; j < weights.tile.keys; j += keys_per_vector) {
      T factors[to_size(width)];
      for (int lane = 0; lane < width; ++lane) {
        const std::uint32_t draw = DropoutRule::draw(low[lane], high[lane], keys[lane] + static_cast<std::uint32_t>(j));
        factors[lane] = draw >= rule.threshold ? gain : T(0);
      }
      T* at = weights.data + i * weights.query_stride() + j * weights.key_stride();
      store(at, load(at) * load(factors));
    }
  }
}

/// Readies weights for `multiply_nan_safe`: -inf wherever the score is.
template <class T>
void mark_hidden(const Scores<T> scores, T* weights) {
  const Vec<T> hidden = splat(-infinity<T>);
  for (Index i = 0; i < scores.rows(); ++i) {
    for (Index j = 0; j < scores.width(); j += lanes<T>) {
      T* at = weights + i * scores.stride + j;
      store(at, where_equal(load(scores.row(i) + j), hidden, hidden, load(at)));
    }
  }
}
