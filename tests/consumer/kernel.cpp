// Someone's own kernel, benchmarked through the installed package.
#include <heed/bench.hpp>

int main(int argc, char** argv) {
  heed::bench::add("mine", [](const heed::bench::Call& call) {
    if (call.k.extent(2) != 1 || call.q.extents() != call.v.extents() || call.options.causal) return false;
    std::copy_n(call.v.data(), call.v.size(), call.out.data());  // A lone key has all the weight.
    return call.key_lengths.empty();
  });
  return heed::bench::run(argc, argv);
}
