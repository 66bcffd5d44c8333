#pragma once

#include <algorithm>
#include <chrono>

namespace example {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

template <class Work>
double seconds(const Work& work) {
  const Stopwatch watch;
  work();
  return watch.seconds();
}

template <class Work>
double best_seconds(int runs, const Work& work) {
  double best = seconds(work);
  while (--runs > 0) best = std::min(best, seconds(work));
  return best;
}

}  // namespace example
