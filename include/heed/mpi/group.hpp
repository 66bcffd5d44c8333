#pragma once

#include <memory>

#include "heed/mpi/channel.hpp"
#include "heed/mpi/share.hpp"

namespace heed::mpi {

/// The ranks that share a sequence. All of them must make it, and must make each call that takes it, in one order.
///
/// It talks on its own duplicate of the communicator, and only from the calling thread. Copies share that duplicate.
///
/// Use: const heed::mpi::Group world(MPI_COMM_WORLD);
class Group {
 public:
  /// Duplicates a communicator. MPI must have been started.
  explicit Group(MPI_Comm communicator) : private_(std::make_shared<detail::Channel>(communicator)) {}
  Group(const Group&) = default;  // No move, which would leave a group with no channel.
  Group& operator=(const Group&) = default;
  ~Group() = default;

  /// This process's rank.
  int rank() const { return private_->rank(); }
  /// The number of ranks.
  int ranks() const { return private_->ranks(); }

  /// The tokens that this rank should hold, of a sequence of this length.
  Share share(Index tokens) const { return Share::balanced(tokens, rank(), ranks()); }

  /// The bytes that this rank has sent so far, counted once for each receiver.
  Index bytes_sent() const { return private_->bytes_sent(); }

 private:
  friend detail::PrivateAccess;
  std::shared_ptr<detail::Channel> private_;
};

}  // namespace heed::mpi
