// The five products of attention's backward pass, in floating point. The comments say what Backward asks of any other
// arithmetic.

/// Queries and keys in one step of the backward pass.
inline constexpr Index backward_queries = 128;
inline constexpr Index backward_keys = 64;

/// A block of queries, scaled, and the gradients of their outputs. Rows are whole vectors.
template <class T>
struct QueryBlock {
  Rows<T> q;
  Rows<T> grad_out;
  const T* q_panels;  // [panel][feature][lane]
  const T* grad_out_panels;
  Index count;
};

/// Which of the two products over the queries.
enum class KeyGradient : std::uint8_t { of_values, of_keys };

template <class T>
class FloatGradientProducts {
 public:
  FloatGradientProducts(Arena& arena, const Shape& shape)
      : features_(shape.features),
        value_features_(shape.value_features),
        finite_keys_buffer_(arena.take<T>(backward_keys * round_up(features_, lanes<T>))),
        finite_values_buffer_(arena.take<T>(backward_keys * round_up(value_features_, lanes<T>))) {}

  /// Takes in a block of queries of this sequence. With `nan_safe`, a hidden weight will be -inf, and is left out.
  void start(const Problem& problem, Index batch, const QueryBlock<T>& rows, bool nan_safe) {
    rows_ = rows;
    nan_safe_ = nan_safe;
    decoded_ = problem.selection != nullptr || uses_decode(problem, problem.sequence(batch).queries.valid, lanes<T>);
  }

  /// Takes in a block of keys. Zeros stand in for what is not finite, which is right wherever it is hidden. Where it is
  /// visible and spoils a query's state, a `nan_safe` pass follows.
  void stage(Rows<T> keys, Rows<T> values, Index count) {
    keys_ = keys;
    finite_keys_ = nan_safe_ ? keys : finite_part(keys, count, features_, finite_keys_buffer_);
    values_ = nan_safe_ ? values : finite_part(values, count, value_features_, finite_values_buffer_);
  }

  /// S and dP, as [key][lane], for the panel from query i on and a run that starts `skipped` keys into the block.
  void score(const ScoreTile& run, Index i, Index skipped, T* scores, T* weight_grads) {
    if (decoded_) {
      score_as_decode(keys_.from(skipped), run, rows_.q.row(i), features_, scores);
    } else {
      dot_with_panel(keys_.from(skipped), run, rows_.q_panels + i * features_, features_, scores, idle_);
    }
    dot_with_panel(values_.from(skipped), run, rows_.grad_out_panels + i * value_features_, value_features_,
                   weight_grads, idle_);
  }

  /// Whether the products can take every token that these scores show. If not, a `nan_safe` pass follows.
  static bool can_take(const Scores<T>& /*scores*/, Index /*skipped*/) { return true; }

  /// dQ += dS K, for the same panel and run. `score_grads` has a spare row before it, and may be overwritten.
  void add_to_queries(const ScoreTile& run, Index skipped, T* score_grads, const T* ones, T* panel) {
    add_to_panel(finite_keys_.from(skipped), run, score_grads, ones, features_, nan_safe_, panel, idle_);
  }

  /// sums[key][feature] += the sum over `depth` queries from `first` on of tiles[key][query] x that query's row of dO
  /// or of Q. The rows of `sums` are whole vectors.
  HEED_NOINLINE void add_to_keys(KeyGradient which, Rows<T> tiles, Index first, Index depth, Index keys,
                                 const MatrixRef& sums) {
    const Rows<T> rows = (which == KeyGradient::of_keys ? rows_.q : rows_.grad_out).from(first);
    const FloatArgs<T> product{tiles.data + first, tiles.stride,    1,    rows.data, rows.stride,
                               sums.as<T>(),       sums.row_stride, depth};
    if (nan_safe_) return multiply_nan_safe(Epilogue::add, product, keys, rows.stride / lanes<T>, true);
    multiply_block<Epilogue::add>(product, keys, rows.stride / lanes<T>, idle_);
  }

 private:
  /// Sums each dot product in the order that decode did. Where scores are large, one rounding of a score against its
  /// row's maximum would change its weight a great deal.
  HEED_NOINLINE void score_as_decode(Rows<T> keys, const ScoreTile& run, const T* queries, Index features,
                                     T* scores) const {
    fill_vectors(scores, run.keys * panel_width<T>, T(0));
    for (Index j = 0; j < run.keys; ++j) {
      for (Index i = 0; i < run.queries; i += 4) {
        Vec<T> sums[4] = {zero<T>(), zero<T>(), zero<T>(), zero<T>()};
        for (Cursor<T> at(features); at; ++at) {
          const Vec<T> key = at.read(keys.row(j));
          HEED_UNROLL
          for (Index n = 0; n < 4; ++n)
            sums[n] = mul_add(load(queries + min(i + n, run.queries - 1) * rows_.q.stride + at.index), key, sums[n]);
        }
        store_four_sums(scores + j * panel_width<T> + i, sums);
      }
    }
  }

  Index features_;
  Index value_features_;
  T* finite_keys_buffer_;
  T* finite_values_buffer_;
  QueryBlock<T> rows_{};
  Rows<T> keys_;
  Rows<T> finite_keys_;
  Rows<T> values_;
  bool nan_safe_ = false;
  bool decoded_ = false;  // The forward pass gave this sequence to decode.
  Prefetcher idle_;
};
