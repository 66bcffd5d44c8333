// The scoring functions from before the transformer. Each takes queries and keys and returns a Scoring, which stands in
// for both of them, under any options:
//
//   heed::attention(heed::classic::general(q, k, w), v, {.key_lengths = lengths});
//   heed::attention_weights(heed::classic::cosine(q, k, 5.0));
//
// All but the additive ones are only a transform of Q and K before the usual dot product. None is scaled by default.
// Weights are [outputs, inputs], and are shared by the heads.
#pragma once

#include <cmath>

#include "heed/attention/attention.hpp"
#include "heed/attention/weights.hpp"
#include "heed/ops/matmul.hpp"

namespace heed {
namespace detail {

template <class T>
struct ScoringParts {
  Tensor<T, 4> q;
  Tensor<T, 4> k;
  Tensor<T, 1> bahdanau_vector{};  // empty for a dot product, and else padded to whole cache lines
  bool shared_keys = false;        // k is [1, 1, keys, features], and serves every sequence and head
  MoveGuard guard{};

  AnyView keys_beside(const Extents<4>& other) const {
    guard.check("classic::Scoring");
    AnyView keys = k.view();
    if (shared_keys) keys.extents = {other[0], other[1], k.extent(2), k.extent(3)};
    return keys;
  }
};

/// A copy with four axes. `Axes` is as in `with_axes`.
template <class T, int Axes = 2, class X>
Tensor<T, 4> as_heads(const X& x) {
  return Tensor<T, 4>(with_rank<4>(Input(with_axes<Axes>(x)).typed()));
}

template <class T, class W>
Tensor<T, 4> project_heads(const char* function, const char* name, const Tensor<T, 4>& x, const W& weight) {
  const Tensor<T, 2> rows(weight);
  if (rows.extent(1) != x.extent(3))
    fail(function, {name, " has ", x.extent(3), " features, but its weight takes ", rows.extent(1)});
  return matmul(x, rows.permute(1, 0));
}

/// A copy with four axes, in which each row is divided by its length, or by 1e-8 if that is more, as in PyTorch's
/// cosine_similarity. An RMS norm with a gain of 1 / sqrt(features) divides, and the shorter rows are then redone.
template <class T, int Axes = 2, class X>
Tensor<T, 4> unit_heads(const X& array) {
  const Input input(with_axes<Axes>(array));
  const auto x = with_rank<4>(input.typed());
  const Index features = x.extent(3);
  const auto gain = static_cast<T>(1 / std::sqrt(static_cast<double>(features)));
  auto unit = uninitialized<Tensor<T, 4>>(x.extents());
  run_rows<T>({"classic::cosine", {unit.view()}, {x, View<const T, 1>(&gain, {features}, {0})}}, Norm{false, 0},
              *OptionalContext());
  for_each_index(without_axis(x.extents(), 3), [&](const Extents<3>& at) {
    const auto* row = x.data() + at[0] * x.strides()[0] + at[1] * x.strides()[1] + at[2] * x.strides()[2];
    const auto value = [&](Index f) { return static_cast<double>(row[f * x.strides()[3]]); };
    double squares = 0;
    for (Index f = 0; f < features && squares < 1e-16; ++f) squares += value(f) * value(f);
    for (Index f = 0; f < features && squares < 1e-16; ++f)
      unit(at[0], at[1], at[2], f) = static_cast<T>(value(f) * 1e8);
  });
  return unit;
}

}  // namespace detail

namespace classic {

/// Transformed queries and keys, which it owns. `Result` is the type that attention over them returns.
///
/// Use: const auto scoring = heed::classic::dot(q, k); auto weights = heed::attention_weights(scoring);
template <class Result>
class Scoring {
  Scoring() = default;

