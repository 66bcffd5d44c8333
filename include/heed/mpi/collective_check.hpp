// Checks a collective call on all ranks together: if any has bad input, or they disagree about the call, all raise the
// same error, and none is left waiting.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <exception>
#include <string>
#include <string_view>
#include <vector>

#include "heed/mpi/group.hpp"
#include "heed/problem/problem.hpp"

namespace heed::detail {

class CollectiveCheck {
 public:
  CollectiveCheck(const char* function, const mpi::Group& group)
      : function_(function), channel_(*PrivateAccess::of(group)) {
    std::uint64_t name = 0;
    for (const char letter : std::string_view(function)) name = split_mix(name, letter);
    state("the function called", name, false);
  }

  const char* function() const { return function_; }
  Channel& channel() const { return channel_; }

  /// Runs a step that this rank takes alone, and keeps its failure for `settle`. After one, steps are skipped.
  template <class Step>
  void attempt(const Step& step) {
    if (!failure_.empty()) return;
#if HEED_EXCEPTIONS
    try {
      step();
    } catch (const Error& error) {
      failure_ = error.what();
    } catch (const std::exception& error) {
      failure_ = join({"heed::", function_, ": ", error.what()});
    } catch (...) {
      failure_ = join({"heed::", function_, ": an exception that is no std::exception"});
    }
#else
    step();  // A failure ends this process, and MPI then ends the others.
#endif
  }

  /// Something that must be the same on every rank.
  void expect_same(const char* name, double value) { state(name, std::bit_cast<std::uint64_t>(value + 0.0), true); }
  void expect_same(const char* name, Index value) { expect_same(name, static_cast<double>(value)); }
  void expect_same(const char* name, Element type) { state(name, static_cast<std::uint64_t>(type), false); }
  void expect_same_digest(const char* name, std::uint64_t digest) { state(name, digest, false); }
  void expect_same(const char* name, const AnyView& values) {
    std::uint64_t digest = 0;
    for_each_index(values.extents, [&](const Extents<4>& at) {
      digest = split_mix(digest ^ std::bit_cast<std::uint64_t>(values.read(at[0], at[1], at[2], at[3])), 0);
    });
    state(name, digest, false);
  }

  /// Every rank calls it. It raises the failure of the lowest rank that had one, or else the first disagreement.
  void settle() {
    std::vector<Statement> all(to_size(channel_.ranks()));
    own_.failure_bytes = std::ssize(failure_);
    all[to_size(channel_.rank())] = own_;
    channel_.gather(all.data(), size_of<Statement>);
    for (int rank = 0; rank < channel_.ranks(); ++rank) {
      const Index bytes = all[to_size(rank)].failure_bytes;
      if (bytes == 0) continue;
      failure_.resize(to_size(bytes));
      channel_.broadcast(failure_.data(), bytes, rank);
      fail_with(join({failure_, " (on rank ", rank, ")"}));
    }
    for (std::size_t i = 0; i < count_; ++i) {
      for (std::size_t rank = 1; rank < all.size(); ++rank) compare(i, all[0].values[i], all[rank].values[i], rank);
    }
  }

 private:
  static constexpr std::size_t max_values = 23;

  /// Of one size whatever the call, so that even ranks that are in different calls can compare theirs.
  struct Statement {
    Index failure_bytes = 0;
    std::array<std::uint64_t, max_values> values{};
  };

  void state(const char* name, std::uint64_t value, bool is_number) {
    names_.at(count_) = {name, is_number};
    own_.values[count_++] = value;
  }

  void compare(std::size_t i, std::uint64_t first, std::uint64_t other, std::size_t rank) const {
    if (first == other) return;
    const auto [name, is_number] = names_[i];
    fail(i == 0 ? "mpi" : function_, {name, " must be the same on every rank, but ",
                                      is_number ? join({"is ", std::bit_cast<double>(first), " on rank 0 and ",
                                                        std::bit_cast<double>(other), " on rank ", rank})
                                                : join({"differs between ranks 0 and ", rank})});
  }

  const char* function_;
  Channel& channel_;
  std::string failure_;
  Statement own_;
  std::array<std::pair<const char*, bool>, max_values> names_{};
  std::size_t count_ = 0;
};

/// Checks one rank's share against the tokens of its arrays.
inline void check_share(const char* function, const mpi::Share& share, Index tokens) {
  Index previous = 0;
  for (const mpi::Stretch& stretch : share.stretches()) {
    if (stretch.begin < previous || stretch.end < stretch.begin || stretch.end > largest_position) {
      fail(function, {"a share's stretches must rise from 0 without overlap, but [", stretch.begin, ", ", stretch.end,
                      ") follows token ", previous});
    }
    previous = stretch.end;
  }
  if (share.size() != tokens) fail(function, {"the share has ", share.size(), " tokens, but k has ", tokens});
}

/// Every rank's share, after checking that together they hold each token from 0 up just once.
inline std::vector<mpi::Share> gather_shares(const CollectiveCheck& collective, const mpi::Share& own) {
  Channel& channel = collective.channel();
  std::vector<Index> counts(to_size(channel.ranks()), std::ssize(own.stretches()));
  channel.gather(counts.data(), size_of<Index>);
  const Index most = *std::max_element(counts.begin(), counts.end());
  std::vector<mpi::Stretch> all(to_size(most * channel.ranks()));
  std::copy(own.stretches().begin(), own.stretches().end(), all.begin() + most * channel.rank());
  if (most > 0) channel.gather(all.data(), most * size_of<mpi::Stretch>);

  std::vector<mpi::Share> shares;
  for (const Index count : counts) {
    const auto first = all.begin() + most * std::ssize(shares);
    shares.emplace_back(std::vector(first, first + count));
  }
  std::erase_if(all, [](const mpi::Stretch& stretch) { return stretch.size() == 0; });
  std::sort(all.begin(), all.end(), [](const mpi::Stretch& a, const mpi::Stretch& b) { return a.begin < b.begin; });
  Index next = 0;
  for (const mpi::Stretch& stretch : all) {
    if (stretch.begin > next) fail(collective.function(), {"no rank's share holds token ", next});
    if (stretch.begin < next) fail(collective.function(), {"two ranks' shares hold token ", stretch.begin});
    next = stretch.end;
  }
  return shares;
}

}  // namespace heed::detail
