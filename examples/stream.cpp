// heed-stream: attention inside a callback that may not allocate, lock or call the system, as in an audio engine.
#include <algorithm>
#include <cmath>
#include <heed/heed.hpp>
#include <iostream>
#include <vector>

#include "program/program.hpp"
#include "program/stopwatch.hpp"

namespace {

using heed::Index;

constexpr Index width = 64;  // samples in a frame, which is one token

class Follower {
 public:
  /// All the memory is found here, before the stream starts.
  explicit Follower(Index window)
      : layer_(heed::MultiHeadAttention<float>::random(
            width, {.heads = 4, .rope = heed::Rope(width / 4, heed::Pairing::half_split)}, 1)),
        cache_(layer_.make_cache<Eigen::half>({.window = heed::Window::last(window)})) {
    layer_.reserve(context_, cache_, 1);
  }

  /// The callback. Each frame attends to the last `window`, for as long as the stream runs.
  void process(const float* in, float* out) {
    layer_.apply_into(heed::View<float, 2>(out, {1, width}), heed::View<const float, 2>(in, {1, width}), cache_, {},
                      context_);
  }

  Index bytes() const { return cache_.bytes(); }

 private:
  heed::MultiHeadAttention<float> layer_;
  heed::KvCache<Eigen::half> cache_;
  heed::Context context_;  // serial: the callback's own thread does the work
};

}  // namespace

int main(int argc, char** argv) {
  example::Program program("heed-stream", "Follows a tone, a frame at a time, in fixed memory.");
  std::size_t frames = 50'000;
  Index window = 256;
  program.number("--frames", frames, "Frames to follow", {1, 100'000'000});
  program.number("--window", window, "Frames that each one attends to", {.least = 1});
  return program.run(argc, argv, [&] {
    Follower follower(window);
    std::vector<double> times(frames);
    std::array<float, width> in{};
    std::array<float, width> out{};
    double phase = 0;
    for (double& time : times) {
      for (float& sample : in) sample = static_cast<float>(std::sin(phase += 0.05));
      time = 1e6 * example::seconds([&] { follower.process(in.data(), out.data()); });
    }
    std::sort(times.begin(), times.end());
    std::cout << frames << " frames in a cache of " << follower.bytes() / 1024 << " KiB. A callback took "
              << times[frames / 2] << " microseconds at the median, and " << times[frames * 999 / 1000]
              << " at the 99.9th percentile.\n";
    return 0;
  });
}
