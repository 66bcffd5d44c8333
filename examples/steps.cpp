// heed-steps: from a naive attention kernel to a tiled online softmax in three steps, each checked and timed by
// <heed/bench.hpp>. docs/benchmarking.md walks through it.
#include <algorithm>
#include <cmath>
#include <heed/bench.hpp>
#include <limits>
#include <vector>

namespace {

using heed::Index;
using heed::bench::Call;
using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

constexpr float lowest = std::numeric_limits<float>::lowest();
constexpr Index tile_queries = 128;
constexpr Index tile_keys = 256;

/// One head of one sequence, with a row for each token.
struct Head {
  const Call& call;
  Index sequence;
  Eigen::Map<const Matrix> q, k, v;
  Eigen::Map<Matrix> out;

  /// The keys that any of some consecutive queries sees.
  Call::Keys keys_of(Index first, Index count) const {
    return {call.visible(sequence, first).begin, call.visible(sequence, first + count - 1).end};
  }

  /// For query i of a block of scores whose corner is given, the scores that it may see. It sets the others to 0, which
  /// is their weight.
  auto visible_scores(Matrix& scores, Index first_query, Index first_key, Index i) const {
    const Call::Keys keys = call.visible(sequence, first_query + i);
    const Index begin = std::clamp<Index>(keys.begin - first_key, 0, scores.cols());
    const Index end = std::clamp<Index>(keys.end - first_key, 0, scores.cols());
    scores.row(i).head(begin).setZero();
    scores.row(i).tail(scores.cols() - end).setZero();
    return scores.row(i).segment(begin, end - begin).array();
  }
};

/// The start: one query at a time, in plain loops. Each sum is one chain of additions, so it cannot be vectorised.
void naive(Head& head) {
  std::vector<float> weights(static_cast<std::size_t>(head.k.rows()));
  for (Index i = 0; i < head.q.rows(); ++i) {
    const auto [begin, end] = head.call.visible(head.sequence, i);
    float* weight = weights.data();
    float max = lowest;
    for (Index j = begin; j < end; ++j) {
      float dot = 0;
      for (Index f = 0; f < head.q.cols(); ++f) dot += head.q(i, f) * head.k(j, f);
      weight[j] = dot * head.call.scale;
      max = std::max(max, weight[j]);
    }
    float sum = 0;
    for (Index j = begin; j < end; ++j) sum += weight[j] = std::exp(weight[j] - max);
    head.out.row(i).setZero();
    for (Index j = begin; j < end; ++j) {
      for (Index f = 0; f < head.q.cols(); ++f) head.out(i, f) += weight[j] / sum * head.v(j, f);
    }
  }
}

/// Attention for some queries over some keys, as two matrix products with a softmax between them.
void attend_block(Head& head, Index first, Index count, Call::Keys keys, Matrix& scores) {
  const Index size = keys.end - keys.begin;
  scores.noalias() =
      head.call.scale * head.q.middleRows(first, count) * head.k.middleRows(keys.begin, size).transpose();
  for (Index i = 0; i < count; ++i) {
    auto row = head.visible_scores(scores, first, keys.begin, i);
    if (row.size() == 0) continue;
    row = (row - row.maxCoeff()).exp();
    row /= row.sum();
  }
  head.out.middleRows(first, count).noalias() = scores * head.v.middleRows(keys.begin, size);
}

/// Step 1: a matrix product reuses each loaded number from registers. But all queries x keys scores go to memory and
/// back, and those that a mask hides are worked out too.
void products(Head& head) {
  Matrix scores;
  attend_block(head, 0, head.q.rows(), {0, head.k.rows()}, scores);
}

/// Step 2: a tile of queries at a time, which skips the keys that none of them sees. Its scores still grow with the
/// keys.
void query_tiles(Head& head) {
  Matrix scores;
  for (Index first = 0; first < head.q.rows(); first += tile_queries) {
    const Index count = std::min(tile_queries, head.q.rows() - first);
    attend_block(head, first, count, head.keys_of(first, count), scores);
  }
}

/// Step 3: a tile of keys at a time too, so the scores stay in cache at any length. A row's maximum is not known until
/// its last tile, so each tile uses the maximum so far, and rescales what came before (Milakov and Gimelshein, 2018).
void online_softmax(Head& head) {
  Matrix scores;
  for (Index first = 0; first < head.q.rows(); first += tile_queries) {
    const Index count = std::min(tile_queries, head.q.rows() - first);
    const Matrix q = head.call.scale * head.q.middleRows(first, count);
    auto out = head.out.middleRows(first, count).setZero();
    Eigen::ArrayXf max = Eigen::ArrayXf::Constant(count, lowest);
    Eigen::ArrayXf sum = Eigen::ArrayXf::Zero(count);
    const Call::Keys keys = head.keys_of(first, count);
    for (Index key = keys.begin; key < keys.end; key += tile_keys) {
      const Index size = std::min(tile_keys, keys.end - key);
      scores.noalias() = q * head.k.middleRows(key, size).transpose();
      for (Index i = 0; i < count; ++i) {
        auto row = head.visible_scores(scores, first, key, i);
        if (row.size() == 0) continue;
        const float new_max = std::max(max(i), row.maxCoeff());
        const float rescale = std::exp(max(i) - new_max);
        row = (row - new_max).exp();
        sum(i) = sum(i) * rescale + row.sum();
        out.row(i) *= rescale;
        max(i) = new_max;
      }
      out.noalias() += scores * head.v.middleRows(key, size);
    }
    out.array().colwise() /= sum.max(1);  // The largest weight is 1, so only a row that saw no key has a smaller sum.
  }
}

template <void (*Kernel)(Head&)>
bool on_each_head(const Call& call) {
  const Index group = call.q.extent(1) / call.k.extent(1);
  const auto rows = [](auto x) { return Eigen::Map<const Matrix>(x.data(), x.extent(0), x.extent(1)); };
  for (Index b = 0; b < call.q.extent(0); ++b) {
    for (Index h = 0; h < call.q.extent(1); ++h) {
      Head head{call,
                b,
                rows(call.q[b][h]),
                rows(call.k[b][h / group]),
                rows(call.v[b][h / group]),
                {call.out[b][h].data(), call.q.extent(2), call.q.extent(3)}};
      Kernel(head);
    }
  }
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  heed::bench::add("0-naive", on_each_head<naive>);
  // A product multiplies a hidden key's value by its weight of 0, which does not stop a NaN.
  heed::bench::add("1-products", on_each_head<products>, {.hides_nan = false});
  heed::bench::add("2-query-tiles", on_each_head<query_tiles>, {.hides_nan = false});
  heed::bench::add("3-online-softmax", on_each_head<online_softmax>, {.hides_nan = false});
  return heed::bench::run(argc, argv);
}
