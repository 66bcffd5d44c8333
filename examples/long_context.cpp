// heed-long-context: one causal sequence, prefilled and then continued, across the ranks that mpirun starts.
#include <sys/resource.h>

#include <heed/mpi.hpp>
#include <iomanip>
#include <iostream>

#include "program/program.hpp"
#include "program/stopwatch.hpp"

namespace {

using heed::Index;
using heed::mpi::Share;
using Heads = heed::Tensor<float, 4>;

struct Flags {
  Index tokens = 32768;
  Index heads = 4;
  Index kv_heads = 2;
  Index features = 64;
  Index steps = 16;
  std::optional<Index> window;
  int threads = 1;
  bool check = false;

  heed::AttentionOptions options() const {
    return {.causal = true, .window = window ? heed::Window::last(*window) : heed::Window()};
  }
};

/// Q, K and V for some tokens. Each value is a hash of its place, so any rank can make any token.
struct Tokens {
  Tokens(const Flags& flags, const Share& share)
      : q(make(flags, share, flags.heads, 1)),
        k(make(flags, share, flags.kv_heads, 2)),
        v(make(flags, share, flags.kv_heads, 3)) {}

  static Heads make(const Flags& flags, const Share& share, Index heads, Index salt) {
    Heads x({1, heads, share.size(), flags.features});
    for (Index i = 0; i < heads * share.size(); ++i) {
      auto bits = static_cast<std::uint64_t>((share.position(i % share.size()) * heads + i / share.size()) * 4 + salt);
      for (Index f = 0; f < flags.features; ++f) {
        bits = (bits ^ bits >> 29) * 0x9E3779B97F4A7C15 + 1;
        x.data()[i * flags.features + f] = static_cast<float>(bits >> 40) * 0x1p-22F - 2;
      }
    }
    return x;
  }

  Heads q;
  Heads k;
  Heads v;
};

double peak_megabytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
#ifdef __APPLE__
  return 1e-6 * static_cast<double>(usage.ru_maxrss);
#else
  return 1.024e-3 * static_cast<double>(usage.ru_maxrss);
#endif
}

double largest_over_ranks(double value) {
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return value;
}

/// How far `found` is from what one process gives for the same queries, over all the keys. NaN counts as infinite.
double difference(const Flags& flags, const Tokens& all, const Share& share, const Heads& found) {
  double worst = 0;
  Index first = 0;
  for (const auto& [begin, end] : share.stretches()) {
    if (begin == end) continue;
    heed::AttentionOptions options = flags.options();
    options.align = heed::Align::offset(begin);
    const Heads expected = heed::attention(all.q.slice(2, begin, end), all.k, all.v, options);
    const double error = heed::max(heed::abs(found.slice(2, first, first + end - begin) - expected));
    worst = std::isnan(error) ? HUGE_VAL : std::max(worst, error);
    first += end - begin;
  }
  return worst;
}

int run(const Flags& flags) {
  const heed::mpi::Group group(MPI_COMM_WORLD);
  heed::Context context(flags.threads);
  const double idle = peak_megabytes();
  const Share share = group.share(flags.tokens);
  const Tokens own(flags, share);
  std::cout << std::setprecision(4) << flags.tokens << " tokens on " << group.ranks()
            << " rank(s); each figure is the largest of any rank\n";

  Heads out;
  MPI_Barrier(MPI_COMM_WORLD);
  const double prefill = example::seconds(
      [&] { out = heed::mpi::attention(group, share, own.q, own.k, own.v, flags.options(), context); });
  const auto sent = static_cast<double>(group.bytes_sent());
  std::cout << "prefill: " << largest_over_ranks(prefill) << " s, " << largest_over_ranks(peak_megabytes() - idle)
            << " MB of memory, " << static_cast<Index>(largest_over_ranks(sent)) << " bytes sent\n";

  heed::mpi::ShardedCache<float> cache(
      group, {.heads = flags.kv_heads, .features = flags.features, .capacity = share.size() + flags.steps});
  cache.append(share, own.k, own.v);
  const Share later({{flags.tokens, flags.tokens + flags.steps}});
  const Tokens next(flags, later);
  Heads decoded(next.q.extents());
  const Index sent_before = group.bytes_sent();
  const double decode = example::seconds([&] {
    for (Index i = 0; i < flags.steps; ++i) {
      cache.append(next.k.slice(2, i, i + 1), next.v.slice(2, i, i + 1));
      decoded.slice(2, i, i + 1) = heed::mpi::attention(next.q.slice(2, i, i + 1), cache, flags.options(), context);
    }
  });
  const auto steps = static_cast<double>(flags.steps);
  std::cout << "decode: " << 1e3 * largest_over_ranks(decode) / steps << " ms and "
            << static_cast<Index>(largest_over_ranks(static_cast<double>(group.bytes_sent() - sent_before)) / steps)
            << " bytes sent for each token\n";
  if (!flags.check) return 0;

  const Tokens all(flags, Share({{0, flags.tokens + flags.steps}}));
  const double worst =
      largest_over_ranks(std::max(difference(flags, all, share, out), difference(flags, all, later, decoded)));
  std::cout << "check: " << (worst <= 1e-5 ? "passed" : "FAILED") << "; the largest difference from one process is "
            << worst << '\n';
  return worst <= 1e-5 ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) {
  int provided = 0;
  int rank = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank > 0) {  // Every rank would say the same.
    if (std::freopen("/dev/null", "w", stdout) != nullptr) std::cerr.setstate(std::ios::failbit);
  }

  example::Program program("heed-long-context",
                           "Attends over one long sequence that the ranks share. Start it with mpirun.");
  Flags flags;
  const example::Range<Index> size{1, Index{1} << 40};
  program.number("--tokens", flags.tokens, "Tokens to prefill", size);
  program.number("--heads", flags.heads, "Query heads", size);
  program.number("--kv-heads", flags.kv_heads, "K/V heads", size);
  program.number("--features", flags.features, "Features in each head", size);
  program.number("--steps", flags.steps, "Tokens to decode afterwards", size);
  program.number("--window", flags.window, "See only the last so many keys", size);
  program.number("--threads", flags.threads, "Threads in each rank", {1, 4096});
  program.toggle("--check", flags.check,
                 "Compare with one process; each rank then needs memory for the whole sequence");
  const int status = program.run(argc, argv, [&] {
    try {
      return run(flags);
    } catch (const heed::Error&) {
      throw;
    } catch (
        const std::exception& error) {  // Unlike heed's, this one may be on one rank alone, as when memory runs out.
      std::clog << "heed-long-context: rank " << rank << " failed: " << error.what() << std::endl;
      return MPI_Abort(MPI_COMM_WORLD, 1);
    }
  });
  MPI_Finalize();
  return status;
}
