#pragma once

#include <optional>

#include "heed/engine/copies.hpp"
#include "heed/problem/arguments.hpp"

namespace heed {
namespace detail {

template <class T, bool LowPrecisionKv>
void attend(const AnyView& out, const AnyView& q, const AnyView& k, const AnyView& v, const char* function,
            const AttentionOptions& options, Context& context) {
  const CheckedProblem problem(function, {q.extents, k.extents, v.extents}, options, context);
  check_output(problem, {"out", out}, output_extents(q, problem.value_features), {{"q", q}, {"k", k}, {"v", v}});
  run_forward<T, LowPrecisionKv>(problem, {q, {k, {}}, {v, {}}, out, {}, {}}, context);
}

template <class... A>
inline constexpr bool has_16_bit_floats = (is_16_bit_float<ScalarOf<A>> || ...);

}  // namespace detail

/// softmax(scale x Q K') V, without ever storing the scores.
///
///   q       [batch, heads,    queries, features]        or a matrix, with a row for each token
///   k       [batch, kv_heads, keys,    features]
///   v       [batch, kv_heads, keys,    value_features]
///   result  [batch, heads,    queries, value_features]  of q's type
///
/// The heads are a multiple of the K/V heads. Q may be float, double, Eigen::half or Eigen::bfloat16, and K and V no
/// wider than its compute type. A vector `q` is one query. A query that sees no key gives zeros.
///
/// Errors: shapes that disagree; an option that depends on position, without `align`, where queries and keys differ in
/// number.
///
/// Use: auto y = heed::attention(q, k, v, {.causal = true}, context);
template <Dense Q, Dense K, Dense V>
[[nodiscard]] auto attention(const Q& q, const K& k, const V& v, const AttentionOptions& options = {},
                             const OptionalContext& context = {}) {
  const detail::QkvInputs in(q, k, v);
  auto out = detail::uninitialized<detail::ResultLike<Q>>(detail::output_extents(*in.q, in.v->extents[3]));
  detail::attend<detail::ComputeOf<Q>, detail::has_16_bit_floats<K, V>>(detail::output_like<Q>(out), *in.q, *in.k,
                                                                        *in.v, "attention", options, *context);
  return detail::like_values<V>(std::move(out));
}

/// `attention`, written to `out`. It allocates nothing once the context has served a call of this size.
template <Viewable Out, Dense Q, Dense K, Dense V>
void attention_into(Out&& out, const Q& q, const K& k, const V& v, const AttentionOptions& options = {},
                    const OptionalContext& context = {}) {
  const detail::QkvInputs in(q, k, v);
  detail::attend<detail::ComputeOf<Q>, detail::has_16_bit_floats<K, V>>(detail::output_like<Q>(out), *in.q, *in.k,
                                                                        *in.v, "attention_into", options, *context);
}

/// The largest call that `reserve` makes room for.
struct AttentionShape {
  Index batch = 1;                        // sequences, packed or not
  Index heads = 1;                        // query heads
  std::optional<Index> kv_heads{};        // by default, `heads`
  Index queries = 1;                      // in each sequence
  Index keys = 1;                         // in each sequence
  Index features = 0;                     // of a query or a key
  std::optional<Index> value_features{};  // by default, `features`
};

/// Allocates a context's scratch in advance, so that not even the first `attention_into` or `attention_forward_into`
/// allocates. It covers queries of type T with these heads and features, and any batch and lengths up to these. Scratch
/// for Precision::fast() serves both precisions.
///
/// Use: heed::reserve<float>(context, {.heads = 8, .queries = 512, .keys = 512, .features = 64});
template <class T>
void reserve(Context& context, const AttentionShape& largest, Precision precision = {}) {
  static_assert(detail::is_supported_float<T>,
                "heed::reserve: T must be float, double, Eigen::half or Eigen::bfloat16");
  const detail::Shape shape{
      largest.batch, largest.heads,    largest.kv_heads.value_or(largest.heads),         largest.queries,
      largest.keys,  largest.features, largest.value_features.value_or(largest.features)};
  detail::checked_size("reserve",
                       Extents<5>(shape.batch, shape.heads, shape.queries, shape.features, shape.value_features));
  if (shape.keys < 0 || shape.features < 1) {
    detail::fail("reserve", {"expected at least 0 keys and 1 feature, but got ", shape.keys, " and ", shape.features});
  }
  if (shape.kv_heads < 1 || shape.heads % shape.kv_heads != 0) {
    detail::fail("reserve", {shape.heads, " heads are not a multiple of ", shape.kv_heads, " kv_heads"});
  }
  const auto sequences = detail::take_scratch("reserve", context, detail::CheckedProblem::scratch_bytes(shape.batch));
  detail::reserve_forward<ComputeType<T>>("reserve", shape, precision, context);
}

}  // namespace heed
