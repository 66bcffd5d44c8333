// The fused path against the reference at small sizes.
#include "harness.hpp"

namespace bench {
namespace {

[[maybe_unused]] const bool small_calls_registered = [] {
  add_pair(
      "over_reference",
      [](benchmark::State& state) {
        const Eigen::MatrixXf x = Eigen::MatrixXf::Random(state.range(0), state.range(1));
        const auto repeat = [](const auto& call) {
          return [call] {
            for (int i = 0; i < 100; ++i) benchmark::DoNotOptimize(call().data());
          };
        };
        measure_against(state, repeat([&] { return heed::reference::attention(x, x, x); }),
                        repeat([&] { return heed::attention(x, x, x); }));
      },
      200)
      ->ArgNames({"tokens", "features"})
      ->ArgsProduct({{1, 2, 4, 8, 32}, {8, 64}});
  return true;
}();

}  // namespace
}  // namespace bench
