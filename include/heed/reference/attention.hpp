// The reference for the fused functions: every option, one site at a time, with the whole matrix of scores in memory.
// It shares no kernel with them, so each tests the other. It does share the checked Problem: positions, T5's buckets,
// the draws of dropout, and the storage of hooks and of a Pattern. Tests hold those to PyTorch or to plain masks.
#pragma once

#include <cmath>
#include <cstdlib>

#include "heed/problem/arguments.hpp"
#include "heed/reference/textbook.hpp"

namespace heed {
namespace detail {

/// A number as a T, which may be an AutoDiffScalar.
template <class T>
T constant(long double x) {
  return T(saturate<std::conditional_t<std::is_floating_point_v<T>, T, double>>(x));
}

inline bool is_visible(const Problem& problem, const Site& at) {
  const auto shows = [&](const DenseMask& mask) {
    return !mask.values.given() || (mask.values.read(at.batch, at.head, at.query, at.key) != 0) != mask.inverted;
  };
  const Band& band = problem.band;
  if (at.key > at.position + band.after || (at.key < at.position - band.before && at.key >= band.prefix)) return false;
  bool selected = !problem.selected_keys.given();
  for (Index j = 0; !selected && j < problem.selected_keys.extents[3]; ++j)
    selected = problem.selected_keys.read(at.batch, at.head / problem.group_size(), at.query, j) ==
               static_cast<double>(at.key);
  QueryBits bit = selected && shows(problem.keep) && shows(problem.keep_keys) ? 1 : 0;
  if (problem.pattern != nullptr) problem.pattern->intersect({at, 1, 1}, &bit);
  if (problem.mask_mod != nullptr) {
    const auto& hook = PrivateAccess::of(*problem.mask_mod);
    hook.over_tile(hook.function.get(), {at, 1, 1}, &bit);
  }
  return bit != 0;
}

inline long double bias_at(const Problem& problem, const Site& at) {
  const Index distance = at.key - at.position;
  long double bias = 0;
  if (problem.alibi_slopes.given()) {
    bias -= problem.alibi_slopes.read<long double>(0, 0, 0, at.head) * static_cast<long double>(std::abs(distance));
  }
  if (problem.relative.table.given())
    bias += problem.relative.table.read<long double>(0, 0, at.head, problem.relative.column(distance));
  if (problem.bias.given()) bias += problem.bias.read<long double>(at.batch, at.head, at.query, at.key);
  return bias;
}

/// Hooks are compiled for double. A scalar that carries derivatives gets them from the hook's own.
template <class T>
T modified_score(const Problem& problem, const T& score, const Site& at) {
  if constexpr (requires { score.derivatives(); }) {
    if (problem.score_mod_derivative == nullptr)
      fail(problem.function, {"score_mod needs its derivative: {f, derivative}"});
    T result = score;
    result.derivatives() *= (*problem.score_mod_derivative)(score.value(), at);
    result.value() = (*problem.score_mod)(score.value(), at);
    return result;
  } else {
    return constant<T>((*problem.score_mod)(static_cast<double>(score), at));
  }
}

/// The contract's order, for one scaled dot product.
template <class T>
T final_score(const Problem& problem, T score, const Site& at) {
  using std::tanh;
  if (!is_visible(problem, at)) return reference::hidden<T>();
  if (problem.softcap != 0) score = constant<T>(problem.softcap) * T(tanh(T(score / constant<T>(problem.softcap))));
  if (problem.bias.given() || problem.has_distance_bias()) {
    const long double bias = bias_at(problem, at);
    if (bias == -infinity<long double>) return reference::hidden<T>();
    score += constant<T>(bias);
  }
  return problem.score_mod != nullptr ? modified_score(problem, score, at) : score;
}

/// An argument or a result as [batch, heads, tokens, features].
template <class A>
auto heads_of(A& array) {
  return with_rank<4>(view_with_axes<axes_of<A>>(array));
}

/// The same of any argument, evaluated if it is an expression. Unlike an Input, it takes any scalar type.
template <class A>
class HeadsInput : public View<const ScalarOf<A>, 4> {
 public:
  explicit HeadsInput(const A& array) : values_(evaluated(array)) {
    static_cast<View<const ScalarOf<A>, 4>&>(*this) = heads_of(std::as_const(values_));
  }

 private:
  decltype(evaluated(std::declval<const A&>())) values_;
};

/// One head of one sequence, without its padding.
template <class T, class A>
reference::Matrix<T> tokens_of(const A& array, const Placement& place, Index head) {
  const auto tokens = array[place.batch][head].slice(0, place.start, place.start + place.valid);
  reference::Matrix<T> matrix(tokens.extent(0), tokens.extent(1));
  copy_elements(tokens, view(matrix));
  return matrix;
}

template <class T>
struct ReferenceHead {
  reference::Matrix<T> scores;
  reference::Matrix<T> weights;