  friend detail::PrivateAccess;
  detail::ScoringParts<detail::ComputeOf<Result>> private_;
};

}  // namespace classic

namespace detail {

template <class Q, class K>
auto scoring(ScoringParts<ComputeOf<Q>> parts) {
  check_types<Q, K>(), check_vectors<Q, K>();
  return PrivateAccess::make<classic::Scoring<ResultLike<Q>>>(std::move(parts));
}

template <class T>
struct ScoringProblem : CheckedProblem {
  ScoringProblem(const char* name, const ScoringParts<T>& parts, const Extents<4>& v, const AttentionOptions& options,
                 Context& context)
      : CheckedProblem(name, {parts.q.extents(), parts.keys_beside(v).extents, v}, options, context) {
    scale = options.scale.value_or(1);
    bahdanau_vector = parts.bahdanau_vector.data();
  }
};

}  // namespace detail

namespace classic {

/// q . k (Luong, Pham and Manning, 2015)
///
/// Use: auto y = heed::attention(heed::classic::dot(q, k), v);
template <Dense Q, Dense K>
[[nodiscard]] auto dot(const Q& q, const K& k) {
  using T = detail::ComputeOf<Q>;
  return detail::scoring<Q, K>({detail::as_heads<T, 1>(q), detail::as_heads<T>(k)});
}

/// q' W k, with W of [query features, key features] (Luong)
///
/// Use: auto y = heed::attention(heed::classic::general(q, k, weight), v);
template <Dense Q, Dense K, Dense W>
[[nodiscard]] auto general(const Q& q, const K& k, const W& weight) {
  using T = detail::ComputeOf<Q>;
  const detail::Input w(detail::with_axes<2>(weight));
  return detail::scoring<Q, K>(
      {detail::project_heads("classic::general", "q", detail::as_heads<T, 1>(q), w.typed().permute(1, 0)),
       detail::as_heads<T>(k)});
}

/// a . tanh(Wq q + Wk k) (Bahdanau, Cho and Bengio, 2015). The kernels work this out a tile at a time.
///
/// Use: auto y = heed::attention(heed::classic::additive(q, k, weight, weight, bias), v);
template <Dense Q, Dense K, Dense Wq, Dense Wk, Dense A>
[[nodiscard]] auto additive(const Q& q, const K& k, const Wq& query_weight, const Wk& key_weight, const A& a) {
  using T = detail::ComputeOf<Q>;
  const char* function = "classic::additive";
  detail::ScoringParts<T> parts{detail::project_heads(function, "q", detail::as_heads<T, 1>(q), query_weight),
                                detail::project_heads(function, "k", detail::as_heads<T>(k), key_weight)};
  const Index width = parts.q.extent(3);
  if (parts.k.extent(3) != width)
    detail::fail(function, {"the key's weight has ", parts.k.extent(3), " outputs, but the query's has ", width});
  const detail::Input vector(a);
  const detail::AnyView row = detail::feature_row(function, "the vector", vector, width);
  parts.bahdanau_vector = Tensor<T, 1>({detail::round_up(width, detail::cache_line_elements<T>)});
  for (Index f = 0; f < width; ++f) parts.bahdanau_vector(f) = row.read<T>(0, 0, 0, f);
  return detail::scoring<Q, K>(std::move(parts));
}

/// a . tanh(W [q; k]) (Luong), which is `additive` with the two halves of W.
///
/// Use: auto y = heed::attention(heed::classic::concat(q, k, weight, bias), v);
[[nodiscard]] auto concat(const Dense auto& q, const Dense auto& k, const Dense auto& weight, const Dense auto& a) {
  const detail::Input w(detail::with_axes<2>(weight));
  const detail::QkvInputs in(q, k);
  const Index split = in.q->extents[3];
  const Index both = split + in.k->extents[3];
  if (w->extents[3] != both)
    detail::fail("classic::concat", {"q and k have ", both, " features together, but the weight is ", w->shape()});
  return additive(q, k, w.typed().slice(1, 0, split), w.typed().slice(1, split, both), a);
}

/// W q, with a row of W for each key (Luong). Where to look depends on the query alone.
///
/// Use: auto y = heed::attention(heed::classic::location(q, weight), v);
template <Dense Q, Dense W>
[[nodiscard]] auto location(const Q& q, const W& weight) {
  using T = detail::ComputeOf<Q>;
  static_assert(rank_of<W> == 2, "heed::classic::location: the weight must be [keys, features]");
  return detail::scoring<Q, Tensor<T, rank_of<Q>>>({detail::as_heads<T, 1>(q), detail::as_heads<T>(weight), {}, true});
}

/// sharpness x cos(q, k) (Graves, Wayne and Danihelka, 2014). `sharpness` is one number, or one for each row of q.
///
/// Use: auto y = heed::attention(heed::classic::cosine(q, k, 5.0), v);
template <Dense Q, Dense K>
[[nodiscard]] auto cosine(const Q& q, const K& k, const NumberList& sharpness) {
  using T = detail::ComputeOf<Q>;
  Tensor<T, 4> queries = detail::unit_heads<T, 1>(q);
  const Index rows = queries.extent(0) * queries.extent(1) * queries.extent(2);
  const detail::AnyView each = detail::read_list("classic::cosine", "sharpness", sharpness);
  if (!each.given() || (each.size() != 1 && each.size() != rows))
    detail::fail("classic::cosine", {"sharpness must have 1 or ", rows, " entries, but has ", each.size()});
  for (Index row = 0, features = queries.extent(3); row < rows; ++row) {
    const double factor = each.read(0, 0, 0, row);
    for (T& value : std::span(queries.data() + row * features, detail::to_size(features)))
      value = static_cast<T>(static_cast<double>(value) * factor);
  }
  return detail::scoring<Q, K>({std::move(queries), detail::unit_heads<T>(k)});
}

template <Dense Q, Dense K, std::convertible_to<NumberList::Entry> N>
[[nodiscard]] auto cosine(const Q& q, const K& k, N sharpness) {
  return cosine(q, k, NumberList{sharpness});
}

/// q . k / (sqrt(features) x temperature). Any other scoring takes a temperature as `.scale = 1 / temperature`.
///
/// Use: auto y = heed::attention(heed::classic::with_temperature(q, k, 0.5), v);
template <Dense Q, Dense K>
[[nodiscard]] auto with_temperature(const Q& q, const K& k, double temperature) {
  using T = detail::ComputeOf<Q>;
  if (!(temperature > 0))
    detail::fail("classic::with_temperature", {"the temperature must be positive, but is ", temperature});
  Tensor<T, 4> queries = detail::as_heads<T, 1>(q);
  const double divisor = std::sqrt(static_cast<double>(queries.extent(3))) * temperature;
  for (T& value : queries) value = static_cast<T>(static_cast<double>(value) / divisor);
  return detail::scoring<Q, K>({std::move(queries), detail::as_heads<T>(k)});
}

}  // namespace classic

/// Attention with a scoring of heed::classic in place of Q and K.
template <class Result, Dense V>
[[nodiscard]] auto attention(const classic::Scoring<Result>& scoring, const V& v, const AttentionOptions& options = {},
                             const OptionalContext& context = {}) {
  detail::check_types<Result, V>();
  const auto& parts = detail::PrivateAccess::of(scoring);
  const detail::Input values(detail::with_axes<2>(v));
  const detail::ScoringProblem problem("attention", parts, values->extents, options, *context);
  auto out = detail::uninitialized<Result>(detail::output_extents(parts.q.view(), problem.value_features));
  detail::run_forward<detail::ComputeOf<Result>, true>(
      problem,
      {parts.q.view(), {parts.keys_beside(values->extents), {}}, {*values, {}}, detail::result_view(out), {}, {}},
      *context);
  return detail::like_values<V>(std::move(out));
}

/// The weights of one of the scorings of heed::classic.
template <class Result>
[[nodiscard]] Result attention_weights(const classic::Scoring<Result>& scoring, const AttentionOptions& options = {},
                                       const OptionalContext& context = {}) {
  const auto& parts = detail::PrivateAccess::of(scoring);
  const detail::AnyView keys = parts.keys_beside(parts.q.extents());
  const detail::ScoringProblem problem("attention_weights", parts, keys.extents, options, *context);
  return detail::ChosenWeights(problem, parts.q.view(), {keys, {}}, {}).template compute<Result>(problem, *context);
}

}  // namespace heed
