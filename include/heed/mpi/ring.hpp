// Prefill over ranks. Queries stay where they are, and blocks of K and V go round a ring, each travelling while the one
// before it is used. A block takes the same fraction of every stretch of a share, so with balanced shares each step is
// equal work for all ranks, and the two buffers do not grow with the sequence.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "heed/mpi/piecewise.hpp"

namespace heed {
namespace detail {

/// Copies `count` tokens between arrays of one type.
inline void copy_tokens(const AnyView& from, const AnyView& to, Index count) {
  const std::size_t size = to_size(element_size(from.type));
  const bool whole_rows = from.strides[3] == 1 && to.strides[3] == 1;
  for_each_index(Extents<4>(from.extents[0], from.extents[1], count, whole_rows ? 1 : from.extents[3]),
                 [&](const Extents<4>& at) {
                   std::memcpy(to.at(at[0], at[1], at[2], at[3]), from.at(at[0], at[1], at[2], at[3]),
                               whole_rows ? size * to_size(from.extents[3]) : size);
                 });
}

template <class T>
class Ring {
 public:
  /// `out` is row-major, and of type T.
  static void run(CollectiveCheck& collective, const mpi::Share& share, const AnyView& q, const AnyView& k,
                  const AnyView& v, Piecewise<T>& piecewise, const AnyView& out) {
    const std::vector<mpi::Share> shares = gather_shares(collective, share);
    std::optional<Ring> ring;
    collective.attempt([&] { ring.emplace(collective, shares, k, v, output_extents(q, 1)); });
    collective.settle();
    const StateViews total(out, ring->max_.view(), ring->sum_.view(), piecewise.sinks());
    clear_state<T>(total);
    for (Index round = 0; round < ring->rounds_; ++round) ring->go_round(round, piecewise, total);
    collective.settle();
  }

  Ring(CollectiveCheck& collective, const std::vector<mpi::Share>& shares, const AnyView& k, const AnyView& v,
       const Extents<4>& rows)
      : collective_(collective),
        channel_(collective.channel()),
        shares_(shares),
        queries_(pieces_of(shares[to_size(channel_.rank())], 0, 1)),
        k_(k),
        v_(v),
        max_{rows},
        sum_{rows} {
    for (const mpi::Share& share : shares) rounds_ = max(rounds_, ceil_div(share.size(), channel_.block_tokens));
    Index most = 0;
    for_each_index(Extents<2>(channel_.ranks() > 1 ? channel_.ranks() : 0, rounds_),
                   [&](const Extents<2>& at) { most = max(most, bytes(parcel(at[0], at[1]).tokens)); });
    for (Buffer<std::byte>& block : blocks_) block = Buffer<std::byte>(most);
  }

 private:
  /// What travels together: one rank's pieces in one round.
  struct Parcel {
    std::vector<Piece> pieces;
    Index tokens = 0;
  };

  /// The parcel that is at this rank after so many steps.
  Parcel parcel(Index step, Index round) const {
    Parcel result{
        pieces_of(shares_[to_size((channel_.rank() + channel_.ranks() - step) % channel_.ranks())], round, rounds_)};
    for (const Piece& piece : result.pieces) result.tokens += piece.count;
    return result;
  }

  static Index bytes_of(const AnyView& like, Index count) {
    return round_up(like.extents[0] * like.extents[1] * count * like.extents[3] * element_size(like.type), cache_line);
  }
  Index bytes(Index count) const { return bytes_of(k_, count) + bytes_of(v_, count); }

  /// K and V in a block that holds `count` tokens.
  std::array<AnyView, 2> arrays_in(Buffer<std::byte>& block, Index count) const {
    std::array arrays{k_, v_};
    for (AnyView& array : arrays) {
      array.extents[2] = count;
      array.strides = array.size() == 0 ? Extents<4>() : row_major_strides(array.extents);
    }
    arrays[0].data = block.data();
    arrays[1].data = block.data() + bytes_of(k_, count);
    return arrays;
  }

  void pack(const Parcel& own) {
    const auto [k, v] = arrays_in(blocks_[0], own.tokens);
    Index done = 0;
    for (const Piece& piece : own.pieces) {
      copy_tokens(tokens_of(k_, piece.first, piece.count), tokens_of(k, done, piece.count), piece.count);
      copy_tokens(tokens_of(v_, piece.first, piece.count), tokens_of(v, done, piece.count), piece.count);
      done += piece.count;
    }
  }

  void go_round(Index round, Piecewise<T>& piecewise, const StateViews& total) {
    Parcel arriving = parcel(0, round);
    if (channel_.ranks() > 1) pack(arriving);
    for (int step = 0; step < channel_.ranks(); ++step) {
      const Parcel here = std::exchange(arriving, {});
      if (step + 1 < channel_.ranks()) {
        arriving = parcel(step + 1, round);
        channel_.start_passing(blocks_[0].data(), bytes(here.tokens), blocks_[1].data(), bytes(arriving.tokens));
      }
      collective_.attempt([&] {  // A rank that has failed still passes blocks on.
        const std::array arrays = step == 0 ? std::array{k_, v_} : arrays_in(blocks_[0], here.tokens);
        Index done = 0;
        for (Piece keys : here.pieces) {
          if (step > 0) keys.first = std::exchange(done, done + keys.count);
          for (const Piece& own : queries_)
            piecewise.add(total, own, arrays[0], arrays[1], keys, [&] { channel_.keep_passing(); });
        }
      });
      channel_.finish_passing();
      std::swap(blocks_[0], blocks_[1]);
    }
  }

  CollectiveCheck& collective_;
  Channel& channel_;
  const std::vector<mpi::Share>& shares_;
  std::vector<Piece> queries_;
  AnyView k_;
  AnyView v_;
  Tensor<T, 4> max_;
  Tensor<T, 4> sum_;
  Index rounds_ = 1;
  std::array<Buffer<std::byte>, 2> blocks_;  // the one in use, and the one arriving
};

}  // namespace detail

namespace mpi {

/// Self-attention over a sequence whose tokens the ranks share. `q`, `k`, `v` and the result hold this rank's tokens,
/// and positions are those of the whole sequence.
///
/// Errors: an option other than scale, causal, window, softcap, alibi_slopes, sinks and precision; ranks that disagree.
/// Every rank raises the same one.
///
/// Use: auto y = heed::mpi::attention(group, group.share(tokens), q, k, v, {.causal = true});
template <Dense Q, Dense K, Dense V>
[[nodiscard]] auto attention(const Group& group, const Share& share, const Q& q, const K& k, const V& v,
                             const AttentionOptions& options = {}, const OptionalContext& context = {}) {
  using T = detail::ComputeOf<Q>;
  const detail::QkvInputs in(q, k, v);
  detail::CollectiveCheck collective("mpi::attention", group);
  std::optional<detail::Piecewise<T>> piecewise;
  Tensor<T, 4> out;
  collective.attempt([&] {
    detail::check_share(collective.function(), share, in.k->extents[2]);
    if (in.q->extents[2] != share.size())
      detail::fail(collective.function(), {"the share has ", share.size(), " tokens, but q has ", in.q->extents[2]});
    piecewise.emplace(collective, *in.q, *in.k, *in.v, options, *context);
    out = detail::uninitialized<Tensor<T, 4>>(detail::output_extents(*in.q, in.v->extents[3]));
  });
  collective.settle();
  detail::Ring<T>::run(collective, share, *in.q, *in.k, *in.v, *piecewise, out.view());
  return detail::like_values<V>(detail::as_result<Q>(std::move(out)));
}

}  // namespace mpi
}  // namespace heed