  template <class Q, class K>
  ReferenceHead(const Problem& problem, const Q& q, const K& k, Index batch, Index head) {
    const Sequence& sequence = problem.sequence(batch);
    const ScoreTile all = problem.tile(batch, head, 0, sequence.queries.valid);
    const Index keys = sequence.keys.valid;
    scores = tokens_of<T>(q, sequence.queries, head) *
             tokens_of<T>(k, sequence.keys, head / problem.group_size()).transpose();
    const T scale = constant<T>(problem.scale);
    for (Index j = 0; j < keys; ++j) {
      for (Index i = 0; i < all.queries; ++i)
        scores(i, j) = final_score(problem, T(scores(i, j) * scale), all.site(i, j));
    }
    scores.conservativeResize(Eigen::NoChange, keys + 1);  // The sink is one more column, which is then dropped.
    scores.col(keys).setConstant(constant<T>(problem.sink(head)));
    weights = reference::softmax(scores).leftCols(keys);
    for (Index j = 0; problem.dropout.active() && j < keys; ++j) {
      for (Index i = 0; i < all.queries; ++i)
        weights(i, j) *= constant<T>(problem.dropout.keeps(all.site(i, j)) ? problem.dropout.gain : 0);
    }
  }

  /// weights x V. A hidden key's weight of 0 would not stop a NaN in its value, so then its term is left out.
  reference::Matrix<T> output(const reference::Matrix<T>& v) const {
    if (v.allFinite()) return product(weights, v);
    reference::Matrix<T> sums = reference::Matrix<T>::Zero(weights.rows(), v.cols());
    for (Index i = 0; i < weights.rows(); ++i) {
      for (Index j = 0; j < weights.cols(); ++j) {
        if (scores(i, j) != reference::hidden<T>()) sums.row(i) += weights(i, j) * v.row(j);
      }
    }
    return sums;
  }
};

}  // namespace detail

namespace reference {

/// What heed::attention computes, for any scalar type.
///
/// Use: auto expected = heed::reference::attention(q, k, v, {.causal = true});
template <Dense Q, Dense K, Dense V>
[[nodiscard]] auto attention(const Q& q, const K& k, const V& v, const AttentionOptions& options = {}) {
  using T = detail::ComputeOf<Q>;
  detail::check_ranks<Q, K, V>(), detail::check_vectors<Q, K>();
  const detail::HeadsInput queries(q);
  const detail::HeadsInput keys(detail::with_axes<2>(k));
  const detail::HeadsInput values(detail::with_axes<2>(v));
  Extents<4> extents = queries.extents();
  Context context;
  const detail::CheckedProblem problem("reference::attention", {extents, keys.extents(), values.extents()}, options,
                                       context);
  extents[3] = problem.value_features;
  auto out = detail::zeros_of<detail::ResultLike<Q>>(extents);
  for (Index b = 0; b < problem.batch; ++b) {
    const detail::Sequence& sequence = problem.sequence(b);
    const detail::Placement& place = sequence.queries;
    for (Index h = 0; h < problem.heads; ++h) {
      const detail::ReferenceHead<T> head(problem, queries, keys, b, h);
      const Matrix<T> rows = head.output(detail::tokens_of<T>(values, sequence.keys, h / problem.group_size()));
      detail::copy_elements(view(rows),
                            detail::heads_of(out)[place.batch][h].slice(0, place.start, place.start + place.valid));
    }
  }
  return detail::like_values<V>(std::move(out));
}

/// What heed::attention_weights computes, for any scalar type.
///
/// Use: auto expected = heed::reference::attention_weights(q, k);
template <Dense Q, Dense K>
[[nodiscard]] auto attention_weights(const Q& q, const K& k, const AttentionOptions& options = {}) {
  detail::check_ranks<Q, K>(), detail::check_vectors<Q, K>();
  const detail::HeadsInput queries(q);
  const detail::HeadsInput keys(detail::with_axes<2>(k));
  Context context;
  const detail::CheckedProblem problem("reference::attention_weights",
                                       {queries.extents(), keys.extents(), keys.extents()}, options, context);
  if (rank_of<Q> <= 2 && problem.batch != 1) {
    detail::fail(problem.function,
                 {"the weights of ", problem.batch, " sequences are not a matrix; give q and k four axes"});
  }
  auto out = detail::zeros_of<detail::ResultLike<Q>>({problem.batch, problem.heads, problem.queries, problem.keys});
  for (Index b = 0; b < problem.batch; ++b) {
    for (Index h = 0; h < problem.heads; ++h) {
      const auto weights = detail::ReferenceHead<detail::ComputeOf<Q>>(problem, queries, keys, b, h).weights;
      detail::copy_elements(view(weights),
                            detail::heads_of(out)[b][h].slice(0, 0, weights.rows()).slice(1, 0, weights.cols()));
    }
  }
  return out;
}

}  // namespace reference
}  // namespace heed
