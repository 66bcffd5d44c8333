// The five products of attention's backward pass for Precision::fast(). FloatGradientProducts says what each member
// does.
//
// The scores are rounded just as Int16Panels rounded them. In dQ, a key's size moves into its term of dS, as a value's
// does in the forward pass, so a hidden key changes no bit. dK and dV are blocks of an ordinary fast product.

template <Int16Form Form>
class Int16GradientProducts {
  using Kernel = Int16Kernel<Form>;
  static constexpr Index width = panel_width<float>;

  /// A block of keys whose elements are this large is still no longer than `longest_line`.
  static constexpr float largest_key = 5780;
  static_assert(largest_key * largest_key * backward_keys < longest_line * longest_line);

 public:
  Int16GradientProducts(Arena& arena, const Shape& shape)
      : features_(shape.features),
        value_features_(shape.value_features),
        queries_(PackedPanel<Form>::take(arena, features_, backward_queries / width)),
        grad_out_(PackedPanel<Form>::take(arena, value_features_, backward_queries / width)),
        score_grads_(PackedPanel<Form>::take(arena, backward_keys)),
        keys_(PackedKeys<Form>::take(arena, features_)),
        values_(PackedKeys<Form>::take(arena, value_features_)),
        summed_keys_(arena, features_),
        columns_{{arena.take<Pair>(ceil_div(value_features_, block_columns) * strip_size)},
                 {arena.take<Pair>(ceil_div(features_, block_columns) * strip_size)}},
        tiles_(arena.take<PairRow>(backward_keys)),
        staged_(arena.take<float>(round_up(max(features_, value_features_), lanes<float>) * lanes<float>)) {}

  void start(const Problem& /*problem*/, Index /*batch*/, const QueryBlock<float>& rows, bool /*nan_safe*/) {
    rows_ = rows;
    for (Index i = 0; i < rows.count; i += width) {
      queries_.at(i / width, features_).pack_panel(rows.q_panels + i * features_, features_);
      grad_out_.at(i / width, value_features_).pack_panel(rows.grad_out_panels + i * value_features_, value_features_);
    }
    for (Columns& each : columns_) each.queries = {};
  }

  void stage(Rows<float> keys, Rows<float> values, Index count) {
    keys_.pack_tokens(keys, count, features_, staged_);
    values_.pack_tokens(values, count, value_features_, staged_);
    summed_keys_.pack(keys, count, largest_key, 0x1p-100F);
    all_packed_ = summed_keys_.are_all_packed && are_finite(values_.units, 0, 1, count);
    for (Index j = 0; j < count && !all_packed_; ++j) {
      is_packed_[j] = std::isfinite(summed_keys_.largest[j] + values_.units[j]);
      if (!is_packed_[j]) keys_.units[j] = values_.units[j] = summed_keys_.largest[j] = 0;
    }
  }

  void score(const ScoreTile& run, Index i, Index skipped, float* scores, float* weight_grads) {
    dot_with_panel(keys_, skipped, run.keys, queries_.at(i / width, features_), features_, scores, idle_);
    dot_with_panel(values_, skipped, run.keys, grad_out_.at(i / width, value_features_), value_features_, weight_grads,
                   idle_);
  }

  bool can_take(const Scores<float>& scores, Index skipped) const {
    const auto is_visible = [](float score) { return score != -infinity<float>; };
    for (Index j = 0; j < scores.tile.keys && !all_packed_; ++j) {
      if (!is_packed_[skipped + j] && std::any_of(scores.row(j), scores.row(j) + scores.tile.queries, is_visible))
        return false;
    }
    return true;
  }

  HEED_NOINLINE void add_to_queries(const ScoreTile& run, Index skipped, float* score_grads, const float* ones,
                                    float* panel) {
    for (Index j = 0; j < run.keys; ++j) {
      const F size = splat(summed_keys_.largest[skipped + j]);
      HEED_UNROLL
      for (Index lane = 0; lane < width; lane += lanes<float>)
        store(score_grads + j * width + lane, load(score_grads + j * width + lane) * size);
    }
    const Index before = skipped % 2;  // The run may start in the middle of a pair of keys.
    fill_vectors(score_grads - width, width, 0.0F);
    score_grads_.pack_panel(score_grads - before * width, before + run.keys);
    scale_vectors(score_grads_.units, width, 1 / largest_key);
    summed_keys_.add_to_panel(skipped / 2, ceil_div(before + run.keys, 2), score_grads_, ones, panel, nullptr, idle_);
  }

  HEED_NOINLINE void add_to_keys(KeyGradient which, Rows<float> tiles, Index first, Index depth, Index keys,
                                 const MatrixRef& sums) {
    const Rows<float> rows = (which == KeyGradient::of_keys ? rows_.q : rows_.grad_out).from(first);
    Columns& columns = columns_[static_cast<int>(which)];
    bool is_packed = columns.queries == Extents<2>(first, depth) ||
                     round_columns(rows.data, rows.stride, depth, rows.stride, columns.strips, strip_size);
    columns.queries = {first, depth};
    for (Index j = 0; j < keys; j += lanes<float>) {
      is_packed &= round_rows<Form == Int16Form::winograd>(tiles.row(j) + first, tiles.stride,
                                                           min(lanes<float>, keys - j), depth, tiles_ + j);
    }
    GemmArgs<Kernel> product{
        tiles_, 1, 1, columns.strips, block_columns, sums.as<float>(), sums.row_stride, ceil_div(depth, 2)};
    product.b_strip_stride = strip_size;
    multiply_block<Epilogue::add>(product, keys, rows.stride / lanes<float>, idle_);
    if (!is_packed) *sums.as<float>() = not_a_number<float>;  // The whole pass is then done again, in float.
  }

 private:
  static constexpr Index strip_size = WeightFormat<Q16>::strip_size(backward_queries);

  /// dO or Q as the B of a product over the queries.
  struct Columns {
    Pair* strips;
    Extents<2> queries{};  // the first that they hold, and how many
  };

  Index features_;
  Index value_features_;
  PackedPanel<Form> queries_;  // one for each panel
  PackedPanel<Form> grad_out_;
  PackedPanel<Form> score_grads_;
  PackedKeys<Form> keys_;
  PackedKeys<Form> values_;
  PackedValues<Form> summed_keys_;
  Columns columns_[2];  // by KeyGradient
  PairRow* tiles_;      // P or dS, a row for each key
  float* staged_;
  QueryBlock<float> rows_{};
  bool all_packed_ = true;
  bool is_packed_[backward_keys] = {};  // for each key, unless all are
  Prefetcher idle_;
};
