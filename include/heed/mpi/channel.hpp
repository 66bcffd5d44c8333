// All that heed asks of MPI. Sizes are bytes, and may be more than an int can count.
#pragma once

#include <mpi.h>

#include <array>
#include <cstddef>
#include <string>
#include <vector>

#include "heed/core/error.hpp"

namespace heed::detail {

inline void check_mpi(int code) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  fail("mpi", {"MPI failed: ", text.data()});
}

inline bool mpi_is_running() {
  int started = 0;
  int ended = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&ended);
  return started != 0 && ended == 0;
}

/// A duplicate of a communicator, on which no message of its owner's can arrive.
class Channel {
 public:
  explicit Channel(MPI_Comm communicator) {
    if (!mpi_is_running()) fail("mpi::Group", {"MPI is not running; call MPI_Init first, and MPI_Finalize last"});
    int between_groups = 0;
    if (communicator != MPI_COMM_NULL) check_mpi(MPI_Comm_test_inter(communicator, &between_groups));
    if (communicator == MPI_COMM_NULL || between_groups != 0) {
      fail("mpi::Group", {"expected an intra-communicator, but got ",
                          between_groups != 0 ? "an inter-communicator" : "MPI_COMM_NULL"});
    }
    check_mpi(MPI_Comm_dup(communicator, &own_));
    MPI_Comm_rank(own_, &rank_);
    MPI_Comm_size(own_, &ranks_);
  }
  Channel(Channel&&) = delete;
  ~Channel() {
    if (mpi_is_running()) MPI_Comm_free(&own_);
  }

  int rank() const { return rank_; }
  int ranks() const { return ranks_; }
  Index bytes_sent() const { return sent_; }

  // Only tests lower these.
  Index max_message_bytes = Index{1} << 30;
  Index block_tokens = 4096;  // in the ring: enough for merging to cost little beside attending

  void broadcast(void* data, Index bytes, int root) {
    in_parts(bytes, [&](Index at, int count) {
      return MPI_Bcast(static_cast<std::byte*>(data) + at, count, MPI_BYTE, root, own_);
    });
    if (root == rank_) sent_ += bytes * (ranks_ - 1);
  }

  /// `all` has `bytes` for each rank, in order. Each rank fills in its own, and receives the rest.
  void gather(void* all, Index bytes) {
    if (bytes > max_message_bytes) {
      for (int root = 0; root < ranks_; ++root) broadcast(static_cast<std::byte*>(all) + root * bytes, bytes, root);
      return;
    }
    check_mpi(MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, all, static_cast<int>(bytes), MPI_BYTE, own_));
    sent_ += bytes * (ranks_ - 1);
  }

  /// `all` has `bytes` for each rank, in order, and at most 2^31 in all. Each is replaced by what that rank had for
  /// this.
  void exchange(void* all, Index bytes) {
    check_mpi(MPI_Alltoall(MPI_IN_PLACE, 0, MPI_BYTE, all, static_cast<int>(bytes), MPI_BYTE, own_));
    sent_ += bytes * (ranks_ - 1);
  }

  /// Starts to send to the next rank of the ring, and to receive from the one before.
  void start_passing(const void* out, Index out_bytes, void* in, Index in_bytes) {
    in_parts(in_bytes, [&](Index at, int count) {
      return MPI_Irecv(static_cast<std::byte*>(in) + at, count, MPI_BYTE, (rank_ + ranks_ - 1) % ranks_, 0, own_,
                       &requests_.emplace_back());
    });
    in_parts(out_bytes, [&](Index at, int count) {
      return MPI_Isend(static_cast<const std::byte*>(out) + at, count, MPI_BYTE, (rank_ + 1) % ranks_, 0, own_,
                       &requests_.emplace_back());
    });
    sent_ += out_bytes;
  }

  /// Most MPI libraries move a large message only while they are being called.
  void keep_passing() {
    int done = 0;
    check_mpi(MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &done, MPI_STATUSES_IGNORE));
  }

  void finish_passing() {
    check_mpi(MPI_Waitall(static_cast<int>(requests_.size()), requests_.data(), MPI_STATUSES_IGNORE));
    requests_.clear();
  }

 private:
  template <class Call>
  void in_parts(Index bytes, const Call& call) const {
    for (Index at = 0; at < bytes; at += max_message_bytes)
      check_mpi(call(at, static_cast<int>(min(bytes - at, max_message_bytes))));
  }

  MPI_Comm own_ = MPI_COMM_NULL;
  int rank_ = 0;
  int ranks_ = 1;
  Index sent_ = 0;
  std::vector<MPI_Request> requests_;
};

}  // namespace heed::detail
