// Decoding over ranks. Keys and values stay where they are; the queries go to every rank, and small states come back.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "heed/cache/storable.hpp"
#include "heed/core/all_or_nothing.hpp"
#include "heed/core/move_guard.hpp"
#include "heed/mpi/piecewise.hpp"

namespace heed::mpi {

/// The shape of a ShardedCache.
struct ShardOptions {
  Index batch = 1;                        // sequences
  Index heads = 0;                        // K/V heads
  Index features = 0;                     // of a key
  Index capacity = 0;                     // the most tokens on this rank; it may differ between ranks, and be 0
  std::optional<Index> value_features{};  // by default, `features`
};

/// The keys and values of sequences of one length, each token on one rank. Every rank makes every call that is not
/// const. Whatever is refused leaves the cache as it was on all of them.
///
/// Use: heed::mpi::ShardedCache<float> shards(group, {.heads = 8, .features = 128, .capacity = 4096});
template <class Storage>
class ShardedCache {
  static_assert(detail::is_supported_float<Storage>,
                "heed::mpi::ShardedCache: the storage must be float, double, Eigen::half or Eigen::bfloat16");

 public:
  /// An empty cache. Every rank must construct it.
  ShardedCache(const Group& group, const ShardOptions& options) : private_{group} {
    detail::CollectiveCheck collective("mpi::ShardedCache", group);
    collective.attempt([&] {
      const Index value_features = options.value_features.value_or(options.features);
      if (options.heads < 1 || options.features < 1 || value_features < 1) {
        detail::fail(collective.function(), {"heads, features and value_features must be at least 1, but are ",
                                             Extents<3>(options.heads, options.features, value_features)});
      }
      private_.k = detail::uninitialized<Pages>({options.batch, options.heads, options.capacity, options.features});
      private_.v = detail::uninitialized<Pages>({options.batch, options.heads, options.capacity, value_features});
      collective.expect_same("batch", options.batch);
      collective.expect_same("heads", options.heads);
      collective.expect_same("features", options.features);
      collective.expect_same("value_features", value_features);
      collective.expect_same("the storage type", detail::element_of<Storage>);
    });
    collective.settle();
    capacities_.assign(detail::to_size(group.ranks()), options.capacity);
    collective.channel().gather(capacities_.data(), detail::size_of<Index>);
    held_.resize(capacities_.size());
  }

  /// The number of tokens on all ranks, which is the next token's position.
  Index length() const {
    guard_.check("mpi::ShardedCache");
    return private_.length;
  }

  /// The tokens on this rank.
  Share share() const { return length() == 0 ? Share() : Share(held_[detail::to_size(private_.group.rank())]); }

  /// Adds tokens that are already shared out, as after prefill. `share` counts from the first new token.
  template <Dense K, Dense V>
  void append(const Share& share, const K& k, const V& v) {
    detail::CollectiveCheck collective("mpi::ShardedCache::append(share, k, v)", private_.group);
    const detail::Input keys(k);
    const detail::Input values(v);
    collective.attempt([&] {
      check_new(collective, keys, values);
      detail::check_share(collective.function(), share, keys->extents[2]);
    });
    collective.settle();
    const std::vector<Share> shares = detail::gather_shares(collective, share);
    for (std::size_t rank = 0; rank < shares.size(); ++rank) {
      if (shares[rank].size() <= room(rank)) continue;
      detail::fail(collective.function(), {"rank ", rank, " has room for ", room(rank),
                                           " more tokens, but its share has ", shares[rank].size()});
    }
    store(keys, values, 0, share.size());
    const Index start = length();
    const detail::OnFailure undo([&] { cut(start); });
    for (std::size_t rank = 0; rank < shares.size(); ++rank) {
      for (const Stretch& stretch : shares[rank].stretches())
        record(rank, {start + stretch.begin, start + stretch.end});
    }
  }

  /// Adds tokens that every rank has, as in decoding. Each keeps those that fall to it, and nothing travels.
  template <Dense K, Dense V>
  void append(const K& k, const V& v) {
    detail::CollectiveCheck collective("mpi::ShardedCache::append", private_.group);
    const detail::Input keys(k);
    const detail::Input values(v);
    const Index tokens = keys->extents[2];
    collective.attempt([&] { check_new(collective, keys, values); });
    collective.expect_same("the number of new tokens", tokens);
    collective.settle();
    Index free = 0;
    for (std::size_t rank = 0; rank < held_.size(); ++rank) free += room(rank);
    if (tokens > free)
      detail::fail(collective.function(), {"the ranks have room for ", free, " more tokens, but k has ", tokens});
    const Index before = length();
    const detail::OnFailure undo([&] { cut(before); });
    for (Index done = 0; done < tokens;) {
      const std::size_t rank = next_owner();
      const Index count = detail::min(detail::min(tokens - done, room(rank)), stripe - length() % stripe);
      if (rank == detail::to_size(private_.group.rank())) store(keys, values, done, count);
      record(rank, {length(), length() + count});
      done += count;
    }
  }

  /// Keeps only the first `tokens`.
  void truncate(Index tokens) {
    detail::CollectiveCheck collective("mpi::ShardedCache::truncate", private_.group);
    collective.attempt([&] { collective.expect_same("the cache's length", length()); });
    collective.expect_same("the length", tokens);
    collective.settle();
    if (tokens < 0 || tokens > length())
      detail::fail(collective.function(), {"the cache holds ", length(), " tokens, so it cannot be cut to ", tokens});
    cut(tokens);
  }

 private:
  friend detail::PrivateAccess;
  using Pages = Tensor<Storage, 4>;

