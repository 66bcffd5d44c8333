// Data-parallel training: each rank has the whole model and a share of the batch.
#pragma once

#include <cstdint>
#include <vector>

#include "heed/mpi/collective_check.hpp"
#include "heed/train/clip.hpp"

namespace heed::mpi {

/// Replaces each rank's gradients with their mean over the ranks, so that all take the same step. `gradients` is what
/// `value_and_grad` or `backward` gives, its `.parameters`, a Tensor, or a range of those. The gradients of inputs are
/// left alone. If the ranks' losses are means over equal shares of a batch, the result is the gradient for the whole
/// batch.
///
/// Every rank gets the same bits, whatever the MPI library, since each element is summed once, in the order of the
/// ranks.
///
/// Errors, on every rank, with nothing changed: gradients whose names, sizes or types differ between ranks.
///
/// Use: auto grads = heed::backward(linear, out, x); heed::mpi::average(group, grads);
template <class Gradients>
void average(const Group& group, Gradients& gradients) {
  detail::CollectiveCheck collective("mpi::average", group);
  std::uint64_t digest = 0;
  Index most_bytes = 0;
  detail::for_each_gradient(
      [&]<class S>(S* /*values*/, Index size, std::string_view name) {
        static_assert(std::is_floating_point_v<S>, "heed::mpi::average: gradients must be float or double");
        for (const char letter : name) digest = detail::split_mix(digest, letter);
        digest = detail::split_mix(detail::split_mix(digest, size), detail::size_of<S>);
        most_bytes = detail::max(most_bytes, size * detail::size_of<S>);
      },
      gradients);
  collective.expect_same_digest("the gradients' names, sizes and types", digest);
  detail::Channel& channel = collective.channel();
  const Index ranks = channel.ranks();
  // Each rank sums one part of a piece, and the parts are then gathered.
  const Index part_bytes =
      detail::round_up(detail::max(detail::ceil_div(detail::min(most_bytes, Index{1} << 24), ranks), 1), 8);
  detail::Buffer<std::byte> memory;
  collective.attempt([&] { memory = detail::Buffer<std::byte>(part_bytes * ranks); });
  collective.settle();
  detail::for_each_gradient(
      [&]<class S>(S* values, Index size, std::string_view /*name*/) {
        S* parts = detail::Arena(memory.data()).take<S>(0);
        for (Index first = 0, piece = part_bytes / detail::size_of<S> * ranks; first < size; first += piece) {
          const Index count = detail::min(piece, size - first);
          const Index each = detail::ceil_div(count, ranks);
          std::fill(std::copy_n(values + first, count, parts), parts + each * ranks, S(0));
          channel.exchange(parts, each * detail::size_of<S>);
          const auto part = [&](Index rank) {
            return Eigen::Array<S, Eigen::Dynamic, 1>::Map(parts + rank * each, each);
          };
          part(0) /= static_cast<S>(ranks);
          for (Index rank = 1; rank < ranks; ++rank) part(0) += part(rank) / static_cast<S>(ranks);
          part(channel.rank()) = part(0);
          channel.gather(parts, each * detail::size_of<S>);
          std::copy_n(parts, count, values + first);
        }
      },
      gradients);
}

}  // namespace heed::mpi
