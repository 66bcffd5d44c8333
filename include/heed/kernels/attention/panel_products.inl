// The two products of a panel of queries, in floating point.

/// A weight of 0 times NaN is NaN. So a product that may have hidden keys takes these in place of `rows`: the same, or
/// if they are not finite, a copy in `buffer` that has 0 for each NaN and infinity.
template <class T>
Rows<T> finite_part(Rows<T> rows, Index count, Index features, T* buffer) {
  if (are_finite(rows.data, rows.stride, count, features)) return rows;
  copy_finite(rows.data, rows.stride, count, features, buffer, round_up(features, lanes<T>));
  return {buffer, round_up(features, lanes<T>)};
}

/// result[key][lane] = rows[key] . panel[...][lane]
template <class T>
HEED_NOINLINE void dot_with_panel(Rows<T> rows, const ScoreTile& tile, const T* panel, Index features, T* result,
                                  Prefetcher& prefetcher) {
  if (features == 0) return fill_vectors(result, tile.keys * panel_width<T>, T(0));
  const FloatArgs<T> product{rows.data, rows.stride, 1, panel, panel_width<T>, result, panel_width<T>, features};
  if (is_half_panel<T>(tile)) {
    multiply_row_tiles<half_panel_vectors, Epilogue::assign>(product, tile.keys, prefetcher);
  } else {
    multiply_row_tiles<tile_vectors, Epilogue::assign>(product, tile.keys, prefetcher);
  }
}

/// The scores of some keys against a panel of queries, before any option: dot products, or Bahdanau's additive score.
template <class T>
void score_panel(const Problem& problem, Rows<T> keys, const T* panel, const Scores<T>& scores,
                 Prefetcher& prefetcher) {
  if (problem.bahdanau_vector == nullptr)
    return dot_with_panel(keys, scores.tile, panel, problem.features, scores.data, prefetcher);
  const auto* a = static_cast<const T*>(problem.bahdanau_vector);
  for (Index j = 0; j < scores.tile.keys; ++j) {
    for (Index i = 0; i < vectors_of<T>(scores.tile) * lanes<T>; i += lanes<T>) {
      Vec<T> sum = zero<T>();
      for (Index f = 0; f < problem.features; ++f) {
        sum =
            mul_add(splat(a[f]), hyperbolic_tangent(load(panel + f * panel_width<T> + i) + splat(keys.row(j)[f])), sum);
      }
      store(scores.row(j) + i, sum * splat(static_cast<T>(problem.scale)));
    }
  }
}

/// panel[feature][lane] = panel[feature][lane] x rescale[lane] + the sum over keys of rows[key][feature] x
/// weights[key][lane]. If a row of `zeros` is given, the panel is not read.
template <class T>
HEED_NOINLINE void add_to_panel(Rows<T> rows, const ScoreTile& tile, const T* weights, const T* rescale, Index features,
                                bool nan_safe, T* panel, Prefetcher& prefetcher, const T* zeros = nullptr) {
  FloatArgs<T> product{rows.data, 1, rows.stride, weights, panel_width<T>, panel, panel_width<T>, tile.keys, rescale};
  product.start_from(zeros);
  if (nan_safe) {
    multiply_nan_safe(Epilogue::rescale, product, features, vectors_of<T>(tile), false);
  } else if (is_half_panel<T>(tile)) {
    multiply_row_tiles<half_panel_vectors, Epilogue::rescale>(product, features, prefetcher);
  } else {
    multiply_row_tiles<tile_vectors, Epilogue::rescale>(product, features, prefetcher);
  }
}

/// The same sums, to the bit, as rows[lane][feature]. So it spends nothing on unused lanes, and its result need not be
/// transposed; but it needs whole vectors of features, and reads the values once for each tile of queries.
template <class T>
HEED_NOINLINE void add_to_rows(Rows<T> values, const ScoreTile& tile, const T* weights, const T* rescale,
                               Index features, bool nan_safe, T* rows, Prefetcher& prefetcher, const T* zeros) {
  FloatArgs<T> product{weights, 1, panel_width<T>, values.data, values.stride, rows, features, tile.keys, rescale};
  product.start_from(zeros);
  if (nan_safe) return multiply_nan_safe(Epilogue::rescale_rows, product, tile.queries, features / lanes<T>, true);
  multiply_block<Epilogue::rescale_rows>(product, tile.queries, features / lanes<T>, prefetcher);
}