  /// New tokens go to one rank for this long, since each stretch costs a call of the kernel at every step.
  static constexpr Index stripe = 1024;

  void cut(Index tokens) {
    for (std::vector<Stretch>& stretches : held_) {
      std::erase_if(stretches, [&](const Stretch& stretch) { return stretch.begin >= tokens; });
      if (!stretches.empty()) stretches.back().end = detail::min(stretches.back().end, tokens);
    }
    private_.length = tokens;
  }

  Index room(std::size_t rank) const {
    Index left = capacities_[rank];
    for (const Stretch& stretch : held_[rank]) left -= stretch.size();
    return left;
  }

  /// Whoever holds the last token, until the stripe ends; then whoever has most room.
  std::size_t next_owner() const {
    std::size_t best = 0;
    for (std::size_t rank = 0; rank < held_.size(); ++rank) {
      const bool has_last = !held_[rank].empty() && held_[rank].back().end == length();
      if (has_last && length() % stripe != 0 && room(rank) > 0) return rank;
      if (room(rank) > room(best)) best = rank;
    }
    return best;
  }

  void record(std::size_t rank, Stretch stretch) {
    if (stretch.size() == 0) return;
    private_.length += stretch.size();
    std::vector<Stretch>& stretches = held_[rank];
    if (stretches.empty() || stretches.back().end != stretch.begin) return stretches.push_back(stretch);
    stretches.back().end = stretch.end;
  }

  template <class K, class V>
  void check_new(detail::CollectiveCheck& collective, const detail::Input<K>& k, const detail::Input<V>& v) const {
    detail::check_ranks<K, V>();
    collective.expect_same("the cache's length", length());
    const auto check = [&](const char* name, const detail::AnyView& given, Extents<4> expected) {
      expected[2] = k->extents[2];
      if (given.extents != expected)
        detail::fail(collective.function(), {name, " must be ", expected, ", but is ", given.shape()});
      Context context;
      detail::check_storable<detail::WidestOf<K, V>>(collective.function(), name, given, detail::element_of<Storage>,
                                                     context);
    };
    check("k", *k, private_.k.extents());
    check("v", *v, private_.v.extents());
  }

  /// Copies some of the new tokens in after this rank's last.
  template <class K, class V>
  void store(const detail::Input<K>& k, const detail::Input<V>& v, Index first, Index count) {
    const Index end = private_.k.extent(2) - room(detail::to_size(private_.group.rank()));
    detail::copy_elements(detail::with_rank<4>(k.typed()).slice(2, first, first + count),
                          private_.k.slice(2, end, end + count));
    detail::copy_elements(detail::with_rank<4>(v.typed()).slice(2, first, first + count),
                          private_.v.slice(2, end, end + count));
  }

  detail::MoveGuard guard_;
  struct Shard {
    Group group;
    Pages k{};
    Pages v{};
    Index length = 0;
  } private_;
  std::vector<Index> capacities_;           // Every rank knows these of every other,
  std::vector<std::vector<Stretch>> held_;  // so all decide alike where a token goes.
};

/// Attention of the cache's last tokens over all of it. Rank 0's queries are sent to the others, whose `q` gives only
/// the shape. Every rank gets the result.
template <Dense Q, class Storage>
[[nodiscard]] auto attention(const Q& q, const ShardedCache<Storage>& cache, const AttentionOptions& options = {},
                             const OptionalContext& context = {}) {
  detail::check_types<Q, Tensor<Storage, rank_of<Q>>>();
  using T = detail::ComputeOf<Q>;
  using Flat = detail::FlatState<T>;
  const auto& shard = detail::PrivateAccess::of(cache);
  const detail::Input given(q);
  const Index count = given->extents[2];
  const Extents<4> extents = detail::output_extents(*given, shard.v.extent(3));
  detail::CollectiveCheck collective("mpi::attention(q, cache)", shard.group);
  Tensor<T, 4> queries;
  Tensor<T, 2> states;
  std::optional<detail::Piecewise<T>> piecewise;
  collective.attempt([&] {
    if (count > cache.length()) {
      detail::fail(collective.function(), {"there are ", count, " queries, but only ", cache.length(),
                                           " tokens in the cache; append their keys and values first"});
    }
    queries = Tensor<T, 4>(detail::with_rank<4>(given.typed()));
    states = detail::uninitialized<Tensor<T, 2>>({shard.group.ranks(), Flat::size(extents)});
    piecewise.emplace(collective, queries.view(), shard.k.view(), shard.v.view(), options, *context);
    collective.expect_same("the number of queries", count);
    collective.expect_same("the cache's length", cache.length());
  });
  collective.settle();
  collective.channel().broadcast(queries.data(), queries.size() * detail::size_of<T>, 0);

  const auto state_of = [&](int rank) { return Flat::at(states[rank].data(), extents, piecewise->sinks()); };
  detail::clear_state<T>(state_of(shard.group.rank()));
  collective.attempt([&] {
    for (const detail::Piece& keys : detail::pieces_of(cache.share(), 0, 1)) {
      piecewise->add(state_of(shard.group.rank()), {cache.length() - count, 0, count}, shard.k.view(), shard.v.view(),
                     keys, [] {});
    }
  });
  collective.settle();
  collective.channel().gather(states.data(), states.extent(1) * detail::size_of<T>);
  for (int rank = 1; rank < shard.group.ranks(); ++rank)
    detail::merge_states<T>(state_of(0), state_of(0), state_of(rank), *context);
  return detail::as_result<Q>(Tensor<T, 4>(detail::typed<T>(state_of(0).output)));
}

}  // namespace heed::mpi
