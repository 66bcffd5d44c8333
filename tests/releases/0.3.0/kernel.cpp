// Frozen: someone's own kernel, benchmarked through the package of heed 0.3.0. Never edit it to make it pass.
#include <heed/bench.hpp>

int main(int argc, char** argv) {
  const auto mine = [](const heed::bench::Call& call) {
    if (call.k.extent(2) != 1 || call.q.extents() != call.v.extents() || call.half_v.size() != 0) return false;
    if (call.options.causal || !call.key_lengths.empty()) return false;
    const heed::bench::Call::Keys keys = call.visible(0, 0);
    call.out.assign(call.v);  // A lone key has all the weight.
    return keys.end - keys.begin == 1;
  };
  heed::bench::add("mine", mine, heed::bench::KernelOptions{.tolerance = 1e-5, .hides_nan = false});
  const auto prepare = [mine](const heed::bench::Call& call) -> heed::bench::Prepared {
    if (!mine(call)) return {};
    return {
        .load = [] {}, .run = [mine, &call] { mine(call); }, .fetch = [] {}, .clock = {}, .device = {}, .evict = {}};
  };
  heed::bench::add_prepared("prepared", prepare,
                            {.hides_nan = false, .type = heed::bench::Type::half, .backward = false});
  return heed::bench::run(argc, argv);
}
