// What can be added to the scores: a dense bias, a table by relative position, and ALiBi.
#pragma once

#include <bit>
#include <cmath>
#include <cstdlib>
#include <memory>
#include <utility>
#include <vector>

#include "heed/options/option_storage.hpp"

namespace heed {

/// A Dense array or a Var, of a floating type.
template <class A>
concept BiasArray = AnyArray<A> &&
    (std::is_floating_point_v<detail::ScalarOf<A>> || detail::is_16_bit_float<detail::ScalarOf<A>>);

/// How T5 sorts distances into buckets: one each for the near ones, then logarithmically up to `max_distance`.
struct T5Buckets {
  /// An encoder's buckets, of which half are for later keys.
  static T5Buckets encoder(Index max_distance = 128) { return {true, max_distance}; }
  /// A decoder's buckets, which put all later keys in bucket 0.
  static T5Buckets decoder(Index max_distance = 128) { return {false, max_distance}; }

  bool bidirectional;  // true in an encoder
  Index max_distance;  // transformers' relative_attention_max_distance
};

/// Numbers of any floating type to add to the scores. -inf hides a key; anything finite is only a number.
///
/// Errors: extents that do not broadcast to the call's; a table of T5's with too few buckets.
///
/// Use: auto y = heed::attention(q, k, v, {.bias = heed::Bias::t5(weight, heed::T5Buckets::encoder())});
class Bias {
 public:
  Bias() = default;

  /// A term for each score: [queries, keys] or [batch, heads, queries, keys].
  template <BiasArray A>
  Bias(A&& values) : private_{detail::ArrayArgument::by_query(std::forward<A>(values))} {}

  /// A term for each distance. The table is [heads, 2 x reach + 1], and is read at column `reach + key - position`.
  /// Keys further off than `reach` get the first or the last column.
  template <BiasArray A>
  static Bias relative(A&& table) {
    Bias bias(std::forward<A>(table));
    bias.private_.relative = true;
    return bias;
  }

  /// T5's `relative_attention_bias.weight`, [buckets, heads].
  template <BiasArray A>
  static Bias t5(A&& table, T5Buckets buckets) {
    Bias bias;
    bias.private_ = {detail::ArrayArgument(std::forward<A>(table)), true};
    bias.private_.bucket_count = bias.private_.values.view().extents[2];
    bias.private_.buckets = std::make_shared<std::vector<Index>>(bucket_map(bias.private_.bucket_count, buckets));
    return bias;
  }

 private:
  friend detail::PrivateAccess;

  /// The bucket of each `key - position` from -max_distance to max_distance.
  static std::vector<Index> bucket_map(Index count, T5Buckets buckets) {
    const Index side = buckets.bidirectional ? count / 2 : count;
    const Index exact = side / 2;
    if (exact < 1) detail::fail("Bias::t5", {"the table must be [buckets, heads], but has only ", count, " buckets"});
    if (buckets.max_distance <= exact || buckets.max_distance > 1 << 24) {
      detail::fail("Bias::t5", {"max_distance must be from ", exact + 1, " to 2^24, but is ", buckets.max_distance});
    }
    // In float and in this order, as T5 does it: some distances fall exactly on a bucket's edge.
    const auto range =
        static_cast<float>(std::log(static_cast<double>(buckets.max_distance) / static_cast<double>(exact)));
    std::vector<Index> map;
    for (Index offset = -buckets.max_distance; offset <= buckets.max_distance; ++offset) {
      Index bucket = buckets.bidirectional ? std::abs(offset) : detail::max(-offset, 0);
      if (bucket >= exact) {
        const float share = std::log(static_cast<float>(bucket) / static_cast<float>(exact)) / range;
        bucket = detail::min(exact + static_cast<Index>(share * static_cast<float>(side - exact)), side - 1);
      }
      map.push_back(bucket + (buckets.bidirectional && offset > 0 ? side : 0));
    }
    return map;
  }

  struct Table {
    detail::ArrayArgument values;
    bool relative = false;
    detail::GuardedPointer<const std::vector<Index>> buckets{};
    Index bucket_count = 0;
  } private_;
};

/// The slopes of Press, Smith and Lewis (2022): 2^(-8 i / n) for the largest power of two n that is at most `heads`,
/// then every other slope of the series for 2n.
///
/// Use: auto y = heed::attention(q, k, v, {.alibi_slopes = heed::alibi_slopes(8)});
inline std::vector<double> alibi_slopes(Index heads) {
  if (heads < 1) detail::fail("alibi_slopes", {"heads must be at least 1, but is ", heads});
  const auto n = static_cast<double>(std::bit_floor(detail::to_size(heads)));
  std::vector<double> slopes;
  for (Index head = 1; head <= heads; ++head) {
    const auto i = static_cast<double>(head);
    slopes.push_back(std::exp2(-8 * (i <= n ? i : i - n - 0.5) / n));
  }
  return slopes;
}

}  // namespace heed
