// Looks for places where time jumps. A sweep moves one size a step at a time, and reports its two worst points:
//
//   jump  the most that a step multiplied the time by, beyond what it multiplied the size by
//   dip   the most that a call took longer than a larger one, which is what a caller could gain by padding
#include "harness.hpp"

namespace bench {
namespace {

struct Point {
  Index size;
  double seconds = heed::detail::infinity<double>;
};

/// The worst of some ratios, and the size at which it was found.
struct Worst {
  double ratio = 1;
  Index size = 0;

  void take(double other, Index at) {
    if (other > ratio) *this = {other, at};
  }
};

/// Every size up to `dense`, and then both sides of each power of two up to `last`.
std::vector<Point> sizes(Index first, Index dense, Index last) {
  std::vector<Point> points;
  for (Index size = first; size <= last + 1; ++size) {
    const auto is_power = [](Index n) { return (n & (n - 1)) == 0; };
    if (size <= dense || is_power(size - 1) || is_power(size) || is_power(size + 1)) points.push_back({size});
  }
  return points;
}

/// All points read the same arrays, and take turns, so that a slow spell of the machine does not pass for a jump.
void sweep(benchmark::State& state, std::vector<Point> points, const std::function<Workload(Index)>& shape_at) {
  const Workload largest = shape_at(points.back().size);
  const auto q = normal<float, 1>({largest.heads * largest.queries * largest.features});
  const auto kv = normal<float, 1>({2 * largest.kv_heads * largest.keys * largest.features});
  auto out = q;
  heed::Context context(state.range(0));
  for ([[maybe_unused]] auto round : state) {
    for (Point& point : points) {
      const Workload w = shape_at(point.size);
      const heed::Extents<4> rows(1, w.heads, w.queries, w.features);
      const heed::View<const float, 4> k(kv.data(), {1, w.kv_heads, w.keys, w.features});
      const heed::View<const float, 4> v(kv.data() + kv.size() / 2, k.extents());
      const heed::AttentionOptions options{.precision =
                                               state.range(1) == 1 ? heed::Precision::fast() : heed::Precision::full()};
      for (int repeat = 0; repeat < 3; ++repeat) {
        point.seconds =
            std::min(point.seconds, seconds([&] {
                       heed::attention_into(heed::View<float, 4>(out.data(), rows),
                                            heed::View<const float, 4>(q.data(), rows), k, v, options, context);
                     }));
      }
    }
  }
  Worst jump;
  Worst dip;
  for (auto point = points.begin() + 1; point != points.end(); ++point) {
    const Point& before = point[-1];
    jump.take(point->seconds / before.seconds * static_cast<double>(before.size) / static_cast<double>(point->size),
              point->size);
    for (auto later = point; later != points.end(); ++later) dip.take(before.seconds / later->seconds, before.size);
  }
  state.counters["jump"] = jump.ratio;
  state.counters["jump_at"] = static_cast<double>(jump.size);
  state.counters["dip"] = dip.ratio;
  state.counters["dip_at"] = static_cast<double>(dip.size);
}

void add_sweep(const std::string& name, const std::vector<Point>& points, Workload shape, Index Workload::*axis) {
  add("sweep/" + name,
      [=](benchmark::State& state) {
        sweep(state, points, [&](Index size) {
          Workload w = shape;
          w.*axis = axis == &Workload::heads ? size * w.kv_heads : size;
          return w;
        });
      })
      ->ArgNames({"threads", "fast"})
      ->Args({1, 0})
      ->Args({2, 0})
      ->Args({2, 1})
      ->Iterations(10);
}

[[maybe_unused]] const bool sweeps_registered = [] {
  add_sweep("queries", sizes(1, 70, 512), {.heads = 4, .kv_heads = 4, .keys = 1024}, &Workload::queries);
  add_sweep("queries/one_head", sizes(1, 70, 512), {.keys = 4096}, &Workload::queries);
  add_sweep("queries/grouped", sizes(1, 40, 128), {.heads = 12, .kv_heads = 2, .keys = 1024}, &Workload::queries);
  add_sweep("keys/prefill", sizes(1, 140, 2048), {.heads = 4, .kv_heads = 4, .queries = 128}, &Workload::keys);
  add_sweep("keys/decode", sizes(1, 140, 8192), {.heads = 16, .kv_heads = 8}, &Workload::keys);
  add_sweep("features/prefill", sizes(4, 132, 256), {.heads = 2, .kv_heads = 2, .queries = 256, .keys = 256},
            &Workload::features);
  add_sweep("features/decode", sizes(4, 132, 256), {.heads = 8, .kv_heads = 4, .keys = 1024}, &Workload::features);
  add_sweep("group", sizes(1, 40, 64), {.kv_heads = 2, .keys = 2048}, &Workload::heads);
  return true;
}();

}  // namespace
}  // namespace bench
