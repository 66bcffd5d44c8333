// A panel of queries, and the way into and out of one. In prefill Q is the B of a product: it is transposed once, so
// that each query has a SIMD lane, and K is the A. So both products read K and V an element at a time, with no need to
// pack them, and softmax never reduces across a vector:
//
//   scores[key][query]     = sum over features of K[key][feature] x panel[feature][query]
//   output[feature][query] = sum over keys     of V[key][feature] x weights[key][query]

static_assert(max_tile_queries % panel_width<float> == 0);

/// The elements of a panel's scores. A vector that starts at a head's first lane may reach past the last row.
template <class T>
inline constexpr Index panel_scores_size = max_tile_keys* panel_width<T> + lanes<T>;

/// A panel that is at most half full is computed at half the width.
inline constexpr int half_panel_vectors = has_edge_kernels ? tile_vectors / 2 : tile_vectors;

template <class T>
HEED_INLINE bool is_half_panel(const ScoreTile& tile) {
  return has_edge_kernels && 2 * tile.queries <= panel_width<T>;
}

template <class T>
Index vectors_of(const ScoreTile& tile) {
  return is_half_panel<T>(tile) ? half_panel_vectors : tile_vectors;
}

/// The rows of a tile's queries in an array, if they can be read a vector at a time. An unused lane has the last row.
template <class T>
struct LaneRows {
  T* rows[to_size(panel_width<T>)];
  bool usable;

  HEED_NOINLINE LaneRows(const AnyView& array, const Placement& place, const ScoreTile& tile)
      : usable(array.type == element_of<T> && array.strides[3] == 1) {
    if (!usable) return;
    for (HeadPart part(tile); part.exists(); part.next()) {
      T* first = place.block(array, part.tile.corner.head, part.tile.corner.query).template as<T>();
      for (Index i = 0; i < part.tile.queries; ++i) rows[part.lane + i] = first + i * array.strides[2];
    }
    for (Index i = tile.queries; i < panel_width<T>; ++i) rows[i] = rows[tile.queries - 1];
  }
};

/// Writes `factor` times a tile's queries, transposed, as [feature][lane]. Unused lanes get harmless values.
template <class T>
HEED_NOINLINE void pack_panel(const AnyView& array, const Placement& place, const ScoreTile& tile, T factor, T* panel) {
  constexpr int width = lanes<T>;
  const LaneRows<T> from(array, place, tile);
  const Index features = array.extents[3];
  const Index done = from.usable && features >= width ? features : 0;
  for (Index first = 0; first < vectors_of<T>(tile) * width; first += width) {
    for (Index next = 0; next < done; next += width) {
      const Index f = min(next, features - width);  // The last square may overlap the one before.
      Vec<T> square[to_size(width)];
      HEED_UNROLL
      for (int i = 0; i < width; ++i) square[i] = load(from.rows[first + i] + f) * splat(factor);
      transpose(square);
      HEED_UNROLL
      for (int i = 0; i < width; ++i) store(panel + (f + i) * panel_width<T> + first, square[i]);
    }
  }
  if (done == features) return;
  if (tile.queries < panel_width<T>) fill_vectors(panel, features * panel_width<T>, T(0));
  for (HeadPart part(tile); part.exists(); part.next()) {
    copy_in(place.block(array, part.tile.corner.head, part.tile.corner.query).transposed(), features, part.tile.queries,
            panel + part.lane, panel_width<T>, factor);
  }
}

/// Writes a panel, each lane divided by its divisor, to a tile's rows of an array. It may overwrite the panel.
template <class T>
HEED_NOINLINE void unpack_panel(T* panel, const T* divisors, const ScoreTile& tile, const Placement& place,
                                const AnyView& array) {
  constexpr int width = lanes<T>;
  const LaneRows<T> to(array, place, tile);
  const Index features = array.extents[3];
  const bool in_squares = to.usable && features >= width;
  for (Index first = 0; first < tile.queries; first += width) {
    const Vec<T> divisor = load(divisors + first);
    const Vec<T> reciprocal = splat(T(1)) / divisor;
    for (Index next = 0; in_squares && next < features; next += width) {
      const Index f = min(next, features - width);
      Vec<T> square[to_size(width)];
      HEED_UNROLL
      for (int i = 0; i < width; ++i)
        square[i] = divide(load(panel + (f + i) * panel_width<T> + first), divisor, reciprocal);
      transpose(square);
      // Unused lanes point at the last query's row. Storing in reverse lets that query's own lane come last.
      HEED_UNROLL
      for (int i = width - 1; i >= 0; --i) store(to.rows[first + i] + f, square[i]);
    }
    for (Index f = 0; !in_squares && f < features; ++f)
      store(panel + f * panel_width<T> + first, divide(load(panel + f * panel_width<T> + first), divisor, reciprocal));
  }
  for (HeadPart part(tile); !in_squares && part.exists(); part.next()) {
    copy_out(panel + part.lane, panel_width<T>, features, part.tile.queries,
             place.block(array, part.tile.corner.head, part.tile.corner.query).transposed());
  }
}

/// The same for sums that are [lane][feature] already, in whole vectors.
template <class T>
HEED_NOINLINE void write_rows(T* sums, const T* divisors, const ScoreTile& tile, const Placement& place,
                              const AnyView& array) {
  const LaneRows<T> to(array, place, tile);
  const Index features = array.extents[3];
  T reciprocals[to_size(panel_width<T>)];
  for (Index i = 0; i < tile.queries; i += lanes<T>) store(reciprocals + i, splat(T(1)) / load(divisors + i));
  for (Index i = 0; i < tile.queries; ++i) {
    const Vec<T> divisor = splat(divisors[i]);
    const Vec<T> reciprocal = splat(reciprocals[i]);
    const T* from = sums + i * features;
    T* row = to.usable ? to.rows[i] : sums + i * features;
    for (Index f = 0; f < features; f += lanes<T>) store(row + f, divide(load(from + f), divisor, reciprocal));
  }
  for (HeadPart part(tile); !to.usable && part.exists(); part.next()) {
    copy_out(sums + part.lane * features, features, part.tile.queries, features,
             place.block(array, part.tile.corner.head, part.tile.corner.query));
  }
}
