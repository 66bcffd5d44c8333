// Frozen: a program written against heed 0.1.0, which uses each name in heed::mpi, on two ranks. Never edit it to make
// it pass.
#include <heed/mpi.hpp>

namespace frozen_mpi {

using namespace heed::mpi;

/// Q = K = 0 and V[j] = j, so the causal output at position p is p / 2.
bool passes() {
  const Group group(MPI_COMM_WORLD);
  const Share share = group.share(4);
  const Share same = Share::balanced(4, group.rank(), group.ranks());
  const Stretch first = share.stretches()[0];
  bool passed = same.stretches()[0] == first && first.size() == first.end - first.begin && Share().size() == 0;
  const heed::Tensor<float, 4> zeros({1, 1, share.size(), 1});
  heed::Tensor<float, 4> v = zeros;
  for (heed::Index i = 0; i < share.size(); ++i) v(0, 0, i, 0) = static_cast<float>(share.position(i));
  heed::Context context;
  const auto out = attention(group, share, zeros, zeros, v, {.causal = true}, context);
  passed = passed && std::abs(out(0, 0, 1, 0) - v(0, 0, 1, 0) / 2) < 1e-6F && group.bytes_sent() > 0;

  ShardedCache<float> cache(group,
                            ShardOptions{.batch = 1, .heads = 1, .features = 1, .capacity = 4, .value_features = 1});
  cache.append(share, zeros, v);
  const heed::Tensor<float, 4> zero({1, 1, 1, 1});
  cache.append(zero, heed::Tensor<float, 4>({1, 1, 1, 1}, {4}));
  const auto next = attention(zero, cache, {.causal = true}, context);
  cache.truncate(4);
  return passed && std::abs(next(0, 0, 0, 0) - 2) < 1e-6F && cache.length() == 4 &&
         cache.share().size() == Share({{0, 2}}).size();
}

}  // namespace frozen_mpi

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const bool passed = frozen_mpi::passes();
  MPI_Finalize();
  return passed ? 0 : 1;
}
